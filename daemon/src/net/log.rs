//! Records one command's connections, and keeps what its caller must be told.

use std::collections::HashSet;
use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex, MutexGuard};

use portero_ledger::{Entry, Kind, Ledger};
use portero_policy::shell::quote;
use portero_policy::{Verdict, visible};

/// Beyond this, one command's failures are only counted, so that a loop cannot flush the ledger.
const RECORDED_FAILURES: u64 = 1000;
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

pub struct Witness {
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
    /// The `--net` entries that would have helped.
    wanted: Vec<String>,
    problems: Vec<String>,
    refused_ports: HashSet<SocketAddrV4>,
}

impl Witness {
    pub fn new(ledger: Arc<Ledger>, request: &Entry) -> Self {
        let Entry { id, grant, name, role, workspace, policy, tier, .. } = request.clone();
        let about = Entry {
            event: Kind::Connection,
            id,
            grant,
            name,
            role,
            workspace,
            policy,
            tier,
            ..Entry::default()
        };
        Self { ledger, about, seen: Mutex::default() }
    }

    /// Must succeed before any byte is passed on.
    pub fn allowed(&self, target: &str, detail: &[(&str, String)]) -> Result<(), Failure> {
        let mut seen = self.seen();
        if seen.ended {
            return Err(Failure::Unreachable("its command has ended".into()));
        }
        let mut entry = self.entry(target, Verdict::Ran);
        entry.detail.extend(detail.iter().map(|(key, value)| ((*key).to_owned(), value.as_str().into())));
        self.ledger.append(&entry).map_err(|error| Failure::Unreachable(error.to_string()))?;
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
        (refused.len() as u64) < RECORDED_FAILURES && refused.insert(address)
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
        if seen.failures <= RECORDED_FAILURES {
            self.note(&Entry {
                rule: rule.map(Into::into),
                reason: Some(reason),
                ..self.entry(target, verdict)
            });
        }
        told
    }

    /// From here on the command's connections are refused. Gives the notes for its stderr, and whether it
    /// reached anything outside the sandbox, where no hold or undo applies.
    pub fn end(&self, is_lasting: bool) -> (Vec<String>, bool) {
        let mut seen = self.seen();
        let Seen { connected, failures, wanted, mut problems, .. } = std::mem::take(&mut *seen);
        seen.ended = true;
        if failures > RECORDED_FAILURES {
            let reason = format!("{} more connections were refused or failed", failures - RECORDED_FAILURES);
            let (verdict, rule) = (Some(Verdict::Denied), Some("net".into()));
            self.note(&Entry { verdict, rule, reason: Some(reason), ..self.about.clone() });
        }
        if !wanted.is_empty() {
            let grant = self.about.grant.as_deref().unwrap_or("ID");
            let flags: String = wanted.iter().map(|target| format!(" --net {}", quote(target))).collect();
            let remedy = if is_lasting {
                format!("portero amend --grant {grant}")
            } else {
                "run it again with".into()
            };
            problems.push(format!(
                "refused a connection to {} (rule net): your grant does not name it.\n\
                 if the task needs it, return status: interaction_required with these options:\n  \
                 allow: {remedy}{flags}\n  \
                 refuse: go on without it",
                wanted.join(", ")
            ));
        }
        (problems, connected)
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
        crate::error::lock(&self.seen)
    }
}
