//! Ends the landings that a crash cut off.

use std::path::PathBuf;

use portero_policy::decode;
use portero_store::{Phase, Store, Unfinished};
use portero_tree::{Root, disk};

use super::landing::Landing;
use super::slots::path_in;

/// One that cannot be mended is reported, and stops neither the others nor the daemon.
pub fn recover(store: &Store) -> portero_store::Result<()> {
    for Unfinished { key, phase, journal, changes } in store.unfinished_landings()? {
        let workspace = PathBuf::from(decode(&journal.grant.workspace));
        let root = match Root::open(&workspace) {
            Ok(root) => root,
            Err(error) => {
                let reason = format!(
                    "a landing in {} cannot be mended, and is set aside: {error}",
                    workspace.display()
                );
                store.report_damage(Some(&journal.grant.workspace), reason);
                store.end_landing(key)?;
                continue;
            }
        };
        let landing = Landing { store, root: &root, key, journal, changes: changes.into() };
        let moves = landing.journal.moves.len();
        let missing = landing.stages().find(|stage| phase == Phase::Publishing && !stage.exists());
        if let Some(stage) = missing {
            let reason = format!(
                "a landing that a crash interrupted cannot be taken back, because {} is gone. If the workspace was moved, \
                 it is half landed where it is now, and the replaced files are in that directory there",
                stage.display()
            );
            store.report_damage(Some(&landing.journal.grant.workspace), reason);
            landing.take_back(moves);
            continue;
        }
        let outcome = if phase == Phase::Committed { "finished" } else { "taken back" };
        let entry = landing.entry(&format!("a landing that a crash interrupted was {outcome}"));
        match phase {
            Phase::Staging => landing.take_back(0),
            _ if store_displaced(&landing)
                .inspect_err(|error| tracing::warn!("a landing waits for the next start: {error}"))
                .is_err() =>
            {
                continue;
            }
            Phase::Publishing => landing.take_back(moves),
            Phase::Committed => landing.finish(),
        };
        store.record(&entry).unwrap_or_else(|error| tracing::warn!("cannot record a recovery: {error}"));
    }
    Ok(())
}

/// Makes sure that the store has what the slots hold, which a migrated or salvaged one may not.
fn store_displaced(landing: &Landing<'_>) -> portero_store::Result<()> {
    let mut writer = landing.store.content_writer();
    for (index, step) in landing.journal.moves.iter().enumerate() {
        let (slots, tree) = (landing.slots(index), landing.tree(step));
        for (change, hash) in tree.iter().filter_map(|change| Some((change, change.old.content()?))) {
            if landing.store.content_size(hash)?.is_none()
                && let Ok(file) = disk::open_regular(&path_in(slots.displaced(), tree, change))
            {
                writer.keep(hash, file)?;
            }
        }
    }
    writer.flush_files().and_then(|()| landing.store.flush())
}
