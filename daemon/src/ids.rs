//! Numbers for requests and grants that are never used twice, even across a crash.

use std::io;
use std::path::PathBuf;

use crate::disk::stored;

const RESERVED_AT_ONCE: u64 = 100;

pub struct Counter {
    file: PathBuf,
    last: u64,
    /// What the file says: no higher number has been given out.
    reserved: u64,
}

impl Counter {
    pub fn open(file: PathBuf) -> io::Result<Self> {
        let last = stored::load(&file)?.unwrap_or(0);
        Ok(Self { file, last, reserved: last })
    }

    pub fn next(&mut self) -> io::Result<u64> {
        if self.last == self.reserved {
            stored::save(&self.file, &(self.last + RESERVED_AT_ONCE))?;
            self.reserved += RESERVED_AT_ONCE;
        }
        self.last += 1;
        Ok(self.last)
    }

    /// Gives back the reserve, so that the next daemon goes on without a gap.
    pub fn close(&mut self) -> io::Result<()> {
        self.reserved = self.last;
        stored::save(&self.file, &self.last)
    }
}

/// 128 random bits, in hexadecimal.
pub fn random() -> io::Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// The number in `r-41` or `g-7`.
pub fn number(id: &str) -> Option<u64> {
    id.split_once('-')?.1.parse().ok()
}
