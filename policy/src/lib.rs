//! Portero's pure decisions: shell text, rules, roles, surfaces, task text and handoffs.
//!
//! Nothing here touches a file, a socket or a clock.

mod authority;
pub mod delegation;
mod glob;
mod judge;
pub mod layers;
pub mod managers;
pub mod net;
mod outcome;
mod path;
mod path_set;
mod pattern;
mod policy;
mod programs;
mod relocations;
mod role;
mod rules;
mod secrets;
pub mod settings;
pub mod shell;
mod surface;

pub use authority::Authority;
pub use glob::{Wildcard, expand_braces};
pub use judge::{
    CheckSite, Install, Judged, Judgement, Next, Place, Refusal, general_role, is_safe_to_allow, judge,
    main_program, steps_of, validate,
};
pub use outcome::{Change, ChangeKind, Tier, Verdict};
pub use path::{RelPath, acts_on_terminal, decode, encode, visible, visible_lines};
pub use policy::Policy;
pub use relocations::RELOCATIONS;
pub use role::{GENERAL, HandoffKind, READER, Role, Runs, UnknownRole, Writes};
pub use rules::Decision;
pub use secrets::{
    SecretName, SecretRules, examples_of, user_config, without_credentials, without_url_credentials,
};
pub use settings::{LedgerSettings, Settings};
pub use surface::{Surface, SurfaceError};
