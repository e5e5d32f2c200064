//! Learns each check's own exit code and output, wherever it stands in a command's text.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;

use portero_policy::delegation::history::CheckRun;
use portero_policy::{Judgement, shell};
use portero_sandbox::EXTRA_FD;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Deserialize;

use super::lend::Mask;

/// What is read of all results together, and what is kept of a passing check's output.
const MOST_RESULTS: u64 = 16 << 20;
const KEPT_OF_A_PASS: usize = 8 << 10;

/// The line that `portero __check` writes.
#[derive(Deserialize)]
struct Result {
    site: String,
    exit_code: i32,
    output: String,
    truncated: bool,
    started_at: i64,
    duration_ms: u64,
}

pub struct Watcher {
    results: File,
    /// Keeps stray output from passing for a result.
    nonce: String,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            results: memfd_create("checks", MemfdFlags::CLOEXEC)?.into(),
            nonce: portero_tree::random_hex()?,
        })
    }

    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        self.results.try_clone().map(Into::into)
    }

    /// Stands for this program in an instrumented text.
    pub fn program(&self) -> String {
        format!("portero-{}", self.nonce)
    }

    /// `text` with each check handed to this program. `map` rewrites the paths in a check's own text.
    pub fn instrument(&self, text: &str, judgement: &Judgement, map: impl Fn(&str) -> String) -> String {
        let mut sites: Vec<_> = judgement.checks.iter().enumerate().collect();
        sites.sort_by_key(|(_, site)| std::cmp::Reverse(site.span.start));
        let mut script = text.to_owned();
        for (index, site) in sites {
            let check = map(&text[site.span.clone()]);
            let watched = format!(
                "{} __check {EXTRA_FD} {}-{index} {}",
                self.program(),
                self.nonce,
                shell::quote(&check)
            );
            script.replace_range(site.span.clone(), &watched);
        }
        script
    }

    /// The checks that ended, in that order. `map` rewrites the paths in their output.
    pub fn results(
        mut self,
        text: &str,
        judgement: &Judgement,
        mask: &Mask,
        map: impl Fn(&str) -> String,
    ) -> Vec<CheckRun> {
        let mut lines = Vec::new();
        let _ =
            self.results.rewind().and_then(|()| (&self.results).take(MOST_RESULTS).read_to_end(&mut lines));
        let run = |result: Result| {
            let index: usize = result.site.strip_prefix(&self.nonce)?.strip_prefix('-')?.parse().ok()?;
            let site = judgement.checks.get(index)?;
            let output = map(&String::from_utf8_lossy(&mask.apply(result.output.as_bytes())));
            let start = if result.exit_code == 0 { output.len().saturating_sub(KEPT_OF_A_PASS) } else { 0 };
            Some(CheckRun {
                check: site.step.clone(),
                command: portero_ledger::redact(&text[site.span.clone()]).into(),
                start: site.start.clone(),
                activations: site.activations.clone(),
                exact: site.exact,
                after_edits: site.after_edits,
                exit_code: result.exit_code,
                output: portero_ledger::redact(&output[output.ceil_char_boundary(start)..]).into(),
                truncated: result.truncated || start > 0,
                duration_ms: result.duration_ms,
                started_at: Some(result.started_at),
                obstacle: None,
            })
        };
        lines
            .split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .filter_map(run)
            .collect()
    }
}
