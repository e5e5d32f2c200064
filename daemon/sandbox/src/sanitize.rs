//! Reads git's and package managers' configuration without its tokens.

use std::fs;
use std::path::Path;

/// A file as commands may see it.
pub(crate) struct Sanitized {
    pub content: Vec<u8>,
    pub changed: bool,
}

/// `None` if there is no such regular file.
pub(crate) fn read(path: &Path) -> Option<Sanitized> {
    let original = path.is_file().then(|| fs::read(path).ok())??;
    let content = portero_policy::user_config(path, &original);
    Some(Sanitized { changed: content != original, content })
}
