//! The text that a call returns: its bounded output, then the gate's own words.

use portero_daemon::diagnose;
use portero_policy::Verdict;
use portero_protocol::{Done, Request, Tool};

use crate::failure::Failure;
use crate::output::attributed;
use crate::shim::kept::Kept;

/// What `grep` and `glob` exit with when nothing matches.
const NOTHING_FOUND: u8 = 1;

pub struct Answer {
    pub text: String,
    pub is_error: bool,
}

impl From<Failure> for Answer {
    fn from(failure: Failure) -> Self {
        Self { text: attributed(&failure.message), is_error: true }
    }
}

/// The kinds of request whose results read differently.
#[derive(Clone, Copy)]
pub enum Kind {
    Command,
    Read { first_line: usize },
    Search,
    Other,
}

impl Kind {
    pub fn of(request: &Request) -> Self {
        match request {
            Request::Run(_) => Self::Command,
            Request::Tool { tool: Tool::Read { offset, .. }, .. } => {
                Self::Read { first_line: offset.unwrap_or(1).max(1) }
            }
            Request::Tool { .. } => Self::Search,
            _ => Self::Other,
        }
    }
}

#[derive(Default)]
pub struct Output {
    kept: Kept,
    newlines: usize,
    is_mid_line: bool,
}

impl Output {
    pub fn add(&mut self, bytes: &[u8]) {
        self.kept.add(bytes);
        self.newlines += newlines(bytes);
        self.is_mid_line = bytes.last().map_or(self.is_mid_line, |&last| last != b'\n');
    }

    /// Adds text that starts on a line of its own.
    pub fn add_lines(&mut self, text: &str) {
        if self.is_mid_line && !text.is_empty() {
            self.add(b"\n");
        }
        self.add(text.as_bytes());
    }

    pub fn into_answer(mut self, kind: Kind, answer: Result<Done, Failure>) -> Answer {
        let is_error = answer.as_ref().map_or(true, |done| is_refusal(kind, done));
        let done = answer.unwrap_or_else(|failure| Done { notes: vec![failure.message], ..Done::default() });
        self.add_lines(&done.text);
        let gap = self.gap(kind);
        let output = self.kept.join(&gap);

        let causes =
            done.confines.iter().flat_map(|confines| diagnose::causes(&output, confines, ".".as_ref()));
        let mut last_words: String =
            done.notes.into_iter().chain(causes).map(|note| attributed(&note)).collect();
        let exit_code = done.report.and_then(|report| report.exit_code);
        match (kind, exit_code) {
            (Kind::Command, Some(code)) => last_words += &format!("exit code {code}\n"),
            (Kind::Search, _) if output.is_empty() && last_words.is_empty() => last_words += "no matches\n",
            (Kind::Read { .. }, _) if output.is_empty() && !is_error => {
                last_words += &attributed("there are no lines here");
            }
            _ => {}
        }
        let separator = if self.is_mid_line && !last_words.is_empty() { "\n" } else { "" };
        Answer { text: format!("{}{separator}{last_words}", String::from_utf8_lossy(&output)), is_error }
    }

    /// Stands for the middle of a long output.
    fn gap(&self, kind: Kind) -> String {
        let (first_line, advice) = match kind {
            Kind::Read { first_line } => (first_line, "read them with offset and limit"),
            Kind::Search => (1, "narrow the search"),
            Kind::Command => (1, "to see them, send the output to a file in /tmp and search that"),
            Kind::Other => (1, "the text is too long"),
        };
        let from = first_line.saturating_add(newlines(&self.kept.head));
        let to = first_line.saturating_add(self.newlines - newlines(&self.kept.tail));
        format!("\n[portero: {} bytes are left out, in lines {from} to {to}; {advice}]\n", self.kept.left_out)
    }
}

/// A command that fails by itself, or a search that finds nothing, has still been answered.
fn is_refusal(kind: Kind, done: &Done) -> bool {
    match kind {
        Kind::Command => done.report.as_ref().is_none_or(|report| report.verdict != Verdict::Ran),
        Kind::Search => done.exit > NOTHING_FOUND,
        Kind::Read { .. } | Kind::Other => done.exit != 0,
    }
}

fn newlines<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> usize {
    bytes.into_iter().filter(|&&byte| byte == b'\n').count()
}

/// A client's configuration may hold the token, and lie in the workspace.
pub fn without_token(text: &str, token: &str) -> String {
    text.replace(token, "[token]")
}
