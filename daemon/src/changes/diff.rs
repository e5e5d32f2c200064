//! Changes as a unified diff.

use std::fmt::Write;
use std::io::Read;
use std::time::Duration;

use portero_policy::{RelPath, acts_on_terminal, visible};
use portero_store::Store;
use portero_tree::{ContentId, Node, PathChange, Root};

const LARGEST_TEXT: u64 = 4 << 20;
const TOO_LARGE: &str = "too large to show";

/// Where contents are looked for: in the store, and then at their path in each tree.
pub struct Sources<'a> {
    pub store: &'a Store,
    pub trees: Vec<&'a Root>,
}

/// The contents of paths for which `is_secret` holds are not shown.
pub fn render<'c>(
    changes: impl IntoIterator<Item = &'c PathChange>,
    sources: &Sources<'_>,
    is_secret: impl Fn(&RelPath) -> bool,
) -> String {
    let (mut out, mut previous) = (String::new(), None);
    for PathChange { path, old, new } in changes {
        if previous.replace(path) == Some(path) {
            let _ = writeln!(out, "(something else changed {path} between these two edits)");
        }
        let _ = writeln!(out, "diff --git a/{path} b/{path}");
        let _ = match (mode(old), mode(new)) {
            (None, Some(new)) => writeln!(out, "new file mode {new:06o}"),
            (Some(old), None) => writeln!(out, "deleted file mode {old:06o}"),
            (Some(old), Some(new)) if old != new => writeln!(out, "old mode {old:06o}\nnew mode {new:06o}"),
            _ => Ok(()),
        };
        if is_secret(path) {
            out.push_str("(a secret: its content is not shown)\n");
            continue;
        }
        let name =
            |side, node: &Node| if node.exists() { format!("{side}/{path}") } else { "/dev/null".into() };
        match (sources.text(path, old), sources.text(path, new)) {
            (Ok(before), Ok(after)) => {
                let diff = similar::TextDiff::configure()
                    .timeout(Duration::from_secs(1))
                    .diff_lines(&before, &after);
                let hunks = diff.unified_diff().header(&name("a", old), &name("b", new)).to_string();
                if hunks.is_empty() && old.content().zip(new.content()).is_some_and(|(old, new)| old != new) {
                    out.push_str("(only the encoding differs)\n");
                }
                push_visibly(&mut out, &hunks);
            }
            (Err(why), _) | (_, Err(why)) => drop(writeln!(out, "({why})")),
        }
    }
    out
}

/// The person decides by this text, so nothing in it may redraw their terminal.
fn push_visibly(out: &mut String, text: &str) {
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        let is_layout = c == '\n' || c == '\t' || c == '\r' && chars.peek() == Some(&'\n');
        if acts_on_terminal(c) && !is_layout { out.push_str(&visible(&c.to_string())) } else { out.push(c) }
    }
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
