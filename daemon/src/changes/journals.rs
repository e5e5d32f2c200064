//! A database's journals. They are by-products, but they mean something only beside the very file that they were
//! written for: one that is replayed into another version of it overwrites that version's rows.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;

use portero_policy::RelPath;

/// An index of the write-ahead log, which SQLite rebuilds.
const INDEX: &str = "-shm";

/// The database that `path` would be a journal of, by SQLite's and DuckDB's names.
pub fn database_of(path: &RelPath) -> Option<RelPath> {
    let name = path.name().as_bytes();
    let database =
        ["-wal", "-journal", ".wal", INDEX].iter().find_map(|end| name.strip_suffix(end.as_bytes()))?;
    RelPath::new(path.folder()?.join(OsStr::from_bytes(database)))
        .filter(|found| found.folder() == path.folder())
}

pub fn is_index(path: &RelPath) -> bool {
    path.as_bytes().ends_with(INDEX.as_bytes())
}

/// A program that only reads a database leaves empty journals, and an index.
pub fn holds_data(journal: &RelPath, meta: &Metadata) -> bool {
    meta.len() > 0 && !is_index(journal)
}
