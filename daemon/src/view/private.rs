//! A look at what a view keeps, from outside the sandbox.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use portero_policy::RelPath;
use portero_tree::disk::{self, Unlocked};
use portero_tree::{ChangeSet, Root, Scratch};

use super::kept::Kept;
use super::layer;
use crate::changes::{Classifier, Rules};

/// Its files stay while this lives. Commands made them: follow no link in there.
pub struct Private {
    _holder: Arc<Scratch>,
    pub dir: PathBuf,
    /// The kept paths. Outside them the view equals the workspace.
    pub tops: BTreeSet<RelPath>,
    /// `dir` lies over the workspace: what it neither has nor whites out shows through. If false, `dir`
    /// alone says what is beneath `tops`.
    pub is_layer: bool,
}

impl Private {
    /// `None` if nothing is kept.
    pub(super) fn new(holder: &Arc<Scratch>, dir: &Path, kept: &Kept, is_layer: bool) -> Option<Self> {
        let tops: BTreeSet<_> = kept.tops.keys().cloned().collect();
        (!tops.is_empty()).then(|| Self { _holder: holder.clone(), dir: dir.to_owned(), tops, is_layer })
    }

    pub fn holds(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.tops.contains(above))
    }

    /// Classes what is kept anew, under rules that may now let some of it land.
    pub fn classify(&self, rules: &Rules<'_>, unlocked: &mut Unlocked) -> io::Result<ChangeSet> {
        let mut classifier = Classifier::new(rules, &self.dir);
        if self.is_layer {
            layer::classify(&self.dir, &mut classifier, unlocked)?;
            return classifier.finish(|path| self.holds(path));
        }
        let copy = Root::open(&self.dir)?;
        let mut waiting: Vec<_> = self.tops.iter().cloned().collect();
        while let Some(path) = waiting.pop() {
            match disk::lstat(&self.dir.join(&path))? {
                Some(meta) if classifier.present(&path, &meta)? => {
                    classifier.remade(&path)?;
                    waiting.extend(copy.children(&path)?);
                }
                Some(_) => {}
                None => classifier.gone(&path)?,
            }
        }
        classifier.finish(|path| self.holds(path))
    }
}
