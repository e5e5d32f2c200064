//! Streams the records of one ledger, or of several in the order of their times.

use std::path::{Path, PathBuf};

use memchr::memmem::Finder;
use serde::Deserialize;

use crate::files::Forward;
use crate::record::{VERSION, is_torn};
use crate::{Entry, Error, Record, Result, Summary};

/// One record, as stored and in brief.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Line {
    pub json: String,
    pub summary: Summary,
}

impl Line {
    /// The whole record; `None` if a field that the summary skips is malformed.
    pub fn record(&self) -> Option<Record> {
        serde_json::from_str(&self.json).ok()
    }

    /// Its entry alone, which is cheaper to parse.
    pub fn entry(&self) -> Option<Entry> {
        serde_json::from_str(&self.json).ok()
    }
}

/// An iterator in constant memory. After [`Error::Damaged`] it can go on.
pub struct Reader {
    sources: Vec<Source>,
    needles: Vec<Finder<'static>>,
}

struct Source {
    lines: Forward,
    next: Option<Line>,
    ended: bool,
}

impl Reader {
    /// The ledger in `dir`, which need not exist yet.
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self::new(vec![Forward::folder(dir)?]))
    }

    /// Any ledgers' files and folders, as one.
    pub fn merging(paths: &[PathBuf]) -> Result<Self> {
        Ok(Self::new(Forward::each_ledger(paths)?))
    }

    fn new(ledgers: Vec<Forward>) -> Self {
        let sources = ledgers.into_iter().map(|lines| Source { lines, next: None, ended: false }).collect();
        Self { sources, needles: Vec::new() }
    }

    /// Skips, without parsing it, any line in which no JSON string is one of `values`.
    pub fn only_with<'a>(mut self, values: impl IntoIterator<Item = &'a str>) -> Self {
        let stored = |value| crate::inert_json(&serde_json::Value::from(value).to_string()).into_owned();
        self.needles = values.into_iter().map(|value| Finder::new(&stored(value)).into_owned()).collect();
        self
    }

    /// The whole records. Damaged lines are passed over: [`verify`](crate::verify) names them.
    pub fn records(self) -> impl Iterator<Item = Result<Record>> {
        self.filter_map(|line| match line {
            Ok(line) => line.record().map(Ok),
            Err(Error::Damaged(_)) => None,
            Err(error) => Some(Err(error)),
        })
    }

    /// After the end: goes on with whatever has been written since.
    pub fn resume(&mut self) -> Result<()> {
        for source in &mut self.sources {
            source.ended = false;
            source.lines.resume()?;
        }
        Ok(())
    }
}

impl Iterator for Reader {
    type Item = Result<Line>;

    fn next(&mut self) -> Option<Result<Line>> {
        for source in self.sources.iter_mut().filter(|source| source.next.is_none() && !source.ended) {
            let read = next_line(&mut source.lines, &self.needles);
            source.ended = !matches!(read, Ok(Some(_)) | Err(Error::Damaged(_)));
            match read {
                Ok(line) => source.next = line,
                Err(error) => return Some(Err(error)),
            }
        }
        let waiting =
            self.sources.iter_mut().filter_map(|source| Some((source.next.as_ref()?.summary.time, source)));
        waiting.min_by_key(|(time, _)| *time)?.1.next.take().map(Ok)
    }
}

fn next_line(lines: &mut Forward, needles: &[Finder]) -> Result<Option<Line>> {
    while lines.advance()? {
        if lines.is_unended() && is_torn(&lines.line) {
            // It may be half written this very moment.
            break;
        }
        lines.accept();
        let line = lines.line.trim_ascii_end();
        if line.is_empty()
            || !(needles.is_empty() || needles.iter().any(|needle| needle.find(line).is_some()))
        {
            continue;
        }
        let parsed = str::from_utf8(line)
            .ok()
            .and_then(|json| Some((json, serde_json::from_str::<Summary>(json).ok()?)));
        return match parsed {
            Some((json, summary)) if summary.v <= VERSION => {
                Ok(Some(Line { json: json.to_owned(), summary }))
            }
            _ => Err(unreadable(lines)),
        };
    }
    Ok(None)
}

fn unreadable(lines: &Forward) -> Error {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    match serde_json::from_slice(&lines.line) {
        Ok(Versioned { v }) if v > VERSION => Error::Newer { place: lines.place.clone(), version: v },
        _ => Error::Damaged(lines.place.clone()),
    }
}
