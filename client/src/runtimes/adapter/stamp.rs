//! The line that marks a file as written by `init`, with a checksum that shows later edits.

const STAMP: &str = "Written by `portero init`";

/// The line that marks a file as ours, after the start of a comment.
pub fn stamp(comment: &str, remark: &str) -> String {
    format!("{comment} {STAMP}{remark}\n")
}

pub fn with_checksum(text: &str) -> String {
    text.replacen(STAMP, &format!("{STAMP}, checksum {}", checksum(text)), 1)
}

pub fn is_intact(text: &str) -> bool {
    text.contains(&format!("{STAMP}, checksum {}", checksum(text)))
}

/// A role's model is the user's to change, so it does not count as an edit.
fn checksum(text: &str) -> String {
    let mut hasher = blake3::Hasher::new();
    for line in text.lines().filter(|line| !line.contains(STAMP) && !sets_model(line)) {
        hasher.update(line.as_bytes()).update(b"\n");
    }
    hasher.finalize().to_hex()[..12].into()
}

pub fn sets_model(line: &str) -> bool {
    let keys = ["model", "effort", "model_reasoning_effort", "variant", "thinking"];
    line.split_once([':', '=']).is_some_and(|(key, _)| keys.contains(&key.trim_end()))
}
