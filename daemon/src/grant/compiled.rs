//! What a grant allows, and what is stored of it.

use std::ffi::OsString;
use std::path::PathBuf;

use portero_policy::{Authority, Surface, Tier, decode};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Open,
    /// Its subagent has stopped, and may be resumed. The parent can still approve, diff and undo.
    Ended,
    /// Only its held changes are left.
    Closed,
    /// It lasts for one request, and is stored only if that is held.
    Once,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    /// The token itself is stored only for a runtime's subagent, whose shim reads it.
    pub token_hash: String,
    /// That of the token given to the subagent that took this grant by its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_token_hash: Option<String>,
    pub name: Option<String>,
    pub state: State,
    pub workspace: String,
    pub authority: Authority,
    pub tier: Option<Tier>,
    /// The parent's environment without its secrets. It decides which toolchains commands see, so that
    /// no subagent can widen that by its own `PATH`.
    pub env: Vec<(String, String)>,
}

/// A record with its globs compiled.
pub struct Terms {
    pub record: Record,
    pub surface: Surface,
    pub outputs: Surface,
    pub env: Vec<(OsString, OsString)>,
    /// The parent's home folder.
    pub home: PathBuf,
}

impl Terms {
    pub fn new(record: Record) -> Result<Self> {
        let surface = Surface::new(&record.authority.surface).map_err(Error::usage)?;
        let outputs = Surface::new(&record.authority.outputs).map_err(Error::usage)?;
        let env: Vec<_> = record.env.iter().map(|(name, value)| (decode(name), decode(value))).collect();
        let home = env.iter().find(|(name, _)| name == "HOME").map(|(_, home)| PathBuf::from(home));
        let home = home
            .filter(|home| home.is_absolute())
            .or_else(std::env::home_dir)
            .unwrap_or_else(|| "/nonexistent".into());
        Ok(Self { record, surface, outputs, env, home })
    }

    pub fn is_opened_by(&self, token_hash: &str) -> bool {
        self.record.token_hash == token_hash || self.record.agent_token_hash.as_deref() == Some(token_hash)
    }

    pub fn authority(&self) -> &Authority {
        &self.record.authority
    }

    /// The skills that are given as paths and exist.
    pub fn skill_paths(&self) -> Vec<PathBuf> {
        let root = PathBuf::from(decode(&self.record.workspace));
        let paths = self.authority().skills.iter().filter(|skill| skill.contains('/'));
        let full = paths.map(|skill| {
            skill.strip_prefix("~/").map_or_else(|| root.join(skill), |rest| self.home.join(rest))
        });
        full.filter_map(|path| skill_at(path.canonicalize().ok()?)).collect()
    }
}

/// A skill is a Markdown file, or the folder of a `SKILL.md` with the files that it refers to. Naming
/// any other path as one opens nothing.
fn skill_at(path: PathBuf) -> Option<PathBuf> {
    if path.ends_with("SKILL.md") {
        // The folder of a stray SKILL.md could be anything, the home folder for one.
        let folder = path
            .parent()
            .filter(|folder| folder.parent().is_some_and(|up| up.iter().any(|name| name == "skills")));
        return Some(folder.map_or_else(|| path.clone(), PathBuf::from));
    }
    let is_text = path.is_file()
        && path
            .extension()
            .is_some_and(|kind| ["md", "mdc", "markdown", "txt"].iter().any(|text| kind == *text));
    (is_text || path.join("SKILL.md").is_file()).then_some(path)
}

pub fn hash_of(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_hex().to_string()
}
