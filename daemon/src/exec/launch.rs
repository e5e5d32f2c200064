//! Runs a judged text, confined, on a session's view.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use portero_ledger::Entry;
use portero_policy::delegation::history::CheckRun;
use portero_policy::{Judgement, Tier, decode, encode, shell};
use portero_protocol::{Caller, Connection};
use portero_sandbox::{Cell, Exit, Job, Limits};

use super::checks::Watcher;
use super::lend::Loan;
use super::wait::{Cut, wait};
use crate::call::Call;
use crate::error::{Context, Error, Result, lock};
use crate::view::Session;
use crate::{disk, host, net};

pub struct Launch<'a> {
    pub caller: &'a Caller,
    pub text: &'a str,
    /// `None` for the gate's own scripts.
    pub judgement: Option<&'a Judgement>,
    pub loan: &'a Loan,
    pub stdio: &'a [OwnedFd; 3],
    pub timeout: Duration,
    pub tier: Tier,
    pub cell: &'a Cell,
    /// The request's record, for those of its connections.
    pub entry: &'a Entry,
}

pub struct Ended {
    pub exit: Exit,
    pub cut: Option<Cut>,
    pub checks: Vec<CheckRun>,
    /// The variables that were kept from it as secrets.
    pub withheld: Vec<String>,
    pub connected: bool,
    pub notes: Vec<String>,
    /// Dropping this unmounts the view.
    pub remains: portero_sandbox::Running,
}

/// A limit in bytes, where 0 means none.
pub fn bytes(megabytes: u64) -> u64 {
    if megabytes == 0 { u64::MAX / 2 } else { megabytes.saturating_mul(1 << 20).min(u64::MAX / 2) }
}

impl Launch<'_> {
    /// `None` if overlayfs was refused, which the workspace then remembers: nothing has run.
    pub fn run(
        &self,
        call: &Call<'_>,
        session: &Session<'_>,
        client: &mut Connection,
    ) -> Result<Option<Ended>> {
        let copy = (self.tier == Tier::Landlock).then_some(session.tree.as_path());
        let map = |text: &str| match copy {
            Some(copy) => map_paths(text, call.root(), copy, &self.cell.tmp()),
            None => text.to_owned(),
        };
        let watched = self.judgement.filter(|judgement| !judgement.checks.is_empty());
        let watcher = watched.map(|_| Watcher::new()).transpose().cannot("watch the checks")?;
        let script = match watcher.as_ref().zip(watched) {
            Some((watcher, judgement)) => {
                // The program's own path joins last: it may lie in the workspace or under `/tmp`.
                let exe = shell::quote(&encode(call.gate.exe.as_os_str())).into_owned();
                map(&watcher.instrument(self.text, judgement, map)).replace(&watcher.program(), &exe)
            }
            None => map(self.text),
        };
        let (env, withheld) =
            host::environment(&call.policy, &self.caller.variables(), &self.loan.variables, self.cell, copy);
        let limits = &call.policy.settings().limits;
        let mut relays = Vec::new();
        let mut stream = |index: usize| {
            let own = self.stdio[index].try_clone()?;
            if index == 0 || self.loan.mask.is_empty() {
                return Ok(own);
            }
            self.loan.mask.clone().filter(own).map(|(pipe, relay)| (pipe, relays.push(relay)).0)
        };
        let streams = "pass on the standard streams";
        let (view, mount) = session.for_sandbox().cannot("pass on the view")?;
        let mut job = Job {
            view,
            mount,
            program: bash(),
            argv: bash_arguments(decode(&script)),
            env,
            cwd: copy
                .zip(call.cwd.strip_prefix(call.root()).ok())
                .map_or_else(|| call.cwd.clone(), |(copy, rest)| copy.join(rest)),
            umask: self.caller.umask.unwrap_or(0o022) & 0o777,
            stdio: [stream(0).cannot(streams)?, stream(1).cannot(streams)?, stream(2).cannot(streams)?],
            extra_fd: watcher.as_ref().map(Watcher::descriptor).transpose().cannot("watch the checks")?,
            hidden: call.now.secrets.outside().to_vec(),
            sockets: Vec::new(),
            limits: Limits {
                memory_mb: limits.memory_mb,
                processes: limits.processes,
                file_mb: limits.disk_mb,
            },
        };
        let attached = net::attach(call, self.tier, self.cell, self.entry, &mut job)?;
        let mut running = match self.cell.start(job) {
            Err(error) if error.is_overlay_refused() && self.tier == Tier::Overlay => {
                *lock(&call.grant.workspace.overlay_refused) = Some(error.to_string());
                return Ok(None);
            }
            other => other.map_err(|error| Error::failed(format!("{error}. Nothing was run.")))?,
        };
        let is_too_big = || session.exceeds(bytes(limits.disk_mb), &[&self.cell.spec().scratch]);
        let (exit, cut) = wait(call, &mut running, client, self.timeout, is_too_big)?;
        if cut.is_none() {
            relays.into_iter().for_each(|relay| drop(relay.join()));
        }
        // Whatever the check did to a lent file, no later command may find it.
        if let Ok(tree) = crate::change::Root::open(&session.tree) {
            for entry in self.loan.files.iter().filter_map(|file| tree.entry(file).ok()) {
                disk::remove(&entry.path).cannot("take a lent file back")?;
            }
        }
        let (notes, connected) = attached.finish(call, self.judgement, exit.code);
        let authority = call.terms.authority();
        let checks = watcher.zip(watched).map(|(watcher, judgement)| {
            watcher.results(self.text, judgement, &authority.checks, &self.loan.mask)
        });
        Ok(Some(Ended {
            exit,
            cut,
            checks: checks.unwrap_or_default(),
            withheld,
            connected,
            notes,
            remains: running,
        }))
    }
}

/// Without namespaces, the workspace and `/tmp` are elsewhere. Any of the four may lie beneath `/tmp`.
fn map_paths(text: &str, workspace: &Path, copy: &Path, tmp: &Path) -> String {
    const STAND_IN: &str = "/portero-view-of-the-workspace";
    let [workspace, copy, tmp] = [workspace, copy, tmp].map(|path| encode(path.as_os_str()));
    let text = shell::map_paths(&shell::map_paths(text, &workspace, STAND_IN), "/tmp", &tmp);
    shell::map_paths(&text, STAND_IN, &copy)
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
