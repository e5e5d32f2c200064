//! Why a request got no ordinary answer.

use std::fmt::{self, Display};

use portero_protocol::ErrorKind;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    /// The request makes no sense.
    pub fn usage(message: impl Display) -> Self {
        Self { kind: ErrorKind::Usage, message: message.to_string() }
    }

    /// The request makes sense, and the answer is no.
    pub fn refused(message: impl Display) -> Self {
        Self { kind: ErrorKind::Refused, message: message.to_string() }
    }

    /// The gate could not do its job.
    pub fn failed(message: impl Display) -> Self {
        Self { kind: ErrorKind::Failed, message: message.to_string() }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub trait Context<T> {
    /// Turns any error into the gate's failure to do `what`.
    fn cannot(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Error::failed(format!("cannot {what}: {error}")))
    }
}
