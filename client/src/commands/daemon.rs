//! `portero daemon`: the one place where the client touches the daemon's code.

use std::fs::{self, File};
use std::thread;
use std::time::{Duration, Instant};

use portero_daemon::Stopped;
use portero_protocol::{Caller, DaemonStatus, Envelope, Home, Reply, Request, Socket};

use crate::connect;
use crate::failure::Failure;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// Without one, the daemon runs in the foreground
    #[command(subcommand)]
    action: Option<Action>,
    /// Leave the caller's session, and close stdout once listening
    #[arg(long, hide = true)]
    detached: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start it in the background, unless it runs
    Start,
    /// End its commands, and wait for it to leave
    Stop,
    /// Exit 0 if it runs, 1 if not
    Status {
        #[arg(long)]
        json: bool,
    },
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let home = connect::home()?;
    match args.action {
        None if args.detached => detached(home),
        None => match portero_daemon::serve(home, false, || ()).map_err(Failure::gate)? {
            Stopped::Asked => Ok(0),
            Stopped::AnotherRuns => {
                Err(Failure::gate("a daemon runs already; `portero daemon stop` ends it"))
            }
        },
        Some(Action::Start) => connect::ask(Caller::default(), Request::Ping {}).map(|_| 0),
        Some(Action::Stop) => stop(&home),
        Some(Action::Status { json }) => status(&home, json),
    }
}

fn detached(home: Home) -> Result<u8, Failure> {
    let close_stdout = || drop(File::options().write(true).open("/dev/null").map(rustix::stdio::dup2_stdout));
    match portero_daemon::serve(home, true, close_stdout) {
        Ok(_) => Ok(0),
        Err(why) => print(&why).and(Err(Failure::gate(why))),
    }
}

/// Asks a running daemon, and starts none.
fn ask_running(home: &Home, request: Request) -> Result<Option<serde_json::Value>, Failure> {
    let Some(mut connection) = connect::running(home, Socket::Control)? else { return Ok(None) };
    let sent = connection.send(&Envelope::new(Caller::default(), request), &[]);
    match sent.and_then(|()| connection.receive()) {
        Ok(Reply::Done(done)) => Ok(Some(done.data)),
        Ok(Reply::Error { message, .. }) => Err(Failure::gate(message)),
        _ => Ok(None),
    }
}

fn stop(home: &Home) -> Result<u8, Failure> {
    let deadline = Instant::now() + connect::PATIENCE;
    let answer = ask_running(home, Request::Stop {})?;
    let mut leaving = answer.as_ref().map(|answer| answer["pid"].to_string());
    // A daemon that was started with other variables has its lock elsewhere.
    let state = answer.as_ref().and_then(|answer| answer["state"].as_str()).map(portero_policy::decode);
    let home = &Home { state: state.map_or_else(|| home.state.clone(), Into::into), ..home.clone() };
    while connect::is_alive(home) {
        match &leaving {
            None => leaving = ask_running(home, Request::Stop {})?.map(|answer| answer["pid"].to_string()),
            // Another request has started a new one.
            Some(pid) if fs::read_to_string(home.lock()).is_ok_and(|holder| holder != *pid) => break,
            Some(_) => {}
        }
        if Instant::now() > deadline {
            return Err(Failure::gate(format!("the daemon does not stop; see {}", home.log().display())));
        }
        thread::sleep(Duration::from_millis(2));
    }
    Ok(0)
}

fn status(home: &Home, json: bool) -> Result<u8, Failure> {
    let answer = ask_running(home, Request::Ping {})?;
    let status: Option<DaemonStatus> = answer.clone().and_then(|data| serde_json::from_value(data).ok());
    print(&match &status {
        _ if json => {
            let mut data = answer.unwrap_or_else(|| serde_json::json!({ "pid": null }));
            data["running"] = status.is_some().into();
            format!("{data}\n")
        }
        Some(up) => format!("running: pid {}, release {}, {} grants\n", up.pid, up.release, up.grants),
        None => "not running\n".into(),
    })?;
    Ok(u8::from(status.is_none()))
}
