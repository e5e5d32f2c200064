//! The last steps before a command's own code runs.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use rustix::fs::{Access, FileType, Mode};
use rustix::process::{Resource, Rlimit};

use crate::error::{Context, Result};
use crate::message::Task;
use crate::spec::EXTRA_FD;
use crate::sys::{self, StringArray};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A command made ready, so that starting it allocates nothing.
pub(crate) struct Program<'a> {
    task: &'a Task,
    descriptors: &'a [OwnedFd],
    /// `None` if the `PATH` does not have it.
    path: Option<CString>,
    argv: StringArray,
    env: StringArray,
}

impl<'a> Program<'a> {
    /// Enters the command's folder, and looks for its program from there.
    pub fn new(task: &'a Task, descriptors: &'a [OwnedFd]) -> Result<Self> {
        rustix::process::chdir(&task.cwd).cannot(format_args!("enter {}", task.cwd.display()))?;
        let argv = task.argv.iter().map(|word| word.as_bytes().to_vec());
        let env = task.env.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        Ok(Self {
            task,
            descriptors,
            path: locate(task).and_then(|path| CString::new(path.into_os_string().into_vec()).ok()),
            argv: StringArray::new(argv).cannot("pass the command's arguments")?,
            env: StringArray::new(env).cannot("pass the command's environment")?,
        })
    }

    /// Replaces this process, or returns the exit code that bash would give.
    pub fn exec(&self) -> i32 {
        if self.arrange_process().is_err() {
            return self.complain("cannot set up the process", 125);
        }
        let Some(path) = &self.path else { return self.complain("command not found", 127) };
        match sys::execve(path, &self.argv, &self.env) {
            error @ nix::Error::ENOENT => self.complain(error.desc(), 127),
            error => self.complain(error.desc(), 126),
        }
    }

    fn arrange_process(&self) -> rustix::io::Result<()> {
        for (descriptor, number) in self.descriptors.iter().zip([0, 1, 2, EXTRA_FD]) {
            sys::place_descriptor(descriptor.as_fd(), number)?;
        }
        rustix::process::setsid()?;
        rustix::process::umask(Mode::from_raw_mode(self.task.umask));
        // A core dump can be piped to a handler on the host.
        lower_limit(Resource::Core, 0)?;
        if self.task.limits.file_mb > 0 {
            lower_limit(Resource::Fsize, self.task.limits.file_mb.saturating_mul(1 << 20))?;
        }
        sys::unblock_signals();
        Ok(())
    }

    fn complain(&self, reason: &str, code: i32) -> i32 {
        for part in [b"portero: ", self.task.program.as_bytes(), b": ", reason.as_bytes(), b"\n"] {
            let _ = rustix::io::write(rustix::stdio::stderr(), part);
        }
        code
    }
}

fn locate(task: &Task) -> Option<PathBuf> {
    if task.program.as_bytes().contains(&b'/') {
        return Some(PathBuf::from(&task.program));
    }
    let path =
        task.env.iter().find(|(name, _)| name == "PATH").map_or(OsStr::new(DEFAULT_PATH), |(_, path)| path);
    std::env::split_paths(path)
        .map(|folder| folder.join(&task.program))
        .find(|file| rustix::fs::access(file, Access::EXEC_OK).is_ok() && file.is_file())
}

pub(crate) fn lower_limit(resource: Resource, most: u64) -> rustix::io::Result<()> {
    let Rlimit { current, maximum } = rustix::process::getrlimit(resource);
    let lowered = |limit: Option<u64>| Some(limit.map_or(most, |limit| limit.min(most)));
    rustix::process::setrlimit(resource, Rlimit { current: lowered(current), maximum: lowered(maximum) })
}

/// Replaces any open folder by `/dev/null`: paths relative to it would lead out of the sandbox.
pub(crate) fn disarm_folders(descriptors: &mut [OwnedFd]) -> Result<()> {
    for descriptor in descriptors {
        let stat = rustix::fs::fstat(&*descriptor).cannot("inspect the command's descriptors")?;
        if FileType::from_raw_mode(stat.st_mode).is_dir() {
            *descriptor = File::open("/dev/null").cannot("open /dev/null")?.into();
        }
    }
    Ok(())
}
