//! A search of file contents.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    pub pattern: String,
    pub path: Option<String>,
    pub ignore_case: bool,
    pub fixed: bool,
    /// Print only the names of the files that match.
    pub files: bool,
    /// Print the number of matching lines in each file.
    pub count: bool,
    /// Print the matches without the rest of their lines.
    pub only_matching: bool,
    pub no_line_numbers: bool,
    /// A match may span lines, and `.` matches a line's end.
    pub multiline: bool,
    /// Lines around each match.
    pub context: usize,
    /// Lines before each match, in place of `context`.
    pub before: Option<usize>,
    /// Lines after each match, in place of `context`.
    pub after: Option<usize>,
    /// Search only the files that match this glob, or after `!` the others.
    pub glob: Option<String>,
    /// More of those. The last one that matches a file decides.
    pub more_globs: Vec<String>,
    /// Search only the files of this type, as ripgrep names them.
    pub file_type: Option<String>,
}
