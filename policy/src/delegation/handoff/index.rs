//! Lookup tables for the commands of a history, so that a claim costs no pass over all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::prefixes::Prefixes;
use super::spelling::{essence, spelling};
use crate::delegation::history::Request;

#[derive(Default)]
pub(super) struct Index {
    /// Positions among the record's runs, oldest first.
    by_essence: BTreeMap<String, Vec<usize>>,
    /// The same, by the check as the grant spells it.
    by_check: BTreeMap<String, Vec<usize>>,
    /// The spellings of everything that ran, was refused or is required.
    pub spellings: Prefixes,
    /// The first word of each run that is not plumbing.
    pub programs: BTreeSet<String>,
    /// The first required check with each spelling.
    pub checks: BTreeMap<String, String>,
    /// The essences of the required checks.
    pub required: BTreeSet<String>,
    /// The essences of every request and its parts, refused ones too.
    pub requested: BTreeSet<String>,
}

/// What the index needs to know about a run.
pub(super) struct RunKeys<'r> {
    pub spelling: &'r str,
    pub essence: &'r str,
    pub check: Option<&'r str>,
    pub is_plumbing: bool,
}

impl Index {
    pub fn new<'r>(
        checks: &[String],
        requests: impl Iterator<Item = &'r Request>,
        runs: impl Iterator<Item = RunKeys<'r>>,
    ) -> Self {
        let mut index = Self::default();
        let mut spellings = Vec::new();
        for check in checks {
            spellings.push(spelling(check));
            index.checks.entry(spelling(check)).or_insert_with(|| check.clone());
            index.required.insert(essence(check));
        }
        for request in requests {
            spellings.push(spelling(&request.command));
            index.requested.extend(request.parts.iter().chain([&request.command]).map(|text| essence(text)));
        }
        for (at, run) in runs.enumerate() {
            spellings.extend([run.spelling, run.essence].map(str::to_owned));
            index.by_essence.entry(run.essence.to_owned()).or_default().push(at);
            if let Some(check) = run.check {
                index.by_check.entry(check.to_owned()).or_default().push(at);
            }
            if !run.is_plumbing {
                index.programs.extend(run.spelling.split(' ').next().map(str::to_owned));
            }
        }
        Self { spellings: spellings.into_iter().collect(), ..index }
    }

    pub fn with_essence(&self, essence: &str) -> &[usize] {
        self.by_essence.get(essence).map_or(&[], Vec::as_slice)
    }

    /// In no order.
    pub fn with_essence_starting(&self, start: &str) -> impl Iterator<Item = &usize> {
        let following = self.by_essence.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        following.take_while(move |(essence, _)| essence.starts_with(start)).flat_map(|(_, runs)| runs)
    }

    pub fn of_check(&self, check: &str) -> &[usize] {
        self.by_check.get(check).map_or(&[], Vec::as_slice)
    }
}
