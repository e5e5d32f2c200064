//! What a grant may read and write without running a command.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use portero_policy::{Next, RelPath, SecretName, visible};

use super::{Call, Denial};
use crate::change::Objection;
use crate::error::Result;

/// A file or folder that a grant may read.
pub struct Readable {
    /// Without links.
    pub real: PathBuf,
    /// `None` for a skill outside the workspace.
    pub inside: Option<RelPath>,
    /// It is the feature document, and this role reads it only up to `## Log`.
    pub stops_at_log: bool,
}

/// Where `path` leads, also if its end does not exist.
fn resolve(path: &Path) -> PathBuf {
    let mut rest: Vec<OsString> = path.iter().rev().map(Into::into).collect();
    let (mut at, mut hops) = (PathBuf::new(), 0);
    while let Some(name) = rest.pop() {
        match Path::new(&name).components().next() {
            Some(Component::ParentDir) => drop(at.pop()),
            Some(Component::CurDir) | None => {}
            _ => at.push(name),
        }
        if let (Ok(target), ..40) = (at.read_link(), hops) {
            hops += 1;
            at.pop();
            rest.extend(target.iter().rev().map(Into::into));
        }
    }
    at
}

fn shown(path: &Path) -> String {
    visible(&path.to_string_lossy())
}

impl Call<'_> {
    /// `path` is taken from the caller's folder.
    pub fn may_read(&self, path: &Path) -> Result<Readable, Denial> {
        let named = self.cwd.join(path);
        let real = resolve(&named);
        let inside = RelPath::within(self.root(), &real);
        let by_name =
            inside.clone().unwrap_or_else(|| RelPath::default().child(real.file_name().unwrap_or_default()));
        let is_secret = RelPath::within(self.root(), &named)
            .is_some_and(|named| self.now.secrets.hides(&named))
            || inside.as_ref().is_some_and(|inside| self.now.secrets.hides(inside))
            || self.now.secrets.outside().contains(&real)
            || real.is_file() && crate::workspace::is_secret_file(&self.policy, &by_name, &real)
            || !real.exists() && self.policy.secret_name(&by_name) == SecretName::Yes;
        if is_secret {
            return Err(Denial::blocked("secret", format!("{} is a secret", shown(path))));
        }
        if inside.as_ref().is_some_and(|inside| inside.iter().any(|name| name == ".git")) {
            return Err(Denial::blocked(
                "protected",
                format!("{} is one of git's own files, which may hold credentials", shown(path)),
            ));
        }
        if inside.is_none() && !self.terms.skill_paths().iter().any(|skill| real.starts_with(skill)) {
            return Err(Denial::blocked(
                "workspace",
                format!("{} is outside the workspace and your skills", shown(path)),
            ));
        }
        let stops_at_log = !self.role.reads_log && inside.is_some() && inside == self.terms.authority().doc;
        Ok(Readable { real, inside, stops_at_log })
    }

    /// For a runtime's own edit tools, which write to the real file. `path` is taken from the caller's folder.
    pub fn may_write(&self, path: &Path) -> Result<Result<RelPath, Denial>> {
        let (named, rules) = (self.cwd.join(path), self.rules());
        let Some(inside) = RelPath::within(self.root(), &resolve(&named)) else {
            let what = format!("{} is outside the workspace", shown(path));
            return Ok(Err(Denial { rule: "workspace".into(), what, next: Next::AskParent }));
        };
        let by_name = RelPath::within(self.root(), &named).and_then(|named| rules.object_to_write(&named));
        let objection = by_name
            .filter(|objection| objection.rule == "protected")
            .or_else(|| rules.object_to_write(&inside));
        let objection = match objection {
            None => self.object_to_direct_write(&inside)?,
            some => some,
        };
        Ok(objection.map_or(Ok(inside), |objection| Err(objection.into())))
    }

    fn object_to_direct_write(&self, path: &RelPath) -> Result<Option<Objection>> {
        use std::os::unix::fs::MetadataExt;
        if self.root().join(path).symlink_metadata().is_ok_and(|meta| meta.is_file() && meta.nlink() > 1) {
            return Ok(Some(Objection::new(
                "link",
                path,
                "has other names, which would change too; edit it with a shell command",
            )));
        }
        if !crate::change::would_land(&self.rules(), path) {
            return Ok(Some(Objection::new(
                "surface",
                path,
                "is ignored by git, and your surface does not name it",
            )));
        }
        self.spent_objection(path)
    }

    /// Stands against any edit once a check's corrections are spent.
    pub fn spent_objection(&self, path: &RelPath) -> Result<Option<Objection>> {
        Ok(self.spent_check()?.map(|check| {
            let reason = format!(
                "cannot be edited: `{}` still fails, and its corrections are spent",
                crate::words::excerpt(&check)
            );
            Objection::new("corrections", path, reason)
        }))
    }
}
