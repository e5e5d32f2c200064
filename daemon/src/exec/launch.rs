//! Runs a judged text, confined, on a session's view.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use portero_policy::delegation::history::CheckRun;
use portero_policy::{Judgement, Tier, decode, encode, shell};
use portero_protocol::{Caller, Connection};
use portero_sandbox::{Exit, Limits, RunSpec};
use portero_tree::{Root, disk, lock};

use super::checks::Watcher;
use super::jobs::{Leftover, Surroundings};
use super::lend::Loan;
use super::map::map_paths;
use super::output::{Output, Pipes};
use super::sandboxes::{Confined, Needs};
use super::wait::{Cut, DiskWatch, Wait};
use crate::error::{Context, Error, Result};
use crate::net::{self, Network};
use crate::view::Session;
use crate::{git, host};

pub struct Launch<'a> {
    pub needs: Needs<'a>,
    pub tier: Tier,
    pub confined: &'a Arc<Confined>,
    /// This program, which watches the checks.
    pub exe: &'a Path,
    pub caller: &'a Caller,
    pub cwd: &'a Path,
    pub text: &'a str,
    /// A hidden command of this program, which runs in place of `text`.
    pub helper: Option<&'a str>,
    /// `None` for the gate's own scripts.
    pub judgement: Option<&'a Judgement>,
    pub loan: &'a Loan,
    pub screened: &'a Screened,
    pub stdio: &'a [OwnedFd; 3],
    pub timeout: Duration,
    /// It sees the workspace change while it runs.
    pub is_live: bool,
    pub may_leave_job: bool,
    /// The caller closes its output pipes after the reply.
    pub is_relayed: bool,
    pub network: &'a Network,
    pub reach: net::Access<'a>,
    /// Called a few times a second while a live command runs.
    pub upkeep: &'a dyn Fn(),
    /// Gives the reason once the command should be stopped.
    pub interruption: &'a dyn Fn() -> Option<&'static str>,
}

/// Files of the host that one command does not see as they are.
#[derive(Default)]
pub struct Screened {
    pub hidden: Vec<PathBuf>,
    /// Shown without their tokens.
    pub configs: Vec<PathBuf>,
}

pub struct Ended {
    pub exit: Exit,
    pub cut: Option<Cut>,
    pub checks: Vec<CheckRun>,
    /// The variables that were kept from it as secrets.
    pub withheld: Vec<String>,
    /// `None` if it had no network.
    pub traffic: Option<net::Traffic>,
    /// What it wrote outside the workspace, caches and temporary files aside.
    pub outside: Vec<String>,
    /// Dropping this unmounts the view.
    pub remains: Option<portero_sandbox::Running>,
    pub leftover: Option<Leftover>,
}

impl Ended {
    /// Whether it, or a check in it, failed by itself.
    pub fn has_failed(&self) -> bool {
        self.cut.is_none() && (self.exit.code != 0 || self.checks.iter().any(|check| check.exit_code != 0))
    }
}

impl Launch<'_> {
    /// `None` if overlayfs was refused, which the workspace then remembers: nothing has run.
    pub fn run(&self, session: &mut dyn Session, client: &mut Connection) -> Result<Option<Ended>> {
        let Needs { policy, workspace, snapshot, .. } = self.needs;
        let sandbox = &self.confined.sandbox;
        let tree = session.tree().to_owned();
        let copy = (self.tier == Tier::Landlock).then_some(&*tree);
        let map = |text: &str| match copy {
            Some(copy) => map_paths(text, self.confined, copy),
            None => text.to_owned(),
        };
        let watched = self.judgement.filter(|judgement| !judgement.checks.is_empty());
        let watcher = watched.map(|_| Watcher::new()).transpose().cannot("watch the checks")?;
        // The program's own path is not mapped: it may lie in the workspace or under `/tmp`.
        let exe = || shell::quote(&encode(self.exe.as_os_str())).into_owned();
        let script = match (self.helper, watcher.as_ref().zip(watched)) {
            (Some(helper), _) => format!("exec {} {helper}", exe()),
            (None, Some((watcher, judgement))) => {
                map(&watcher.instrument(self.text, judgement, map)).replace(&watcher.program(), &exe())
            }
            (None, None) => map(self.text),
        };
        let (mut env, withheld) = host::environment(
            policy,
            &self.caller.variables(),
            &self.loan.variables,
            snapshot.secrets.values(),
            (sandbox, &self.confined.tmpdir),
            copy,
        );
        if let Some(copy) = copy.filter(|_| disk::is_root()) {
            let trusted =
                workspace.trusted_by_git(&snapshot.secrets, &git::Environment::new(self.needs.env), copy);
            host::add_git_settings(&mut env, "safe.directory", &trusted);
        }
        let limits = &policy.settings().limits;
        let streams = "pass on the standard streams";
        let [stdin, stdout, stderr] = self.stdio;
        let pipes = match (self.may_leave_job, self.is_relayed) {
            (false, _) => Pipes::Brief,
            (true, true) => Pipes::Relayed,
            (true, false) => Pipes::Shared,
        };
        let (mut output, [stdout, stderr]) =
            Output::open([stdout, stderr], &self.loan.mask, pipes).cannot(streams)?;
        let (view, mount) = session.for_sandbox().cannot("pass on the view")?;
        let mut spec = RunSpec {
            view,
            mount,
            program: bash(),
            argv: bash_arguments(decode(&script)),
            env,
            cwd: copy
                .zip(self.cwd.strip_prefix(&workspace.root).ok())
                .map_or_else(|| self.cwd.to_owned(), |(copy, rest)| copy.join(rest)),
            umask: self.caller.umask.unwrap_or(0o022) & 0o777,
            stdio: [stdin.try_clone().cannot(streams)?, stdout, stderr],
            extra_fd: watcher.as_ref().map(Watcher::descriptor).transpose().cannot("watch the checks")?,
            hidden: self.screened.hidden.clone(),
            configs: self.screened.configs.clone(),
            sockets: Vec::new(),
            limits: Limits {
                memory_mb: limits.memory_mb,
                processes: limits.processes,
                file_mb: limits.disk_mb,
            },
            may_leave_job: self.may_leave_job,
        };
        let network = self.network.attach(self.reach, sandbox, &mut spec)?;
        let (mut running, mount) = match sandbox.start(spec) {
            Err(error) if error.is_overlay_refused() && self.tier == Tier::Overlay => {
                *lock(&workspace.overlay_refused) = Some(error.to_string());
                return Ok(None);
            }
            other => other.map_err(|error| Error::failed(format!("{error}. Nothing was run.")))?,
        };
        session.set_mount(mount);
        let mut disk = DiskWatch::new(limits, session);
        let Self { is_live, timeout, upkeep, interruption, .. } = *self;
        let wait = Wait {
            running: &mut running,
            output: &mut output,
            session,
            sandbox,
            disk: &mut disk,
            is_live,
            timeout,
            upkeep,
            interruption,
        };
        let (exit, cut) = wait.run(client)?;
        let has_job = exit.has_job && cut.is_none();
        let (traffic, remains, leftover) = if has_job {
            session.leave_to_job();
            let traffic = network.so_far();
            let surroundings = Surroundings { output, network, disk, confined: self.confined.clone() };
            (traffic, None, Some(Leftover { running, surroundings }))
        } else {
            running.kill().map_err(Error::failed)?;
            // Whatever the check did to a lent file, no later command may find it.
            let root = Root::open(&tree).ok();
            for lent in self.loan.files.iter().filter_map(|file| root.as_ref()?.locate(file).ok()) {
                disk::remove(&lent.path).cannot("take a lent file back")?;
            }
            (network.finish(), Some(running), None)
        };
        let checks = watcher.zip(watched).map(|(watcher, judgement)| {
            watcher.results(self.text, judgement, &self.loan.mask, |output| {
                as_in_workspace(output, &tree, &workspace.root)
            })
        });
        Ok(Some(Ended {
            exit,
            cut,
            checks: checks.unwrap_or_default(),
            withheld,
            traffic,
            outside: lock(&self.confined.outside).take(),
            remains,
            leftover,
        }))
    }
}

/// Output with the workspace's path in place of a copy's, so that it reads the same from every view.
pub fn as_in_workspace(output: &str, copy: &Path, workspace: &Path) -> String {
    output.replace(&*copy.to_string_lossy(), &workspace.to_string_lossy())
}

/// The system's bash, whatever the caller's `PATH` puts first.
fn bash() -> OsString {
    ["/bin/bash", "/usr/bin/bash"].into_iter().find(|path| Path::new(path).exists()).unwrap_or("bash").into()
}

/// Linux takes no argument of 128 KiB, so a longer script goes in pieces, which bash joins.
fn bash_arguments(script: OsString) -> Vec<OsString> {
    const LONGEST: usize = (128 << 10) - 1;
    const JOIN: &str = r#"printf -v _text %s "$@"; set --; eval "unset _text; $_text""#;
    if script.len() <= LONGEST {
        return vec!["bash".into(), "-c".into(), "--".into(), script];
    }
    let pieces = script.as_bytes().chunks(LONGEST).map(|piece| OsStr::from_bytes(piece).into());
    ["bash", "-c", JOIN, "bash"].map(Into::into).into_iter().chain(pieces).collect()
}
