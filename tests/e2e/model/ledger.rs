//! Follows the ledger, reading each record once.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::tree::Paths;

/// How many bytes of each file have been read.
#[derive(Default)]
pub struct Tail(BTreeMap<PathBuf, u64>);

#[derive(Debug)]
pub struct Record(pub Value);

impl Tail {
    /// The whole lines that were added since the last call.
    pub fn read(&mut self, directory: &Path) -> Vec<Record> {
        for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
            if entry.path().extension().is_some_and(|extension| extension == "jsonl") {
                self.0.entry(entry.path()).or_default();
            }
        }
        let mut records = Vec::new();
        for (path, offset) in &mut self.0 {
            let mut file = File::open(path).unwrap();
            let mut text = String::new();
            file.seek(SeekFrom::Start(*offset)).and_then(|_| file.read_to_string(&mut text)).unwrap();
            for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
                *offset += line.len() as u64;
                records.push(Record(serde_json::from_str(line).unwrap()));
            }
        }
        records
    }
}

impl Record {
    /// Empty if the record lacks the field.
    pub fn text(&self, field: &str) -> &str {
        self.0[field].as_str().unwrap_or_default()
    }

    /// Each path with the kind of its change.
    pub fn changes(&self) -> impl Iterator<Item = (&str, &str)> {
        let changes = self.0["changes"].as_array().into_iter().flatten();
        changes.map(|change| (change["path"].as_str().unwrap(), change["kind"].as_str().unwrap()))
    }

    pub fn paths(&self) -> Paths {
        self.changes().map(|(path, _)| path.to_owned()).collect()
    }

    pub fn is_recovery(&self) -> bool {
        self.text("event") == "recovery"
    }

    /// Whether it says that a request was carried out and changed the tree.
    pub fn is_landing(&self) -> bool {
        let is_carried_out = match self.text("event") {
            "request" => self.text("verdict") == "ran",
            event => ["approve", "undo", "amend"].contains(&event),
        };
        is_carried_out && self.changes().next().is_some()
    }
}
