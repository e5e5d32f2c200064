//! The parent's decisions.

use super::request::{Intent, Request};
use super::workers::Access;
use super::world::World;

impl World {
    /// The index of one of the last few of `count` things, or now and then of any. Old ones mostly conflict.
    fn pick_recent(&mut self, count: usize) -> Option<usize> {
        let span = if self.random.one_in(6) { count } else { 3 };
        self.random.pick(count.saturating_sub(span)..count)
    }

    pub fn plan_approval(&mut self) -> Option<Request> {
        let hold = self.pick_recent(self.holds.len()).map(|at| &self.holds[at])?;
        Some(self.request(&["approve", &hold.id], hold.intent.clone()))
    }

    pub fn approve(&mut self) {
        let Some(request) = self.plan_approval() else { return self.run_command() };
        self.carry_out(&request);
        // A refused hold would be refused again and again.
        if let Some(at) = self.holds.iter().position(|hold| request.argv.contains(&hold.id)) {
            self.decline_hold(at);
        }
    }

    pub fn decline(&mut self) {
        match self.random.pick(0..self.holds.len()) {
            Some(at) => self.decline_hold(at),
            None => self.run_command(),
        }
    }

    fn decline_hold(&mut self, at: usize) {
        let id = self.holds.remove(at).id;
        self.trace(format!("decline {id}"));
        self.fx.portero(&["decline", &id]).ok();
        self.check_nothing_landed();
    }

    /// The operation may be an undo, or belong to a closed grant.
    pub fn plan_undo(&mut self) -> Option<Request> {
        let operation = self.pick_recent(self.operations.len()).map(|at| &self.operations[at])?;
        let request = self.request(&["undo", "--request", &operation.id], operation.reversal.clone());
        Some(Request { success_text: "undid ", ..request })
    }

    pub fn undo_operation(&mut self) {
        let Some(request) = self.plan_undo() else { return self.run_command() };
        let is_of_undo = self.operations.iter().any(|old| old.is_undo && request.argv.contains(&old.id));
        let count_before = self.operations.len();
        self.carry_out(&request);
        if is_of_undo && self.operations.len() > count_before {
            self.count("undo of an undo");
        }
    }

    pub fn plan_grant_undo(&mut self) -> Option<Request> {
        let operation = self.pick_recent(self.operations.len()).map(|at| &self.operations[at])?;
        let request = self.request(&["undo", "--grant", operation.grant.as_ref()?], Intent::default());
        Some(Request { success_text: "undid ", ..request })
    }

    pub fn undo_grant(&mut self) {
        let Some(request) = self.plan_grant_undo() else { return self.run_command() };
        self.carry_out(&request);
    }

    pub fn reopen_grant(&mut self) {
        let index = self.random.below(self.workers.len());
        if let Access::Hook(subagent) = &self.workers[index].access {
            subagent.stop(&self.fx);
        }
        self.replace_grant(index);
    }

    /// Closes a worker's grant, and gives its surface to a new worker.
    pub fn replace_grant(&mut self, index: usize) {
        let grant = self.workers[index].grant.clone();
        self.trace(format!("close {grant}"));
        self.fx.portero(&["close", "--grant", &grant]).ok();
        self.workers[index] = self.open_grant(index);
    }

    /// Displaced lines can still be had later, after whatever has happened to their grant and the daemon.
    pub fn review_displaced_lines(&mut self) {
        let displacing = self.operations.iter().filter(|operation| !operation.displaced.is_empty());
        let Some(operation) = self.random.pick(displacing) else { return self.run_command() };
        let (id, lines) = (operation.id.clone(), operation.displaced.clone());
        self.check_diff_shows(&id, &lines);
        self.check_nothing_landed();
    }
}
