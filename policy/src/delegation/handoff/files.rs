//! `files_changed`, against what landed.

use super::fields::{Field, Fields};
use super::record::Record;
use super::{Findings, quoted};
use crate::delegation::history::Event;
use crate::delegation::text::{self, among, any_among, has_phrase};
use crate::{RelPath, Surface, Verdict};

/// Whether `path` stands in the text whole: as it is, after `./`, or at the end of an absolute path.
pub(super) fn mentions(text: &str, path: &str) -> bool {
    let in_name = |c: char| c.is_alphanumeric() || "/._-".contains(c);
    text.match_indices(path).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + path.len()..]);
        let folder = &before[before.trim_end_matches(in_name).len()..];
        let ends = !after.trim_start_matches('.').starts_with(in_name);
        ends && (["", "./"].contains(&folder) || (folder.starts_with('/') && folder.ends_with('/')))
    })
}

pub(super) fn check(record: &Record, fields: &Fields, findings: &mut Findings) {
    let mut covered = Vec::new();
    let names: Vec<_> = record.changed.keys().map(ToString::to_string).collect();
    for item in fields.items(Field::Files) {
        // Lines under a path describe it; lines under a label such as "Created:" are paths.
        let is_label = subjects(record, &item.head).is_empty();
        for line in item.lines().take(if is_label { usize::MAX } else { 1 }) {
            let bare = line.trim_start_matches(['`', '"', '*']);
            if !names.iter().any(|name| name.contains([' ', '`', ',', ':']) && bare.starts_with(name)) {
                for subject in subjects(record, line) {
                    covered.extend(listed(record, &subject, line, findings));
                }
            }
        }
    }
    let text = fields.text(Field::Files);
    for ((path, kind), name) in record.changed.iter().zip(&names) {
        if !covered.contains(path) && !mentions(&text, name) {
            findings.error_if(
                !record.also_landed.contains(path),
                format!("`files_changed` leaves out {name} ({kind})"),
                format!("add `- {name}: <what changed>`"),
            );
        }
    }
}

/// The paths that a line is about, as opposed to those in its description.
fn subjects(record: &Record, line: &str) -> Vec<String> {
    let verbs = "m a d r modified created added new updated edited changed deleted removed renamed modificad* cread* nuev*";
    let mut rest = line.trim();
    if text::says_none(rest) {
        return Vec::new();
    }
    if let Some((_, after)) = rest
        .split_once(' ')
        .filter(|(verb, _)| among(&text::fold(verb.trim_matches([':', '*', '[', ']', '(', ')'])), verbs))
    {
        rest = after.trim_start();
    }
    let mut found = Vec::new();
    while found.len() < 100 {
        let (name, after) =
            text::leading_span(rest).unwrap_or_else(|| rest.split_at(rest.find(' ').unwrap_or(rest.len())));
        let continues = name.ends_with(',');
        let name = name.split("](").next().unwrap_or(name);
        let name =
            if name.contains("**/") || name.ends_with("/**") { name } else { name.trim_matches(['*', ':']) };
        let name = name
            .split([':', '#'])
            .next()
            .unwrap_or(name)
            .trim_matches(['"', '\'', ',', ';'])
            .trim_end_matches('.');
        let name = name.strip_prefix('[').filter(|_| !name.contains(']')).unwrap_or(name);
        let is_path = name.contains('/')
            || name.rfind('.').is_some_and(|at| name[at + 1..].starts_with(char::is_alphabetic));
        if name.is_empty()
            || name.starts_with('<')
            || among(name, "e.g i.e")
            || !(is_path || (record.facts.lines_of)(name).is_some())
        {
            break;
        }
        found.push(name.to_owned());
        let joined =
            [",", "and ", "y ", "->", "→"].iter().find_map(|word| after.trim_start().strip_prefix(word));
        match joined.or(continues.then_some(after)) {
            Some(next) => rest = next.trim_start(),
            None => break,
        }
    }
    found
}

/// Judges one listed path, and gives the changed files that it stands for.
fn listed<'a>(record: &Record<'a>, name: &str, line: &str, findings: &mut Findings) -> Vec<&'a RelPath> {
    let name = name.replace('\\', "/");
    let relative = RelPath::new(&name);
    let is_it = |path: &RelPath| {
        relative.as_ref().map_or_else(|| name.ends_with(&format!("/{path}")), |own| own == path)
    };
    let changed = |test: &dyn Fn(&RelPath) -> bool| {
        record.changed.keys().copied().filter(|path| test(path)).collect::<Vec<_>>()
    };
    let same = changed(&is_it);
    if !same.is_empty() {
        return same;
    }
    // A path given from the folder in which the worker stood.
    let shortened = changed(&|path| relative.as_ref().is_some_and(|own| path.ends_with(own)));
    if shortened.len() == 1 && (record.facts.lines_of)(&name).is_none() {
        return shortened;
    }
    let group = Surface::new(std::slice::from_ref(&name))
        .map(|group| changed(&|path| group.covers(path)))
        .unwrap_or_default();
    if !group.is_empty() {
        findings
            .warn(format!("{} stands for {} changed files", quoted(&name), group.len()), "list each file");
        return group;
    }
    let words = text::words(&line.replace(&name, ""));
    let admits = any_among(
        &words,
        "unchanged untouched held pending declined denied refused private privad* reverted undone proposed \
         retenid* pendiente rechazad*",
    ) || has_phrase(
        &words,
        "no change*|not changed|not modified|not landed|not land|not applied|not touched|not edited|sin cambios",
    );
    if admits || record.also_landed.iter().any(|path| is_it(path)) {
        return Vec::new();
    }
    let holds = |top: &RelPath| is_it(top) || relative.as_ref().is_some_and(|own| own.starts_with(top));
    let touched =
        record.requests().rfind(|(_, request)| request.changes.iter().any(|change| is_it(&change.path)));
    let claim = |why: &str| format!("`files_changed` lists {}, but {why}", text::excerpt(&name));
    if record.requests().any(|(_, request)| request.private.iter().any(holds)) {
        let fix = format!(
            "mark it private; the parent lands it with `portero amend --grant {} --output PATH`",
            record.facts.grant
        );
        findings.warn(claim("it is a by-product that stayed private"), fix);
    } else if let Some((_, request)) = touched {
        let undone = request.verdict == Verdict::Ran
            && record.facts.history.iter().any(|event| matches!(event, Event::Undone { .. }));
        let why =
            format!("that change ({}) {}", request.id, if undone { "was undone" } else { "did not land" });
        findings.error(claim(&why), "remove it, or mark it as not landed");
    } else {
        findings.error(claim("this grant did not change it"), "remove it");
    }
    Vec::new()
}
