//! The list of adapters.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::adapter::Runtime;
use super::{claude, codex, opencode, pi};

pub const ALL: [&dyn Runtime; 4] = [&claude::Claude, &codex::Codex, &opencode::Opencode, &pi::Pi];

pub fn by_name(name: &str) -> Option<&'static dyn Runtime> {
    ALL.into_iter().find(|runtime| runtime.profile().name == name)
}

/// Reads a runtime's name on the command line.
pub fn parser() -> impl TypedValueParser<Value = &'static dyn Runtime> {
    PossibleValuesParser::new(ALL.map(|runtime| runtime.profile().name))
        .try_map(|name| by_name(&name).ok_or("unknown"))
}
