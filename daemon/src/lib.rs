//! Portero's service: grants, views, the secrets index and landing.

pub mod host;

/// Why `serve` returned.
pub enum Stopped {
    Asked,
    AnotherRuns,
}

pub fn serve(_: portero_protocol::Home, _detached: bool, _ready: impl FnOnce()) -> Result<Stopped, String> {
    Err("the daemon is not built yet".into())
}
