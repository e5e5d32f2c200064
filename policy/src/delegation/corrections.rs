//! The correction limit: fail, fix, fail, fix, fail, stop.

use super::evidence::{Outcome, outcome};
use super::history::Event;
use crate::judge::steps_of;
use crate::{Authority, Change, RelPath, Verdict};

/// The first check that still fails after `limit` corrections, plus those that the parent added.
pub fn spent(
    authority: &Authority,
    history: &[Event],
    limit: u32,
    is_test_file: &dyn Fn(&RelPath) -> bool,
) -> Option<String> {
    let added = history.iter().map(|event| match event {
        Event::Amended { corrections, .. } => *corrections,
        _ => 0,
    });
    let limit = added.fold(limit, u32::saturating_add);
    let is_spent = |check: &&String| {
        let mut streak = Streak::default();
        let steps = [vec![(*check).clone()], steps_of(check)].concat();
        history.iter().for_each(|event| streak.follow(event, &steps, authority, is_test_file));
        streak.failed_fixes.is_some_and(|fixes| fixes >= limit)
    };
    authority.checks.iter().find(is_spent).cloned()
}

/// One check's failures since its last pass.
#[derive(Default)]
struct Streak {
    /// `None` while the check is not failing.
    failed_fixes: Option<u32>,
    edited_since_failure: bool,
    /// More than test files has landed, so a failure is no longer RED.
    implemented: bool,
}

impl Streak {
    /// `steps` are the whole check, and then each of its steps.
    fn follow(
        &mut self,
        event: &Event,
        steps: &[String],
        authority: &Authority,
        is_test: &dyn Fn(&RelPath) -> bool,
    ) {
        match event {
            Event::Request(request) if request.verdict == Verdict::Ran && !request.on_baseline => {
                let mut pending = request.changes.as_slice();
                for run in request.checks.iter().filter(|run| run.exact && steps.contains(&run.check)) {
                    if run.after_edits {
                        self.edit(std::mem::take(&mut pending), is_test);
                    }
                    let is_last = [steps.first(), steps.last()].contains(&Some(&run.check));
                    match outcome(run, &authority.known_failures) {
                        // No correction of the worker's can mend these.
                        Outcome::Unfinished => {}
                        _ if run.obstacle.is_some() => {}
                        Outcome::Failed(_) | Outcome::Unreadable => self.ran(true),
                        Outcome::Passed | Outcome::Excused if is_last => self.ran(false),
                        Outcome::Passed | Outcome::Excused => {}
                    }
                }
                self.edit(pending, is_test);
            }
            Event::Approved { changes, .. }
            | Event::Amended { changes, .. }
            | Event::Adjusted { changes, .. } => self.edit(changes, is_test),
            Event::Undone { .. } => *self = Self::default(),
            Event::Request(_) | Event::Declined { .. } | Event::Proved(_) => {}
        }
    }

    fn edit(&mut self, changes: &[Change], is_test: &dyn Fn(&RelPath) -> bool) {
        for change in changes.iter().filter(|change| !change.folder) {
            self.edited_since_failure = true;
            self.implemented = self.implemented || !is_test(&change.path);
        }
    }

    fn ran(&mut self, failed: bool) {
        let fixed = u32::from(std::mem::take(&mut self.edited_since_failure));
        self.failed_fixes = (failed && self.implemented).then(|| self.failed_fixes.map_or(0, |n| n + fixed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ChangeKind;
    use crate::delegation::history::{CheckRun, Request};

    /// One letter for each event: edit, test edit, fail, other check fails, narrowed run fails, known
    /// failure, pass, amend.
    fn is_spent(story: &str) -> bool {
        let edit = |path| Request {
            changes: vec![Change {
                path: RelPath::new(path).unwrap(),
                kind: ChangeKind::Modified,
                folder: false,
            }],
            ..Request::default()
        };
        let run = |check: &str, exact, exit_code| Request {
            checks: vec![CheckRun { check: check.into(), exact, exit_code, ..CheckRun::default() }],
            ..Request::default()
        };
        let event = |letter| {
            let request = match letter {
                'e' => edit("src/a.py"),
                't' => edit("tests/a.py"),
                'f' => run("unit", true, 1),
                'o' => run("lint", true, 1),
                'n' => run("unit", false, 1),
                'k' => run("known", true, 1),
                'p' => run("unit", true, 0),
                _ => return Event::Amended { id: String::new(), at: 0, corrections: 1, changes: vec![] },
            };
            Event::Request(Request { verdict: Verdict::Ran, ..request })
        };
        let authority = Authority {
            checks: vec!["unit".into(), "lint".into(), "known".into()],
            known_failures: vec!["known".into()],
            ..Authority::default()
        };
        let history: Vec<_> = story.chars().map(event).collect();
        spent(&authority, &history, 2, &|path| path.starts_with("tests")).is_some()
    }

    #[test]
    fn the_third_failure_after_real_changes_spends_the_limit() {
        for story in ["efefef", "tftfefefef", "eftftf", "efefefaef", "efpefefef"] {
            assert!(is_spent(story), "{story}");
        }
        for story in ["efefe", "effff", "ftftftfefef", "efefpefef", "efeoefeo", "enenen", "ekekek", "efefefa"]
        {
            assert!(!is_spent(story), "{story}");
        }
    }
}
