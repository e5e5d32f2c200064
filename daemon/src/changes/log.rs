//! Reads a grant's operations: which are in effect, and what they did to each path.

use std::collections::{BTreeMap, HashMap};

use portero_policy::{Change, RelPath};
use portero_store::{Operation, OperationKind, RequestId};
use portero_tree::PathChange;

/// Each path's changes, oldest first. A path has several only if somebody else edited it between them.
pub type Edits = BTreeMap<RelPath, Vec<PathChange>>;

/// Each operation that is taken back, with the undo that did it. An undo that is itself undone does not count.
pub fn undone(log: &[Operation]) -> HashMap<RequestId, RequestId> {
    let mut undone = HashMap::new();
    for operation in log.iter().rev() {
        if let (OperationKind::Undo(targets), false) = (&operation.kind, undone.contains_key(&operation.id)) {
            undone.extend(targets.iter().map(|&target| (target, operation.id)));
        }
    }
    undone
}

/// The grant's own operations that no undo has taken back.
pub fn in_effect(mut log: Vec<Operation>) -> Vec<Operation> {
    let undone = undone(&log);
    log.retain(|operation| {
        !matches!(operation.kind, OperationKind::Undo(_) | OperationKind::Unclaimed)
            && !undone.contains_key(&operation.id)
    });
    log
}

pub fn edits(operations: Vec<Operation>) -> Edits {
    let mut edits = Edits::new();
    for change in operations.into_iter().flat_map(|operation| operation.changes) {
        let earlier = edits.entry(change.path.clone()).or_insert_with(|| Vec::with_capacity(1));
        match earlier.last_mut() {
            Some(last) if last.new == change.old => last.new = change.new,
            _ => {
                earlier.truncate(reverted_from(earlier, &change.old).unwrap_or(earlier.len()));
                earlier.push(change);
            }
        }
        earlier.pop_if(|last| last.old == last.new);
    }
    edits.retain(|_, changes| !changes.is_empty());
    edits
}

/// The first of `changes` that are gone because somebody has put `found` back. A deletion is never gone in
/// this way: it may be half of a rename, whose other half has the only copy of the content.
pub(super) fn reverted_from(changes: &[PathChange], found: &portero_tree::Node) -> Option<usize> {
    let from = changes.iter().rposition(|change| change.old == *found)?;
    changes[from + 1..].iter().all(|change| change.new.exists()).then_some(from)
}

/// One entry for each path, as `status` shows it.
pub fn summaries(edits: &Edits) -> Vec<Change> {
    let summary = |changes: &Vec<PathChange>| {
        let (first, last) = (changes.first()?, changes.last()?);
        let whole = PathChange { old: first.old.clone(), ..last.clone() };
        Some(if whole.old == whole.new { last.summary() } else { whole.summary() })
    };
    edits.values().filter_map(summary).collect()
}

#[cfg(test)]
mod tests {
    use portero_store::GrantId;
    use portero_tree::{ContentId, Node};

    use super::*;

    fn file(text: &str) -> Node {
        if text.is_empty() {
            Node::Absent
        } else {
            Node::File { mode: 0o644, hash: ContentId::of(text.as_bytes()) }
        }
    }

    fn id(number: usize) -> RequestId {
        RequestId::parse(&format!("r-{number}")).unwrap()
    }

    fn operation(number: usize, kind: OperationKind, (old, new): (&str, &str)) -> Operation {
        let changes = vec![PathChange { path: RelPath::new("a").unwrap(), old: file(old), new: file(new) }];
        Operation { id: id(number), grant: GrantId::parse("g-1").unwrap(), kind, changes }
    }

    fn assert_folds(steps: &[(&str, &str)], wanted: &[(&str, &str)]) {
        let log = steps.iter().enumerate().map(|(at, step)| operation(at + 1, OperationKind::Command, *step));
        let found: Vec<_> =
            edits(log.collect()).into_values().flatten().map(|one| (one.old, one.new)).collect();
        assert_eq!(
            found,
            wanted.iter().map(|(old, new)| (file(old), file(new))).collect::<Vec<_>>(),
            "{steps:?}"
        );
    }

    #[test]
    fn only_changes_with_no_other_edit_between_them_are_joined() {
        assert_folds(&[("a", "b"), ("b", "c")], &[("a", "c")]);
        assert_folds(&[("a", "b"), ("b", "a")], &[]);
        assert_folds(&[("a", "b"), ("person", "a")], &[("a", "b"), ("person", "a")]);
    }

    #[test]
    fn a_revert_by_somebody_else_ends_the_earlier_changes_unless_one_is_a_deletion() {
        assert_folds(&[("a", "b"), ("person", "c"), ("a", "d")], &[("a", "d")]);
        assert_folds(&[("a", "b"), ("person", ""), ("a", "d")], &[("a", "b"), ("person", ""), ("a", "d")]);
    }

    #[test]
    fn undoing_an_undo_puts_its_targets_back_in_effect() {
        let in_effect_after = |undos: usize| {
            let mut log = vec![operation(1, OperationKind::Command, ("a", "b"))];
            log.extend(
                (1..=undos).map(|at| operation(at + 1, OperationKind::Undo(vec![id(at)]), ("x", "y"))),
            );
            in_effect(log).len()
        };
        assert_eq!([0, 1, 2, 3].map(in_effect_after), [1, 0, 1, 0]);
    }
}
