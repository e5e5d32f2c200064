//! The files in which runtimes define agents.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::settings;

/// How deep beneath a folder of agents their files are looked for. This also ends a loop of symlinks.
const MAX_DEPTH: usize = 4;

pub struct AgentFile {
    pub name: String,
    pub aliases: Vec<String>,
    /// It has a tool that changes files.
    pub edits: bool,
    pub has_own_tree: bool,
    /// Why no gate is in its path, if none is.
    pub ungated: Option<String>,
}

impl AgentFile {
    pub fn new(name: &str, edits: bool) -> Self {
        Self { name: name.into(), aliases: Vec::new(), edits, has_own_tree: false, ungated: None }
    }
}

/// The head of a Markdown file. Runtimes accept heads that are not valid YAML, such as a description with a colon,
/// so this goes by lines as they do.
pub struct FrontMatter {
    pub path: PathBuf,
    lines: Vec<String>,
}

impl FrontMatter {
    /// Of every Markdown file beneath `folder` that has one.
    pub fn all_in(folder: &Path) -> Vec<Self> {
        let (mut found, mut folders) = (Vec::new(), vec![folder.to_owned()]);
        for _ in 0..MAX_DEPTH {
            let files = folders.iter().flat_map(|folder| settings::files_in(folder, "md"));
            found.extend(files.filter(|file| file.is_file()).filter_map(Self::read));
            let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
            folders = entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
        }
        found
    }

    fn read(path: PathBuf) -> Option<Self> {
        let text = String::from_utf8_lossy(&fs::read(&path).ok()?).into_owned();
        let mut lines = text.trim_start_matches('\u{feff}').trim_start().lines().map(str::trim_end);
        lines.next().filter(|first| *first == "---")?;
        Some(Self { path, lines: lines.take_while(|line| *line != "---").map(str::to_owned).collect() })
    }

    /// The words of a top-level key's value, its nested lines included, without quotes, list marks and comments.
    pub fn words(&self, key: &str) -> Option<Vec<&str>> {
        let value_in =
            |line: &'_ String| line.strip_prefix(key).is_some_and(|rest| rest.trim_start().starts_with(':'));
        let at = self.lines.iter().position(value_in)?;
        let nested = self.lines[at + 1..]
            .iter()
            .take_while(|line| line.is_empty() || line.starts_with([' ', '\t', '-']));
        let lines = [self.lines[at].split_once(':')?.1].into_iter().chain(nested.map(String::as_str));
        let words = lines
            .flat_map(|line| line.split(" #").next())
            .flat_map(|line| line.split(|c: char| c.is_whitespace() || ",[]{}\"'".contains(c)));
        Some(words.filter(|word| !["", "-"].contains(word)).collect())
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.words(key).map(|words| words.join(" ")).filter(|text| !text.is_empty())
    }

    /// Its `name`, else its file's.
    pub fn name(&self) -> String {
        self.text("name")
            .unwrap_or_else(|| self.path.file_stem().unwrap_or_default().to_string_lossy().into())
    }

    /// Whether one of `tools` is left to it. Without the list `kept`, it has all but those under `dropped`.
    pub fn has_any(&self, tools: &[&str], [kept, dropped]: [&str; 2]) -> bool {
        let (kept, dropped) = (self.words(kept), self.words(dropped).unwrap_or_default());
        let has = |tool| kept.as_ref().is_none_or(|kept| kept.contains(tool) || kept.contains(&"*"));
        tools.iter().any(|tool| has(tool) && !dropped.contains(tool))
    }
}

/// One of the gate's own roles, as its file must say it.
pub struct RoleText<'a> {
    pub role: &'a str,
    /// The agent's name.
    pub name: &'a str,
    pub description: &'a str,
    pub body: &'a str,
    /// The lines that set its model, and the line that marks the file as ours.
    pub settings: &'a str,
}

impl RoleText<'_> {
    /// As Markdown, with `head` as the first line of its front matter.
    pub fn markdown(&self, head: &str) -> String {
        format!(
            "---\n{head}\ndescription: {}\n{}---\n\n{}",
            json!(self.description),
            self.settings,
            self.body
        )
    }
}
