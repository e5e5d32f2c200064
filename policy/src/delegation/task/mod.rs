//! From a parent's task text to the authority that it gives.

mod baseline;
mod entries;
mod prose;
mod section;
mod sentences;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use super::doc;
use super::text::{self, Fenced, Fences};
use crate::{Authority, RelPath, visible};
use section::Section;

/// The largest task text that is read.
pub const MAX_BYTES: usize = 1 << 20;

/// More warnings than this would bury what was understood.
const MAX_WARNINGS: usize = 50;

/// The sections that a worker's task needs, for refusals to show.
pub const TEMPLATE: &str = "\
## Allowed edit surfaces
- `src/export/`
- `tests/test_export.py`

## Verification
- `python3 -m pytest`

## Known environmental failures
None.
";

/// What a task text gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Task {
    /// The role is left empty: a task cannot choose it.
    pub authority: Authority,
    /// The lines that granted nothing although they might have been meant to.
    pub warnings: Vec<String>,
    /// It has a section for the surface, however little that grants.
    pub has_surface_section: bool,
    /// A heading is nearly that section's.
    pub hints_at_surface: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TaskError {
    #[error("the task text is larger than the limit of {MAX_BYTES} bytes (1 MiB)")]
    TooLarge,
    #[error("the task text holds NUL bytes: save it as UTF-8")]
    NotText,
}

/// A line and its number.
type Line<'a> = (usize, &'a str);

/// Reads a task. Only a well-formed entry under a known heading grants anything.
pub fn parse(text: &str) -> Result<Task, TaskError> {
    if text.len() > MAX_BYTES {
        return Err(TaskError::TooLarge);
    }
    if text.contains('\0') {
        return Err(TaskError::NotText);
    }
    let text = without_comments(&text::clean(text));
    let start = text.trim_start();
    let prefix = ["task:", "tarea:"]
        .into_iter()
        .find(|prefix| start.get(..prefix.len()).is_some_and(|head| head.eq_ignore_ascii_case(prefix)));
    let mut lines: Vec<Line> = (1..).zip(text.lines()).skip_while(|line| line.1.is_empty()).collect();
    if let (Some(prefix), Some(first)) = (prefix, lines.iter_mut().find(|line| !line.1.trim().is_empty())) {
        first.1 = first.1.trim_start()[prefix.len()..].trim_start();
    }
    let mut reader = Reader::default();
    reader.read(&dedent(unwrapped(&lines)));
    if reader.unreported > 0 {
        reader.task.warnings.push(format!("{} more lines grant nothing", reader.unreported));
    }
    Ok(reader.task)
}

/// What was understood, one line for each thing granted.
pub fn describe(authority: &Authority) -> Vec<String> {
    let lists = [
        ("surface", &authority.surface),
        ("may delete", &authority.deletions),
        ("check", &authority.checks),
        ("known failure", &authority.known_failures),
        ("allowed command", &authority.allow),
        ("network", &authority.net),
        ("published port", &authority.publish),
        ("output", &authority.outputs),
        ("skill", &authority.skills),
    ];
    let mut lines: Vec<_> = lists
        .iter()
        .flat_map(|(label, list)| list.iter().map(move |entry| format!("{label}: {}", visible(entry))))
        .collect();
    lines.extend(authority.doc.iter().map(|doc| format!("feature document: {doc}")));
    if !authority.specs.is_empty() {
        lines.push(format!("spec items: {}", visible(&authority.specs.join(", "))));
    }
    lines.extend(authority.baseline.iter().map(|baseline| format!("baseline: {}", visible(baseline))));
    lines
}

/// Blanks HTML comments that start a line, keeping the line numbers.
fn without_comments(text: &str) -> String {
    let mut open = false;
    let mut keep = |line: &str| {
        let hidden = open || line.trim_start().starts_with("<!--");
        open = hidden && !line.contains("-->");
        !hidden
    };
    text.lines().map(|line| if keep(line) { line } else { "" }).collect::<Vec<_>>().join("\n")
}

/// The inside of a fence that wraps the whole task. A fence among other headings is an example.
fn unwrapped<'a>(lines: &'a [Line<'a>]) -> &'a [Line<'a>] {
    let is_fence = |line: &Line| text::fence(line.1).is_some();
    let is_heading = |line: &Line| text::heading(line.1.trim_start()).is_some();
    let (Some(first), Some(last)) = (lines.iter().position(is_fence), lines.iter().rposition(is_fence))
    else {
        return lines;
    };
    let Some(inside) = lines.get(first + 1..last) else { return lines };
    let is_text = text::fence(lines[first].1).is_some_and(|(_, _, info)| {
        info.is_empty() || text::among(&text::fold(info), "markdown md text txt")
    });
    let wraps = is_text
        && inside.iter().take_while(|line| !is_fence(line)).any(is_heading)
        && !lines[..first]
            .iter()
            .chain(&lines[last + 1..])
            .any(|line| is_heading(line) || label(line.1).is_some())
        && !lines[..first].iter().any(|line| prose::quotes_an_example(line.1));
    if wraps { inside } else { lines }
}

/// Removes the margin of a task that was written inside an indented string.
fn dedent<'a>(lines: &[Line<'a>]) -> Vec<Line<'a>> {
    let margin = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let headings = lines.iter().filter(|line| text::heading(line.1.trim_start()).is_some());
    let common =
        lines.iter().skip(1).filter(|line| !line.1.is_empty()).chain(headings).map(|line| margin(line.1));
    let common = common.min().unwrap_or(0);
    lines.iter().map(|&(number, line)| (number, &line[common.min(margin(line))..])).collect()
}

/// The section that a line such as `**Verification**` or `Allowed edit surfaces:` opens.
fn label(line: &str) -> Option<Section> {
    Section::titled(line).filter(|_| is_label(line))
}

fn is_label(line: &str) -> bool {
    (line.ends_with(':') || (line.starts_with("**") && line.ends_with("**")))
        && text::bullet(line).is_none()
        && text::indent(line) < 4
}

/// As in "Verification: `make test`".
fn is_inline_section((title, rest): (&str, &str)) -> bool {
    rest.contains('`') && Section::titled(title).is_some()
}

#[derive(Default)]
struct Reader {
    task: Task,
    seen: HashSet<(Section, String)>,
    seen_specs: HashSet<String>,
    unreported: usize,
    section: Option<Section>,
    /// The level of the heading that last opened a section, until one as high follows.
    level: Option<usize>,
    /// Headings that are worth naming only if the task lacks the section that they may stand for.
    vague: Vec<(Section, usize, String)>,
    /// The line whose words ("do not touch:") take back the entries after it, and the least indentation of
    /// those entries.
    withheld: Option<(usize, usize)>,
    /// Under a `## Baseline` heading, how many entries have been read.
    baseline_entries: Option<usize>,
}

impl Reader {
    fn read(&mut self, lines: &[Line]) {
        let mut fences = Fences::default();
        let mut block = Vec::new();
        let mut in_item = false;
        for (index, &(number, line)) in lines.iter().enumerate() {
            let place = fences.step(line);
            let is_indented_code = place == Fenced::Outside
                && self.section.is_some_and(Section::holds_commands)
                && text::indent(line) >= 4
                && !line.trim_start().starts_with('`')
                && (!block.is_empty() || (!in_item && text::bullet(line).is_none()));
            if place == Fenced::Inside || is_indented_code {
                block.push((number, line));
                continue;
            }
            self.block(&std::mem::take(&mut block));
            let continues = in_item && text::indent(line) > 0 && text::bullet(line).is_none();
            in_item = continues || (text::bullet(line).is_some() && !line.ends_with(':'));
            if place != Fenced::Outside || line.trim().is_empty() {
                continue;
            }
            let next = lines[index + 1..].iter().map(|line| line.1).find(|line| !line.is_empty());
            let underlined = lines.get(index + 1).is_some_and(|next| text::is_rule(next.1))
                && line.starts_with(char::is_uppercase)
                && !line.contains(['.', '/']);
            if let Some(title) = text::heading(line).map(|found| found.1).or(underlined.then_some(line)) {
                self.heading((number, line), title);
            } else if let Some(section) = label(line) {
                self.open(Some(section));
            } else if text::is_rule(line) {
                let above = index.checked_sub(1).map_or("", |above| lines[above].1);
                if Section::titled(above).is_none() && !baseline::is_title(above) {
                    self.open(None);
                }
            } else if self.section.is_none() && is_label(line) && baseline::is_title(line) {
                self.baseline_entries = Some(0);
            } else if self.spec_line((number, line)) || self.baseline_line((number, line), line) {
            } else if continues && self.section.is_some() {
                self.warn((number, line), "it continues the item above");
            } else if self.section.is_none() && is_label(line) {
                self.baseline_entries = None;
                self.name_near_miss((number, line), line);
            } else if self.section.is_none() && line.split_once(':').is_some_and(is_inline_section) {
                self.warn((number, line), "a section's title must stand on a line of its own");
            } else {
                self.entry((number, line), next.map_or(0, text::indent));
            }
        }
        self.block(&block);
        for (section, number, line) in std::mem::take(&mut self.vague) {
            if section.list(&mut self.task.authority).is_empty() {
                self.warn_of_heading((number, &line), section);
            }
        }
    }

    fn heading(&mut self, line: Line, title: &str) {
        let level = text::heading(line.1).map(|found| found.0);
        self.open(Section::titled(title));
        if self.section.is_some() {
            self.level = level;
            if title.contains('`') {
                self.warn(line, "an entry must stand on a line of its own, below the heading");
            }
        } else if baseline::is_title(title) {
            self.level = level;
            self.baseline_entries = Some(0);
        } else if self.level.is_some() && level > self.level {
            self.warn(line, "a subheading ends the section, so nothing under it counts");
        } else {
            self.level = None;
            if !self.baseline_line(line, title) {
                self.name_near_miss(line, title);
            }
        }
    }

    fn open(&mut self, section: Option<Section>) {
        (self.section, self.withheld) = (section, None);
        self.baseline_entries = None;
        self.task.has_surface_section |= section == Some(Section::Surface);
    }

    fn name_near_miss(&mut self, line: Line, title: &str) {
        if let Some(section) = Section::near(title) {
            self.task.hints_at_surface |= section == Section::Surface;
            // Whoever writes this word means a limit, however the rest is spelled.
            self.task.has_surface_section |= text::any_among(&text::words(title), "surface* superficie*");
            self.warn_of_heading(line, section);
        } else if let Some(section) = Section::vaguely(title).filter(|_| self.vague.len() < MAX_WARNINGS) {
            self.vague.push((section, line.0, line.1.into()));
        }
    }

    fn warn_of_heading(&mut self, line: Line, section: Section) {
        self.warn(
            line,
            &format!("the heading is not exactly `## {}`, so nothing under it counts", section.title()),
        );
    }

    fn entry(&mut self, line: Line, next_indent: usize) {
        let Some(section) = self.section else { return self.baseline_entry(line) };
        let (item, depth) = (text::unbulleted(line.1), text::indent(line.1));
        self.withheld.take_if(|(_, least)| depth < *least);
        if text::says_none(item) && !item.ends_with(':') {
            return;
        }
        match entries::read(section, item, text::bullet(line.1).is_some()) {
            Ok(entries) => entries.into_iter().for_each(|entry| self.grant(section, line, entry)),
            Err(_) if prose::withholds_what_follows(item, section) => {
                let nested = text::bullet(line.1).is_some() && next_indent > depth;
                self.withheld.get_or_insert((line.0, if nested { depth + 1 } else { 0 }));
                self.warn(line, "it is prose");
            }
            Err(_) if item.ends_with(':') && !item.contains('`') => {}
            Err(reason) => self.warn(line, reason),
        }
    }

    /// A fenced or indented block.
    fn block(&mut self, lines: &[Line]) {
        let is_section = |line: &&Line| {
            text::heading(line.1).is_some_and(|(level, title)| level > 1 && Section::titled(title).is_some())
        };
        if let Some(&line) = lines.iter().find(is_section) {
            return self.warn(line, "a heading inside a code fence is an example");
        }
        match self.section {
            Some(section) if section.holds_commands() => {
                for (line, command) in entries::script(lines) {
                    match command {
                        Ok(command) => self.grant(section, line, command),
                        Err(reason) => self.warn(line, reason),
                    }
                }
            }
            _ => lines.iter().filter(|line| !line.1.trim().is_empty()).for_each(|&line| self.entry(line, 0)),
        }
    }

    fn grant(&mut self, section: Section, line: Line, entry: String) {
        if let Some((number, _)) = self.withheld {
            self.warn(line, &format!("line {number} may exclude it"));
        } else if self.seen.insert((section, entry.clone())) {
            section.list(&mut self.task.authority).push(entry);
        }
    }

    /// Reads `Spec: PATH, T2, S3-S4`. False for any other line.
    fn spec_line(&mut self, line: Line) -> bool {
        let Some((key, value)) = text::unbulleted(line.1).split_once(':') else { return false };
        let keys = ["spec", "specs", "specification", "especificacion", "feature document", "feature doc"];
        if !keys.contains(&text::words(key).join(" ").as_str()) || key.contains(['`', '/']) {
            return false;
        }
        let value = value.trim_start_matches(['*', ' ', '\t']);
        let (path, rest) = text::leading_span(value)
            .unwrap_or_else(|| value.split_at(value.find([',', ';', ' ', '#']).unwrap_or(value.len())));
        let path = path.trim_end_matches('.');
        match RelPath::new(path).filter(|_| path.contains(['.', '/']) && !text::says_none(path)) {
            None if text::says_none(value) => {}
            None => self.warn(line, "it does not start with a path inside the workspace"),
            Some(path) if self.task.authority.doc.as_ref().is_some_and(|doc| *doc != path) => {
                self.warn(line, "an earlier line names another feature document");
            }
            Some(path) => {
                self.task.authority.doc = Some(path);
                for id in doc::mentioned_specs(rest) {
                    if self.task.authority.specs.len() < doc::MAX_SPECS && self.seen_specs.insert(id.clone())
                    {
                        self.task.authority.specs.push(id);
                    }
                }
            }
        }
        true
    }

    /// Reads `Baseline: REV` from `words`, the line or its heading's title. False for any other line.
    fn baseline_line(&mut self, line: Line, words: &str) -> bool {
        baseline::labelled(words).map(|value| self.set_baseline(line, value)).is_some()
    }

    fn baseline_entry(&mut self, line: Line) {
        let Some(count) = &mut self.baseline_entries else { return };
        *count += 1;
        match count {
            1 => self.set_baseline(line, text::unbulleted(line.1)),
            _ => self.warn(line, "only the first entry under the heading names the baseline"),
        }
    }

    fn set_baseline(&mut self, line: Line, value: &str) {
        match baseline::revision(value) {
            Ok(None) => {}
            Ok(Some(revision)) => {
                if self.task.authority.baseline.get_or_insert_with(|| revision.to_owned()) != revision {
                    self.warn(line, "an earlier line names another baseline");
                }
            }
            Err(reason) => self.warn(line, reason),
        }
    }

    fn warn(&mut self, (number, line): Line, reason: &str) {
        if self.task.warnings.len() < MAX_WARNINGS {
            self.task
                .warnings
                .push(format!("line {number} grants nothing ({reason}): {}", text::excerpt(line)));
        } else {
            self.unreported += 1;
        }
    }
}
