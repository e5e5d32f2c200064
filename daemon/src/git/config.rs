//! Git's configuration, with its includes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use gix_config::file::includes::{self, conditional};
use gix_config::file::{Metadata, init};
use gix_config::path::interpolate;
use gix_config::{File, Source};
use gix_glob::pattern::Case;
use portero_tree::resolve;

use super::{Repository, Stamp, failed, stamp};

/// Where the user's variables say that git's configuration is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Environment {
    pub home: PathBuf,
    /// `git` in `XDG_CONFIG_HOME`.
    dir: PathBuf,
    /// The system's and the user's files, the weakest first.
    files: Vec<(Source, PathBuf)>,
}

impl Environment {
    pub fn new(variables: &[(OsString, OsString)]) -> Self {
        let get = |name: &str| variables.iter().find(|(key, _)| key == name).map(|(_, value)| value);
        let path = |name| get(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = path("HOME").or_else(std::env::home_dir).unwrap_or_else(|| "/nonexistent".into());
        let dir = path("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("git");
        // gix would run git to learn where the system's file is.
        let system = path("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into());
        let skips_system = get("GIT_CONFIG_NOSYSTEM")
            .is_some_and(|value| gix_config::Boolean::try_from(value.clone()).is_ok_and(|on| on.0));
        let global = path("GIT_CONFIG_GLOBAL")
            .map_or_else(|| vec![dir.join("config"), home.join(".gitconfig")], |one| vec![one]);
        let system = (!skips_system).then_some((Source::System, system));
        let files = system.into_iter().chain(global.into_iter().map(|file| (Source::User, file))).collect();
        Self { home, dir, files }
    }
}

/// The settings that are asked for.
pub struct Config {
    environment: Environment,
    /// Every file that it was read from, or that would count if it existed.
    pub sources: Vec<(PathBuf, Stamp)>,
    pub(super) hash: gix_hash::Kind,
    pub(super) case: Case,
    pub excludes: PathBuf,
    pub attributes: PathBuf,
    /// The work trees that git uses although another user owns them. One may end in `/*`.
    safe_dirs: Vec<PathBuf>,
    hooks: (PathBuf, Stamp),
    /// What git runs or obeys: the hooks and these files, by every path on the way to them.
    pub live: Vec<PathBuf>,
    /// The repository's own settings as one file, for a private git directory.
    pub(super) flattened: Vec<u8>,
}

impl Config {
    /// Without a repository, only the system's and the user's.
    pub fn read(repository: Option<&Repository>, environment: &Environment) -> io::Result<Self> {
        let (mut file, mut sources) = (File::new(Metadata::api()), Vec::new());
        for (source, path) in &environment.files {
            append(&mut file, *source, path, &mut sources)?;
        }
        let is_conditional =
            |file: &File| file.sections_by_name("includeIf").is_some_and(|mut all| all.next().is_some());
        let mut head = Vec::new();
        if let Some(Repository { dir, common, .. }) = repository {
            append(&mut file, Source::Local, &common.join("config"), &mut sources)?;
            if is_on(&file, "extensions.worktreeConfig") {
                append(&mut file, Source::Worktree, &dir.join("config.worktree"), &mut sources)?;
            }
            if is_conditional(&file) {
                sources.push((dir.join("HEAD"), stamp(&dir.join("HEAD"))));
            }
            head = fs::read(dir.join("HEAD"))?;
        }
        let branch = head.trim_ascii().strip_prefix(b"ref: ").map(gix_object::bstr::BStr::new);
        let places = interpolate::Context { home_dir: Some(&environment.home), ..Default::default() };
        let conditions = conditional::Context {
            git_dir: Some(repository.map_or(Path::new("/nonexistent"), |repository| &repository.dir)),
            branch_name: branch.and_then(|name| name.try_into().ok()),
        };
        let options =
            init::Options { includes: includes::Options::follow(places, conditions), ..Default::default() };
        file.resolve_includes_with_observer(options, |path| sources.push((path.to_owned(), stamp(path))))
            .map_err(failed)?;

        let top = repository.map_or(&environment.home, |repository| &repository.top);
        let path = |key: &str| Some(top.join(file.path(key)?.interpolate(places).ok()?));
        let is_sha256 = file.string("extensions.objectFormat").is_some_and(|name| name == "sha256");
        let common = repository.map_or(top, |repository| &repository.common);
        let hooks = path("core.hooksPath").unwrap_or_else(|| common.join("hooks"));
        let hooks = (hooks.clone(), stamp(&hooks));
        let each_hook = hooks.0.read_dir().into_iter().flatten().flatten();
        let links = each_hook
            .filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|link| link.path());
        let live = links
            .chain(sources.iter().chain([&hooks]).map(|(path, _)| path.clone()))
            .map(|path| resolve(&path));
        Ok(Self {
            live: live
                .flat_map(|found| found.links.into_iter().map(|(link, _)| link).chain([found.path]))
                .collect(),
            hash: if is_sha256 { gix_hash::Kind::Sha256 } else { gix_hash::Kind::Sha1 },
            case: if is_on(&file, "core.ignoreCase") { Case::Fold } else { Case::Sensitive },
            excludes: path("core.excludesFile").unwrap_or_else(|| environment.dir.join("ignore")),
            attributes: path("core.attributesFile").unwrap_or_else(|| environment.dir.join("attributes")),
            hooks,
            safe_dirs: safe_dirs(&file, places),
            flattened: flatten(is_conditional(&file), file)?,
            environment: environment.clone(),
            sources,
        })
    }

    /// Whether `safe.directory` names the work tree at `top`, or a directory above it.
    pub fn trusts(&self, top: &Path) -> bool {
        self.safe_dirs.iter().any(|entry| match entry.parent().filter(|_| entry.ends_with("*")) {
            Some(above) => above.is_absolute() && top.starts_with(resolve(above).path),
            None => entry.is_absolute() && resolve(entry).path == top,
        })
    }

    pub fn is_current(&self, environment: &Environment) -> bool {
        self.environment == *environment
            && self.sources.iter().chain([&self.hooks]).all(|(path, seen)| stamp(path) == *seen)
    }
}

/// A repository has no say in this, and an empty value takes back those before it.
fn safe_dirs(file: &File, places: interpolate::Context<'_>) -> Vec<PathBuf> {
    let sections = file.sections_by_name("safe").into_iter().flatten();
    let trusted = sections.filter(|section| matches!(section.meta().source, Source::System | Source::User));
    let values = Vec::from_iter(trusted.flat_map(|section| section.values("directory")));
    let in_force = values.rsplit(|value| value.is_empty()).next().unwrap_or_default();
    in_force
        .iter()
        .filter_map(|value| gix_config::Path::from(value.clone()).interpolate(places).ok())
        .collect()
}

fn is_on(file: &File, key: &str) -> bool {
    file.boolean(key).is_ok_and(|value| value == Some(true))
}

fn append(
    all: &mut File,
    source: Source,
    path: &Path,
    sources: &mut Vec<(PathBuf, Stamp)>,
) -> io::Result<()> {
    sources.push((path.to_owned(), stamp(path)));
    // Git passes over a file that it may not read, too.
    let Some(bytes) = path.is_file().then(|| fs::read(path).ok()).flatten() else { return Ok(()) };
    let more = File::from_bytes_no_includes(&bytes, Metadata::from(source).at(path), Default::default())
        .map_err(|error| failed(format_args!("{}: {error}", path.display())))?;
    all.append(more).map(drop).map_err(failed)
}

/// A private git directory has another path than the real one, so a condition on that path would come out
/// wrong. `with_global` repeats the user's settings as they are for the real one.
fn flatten(with_global: bool, mut file: File) -> io::Result<Vec<u8>> {
    const TIED_TO_THE_PLACE: [(&str, &str); 5] = [
        ("core", "worktree"),
        ("core", "bare"),
        ("core", "fsmonitor"),
        ("extensions", "worktreeConfig"),
        ("lfs", "storage"),
    ];
    for (section, key) in TIED_TO_THE_PLACE {
        let ids: Vec<_> =
            file.sections_and_ids_by_name(section).into_iter().flatten().map(|(_, id)| id).collect();
        for id in ids {
            while file.section_mut_by_id(id).and_then(|mut section| section.remove(key)).is_some() {}
        }
    }
    let mut text = Vec::new();
    for section in file.sections() {
        let name = OsStr::from_bytes(section.header().name());
        let is_own = matches!(section.meta().source, Source::Local | Source::Worktree);
        if (is_own || with_global)
            && !name.eq_ignore_ascii_case("include")
            && !name.eq_ignore_ascii_case("includeIf")
        {
            section.write_to(&mut text)?;
            text.push(b'\n');
        }
    }
    Ok(portero_policy::without_credentials(&text))
}
