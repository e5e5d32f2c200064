//! The flags of a runtime's search tool, for a search that the gate answers itself.

use portero_protocol::Search;
use portero_protocol::agent::Purpose;
use serde_json::Value;

use super::payload::malformed;

#[derive(Clone, Copy)]
pub enum Flag {
    IgnoreCase,
    CaseSensitive,
    Literal,
    Multiline,
    OnlyMatching,
    LineNumbers,
    Context,
    Before,
    After,
    Glob,
    /// Globs apart by spaces, or by commas outside braces. The gate can add its own, so the tool itself can search.
    Globs,
    Type,
    /// `content`, `files_with_matches` or `count`.
    Mode,
    /// How many lines of the result to leave out.
    Skip,
    /// The most lines of the result; 0 is no limit.
    Lines,
    /// The most matches.
    Matches,
}

/// `search` has its pattern and its path, and gets the flags that `input` sets.
pub fn purpose(mut search: Search, flags: &[(&str, Flag)], input: &Value) -> Result<Purpose, String> {
    let (mut skip, mut limit, mut matches, mut globs) = (0, None, None, Vec::new());
    for &(name, flag) in flags.iter().filter(|(name, _)| !input[name].is_null()) {
        // Models write numbers and booleans as strings too, and the runtimes accept that.
        let text = input[name].as_str().map_or_else(|| input[name].to_string(), str::to_owned);
        let wrong = || malformed(format!("the search's `{name}` cannot be {}", input[name]));
        let (switch, number) =
            (|| text.parse::<bool>().map_err(|_| wrong()), || text.parse::<usize>().map_err(|_| wrong()));
        match flag {
            Flag::IgnoreCase => search.ignore_case = switch()?,
            Flag::CaseSensitive => search.ignore_case = !switch()?,
            Flag::Literal => search.fixed = switch()?,
            Flag::Multiline => search.multiline = switch()?,
            Flag::OnlyMatching => search.only_matching = switch()?,
            Flag::LineNumbers => search.no_line_numbers = !switch()?,
            Flag::Context => search.context = number()?,
            Flag::Before => search.before = Some(number()?),
            Flag::After => search.after = Some(number()?),
            Flag::Glob => globs.push(text),
            Flag::Globs => globs.extend(text.split_whitespace().flat_map(split_at_commas).map(str::to_owned)),
            Flag::Type => search.file_type = Some(text).filter(|text| !text.is_empty()),
            Flag::Mode => match &text[..] {
                "content" => {}
                "files_with_matches" => search.files = true,
                "count" => search.count = true,
                _ => return Err(wrong()),
            },
            Flag::Skip => skip = number()?,
            Flag::Lines => limit = Some(number()?).filter(|&lines| lines > 0),
            Flag::Matches => matches = Some(number()?.max(1)),
        }
    }
    globs.retain(|glob| !glob.is_empty());
    search.more_globs.splice(0..0, globs);
    // A match with context takes that many lines on either side, and a line that parts it from the next.
    let lines_each = if search.context == 0 { 1 } else { search.context.saturating_add(1).saturating_mul(2) };
    let limit = limit.or(matches.map(|matches| matches.saturating_mul(lines_each)));
    let can_exclude = flags.iter().any(|(_, flag)| matches!(flag, Flag::Globs));
    Ok(Purpose::Search { search: search.into(), can_exclude, skip, limit })
}

fn split_at_commas(globs: &str) -> impl Iterator<Item = &str> {
    let has_braces = globs.contains('{');
    globs.split(move |c| c == ',' && !has_braces)
}
