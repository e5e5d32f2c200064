//! `cp`: gives the parent one of a grant's private or temporary files.

use std::os::fd::AsFd;

use portero_policy::{decode, shell, visible};
use portero_protocol::{Caller, Connection, Done, Reply};

use super::context::RequestContext;
use super::tools::{Content, ReadScope, Unseen};
use crate::error::{Context, Error, Result};

pub fn copy(
    context: &mut RequestContext<'_>,
    caller: &Caller,
    path: &str,
    client: &Connection,
) -> Result<Done> {
    let (id, shown) = (context.grant.id, visible(path));
    if !context.grant.is_lasting() {
        return Err(Error::usage(format!("the grant {id} was closed, and its files went with it")));
    }
    let start = caller.folder().canonicalize().ok().filter(|cwd| cwd.starts_with(context.root()));
    let (scope, full) = (ReadScope::of(context)?, start.unwrap_or(context.cwd.clone()).join(decode(path)));
    let opened = scope.find(&full).and_then(|found| {
        let file = found.file.as_ref().ok_or(rustix::io::Errno::ISDIR)?;
        let content = scope.content(found.skill.as_deref(), &found.folder, file)?;
        Ok(scope.is_own(&found).then_some(content))
    });
    let file = match opened {
        Ok(Some(Content::Whole(file))) => file,
        Ok(Some(Content::Filtered(_))) | Err(Unseen::Secret) => {
            return Err(Error::refused(format!("{shown} may hold a secret, or leads to one")));
        }
        Ok(None) | Err(Unseen::Outside) => {
            return Err(Error::refused(format!(
                "{shown} is not among the private and temporary files of {id}, or is a link that leads out of them"
            )));
        }
        Err(Unseen::Io(error)) => return Err(Error::usage(format!("cannot copy {shown}: {error}"))),
    };
    context.record_use("cp", &format!("cp {}", shell::quote(path)))?;
    client.send(&Reply::Notice(String::new()), &[file.as_fd()]).cannot("pass on the file")?;
    Ok(context.done(0, None))
}
