//! What becomes of a command's changes: they land, are held, stay in a verifier's copy, or are dropped.

use std::collections::BTreeSet;
use std::path::Path;

use portero_policy::delegation::history::Event;
use portero_policy::{RelPath, Verdict};
use portero_protocol::{ErrorKind, exit};

use super::Run;
use super::wait::Cut;
use crate::call::teach_hold;
use crate::change::{self, Node, Objection, Sorted, Source, Step};
use crate::disk;
use crate::error::{Context, Result, lock};
use crate::grant::{Effects, Held, State};
use crate::view::Session;
use crate::words::{OUTSIDE_EFFECTS, list};
use crate::workspace::Changed;

impl Run<'_, '_> {
    /// Says why the command was cut short.
    pub(super) fn note_cut(&mut self, cut: Cut) {
        let (verdict, rule, why, exit) = match cut {
            Cut::Timeout(after) => (
                Verdict::Timeout,
                "timeout",
                format!("it timed out after {} s", after.as_secs_f64()),
                Some(exit::TIMEOUT),
            ),
            Cut::Signal => (Verdict::Error, "interrupted", "its caller got a signal".into(), None),
            Cut::Stopped(rule, why) => (Verdict::Error, rule, why, Some(exit::FAILED)),
        };
        if let Some(exit) = exit {
            (self.exit, self.facts.exit_code) = (exit, None);
        }
        (self.facts.verdict, self.facts.rule) = (verdict, Some(rule.into()));
        self.call.notes.push(format!("stopped {}: {why} (rule {rule}). Nothing landed.", self.facts.id));
        self.reason = Some(why);
    }

    /// For every role but a verifier: all changes land, or all are held.
    pub(super) fn land_or_hold(
        &mut self,
        session: Session<'_>,
        sorted: Sorted,
        meanwhile: &Changed,
    ) -> Result<()> {
        let time = self.call.now.time;
        self.facts.changes = change::changes(&sorted.steps);
        self.facts.private = sorted.private.iter().cloned().collect();
        self.facts.generated = sorted.generated.iter().cloned().collect();
        if let Some(first) = sorted.steps.first() {
            let spent = self.call.spent_objection(&first.path)?;
            let objections =
                match (self.call.rules().judge(&sorted.steps, &session.tree, (meanwhile, time)), spent) {
                    (Ok(cleared), None) => {
                        let (grant, event) = (&self.call.grant, Event::Request(self.facts.clone()));
                        let effects = Effects {
                            grant: grant.id.clone(),
                            event,
                            steps: sorted.steps.clone(),
                            widen: None,
                        };
                        match self.call.gate.land(
                            grant,
                            cleared,
                            Source::Tree(&session.tree),
                            self.entry(),
                            effects,
                        ) {
                            Err(error) if error.kind == ErrorKind::Refused => {
                                vec![Objection::new(
                                    "conflict",
                                    &first.path,
                                    format!("did not land: {error}"),
                                )]
                            }
                            other => other.map(|()| Vec::new())?,
                        }
                    }
                    (judged, spent) => {
                        let mut all: Vec<_> =
                            spent.into_iter().chain(judged.err().unwrap_or_default()).collect();
                        all.sort_by_key(Objection::can_be_approved);
                        all
                    }
                };
            if !objections.is_empty() {
                return self.hold(&session, sorted.steps, objections);
            }
            self.is_recorded = true;
        }
        self.announce_private(&sorted, &session.tree);
        self.keep(session, &sorted, false, meanwhile);
        Ok(())
    }

    fn hold(&mut self, session: &Session<'_>, steps: Vec<Step>, objections: Vec<Objection>) -> Result<()> {
        let (gate, grant) = (self.call.gate, &self.call.grant);
        let first = objections[0].clone();
        let held = Held {
            id: self.facts.id.clone(),
            grant: grant.id.clone(),
            command: self.facts.command.clone(),
            steps,
            objections,
        };
        if grant.state() == State::Once {
            grant.update(|record| record.state = State::Closed)?;
            gate.grants.insert(grant.clone());
        }
        gate.holds.add(&held, Source::Tree(&session.tree))?;
        self.call.notes.push(teach_hold(&held, grant));
        self.call.notes.extend(self.facts.connected.then(|| OUTSIDE_EFFECTS.into()));
        self.facts.needs_decision = !["conflict", "corrections"].contains(&first.rule.as_str());
        // Build tools would trust output whose sources never landed.
        (self.facts.private, self.facts.generated) = Default::default();
        self.reason = Some(format!("{} {}", first.path, first.reason));
        (self.facts.verdict, self.facts.rule, self.exit) = (Verdict::Held, Some(first.rule), exit::REFUSED);
        Ok(())
    }

    fn announce_private(&mut self, sorted: &Sorted, tree: &Path) {
        let surface = &self.call.terms.surface;
        let is_covered = |path: &RelPath| {
            let has_none =
                |file: &Path, _: &_| RelPath::within(tree, file).is_none_or(|file| !surface.covers(&file));
            surface.covers(path) || surface.may_cover_beneath(path) && !disk::walk(&tree.join(path), has_none)
        };
        let is_meant = |path: &&RelPath| !self.call.root().join(path).exists() && is_covered(path);
        let unlanded: BTreeSet<_> =
            sorted.shadowed.iter().chain(sorted.generated.iter().filter(is_meant)).collect();
        if !unlanded.is_empty() {
            self.call.notes.push(format!(
                "ignored by git, so the change stays private to your grant: {}. The parent can land it with \
                 --output.",
                list(unlanded)
            ));
        }
    }

    /// For a verifier: everything stays in its copy. `before` is how that differed from the workspace.
    pub(super) fn keep_in_copy(
        &mut self,
        session: Session<'_>,
        sorted: Sorted,
        before: &[Step],
        meanwhile: &Changed,
    ) {
        let is_new = |step: &&Step| {
            !before.binary_search_by(|old| old.path.cmp(&step.path)).is_ok_and(|at| before[at] == **step)
        };
        let new: Vec<Step> = sorted.steps.iter().filter(is_new).cloned().collect();
        self.facts.changes = change::changes(&new);
        self.facts.private = sorted.private.iter().cloned().collect();
        if self.facts.on_baseline {
            let was_there = |step: &&Step| {
                let earlier = before.binary_search_by(|old| old.path.cmp(&step.path));
                earlier.map_or(&step.old, |at| &before[at].new).exists()
            };
            // A file that equals the workspace's again is no step, and no longer the baseline's either.
            let restored = before.iter().filter(|step| sorted.unchanged.contains(&step.path));
            let edited: Vec<_> =
                new.iter().filter(was_there).chain(restored).map(|step| &step.path).collect();
            if !edited.is_empty() {
                *lock(&self.call.grant.baseline_ready) = None;
                let paths = list(edited);
                self.call
                    .notes
                    .push(format!("the next run on the baseline starts without this change to {paths}"));
            }
        } else if !self.facts.checks.is_empty() {
            let edits = |steps: &[Step]| -> BTreeSet<RelPath> {
                steps
                    .iter()
                    .filter(|step| step.old.exists() && !matches!(step.new, Node::Folder { .. }))
                    .map(|step| step.path.clone())
                    .collect()
            };
            let mut edited = edits(before);
            if self.judgement.only_checks_edit || self.judgement.own_exit {
                self.facts.mutated = edits(&new).into_iter().collect();
            } else {
                // The rest of the text may have made the edit, and may have taken it back after the check.
                let mut ignores = self.call.rules().ignores();
                let rewritten =
                    sorted.unchanged.iter().filter(|path| ignores.is_tracked(path).unwrap_or(true));
                edited.extend(edits(&new).into_iter().chain(rewritten.cloned()));
            }
            self.facts.edited_copy = edited.into_iter().collect();
        }
        if !self.facts.edited_copy.is_empty() {
            let paths = list(&self.facts.edited_copy);
            self.call.notes.push(format!(
                "this check ran on an edited copy ({paths}), so it is no evidence about the workspace"
            ));
        }
        if !self.facts.mutated.is_empty() {
            self.call.notes.push(format!(
                "unexpected mutation: the check changed {} in your copy. Report it as a blocker; it is left in place \
                 to inspect.",
                list(&self.facts.mutated)
            ));
        }
        self.call.notes.extend(self.facts.connected.then(|| OUTSIDE_EFFECTS.into()));
        self.keep(session, &sorted, true, meanwhile);
    }

    /// The outcome stands by now, so losing what was to be kept is only announced.
    fn keep(&mut self, session: Session<'_>, sorted: &Sorted, keeps_edits: bool, meanwhile: &Changed) {
        let has_any = !sorted.private.is_empty() || keeps_edits && !sorted.steps.is_empty();
        if has_any {
            self.call.grant.mark_view_in_use();
        }
        match session.keep(sorted, keeps_edits, (meanwhile, self.call.now.time)).cannot("keep the private changes") {
            Ok(false) if has_any => self.call.notes.push("a request that overlapped this one took over the copy, so this one's private changes are gone".into()),
            Err(error) => self.call.notes.push(error.message),
            Ok(_) => {}
        }
    }
}
