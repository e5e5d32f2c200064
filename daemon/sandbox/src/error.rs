use std::fmt::Display;
use std::io;

pub type Result<T> = std::result::Result<T, Error>;

/// Why a command could not be confined. It did not run.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub(crate) kind: Kind,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Other,
    TierUnavailable,
    OverlayRefused,
    /// An earlier command moved part of the sandbox's root, which must be built again.
    Stale,
    /// The process at the other end of a channel is gone.
    Gone,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { kind: Kind::Other, message: message.into() }
    }

    pub(crate) fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// This machine refuses the tier; a lower one may work.
    pub fn is_tier_unavailable(&self) -> bool {
        self.kind == Kind::TierUnavailable
    }

    /// The overlay could not be mounted; a copy may work.
    pub fn is_overlay_refused(&self) -> bool {
        self.kind == Kind::OverlayRefused
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// Names the step that failed, as in "cannot mount /proc: ...".
pub(crate) trait Context<T> {
    fn cannot(self, step: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn cannot(self, step: impl Display) -> Result<T> {
        self.map_err(|cause| Error::new(format!("cannot {step}: {cause}")))
    }
}
