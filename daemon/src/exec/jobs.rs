//! Processes that commands have left in the background. Each command's are one job, with that command's view.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use portero_ledger::{Entry, Kind, Ledger};
use portero_policy::RelPath;
use portero_sandbox::{JobStatus, Running};
use portero_tree::clock::FileTime;
use portero_tree::{disk, lock};
use rustix::event::PollFlags;

use super::output::Output;
use super::sandboxes::Confined;
use super::wait::{DiskWatch, TICK, over_disk, sleep};
use crate::net::Attached;
use crate::view::Session;
use crate::workspace::Feed;

/// Each has a view of its own, which may be a whole copy.
pub const MOST_JOBS: usize = 16;
/// Between two reads of a job's output, so that one that never stops talking does not take a core of the daemon's.
const PAUSE: Duration = Duration::from_millis(2);

/// What a command has left running. Dropping it ends that.
pub struct Leftover {
    pub(super) running: Running,
    pub(super) surroundings: Surroundings,
}

/// What a job needs for as long as it runs.
pub(super) struct Surroundings {
    pub output: Output,
    pub network: Attached,
    pub disk: DiskWatch,
    pub confined: Arc<Confined>,
}

/// A job's view, and what has become of the workspace since its command began.
pub struct JobView {
    pub session: Box<dyn Session>,
    pub feed: Feed,
    pub since: FileTime,
    pub earliest_edit: Option<FileTime>,
    /// Those of its diverged files that the grant has been told of.
    pub told: Vec<RelPath>,
}

pub struct Job {
    /// Its record in the ledger, which has the id and the text of its request.
    about: Entry,
    /// `None` once no process is left.
    running: Mutex<Option<Running>>,
    pub view: Mutex<JobView>,
    /// Why it was ended, unless it ended by itself.
    reason: OnceLock<String>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// One grant's jobs. One that has ended stays until it is taken, because its view may have files to keep.
#[derive(Default)]
pub struct Jobs(Mutex<Vec<Arc<Job>>>);

impl Jobs {
    /// Gives the path, as commands see it, of the file that takes the job's output.
    pub fn start(
        &self,
        leftover: Leftover,
        view: JobView,
        request: Entry,
        ledger: &Arc<Ledger>,
    ) -> io::Result<PathBuf> {
        let Leftover { running, mut surroundings } = leftover;
        let about = Entry { command: request.command.clone(), ..request.related(Kind::Job) };
        let name = format!("portero-{}.log", about.id.as_deref().unwrap_or_default());
        let job = Arc::new(Job {
            about,
            running: Mutex::new(Some(running)),
            view: view.into(),
            reason: OnceLock::new(),
            thread: Mutex::default(),
        });

        let sandbox = &surroundings.confined.sandbox;
        let (seen_at, stored_at) = (sandbox.tmp().join(&name), sandbox.stored_tmp().join(&name));
        // Commands can write there, and `create_new` follows no symlink of theirs.
        let _ = disk::remove(&stored_at);
        surroundings
            .output
            .divert(&File::options().append(true).create_new(true).mode(0o644).open(stored_at)?)?;
        let started = Entry { reason: Some("started".into()), ..job.about.clone() };
        ledger.append(&started).map_err(io::Error::other)?;
        let (watched, ledger) = (job.clone(), ledger.clone());
        let thread = thread::Builder::new().name("job".into()).stack_size(16 << 20);
        *lock(&job.thread) = Some(thread.spawn(move || watched.watch(surroundings, &ledger))?);
        lock(&self.0).push(job);
        Ok(seen_at)
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Job>> {
        lock(&self.0).clone()
    }

    pub fn count_running(&self) -> usize {
        self.all().iter().filter(|job| job.is_running()).count()
    }

    /// Says whether it was still listed.
    pub fn remove(&self, job: &Arc<Job>) -> bool {
        lock(&self.0).extract_if(.., |other| Arc::ptr_eq(other, job)).count() > 0
    }

    /// Returns once none has a process left.
    pub fn end_all(&self, reason: &str) {
        let all = self.all();
        all.iter().for_each(|job| job.kill(reason));
        for thread in all.iter().filter_map(|job| lock(&job.thread).take()) {
            let _ = thread.join();
        }
    }

    /// Also drops what they wrote.
    pub fn clear(&self, reason: &str) {
        self.end_all(reason);
        drop(mem::take(&mut *lock(&self.0)));
    }
}

impl Job {
    pub fn id(&self) -> &str {
        self.about.id.as_deref().unwrap_or_default()
    }

    pub fn command(&self) -> &str {
        self.about.command.as_deref().unwrap_or_default()
    }

    pub fn is_running(&self) -> bool {
        lock(&self.running).as_ref().is_some_and(|running| !running.has_ended())
    }

    pub fn reason(&self) -> Option<&str> {
        self.reason.get().map(String::as_str)
    }

    pub fn status(&self) -> Option<JobStatus> {
        lock(&self.running).as_mut()?.job_status()
    }

    pub fn kill(&self, reason: &str) {
        if let Some(running) = lock(&self.running).as_mut().filter(|running| !running.has_ended()) {
            let _ = self.reason.set(reason.into());
            let _ = running.kill();
        }
    }

    fn watch(&self, mut surroundings: Surroundings, ledger: &Ledger) {
        if let Err(error) = self.resume(&mut surroundings.output) {
            self.kill(&format!("its output cannot be read: {error}"));
        }
        while self.is_running() {
            if let Err(reason) = self.attend(&mut surroundings) {
                self.kill(&reason);
            }
        }
        surroundings.output.relay_to_log();
        surroundings.network.finish();
        lock(&self.running).take();
        let reason = self.reason().map_or_else(|| "ended".into(), |reason| format!("stopped: {reason}"));
        if let Err(error) = ledger.append(&Entry { reason: Some(reason), ..self.about.clone() }) {
            tracing::warn!("{error}");
        }
    }

    /// Lets it go on once its command's caller has read all that the command wrote.
    fn resume(&self, output: &mut Output) -> io::Result<()> {
        while !output.take_over()? && self.is_running() {
            sleep(output.callers(), TICK);
        }
        lock(&self.running).iter().for_each(Running::resume_job);
        Ok(())
    }

    /// Waits for a moment, and does what is due. The error says why the job must end.
    fn attend(&self, Surroundings { output, disk, confined, .. }: &mut Surroundings) -> Result<(), String> {
        // Requests use both meanwhile, so neither stays locked.
        let supervisor =
            lock(&self.running).as_ref().and_then(|running| running.as_fd().try_clone_to_owned().ok());
        let wakeup = lock(&self.view).session.wakeup().and_then(|wakeup| wakeup.try_clone_to_owned().ok());
        let own =
            [&supervisor, &wakeup].into_iter().flatten().map(|fd: &OwnedFd| (fd.as_fd(), PollFlags::IN));
        sleep(own.chain(output.interests()), TICK);
        output.relay_to_log();

        if let Some(running) = lock(&self.running).as_mut()
            && sleep([(running.as_fd(), PollFlags::IN)].into_iter(), Duration::ZERO)[0]
            && let Some(reason) =
                running.wait().map_or_else(|error| Some(error.to_string()), |exit| exit.limit)
        {
            let _ = self.reason.set(reason);
        }
        let mut view = lock(&self.view);
        view.session.follow(&confined.sandbox).map_err(|error| error.to_string())?;
        if disk.is_over(&*view.session, &confined.sandbox) {
            return Err(over_disk(disk.megabytes));
        }
        drop(view);
        thread::sleep(PAUSE);
        Ok(())
    }
}
