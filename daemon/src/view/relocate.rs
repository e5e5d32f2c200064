//! Makes a copy that is used at its own path refer to itself, and not to the workspace.
//!
//! Installers write the project's absolute path into a few small files. On the landlock tier that
//! path is out of reach, so a virtualenv's scripts and editable installs would not start.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use portero_tree::disk;

/// Anything larger is a program, and no script.
const LARGEST: u64 = 256 << 10;

pub struct Relocation<'a> {
    pub workspace: &'a Path,
    pub copy: &'a Path,
}

impl Relocation<'_> {
    pub fn link(&self, target: PathBuf) -> PathBuf {
        if let Ok(real) = target.strip_prefix(portero_sandbox::BORROWED) {
            return Path::new("/").join(real);
        }
        target.strip_prefix(self.workspace).map(|rest| self.copy.join(rest)).unwrap_or(target)
    }

    /// What the copy of a workspace's file should hold, if that differs from the original.
    pub fn content(&self, file: &Path, to: &Path, meta: &Metadata) -> io::Result<Option<Vec<u8>>> {
        if file.ends_with("objects/info/alternates")
            && let Some(line) = disk::read_small(file)
            && let Some(real) = line.strip_prefix(portero_sandbox::BORROWED.as_bytes())
        {
            return Ok(Some(real.into()));
        }
        // What lies around the file tells its kind, and only the tree that it comes from is sure to have that.
        let path = to.strip_prefix(self.copy).unwrap_or(to);
        if meta.len() > LARGEST || !is_written_by_an_installer(&self.workspace.join(path)) {
            return Ok(None);
        }
        let mut text = Vec::new();
        File::take(disk::open_regular(file)?, LARGEST + 1).read_to_end(&mut text)?;
        Ok(self.moved(&text))
    }

    /// The same for `text`, which goes to `path` in the copy.
    pub fn script(&self, path: &Path, text: &[u8]) -> Option<Vec<u8>> {
        is_written_by_an_installer(&self.workspace.join(path)).then(|| self.moved(text))?
    }

    fn moved(&self, text: &[u8]) -> Option<Vec<u8>> {
        let is_script = text.len() as u64 <= LARGEST && !text.contains(&0);
        is_script.then(|| self.rewrite(text)).filter(|moved| moved != text)
    }

    fn rewrite(&self, text: &[u8]) -> Vec<u8> {
        let (from, to) = (self.workspace.as_os_str().as_bytes(), self.copy.as_os_str().as_bytes());
        let is_in_name = |byte: Option<&u8>| {
            byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))
        };
        let (mut moved, mut done) = (Vec::new(), 0);
        for at in memchr::memmem::find_iter(text, from) {
            if !is_in_name(text[..at].last()) && !is_in_name(text.get(at + from.len())) {
                moved.extend([&text[done..at], to].concat());
                done = at + from.len();
            }
        }
        moved.extend(&text[done..]);
        moved
    }
}

fn is_written_by_an_installer(file: &Path) -> bool {
    let (Some(folder), Some(name)) = (file.parent(), file.file_name().map(OsStrExt::as_bytes)) else {
        return false;
    };
    match folder.file_name().map_or(&[][..], OsStrExt::as_bytes) {
        b"bin" => {
            folder.with_file_name("pyvenv.cfg").exists() || folder.with_file_name("conda-meta").exists()
        }
        b".bin" => folder.ends_with("node_modules/.bin"),
        b"site-packages" => {
            [&b".pth"[..], b".egg-link"].iter().any(|ending| name.ends_with(ending))
                || [&b"__editable__"[..], b"_editable_"].iter().any(|start| name.starts_with(start))
        }
        // Without these, uv takes the project for another one and pnpm its modules for another's.
        info if info.ends_with(b".dist-info") => name == b"direct_url.json",
        b"node_modules" => name.starts_with(b".modules.") || name.starts_with(b".pnpm-workspace-state"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_workspaces_own_path_moves() {
        let relocation = Relocation { workspace: Path::new("/app"), copy: Path::new("/copy/app") };
        let moved = relocation.rewrite(b"#!/app/bin/python\n'/app' file:///app /apps /src/app/x /app");
        assert_eq!(moved, b"#!/copy/app/bin/python\n'/copy/app' file:///copy/app /apps /src/app/x /copy/app");
        assert_eq!(relocation.link("/app/lib".into()), Path::new("/copy/app/lib"));
        assert_eq!(relocation.link("/usr/bin/python".into()), Path::new("/usr/bin/python"));
    }
}
