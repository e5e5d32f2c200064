//! Where each required check stands now.

use super::{Outcome, Record, Run, essence};
use crate::HandoffKind;
use crate::delegation::text::{quoted, some, squeeze};
use crate::judge::steps_of;

pub enum Standing<'r, 'a> {
    /// Every step passed, or failed only as known, after the latest edit.
    Good(&'r Run<'a>),
    /// The same, but before the latest edit.
    Stale(&'r Run<'a>),
    /// The first step that is neither.
    Failed(&'r Run<'a>),
    /// This step has no run that counts. `after` is the step before it.
    NotRun { step: String, after: Option<&'r Run<'a>> },
}

impl<'r, 'a> Standing<'r, 'a> {
    /// The run that stands for the check.
    pub fn run(&self) -> Option<&'r Run<'a>> {
        match *self {
            Self::Good(run) | Self::Stale(run) | Self::Failed(run) => Some(run),
            Self::NotRun { .. } => None,
        }
    }
}

impl<'a> Record<'a> {
    /// The runs of a step as written, on the workspace's own files, oldest first.
    pub fn counted<'r>(&'r self, step: &str) -> impl DoubleEndedIterator<Item = &'r Run<'a>> + use<'r, 'a> {
        self.of_step(step).filter(|run| run.is_exact() && !run.request.on_baseline && !run.on_other_files)
    }

    pub fn standing(&self, check: &str) -> Standing<'_, 'a> {
        let mut steps = steps_of(check);
        let latest = |step: &str| self.counted(step).next_back();
        let newest = steps.iter().filter_map(|step| latest(step)).map(|run| run.position).max();
        // A chain has one result if it ran in a shell of its own.
        if latest(check).is_some_and(|whole| Some(whole.position) > newest) {
            steps = vec![check.to_owned()];
        }
        let timed_out =
            self.with_essence(&essence(check)).rfind(|run| run.timed_out() && !run.request.on_baseline);
        if let Some(run) =
            timed_out.filter(|run| Some(run.position) > newest.max(latest(check).map(|run| run.position)))
        {
            return Standing::Failed(run);
        }
        let is_current = |run: &Run| self.last_edit().is_none_or(|(edit, _)| edit < run.moment);
        // What a later step of the same chain writes is part of the check.
        let last = steps.last().and_then(|step| latest(step)).filter(|last| is_current(last));
        let is_fresh =
            |run: &Run| is_current(run) || last.is_some_and(|last| last.request.id == run.request.id);
        let is_all_known =
            self.facts.authority.known_failures.iter().any(|entry| squeeze(entry) == squeeze(check));

        let mut done: Vec<&Run> = Vec::new();
        for (at, step) in steps.iter().enumerate() {
            let follows = |run: &&Run| {
                let may_precede = |earlier: &Run| is_fresh(earlier) || !is_fresh(run);
                at == 0
                    || self
                        .counted(&steps[at - 1])
                        .any(|earlier| earlier.position < run.position && may_precede(earlier))
            };
            let Some(run) = latest(step).filter(follows) else {
                return Standing::NotRun { step: step.clone(), after: done.pop() };
            };
            if !run.is_good() {
                return Standing::Failed(run);
            }
            done.push(run);
            if is_all_known && run.failed() {
                break;
            }
        }
        match done.iter().find(|run| !is_fresh(run)) {
            Some(stale) => Standing::Stale(stale),
            None => Standing::Good(done.iter().find(|run| run.failed()).unwrap_or(&done[done.len() - 1])),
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
            Standing::Failed(run) => {
                let step = run
                    .check
                    .filter(|ran| ran.check != check)
                    .map_or("it".into(), |ran| quoted(&ran.command));
                format!("failed: {step} {}{}", run.ending(), cause(run))
            }
            Standing::NotRun { step, after: Some(run) } => {
                format!(
                    "stopped short: {} {}, and {} did not run after it",
                    quoted(run.command),
                    run.ending(),
                    quoted(&step)
                )
            }
            Standing::NotRun { step, after: None } => self.why_not_counted(&step),
        };
        Some(format!("the check {} {why}", quoted(check)))
    }

    fn why_not_counted(&self, step: &str) -> String {
        let near = self.of_step(step).rfind(|run| run.is_exact()).or(self.of_step(step).next_back());
        let Some(run) = near.or(self.with_essence(&essence(step)).next_back()) else {
            return "never ran".into();
        };
        match run.check {
            _ if run.request.on_baseline => "ran only on the baseline".to_owned(),
            None => format!("has no recorded result: it {}", run.ending()),
            Some(ran) if !ran.exact || ran.check != step => {
                format!("never ran unaltered, only as {}", quoted(&run.request.command))
            }
            Some(_) if self.facts.kind == HandoffKind::Worker => {
                format!("ran only on changes that did not land ({})", run.request.id)
            }
            Some(_) => format!("ran only on a copy that a probe had edited ({})", run.request.id),
        }
    }

    /// How long the latest runs of its steps took.
    pub fn duration_ms(&self, check: &str) -> u64 {
        let latest = |step: &str| self.counted(step).next_back()?.check.map(|ran| ran.duration_ms);
        steps_of(check)
            .iter()
            .map(|step| latest(step))
            .sum::<Option<_>>()
            .or(latest(check))
            .unwrap_or_default()
    }

    pub fn is_last_step(&self, check: &str, run: &Run) -> bool {
        run.check.is_some_and(|ran| ran.check == check || steps_of(check).last() == Some(&ran.check))
    }

    /// The first required check that fails, with its run.
    pub fn failing_check(&self) -> Option<(&'a String, &Run<'a>)> {
        self.facts.authority.checks.iter().find_map(|check| match self.standing(check) {
            Standing::Failed(run) => Some((check, run)),
            _ => None,
        })
    }

    pub fn all_checks_are_good(&self) -> bool {
        self.facts.authority.checks.iter().all(|check| matches!(self.standing(check), Standing::Good(_)))
    }
}

fn cause(run: &Run) -> String {
    let tests = match run.outcome() {
        Some(Outcome::Failed(further)) => format!(", on {} (not among the known failures)", some(further)),
        Some(Outcome::Unfinished) => ", on a known failure that may have kept other tests from running. The parent can \
            name the whole command as known, or give a check that goes on after a failure (for cargo, --no-fail-fast)"
            .into(),
        _ => String::new(),
    };
    let obstacle = run.check.and_then(|ran| ran.obstacle.as_ref());
    tests + &obstacle.map(|obstacle| format!("; {obstacle}")).unwrap_or_default()
}
