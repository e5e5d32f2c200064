//! The flags that choose records.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned};
use portero_ledger::{Entry, Kind, Line, Summary, redact, token_id};
use portero_policy::{Verdict, main_program};

#[derive(clap::Args)]
pub struct Filter {
    /// Only what was refused: denied and held requests, and refused connections and launches
    #[arg(long)]
    pub denied: bool,
    /// Only requests that matched a rule whose decision is `warn`
    #[arg(long)]
    pub warned: bool,
    /// Only this role
    #[arg(long)]
    role: Option<String>,
    /// Only this grant: its id, name or token
    #[arg(long)]
    pub grant: Option<String>,
    /// Only what this rule decided, or warned of
    #[arg(long)]
    pub rule: Option<String>,
    /// Only workspaces at or beneath this folder
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// From this time on: 2h, 3d, today, 2026-03-01, "2026-03-01 14:00" or RFC 3339
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = |text: &str| parse_time(text, false, &Zoned::now()))]
    since: Option<Timestamp>,
    /// Up to this time; a date includes its whole day
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = |text: &str| parse_time(text, true, &Zoned::now()))]
    until: Option<Timestamp>,
}

impl Filter {
    /// The flags that were given, for a person. A token is not shown.
    pub fn describe(&self) -> Vec<String> {
        let local = |time: Timestamp| time.to_zoned(TimeZone::system()).strftime("%F %R").to_string();
        let valued = [
            ("role", self.role.clone()),
            ("grant", self.grant.as_deref().map(|grant| redact(grant).into())),
            ("rule", self.rule.clone()),
            ("workspace", self.workspace.as_ref().map(|dir| dir.display().to_string())),
            ("since", self.since.map(local)),
            ("until", self.until.map(local)),
        ];
        let switches = [self.denied.then(|| "--denied".into()), self.warned.then(|| "--warned".into())];
        let valued = valued.map(|(flag, value)| Some(format!("--{flag} {}", value?)));
        switches.into_iter().chain(valued).flatten().collect()
    }
}

/// A [`Filter`] at work. It must see the records in order, to learn a grant's id from its record.
pub struct Sieve<'a> {
    filter: &'a Filter,
    /// The folder as it was typed, and with its links resolved.
    workspaces: Vec<PathBuf>,
    token_id: Option<String>,
    /// The ledger and id of each grant that `--grant` turned out to mean.
    grants: HashSet<(String, String)>,
    met_grant: bool,
}

impl<'a> Sieve<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        let spellings = |dir: &PathBuf| [std::path::absolute(dir), dir.canonicalize()].into_iter().flatten();
        Self {
            filter,
            workspaces: filter.workspace.iter().flat_map(spellings).collect(),
            token_id: filter.grant.as_deref().filter(|grant| grant.starts_with("pt_")).map(token_id),
            grants: HashSet::new(),
            met_grant: false,
        }
    }

    /// Strings by which a prefilter must let a grant's own record through.
    pub fn grant_marks(&self) -> impl Iterator<Item = &str> {
        self.token_id.as_deref().or(self.filter.grant.as_deref()).into_iter()
    }

    /// Whether `--grant` has named nothing so far.
    pub fn missed_grant(&self) -> bool {
        self.filter.grant.is_some() && !self.met_grant
    }

    pub fn passes(&mut self, line: &Line) -> bool {
        let (filter, record) = (self.filter, &line.summary);
        let is_within =
            |workspace: &String| self.workspaces.iter().any(|dir| Path::new(workspace).starts_with(dir));
        let is_in_workspace = filter.workspace.is_none() || record.workspace.as_ref().is_some_and(is_within);
        filter.grant.as_ref().is_none_or(|wanted| self.is_of_grant(wanted, line))
            && is_in_workspace
            && (filter.role.is_none() || filter.role == record.role)
            && filter
                .rule
                .as_ref()
                .is_none_or(|id| filter.rule == record.rule || warnings(record).contains(id))
            && (!filter.denied || is_refusal(record))
            && (!filter.warned || !warnings(record).is_empty())
            && filter.since.is_none_or(|since| record.time >= since)
            && filter.until.is_none_or(|until| record.time <= until)
    }

    fn is_of_grant(&mut self, wanted: &String, line: &Line) -> bool {
        let record = &line.summary;
        let Some(grant) = &record.grant else { return false };
        let has_token = |id: &String| {
            line.record()
                .is_some_and(|whole| whole.entry.detail.get("token_id").is_some_and(|found| found == id))
        };
        let is_named = grant == wanted
            || record.name.as_ref() == Some(wanted)
            || record.event == Kind::Grant && self.token_id.as_ref().is_some_and(has_token);
        self.met_grant |= is_named;
        let key = (record.ledger.clone(), grant.clone());
        if is_named && record.event == Kind::Grant {
            self.grants.insert(key);
            return true;
        }
        is_named || self.grants.contains(&key)
    }
}

pub fn is_refusal(record: &Summary) -> bool {
    matches!(record.event, Kind::Request | Kind::Connection | Kind::Agent)
        && matches!(record.verdict, Some(Verdict::Denied | Verdict::Held))
}

/// The `warn` rules that a request matched. Its `start` record names them too, and does not count.
pub fn warnings(record: &Summary) -> &[String] {
    if record.event == Kind::Request { &record.warned } else { &[] }
}

/// What a refusal is grouped under: the program that was refused, the runtime's tool, or a connection's destination.
pub fn program_of(entry: &Entry) -> Option<String> {
    let refused = entry.detail.get("program").and_then(|program| program.as_str()).map(String::from);
    refused.or_else(|| entry.tool.clone()).or_else(|| main_program(entry.command.as_ref()?))
}

/// A time with no offset is local. A date means its first moment, or with `day_end` its last.
fn parse_time(text: &str, day_end: bool, now: &Zoned) -> Result<Timestamp, String> {
    let local = |time: DateTime| time.to_zoned(now.time_zone().clone()).map(|time| time.timestamp());
    let day = |date: Date| local(if day_end { DateTime::from(date).end_of_day() } else { date.into() });
    let time = match text {
        "now" => Ok(now.timestamp()),
        "today" => day(now.date()),
        "yesterday" => now.date().yesterday().and_then(day),
        _ if text.contains(':') && !text.contains('-') => {
            text.parse().and_then(|time| local(now.date().to_datetime(time)))
        }
        _ if text.contains(':') => text.parse().or_else(|_| text.parse().and_then(local)),
        _ => text
            .parse()
            .and_then(day)
            .or_else(|_| Ok(now.checked_sub(text.parse::<Span>()?.abs())?.timestamp())),
    };
    time.map_err(|_: jiff::Error| {
        "give an age (90m, 2h, 3d), today, yesterday, a date (2026-03-01), or a date and time".into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        let now: Zoned = "2026-03-10T12:00+02:00[+02:00]".parse().unwrap();
        let cases = [
            ("90m", false, "2026-03-10T08:30:00Z"),
            ("3 days ago", false, "2026-03-07T10:00:00Z"),
            ("today", false, "2026-03-09T22:00:00Z"),
            ("09:15", false, "2026-03-10T07:15:00Z"),
            ("2026-03-01", false, "2026-02-28T22:00:00Z"),
            ("2026-03-01", true, "2026-03-01T21:59:59.999999999Z"),
            ("2026-03-01 14:00", true, "2026-03-01T12:00:00Z"),
            ("2026-03-01T14:00:00-05:00", false, "2026-03-01T19:00:00Z"),
        ];
        for (text, day_end, expected) in cases {
            assert_eq!(parse_time(text, day_end, &now).unwrap().to_string(), expected, "{text}");
        }
        for text in ["", "soon", "2026-13-01", "12", "25:00"] {
            assert!(parse_time(text, false, &now).is_err(), "{text}");
        }
    }
}
