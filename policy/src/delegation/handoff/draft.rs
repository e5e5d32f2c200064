//! The handoff that the history supports, with blanks for what only the subagent knows.

use std::collections::{BTreeMap, BTreeSet};

use super::record::{Record, Run, Standing};
use super::{some, status};
use crate::delegation::history::Request;
use crate::delegation::runners::Outcome;
use crate::delegation::text::squeeze;
use crate::{Surface, Verdict, visible};

const SUMMARY: &str = "<what changed and why>";
const REASON: &str = "<why the task needs it>";
const VERDICT: &str = "<verdict and path:line evidence>";
pub(super) const BLANKS: [&str; 4] =
    [SUMMARY, REASON, VERDICT, "<what you found, each point with path:line evidence>"];
pub(super) const EXPLORER: &str = "## Map\n<what you found, each point with path:line evidence>\n";
/// Starts a list of failing tests, which a backtick ends.
pub(super) const FAILING: &str = "; failing: `";

fn one_line(command: &str) -> String {
    visible(&squeeze(command))
}

/// A command in as many backticks as it takes.
fn code(command: &str) -> String {
    let command = one_line(command);
    if command.contains('`') { format!("`` {command} ``") } else { format!("`{command}`") }
}

fn list(out: &mut String, name: &str, items: Vec<String>) {
    out.push_str(&format!("{name}:\n"));
    let items = if items.is_empty() { vec!["none".to_owned()] } else { items };
    out.extend(items.iter().map(|item| format!("  - {item}\n")));
}

/// The failing tests, as a draft lists them.
pub(super) fn failing(run: &Run) -> Option<String> {
    let names = &run.tests().failing;
    (!names.is_empty()).then(|| format!("{FAILING}{}`", some(names).replace('`', "'")))
}

/// How a run ended, in words that `check` reads back.
fn result(record: &Record, run: &Run) -> String {
    let mut text = match (run.exit_code, record.outcome(run)) {
        (Some(0), _) => "passed (exit 0)".to_owned(),
        (Some(code), Some(Outcome::Excused)) => {
            format!("failed (exit {code}), as a known environmental failure")
        }
        (Some(code), _) => format!("failed (exit {code})"),
        (None, Some(_)) => "timed out".to_owned(),
        (None, None) => "ran; its own exit status is not on record".to_owned(),
    };
    text.extend(failing(run));
    if run.request.on_baseline {
        text.push_str("; on the baseline");
    } else if run.on_other_files {
        text.push_str("; on an edited copy, so no evidence about the workspace");
    }
    text
}

pub(super) fn worker(record: &Record) -> String {
    let authority = record.facts.authority;
    let all_good = authority.checks.iter().all(|check| record.shortfall(check).is_none());
    let undecided = record.undecided();
    // A denial that the worker has since worked around needs no answer.
    let last = record.requests().next_back().map(|(index, _)| index);
    let still_waits = |&&(index, request): &&(usize, &Request)| {
        let edited_since = record.last_edit().is_some_and(|(edit, _)| edit.0 > index);
        request.verdict == Verdict::Held || Some(index) == last || (!all_good && !edited_since)
    };
    let spent = record.spent_check();
    let waiting = undecided.iter().rfind(still_waits).map(|found| found.1).filter(|_| spent.is_none());
    let status = match waiting {
        Some(_) => "interaction_required",
        None if all_good && !record.runs.is_empty() => "completed",
        None => "partial",
    };
    let mut out = format!("status: {status}\nsummary: {SUMMARY}\n");
    list(
        &mut out,
        "files_changed",
        record.changed.iter().map(|(path, kind)| format!("{path}: {kind}")).collect(),
    );
    list(&mut out, "tdd_evidence", tdd(record));
    list(&mut out, "validation", validation(record));

    let mut risks: Vec<_> = authority.checks.iter().filter_map(|check| record.shortfall(check)).collect();
    risks.extend(spent.map(|check| format!("the corrections for {} are spent", code(&check))));
    for path in record.generated() {
        let flag = one_line(&format!("{:?}", Surface::literal(path)));
        risks.push(format!(
            "{path} was generated and stayed private; to land it: portero amend --grant {} --output {flag}",
            record.facts.grant
        ));
    }
    for (_, refused) in
        undecided.iter().filter(|(_, request)| waiting.is_none_or(|asked| asked.id != request.id))
    {
        risks.push(format!("{} was {}: {}", refused.id, refused.verdict, status::subject(refused)));
    }
    risks.extend(outside_effects(record).map(str::to_owned));
    list(&mut out, "risks", risks);
    list(&mut out, "review_focus", record.changed.keys().take(10).map(ToString::to_string).collect());
    out.push_str(if authority.skills.is_empty() {
        "skill_resolution: none\n"
    } else {
        "skill_resolution: paths-injected\n"
    });
    out.extend(waiting.map(|request| question(record, request)));
    out
}

fn outside_effects(record: &Record) -> Option<&'static str> {
    let connected = record.requests().any(|(_, request)| request.connected);
    connected
        .then_some("a command reached a service outside the sandbox; nothing takes back what it did there")
}

fn tdd(record: &Record) -> Vec<String> {
    let tests: Vec<_> = record.runs.iter().filter(|run| run.check.is_some() && !run.on_other_files).collect();
    let is_red = |run: &Run| matches!(record.outcome(run), Some(Outcome::Failed(_)));
    let last_green: BTreeMap<_, _> =
        tests.iter().filter(|run| !is_red(run)).map(|run| (&run.essence, run)).collect();
    let green_after =
        |red: &Run| last_green.get(&red.essence).copied().filter(|green| green.moment > red.moment);
    let pair = tests.iter().filter(|run| is_red(run)).find_map(|red| Some((red, green_after(red)?)));
    let (red, green) = match pair {
        Some((red, green)) => (Some(red), Some(green)),
        None => match tests.iter().rfind(|run| run.exit_code == Some(0)) {
            Some(green) => (None, Some(green)),
            None => (tests.iter().find(|run| is_red(run)), None),
        },
    };
    let line = |step: &str, run: Option<&&Run>, otherwise: &str| match run {
        Some(run) => format!("{step}: {} {} in {}", code(run.command), result(record, run), run.request.id),
        None => format!("{step}: none; {otherwise}"),
    };
    vec![
        line("RED", red, "no check was seen to fail before it passed"),
        line("GREEN", green, "no check was seen to pass"),
    ]
}

fn validation(record: &Record) -> Vec<String> {
    let checks = &record.facts.authority.checks;
    let required = checks.iter().map(|check| {
        let result = match record.standing(check) {
            Standing::Good(run) | Standing::Failed(run, _) => result(record, run),
            Standing::Stale(run) => format!("{}, before the latest edit", result(record, run)),
            Standing::Unproven(_) => "not run".to_owned(),
        };
        format!("{}: {result}", one_line(check))
    });
    let is_required = |run: &Run| record.index.required.contains(&run.essence);
    let is_current = |run: &Run| record.last_edit().is_none_or(|(edit, _)| edit.0 < run.moment.0);
    let others = latest(record)
        .into_iter()
        .filter(|run| !is_required(run) && is_current(run) && run.exit_code.is_some());
    required
        .chain(others.take(10).map(|run| format!("{}: {}", one_line(run.command), result(record, run))))
        .collect()
}

/// The last run of each check and each whole command, plumbing aside.
fn latest<'r, 'a>(record: &'r Record<'a>) -> Vec<&'r Run<'a>> {
    let is_whole = |run: &&Run| {
        run.check.is_some() || (run.command == run.request.command && run.request.checks.is_empty())
    };
    let mut seen = BTreeSet::new();
    let mut runs: Vec<_> =
        record.runs.iter().rev().filter(is_whole).filter(|run| !run.is_plumbing()).collect();
    runs.retain(|run| {
        seen.insert((&run.essence, run.request.on_baseline, run.on_other_files && run.check.is_some()))
    });
    runs.reverse();
    runs
}

fn question(record: &Record, request: &Request) -> String {
    let (id, subject) = (&request.id, status::subject(request));
    let rule = request.rule.as_deref().map_or_else(String::new, |rule| format!(" by rule {}", visible(rule)));
    let (question, yes, no) = match request.verdict {
        Verdict::Held => (
            format!("May the changes to {subject} land?"),
            match request.rule.as_deref() {
                Some("protected" | "special" | "role") => {
                    "approve: the parent makes that change itself".to_owned()
                }
                _ => format!("approve: portero approve {id}"),
            },
            format!("decline: portero decline {id}"),
        ),
        _ => (
            format!("May {} run?", code(&request.command)),
            format!(
                "approve: the parent does it, or widens {} with the amend that the refusal offered",
                record.facts.grant
            ),
            "decline: the work goes on without it".to_owned(),
        ),
    };
    format!(
        "interaction_required:\n  question: {question}\n  reason: {id} was {}{rule}. {REASON}\n  options:\n    - {yes}\n    - {no}\n  \
         unblock_response: approve or decline\n",
        request.verdict
    )
}

pub(super) fn verifier(record: &Record) -> String {
    let mut out = String::from("## Verdicts\n");
    out.extend(record.facts.specs.iter().map(|spec| format!("- {spec}: unverified - {VERDICT}\n")));
    let mutated = record.mutated();
    if !mutated.is_empty() {
        out.push_str(&format!(
            "\n## Blockers\n- Unexpected mutation: a check changed {} in the copy.\n",
            some(&mutated)
        ));
    }
    out.extend(outside_effects(record).map(|effects| format!("\n## Advisories\n- Note that {effects}.\n")));
    let (checks, probes): (Vec<_>, Vec<_>) =
        latest(record).into_iter().partition(|run| run.check.is_some_and(|check| check.exact));
    let line = |run: &&Run| format!("- {}: {}\n", code(run.command), result(record, run));
    out.push_str("\n## Commands run\n");
    out.extend(checks.iter().map(line));
    let ran: BTreeSet<_> = checks.iter().filter_map(|run| Some(&run.check?.check)).collect();
    let never_ran = |check: &&String| !ran.contains(check);
    out.extend(
        record
            .facts
            .authority
            .checks
            .iter()
            .filter(never_ran)
            .map(|check| format!("- {}: not run\n", code(check))),
    );
    if !probes.is_empty() {
        out.push_str("\n## Probes\n");
        out.extend(probes.iter().map(line));
    }
    out
}
