//! `portero doctor`: tries each protection, and says how to get those that are missing.

mod attempts;
mod protections;
mod remedies;
mod setup;
mod trial;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use portero_policy::{Tier, visible};
use portero_protocol::Home;
use serde::Serialize;

use crate::connect;
use crate::failure::Failure;
use crate::flags::WorkspaceFlag;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    workspace: WorkspaceFlag,
    /// The doctor's own half of a trial, inside the sandbox
    #[arg(long, hide = true, value_name = "PLAN")]
    attempt: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Active,
    Degraded,
    Unavailable,
}

#[derive(Debug, Serialize)]
struct Finding {
    name: &'static str,
    status: Status,
    detail: String,
    fix: Option<String>,
    /// The gate cannot be relied on until this is fixed. A missing tier is not, if a lower one works.
    fatal: bool,
}

impl Finding {
    fn active(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: Status::Active, detail: detail.into(), fix: None, fatal: false }
    }

    fn degraded(name: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Degraded, fix: Some(fix.into()), ..Self::active(name, detail) }
    }

    fn unavailable(name: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Unavailable, ..Self::degraded(name, detail, fix) }
    }

    fn fatal(self) -> Self {
        Self { fatal: true, ..self }
    }
}

#[derive(Serialize)]
struct Diagnosis {
    version: u32,
    ok: bool,
    /// What a command would get here. None if nothing can run.
    tier: Option<Tier>,
    workspace: Option<String>,
    checks: Vec<Finding>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    if let Some(plan) = &args.attempt {
        return attempts::run(plan);
    }
    let (home, caller) = (connect::home()?, args.workspace.caller()?);
    let (workspace, workspace_findings) = setup::workspace(&caller)?;
    let (minimum_tier, policy) = setup::policy(&home, workspace.as_deref());

    let (tier, mut checks) = protections::examine(&home, workspace.as_deref(), caller.tier, minimum_tier);
    checks.extend([policy, setup::ledger(&home)]);
    checks.extend(workspace_findings);
    // What a runtime loads depends on the folder that it starts in.
    let start = workspace.clone().filter(|root| !caller.folder().starts_with(root));
    checks.extend(setup::runtimes(&start.unwrap_or_else(|| caller.folder())));

    let ok = !checks.iter().any(|finding| finding.fatal);
    let workspace = workspace.map(|path: PathBuf| path.to_string_lossy().into_owned());
    let diagnosis = Diagnosis { version: 1, ok, tier, workspace, checks };
    print(&if args.json {
        portero_ledger::inert_json(&serde_json::to_string(&diagnosis).map_err(Failure::gate)?).to_string()
            + "\n"
    } else {
        diagnosis.to_text()
    })?;
    Ok(u8::from(!ok))
}

/// The tier that commands get in `workspace`, with what would improve it.
pub fn describe_tier(home: &Home, workspace: &Path) -> String {
    let asked = std::env::var("PORTERO_TIER").ok().and_then(|name| name.parse().ok());
    let (tier, findings) = protections::examine(home, Some(workspace), asked, Tier::Landlock);
    let fatal = findings.iter().find(|finding| finding.fatal);
    let obstacle = fatal.or(findings.iter().find(|finding| finding.status == Status::Unavailable));
    let mut text = match (tier.filter(|_| fatal.is_none()), obstacle) {
        (Some(Tier::Overlay), _) => "Commands run on the overlay tier, the best one.".to_owned(),
        (Some(tier), None) => format!("Commands run on the {tier} tier, because PORTERO_TIER asks for it."),
        (Some(tier), Some(obstacle)) => {
            format!("Commands run on the {tier} tier: {}. For a better one:", obstacle.detail)
        }
        (None, _) => format!(
            "No command can run here: {}. To mend that:",
            obstacle.map_or("", |obstacle| &obstacle.detail)
        ),
    };
    text = visible(&text);
    for line in obstacle.iter().flat_map(|obstacle| &obstacle.fix).flat_map(|fix| fix.lines()) {
        let _ = write!(text, "\n  {}", visible(line));
    }
    text + "\n"
}

impl Diagnosis {
    fn to_text(&self) -> String {
        let mut text =
            format!("tier: {}\n", self.tier.map_or("none, so nothing runs".into(), |tier| tier.to_string()));
        if let Some(workspace) = &self.workspace {
            let _ = writeln!(text, "workspace: {}", visible(workspace));
        }
        text.push('\n');
        let mut last_fix = None;
        for Finding { name, status, detail, fix, .. } in &self.checks {
            let mut label = format!("{:<12} {name}", format!("{status:?}").to_lowercase());
            let fix = fix.as_ref().map(|fix| match last_fix.replace(fix) {
                Some(last) if last == fix => "fix: the same".into(),
                _ => format!("fix: {fix}"),
            });
            for line in detail.lines().chain(fix.iter().flat_map(|fix| fix.lines())) {
                let _ = writeln!(text, "{:<30}{}", std::mem::take(&mut label), visible(line));
            }
        }
        text
    }
}
