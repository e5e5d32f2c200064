//! One event, and the way to the daemon.

use std::time::Duration;

use portero_protocol::agent::{AgentRequest, Decision, Event};
use portero_protocol::{Caller, Request};

use crate::connect;
use crate::runtimes::adapter::payload::Payload;
use crate::runtimes::adapter::table::Tool;
use crate::runtimes::adapter::{Profile, Runtime};

/// Well within the timeout that `init` sets, after which the runtime would decide without us.
const DEADLINE_SECONDS: u64 = 8;

pub struct Hook {
    pub runtime: &'static dyn Runtime,
    pub payload: Payload,
}

impl Hook {
    pub fn profile(&self) -> &'static Profile {
        self.runtime.profile()
    }

    pub fn event(&self) -> &str {
        &self.payload.hook_event_name
    }

    pub fn tool(&self) -> Result<(&str, &'static Tool), String> {
        self.payload.tool().map(|name| (name, self.profile().tools.get(name)))
    }

    pub fn ask(&self, event: Event) -> Result<Decision, String> {
        let caller = Caller { cwd: self.payload.cwd()?.into(), ..Caller::current()? };
        let request = AgentRequest {
            runtime: self.profile().name.into(),
            session: self.payload.session_id.clone(),
            event,
        };
        let seconds = std::env::var("PORTERO_HOOK_TIMEOUT").ok().and_then(|text| text.parse().ok());
        let patience = Duration::from_secs(seconds.unwrap_or(DEADLINE_SECONDS).max(1));
        let done = connect::ask_within(patience, caller, Request::Agent(Box::new(request)));
        let decision = done.map_err(|failure| failure.message)?.data;
        serde_json::from_value(decision).map_err(|error| format!("the daemon's answer is malformed: {error}"))
    }
}
