//! What one grant may change, path by path.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use portero_policy::{Authority, Policy, RelPath, Role, SecretName, Surface, Writes, decode};
use portero_store::GrantId;
use portero_tree::{Node, Objection, PathChange, Rule, change_at, is_staging_name, resolve_with};

use crate::git::{self, Ignores};
use crate::workspace::{Workspace, WorkspaceSnapshot, carries, is_secret_file};

/// All that decides about one grant's changes at one moment.
pub struct Rules<'a> {
    pub workspace: &'a Workspace,
    pub snapshot: &'a WorkspaceSnapshot,
    pub policy: &'a Policy,
    pub role: &'a Role,
    pub authority: &'a Authority,
    pub surface: &'a Surface,
    pub outputs: &'a Surface,
    pub deletions: &'a Surface,
    /// If the grant has the whole workspace: the surfaces of the other open grants, which it has not.
    pub all_but: Option<Vec<(GrantId, Arc<Surface>)>>,
    pub git: &'a git::Environment,
    /// The dotenv files that the command's text copies from an example.
    pub made_dotenvs: &'a [RelPath],
}

impl<'a> Rules<'a> {
    pub fn ignores(&self) -> Ignores<'a> {
        self.workspace.ignores(self.policy, self.git)
    }

    /// Whether anything of this role's ever lands.
    pub fn lands(&self) -> bool {
        self.role.writes == Writes::Surface
    }

    /// `content` is the file that is, or would be, at `path`. Without it, only a known secret counts.
    pub fn is_secret(&self, path: &RelPath, content: Option<&Path>) -> bool {
        self.snapshot.secrets.hides(path)
            || content.is_some_and(|file| is_secret_file(self.policy, path, file))
    }

    /// `content` is as for [`Self::is_secret`].
    pub fn is_protected(&self, path: &RelPath, content: Option<&Path>) -> bool {
        self.policy.is_protected(path)
            || self.is_secret(path, content)
            || self.authority.doc.as_ref() == Some(path)
            || path.iter().any(is_staging_name)
            || self
                .snapshot
                .secrets
                .linked_names(&self.workspace.root, path)
                .any(|name| self.policy.is_protected(&name))
    }

    /// Stands against any file of this name, whatever its content.
    pub fn object_to_name(&self, path: &RelPath) -> Option<Objection> {
        (self.is_protected(path, None) || self.policy.secret_name(path) == SecretName::Yes)
            .then(|| protected(path))
    }

    /// `is_container` says that `path` is a directory which comes or goes with what is in it.
    pub fn object_to_place(&self, path: &RelPath, is_container: bool) -> Option<Objection> {
        let fits =
            |surface: &Surface| surface.covers(path) || is_container && surface.may_cover_beneath(path);
        if !self.lands() {
            let reason = format!("would change, and the role {} changes nothing", self.authority.role);
            Some(Objection::new(Rule::Role, path, reason))
        } else if fits(self.surface) || fits(self.outputs) {
            None
        } else if let Some(others) = &self.all_but {
            let (other, _) = others.iter().find(|(_, surface)| surface.covers(path))?;
            Some(Objection::new(
                Rule::Surface,
                path,
                format!("is in the surface of {other}, which is at work there"),
            ))
        } else {
            Some(Objection::new(Rule::Surface, path, "is outside your surface"))
        }
    }

    /// Whether `path` is an ignored journal of a database among `all`, whose verdict then stands for both.
    pub(super) fn follows_database(&self, path: &RelPath, all: &[PathChange]) -> bool {
        let database = super::journals::database_of(path).and_then(|database| change_at(all, &database));
        database.is_some_and(|database| !database.old.is_dir() && !database.new.is_dir())
            && self.ignores().is_ignored_and_untracked(path, false)
    }

    /// Judges `change`, one of `all`, whose files are in `tree`. Whether it may delete is decided apart.
    pub(super) fn object_to(
        &self,
        change: &PathChange,
        all: &[PathChange],
        tree: &Path,
    ) -> Option<Objection> {
        let path = &change.path;
        let object = |rule, reason: &str| Some(Objection::new(rule, path, reason));
        let content = change.new.content().map(|_| tree.join(path));
        let is_telling_link = matches!(change.new, Node::Symlink { .. })
            && (carries(path, |name| self.policy.is_protected(name))
                || self.policy.secret_name(path) == SecretName::Yes);
        if is_telling_link || self.is_protected(path, content.as_deref()) {
            return Some(protected(path));
        }
        if change.new == Node::Special || change.old == Node::Special {
            return object(Rule::Special, "is a pipe, a socket or a device");
        }
        match &change.new {
            _ if !self.lands() => self.object_to_place(path, false),
            Node::File { mode, .. } if mode & 0o6000 != 0 => {
                object(Rule::Setuid, "would be setuid or setgid")
            }
            Node::Symlink { target } if turns_back(Path::new(&decode(target))) => object(
                Rule::Link,
                "is a link with `..` after a name, which a later link could lead elsewhere",
            ),
            Node::Symlink { .. } if !self.resolves_harmlessly(path, all) => {
                object(Rule::Link, "is a link out of the workspace, or to a protected path")
            }
            _ if self.follows_database(path, all) => None,
            _ => {
                self.object_to_place(path, change.is_new_dir() || change.old.is_dir() && !change.new.exists())
            }
        }
    }

    /// Follows the symlink `path` through the workspace as `changes` would leave it.
    fn resolves_harmlessly(&self, path: &RelPath, changes: &[PathChange]) -> bool {
        let root = &self.workspace.root;
        let mut depends_on_reader = false;
        let resolved = resolve_with(&root.join(path), |at| {
            depends_on_reader |= at == Path::new("/proc") || at == Path::new("/dev/fd");
            match RelPath::within(root, at).and_then(|inside| change_at(changes, &inside)) {
                Some(PathChange { new: Node::Symlink { target }, .. }) => Some(PathBuf::from(decode(target))),
                Some(_) => None,
                None => at.read_link().ok(),
            }
        });
        let is_harmless = |target: RelPath| {
            !self.is_protected(&target, None)
                && (resolved.path.is_dir() || self.policy.secret_name(&target) != SecretName::Yes)
        };
        // A virtualenv cannot do without the link to its interpreter.
        let is_python = |file: &Path| {
            file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
                && file.parent().is_some_and(|dir| dir.ends_with("bin"))
        };
        let is_interpreter = || {
            self.outputs.covers(path)
                && is_python(path)
                && is_python(&resolved.path)
                && resolved.path.metadata().is_ok_and(|meta| meta.is_file() && meta.mode() & 0o111 != 0)
        };
        !depends_on_reader
            && !resolved.is_loop
            && RelPath::within(root, &resolved.path).map_or_else(is_interpreter, is_harmless)
    }
}

/// Where `a/..` leads depends on what `a` is, and `a` can become a symlink after this one has landed.
fn turns_back(target: &Path) -> bool {
    let mut rest = target.components().skip_while(|part| !matches!(part, Component::Normal(_)));
    rest.any(|part| part == Component::ParentDir)
}

fn protected(path: &RelPath) -> Objection {
    Objection::new(Rule::Protected, path, "is protected, whatever the surface")
}
