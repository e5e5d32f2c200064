//! Compares a file with what a runtime's edit tool was asked to make of it.

use std::io::Read;

use memchr::memmem;
use portero_protocol::agent::{Intent, Replacement};
use portero_store::Store;
use portero_tree::{ContentId, PathChange, Root};

/// The result of an edit to a larger file is not worked out.
pub const LARGEST: u64 = 16 << 20;

/// Why a replacement has no result.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Mismatch {
    #[error("the text to replace is not there; read the file again, and copy the text with its white space")]
    Absent,
    #[error("the text to replace is there {0} times; add the text around the one you mean, or replace all")]
    Ambiguous(usize),
    #[error("the result would be larger than {} MiB", LARGEST >> 20)]
    TooLarge,
}

#[derive(PartialEq)]
pub enum Fit {
    /// The file is as asked, but for what a formatter or a change of line endings does.
    Matches,
    /// The call asked for this, and the file is something else.
    Differs(Vec<u8>),
    Unknown,
}

pub fn fit(intent: &Intent, change: &PathChange, root: &Root, store: &Store) -> Fit {
    let asked = match intent {
        Intent::Write(text) => Some(text.clone().into_bytes()),
        Intent::Replace(all) => {
            stored(change.old.content(), store).and_then(|old| all.iter().try_fold(old, replace).ok())
        }
    };
    let mut found = Vec::new();
    let read = root.open_file(&change.path).and_then(|file| file.take(2 * LARGEST).read_to_end(&mut found));
    match asked {
        Some(asked)
            if read.is_ok()
                && substance(&asked).eq(substance(&found))
                && change.new.content() == Some(ContentId::of(&found)) =>
        {
            Fit::Matches
        }
        Some(asked) => Fit::Differs(asked),
        None => Fit::Unknown,
    }
}

fn substance(text: &[u8]) -> impl Iterator<Item = &u8> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.iter().filter(|byte| !byte.is_ascii_whitespace() && !b"\"',;()".contains(byte))
}

fn stored(content: Option<ContentId>, store: &Store) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    store.content_size(content?).ok()?.filter(|&size| size <= LARGEST)?;
    store.copy_content(content?, &mut bytes).ok().map(|()| bytes)
}

/// Fails unless it is clear where the replacement goes. `\n` matches `\r\n` too, as in the runtimes' tools.
pub fn replace(text: Vec<u8>, Replacement { old, new, all }: &Replacement) -> Result<Vec<u8>, Mismatch> {
    let count_of = |part: &[u8]| memmem::find_iter(&text, part).count();
    let (crlf_lines, lines) = (count_of(b"\r\n"), count_of(b"\n"));
    let is_crlf = count_of(old.as_bytes()) == 0
        || crlf_lines > 0 && (crlf_lines == lines || !old.contains('\n') && 2 * crlf_lines >= lines);
    let [old, new] = [old, new]
        .map(|side| if is_crlf { side.replace("\r\n", "\n").replace('\n', "\r\n") } else { side.clone() });
    let (mut result, mut done, mut count) = (Vec::new(), 0, 0);
    for at in memmem::find_iter(&text, &old) {
        result.extend(text[done..at].iter().chain(new.as_bytes()));
        done = at + old.len();
        count += 1;
        if result.len() as u64 > LARGEST {
            return Err(Mismatch::TooLarge);
        }
    }
    result.extend(&text[done..]);
    match count {
        0 => Err(Mismatch::Absent),
        2.. if !all => Err(Mismatch::Ambiguous(count)),
        _ => Ok(result),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(text: &[u8], old: &str, new: &str, all: bool) -> Result<Vec<u8>, Mismatch> {
        replace(text.into(), &Replacement { old: old.into(), new: new.into(), all })
    }

    #[test]
    fn a_replacement_keeps_the_files_line_endings_and_encoding() {
        assert_eq!(replaced(b"a\r\nb\r\n\xe9", "a\nb", "c\nd", false).unwrap(), b"c\r\nd\r\n\xe9");
        assert_eq!(replaced(b"a\r\n", "a", "c\nd", false).unwrap(), b"c\r\nd\r\n");
    }

    #[test]
    fn a_text_that_is_absent_or_ambiguous_gives_no_result() {
        assert_eq!(replaced(b"a a", "b", "c", true), Err(Mismatch::Absent));
        assert_eq!(replaced(b"a a", "a", "c", false), Err(Mismatch::Ambiguous(2)));
        assert_eq!(replaced(b"a a", "a", "c", true).unwrap(), b"c c");
    }
}
