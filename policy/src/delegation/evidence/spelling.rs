//! The forms in which two commands are compared.

use crate::delegation::text::{self, among};

/// A command without the quoting and spacing that a writer may change.
pub fn spelling(command: &str) -> String {
    let bare = command.replace("\\\n", " ").replace("\\n", " ").replace(['"', '\'', '`', '\\'], "");
    text::squeeze(bare.trim_start().trim_start_matches("$ "))
}

/// A command without its dressing: `cd x && NO_COLOR=1 pytest -q 2>&1 | tail` is `pytest`.
pub fn essence(command: &str) -> String {
    let spelled = spelling(command).replace("||", " or ").replace('|', " | ").replace(';', " ; ");
    let mut words: &[&str] = &spelled.split_whitespace().collect::<Vec<_>>();
    loop {
        words = match words {
            ["cd", _, "&&" | ";", rest @ ..] | ["timeout", _, rest @ ..] | ["time" | "env", rest @ ..] => {
                rest
            }
            ["python" | "python3", "-m", rest @ ..] => rest,
            ["set", "-o", "pipefail", "&&" | ";", rest @ ..] => rest,
            ["portero", rest @ ..] => match rest.iter().position(|word| ["-c", "--"].contains(word)) {
                Some(at) => &rest[at + 1..],
                None => break,
            },
            [first, rest @ ..] if first.contains('=') && !rest.is_empty() => rest,
            _ => break,
        };
    }
    let is_tail = |pair: &[&str]| match pair[0] {
        "|" => among(pair[1], "tail head cat tee grep"),
        "or" | ";" | "&&" => among(pair[1], "true : echo"),
        _ => false,
    };
    let end = words.windows(2).position(is_tail).unwrap_or(words.len());
    // An `echo` in the middle of a script does not end it.
    let is_last = !words[(end + 1).min(words.len())..].iter().any(|word| ["&&", ";"].contains(word))
        || words[end] == "|";
    let noise = "2>&1 2>/dev/null >/dev/null -q -v -vv --quiet --verbose --no-color --color=*";
    let kept = words[..if is_last { end } else { words.len() }].iter().filter(|word| !among(word, noise));
    let plain = |word: &&'_ str| {
        if *word == "python3" { "python".to_owned() } else { word.trim_start_matches("./").to_owned() }
    };
    kept.map(plain).collect::<Vec<_>>().join(" ")
}
