//! Drafts and checks a grant's handoff from its history.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::{Arc, Mutex};

use portero_policy::delegation::doc;
use portero_policy::delegation::handoff::{self, Facts, Finding, Severity};
use portero_policy::{HandoffKind, RelPath, Surface};
use portero_protocol::Done;
use serde_json::json;

use crate::call::Call;
use crate::error::{Error, Result, lock};
use crate::gate::Gate;
use crate::grant::{Grant, State};
use crate::tools::{Sight, glob};
use crate::workspace::git;

/// How many shortened paths in one handoff are worth a walk through the workspace.
const MAX_SEARCHES: usize = 20;

/// Checks `text`, or drafts the handoff if there is none.
pub fn serve(gate: &Gate, grant: Arc<Grant>, text: Option<&str>) -> Result<Done> {
    if grant.state() == State::Closed {
        return Err(Error::usage(format!("the grant {} was closed, and its history with it", grant.id)));
    }
    gate.settle_edits(&grant, false)?;
    let mut call = gate.look(grant, Vec::new())?;
    let Some(text) = text else {
        return Ok(Done { text: with_facts(&call, handoff::draft)?, ..call.done(0, None) });
    };
    let findings = with_facts(&call, |facts| handoff::check(facts, text))?;
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let mut lines: Vec<_> = findings.iter().map(Finding::to_string).collect();
    lines.push(match errors {
        0 => format!("The record of {} supports this handoff.\n", call.grant.id),
        _ => format!("The record of {} does not support this handoff.\n", call.grant.id),
    });
    let data = json!({ "grant": call.grant.id, "supported": errors == 0, "findings": findings });
    Ok(Done { text: lines.join("\n"), data, ..call.done(u8::from(errors > 0), None) })
}

fn with_facts<T>(call: &Call, ask: impl FnOnce(&Facts) -> T) -> Result<T> {
    let (grant, authority) = (&call.grant, call.terms.authority());
    let mut specs = authority.specs.clone();
    if let Some(path) =
        authority.doc.as_ref().filter(|_| specs.is_empty() && call.role.handoff == HandoffKind::Verifier)
    {
        // The real document, which no probe can have edited.
        let text = git::text_of(&call.root().join(path));
        specs = doc::specs(
            &text.ok_or_else(|| Error::failed(format!("cannot read the feature document {path}")))?,
        );
    }
    let grants = call.gate.grants.all();
    // Grants remember their edits across a restart; the workspace also knows those of grants that are gone.
    let neighbours = grants.iter().filter(|other| other.workspace.root == grant.workspace.root);
    let edits = neighbours.filter_map(|other| Some((other.id.clone(), other.last_edit()?)));
    let edits = edits.chain(lock(&grant.workspace.landers).clone());
    let differing: Vec<_> = grant.landed()?.steps.into_iter().map(|step| step.path).collect();
    let cited = Cited::new(call)?;
    Ok(ask(&Facts {
        grant: &grant.id,
        kind: call.role.handoff,
        authority,
        history: &grant.history()?,
        specs: &specs,
        others_last_edit: edits.filter(|edit| edit.0 != grant.id).max_by_key(|edit| edit.1),
        corrections: call.policy.settings().limits.corrections,
        is_test_file: &|path| call.policy.is_test_file(path),
        is_restored: &|path| differing.binary_search(path).is_err(),
        lines_of: &|path| cited.lines_of(path),
    }))
}

/// The files that a handoff cites.
struct Cited {
    /// The grant's view and, since a probe may have cut a file that was read before, the workspace's own files.
    sights: Vec<Sight>,
    /// `b.py` may stand for `src/b.py`.
    takes_endings: bool,
    known: RefCell<HashMap<String, Option<usize>>>,
    searches: std::cell::Cell<usize>,
}

impl Cited {
    fn new(call: &Call) -> Result<Self> {
        let mut sights = vec![Sight::of(call)?];
        if sights[0].private.is_some() {
            sights.push(Sight::of(call)?);
            sights[1].private = None;
        }
        let takes_endings = call.role.handoff != HandoffKind::Worker;
        Ok(Self { sights, takes_endings, known: RefCell::default(), searches: 0.into() })
    }

    fn lines_of(&self, name: &str) -> Option<usize> {
        let mut known = self.known.borrow_mut();
        *known.entry(name.to_owned()).or_insert_with(|| {
            let own = self.count(Path::new(name));
            own.or_else(|| self.ending_in(name)?.iter().filter_map(|path| self.count(path)).max())
        })
    }

    fn count(&self, path: &Path) -> Option<usize> {
        let count = |sight: &Sight| {
            let path = path
                .strip_prefix("~")
                .map_or_else(|_| sight.workspace.root.join(path), |rest| sight.home.join(rest));
            let mut reader = BufReader::new(io::Read::take(sight.open(&path).ok()?.reader(), 256 << 20));
            Some(std::iter::from_fn(|| reader.skip_until(b'\n').ok().filter(|&length| length > 0)).count())
        };
        self.sights.iter().filter_map(count).max()
    }

    fn ending_in(&self, name: &str) -> Option<Vec<RelPath>> {
        let ending =
            RelPath::new(name).filter(|_| self.takes_endings && name.contains('.') && !name.contains(' '))?;
        if self.searches.replace(self.searches.get() + 1) >= MAX_SEARCHES {
            return None;
        }
        let (sight, found) = (&self.sights[0], Mutex::new(Vec::new()));
        let glob = Surface::new(&[format!("**/{}", Surface::literal(&ending))]).ok()?;
        let keep = |path: &RelPath| {
            let mut found = lock(&found);
            found.push(path.clone());
            found.len() < 1000
        };
        glob::each(sight, &sight.find(&sight.workspace.root).ok()?, &glob, &keep).ok()?;
        found.into_inner().ok()
    }
}
