//! One connection: who is asking, whether they may, and which part of the daemon answers.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use portero_policy::Runs;
use portero_protocol::{
    Access, Connection, DaemonStatus, Done, Envelope, MAX_MESSAGE, RELEASE, Reply, Request, Socket, VERSION,
    WireError, is_token,
};
use serde::Deserialize;

use super::Server;
use crate::cancel::Cancel;
use crate::error::{Context, Error, Result};
use crate::requests::context::RequestContext;
use crate::requests::run::{self, RunRequest};
use crate::requests::{
    agents, amend, approve, close, copy, diff, explain, grant, handoff, inspect, prove, revert, status,
    story, target, tools, undo, waiting, write,
};
use crate::tally::Tally;

/// Below this many requests at once, the policy's limit is not even looked up.
const FEW_REQUESTS: u32 = 2;
/// `grant` returns once its first command can start at once, or after this long.
const GRANT_PATIENCE: Duration = Duration::from_millis(500);

/// What a request of any version starts with.
#[derive(Deserialize)]
struct Preamble {
    v: u32,
    release: Option<String>,
}

/// The grant whose next command is prepared for.
#[derive(Default)]
struct FollowUp<'g> {
    ran: Option<RequestContext<'g>>,
    opened: Option<grant::Opened>,
    /// How long the reply waits for that grant to be ready.
    patience: Duration,
}

impl Server {
    pub(super) fn serve(&self, mut client: Connection, socket: Socket, peer: u32) {
        let (active, mut next) = (self.active[socket as usize].add(), FollowUp::default());
        let reply = match self.receive(&mut client, socket, peer) {
            Ok(None) => Reply::Restarting {},
            Ok(Some(envelope)) => match self.answer(envelope, &mut client, &mut next) {
                Ok(done) => Reply::Done(done.into()),
                Err(error) => error.into(),
            },
            Err(error) => error.into(),
        };
        drop((active, next.ran.as_mut().map(|context| (context.busy.take(), context.cancel.client.take()))));
        // Its caller may start the next one, with the same ports, at once.
        let once = next.ran.iter().filter(|context| !context.grant.is_lasting());
        once.for_each(|context| context.grant.resources.published.close());
        let is_error = matches!(reply, Reply::Error { .. });
        let send = move || drop(client.send(&reply, &[]));
        match next.opened {
            Some(opened) => thread::scope(|scope| {
                let (warming, warm) = mpsc::channel::<()>();
                let reply = move || (warm.recv_timeout(next.patience), send());
                // The client learns of a failure to start the thread from its closed connection.
                if thread::Builder::new().spawn_scoped(scope, reply).is_ok() {
                    self.warm_up(opened);
                }
                drop(warming);
            }),
            None => send(),
        }
        if is_error {
            self.stop_if_damaged();
        }
        next.ran.into_iter().for_each(prepare_next);
    }

    /// Scans the workspace, searches its history and makes a sandbox, so that a grant's first command need not.
    fn warm_up(&self, opened: grant::Opened) {
        if let Ok(mut context) = RequestContext::under(opened.policy, &self.gate, opened.grant, Vec::new()) {
            context.busy = None;
            context.cancel = self.cancel.clone();
            prepare_next(context);
        }
    }

    /// `None` if the client should connect again, to a new daemon.
    fn receive(&self, client: &mut Connection, socket: Socket, peer: u32) -> Result<Option<Envelope>> {
        let owner = rustix::process::geteuid().as_raw();
        if peer != owner {
            return Err(Error::failed(format!(
                "this gate serves user {owner} alone, and you are user {peer}"
            )));
        }
        let line = client.line(MAX_MESSAGE).map_err(Error::usage)?;
        let malformed = |error| Error::usage(WireError::Malformed(error));
        let Preamble { v, release } = serde_json::from_slice(&line).map_err(malformed)?;
        let is_newer =
            v > VERSION || release.as_deref().is_some_and(|theirs| numbers(theirs) > numbers(RELEASE));
        let parsed = serde_json::from_slice::<Envelope>(&line);
        let is_about_this_daemon =
            matches!(&parsed, Ok(Envelope { request: Request::Stop {} | Request::Ping {}, .. }));
        if matches!(&parsed, Ok(Envelope { request: Request::Stop {}, .. })) && socket == Socket::Control {
            return Ok(parsed.ok());
        }
        let is_replaced = !is_about_this_daemon
            && self.gate.executor.exe.metadata().is_ok_and(|meta| Some(meta.ino()) != self.program);
        let is_alone = self.active.iter().map(Tally::count).sum::<u32>() == 1;
        if self.cancel.is_stopping() || is_replaced && release.is_some() && is_alone {
            self.stop.notify_one();
            return Ok(None);
        }
        if v != VERSION || is_newer {
            return Err(Error::failed(format!(
                "the daemon is release {RELEASE} and speaks protocol version {VERSION}; this client is release {} and \
                 speaks version {v}. Run `portero daemon stop`: the next request starts the new one, and grants stay.",
                crate::words::excerpt(release.as_deref().unwrap_or("unknown"))
            )));
        }
        let others = self.active[socket as usize].count() - 1;
        if others >= FEW_REQUESTS {
            let most = self.gate.policy(None, &mut Vec::new())?.settings().limits.connections;
            if others >= most {
                return Err(Error::failed(format!(
                    "{most} requests are running, which is the limit on connections; try again"
                )));
            }
        }
        let envelope = parsed.map_err(malformed)?;
        if let Some(theirs) = envelope.places.as_ref().filter(|_| !is_about_this_daemon) {
            self.gate.home.agrees_with(theirs).map_err(Error::failed)?;
        }
        if socket == Socket::Gate && !carries_token(&envelope.request) {
            return Err(Error::refused("the gate socket serves only requests that carry a grant's token"));
        }
        Ok(Some(envelope))
    }

    fn answer<'g>(
        &'g self,
        envelope: Envelope,
        client: &mut Connection,
        next: &mut FollowUp<'g>,
    ) -> Result<Done> {
        let (gate, caller) = (&self.gate, &envelope.caller);
        let connection = client.as_fd().try_clone_to_owned().cannot("watch the connection")?;
        let cancel = Cancel { client: Some(connection.into()), ..self.cancel.clone() };
        let admit = |access| {
            let mut context = grant::admit(gate, access, caller)?;
            context.cancel = cancel.clone();
            Ok::<_, Error>(context)
        };
        let named = |wanted: Option<String>| target::one(gate, wanted.as_deref(), caller);
        let look_at = |wanted| {
            let mut context = RequestContext::for_parent(gate, named(wanted)?, Vec::new())?;
            context.cancel = cancel.clone();
            Ok::<_, Error>(context)
        };
        match envelope.request {
            Request::Run(run) => {
                let (text, stdio) = (run::text_of(run.command)?, descriptors(client)?);
                let request = RunRequest {
                    caller,
                    text,
                    tool: None,
                    timeout_ms: run.timeout_ms,
                    mode: run.mode,
                    is_relayed: run.relayed,
                    stdio,
                };
                run::run(next.ran.insert(admit(run.grant)?), &request, client)
            }
            Request::Tool { grant, tool } => {
                let [output] = descriptors(client)?;
                tools::serve(&mut admit(grant)?, tool, output)
            }
            Request::Write { grant, path, intent } => {
                write::write(next.ran.insert(admit(grant)?), caller, &path, &intent, client)
            }
            Request::Explain { grant, command } => {
                Ok(explain::explain(&mut admit(grant)?, &run::text_of(command)?))
            }
            Request::Handoff { grant, text } => {
                let request = handoff::Request { text: text.as_deref(), caller, patience: None };
                handoff::serve(&mut look_at(grant)?, &request, client)
            }
            Request::Copy { grant, path } => copy::copy(&mut look_at(grant)?, caller, &path, client),
            Request::Prove { grant } => prove::serve(&mut look_at(grant)?, caller, client),
            Request::Revert { grant, paths } => {
                let mut context = RequestContext::for_subagent(gate, named(grant)?, caller, Vec::new())?;
                context.cancel = cancel;
                revert::revert(&mut context, &paths)
            }
            Request::Grant(spec) => {
                let opened = grant::open(gate, *spec, caller)?;
                next.patience = GRANT_PATIENCE;
                let data = serde_json::json!({ "id": opened.grant.id, "token": opened.token });
                let _ = client.send(&Reply::Notice(opened.notes.join("\n")), &[]);
                Ok(Done { data, ..Done::text(format!("{}\n", next.opened.insert(opened).token)) })
            }
            Request::Amend { grant, spec, corrections } => {
                amend::amend(gate, named(grant)?, *spec, corrections, caller)
            }
            Request::Status { grant } => status::status(gate, grant.as_deref(), caller),
            Request::Diff { grant, request, form } => {
                diff::diff(gate, grant.as_deref(), request.as_deref(), form, caller)
            }
            Request::Waiting { except } => waiting::everywhere(gate, &except),
            Request::Story { grant } => story::tell(gate, &grant),
            Request::Undo { request: Some(id), .. } => undo::undo_request(gate, &id, cancel),
            Request::Undo { grant, request: None } => undo::undo_grant(gate, named(grant)?, cancel),
            Request::End { grant } => close::suspend(gate, &*named(Some(grant))?).map(|()| Done::default()),
            Request::Close { grant } => close::close(gate, &named(grant)?),
            Request::Approve { id } => approve::approve(gate, &id, cancel),
            Request::Decline { id } => approve::decline(gate, &id),
            Request::Inspect {} => inspect::inspect(gate, caller),
            Request::Agent(request) => {
                agents::serve(gate, *request, caller, (client, cancel), &mut next.opened)
            }
            Request::Ping {} => {
                let (pid, grants) = (std::process::id(), gate.grants.all().len());
                Ok(Done::data(&DaemonStatus { pid, release: RELEASE.into(), protocol: VERSION, grants }))
            }
            Request::Stop {} => {
                self.stop.notify_one();
                Ok(Done::data(
                    &serde_json::json!({ "pid": std::process::id(), "state": gate.home.places().state }),
                ))
            }
            Request::Signal { .. } => Err(Error::usage("a signal can only follow a `run` on its connection")),
        }
    }
}

fn prepare_next(mut context: RequestContext<'_>) {
    context.remains.clear();
    if context.role.runs != Runs::Nothing {
        run::prepare_next(&mut context);
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self::Error { kind: error.kind, message: error.message }
    }
}

fn numbers(release: &str) -> Vec<u64> {
    release.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

fn carries_token(request: &Request) -> bool {
    match request {
        Request::Run(portero_protocol::Run { grant, .. })
        | Request::Tool { grant, .. }
        | Request::Write { grant, .. }
        | Request::Explain { grant, .. } => {
            matches!(grant, Access::Token(_))
        }
        Request::Handoff { grant, .. } | Request::Revert { grant, .. } => {
            grant.as_deref().is_some_and(is_token)
        }
        _ => false,
    }
}

fn descriptors<const N: usize>(client: &mut Connection) -> Result<[OwnedFd; N]> {
    let sent = client.take_descriptors();
    sent.try_into().map_err(|sent: Vec<_>| {
        Error::usage(format!("this request needs {N} descriptors, and {} came", sent.len()))
    })
}
