//! The error that ends the client.

use std::fmt::Display;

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
