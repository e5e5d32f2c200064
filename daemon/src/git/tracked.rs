//! Reads git's index.

use std::path::Path;
use std::{fs, io};

use super::{common_folder, setting};

/// The paths in git's index.
#[derive(Default)]
pub struct Tracked {
    names: Vec<u8>,
    /// Where each name starts and ends, in the names' order.
    spans: Vec<(u32, u32)>,
}

impl Tracked {
    pub fn read(git: &Path) -> io::Result<Self> {
        let sha256 =
            setting(&common_folder(git).join("config"), "objectformat").is_some_and(|f| f == "sha256");
        let hash_size = if sha256 { 32 } else { 20 };
        let mut tracked = Self::default();
        let mut next = Some(git.join("index"));
        // A split index names one more file, which holds most of the paths.
        for _ in 0..2 {
            let Some(path) = next.take().filter(|path| path.is_file()) else { break };
            let bytes = fs::read(&path)?;
            let broken = || io::Error::other(format!("{} is not a git index", path.display()));
            let extensions = tracked.parse(&bytes, hash_size).ok_or_else(broken)?;
            next = shared_index(extensions, hash_size).map(|name| git.join(name));
        }
        let names = &tracked.names;
        tracked.spans.sort_by_key(|&(start, end)| &names[start as usize..end as usize]);
        Ok(tracked)
    }

    /// Adds the entries of an index of version 2, 3 or 4, and gives what follows them.
    fn parse<'a>(&mut self, index: &'a [u8], hash_size: usize) -> Option<&'a [u8]> {
        let (version, count) = (number(index.strip_prefix(b"DIRC")?)?, number(index.get(8..)?)?);
        let mut rest = index.get(12..)?;
        let mut name = Vec::new();
        for _ in 0..count {
            let extended = *rest.get(40 + hash_size)? & 0x40 != 0;
            let mut at = 42 + hash_size + if extended { 2 } else { 0 };
            let mut dropped = name.len();
            if version == 4 {
                dropped = usize::from(rest.get(at)? & 0x7f);
                while rest[at] & 0x80 != 0 {
                    at += 1;
                    dropped = (dropped + 1).checked_mul(128)? + usize::from(rest.get(at)? & 0x7f);
                }
                at += 1;
            }
            let end = at + memchr::memchr(0, rest.get(at..)?)?;
            name.truncate(name.len().checked_sub(dropped)?);
            name.extend(&rest[at..end]);
            self.spans.push((self.names.len() as u32, u32::try_from(self.names.len() + name.len()).ok()?));
            self.names.extend(&name);
            rest = rest.get(if version == 4 { end + 1 } else { (end + 8) & !7 }..)?;
        }
        Some(rest)
    }

    /// Whether git tracks `path`, or anything beneath it.
    pub fn holds(&self, path: &[u8]) -> bool {
        self.first_from(path) == Some(path) || {
            let folder = [path, b"/"].concat();
            self.first_from(&folder).is_some_and(|name| name.starts_with(&folder))
        }
    }

    fn first_from(&self, start: &[u8]) -> Option<&[u8]> {
        let name = |&(start, end): &(u32, u32)| &self.names[start as usize..end as usize];
        self.spans.get(self.spans.partition_point(|span| name(span) < start)).map(name)
    }
}

fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_be_bytes)
}

fn shared_index(mut extensions: &[u8], hash_size: usize) -> Option<String> {
    while !extensions.starts_with(b"link") {
        extensions = extensions.get(8 + number(extensions.get(4..)?)? as usize..)?;
    }
    let hash: String = extensions.get(8..8 + hash_size)?.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("sharedindex.{hash}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_index_gives_the_same_paths() {
        let forms = [
            "git init -q; git add .",
            "git init -q; git add -N .",
            "git init -q; git add .; git update-index --index-version 4",
            "git init -q; git add .; git update-index --split-index",
            "git init -q --object-format=sha256; git add .",
        ];
        for form in forms {
            let dir = tempfile::tempdir().unwrap();
            let script = format!("set -e; mkdir -p a/b; touch a/b/c a/b/d a.txt; {form}; touch a/new");
            let mut bash = std::process::Command::new("bash");
            bash.args(["-c", &script])
                .current_dir(&dir)
                .env_clear()
                .env("PATH", "/usr/local/bin:/usr/bin:/bin");
            assert!(bash.status().unwrap().success());
            let tracked = Tracked::read(&crate::git::folder_of(dir.path()).unwrap()).unwrap();
            for (path, held) in
                [("a", true), ("a/b/d", true), ("a.txt", true), ("a/new", false), ("a.t", false)]
            {
                assert_eq!(tracked.holds(path.as_bytes()), held, "{path} after {form}");
            }
        }
    }
}
