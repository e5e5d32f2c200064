//! The first section: what waits, handoffs that the record does not support, and proofs that did not hold.

use maud::{Markup, html};
use portero_policy::shell;

use super::parts::{count, diff, link, number, text, time};
use crate::commands::report::agent::Agent;
use crate::commands::report::digest::Digest;
use crate::commands::report::kept::{Kept, Pending};
use crate::output::shorten;

const LONGEST_TEXT: usize = 2000;

/// What is wrong with an agent's work: a heading and the reason.
fn complaints(agent: &Agent) -> impl Iterator<Item = (String, &str)> {
    let handoff = agent.handoff.as_ref().and_then(|verdict| verdict.as_ref().err());
    let proof = agent.proof.as_ref().filter(|proof| proof.is_bad()).map(|proof| {
        let verdict = if proof.verdict == "failed" { "proof failed" } else { "not proved" };
        ([verdict, proof.age()].concat(), &*proof.reason)
    });
    handoff.map(|findings| ("unsupported handoff".into(), &**findings)).into_iter().chain(proof)
}

pub fn total(digest: &Digest, kept: &Kept) -> usize {
    kept.waiting_count + digest.agents.iter().flat_map(complaints).count()
}

pub fn section(digest: &Digest, kept: &Kept) -> Markup {
    let total = total(digest, kept);
    let shown = kept.waiting.len() + digest.shown_agents().flat_map(|(_, agent)| complaints(agent)).count();
    html! {
        section #attention {
            h2 { "Needs attention " span.muted { (number(total)) } }
            @if total == 0 && kept.is_live && digest.filters.is_empty() && digest.problems.is_empty() {
                p.calm { "Nothing waits, and no handoff or proof was found wanting." }
            } @else if total == 0 {
                p { "Nothing was found in the records that this page covers." }
            }
            div.cards {
                @for pending in &kept.waiting { (waiting(digest, pending, kept)) }
                @for (index, agent) in digest.shown_agents() {
                    @for (heading, reason) in complaints(agent) {
                        article.card.item.failed data-role=[agent.role.as_deref().map(text)] {
                            h3 { span.badge { (heading) } " " (link(digest, index)) " " (time(digest, agent.last)) }
                            (task(kept, index))
                            // The indented lines tell the agent how to mend its handoff.
                            @for line in text(&shorten(reason, LONGEST_TEXT)).lines().filter(|line| !line.starts_with(' ')) {
                                p { (line) } " "
                            }
                        }
                    }
                }
            }
            @if total > shown { p.muted { (number(total - shown)) " earlier ones are left out." } }
            @if !digest.filters.is_empty() {
                p.muted {
                    @if kept.waiting_elsewhere > 0 { "The filters hide " (count(kept.waiting_elsewhere, "more waiting request")) ". " }
                    "A handoff or a proof is listed only if it passes the filters."
                }
            }
            @if !kept.is_live {
                p.muted {
                    "A ledger shows which held requests have no decision, but not which denied ones wait for an amendment. "
                    code { "portero review" } " on their machine shows all that waits."
                }
            } @else if kept.waiting_count > 0 {
                p.muted { "Run " code { "portero review" } " to decide them one after the other." }
            }
        }
    }
}

fn waiting(digest: &Digest, Pending { request, agent, diff: changes }: &Pending, kept: &Kept) -> Markup {
    let verdict = if request.offer.is_empty() { "held" } else { "denied" };
    let role = agent.and_then(|at| digest.agents[at].role.as_deref()).map(text);
    html! {
        article.card.item.(verdict) data-role=[role] {
            h3 {
                span.badge { (verdict) ", waits" } " " (text(&request.id)) " of "
                @match agent { Some(index) => (link(digest, *index)), None => (text(&request.grant)) }
                @if let Some(at) = request.time { " " (time(digest, at)) }
            }
            @if let Some(index) = agent { (task(kept, *index)) }
            pre.command { (text(&shorten(&request.command, LONGEST_TEXT))) }
            p { (text(&request.reason)) " " span.rule { "rule " (text(&request.rule)) } }
            @if !request.offer.is_empty() { p { "It asks for " code { (text(&shell::join(&request.offer))) } } }
            (diff(changes))
            @if kept.is_live {
                p.actions {
                    @if request.can_approve { code { "portero approve " (request.id) } " " }
                    code { "portero decline " (request.id) }
                }
            }
        }
    }
}

fn task(kept: &Kept, agent: usize) -> Markup {
    html! { @if let Some(gist) = kept.gist(agent) { p.gist { "Task: " (text(&gist)) } } }
}
