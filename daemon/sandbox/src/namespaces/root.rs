//! The root that a sandbox's commands see, built from an allow-list.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, Stat};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};

use super::mounts::{self, DEVICE, READ_ONLY, WRITABLE};
use super::screen::{Blanks, Screen};
use crate::error::{Context, Error, Kind as ErrorKind, Result};
use crate::spec::{DEVICES, SandboxSpec, TEMPORARY, borrowed_path};
use crate::{files, pattern, sanitize};

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    ReadOnly,
    /// A folder of the host under a private layer.
    Cache,
    Home,
    Temporary,
}

impl Kind {
    fn shows_host(self) -> bool {
        matches!(self, Self::ReadOnly | Self::Cache)
    }
}

pub(super) struct Mount {
    pub path: PathBuf,
    pub kind: Kind,
    /// It lies in a writable folder, so a command can rename the folders above it.
    movable: bool,
    identity: (u64, u64),
}

pub(super) struct Root {
    pub path: PathBuf,
    /// Parents come before their children.
    pub mounts: Vec<Mount>,
    pub hidden: Vec<PathBuf>,
    /// The configuration files that show through a mount, and so are checked for each command.
    pub configs: Vec<PathBuf>,
    blanks: Blanks,
}

/// Handles on a [`Root`] in the current mount namespace.
pub(crate) struct OpenRoot {
    pub(super) top: OwnedFd,
    pub(super) mounts: Vec<OwnedFd>,
}

impl Root {
    pub fn build(spec: &SandboxSpec) -> Result<Self> {
        let path = spec.scratch.join("root");
        fs::create_dir_all(&path).cannot(format_args!("make {}", path.display()))?;
        let top =
            mounts::tmpfs(&path).cannot("mount a tmpfs in a user namespace").map_err(super::unavailable)?;
        // The scratch folder may lie in a tree that is about to be mounted in here.
        rustix::mount::mount_change(&path, MountPropagationFlags::UNBINDABLE).cannot("set up the root")?;
        let blanks = Blanks::make(&spec.scratch).cannot("make the blanks that hide credentials")?;
        let hidden = pattern::hidden_in(&spec.exposure);
        let mut root = Self { path, mounts: Vec::new(), hidden, configs: Vec::new(), blanks };

        mount_kernel_folders(&top).cannot("set up /dev and /sys")?;
        mount_proc(&top).cannot("mount /proc in a PID namespace").map_err(super::unavailable)?;
        for (path, (kind, source)) in plan(spec) {
            root.add(&top, spec, &path, kind, &source).cannot(format_args!("mount {}", path.display()))?;
        }
        root.furnish(&top, spec).cannot("furnish the root")?;
        mounts::set_read_only(&top, true).cannot("make the root read-only")?;
        // Each supervisor checks these again, and then has only the newcomers left to hide.
        root.screen(&root.open()?).hide_patterns(&root.hidden)?;
        Ok(root)
    }

    fn enclosing(&self, path: &Path) -> Option<&Mount> {
        self.mounts.iter().rfind(|mount| path.starts_with(&mount.path))
    }

    fn shows_host(&self, path: &Path) -> bool {
        self.enclosing(path).is_some_and(|mount| mount.kind.shows_host())
    }

    fn add(
        &mut self,
        top: &OwnedFd,
        spec: &SandboxSpec,
        path: &Path,
        mut kind: Kind,
        source: &Path,
    ) -> io::Result<()> {
        if !kind.shows_host() {
            fs::create_dir_all(source)?;
        }
        let Ok(metadata) = source.metadata() else { return Ok(()) };
        let tree = match kind {
            Kind::ReadOnly if self.shows_host(path) => return Ok(()),
            Kind::ReadOnly => mounts::clone_tree(source, READ_ONLY)?,
            Kind::Home | Kind::Temporary => mounts::clone_tree(source, WRITABLE)?,
            Kind::Cache => match layer_over(source, &spec.scratch) {
                Ok(overlay) => overlay,
                Err(_) if spec.exposure.is_disposable(path) => return Ok(()),
                Err(_) => {
                    kind = Kind::ReadOnly;
                    mounts::clone_tree(source, READ_ONLY)?
                }
            },
        };
        let point = if metadata.is_dir() {
            files::make_folder(top, path)
        } else {
            files::make_mount_point(top, path)
        };
        mounts::attach(&tree, point?)?;
        let movable =
            self.mounts.iter().any(|outer| outer.kind != Kind::ReadOnly && path.starts_with(&outer.path));
        self.mounts.push(Mount {
            path: path.to_owned(),
            kind,
            movable,
            identity: identity(&rustix::fs::fstat(&tree)?),
        });
        Ok(())
    }

    /// Adds symlinks, configuration and the view's mount point, wherever the host's own do not show.
    fn furnish(&mut self, top: &OwnedFd, spec: &SandboxSpec) -> io::Result<()> {
        let is_free = |root: &Self, path: &Path| !root.shows_host(path) && !path.starts_with(&spec.workspace);
        for (link, target) in &spec.exposure.links {
            if is_free(self, link) && !self.mounts.iter().any(|mount| mount.path.starts_with(link)) {
                files::make_link(top, link, target)?;
            }
        }
        for config in &spec.exposure.configs {
            if !is_free(self, config) {
                self.configs.push(config.clone());
                continue;
            }
            for path in pattern::expand(config) {
                if let Some(file) = sanitize::read(&path) {
                    files::write(top, &path, &file.content)?;
                }
            }
        }
        files::make_folder(top, &spec.workspace).map(drop)
    }

    pub fn unmount(&self) {
        for path in [&self.path, &self.blanks.folder] {
            let _ = rustix::mount::unmount(path, UnmountFlags::DETACH);
        }
    }

    pub fn open(&self) -> Result<OpenRoot> {
        let top = files::handle(&self.path).cannot("open the root")?;
        let open = |mount: &Mount| {
            let handle = files::handle_beneath(&top, &mount.path).ok();
            handle.filter(|handle| mount.is(rustix::fs::fstat(handle))).ok_or_else(|| stale(&mount.path))
        };
        let mounts = self.mounts.iter().map(open).collect::<Result<_>>()?;
        Ok(OpenRoot { top, mounts })
    }

    /// Catches up with what happened since the root was opened.
    pub fn refresh(&self, open: &OpenRoot) -> Result<()> {
        for (mount, handle) in self.mounts.iter().zip(&open.mounts) {
            let found =
                || rustix::fs::statat(&open.top, files::relative(&mount.path), AtFlags::SYMLINK_NOFOLLOW);
            if mount.movable && !mount.is(found()) {
                return Err(stale(&mount.path));
            }
            if mount.kind == Kind::Cache {
                // An overlay remembers that a file was missing, even after the user has downloaded it.
                let _ = mounts::forget_lookups(handle);
            }
        }
        Ok(())
    }

    pub fn screen<'a>(&'a self, open: &'a OpenRoot) -> Screen<'a> {
        let mut screen = Screen::new(&self.blanks);
        for (mount, handle) in self.mounts.iter().zip(&open.mounts) {
            screen.add_tree(&mount.path, mount.kind.shows_host().then_some(handle));
        }
        screen
    }
}

impl Mount {
    fn is(&self, found: rustix::io::Result<Stat>) -> bool {
        found.is_ok_and(|stat| identity(&stat) == self.identity)
    }
}

fn identity(stat: &Stat) -> (u64, u64) {
    (stat.st_dev, stat.st_ino)
}

pub(super) fn stale(path: &Path) -> Error {
    Error::new(format!("{} was moved inside the sandbox", path.display())).of_kind(ErrorKind::Stale)
}

/// What to mount where, and from which folder of the host.
fn plan(spec: &SandboxSpec) -> BTreeMap<PathBuf, (Kind, PathBuf)> {
    let mut plan = BTreeMap::new();
    for (paths, kind) in [(&spec.exposure.readable, Kind::ReadOnly), (&spec.exposure.caches, Kind::Cache)] {
        let outside =
            paths.iter().filter(|path| !path.starts_with(&spec.workspace) && !path.starts_with("/sys"));
        plan.extend(outside.map(|path| (path.clone(), (kind, path.clone()))));
    }
    plan.extend(spec.exposure.borrowed.iter().map(|dir| (borrowed_path(dir), (Kind::ReadOnly, dir.clone()))));
    plan.insert(spec.exposure.home.clone(), (Kind::Home, spec.scratch.join("home")));
    plan.extend(TEMPORARY.map(|(path, name)| (path.into(), (Kind::Temporary, spec.scratch.join(name)))));
    plan
}

fn layer_over(cache: &Path, scratch: &Path) -> io::Result<OwnedFd> {
    let mut hasher = DefaultHasher::new();
    cache.hash(&mut hasher);
    let layer = scratch.join(format!("caches/{:016x}", hasher.finish()));
    // A volatile mount leaves a marker that would refuse the next one.
    let _ = fs::remove_dir_all(layer.join("work"));
    let folder = |name: &str| -> io::Result<OwnedFd> {
        fs::create_dir_all(layer.join(name))?;
        Ok(files::handle(layer.join(name))?)
    };
    mounts::overlay(&[files::handle(cache)?], &folder("upper")?, &folder("work")?)
}

/// Read-only, because root may write `/proc/sys` by its user id alone.
fn mount_proc(top: &OwnedFd) -> io::Result<()> {
    let proc = mounts::create_like("proc", "/proc")?;
    mounts::attach(proc, files::make_folder(top, Path::new("/proc"))?)
}

fn mount_kernel_folders(top: &OwnedFd) -> io::Result<()> {
    let folder = |path: &str| files::make_folder(top.as_fd(), Path::new(path));
    for device in DEVICES.map(Path::new).into_iter().filter(|device| device.exists()) {
        mounts::bind(device, files::make_mount_point(top, device)?, DEVICE)?;
    }
    for (link, target) in DEVICE_LINKS {
        files::make_link(top, Path::new(link), Path::new(target))?;
    }
    let options = [("ptmxmode", "666"), ("mode", "620")];
    mounts::attach(
        mounts::create("devpts", &options, MountAttrFlags::MOUNT_ATTR_NOSUID)?,
        folder("/dev/pts")?,
    )?;

    // A fresh sysfs is one mount where the host's is a dozen, but a container may refuse it.
    let Ok(sysfs) = mounts::create_like("sysfs", "/sys") else {
        return mounts::bind(Path::new("/sys"), folder("/sys")?, READ_ONLY).map(drop);
    };
    mounts::attach(sysfs, folder("/sys")?)?;
    // Runtimes size their thread pools and heaps by the control group's limits.
    if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        mounts::bind(Path::new("/sys/fs/cgroup"), folder("/sys/fs/cgroup")?, READ_ONLY)?;
    }
    Ok(())
}
