//! Tells which of an operation's new files are files that it deleted, under another name.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use portero_policy::RelPath;
use portero_tree::{ContentId, Node, PathChange};

/// What stays the same when a file is renamed. A directory has nothing of the kind.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Substance<'a> {
    File(ContentId),
    Symlink(&'a str),
}

pub(super) fn substance(node: &Node) -> Option<Substance<'_>> {
    match node {
        Node::Symlink { target } => Some(Substance::Symlink(target)),
        _ => node.content().map(Substance::File),
    }
}

type Files<'a> = BTreeMap<&'a RelPath, &'a Node>;

struct Pairing<'a> {
    gone: Files<'a>,
    come: Files<'a>,
    old_names: HashMap<&'a RelPath, &'a RelPath>,
}

/// The old name of each file among `changes` that seems to be one of `deleted`. A file may have been edited on the
/// way, so the evidence goes from the strongest to the weakest.
pub(super) fn old_names<'a>(
    deleted: impl Iterator<Item = &'a PathChange>,
    changes: &'a [PathChange],
) -> HashMap<&'a RelPath, &'a RelPath> {
    let is_file = |(_, node): &(&RelPath, &Node)| substance(node).is_some();
    let gone: Files = deleted.map(|change| (&change.path, &change.old)).filter(is_file).collect();
    if gone.is_empty() {
        return HashMap::new();
    }
    let come = changes.iter().map(|change| (&change.path, &change.new)).filter(is_file).collect();
    let mut pairing = Pairing { gone, come, old_names: HashMap::new() };
    pairing.pair_by(|_, node| substance(node), |gone, come| gone == 1 && come == 1);
    pairing.follow_directories();
    pairing.pair_by(|path, node| (path.name(), substance(node)), |_, _| true);
    pairing.pair_by(|_, node| substance(node), |_, _| true);
    for edited in changes.iter().filter(|change| change.old.exists()) {
        pairing.come.remove(&edited.path);
    }
    pairing.pair_by(|path, _| path.name(), |_, _| true);
    pairing.pair_by(|path, _| path.file_stem(), |_, _| true);
    pairing.pair_by(|path, _| path.extension(), |gone, come| gone == come);
    pairing.old_names
}

impl<'a> Pairing<'a> {
    /// Pairs files with an equal key, in order, where `is_sure` accepts how many have it on each side.
    fn pair_by<K: Hash + Eq>(
        &mut self,
        key: fn(&'a RelPath, &'a Node) -> K,
        is_sure: fn(usize, usize) -> bool,
    ) {
        let mut groups = HashMap::<K, [Vec<&RelPath>; 2]>::new();
        for (side, files) in [&self.gone, &self.come].into_iter().enumerate() {
            files.iter().for_each(|(path, node)| groups.entry(key(path, node)).or_default()[side].push(path));
        }
        for [gone, come] in groups.into_values().filter(|[gone, come]| is_sure(gone.len(), come.len())) {
            gone.into_iter().zip(come).for_each(|(old, new)| self.pair(old, new));
        }
    }

    /// Where one file has moved to another directory, its namesakes there have come with it.
    fn follow_directories(&mut self) {
        let pairs: BTreeMap<_, _> = self.old_names.iter().collect();
        let dirs: HashMap<_, _> =
            pairs.iter().map(|(new, old)| (new.folder(), old.folder().unwrap_or_default())).collect();
        for new in self.come.keys().copied().collect::<Vec<_>>() {
            let old = dirs.get(&new.folder()).and_then(|dir| self.gone.get_key_value(&dir.child(new.name())));
            if let Some((old, _)) = old {
                self.pair(old, new);
            }
        }
    }

    fn pair(&mut self, old: &'a RelPath, new: &'a RelPath) {
        self.gone.remove(old);
        self.come.remove(new);
        self.old_names.insert(new, old);
    }
}
