//! Drafts and checks a grant's handoff from its history.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::{Arc, Mutex};

use portero_policy::delegation::doc;
use portero_policy::delegation::handoff::{self, Facts, Finding, Severity};
use portero_policy::{HandoffKind, RelPath, Surface};
use portero_protocol::Done;
use portero_tree::lock;
use serde_json::json;

use super::edits;
use super::tools::{ReadScope, glob};
use crate::error::{Context, Error, Result};
use crate::gate::Gate;
use crate::grant::Grant;
use crate::requests::context::RequestContext;
use portero_tree::disk;

/// How many shortened paths in one handoff are worth a walk through the workspace.
const MAX_SEARCHES: usize = 20;

/// Checks `text`, or drafts the handoff if there is none.
pub fn serve(gate: &Gate, grant: Arc<Grant>, text: Option<&str>) -> Result<Done> {
    if !grant.is_lasting() {
        return Err(Error::usage(format!("the grant {} was closed, and its history with it", grant.id)));
    }
    edits::settle_finished(gate, &grant)?;
    let mut context = RequestContext::for_parent(gate, grant, Vec::new())?;
    let Some(text) = text else {
        return Ok(Done { text: with_facts(&context, handoff::draft)?, ..context.done(0, None) });
    };
    let findings = with_facts(&context, |facts| handoff::check(facts, text))?;
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let mut lines: Vec<_> = findings.iter().map(Finding::to_string).collect();
    lines.push(match errors {
        0 => format!("The record of {} supports this handoff.\n", context.grant.id),
        _ => format!("The record of {} does not support this handoff.\n", context.grant.id),
    });
    let data = json!({ "grant": context.grant.id, "supported": errors == 0, "findings": findings });
    Ok(Done { text: lines.join("\n"), data, ..context.done(u8::from(errors > 0), None) })
}

fn with_facts<T>(context: &RequestContext, ask: impl FnOnce(&Facts) -> T) -> Result<T> {
    let (grant, authority) = (&context.grant, context.compiled.authority());
    let mut specs = authority.specs.clone();
    if let Some(path) =
        authority.doc.as_ref().filter(|_| specs.is_empty() && context.role.handoff == HandoffKind::Verifier)
    {
        // The real document, which no probe can have edited.
        let text = disk::read_small(&context.root().join(path))
            .map(|text| String::from_utf8_lossy(&text).into_owned());
        specs = doc::specs(
            &text.ok_or_else(|| Error::failed(format!("cannot read the feature document {path}")))?,
        );
    }
    let others_last = context
        .gate
        .store
        .last_operation_beside(&context.compiled.record)
        .cannot("read the operation log")?;
    let differing = grant.edits()?;
    let cited = Cited::new(context)?;
    Ok(ask(&Facts {
        grant: &grant.id.to_string(),
        kind: context.role.handoff,
        authority,
        history: &grant.history()?,
        specs: &specs,
        others_last_edit: others_last.map(|(other, at)| (other.to_string(), at)),
        corrections: context.policy.settings().limits.corrections,
        is_test_file: &|path| context.policy.is_test_file(path),
        is_restored: &|path| !differing.contains_key(path),
        lines_of: &|path| cited.lines_of(path),
    }))
}

/// The files that a handoff cites.
struct Cited {
    /// The grant's view and, since a probe may have cut a file that was read before, the workspace's own files.
    scopes: Vec<ReadScope>,
    /// `b.py` may stand for `src/b.py`.
    takes_endings: bool,
    known: RefCell<HashMap<String, Option<usize>>>,
    searches: Cell<usize>,
}

impl Cited {
    fn new(context: &RequestContext) -> Result<Self> {
        let mut scopes = vec![ReadScope::of(context)?];
        if scopes[0].private.is_some() {
            scopes.push(ReadScope::of(context)?);
            scopes[1].private = None;
        }
        let takes_endings = context.role.handoff != HandoffKind::Worker;
        Ok(Self { scopes, takes_endings, known: RefCell::default(), searches: 0.into() })
    }

    fn lines_of(&self, name: &str) -> Option<usize> {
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
