//! `files_changed`, against what landed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::fields::{Field, Fields};
use super::prefixes::Prefixes;
use super::record::Record;
use super::{Findings, quoted};
use crate::delegation::history::{Event, Request};
use crate::delegation::text::{self, among, any_among, has_phrase};
use crate::{RelPath, Surface, Verdict};

/// Those of `paths` that stand in the text whole: as they are, after `./`, or at the end of an absolute path.
pub(super) fn mentioned(text: &str, paths: impl IntoIterator<Item = String>) -> BTreeSet<String> {
    let in_name = |c: char| c.is_alphanumeric() || "/._-".contains(c);
    let paths = Prefixes::from_iter(paths);
    let mut found = BTreeSet::new();
    let mut name_start = 0;
    for (at, c) in text.char_indices() {
        let folder = &text[name_start..at];
        if ["", "./"].contains(&folder) || (folder.starts_with('/') && folder.ends_with('/')) {
            let ends = |path: &&str| !text[at + path.len()..].trim_start_matches('.').starts_with(in_name);
            found.extend(paths.of(&text[at..]).filter(ends).map(str::to_owned));
        }
        if !in_name(c) {
            name_start = at + c.len_utf8();
        }
    }
    found
}

/// The paths of a history, by the names under which a handoff may list them.
struct Paths<'a> {
    changed: BTreeMap<String, &'a RelPath>,
    /// The changed files, each directory's together.
    sorted: Vec<&'a RelPath>,
    /// The changed files that end in these components.
    by_ending: BTreeMap<&'a Path, Vec<&'a RelPath>>,
    also_landed: BTreeSet<String>,
    private: BTreeSet<String>,
    /// The last request that changed each path, landed or not, and its place in the history.
    touched: BTreeMap<String, (usize, &'a Request)>,
    any_undone: bool,
}

impl<'a> Paths<'a> {
    fn new(record: &Record<'a>) -> Self {
        let mut by_ending = BTreeMap::<_, Vec<_>>::new();
        for &path in record.changed.keys() {
            let mut ending = path.components();
            loop {
                by_ending.entry(ending.as_path()).or_default().push(path);
                if ending.next().is_none() {
                    break;
                }
            }
        }
        let touches = |found: (usize, &'a Request)| {
            found.1.changes.iter().map(move |change| (change.path.to_string(), found))
        };
        Self {
            changed: record.changed.keys().map(|&path| (path.to_string(), path)).collect(),
            sorted: record.changed.keys().copied().collect(),
            by_ending,
            also_landed: record.also_landed.iter().map(ToString::to_string).collect(),
            private: record
                .requests()
                .flat_map(|(_, request)| &request.private)
                .map(ToString::to_string)
                .collect(),
            touched: record.requests().flat_map(touches).collect(),
            any_undone: record.facts.history.iter().any(|event| matches!(event, Event::Undone { .. })),
        }
    }
}

pub(super) fn check(record: &Record, fields: &Fields, findings: &mut Findings) {
    let paths = Paths::new(record);
    let with_separators: Prefixes =
        paths.changed.keys().filter(|name| name.contains([' ', '`', ',', ':'])).cloned().collect();
    let mut covered = BTreeSet::new();
    for item in fields.items(Field::Files) {
        // Lines under a path describe it; lines under a label such as "Created:" are paths.
        let is_label = subjects(record, &item.head).is_empty();
        for line in item.lines().take(if is_label { usize::MAX } else { 1 }) {
            if with_separators.of(line.trim_start_matches(['`', '"', '*'])).next().is_none() {
                for subject in subjects(record, line) {
                    covered.extend(listed(record, &paths, &subject, line, findings));
                }
            }
        }
    }
    let named = mentioned(&fields.text(Field::Files), paths.changed.into_keys());
    for (path, kind) in &record.changed {
        if !covered.contains(path) && !named.contains(&path.to_string()) {
            findings.error_if(
                !record.also_landed.contains(path),
                format!("`files_changed` leaves out {path} ({kind})"),
                format!("add `- {path}: <what changed>`"),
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

/// The changed files that a glob or a directory covers.
fn covered_by<'a>(record: &Record, paths: &Paths<'a>, group: &Surface) -> Vec<&'a RelPath> {
    let mut covered = BTreeSet::new();
    for anchor in BTreeSet::from_iter(group.anchors()) {
        let following = paths.sorted[paths.sorted.partition_point(|&path| *path < anchor)..].iter().copied();
        let beneath = record.budget.collect(following.take_while(|path| path.starts_with(&anchor)));
        covered.extend(beneath.into_iter().filter(|path| group.covers(path)));
    }
    covered.into_iter().collect()
}

/// Judges one listed path, and gives the changed files that it stands for.
fn listed<'a>(
    record: &Record<'a>,
    paths: &Paths<'a>,
    name: &str,
    line: &str,
    findings: &mut Findings,
) -> Vec<&'a RelPath> {
    let name = name.replace('\\', "/");
    let relative = RelPath::new(&name);
    let own = relative.as_ref().map(ToString::to_string);
    // An absolute path may stand for any of its endings, since the workspace's own path is not known here.
    let meanings = match &own {
        Some(own) => vec![own.as_str()],
        None => name.match_indices('/').map(|(at, _)| &name[at + 1..]).collect(),
    };
    let same: Vec<_> = meanings.iter().filter_map(|&meaning| paths.changed.get(meaning).copied()).collect();
    if !same.is_empty() {
        return same;
    }
    // A path given from the folder in which the worker stood.
    if let Some(&[only]) = relative.as_deref().and_then(|own| paths.by_ending.get(own)).map(Vec::as_slice)
        && (record.facts.lines_of)(&name).is_none()
    {
        return vec![only];
    }
    let group = Surface::new(std::slice::from_ref(&name))
        .map(|group| covered_by(record, paths, &group))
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
    if admits || meanings.iter().any(|&meaning| paths.also_landed.contains(meaning)) {
        return Vec::new();
    }
    let folders = own.iter().flat_map(|own| own.match_indices('/').map(|(at, _)| &own[..at]));
    let is_private = meanings.iter().copied().chain(folders).any(|top| paths.private.contains(top));
    let touched =
        meanings.iter().filter_map(|&meaning| paths.touched.get(meaning)).max_by_key(|found| found.0);
    let claim = |why: &str| format!("`files_changed` lists {}, but {why}", text::excerpt(&name));
    if is_private {
        let fix = format!(
            "mark it private; the parent lands it with `portero amend --grant {} --output PATH`",
            record.facts.grant
        );
        findings.warn(claim("it is a by-product that stayed private"), fix);
    } else if let Some((_, request)) = touched {
        let undone = request.verdict == Verdict::Ran && paths.any_undone;
        let why =
            format!("that change ({}) {}", request.id, if undone { "was undone" } else { "did not land" });
        findings.error(claim(&why), "remove it, or mark it as not landed");
    } else {
        findings.error(claim("this grant did not change it"), "remove it");
    }
    Vec::new()
}
