//! Progress notifications for one call: the end of its new output, or a sign of life.

use std::time::{Duration, Instant};

use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleServer};

use super::result::without_token;

/// The shortest time between two notifications.
pub const INTERVAL: Duration = Duration::from_millis(250);
/// The longest, since clients give up on a call that is silent.
const MAX_SILENCE: Duration = Duration::from_secs(2);
const MAX_MESSAGE: usize = 1024;

pub struct Progress {
    peer: Peer<RoleServer>,
    /// Without it, the client wants no notifications.
    wanted: Option<ProgressToken>,
    grant_token: String,
    unsent: Vec<u8>,
    count: u32,
    started: Instant,
    last_sent: Instant,
}

impl Progress {
    pub fn new(context: &RequestContext<RoleServer>, grant_token: &str) -> Self {
        Self {
            peer: context.peer.clone(),
            wanted: context.meta.get_progress_token(),
            grant_token: grant_token.into(),
            unsent: Vec::new(),
            count: 0,
            started: Instant::now(),
            last_sent: Instant::now(),
        }
    }

    pub fn add(&mut self, output: &[u8]) {
        self.unsent.extend(&output[output.len().saturating_sub(MAX_MESSAGE)..]);
        self.unsent.drain(..self.unsent.len().saturating_sub(MAX_MESSAGE));
    }

    pub async fn send_if_due(&mut self) {
        let is_due = !self.unsent.is_empty() || self.last_sent.elapsed() >= MAX_SILENCE;
        let Some(wanted) = self.wanted.clone().filter(|_| is_due) else { return };
        let message = match std::mem::take(&mut self.unsent) {
            output if output.is_empty() => format!("running for {} s", self.started.elapsed().as_secs()),
            output => without_token(&String::from_utf8_lossy(&output), &self.grant_token),
        };
        self.count += 1;
        let notification = ProgressNotificationParam::new(wanted, self.count.into()).with_message(message);
        // A client that has left is noticed on stdin.
        let _ = self.peer.notify_progress(notification).await;
        self.last_sent = Instant::now();
    }
}
