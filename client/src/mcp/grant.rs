//! The one grant of a session.

use portero_protocol::{Access, Caller, Command, Envelope, Request, Socket, is_token, text_of};

use crate::connect;
use crate::failure::Failure;
use crate::flags::AccessFlags;
use crate::output::say;

#[derive(Clone)]
pub struct Grant {
    pub token: String,
    pub role: String,
    pub caller: Caller,
    /// Its id, if the session made it and must end it.
    own_id: Option<String>,
}

impl Grant {
    /// Makes the grant that the flags describe, or checks the token.
    pub fn open(flags: AccessFlags) -> Result<Self, Failure> {
        if flags.flags.task_is_stdin() {
            return Err(Failure::usage(
                "--task - cannot work here, since stdin carries the protocol; name a file",
            ));
        }
        let (mut caller, access) = flags.resolve()?;
        caller.umask = Some(crate::shim::umask());
        let mut grant = match access {
            Access::Token(token) => Self { role: role_of(&token, &caller)?, token, caller, own_id: None },
            Access::Once(spec) => {
                let role = spec.authority.role.clone();
                let made = connect::ask(caller.clone(), Request::Grant(spec))?.data;
                let (Some(id), Some(token)) = (made["id"].as_str(), made["token"].as_str()) else {
                    return Err(Failure::gate("the daemon's answer names no grant"));
                };
                say(&format!("serving the grant {id}"));
                Self { token: token.into(), role, caller, own_id: Some(id.into()) }
            }
        };
        grant.enter_workspace();
        Ok(grant)
    }

    /// A client may start its servers in any directory, and name the workspace with a flag.
    fn enter_workspace(&mut self) {
        let cwd = self.caller.folder();
        let named = self.caller.workspace.as_deref().map(portero_policy::decode);
        if let Some(root) = named.and_then(|named| cwd.join(named).canonicalize().ok()) {
            self.caller.cwd = text_of(if cwd.starts_with(&root) { &cwd } else { &root });
            self.caller.workspace = Some(text_of(root));
        }
    }

    /// Frees the surface of a grant that the session made. Its record stays for the parent.
    pub fn end(self) -> Result<(), Failure> {
        let Some(id) = self.own_id else { return Ok(()) };
        let envelope = Envelope::new(self.caller, Request::End { grant: id.clone() });
        connect::exchange(Socket::Control, &envelope, &[], |daemon| daemon.receive()).map(drop).map_err(
            |failure| Failure {
                message: format!("cannot end {id}; `portero close --grant {id}` does: {}", failure.message),
                ..failure
            },
        )
    }
}

/// `explain` admits a request as any other, and records nothing.
fn role_of(token: &str, caller: &Caller) -> Result<String, Failure> {
    // The daemon would quote a token that has only a stray space, and clients keep stderr in their logs.
    if !is_token(token) {
        return Err(Failure::usage("the grant is not a token: a token is what `portero grant` prints"));
    }
    let request =
        Request::Explain { grant: Access::Token(token.into()), command: Command::Script(":".into()) };
    let envelope = Envelope::new(caller.clone(), request);
    let done = connect::exchange(Socket::Gate, &envelope, &[], |daemon| daemon.receive())?;
    done.notes.iter().for_each(|note| say(note));
    Ok(done.data["role"].as_str().unwrap_or_default().into())
}
