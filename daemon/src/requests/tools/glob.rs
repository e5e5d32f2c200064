//! `portero glob`.

use std::io;
use std::path::{Path, PathBuf};

use portero_policy::{RelPath, Surface, decode};

use super::output::{Output, shown};
use super::scope::{Found, ReadScope};
use super::tree::{Entry, Folder};
use super::walk::{Visitor, walk};
use crate::error::{Error, Result};

/// Splits a pattern into the path that it starts with and the glob for what is beneath that.
pub fn split(pattern: &str) -> Result<(PathBuf, Surface)> {
    if pattern.is_empty() {
        return Err(Error::usage("the glob is empty"));
    }
    let (start, rest) = match pattern.find(['*', '{', '\\']) {
        Some(special) => pattern.split_at(pattern[..special].rfind('/').map_or(0, |slash| slash + 1)),
        None => (pattern, "**"),
    };
    Ok((decode(start).into(), Surface::new(&[rest.to_owned()]).map_err(Error::usage)?))
}

/// Calls `found` on each file beneath `start` that the glob covers, until it returns false. Returns whether
/// ignored paths were left out.
pub fn each(
    scope: &ReadScope,
    start: &Found,
    glob: &Surface,
    found: &(dyn Fn(&RelPath) -> bool + Sync),
) -> io::Result<bool> {
    walk(scope, start, || Matcher { start: &start.folder.path, glob, found })
}

pub fn print(
    scope: &ReadScope,
    given: &Path,
    start: &Found,
    glob: &Surface,
    output: &Output,
) -> io::Result<bool> {
    let top = start.file.as_ref().map_or(&start.folder.path, |file| &file.path);
    let print = |path: &RelPath| output.add(path, [shown(given, top, path), b"\n".to_vec()].concat());
    if start.file.is_none() {
        return each(scope, start, glob, &print);
    }
    if given.as_os_str().as_encoded_bytes().last() != Some(&b'/') {
        print(top);
    }
    Ok(false)
}

struct Matcher<'a> {
    start: &'a RelPath,
    glob: &'a Surface,
    found: &'a (dyn Fn(&RelPath) -> bool + Sync),
}

impl Visitor for Matcher<'_> {
    fn wants(&self, folder: &RelPath) -> bool {
        RelPath::within(self.start, folder).is_some_and(|rest| self.glob.may_cover_beneath(&rest))
    }

    fn visit(&mut self, _: &Folder, entry: &Entry) -> bool {
        !RelPath::within(self.start, &entry.path).is_some_and(|rest| self.glob.covers(&rest))
            || (self.found)(&entry.path)
    }

    fn unreadable(&mut self, _: &RelPath, _: &io::Error) {}
}
