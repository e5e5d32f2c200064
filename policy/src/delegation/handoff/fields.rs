//! The fields of a worker's handoff, whether it is written as YAML, as Markdown or as something between.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::Claim;
use crate::delegation::text::{self, among};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    Status,
    Summary,
    Files,
    Tdd,
    Validation,
    Risks,
    ReviewFocus,
    Skills,
    Interaction,
    Question,
    Reason,
    Options,
    Unblock,
}

/// The first spelling of each is its name.
const SPELLINGS: [(Field, &str); 13] = [
    (Field::Status, "status|estado"),
    (Field::Summary, "summary|resumen"),
    (
        Field::Files,
        "files changed|changed files|files modified|modified files|files|archivos modificados|archivos cambiados|\
         ficheros modificados|ficheros cambiados|archivos",
    ),
    (Field::Tdd, "tdd evidence|tdd|evidencia tdd|evidencia de tdd"),
    (Field::Validation, "validation|validations|verification|validacion|validaciones|verificacion"),
    (Field::Risks, "risks|risk|remaining risks|riesgos"),
    (
        Field::ReviewFocus,
        "review focus|foco de revision|foco de la revision|enfoque de revision|enfoque de la revision|\
         puntos de revision|foco revision",
    ),
    (
        Field::Skills,
        "skill resolution|skills resolution|resolucion de skills|resolucion de habilidades|resolucion skills",
    ),
    (Field::Interaction, "interaction required|interaccion requerida"),
    (Field::Question, "question|pregunta"),
    (Field::Reason, "reason|motivo|razon"),
    (Field::Options, "options|choices|opciones"),
    (Field::Unblock, "unblock response|respuesta de desbloqueo|respuesta para desbloquear"),
];

impl Field {
    pub fn name(self) -> String {
        SPELLINGS[self as usize].1.split('|').next().unwrap_or_default().replace(' ', "_")
    }

    pub fn named(key: &str) -> Option<Self> {
        let key = text::words(
            text::split_note(Some(key).filter(|key| key.len() < 60 && !key.contains(['/', '.']))?).0,
        );
        let is_key = |spelling: &str| spelling.split(' ').eq(&key) || key == [spelling.replace(' ', "")];
        SPELLINGS.iter().find(|(_, spellings)| spellings.split('|').any(is_key)).map(|found| found.0)
    }

    /// The field that a line starts, and the value on that line.
    fn starting(line: &str) -> Option<(Self, &str)> {
        let heading = text::heading(line).map(|found| found.1);
        let line = text::unbulleted(heading.unwrap_or(line));
        let (key, value) = match line.split_once(':') {
            Some(found) => found,
            None if heading.is_some() || line.starts_with("**") => (line, ""),
            None => return None,
        };
        let field = Self::named(key)?;
        Some((field, value.strip_prefix("**").or(value.strip_prefix("__ ")).unwrap_or(value).trim()))
    }
}

/// One entry of a field, with the lines that are nested under it.
#[derive(Debug, Default)]
pub(super) struct Item {
    pub head: String,
    pub nested: Vec<String>,
    /// The subject and its result, where JSON gives them apart.
    pub typed: Option<(String, Claim)>,
    depth: usize,
    /// The head shows a command, so fenced lines after it are its output.
    shows_command: bool,
}

impl Item {
    pub fn new(head: String) -> Self {
        Self {
            shows_command: head.starts_with("$ ") || head.contains('`'),
            head,
            depth: usize::MAX,
            ..Self::default()
        }
    }

    pub fn about(subject: &str, said: &str, claim: Claim) -> Self {
        Self { typed: Some((subject.into(), claim)), ..Self::new(said.into()) }
    }

    pub fn lines(&self) -> impl Iterator<Item = &str> {
        [&self.head].into_iter().chain(&self.nested).map(String::as_str)
    }
}

#[derive(Debug, Default)]
pub(super) struct Fields(BTreeMap<Field, Vec<Item>>);

impl Fields {
    pub fn add(&mut self, field: Field, items: Vec<Item>) {
        self.0.entry(field).or_default().extend(items);
    }

    pub fn has(&self, field: Field) -> bool {
        self.0.contains_key(&field)
    }

    pub fn items(&self, field: Field) -> &[Item] {
        self.0.get(&field).map_or(&[], Vec::as_slice)
    }

    pub fn lines(&self, field: Field) -> impl Iterator<Item = &str> {
        self.items(field).iter().flat_map(Item::lines)
    }

    pub fn text(&self, field: Field) -> String {
        self.lines(field).collect::<Vec<_>>().join("\n")
    }

    pub fn read(text: &str) -> Self {
        let lines = without_tables(text);
        let mut fences_left = lines.iter().filter(|line| text::fence(line).is_some()).count();
        let mut fields = Self::default();
        let mut current = None;
        // How the first key stood: its indentation, and whether it had a list marker.
        let mut margin = None;
        // Inside a fence around fields; inside a fence within one field.
        let (mut wrapped, mut quoting) = (false, false);
        let headings = lines.iter().filter(|line| text::heading(line).is_some());
        let headed = BTreeSet::from_iter(headings.filter_map(|line| Some(Field::starting(line)?.0)));
        // The level of the heading that opened the current field.
        let mut level = None;
        for (index, line) in lines.iter().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            if text::fence(line).is_some() {
                fences_left -= 1;
                let starts_field = lines.get(index + 1).is_some_and(|next| Field::starting(next).is_some());
                if quoting || (current.is_some() && !starts_field && (!wrapped || fences_left >= 2)) {
                    quoting = !quoting;
                } else {
                    (wrapped, current) = (!wrapped, None);
                }
                continue;
            }
            let (depth, bulleted) = (text::indent(line), text::bullet(line).is_some());
            let (least, listed) = margin.unwrap_or((usize::MAX, true));
            let at_margin = depth <= least && (!bulleted || listed);
            let key = Field::starting(line).filter(|&(field, _)| match field {
                _ if quoting => false,
                // In a section, a line such as "Status: the endpoint now returns 404" is its text.
                _ if level.is_some()
                    && current.is_some()
                    && text::heading(line).is_none()
                    && field <= Field::Interaction =>
                {
                    !bulleted && !fields.has(field) && !headed.contains(&field)
                }
                _ if field > Field::Interaction => {
                    !fields.has(field) && (at_margin || current >= Some(Field::Interaction))
                }
                _ => {
                    at_margin
                        || (!bulleted && !fields.has(field) && line.trim_start().starts_with(&field.name()))
                }
            });
            if let Some((field, value)) = key {
                margin.get_or_insert((depth, bulleted));
                current = Some(field);
                level = text::heading(line).map(|found| found.0);
                fields.add(field, inline(value).into_iter().map(Item::new).collect());
            } else if let Some(field) = current {
                let items = fields.0.entry(field).or_default();
                let is_subheading =
                    level.zip(text::heading(line)).is_some_and(|(own, (other, _))| other > own);
                if !quoting && at_margin && !is_subheading && starts_something_else(line, field, items) {
                    current = None;
                } else if !text::is_rule(line) {
                    push(items, line, quoting);
                }
            }
        }
        fields
    }
}

/// Rewrites each table row as `first cell: other cells`, and drops header rows.
pub(super) fn without_tables(text: &str) -> Vec<String> {
    let is_divider =
        |line: &str| line.contains('|') && line.contains('-') && line.chars().all(|c| "|-: ".contains(c));
    let lines: Vec<_> = text.lines().collect();
    let rewrite = |(index, line): (usize, &&str)| {
        if is_divider(line) || lines.get(index + 1).is_some_and(|next| is_divider(next)) {
            return String::new();
        }
        let Some(row) = line.trim().strip_prefix('|') else { return (*line).to_owned() };
        let mut cells = vec![String::new()];
        let mut in_code = false;
        for c in row.trim_end_matches('|').replace("\\|", "\0").chars() {
            in_code ^= c == '`';
            match cells.last_mut() {
                Some(cell) if c != '|' || in_code => cell.push(if c == '\0' { '|' } else { c }),
                _ => cells.push(String::new()),
            }
        }
        let mut cells: Vec<_> = cells.iter().map(|cell| cell.trim()).collect();
        if cells.len() > 2 && cells[0].parse::<u32>().is_ok() {
            cells.remove(0);
        }
        let marker = if Field::starting(&format!("{}:", cells[0])).is_some() { "" } else { "- " };
        format!("{marker}{}: {}", cells[0], cells[1..].join("; "))
    };
    lines.iter().enumerate().map(rewrite).collect()
}

/// A heading or a key that is none of the handoff's, such as `notes:`.
fn starts_something_else(line: &str, field: Field, items: &[Item]) -> bool {
    if field == Field::Tdd
        && text::words(line).first().is_some_and(|word| among(word, "red green rojo verde"))
    {
        return false;
    }
    let is_key = line
        .trim()
        .split_once(':')
        .is_some_and(|(key, _)| key.chars().all(|c| c.is_alphabetic() || "_*".contains(c)));
    let after_list = items.last().is_some_and(|item| item.depth > text::indent(line));
    text::heading(line).is_some_and(|(level, _)| level <= 2 || !items.is_empty()) || (is_key && after_list)
}

/// The items of a value on its key's own line.
fn inline(value: &str) -> Vec<String> {
    let value = value.split("  #").next().unwrap_or(value).trim();
    if value.is_empty() || value.starts_with("# ") || among(value, "| > |- >- |+ >+") {
        return Vec::new();
    }
    match value.strip_prefix('[').and_then(|list| list.strip_suffix(']')) {
        Some(list) => serde_json::from_str(value).unwrap_or_else(|_| {
            list.split(", ").filter(|item| !item.trim().is_empty()).map(unquoted).collect()
        }),
        None => vec![unquoted(value)],
    }
}

fn unquoted(text: &str) -> String {
    let text = text.trim();
    let single = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).map(str::to_owned);
    serde_json::from_str(text).ok().or(single).unwrap_or_else(|| text.to_owned())
}

fn push(items: &mut Vec<Item>, line: &str, quoting: bool) {
    let depth = text::indent(line);
    let mut head =
        unquoted(text::heading(line).filter(|_| !quoting).map_or(text::unbulleted(line), |found| found.1));
    // `- command: make`, with `result: ok` under it.
    if let Some((_, subject)) = head
        .split_once(": ")
        .filter(|(key, _)| among(&text::fold(key), "command cmd comando path file ruta archivo"))
    {
        head = format!("`{}`", unquoted(subject).trim_matches('`'));
    }
    let is_output = |last: &Item| quoting && !head.starts_with("$ ") && last.shows_command;
    match items.last_mut() {
        Some(last) if depth > last.depth || is_output(last) => last.nested.push(head),
        _ => items.push(Item { depth, ..Item::new(head) }),
    }
}
