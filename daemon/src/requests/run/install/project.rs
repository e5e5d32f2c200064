//! The files and directories that an installer would write.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use portero_policy::managers::Manager;
use portero_policy::{Install, RelPath, Surface};
use portero_tree::disk;

use crate::requests::context::RequestContext;

/// Options whose value is the directory to work in.
const DIR_OPTIONS: [&str; 6] = ["--prefix", "-C", "--dir", "--cwd", "--directory", "--project"];
/// Words that a workspace's member follows, by its name or its directory.
const MEMBER_OPTIONS: [&str; 7] = ["-w", "--workspace", "workspace", "-F", "--filter", "-p", "--package"];
const TARGET_OPTIONS: [&str; 2] = ["-t", "--target"];
/// Bounds on the search for a workspace's members.
const MAX_DIRS: usize = 5000;
const MAX_DEPTH: usize = 4;

pub struct Project<'a> {
    context: &'a RequestContext<'a>,
    manager: &'a Manager,
    words: &'a [String],
    /// The whole request.
    text: &'a str,
    /// `None` if the installer keeps none, as pip does.
    lock: Option<&'a str>,
    /// It installs for the user, and not into the project.
    is_global: bool,
    cwd: RelPath,
    /// The package that the command starts in.
    package: RelPath,
    /// Where the lock file lies.
    pub top: RelPath,
    members: OnceCell<Vec<RelPath>>,
}

impl<'a> Project<'a> {
    pub fn around(
        context: &'a RequestContext<'a>,
        manager: &'a Manager,
        program: &str,
        install: &'a Install,
        text: &'a str,
    ) -> Self {
        let words = &install.words[..];
        let has = |wanted: &[&str]| words[1..].iter().any(|word| wanted.contains(&&word[..]));
        let lock = manager.programs.get(program).map(String::as_str);
        let is_global = lock.is_none()
            || has(&["-g", "--global", "global", "tool", "dlx", "--user"])
            || matches!(program, "cargo" | "go") && has(&["install"]);
        let inside = |path: &Path| RelPath::within(context.root(), path).unwrap_or_default();
        let cwd = inside(&install.cwd.join(values(words, &DIR_OPTIONS).next().unwrap_or_default()));
        let lock = lock.filter(|lock| !lock.is_empty() && !has(&["pip"]));
        let mut project = Self {
            context,
            manager,
            words,
            text,
            lock,
            is_global,
            package: cwd.clone(),
            top: cwd.clone(),
            members: OnceCell::new(),
            cwd,
        };

        let upward = |dir: &RelPath| std::iter::successors(Some(dir.clone()), RelPath::folder);
        project.package =
            upward(&project.cwd).find(|dir| project.manifest(dir).is_some()).unwrap_or(project.cwd.clone());
        project.top = upward(&project.package)
            .find(|dir| {
                *dir == project.package && project.locks(dir).next().is_some() || project.is_workspace(dir)
            })
            .unwrap_or(project.package.clone());
        project
    }

    fn exists(&self, path: &RelPath) -> bool {
        matches!(self.context.snapshot.root.lstat(path), Ok(Some(_)))
            || self.context.grant.resources.used_view().is_some_and(|view| view.keeps(path))
    }

    fn manifest(&self, dir: &RelPath) -> Option<RelPath> {
        self.manager.manifests.iter().map(|name| dir.child(name)).find(|file| self.exists(file))
    }

    fn manifest_text(&self, dir: &RelPath) -> String {
        let read = || disk::read_small(&self.context.snapshot.root.locate(&self.manifest(dir)?).ok()?.path);
        String::from_utf8_lossy(&read().unwrap_or_default()).into()
    }

    /// Those that exist.
    fn locks(&self, dir: &RelPath) -> impl Iterator<Item = RelPath> {
        let names = self.lock.into_iter().chain(self.manager.locks.iter().map(String::as_str));
        names.map(|name| dir.child(name)).filter(|file| self.exists(file))
    }

    fn is_workspace(&self, dir: &RelPath) -> bool {
        let text = self.manifest_text(dir);
        text.contains("\"workspaces\"")
            || text.contains("workspace]")
            || self.manager.roots.iter().any(|name| self.exists(&dir.child(name)))
    }

    /// The packages beneath the top, if that is a workspace's.
    fn members(&self) -> Vec<RelPath> {
        self.members.get_or_init(|| self.find_members()).clone()
    }

    fn find_members(&self) -> Vec<RelPath> {
        let (root, mut ignores) = (&self.context.snapshot.root, self.context.rules().ignores());
        let mut waiting = VecDeque::from_iter(self.is_workspace(&self.top).then(|| (self.top.clone(), 0)));
        let (mut members, mut seen) = (Vec::new(), 0);
        while let Some((dir, depth)) = waiting.pop_front().filter(|_| seen < MAX_DIRS) {
            seen += 1;
            if depth > 0 && self.manifest(&dir).is_some() {
                members.push(dir);
            } else if depth < MAX_DEPTH {
                let children = root.children(&dir).unwrap_or_default().into_iter();
                let dirs = children.filter(|child| {
                    root.is_dir(child)
                        && !child.name().as_encoded_bytes().starts_with(b".")
                        && !ignores.is_ignored(child, true)
                });
                waiting.extend(dirs.map(|child| (child, depth + 1)));
            }
        }
        members
    }

    /// The lock file, and the manifests of the packages whose dependencies the command changes.
    pub fn files(&self) -> Vec<RelPath> {
        let Some(lock) = self.lock.filter(|_| !self.is_global) else { return Vec::new() };
        let mut files: Vec<_> = self.locks(&self.top).collect();
        if files.is_empty() {
            files.push(self.top.child(lock));
        }
        let chosen: Vec<_> = values(self.words, &MEMBER_OPTIONS).collect();
        let is_chosen = |member: &RelPath| {
            let text = self.manifest_text(member).replace(char::is_whitespace, "");
            chosen.iter().any(|word| {
                RelPath::new(self.cwd.join(word)).as_ref() == Some(member)
                    || text.contains(&format!("\"name\":\"{word}\""))
                    || text.contains(&format!("name=\"{word}\""))
            })
        };
        let mut packages = if chosen.is_empty() { Vec::new() } else { self.members() };
        packages.retain(is_chosen);
        // With only its subcommand, as in `npm ci`, it installs what the manifests already say.
        let operands = self.words[1..].iter().filter(|word| !word.starts_with('-')).count();
        if operands > 1 {
            packages.extend(packages.is_empty().then(|| self.package.clone()));
            let manifest =
                |dir: &RelPath| self.manifest(dir).unwrap_or_else(|| dir.child(&self.manager.manifests[0]));
            files.extend(packages.iter().map(manifest));
        }
        files
    }

    fn is_python(&self) -> bool {
        self.manager.installs.first().is_some_and(|usual| usual == ".venv")
    }

    fn virtualenv(&self) -> Option<RelPath> {
        if !self.is_python() {
            return None;
        }
        let active = self.context.compiled.env.iter().filter(|(name, _)| name == "VIRTUAL_ENV");
        let active = active.filter_map(|(_, dir)| RelPath::within(self.context.root(), dir.as_ref()));
        let beside = self.context.snapshot.root.children(&self.top).unwrap_or_default();
        // The request may make the one that it uses.
        let used = self.text.split_whitespace().filter_map(|word| word.rsplit_once("/bin/"));
        let mut used = used.filter(|(_, program)| {
            ["activate", "pip", "python"].iter().any(|name| program.starts_with(name))
        });
        let root = self.context.root();
        used.find_map(|(dir, _)| {
            RelPath::within(root, &root.join(&self.cwd).join(dir)).filter(|_| !dir.starts_with(['~', '$']))
        })
        .or_else(|| active.chain(beside).find(|dir| self.exists(&dir.child("pyvenv.cfg"))))
        .filter(|dir| !dir.is_root())
    }

    /// Whether it is pip, which makes no virtualenv of its own, and has nowhere in the workspace to install.
    pub fn lacks_virtualenv(&self) -> bool {
        let has_target = values(self.words, &TARGET_OPTIONS).next().is_some();
        self.is_python()
            && self.lock.is_none()
            && !self.is_global
            && !has_target
            && self.virtualenv().is_none()
    }

    /// As entries of `--output`.
    pub fn install_dirs(&self) -> Vec<String> {
        let Some(usual) = self.manager.installs.first().filter(|_| !self.is_global) else {
            return Vec::new();
        };
        let root = self.context.root();
        let target = values(self.words, &TARGET_OPTIONS).next().map(|dir| root.join(&self.cwd).join(dir));
        let known = || {
            let mut dirs = self.manager.installs.iter().filter_map(|name| RelPath::new(self.top.join(name)));
            dirs.clone().find(|dir| self.exists(dir)).or_else(|| dirs.next())
        };
        let own = match target {
            Some(target) => RelPath::within(root, &target).filter(|dir| !dir.is_root()),
            None => self.virtualenv().or_else(known),
        };
        let mut entries = Vec::from_iter(own.map(|dir| format!("{}/", Surface::literal(&dir))));
        let mut siblings = BTreeMap::<_, Vec<_>>::new();
        let members = if self.manager.installs_in_members { self.members() } else { Vec::new() };
        for member in members {
            siblings.entry(member.folder().unwrap_or_default()).or_default().push(member);
        }
        entries.extend(siblings.iter().flat_map(|(parent, members)| {
            match members.len() > 1 && !parent.is_root() {
                true => vec![format!("{}/*/{usual}/", Surface::literal(parent))],
                false => {
                    members.iter().map(|member| format!("{}/{usual}/", Surface::literal(member))).collect()
                }
            }
        }));
        entries
    }
}

/// The values of these options, as `--name value` or `--name=value`.
fn values<'w>(words: &'w [String], options: &'w [&str]) -> impl Iterator<Item = &'w str> {
    words.iter().enumerate().filter_map(|(at, word)| match word.split_once('=') {
        Some((name, value)) => options.contains(&name).then_some(value),
        None => options.contains(&&word[..]).then(|| words.get(at + 1)).flatten().map(String::as_str),
    })
}
