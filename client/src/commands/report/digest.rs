//! One pass over the ledger, which counts every record and keeps as many as a page can hold.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use portero_ledger::{Entry, Error, Kind, Line, Summary};

use super::agent::{Agent, Lane};
use super::refusals::Refusals;
use super::row::{Outcome, Row};
use crate::commands::audit::filter::{Filter, Sieve, is_refusal};
use crate::commands::audit::source::Source;
use crate::failure::Failure;

/// The latest rows are kept of each of three sorts, so that routine commands push out no refusal.
const ROWS_OF_A_SORT: usize = 2500;
const MOST_AGENTS: usize = 200;

/// A ledger's id, and an id in it.
type Key = (String, String);

pub struct Digest {
    pub zone: TimeZone,
    /// The flags that chose the records.
    pub filters: Vec<String>,
    /// In the order of their first records.
    pub agents: Vec<Agent>,
    pub refusals: Refusals,
    /// The held requests on which the ledger has no decision, each with the number of its record and its agent.
    pub undecided: HashMap<Key, (u64, usize)>,
    /// The latest of those, by that number.
    pub undecided_rows: BTreeMap<u64, Row>,
    /// The ids of the refusals that passed the filters, each with the index of its agent and its time.
    pub refused_ids: HashMap<String, (usize, Timestamp)>,
    /// How many records the ledger has, before any filter.
    pub records: u64,
    /// What is wrong with the ledger, as sentences.
    pub problems: Vec<String>,
    /// The indexes of the agents that the page has room for.
    pub shown: Vec<usize>,
}

/// What only the pass itself needs.
#[derive(Default)]
struct Progress {
    lanes: HashMap<(String, Lane), usize>,
    agent_of_grant: HashMap<Key, usize>,
    started: HashMap<Key, Line>,
    rows: [VecDeque<Row>; 3],
    /// What was decided of each held request, by its agent and its id.
    decisions: HashMap<(usize, Option<String>), &'static str>,
}

fn key(record: &Summary, id: &Option<String>) -> Key {
    (record.ledger.clone(), id.clone().unwrap_or_default())
}

/// Whether it only marks a start, an end or a reload, and so needs no row.
fn is_routine(record: &Summary) -> bool {
    matches!(record.event, Kind::Grant | Kind::Agent | Kind::Close | Kind::Policy) && record.reason.is_none()
}

impl Digest {
    pub fn of(source: &Source, filter: &Filter) -> Result<Self, Failure> {
        let mut digest = Self {
            zone: TimeZone::system(),
            filters: filter.describe(),
            agents: Vec::new(),
            refusals: Refusals::default(),
            undecided: HashMap::new(),
            undecided_rows: BTreeMap::new(),
            refused_ids: HashMap::new(),
            records: 0,
            problems: Vec::new(),
            shown: Vec::new(),
        };
        let (mut sieve, mut progress) = (Sieve::new(filter), Progress::default());
        let (mut first_damaged, mut damaged) = (None, 0_u64);
        for line in source.reader()? {
            match line {
                Ok(line) => digest.read(line, &mut sieve, &mut progress),
                Err(Error::Damaged(place)) => {
                    first_damaged.get_or_insert(place);
                    damaged += 1;
                }
                Err(error) => digest.problems.push(format!("The rest of a ledger is left out: {error}.")),
            }
        }
        digest.problems.extend(first_damaged.map(|place| match damaged {
            1 => format!("The ledger is damaged: {place} is no record, and is left out."),
            _ => format!("The ledger is damaged: {damaged} lines are no records, and are left out. The first is {place}."),
        }));
        digest.problems.extend(
            sieve.missed_grant().then(|| "The ledger has no grant with that id, name or token.".into()),
        );
        digest.finish(progress);
        Ok(digest)
    }

    fn read(&mut self, line: Line, sieve: &mut Sieve<'_>, progress: &mut Progress) {
        let record = &line.summary;
        self.records += 1;
        // A result or a decision counts even if the filters hide it.
        match record.event {
            Kind::Request if !progress.started.is_empty() => {
                drop(progress.started.remove(&key(record, &record.id)))
            }
            Kind::Approve | Kind::Decline => {
                if let Some((number, agent)) = self.undecided.remove(&key(record, &record.id)) {
                    let decision = if record.event == Kind::Approve { "approved" } else { "declined" };
                    self.undecided_rows.remove(&number);
                    progress.decisions.insert((agent, record.id.clone()), decision);
                }
            }
            _ => {}
        }
        if !sieve.passes(&line) || is_routine(record) && record.grant.is_none() {
            return;
        }
        let agent = self.agent_of(record, progress);
        if record.event == Kind::Start {
            progress.started.insert(key(record, &record.id), line);
        } else {
            self.add(agent, &line, progress);
        }
    }

    fn agent_of(&mut self, record: &Summary, progress: &mut Progress) -> usize {
        *progress.agent_of_grant.entry(key(record, &record.grant)).or_insert_with(|| {
            let lane = match &record.grant {
                Some(_) if record.is_of_passing_grant() => {
                    Lane::Passing(record.role.clone(), record.workspace.clone())
                }
                Some(grant) => Lane::Grant(grant.clone()),
                None => Lane::NoGrant,
            };
            *progress.lanes.entry((record.ledger.clone(), lane.clone())).or_insert_with(|| {
                self.agents.push(Agent::new(lane, record));
                self.agents.len() - 1
            })
        })
    }

    fn add(&mut self, index: usize, line: &Line, progress: &mut Progress) {
        let (record, agent) = (&line.summary, &mut self.agents[index]);
        let is_refused = is_refusal(record);
        let needs_whole = is_refused || record.event != Kind::Request || record.has_more();
        let entry: Entry = needs_whole.then(|| line.entry()).flatten().unwrap_or_default();
        agent.learn(record, &entry);
        if is_routine(record) {
            return;
        }
        let row = Row::new(index, record, &entry);
        agent.marks.push((row.time.as_millisecond(), row.outcome));
        agent.warned += u64::from(!row.warned.is_empty());
        if is_refused {
            self.refusals.add(&row, &entry, &self.zone);
            self.refused_ids.extend(record.id.clone().map(|id| (id, (index, row.time))));
        }
        self.refusals.add_warnings(&row);
        if row.outcome == Outcome::Held {
            self.undecided.insert(key(record, &record.id), (self.records, index));
            self.undecided_rows.insert(self.records, row.clone());
            if self.undecided_rows.len() > ROWS_OF_A_SORT {
                self.undecided_rows.pop_first();
            }
        }
        let sort = match row.outcome {
            _ if is_refused || !row.warned.is_empty() => 0,
            Outcome::Ran => 1,
            _ => 2,
        };
        let rows = &mut progress.rows[sort];
        rows.drain(..rows.len().saturating_sub(ROWS_OF_A_SORT - 1));
        rows.push_back(row);
    }

    fn finish(&mut self, mut progress: Progress) {
        for line in std::mem::take(&mut progress.started).into_values() {
            let agent = self.agent_of(&line.summary, &mut progress);
            self.add(agent, &line, &mut progress);
        }
        let holding: HashSet<_> = self.undecided.values().map(|(_, agent)| *agent).collect();
        self.shown = (0..self.agents.len()).collect();
        self.shown.sort_by_key(|at| {
            let agent = &self.agents[*at];
            Reverse((agent.needs_attention() || holding.contains(at), agent.last))
        });
        self.shown.truncate(MOST_AGENTS);
        self.shown.sort_unstable();
        for mut row in
            progress.rows.into_iter().flatten().filter(|row| self.shown.binary_search(&row.agent).is_ok())
        {
            let decision = progress.decisions.get(&(row.agent, row.id.clone()));
            if let Some(decision) = decision.filter(|_| row.outcome == Outcome::Held) {
                row.label = (*decision).into();
            }
            self.agents[row.agent].rows.push(row);
        }
        let has_several_hosts = self.agents.windows(2).any(|two| two[0].host != two[1].host);
        for agent in &mut self.agents {
            agent.rows.sort_by_key(|row| row.time);
            agent.needs_host = has_several_hosts;
        }
    }

    pub fn shown_agents(&self) -> impl DoubleEndedIterator<Item = (usize, &Agent)> + Clone {
        self.shown.iter().map(|&at| (at, &self.agents[at]))
    }
}
