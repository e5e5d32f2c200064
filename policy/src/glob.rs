//! The globs of surfaces and policy files: only `*`, `**` and `{a,b}` are special.
//!
//! `globset` matches, but cannot say whether two globs overlap or whether one could match beneath a
//! folder, and it gives brackets a meaning that `app/[id]/page.tsx` must not have.

use std::os::unix::ffi::OsStringExt;

use crate::decode;

/// A backslash makes these literal. Before anything else it is itself literal.
pub(crate) const SPECIAL: [char; 5] = ['*', '{', '}', ',', '\\'];

const MAX_BYTES: usize = 4096;
const MAX_ALTERNATIVES: usize = 1024;

/// A pattern for one name: the literal pieces between its stars.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wildcard(Vec<Vec<u8>>);

impl Wildcard {
    pub fn new(text: &str) -> Self {
        let mut pieces = Vec::new();
        let mut piece = String::new();
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '\\' => piece.push(chars.next_if(|next| SPECIAL.contains(next)).unwrap_or(c)),
                '*' => pieces.push(std::mem::take(&mut piece)),
                _ => piece.push(c),
            }
        }
        pieces.push(piece);
        Self(pieces.iter().map(|piece| decode(piece).into_vec()).collect())
    }

    /// The one name that it matches, if it has no star.
    pub(crate) fn literal(&self) -> Option<&[u8]> {
        (self.0.len() == 1).then(|| self.first())
    }

    pub(crate) fn first(&self) -> &[u8] {
        &self.0[0]
    }

    pub(crate) fn last(&self) -> &[u8] {
        &self.0[self.0.len() - 1]
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.first() == name };
        let Some(mut rest) = name.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]))
        else {
            return false;
        };
        middle.iter().filter(|piece| !piece.is_empty()).all(|piece| {
            let found = rest.windows(piece.len()).position(|window| window == piece);
            found.inspect(|at| rest = &rest[at + piece.len()..]).is_some()
        })
    }

    /// Whether it matches every name that `other` does.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        // No name holds a NUL, so only a star of ours can match one that stands for a star of theirs.
        self.matches(&other.0.join(&0))
    }

    /// Whether some name matches both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        match (self.literal(), other.literal()) {
            (Some(name), _) => other.matches(name),
            (_, Some(name)) => self.matches(name),
            // Each side's star can absorb the other's middle pieces, so only the ends matter.
            _ => {
                (self.first().starts_with(other.first()) || other.first().starts_with(self.first()))
                    && (self.last().ends_with(other.last()) || other.last().ends_with(self.last()))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    /// `**`: any number of names, or none.
    Any,
    Name(Wildcard),
}

/// One alternative of a glob, relative to the workspace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Glob {
    pub segments: Vec<Segment>,
    /// It was written with a trailing slash.
    pub folder: bool,
    /// It has a slash before its end.
    pub anchored: bool,
}

impl Glob {
    /// One glob for each alternative of the braces in `text`.
    pub fn parse(text: &str) -> Result<Vec<Self>, &'static str> {
        if text.len() > MAX_BYTES {
            return Err("it is longer than any path");
        }
        expand_braces(text)?.iter().map(|text| Self::parse_alternative(text)).collect()
    }

    fn parse_alternative(text: &str) -> Result<Self, &'static str> {
        if text.trim().is_empty() {
            return Err("it is empty");
        } else if text.starts_with('/') || text.starts_with("~/") || text == "~" {
            return Err("it must be relative to the workspace");
        } else if text.starts_with('!') {
            return Err("a glob cannot exclude with `!` (write ./!name for a name that starts so)");
        }
        let mut segments = Vec::new();
        for name in text.split('/') {
            match name {
                "" | "." => {}
                ".." => return Err("`..` could lead outside the workspace"),
                "**" if segments.last() == Some(&Segment::Any) => {}
                "**" => segments.push(Segment::Any),
                _ => segments.push(Segment::Name(Wildcard::new(name))),
            }
        }
        // `src/**` is what lies beneath `src`, not a file of that name.
        if segments.last() == Some(&Segment::Any) {
            segments.extend([Segment::Name(Wildcard::new("*")), Segment::Any]);
        }
        let anchored = segments.len() != 1 || text.trim_end_matches('/').contains('/');
        Ok(Self { segments, folder: text.ends_with('/'), anchored })
    }

    pub fn matches(&self, names: &[&[u8]]) -> bool {
        matches_sequence(
            &self.segments,
            names,
            |segment| *segment == Segment::Any,
            |segment, name| matches!(segment, Segment::Name(pattern) if pattern.matches(name)),
        )
    }

    /// Whether it matches some path beneath the folder `names`.
    pub fn may_match_beneath(&self, names: &[&[u8]]) -> bool {
        for (at, segment) in self.segments.iter().enumerate() {
            match (segment, names.get(at)) {
                (Segment::Any, _) | (_, None) => return true,
                (Segment::Name(pattern), Some(name)) if pattern.matches(name) => {}
                _ => return false,
            }
        }
        false
    }

    /// Whether some path matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.segments, &other.segments);
        // reached[i][j]: some path uses up our first i segments and their first j.
        let mut reached = vec![vec![false; theirs.len() + 2]; ours.len() + 2];
        reached[0][0] = true;
        for i in 0..=ours.len() {
            for j in 0..=theirs.len() {
                match (reached[i][j], ours.get(i), theirs.get(j)) {
                    (true, Some(Segment::Any), _) | (true, _, Some(Segment::Any)) => {
                        reached[i + 1][j] = true;
                        reached[i][j + 1] = true;
                    }
                    (true, Some(Segment::Name(a)), Some(Segment::Name(b))) if a.overlaps(b) => {
                        reached[i + 1][j + 1] = true;
                    }
                    _ => {}
                }
            }
        }
        reached[ours.len()][theirs.len()]
    }

    /// What every matching path starts with, if it is spelled with a slash after each name.
    pub fn literal_start(&self) -> Vec<u8> {
        let mut start = Vec::new();
        for segment in &self.segments {
            let Segment::Name(pattern) = segment else { break };
            start.extend(pattern.first());
            if pattern.literal().is_none() {
                break;
            }
            start.push(b'/');
        }
        start
    }

    /// The names before the first wildcard.
    pub fn literal_prefix(&self) -> impl Iterator<Item = &[u8]> {
        self.segments.iter().map_while(|segment| match segment {
            Segment::Name(pattern) => pattern.literal(),
            Segment::Any => None,
        })
    }
}

/// Whether `items` match `pattern` one for one, but for the steps that stand for any number of them.
pub(crate) fn matches_sequence<S, T>(
    pattern: &[S],
    items: &[T],
    is_any: impl Fn(&S) -> bool,
    matches: impl Fn(&S, &T) -> bool,
) -> bool {
    let (mut step, mut item) = (0, 0);
    let mut retry = None;
    while item < items.len() {
        match (pattern.get(step), &mut retry) {
            (Some(any), _) if is_any(any) => {
                step += 1;
                if step == pattern.len() {
                    return true;
                }
                retry = Some((step, item));
            }
            (Some(one), _) if matches(one, &items[item]) => (step, item) = (step + 1, item + 1),
            (_, Some(from)) => {
                from.1 += 1;
                (step, item) = *from;
            }
            (_, None) => return false,
        }
    }
    pattern[step..].iter().all(is_any)
}

/// The components of a relative path.
pub(crate) fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

/// Expands `{a,b}`. Braces without a comma are literal, as in `{{template}}`.
pub fn expand_braces(text: &str) -> Result<Vec<String>, &'static str> {
    expand_braces_up_to(text, MAX_ALTERNATIVES)
}

pub(crate) fn expand_braces_up_to(text: &str, most: usize) -> Result<Vec<String>, &'static str> {
    let mut pending = vec![text.to_owned()];
    let mut done = Vec::new();
    while let Some(text) = pending.pop() {
        match first_group(&text)? {
            None => done.push(text),
            Some(marks) => {
                let (before, after) = (&text[..marks[0]], &text[marks[marks.len() - 1] + 1..]);
                let choices = marks.windows(2).rev().map(|pair| &text[pair[0] + 1..pair[1]]);
                pending.extend(choices.map(|choice| [before, choice, after].concat()));
            }
        }
        if pending.len() + done.len() > most {
            return Err("its braces have too many alternatives");
        }
    }
    Ok(done)
}

/// The offsets of the braces and commas of the leftmost group that has a comma.
fn first_group(text: &str) -> Result<Option<Vec<usize>>, &'static str> {
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut first: Option<Vec<usize>> = None;
    let mut chars = text.char_indices().peekable();
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' => drop(chars.next_if(|(_, next)| SPECIAL.contains(next))),
            '{' => open.push(vec![at]),
            ',' => open.last_mut().into_iter().for_each(|marks| marks.push(at)),
            '}' => {
                let mut marks = open.pop().ok_or("it has a `}` that no `{` opens")?;
                marks.push(at);
                if marks.len() > 2 && first.as_ref().is_none_or(|first| marks[0] < first[0]) {
                    first = Some(marks);
                }
            }
            _ => {}
        }
    }
    if open.is_empty() { Ok(first) } else { Err("it has a `{` that is never closed") }
}
