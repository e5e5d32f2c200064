//! The verdicts in a verifier's handoff.

use std::rc::Rc;

use serde_json::Value;

use super::json;
use crate::delegation::doc::leading_specs;
use crate::delegation::text::{self, among};

/// A short range such as `S1-S999` gives many verdicts.
const MAX_VERDICTS: usize = 5000;
const MAX_EVIDENCE_CHARS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ruling {
    Met,
    Unmet,
    NotImplemented,
    OutOfScope,
    Unverified,
}

/// One verdict on one spec item.
pub(super) struct Given {
    pub spec: String,
    pub ruling: Ruling,
    /// It uses a verdict's own word, not "pass" or "fail", which may describe a probe.
    pub formal: bool,
    /// The words after the verdict, and the lines nested under it.
    pub evidence: Rc<str>,
}

const FORMAL: [(Ruling, &str); 5] = [
    (Ruling::NotImplemented, "not implemented|unimplemented|no implementad*|sin implementar"),
    (Ruling::OutOfScope, "out of scope|fuera de alcance|fuera del alcance"),
    (Ruling::Unverified, "unverified|not verified|unverifiable|no verificad*|sin verificar"),
    (Ruling::Unmet, "unmet|not met|partially met|partly met|no cumpl*|no se cumple|incumpl*|no satisfech*"),
    (Ruling::Met, "met|cumple|cumplid*|se cumple|satisfech*"),
];
const INFORMAL: [(Ruling, &str); 2] =
    [(Ruling::Unmet, "fail|failed|fails|falla"), (Ruling::Met, "pass|passed|passes|ok|satisfied|verified")];

/// The verdict that a clause starts with, whether it is formal, and whether the clause holds nothing else.
fn opening(clause: &str) -> Option<(Ruling, bool, bool)> {
    let words = text::words(clause);
    let start = words
        .iter()
        .position(|word| !among(word, "is are was esta verdict veredicto status result fully"))?;
    let words = &words[start..];
    let find = |table: &[(Ruling, &str)]| {
        table.iter().find_map(|(ruling, phrases)| {
            let mut lengths = phrases.split('|').map(|phrase| (phrase, phrase.split(' ').count()));
            let fits = |&(phrase, length): &(&str, usize)| {
                words.get(..length).is_some_and(|head| text::has_phrase(head, phrase))
            };
            lengths.find(fits).map(|(_, length)| (*ruling, length == words.len()))
        })
    };
    // "S1 is not met by the old code" is a sentence, and yields to a plain verdict.
    let formal = find(&FORMAL).map(|(ruling, alone)| (ruling, alone || start == 0, alone));
    formal.or_else(|| find(&INFORMAL).map(|(ruling, alone)| (ruling, false, alone)))
}

/// The verdicts in the text after a spec item: usually one.
fn rulings(text: &str) -> Vec<(Ruling, bool)> {
    let marked = text.replace(" - ", ";").replace(" / ", ";").replace(". ", ";").replace("**", ";");
    let clauses = marked.split([':', ';', ',', '(', ')', '[', ']', '|', '—', '–', '→', '\n']);
    let leads = clauses
        .clone()
        .find(|clause| clause.contains(char::is_alphabetic))
        .and_then(opening)
        .is_some_and(|first| first.1);
    let mut found: Vec<_> = clauses.filter_map(opening).collect();
    if found.iter().all(|(_, formal, _)| !formal) {
        // "S1 CSV export MET".
        let shouted: Vec<_> =
            text.split_whitespace().filter(|word| !word.contains(char::is_lowercase)).collect();
        let shouted = (0..shouted.len().min(20)).find_map(|at| {
            opening(&shouted[at..shouted.len().min(at + 3)].join(" ")).filter(|found| found.1)
        });
        return shouted
            .or(found.first().copied())
            .map(|(ruling, formal, _)| (ruling, formal))
            .into_iter()
            .collect();
    }
    found.retain(|(_, formal, _)| *formal);
    if !leads {
        // A description comes first, and may use a verdict's words in a sentence.
        found.sort_by_key(|(_, _, alone)| !alone);
    }
    // Only a bare "met / unmet" is two verdicts; "unmet: not implemented" is one with its reason.
    let contradicts = |&&(ruling, _, alone): &&(Ruling, bool, bool)| {
        alone && (ruling == Ruling::Met) != (found[0].0 == Ruling::Met)
    };
    let mut rulings = Vec::new();
    for &(ruling, formal, _) in found[..1].iter().chain(found[1..].iter().filter(contradicts)) {
        text::push_new(&mut rulings, (ruling, formal));
    }
    rulings
}

/// The spec items that a clause starts with, markup aside.
fn starting(clause: &str) -> (Vec<String>, &str) {
    let bare = clause.trim_start_matches(|c: char| !c.is_alphanumeric());
    let labels = ["Spec ", "spec ", "spec: ", "id: ", "Verdict ", "Verdicts: ", "Verdict: ", "Veredictos: "];
    leading_specs(labels.iter().find_map(|label| bare.strip_prefix(label)).unwrap_or(bare))
}

/// Each object that has a spec item and a verdict.
pub(super) fn in_json(value: &Value, given: &mut Vec<Given>) {
    match value {
        Value::Array(values) => values.iter().for_each(|value| in_json(value, given)),
        Value::Object(object) => {
            let own = json::string(object, "spec id item").zip(json::string(object, "verdict status"));
            let keyed = object
                .iter()
                .filter_map(|(key, value)| Some((&key[..], value.as_str().or(value["verdict"].as_str())?)));
            for (spec, verdict) in own.into_iter().chain(keyed) {
                let evidence = json::string(object, "evidence reason").unwrap_or(verdict);
                rulings(verdict)
                    .into_iter()
                    .for_each(|ruling| add(given, &starting(spec).0, ruling, evidence));
            }
            object.values().for_each(|value| in_json(value, given));
        }
        _ => {}
    }
}

pub(super) fn read(lines: &[String]) -> Vec<Given> {
    let mut given = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        if given.len() == MAX_VERDICTS {
            break;
        }
        let item = text::unbulleted(line);
        // "Met: S1, S2".
        if let Some((label, rest)) = item.split_once(':')
            && let Some((ruling, true, true)) = opening(label)
        {
            let (specs, evidence) = starting(rest);
            add(&mut given, &specs, (ruling, true), evidence);
            continue;
        }
        // "S1 met, S2 unmet" is two statements; "S1 met, unlike S2" is one.
        let mut statements: Vec<(Vec<String>, String)> = Vec::new();
        let mut rest = item;
        while !rest.is_empty() && statements.len() < 100 {
            let (specs, after) = starting(rest);
            let end = after
                .find([',', ';', '.', '|', '·'])
                .map_or(after.len(), |at| after.ceil_char_boundary(at + 1));
            let at_start = rest.len() == item.len();
            if !specs.is_empty() && (at_start || opening(&after[..end]).is_some_and(|found| found.1)) {
                statements.push((specs, after[..end].to_owned()));
            } else if let Some(last) = statements.last_mut() {
                last.1.push_str(&rest[..rest.len() - after.len() + end]);
            }
            rest = &after[end..];
        }
        let is_heading = text::heading(line).is_some() || item.starts_with("**");
        let belongs = |next: &&String| {
            text::heading(next).is_none()
                && starting(text::unbulleted(next)).0.is_empty()
                && (text::indent(next) > text::indent(line)
                    || (is_heading && text::bullet(line).is_none() && !next.ends_with(':')))
        };
        if let Some(last) = statements.last_mut() {
            let below = lines[index + 1..]
                .iter()
                .take(8)
                .skip_while(|next| next.is_empty())
                .take_while(|next| !next.is_empty());
            below.take_while(belongs).for_each(|next| last.1.extend(["\n", next]));
        }
        for (specs, evidence) in statements {
            for ruling in rulings(&evidence) {
                add(&mut given, &specs, ruling, &evidence);
            }
        }
    }
    given
}

fn add(given: &mut Vec<Given>, specs: &[String], (ruling, formal): (Ruling, bool), evidence: &str) {
    let evidence: Rc<str> = String::from_iter(evidence.chars().take(MAX_EVIDENCE_CHARS)).into();
    let specs = specs.iter().take(MAX_VERDICTS - given.len());
    given.extend(specs.map(|spec| Given {
        spec: spec.clone(),
        ruling,
        formal,
        evidence: Rc::clone(&evidence),
    }));
}
