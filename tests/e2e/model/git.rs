//! The parent's use of git. None of it changes a file's content, though it removes empty directories.

use super::invariants::STAGING_PREFIX;
use super::world::World;

/// What follows `git add -A`, after which no file is untracked.
const SCRIPTS: [&str; 4] = [
    "true",
    "git commit -q --allow-empty -m step",
    "{ git diff --cached --quiet || { git stash -q && git stash pop -q; }; }",
    "git clean -fdxq",
];
const SETTINGS: &str = "git() { command git -c user.name=test -c user.email=test@example.org -c maintenance.auto=false \"$@\"; }";

impl World {
    pub fn use_git(&mut self) {
        self.run_git();
        self.tree = self.read_tree();
    }

    pub fn run_git(&mut self) {
        let script = self.random.pick(SCRIPTS).unwrap();
        self.trace(format!("git add -A && {script}"));
        let before = self.read_tree();
        self.fx
            .bash(&format!("{SETTINGS}; git add -A && git ls-files && {script}"))
            .ok()
            .lacks(STAGING_PREFIX);
        let after = self.read_tree();
        let is_file = |path: &&String| before.text(path).or(after.text(path)).is_some();
        assert_eq!(before.differences(&after).iter().find(is_file), None, "git changed a file");
    }
}
