//! The old tests that a worker changed, skipped or removed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::delegation::runners::declared;

/// Whoever touched more tests than this has rewritten the suite.
const MOST: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// Its old version fails on the new code.
    Changed,
    Skipped,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expectation {
    pub test: String,
    pub fate: Fate,
}

/// `sources` are the old and the new text of the changed tests, and `failing` the old tests that fail on the new code.
pub fn find(sources: &[(String, String)], failing: BTreeSet<&String>) -> Vec<Expectation> {
    // How many tests of each name there are, and how many of them run: before, and after.
    let mut counts = BTreeMap::<String, [(usize, usize); 2]>::new();
    for (version, source) in sources.iter().flat_map(|(old, new)| [(0, old), (1, new)]) {
        for test in declared(source) {
            let count = &mut counts.entry(test.name).or_default()[version];
            *count = (count.0 + 1, count.1 + usize::from(!test.skipped));
        }
    }
    let fate = |[old, new]: [(usize, usize); 2]| match new {
        _ if new.1 >= old.1 => None,
        (all, _) if all < old.0 => Some(Fate::Removed),
        _ => Some(Fate::Skipped),
    };
    let gone = counts
        .iter()
        .filter_map(|(name, counts)| Some(Expectation { test: name.clone(), fate: fate(*counts)? }));
    let is_changed = |test: &&String| {
        let title = test.rsplit(" › ").next().unwrap_or(test);
        let function = title.split('[').next().unwrap_or(title).rsplit([':', '.']).next().unwrap_or(title);
        let own = [title, function, function.split('/').next().unwrap_or(function)]
            .into_iter()
            .find_map(|name| counts.get(name));
        // A new file's tests run beside the old ones.
        own.is_none_or(|&counts| counts[0].0 > 0 && fate(counts).is_none())
    };
    let changed = failing
        .into_iter()
        .filter(is_changed)
        .map(|test| Expectation { test: test.clone(), fate: Fate::Changed });
    changed.chain(gone).take(MOST).collect()
}
