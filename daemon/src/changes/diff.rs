//! Changes as a unified diff.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::io::Read;
use std::time::Duration;

use portero_policy::{RelPath, visible, visible_lines};
use portero_store::Store;
use portero_tree::{ContentId, Node, PathChange, Root};
use similar::{DiffTag, TextDiff};

use super::moves;

const LARGEST_TEXT: u64 = 4 << 20;
const TOO_LARGE: &str = "too large to show";
/// The share of its lines that an edited file must keep in order to count as renamed. Git has the same.
const LEAST_LIKENESS: f32 = 0.5;

pub struct Sources<'a> {
    /// Contents are looked for here, and then at their path in each tree.
    pub store: &'a Store,
    pub trees: Vec<&'a Root>,
    /// The contents of these paths are not shown.
    pub is_secret: &'a dyn Fn(&RelPath) -> bool,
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
                &format!("(something else changed {} between these two edits)\n", change.path),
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

#[derive(Default)]
struct Renames<'a> {
    /// For each new name, the deletion of the old one.
    origins: HashMap<&'a RelPath, &'a PathChange>,
    /// The paths whose changes a rename shows: old names, and the directories that moved with their files.
    covered: HashSet<RelPath>,
}

impl<'a> Renames<'a> {
    fn among(changes: &'a [PathChange], sources: &Sources<'_>) -> Self {
        let only_once = changes.chunk_by(|a, b| a.path == b.path).filter(|same| same.len() == 1).flatten();
        let by_path: HashMap<_, _> = only_once.map(|change| (&change.path, change)).collect();
        let deleted = by_path.values().copied().filter(|change| !change.new.exists());
        let mut renames = Self::default();
        for (new, old) in moves::old_names(deleted, changes) {
            let Some((&from, &to)) = by_path.get(old).zip(by_path.get(new)) else { continue };
            if to.old.exists() || !sources.is_alike(from, to) {
                continue;
            }
            renames.origins.insert(new, from);
            renames.covered.insert(old.clone());
            let parents = |path: &RelPath| {
                let parents = std::iter::successors(path.folder(), RelPath::folder);
                parents.map_while(|dir| by_path.get(&dir).copied())
            };
            for (gone, come) in parents(old).zip(parents(new)) {
                if !gone.new.exists() && !come.old.exists() && gone.old == come.new {
                    renames.covered.extend([gone.path.clone(), come.path.clone()]);
                }
            }
        }
        renames
    }
}

fn diff_lines<'t>(before: &'t str, after: &'t str) -> TextDiff<'t, 't, 't, str> {
    TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(before, after)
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
            if moves::substance(old) == moves::substance(new) {
                return file;
            }
        }
        let name = |side, path, node: &Node| {
            if node.exists() { format!("{side}/{path}") } else { "/dev/null".into() }
        };
        match self.texts(from, to) {
            Ok((before, after)) => {
                let diff = diff_lines(&before, &after);
                for part in diff.ops().iter().filter(|part| part.tag() != DiffTag::Equal) {
                    file.added += part.new_range().len();
                    file.removed += part.old_range().len();
                }
                let (old_name, new_name) = (name("a", &from.path, old), name("b", &to.path, new));
                let hunks = diff.unified_diff().header(&old_name, &new_name).to_string();
                if hunks.is_empty() && old.content().zip(new.content()).is_some_and(|(old, new)| old != new) {
                    file.remark = Some("(only the encoding differs)".into());
                }
                file.text += &visible_lines(&hunks);
            }
            Err(why) => file.remark = Some(format!("({why})")),
        }
        file.text.extend(file.remark.iter().map(|remark| format!("{remark}\n")));
        file
    }

    fn is_alike(&self, from: &PathChange, to: &PathChange) -> bool {
        let is_edited_copy =
            |(before, after): (String, String)| diff_lines(&before, &after).ratio() >= LEAST_LIKENESS;
        let are_files = from.old.content().is_some() && to.new.content().is_some();
        moves::substance(&from.old) == moves::substance(&to.new)
            || are_files && self.texts(from, to).is_ok_and(is_edited_copy)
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
