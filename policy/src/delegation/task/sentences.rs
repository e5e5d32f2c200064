//! Lines that hold several entries, or that put an entry into a short order: "Create `x`", "Run `y` and ...".
//!
//! Each function gives `None` for a line of any other form.

use super::entries::{Reading, TAKEN_BACK, is_note};
use super::{Section, prose};
use crate::delegation::text::{self, among, any_among, looks_like_command};
use crate::shell::quote;

const EDITING: &str = "create edit modify update add write change extend implement new test crea* edita* modifica* \
    actualiza* agrega* anad* nuevo nueva nuevos";
const DELETING: &str = "delete remove rename move elimina* borra* renombra*";
const RUNNING: &str = "run execute rerun ensure confirm verify check sure ejecut* corre correr asegur*";
/// These may stand beside the verb.
const FILLER: &str = "please also then first finally and or you may can must only the a an file files folder directory \
    test tests in make that with by running el la los las archivo archivos de que luego";
const CONDITIONS: &str = "if unless when once after until later si cuando despues";
const HARMLESS_CONDITIONS: &str = "done|finish*|if it fails|if they fail|if any*|until it passes|until they pass|after each|after every|after your";
/// What may follow an order's entries: what the edit is for, where a file goes, or how a command is to end.
const PURPOSES: &str =
    "to with for so that which by as accordingly containing exporting covering adding para con que";
const DESTINATIONS: &str = "to as into a como";
const OUTCOMES: &str = "pass|passes|succeed*|exits 0|exits with 0|exits cleanly|is clean|is green|are green|works|\
    reports no|pasa*|pase*";

fn starts_with_any(rest: &str, words: &str) -> bool {
    is_note(rest) || text::words(rest).first().is_some_and(|first| among(first, words))
}

/// Splits the order that a line opens with from its first entry. An order has one of `verbs`, and only filler besides.
fn after_order<'a>(item: &'a str, verbs: &str) -> Option<&'a str> {
    let mut rest = item;
    let mut has_verb = false;
    loop {
        let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
        let word = text::fold(word.trim_matches(['*', ':', ',']));
        match (among(&word, verbs), among(&word, FILLER)) {
            _ if !word.chars().all(char::is_alphabetic) => break,
            (false, false) => break,
            (is_verb, _) => has_verb |= is_verb,
        }
        rest = after.trim_start();
    }
    (has_verb && !rest.is_empty()).then_some(rest)
}

/// What follows a comma or an "and" that `rest` starts with.
fn after_separator(rest: &str) -> Option<&str> {
    let mut left = rest.trim_start();
    for separator in [",", ";", "and ", "& ", "+ ", "y ", "then ", "luego "] {
        left = left.strip_prefix(separator).unwrap_or(left).trim_start();
    }
    (left.len() < rest.trim_start().len()).then_some(left)
}

/// The entries that `line` starts with, their notes in parentheses, and the rest of the line.
fn series<'a>(
    mut line: &'a str,
    verbs: &str,
    leading: impl Fn(&'a str) -> Option<(&'a str, &'a str)>,
) -> Option<(Vec<&'a str>, String, &'a str)> {
    let (mut entries, mut notes) = (Vec::new(), String::new());
    loop {
        let (entry, rest) = leading(line)?;
        entries.push(entry);
        let noted = rest.trim_start().strip_prefix('(').and_then(|inside| inside.split_once(')'));
        let (note, after) = noted.unwrap_or(("", rest));
        let next = after_separator(after).map(|next| after_order(next, verbs).unwrap_or(next));
        match next.filter(|next| leading(next).is_some()) {
            Some(next) => line = next,
            None => return Some((entries, notes, rest)),
        }
        notes.extend([note, " "]);
    }
}

fn looks_like_path(name: &str) -> bool {
    let has_extension = name.rsplit_once('.').is_some_and(|(_, end)| end.starts_with(char::is_alphanumeric));
    (name.contains('/') || has_extension || name.ends_with("file"))
        && !name.contains(['(', '=', '"', '<', '~'])
        || name.contains("/(")
}

/// A path in backticks, or a bare one that could be nothing else.
fn leading_path(line: &str) -> Option<(&str, &str)> {
    text::leading_span(line).or_else(|| {
        let word = line.split_whitespace().next()?.trim_end_matches([',', ';', '.', ':']);
        (looks_like_path(word) && !word.contains('`') && word.len() > 3).then(|| line.split_at(word.len()))
    })
}

pub(super) fn paths(item: &str, section: Section) -> Option<Reading<Vec<&str>>> {
    let verbs = if section == Section::Deletions { DELETING } else { EDITING };
    let order = after_order(item, verbs);
    let (paths, notes, rest) = series(order.unwrap_or(item), verbs, leading_path)?;
    if order.is_none() && paths.len() < 2 {
        return None;
    }
    // In "Add `x.json` to `a.py`" either could be the file. A rename's second path is where it goes.
    let names_another =
        || rest.split_whitespace().any(|word| looks_like_path(word.trim_matches(['`', '.', ','])));
    let is_clear = match order {
        Some(_) if !paths.iter().all(|path| looks_like_path(path)) => false,
        Some(_) if section == Section::Deletions => starts_with_any(rest, DESTINATIONS),
        Some(_) => is_note(rest) || starts_with_any(rest, PURPOSES) && !names_another(),
        None => is_note(rest),
    };
    let is_odd = |path: &&str| path.starts_with('!') || path.contains('\\');
    Some(if prose::restricts(&notes) || prose::restricts(rest) || any_among(&text::words(rest), CONDITIONS) {
        Err(TAKEN_BACK)
    } else if is_clear && !paths.iter().any(is_odd) {
        Ok(paths)
    } else {
        Err("it is unclear which of its words are the paths")
    })
}

pub(super) fn commands(item: &str, section: Section) -> Option<Reading<Vec<String>>> {
    let order = after_order(item, RUNNING);
    let (commands, notes, rest) = series(order.unwrap_or(item), RUNNING, text::leading_span)?;
    // "Check `src/a.py`" and "Make sure `add()` works" name no command.
    let says_run = any_among(
        &text::words(&item[..item.len() - order.unwrap_or(item).len()]),
        "run* rerun execute ejecut* corre*",
    );
    let is_list = order.is_some() || commands.len() > 1 && is_note(rest);
    if !is_list || !says_run && !commands.iter().all(|command| looks_like_command(command)) {
        return None;
    }
    // "Ensure `make reset` is left alone" asks for no run.
    let start = &text::words(rest)[..];
    if !says_run && !is_note(rest) && !text::has_phrase(&start[..start.len().min(3)], OUTCOMES) {
        return None;
    }
    let place = ["in the ", "from the ", "(from ", "(in ", "in ", "from ", "inside ", "en ", "desde "]
        .iter()
        .find_map(|word| rest.trim_start().strip_prefix(word));
    let (dir, rest) =
        place.and_then(text::leading_span).map_or((None, rest), |(dir, rest)| (Some(dir), rest));
    let is_taken_back = |note: &str| {
        prose::forbids_running(note)
            || any_among(&text::words(note), CONDITIONS)
                && !text::has_phrase(&text::words(note), HARMLESS_CONDITIONS)
            || section == Section::Allow && prose::restricts(note)
    };
    Some(if is_taken_back(&notes) || is_taken_back(rest) {
        Err(TAKEN_BACK)
    } else if text::spans(rest).into_iter().any(looks_like_command) {
        Err("it is unclear which of its commands are to run")
    } else {
        let cd = dir.map(|dir| format!("cd {} && ", quote(dir))).unwrap_or_default();
        Ok(commands
            .iter()
            .map(|command| format!("{cd}{}", command.strip_prefix("$ ").unwrap_or(command)))
            .collect())
    })
}
