//! The layers of one overlay mount.
//!
//! A fresh mount has to look every path up anew, which doubles the time of `git status`. So one is used again,
//! with the workspace's changes pushed through it, as long as those are few and its other layers stay the same.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rustix::io::Errno;

use portero_sandbox::{Mount, Sandbox};
use portero_tree::{Root, Scratch, ScratchDir, disk};

use crate::view::live::{Live, Target};
use crate::workspace::WorkspaceSnapshot;

pub struct Stack {
    /// Holds the upper and the work folder.
    pub run: Arc<Scratch>,
    /// Above the workspace, the topmost first.
    layers: Vec<Arc<Scratch>>,
    /// The upper folder, which the view's top shows.
    top: DirMetadata,
    mount: Option<Mount>,
    pub live: Live,
    scratch: ScratchDir,
}

/// All that a command can change of a folder itself, but for its times.
#[derive(PartialEq)]
struct DirMetadata {
    mode_and_owner: (u32, u32, u32),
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
        live: Live,
        workspace: &Path,
        scratch: &ScratchDir,
    ) -> io::Result<Self> {
        disk::imitate(&run.join("upper"), &workspace.metadata()?)?;
        Ok(Self {
            top: dir_metadata(&run.join("upper"))?,
            run: run.into(),
            layers,
            live,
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
        Ok((view, self.mount.as_ref().map(|mount| mount.top.try_clone()).transpose()?))
    }

    pub fn set_mount(&mut self, mount: Option<Mount>) {
        if let Some(old) = std::mem::replace(&mut self.mount, mount) {
            // If there is a new one, it is the same mount, and closing the old descriptor costs nothing.
            if self.mount.is_none() {
                self.scratch.close(old.top);
            }
        }
    }

    pub fn is_reusable(&self) -> bool {
        self.mount.as_ref().is_some_and(|mount| mount.is_reusable)
            && dir_metadata(&self.upper()).is_ok_and(|top| top == self.top)
    }

    pub fn is_empty(&self) -> bool {
        fs::read_dir(self.upper()).is_ok_and(|mut entries| entries.next().is_none())
    }

    /// Itself, if it is made of `layers` and could be brought up to date.
    pub fn catch_up(mut self, layers: &[Arc<Scratch>], snapshot: &WorkspaceSnapshot) -> Option<Self> {
        let is_same = self.layers.iter().map(Arc::as_ptr).eq(layers.iter().map(Arc::as_ptr));
        let is_exact = is_same && self.push(|live, target, _| Ok(live.catch_up(target, snapshot))).ok()?;
        // The last command may have set any time on the view's top.
        let modified = snapshot.root.metadata().and_then(|meta| meta.modified()).ok().filter(|_| is_exact)?;
        fs::File::open(self.upper()).and_then(|top| top.set_modified(modified)).ok().map(|()| self)
    }

    pub fn follow(&mut self, sandbox: &Sandbox) -> io::Result<()> {
        self.push(|live, target, mount| {
            live.follow(target, &|| Ok(sandbox.forget_lookups(mount.top.as_fd())?))
        })
    }

    pub fn receive(&mut self) -> io::Result<()> {
        self.push(|live, target, _| live.receive(target))
    }

    fn push<T>(
        &mut self,
        push: impl FnOnce(&mut Live, &Target<'_>, &Mount) -> io::Result<T>,
    ) -> io::Result<T> {
        let mount = self.mount.as_ref().ok_or_else(|| io::Error::other("the view is not mounted"))?;
        let (view, store) = (&Root::from(mount.top.try_clone()?), &Root::open(&self.upper())?);
        let target = Target {
            view,
            store,
            is_overlay: true,
            used_at: None,
            has_touched: &|_, stored| stored.is_some(),
        };
        push(&mut self.live, &target, mount)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        self.set_mount(None);
    }
}
