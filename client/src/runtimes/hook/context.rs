//! One event, and the way to the daemon.

use std::time::Duration;

use portero_protocol::agent::{Act, AgentRequest, Decision, Event};
use portero_protocol::{Caller, Request};

use crate::connect;
use crate::runtimes::adapter::payload::Payload;
use crate::runtimes::adapter::table::Tool;
use crate::runtimes::adapter::{Profile, Runtime};

/// Well within the timeout that `init` sets, after which the runtime would decide without us.
const DEADLINE_SECONDS: u64 = 8;
/// A report waits for its proof too.
const REPORT_SECONDS: u64 = 25;

fn patience(default: u64) -> u64 {
    std::env::var("PORTERO_HOOK_TIMEOUT").ok().and_then(|text| text.parse().ok()).unwrap_or(default).max(1)
}

pub fn report(text: String, last: bool) -> Act {
    Act::Report { text, last, seconds: patience(REPORT_SECONDS) }
}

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
        let seconds = match event {
            Event::Subagent { act: Act::Report { seconds, .. }, .. } => seconds,
            _ => patience(DEADLINE_SECONDS),
        };
        let request = AgentRequest {
            runtime: self.profile().name.into(),
            session: self.payload.session_id.clone(),
            event,
        };
        let done =
            connect::ask_within(Duration::from_secs(seconds), caller, Request::Agent(Box::new(request)));
        let decision = done.map_err(|failure| failure.message)?.data;
        serde_json::from_value(decision).map_err(|error| format!("the daemon's answer is malformed: {error}"))
    }
}
