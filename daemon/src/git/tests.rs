//! Holds the module to real git.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use portero_policy::{Policy, RelPath};
use portero_tree::ScratchDir;
use tempfile::TempDir;

use super::*;

struct Fixture {
    root: PathBuf,
    _dir: TempDir,
}

impl Fixture {
    fn new(script: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let fixture = Self { root: dir.path().canonicalize().unwrap(), _dir: dir };
        fixture.bash(
            "mkdir -p ~ work; git config --global user.name t; git config --global user.email t@example.org
             git config --global maintenance.auto false; git config --global protocol.file.allow always",
        );
        fixture.bash(&format!("cd work; {script}"));
        fixture
    }

    fn bash(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        bash.args(["-ec", script]).current_dir(&self.root).env_clear().envs(self.variables());
        let output = bash.env("PATH", "/usr/local/bin:/usr/bin:/bin").output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    fn variables(&self) -> Vec<(std::ffi::OsString, std::ffi::OsString)> {
        vec![("HOME".into(), self.root.join("home").into()), ("GIT_CONFIG_NOSYSTEM".into(), "1".into())]
    }

    fn environment(&self) -> Environment {
        Environment::new(&self.variables())
    }
}

fn path(text: &str) -> RelPath {
    RelPath::new(text).unwrap()
}

#[test]
fn every_form_of_index_gives_the_paths_that_git_lists() {
    for form in [
        "git init -q; git add .",
        "git init -q; git add -N .",
        "git init -q; git add .; git update-index --index-version 4",
        "git init -q; git add .; git update-index --split-index; git rm -q --cached a.txt",
        "git init -q --object-format=sha256; git add .",
        "git init -q; git -c index.skipHash=true add .",
    ] {
        let fx =
            Fixture::new(&format!("mkdir -p a/b; touch a/b/c a/b/d a.txt $(seq 30); {form}; touch a/new"));
        let (top, cache, policy, environment) =
            (fx.root.join("work"), Cache::default(), Policy::builtin(), fx.environment());
        let mut ignores = Ignores::new(&top, &cache, &policy, &environment);
        for name in ["a", "a/b/d", "a.txt", "a/new", "a.t"] {
            let by_git = !fx.bash(&format!("git -C work ls-files -- {name}")).is_empty();
            assert_eq!(ignores.is_tracked(&path(name)).unwrap(), by_git, "{name} after {form}");
        }
    }
}

#[test]
fn ignore_rules_are_gits() {
    const NAMES: [&str; 12] = [
        "x.log",
        "X.LOG",
        "a/x.log",
        "a/keep.log",
        "a/b/x.js",
        "x.{js,map}",
        "b/x",
        "a/b/x",
        "#x",
        "x ",
        "[x]",
        "c",
    ];
    for setup in [
        r"printf '*.log\n!keep.log\n' > .gitignore",
        r"printf '\xef\xbb\xbf*.log\r\n*.{js,map}\r\n' > .gitignore",
        r"printf '/b\n\\#x\nx\\ \n\\[x]\nc/\n' > .gitignore",
        r"printf 'a/**/x\n' > .gitignore; printf '!b/x\n*.[j]s\n' > a/.gitignore",
        r"printf 'a/\n!a/keep.log\n' > .git/info/exclude",
        r"echo '*.log' > .gitignore; git config core.ignoreCase true",
        r"echo '*.log' > rules; ln -s rules .gitignore",
        r"echo '*.log' > rules; git config core.excludesFile rules",
        r"mkdir -p ~/.config/git; echo '*.js' > ~/.config/git/ignore",
        r"echo '*.log' > ~/r; printf '[core]\nexcludesfile = ~/r # mine\n' > ~/more; git config --global include.path more",
        r"echo '*.log' > ~/r; git config -f ~/more core.excludesFile ~/r; git config --global includeIf.gitdir:work/.path more",
        r"echo '*.log' > ~/r; git config -f ~/more core.excludesFile ~/r; git config --global includeIf.gitdir:play/.path more",
        r"echo '*.log' > ~/r; git config -f ~/more core.excludesFile ~/r; git config --global includeIf.onbranch:main.path more",
    ] {
        let fx = Fixture::new(&format!("git init -qb main; mkdir -p a/b b; {setup}"));
        let (cache, policy, environment) = (Cache::default(), Policy::builtin(), fx.environment());
        for (top, prefix) in [(fx.root.join("work"), ""), (fx.root.join("work/a"), "a/")] {
            let mut ignores = Ignores::new(&top, &cache, &policy, &environment);
            for (name, inside) in NAMES.iter().filter_map(|name| Some((name, name.strip_prefix(prefix)?))) {
                let by_git = fx.bash(&format!("git -C work check-ignore '{name}' || true"));
                // Git also ignores all beneath an ignored top, which a workspace there cannot mean.
                if prefix.is_empty() || !setup.contains("'a/\\n") {
                    assert_eq!(
                        ignores.is_ignored(&path(inside), false),
                        !by_git.is_empty(),
                        "{name} after {setup}"
                    );
                }
            }
        }
    }
}

#[test]
fn repositories_are_found_where_git_finds_them() {
    let fx = Fixture::new(
        "git init -q; git commit -q --allow-empty -m one; mkdir -p deep/er broken/.git
         git worktree add -q ../side; git clone -q --separate-git-dir ../apart.git . ../apart
         git submodule -q add \"$PWD/../apart\" deep/library",
    );
    for dir in ["work", "work/deep/er", "work/broken", "work/deep/library", "side", "apart"] {
        let Repository { top, dir: own, common } =
            Repository::around(&fx.root.join(dir), &fx.root.join("home")).unwrap();
        let by_git = fx.bash(&format!(
            "git -C {dir} rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir"
        ));
        assert_eq!(Vec::from_iter(by_git.lines().map(PathBuf::from)), [top, own, common], "{dir}");
    }
    assert_eq!(Repository::around(&fx.root.join("home"), &fx.root.join("home")), None);
}

/// Filters `work`, and gives how many commits the search had to look at.
fn filter(fx: &Fixture, histories: &Histories, filtered: &mut FilteredObjects) -> usize {
    let (top, policy, progress) = (fx.root.join("work"), Policy::builtin(), Progress::default());
    let repository = Repository::at(&top).unwrap();
    let config = Config::read(Some(&repository), &fx.environment()).unwrap();
    let objects = Objects::open(&repository, &config).unwrap();
    let subject = Subject {
        repository: &repository,
        config: &config,
        objects: &objects,
        workspace: &top,
        policy: &policy,
        linked: &BTreeSet::new(),
    };
    let (history, listing) = (histories.of(&subject), objects.list(&mut |_: &Path| ()));
    history.catch_up(&subject, &listing, &progress, &mut || Ok(())).unwrap();
    let (secrets, _) = history.secrets(&subject, &BTreeSet::new()).unwrap();
    filtered.update(&objects, &listing, &secrets, &history).unwrap();
    progress.total.into_inner()
}

#[test]
fn a_filtered_pack_is_valid_and_lacks_only_the_secrets() {
    for (init, pack) in [
        ("", "git gc -q"),
        ("", "git -c repack.useDeltaBaseOffset=false repack -adq"),
        ("--object-format=sha256", "git gc -q"),
    ] {
        // The files in `b` are so like the secrets, and smaller, that git stores them as deltas against those.
        let fx = Fixture::new(&format!(
            "git init -q {init}; mkdir a b
             for n in 1 2 3 4; do
                 seq $((900 + n)) > b/of-the-very-same.env; (seq $((900 + n)); echo A_KEY=canary$n) > a/of-the-very-same.env
                 git add .; git commit -qm $n
             done; {pack}"
        ));
        let scratch = ScratchDir::open(&fx.root.join("scratch")).unwrap();
        let mut filtered = FilteredObjects::new(&scratch).unwrap();
        assert_eq!(filter(&fx, &Histories::new(fx.root.join("kept")), &mut filtered), 4);

        let bases = fx.bash("cd work; git verify-pack -v .git/objects/pack/*.idx | awk 'NF == 7 { print $7 }' | git cat-file --batch");
        assert!(bases.contains("canary"), "no delta has a secret for its base");
        let (real, twin) = (
            "cd work;".to_owned(),
            format!("cd work; export GIT_OBJECT_DIRECTORY={}/objects;", filtered.dir.display()),
        );
        fx.bash(&format!("{twin} git verify-pack $GIT_OBJECT_DIRECTORY/pack/*.idx"));
        let [all, left] =
            [&real, &twin].map(|git| fx.bash(&format!("{git} git cat-file --batch-all-objects --batch")));
        assert!(all.contains("canary") && !left.contains("canary"));
        let [before, after] = [&real, &twin].map(|git| fx.bash(&format!("{git} git log -p -- b")));
        assert_eq!(before, after);
    }
}

#[test]
fn only_new_commits_are_searched_after_a_restart_or_a_repack() {
    let commit = "echo $RANDOM >> a; git add .; git commit -qm more";
    let fx = Fixture::new(&format!("git init -q; for n in 1 2 3; do {commit}; done; git gc -q"));
    let scratch = ScratchDir::open(&fx.root.join("scratch")).unwrap();
    let searched =
        || filter(&fx, &Histories::new(fx.root.join("kept")), &mut FilteredObjects::new(&scratch).unwrap());
    assert_eq!([searched(), searched()], [3, 0]);
    fx.bash(&format!("cd work; {commit}; git gc -q"));
    assert_eq!(searched(), 1);
    fx.bash(&format!("cd work; {commit}"));
    assert_eq!([searched(), searched()], [1, 0]);
    fx.bash("truncate -s -1 kept/*/record-1");
    assert_eq!(searched(), 5);
}
