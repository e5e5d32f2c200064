//! The files that a shell text names. Where it could mean several, all of them count.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use gix_glob::wildmatch;
use portero_policy::expand_braces;
use portero_policy::shell::Outline;

use crate::runtimes::adapter::paths::with_home;

/// Their operands are files that they change.
const EDITORS: [&str; 7] = ["chmod", "mkdir", "mv", "rm", "rmdir", "tee", "touch"];
/// Their operands are no files.
const PRINTERS: [&str; 2] = ["echo", "printf"];
/// The most meanings of one word, and the most directories that a text may be in.
const MAX_MEANINGS: usize = 1_000;
/// This also stops variables that double each other.
const MAX_PATH: usize = 4_096;

#[derive(Default)]
pub struct NamedFiles {
    pub read: Vec<PathBuf>,
    pub edited: Vec<PathBuf>,
    /// It also names a file that is known only at run time.
    pub has_unknown: bool,
    /// A `cd` may fail or be undone, so each adds to these.
    directories: BTreeSet<PathBuf>,
    variables: Vec<(String, String)>,
}

impl NamedFiles {
    pub fn of(cwd: &str, commands: &[Outline]) -> Self {
        let mut files = Self { directories: [cwd.into()].into(), ..Self::default() };
        files.variables = vec![("HOME".into(), "~".into()), ("PWD".into(), ".".into())];
        commands.iter().for_each(|command| files.add(command));
        files
    }

    fn add(&mut self, command: &Outline) {
        self.variables.extend(command.assignments.iter().cloned());
        let (name, words) = command.words.split_first().map_or(("", &[][..]), |(name, words)| (name, words));
        let words = if PRINTERS.contains(&name) { &[] } else { words };
        let has_option = |short: char, long: &str| {
            let is_short =
                |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains(short);
            words.iter().any(|word| is_short(word) || word.starts_with(long))
        };
        // An option may carry a file, as in `-fFILE` and `--file=FILE`.
        let operands = words.iter().filter_map(|word| match word.strip_prefix('-') {
            Some(long) if long.starts_with('-') => Some(long.split_once('=')?.1),
            Some(short) => short.get(1..).filter(|rest| !rest.is_empty()),
            None => Some(word),
        });
        let operands = Vec::from_iter(operands);
        let edited = match name {
            "cp" | "ln" if !has_option('t', "--target") => &operands[operands.len().saturating_sub(1)..],
            "sed" if !has_option('i', "--in-place") => &[],
            "cp" | "ln" | "sed" => &operands,
            name if EDITORS.contains(&name) => &operands,
            _ => &[],
        };
        for word in command.writes.iter().map(String::as_str).chain(edited.iter().copied()) {
            let paths = self.paths_of(word);
            // The script of `sed` is no file.
            let is_file =
                |path: &PathBuf| name != "sed" || path.exists() || command.writes.iter().any(|w| w == word);
            self.edited.extend(paths.into_iter().filter(is_file));
        }
        for word in command.reads.iter().map(String::as_str).chain(operands) {
            let paths = self.paths_of(word);
            if ["cd", "pushd"].contains(&name) {
                self.has_unknown |= self.directories.len() >= MAX_MEANINGS;
                self.directories
                    .extend(paths.into_iter().take(MAX_MEANINGS.saturating_sub(self.directories.len())));
            } else {
                // A word that names no file is a pattern or the like.
                self.read.extend(paths.into_iter().filter(|path| path.exists()));
            }
        }
    }

    fn paths_of(&mut self, word: &str) -> Vec<PathBuf> {
        let mut texts = vec![word.to_owned()];
        for (name, value) in self.variables.iter().rev() {
            let (plain, braced) = (format!("${name}"), format!("${{{name}}}"));
            let using = texts.iter().filter(|text| text.contains(&plain) || text.contains(&braced));
            let replaced = using.map(|text| text.replace(&braced, value).replace(&plain, value));
            let replaced = replaced.filter(|text| text.len() <= MAX_PATH);
            texts.extend(Vec::from_iter(replaced.take(MAX_MEANINGS.saturating_sub(texts.len()))));
        }
        self.has_unknown |= texts.iter().all(|text| has_expansion(text));
        let texts = texts.iter().flat_map(|text| expand_braces(text).unwrap_or_else(|_| vec![text.clone()]));
        let written = Vec::from_iter(texts.filter_map(|text| with_home(&text)));
        let paths = self
            .directories
            .iter()
            .flat_map(|directory| written.iter().flat_map(move |path| matching(directory, path)));
        let paths = Vec::from_iter(paths.take(MAX_MEANINGS));
        self.has_unknown |= paths.len() == MAX_MEANINGS;
        paths
    }
}

fn has_expansion(text: &str) -> bool {
    let starts_one =
        |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphanumeric() || "_{(@*".contains(c));
    text.contains('`') || text.split('$').skip(1).any(starts_one)
}

/// What the shell would make of `pattern` in `directory`, without `..`. One that matches nothing stays as it is.
fn matching(directory: &Path, pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![directory.to_owned()];
    for part in pattern.components() {
        let glob = part.as_os_str().as_encoded_bytes();
        let is_glob = glob.iter().any(|byte| b"*?[".contains(byte));
        let entries = paths.iter().filter(|_| is_glob).flat_map(fs::read_dir).flatten().flatten();
        let found = entries.filter(|entry| {
            let name = entry.file_name();
            let name = name.as_encoded_bytes();
            (glob.starts_with(b".") || !name.starts_with(b"."))
                && wildmatch(glob.into(), name.into(), wildmatch::Mode::empty())
        });
        let found = Vec::from_iter(found.take(MAX_MEANINGS).map(|entry| entry.path()));
        match part {
            Component::CurDir => {}
            Component::ParentDir => paths.iter_mut().for_each(|path| _ = path.pop()),
            _ if found.is_empty() => paths.iter_mut().for_each(|path| path.push(part)),
            _ => paths = found,
        }
    }
    paths
}
