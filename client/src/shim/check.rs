//! `portero __check RESULTS SITE TEXT`: runs one check inside the sandbox, and tells the daemon how it
//! ended. The daemon puts this in the check's place, so that no pipe or `|| true` hides the exit code.

use std::ffi::OsString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fstat};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::stdio;

use super::kept::Kept;
use super::streams::write_all;
use crate::failure::Failure;

/// `RESULTS` is the number of the descriptor that takes the result, as one line of JSON.
pub fn run(args: &[OsString]) -> Result<u8, Failure> {
    let [results, site, text] = args else { return Err(Failure::usage("__check is the daemon's own")) };
    let failed = |error: io::Error| Failure::gate(format!("cannot watch the check: {error}"));
    let (started_at, start) = (portero_tree::clock::next_tick(), Instant::now());
    let (code, kept) = watch(results, text).map_err(failed)?;
    let truncated = kept.left_out > 0;
    let result = serde_json::json!({
        "site": site.to_string_lossy(),
        "exit_code": code,
        "output": String::from_utf8_lossy(&kept.join("\n")),
        "truncated": truncated,
        "started_at": started_at,
        "duration_ms": start.elapsed().as_millis() as u64,
    });
    let path = std::path::Path::new("/proc/self/fd").join(results);
    let file = std::fs::File::options().append(true).open(path).map_err(failed)?;
    write_all(std::os::fd::AsFd::as_fd(&file), format!("{result}\n").as_bytes())
        .map_err(|error| failed(error.into()))?;
    Ok(code as u8)
}

fn watch(results: &OsString, text: &OsString) -> io::Result<(i32, Kept)> {
    // The check itself does not get the descriptor.
    let mut script = OsString::from("exec ");
    script.extend([results.as_os_str(), ">&-; ".as_ref(), text]);
    let mut command = Command::new("bash");
    command.arg("-c").arg(script);
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    let mut pipes = vec![(reader, stdio::stdout())];
    let identity = |fd| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino)).ok();
    if identity(stdio::stdout()) == identity(stdio::stderr()) {
        command.stderr(writer.try_clone()?);
    } else {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        pipes.push((reader, stdio::stderr()));
        command.stderr(writer);
    }
    let mut child = command.stdout(writer).spawn()?;
    drop(command);
    let kept = relay(&child, pipes)?;
    let status = child.wait()?;
    Ok((status.code().unwrap_or(128 + status.signal().unwrap_or(0)), kept))
}

/// Passes the output on until the check has ended. A reader that leaves early, as `head` does, does not
/// end the check, whose result is wanted all the same.
fn relay(child: &Child, mut pipes: Vec<(OwnedFd, BorrowedFd<'static>)>) -> io::Result<Kept> {
    let process = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    for (reader, _) in &pipes {
        rustix::fs::fcntl_setfl(reader, OFlags::NONBLOCK)?;
    }
    let mut kept = Kept::default();
    let mut chunk = vec![0; 1 << 20];
    loop {
        let mut watched = vec![PollFd::new(&process, PollFlags::IN)];
        watched.extend(pipes.iter().map(|(reader, _)| PollFd::new(reader, PollFlags::IN)));
        let ended = poll(&mut watched, None).is_ok() && !watched[0].revents().is_empty();
        pipes.retain(|(reader, target)| match rustix::io::read(reader, &mut chunk[..]) {
            Ok(size @ 1..) => {
                kept.add(&chunk[..size]);
                let _ = write_all(*target, &chunk[..size]);
                true
            }
            other => matches!(other, Err(Errno::AGAIN | Errno::INTR)),
        });
        if ended {
            return Ok(kept);
        }
    }
}
