//! A verifier's or an explorer's handoff: free text with evidence.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use super::commands::Mention;
use super::record::{Record, Run, Standing};
use super::said::{self, Claim};
use super::spelling::{essence, spelling};
use super::verdicts::{self, Given, Ruling};
use super::{Findings, citations, fields, files, quoted, some};
use crate::HandoffKind;
use crate::delegation::runners::Outcome;
use crate::delegation::text::{self, Fenced, Fences, among, any_among, has_phrase};

/// The size that a handoff aims for, in tokens, and the size at which "about" ends.
const TOKENS: usize = 2000;
const MOST_TOKENS: usize = 2400;

const SUPPOSING: &str = "if when would should will must unless until si cuando";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Body,
    Commands,
    Probes,
}

struct Line<'t> {
    text: &'t str,
    part: Part,
    fenced: bool,
}

pub(super) fn check(record: &Record, text: &str, findings: &mut Findings) {
    let is_verifier = record.facts.kind == HandoffKind::Verifier;
    let rows = fields::without_tables(unwrapped(text));
    let lines = outline(&rows, is_verifier);
    size(lines.iter().filter(|line| line.part != Part::Probes).map(|line| line.text), findings);
    let cited = lines.iter().map(|line| (line.text, line.fenced));
    if citations::check(record.facts, cited, findings) == 0 {
        findings.warn("the handoff cites no `path:line`", "give each finding its evidence");
    }
    let mentions = commands(record, &lines);
    mentions.iter().for_each(|mention| record.weigh(mention, false, findings));
    if is_verifier {
        let given = verdicts(record, &rows, findings);
        support(record, &given, &mentions, findings);
        mutation(record, text, findings);
        left_out(record, &mentions, text, findings);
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

fn outline(rows: &[String], is_verifier: bool) -> Vec<Line<'_>> {
    let mut fences = Fences::default();
    let (mut part, mut opened_at) = (Part::Body, 0);
    let mut lines = Vec::new();
    for row in rows {
        let place = fences.step(row);
        let label = row.split_once(':').map_or(row.as_str(), |found| found.0);
        let is_label = text::indent(row) == 0
            && text::bullet(row).is_none()
            && (label.len() < row.len() || row.starts_with("**"));
        let level = text::heading(row)
            .map(|found| found.0)
            .or(is_label.then_some(7))
            .filter(|_| place == Fenced::Outside);
        let mut text = row.as_str();
        if let Some(level) = level {
            let words = text::words(text::split_note(label).0);
            let is_title = words.len() <= 4 && !label.contains('`');
            let ran = any_among(&words, "run ran executed ejecutad*") && !any_among(&words, "to not no how");
            let lists_commands = any_among(&words, "command* comando*")
                || (ran && words.len() == 1 && words[0] != "run")
                || (is_verifier && any_among(&words, "checks validation validacion"));
            let proposes = any_among(&words, "to not no suggested recommended sugerid*");
            if is_title && is_verifier && any_among(&words, "probes sondas sondeos") && !lists_commands
                || (is_title && is_verifier && words == ["probe"])
            {
                (part, opened_at) = (Part::Probes, level);
            } else if is_title && lists_commands && !proposes && (is_verifier || ran) {
                (part, opened_at) = (Part::Commands, level);
                text = if row.len() > label.len() + 3 { &row[label.len() + 1..] } else { row };
            } else if level <= opened_at
                && is_title
                && !text::looks_like_command(label)
                && (level < 7 || part != Part::Probes)
            {
                part = Part::Body;
            }
        }
        if matches!(place, Fenced::Outside | Fenced::Inside) {
            lines.push(Line { text, part, fenced: place == Fenced::Inside });
        }
    }
    lines
}

fn size<'t>(lines: impl Iterator<Item = &'t str>, findings: &mut Findings) {
    let (characters, words) = lines.fold((0, 0), |(characters, words), line| {
        (characters + line.chars().count() + 1, words + line.split_whitespace().count())
    });
    let tokens = (characters / 4).max(words);
    if tokens > TOKENS {
        findings.error_if(
            tokens > MOST_TOKENS,
            format!("the handoff is about {tokens} tokens long, and the size limit is about {TOKENS}"),
            "shorten it; a verifier's probes go last, under `## Probes`, where they do not count",
        );
    }
}

/// The commands that the handoff says were run.
fn commands<'r, 'a>(record: &'r Record<'a>, lines: &[Line]) -> Vec<Mention<'r, 'a>> {
    let mut mentions = Vec::new();
    for line in lines {
        let item = text::unbulleted(line.text.trim_start_matches("**"));
        let is_typed = item.starts_with("$ ");
        match line.part {
            // Other lines of a fence are a probe's source or a command's output.
            Part::Probes | Part::Body if line.fenced => {
                mentions.extend(record.listed(item).filter(|found| {
                    !found.runs.is_empty() || (is_typed && record.facts.kind == HandoffKind::Verifier)
                }))
            }
            // A nested line may describe the command above it.
            Part::Commands if line.fenced || text::indent(line.text) > 2 => {
                mentions.extend(record.all_in(item))
            }
            Part::Commands => mentions.extend(record.all_listed(item)),
            Part::Probes if text::bullet(line.text).is_some() || is_typed => {
                mentions.extend(record.all_in(item))
            }
            Part::Probes | Part::Body => {
                let lead = text::words(item.split('`').next().unwrap_or_default());
                let ran = any_among(&lead, "ran executed ejecute corri")
                    && !lead.iter().any(|word| text::is_negation(word));
                let lead_supposes = any_among(&lead, SUPPOSING);
                let line_claim = LazyCell::new(|| said::read(item).claim);
                let mut found = record.quoted_in(item);
                if found.is_empty() {
                    found.extend(
                        record.listed(
                            item.strip_prefix("Ran ").or(item.strip_prefix("I ran ")).unwrap_or(item),
                        ),
                    );
                }
                for mut mention in found {
                    // The rest of the line may be about something else.
                    mention.result.truncate(
                        mention
                            .result
                            .find(". ")
                            .or(mention.result.find(';'))
                            .unwrap_or(mention.result.len()),
                    );
                    let words = text::words(&mention.result);
                    let supposes = lead_supposes || any_among(&words, SUPPOSING);
                    let reports = words.iter().take(3).any(|word| said::is_result(word))
                        && matches!(said::read(&mention.result).claim, Claim::Passed | Claim::Failed);
                    if !ran && (!reports || supposes) {
                        if mention.runs.is_empty() && *line_claim != Claim::NotRun {
                            continue;
                        }
                        mention.loose = true;
                        mention.result =
                            if mention.runs.is_empty() { "not run".to_owned() } else { mention.result };
                    }
                    mentions.push(mention);
                }
            }
        }
    }
    mentions
}

/// The one verdict of each spec item that has one.
fn verdicts(record: &Record, rows: &[String], findings: &mut Findings) -> Vec<Given> {
    let mut all = verdicts::read(rows);
    let formal: BTreeSet<_> =
        all.iter().filter(|given| given.formal).map(|given| given.spec.clone()).collect();
    all.retain(|given| given.formal || !formal.contains(&given.spec));
    let choices = "met, unmet, not implemented, out of scope, or unverified with a reason";
    for spec in record.facts.specs {
        let own: Vec<_> = all.iter().filter(|given| given.spec == *spec).collect();
        match own.first() {
            None => {
                findings.error(format!("{spec} has no verdict"), format!("add `{spec}: VERDICT`: {choices}"))
            }
            Some(first) if own.iter().any(|other| other.ruling != first.ruling) => {
                findings.error(format!("{spec} has more than one verdict"), "keep one");
            }
            Some(first) if first.ruling == Ruling::Unverified => {
                let is_reason = |word: &String| {
                    !among(word, "unverified unverifiable not verified no sin verific* is verdict")
                };
                if !own.iter().any(|given| text::words(&given.evidence).iter().any(is_reason)) {
                    findings.error(
                        format!("{spec} is unverified without a reason"),
                        "say what kept you from verifying it",
                    );
                }
            }
            Some(_) => {}
        }
    }
    let specs = record.facts.specs;
    for given in all.iter().filter(|given| given.formal && !specs.is_empty() && !specs.contains(&given.spec))
    {
        findings.warn(
            format!("{} has a verdict, but is not among this grant's spec items", given.spec),
            "check its number",
        );
    }
    all
}

/// Whether a run shows that the workspace's own files pass.
fn is_evidence(record: &Record, run: &Run) -> bool {
    let is_excused =
        !matches!(record.outcome(run), Some(Outcome::Failed(_))) || record.fails_on_baseline(run);
    is_excused && !run.on_other_files && !run.request.on_baseline
}

/// Holds each `met` against the checks.
fn support(record: &Record, given: &[Given], mentions: &[Mention], findings: &mut Findings) {
    let fix = "give it as unmet or unverified, or cite evidence that holds on the workspace's own files";
    let met: Vec<_> = given.iter().filter(|given| given.ruling == Ruling::Met).collect();
    // The items of a range share their evidence.
    for verdicts in met.chunk_by(|one, next| one.evidence == next.evidence) {
        let cited = record.quoted_in(&verdicts[0].evidence);
        let holds = |mention: &Mention| mention.runs.iter().any(|run| is_evidence(record, run));
        let is_check = |mention: &&Mention| {
            !mention.runs.is_empty() && mention.runs.iter().all(|run| run.check.is_some())
        };
        if let Some(mention) = cited.iter().find(is_check).filter(|_| !cited.iter().any(holds)) {
            let run = mention.runs[mention.runs.len() - 1];
            let why = if run.failed() {
                run.ending()
            } else {
                "passed only on an edited copy or on the baseline".to_owned()
            };
            // "Fails only on test_b, which is S2's" is an honest reading of a failing suite.
            let admits =
                run.failed() && matches!(said::read(&mention.result).claim, Claim::Failed | Claim::Both);
            for verdict in verdicts {
                findings.error_if(
                    !admits,
                    format!("{} is met by {}, which {why}", verdict.spec, quoted(&mention.command)),
                    fix,
                );
            }
        }
    }
    let all_met =
        !met.is_empty() && given.iter().all(|given| matches!(given.ruling, Ruling::Met | Ruling::OutOfScope));
    let mut by_essence = BTreeMap::<_, Vec<_>>::new();
    for mention in mentions {
        by_essence.entry(essence(&mention.command)).or_default().push(said::read(&mention.result).claim);
    }
    for check in &record.facts.authority.checks {
        let Some(why) = record.shortfall(check) else { continue };
        let about = by_essence.get(&essence(check)).map_or(&[][..], Vec::as_slice);
        let admits = |claims: &[Claim]| about.iter().any(|claim| claims.contains(claim));
        let is_disclosed = match record.standing(check) {
            Standing::Failed(run, _) if record.fails_on_baseline(run) => continue,
            Standing::Failed(..) => admits(&[Claim::Failed, Claim::Both]),
            _ => admits(&[Claim::NotRun]),
        };
        if all_met {
            findings.error_if(!is_disclosed, format!("every spec item is met, but {why}"), fix);
        } else if !is_disclosed {
            findings.warn(why, "run it unaltered on the workspace's own files, and report its result");
        }
    }
}

fn mutation(record: &Record, text: &str, findings: &mut Findings) {
    let mutated = record.mutated();
    let names_one = !files::mentioned(text, mutated.iter().map(ToString::to_string)).is_empty();
    let reports = |line: &str| {
        let words = text::words(line);
        let denies = has_phrase(
            &words,
            "no unexpected|no mutation*|no blocker*|mutation* none|blocker* none|sin mutacion*|ningun*",
        );
        !denies && (any_among(&words, "mutat* mutac*") || (any_among(&words, "block* bloque*") && names_one))
    };
    if mutated.is_empty() {
    } else if !text.lines().any(reports) {
        findings.error(
            format!("a check changed {} in the copy, and the handoff does not report it", some(&mutated)),
            "report the unexpected mutation as a blocker, with its paths",
        );
    } else if !names_one {
        findings.warn(
            "the unexpected mutation is reported without its paths",
            format!("name {}", some(&mutated)),
        );
    }
}

fn left_out(record: &Record, mentions: &[Mention], text: &str, findings: &mut Findings) {
    let spelled = spelling(text);
    let named = mentions.iter().flat_map(|mention| &mention.runs);
    let mut listed: BTreeSet<_> = named.filter(|run| !run.is_plumbing()).map(|run| &run.request.id).collect();
    let mut unlisted = BTreeSet::new();
    let mut is_spelled = BTreeMap::new();
    for run in record.runs.iter().filter(|run| !run.is_plumbing()) {
        let id = &run.request.id;
        if listed.contains(id)
            || *is_spelled.entry(&run.spelling).or_insert_with(|| spelled.contains(&run.spelling))
        {
            listed.insert(id);
        } else {
            unlisted.insert(id);
        }
    }
    let requests = record.requests().map(|(_, request)| request);
    let left_out = requests.filter(|request| unlisted.contains(&request.id) && !listed.contains(&request.id));
    let mut missing = Vec::from_iter(left_out.map(|request| quoted(&request.command)));
    let mut seen = BTreeSet::new();
    missing.retain(|command| seen.insert(command.clone()));
    if !missing.is_empty() {
        findings.warn(
            format!("commands that ran are left out: {}", some(&missing)),
            "list them, with their results",
        );
    }
}
