//! Changes as a unified diff.

mod renamed;

use std::borrow::Cow;
use std::fmt::Write;
use std::io::Read;
use std::time::Duration;

use portero_ledger::Redactor;
use portero_policy::{RelPath, visible, visible_lines};
use portero_store::Store;
use portero_tree::{ContentId, Node, PathChange, Root};
use similar::{ChangeTag, TextDiff};

use super::moves;
use renamed::Renames;

const LARGEST_TEXT: u64 = 4 << 20;
const TOO_LARGE: &str = "too large to show";

pub struct Sources<'a> {
    /// Contents are looked for here, and then at their path in each tree.
    pub store: &'a Store,
    pub trees: Vec<&'a Root>,
    /// The contents of these paths are not shown.
    pub is_secret: &'a dyn Fn(&RelPath) -> bool,
    /// Without it, the lines are the real ones.
    pub redactor: Option<&'a Redactor>,
}

/// One path's part of a diff.
#[derive(Default)]
pub struct FileDiff {
    /// The path, or both paths of a rename.
    pub name: String,
    /// Nothing in it can redraw the terminal of the person who decides by it.
    pub text: String,
    pub added: usize,
    pub removed: usize,
    /// Why it has no lines, unless that is plain.
    pub remark: Option<String>,
}

/// Each is worked out only when it is asked for.
pub fn files<'a>(changes: &'a [PathChange], sources: &'a Sources<'a>) -> impl Iterator<Item = FileDiff> + 'a {
    let renames = Renames::among(changes, sources);
    changes.iter().enumerate().filter_map(move |(at, change)| {
        if renames.covered.contains(&change.path) {
            return None;
        }
        let mut file = sources.compare(renames.origins.get(&change.path).unwrap_or(&change), change);
        if at > 0 && changes[at - 1].path == change.path {
            file.text.insert_str(
                0,
                &sources
                    .redact(&format!("(something else changed {} between these two edits)\n", change.path)),
            );
        }
        Some(file)
    })
}

/// A line for each file, and the totals.
pub fn stat(files: impl Iterator<Item = FileDiff>) -> String {
    const BAR: usize = 30;
    const WIDEST_NAME: usize = 60;
    let files = Vec::from_iter(files.map(|file| FileDiff { text: String::new(), ..file }));
    let Some(most) = files.iter().map(|file| file.added + file.removed).max() else { return String::new() };
    let width = files.iter().map(|file| file.name.chars().count()).max().unwrap_or(0).min(WIDEST_NAME);
    let digits = most.to_string().len();
    let mut out = String::new();
    for FileDiff { name, added, removed, remark, .. } in &files {
        let bar = |sign: &str, lines: usize| sign.repeat((lines * BAR).div_ceil(most.max(BAR)));
        let lines = format!("{:digits$} {}{}", added + removed, bar("+", *added), bar("-", *removed));
        let _ = writeln!(out, " {name:width$} | {}", remark.as_ref().unwrap_or(&lines).trim_end());
    }
    let (added, removed) = files.iter().fold((0, 0), |sum, file| (sum.0 + file.added, sum.1 + file.removed));
    let count = |number: usize, noun: &str| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
    let totals = [count(files.len(), "file"), count(added, "insertion"), count(removed, "deletion")];
    out + &format!(" {} changed, {}(+), {}(-)\n", totals[0], totals[1], totals[2])
}

/// As in git, a carriage return alone ends no line.
fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

fn mode(node: &Node) -> Option<u32> {
    match node {
        Node::Absent => None,
        Node::Dir { mode } => Some(0o040_000 | mode),
        Node::File { mode, .. } => Some(0o100_000 | mode),
        Node::Symlink { .. } => Some(0o120_000),
        Node::Special => Some(0o010_000),
    }
}

impl Sources<'_> {
    /// What `from` had before, and what `to` has after. They are one change, unless it is a rename.
    fn compare(&self, from: &PathChange, to: &PathChange) -> FileDiff {
        let (old, new) = (&from.old, &to.new);
        let mut file = FileDiff { name: to.path.to_string(), ..FileDiff::default() };
        let _ = writeln!(file.text, "diff --git a/{} b/{}", from.path, to.path);
        let _ = match (mode(old), mode(new)) {
            (None, Some(new)) => writeln!(file.text, "new file mode {new:06o}"),
            (Some(old), None) => writeln!(file.text, "deleted file mode {old:06o}"),
            (Some(old), Some(new)) if old != new => {
                writeln!(file.text, "old mode {old:06o}\nnew mode {new:06o}")
            }
            _ => Ok(()),
        };
        if from.path != to.path {
            file.name = format!("{} => {}", from.path, to.path);
            let _ = writeln!(file.text, "rename from {}\nrename to {}", from.path, to.path);
        }
        file.text = self.redact(&file.text).into();
        if from.path != to.path && moves::substance(old) == moves::substance(new) {
            return file;
        }
        let name = |side, path, node: &Node| {
            if node.exists() { format!("{side}/{path}") } else { "/dev/null".into() }
        };
        match self.texts(from, to) {
            Ok((before, after)) if before != after => {
                let names = format!("--- {}\n+++ {}\n", name("a", &from.path, old), name("b", &to.path, new));
                self.add_hunks(&mut file, &self.redact(&names), &before, &after);
            }
            Ok(_) if old.content().zip(new.content()).is_some_and(|(old, new)| old != new) => {
                file.remark = Some("(only the encoding differs)".into());
            }
            Ok(_) => {}
            Err(why) => file.remark = Some(format!("({why})")),
        }
        file.text.extend(file.remark.iter().map(|remark| format!("{remark}\n")));
        file
    }

    /// Lines are compared as they are and only then redacted, so that a change within a secret still shows.
    fn add_hunks(&self, file: &mut FileDiff, names: &str, before: &str, after: &str) {
        let (old, new) = (lines(before), lines(after));
        let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_slices(&old, &new);
        let (before, after) = (self.redact(before), self.redact(after));
        let (old, new) = (lines(&before), lines(&after));
        for (at, hunk) in diff.unified_diff().iter_hunks().enumerate() {
            let _ = writeln!(file.text, "{}{}", if at == 0 { names } else { "" }, hunk.header());
            for change in hunk.iter_changes() {
                file.added += usize::from(change.tag() == ChangeTag::Insert);
                file.removed += usize::from(change.tag() == ChangeTag::Delete);
                let line = change.new_index().map(|at| new[at]).or_else(|| Some(old[change.old_index()?]));
                let line = line.unwrap_or_default();
                let end = if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
                let _ = write!(file.text, "{}{}{end}", change.tag(), visible_lines(line));
            }
        }
    }

    fn redact<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.redactor.map_or(text.into(), |redactor| redactor.apply_keeping_lines(text))
    }

    fn texts(&self, from: &PathChange, to: &PathChange) -> Result<(String, String), String> {
        if (self.is_secret)(&from.path) || (self.is_secret)(&to.path) {
            return Err("a secret: its content is not shown".into());
        }
        Ok((self.text(&from.path, &from.old)?, self.text(&to.path, &to.new)?))
    }

    /// A byte that is not UTF-8 is spelled `\xe9`, so that different bytes stay different.
    fn text(&self, path: &RelPath, node: &Node) -> Result<String, String> {
        let bytes = match node {
            Node::File { hash, .. } => self.bytes(path, *hash)?,
            Node::Symlink { target } => format!("{}\n", visible(target)).into_bytes(),
            _ => Vec::new(),
        };
        if bytes.contains(&0) {
            return Err("binary content".into());
        }
        Ok(bytes
            .utf8_chunks()
            .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
            .collect())
    }

    fn bytes(&self, path: &RelPath, content: ContentId) -> Result<Vec<u8>, String> {
        let size = self.store.content_size(content).map_err(|error| error.to_string())?;
        if size >= Some(LARGEST_TEXT) {
            return Err(TOO_LARGE.into());
        }
        let mut bytes = Vec::new();
        let Err(missing) = self.store.copy_content(content, &mut bytes) else { return Ok(bytes) };
        for file in self.trees.iter().filter_map(|tree| tree.open_file(path).ok()) {
            bytes.clear();
            if file.take(LARGEST_TEXT).read_to_end(&mut bytes).is_ok_and(|size| size as u64 == LARGEST_TEXT) {
                return Err(TOO_LARGE.into());
            } else if ContentId::of(&bytes) == content {
                return Ok(bytes);
            }
        }
        Err(size.map_or("the file has changed since, and that version is not stored".into(), |_| {
            missing.to_string()
        }))
    }
}
