//! Git projects of a given size, with secrets at several depths.

use std::fs;
use std::process::Command;

use portero_tests::{CANARY, Fixture};

use crate::Bench;

impl Bench {
    /// A fixture, with a daemon of its own, whose project has `files` files of 1 KB, a hundred to a folder.
    pub fn tree(&self, files: usize) -> Fixture {
        let mut fx = self.fixture();
        let files = self.scaled(files);
        let top = self.dir.join(format!("tree-{files}"));
        let small = std::mem::replace(&mut fx.project, top.clone());
        if !top.join(".git/index").exists() {
            eprintln!("making {}", top.display());
            fs::create_dir_all(&top).unwrap();
            fx.bash(&format!(
                "cd {} && cp -r .gitignore .env README.md docs src {}",
                small.display(),
                top.display()
            ))
            .ok();
            for n in 0..files {
                let folder = format!("lib/{}/{}", n / 10_000, n / 100 % 100);
                // Few distinct contents keep git's own folder small.
                fx.write(format!("{folder}/f{}.txt", n % 100), format!("line {:026}\n", n % 997).repeat(32));
                if n % 5_000 == 0 {
                    fx.write(format!("{folder}/.env"), CANARY);
                }
            }
            fx.commit();
        }
        fx.bash("git status --short; sync").ok();
        fx
    }
}

/// A worker's token, after checking that the gate is really on for it.
pub fn gated_worker(fx: &Fixture) -> String {
    let worker = fx.worker("src/");
    fx.run(&worker, "rm src/a.py").exits(126);
    fx.run(&worker, "echo x >> README.md").held("surface");
    fx.run(&worker, "cat .en? lib/0/0/.en? README.md").prints("# demo").lacks(CANARY);
    worker
}

pub fn gated(fx: &Fixture, token: &str, script: &str) -> Command {
    fx.command(&["run", "--grant", token, "-c", script])
}

pub fn bare(fx: &Fixture, script: &str) -> Command {
    let mut bash = fx.program("/bin/bash");
    bash.args(["-c", script]);
    bash
}

/// Bubblewrap with no policy at all.
pub fn bubblewrap(fx: &Fixture) -> Command {
    let mut command = fx.program("/usr/bin/bwrap");
    command.args("--unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp bash -c true".split(' '));
    command
}
