//! What the model remembers of each step, so that the parent can act on it later.

use super::invariants::Interference;
use super::ledger::Record;
use super::request::{Effect, Intent};
use super::tree::{Lines, PERSON, Tree};
use super::world::World;

/// A landing, an approval, an undo, a native edit, or the part of a landing that a recovery had to leave.
pub struct Operation {
    pub id: String,
    /// A recovery's record need not name one.
    pub grant: Option<String>,
    pub is_undo: bool,
    /// The person's lines that it took out of the tree.
    pub displaced: Lines,
    /// What an undo of it has to do, and may do.
    pub reversal: Intent,
}

pub struct Hold {
    pub id: String,
    pub intent: Intent,
}

impl World {
    pub fn note_holds(&mut self, records: &[Record], intent: &Intent) {
        for record in records {
            let id = record.text("id");
            if record.text("verdict") == "held" {
                self.count(&format!("held by rule {}", record.text("rule")));
                let mut intent = intent.clone();
                // A script that failed part of the way has not made all of its edits.
                intent.effects.retain(|_| record.0["exit_code"] == 0);
                self.holds.push(Hold { id: id.into(), intent });
            } else if record.text("event") == "approve" {
                self.holds.retain(|hold| hold.id != id);
            }
        }
    }

    /// `self.tree` is still the tree before the operation.
    pub fn note_operation(&mut self, record: &Record, after: &Tree, displaced: Lines, others: &Interference) {
        let id = record.text("id");
        self.count(&format!("landed {}", record.text("event")));
        self.trace(format!("  {id} landed {:?}", record.paths()));
        assert!(self.operations.iter().all(|old| old.id != id), "two operations have the id {id}");
        self.holds.retain(|hold| hold.id != id);
        let is_undo = record.text("event") == "undo";
        let mut reversal = Intent::default();
        reversal.effects.extend(displaced.iter().cloned().map(Effect::Restored));
        for path in record.paths() {
            let is_added = |line: &&str| !self.tree.has_line(&path, line) && !others.lines.contains(*line);
            for line in after.lines(&path).filter(is_added) {
                if !line.starts_with(PERSON) {
                    reversal.effects.push(Effect::LacksLine { path: path.clone(), line: line.into() });
                } else if is_undo || record.is_recovery() {
                    // This line came back by an undo, or by part of one. Undoing that displaces it again.
                    reversal.may_displace.insert(line.into());
                }
            }
        }
        let grant = Some(record.text("grant").to_owned()).filter(|grant| !grant.is_empty());
        self.operations.push(Operation { id: id.into(), grant, is_undo, displaced, reversal });
    }
}
