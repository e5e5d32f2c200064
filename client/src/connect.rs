//! Reaching the daemon, and starting it when it is not there.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use portero_protocol::{Caller, Connection, Done, Envelope, Home, Reply, Request, Socket, WireError};
use serde::de::DeserializeOwned;

use crate::failure::Failure;
use crate::output::say;
use crate::program;

/// How long a daemon may take to recover and listen, or to leave.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn home() -> Result<Home, Failure> {
    Home::from_env().map_err(Failure::usage)
}

/// Sends one request to the control socket and waits for its answer.
pub fn ask(caller: Caller, request: Request) -> Result<Done, Failure> {
    exchange(Socket::Control, &Envelope::new(caller, request), &[], |connection| connection.receive())
}

/// The data of the answer. Its notes go to stderr.
pub fn query<T: DeserializeOwned>(request: Request) -> Result<T, Failure> {
    let done = ask(Caller::default(), request)?;
    done.notes.iter().for_each(|note| say(note));
    serde_json::from_value(done.data)
        .map_err(|error| Failure::gate(format!("the daemon's answer is garbled: {error}")))
}

/// Like [`ask`], for a caller that must answer in time whatever the daemon does.
pub fn ask_within(patience: Duration, caller: Caller, request: Request) -> Result<Done, Failure> {
    let late = || Failure::gate(format!("timed out: the daemon gave no answer in {} s", patience.as_secs()));
    let envelope = Envelope::new(caller, request);
    // A daemon that is listening needs only the socket's own timeouts, which saves starting a thread.
    if env::var_os("PORTERO_SOCKET").is_none()
        && let Ok(Some(mut connection)) = running(&home()?, Socket::Control)
        && connection.stream().set_read_timeout(Some(patience)).is_ok()
        && connection.stream().set_write_timeout(Some(patience)).is_ok()
    {
        match connection.send(&envelope, &[]).and_then(|()| connection.receive()) {
            Ok(Reply::Done(done)) => return Ok(*done),
            Ok(Reply::Error { kind, message }) => return Err(Failure { exit: kind.exit_code(), message }),
            Err(WireError::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => return Err(late()),
            Err(error) => return Err(Failure::gate(format!("the daemon gave no answer ({error})"))),
            Ok(_) => {}
        }
    }
    let (sender, answer) = mpsc::sync_channel(1);
    let ask =
        move || sender.send(exchange(Socket::Control, &envelope, &[], |daemon| daemon.receive())).is_ok();
    thread::Builder::new()
        .spawn(ask)
        .map_err(|error| Failure::gate(format!("cannot start a thread: {error}")))?;
    answer.recv_timeout(patience).map_err(|_| late())?
}

/// Sends one request and reads replies with `next` until the last. Notices go to stderr.
pub fn exchange(
    socket: Socket,
    envelope: &Envelope,
    descriptors: &[BorrowedFd<'_>],
    next: impl FnMut(&mut Connection) -> Result<Reply, WireError>,
) -> Result<Done, Failure> {
    exchange_after(|| (), socket, envelope, descriptors, next)
}

/// The same, with `connected` called just before the request is sent.
pub fn exchange_after(
    connected: impl Fn(),
    socket: Socket,
    envelope: &Envelope,
    descriptors: &[BorrowedFd<'_>],
    mut next: impl FnMut(&mut Connection) -> Result<Reply, WireError>,
) -> Result<Done, Failure> {
    for _ in 0..5 {
        let mut connection = open(socket)?;
        connected();
        // A daemon that refuses the connection closes it early, and its reason is still there to read.
        match connection.send(envelope, descriptors) {
            Ok(()) | Err(WireError::Closed) => {}
            Err(error) => return Err(Failure::gate(format!("cannot send the request: {error}"))),
        }
        loop {
            match next(&mut connection) {
                Ok(Reply::Notice(text)) => say(&text),
                Ok(Reply::Done(done)) => return Ok(*done),
                Ok(Reply::Error { kind, message }) => {
                    return Err(Failure { exit: kind.exit_code(), message });
                }
                Ok(Reply::Restarting {}) => break,
                Err(error) => {
                    return Err(Failure::gate(format!(
                        "the daemon gave no answer ({error}). The request's changes landed whole or not at \
                         all; `portero audit` says which."
                    )));
                }
            }
        }
    }
    Err(Failure::gate("the daemon keeps restarting: two releases of portero are in use"))
}

/// Connects, and starts the daemon if need be.
pub fn open(socket: Socket) -> Result<Connection, Failure> {
    // No socket is within reach there. A second daemon would start, and its answers would mislead.
    if env::var_os(portero_protocol::CONFINED).is_some() {
        let message = "denied: a confined command cannot reach the gate (rule gate). Nothing was changed.\n\
                       `portero read`, `grep`, `glob`, `revert` and `handoff draft` work as a command on its own, with no pipe, wildcard or variable.\n\
                       if the task needs a decision of the parent's, return status: interaction_required.";
        return Err(Failure { exit: portero_protocol::exit::REFUSED, message: message.into() });
    }
    if let Some(path) = env::var_os("PORTERO_SOCKET").filter(|path| !path.is_empty()) {
        return Connection::connect(Path::new(&path)).map_err(|error| {
            Failure::gate(format!("cannot reach PORTERO_SOCKET={}: {error}", path.display()))
        });
    }
    let home = home()?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(connection) = running(&home, socket)? {
            return Ok(connection);
        }
        if Instant::now() > deadline {
            return Err(Failure::gate(format!("the daemon does not answer; see {}", home.log().display())));
        }
        if is_alive(&home) {
            thread::sleep(Duration::from_millis(2));
        } else {
            start(&home)?;
        }
    }
}

/// Connects to a daemon that is listening already.
pub fn running(home: &Home, socket: Socket) -> Result<Option<Connection>, Failure> {
    for path in [home.socket(socket), home.sockets_link().join(socket.file_name())] {
        match Connection::connect(&path) {
            Ok(connection) => return Ok(Some(connection)),
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {}
            Err(error) => {
                let hint = if error.raw_os_error() == Some(rustix::io::Errno::PERM.raw_os_error()) {
                    "\na sandbox around this process refuses Unix sockets; `portero doctor` says how to let the shim through"
                } else {
                    ""
                };
                return Err(Failure::gate(format!(
                    "cannot reach the daemon at {}: {error}{hint}",
                    path.display()
                )));
            }
        }
    }
    Ok(None)
}

/// Whether some daemon holds the lock: it is starting, serving or leaving.
pub fn is_alive(home: &Home) -> bool {
    File::open(home.lock()).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

/// Starts a daemon and waits until it listens or has left the job to another.
fn start(home: &Home) -> Result<(), Failure> {
    let failed = |error: io::Error| {
        Failure::gate(format!("cannot start the daemon in {}: {error}", home.state.display()))
    };
    DirBuilder::new().recursive(true).mode(0o700).create(&home.state).map_err(failed)?;
    if fs::metadata(home.log()).is_ok_and(|log| log.len() > 1 << 20) {
        let _ = fs::remove_file(home.log());
    }
    let log = File::options().create(true).append(true).mode(0o600).open(home.log()).map_err(failed)?;
    let program = program::main().map_err(failed)?;
    let mut child = Command::new(&program)
        .args(["daemon", "--detached"])
        .env_remove("PORTERO_GRANT")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(log)
        .spawn()
        .map_err(|error| Failure::gate(format!("cannot start the daemon {}: {error}", program.display())))?;
    // The daemon closes its stdout once it listens. Anything written before that is why it cannot.
    let mut complaint = String::new();
    if let Some(mut stdout) = child.stdout.take() {
        stdout.read_to_string(&mut complaint).map_err(failed)?;
    }
    if !complaint.is_empty() {
        return Err(Failure::gate(format!("the daemon cannot start: {complaint}")));
    }
    match child.try_wait() {
        Ok(Some(status)) if !status.success() => {
            Err(Failure::gate(format!("the daemon ended at once ({status}); see {}", home.log().display())))
        }
        _ => Ok(()),
    }
}
