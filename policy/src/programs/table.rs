//! The format of `builtin/programs.toml`.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::path_set::NameSet;

pub(super) static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let file: File = toml::from_str(include_str!("../../builtin/programs.toml")).expect("the table is valid");
    let mut by_name = HashMap::new();
    for (at, program) in file.program.iter().enumerate() {
        by_name.extend(program.names.iter().map(|name| (name.clone(), Some(at))));
    }
    // The start of a longer name, such as `uv tool`, leads on to it.
    for name in file.program.iter().flat_map(|program| &program.names) {
        for (at, _) in name.match_indices(' ') {
            by_name.entry(name[..at].to_owned()).or_default();
        }
    }
    Table {
        by_name,
        programs: file.program,
        other: Program::default(),
        builtins: file.builtins,
        data: file.data,
        verbs: file.verbs,
        with_subcommands: file.with_subcommands,
        groups: file.groups,
        checkers: file.checkers,
        builders: file.builders,
        steer_all: file.variables.steer_all.iter().collect(),
        steer_tools: file.variables.steer_tools.iter().collect(),
        harmless: file.variables.harmless.iter().collect(),
    }
});

pub(super) struct Table {
    by_name: HashMap<String, Option<usize>>,
    programs: Vec<Program>,
    pub other: Program,
    pub builtins: Words,
    pub data: Words,
    pub verbs: Words,
    pub with_subcommands: Words,
    pub groups: Words,
    pub checkers: HashSet<String>,
    pub builders: HashSet<String>,
    pub steer_all: NameSet,
    pub steer_tools: NameSet,
    pub harmless: NameSet,
}

impl Table {
    pub fn get(&self, name: &str) -> Option<&Program> {
        self.by_name.get(name).map(|at| at.map_or(&self.other, |at| &self.programs[at]))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    builtins: Words,
    data: Words,
    verbs: Words,
    with_subcommands: Words,
    groups: Words,
    checkers: HashSet<String>,
    builders: HashSet<String>,
    variables: Variables,
    program: Vec<Program>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Variables {
    steer_all: Vec<String>,
    steer_tools: Vec<String>,
    harmless: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Words(Vec<String>);

impl From<String> for Words {
    fn from(text: String) -> Self {
        let mut words: Vec<_> = text.split_whitespace().map(str::to_owned).collect();
        words.sort();
        Self(words)
    }
}

impl Words {
    pub fn has(&self, word: &str) -> bool {
        self.0.binary_search_by(|known| known.as_str().cmp(word)).is_ok()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Program {
    /// A name may go on with a subcommand. A version at its end, as in `python3.12`, is ignored.
    names: Vec<String>,
    pub operands: Operands,
    /// What its operands start.
    pub starts: Option<Starts>,
    /// The operands before that, such as the duration of `timeout`.
    pub skip: usize,
    /// `NAME=value` may stand before the command.
    pub assigns: bool,
    /// It adds arguments from its input.
    pub appends: bool,
    /// What it starts runs in the calling shell.
    pub in_shell: bool,
    /// It passes on its folder, variables and descriptors, so a check may run behind it.
    pub plain: bool,
    /// The text that it runs is not quite Bash.
    pub foreign: bool,
    /// It is a network client, and its operands are its destinations.
    pub client: bool,
    /// Of its operands it writes only the last.
    pub writes_last: bool,
    /// `-name` is one option, not four.
    pub whole_options: bool,
    /// The language of its pattern, if that can start commands.
    pub language: Option<Language>,
    /// Options whose value may be a file.
    pub valued: Words,
    /// Options whose value is data.
    pub data: Words,
    /// Options with two values, both data.
    pub pairs: Words,
    /// Options whose value, if any, is in the same word.
    pub attached: Words,
    /// Options that stand in for the pattern.
    pub patterns: Words,
    /// Options whose value is shell text.
    pub scripts: Words,
    /// Options whose value is the name of the command that it starts.
    pub modules: Words,
    /// Options that a command follows, up to `;`.
    pub execs: Words,
    /// Options with which it starts nothing.
    pub inert: Words,
    /// Options with which it runs code that the text does not show.
    pub executes: Words,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Operands {
    #[default]
    Files,
    /// Files or folders.
    Paths,
    /// Paths that it does not open.
    Data,
    /// Plain words, whatever they look like.
    Words,
    /// A pattern or a script, then files.
    Pattern,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Starts {
    /// A command, and nothing else.
    Command,
    /// A command, in surroundings that it sets up by running code of its own.
    Runner,
    /// A file of code.
    File,
    /// Shell text: all of its operands, joined.
    Script,
    /// Shell text: each of its operands.
    Scripts,
    /// Shell text: the first of several operands.
    Action,
    /// It is a shell.
    Shell,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Language {
    Awk,
    Sed,
}
