//! A runtime's tools, as data.

use portero_policy::Wildcard;
use portero_protocol::agent::ToolClass;
use serde_json::Value;

use super::intent::EditKeys;
use super::search::Flag;

/// The keys of a tool's input that may hold its path.
pub type PathKeys = &'static [&'static str];

pub enum Tool {
    /// Runs the text under `command`, in which these names are the runtime's own and not the shell's.
    Shell {
        own_commands: &'static [&'static str],
    },
    Launch,
    /// Hands the text under `message` to the parent, as the subagent's report.
    Report,
    /// Prints a file. With `by_lines` it takes `offset` and `limit`.
    Read {
        path: PathKeys,
        by_lines: bool,
    },
    /// Prints facts about a file or a folder, and not its text.
    List(PathKeys),
    /// Lists the files beneath `path` that match `pattern`.
    Glob,
    /// Searches beneath `path` for `pattern`, with these flags.
    Search(&'static [(&'static str, Flag)]),
    /// Replaces a file with the text under `content`.
    Write(PathKeys),
    Edit(PathKeys, &'static EditKeys),
    /// Applies the patch under this key.
    Patch(&'static str),
    Other(ToolClass),
    /// What it reaches depends on its input.
    OtherBy(fn(&Value) -> ToolClass),
}

/// Each row has the names of its tools, apart by spaces. A name may hold `*`.
pub struct Tools(pub &'static [(&'static str, Tool)]);

impl Tools {
    pub fn get(&self, name: &str) -> &'static Tool {
        let is_named = |known: &str| {
            known == name || known.contains('*') && Wildcard::new(known).matches(name.as_bytes())
        };
        let row = self.0.iter().find(|(names, _)| names.split_ascii_whitespace().any(is_named));
        row.map_or(&Tool::Other(ToolClass::Unknown), |(_, tool)| tool)
    }
}

impl Tool {
    pub const SHELL: Self = Self::Shell { own_commands: &[] };

    pub fn edits(&self) -> bool {
        matches!(self, Self::Write(_) | Self::Edit(..) | Self::Patch(_))
    }
}
