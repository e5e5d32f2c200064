//! Kills and full disks, and what the person does before the next daemon starts.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use portero_tests::{finish, wait_until};

use super::invariants::{Interference, check_reply};
use super::person::append_line;
use super::request::Request;
use super::tree::{PERSON, Tree};
use super::workers::Paused;
use super::world::World;

/// About as many steps as a landing of a few files has. A fault at a later step than its last never happens.
const LAST_FAULT_STEP: usize = 10;

/// A hard link from outside the workspace, through which an edit reaches a file that a landing has moved away.
struct SecondName {
    path: String,
    link: PathBuf,
}

impl World {
    pub fn inject_fault(&mut self) {
        let request = self.plan_landing();
        let kind = if self.random.one_in(3) { "full" } else { "kill" };
        let fault = format!("{kind}:{}", 1 + self.random.below(LAST_FAULT_STEP));
        let second_name = self.link_a_file(&request);
        self.trace(format!("the daemon restarts with PORTERO_FAULT={fault}"));
        self.stop_daemon();
        self.fx.set("PORTERO_FAULT", fault);
        let outcome = self.send(&request);
        self.fx.env.remove("PORTERO_FAULT");
        self.stop_daemon();
        assert!([0, 125, 126].contains(&outcome.code), "{outcome:#?}");
        if outcome.code == 125 {
            self.count(&format!("cut off by {kind}"));
        }
        let stopped = self.read_tree();
        let claim = check_reply(&request, &outcome, &self.tree, &stopped);
        let interference = self.interfere_while_stopped(&stopped, second_name.as_ref());
        second_name.into_iter().for_each(|name| fs::remove_file(name.link).unwrap());
        self.start_daemon();
        self.check_step(&request.intent, claim, &interference);
    }

    /// SIGKILL, while a command runs. Nothing of that command may land.
    pub fn kill_daemon(&mut self) {
        let Paused { child, edit, .. } = self.start_paused_command();
        self.trace("the daemon is killed");
        self.fx.kill_daemon();
        let outcome = finish(child);
        self.trace_outcome(&outcome);
        outcome.exits(125);
        self.check_nothing_landed();
        self.interfere_near(&edit.paths);
        self.tree = self.read_tree();
        self.start_daemon();
        self.check_nothing_landed();
    }

    fn plan_landing(&mut self) -> Request {
        let decision = match self.random.below(8) {
            0..3 => self.plan_approval(),
            3 => self.plan_undo(),
            4 => self.plan_grant_undo(),
            _ => None,
        };
        decision.unwrap_or_else(|| self.plan_command(3))
    }

    /// The daemon may be dying by its fault at this moment, and then fails to answer.
    fn stop_daemon(&self) {
        wait_until("the daemon is gone", || self.fx.portero(&["daemon", "stop"]).code == 0);
    }

    fn start_daemon(&mut self) {
        self.trace("the daemon starts");
        self.fx.portero(&["status"]).ok();
    }

    /// Now and then gives a second name to a file that the request is about to change.
    fn link_a_file(&mut self, request: &Request) -> Option<SecondName> {
        let paths = request.intent.effects.iter().filter_map(|effect| effect.path());
        let files = paths.filter(|path| self.tree.text(path).is_some());
        let path = self.random.pick(files).filter(|_| self.random.one_in(3))?.to_owned();
        let link = self.fx.root.join("second-name");
        fs::hard_link(self.fx.project.join(&path), &link).unwrap();
        Some(SecondName { path, link })
    }

    /// `stopped` is the tree that the daemon left.
    fn interfere_while_stopped(&mut self, stopped: &Tree, second_name: Option<&SecondName>) -> Interference {
        let mut interference = Interference::default();
        // Once the landing has removed the file, what is written through the link is in no workspace.
        if let Some(name) = second_name.filter(|name| name.link.metadata().unwrap().nlink() > 1) {
            let line = self.new_line(PERSON);
            self.trace(format!("the person appends {line} through a hard link to the old {}", name.path));
            append_line(&name.link, &line);
            interference.paths.insert(name.path.clone());
            interference.lines.insert(line);
        } else if !self.random.one_in(4) {
            self.interfere_near(&Vec::from_iter(self.tree.differences(stopped)));
        }
        let edited = self.read_tree();
        interference.paths.extend(stopped.differences(&edited));
        interference.lines.extend(&edited.persons_lines("") - &stopped.persons_lines(""));
        interference
    }
}
