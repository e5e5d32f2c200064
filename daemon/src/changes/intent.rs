//! Compares a file with what a runtime's edit tool was asked to make of it.

use std::io::Read;

use memchr::memmem;
use portero_protocol::agent::{Intent, Replacement};
use portero_store::Store;
use portero_tree::{ContentId, PathChange, Root};

/// The result of an edit to a larger file is not worked out.
const LARGEST: u64 = 16 << 20;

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
            stored(change.old.content(), store).and_then(|old| all.iter().try_fold(old, replace))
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

/// `None` unless it is clear where the replacement goes. The tools take `\n` to match `\r\n` too.
fn replace(text: Vec<u8>, Replacement { old, new, all }: &Replacement) -> Option<Vec<u8>> {
    let is_crlf = memmem::find(&text, old.as_bytes()).is_none()
        || !old.contains('\n') && memmem::find(&text, b"\r\n").is_some();
    let [old, new] = [old, new]
        .map(|side| if is_crlf { side.replace("\r\n", "\n").replace('\n', "\r\n") } else { side.clone() });
    let (mut result, mut done, mut count) = (Vec::new(), 0, 0);
    for at in memmem::find_iter(&text, &old) {
        result.extend(text[done..at].iter().chain(new.as_bytes()));
        done = at + old.len();
        count += 1;
        if result.len() as u64 > LARGEST {
            return None;
        }
    }
    result.extend(&text[done..]);
    (count == 1 || count > 1 && *all).then_some(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(text: &[u8], old: &str, new: &str, all: bool) -> Option<Vec<u8>> {
        replace(text.into(), &Replacement { old: old.into(), new: new.into(), all })
    }

    #[test]
    fn a_replacement_keeps_the_files_line_endings_and_encoding() {
        assert_eq!(replaced(b"a\r\nb\r\n\xe9", "a\nb", "c\nd", false).unwrap(), b"c\r\nd\r\n\xe9");
        assert_eq!(replaced(b"a\r\n", "a", "c\nd", false).unwrap(), b"c\r\nd\r\n");
    }

    #[test]
    fn a_text_that_is_absent_or_ambiguous_gives_no_result() {
        assert_eq!([replaced(b"a a", "b", "c", true), replaced(b"a a", "a", "c", false)], [None, None]);
        assert_eq!(replaced(b"a a", "a", "c", true).unwrap(), b"c c");
    }
}
