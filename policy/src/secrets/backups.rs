//! The names under which editors, file managers and people keep a copy of a file.

/// What follows the original name, after a `.`, `-` or `_`.
const ENDINGS: [&str; 14] =
    ["backup", "bak", "bk", "copy", "old", "orig", "rej", "save", "swn", "swo", "swp", "temp", "tmp", "un"];

/// The names that `name` may be a copy of, the nearest first.
pub(super) fn originals(name: &[u8]) -> Vec<&[u8]> {
    let (mut found, mut name) = (Vec::new(), name);
    while let Some(shorter) = without_mark(name).filter(|shorter| !shorter.is_empty() && found.len() < 8) {
        name = shorter;
        found.push(name);
        // Vim hides its swap and undo files behind a dot.
        found.extend(name.strip_prefix(b"."));
    }
    found
}

fn without_mark(name: &[u8]) -> Option<&[u8]> {
    if let [b'#', rest @ .., b'#'] | [rest @ .., b'~'] = name {
        return Some(rest);
    }
    // File managers write `name copy 2` and `name (1)`, and JetBrains `name___jb_old___`.
    let name = name.strip_suffix(b"___").unwrap_or(name);
    let at = name.iter().rposition(|byte| b".-_ ".contains(byte))?;
    let (rest, ending) = (&name[..at], &name[at + 1..]);
    let number = ending.strip_prefix(b"~").or_else(|| ending.strip_prefix(b"(")?.strip_suffix(b")"));
    let is_mark = ENDINGS.iter().any(|mark| ending.eq_ignore_ascii_case(mark.as_bytes()))
        || !ending.is_empty() && number.unwrap_or(ending).iter().all(u8::is_ascii_digit)
        || ending == b"(copy)"
        || ending == b"r";
    // A landing that met somebody's edit leaves `name.conflict-r-ID`.
    let rest = rest.strip_suffix(b"___jb").or_else(|| rest.strip_suffix(b".conflict")).unwrap_or(rest);
    is_mark.then_some(rest)
}
