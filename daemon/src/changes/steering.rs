//! Files that run, or steer an agent, outside the gate.

use portero_policy::RelPath;
use portero_tree::{Node, Objection, Rule};

use super::Rules;
use crate::workspace::carries;

pub struct Steering<'a> {
    rules: &'a Rules<'a>,
    /// Where git takes its hooks and its configuration from.
    live: Vec<RelPath>,
}

impl<'a> Steering<'a> {
    pub fn new(rules: &'a Rules<'a>) -> Self {
        let (root, cache) = (&rules.workspace.root, &rules.workspace.git_cache);
        let tops = rules.snapshot.secrets.git_tops().filter_map(RelPath::folder).filter(|top| !top.is_root());
        let nested = tops.filter_map(|top| cache.repository(&root.join(top)));
        let mut live = Vec::new();
        for repository in cache.repository_around(root, rules.git).into_iter().chain(nested) {
            let Ok(config) = cache.config(&repository, rules.git) else { continue };
            live.extend(
                config
                    .live
                    .iter()
                    .filter_map(|path| RelPath::within(root, path))
                    .filter(|path| !path.is_root()),
            );
        }
        Self { rules, live }
    }

    fn is_steering(&self, path: &RelPath) -> bool {
        let Rules { policy, snapshot, workspace, .. } = self.rules;
        policy.is_steering(path)
            || self.live.iter().any(|live| path.starts_with(live))
            || snapshot.secrets.linked_names(&workspace.root, path).any(|name| policy.is_steering(&name))
    }

    /// `new` is what the path would become, if that is known.
    pub fn object_to(&self, path: &RelPath, new: Option<&Node>) -> Option<Objection> {
        let steers = match new {
            Some(Node::Dir { .. }) => false,
            Some(Node::Symlink { .. }) => {
                carries(path, |name| self.is_steering(name))
                    || self.live.iter().any(|live| live.starts_with(path))
            }
            _ => self.is_steering(path),
        };
        let is_named = || {
            let literals =
                [self.rules.surface, self.rules.outputs].map(|surface| surface.literals_covering(path));
            literals.iter().flatten().any(|literal| self.is_steering(literal))
        };
        let reason = "runs, or steers an agent, outside the gate, and your surface does not name it without a wildcard";
        (steers && !is_named()).then(|| Objection::new(Rule::Steering, path, reason))
    }
}
