//! Chooses the records that a listing shows.

use std::collections::HashMap;

use portero_ledger::{Kind, Line, has_writer, inert_json};
use portero_policy::visible;

use super::Args;
use super::filter::Sieve;
use super::output::{Output, Stop, each_line};
use super::table::Table;
use crate::failure::Failure;
use crate::output::say;

pub fn run(args: &Args, out: &mut Output) -> Result<(), Stop> {
    let mut sieve = Sieve::new(&args.filter);
    let mut marks = match (&args.id, &args.filter.rule) {
        (Some(id), _) => vec![id.as_str()],
        _ if args.filter.denied => vec!["denied", "held"],
        (_, Some(rule)) => vec![rule.as_str()],
        _ if args.filter.warned => vec!["warned"],
        _ => Vec::new(),
    };
    // Only where no result is skipped unseen can a start be known to lack one.
    let shows_starts = !args.follow && !args.filter.denied && args.filter.rule.is_none();
    if !marks.is_empty() {
        marks.extend(sieve.grant_marks());
    }
    let mut reader = args.common.source.reader()?.only_with(marks);
    let mut view = View { args, table: Table::new(!args.common.source.from.is_empty()), out, shown: 0 };
    let mut started = HashMap::new();
    let key = |line: &Line| (line.summary.ledger.clone(), line.summary.id.clone());
    // In full and as text, a request comes with its connections and the decision on it.
    let shows_related = args.all || args.id.is_some() && !args.common.json;
    loop {
        each_line(&mut reader, |line| {
            let record = &line.summary;
            if record.event == Kind::Request && !started.is_empty() {
                started.remove(&key(&line));
            }
            if !sieve.passes(&line) || args.id.is_some() && args.id != record.id {
                return Ok(());
            }
            match record.event {
                Kind::Start if !args.all => started.extend(shows_starts.then(|| (key(&line), line))),
                Kind::Request => view.show(&line, None)?,
                _ if shows_related || args.filter.denied => view.show(&line, None)?,
                _ => {}
            }
            Ok(())
        })?;
        if !args.follow {
            break;
        }
        view.out.pause()?;
        reader.resume().map_err(Failure::gate)?;
    }

    let mut unfinished: Vec<_> = started.into_values().collect();
    unfinished.sort_by_key(|line| (line.summary.time, line.summary.seq));
    if !unfinished.is_empty() {
        let state = match args.common.source.own_folder()? {
            Some(folder) if has_writer(&folder) => "running",
            Some(_) => "cut short",
            None => "no result",
        };
        unfinished.iter().try_for_each(|line| view.show(line, Some(state)))?;
    }
    match &args.id {
        _ if view.shown > 0 => {}
        Some(id) => return Err(Failure::usage(format!("the ledger has no request {}", visible(id))).into()),
        None if sieve.missed_grant() => say("the ledger has no grant with that id, name or token"),
        None if !args.common.json => say("no records match"),
        None => {}
    }
    Ok(())
}

struct View<'a> {
    args: &'a Args,
    table: Table,
    out: &'a mut Output,
    shown: u64,
}

impl View<'_> {
    /// `state` stands in for the verdict of a command that has none yet.
    fn show(&mut self, line: &Line, state: Option<&str>) -> Result<(), Stop> {
        self.shown += 1;
        if self.args.common.json {
            return self.out.line(&inert_json(&line.json));
        }
        if self.args.id.is_some() {
            return self.out.line(&self.table.in_full(line, state));
        }
        if self.shown == 1 {
            self.out.line(&self.table.heading())?;
        }
        self.out.line(&self.table.row(line, state, self.out.columns))
    }
}
