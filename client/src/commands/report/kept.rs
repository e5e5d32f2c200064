//! What the page needs beyond the ledger: what still waits, and the tasks, handoffs and diffs that the daemon keeps.

use std::cmp::Reverse;
use std::collections::HashMap;

use portero_protocol::{Caller, DiffForm, ErrorKind, Request, Story, Waiting};

use super::agent::Lane;
use super::digest::Digest;
use crate::connect;
use crate::failure::Failure;
use crate::output::shorten;

const LONGEST_GIST: usize = 200;
const MOST_WAITING: usize = 100;
/// Of all tasks, handoffs and diffs together.
const MOST_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Kept {
    /// The daemon answered. If not, `waiting` has the holds that the ledger shows no decision on.
    pub is_live: bool,
    /// The latest, oldest first.
    pub waiting: Vec<Pending>,
    /// Also counts those that the page has no room for.
    pub waiting_count: usize,
    /// How many more wait, that the filters hide.
    pub waiting_elsewhere: usize,
    /// By the index of the agent. One that is missing did not fit.
    pub agents: HashMap<usize, Details>,
    bytes: usize,
}

pub struct Pending {
    pub request: Waiting,
    /// The index of its agent.
    pub agent: Option<usize>,
    pub diff: String,
}

#[derive(Default)]
pub struct Details {
    /// `None` if the daemon no longer has the grant.
    pub story: Option<Story>,
    pub diff: String,
}

impl Kept {
    /// If the daemon cannot be asked, the digest's problems say so.
    pub fn gather(digest: &mut Digest, is_own_ledger: bool) -> Self {
        let has_state = connect::home().is_ok_and(|home| home.state.exists());
        let asked = (is_own_ledger && has_state).then(|| Self::from_daemon(digest));
        let failed = |failure: Failure| {
            digest.problems.push(format!("Tasks, handoffs and diffs are left out: {}", failure.message));
        };
        asked.and_then(|asked| asked.map_err(failed).ok()).unwrap_or_else(|| Self::from_ledger(digest))
    }

    /// The first line of an agent's task.
    pub fn gist(&self, agent: usize) -> Option<String> {
        let task = self.agents.get(&agent)?.story.as_ref()?.task.as_ref()?;
        task.lines().find(|line| !line.trim().is_empty()).map(|line| shorten(line, LONGEST_GIST))
    }

    fn from_ledger(digest: &Digest) -> Self {
        let mut rows = Vec::from_iter(digest.undecided_rows.values());
        rows.sort_by_key(|row| row.time);
        let latest = rows[rows.len().saturating_sub(MOST_WAITING)..].iter().map(|row| Pending {
            request: Waiting {
                id: row.id.clone().unwrap_or_default(),
                time: Some(row.time),
                command: row.text.clone(),
                rule: row.rule.clone().unwrap_or_default(),
                reason: row.reason.clone().unwrap_or_default(),
                ..Waiting::default()
            },
            agent: Some(row.agent),
            diff: String::new(),
        });
        Self { waiting: latest.collect(), waiting_count: digest.undecided.len(), ..Self::default() }
    }

    fn from_daemon(digest: &Digest) -> Result<Self, Failure> {
        let mut waiting: Vec<Waiting> = connect::query(Request::Waiting { except: Vec::new() })?;
        let everywhere = waiting.len();
        waiting.retain(|one| digest.filters.is_empty() || digest.refused_ids.contains_key(&one.id));
        let mut kept = Self {
            is_live: true,
            waiting_count: waiting.len(),
            waiting_elsewhere: everywhere - waiting.len(),
            ..Self::default()
        };
        for request in waiting.split_off(waiting.len().saturating_sub(MOST_WAITING)) {
            let has_diff = request.offer.is_empty() && kept.bytes < MOST_BYTES / 2;
            let diff = if has_diff { kept.diff(None, Some(&request.id)) } else { String::new() };
            let (agent, time) = digest.refused_ids.get(&request.id).copied().unzip();
            kept.waiting.push(Pending {
                agent,
                request: Waiting { time: time.or(request.time), ..request },
                diff,
            });
        }
        let mut agents = Vec::from_iter(digest.shown_agents());
        agents.sort_by_key(|(_, agent)| Reverse((agent.needs_attention(), agent.last)));
        for (index, agent) in agents {
            if kept.bytes >= MOST_BYTES {
                break;
            }
            let story = if let Lane::Grant(id) = &agent.lane { kept.story(id)? } else { None };
            let diff = agent.changed_by.iter().map(|grant| kept.diff(Some(grant), None)).collect();
            kept.agents.insert(index, Details { story, diff });
        }
        Ok(kept)
    }

    fn story(&mut self, grant: &str) -> Result<Option<Story>, Failure> {
        let story: Story = match connect::query(Request::Story { grant: grant.into() }) {
            Err(failure) if is_forgotten(&failure) => return Ok(None),
            other => other?,
        };
        let texts = story.task.iter().chain(story.handoff.iter().map(|handoff| &handoff.text));
        self.bytes += texts.map(String::len).sum::<usize>();
        Ok(Some(story))
    }

    fn diff(&mut self, grant: Option<&str>, request: Option<&str>) -> String {
        let request = Request::Diff {
            grant: grant.map(Into::into),
            request: request.map(Into::into),
            form: DiffForm::Excerpt,
        };
        let diff = match connect::ask(Caller::default(), request) {
            Ok(done) => done.text,
            Err(failure) if is_forgotten(&failure) => String::new(),
            Err(failure) => format!("(a diff cannot be shown: {})\n", failure.message),
        };
        self.bytes += diff.len();
        diff
    }
}

/// Whether the daemon does not know what was asked for, as when its time has run out.
fn is_forgotten(failure: &Failure) -> bool {
    failure.exit == ErrorKind::Usage.exit_code()
}
