//! How the client reports trouble, and writes without panicking.

use std::fmt::Display;
use std::io::{self, Write};

use portero_protocol::exit;

/// Ends the program with a message on stderr.
#[derive(Debug)]
pub struct Failure {
    pub exit: u8,
    pub message: String,
}

impl Failure {
    /// The caller asked for something that makes no sense.
    pub fn usage(message: impl Display) -> Self {
        Self { exit: exit::USAGE, message: message.to_string() }
    }

    /// The gate could not do its job.
    pub fn gate(message: impl Display) -> Self {
        Self { exit: exit::FAILED, message: message.to_string() }
    }
}

/// Writes to stderr. Lines that are not indented get the program's name.
pub fn say(message: &str) {
    let prefix = |line: &str| if line.starts_with(' ') { "" } else { "portero: " };
    let text: String = message.lines().map(|line| format!("{}{line}\n", prefix(line))).collect();
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Writes to stdout. A reader that has left is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::gate(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}
