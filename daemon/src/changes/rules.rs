//! Whether a grant's changes may land.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use portero_policy::{Authority, ChangeKind, Policy, RelPath, Role, SecretName, Surface, Writes, decode};
use serde::{Deserialize, Serialize};

use super::{Node, Root, Step, is_reserved_name};
use crate::clock::{FileTime, changed_at};
use crate::workspace::{Changed, Ignores, Secrets, Workspace, carries_settings, is_secret_file};

/// All that decides about one grant's changes at one moment.
pub struct Rules<'a> {
    pub workspace: &'a Workspace,
    pub policy: &'a Policy,
    pub role: &'a Role,
    pub authority: &'a Authority,
    pub surface: &'a Surface,
    pub outputs: &'a Surface,
    pub secrets: &'a Secrets,
    pub home: &'a Path,
}

/// Why a change does not land.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Objection {
    pub rule: String,
    pub path: RelPath,
    /// Completes a sentence that starts with the path.
    pub reason: String,
}

impl Objection {
    pub fn new(rule: &str, path: &RelPath, reason: impl Into<String>) -> Self {
        Self { rule: rule.into(), path: path.clone(), reason: reason.into() }
    }

    /// Whether the parent's yes can land the change.
    pub fn can_be_approved(&self) -> bool {
        matches!(self.rule.as_str(), "surface" | "delete" | "link" | "setuid" | "corrections")
    }
}

/// Steps that may be applied to the workspace. Only the rules and the parent's decisions make one.
pub struct Cleared<'a>(&'a [Step]);

impl<'a> Cleared<'a> {
    /// The parent approved these steps, or asked to undo them.
    pub fn by_parent(steps: &'a [Step]) -> Self {
        Self(steps)
    }

    pub fn steps(&self) -> &'a [Step] {
        self.0
    }
}

impl<'a> Rules<'a> {
    pub fn ignores(&self) -> Ignores<'a> {
        self.workspace.ignores(self.policy, self.home)
    }

    /// Whether anything of this role's ever lands.
    pub fn lands(&self) -> bool {
        self.role.writes == Writes::Surface
    }

    /// `content` is the file that is, or would be, at `path`. Without it, only a certain name counts.
    pub fn is_secret(&self, path: &RelPath, content: Option<&Path>) -> bool {
        self.secrets.hides(path) || content.is_some_and(|file| is_secret_file(self.policy, path, file))
    }

    /// `content` is as for [`Self::is_secret`].
    pub fn is_protected(&self, path: &RelPath, content: Option<&Path>) -> bool {
        self.policy.is_protected(path)
            || self.is_secret(path, content)
            || self.authority.doc.as_ref() == Some(path)
            || path.iter().any(is_reserved_name)
            || self.secrets.is_linked_setting(&self.workspace.root, self.policy, path)
    }

    /// What stands against making or editing the file `path`, whatever its content.
    pub fn object_to_write(&self, path: &RelPath) -> Option<Objection> {
        if self.is_protected(path, None) || self.policy.secret_name(path) == SecretName::Yes {
            return Some(protected(path));
        }
        self.object_to_place(path, false)
    }

    pub(super) fn object_to_place(&self, path: &RelPath, is_new_folder: bool) -> Option<Objection> {
        let fits =
            |surface: &Surface| surface.covers(path) || is_new_folder && surface.may_cover_beneath(path);
        if !self.lands() {
            Some(Objection::new(
                "role",
                path,
                format!("would change, and the role {} changes nothing", self.authority.role),
            ))
        } else if !fits(self.surface) && !fits(self.outputs) {
            Some(Objection::new("surface", path, "is outside your surface"))
        } else {
            None
        }
    }

    /// Judges `steps`, whose files are in `tree`. `meanwhile` is what others changed since `start`.
    /// The objections that no approval lifts come first.
    pub fn judge<'s>(
        &self,
        steps: &'s [Step],
        tree: &Path,
        (meanwhile, start): (&Changed, FileTime),
    ) -> Result<Cleared<'s>, Vec<Objection>> {
        let mut ignores = self.ignores();
        let object = |step: &Step| {
            let objection = self.object_to(step, steps, tree, &mut ignores);
            if objection.as_ref().is_none_or(Objection::can_be_approved)
                && self.conflicts(step, meanwhile, start)
            {
                return Some(Objection::new(
                    "conflict",
                    &step.path,
                    "was changed by someone else while the command ran",
                ));
            }
            objection
        };
        let mut objections: Vec<_> = steps.iter().filter_map(object).collect();
        objections.sort_by_key(Objection::can_be_approved);
        if objections.is_empty() { Ok(Cleared(steps)) } else { Err(objections) }
    }

    fn object_to(
        &self,
        step: &Step,
        all: &[Step],
        tree: &Path,
        ignores: &mut Ignores<'_>,
    ) -> Option<Objection> {
        let path = &step.path;
        let object = |rule, reason: &str| Some(Objection::new(rule, path, reason));
        let content = matches!(step.new, Node::File { .. }).then(|| tree.join(path));
        let is_telling_link = matches!(step.new, Node::Link { .. })
            && (carries_settings(self.policy, path) || self.policy.secret_name(path) == SecretName::Yes);
        if is_telling_link || self.is_protected(path, content.as_deref()) {
            return Some(protected(path));
        }
        if step.new == Node::Special || step.old == Node::Special {
            return object("special", "is a pipe, a socket or a device");
        }
        // An installer clears out what it installed before.
        let mut is_output = || {
            self.outputs.covers(path)
                && ignores.is_ignored(path, step.old.is_folder())
                && !ignores.is_tracked(path).unwrap_or(true)
        };
        match (&step.new, step.kind()) {
            _ if !self.lands() => self.object_to_place(path, false),
            (Node::File { mode, .. }, _) if mode & 0o6000 != 0 => {
                object("setuid", "would be setuid or setgid")
            }
            (Node::Link { target }, _) if turns_back(Path::new(&decode(target))) => {
                object("link", "is a link with `..` after a name, which a later link could lead elsewhere")
            }
            (Node::Link { .. }, _) if !self.resolves_harmlessly(path, all) => {
                object("link", "is a link out of the workspace, or to a protected path")
            }
            (_, ChangeKind::Deleted) if !is_output() => {
                object("delete", "would be deleted, which is the parent's to do")
            }
            (_, ChangeKind::Replaced) if !is_output() => {
                object("delete", "would be replaced by another kind of file, which deletes it")
            }
            _ => self.object_to_place(path, step.new.is_folder() && !step.old.exists()),
        }
    }

    /// Follows the link `path` through the workspace as `steps` would leave it.
    fn resolves_harmlessly(&self, path: &RelPath, steps: &[Step]) -> bool {
        let root = &self.workspace.root;
        let target_at = |at: &Path| {
            let inside = RelPath::within(root, at);
            match inside.and_then(|inside| steps.binary_search_by(|step| step.path.cmp(&inside)).ok()) {
                Some(found) => match &steps[found].new {
                    Node::Link { target } => Some(PathBuf::from(decode(target))),
                    _ => None,
                },
                None => at.read_link().ok(),
            }
        };
        let mut at = root.clone();
        let mut rest: VecDeque<OsString> = path.iter().map(Into::into).collect();
        let mut hops = 0;
        while let Some(name) = rest.pop_front() {
            match Path::new(&name).components().next() {
                Some(Component::ParentDir) => drop(at.pop()),
                Some(Component::CurDir) | None => {}
                _ => at.push(name),
            }
            // What these hold depends on who looks.
            if hops > 40 || at == Path::new("/proc") || at == Path::new("/dev/fd") {
                return false;
            }
            if let Some(target) = target_at(&at) {
                hops += 1;
                at.pop();
                target.iter().rev().for_each(|name| rest.push_front(name.into()));
            }
        }
        RelPath::within(root, &at).is_some_and(|target| {
            !self.is_protected(&target, None)
                && (at.is_dir() || self.policy.secret_name(&target) != SecretName::Yes)
        })
    }

    fn conflicts(&self, step: &Step, meanwhile: &Changed, start: FileTime) -> bool {
        let path = &step.path;
        if !meanwhile.unknown {
            return meanwhile.paths.contains(path)
                || step.old.exists() && (meanwhile.is_above(path) || meanwhile.folders.contains(path));
        }
        // If nothing is there now, only the folder's time can tell that something was.
        let witness = if step.old.exists() { path.clone() } else { path.folder().unwrap_or_default() };
        match Root::open(&self.workspace.root).and_then(|root| root.lstat(&witness)) {
            Ok(found) => found.is_some_and(|(_, meta)| changed_at(&meta) >= start),
            Err(_) => true,
        }
    }
}

/// Where `a/..` leads depends on what `a` is, and `a` can become a link after this one has landed.
fn turns_back(target: &Path) -> bool {
    let mut rest = target.components().skip_while(|part| !matches!(part, Component::Normal(_)));
    rest.any(|part| part == Component::ParentDir)
}

fn protected(path: &RelPath) -> Objection {
    Objection::new("protected", path, "is protected, whatever the surface")
}
