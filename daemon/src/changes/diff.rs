//! Steps as a unified diff.

use std::fmt::Write;
use std::io::Read;
use std::time::Duration;

use portero_policy::{RelPath, acts_on_terminal, visible};

use super::{Node, Source, Step};

const LARGEST_TEXT: u64 = 4 << 20;

/// The contents are looked for in `sources`, in turn. Those of paths for which `is_secret` holds are not shown.
pub fn render(steps: &[Step], sources: &[Source<'_>], is_secret: impl Fn(&RelPath) -> bool) -> String {
    let mut out = String::new();
    for step in steps {
        let path = &step.path;
        let _ = writeln!(out, "diff --git a/{path} b/{path}");
        let _ = match (mode(&step.old), mode(&step.new)) {
            (None, Some(new)) => writeln!(out, "new file mode {new:06o}"),
            (Some(old), None) => writeln!(out, "deleted file mode {old:06o}"),
            (Some(old), Some(new)) if old != new => writeln!(out, "old mode {old:06o}\nnew mode {new:06o}"),
            _ => Ok(()),
        };
        if is_secret(path) {
            out.push_str("(a secret: its content is not shown)\n");
            continue;
        }
        match (text(path, &step.old, sources), text(path, &step.new, sources)) {
            (Ok(old), Ok(new)) => {
                let name = |side, node: &Node| {
                    if node.exists() { format!("{side}/{path}") } else { "/dev/null".into() }
                };
                let diff =
                    similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
                let hunks =
                    diff.unified_diff().header(&name("a", &step.old), &name("b", &step.new)).to_string();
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
        Node::Folder { mode } => Some(0o040_000 | mode),
        Node::File { mode, .. } => Some(0o100_000 | mode),
        Node::Link { .. } => Some(0o120_000),
        Node::Special => Some(0o010_000),
    }
}

fn text(path: &RelPath, node: &Node, sources: &[Source<'_>]) -> Result<String, &'static str> {
    let hash = match node {
        Node::File { hash, .. } => hash,
        Node::Link { target } => return Ok(format!("{target}\n")),
        _ => return Ok(String::new()),
    };
    for file in sources.iter().filter_map(|source| source.open(path, hash).ok()) {
        let mut bytes = Vec::new();
        if file.take(LARGEST_TEXT).read_to_end(&mut bytes).is_ok_and(|size| size as u64 == LARGEST_TEXT) {
            return Err("too large to show");
        }
        if blake3::hash(&bytes).to_hex().as_str() == hash {
            return if bytes.contains(&0) {
                Err("binary content")
            } else {
                Ok(String::from_utf8_lossy(&bytes).into())
            };
        }
    }
    Err("the file has changed since")
}
