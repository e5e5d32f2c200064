//! What a runtime's hook asks of the daemon.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentRequest {}
