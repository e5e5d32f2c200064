//! What a folder holds, for comparing before and after.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Each path's mode, and its content or target.
pub type Snapshot = BTreeMap<PathBuf, (u32, String)>;

/// Everything under `root` but `.git`.
pub fn snapshot(root: &Path) -> Snapshot {
    let mut found = Snapshot::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|e| e.file_name() != ".git") {
            let (path, meta) = (entry.path(), entry.metadata().unwrap());
            let mut content = String::new();
            if meta.is_dir() {
                folders.push(path.clone());
            } else if meta.is_symlink() {
                content = fs::read_link(&path).unwrap().to_string_lossy().into();
            } else if meta.is_file() {
                content = fs::read(&path).unwrap().escape_ascii().to_string();
            }
            found.insert(path.strip_prefix(root).unwrap().to_owned(), (meta.mode(), content));
        }
    }
    found
}
