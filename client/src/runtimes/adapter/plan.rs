//! The changes that `init` would make. All are worked out before the first is written.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::settings;
use super::stamp::{is_intact, with_checksum};

#[derive(Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
    /// The runtime's folders that the changes lie in.
    pub folders: Vec<PathBuf>,
}

pub struct Change {
    pub path: PathBuf,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Plan {
    pub fn put(&mut self, path: PathBuf, new: Option<String>) -> Result<(), String> {
        let old = settings::text(&path)?;
        if old != new {
            self.changes.push(Change { path, old, new });
        }
        Ok(())
    }

    /// Edits a JSON file that is the user's. One that ends up empty is removed.
    pub fn merge(
        &mut self,
        path: PathBuf,
        edit: impl FnOnce(&mut Value) -> Result<(), String>,
    ) -> Result<(), String> {
        let old = settings::json(&path)?;
        let mut new = old.clone();
        edit(&mut new).map_err(|why| format!("cannot merge into {}: {why}", path.display()))?;
        if new == old {
            return Ok(());
        }
        let keep = new != json!({}) || path.is_symlink();
        self.put(path, keep.then(|| format!("{new:#}\n")))
    }

    /// Writes or removes a file that is ours, unless someone else wrote or has edited it.
    pub fn own(&mut self, path: PathBuf, new: Option<String>) -> Result<(), String> {
        if settings::text(&path)?.is_some_and(|old| !is_intact(&old)) {
            self.notes.push(format!("{} is not as init wrote it, so it was left alone", path.display()));
            return Ok(());
        }
        self.put(path, new.map(|text| with_checksum(&text)))
    }
}

impl Change {
    pub fn verb(&self) -> &'static str {
        match (&self.old, &self.new) {
            (None, _) => "create",
            (_, None) => "remove",
            _ => "update",
        }
    }

    pub fn diff(&self) -> String {
        let [old, new] = [&self.old, &self.new].map(|text| text.as_deref().unwrap_or_default());
        similar::TextDiff::from_lines(old, new).unified_diff().to_string()
    }

    /// A removal takes with it the folders that it leaves empty, up to the highest of `tops`.
    pub fn apply(&self, tops: &[PathBuf]) -> io::Result<()> {
        let Some(text) = &self.new else {
            fs::remove_file(&self.path)?;
            let _ = self
                .path
                .ancestors()
                .skip(1)
                .take_while(|folder| tops.iter().any(|top| folder.starts_with(top)))
                .try_for_each(fs::remove_dir);
            return Ok(());
        };
        // Settings are often links into a folder of dotfiles.
        let path = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let folder = path.with_file_name("");
        fs::create_dir_all(&folder)?;
        let mut file =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(folder)?;
        if let Ok(old) = fs::metadata(&path) {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failed| failed.error)
    }
}
