//! The result that a write or an edit aims at, read from the tool's input.

use portero_protocol::agent::{Intent, Replacement};
use serde_json::Value;

/// Together these keep a request within the protocol's message limit, however JSON escapes the texts.
const MAX_BYTES: usize = 1_000_000;
const MAX_REPLACEMENTS: usize = 1000;

/// How an edit tool spells a replacement.
pub struct EditKeys {
    pub old: &'static str,
    pub new: &'static str,
    pub all: Option<&'static str>,
    /// Each replacement is matched against the original file. Otherwise they apply in order, and one with no old
    /// text creates the file.
    pub at_once: bool,
}

pub fn write(content: &str) -> Option<Intent> {
    (content.len() < MAX_BYTES).then(|| Intent::Write(content.into()))
}

/// The same for one file of `patch`. `rest` is what follows the file's header.
pub fn of_patched_file<'a>(patch: &str, is_new: bool, rest: impl Iterator<Item = &'a str>) -> Option<Intent> {
    // The context lines are sent twice.
    if patch.len() >= MAX_BYTES / 2 {
        return None;
    }
    let empty = || Replacement { old: String::new(), new: String::new(), all: false };
    let mut hunks = vec![empty()];
    for line in rest.take_while(|line| !line.trim_start().starts_with("*** ")) {
        let (mark, text) = line.split_at_checked(1).unwrap_or((" ", line));
        let Replacement { old, new, .. } = hunks.last_mut()?;
        match mark {
            " " => [old, new].into_iter().for_each(|side| side.extend([text, "\n"])),
            "-" => old.extend([text, "\n"]),
            "+" => new.extend([text, "\n"]),
            "@" => hunks.push(empty()),
            _ => return None,
        }
    }
    hunks.retain(|hunk| hunk.old != hunk.new);
    match hunks.as_slice() {
        [only] if is_new && only.old.is_empty() => write(&only.new),
        all if is_new || all.len() > MAX_REPLACEMENTS || all.iter().any(|hunk| hunk.old.is_empty()) => None,
        _ => Some(Intent::Replace(hunks)),
    }
}

/// `None` unless the call plainly says what it would do to its one file.
pub fn edit(keys: &EditKeys, input: &Value) -> Option<Intent> {
    let &EditKeys { old: old_key, new: new_key, all: all_key, at_once } = keys;
    let edits = match &input["edits"] {
        Value::Null => std::slice::from_ref(input),
        Value::Array(edits) if input[old_key].is_null() && edits.len() <= MAX_REPLACEMENTS => edits,
        _ => return None,
    };
    let read = |edit: &Value| {
        let all = match all_key.map(|key| &edit[key]) {
            None | Some(Value::Null) => false,
            Some(flag) => flag.as_bool()?,
        };
        Some(Replacement { old: edit[old_key].as_str()?.into(), new: edit[new_key].as_str()?.into(), all })
    };
    let replacements: Vec<_> = edits.iter().map(read).collect::<Option<_>>()?;
    let bytes: usize = replacements.iter().map(|one| one.old.len() + one.new.len()).sum();
    match replacements.as_slice() {
        [only] if only.old.is_empty() && !at_once => write(&only.new),
        [] => None,
        all if bytes >= MAX_BYTES || all.iter().any(|one| one.old.is_empty()) => None,
        all if at_once && rematches(all) => None,
        _ => Some(Intent::Replace(replacements)),
    }
}

/// Whether a replacement could match what an earlier one put in. Applying these in order would then not give the
/// result of applying them at once.
fn rematches(replacements: &[Replacement]) -> bool {
    let matches_earlier = |(at, later): (usize, &Replacement)| {
        replacements[..at].iter().any(|one| one.new.contains(&later.old))
    };
    replacements.iter().enumerate().any(matches_earlier)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const IN_ORDER: EditKeys = EditKeys { old: "old", new: "new", all: Some("all"), at_once: false };
    const AT_ONCE: EditKeys = EditKeys { all: None, at_once: true, ..IN_ORDER };

    #[test]
    fn a_patchs_hunks_are_replacements_and_an_added_file_is_a_write() {
        let read = |is_new, body: &str| json!(of_patched_file(body, is_new, body.lines()));
        assert_eq!(read(true, "+a\n+b\n*** End Patch"), json!({"write": "a\nb\n"}));
        let hunk = |old, new| json!({"old": old, "new": new, "all": false});
        let body = "@@ def f\n a\n-b\n+c\n@@\n-d\n*** Update File: other\n-e";
        assert_eq!(read(false, body), json!({"replace": [hunk("a\nb\n", "a\nc\n"), hunk("d\n", "")]}));
        assert_eq!(read(false, "@@\n+anywhere"), Value::Null);
    }

    #[test]
    fn an_edit_with_no_old_text_is_a_write() {
        assert_eq!(json!(edit(&IN_ORDER, &json!({"old": "", "new": "a\n"}))), json!({"write": "a\n"}));
    }

    #[test]
    fn replacements_are_read_alone_or_as_a_list() {
        let (first, second) = (json!({"old": "a", "new": "b"}), json!({"old": "b", "new": "", "all": true}));
        for (keys, input, expected) in [
            (IN_ORDER, first.clone(), vec![("a", "b", false)]),
            (IN_ORDER, json!({"edits": [first, second]}), vec![("a", "b", false), ("b", "", true)]),
            (
                AT_ONCE,
                json!({"edits": [first, {"old": "c", "new": "a"}]}),
                vec![("a", "b", false), ("c", "a", false)],
            ),
        ] {
            let Some(Intent::Replace(found)) = edit(&keys, &input) else { panic!("{input}") };
            assert_eq!(Vec::from_iter(found.iter().map(|one| (&*one.old, &*one.new, one.all))), expected);
        }
    }

    #[test]
    fn an_unclear_or_large_call_has_no_intent() {
        for (keys, input) in [
            (IN_ORDER, json!({"new_source": "a"})),
            (IN_ORDER, json!({"old": "a", "new": "b", "all": "yes"})),
            (IN_ORDER, json!({"old": "a", "new": "b".repeat(MAX_BYTES - 1)})),
            (IN_ORDER, json!({"edits": []})),
            (AT_ONCE, json!({"edits": [{"old": "", "new": "b"}]})),
            (AT_ONCE, json!({"edits": [{"old": "a", "new": "b"}, {"old": "b", "new": "c"}]})),
        ] {
            assert!(edit(&keys, &input).is_none(), "{input}");
        }
    }
}
