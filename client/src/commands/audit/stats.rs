//! `portero audit stats`: which rules refuse most, and what got through by exception.

use std::cmp::Reverse;

use jiff::tz::TimeZone;
use portero_ledger::{Kind, Line, inert_json};
use portero_policy::{Tier, Verdict, visible};
use serde_json::{Map, Value, json};

use super::Common;
use super::filter::{Filter, Sieve, is_refusal, program_of, warnings};
use super::output::{Output, Stop, each_line};
use super::table::subject;
use super::tally::Tally;

const BAR: u64 = 24;
const ROWS: usize = 10;
const DAYS: usize = 14;

#[derive(Default)]
struct Stats {
    requests: u64,
    refused: u64,
    refused_connections: u64,
    rules: Tally,
    programs: Tally,
    roles: Tally,
    days: Tally,
    commands: Tally,
    warned: Tally,
    approvals: Tally,
    amendments: Tally,
    lower_tiers: Tally,
}

impl Stats {
    fn count(&mut self, line: &Line, zone: &TimeZone) {
        let record = &line.summary;
        if is_refusal(record) {
            match record.event {
                Kind::Connection => self.refused_connections += 1,
                Kind::Request => self.refused += 1,
                // A launch, or a call with no grant, which has no request of its own.
                _ => (self.requests, self.refused) = (self.requests + 1, self.refused + 1),
            }
            self.rules.add(record.rule.as_deref());
            self.programs.add(line.entry().as_ref().and_then(program_of).as_deref());
            self.roles.add(record.role.as_deref());
            self.days.add(Some(&zone.to_datetime(record.time).date().to_string()));
            self.commands.add(record.command.as_deref());
        }
        warnings(record).iter().for_each(|rule| self.warned.add(Some(rule)));
        let about = || line.entry().as_ref().map(subject);
        match record.event {
            Kind::Request => {
                self.requests += 1;
                let has_run = !matches!(record.verdict, Some(Verdict::Denied | Verdict::Error));
                if let Some(tier) = record.tier.filter(|&tier| has_run && tier < Tier::Overlay) {
                    self.lower_tiers.add(Some(&tier.to_string()));
                }
            }
            Kind::Approve => self.approvals.add(about().as_deref()),
            Kind::Amend => self.amendments.add(about().as_deref()),
            _ => {}
        }
    }
}

pub fn run(filter: &Filter, common: &Common, out: &mut Output) -> Result<(), Stop> {
    let (mut stats, mut sieve, zone) = (Stats::default(), Sieve::new(filter), TimeZone::system());
    each_line(&mut common.source.reader()?, |line| {
        if sieve.passes(&line) {
            stats.count(&line, &zone);
        }
        Ok(())
    })?;
    let mut days = stats.days.ranked();
    days.sort_unstable_by_key(|&(day, _)| Reverse(day));
    let charts = [
        ("by_rule", "Refusals by rule", stats.rules.ranked(), ROWS),
        ("by_program", "Refusals by program", stats.programs.ranked(), ROWS),
        ("by_role", "Refusals by role", stats.roles.ranked(), ROWS),
        ("by_day", "Refusals by day", days, DAYS),
        ("commands", "Commands refused most often", stats.commands.ranked(), ROWS),
        ("warned", "Matches of rules that warn", stats.warned.ranked(), ROWS),
        ("approvals", "By exception: approvals", stats.approvals.ranked(), ROWS),
        ("amendments", "By exception: amendments", stats.amendments.ranked(), ROWS),
        ("lower_tiers", "By exception: commands run on lower tiers", stats.lower_tiers.ranked(), ROWS),
    ];
    let Stats { requests, refused, refused_connections, .. } = stats;
    if common.json {
        let mut all =
            json!({ "requests": requests, "refused": refused, "refused_connections": refused_connections });
        for (key, _, rows, _) in charts {
            all[key] = Value::Object(
                rows.iter().map(|&(name, count)| (name.into(), count.into())).collect::<Map<_, _>>(),
            );
        }
        return out.line(&inert_json(&all.to_string()));
    }
    let share = 100.0 * refused as f64 / requests.max(1) as f64;
    out.line(&format!(
        "Requests: {requests}. Refused: {refused} ({share:.1}%). Refused connections: {refused_connections}."
    ))?;
    charts.iter().try_for_each(|(_, title, rows, limit)| chart(title, rows, *limit, out))
}

fn chart(title: &str, rows: &[(&str, u64)], limit: usize, out: &mut Output) -> Result<(), Stop> {
    let (shown, rest) = rows.split_at(rows.len().min(limit));
    let Some(most) = shown.iter().map(|row| row.1).max() else {
        return out.line(&format!("\n{title}: none"));
    };
    out.line(&format!("\n{title}"))?;
    for (label, count) in shown {
        let bar = "█".repeat((count * BAR).div_ceil(most) as usize);
        out.line(&format!("{count:>8} {bar:width$} {}", visible(label), width = BAR as usize))?;
    }
    if !rest.is_empty() {
        out.line(&format!("{:>8} in {} more", rest.iter().map(|row| row.1).sum::<u64>(), rest.len()))?;
    }
    Ok(())
}
