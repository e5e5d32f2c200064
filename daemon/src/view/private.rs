//! A look at what a view keeps, from outside the sandbox.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use portero_policy::{RelPath, Tier};

use super::layer;
use crate::change::{Root, Rules, Sorted, Sorter};
use crate::disk::{self, Scratch, Unlocked};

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
    pub(super) fn new(holder: Arc<Scratch>, dir: PathBuf, tops: BTreeSet<RelPath>, tier: Tier) -> Self {
        Self { _holder: holder, dir, tops, is_layer: tier == Tier::Overlay }
    }

    pub fn holds(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.tops.contains(above))
    }

    /// Sorts what is kept anew, under rules that may now let some of it land.
    pub fn sort(&self, rules: &Rules<'_>, unlocked: &mut Unlocked) -> io::Result<Sorted> {
        let mut sorter = Sorter::new(rules, &self.dir)?;
        if self.is_layer {
            layer::sort(&self.dir, &mut sorter, unlocked)?;
            return sorter.finish(|path| self.holds(path));
        }
        let copy = Root::open(&self.dir)?;
        let mut waiting: Vec<_> = self.tops.iter().cloned().collect();
        while let Some(path) = waiting.pop() {
            match disk::lstat(&self.dir.join(&path))? {
                Some(meta) if sorter.present(&path, &meta)? => {
                    sorter.remade(&path)?;
                    waiting.extend(copy.children(&path)?);
                }
                Some(_) => {}
                None => sorter.gone(&path)?,
            }
        }
        sorter.finish(|path| self.holds(path))
    }
}
