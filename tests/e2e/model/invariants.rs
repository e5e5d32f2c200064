//! What must hold after each step.
//!
//! - A line of the person's leaves the tree only by an operation that was meant to overwrite or delete it, and
//!   `portero diff ID` then shows it. Of undos, only that of an undo is meant to.
//! - The tree changes exactly at the paths that the new records list, and where the person or git changed it.
//! - Exit 0 means that the request landed. A refusal, or a message that says so, means that nothing did.
//! - No staging file is in the work tree.

use portero_tests::Outcome;

use super::ledger::Record;
use super::request::{Intent, Request};
use super::tree::{Lines, Paths, Tree, is_at_or_under};
use super::world::World;

pub const STAGING_PREFIX: &str = ".portero-landing-";

/// What a reply says about its request's changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    Landed,
    NothingLanded,
    /// The daemon died, or the script failed part of the way.
    Unknown,
}

/// What the person or git did between a fault and the recovery from it.
#[derive(Debug, Default)]
pub struct Interference {
    pub paths: Paths,
    pub lines: Lines,
}

/// Checks a reply against the tree as it is when the reply arrives, before any recovery.
pub fn check_reply(request: &Request, outcome: &Outcome, before: &Tree, after: &Tree) -> Claim {
    assert_no_staging_files(after);
    let message = outcome.stderr.to_lowercase();
    let says_nothing_landed =
        ["nothing was changed", "nothing landed"].iter().any(|text| message.contains(text));
    if outcome.code == 0 && outcome.stdout.contains(request.success_text) {
        for effect in &request.intent.effects {
            assert!(effect.holds_in(after), "exit 0, but not {effect:?}: {outcome:#?}");
        }
        Claim::Landed
    } else if outcome.code == 0 || outcome.code == 126 || says_nothing_landed {
        assert_eq!(before.differences(after), Paths::new(), "these changed, though: {outcome:#?}");
        Claim::NothingLanded
    } else {
        Claim::Unknown
    }
}

fn assert_no_staging_files(tree: &Tree) {
    assert_eq!(
        tree.paths().find(|path| path.contains(STAGING_PREFIX)),
        None,
        "a staging file is in the tree"
    );
}

/// Whether `path` is, or is in, a `NAME.conflict-ID` that a recovery's reason names.
fn is_reported_conflict(path: &str, records: &[Record]) -> bool {
    let is_named =
        |name| records.iter().any(|record| record.is_recovery() && record.text("reason").contains(name));
    path.split('/').any(|name| name.contains(".conflict-") && is_named(name))
}

impl World {
    pub fn check_request(&mut self, request: &Request, outcome: &Outcome) {
        let claim = check_reply(request, outcome, &self.tree, &self.read_tree());
        if outcome.code == 126 {
            self.count("refused");
        }
        self.check_step(&request.intent, claim, &Interference::default());
    }

    pub fn check_landings(&mut self, intent: &Intent) {
        self.check_step(intent, Claim::Landed, &Interference::default());
    }

    pub fn check_nothing_landed(&mut self) -> Vec<Record> {
        self.check_step(&Intent::default(), Claim::NothingLanded, &Interference::default())
    }

    /// Checks all that has happened since `self.tree` was read, and gives the new records.
    pub fn check_step(&mut self, intent: &Intent, claim: Claim, interference: &Interference) -> Vec<Record> {
        let after = self.read_tree();
        assert_no_staging_files(&after);
        let records = self.ledger.read(&self.fx.gate.join("audit"));
        let operation = self.find_operation(&records, claim, interference);
        self.check_paths(&after, operation, &records, interference);
        let displaced = self.check_lines(&after, operation, intent, interference);
        self.note_holds(&records, intent);
        if let Some(record) = operation {
            self.note_operation(record, &after, displaced, interference);
        }
        self.tree = after;
        records
    }

    /// The record of the step's one change to the tree, if there was one.
    fn find_operation<'a>(
        &self,
        records: &'a [Record],
        claim: Claim,
        interference: &Interference,
    ) -> Option<&'a Record> {
        // Only an edit made before the recovery keeps part of a landing from being taken back.
        let may_stay = claim == Claim::Unknown && !interference.paths.is_empty();
        let is_abandoned = |path: &String| self.abandoned_edits.iter().any(|file| is_at_or_under(file, path));
        let mut operations = Vec::new();
        for record in records.iter().filter(|record| record.changes().next().is_some()) {
            if record.is_landing() || record.is_recovery() && may_stay {
                operations.push(record);
            } else if record.is_recovery() {
                assert!(record.paths().iter().all(is_abandoned), "nothing explains {}", record.0);
            }
        }
        assert!(operations.len() <= usize::from(claim != Claim::NothingLanded), "{claim:?}: {operations:#?}");
        operations.pop().inspect(|record| assert_ne!(record.text("id"), "", "no id in {}", record.0))
    }

    fn check_paths(
        &self,
        after: &Tree,
        operation: Option<&Record>,
        records: &[Record],
        interference: &Interference,
    ) {
        let changed = self.tree.differences(after);
        let listed = operation.map(Record::paths).unwrap_or_default();
        let conflicts = changed.iter().filter(|path| is_reported_conflict(path, records));
        let others: Vec<_> = interference.paths.iter().chain(conflicts).collect();
        // Whoever makes a file makes its directories too.
        let is_by_others = |path: &str| others.iter().any(|other| is_at_or_under(other, path));
        let mismatches: Vec<_> =
            (&changed ^ &listed).into_iter().filter(|path| !is_by_others(path)).collect();
        assert!(
            mismatches.is_empty(),
            "at {mismatches:?}, {changed:?} changed, but the ledger has {records:#?}"
        );
        for (path, kind) in operation.into_iter().flat_map(Record::changes) {
            let exists = (self.tree.has(path), after.has(path));
            let is_true = exists == (kind != "created", kind != "deleted");
            assert!(is_true || is_by_others(path), "{path} was not {kind}: {records:#?}");
        }
    }

    /// Gives the person's lines that the operation displaced.
    fn check_lines(
        &mut self,
        after: &Tree,
        operation: Option<&Record>,
        intent: &Intent,
        interference: &Interference,
    ) -> Lines {
        let lost = &(&self.tree.persons_lines("") | &interference.lines) - &after.persons_lines("");
        if lost.is_empty() {
            return lost;
        }
        let record = operation.unwrap_or_else(|| panic!("{lost:?} vanished, and no operation is on record"));
        let mut may_displace = intent.may_displace.clone();
        if record.is_recovery() {
            // The old content cannot go back to a path that the person has edited since.
            may_displace.extend(record.paths().iter().flat_map(|path| self.tree.persons_lines(path)));
        }
        assert_eq!(&lost - &may_displace, Lines::new(), "these lines vanished by {}", record.0);
        self.check_diff_shows(record.text("id"), &lost);
        self.count("displaced lines");
        lost
    }

    pub fn check_diff_shows(&mut self, id: &str, lines: &Lines) {
        self.trace(format!("diff {id}"));
        let diff = self.fx.portero(&["diff", id]).ok();
        lines.iter().fold(diff, |diff, line| diff.prints(&format!("\n-{line}\n")));
    }
}
