//! Changes that wait for the parent's decision. Nothing but that decision removes them.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::change::{Objection, Source, Step};
use crate::disk::{self, Trash, stored};
use crate::error::{Context, Error, Result};
use crate::{ids, words};

#[derive(Serialize, Deserialize)]
pub struct Held {
    pub id: String,
    pub grant: String,
    pub command: String,
    pub steps: Vec<Step>,
    /// Those that no approval lifts come first.
    pub objections: Vec<Objection>,
}

pub struct Holds {
    dir: PathBuf,
    trash: Trash,
}

impl Holds {
    pub fn open(dir: PathBuf, trash: &Trash) -> Result<Self> {
        disk::private_folder(&dir).cannot("make the folder for held changes")?;
        Ok(Self { dir, trash: trash.clone() })
    }

    /// The folder with the contents of a held request's files.
    pub fn blobs(&self, id: &str) -> PathBuf {
        self.dir.join(id).join("blobs")
    }

    /// Copies the new contents out of `source`.
    pub fn add(&self, held: &Held, source: Source<'_>) -> Result<()> {
        let stored = self.trash.folder().and_then(|draft| {
            for step in &held.steps {
                source.keep(&step.path, &step.new, &draft.join("blobs"))?;
            }
            stored::save(&draft.join("held.json"), held)?;
            fs::rename(&*draft, self.dir.join(&held.id))
        });
        stored.cannot("store the held changes")
    }

    pub fn get(&self, id: &str) -> Result<Held> {
        let file = ids::number(id)
            .filter(|number| id == format!("r-{number}"))
            .map(|_| self.dir.join(id).join("held.json"));
        let held =
            file.map(|file| stored::load(&file)).transpose().cannot("read the held changes")?.flatten();
        held.ok_or_else(|| {
            Error::usage(format!(
                "{} is no held request. `portero status` lists those that wait; a denied request has nothing to \
                 land, and its refusal names the `portero amend` that allows it.",
                words::excerpt(id)
            ))
        })
    }

    /// Oldest first.
    pub fn all(&self) -> Result<Vec<Held>> {
        let entries = fs::read_dir(&self.dir).cannot("list the held changes")?.flatten();
        let loaded =
            entries.filter_map(|entry| stored::load::<Held>(&entry.path().join("held.json")).transpose());
        let mut all = loaded.collect::<Result<Vec<_>, _>>().cannot("read the held changes")?;
        all.sort_by_key(|held| ids::number(&held.id));
        Ok(all)
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        self.trash.discard(&self.dir.join(id)).cannot("drop the held changes")
    }
}
