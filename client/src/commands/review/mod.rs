//! `portero review`: a person decides what waits, one request after the other.

mod notify;
mod summary;
mod terminal;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use portero_protocol::{Caller, DiffForm, Request, Story, Waiting};

use super::diff::painted;
use crate::connect;
use crate::failure::Failure;
use crate::output::{print, say, show};
use terminal::Choice;

/// How often `--follow` asks for more.
const PAUSE: Duration = Duration::from_millis(500);
/// A longer diff is shown in full only on request.
const SHOWN_LINES: usize = 80;

#[derive(clap::Args)]
pub struct Args {
    /// Then wait for more, and ring and notify the desktop when any arrive
    #[arg(long, short)]
    follow: bool,
    /// Only workspaces at or beneath this folder [default: all]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

#[derive(Default)]
struct Review {
    /// The requests that were shown, or that belong to other workspaces.
    seen: Vec<String>,
    approved: usize,
    declined: usize,
    skipped: usize,
    has_quit: bool,
}

pub fn run(args: &Args) -> Result<u8, Failure> {
    terminal::require()?;
    let top = args.workspace.as_deref().unwrap_or("/".as_ref());
    let top = top
        .canonicalize()
        .map_err(|error| Failure::usage(format!("--workspace {}: {error}", top.display())))?;
    let mut review = Review::default();
    let mut next = review.unseen(&top)?;
    if next.is_empty() && !args.follow {
        return print("Nothing waits for a decision.\n").map(|()| 0);
    }
    let arrivals = args.follow.then(|| watch(top.clone(), &next));
    loop {
        // Each decision can settle others, so the list is read again after it.
        while let Some((waiting, story)) = next.first().filter(|_| !review.has_quit) {
            review.decide(waiting, story, next.len() - 1)?;
            next = review.unseen(&top)?;
        }
        let Some(arrivals) = arrivals.as_ref().filter(|_| !review.has_quit) else { break };
        print("\nWaiting for more. Press Ctrl-C to stop.\n")?;
        while next.is_empty() {
            arrivals.recv().map_err(Failure::gate)??;
            next = review.unseen(&top)?;
        }
    }
    let Review { approved, declined, skipped, .. } = review;
    print(&format!("\n{approved} approved, {declined} declined, {skipped} skipped.\n")).map(|()| 0)
}

/// Announces what arrives after `known`, also while a question is open. Each message stands for some arrivals.
fn watch(top: PathBuf, known: &[(Waiting, Story)]) -> Receiver<Result<(), Failure>> {
    let ids = |requests: &[(Waiting, Story)]| Vec::from_iter(requests.iter().map(|(one, _)| one.id.clone()));
    let mut watcher = Review { seen: ids(known), ..Review::default() };
    let mut wait = move || loop {
        thread::sleep(PAUSE);
        // Nothing new comes while no daemon runs, and asking would start one.
        let arrivals = if connect::is_alive(&connect::home()?) { watcher.unseen(&top)? } else { Vec::new() };
        if !arrivals.is_empty() {
            watcher.seen.extend(ids(&arrivals));
            notify::announce(&arrivals);
            return Ok(());
        }
    };
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || while sender.send(wait()).is_ok() {});
    receiver
}

impl Review {
    fn unseen(&mut self, top: &Path) -> Result<Vec<(Waiting, Story)>, Failure> {
        let mut unseen: Vec<(Waiting, Story)> = Vec::new();
        for waiting in connect::query::<Vec<Waiting>>(Request::Waiting { except: self.seen.clone() })? {
            let story = match unseen.iter().find(|(earlier, _)| earlier.grant == waiting.grant) {
                Some((_, story)) => story.clone(),
                None => connect::query(Request::Story { grant: waiting.grant.clone() }).unwrap_or_default(),
            };
            if story.workspace.is_empty() || Path::new(&story.workspace).starts_with(top) {
                unseen.push((waiting, story));
            } else {
                self.seen.push(waiting.id);
            }
        }
        Ok(unseen)
    }

    fn decide(&mut self, waiting: &Waiting, story: &Story, others: usize) -> Result<(), Failure> {
        self.seen.push(waiting.id.clone());
        print(&summary::describe(waiting, story, others))?;
        let mut whole = if waiting.offer.is_empty() { show_changes(&waiting.id)? } else { None };
        loop {
            let choices = [
                waiting.can_approve.then_some(Choice::Approve),
                Some(Choice::Decline),
                Some(Choice::Skip),
                whole.is_some().then_some(Choice::View),
                Some(Choice::Quit),
            ];
            let id = waiting.id.clone();
            let (request, count) = match terminal::ask(&id, &Vec::from_iter(choices.into_iter().flatten()))? {
                Choice::Approve => (Request::Approve { id }, &mut self.approved),
                Choice::Decline => (Request::Decline { id }, &mut self.declined),
                Choice::View => {
                    print(&painted(&whole.take().unwrap_or_default(), DiffForm::Whole))?;
                    continue;
                }
                Choice::Skip => {
                    self.skipped += 1;
                    return Ok(());
                }
                Choice::Quit => {
                    self.has_quit = true;
                    return Ok(());
                }
            };
            match connect::ask(Caller::default(), request) {
                Ok(done) => {
                    *count += 1;
                    return show(done, false).map(drop);
                }
                Err(failure) => say(&failure.message),
            }
            // Somebody else may have decided it.
            let still: Vec<Waiting> = connect::query(Request::Waiting { except: Vec::new() })?;
            if !still.iter().any(|one| one.id == waiting.id) {
                return Ok(());
            }
        }
    }
}

/// Prints every file's name, and the start of the diff. Gives the whole diff, if there is more of it.
fn show_changes(id: &str) -> Result<Option<String>, Failure> {
    let diff = |form| {
        let request = Request::Diff { grant: None, request: Some(id.into()), form };
        connect::ask(Caller::default(), request).map(|done| done.text)
    };
    let (stat, whole) = match diff(DiffForm::Stat).and_then(|stat| Ok((stat, diff(DiffForm::Whole)?))) {
        Ok(both) => both,
        Err(failure) => {
            say(&format!("its changes cannot be shown: {}", failure.message));
            return Ok(None);
        }
    };
    let start: String = whole.split_inclusive('\n').take(SHOWN_LINES).collect();
    let hidden = whole[start.len()..].lines().count();
    let more = if hidden > 0 { format!("({hidden} more lines are not shown)\n") } else { String::new() };
    print(&format!("\n{}{more}\n{}", painted(&start, DiffForm::Whole), painted(&stat, DiffForm::Stat)))?;
    Ok((hidden > 0).then_some(whole))
}
