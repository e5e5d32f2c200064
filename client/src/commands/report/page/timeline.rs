//! A lane for each agent, with a mark for each request.

use std::collections::BTreeSet;

use jiff::Timestamp;
use maud::{Markup, html};

use super::parts::{DAY, link, text};
use crate::commands::report::agent::Agent;
use crate::commands::report::digest::Digest;
use crate::commands::report::row::Outcome;

/// A lane has this many places for a mark. Each shows the most notable of the requests that fall on it.
const SLOTS: i64 = 240;
/// A longer time in which no agent was at work is cut short, so that a night does not squeeze the days around it.
const PAUSE_MS: i64 = 45 * 60_000;
const MOST_PAUSES: usize = 12;
const LABELS: i64 = 4;

/// Maps times to slots.
struct Axis {
    /// The first and last moment of each stretch of work, and where it starts on the axis.
    stretches: Vec<(i64, i64, i64)>,
    /// The room that a pause takes.
    pause: i64,
    length: i64,
}

impl Axis {
    fn over(mut times: Vec<i64>) -> Self {
        times.sort_unstable();
        let mut pauses =
            Vec::from_iter(times.windows(2).map(|two| two[1] - two[0]).filter(|&gap| gap > PAUSE_MS));
        pauses.sort_unstable();
        let longest_kept = pauses.len().checked_sub(MOST_PAUSES + 1).map_or(PAUSE_MS, |at| pauses[at]);
        let ends = times.chunk_by(|a, b| b - a <= longest_kept).map(|run| (run[0], run[run.len() - 1]));
        let pause = (ends.clone().map(|(first, last)| last - first).sum::<i64>() / 30).max(1);
        let mut axis = Self { stretches: Vec::new(), pause, length: -pause };
        for (first, last) in ends {
            axis.stretches.push((first, last, axis.length + pause));
            axis.length += pause + last - first;
        }
        axis.length = axis.length.max(1);
        axis
    }

    fn slot(&self, time: i64) -> i64 {
        let stretch = self.stretches.iter().rfind(|stretch| stretch.0 <= time);
        stretch.map_or(0, |(first, _, start)| start + time - first) * (SLOTS - 1) / self.length
    }

    fn time_at(&self, place: i64) -> Option<Timestamp> {
        let (first, last, start) = self.stretches.iter().rfind(|stretch| stretch.2 <= place)?;
        Timestamp::from_millisecond((first + place - start).min(*last)).ok()
    }

    /// An SVG path with a line through each pause.
    fn pauses(&self) -> String {
        let middles = self.stretches.iter().skip(1).map(|stretch| stretch.2 - self.pause / 2);
        middles.map(|middle| format!("M{} 0v20", middle * (SLOTS - 1) / self.length)).collect()
    }
}

fn times(agent: &Agent) -> impl Iterator<Item = i64> {
    agent.marks.iter().map(|mark| mark.0).chain([agent.first, agent.last].map(Timestamp::as_millisecond))
}

pub fn section(digest: &Digest) -> Markup {
    let axis = Axis::over(digest.shown_agents().flat_map(|(_, agent)| times(agent)).collect());
    let pauses = axis.pauses();
    let clock = if axis.length < 10 * 60_000 { "%T" } else { "%R" };
    let labels = (0..=LABELS).filter_map(|at| axis.time_at(axis.length * at / LABELS));
    html! {
        section #timeline {
            h2 { "Timeline" }
            p.legend {
                @for outcome in Outcome::ALL { span class=(outcome.name()) { (outcome.name()) } " " }
                @if !pauses.is_empty() { span.pause { "a pause, cut short" } }
            }
            div.panel {
                div.axis aria-hidden="true" {
                    @for local in labels.map(|time| digest.zone.to_datetime(time)) {
                        span { (local.strftime(DAY)) " " (local.strftime(clock)) }
                    }
                }
                div.lanes {
                    @for (index, agent) in digest.shown_agents() {
                        div.lane data-agent={ "agent-" (index) } {
                            span title=[agent.workspace.as_deref().map(text)] { (link(digest, index)) }
                            (lane(agent, &axis, &pauses))
                        }
                    }
                }
            }
        }
    }
}

fn lane(agent: &Agent, axis: &Axis, pauses: &str) -> Markup {
    let mut slots = [None; SLOTS as usize];
    for &(time, outcome) in &agent.marks {
        let slot = &mut slots[axis.slot(time) as usize];
        *slot = Some(outcome).max(*slot);
    }
    // The height tells outcomes apart where their colours do not.
    let marks = |outcome| -> String {
        let height = [6, 6, 12, 12, 18, 18][outcome as usize];
        let places = slots.iter().enumerate().filter(|(_, found)| **found == Some(outcome));
        places.map(|(at, _)| format!("M{at} {}v{height}", 10 - height / 2)).collect()
    };
    let [first, last] = [agent.first, agent.last].map(|time| axis.slot(time.as_millisecond()));
    let present = BTreeSet::from_iter(slots.iter().flatten().copied());
    let counts = present.iter().map(|&outcome| format!("{} {}", agent.count(outcome), outcome.name()));
    html! {
        svg viewBox={ "-1 0 " (SLOTS + 1) " 20" } preserveAspectRatio="none" role="img" {
            title { (Vec::from_iter(counts).join(", ")) }
            @if !pauses.is_empty() { path.pause d=(pauses) {} }
            path.life d={ "M" (first) " 10H" (last) } {}
            @for outcome in present { path class=(outcome.name()) d=(marks(outcome)) {} }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_night_takes_little_room_and_every_time_has_a_slot() {
        let (minute, day) = (60_000, 86_400_000);
        let axis = Axis::over(vec![0, 30 * minute, day, day + 30 * minute]);
        assert_eq!([0, 30 * minute, day, day + 30 * minute].map(|time| axis.slot(time)), [0, 115, 123, 239]);
        assert_eq!(axis.time_at(axis.length).map(Timestamp::as_millisecond), Some(day + 30 * minute));
        for times in [vec![day], Vec::from_iter((0..40).map(|at| at * day))] {
            let axis = Axis::over(times.clone());
            assert!(times.iter().all(|&time| (0..SLOTS).contains(&axis.slot(time))));
        }
    }
}
