//! Refusals by rule, program and day, what would lift them, and the matches of rules that only warn.

use maud::{Markup, html};

use super::parts::{DAY, count, number, text};
use crate::commands::report::refusals::{Group, Refusals, advice};

const BARS: usize = 8;
const DAYS: usize = 14;
const GROUPS: usize = 60;

/// A label, the search that finds its rows, and its count.
type Bar = (String, String, u64);

pub fn section(refusals: &Refusals) -> Markup {
    let rules =
        refusals.rules.ranked().into_iter().map(|(rule, total)| (rule.into(), format!("rule {rule}"), total));
    let programs =
        refusals.programs.ranked().into_iter().map(|(name, total)| (name.into(), name.into(), total));
    let days =
        refusals.days.iter().rev().map(|(day, total)| {
            (day.strftime("%a %-d %b").to_string(), day.strftime(DAY).to_string(), *total)
        });
    let groups = refusals.groups();
    html! {
        section #refusals {
            h2 { "Refusals " span.muted { (number(refusals.total)) } }
            @if refusals.total == 0 { p.calm { "Nothing was refused." } } @else {
                div.charts {
                    (chart("By rule", rules.collect(), BARS))
                    (chart("By program", programs.collect(), BARS))
                    (chart("By day", days.collect(), DAYS))
                }
            }
            @for (rule, program, group) in groups.iter().take(GROUPS) { (refused(rule, program, group)) }
            @if groups.len() > GROUPS { p.muted { (count(groups.len() - GROUPS, "smaller group")) " are left out." } }
        }
        @if !refusals.warned.is_empty() {
            section #warnings {
                h2 { "Rules that warn" }
                p.muted { "These rules changed no outcome. With " code { "decision = \"forbid\"" } " they would have denied these commands." }
                @for (rule, group) in refusals.warned.iter().take(GROUPS) {
                    details.group.item.warned {
                        summary { b { (number(group.count)) } " " span.rule { "rule " (text(rule)) } }
                        (examples(group))
                    }
                }
            }
        }
    }
}

fn chart(title: &str, bars: Vec<Bar>, most: usize) -> Markup {
    let (shown, rest) = bars.split_at(bars.len().min(most));
    let longest = shown.iter().map(|bar| bar.2).max().unwrap_or(1);
    html! {
        figure.panel {
            figcaption { (title) }
            @for (label, search, total) in shown {
                button.bar type="button" data-search=(text(search)) {
                    span { (text(label)) }
                    svg viewBox={ "0 0 " (longest) " 1" } preserveAspectRatio="none" aria-hidden="true" {
                        rect width=(total) height="1" {}
                    }
                    b { (number(total)) }
                }
            }
            @if !rest.is_empty() {
                p.muted { (number(rest.iter().map(|bar| bar.2).sum::<u64>())) " in " (number(rest.len())) " more" }
            }
        }
    }
}

fn refused(rule: &str, program: &str, group: &Group) -> Markup {
    let lines = group.policy_lines();
    html! {
        details.group.item.denied.held open[lines.is_some()] {
            summary {
                b { (number(group.count)) } " " code { (text(program)) } " " span.rule { "rule " (text(rule)) }
                @if lines.is_some() { " " span.badge.changed { "policy can lift this" } }
            }
            (examples(group))
            @if let Some(lines) = lines {
                p {
                    "To allow it in every task, add this to your policy. A project's file then needs "
                    code { "portero policy trust" } ". The tool can run the project's code, but stays confined."
                }
                pre.policy { (lines) }
            } @else {
                p { (advice(rule)) }
            }
        }
    }
}

fn examples(group: &Group) -> Markup {
    html! { ul { @for example in &group.examples { li { code { (text(example)) } } " " } } }
}
