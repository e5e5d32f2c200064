//! The service: accepts connections and gives each a thread, because a request's work is file system calls.

mod dispatch;
mod startup;

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{env, fs, io};

use portero_protocol::{Connection, Home, Socket};
use portero_tree::clock;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::cancel::Cancel;
use crate::error::{Context, Result};
use crate::gate::Gate;
use crate::requests::close;
use crate::tally::Tally;

/// How long a client may take over each piece of its request, or of the reply.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);
/// After this long without a request, a grant's processes are ended, unless it has a job.
const IDLE_SECONDS: u64 = 120;
/// After this long, a workspace's watches are given back.
const RELEASE_AFTER_MS: u64 = 30 * 60_000;
/// No policy lets more requests run at once.
const MOST_THREADS: usize = 4096;
/// Room to recurse through the deepest tree that a path can name. Only what is used takes memory.
const STACK_BYTES: usize = 16 << 20;

/// Why [`serve`] returned.
#[derive(Debug, PartialEq, Eq)]
pub enum Stopped {
    Asked,
    AnotherRuns,
}

struct Server {
    gate: Gate,
    /// The requests being served on the gate socket and on the control socket.
    active: [Tally; 2],
    /// Threads still running, including those that clean up after replying.
    threads: Tally,
    stop: Notify,
    cancel: Cancel,
    /// The inode of this program's file at the start.
    program: Option<u64>,
}

/// Runs the daemon until it is stopped. `ready` is called once it listens. With `detached`, it first leaves
/// the caller's session.
pub fn serve(home: Home, detached: bool, ready: impl FnOnce()) -> Result<Stopped, String> {
    if detached {
        startup::detach();
    }
    // Reporting that the log cannot be written, as on a full disk, would panic.
    let _ = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .try_init();
    run(home, ready).map_err(|error| error.message)
}

fn run(home: Home, ready: impl FnOnce()) -> Result<Stopped> {
    let mut inherited = startup::inherited();
    let exe = env::current_exe().cannot("find this program")?;
    startup::settle_in();
    let Some(lock) = startup::take_lock(&home)? else { return Ok(Stopped::AnotherRuns) };
    let program = exe.metadata().ok().map(|meta| meta.ino());
    let gate = Gate::open(home.clone(), exe)?;
    let server = Arc::new(Server {
        gate,
        active: Default::default(),
        threads: Tally::default(),
        stop: Notify::new(),
        cancel: Cancel::default(),
        program,
    });
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder
        .enable_all()
        .max_blocking_threads(MOST_THREADS)
        .thread_stack_size(STACK_BYTES)
        // An idle thread's cache of small blocks pins pages all over the heap, until the thread leaves.
        .on_thread_stop(portero_sandbox::release_memory)
        .build()
        .cannot("start the runtime")?;
    runtime.block_on(async {
        let (mut tasks, mut own_files) = (JoinSet::new(), Vec::new());
        for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
            let (mut signals, server) = (signal(kind).cannot("catch signals")?, server.clone());
            tasks.spawn(async move {
                signals.recv().await.map(|()| server.stop.notify_one()).unwrap_or_default()
            });
        }
        for socket in [Socket::Gate, Socket::Control] {
            let (listener, is_own) = startup::listen(&home, socket, &mut inherited)?;
            let listener = listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener));
            tasks.spawn(accept(server.clone(), listener.cannot("listen")?, socket));
            own_files.extend(is_own.then(|| home.socket(socket)));
        }
        tasks.spawn(maintain(server.clone()));
        tasks.spawn(end_idle_sandboxes(server.clone()));
        ready();
        server.stop.notified().await;
        server.cancel.stopping.store(true, Ordering::SeqCst);
        own_files.iter().for_each(|file| drop(fs::remove_file(file)));
        // Whoever connected a moment ago is told to come again, not cut off.
        tokio::time::sleep(Duration::from_millis(1)).await;
        tasks.shutdown().await;
        let drained = async {
            while server.threads.count() > 0 {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = timeout(CLIENT_PATIENCE, drained).await;
        Result::<()>::Ok(())
    })?;
    runtime.shutdown_background();
    server.gate.shut_down();
    // The lock goes with the process, so that whoever waits for it finds the process gone too.
    std::mem::forget(lock);
    Ok(Stopped::Asked)
}

async fn accept(server: Arc<Server>, listener: UnixListener, socket: Socket) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(greet(server.clone(), stream, socket))),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

/// A connection costs a thread only once it has sent something.
async fn greet(server: Arc<Server>, stream: UnixStream, socket: Socket) -> io::Result<()> {
    let peer = stream.peer_cred()?.uid();
    timeout(CLIENT_PATIENCE, stream.readable()).await??;
    let stream = stream.into_std()?;
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(CLIENT_PATIENCE))?;
    stream.set_write_timeout(Some(CLIENT_PATIENCE))?;
    let thread = server.threads.add();
    spawn_blocking(move || {
        server.serve(Connection::new(stream), socket, peer);
        drop(thread);
    });
    Ok(())
}

impl Server {
    /// Once a minute. `minute` counts from the start.
    fn do_upkeep(&self, minute: u64) {
        let gate = &self.gate;
        close::expire_idle(gate);
        gate.executor.drop_spare();
        gate.executor.short_tmp.remove_dangling();
        gate.spares.expire();
        gate.grants.release_unused_since(clock::now_ms().saturating_sub(RELEASE_AFTER_MS));
        let collect = || {
            gate.histories.collect();
            gate.store.collect(gate.retention()?).cannot("collect old contents")
        };
        let collected = if minute.is_multiple_of(60) { collect() } else { Ok(()) };
        let maintained = gate.store.maintain().cannot("maintain the store");
        collected.and(maintained).unwrap_or_else(|error| tracing::warn!("{error}"));
        self.stop_if_damaged();
        gate.store.release_memory();
        portero_sandbox::release_memory();
    }

    /// The next daemon sets a damaged database aside, which none can while it uses it.
    fn stop_if_damaged(&self) {
        if self.gate.store.is_damaged() {
            self.stop.notify_one();
        }
    }
}

async fn maintain(server: Arc<Server>) {
    for minute in 0.. {
        let (worker, thread) = (server.clone(), server.threads.add());
        let upkeep = spawn_blocking(move || {
            worker.do_upkeep(minute);
            drop(thread);
        });
        let _ = upkeep.await;
        tokio::time::sleep(Duration::from_secs(60)).await;
        // With its state removed, no client could reach this daemon to stop it.
        if !server.gate.home.lock().exists() {
            server.stop.notify_one();
        }
    }
}

async fn end_idle_sandboxes(server: Arc<Server>) {
    let asked = env::var("PORTERO_IDLE_SECONDS").ok().and_then(|seconds| seconds.parse::<u32>().ok());
    let idle_ms = asked.map_or(IDLE_SECONDS, u64::from).max(1) * 1000;
    loop {
        tokio::time::sleep(Duration::from_millis(idle_ms / 4)).await;
        let (worker, thread) = (server.clone(), server.threads.add());
        let release = spawn_blocking(move || {
            worker.gate.grants.release_processes_unused_since(clock::now_ms().saturating_sub(idle_ms));
            drop(thread);
        });
        let _ = release.await;
    }
}
