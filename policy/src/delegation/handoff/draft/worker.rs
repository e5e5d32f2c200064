//! A worker's draft.

use std::collections::BTreeMap;

use super::question::{question, waiting};
use super::{MOST_LISTED, SUMMARY, check_result, code, evidence, other_runs, outside_effects, result};
use crate::delegation::evidence::{Record, Run};
use crate::delegation::handoff::commands::shown;
use crate::delegation::handoff::{files, status};
use crate::delegation::history::Request;
use crate::delegation::proof::Verdict;
use crate::delegation::text::cut;
use crate::{RelPath, Surface, shell};

/// Past either, the files are listed by directory.
const MOST_FILES: usize = 200;
const MOST_FILE_BYTES: usize = 32 << 10;

pub fn worker(record: &Record) -> String {
    let spent = record.spent_check();
    let waiting = if spent.is_none() { waiting(record) } else { Vec::new() };
    let is_disproved = record.proof().is_some_and(|(_, proof)| proof.verdict == Verdict::Failed);
    let is_obstructed =
        record.failing_check().is_some_and(|(_, run)| run.check.is_some_and(|ran| ran.obstacle.is_some()));
    let is_held = waiting.iter().any(|request| request.verdict == crate::Verdict::Held);
    let asked = if is_obstructed && !is_held { &[][..] } else { &waiting[..] };
    let status = if !asked.is_empty() {
        "interaction_required"
    } else if spent.is_none() && is_obstructed {
        "blocked"
    } else if record.all_checks_are_good() && !record.runs.is_empty() && !is_disproved && spent.is_none() {
        "completed"
    } else {
        "partial"
    };
    let mut risks = risks(record, asked);
    risks.extend(spent.map(|check| format!("the corrections for {} are spent", code(&check))));
    let focus = record.changed.keys().take(10).map(|path| cut(&files::shown(path), 300)).collect();

    let mut out = format!("status: {status}\nsummary: {SUMMARY}\n");
    list(&mut out, "files_changed", files_changed(record));
    list(&mut out, "tdd_evidence", evidence::tdd(record));
    list(&mut out, "validation", validation(record));
    list(&mut out, "risks", risks);
    list(&mut out, "review_focus", focus);
    let skills = if record.facts.authority.skills.is_empty() { "none" } else { "paths-injected" };
    out + &format!("skill_resolution: {skills}\n") + &question(asked).unwrap_or_default()
}

fn list(out: &mut String, name: &str, items: Vec<String>) {
    out.push_str(&format!("{name}:\n"));
    let items = if items.is_empty() { vec!["none".to_owned()] } else { items };
    out.extend(items.iter().map(|item| format!("  - {item}\n")));
}

/// Each file or, if they are too many, the directories of the greatest depth at which the list is short.
fn files_changed(record: &Record) -> Vec<String> {
    let deepest = record.changed.keys().map(|path| path.iter().count()).max().unwrap_or_default();
    let at_depth = |depth: usize| {
        let mut groups = BTreeMap::<RelPath, Vec<_>>::new();
        for (&path, kind) in &record.changed {
            let top = path.descent().take(depth).last().unwrap_or_default();
            groups.entry(top).or_default().push((path, kind));
            (groups.len() <= MOST_FILES).then_some(())?;
        }
        let line = |(top, files): (RelPath, Vec<(&RelPath, _)>)| match files[..] {
            [(path, kind)] if depth > 0 => format!("{}: {kind}", files::shown(path)),
            _ if top.is_root() => format!("./: {} files", files.len()),
            _ => format!("{}/: {} files", files::shown(&top), files.len()),
        };
        let lines = Vec::from_iter(groups.into_iter().map(line));
        (lines.iter().map(String::len).sum::<usize>() <= MOST_FILE_BYTES).then_some(lines)
    };
    (0..=deepest).rev().find_map(at_depth).unwrap_or_default()
}

fn validation(record: &Record) -> Vec<String> {
    let checks = &record.facts.authority.checks[..record.facts.authority.checks.len().min(MOST_LISTED)];
    let named = |command: &str| {
        let is_plain =
            command.starts_with(|c: char| c.is_alphanumeric() || c == '.') && !command.contains(": ");
        if is_plain { shown(command) } else { code(command) }
    };
    let required = checks.iter().map(|check| format!("{}: {}", named(check), check_result(record, check)));
    let is_telling = |run: &&Run| {
        run.exit_code.is_some()
            && !run.request.on_baseline
            && !run.on_other_files
            && record.last_edit().is_none_or(|(edit, _)| edit.0 < run.moment.0)
    };
    let others = other_runs(record).into_iter().filter(is_telling).take(10);
    required.chain(others.map(|run| format!("{}: {}", named(run.command), result(run)))).collect()
}

fn risks(record: &Record, asked: &[&Request]) -> Vec<String> {
    let checks = record.facts.authority.checks.iter();
    let of_checks =
        checks.filter_map(|check| record.shortfall(check).or_else(|| status::outdated(record, check)));
    let mut risks = Vec::from_iter(of_checks.take(MOST_LISTED));
    risks.extend(
        record
            .proof()
            .filter(|(_, proof)| proof.verdict == Verdict::Failed)
            .map(|(_, proof)| proof.reason.clone()),
    );
    risks.extend(status::private_inputs(record));
    risks.extend(record.generated().into_iter().take(10).map(|path| {
        let flag = shell::quote(&Surface::literal(path)).into_owned();
        let grant = record.facts.grant;
        format!("{path} was generated and stayed private; to land it: portero amend --grant {grant} --output {flag}")
    }));
    let unasked = record
        .undecided()
        .into_iter()
        .rev()
        .filter(|(_, request)| asked.iter().all(|one| one.id != request.id));
    risks.extend(
        unasked.take(10).map(|(_, refused)| {
            format!("{} was {}: {}", refused.id, refused.verdict, status::subject(refused))
        }),
    );
    risks.extend(outside_effects(record).map(str::to_owned));
    risks.iter().map(|risk| cut(risk, 700)).collect()
}
