//! The page. Maud escapes every value, and a content security policy lets only the page's own script run.

mod agents;
mod attention;
mod parts;
mod refusals;
mod timeline;

use std::collections::BTreeSet;

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::agent::{Agent, Lane};
use super::digest::Digest;
use super::kept::Kept;
use super::row::Outcome;
use parts::{count, number, text};

fn agent_count(digest: &Digest) -> usize {
    digest.agents.iter().filter(|agent| agent.lane != Lane::NoGrant).count()
}

fn request_count(digest: &Digest) -> u64 {
    digest.agents.iter().map(|agent| agent.requests).sum()
}

/// The page in one line, for the terminal.
pub fn headline(digest: &Digest, kept: &Kept) -> String {
    let (requests, agents) = (count(request_count(digest), "request"), count(agent_count(digest), "agent"));
    format!("{requests} by {agents}, {} for your attention", number(attention::total(digest, kept)))
}

pub fn render(digest: &Digest, kept: &Kept, nonce: &str) -> Markup {
    let policy = format!(
        "default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; img-src data:; base-uri 'none'; \
         form-action 'none'"
    );
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                // Without an icon of its own, a browser asks for one.
                link rel="icon" href="data:,";
                title { "Portero report" }
                style nonce=(nonce) { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                (header(digest))
                @if !digest.agents.is_empty() { (toolbar(digest)) }
                main {
                    @for problem in &digest.problems { p.banner role="alert" { (text(problem)) } }
                    @if digest.agents.is_empty() { p.empty { (why_empty(digest)) } }
                    @if !digest.agents.is_empty() || kept.waiting_count + kept.waiting_elsewhere > 0 {
                        (attention::section(digest, kept))
                    }
                    @if !digest.agents.is_empty() {
                        (timeline::section(digest))
                        (agents::section(digest, kept))
                        (refusals::section(&digest.refusals))
                    }
                }
                script nonce=(nonce) { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
}

fn why_empty(digest: &Digest) -> &'static str {
    match (digest.records, digest.problems.is_empty(), digest.filters.is_empty()) {
        (0, true, _) => "The ledger is empty: no agent has used the gate yet.",
        (0, false, _) => "No record could be read from the ledger.",
        (_, _, true) => "The ledger has no requests: no agent has used the gate yet.",
        _ => "No record matches the filters.",
    }
}

fn header(digest: &Digest) -> Markup {
    let local = |time: Timestamp| time.to_zoned(digest.zone.clone());
    let first = digest.agents.iter().map(|agent| agent.first).min();
    let last = digest.agents.iter().map(|agent| agent.last).max();
    let hosts = BTreeSet::from_iter(digest.agents.iter().map(|agent| &*agent.host));
    let changed: usize = digest.agents.iter().map(|agent| agent.count(Outcome::Changed)).sum();
    html! {
        header {
            div {
                h1 { "Portero report" }
                p.muted {
                    @if let Some((first, last)) = first.zip(last) {
                        (local(first).strftime("%a %-d %b %Y, %R")) " to " (local(last).strftime("%a %-d %b, %R %Z"))
                        " on " (text(&Vec::from_iter(hosts).join(", "))) ". "
                    }
                    "Written " (local(Timestamp::now()).strftime("%-d %b %Y, %R")) "."
                    @if !digest.filters.is_empty() { " Only " code { (text(&digest.filters.join(" "))) } "." }
                }
            }
            dl.totals {
                div { dt { "Agents" } dd { (number(agent_count(digest))) } }
                div { dt { "Requests" } dd { (number(request_count(digest))) } }
                div { dt { "Edits" } dd { (number(changed)) } }
                div { dt { "Refused" } dd { (number(digest.refusals.total)) } }
            }
        }
    }
}

fn toolbar(digest: &Digest) -> Markup {
    let roles =
        BTreeSet::from_iter(digest.shown_agents().filter_map(|(_, agent): (_, &Agent)| agent.role.as_ref()));
    html! {
        nav aria-label="Search and sections" {
            input #search type="search" placeholder="Search commands, paths, tasks and diffs" aria-label="Search"
                aria-keyshortcuts="/" autocomplete="off" spellcheck="false";
            select #outcome aria-label="Outcome" {
                option value="" { "Any outcome" }
                option value=".denied,.held" { "refused" }
                @for outcome in Outcome::ALL.iter().rev() { option value={ "." (outcome.name()) } { (outcome.name()) } }
                option value=".warned" { "warned" }
            }
            select #role aria-label="Role" {
                option value="" { "Any role" }
                @for role in roles { option { (text(role)) } }
            }
            output #found aria-live="polite" {}
            span.links {
                a href="#attention" { "Attention" }
                a href="#timeline" { "Timeline" }
                a href="#agents" { "Agents" }
                a href="#refusals" { "Refusals" }
            }
        }
    }
}
