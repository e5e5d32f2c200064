//! The daemon's own records: JSON documents and JSON lines, each with the format's version.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    data: T,
}

fn encode(data: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&Versioned { version: VERSION, data })?;
    line.push(b'\n');
    Ok(line)
}

fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> io::Result<T> {
    let unreadable = |why: String| io::Error::other(format!("{}: {why}", path.display()));
    let outer: Versioned<&serde_json::value::RawValue> =
        serde_json::from_slice(bytes).map_err(|error| unreadable(error.to_string()))?;
    if outer.version != VERSION {
        return Err(unreadable(format!("format version {} needs a newer portero", outer.version)));
    }
    serde_json::from_str(outer.data.get()).map_err(|error| unreadable(error.to_string()))
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if super::is_absent(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// Replaces the document at `path`, whole or not at all.
pub fn save(path: &Path, data: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, encode(data)?)?;
    fs::rename(draft, path)
}

pub fn load<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    read(path)?.map(|bytes| decode(path, &bytes)).transpose()
}

/// Adds a line, whole or not at all, after cutting off one that a crash tore.
pub fn append(path: &Path, data: &impl Serialize) -> io::Result<()> {
    let mut file = File::options().create(true).read(true).append(true).open(path)?;
    let mut end = file.metadata()?.len();
    let mut last = [b'\n'];
    if end > 0 && file.read_at(&mut last, end - 1)? == 1 && last != *b"\n" {
        end = memchr::memrchr(b'\n', &fs::read(path)?).map_or(0, |at| at as u64 + 1);
        file.set_len(end)?;
    }
    file.write_all(&encode(data)?).inspect_err(|_| drop(file.set_len(end)))
}

/// Every whole line.
pub fn lines<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
    let bytes = read(path)?.unwrap_or_default();
    let whole = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    whole.map(|line| decode(path, line)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_line_is_dropped_and_a_newer_version_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("lines");
        fs::write(&path, "{\"version\":1,\"data\":1}\n{\"vers").unwrap();
        assert_eq!(lines::<u8>(&path).unwrap(), [1]);
        append(&path, &2).unwrap();
        assert_eq!(lines::<u8>(&path).unwrap(), [1, 2]);
        fs::write(&path, "{\"version\":2,\"data\":{}}").unwrap();
        assert!(load::<u8>(&path).unwrap_err().to_string().contains("version 2"));
    }
}
