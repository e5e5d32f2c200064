//! Counts how often each text occurs.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::output::shorten;

/// Bounds the memory of one tally. Past it the rarest entries are forgotten.
const DISTINCT: usize = 20_000;

#[derive(Default)]
pub struct Tally(HashMap<String, u64>);

impl Tally {
    pub fn add(&mut self, key: Option<&str>) {
        if self.0.len() >= DISTINCT {
            let middle = self.ranked()[DISTINCT / 2].1;
            self.0.retain(|_, count| *count > middle);
        }
        *self.0.entry(shorten(key.unwrap_or("-"), 120)).or_default() += 1;
    }

    pub fn ranked(&self) -> Vec<(&str, u64)> {
        let mut ranked: Vec<_> = self.0.iter().map(|(key, count)| (key.as_str(), *count)).collect();
        ranked.sort_unstable_by_key(|&(key, count)| (Reverse(count), key));
        ranked
    }
}
