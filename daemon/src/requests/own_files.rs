//! A grant's own files, for tools that run outside its sandbox.
//!
//! Its commands can swap any of them for a symlink at any moment. So a runtime's tool never gets their real place, but
//! a copy in a directory that no command reaches, and what it writes there is taken in afterwards.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use portero_policy::{RelPath, Runs};
use portero_tree::disk::{self, FileStamp};
use portero_tree::{Root, lock};

use super::context::RequestContext;
use super::jobs;
use crate::exec;

/// The runtimes' tools refuse far smaller files.
const LARGEST_COPY: u64 = 128 << 20;

/// Takes in what the grant's jobs and its runtime's tools have written.
pub fn catch_up(context: &RequestContext<'_>) {
    jobs::collect(context);
    let resources = &context.grant.resources;
    for (path, taken) in lock(&resources.drafts).iter_mut() {
        let copy = copy_of(context, path);
        let stamp = copy.symlink_metadata().ok().map(|meta| FileStamp::of(&meta));
        if stamp.is_some()
            && std::mem::replace(taken, stamp) != stamp
            && let Err(error) = take_in(context, path, &copy)
        {
            lock(&resources.untold)
                .push(format!("what your tool wrote to {} is not there: {error}", path.display()));
        }
    }
}

/// A grant's `/tmp` and its kin.
pub struct TemporaryDirs {
    /// The path that each stands for, and where its files are.
    dirs: Vec<(PathBuf, PathBuf)>,
    /// The workspace and the home directory. Who names a path near one of them means the real place.
    landmarks: [PathBuf; 2],
}

impl TemporaryDirs {
    pub fn of(context: &RequestContext<'_>) -> Self {
        let has_any = context.grant.is_lasting() && context.role.runs != Runs::Nothing;
        let mut dirs =
            if has_any { exec::temporary_dirs(&context.grant.dir, context.tier()) } else { Vec::new() };
        let short =
            |(_, dir): &(_, PathBuf)| Some((context.gate.executor.short_tmp.existing(dir)?, dir.clone()));
        // It may lie in one of the others.
        dirs.splice(..0, dirs.first().and_then(short));
        Self { dirs, landmarks: [context.root().to_owned(), context.compiled.home.clone()] }
    }

    pub fn is_stored_at(&self, top: &Path) -> bool {
        self.dirs.iter().any(|(_, stored_at)| stored_at == top)
    }

    /// Where the files are of the directory that holds `path`, and the rest of the path.
    pub fn locate<'a>(&'a self, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
        let by_place = self
            .dirs
            .iter()
            .find_map(|(_, stored_at)| Some((&**stored_at, path.strip_prefix(stored_at).ok()?)));
        let by_name = |(seen_at, stored_at): &'a (PathBuf, PathBuf)| {
            let rest = path.strip_prefix(seen_at).ok()?;
            let is_near = |top| self.landmarks.iter().any(|landmark| landmark.starts_with(seen_at.join(top)));
            (!rest.iter().next().is_some_and(is_near)).then_some((&**stored_at, rest))
        };
        by_place.or_else(|| self.dirs.iter().find_map(by_name))
    }
}

fn copies(context: &RequestContext<'_>) -> PathBuf {
    context.grant.dir.join("copies")
}

fn copy_of(context: &RequestContext<'_>, path: &Path) -> PathBuf {
    copies(context).join(path.strip_prefix("/").unwrap_or(path))
}

/// The file that `path` is the copy of, or else itself. A tool's result names the copy, and so may the next call.
pub fn original(context: &RequestContext<'_>, path: PathBuf) -> PathBuf {
    path.strip_prefix(copies(context)).map(|rest| Path::new("/").join(rest)).unwrap_or(path)
}

/// Makes the copy of `path`, which is absolute and has no `..`, equal `content`. Without that there is none yet.
pub fn copy_out(context: &RequestContext<'_>, path: &Path, content: Option<File>) -> io::Result<PathBuf> {
    let (copy, mut drafts) = (copy_of(context, path), lock(&context.grant.resources.drafts));
    let dir = copy.parent().unwrap_or(&copy);
    for above in
        dir.ancestors().take_while(|above| above.starts_with(copies(context))).filter(|above| above.is_file())
    {
        fs::remove_file(above)?;
    }
    disk::private_dir(dir)?;
    match content {
        Some(file) => write_like(&copy, file)?,
        None => disk::remove(&copy)?,
    }
    if let Some(taken) = drafts.get_mut(path) {
        *taken = copy.metadata().ok().map(|meta| FileStamp::of(&meta));
    }
    Ok(copy)
}

/// From now on, a change to the copy of `path` is taken in.
pub fn expect_writes(context: &RequestContext<'_>, path: &Path) {
    let stamp = copy_of(context, path).metadata().ok().map(|meta| FileStamp::of(&meta));
    lock(&context.grant.resources.drafts).insert(path.to_owned(), stamp);
}

/// Replaces whatever is at `to`. The time is kept too, by which a runtime tells that a file is as it read it.
fn write_like(to: &Path, from: File) -> io::Result<()> {
    let meta = from.metadata()?;
    if meta.len() > LARGEST_COPY {
        return Err(io::Error::other(format!("it is larger than {} MiB; use the shell", LARGEST_COPY >> 20)));
    }
    let new = to.with_file_name(format!(".portero-{}", portero_tree::random_hex()?));
    let written = File::create_new(&new).and_then(|mut file| {
        io::copy(&mut from.take(LARGEST_COPY), &mut file)?;
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(
            disk::mode_of(&meta) & 0o777 | 0o600,
        ))?;
        file.set_modified(meta.modified()?)?;
        if to.symlink_metadata().is_ok_and(|old| old.is_dir()) { disk::remove(to) } else { Ok(()) }?;
        fs::rename(&new, to)
    });
    written.inspect_err(|_| drop(fs::remove_file(&new)))
}

fn take_in(context: &RequestContext<'_>, path: &Path, copy: &Path) -> io::Result<()> {
    let write = |top: &Path, path: &RelPath| {
        let root = disk::private_dir(top).and_then(|()| Root::open(top))?;
        for dir in path.folder().unwrap_or_default().descent().filter(|dir| !root.is_dir(dir)) {
            fs::create_dir(root.locate(&dir)?.path.as_path())?;
        }
        if root.is_dir(path) {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        write_like(&root.locate(path)?.path, disk::open_regular(copy)?)
    };
    if let Some((stored_at, rest)) = TemporaryDirs::of(context).locate(path) {
        return write(stored_at, &RelPath::new(rest).ok_or(io::ErrorKind::InvalidFilename)?);
    }
    let (path, view) = RelPath::within(context.root(), path)
        .zip(context.grant.resources.used_view())
        .ok_or_else(|| io::Error::other("your private files are gone"))?;
    // What the workspace has changed meanwhile has to go first, or it would take this file along.
    view.private(&context.snapshot)?;
    let tree = context.gate.scratch.make_dir()?;
    write(&tree, &path).and_then(|()| view.put(tree, &path, &context.snapshot))
}
