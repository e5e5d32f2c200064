//! What git knows, read from its files. Running git would run whatever the workspace configures.

mod ignores;
mod repository;
mod tracked;

use std::fs;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

pub use ignores::{IgnoreCache, Ignores};
pub use repository::Repository;

/// The git folder of the work tree `top`: `.git`, or where a `.git` file points.
pub fn folder_of(top: &Path) -> Option<PathBuf> {
    let entry = top.join(".git");
    let folder = match text_of(&entry) {
        Some(text) => top.join(text.strip_prefix("gitdir:")?.trim()),
        None => entry,
    };
    folder.join("HEAD").exists().then_some(folder)
}

/// The folder that linked work trees share.
pub fn common_folder(git: &Path) -> PathBuf {
    git.join(text_of(&git.join("commondir")).unwrap_or_default().trim())
}

/// A small regular file's text.
pub fn text_of(path: &Path) -> Option<String> {
    let size = path.metadata().ok().filter(fs::Metadata::is_file)?.len().min(4 << 20);
    // It may have become a pipe since, and opening one must not wait.
    let file = fs::File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path).ok()?;
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The last value of `key` in a configuration file, whatever its section.
pub fn setting(config: &Path, key: &str) -> Option<String> {
    text_of(config)?.lines().rev().find_map(|line| {
        let (name, value) = line.split_once('=')?;
        name.trim().eq_ignore_ascii_case(key).then(|| value.trim().trim_matches('"').to_owned())
    })
}
