//! Becoming the one daemon of a home: the lock, the sockets, and what a caller's process left behind.

use std::fs::{self, File};
use std::os::fd::RawFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;
use std::{env, thread};

use portero_protocol::{Home, Socket, short_address};
use rustix::process::{
    PidfdFlags, PidfdGetfdFlags, Resource, Rlimit, getpid, getrlimit, pidfd_getfd, pidfd_open, setrlimit,
};

use crate::error::{Context, Error, Result};
use portero_tree::disk;

/// Leaves the caller's session and signal mask, and closes its stray descriptors, which would keep its pipes open.
pub fn detach() {
    let _ = rustix::process::setsid();
    let _ = nix::sys::signal::SigSet::empty().thread_set_mask();
    let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers: Vec<RawFd> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|&number| number > 2) {
        let _ = nix::unistd::close(number);
    }
}

pub fn settle_in() {
    let _ = env::set_current_dir("/");
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
    let files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(u64::MAX).min(65_536);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.current.max(Some(wanted)), ..files });
}

fn own_folder(dir: &Path) -> Result<()> {
    let meta = disk::private_dir(dir)
        .and_then(|()| dir.metadata())
        .cannot(format_args!("make {}", dir.display()))?;
    if meta.uid() != rustix::process::geteuid().as_raw() {
        return Err(Error::failed(format!("{} belongs to another user", dir.display())));
    }
    Ok(())
}

/// `None` if another daemon has the lock.
pub fn take_lock(home: &Home) -> Result<Option<File>> {
    own_folder(&home.state)?;
    disk::set_mode(&home.state, 0o700).cannot("close the state folder to others")?;
    let lock =
        File::options().create(true).append(true).open(home.lock()).cannot("open the daemon's lock")?;
    // Clients take the lock for an instant, shared, to learn whether a daemon lives.
    while let Err(error) = lock.try_lock() {
        if let fs::TryLockError::Error(error) = error {
            return Err(error).cannot("take the daemon's lock");
        }
        if lock.try_lock_shared().is_err() {
            return Ok(None);
        }
        let _ = lock.unlock();
        thread::sleep(Duration::from_micros(500));
    }
    // Only `daemon stop` reads this, and a full disk must not keep the daemon from recovering.
    let _ = fs::write(home.lock(), std::process::id().to_string());
    Ok(Some(lock))
}

/// The sockets that systemd passed, if it did.
pub fn inherited() -> Vec<UnixListener> {
    let number = |name| env::var(name).ok().and_then(|text| text.parse::<RawFd>().ok());
    let count =
        number("LISTEN_FDS").filter(|_| number("LISTEN_PID") == Some(getpid().as_raw_pid())).unwrap_or(0);
    // Duplicating through a pidfd gives an owned descriptor without `unsafe`.
    let Ok(own) = pidfd_open(getpid(), PidfdFlags::empty()) else { return Vec::new() };
    let take = |passed| {
        pidfd_getfd(&own, passed, PidfdGetfdFlags::empty())
            .inspect(|_| nix::unistd::close(passed).unwrap_or_default())
    };
    (3..3 + count).filter_map(|passed| take(passed).ok()).map(Into::into).collect()
}

/// Gives the listener, and whether its file is the daemon's to remove.
pub fn listen(
    home: &Home,
    socket: Socket,
    inherited: &mut Vec<UnixListener>,
) -> Result<(UnixListener, bool)> {
    own_folder(&home.sockets)?;
    let _ = fs::remove_file(home.sockets_link());
    symlink(&home.sockets, home.sockets_link()).cannot("note where the sockets are")?;
    let is_it = |listener: &UnixListener| {
        listener
            .local_addr()
            .is_ok_and(|at| at.as_pathname().is_some_and(|path| path.ends_with(socket.file_name())))
    };
    if let Some(at) = inherited.iter().position(is_it) {
        return Ok((inherited.swap_remove(at), false));
    }
    let path = home.socket(socket);
    let _ = fs::remove_file(&path);
    let listener = short_address(&path, |address| UnixListener::bind(address));
    Ok((listener.cannot(format_args!("listen at {}", path.display()))?, true))
}
