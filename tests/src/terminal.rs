//! A program at a pseudo-terminal, as a person would run it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, Command};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

/// Only there to end a broken run.
const PATIENCE: Timespec = Timespec { tv_sec: 120, tv_nsec: 0 };

pub struct Terminal {
    master: File,
    child: Child,
    /// What it has printed, and no call has returned yet.
    unread: Vec<u8>,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let side = || -> OwnedFd { ioctl_tiocgptpeer(&master, flags).unwrap() };
        let child = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        Self { master: master.into(), child, unread: Vec::new() }
    }

    /// False once nothing has the terminal open.
    #[track_caller]
    fn read_more(&mut self) -> bool {
        let ready = poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&PATIENCE));
        assert_ne!(ready, Ok(0), "it is stuck after {:?}", String::from_utf8_lossy(&self.unread));
        let mut chunk = [0; 4096];
        let size = self.master.read(&mut chunk).unwrap_or(0);
        self.unread.extend(&chunk[..size]);
        size > 0
    }

    fn take(&mut self, bytes: usize) -> String {
        String::from_utf8_lossy(&Vec::from_iter(self.unread.drain(..bytes))).replace("\r\n", "\n")
    }

    /// What it prints next, up to and with `text`.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        loop {
            if let Some(at) = self.unread.windows(text.len()).position(|bytes| bytes == text.as_bytes()) {
                return self.take(at + text.len());
            }
            assert!(
                self.read_more(),
                "it ended without {text:?}: {:?}",
                String::from_utf8_lossy(&self.unread)
            );
        }
    }

    pub fn type_in(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// The rest of what it prints, after which it must exit with `code`.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> String {
        while self.read_more() {}
        let printed = self.take(self.unread.len());
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{printed}");
        printed
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
