//! A project, a new home folder and a scripted model, for one run of one client.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use portero_tests::Fixture;

use crate::model::Model;

/// Only there to end a broken run.
const DEADLINE: Duration = Duration::from_secs(600);

pub struct Stage {
    pub fx: Fixture,
    pub model: Model,
    /// The installed `node_modules`.
    pub packages: PathBuf,
}

impl Stage {
    pub fn new() -> Self {
        let tools =
            PathBuf::from(env::var_os("PORTERO_CLIENTS").expect("start these tests with tests/clients/run"));
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        assert!(routes.lines().count() <= 1, "the clients must have no network but loopback:\n{routes}");

        let mut fx = Fixture::new(env!("CARGO_BIN_EXE_portero"));
        let packages = tools.join("node_modules");
        let codex = packages.join("@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl");
        // Codex brings the `rg` that OpenCode and Pi would otherwise download.
        let folders = [
            fx.binary.with_file_name(""),
            tools.join("node/bin"),
            codex.join("bin"),
            codex.join("codex-path"),
        ];
        let path = env::join_paths(folders.into_iter().chain(["/usr/bin".into(), "/bin".into()])).unwrap();
        let temporary = fx.root.join("tmp");
        fs::create_dir(&temporary).unwrap();
        fx.set("PATH", path)
            .set("SHELL", "/bin/bash")
            .set("TMPDIR", temporary)
            .set("PORTERO_HOOK_TIMEOUT", "300");
        fx.bash("git config user.name test && git config user.email test@example.org").ok();
        Self { fx, model: Model::start(), packages }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.model.port)
    }

    /// Runs a client to its end, by which it must have played every script.
    pub fn play(&self, client: &mut Command) {
        let path = self.fx.root.join("client.log");
        let log = File::create(&path).unwrap();
        let mut child = client.stdout(log.try_clone().unwrap()).stderr(log).process_group(0).spawn().unwrap();
        let deadline = Instant::now() + DEADLINE;
        while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(50));
        }
        let group = rustix::process::Pid::from_child(&child);
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        let (status, unplayed) = (child.wait().unwrap(), self.model.unplayed());
        // Shown when a test fails.
        println!("{}\n{}", self.fx.read(&path), self.model.transcripts());
        assert!(status.success() && unplayed.is_empty(), "{status}; not played: {unplayed:?}");
    }

    #[track_caller]
    pub fn assert_heard(&self, script: &str, text: &str) {
        assert!(self.model.heard(script).contains(text), "the {script} never heard {text:?}");
    }
}
