//! Walks a chain and names the first place where it is broken.

use std::fmt;
use std::path::{Path, PathBuf};

use portero_policy::visible;
use serde::Serialize;

use crate::files::Forward;
use crate::record::{Link, VERSION, is_torn};
use crate::{Error, Kind, Record, Result};

/// A line of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub file: PathBuf,
    pub line: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", visible(&self.file.to_string_lossy()), self.line)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Harm {
    Edited,
    Removed,
    Reordered,
    /// A line stands before the record that does not belong there.
    Inserted,
}

/// The first record that is not as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    pub harm: Harm,
    pub seq: u64,
    /// Where the record is, or should be.
    pub place: Place,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let harm = match self.harm {
            Harm::Edited => "was edited",
            Harm::Removed => "was removed",
            Harm::Reordered => "was reordered",
            Harm::Inserted => "has a line inserted before it",
        };
        write!(f, "record {} {harm}, at {}", self.seq, self.place)
    }
}

/// What [`verify`] found in one ledger.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Chain {
    /// The ledger's folder, or its first file.
    pub source: PathBuf,
    pub records: u64,
    /// How many records before the first were removed by retention, on the record.
    pub retired: u64,
    /// The last record's number and hash.
    pub head: Option<(u64, String)>,
    /// The number of the record whose hash was asked for.
    pub kept_head: Option<u64>,
    /// A last line whose writing was interrupted.
    pub torn: Option<Place>,
    pub fault: Option<Fault>,
}

/// Checks each ledger among `paths`, which are files or folders, and looks in it for `kept_head`.
pub fn verify(paths: &[PathBuf], kept_head: Option<&str>) -> Result<Vec<Chain>> {
    Forward::each_ledger(paths)?.into_iter().map(|lines| walk(lines, kept_head)).collect()
}

/// Checks the ledger in `dir`, which need not exist yet.
pub fn verify_folder(dir: &Path, kept_head: Option<&str>) -> Result<Chain> {
    walk(Forward::folder(dir)?, kept_head)
}

fn walk(mut lines: Forward, kept_head: Option<&str>) -> Result<Chain> {
    let mut chain = Chain { source: lines.place.file.clone(), ..Chain::default() };
    let mut first: Option<(u64, Place)> = None;
    let mut last: Option<(Link, Place)> = None;
    let (mut lowest, mut retired_through) = (u64::MAX, 0);
    // The walk goes on past a fault: what follows tells a removal from a move, and from retention.
    while lines.advance()? {
        if lines.is_unended() && is_torn(&lines.line) {
            chain.torn = Some(lines.place.clone());
            break;
        }
        let expected = last.as_ref().map(|(link, _)| link.seq.saturating_add(1));
        let fault = |harm, seq| Fault { harm, seq, place: lines.place.clone() };
        let link = match Link::of(&lines.line) {
            Some(link) if link.seals(&lines.line) => link,
            broken => {
                let seq = expected.or(broken.map(|link| link.seq)).unwrap_or(1);
                chain.fault.get_or_insert(fault(Harm::Edited, seq));
                first.get_or_insert((seq, lines.place.clone()));
                continue;
            }
        };
        if link.v > VERSION {
            return Err(Error::Newer { place: lines.place.clone(), version: link.v });
        }
        match (&mut chain.fault, &last, expected) {
            (Some(found), ..) if found.seq == link.seq => match found.harm {
                Harm::Removed => found.harm = Harm::Reordered,
                Harm::Edited => found.harm = Harm::Inserted,
                Harm::Reordered | Harm::Inserted => {}
            },
            (None, Some((previous, place)), Some(seq)) => {
                if link.seq > seq {
                    chain.fault = Some(fault(Harm::Removed, seq));
                } else if link.seq < seq {
                    chain.fault = Some(fault(Harm::Inserted, seq));
                } else if link.prev != previous.hash {
                    // The record before matches its own hash, so that was made anew.
                    chain.fault = Some(Fault { harm: Harm::Edited, seq: previous.seq, place: place.clone() });
                }
            }
            _ => {}
        }
        if link.event == Kind::Retention {
            retired_through = retired_through.max(through(&lines.line).unwrap_or(0));
        }
        if kept_head == Some(&link.hash) {
            chain.kept_head = Some(link.seq);
        }
        chain.records += 1;
        lowest = lowest.min(link.seq);
        first.get_or_insert_with(|| (link.seq, lines.place.clone()));
        last = Some((link, lines.place.clone()));
    }
    if let Some((seq, place)) = first {
        chain.retired = retired_through.min(seq.saturating_sub(1));
        let due = chain.retired + 1;
        if seq > due {
            let harm = if lowest <= due { Harm::Reordered } else { Harm::Removed };
            chain.fault = Some(Fault { harm, seq: due, place });
        }
    }
    chain.head = last.map(|(link, _)| (link.seq, link.hash));
    Ok(chain)
}

fn through(retention: &[u8]) -> Option<u64> {
    serde_json::from_slice::<Record>(retention).ok()?.entry.detail.get("through")?.as_u64()
}
