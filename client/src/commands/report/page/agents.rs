//! For each agent: its task, checks, proof, handoff, diff and commands.

use maud::{Markup, html};
use portero_protocol::Story;

use super::parts::{count, diff, number, text, time, title};
use crate::commands::report::agent::{Agent, Lane};
use crate::commands::report::digest::Digest;
use crate::commands::report::kept::Kept;
use crate::commands::report::row::{Outcome, Row};
use crate::output::shorten;

const LONGEST_LIST: usize = 600;

pub fn section(digest: &Digest, kept: &Kept) -> Markup {
    let hidden_agents = digest.agents.len() - digest.shown.len();
    let hidden_rows: usize = digest.agents.iter().map(|agent| agent.marks.len() - agent.rows.len()).sum();
    html! {
        section #agents {
            h2 { "Agents" }
            p.muted.keys {
                kbd { "/" } " searches, " kbd { "j" } " and " kbd { "k" } " move, " kbd { "Enter" } " opens, and "
                kbd { "Esc" } " clears the search."
            }
            @if hidden_agents + hidden_rows > 0 {
                p.note {
                    "To keep the page quick, " (count(hidden_rows, "earlier record"))
                    @if hidden_agents > 0 { " and " (count(hidden_agents, "agent")) }
                    " are left out, and the search does not find them. The totals and the charts count them. Narrow the report with "
                    code { "--since" } ", " code { "--until" } " or " code { "--grant" } "."
                }
            }
            @if !kept.is_live {
                p.note { "Tasks, the text of handoffs and diffs are not in the ledger. A report on the agents' own machine has them." }
            }
            @for (index, agent) in digest.shown_agents() {
                (panel(digest, index, agent, kept))
            }
        }
    }
}

fn panel(digest: &Digest, index: usize, agent: &Agent, kept: &Kept) -> Markup {
    let (details, is_live) = (kept.agents.get(&index), kept.is_live);
    let story = details.and_then(|details| details.story.as_ref());
    let task = story.and_then(|story| story.task.as_deref());
    html! {
        details.agent id={ "agent-" (index) } data-role=[agent.role.as_deref().map(text)] {
            summary {
                span.who { (title(agent)) } " "
                span.gist { (text(&kept.gist(index).unwrap_or_default())) } " "
                span.badges { (badges(agent)) }
            }
            div.story {
                (facts(digest, agent, story))
                @if let Some(task) = task { h4 { "Task" } pre.prose { (text(task)) } }
                @if is_live && details.is_none() {
                    p.note { "Its task, handoff and diff are left out, to keep the page quick." }
                } @else if is_live && story.is_none() && matches!(agent.lane, Lane::Grant(_)) {
                    p.note { "Its task, handoff and diff are no longer kept (limits.keep_days)." }
                }
                (checks(agent))
                @if let Some(proof) = &agent.proof {
                    h4 { "Proof: " (text(&proof.verdict)) (proof.age()) }
                    p.prose { (text(&shorten(&proof.reason, 2000))) }
                }
                (handoff(agent, story))
                @if let Some(details) = details.filter(|details| !details.diff.is_empty()) {
                    h4 { "Changes" }
                    (diff(&details.diff))
                }
            }
            @if !agent.marks.is_empty() {
                h4 {
                    "Commands"
                    @if agent.marks.len() > agent.rows.len() {
                        span.muted { " " (number(agent.marks.len() - agent.rows.len())) " are left out" }
                    }
                }
                ol.rows { @for one in &agent.rows { (row(digest, one)) } }
            }
        }
    }
}

fn badges(agent: &Agent) -> Markup {
    let outcomes =
        [Outcome::Changed, Outcome::Denied, Outcome::Held].map(|outcome| (outcome, agent.count(outcome)));
    html! {
        @match &agent.handoff {
            Some(Ok(())) => span.badge.changed { "handoff supported" },
            Some(Err(_)) => span.badge.failed { "handoff unsupported" },
            None => {}
        }
        @if let Some(proof) = &agent.proof {
            " " span.badge.failed[proof.is_bad()].changed[proof.verdict == "proved" && proof.is_current] {
                "proof: " (text(&proof.verdict)) (proof.age())
            }
        }
        @for (outcome, total) in outcomes.into_iter().filter(|(_, total)| *total > 0) {
            " " span.badge.(outcome.name()) { (number(total)) " " (outcome.name()) }
        }
        @if agent.undos > 0 { " " span.badge { (count(agent.undos, "undo")) } }
        @if agent.warned > 0 { " " span.badge.failed { (number(agent.warned)) " warned" } }
        " " span.badge { (count(agent.requests, "request")) }
    }
}

fn facts(digest: &Digest, agent: &Agent, story: Option<&Story>) -> Markup {
    let authority = &agent.authority;
    let list =
        |items: &[String]| Some(shorten(&items.join(", "), LONGEST_LIST)).filter(|all| !all.is_empty());
    let whole = authority.whole_workspace.then(|| "the workspace, less other grants' surfaces".into());
    let facts = [
        ("Agent type", agent.agent_type.clone()),
        ("Role", agent.role.clone()),
        ("Grant", story.map(|story| story.state.clone())),
        ("Workspace", agent.workspace.as_ref().map(|workspace| format!("{}:{workspace}", agent.host))),
        ("Surface", whole.or_else(|| list(&authority.surface))),
        ("May delete", list(&authority.deletions)),
        ("Network", list(&authority.net)),
    ];
    html! {
        dl.facts {
            div { dt { "Active" } " " dd { (time(digest, agent.first)) " to " (time(digest, agent.last)) } }
            @for (name, value) in facts {
                @if let Some(value) = value { " " div { dt { (name) } " " dd { (text(&value)) } } }
            }
        }
    }
}

fn checks(agent: &Agent) -> Markup {
    html! {
        @if !agent.authority.checks.is_empty() || !agent.checks.is_empty() {
            h4 { "Checks" }
            ul.checks {
                @for run in &agent.checks {
                    li {
                        @if run.exit_code == 0 && run.is_current { span.badge.changed { "passed" } }
                        @else if run.exit_code == 0 { span.badge { "passed before the last edit" } }
                        @else { span.badge.failed { "exit " (run.exit_code) } }
                        " " code { (text(&shorten(&run.command, LONGEST_LIST))) } " "
                        span.muted {
                            @if run.runs > 1 { "the last of " (count(run.runs, "run")) } @else { "one run" }
                            @if !run.exact { ", not as the task spells it" }
                        }
                    }
                }
                @for step in agent.steps_not_run() {
                    li { span.badge.failed { "not run" } " " code { (text(&shorten(&step, LONGEST_LIST))) } }
                }
            }
        }
    }
}

fn handoff(agent: &Agent, story: Option<&Story>) -> Markup {
    let kept = story.and_then(|story| story.handoff.as_ref());
    let findings = kept.map(|kept| &kept.findings).or_else(|| agent.handoff.as_ref()?.as_ref().err());
    html! {
        @if kept.is_some() || findings.is_some() { h4 { "Handoff" } }
        @if let Some(kept) = kept { pre.prose { (text(&kept.text)) } }
        @if let Some(findings) = findings.filter(|findings| !findings.is_empty()) {
            p.prose.muted { (text(&shorten(findings, 5000))) }
        }
    }
}

fn row(digest: &Digest, row: &Row) -> Markup {
    html! {
        li.(row.outcome.name()).warned[!row.warned.is_empty()] {
            (time(digest, row.time)) " "
            span.id { (text(row.id.as_deref().unwrap_or_default())) } " "
            span.badge { (row.label) } " "
            div {
                code { (text(&row.text)) }
                @if !row.paths.is_empty() { " " p { (text(&row.paths)) } }
                @if row.reason.is_some() || row.rule.is_some() {
                    " " p {
                        (text(row.reason.as_deref().unwrap_or_default()))
                        @if let Some(rule) = &row.rule { " " span.rule { "rule " (text(rule)) } }
                    }
                }
                @for rule in &row.warned { " " p { "It matches a rule that warns " span.rule { "rule " (text(rule)) } } }
            }
        }
    }
}
