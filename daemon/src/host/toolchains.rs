//! Finds the tools that the policy does not list, by what the caller's environment points to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use portero_tree::resolve;

use super::places::Places;

/// Variables that name a toolchain's folder, or a file that tools need.
const POINTERS: &[&str] = &[
    "ANDROID_HOME",
    "CONDA_PREFIX",
    "CURL_CA_BUNDLE",
    "DOTNET_ROOT",
    "GIT_SSL_CAINFO",
    "GOROOT",
    "JAVA_HOME",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "VIRTUAL_ENV",
];
const VIRTUALENVS: [&str; 4] = [".venv", "venv", ".env", "env"];
/// One of these beside a `bin` folder makes the two an installation.
const INSTALLATION_MARKS: [&str; 7] =
    ["lib", "lib64", "libexec", "pkg/tool", "pyvenv.cfg", "conda-meta", "versions"];

/// `listed` is what the policy shows already.
pub fn find(places: &Places<'_>, workspace: &Path, listed: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let mut found: Vec<_> =
        POINTERS.iter().filter_map(|name| places.path(name)).map(Path::to_owned).collect();
    let mut virtualenvs = Vec::from(VIRTUALENVS.map(|name| workspace.join(name)));
    virtualenvs.extend(places.path("VIRTUAL_ENV").map(Path::to_owned));

    let folders: BTreeSet<_> = env::split_paths(places.variable("PATH").unwrap_or_default()).collect();
    for folder in folders.into_iter().filter(|folder| folder.is_absolute()) {
        virtualenvs.extend(folder.parent().map(Path::to_owned));
        let real = resolve(&folder).path;
        // Commands write the workspace, so its links must not decide what they see.
        if real.starts_with(workspace) {
            continue;
        }
        // The distribution's thousands of links lead nowhere new.
        if !["/usr/bin", "/usr/sbin", "/bin", "/sbin", "/nix"].iter().any(|system| real.starts_with(system)) {
            for link in links_in(&folder) {
                let target = resolve(&link).path;
                if target.is_file() && !listed.iter().any(|tree| target.starts_with(tree)) {
                    found.extend(package_of(&target));
                }
                found.extend(target.is_file().then_some(link));
            }
        }
        found.extend(installation_of(&real));
        found.push(folder);
    }
    found.extend(virtualenvs.iter().flat_map(|virtualenv| base_interpreter(virtualenv)));
    found.retain(|path| !resolve(path).path.starts_with(workspace));
    found
}

fn links_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path())
}

/// The folder above `bin`, unless it is a checkout: somebody's project, with its own secrets.
fn installation_of(bin: &Path) -> Option<PathBuf> {
    let prefix = bin.parent().filter(|_| ["bin", "sbin", "shims"].iter().any(|name| bin.ends_with(name)))?;
    let has = |name: &str| prefix.join(name).exists();
    (INSTALLATION_MARKS.iter().any(|mark| has(mark)) && !has(".git")).then(|| prefix.to_owned())
}

/// What a program that is reached through a link needs around it.
fn package_of(program: &Path) -> Option<PathBuf> {
    let modules = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    modules.map(Path::to_owned).or_else(|| installation_of(program.parent()?))
}

/// The Python that a virtualenv was made from, by each name on the way to it.
fn base_interpreter(virtualenv: &Path) -> Vec<PathBuf> {
    let config = virtualenv.join("pyvenv.cfg");
    let text = config.is_file().then(|| fs::read_to_string(config).ok()).flatten().unwrap_or_default();
    let home = text.lines().filter_map(|line| line.split_once('=')).find(|(name, _)| name.trim() == "home");
    let Some((_, home)) = home else { return Vec::new() };
    let python = virtualenv.join("bin/python");
    let prefixes = [Path::new(home.trim()).join("python"), resolve(&python).path];
    // The workspace may say anything, so only a real Python installation is believed.
    let is_python = |prefix: &&Path| {
        prefix.is_absolute()
            && portero_sandbox::expand(&prefix.join("lib*/py*/os.py")).iter().any(|file| file.is_file())
    };
    let mut found: Vec<_> = prefixes
        .iter()
        .filter_map(|python| python.ancestors().nth(2))
        .filter(is_python)
        .map(Path::to_owned)
        .collect();
    if found.iter().any(|prefix| prefixes[1].starts_with(resolve(prefix).path)) {
        found.push(python);
    }
    found
}
