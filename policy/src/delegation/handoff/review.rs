//! A verifier's or an explorer's handoff: free text with evidence.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::{Claim, FAILED, Word, affirms};
use super::commands::{Commands, Mention};
use super::findings::Findings;
use super::verdicts::{self, Given, Ruling};
use super::{citations, draft, fields, files, json, size};
use crate::HandoffKind;
use crate::delegation::evidence::{Record, Run, Standing};
use crate::delegation::text::{self, Fenced, Fences, among, quoted, some};

pub(super) fn check(record: &Record, text: &str, findings: &mut Findings) {
    let text = unwrapped(text);
    size::check(record, text, findings);
    let rows = fields::without_tables(text);
    let mut fences = Fences::default();
    let lines: Vec<_> = rows.iter().map(|row| (&row[..], fences.step(row) != Fenced::Outside)).collect();
    let commands = Commands::new(record);
    let (mut mentions, mut in_prose, mut cited) = (Vec::new(), Vec::new(), Vec::new());
    for &(line, is_fenced) in &lines {
        let mention = mention_in(&commands, line, is_fenced);
        // A command or its output may name any place.
        let is_result = mention.as_ref().is_some_and(|mention| commands.is_known(&mention.command));
        cited.push((line, is_fenced || is_result || line.starts_with(draft::MUTATION)));
        if mention.is_none() && !is_fenced {
            in_prose.extend(commands.in_sentence(line));
        }
        mentions.extend(mention);
    }
    if citations::check(record.facts, cited.into_iter(), findings) == 0 {
        findings.warn("the handoff cites no `path:line`", "give each finding its evidence");
    }
    commands.weigh_all(&mentions, findings);
    findings.of_prose(|findings| commands.weigh_all(&in_prose, findings));
    mentions.append(&mut in_prose);
    if record.facts.kind == HandoffKind::Verifier {
        let mut given = verdicts::read(&rows);
        if let Some(object) = json::object(text) {
            given.clear();
            verdicts::in_json(&object.into(), &mut given);
        }
        one_each(record, &mut given, findings);
        support(record, &commands, &given, &mentions, findings);
        mutation(record, text, findings);
        left_out(record, &commands, &mentions, findings);
    }
}

/// The inside of a fence around the whole text.
fn unwrapped(text: &str) -> &str {
    let inside = text.trim().split_once('\n').and_then(|(first, rest)| {
        let (inside, last) = rest.rsplit_once('\n')?;
        text::fence(first).and(text::fence(last)).map(|_| inside)
    });
    inside.unwrap_or(text)
}

/// The command that a line starts with. One that never ran may be a proposal or a probe's source, unless it has a result.
fn mention_in(commands: &Commands, line: &str, is_fenced: bool) -> Option<Mention> {
    let item = text::unbulleted(line);
    let mention = commands.listed(item.strip_prefix("Ran ").unwrap_or(item))?;
    let is_listed = mention.claim.word.is_some() || mention.said.is_empty() && text::bullet(line).is_some();
    (commands.is_known(&mention.command) || !is_fenced && is_listed).then_some(mention)
}

/// Each spec item has one verdict. A plain one outranks a sentence.
fn one_each(record: &Record, all: &mut Vec<Given>, findings: &mut Findings) {
    let formal = BTreeSet::from_iter(all.iter().filter(|given| given.formal).map(|given| given.spec.clone()));
    all.retain(|given| given.formal || !formal.contains(&given.spec));
    let mut by_spec = BTreeMap::<_, Vec<_>>::new();
    all.iter().for_each(|given| by_spec.entry(&given.spec).or_default().push(given));
    let choices = "met, unmet, not implemented, out of scope, or unverified with a reason";
    let specs = record.facts.specs;
    for spec in specs {
        let Some(own) = by_spec.remove(spec) else {
            findings.error(format!("{spec} has no verdict"), format!("add `{spec}: VERDICT`: {choices}"));
            continue;
        };
        let is_reason =
            |word: &String| !among(word, "unverified unverifiable not verified no sin verific* is verdict");
        if own.iter().any(|other| other.ruling != own[0].ruling) {
            findings.error_if(own[0].formal, format!("{spec} has more than one verdict"), "keep one");
        } else if own[0].ruling == Ruling::Unverified
            && !own.iter().any(|given| text::words(&given.evidence).iter().any(is_reason))
        {
            findings.error(
                format!("{spec} is unverified without a reason"),
                "say what kept you from verifying it",
            );
        }
    }
    for spec in by_spec.into_keys().filter(|spec| !specs.is_empty() && formal.contains(*spec)) {
        findings.warn(
            format!("{spec} has a verdict, but is not among this grant's spec items"),
            "check its number",
        );
    }
}

/// Holds each `met` against the checks.
fn support(
    record: &Record,
    commands: &Commands,
    given: &[Given],
    mentions: &[Mention],
    findings: &mut Findings,
) {
    let fix = "give it as unmet or unverified, or cite evidence that holds on the workspace's own files";
    let met: Vec<_> = given.iter().filter(|given| given.ruling == Ruling::Met).collect();
    let holds = |run: &&Run| {
        !run.on_other_files && !run.request.on_baseline && (run.is_good() || record.is_old_failure(run))
    };
    // For each cited command: whether it holds, and its last run if it is a check.
    let mut judged = BTreeMap::new();
    for verdict in &met {
        let mut judge = |span: &str| {
            *judged.entry(span.to_owned()).or_insert_with(|| {
                let runs = commands.runs(span);
                let last = runs.last().copied().filter(|_| runs.iter().all(|run| run.check.is_some()));
                (runs.iter().any(holds), last)
            })
        };
        let cited: Vec<_> = text::spans(&verdict.evidence).into_iter().map(&mut judge).collect();
        if let Some(run) =
            cited.iter().find_map(|(_, last)| *last).filter(|_| !cited.iter().any(|(holds, _)| *holds))
        {
            let why = if run.failed() {
                run.ending()
            } else {
                "passed only on an edited copy or on the baseline".into()
            };
            // "Fails only on test_b, which is S2's" is an honest reading of a failing suite.
            let admits = run.failed() && text::any_among(&text::words(&verdict.evidence), FAILED);
            findings.error_if(
                !admits,
                format!("{} is met by {}, which {why}", verdict.spec, quoted(run.command)),
                fix,
            );
        }
    }
    let all_met =
        !met.is_empty() && given.iter().all(|given| matches!(given.ruling, Ruling::Met | Ruling::OutOfScope));
    let admits = |mention: &&Mention| {
        !matches!(mention.claim, Claim { word: Some(Word::Passed), has_note: false, .. })
            && mention.claim != Claim::default()
    };
    let disclosed = BTreeSet::from_iter(
        mentions.iter().filter(admits).flat_map(|mention| commands.required(&mention.command)),
    );
    for check in &record.facts.authority.checks {
        let Some(why) = record.shortfall(check) else { continue };
        if matches!(record.standing(check), Standing::Failed(run) if record.is_old_failure(run) && record.is_last_step(check, run))
        {
        } else if all_met {
            findings.error_if(!disclosed.contains(&check), format!("every spec item is met, but {why}"), fix);
        } else if !disclosed.contains(&check) {
            findings.warn(why, "run it unaltered on the workspace's own files, and report its result");
        }
    }
}

fn mutation(record: &Record, text: &str, findings: &mut Findings) {
    let mutated = record.mutated();
    if mutated.is_empty()
        || text.lines().any(|line| line.starts_with(draft::MUTATION) || affirms(line, "mutat* mutac*"))
    {
        return;
    }
    // A citation of the file says nothing about its change.
    let names = mutated.iter().map(ToString::to_string).collect();
    let is_named = files::mentioned(text, &names)
        .iter()
        .any(|name| text.match_indices(name).any(|(at, _)| !text[at + name.len()..].starts_with(':')));
    findings.error_if(
        !is_named,
        format!("a check changed {} in the copy, and the handoff reports no mutation", some(&mutated)),
        "report the unexpected mutation as a blocker, with its paths",
    );
}

fn left_out(record: &Record, commands: &Commands, mentions: &[Mention], findings: &mut Findings) {
    let named = BTreeSet::from_iter(mentions.iter().map(|mention| &mention.command));
    let listed = BTreeSet::from_iter(
        named.into_iter().flat_map(|named| commands.runs(named)).map(|run| &run.request.id),
    );
    let unlisted = record.runs.iter().filter(|run| !run.is_plumbing() && !listed.contains(&run.request.id));
    let missing = BTreeSet::from_iter(unlisted.map(|run| quoted(&run.request.command)));
    if !missing.is_empty() {
        let claim = format!("commands that ran are left out: {}", some(&Vec::from_iter(missing)));
        findings.warn(claim, "list them, with their results");
    }
}
