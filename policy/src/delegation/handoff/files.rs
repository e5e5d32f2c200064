//! `files_changed`, against what landed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::fields::{Field, Fields};
use super::findings::Findings;
use super::prefixes::Prefixes;
use crate::delegation::evidence::Record;
use crate::delegation::text::{self, among};
use crate::{ChangeKind, RelPath, Surface, Verdict};

/// Each costs a pass over the changed files.
const MAX_SEARCHES: usize = 200;

/// The notes with which a handoff lists a file that it does not claim to have changed.
const NOT_CLAIMED: &str = "unchanged|untouched|held|declined|denied|private|reverted|undone|not landed|not changed|\
    not modified|no change*|no edits|read only|left alone|retenid*|sin cambios";

/// Whether a clause starts with one of those notes, unlike "added a private helper".
fn disclaims(clause: &str) -> bool {
    let words = text::words(clause);
    NOT_CLAIMED
        .split('|')
        .any(|note| text::has_phrase(&words[..words.len().min(note.split(' ').count())], note))
}

/// A path as a draft lists it: in quotes, unless no reader could take it for anything else.
pub(super) fn shown(path: &RelPath) -> String {
    let name = path.to_string();
    let is_plain =
        name.chars().all(|c| c.is_alphanumeric() || "/._-+@".contains(c)) && !text::says_none(&name);
    if is_plain && !name.starts_with(['-', '+']) { name } else { serde_json::Value::from(name).to_string() }
}

/// Those of `names` that stand in the text whole: as they are, after `./`, or at the end of an absolute path.
pub(super) fn mentioned<'p>(text: &str, names: &'p Prefixes) -> BTreeSet<&'p str> {
    let in_name = |c: char| c.is_alphanumeric() || "/._-".contains(c);
    let mut found = BTreeSet::new();
    let mut name_start = 0;
    for (at, c) in text.char_indices() {
        let folder = &text[name_start..at];
        if ["", "./"].contains(&folder) || (folder.starts_with('/') && folder.ends_with('/')) {
            let ends = |name: &&str| !text[at + name.len()..].trim_start_matches('.').starts_with(in_name);
            found.extend(names.of(&text[at..]).filter(ends));
        }
        if !in_name(c) {
            name_start = at + c.len_utf8();
        }
    }
    found
}

struct Listing<'r, 'a> {
    record: &'r Record<'a>,
    /// The changed files and their directories, by each spelling of their names.
    by_name: BTreeMap<String, Vec<RelPath>>,
    names: Prefixes,
    /// The files and directories that are listed.
    listed: BTreeSet<RelPath>,
    searches: usize,
}

pub(super) fn check(record: &Record, fields: &Fields, findings: &mut Findings) {
    let mut listing = Listing::new(record);
    for item in fields.items(Field::Files) {
        if let Some((path, _)) = &item.typed {
            listing.judge(path, &item.head, findings);
        } else if !listing.read(&item.head, findings) {
            // Lines under a path describe it; lines under a label such as "Created:" are paths.
            item.nested.iter().for_each(|line| _ = listing.read(line, findings));
        }
    }
    let Listing { by_name, names, mut listed, .. } = listing;
    let in_prose = mentioned(&fields.text(Field::Files), &names).into_iter().flat_map(|name| &by_name[name]);
    listed.extend(in_prose.filter(|path| record.changed.contains_key(path)).cloned());
    for (path, kind) in &record.changed {
        if !path.ancestors().any(|above| listed.contains(above)) {
            findings.error_if(
                !record.also_landed.contains(path),
                format!("`files_changed` leaves out {path} ({kind})"),
                format!("add `- {}: <what changed>`, or its directory", shown(path)),
            );
        }
    }
}

impl<'r, 'a> Listing<'r, 'a> {
    fn new(record: &'r Record<'a>) -> Self {
        let mut by_name = BTreeMap::from([("./".to_owned(), vec![RelPath::default()])]);
        for path in BTreeSet::from_iter(record.changed.keys().flat_map(|path| path.descent())) {
            let spellings = [path.to_string_lossy().into_owned(), path.to_string(), shown(&path)];
            for name in BTreeSet::from_iter(spellings.iter().map(|name| text::clean(name))) {
                by_name.entry(name).or_default().push(path.clone());
            }
        }
        Self {
            record,
            names: by_name.keys().cloned().collect(),
            by_name,
            listed: BTreeSet::new(),
            searches: 0,
        }
    }

    /// Takes the path that a line starts with. False if it starts with none.
    fn read(&mut self, line: &str, findings: &mut Findings) -> bool {
        // A name that landed is known whole, whatever it holds.
        let ends = |name: &&str| {
            let rest = line[name.len()..].trim_start_matches('/');
            rest.is_empty() || rest.starts_with(": ")
        };
        if let Some(name) = self.names.of(line).filter(ends).last() {
            self.list(self.by_name[name].clone(), &line[name.len()..], findings);
            return true;
        }
        let verbs = "m a d r modified created added new updated edited changed deleted removed";
        let has_verb = |(verb, _): &(&str, &str)| among(&text::words(verb).concat(), verbs);
        let rest = line.split_once(' ').filter(has_verb).map_or(line, |(_, rest)| rest.trim_start());
        let span = text::leading_span(rest);
        let (word, note) = span.unwrap_or_else(|| rest.split_at(rest.find(' ').unwrap_or(rest.len())));
        let name = word.split("](").next().unwrap_or(word);
        let name = if name.contains("*/") || name.contains("/*") { name } else { name.trim_matches('*') };
        let name = name.split([':', '#']).next().unwrap_or(name).trim_matches(['"', '\'', ',', ';']);
        let name =
            if name.contains('/') && name.ends_with('*') { name } else { name.trim_end_matches(['*', '.']) };
        let name = name.strip_prefix('[').filter(|_| !name.contains(']')).unwrap_or(name);
        let has_extension = name.rfind('.').is_some_and(|at| name[at + 1..].starts_with(char::is_alphabetic));
        let is_path = name.contains('/') || has_extension || (self.record.facts.lines_of)(name).is_some();
        // "e.g. the parser" and "my docs/a.md" start with no path.
        let stands_apart = span.is_some()
            || word.ends_with([':', ','])
            || !note.trim_start().starts_with(char::is_alphanumeric);
        let is_part_of_a_name =
            || self.names.of(rest).any(|known| known.len() > name.len() && known.contains(' '));
        if text::says_none(line) || name.starts_with('<') || !is_path || is_part_of_a_name() {
            return false;
        }
        // `Config.load` is spelled like a file.
        let is_like_a_changed_file = || {
            self.record
                .changed
                .keys()
                .take(MAX_SEARCHES)
                .any(|path| path.extension() == Path::new(name).extension())
        };
        let is_file = span.is_none()
            || name.contains('/')
            || (self.record.facts.lines_of)(name).is_some()
            || is_like_a_changed_file();
        if stands_apart && is_file {
            self.judge(name, note, findings);
        } else {
            findings.of_prose(|findings| self.judge(name, note, findings));
        }
        true
    }

    fn list(&mut self, paths: Vec<RelPath>, note: &str, findings: &mut Findings) {
        if let ([path], [said]) = (&paths[..], &text::words(note)[..])
            && let Some(kind) = self.record.changed.get(path)
            && (said == "unchanged" || said == "deleted" && *kind != ChangeKind::Deleted)
        {
            findings
                .error(format!("`files_changed` calls {path} {said}, but it was {kind}"), "say what changed");
        }
        self.listed.extend(paths);
    }

    fn judge(&mut self, name: &str, note: &str, findings: &mut Findings) {
        let plain = name.replace('\\', "/");
        // An absolute path may stand for any of its endings, since the workspace's own path is not known here.
        let endings =
            plain.match_indices('/').filter(|_| plain.starts_with('/')).map(|(at, _)| &plain[at + 1..]);
        let meanings = Vec::from_iter([name, &plain].into_iter().chain(endings).filter_map(RelPath::new));
        let known = meanings.iter().find_map(|path| self.by_name.get(&path.to_string()));
        if let Some(paths) = known.or(self.by_name.get(name)) {
            return self.list(paths.clone(), note, findings);
        }
        let record = self.record;
        if meanings.iter().any(|path| record.also_landed.contains(path))
            || note.split([',', ';', '(', '.']).any(disclaims)
        {
            return;
        }
        self.searches += 1;
        let claim = |why: &str| format!("`files_changed` lists {}, but {why}", text::excerpt(name));
        if self.searches > MAX_SEARCHES {
            return findings
                .error(claim("no changed file has that path"), "give each path from the workspace's top");
        }
        // A glob, or a path given from the folder in which the worker stood.
        let glob = Surface::new(std::slice::from_ref(&plain)).ok();
        let is_elsewhere = (record.facts.lines_of)(&plain).is_none();
        let is_meant = |path: &RelPath| {
            glob.as_ref().is_some_and(|glob| glob.covers(path))
                || is_elsewhere && path.ends_with(Path::new(&plain))
        };
        let meant = Vec::from_iter(record.changed.keys().copied().filter(|path| is_meant(path)).cloned());
        let is_it = |path: &RelPath| meanings.iter().any(|meaning| meaning.starts_with(path));
        let mut requests = record.requests().map(|(_, request)| request);
        if !meant.is_empty() {
            self.listed.extend(meant);
        } else if record.requests().any(|(_, request)| request.private.iter().any(is_it)) {
            let fix = format!(
                "mark it private; the parent lands it with `portero amend --grant {} --output PATH`",
                record.facts.grant
            );
            findings.warn(claim("it is a by-product that stayed private"), fix);
        } else if let Some(request) =
            requests.rfind(|request| request.changes.iter().any(|change| meanings.contains(&change.path)))
        {
            let fate = if request.verdict == Verdict::Ran { "was undone" } else { "did not land" };
            findings.error(
                claim(&format!("that change ({}) {fate}", request.id)),
                "remove it, or mark it `not landed`",
            );
        } else {
            findings.error(claim("this grant did not change it"), "remove it, or mark it `unchanged`");
        }
    }
}
