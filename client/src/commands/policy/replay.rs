//! `policy replay`: what a draft would have decided about the ledger's commands.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};

use portero_ledger::{Entry, Error, Kind, Reader, Record, inert_json};
use portero_policy::layers::{Layer, Problem};
use portero_policy::{Authority, Judgement, Place, Policy, RelPath, SecretName, Verdict, judge, visible};
use serde_json::json;

use super::files::{Draft, Files, as_trusted, render};
use super::{BROKEN, Options, count};
use crate::failure::Failure;
use crate::output::{print, say};

/// The most of a command that a row shows.
const SHOWN_CHARS: usize = 100;

struct Replay<'a> {
    files: &'a Files,
    draft: &'a Draft,
    home: PathBuf,
    /// For each workspace, the policy with the draft in place; `None` if that does not load.
    policies: HashMap<PathBuf, Option<Policy>>,
    /// For each host, user and grant, its authority so far.
    grants: HashMap<(String, String, String), Authority>,
    judged: usize,
    skipped: usize,
    now_denied: usize,
    now_allowed: usize,
    now_warned: usize,
}

/// How the draft would have treated a command otherwise.
struct Difference {
    was: &'static str,
    now: &'static str,
    rule: Option<String>,
}

pub fn run(files: &Files, draft: &Path, options: &Options, from: &[PathBuf]) -> Result<u8, Failure> {
    let draft = files.draft(draft, options.layer())?;
    let own = Some(&*files.workspace).filter(|_| draft.layer == Layer::Project);
    if let Err(problems) = load(files, own, &draft) {
        let sources = files.sources(own, Some(&draft)).unwrap_or_default();
        return Err(Failure {
            exit: BROKEN,
            message: format!("the draft does not load:\n{}", indented(&render(&problems, &sources))),
        });
    }
    let reader = match from {
        [] => Reader::open(&files.home.audit).map_err(Failure::gate)?,
        paths => Reader::merging(paths).map_err(Failure::usage)?,
    };
    let mut replay = Replay {
        files,
        draft: &draft,
        home: env::home_dir().unwrap_or_default(),
        policies: HashMap::new(),
        grants: HashMap::new(),
        judged: 0,
        skipped: 0,
        now_denied: 0,
        now_allowed: 0,
        now_warned: 0,
    };
    for record in reader.records() {
        match record {
            Ok(record) => replay.record(record, options.json)?,
            Err(damaged @ Error::Damaged(_)) => say(&damaged.to_string()),
            Err(error) => return Err(Failure::gate(error)),
        }
    }
    if replay.skipped > 0 {
        say(&format!(
            "{} could not be judged: no record of the grant, or no policy for the workspace",
            count(replay.skipped, "command")
        ));
    }
    let Replay { judged, now_denied, now_allowed, now_warned, .. } = replay;
    let warned = if now_warned > 0 { format!("; {now_warned} newly warned of") } else { String::new() };
    let summary = format!(
        "{} of {} would change: {now_allowed} newly allowed, {now_denied} newly denied{warned}",
        count(now_denied + now_allowed, "decision"),
        count(judged, "command")
    );
    if options.json {
        say(&summary)
    } else {
        print(&(summary + "\n"))?
    }
    Ok(0)
}

fn indented(text: &str) -> String {
    text.trim_end().lines().map(|line| format!("  {line}\n")).collect()
}

/// A project's draft counts as trusted: the question is what it would do once it is.
fn load(files: &Files, workspace: Option<&Path>, draft: &Draft) -> Result<Policy, Vec<Problem>> {
    let sources = files.sources(workspace, Some(draft)).map_err(|problem| vec![problem])?;
    Policy::load(&if draft.layer == Layer::Project { as_trusted(&sources) } else { sources })
}

impl Replay<'_> {
    fn record(&mut self, record: Record, as_json: bool) -> Result<(), Failure> {
        let Record { time, host, user, mut entry, .. } = record;
        let grant = (host, user, entry.grant.clone().unwrap_or_default());
        match (entry.event, entry.authority.take()) {
            (Kind::Grant, Some(authority)) => drop(self.grants.insert(grant, authority)),
            (Kind::Amend | Kind::Approve, Some(more)) => {
                self.grants.get_mut(&grant).into_iter().for_each(|known| known.widen(more.clone()))
            }
            (Kind::Request, own) if entry.tool.is_none() => {
                let authority = own.or_else(|| self.grants.get(&grant).cloned());
                if let Some(Difference { was, now, rule }) = self.changed(&entry, authority) {
                    let Entry { id, role, command, workspace, .. } = &entry;
                    let row = if as_json {
                        let row = json!({ "id": id, "time": time, "workspace": workspace, "role": role, "command": command, "was": was, "now": now, "rule": rule });
                        inert_json(&row.to_string()).to_string()
                    } else {
                        let [id, role, rule, command] =
                            [id, role, &rule, command].map(|text| text.as_deref().unwrap_or_default());
                        let cut = if command.chars().nth(SHOWN_CHARS).is_some() { "..." } else { "" };
                        let command: String = command.chars().take(SHOWN_CHARS).collect();
                        visible(&format!("{id:<8} {was:>7} -> {now:<7}  {role:<9} {rule:<18} {command}{cut}"))
                    };
                    print(&(row + "\n"))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn changed(&mut self, entry: &Entry, authority: Option<Authority>) -> Option<Difference> {
        let (text, workspace) = (entry.command.as_ref()?, Path::new(entry.workspace.as_ref()?));
        if self.draft.layer == Layer::Project && workspace != self.files.workspace {
            return None;
        }
        let policy = self
            .policies
            .entry(workspace.to_owned())
            .or_insert_with(|| load(self.files, Some(workspace), self.draft).ok());
        let Some((policy, authority)) = policy.as_ref().zip(authority) else {
            self.skipped += 1;
            return None;
        };
        // The ledger keeps no index of secrets, so a key's file is taken to hold what it did then.
        let was_secret = entry.rule.as_deref() == Some("secret");
        let is_secret = |path: &RelPath| was_secret && policy.secret_name(path) != SecretName::No;
        let cwd = entry.cwd.as_ref().map_or(workspace, Path::new);
        let place = Place { cwd, is_secret: &is_secret, ..Place::top(workspace, &self.home) };
        let Judgement { refusal, warned, .. } = judge(policy, &authority, &place, text);
        self.judged += 1;
        let was_denied = entry.verdict == Some(Verdict::Denied);
        let (count, now, rule) = match (was_denied, refusal) {
            // Under the very same policy, only a hard link that the index knew of explains the difference.
            (true, None) if was_secret && entry.policy.as_deref() == Some(policy.hash()) => return None,
            (true, None) => (&mut self.now_allowed, "allowed", entry.rule.clone()),
            (false, Some(refusal)) => (&mut self.now_denied, "denied", Some(refusal.rule)),
            _ => {
                let rule = warned.into_iter().find(|rule| !entry.warned.contains(rule))?;
                (&mut self.now_warned, "warned", Some(rule))
            }
        };
        *count += 1;
        Some(Difference { was: if was_denied { "denied" } else { "allowed" }, now, rule })
    }
}
