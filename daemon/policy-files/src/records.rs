//! The texts that the state folder keeps for each policy file: its last good one, and its trusted one.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// For a person who looks: the record's name is a hash of this.
    file: String,
    text: String,
}

pub(crate) struct Records(pub PathBuf);

impl Records {
    pub fn path_for(&self, file: &Path) -> PathBuf {
        self.0.join(format!("{}.json", &blake3::hash(file.as_os_str().as_encoded_bytes()).to_hex()[..32]))
    }

    /// A record that cannot be read counts as none, which trusts nothing and falls back on nothing.
    pub fn get(&self, file: &Path) -> Option<String> {
        let record: Record = serde_json::from_slice(&fs::read(self.path_for(file)).ok()?).ok()?;
        (record.version == VERSION).then_some(record.text)
    }

    pub fn set(&self, file: &Path, text: &str) -> io::Result<()> {
        if self.get(file).as_deref() == Some(text) {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        let record = Record { version: VERSION, file: file.display().to_string(), text: text.to_owned() };
        draft.write_all(&serde_json::to_vec(&record)?)?;
        draft.persist(self.path_for(file))?;
        Ok(())
    }

    /// Whether there was one.
    pub fn remove(&self, file: &Path) -> io::Result<bool> {
        match fs::remove_file(self.path_for(file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }
}
