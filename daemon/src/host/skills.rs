//! The skills that a grant may read outside its workspace.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use portero_policy::Policy;
use portero_sandbox::expand;

use super::places::Places;

/// The skills of one grant.
pub struct Skills<'a> {
    pub policy: &'a Policy,
    /// The parent's, when it made the grant.
    pub env: &'a [(OsString, OsString)],
    pub workspace: &'a Path,
    /// As its task lists them: by path, or by name.
    pub listed: &'a [String],
}

impl Skills<'_> {
    /// The listed skills that exist. A path may lead through symlinks, by which commands then reach it too.
    pub fn listed_paths(&self) -> Vec<PathBuf> {
        let candidates = |skill: &String| match skill.strip_prefix("~/") {
            Some(rest) => vec![Places::new(self.env).home.join(rest)],
            None if skill.contains('/') => vec![self.workspace.join(skill)],
            // A plugin's name may stand before the skill's.
            None => self
                .folders()
                .iter()
                .map(|folder| folder.join(skill.rsplit(':').next().unwrap_or(skill)))
                .collect(),
        };
        let found = |named: PathBuf| {
            let skill = skill_at(named.canonicalize().ok()?)?;
            let as_named =
                named.ancestors().take(2).find(|path| path.canonicalize().is_ok_and(|real| real == skill));
            Some(as_named.map_or(skill, PathBuf::from))
        };
        self.listed.iter().flat_map(candidates).filter_map(found).collect()
    }

    /// The real path of the skill, or the folder of skills, that holds the file `named`, whose real path is `real`.
    pub fn around(&self, named: &Path, real: &Path) -> Option<PathBuf> {
        let folders = self.folders();
        // Installers link a skill into each runtime's folder.
        let entries =
            named.ancestors().filter(|entry| folders.iter().any(|folder| entry.parent() == Some(folder)));
        let linked = entries.filter_map(|entry| skill_at(entry.canonicalize().ok()?));
        let known = self.listed_paths().into_iter().chain(folders.iter().cloned());
        known.filter_map(|path| path.canonicalize().ok()).chain(linked).find(|skill| real.starts_with(skill))
    }

    fn folders(&self) -> Vec<PathBuf> {
        let entries = Places::new(self.env).expand(&self.policy.settings().paths.skills);
        entries.iter().flat_map(|entry| expand(entry)).collect()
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
