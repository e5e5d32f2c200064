//! What a record holds, and how it becomes a line.

use std::borrow::Cow;
use std::fmt::{self, Write};

use jiff::Timestamp;
use portero_policy::{Authority, Change, RelPath, Tier, Verdict, acts_on_terminal};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Redactor;

pub(crate) const VERSION: u32 = 1;

/// The hash is the last field of a line and covers every byte before this mark.
const HASH_MARK: &str = ",\"hash\":\"";

/// What a record is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A command is about to start.
    Start,
    /// A request's result, or its denial.
    #[default]
    Request,
    Grant,
    Amend,
    Approve,
    Decline,
    Undo,
    Close,
    Policy,
    Agent,
    Connection,
    /// What a command left in the background starts to live on, or ends.
    Job,
    /// The verdict of `prove`.
    Proof,
    /// The verdict on a handoff. Its text is not in the ledger.
    Handoff,
    Recovery,
    /// Old files are about to be removed; `detail.through` is their last record.
    Retention,
    /// A kind that a later release added.
    #[serde(other)]
    Other,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What the daemon says happened. Empty fields are left out of the line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub event: Kind,
    /// The request's id.
    pub id: Option<String>,
    pub verdict: Option<Verdict>,
    pub exit_code: Option<i32>,
    pub rule: Option<String>,
    pub tier: Option<Tier>,
    pub role: Option<String>,
    pub command: Option<String>,
    pub changes: Vec<Change>,
    pub private: Vec<RelPath>,
    pub reason: Option<String>,
    /// The `warn` rules that the command matched.
    pub warned: Vec<String>,
    /// `None` for the shell.
    pub tool: Option<String>,
    /// The grant's id, never its token.
    pub grant: Option<String>,
    /// The grant's name.
    pub name: Option<String>,
    /// What its runtime calls the grant's subagent.
    pub agent_type: Option<String>,
    pub workspace: Option<String>,
    pub cwd: Option<String>,
    pub authority: Option<Authority>,
    pub duration_ms: Option<u64>,
    /// Ties the record to a landing's journal, for recovery after a crash.
    pub landing: Option<String>,
    pub detail: Map<String, Value>,
    /// The hash of the policy in force.
    pub policy: Option<String>,
}

/// A request's record has every field of its report, even an empty one.
const REPORT_FIELDS: [&str; 9] =
    ["id", "verdict", "exit_code", "rule", "tier", "role", "command", "changes", "private"];

/// What a parent or an agent can word. The other fields find records, so a chance match must not change them.
const TEXT_FIELDS: [&str; 7] = ["command", "changes", "private", "reason", "name", "authority", "detail"];

/// An entry as it was stored.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Record {
    pub seq: u64,
    pub time: Timestamp,
    #[serde(default)]
    pub host: String,
    #[serde(default)]
    pub user: String,
    #[serde(flatten)]
    pub entry: Entry,
}

/// The fields that filters and tables need: several times cheaper to parse than a [`Record`].
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    pub(crate) v: u32,
    pub seq: u64,
    pub time: Timestamp,
    pub event: Kind,
    /// Tells one ledger's `r-1` from another's.
    #[serde(default)]
    pub ledger: String,
    #[serde(default)]
    pub host: String,
    pub id: Option<String>,
    pub verdict: Option<Verdict>,
    pub exit_code: Option<i32>,
    pub rule: Option<String>,
    pub tier: Option<Tier>,
    pub role: Option<String>,
    pub command: Option<String>,
    pub grant: Option<String>,
    pub name: Option<String>,
    pub agent_type: Option<String>,
    pub workspace: Option<String>,
    pub reason: Option<String>,
    #[serde(default)]
    pub warned: Vec<String>,
    #[serde(default)]
    changes: Vec<IgnoredAny>,
    authority: Option<IgnoredAny>,
    detail: Option<IgnoredAny>,
}

impl Summary {
    pub fn bare_reason(&self) -> Option<&str> {
        Some(bare_reason(self.reason.as_deref()?, self.command.as_deref().unwrap_or_default()))
    }

    /// Whether the whole record has changes or details.
    pub fn has_more(&self) -> bool {
        !self.changes.is_empty() || self.detail.is_some()
    }

    /// Whether it is a request under a grant that lasts for one command.
    pub fn is_of_passing_grant(&self) -> bool {
        matches!(self.event, Kind::Start | Kind::Request) && self.authority.is_some()
    }
}

/// A record's place in its chain.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Link {
    pub v: u32,
    pub seq: u64,
    pub time: Timestamp,
    pub event: Kind,
    pub ledger: String,
    pub prev: String,
    pub hash: String,
}

impl Link {
    pub fn of(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }

    /// What the first record of a new ledger follows.
    pub fn origin(host: &str) -> Self {
        let time = Timestamp::now();
        let seed = format!("{host} {} {time}", std::process::id());
        let ledger = blake3::hash(seed.as_bytes()).to_hex()[..12].to_owned();
        Self {
            v: VERSION,
            seq: 0,
            time,
            event: Kind::Other,
            ledger,
            prev: String::new(),
            hash: String::new(),
        }
    }

    /// The line that records `fields` after this record, and that line's own link.
    pub fn extend(&self, time: Timestamp, event: Kind, fields: &Map<String, Value>) -> (String, Self) {
        let seq = self.seq.saturating_add(1);
        let fields = json!(fields).to_string();
        let fields = inert_json(&fields[1..fields.len() - 1]);
        let (ledger, prev) = (json!(self.ledger), json!(self.hash));
        let mut line = format!(
            r#"{{"v":{VERSION},"seq":{seq},"time":"{time:.6}",{fields},"ledger":{ledger},"prev":{prev}"#
        );
        let hash = blake3::hash(line.as_bytes()).to_hex().to_string();
        line.extend([HASH_MARK, &hash, "\"}\n"]);
        (
            line,
            Self { v: VERSION, seq, time, event, ledger: self.ledger.clone(), prev: self.hash.clone(), hash },
        )
    }

    /// Whether `line`, which this link was read from, still has the bytes that were hashed.
    pub fn seals(&self, line: &[u8]) -> bool {
        let seal = format!("{HASH_MARK}{}\"}}", self.hash);
        line.strip_suffix(seal.as_bytes()).is_some_and(|body| *blake3::hash(body).to_hex() == *self.hash)
    }
}

impl Entry {
    /// The start of a record of something that belongs to this request.
    pub fn related(&self, event: Kind) -> Self {
        let Self { id, grant, name, agent_type, role, workspace, policy, tier, .. } = self.clone();
        Self { event, id, grant, name, agent_type, role, workspace, policy, tier, ..Self::default() }
    }

    /// The fields to store: redacted, and without the empty ones.
    pub(crate) fn fields(&self, redactor: &Redactor) -> Map<String, Value> {
        let Value::Object(mut fields) = json!(self) else { unreachable!("a struct is an object") };
        fields.retain(|key, value| match value {
            _ if self.event == Kind::Request && REPORT_FIELDS.contains(&key.as_str()) => true,
            _ if self.event == Kind::Start && key == "verdict" => false,
            Value::Null => false,
            Value::Array(items) => !items.is_empty(),
            Value::Object(members) => !members.is_empty(),
            _ => true,
        });
        let by_shape = Redactor::default();
        for (key, value) in &mut fields {
            redact_strings(value, if TEXT_FIELDS.contains(&key.as_str()) { redactor } else { &by_shape });
        }
        fields
    }
}

/// Cuts each list or text that is longer than `room` bytes, and counts what went in `detail.omitted`.
pub(crate) fn shorten(fields: &mut Map<String, Value>, room: usize) {
    let mut omitted = Map::new();
    for (name, value) in fields.iter_mut() {
        let count = match value {
            Value::String(text) => text.split_off(text.floor_char_boundary(room)).len(),
            Value::Array(items) => {
                let mut size = 0;
                let fits = |item: &&Value| {
                    size += item.to_string().len() + 1;
                    size <= room
                };
                let kept = items.iter().take_while(fits).count();
                items.split_off(kept).len()
            }
            _ => 0,
        };
        omitted.extend((count > 0).then(|| (name.clone(), count.into())));
    }
    if !omitted.is_empty() {
        fields.entry("detail").or_insert(json!({}))["omitted"] = omitted.into();
    }
}

fn redact_strings(value: &mut Value, redactor: &Redactor) {
    match value {
        Value::String(text) => {
            if let Cow::Owned(clean) = redactor.apply(text) {
                *text = clean;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|inner| redact_strings(inner, redactor)),
        Value::Object(members) => members.values_mut().for_each(|inner| redact_strings(inner, redactor)),
        _ => {}
    }
}

/// A refusal's reason starts by quoting what was refused. That adds nothing beside a `command` which is just that.
pub fn bare_reason<'r>(reason: &'r str, command: &str) -> &'r str {
    let bare = || reason.strip_prefix('`')?.strip_prefix(command)?.strip_prefix("`: ");
    bare().unwrap_or(reason)
}

/// What a grant's record holds, as `detail.token_id`, so that the token's holder can find it.
pub fn token_id(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_hex()[..16].to_owned()
}

/// The same one-line JSON, with every character that could act on a terminal written as an escape.
pub fn inert_json(json: &str) -> Cow<'_, str> {
    // A fold has no early exit, so it is vectorized.
    if json.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte)) {
        return Cow::Borrowed(json);
    }
    let mut inert = String::with_capacity(json.len() + 16);
    for c in json.chars() {
        match c {
            // JSON allows these only between tokens.
            '\t' | '\r' | '\n' => inert.push(' '),
            _ if acts_on_terminal(c) => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(inert, "\\u{unit:04x}");
                }
            }
            _ => inert.push(c),
        }
    }
    Cow::Owned(inert)
}

/// Whether a last line that lacks its newline is what an interrupted write leaves.
///
/// Whole JSON is not: it is judged as any other line, or an edit could pass for a crash.
pub(crate) fn is_torn(line: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(line).is_err()
}
