//! A grant for each subagent that a runtime starts.

use portero_protocol::agent::AgentRequest;
use portero_protocol::{Caller, Done};

use crate::error::{Error, Result};
use crate::gate::Gate;

pub fn serve(_: &Gate, _: AgentRequest, _: &Caller) -> Result<Done> {
    Err(Error::failed("runtime hooks are not built yet"))
}
