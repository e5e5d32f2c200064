//! One record, as a line of the page.

use jiff::Timestamp;
use portero_ledger::{Entry, Kind, Summary};
use portero_policy::Verdict;

use crate::commands::audit::filter::warnings;
use crate::commands::audit::table::subject;
use crate::output::shorten;

/// Of a command or a reason, in characters.
const LONGEST_TEXT: usize = 1000;
const SHOWN_PATHS: usize = 8;

/// What became of a request, from the least to the most notable.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The record is no request: a decision, an undo or a proof, for example.
    Event,
    Ran,
    Changed,
    Failed,
    Denied,
    Held,
}

impl Outcome {
    pub const ALL: [Self; 6] =
        [Self::Event, Self::Ran, Self::Changed, Self::Failed, Self::Denied, Self::Held];

    /// Also its class in the page.
    pub fn name(self) -> &'static str {
        ["event", "ran", "changed", "failed", "denied", "held"][self as usize]
    }

    fn of(record: &Summary, entry: &Entry) -> Self {
        match (record.event, record.verdict) {
            (Kind::Start, _) => Self::Failed,
            (_, Some(Verdict::Denied)) => Self::Denied,
            (_, Some(Verdict::Held)) => Self::Held,
            (Kind::Request, Some(Verdict::Ran)) if !entry.changes.is_empty() && !is_in_copy(entry) => {
                Self::Changed
            }
            // A proof expects some of its runs to fail.
            (Kind::Request, _) if entry.detail.contains_key("proof") => Self::Ran,
            (Kind::Request, Some(Verdict::Ran)) if record.exit_code.unwrap_or(0) == 0 => Self::Ran,
            (Kind::Request, _) => Self::Failed,
            _ => Self::Event,
        }
    }
}

/// Its changes stayed in the agent's temporary copy.
fn is_in_copy(entry: &Entry) -> bool {
    entry.detail.contains_key("in_copy")
}

#[derive(Clone)]
pub struct Row {
    /// The index of its agent.
    pub agent: usize,
    pub time: Timestamp,
    pub id: Option<String>,
    pub outcome: Outcome,
    /// Its outcome in a word or two.
    pub label: String,
    pub text: String,
    pub rule: Option<String>,
    pub reason: Option<String>,
    pub warned: Vec<String>,
    /// The first of the paths that it changed.
    pub paths: String,
}

impl Row {
    /// `entry` may be empty, if the summary has all that a row needs.
    pub fn new(agent: usize, record: &Summary, entry: &Entry) -> Self {
        let outcome = Outcome::of(record, entry);
        let label = match (record.event, outcome, record.verdict, record.exit_code) {
            (Kind::Start, ..) => "no result".into(),
            (event, Outcome::Event, ..) => event.to_string(),
            _ if entry.detail.contains_key("proof") => "proof run".into(),
            (_, _, Some(Verdict::Ran), Some(code)) if code != 0 => format!("exit {code}"),
            (_, Outcome::Failed, Some(verdict), _) => verdict.to_string(),
            _ => outcome.name().into(),
        };
        let files = entry.changes.iter().filter(|change| !change.folder && outcome != Outcome::Event);
        let mut paths = Vec::from_iter(
            files.clone().take(SHOWN_PATHS).map(|change| format!("{} {}", change.kind, change.path)),
        );
        paths.extend(
            Some(files.count() - paths.len()).filter(|&more| more > 0).map(|more| format!("and {more} more")),
        );
        let place = if is_in_copy(entry) { "only in its copy: " } else { "" };
        let (text, reason) = match outcome {
            Outcome::Event => (shorten(&subject(entry), LONGEST_TEXT), None),
            _ => (shorten(record.command.as_deref().unwrap_or_default(), LONGEST_TEXT), record.bare_reason()),
        };
        Self {
            agent,
            time: record.time,
            id: record.id.clone(),
            outcome,
            label,
            text,
            rule: record.rule.clone(),
            reason: reason.map(|reason| shorten(reason, LONGEST_TEXT)),
            warned: warnings(record).to_vec(),
            paths: shorten(&format!("{place}{}", paths.join(", ")), LONGEST_TEXT),
        }
    }
}
