//! Bounds the work that no index can save.
//!
//! Each mention of a command is compared with each of its runs, and each glob with each changed file. A
//! handoff that repeats them could make the cost the product of its length and the history's.

use std::cell::Cell;

/// Comparisons that every handoff may take, and those that each run or changed file adds.
const BASE: usize = 200_000;
const PER_FACT: usize = 200;

/// The comparisons that are left; `None` once too many were asked for.
#[derive(Default)]
pub(super) struct Budget(Cell<Option<usize>>);

impl Budget {
    pub fn new(facts: usize) -> Self {
        Self(Cell::new(Some(BASE + PER_FACT * facts)))
    }

    /// Collects `items`, at one comparison each. The list is cut short when the budget runs out, so no
    /// finding holds after that.
    pub fn collect<T>(&self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        items.into_iter().take_while(|_| self.spend(1)).collect()
    }

    /// Whether that many comparisons were left.
    pub fn spend(&self, comparisons: usize) -> bool {
        self.0.set(self.0.get().and_then(|left| left.checked_sub(comparisons)));
        !self.is_exceeded()
    }

    pub fn is_exceeded(&self) -> bool {
        self.0.get().is_none()
    }
}
