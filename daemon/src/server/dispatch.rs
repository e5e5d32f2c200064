//! One connection: who is asking, whether they may, and which part of the daemon answers.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use portero_policy::Runs;
use portero_protocol::{
    Access, Caller, Connection, DaemonStatus, Done, Envelope, MAX_MESSAGE, RELEASE, Reply, Request, Socket,
    VERSION, WireError, is_token,
};
use serde::Deserialize;

use super::Server;
use crate::call::Call;
use crate::error::{Error, Result};
use crate::ops::{decide, explain, show};
use crate::run::{self, Order};
use crate::tally::Tally;
use crate::{agents, handoff, tools};

/// Below this many requests at once, the policy's limit is not even looked up.
const FEW_REQUESTS: u32 = 2;

/// What a request of any version starts with.
#[derive(Deserialize)]
struct Preamble {
    v: u32,
    release: Option<String>,
}

impl Server {
    pub(super) fn serve(&self, mut client: Connection, socket: Socket, peer: u32) {
        let (active, mut next) = (self.active[socket as usize].add(), None);
        let reply = match self.receive(&mut client, socket, peer) {
            Ok(None) => Reply::Restarting {},
            Ok(Some(envelope)) => match self.answer(envelope, &mut client, &mut next) {
                Ok(done) => Reply::Done(done.into()),
                Err(error) => error.into(),
            },
            Err(error) => error.into(),
        };
        drop((active, next.as_mut().map(|call| call.busy.take())));
        let _ = client.send(&reply, &[]);
        drop(client);
        if let Some(mut call) = next.filter(|call| call.role.runs != Runs::Nothing) {
            call.remains.clear();
            call.prepare();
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
        if matches!(&parsed, Ok(Envelope { request: Request::Stop {}, .. })) && socket == Socket::Control {
            return Ok(parsed.ok());
        }
        let is_replaced = self.gate.exe.metadata().is_ok_and(|meta| Some(meta.ino()) != self.program);
        let is_alone = self.active.iter().map(Tally::count).sum::<u32>() == 1;
        if self.gate.is_stopping() || is_replaced && release.is_some() && is_alone {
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
        if socket == Socket::Gate && !carries_token(&envelope.request) {
            return Err(Error::refused("the gate socket serves only requests that carry a grant's token"));
        }
        Ok(Some(envelope))
    }

    /// `next` gets the call of a grant whose next command is worth preparing for.
    fn answer<'g>(
        &'g self,
        envelope: Envelope,
        client: &mut Connection,
        next: &mut Option<Call<'g>>,
    ) -> Result<Done> {
        let (gate, caller) = (&self.gate, &envelope.caller);
        match envelope.request {
            Request::Run(request) => {
                let (text, stdio) = (run::text_of(request.command)?, descriptors(client)?);
                let order = Order { caller, text, timeout_ms: request.timeout_ms, mode: request.mode, stdio };
                run::serve(next.insert(gate.admit(request.grant, caller)?), &order, client)
            }
            Request::Tool { grant, tool } => {
                let [output] = descriptors(client)?;
                tools::serve(&mut gate.admit(grant, caller)?, tool, output)
            }
            Request::Explain { grant, command } => {
                Ok(explain::explain(&mut gate.admit(grant, caller)?, &run::text_of(command)?))
            }
            Request::Handoff { grant, text } => {
                handoff::serve(gate, gate.target(grant.as_deref(), caller)?, text.as_deref())
            }
            Request::Grant(spec) => {
                let opened = gate.open_grant(*spec, caller)?;
                let data = serde_json::json!({ "id": opened.grant.id, "token": opened.token });
                let _ = client.send(&Reply::Notice(opened.notes.join("\n")), &[]);
                self.warm_up(opened.grant, caller);
                Ok(Done { data, ..Done::text(opened.token + "\n") })
            }
            Request::Amend { grant, spec, corrections } => {
                decide::amend(gate, gate.target(grant.as_deref(), caller)?, *spec, corrections, caller)
            }
            Request::Status { grant } => show::status(gate, grant.as_deref(), caller),
            Request::Diff { grant, request } => {
                show::diff(gate, grant.as_deref(), request.as_deref(), caller)
            }
            Request::Undo { grant } => decide::undo(gate, &*gate.target(grant.as_deref(), caller)?),
            Request::Close { grant } => decide::close(gate, &*gate.target(grant.as_deref(), caller)?),
            Request::Approve { id } => decide::approve(gate, &id),
            Request::Decline { id } => decide::decline(gate, &id),
            Request::Inspect {} => show::inspect(gate, caller),
            Request::Agent(request) => agents::serve(gate, *request, caller),
            Request::Ping {} => {
                let (pid, grants) = (std::process::id(), gate.grants.all().len());
                Ok(Done::data(&DaemonStatus { pid, release: RELEASE.into(), protocol: VERSION, grants }))
            }
            Request::Stop {} => {
                self.stop.notify_one();
                Ok(Done::data(&serde_json::json!({ "pid": std::process::id() })))
            }
            Request::Signal { .. } => Err(Error::usage("a signal can only follow a `run` on its connection")),
        }
    }

    /// Scans the workspace and makes the sandbox now, so that the subagent's first command need not.
    fn warm_up(&self, grant: std::sync::Arc<crate::grant::Grant>, caller: &Caller) {
        if let Ok(call) = self.gate.call(grant, caller, Vec::new())
            && call.role.runs != Runs::Nothing
        {
            call.prepare();
        }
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
        | Request::Explain { grant, .. } => {
            matches!(grant, Access::Token(_))
        }
        Request::Handoff { grant, .. } => grant.as_deref().is_some_and(is_token),
        _ => false,
    }
}

fn descriptors<const N: usize>(client: &mut Connection) -> Result<[OwnedFd; N]> {
    let sent = client.take_descriptors();
    sent.try_into().map_err(|sent: Vec<_>| {
        Error::usage(format!("this request needs {N} descriptors, and {} came", sent.len()))
    })
}
