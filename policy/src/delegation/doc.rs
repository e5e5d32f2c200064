//! The feature document: its spec items, and the log that only a verifier reads.

use super::text::{self, Fenced, Fences};

/// The most items that one range or one document can name.
pub(super) const MAX_SPECS: usize = 1000;

/// The document up to its `## Log` heading, or all of it.
pub fn before_log(text: &[u8]) -> &[u8] {
    let mut fences = Fences::default();
    let mut end = 0;
    for raw in text.split_inclusive(|&byte| byte == b'\n') {
        let line = text::clean(&String::from_utf8_lossy(raw));
        let is_log = |(level, title): (usize, &str)| {
            let title = text::words(text::split_note(title).0).join(" ");
            level == 2 && ["log", "registro", "bitacora"].contains(&title.as_str())
        };
        if fences.step(&line) == Fenced::Outside && text::heading(&line).is_some_and(is_log) {
            break;
        }
        end += raw.len();
    }
    &text[..end]
}

/// The items under `## Specs`, such as `S1`, in order.
pub fn specs(text: &str) -> Vec<String> {
    let mut fences = Fences::default();
    let mut section = None;
    let mut found = Vec::new();
    for line in text::clean(text).lines().filter(|line| fences.step(line) == Fenced::Outside) {
        let mut item = text::unbulleted(line);
        if let Some((level, title)) = text::heading(line) {
            item = title;
            if section.is_none_or(|open| level <= open) {
                let names_specs =
                    |word: &String| text::among(word, "spec specs specifications especificaciones");
                section = (level > 1 && text::words(title).first().is_some_and(names_specs)).then_some(level);
            }
        }
        let item = item.trim_start_matches(['*', '_', '`', '|', '[', ' ']);
        if let Some((id, _)) = spec_id(item).filter(|_| section.is_some() && found.len() < MAX_SPECS) {
            text::push_new(&mut found, id);
        }
    }
    found
}

/// The item that `text` starts with (`S3`, `s3a`, `S3.1`), and what follows it.
fn spec_id(text: &str) -> Option<(String, &str)> {
    let digit = |c: char| c.is_ascii_digit();
    let number = text.strip_prefix(['S', 's']).filter(|rest| rest.starts_with(digit))?;
    let mut rest = number.trim_start_matches(digit);
    while let Some(minor) = rest.strip_prefix('.').filter(|minor| minor.starts_with(digit)) {
        rest = minor.trim_start_matches(digit);
    }
    rest = rest.strip_prefix(|c: char| c.is_ascii_lowercase()).unwrap_or(rest);
    let id = format!("S{}", &number[..number.len() - rest.len()]);
    (!rest.starts_with(char::is_alphanumeric)).then_some((id, rest))
}

/// The items that `text` starts with (`S1, S3-S5 and S7`), and what follows them.
pub(super) fn leading_specs(mut text: &str) -> (Vec<String>, &str) {
    let mut found: Vec<String> = Vec::new();
    let mut next = text;
    while let Some((id, rest)) = spec_id(next).filter(|_| found.len() < MAX_SPECS) {
        text = rest;
        if let (Ok(first), Some((last, rest))) = (id[1..].parse::<usize>(), range_end(rest)) {
            found.extend((first..=last.max(first)).take(MAX_SPECS).map(|number| format!("S{number}")));
            text = rest;
        } else {
            found.push(id);
        }
        next = text.trim_start_matches([',', '/', '&', '+', '*', '`', ' ']);
        next = ["and ", "y "].iter().find_map(|word| next.strip_prefix(word)).unwrap_or(next);
    }
    (found, text)
}

/// Every item that a line names.
pub(super) fn mentioned_specs(mut text: &str) -> Vec<String> {
    let mut found = Vec::new();
    while !text.is_empty() && found.len() < MAX_SPECS {
        let (ids, rest) = leading_specs(text);
        found.extend(ids);
        text =
            rest.trim_start_matches(char::is_alphanumeric).trim_start_matches(|c: char| !c.is_alphanumeric());
    }
    found
}

fn range_end(text: &str) -> Option<(usize, &str)> {
    let dashes = ["-", "–", "—", "...", "..", "to ", "through ", "a ", "al "];
    let after = dashes.iter().find_map(|dash| text.trim_start().strip_prefix(dash))?;
    if let Some((id, rest)) = spec_id(after.trim_start()) {
        return Some((id[1..].parse().ok()?, rest));
    }
    // `S3-5` is a range; `S3 - 5 tests pass` is not.
    let rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
    Some((after[..after.len() - rest.len()].parse().ok().filter(|_| !text.starts_with(' '))?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOC: &str = "# Export\n## Specs\n- S1 CSV, unlike S9\n- **S2**: JSON\n### S3 Limits\n\
        ```\n## Log\n- S8\n```\n## Tasks\n- S7 is no spec\n## Logging\n## Log\n- S4 was dropped\n";

    #[test]
    fn specs_come_from_their_section_alone() {
        assert_eq!(specs(DOC), ["S1", "S2", "S3"]);
        assert_eq!(
            specs(&format!("\u{feff}{}", DOC.to_uppercase().replace('\n', "\r\n"))),
            ["S1", "S2", "S3"]
        );
    }

    #[test]
    fn the_log_starts_at_its_heading_outside_fences() {
        for doc in [DOC.to_owned(), DOC.replace('\n', "\r\n"), DOC.to_uppercase()] {
            let kept = str::from_utf8(before_log(doc.as_bytes())).unwrap();
            assert!(kept.trim_end().to_lowercase().ends_with("## logging"), "{kept}");
        }
        assert_eq!(before_log(b"no log \xff\n"), b"no log \xff\n");
    }

    #[test]
    fn ranges_are_spelled_out() {
        assert_eq!(leading_specs("S1, S3-S5 y S7..8: met").0, ["S1", "S3", "S4", "S5", "S7", "S8"]);
        assert_eq!(leading_specs("S3 - 5 tests pass"), (vec!["S3".into()], " - 5 tests pass"));
        assert_eq!(leading_specs("S1-S99999999999").0.len(), MAX_SPECS);
    }
}
