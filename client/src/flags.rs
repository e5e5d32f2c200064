//! The grant flags, and the text files that they name.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use portero_policy::Authority;
use portero_protocol::{Access, Caller, GrantSpec, text_of};

use crate::failure::Failure;

/// The most that is read of a task or a handoff.
const MAX_TEXT: u64 = 1 << 20;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Grant flags")]
pub struct GrantFlags {
    /// explorer, reader, general, worker, verifier, or a role from policy
    #[arg(long)]
    role: Option<String>,
    /// Where a worker's changes may land, relative to the workspace (repeats)
    #[arg(long, value_name = "GLOB")]
    surface: Vec<String>,
    /// Where it may delete or rename, inside its surface (repeats)
    #[arg(long, value_name = "GLOB")]
    delete: Vec<String>,
    /// A command that may run; a last * matches any further words (repeats)
    #[arg(long, value_name = "PATTERN")]
    allow: Vec<String>,
    /// An exact, required command (repeats)
    #[arg(long, value_name = "COMMAND")]
    check: Vec<String>,
    /// A command or a test that already fails (repeats)
    #[arg(long, value_name = "TEXT")]
    known_failure: Vec<String>,
    /// Read the authority from the parent's task text; - is stdin
    #[arg(long, value_name = "FILE")]
    task: Option<PathBuf>,
    /// The feature document
    #[arg(long, value_name = "FILE")]
    doc: Option<PathBuf>,
    /// The commit that a verifier compares with [default: HEAD]
    #[arg(long, value_name = "REV")]
    baseline: Option<String>,
    /// An ignored path that lands all the same (repeats)
    #[arg(long, value_name = "GLOB")]
    output: Vec<String>,
    /// A host, a local port or a group that commands may reach (repeats)
    #[arg(long, value_name = "HOST[:PORT]")]
    net: Vec<String>,
    /// A port of the grant's to show on this machine's 127.0.0.1 (repeats)
    #[arg(long, value_name = "PORT")]
    publish: Vec<String>,
    /// A name for the grant
    #[arg(long)]
    name: Option<String>,
}

impl GrantFlags {
    pub fn task_is_stdin(&self) -> bool {
        self.task.as_deref().is_some_and(|task| ["-", "/dev/stdin"].map(Path::new).contains(&task))
    }

    pub fn into_spec(self) -> Result<Box<GrantSpec>, Failure> {
        Ok(Box::new(GrantSpec {
            task: self.task.map(|path| read_text(&path, "task")).transpose()?,
            doc: self.doc.map(text_of),
            name: self.name,
            authority: Authority {
                role: self.role.unwrap_or_default(),
                surface: self.surface,
                deletions: self.delete,
                allow: self.allow,
                checks: self.check,
                known_failures: self.known_failure,
                outputs: self.output,
                net: self.net,
                publish: self.publish,
                baseline: self.baseline,
                ..Authority::default()
            },
        }))
    }
}

#[derive(clap::Args, Default)]
pub struct WorkspaceFlag {
    /// The workspace [default: the git work tree around the current folder, else that folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl WorkspaceFlag {
    pub fn caller(&self) -> Result<Caller, Failure> {
        let caller = Caller::current().map_err(Failure::usage)?;
        Ok(Caller { workspace: self.workspace.as_ref().map(text_of), ..caller })
    }
}

/// A token, or the flags of a grant that lasts for one request.
#[derive(clap::Args, Default)]
pub struct AccessFlags {
    /// The grant's token [default: PORTERO_GRANT]
    #[arg(long, value_name = "TOKEN")]
    pub grant: Option<String>,
    #[command(flatten)]
    pub workspace: WorkspaceFlag,
    #[command(flatten)]
    pub flags: GrantFlags,
}

impl AccessFlags {
    pub fn resolve(self) -> Result<(Caller, Access), Failure> {
        let access = match (self.grant, self.flags != GrantFlags::default()) {
            (Some(_), true) => {
                return Err(Failure::usage(
                    "give --grant or grant flags, not both; `portero amend` widens a grant",
                ));
            }
            (None, true) => Access::Once(self.flags.into_spec()?),
            (token, false) => Access::Token(token.or_else(ambient_token).ok_or_else(|| {
                Failure::usage("no grant: give --grant TOKEN or --role ROLE, or set PORTERO_GRANT")
            })?),
        };
        Ok((self.workspace.caller()?, access))
    }
}

pub fn ambient_token() -> Option<String> {
    std::env::var("PORTERO_GRANT").ok().filter(|token| !token.is_empty())
}

/// Reads a UTF-8 file, or stdin for `-`. `what` names it in errors.
pub fn read_text(path: &Path, what: &str) -> Result<String, Failure> {
    let wrong = |why: String| Failure::usage(format!("cannot read the {what} {}: {why}", path.display()));
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).map_err(|error| wrong(error.to_string()))?)
    };
    let mut bytes = Vec::new();
    source.take(MAX_TEXT + 1).read_to_end(&mut bytes).map_err(|error| wrong(error.to_string()))?;
    if bytes.len() as u64 > MAX_TEXT {
        return Err(wrong("it is too large: the size limit is 1 MiB".into()));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| wrong("its encoding is not UTF-8; save it as UTF-8".into()))
}
