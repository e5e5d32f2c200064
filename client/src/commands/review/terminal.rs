//! Asks the person at the terminal.

use std::io::{self, IsTerminal};

use rustix::stdio::stdin;
use rustix::termios::{QueueSelector, tcflush};

use crate::failure::Failure;
use crate::output::print;

#[derive(Clone, Copy)]
pub enum Choice {
    Approve,
    Decline,
    Skip,
    View,
    Quit,
}

impl Choice {
    fn word(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Decline => "decline",
            Self::Skip => "skip",
            Self::View => "view all",
            Self::Quit => "quit",
        }
    }
}

pub fn require() -> Result<(), Failure> {
    (io::stdin().is_terminal() && io::stdout().is_terminal()).then_some(()).ok_or_else(|| {
        Failure::usage(
            "review needs a terminal. In a script, use `portero status --json`, `approve` and `decline`",
        )
    })
}

/// An answer is the start of a choice's word, and there is no default. The end of input quits.
pub fn ask(subject: &str, choices: &[Choice]) -> Result<Choice, Failure> {
    let labels = choices.iter().map(|choice| format!("[{}]{}", &choice.word()[..1], &choice.word()[1..]));
    let question = format!("\n{subject}: {}? ", Vec::from_iter(labels).join(", "));
    let failed = |error: io::Error| Failure::gate(format!("cannot read the terminal: {error}"));
    loop {
        // What was typed before the question showed is no answer to it.
        tcflush(stdin(), QueueSelector::IFlush).map_err(|error| failed(error.into()))?;
        print(&question)?;
        let mut answer = Vec::new();
        if io::BufRead::read_until(&mut io::stdin().lock(), b'\n', &mut answer).map_err(failed)? == 0 {
            return Ok(Choice::Quit);
        }
        let answer = answer.trim_ascii().to_ascii_lowercase();
        if let Some(choice) =
            choices.iter().find(|one| !answer.is_empty() && one.word().as_bytes().starts_with(&answer))
        {
            return Ok(*choice);
        }
    }
}
