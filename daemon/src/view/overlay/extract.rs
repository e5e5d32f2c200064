//! Makes a layer of just the command's new writes, from an upper layer that has more or is still in use.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use portero_policy::RelPath;
use portero_tree::Root;
use portero_tree::disk::{self, Unlocked};

use crate::view::layer::{is_opaque, is_whiteout, make_opaque};
use crate::view::live::{Mark, Marks};

/// Fills the empty `layer` with hard links to what `marks` do not account for in `upper`, and marks that.
pub fn extract(
    upper: &Path,
    layer: &Path,
    marks: &mut Marks,
    is_withheld: &dyn Fn(&RelPath) -> bool,
) -> io::Result<()> {
    let mut unlocked = Unlocked::default();
    unlocked.add(upper, &upper.metadata()?)?;
    let store = Root::open(upper)?;
    let mut extraction = Extraction { upper, store: &store, layer, marks, is_withheld };
    // A file that only the upper layer had leaves no whiteout.
    for path in extraction.marks.vanished(&store) {
        let _unlocked = extraction.make_parents(&path)?;
        extraction.add_deletion(path)?;
    }
    extraction.dir(&RelPath::default(), false)
}

struct Extraction<'a> {
    upper: &'a Path,
    store: &'a Root,
    layer: &'a Path,
    marks: &'a mut Marks,
    is_withheld: &'a dyn Fn(&RelPath) -> bool,
}

impl Extraction<'_> {
    /// `is_new` says that `dir` or one above it was made anew.
    fn dir(&mut self, dir: &RelPath, is_new: bool) -> io::Result<()> {
        let open = self.store.subdir(dir)?;
        let (mut unlocked, mut parents) = (Unlocked::default(), None);
        unlocked.add(&open.path(), &open.metadata()?)?;
        for entry in fs::read_dir(open.path())? {
            let entry = entry?;
            let path = dir.child(entry.file_name());
            if (self.is_withheld)(&path) {
                continue;
            }
            let outcome = entry.metadata().and_then(|meta| {
                let was_opaque = self.marks.0.get(&path).is_some_and(|mark| mark.is_opaque);
                let is_remade = meta.is_dir() && !was_opaque && is_opaque(&entry.path());
                if is_new || is_remade || !self.marks.account_for(&path, Some(&meta)) {
                    if parents.is_none() {
                        parents = Some(self.make_parents(&path)?);
                    }
                    self.add(&path, &entry.path(), &meta, is_remade)?;
                }
                if meta.is_dir() { self.dir(&path, is_new || is_remade) } else { Ok(()) }
            });
            // A job has removed it meanwhile.
            outcome.or_else(|error| if disk::is_absent(&error) { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    fn make_parents(&self, path: &RelPath) -> io::Result<Unlocked> {
        Ok(disk::make_parents(self.layer, self.upper, path)?.ok_or(io::ErrorKind::NotFound)?)
    }

    fn add_deletion(&mut self, path: RelPath) -> io::Result<()> {
        disk::whiteout(&self.layer.join(&path))?;
        self.marks.forget(&path);
        self.marks.0.insert(path, Mark::by_command(None, false));
        Ok(())
    }

    fn add(&mut self, path: &RelPath, at: &Path, meta: &Metadata, is_remade: bool) -> io::Result<()> {
        let twin = self.layer.join(path);
        if !meta.is_dir() {
            disk::remove(&twin)?;
            if is_whiteout(meta) {
                return self.add_deletion(path.clone());
            }
            fs::hard_link(at, twin)?;
        } else {
            if !disk::lstat(&twin)?.is_some_and(|old| old.is_dir()) {
                disk::remove(&twin).and_then(|()| fs::create_dir(&twin))?;
            }
            if is_remade {
                disk::set_mode(&twin, 0o700).and_then(|()| make_opaque(&twin))?;
            }
            disk::imitate(&twin, meta)?;
        }
        self.marks.0.insert(path.clone(), Mark::by_command(Some(meta), meta.is_dir() && is_opaque(at)));
        Ok(())
    }
}
