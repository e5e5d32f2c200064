//! The skills that a grant may read outside its workspace.

use std::path::{Path, PathBuf};

/// Those of `skills` that are given as paths and exist.
pub fn skill_paths(skills: &[String], workspace: &Path, home: &Path) -> Vec<PathBuf> {
    let paths = skills.iter().filter(|skill| skill.contains('/'));
    let full = paths
        .map(|skill| skill.strip_prefix("~/").map_or_else(|| workspace.join(skill), |rest| home.join(rest)));
    full.filter_map(|path| skill_at(path.canonicalize().ok()?)).collect()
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
