//! The result that a write or an edit aims at, read from the tool's input.

use portero_protocol::agent::{Intent, Replacement};
use serde_json::Value;

use crate::runtimes::Runtime;

/// Together these keep a request within the protocol's message limit, however JSON escapes the texts.
const MAX_BYTES: usize = 1_000_000;
const MAX_REPLACEMENTS: usize = 1000;

/// `None` unless the call plainly says what it would do to its one file.
pub fn of(runtime: Runtime, tool: &str, input: &Value) -> Option<Intent> {
    match tool {
        "Write" | "write" => write(input["content"].as_str()?),
        "Edit" | "MultiEdit" | "edit" | "multiedit" => edit(runtime, input),
        _ => None,
    }
}

fn write(content: &str) -> Option<Intent> {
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

fn edit(runtime: Runtime, input: &Value) -> Option<Intent> {
    let (old_key, new_key, all_key) = match runtime {
        Runtime::Claude => ("old_string", "new_string", Some("replace_all")),
        Runtime::Opencode => ("oldString", "newString", Some("replaceAll")),
        Runtime::Pi => ("oldText", "newText", None),
        Runtime::Codex => return None,
    };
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
        // Claude Code and OpenCode create a file this way.
        [only] if only.old.is_empty() && runtime != Runtime::Pi => write(&only.new),
        [] => None,
        all if bytes >= MAX_BYTES || all.iter().any(|one| one.old.is_empty()) => None,
        all if runtime == Runtime::Pi && rematches(all) => None,
        _ => Some(Intent::Replace(replacements)),
    }
}

/// Whether a replacement could match what an earlier one put in. Pi matches each against the original file,
/// so applying these in order would not give its result.
fn rematches(replacements: &[Replacement]) -> bool {
    let matches_earlier = |(at, later): (usize, &Replacement)| {
        replacements[..at].iter().any(|one| one.new.contains(&later.old))
    };
    replacements.iter().enumerate().any(matches_earlier)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Runtime::{Claude, Codex, Opencode, Pi};
    use super::*;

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
    fn a_whole_new_content_is_a_write() {
        let expected = json!({"write": "a\n"});
        for (runtime, tool, input) in [
            (Claude, "Write", json!({"content": "a\n"})),
            (Pi, "write", json!({"content": "a\n"})),
            (Opencode, "edit", json!({"oldString": "", "newString": "a\n"})),
        ] {
            assert_eq!(json!(of(runtime, tool, &input)), expected, "{input}");
        }
    }

    #[test]
    fn replacements_are_read_in_each_runtimes_spelling() {
        let (first, second) = (
            json!({"old_string": "a", "new_string": "b"}),
            json!({"old_string": "b", "new_string": "", "replace_all": true}),
        );
        let pi = json!({"edits": [{"oldText": "a", "newText": "b"}, {"oldText": "c", "newText": "a"}]});
        for (runtime, tool, input, expected) in [
            (Claude, "Edit", first.clone(), vec![("a", "b", false)]),
            (
                Claude,
                "MultiEdit",
                json!({"edits": [first, second]}),
                vec![("a", "b", false), ("b", "", true)],
            ),
            (
                Opencode,
                "edit",
                json!({"oldString": "a", "newString": "b", "replaceAll": true}),
                vec![("a", "b", true)],
            ),
            (Pi, "edit", pi, vec![("a", "b", false), ("c", "a", false)]),
        ] {
            let Some(Intent::Replace(found)) = of(runtime, tool, &input) else { panic!("{input}") };
            assert_eq!(Vec::from_iter(found.iter().map(|one| (&*one.old, &*one.new, one.all))), expected);
        }
    }

    #[test]
    fn an_unclear_or_large_call_has_no_intent() {
        for (runtime, tool, input) in [
            (Claude, "Write", json!({})),
            (Claude, "NotebookEdit", json!({"new_source": "a"})),
            (Codex, "apply_patch", json!({"content": "a"})),
            (Claude, "Edit", json!({"old_string": "a", "new_string": "b", "replace_all": "yes"})),
            (Claude, "Edit", json!({"old_string": "a", "new_string": "b".repeat(MAX_BYTES - 1)})),
            (Claude, "MultiEdit", json!({"edits": []})),
            (Pi, "edit", json!({"edits": [{"oldText": "", "newText": "b"}]})),
            (
                Pi,
                "edit",
                json!({"edits": [{"oldText": "a", "newText": "b"}, {"oldText": "b", "newText": "c"}]}),
            ),
        ] {
            assert!(of(runtime, tool, &input).is_none(), "{runtime:?} {tool}");
        }
    }
}
