//! `portero diff`, and what each line of a diff is.

use std::env;
use std::io::{self, IsTerminal};

use portero_protocol::{DiffForm, Done, Request};

use super::parent::Target;
use crate::failure::Failure;
use crate::output::{print, show};

#[derive(clap::Args)]
pub struct Args {
    /// A request that is held or has landed, such as r-41
    id: Option<String>,
    /// Print one line for each file, with how many of its lines changed
    #[arg(long)]
    stat: bool,
    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let form = if args.stat { DiffForm::Stat } else { DiffForm::Whole };
    let done = args.target.send(|grant| Request::Diff { grant, request: args.id, form })?;
    print(&painted(&done.text, form))?;
    show(Done { text: String::new(), ..done }, false)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineKind {
    /// The first line about a file.
    File,
    Header,
    Hunk,
    Added,
    Removed,
    Context,
}

/// Each line of a diff, with its line end.
pub fn lines(diff: &str) -> impl Iterator<Item = (LineKind, &str)> {
    diff.split_inclusive('\n').scan(false, |is_in_hunk, line| {
        let kind = match line.as_bytes()[0] {
            b'+' if *is_in_hunk => LineKind::Added,
            b'-' if *is_in_hunk => LineKind::Removed,
            b' ' | b'\\' => LineKind::Context,
            b'@' => LineKind::Hunk,
            _ if line.starts_with("diff ") => LineKind::File,
            _ => LineKind::Header,
        };
        *is_in_hunk = !matches!(kind, LineKind::File | LineKind::Header);
        Some((kind, line))
    })
}

const BOLD: u8 = 1;
const RED: u8 = 31;
const GREEN: u8 = 32;
const CYAN: u8 = 36;

fn has_colour() -> bool {
    io::stdout().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

fn paint(style: u8, text: &str) -> String {
    let (line, end) = text.split_at(text.trim_end_matches(['\r', '\n']).len());
    if line.is_empty() { text.into() } else { format!("\x1b[{style}m{line}\x1b[0m{end}") }
}

/// In git's colours, if stdout is a terminal that takes them.
pub fn painted(diff: &str, form: DiffForm) -> String {
    let paint_line = |(kind, line): (LineKind, &str)| match kind {
        _ if form == DiffForm::Stat => {
            let (start, bar) = line.split_at(line.trim_end_matches(['+', '-', '\n']).len());
            let (added, removed) = bar.split_at(bar.find('-').unwrap_or(bar.len()));
            [start, &paint(GREEN, added), &paint(RED, removed)].concat()
        }
        LineKind::File | LineKind::Header => paint(BOLD, line),
        LineKind::Hunk => paint(CYAN, line),
        LineKind::Added => paint(GREEN, line),
        LineKind::Removed => paint(RED, line),
        LineKind::Context => line.into(),
    };
    if has_colour() { lines(diff).map(paint_line).collect() } else { diff.into() }
}
