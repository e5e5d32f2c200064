//! Portero's pure decisions: shell text, rules, roles, surfaces, task text and handoffs.
//!
//! Nothing here touches a file, a socket or a clock.

mod authority;
pub mod delegation;
mod glob;
pub mod net;
mod outcome;
mod path;
mod path_set;
mod policy;
mod role;
mod secrets;
pub mod settings;
mod surface;

pub use authority::Authority;
pub use outcome::{Change, ChangeKind, Tier, Verdict};
pub use path::{RelPath, acts_on_terminal, decode, encode, visible};
pub use policy::Policy;
pub use role::{HandoffKind, Role, Runs, UnknownRole, Writes};
pub use secrets::{SecretName, holds_private_key};
pub use settings::{LedgerSettings, Settings};
pub use surface::{Surface, SurfaceError};
