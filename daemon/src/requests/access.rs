//! What a grant may read and write without running a command.

use std::path::{Path, PathBuf};

use portero_policy::{Next, RelPath, SecretName, visible};
use portero_tree::resolve;

use super::context::RequestContext;
use super::refusal::Denial;
use crate::git::is_metadata_name;

/// A file or folder that a grant may read.
pub struct Readable {
    /// Without links.
    pub real: PathBuf,
    /// `None` for a skill outside the workspace.
    pub inside: Option<RelPath>,
    /// It is the feature document, and this role reads it only up to `## Log`.
    pub stops_at_log: bool,
}

fn shown(path: &Path) -> String {
    visible(&path.to_string_lossy())
}

impl RequestContext<'_> {
    /// `path` is taken from the caller's folder.
    pub fn may_read(&self, path: &Path) -> Result<Readable, Denial> {
        let named = self.cwd.join(path);
        let real = resolve(&named).path;
        let inside = RelPath::within(self.root(), &real);
        let by_name =
            inside.clone().unwrap_or_else(|| RelPath::default().child(real.file_name().unwrap_or_default()));
        let is_secret = RelPath::within(self.root(), &named)
            .is_some_and(|named| self.snapshot.secrets.hides(&named))
            || inside.as_ref().is_some_and(|inside| self.snapshot.secrets.hides(inside))
            || self.snapshot.secrets.outside().contains(&real)
            || real.is_file() && crate::workspace::is_secret_file(&self.policy, &by_name, &real)
            || !real.exists() && self.policy.secret_name(&by_name) == SecretName::Yes;
        if inside.as_ref().is_some_and(|inside| self.snapshot.secrets.sanitized(inside).is_some()) {
            let what = format!(
                "{} holds a credential; `portero read` and shell commands show it without that",
                shown(path)
            );
            return Err(Denial::blocked("secret", what));
        }
        if is_secret {
            return Err(Denial::blocked("secret", format!("{} is a secret", shown(path))));
        }
        let is_gits = match &inside {
            Some(inside) => inside.iter().any(is_metadata_name) || self.snapshot.secrets.is_git_store(inside),
            None => real.iter().any(is_metadata_name),
        };
        if is_gits {
            return Err(Denial::blocked(
                "protected",
                format!("{} is one of git's own files, which may hold credentials", shown(path)),
            ));
        }
        if inside.is_none() && self.compiled.skills(&self.policy, self.root()).around(&named, &real).is_none()
        {
            return Err(Denial::blocked(
                "workspace",
                format!("{} is outside the workspace and your skills", shown(path)),
            ));
        }
        let stops_at_log =
            !self.role.reads_log && inside.is_some() && inside == self.compiled.authority().doc;
        Ok(Readable { real, inside, stops_at_log })
    }

    /// The file that a runtime's own edit tool would write to. `path` is taken from the caller's directory.
    pub fn write_target(&self, path: &Path) -> Result<RelPath, Denial> {
        let named = self.cwd.join(path);
        let Some(inside) = RelPath::within(self.root(), &resolve(&named).path) else {
            if named.starts_with("/tmp") {
                let what = format!(
                    "{} is outside the workspace; the shell can write to a /tmp of your own",
                    shown(path)
                );
                return Err(Denial::blocked("workspace", what));
            }
            let what = format!("{} is outside the workspace", shown(path));
            return Err(Denial::new("workspace", what, Next::AskParent));
        };
        // A symlink may give a harmless file a protected name.
        let by_name = RelPath::within(self.root(), &named).filter(|named| *named != inside);
        by_name
            .and_then(|named| self.rules().object_to_name(&named))
            .map_or(Ok(inside), |objection| Err(objection.into()))
    }
}
