use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use portero_policy::Policy;
use portero_sandbox::Exposure;
use tempfile::TempDir;

use super::environment::{moved, screen};

struct Host {
    root: PathBuf,
    _folder: TempDir,
}

impl Host {
    fn with(files: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let host = Self { root: folder.path().canonicalize().unwrap(), _folder: folder };
        files.iter().for_each(|file| host.write(file, ""));
        host
    }

    /// `@` stands for the root.
    fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.root.join(file).parent().unwrap()).unwrap();
        fs::write(self.root.join(file), text.replace('@', self.root.to_str().unwrap())).unwrap();
    }

    fn exposure(&self, env: &[(&str, &str)]) -> Exposure {
        let value = |text: &str| OsString::from(text.replace('@', self.root.to_str().unwrap()));
        let env: Vec<_> = [&[("HOME", "@/home")], env]
            .concat()
            .iter()
            .map(|(name, text)| (name.into(), value(text)))
            .collect();
        let gate = [self.root.join("gate")];
        super::exposure(
            &Policy::builtin(),
            &self.root.join("project"),
            &env,
            (&[], &[]),
            Path::new("/usr/bin/env"),
            &gate,
        )
    }

    fn own<'a>(&self, paths: &'a [PathBuf]) -> Vec<&'a str> {
        paths.iter().filter_map(|path| path.strip_prefix(&self.root).ok()?.to_str()).collect()
    }
}

#[test]
fn the_path_shows_installations_but_not_the_home_folder_or_a_project() {
    let host = Host::with(&[
        "home/bin/tool",
        "home/lib/notes",
        "home/Documents/taxes",
        "home/.ssh/bin/tool",
        "home/node/bin/node",
        "home/node/lib/core",
        "home/app/bin/rails",
        "home/app/lib/a.rb",
        "home/app/.git/HEAD",
        "gate/bin/tool",
    ]);
    let path =
        "@:@/home:@/home/bin:@/home/Documents:@/home/.ssh/bin:@/home/node/bin:@/home/app/bin:@/gate/bin:.";
    assert_eq!(
        host.own(&host.exposure(&[("PATH", path)]).readable),
        ["home/app/bin", "home/bin", "home/node"]
    );
}

#[test]
fn a_link_on_the_path_brings_its_package() {
    let host =
        Host::with(&["home/.local/bin/other", "tools/ruff/bin/ruff", "tools/ruff/lib/core", "tools/notes"]);
    symlink(host.root.join("tools/ruff/bin/ruff"), host.root.join("home/.local/bin/ruff")).unwrap();
    let exposure = host.exposure(&[("PATH", "@/home/.local/bin")]);
    assert_eq!(host.own(&exposure.readable), ["home/.local/bin", "tools/ruff"]);
}

#[test]
fn entries_follow_the_variable_that_moves_them() {
    let host = Host::with(&["cargo/bin/cargo", "cargo/registry/index", "cargo/credentials.toml"]);
    let exposure = host.exposure(&[("CARGO_HOME", "@/cargo")]);
    assert_eq!(host.own(&exposure.readable), ["cargo/bin"]);
    assert_eq!(host.own(&exposure.caches), ["cargo/registry"]);
    assert!(host.own(&exposure.hidden).contains(&"cargo/credentials.toml"));
    assert!(host.own(&exposure.configs).contains(&"cargo/config.toml"));
}

#[test]
fn a_virtualenv_shows_only_a_real_python() {
    let host = Host::with(&[
        "python/bin/python",
        "python/lib/python3.13/os.py",
        "papers/bin/python",
        "papers/lib/a",
    ]);
    host.write("project/.venv/pyvenv.cfg", "home = @/python/bin\n");
    host.write("project/venv/pyvenv.cfg", "home = @/papers/bin\n");
    assert_eq!(host.own(&host.exposure(&[]).readable), ["python"]);
}

#[test]
fn credential_files_are_found_inside_their_stores() {
    let host = Host::with(&["home/.ssh/keys/work", "home/.bashrc"]);
    let files = super::credential_files(&Policy::builtin(), &host.root.join("home"));
    assert_eq!(host.own(&files), ["home/.ssh/keys/work"]);
}

#[test]
fn secrets_are_withheld_unless_lent_and_a_token_always() {
    let token = format!("--grant pt_{}", "0a".repeat(16));
    let caller =
        [("LANG", "C"), ("A_TOKEN", "x"), ("B_TOKEN", "x"), ("FLAGS", &token), ("PORTERO_HOME", "/x")];
    let caller = caller.map(|(name, value)| (name.into(), value.into()));
    let (kept, withheld) = screen(&Policy::builtin(), &caller, &["B_TOKEN".into(), "FLAGS".into()], &[]);
    assert_eq!(Vec::from_iter(kept.into_keys()), ["B_TOKEN", "LANG"]);
    assert_eq!(withheld, ["A_TOKEN", "FLAGS"]);
}

#[test]
fn only_whole_paths_move() {
    let moved = |value: &str| moved(value.as_ref(), Path::new("/w"), Path::new("/copy"));
    assert_eq!(moved("/w/bin:/work::/w"), "/copy/bin:/work::/copy");
    assert_eq!(moved("http://host:80//a/"), "http://host:80//a/");
}
