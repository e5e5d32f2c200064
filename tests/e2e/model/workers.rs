//! The workers' grants and their commands.

use std::process::Child;

use portero_tests::finish;

use super::edits::Edit;
use super::request::Request;
use super::world::{OUTSIDE, SURFACES, World};
use crate::subagent::Subagent;

/// The index of the worker that goes through the hook. Those before it have tokens.
pub const SUBAGENT: usize = SURFACES.len() - 1;

#[derive(Clone)]
pub struct Worker {
    /// The grant's id.
    pub grant: String,
    pub access: Access,
}

#[derive(Clone)]
pub enum Access {
    Token(String),
    Hook(Subagent),
}

/// A command that waits for a line on its stdin.
pub struct Paused {
    pub child: Child,
    pub request: Request,
    pub edit: Edit,
}

impl World {
    pub fn open_grant(&mut self, index: usize) -> Worker {
        let surface = format!("{}/**", SURFACES[index]);
        let access = if index == SUBAGENT {
            let id = self.new_line("agent");
            let task = format!("## Allowed edit surfaces\n- {surface}\n## Allowed commands\n- `rm *`\n");
            Access::Hook(Subagent::launch(&self.fx, &id, &task))
        } else {
            Access::Token(self.fx.worker(&surface))
        };
        let records = self.check_nothing_landed();
        let opened = records.iter().find(|record| record.text("event") == "grant").expect("no grant record");
        let grant = opened.text("grant").to_owned();
        self.trace(format!("{grant} has {surface}"));
        Worker { grant, access }
    }

    /// Plans up to `most` edits, now and then outside the worker's surface.
    fn plan_for(&mut self, index: usize, most: usize) -> (Edit, bool) {
        let is_outside = self.random.one_in(8);
        (self.plan_edits(if is_outside { OUTSIDE } else { SURFACES[index] }, most), is_outside)
    }

    pub fn plan_command(&mut self, most_edits: usize) -> Request {
        let index = self.random.below(SURFACES.len());
        let (edit, is_outside) = self.plan_for(index, most_edits);
        let mut request = self.request(&[], self.intent_of(&edit));
        request.may_be_refused = is_outside || edit.removes;
        match &self.workers[index].access {
            Access::Token(token) => {
                request.argv.extend(["run", "--grant", token, "-c", &edit.script].map(Into::into));
            }
            Access::Hook(subagent) => {
                request.argv =
                    vec!["bash".into(), "-c".into(), subagent.shim_command(&self.fx, &edit.script)];
            }
        }
        request
    }

    pub fn run_command(&mut self) {
        let most_edits = 1 + self.random.below(2);
        let request = self.plan_command(most_edits);
        self.carry_out(&request);
    }

    /// Starts a command that pauses before or after its edits. The shim has no stdin, so a token is used.
    pub fn start_paused_command(&mut self) -> Paused {
        let index = self.random.below(SUBAGENT);
        let (edit, _) = self.plan_for(index, 2);
        let script = if self.random.one_in(2) {
            format!("echo paused; read -r; {}", edit.script)
        } else {
            format!("{} && echo paused && read -r", edit.script)
        };
        let Worker { grant, access: Access::Token(token) } = self.workers[index].clone() else {
            unreachable!()
        };
        self.trace(format!("{grant} starts {script}"));
        Paused {
            child: self.fx.start(&token, &script),
            request: self.request(&[], self.intent_of(&edit)),
            edit,
        }
    }

    pub fn run_paused_command(&mut self) {
        let Paused { child, request, edit } = self.start_paused_command();
        self.check_nothing_landed();
        self.interfere_near(&edit.paths);
        self.tree = self.read_tree();
        let outcome = finish(child);
        self.trace_outcome(&outcome);
        // The script itself fails with 1 if its file or directory has gone meanwhile.
        assert!([0, 1, 126].contains(&outcome.code), "{outcome:#?}");
        self.check_request(&request, &outcome);
    }
}
