//! The pieces that several sections use.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, html};
use portero_ledger::redact;
use portero_policy::visible_lines;

use crate::commands::diff::{self, LineKind};
use crate::commands::report::agent::{Agent, Lane};
use crate::commands::report::digest::Digest;

/// Untrusted text, with nothing in it that hides or reorders. Another machine's ledger may not be redacted.
pub fn text(untrusted: &str) -> String {
    visible_lines(&redact(untrusted))
}

pub fn number(value: impl Display) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

pub fn count(value: impl Display, noun: &str) -> String {
    let value = number(value);
    format!("{value} {noun}{}", if value == "1" { "" } else { "s" })
}

/// A day as rows spell it, so that a search finds them by it.
pub const DAY: &str = "%b %d";

pub fn time(digest: &Digest, time: Timestamp) -> Markup {
    let local = digest.zone.to_datetime(time);
    html! { time { (local.strftime(DAY)) " " (local.strftime("%T")) } }
}

pub fn title(agent: &Agent) -> String {
    let title = match (&agent.lane, agent.name.as_ref().or(agent.agent_type.as_ref()).or(agent.role.as_ref()))
    {
        (Lane::NoGrant, _) => "Without a grant".into(),
        (Lane::Grant(id), name) => format!("{id} {}", name.map_or("", |name| name)),
        (Lane::Passing(..), role) => format!("Single commands as {}", role.map_or("?", |role| role)),
    };
    text(&if agent.needs_host { format!("{title} on {}", agent.host) } else { title })
}

/// A link, if the page has the agent.
pub fn link(digest: &Digest, index: usize) -> Markup {
    let title = title(&digest.agents[index]);
    html! {
        @if digest.shown.binary_search(&index).is_ok() { a href={ "#agent-" (index) } { (title) } } @else { (title) }
    }
}

/// Each file of a unified diff, folded.
pub fn diff(diff: &str) -> Markup {
    let diff = visible_lines(diff);
    let lines = Vec::from_iter(diff::lines(&diff));
    html! {
        @for file in lines.chunk_by(|_, next| next.0 != LineKind::File) {
            @if file[0].0 == LineKind::File { (diff_of_file(file)) }
            @else { @for (_, line) in file { p.muted { (line) } } }
        }
    }
}

fn diff_of_file(lines: &[(LineKind, &str)]) -> Markup {
    let header = |start: &str| {
        lines
            .iter()
            .filter(|line| line.0 == LineKind::Header)
            .find_map(|line| line.1.trim_end().strip_prefix(start))
    };
    let name = match header("rename from ").zip(header("rename to ")) {
        Some((old, new)) => format!("{old} → {new}"),
        None => {
            // The first line has the one path twice.
            let both = lines[0].1.trim_end_matches('\n').trim_start_matches("diff --git ");
            both.get(2..both.len() / 2).unwrap_or(both).into()
        }
    };
    let total = |kind| lines.iter().filter(|line| line.0 == kind).count();
    let is_shown = |line: &&(LineKind, &str)| line.0 != LineKind::Header || !line.1.starts_with(['-', '+']);
    let body = Vec::from_iter(lines[1..].iter().filter(is_shown));
    let class = |kind| match kind {
        LineKind::Added => "added",
        LineKind::Removed => "removed",
        LineKind::Context => "context",
        _ => "muted",
    };
    html! {
        details.file {
            summary {
                code { (name) } " "
                span.plus { "+" (total(LineKind::Added)) } " " span.minus { "−" (total(LineKind::Removed)) }
            }
            pre.diff {
                @for run in body.chunk_by(|a, b| a.0 == b.0) {
                    span class=(class(run[0].0)) { @for (_, line) in run { (line) } }
                }
            }
        }
    }
}
