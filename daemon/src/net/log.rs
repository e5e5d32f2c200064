//! Records one command's connections, and keeps what its caller must be told.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex, MutexGuard};

use portero_ledger::{Entry, Kind, Ledger};
use portero_policy::{Verdict, visible};

/// Of one command's connections and of its failures, this many each have a record of their own. The others
/// are counted, so that a loop cannot push earlier records out of the ledger.
const RECORDED: u64 = 200;
/// Past that, the first connection to each destination still has one, for up to this many destinations.
const DESTINATIONS: usize = 300;
const NOTICES: usize = 8;

/// Why a connection was not made.
pub enum Failure {
    /// The grant does not name the destination.
    NotGranted,
    /// By this rule, and no grant lifts it.
    Refused(&'static str, String),
    /// It was allowed, and did not work.
    Unreachable(String),
}

/// What a command did on the network.
pub struct Traffic {
    /// It reached something outside the sandbox, where no hold or undo applies.
    pub connected: bool,
    /// The `--net` entries that would have helped.
    pub wanted: Vec<String>,
    /// The other refusals and failures, for its stderr.
    pub problems: Vec<String>,
}

pub struct ConnectionLog {
    ledger: Arc<Ledger>,
    /// Names the request and its grant.
    about: Entry,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    connected: bool,
    ended: bool,
    failures: u64,
    allowed: u64,
    /// Each destination that has a record, and its connections that have none.
    unrecorded: BTreeMap<String, u64>,
    /// The `--net` entries that would have helped.
    wanted: Vec<String>,
    problems: Vec<String>,
    refused_ports: HashSet<SocketAddrV4>,
}

impl ConnectionLog {
    pub fn new(ledger: Arc<Ledger>, request: &Entry) -> Self {
        Self { ledger, about: request.related(Kind::Connection), seen: Mutex::default() }
    }

    /// Must succeed before any byte is passed on.
    pub fn allowed(&self, target: &str, detail: &[(&str, String)]) -> Result<(), Failure> {
        let mut seen = self.seen();
        if seen.ended {
            return Err(Failure::Unreachable("its command has ended".into()));
        }
        seen.allowed += 1;
        let (is_many, is_full) = (seen.allowed > RECORDED, seen.unrecorded.len() >= DESTINATIONS);
        match seen.unrecorded.get_mut(target) {
            Some(count) if is_many => *count += 1,
            None if is_full => *seen.unrecorded.entry("other destinations".into()).or_default() += 1,
            _ => {
                let mut entry = self.entry(target, Verdict::Ran);
                entry
                    .detail
                    .extend(detail.iter().map(|(key, value)| ((*key).to_owned(), value.as_str().into())));
                self.ledger.append(&entry).map_err(|error| Failure::Unreachable(error.to_string()))?;
                seen.unrecorded.entry(target.into()).or_default();
            }
        }
        seen.connected = true;
        Ok(())
    }

    /// For a connection that this command may have made, and that is recorded under another.
    pub fn may_have_connected(&self) {
        self.seen().connected = true;
    }

    /// Whether the private loopback has not refused this command that address before.
    pub fn is_first_refusal(&self, address: SocketAddrV4) -> bool {
        let refused = &mut self.seen().refused_ports;
        (refused.len() as u64) < RECORDED && refused.insert(address)
    }

    /// Returns one line that tells the client why.
    pub fn failed(&self, target: &str, failure: &Failure) -> String {
        let (verdict, rule, reason) = match failure {
            Failure::NotGranted => {
                (Verdict::Denied, Some("net"), format!("ask the parent for --net {target}"))
            }
            Failure::Refused(rule, reason) => (Verdict::Denied, Some(*rule), reason.clone()),
            Failure::Unreachable(reason) => (Verdict::Error, None, reason.clone()),
        };
        let told = visible(&match rule {
            Some(rule) => format!("refused a connection to {target} (rule {rule}): {reason}"),
            None => format!("could not connect to {target}: {reason}"),
        });
        let mut seen = self.seen();
        let (list, item) = match failure {
            Failure::NotGranted => (&mut seen.wanted, target),
            _ => (&mut seen.problems, told.as_str()),
        };
        if list.len() < NOTICES && !list.iter().any(|known| known == item) {
            list.push(item.to_owned());
        }
        seen.failures += 1;
        if seen.failures <= RECORDED {
            self.note(&Entry {
                rule: rule.map(Into::into),
                reason: Some(reason),
                ..self.entry(target, verdict)
            });
        }
        told
    }

    pub fn so_far(&self) -> Traffic {
        let seen = self.seen();
        Traffic { connected: seen.connected, wanted: seen.wanted.clone(), problems: seen.problems.clone() }
    }

    /// From here on the command's connections are refused.
    pub fn end(&self) -> Traffic {
        let mut seen = self.seen();
        let Seen { connected, failures, wanted, problems, mut unrecorded, .. } = std::mem::take(&mut *seen);
        seen.ended = true;
        if failures > RECORDED {
            let reason = format!("{} more connections were refused or failed", failures - RECORDED);
            let (verdict, rule) = (Some(Verdict::Denied), Some("net".into()));
            self.note(&Entry { verdict, rule, reason: Some(reason), ..self.about.clone() });
        }
        unrecorded.retain(|_, count| *count > 0);
        if !unrecorded.is_empty() {
            let reason = format!("{} more connections were made", unrecorded.values().sum::<u64>());
            let mut entry = Entry { verdict: Some(Verdict::Ran), reason: Some(reason), ..self.about.clone() };
            entry.detail.insert("connections".into(), serde_json::json!(unrecorded));
            self.note(&entry);
        }
        Traffic { connected, wanted, problems }
    }

    fn entry(&self, target: &str, verdict: Verdict) -> Entry {
        Entry { command: Some(format!("connect {target}")), verdict: Some(verdict), ..self.about.clone() }
    }

    /// A refusal stands whether or not it can be recorded.
    fn note(&self, entry: &Entry) {
        if let Err(error) = self.ledger.append(entry) {
            tracing::warn!("{error}");
        }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        portero_tree::lock(&self.seen)
    }
}
