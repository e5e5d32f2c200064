//! The allow-list from which a sandbox's root is built.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use portero_policy::{Policy, RelPath, SecretName};
use portero_sandbox::{Exposure, expand};
use portero_tree::resolve;

use super::places::Places;
use super::toolchains;
use crate::git;

/// Tools misbehave without these, and people keep tokens in them.
const CONFIGS: &[&str] = &[
    "~/.{gitconfig,gitconfig.local,gitattributes,gitignore,gitignore_global}",
    "~/.config/git/{attributes,config,ignore}",
    "~/{.jjconfig.toml,.config/jj/config.toml,.config/jj/conf.d/*.toml}",
    "~/.cargo/{config,config.toml}",
    "~/.{bunfig.toml,condarc,npmrc,pip/pip.conf,tool-versions,yarnrc,yarnrc.yml}",
    "~/.config/{go/env,mise/config.toml,pip/pip.conf,pnpm/rc,pypoetry/config.toml,uv/uv.toml}",
    "~/.config/mise/{mise.toml,settings.toml,conf.d/*.toml}",
    "~/.{asdfrc,mise.toml,nvmrc,go-version,java-version,node-version,python-version,ruby-version}",
    "~/.{bundle/config,gemrc,rspec,config/gem/gemrc,config/rspec/options}",
    "~/.{gradle/gradle.properties,m2/settings.xml,m2/toolchains.xml,mavenrc,sbt/repositories}",
    "~/.{nuget/NuGet/NuGet.Config,config/pdm/config.toml,config/ruff/ruff.toml}",
    "/etc/{environment,gitconfig,npmrc,pip.conf,uv/uv.toml}",
    "/usr/{etc,local/etc}/npmrc",
];
const GUARDED: [&str; 2] = ["/etc", "/usr/local/etc"];
/// Whatever `PATH` says, these hold more than tools.
const NEVER_GUESSED: &[&str] = &[
    "~/{.cache,.config,.local,.local/share,.local/state,Desktop,Documents,Downloads}",
    "/{home,media,mnt,root,run,srv,tmp,var,var/lib,var/tmp}",
];
/// The sandbox has its own.
pub const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
/// Bounds the walk of a credential store.
const MOST_CREDENTIAL_FILES: usize = 10_000;

/// `env` is the parent's when it made the grant. `shown` are more directories to show, `linked` more to show under a
/// private layer, and `gate_dirs` are never visible.
pub fn exposure(
    policy: &Policy,
    workspace: &Path,
    env: &[(OsString, OsString)],
    (shown, linked): (&[PathBuf], &[PathBuf]),
    exe: &Path,
    gate_dirs: &[PathBuf],
) -> Exposure {
    let places = Places::new(env);
    let paths = &policy.settings().paths;
    let mut hidden = credentials(policy, &places);
    hidden.extend(gate_dirs.iter().map(|folder| resolve(folder).path));

    let mut list = AllowList { home: &places.home, hidden: &hidden, links: BTreeSet::new() };
    let mut caches = list.admit(places.expand(&paths.caches).iter().flat_map(|entry| expand(entry)));
    caches.extend(list.admit(linked.iter().cloned()));
    let mut readable = list.admit(places.expand(&paths.readable).iter().flat_map(|entry| expand(entry)));
    let shown = list.admit(shown.iter().cloned());
    readable.extend(shown.iter().cloned());

    let never = places.expand(NEVER_GUESSED);
    let guessed = toolchains::find(&places, workspace, &readable);
    let guessed = list.admit(guessed.into_iter().filter(|path| !never.contains(&resolve(path).path)));
    let shows = |tree: &PathBuf, path: &PathBuf| {
        path.starts_with(tree) && !(path.starts_with(&places.home) && places.home.starts_with(tree))
    };
    let guessed: Vec<_> =
        outermost(guessed).filter(|path| !readable.iter().any(|tree| shows(tree, path))).collect();
    let mut links = list.links;
    // A tool's folder may double as somebody's project, and a skill may keep its keys beside it.
    hidden.extend(
        guessed.iter().chain(&shown).filter(|path| path.is_dir()).flat_map(|tree| secrets_in(policy, tree)),
    );
    readable.extend(guessed);
    readable.insert(resolve(exe).path);

    // Absolute paths reach the home folder and the workspace by the names that the caller knows.
    links.extend(
        ["HOME", "PWD"].iter().filter_map(|name| places.path(name)).flat_map(|path| resolve(path).links),
    );
    links.insert(("/var/run".into(), "/run".into()));

    let configs = places.expand(CONFIGS).into_iter().chain(git_files(workspace, env));
    let configs =
        configs.filter(|config| !config.ancestors().any(|above| hidden.contains(above))).map(|config| {
            // A dotfile that is a symlink is shown in its own place, not in its target's.
            let folder = resolve(config.parent().unwrap_or(&config));
            links.extend(folder.links);
            folder.path.join(config.file_name().unwrap_or_default())
        });
    Exposure {
        configs: Vec::from_iter(configs.collect::<BTreeSet<_>>()),
        readable: Vec::from_iter(readable),
        caches: outermost(caches).collect(),
        links: Vec::from_iter(links),
        hidden: Vec::from_iter(hidden),
        guarded: GUARDED.map(PathBuf::from).into(),
        home: places.home,
        borrowed: Vec::new(),
    }
}

/// The files outside the workspace that git's configuration includes or names.
fn git_files(workspace: &Path, env: &[(OsString, OsString)]) -> Vec<PathBuf> {
    let environment = git::Environment::new(env);
    let repository = git::Repository::around(workspace, &environment.home);
    let Ok(config) = git::Config::read(repository.as_ref(), &environment) else { return Vec::new() };
    let all = config.sources.into_iter().map(|(file, _)| file).chain([config.excludes, config.attributes]);
    let is_elsewhere = |file: &PathBuf| {
        let real = resolve(file).path;
        !real.starts_with(workspace) && repository.as_ref().is_none_or(|own| !real.starts_with(&own.common))
    };
    all.filter(is_elsewhere).collect()
}

/// The files in the host's credential stores, so that hard links to them can be hidden too.
pub fn credential_files(policy: &Policy, home: &Path) -> Vec<PathBuf> {
    let env = [("HOME".into(), home.into())];
    let mut pending: Vec<_> =
        credentials(policy, &Places::new(&env)).iter().flat_map(|store| expand(store)).collect();
    let mut files = Vec::new();
    while let Some(path) = pending.pop().filter(|_| files.len() < MOST_CREDENTIAL_FILES) {
        if path.is_file() {
            files.push(path);
        } else if !path.is_symlink() {
            pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    files
}

/// Each pattern by its own name and, where a symlink leads elsewhere, by that one too.
fn credentials(policy: &Policy, places: &Places<'_>) -> BTreeSet<PathBuf> {
    let settings = policy.settings();
    let patterns = places.expand(settings.paths.credentials.iter().chain(&settings.secrets.hide));
    patterns.into_iter().flat_map(|pattern| [resolve(&pattern).path, pattern]).collect()
}

/// The files at the top of a folder that would be secret in a workspace.
fn secrets_in(policy: &Policy, folder: &Path) -> Vec<PathBuf> {
    let is_secret =
        |name: OsString| RelPath::new(name).is_some_and(|name| policy.secret_name(&name) == SecretName::Yes);
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| is_secret(entry.file_name()) && entry.path().is_file())
        .map(|entry| entry.path())
        .collect()
}

struct AllowList<'a> {
    home: &'a Path,
    hidden: &'a BTreeSet<PathBuf>,
    links: BTreeSet<(PathBuf, PathBuf)>,
}

impl AllowList<'_> {
    /// The real paths of those candidates that exist and may be shown.
    fn admit(&mut self, candidates: impl IntoIterator<Item = PathBuf>) -> BTreeSet<PathBuf> {
        let mut admitted = BTreeSet::new();
        for resolved in
            candidates.into_iter().filter(|path| path.is_file() || path.is_dir()).map(|path| resolve(&path))
        {
            let path = resolved.path;
            // A system folder may hold the home folder, which the private one then covers.
            let is_system = ["/opt", "/usr"].iter().any(|system| path == Path::new(system));
            let refused = (self.home.starts_with(&path) && !is_system)
                || KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder))
                || path.ancestors().any(|above| self.hidden.contains(above));
            if !refused {
                self.links.extend(resolved.links);
                admitted.insert(path);
            }
        }
        admitted
    }
}

/// Leaves out what lies inside another path of the set.
fn outermost(paths: BTreeSet<PathBuf>) -> impl Iterator<Item = PathBuf> {
    let mut outer: Option<PathBuf> = None;
    paths.into_iter().filter(move |path| {
        let is_outermost = !outer.as_ref().is_some_and(|outer| path.starts_with(outer));
        if is_outermost {
            outer = Some(path.clone());
        }
        is_outermost
    })
}
