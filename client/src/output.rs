//! Writes to stdout and stderr without panicking.

use std::io::{self, IsTerminal, Write};

use portero_ledger::inert_json;
use portero_policy::visible_lines;
use portero_protocol::Done;

use crate::failure::Failure;

/// Writes to stderr.
pub fn say(message: &str) {
    let _ = io::stderr().write_all(visible_lines(&attributed(message)).as_bytes());
}

/// Lines that are not indented get the program's name.
pub fn attributed(message: &str) -> String {
    let prefix = |line: &str| if line.starts_with(' ') { "" } else { "portero: " };
    message.lines().map(|line| format!("{}{line}\n", prefix(line))).collect()
}

/// Writes to stdout. A reader that has left is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::gate(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints an answer, and gives the exit code that goes with it.
pub fn show(done: Done, json: bool) -> Result<u8, Failure> {
    print(&match json {
        true => format!("{}\n", inert_json(&done.data.to_string())),
        false if io::stdout().is_terminal() => visible_lines(&done.text),
        false => done.text,
    })?;
    done.notes.iter().for_each(|note| say(note));
    Ok(done.exit)
}

/// `text`, cut to `width` characters.
pub fn shorten(text: &str, width: usize) -> String {
    match text.char_indices().nth(width - 1) {
        Some((at, last)) if at + last.len_utf8() < text.len() => format!("{}…", &text[..at]),
        _ => text.to_owned(),
    }
}
