//! The files that a handoff cites.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::Mutex;

use portero_policy::{HandoffKind, RelPath, Surface};
use portero_tree::lock;

use crate::error::Result;
use crate::requests::context::RequestContext;
use crate::requests::tools::{ReadScope, glob};

/// How many shortened paths in one handoff are worth a walk through the workspace.
const MAX_SEARCHES: usize = 20;

pub struct Cited {
    /// The grant's view and, since a probe may have cut a file that was read before, the workspace's own files.
    scopes: Vec<ReadScope>,
    /// `b.py` may stand for `src/b.py`.
    takes_endings: bool,
    known: RefCell<HashMap<String, Option<usize>>>,
    searches: Cell<usize>,
}

impl Cited {
    pub fn new(context: &RequestContext) -> Result<Self> {
        let mut scopes = vec![ReadScope::of(context)?];
        if scopes[0].private.is_some() {
            scopes.push(ReadScope::of(context)?);
            scopes[1].private = None;
        }
        let takes_endings = context.role.handoff != HandoffKind::Worker;
        Ok(Self { scopes, takes_endings, known: RefCell::default(), searches: 0.into() })
    }

    pub fn lines_of(&self, name: &str) -> Option<usize> {
        let mut known = self.known.borrow_mut();
        *known.entry(name.to_owned()).or_insert_with(|| {
            let own = self.count(Path::new(name));
            own.or_else(|| self.ending_in(name)?.iter().filter_map(|path| self.count(path)).max())
        })
    }

    fn count(&self, path: &Path) -> Option<usize> {
        let count = |scope: &ReadScope| {
            let path = path
                .strip_prefix("~")
                .map_or_else(|_| scope.workspace.root.join(path), |rest| scope.git.home.join(rest));
            let mut reader = BufReader::new(io::Read::take(scope.open(&path).ok()?.reader(), 256 << 20));
            Some(std::iter::from_fn(|| reader.skip_until(b'\n').ok().filter(|&length| length > 0)).count())
        };
        self.scopes.iter().filter_map(count).max()
    }

    fn ending_in(&self, name: &str) -> Option<Vec<RelPath>> {
        let ending =
            RelPath::new(name).filter(|_| self.takes_endings && name.contains('.') && !name.contains(' '))?;
        if self.searches.replace(self.searches.get() + 1) >= MAX_SEARCHES {
            return None;
        }
        let (scope, found) = (&self.scopes[0], Mutex::new(Vec::new()));
        let glob = Surface::new(&[format!("**/{}", Surface::literal(&ending))]).ok()?;
        let keep = |path: &RelPath| {
            let mut found = lock(&found);
            found.push(path.clone());
            found.len() < 1000
        };
        glob::each(scope, &scope.find(&scope.workspace.root).ok()?, &glob, &keep).ok()?;
        found.into_inner().ok()
    }
}
