//! The parent's and the admin's commands.

pub mod audit;
pub mod copy;
pub mod daemon;
pub mod diff;
pub mod doctor;
pub mod manual;
pub mod parent;
pub mod policy;
pub mod report;
pub mod review;
