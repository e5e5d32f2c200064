//! The requests that run no command: `read`, `grep`, `glob` and `explain`.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;

use portero_policy::visible_lines;
use portero_protocol::{Envelope, Request, Search, Tool, text_of};

use super::{CommandArgs, socket_for};
use crate::connect;
use crate::failure::Failure;
use crate::flags::AccessFlags;
use crate::output::show;

#[derive(clap::Args)]
pub struct ReadArgs {
    path: OsString,
    /// The first line to print, from 1
    #[arg(long, value_name = "LINE")]
    offset: Option<usize>,
    /// Print at most this many lines
    #[arg(long, value_name = "LINES")]
    limit: Option<usize>,
    #[command(flatten)]
    access: AccessFlags,
}

#[derive(clap::Args)]
pub struct GrepArgs {
    /// A regular expression
    pattern: String,
    /// A file or a folder [default: the current folder]
    path: Option<OsString>,
    #[arg(short, long)]
    ignore_case: bool,
    /// Take the pattern literally
    #[arg(short = 'F', long)]
    fixed_strings: bool,
    /// Print only the names of the files that match
    #[arg(short = 'l', long)]
    files_with_matches: bool,
    /// Print this many lines around each match
    #[arg(short = 'C', long, value_name = "LINES", default_value_t = 0)]
    context: usize,
    /// Search only the files that match this glob
    #[arg(short, long)]
    glob: Option<String>,
    #[command(flatten)]
    access: AccessFlags,
}

#[derive(clap::Args)]
pub struct GlobArgs {
    /// A glob, as in a surface, from the current folder
    pattern: String,
    #[command(flatten)]
    access: AccessFlags,
}

#[derive(clap::Args)]
pub struct ExplainArgs {
    #[command(flatten)]
    command: CommandArgs,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: AccessFlags,
}

pub fn read(args: ReadArgs) -> ToolUse {
    ToolUse(args.access, Tool::Read { path: text_of(args.path), offset: args.offset, limit: args.limit })
}

pub fn grep(args: GrepArgs) -> ToolUse {
    let search = Search {
        pattern: args.pattern,
        path: args.path.map(text_of),
        ignore_case: args.ignore_case,
        fixed: args.fixed_strings,
        files: args.files_with_matches,
        context: args.context,
        glob: args.glob,
        ..Search::default()
    };
    ToolUse(args.access, Tool::Grep(search))
}

pub fn glob(args: GlobArgs) -> ToolUse {
    ToolUse(args.access, Tool::Glob { pattern: args.pattern })
}

#[must_use]
pub struct ToolUse(AccessFlags, Tool);

impl ToolUse {
    pub fn into_request(self) -> Result<Request, Failure> {
        Ok(Request::Tool { grant: self.0.resolve()?.1, tool: self.1 })
    }

    pub fn print(self) -> Result<u8, Failure> {
        let Self(access, tool) = self;
        let (caller, grant) = access.resolve()?;
        let socket = socket_for(&grant);
        let envelope = Envelope::new(caller, Request::Tool { grant, tool });
        let ask = |output: BorrowedFd<'_>| {
            connect::exchange(socket, &envelope, &[output], |daemon| daemon.receive())
        };
        if !io::stdout().is_terminal() {
            return show(ask(rustix::stdio::stdout())?, false);
        }
        let (reader, writer) =
            io::pipe().map_err(|error| Failure::gate(format!("cannot make a pipe: {error}")))?;
        let done = thread::scope(|scope| {
            scope.spawn(|| copy_to_terminal(reader));
            let done = ask(writer.as_fd());
            drop(writer);
            done
        });
        show(done?, false)
    }
}

/// An agent may have written the files and their names, so nothing in them gets to act on the terminal.
fn copy_to_terminal(from: impl Read) -> io::Result<()> {
    const LONGEST_LINE: u64 = 1 << 20;
    let (mut from, mut line) = (BufReader::new(from), Vec::new());
    while from.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        io::stdout().write_all(visible_lines(&String::from_utf8_lossy(&line)).as_bytes())?;
        line.clear();
    }
    io::stdout().flush()
}

pub fn explain(args: ExplainArgs) -> Result<u8, Failure> {
    let (caller, grant) = args.access.resolve()?;
    let socket = socket_for(&grant);
    let envelope = Envelope::new(caller, Request::Explain { grant, command: args.command.into() });
    show(connect::exchange(socket, &envelope, &[], |daemon| daemon.receive())?, args.json)
}
