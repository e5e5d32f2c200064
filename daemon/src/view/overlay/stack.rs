//! The layers of one overlay mount.
//!
//! A fresh mount has to look every path up anew, which doubles the time of `git status`. But a mount keeps
//! serving a file that was replaced beneath it. So one is used again only while neither a command nor
//! anyone else has changed anything in it.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use rustix::io::Errno;

use portero_tree::{Scratch, ScratchDir, disk};

pub struct Stack {
    /// Holds the upper and the work folder.
    run: Scratch,
    /// Above the workspace, the topmost first.
    pub layers: Vec<Arc<Scratch>>,
    /// The upper folder, which the view's top shows.
    top: DirMetadata,
    mount: Option<OwnedFd>,
    scratch: ScratchDir,
}

/// All that a command can change of a folder itself.
#[derive(PartialEq)]
struct DirMetadata {
    mode_and_owner: (u32, u32, u32),
    modified: SystemTime,
    attributes: Vec<Vec<u8>>,
}

fn dir_metadata(folder: &Path) -> io::Result<DirMetadata> {
    let (meta, mut names) = (folder.metadata()?, [0; 1024]);
    let size = rustix::fs::listxattr(folder, &mut names[..])
        .or_else(|error| if error == Errno::NOTSUP { Ok(0) } else { Err(error) })?;
    // Mounting sets some of its own.
    let names = names[..size]
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty() && !name.starts_with(b"user.overlay."));
    Ok(DirMetadata {
        mode_and_owner: (meta.mode(), meta.uid(), meta.gid()),
        modified: meta.modified()?,
        attributes: names.map(Into::into).collect(),
    })
}

impl Stack {
    /// An upper and a work folder, which can be made ahead.
    pub fn make_dirs(scratch: &ScratchDir) -> io::Result<Scratch> {
        let run = scratch.make_dir()?;
        fs::create_dir(run.join("upper"))?;
        fs::create_dir(run.join("work"))?;
        Ok(run)
    }

    pub fn new(
        run: Scratch,
        layers: Vec<Arc<Scratch>>,
        workspace: &Path,
        scratch: &ScratchDir,
    ) -> io::Result<Self> {
        disk::imitate(&run.join("upper"), &workspace.metadata()?)?;
        Ok(Self {
            top: dir_metadata(&run.join("upper"))?,
            run,
            layers,
            mount: None,
            scratch: scratch.clone(),
        })
    }

    pub fn upper(&self) -> PathBuf {
        self.run.join("upper")
    }

    pub fn for_sandbox(&self) -> io::Result<(portero_sandbox::View, Option<OwnedFd>)> {
        let layers = self.layers.iter().map(|layer| layer.to_path_buf()).collect();
        let view =
            portero_sandbox::View::Overlay { layers, upper: self.upper(), work: self.run.join("work") };
        Ok((view, self.mount.as_ref().map(OwnedFd::try_clone).transpose()?))
    }

    pub fn set_mount(&mut self, mount: Option<OwnedFd>) {
        if let Some(old) = std::mem::replace(&mut self.mount, mount) {
            // If there is a new one, it is the same mount, and closing the old descriptor costs nothing.
            if self.mount.is_none() {
                self.scratch.close(old);
            }
        }
    }

    /// Whether it is mounted, and its command wrote nothing.
    pub fn is_untouched(&self) -> bool {
        let upper = self.upper();
        self.mount.is_some()
            && dir_metadata(&upper).is_ok_and(|top| top == self.top)
            && fs::read_dir(upper).is_ok_and(|mut entries| entries.next().is_none())
    }

    pub fn is_made_of(&self, layers: &[Arc<Scratch>]) -> bool {
        self.layers.iter().map(Arc::as_ptr).eq(layers.iter().map(Arc::as_ptr))
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        self.set_mount(None);
    }
}
