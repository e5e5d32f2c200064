//! Merges two edits of one text, by lines.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// Past this, a diff is coarser, which can only turn a merge into a conflict.
const DIFF_TIME: Duration = Duration::from_secs(1);

type Lines<'a> = Vec<&'a [u8]>;

fn lines(text: &[u8]) -> Lines<'_> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

/// Each range of `base` that `edited` replaces, and what it has there.
fn hunks<'a>(base: &[&[u8]], edited: &'a [&'a [u8]]) -> Vec<(Range<usize>, &'a [&'a [u8]])> {
    let steps =
        capture_diff_slices_deadline(Algorithm::Patience, base, edited, Some(Instant::now() + DIFF_TIME));
    let (mut hunks, mut at) = (Vec::new(), (0, 0));
    for run in steps.chunk_by(|a, b| (a.tag() == DiffTag::Equal) == (b.tag() == DiffTag::Equal)) {
        let end =
            run.iter().fold(at, |at, step| (at.0 + step.old_range().len(), at.1 + step.new_range().len()));
        if run[0].tag() != DiffTag::Equal {
            hunks.push((at.0..end.0, &edited[at.1..end.1]));
        }
        at = end;
    }
    hunks
}

/// `None` if the edits overlap or touch, as in git, or if a content is binary.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    if [base, ours, theirs].iter().any(|text| text.contains(&0)) {
        return None;
    }
    let (base, ours, theirs) = (lines(base), lines(ours), lines(theirs));
    let mut all = [hunks(&base, &ours), hunks(&base, &theirs)].concat();
    all.sort_by_key(|(range, _)| (range.start, range.end));
    all.dedup();
    if all.windows(2).any(|pair| pair[0].0.end >= pair[1].0.start) {
        return None;
    }
    let (mut merged, mut done) = (Lines::new(), 0);
    for (range, replacement) in all {
        merged.extend(base[done..range.start].iter().chain(replacement));
        done = range.end;
    }
    merged.extend(&base[done..]);
    Some(merged.concat())
}

#[cfg(test)]
mod tests {
    use super::merge;

    #[test]
    fn edits_of_separate_lines_are_merged_in_any_encoding() {
        let merged = merge(b"a\r\n\xe9\r\nc\r\nd", b"A\r\n\xe9\r\nc\r\nd", b"a\r\n\xe9\r\nd");
        assert_eq!(merged.unwrap(), b"A\r\n\xe9\r\nd");
    }

    #[test]
    fn the_same_edit_on_both_sides_is_made_once() {
        assert_eq!(merge(b"a\nb\nc\n", b"A\nb\nc\n", b"A\nb\nC\n").unwrap(), b"A\nb\nC\n");
    }

    #[test]
    fn edits_that_touch_and_binary_contents_conflict() {
        assert_eq!(merge(b"a\nb\n", b"A\nb\n", b"a\nB\n"), None);
        assert_eq!(merge(b"a\n", b"a\nb\n", b"a\nc\n"), None);
        assert_eq!(merge(b"a\n\0\nc\n", b"A\n\0\nc\n", b"a\n\0\nC\n"), None);
    }
}
