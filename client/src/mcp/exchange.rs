//! One request to the daemon, on a connection of its own, so that the daemon may restart between two.

use std::io::{self, PipeReader};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use portero_protocol::{Connection, Done, Envelope, Reply, Request, Socket};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::time::{self, Instant, MissedTickBehavior};

use super::progress::{self, Progress};
use super::result::{Answer, Kind, Output};
use crate::connect;
use crate::failure::Failure;
use crate::output::attributed;

/// Ends the request when it is dropped: the daemon kills the command of a caller that has gone.
struct HangUp(UnixStream);

impl Drop for HangUp {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// What the thread that talks to the daemon tells the call.
enum Event {
    Connected(HangUp),
    Notice(String),
    Answered(Box<Result<Done, Failure>>),
}

pub async fn exchange(envelope: Envelope, mut progress: Progress) -> Result<Answer, Failure> {
    let broken = |error| Failure::gate(format!("cannot collect the output: {error}"));
    let (writer, mut reader) = pipe::pipe().map_err(broken)?;
    let writer = writer.into_blocking_fd().map_err(broken)?;
    // The writing end is dropped at once, so a command finds its stdin at its end.
    let (no_input, _) = io::pipe().map_err(broken)?;
    let (sender, mut events) = mpsc::unbounded_channel();
    let kind = Kind::of(&envelope.request);
    tokio::task::spawn_blocking(move || {
        let answer = ask(&envelope, &no_input, &writer, &sender);
        let _ = sender.send(Event::Answered(answer.into()));
    });

    let mut ticks = time::interval_at(Instant::now() + progress::INTERVAL, progress::INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut output, mut chunk, mut connections) = (Output::default(), vec![0; 64 << 10], Vec::new());
    loop {
        let event = tokio::select! {
            event = events.recv() => event,
            Ok(size @ 1..) = reader.read(&mut chunk) => {
                output.add(&chunk[..size]);
                progress.add(&chunk[..size]);
                continue;
            }
            _ = ticks.tick() => {
                progress.send_if_due().await;
                continue;
            }
        };
        // What was written before the event comes before it. A pipe holds 1 MiB at most, so one read is enough.
        let mut written = Vec::with_capacity(1 << 20);
        let _ = rustix::io::read(&reader, rustix::buffer::spare_capacity(&mut written));
        output.add(&written);
        progress.add(&written);
        match event.ok_or_else(|| Failure::gate("the request ended without an answer"))? {
            Event::Connected(connection) => connections.push(connection),
            Event::Notice(text) => {
                output.add_lines(&attributed(&text));
                progress.add(attributed(&text).as_bytes());
            }
            Event::Answered(answer) => return Ok(output.into_answer(kind, *answer)),
        }
    }
}

fn ask(
    envelope: &Envelope,
    no_input: &PipeReader,
    output: &OwnedFd,
    events: &mpsc::UnboundedSender<Event>,
) -> Result<Done, Failure> {
    let descriptors = match envelope.request {
        // One pipe for stdout and stderr keeps their order.
        Request::Run(_) => vec![no_input.as_fd(), output.as_fd(), output.as_fd()],
        Request::Tool { .. } => vec![output.as_fd()],
        _ => Vec::new(),
    };
    let last_reply = |daemon: &mut Connection| {
        // If the call is gone already, the event is dropped here, which hangs up.
        let _ = events.send(Event::Connected(HangUp(daemon.stream().try_clone()?)));
        loop {
            match daemon.receive()? {
                Reply::Notice(text) => drop(events.send(Event::Notice(text))),
                last => return Ok(last),
            }
        }
    };
    connect::exchange(Socket::Gate, envelope, &descriptors, last_reply)
}
