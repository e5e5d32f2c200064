//! The process that forks keepers on the daemon's behalf.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use nix::sched::CloneFlags;

use crate::error::Context;
use crate::wire::Channel;
use crate::{keeper, processes, sys};

/// Serves the [`crate::Launcher`] whose socket is standard input.
///
/// Call it first thing in `main`: it closes every other descriptor, and there must be no other thread.
pub fn helper_main() -> ! {
    let Ok(daemon) = start_clean() else { sys::exit(125) };
    while let Ok((_, mut sockets)) = daemon.receive::<bool>() {
        let Some(channel) = sockets.pop().map(Channel::from) else { continue };
        match sys::fork(CloneFlags::empty()).cannot("fork a keeper") {
            Ok(None) => {
                drop(daemon);
                keeper::serve(channel)
            }
            Ok(Some(_)) => {}
            failure => channel.report(&failure, &[]),
        }
    }
    sys::exit(0)
}

/// Sheds whatever the daemon inherited from its own caller, so that no command does.
fn start_clean() -> io::Result<Channel> {
    sys::close_inherited_descriptors()?;
    let daemon = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::process::setsid()?;
    rustix::thread::set_name(c"portero-sandbox")?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    sys::reset_signals();
    sys::reap_children_automatically(true);
    // A keeper forks once more to enter its PID namespace, and a container's process 1 may reap nobody.
    processes::adopt_orphans()?;
    Ok(daemon.into())
}
