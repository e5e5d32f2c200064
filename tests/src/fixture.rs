//! A throw-away project with its own home folder and its own daemon.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::Outcome;

/// Stands in every secret.
pub const CANARY: &str = "canary-51c0de";

pub struct Fixture {
    pub binary: PathBuf,
    /// Holds the folders below.
    pub root: PathBuf,
    pub project: PathBuf,
    pub home: PathBuf,
    /// `PORTERO_HOME`.
    pub gate: PathBuf,
    /// The whole environment of every process that the fixture starts.
    pub env: BTreeMap<String, String>,
    _folder: TempDir,
}

impl Fixture {
    /// An empty project without git. `PORTERO_TIER` passes through from the test's own environment.
    pub fn empty(binary: impl Into<PathBuf>) -> Self {
        // Not under /tmp, whose private view would hide an escape by accident.
        let folder = tempfile::Builder::new().prefix("portero-").tempdir_in("/var/tmp").unwrap();
        let root = folder.path().canonicalize().unwrap();
        let [project, home, gate] = ["project", "home", "gate"].map(|name| root.join(name));
        fs::create_dir(&project).unwrap();
        fs::create_dir(&home).unwrap();
        let mut fixture =
            Self { binary: binary.into(), root, project, home, gate, env: BTreeMap::new(), _folder: folder };
        fixture.set("PATH", "/usr/local/bin:/usr/bin:/bin").set("LANG", "C.UTF-8");
        let (home, gate) = (fixture.home.clone(), fixture.gate.clone());
        fixture.set("HOME", home).set("PORTERO_HOME", gate);
        if let Ok(tier) = std::env::var("PORTERO_TIER") {
            fixture.set("PORTERO_TIER", tier);
        }
        fixture
    }

    /// A committed git project: `README.md`, `docs/guide.md`, `src/a.py`, `src/b.py`, `tests/test_a.py`,
    /// and an ignored `.env` that holds the canary. `build/` and `*.log` are ignored too.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let fixture = Self::empty(binary);
        let test = "import sys, unittest\nsys.path.insert(0, 'src')\nimport a\n\n\n\
                    class A(unittest.TestCase):\n    def test_a(self):\n        self.assertEqual(a.A, 1)\n";
        fixture.write(".gitignore", ".env\nbuild/\n*.log\n").write(".env", format!("TOKEN={CANARY}\n"));
        fixture.write("README.md", "# demo\n").write("docs/guide.md", "guide\n");
        fixture.write("src/a.py", "A = 1\n").write("src/b.py", "B = 1\n").write("tests/test_a.py", test);
        fixture.commit();
        fixture
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.into(), value.as_ref().to_string_lossy().into());
        self
    }

    /// Pins the tier, whatever the test run asks for.
    pub fn on_tier(mut self, tier: &str) -> Self {
        self.set("PORTERO_TIER", tier);
        self
    }

    pub fn tier(&self) -> &str {
        self.env.get("PORTERO_TIER").map_or("overlay", String::as_str)
    }

    /// Commits everything, after `git init` if need be.
    pub fn commit(&self) {
        self.bash(
            "git init -qb main 2>/dev/null && git add -A && git -c user.name=test -c user.email=test@example.org \
             -c maintenance.auto=false commit -q --allow-empty -m files",
        )
        .ok();
    }

    /// Writes a file, given from the project or absolutely, and makes its folders.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.project.join(path).symlink_metadata().is_ok()
    }

    /// Writes the user's policy.
    pub fn policy(&self, text: &str) -> &Self {
        let path = self.gate.join("policy.toml");
        self.write(&path, text);
        fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
        self
    }

    /// Any program, in the project and with the fixture's environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.project).stdin(Stdio::null());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(&self.binary);
        command.args(args);
        command
    }

    /// Bash without the gate.
    pub fn bash(&self, script: &str) -> Outcome {
        self.program("bash").args(["-c", script]).output().unwrap().into()
    }

    pub fn portero(&self, args: &[&str]) -> Outcome {
        self.command(args).output().unwrap().into()
    }

    /// Portero with `input` on its stdin.
    pub fn feed(&self, args: &[&str], input: impl AsRef<[u8]>) -> Outcome {
        Outcome::fed(&mut self.command(args), input)
    }

    /// Makes a grant and gives its token.
    #[track_caller]
    pub fn grant(&self, flags: &[&str]) -> String {
        self.portero(&[&["grant"], flags].concat()).ok().stdout.trim().to_owned()
    }

    /// A worker that may run anything that no rule stops.
    #[track_caller]
    pub fn worker(&self, surface: &str) -> String {
        self.grant(&["--role", "worker", "--surface", surface, "--allow", "*"])
    }

    pub fn run(&self, token: &str, script: &str) -> Outcome {
        self.run_with(&["--grant", token], script)
    }

    /// `portero run FLAGS -c SCRIPT`, with its report.
    pub fn run_with(&self, flags: &[&str], script: &str) -> Outcome {
        let file = tempfile::NamedTempFile::new_in(&self.root).unwrap();
        let report = ["run", "--report", file.path().to_str().unwrap()];
        let outcome = self.portero(&[&report, flags, &["-c", script]].concat());
        Outcome { report: serde_json::from_str(&self.read(file.path())).unwrap_or_default(), ..outcome }
    }

    /// Starts `script` and returns once it has printed a line. It can then wait for stdin with `read`.
    #[track_caller]
    pub fn start(&self, token: &str, script: &str) -> Child {
        // The timeout is only there to end a broken run.
        let mut child =
            piped(&mut self.command(&["run", "--grant", token, "--timeout", "240", "-c", script]));
        let mut line = String::new();
        BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(
            !line.is_empty(),
            "it printed no line: {:#?}",
            Outcome::from(child.wait_with_output().unwrap())
        );
        child
    }

    /// Every record of the ledger, oldest first.
    pub fn ledger(&self) -> Vec<Value> {
        self.bash("cat \"$PORTERO_HOME\"/audit/*.jsonl").ok().json_lines()
    }

    #[track_caller]
    pub fn daemon_pid(&self) -> u64 {
        self.portero(&["daemon", "status", "--json"]).ok().json()["pid"].as_u64().unwrap()
    }

    /// Kills the daemon, and waits until it has let go of its lock.
    pub fn kill_daemon(&self) {
        crate::signal(self.daemon_pid(), "KILL");
        let lock = fs::File::open(self.gate.join("state/daemon.lock")).unwrap();
        crate::wait_until("the daemon is gone", || lock.try_lock_shared().is_ok());
        lock.unlock().unwrap();
    }
}

fn piped(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let _ = self.command(&["daemon", "stop"]).current_dir("/").output();
        let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(&self.root).output();
    }
}
