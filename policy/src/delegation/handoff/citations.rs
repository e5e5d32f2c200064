//! `path:line` evidence.

use std::collections::BTreeSet;

use super::findings::Findings;
use crate::delegation::evidence::Facts;
use crate::delegation::text::{self, among};

/// Each costs a look at a file.
const MAX_CITATIONS: usize = 500;

/// The names that the text before a `:line` may end in, shortest first: a path can hold spaces.
fn names(before: &str) -> Vec<&str> {
    let start = before.rfind(['`', '"', '|', '<', '>', ',', ';', '=', '*', '\t']).map_or(0, |at| at + 1);
    let run = &before[start..];
    let starts = run.rmatch_indices([' ', '(', '[', '\'']).map(|(at, _)| at + 1).chain([0]);
    let balanced = |name: &&str| {
        [('(', ')'), ('[', ']')]
            .iter()
            .all(|&(open, close)| name.matches(open).count() == name.matches(close).count())
    };
    starts
        .take(8)
        .map(|at| &run[at..])
        .filter(balanced)
        .filter(|name| !name.starts_with('/') || !run.contains(")/"))
        .collect()
}

/// The lowest and the highest line of `12`, `12-20` or `L12,L20`.
fn lines(after: &str) -> Option<(usize, usize)> {
    let end = after.find(|c: char| !c.is_ascii_digit() && !"L-–,".contains(c)).unwrap_or(after.len());
    let is_version =
        after[end..].strip_prefix('.').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    if is_version
        || after[end..].starts_with(char::is_alphabetic)
        || !after.trim_start_matches('L').starts_with(|c: char| c.is_ascii_digit())
    {
        return None;
    }
    let numbers = after[..end].split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let numbers: Vec<usize> = numbers.map(|digits| digits.parse().unwrap_or(usize::MAX)).collect();
    Some((*numbers.iter().min()?, *numbers.iter().max()?))
}

/// Whether a name that is no file was meant as one, unlike `localhost:80`, `12:30` or `example.org:443`.
fn is_meant_as_path(name: &str) -> bool {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension).unwrap_or_default();
    let is_host = among(extension, "com org net io dev local localhost test example internal invalid");
    name.contains('/')
        || (extension.starts_with(char::is_alphabetic)
            && extension.chars().all(char::is_alphanumeric)
            && !is_host)
}

/// Checks each citation, and counts them. Each line comes with whether it is pasted output.
pub(super) fn check<'t>(
    facts: &Facts,
    text: impl Iterator<Item = (&'t str, bool)>,
    findings: &mut Findings,
) -> usize {
    let (mut seen, mut cited_files) = (BTreeSet::new(), 0);
    for (line, is_output) in text {
        for (at, _) in line.match_indices([':', '#']) {
            let Some((first, last)) = lines(&line[at + 1..]) else { continue };
            let before = &line[line.ceil_char_boundary(at.saturating_sub(500))..at];
            let names = names(before.strip_suffix('`').unwrap_or(before));
            let Some(&name) = names.first().filter(|name| !name.is_empty() && !name.contains("://")) else {
                continue;
            };
            // The column of `a.py:3:14`, and an issue's `#12`.
            let is_other = name.rsplit_once(':').is_some_and(|(_, end)| end.parse::<u64>().is_ok())
                || (line[at..].starts_with('#') && !line[at..].starts_with("#L"));
            let name = name.rsplit(':').next().unwrap_or(name);
            if is_other
                || !name.contains(char::is_alphabetic)
                || seen.len() >= MAX_CITATIONS
                || !seen.insert((name, first, last))
            {
                continue;
            }
            let cited = text::excerpt(&format!("{name}:{}", if first == 0 { first } else { last }));
            let count = [name].iter().chain(&names[1..]).find_map(|name| (facts.lines_of)(name));
            match count {
                Some(count) if first == 0 || last > count => findings.error_if(
                    !is_output,
                    format!(
                        "{cited} is cited, but what this grant can read of the file ends at line {count}"
                    ),
                    "read the file again and cite the line that you saw",
                ),
                Some(_) => {}
                None if is_meant_as_path(name) => findings.error_if(
                    !is_output
                        && !["/usr/", "/rustc/", "/tmp/", "/opt/"]
                            .iter()
                            .any(|outside| name.starts_with(outside)),
                    format!("{cited} is cited, but this grant can read no such file"),
                    "cite a file that you read, by its path from the workspace",
                ),
                None => continue,
            }
            cited_files += 1;
        }
    }
    cited_files
}
