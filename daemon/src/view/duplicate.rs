//! Copies one file or symlink into a view.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use portero_tree::disk;
use rustix::fs::SeekFrom;
use rustix::io::Errno;

use super::relocate::Relocation;

/// A file keeps its mode and its time, and shares its blocks where the file system can.
pub fn duplicate(
    from: &Path,
    to: &Path,
    meta: &Metadata,
    relocation: Option<&Relocation<'_>>,
) -> io::Result<()> {
    if meta.is_symlink() {
        let target = fs::read_link(from)?;
        return symlink(relocation.map_or(target.clone(), |relocation| relocation.link(target)), to);
    }
    let (mut source, mut target) = (disk::open_regular(from)?, File::create_new(to)?);
    match relocation.map(|relocation| relocation.content(from, to, meta)).transpose()?.flatten() {
        Some(content) => target.write_all(&content)?,
        None if meta.blocks() * 512 < meta.len() => copy_around_holes(&source, &target)?,
        // Between files this is copy_file_range.
        None => _ = io::copy(&mut source, &mut target)?,
    }
    target.set_modified(meta.modified()?).and_then(|()| disk::imitate(to, meta))
}

/// A disk image or a database can be a thousand times as long as the room that it takes.
fn copy_around_holes(mut source: &File, mut target: &File) -> io::Result<()> {
    let mut end = 0;
    loop {
        let start = match rustix::fs::seek(source, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return target.set_len(source.metadata()?.len()),
            other => other?,
        };
        end = rustix::fs::seek(source, SeekFrom::Hole(start))?;
        source.seek(io::SeekFrom::Start(start))?;
        target.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut source.take(end - start), &mut target)?;
    }
}
