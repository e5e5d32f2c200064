//! A grant's history, arranged for the questions that a handoff raises.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::run::{Moment, Run};
use super::{Comparison, Standing, compare_runs, spelling, undecided};
use crate::delegation::corrections;
use crate::delegation::history::{CheckRun, Event, Request, Revision};
use crate::delegation::proof::Proof;
use crate::delegation::text::fold;
use crate::{Authority, Change, ChangeKind, HandoffKind, RelPath, Verdict};

/// What the gate knows about one grant.
pub struct Facts<'a> {
    pub grant: &'a str,
    pub kind: HandoffKind,
    pub authority: &'a Authority,
    pub history: &'a [Event],
    /// The spec items that need a verdict.
    pub specs: &'a [String],
    /// The other grant that edited the workspace last, and when, in milliseconds since 1970.
    pub others_last_edit: Option<(String, u64)>,
    /// What anybody but this grant has changed since a revision, each with its time. By-products do not count.
    pub changed_since: &'a dyn Fn(Revision) -> Vec<(RelPath, Revision)>,
    /// The correction limit.
    pub corrections: u32,
    pub is_test_file: &'a dyn Fn(&RelPath) -> bool,
    /// Whether a path that the grant changed is as it was before the first change.
    pub is_restored: &'a dyn Fn(&RelPath) -> bool,
    /// The line count of a cited path, as this grant may read it.
    pub lines_of: &'a dyn Fn(&str) -> Option<usize>,
}

pub struct Record<'a> {
    pub facts: &'a Facts<'a>,
    pub runs: Vec<Run<'a>>,
    /// Positions among `runs`, oldest first.
    by_essence: BTreeMap<String, Vec<usize>>,
    by_step: BTreeMap<&'a str, Vec<usize>>,
    others_changes: OnceCell<Vec<(RelPath, Revision)>>,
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
            by_essence: BTreeMap::new(),
            by_step: BTreeMap::new(),
            others_changes: OnceCell::new(),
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
                Event::Declined { .. } | Event::Proved(_) => {}
            }
        }
        let restored = record.changed.extract_if(.., |path, _| (facts.is_restored)(path));
        record.also_landed.extend(restored.map(|(path, _)| path));
        record.runs.sort_by_key(|run| run.moment);
        for (position, run) in record.runs.iter_mut().enumerate() {
            run.position = position;
            record.by_essence.entry(run.essence.clone()).or_default().push(position);
            run.check
                .into_iter()
                .for_each(|ran| record.by_step.entry(&ran.check).or_default().push(position));
        }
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
                essence,
                request,
                check,
                moment: (index, if after_edits { 2 } else { 0 }),
                position: 0,
                exit_code,
                on_other_files,
                known_failures: &self.facts.authority.known_failures,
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

    pub fn with_essence<'r>(
        &'r self,
        essence: &str,
    ) -> impl DoubleEndedIterator<Item = &'r Run<'a>> + use<'r, 'a> {
        self.by_essence.get(essence).into_iter().flatten().map(|&at| &self.runs[at])
    }

    pub fn of_step<'r>(&'r self, step: &str) -> impl DoubleEndedIterator<Item = &'r Run<'a>> + use<'r, 'a> {
        self.by_step.get(step).into_iter().flatten().map(|&at| &self.runs[at])
    }

    /// What anybody else has changed since `revision`, which is that of a good check or of the latest proof.
    pub fn changed_by_others(&self, revision: Revision) -> Vec<&RelPath> {
        let all = self.others_changes.get_or_init(|| {
            let passes = self.facts.authority.checks.iter().filter_map(|check| match self.standing(check) {
                Standing::Good(run) => Some(run.request.revision()),
                _ => None,
            });
            let oldest = passes.chain(self.latest_proof().map(|(_, proof)| proof.revision)).min();
            oldest.map(self.facts.changed_since).unwrap_or_default()
        });
        all.iter().filter(|(_, at)| *at >= revision).map(|(path, _)| path).collect()
    }

    /// The last proof, unless the grant's files or terms have changed since.
    fn latest_proof(&self) -> Option<(usize, &'a Proof)> {
        let ends_it = |event: &Event| match event {
            Event::Request(_) => self.facts.kind == HandoffKind::Worker && !event.landed().is_empty(),
            other => !matches!(other, Event::Declined { .. }),
        };
        match self.facts.history.iter().enumerate().rfind(|(_, event)| ends_it(event))? {
            (index, Event::Proved(proof)) => Some((index, proof)),
            _ => None,
        }
    }

    /// The proof of the workspace as it is now, and its place in the history.
    pub fn proof(&self) -> Option<(usize, &'a Proof)> {
        self.latest_proof().filter(|(_, proof)| self.changed_by_others(proof.revision).is_empty())
    }

    pub fn spent_check(&self) -> Option<String> {
        let facts = self.facts;
        corrections::spent(facts.authority, facts.history, facts.corrections, facts.is_test_file)
    }

    /// The refusals that only a human can lift, and that nobody has answered.
    pub fn undecided(&self) -> Vec<(usize, &'a Request)> {
        undecided::find(self.facts.history, self.facts.authority)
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
            check.obstacle.is_some()
                || matches!(check.exit_code, 126 | 127)
                || signs.iter().any(|sign| output.contains(sign))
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

    /// What the grant made by other commands than its checks, which the checks saw and the workspace lacks.
    pub fn private_inputs(&self) -> Vec<&'a RelPath> {
        let makes_inputs = |request: &Request| {
            request.verdict == Verdict::Ran && (request.checks.is_empty() || request.edits_beside_checks)
        };
        let is_cache = |path: &RelPath| path.name().to_string_lossy().contains("cache");
        let made = self
            .requests()
            .filter(|(_, request)| makes_inputs(request))
            .flat_map(|(_, request)| &request.private);
        self.not_landed(made.filter(|path| !is_cache(path)).collect())
    }

    /// Generated files that are still private to the grant.
    pub fn generated(&self) -> Vec<&'a RelPath> {
        let ran = self.requests().filter(|(_, request)| request.verdict == Verdict::Ran);
        self.not_landed(ran.flat_map(|(_, request)| &request.generated).collect())
    }

    fn not_landed(&self, all: BTreeSet<&'a RelPath>) -> Vec<&'a RelPath> {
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

    /// Whether `run` fails just as it does on the commit that is the baseline now.
    pub fn is_old_failure(&self, run: &Run) -> bool {
        let Some(ran) = run.check.filter(|_| run.failed()) else { return false };
        let on_baseline = |old: &&Run| old.request.on_baseline;
        let commit = self.runs.iter().rfind(on_baseline).map(|last| &last.request.baseline_commit);
        let is_twin = |old: &&Run| old.command == run.command && Some(&old.request.baseline_commit) == commit;
        let old = self.of_step(&ran.check).filter(on_baseline).rfind(is_twin);
        compare_runs(ran, old.and_then(|old| old.check), true).0 == Comparison::OldFailure
    }
}

/// A spent correction limit calls for `partial`, so it is neither a question nor an obstacle.
fn is_over_limit(request: &Request) -> bool {
    request.rule.as_deref().is_some_and(|rule| rule.contains("correction"))
}
