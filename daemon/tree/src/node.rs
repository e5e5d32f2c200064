//! What is at one path.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use portero_policy::encode;
use serde::{Deserialize, Serialize};

use crate::{ContentId, disk};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Node {
    Absent,
    #[serde(rename = "folder")]
    Dir {
        mode: u32,
    },
    File {
        mode: u32,
        hash: ContentId,
    },
    #[serde(rename = "link")]
    Symlink {
        target: String,
    },
    /// A pipe, a socket or a device.
    Special,
}

impl Node {
    pub fn read(path: &Path, meta: &Metadata) -> io::Result<Self> {
        let mode = disk::mode_of(meta);
        Ok(if meta.is_dir() {
            Self::Dir { mode }
        } else if meta.is_file() {
            Self::File { mode, hash: ContentId::of_reader(disk::open_regular(path)?)? }
        } else if meta.is_symlink() {
            Self::Symlink { target: encode(fs::read_link(path)?.as_os_str()) }
        } else {
            Self::Special
        })
    }

    pub fn is_dir(&self) -> bool {
        matches!(self, Self::Dir { .. })
    }

    pub fn exists(&self) -> bool {
        *self != Self::Absent
    }

    /// `None` unless it is a regular file.
    pub fn content(&self) -> Option<ContentId> {
        match self {
            Self::File { hash, .. } => Some(*hash),
            _ => None,
        }
    }
}
