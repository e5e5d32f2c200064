//! A grant's history, arranged for the questions that a handoff raises.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::budget::Budget;
use super::index::{Index, RunKeys};
use super::{Facts, quoted, some, spelling, undecided};
use crate::delegation::corrections;
use crate::delegation::history::{CheckRun, Event, Request};
use crate::delegation::runners::{self, Outcome, Tests};
use crate::delegation::text::{among, fold};
use crate::{Change, ChangeKind, HandoffKind, RelPath, Verdict};

/// A place in the history: the event, then 0 before its edits, 1 for them, and 2 after them.
pub(super) type Moment = (usize, u8);

/// One command that started: a check, a whole text, or a simple command inside one.
pub(super) struct Run<'a> {
    pub command: &'a str,
    /// The command as [`spelling::spelling`] and [`spelling::essence`] give it.
    pub spelling: String,
    pub essence: String,
    pub request: &'a Request,
    pub check: Option<&'a CheckRun>,
    pub moment: Moment,
    /// The command's own exit code, where it is known.
    pub exit_code: Option<i32>,
    /// It ran on changes that are not in the workspace: held ones, or a probe's.
    pub on_other_files: bool,
    tests: OnceCell<Tests>,
    outcome: OnceCell<Option<Outcome>>,
}

impl Run<'_> {
    pub fn tests(&self) -> &Tests {
        self.tests.get_or_init(|| self.check.map(runners::read).unwrap_or_default())
    }

    pub fn failed(&self) -> bool {
        self.exit_code.map_or(self.request.verdict == Verdict::Timeout, |code| code != 0)
    }

    /// It only looks at files or edits them, so its exit code is no test result.
    pub fn is_plumbing(&self) -> bool {
        let programs = "cd ls cat head tail wc grep rg find git diff cmp test [ which command type echo printf sed \
            awk sort uniq cut tr tee mkdir touch cp mv patch true pwd stat file tree nl export set";
        let is_plumbing = |part: &str| among(part.split(' ').next().unwrap_or_default(), programs);
        let is_whole = self.command == self.request.command;
        self.check.is_none()
            && if is_whole {
                self.request.parts.iter().all(|part| is_plumbing(part))
            } else {
                is_plumbing(&self.essence)
            }
    }

    fn keys(&self) -> RunKeys<'_> {
        let check = self.check.map(|ran| ran.check.as_str());
        RunKeys { spelling: &self.spelling, essence: &self.essence, check, is_plumbing: self.is_plumbing() }
    }

    /// How it ended, for a message.
    pub fn ending(&self) -> String {
        match self.exit_code {
            Some(code) => format!("exited {code} in {}", self.request.id),
            None if self.failed() => format!("timed out in {}", self.request.id),
            None => format!("ran in {}, where a pipe or a list hid its exit code", self.request.id),
        }
    }
}

/// Where a required check stands now.
pub(super) enum Standing<'r, 'a> {
    /// It passed, or failed only as known, after the latest edit.
    Good(&'r Run<'a>),
    /// It passed before the latest edit.
    Stale(&'r Run<'a>),
    /// With the failing tests that are not known failures.
    Failed(&'r Run<'a>, Vec<String>),
    /// No run counts. This is the nearest thing to one.
    Unproven(Option<&'r Run<'a>>),
}

pub(super) struct Record<'a> {
    pub facts: &'a Facts<'a>,
    pub runs: Vec<Run<'a>>,
    pub index: Index,
    pub budget: Budget,
    /// The files that landed and were not undone.
    pub changed: BTreeMap<&'a RelPath, ChangeKind>,
    /// What a handoff may list but need not: folders, restored files, and what the parent's `--output` landed.
    pub also_landed: BTreeSet<&'a RelPath>,
    /// When files landed, and by which request.
    pub edits: Vec<(Moment, &'a str)>,
}

impl<'a> Record<'a> {
    pub fn new(facts: &'a Facts<'a>) -> Self {
        let mut record = Self {
            facts,
            runs: vec![],
            index: Index::default(),
            budget: Budget::default(),
            changed: BTreeMap::new(),
            also_landed: BTreeSet::new(),
            edits: vec![],
        };
        for (index, event) in facts.history.iter().enumerate() {
            match event {
                Event::Request(request) => record.request(index, request),
                Event::Approved { id, changes, .. } => record.approved(index, id, changes),
                Event::Amended { changes, .. } => {
                    // The checks saw these files while they were private, so no pass goes stale.
                    record.note(changes);
                    record.also_landed.extend(changes.iter().map(|change| &change.path));
                }
                Event::Undone { id, .. } => {
                    record.changed.clear();
                    record.also_landed.clear();
                    record.edits.push(((index, 1), id));
                }
                Event::Adjusted { id, changes, .. } => record.land(index, id, changes),
                Event::Declined { .. } => {}
            }
        }
        let restored = record.changed.extract_if(.., |path, _| (facts.is_restored)(path));
        record.also_landed.extend(restored.map(|(path, _)| path));
        record.runs.sort_by_key(|run| run.moment);
        let requests = record.requests().map(|(_, request)| request);
        record.index = Index::new(&facts.authority.checks, requests, record.runs.iter().map(Run::keys));
        record.budget = Budget::new(record.runs.len() + record.changed.len());
        record
    }

    fn request(&mut self, index: usize, request: &'a Request) {
        if !matches!(request.verdict, Verdict::Ran | Verdict::Held | Verdict::Timeout) {
            return;
        }
        let is_worker = self.facts.kind == HandoffKind::Worker;
        if is_worker && request.verdict == Verdict::Ran {
            self.land(index, &request.id, &request.changes);
        }
        let whole = spelling::essence(&request.command);

        let unlanded = match request.verdict {
            Verdict::Ran => false,
            _ => !request.changes.is_empty() || request.verdict == Verdict::Timeout,
        };
        let mut add = |command: &'a str, check: Option<&'a CheckRun>, exit_code| {
            let essence = spelling::essence(command);
            let after_edits = check.is_none_or(|check| check.after_edits);
            // What a command changes by itself is not what it ran on.
            let on_other_files = !request.edited_copy.is_empty() || (unlanded && essence != whole);
            self.runs.push(Run {
                command,
                spelling: spelling::spelling(command),
                essence,
                request,
                check,
                moment: (index, if after_edits { 2 } else { 0 }),
                exit_code,
                on_other_files,
                tests: OnceCell::new(),
                outcome: OnceCell::new(),
            });
        };
        let mut seen = BTreeSet::new();
        for check in &request.checks {
            seen.insert(spelling::essence(&check.command));
            add(&check.command, Some(check), Some(check.exit_code));
        }
        // When `a && b` succeeds, both did.
        let plain = request.command.replace("&&", "").replace(">&", "");
        let all_passed =
            request.exit_code == Some(0) && !plain.trim().contains(['|', ';', '\n', '&', '!', '(', '`']);
        let exit_code = request.exit_code.filter(|_| request.own_exit || all_passed);
        if seen.insert(whole.clone()) {
            add(&request.command, None, exit_code);
        }
        for part in request.parts.iter().filter(|part| seen.insert(spelling::essence(part))) {
            add(part, None, exit_code.filter(|_| all_passed));
        }
    }

    fn approved(&mut self, index: usize, id: &'a str, changes: &'a [Change]) {
        // What ran on the held changes ran on today's files, unless something else landed meanwhile.
        let last_edit = self.last_edit().map(|edit| edit.0);
        for run in self.runs.iter_mut().filter(|run| run.request.id == id && Some(run.moment) > last_edit) {
            (run.moment.0, run.on_other_files) = (index, false);
        }
        self.land(index, id, changes);
    }

    fn land(&mut self, index: usize, id: &'a str, changes: &'a [Change]) {
        if changes.iter().any(|change| !change.folder) {
            self.edits.push(((index, 1), id));
        }
        self.note(changes);
    }

    fn note(&mut self, changes: &'a [Change]) {
        for change in changes {
            let is_new = self.changed.get(&change.path) == Some(&ChangeKind::Created);
            if change.folder || (is_new && change.kind == ChangeKind::Deleted) {
                self.changed.remove(&change.path);
                self.also_landed.insert(&change.path);
            } else if !is_new {
                self.changed.insert(&change.path, change.kind);
            }
        }
    }

    pub fn last_edit(&self) -> Option<(Moment, &'a str)> {
        self.edits.last().copied()
    }

    pub fn requests(&self) -> impl DoubleEndedIterator<Item = (usize, &'a Request)> + use<'a> {
        self.facts.history.iter().enumerate().filter_map(|(index, event)| match event {
            Event::Request(request) => Some((index, request)),
            _ => None,
        })
    }

    pub fn outcome<'r>(&self, run: &'r Run) -> Option<&'r Outcome> {
        let outcome = run.outcome.get_or_init(|| match run.check {
            Some(check) => Some(runners::outcome(check, &self.facts.authority.known_failures)),
            None if run.failed() => Some(Outcome::Failed(Vec::new())),
            None => run.exit_code.map(|_| Outcome::Passed),
        });
        outcome.as_ref()
    }

    pub fn standing(&self, check: &str) -> Standing<'_, 'a> {
        let essence = spelling::essence(check);
        let is_exact = |run: &Run| run.check.is_some_and(|ran| ran.exact && ran.check == check);
        let timed_out = |run: &Run| {
            run.check.is_none() && run.failed() && run.exit_code.is_none() && run.essence == essence
        };
        let counts = |run: &&Run| {
            !run.request.on_baseline && ((is_exact(run) && !run.on_other_files) || timed_out(run))
        };
        let near =
            BTreeSet::from_iter(self.index.of_check(check).iter().chain(self.index.with_essence(&essence)));
        let near = Vec::from_iter(near.into_iter().map(|&at| &self.runs[at]));
        let Some(run) = near.iter().copied().rfind(counts) else {
            return Standing::Unproven(near.iter().rfind(|run| is_exact(run)).or(near.last()).copied());
        };
        match self.outcome(run) {
            Some(Outcome::Failed(further)) => Standing::Failed(run, further.clone()),
            _ if self.last_edit().is_some_and(|(edit, _)| edit > run.moment) => Standing::Stale(run),
            _ => Standing::Good(run),
        }
    }

    /// Why a required check is no evidence, or `None` if it is.
    pub fn shortfall(&self, check: &str) -> Option<String> {
        let why = match self.standing(check) {
            Standing::Good(_) => return None,
            Standing::Stale(run) => {
                let edit = self.last_edit().map_or("", |edit| edit.1);
                format!("last passed in {}, before the latest edit ({edit})", run.request.id)
            }
            Standing::Failed(run, further) if further.is_empty() => format!("failed: it {}", run.ending()),
            Standing::Failed(run, further) => {
                format!("failed: it {}, on {} (not among the known failures)", run.ending(), some(&further))
            }
            Standing::Unproven(None) => "never ran".to_owned(),
            Standing::Unproven(Some(run)) => match run.check {
                _ if run.request.on_baseline => "ran only on the baseline".to_owned(),
                None => format!("has no recorded result: it {}", run.ending()),
                Some(ran) if !ran.exact => format!("never ran unaltered, only as {}", quoted(run.command)),
                Some(_) if self.facts.kind == HandoffKind::Worker => {
                    format!("ran only on changes that did not land ({})", run.request.id)
                }
                Some(_) => format!("ran only on a copy that a probe had edited ({})", run.request.id),
            },
        };
        Some(format!("the check {} {why}", quoted(check)))
    }

    pub fn failing_check(&self) -> Option<&'a String> {
        self.facts.authority.checks.iter().find(|check| matches!(self.standing(check), Standing::Failed(..)))
    }

    pub fn spent_check(&self) -> Option<String> {
        let facts = self.facts;
        corrections::spent(facts.authority, facts.history, facts.corrections, facts.is_test_file)
    }

    /// The refusals that only a human can lift, and that nobody has answered.
    pub fn undecided(&self) -> Vec<(usize, &'a Request)> {
        undecided::find(self.facts.history)
    }

    /// The latest event that shows a technical obstacle, such as a missing tool.
    pub fn last_obstacle(&self) -> Option<usize> {
        let signs = [
            "command not found",
            ": not found",
            "no module named",
            "cannot find module",
            "no such command",
            "not installed",
            "permission denied",
            "connection refused",
            "network is unreachable",
            "could not resolve",
            "name resolution",
            "no space left",
        ];
        let shows_one = |check: &CheckRun| {
            let output = if check.exit_code == 0 { String::new() } else { fold(&check.output) };
            matches!(check.exit_code, 126 | 127) || signs.iter().any(|sign| output.contains(sign))
        };
        let is_obstacle = |(_, request): &(usize, &Request)| match request.verdict {
            Verdict::Timeout | Verdict::Error => true,
            Verdict::Denied => !request.needs_decision && !is_over_limit(request),
            Verdict::Held => false,
            Verdict::Ran => {
                matches!(request.exit_code, Some(126 | 127)) || request.checks.iter().any(shows_one)
            }
        };
        self.requests().rfind(is_obstacle).map(|found| found.0)
    }

    /// Generated files that are still private to the grant.
    pub fn generated(&self) -> Vec<&'a RelPath> {
        let ran = self.requests().filter(|(_, request)| request.verdict == Verdict::Ran);
        let all: BTreeSet<_> = ran.flat_map(|(_, request)| &request.generated).collect();
        // Whatever lies beneath a path sorts directly after it.
        let has_landed = |path: &'a RelPath| {
            self.also_landed.range::<&RelPath, _>(path..).next().is_some_and(|next| next.starts_with(path))
        };
        all.into_iter().filter(|path| !has_landed(path)).collect()
    }

    /// Tracked files that checks changed in a verifier's copy.
    pub fn mutated(&self) -> Vec<&'a RelPath> {
        let current = self.requests().filter(|(_, request)| !request.on_baseline);
        current.flat_map(|(_, request)| &request.mutated).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether the same command fails on the baseline commit, on no fewer tests.
    pub fn fails_on_baseline(&self, run: &Run) -> bool {
        self.index.with_essence(&run.essence).iter().map(|&at| &self.runs[at]).any(|old| {
            old.request.on_baseline
                && old.failed()
                && run.check.is_none_or(|check| check.new_failures(old.check).is_empty())
        })
    }
}

/// A spent correction limit calls for `partial`, so it is neither a question nor an obstacle.
fn is_over_limit(request: &Request) -> bool {
    request.rule.as_deref().is_some_and(|rule| rule.contains("correction"))
}
