//! The shim: sends a command to the daemon and behaves like the shell that would have run it.

pub mod check;
pub mod kept;
mod streams;
pub mod tools;

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use portero_daemon::diagnose;
use portero_policy::{Verdict, decode, shell};
use portero_protocol::{Access, Command, Envelope, Mode, Report, Request, Run, Socket, is_token, text_of};

use crate::connect;
use crate::failure::Failure;
use crate::flags::{AccessFlags, ambient_token};
use crate::output::say;
use streams::Streams;

#[derive(clap::Args, Default)]
pub struct RunArgs {
    #[command(flatten)]
    command: CommandArgs,
    /// Write the outcome to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// End the command after this long; nothing lands
    #[arg(long, value_name = "SECONDS", value_parser = milliseconds)]
    timeout: Option<u64>,
    /// Run on the baseline commit; nothing lands
    #[arg(long, conflicts_with = "compare")]
    on_baseline: bool,
    /// Run here and on the baseline, and compare the exit codes and the output
    #[arg(long)]
    compare: bool,
    #[command(flatten)]
    access: AccessFlags,
}

impl RunArgs {
    fn mode(&self) -> Mode {
        match (self.on_baseline, self.compare) {
            (true, _) => Mode::Baseline,
            (_, true) => Mode::Compare,
            _ => Mode::Current,
        }
    }

    pub fn into_request(self) -> Result<Request, Failure> {
        let mode = self.mode();
        let (_, grant) = self.access.resolve()?;
        Ok(Request::Run(Run {
            grant,
            command: self.command.into(),
            timeout_ms: self.timeout,
            mode,
            relayed: false,
        }))
    }
}

#[derive(clap::Args, Default)]
#[group(required = true, multiple = false)]
struct CommandArgs {
    /// Bash text
    #[arg(short = 'c', value_name = "SCRIPT", allow_hyphen_values = true)]
    script: Option<OsString>,
    /// A program and its arguments
    #[arg(last = true)]
    argv: Vec<OsString>,
}

impl From<CommandArgs> for Command {
    fn from(args: CommandArgs) -> Self {
        match args.script {
            Some(script) => Self::Script(text_of(script)),
            None => Self::Argv(args.argv.iter().map(text_of).collect()),
        }
    }
}

fn milliseconds(seconds: &str) -> Result<u64, &'static str> {
    to_milliseconds(seconds.parse().unwrap_or(f64::NAN))
}

pub fn to_milliseconds(seconds: f64) -> Result<u64, &'static str> {
    let milliseconds = (seconds > 0.0 && seconds.is_finite()).then(|| (seconds * 1000.0).ceil() as u64);
    milliseconds.ok_or("a timeout is a number of seconds above zero")
}

/// Serves `-c SCRIPT` and `run --grant TOKEN -c SCRIPT` without building the whole command line's parser. That is
/// `parse`, which gets a script that is one of the subagent's own `portero` commands.
pub fn shortcut(
    args: &[OsString],
    parse: fn(Vec<OsString>) -> Result<u8, Failure>,
) -> Option<Result<u8, Failure>> {
    let (grant, script) = match args {
        [run, grant, token, flag, script] if run == "run" && grant == "--grant" && flag == "-c" => {
            (Some(token.to_str()?.to_owned()), script.clone())
        }
        _ => (ambient_token(), as_a_shell(args)?),
    };
    let token = grant.as_deref().filter(|grant| is_token(grant));
    if let Some((dir, words)) =
        script.to_str().zip(token).and_then(|(script, token)| own_command(script, token))
        && std::env::set_current_dir(dir).is_ok()
    {
        return Some(parse(words.into_iter().map(Into::into).collect()));
    }
    Some(run(RunArgs {
        command: CommandArgs { script: Some(script), argv: Vec::new() },
        access: AccessFlags { grant, ..AccessFlags::default() },
        ..RunArgs::default()
    }))
}

/// A lone `portero` command of the few that are a subagent's own, with its token put in, and the directory of a
/// `cd` before it.
///
/// They run outside the sandbox, so none may name a file for this process to open. A second `--grant`, or a
/// grant flag, is a usage error: the text cannot pick another authority.
pub fn own_command(script: &str, token: &str) -> Option<(String, Vec<String>)> {
    let script = script.contains("portero").then(|| script.trim_end().trim_end_matches(" 2>&1"))?;
    let (dir, script) = match script.split_once("&&").and_then(|(cd, rest)| Some((shell::words(cd)?, rest))) {
        Some((cd, rest)) if cd.len() == 2 && cd[0] == "cd" => (cd[1].clone(), rest),
        _ => (".".into(), script),
    };
    let mut words = shell::words(script)?;
    let (program, rest) = words.split_first()?;
    let verbs = match Vec::from_iter(rest.iter().map(String::as_str))[..] {
        _ if program.rsplit('/').next() != Some("portero") => return None,
        ["read" | "grep" | "glob" | "revert", ..]
            if !rest.iter().any(|word| word.starts_with("--workspace")) =>
        {
            1
        }
        ["run", "--on-baseline" | "--compare", "-c", _] => 1,
        ["handoff", "draft"] => 2,
        _ => return None,
    };
    words.insert(1 + verbs, format!("--grant={token}"));
    Some((dir, words))
}

/// The script that a shell's command line stands for: `-c` among other options, the text, `$0` and arguments.
fn as_a_shell(args: &[OsString]) -> Option<OsString> {
    let (mut script, mut has_text, mut rest) = (String::new(), false, args.iter());
    let text = loop {
        let word = rest.next()?;
        let letters = match word.to_str().unwrap_or_default() {
            "--" => break rest.next()?,
            "--login" | "--noprofile" | "--norc" => continue,
            other => other.strip_prefix('-').filter(|all| all.chars().all(|one| "cleuxo".contains(one))),
        };
        let Some(letters) = letters else { break word };
        for letter in letters.chars() {
            match letter {
                'c' => has_text = true,
                'l' => {}
                'o' => script += &format!("set -o {}; ", shell::quote(rest.next()?.to_str()?)),
                _ => script += &format!("set -{letter}; "),
            }
        }
    };
    if let Some(name) = rest.next() {
        let words: Vec<_> = rest.map(text_of).collect();
        script.insert_str(
            0,
            &format!("BASH_ARGV0={}; set -- {}; ", shell::quote(&text_of(name)), shell::join(&words)),
        );
    }
    has_text.then(|| decode(&(script + &text_of(text))))
}

fn socket_for(access: &Access) -> Socket {
    match access {
        Access::Token(_) => Socket::Gate,
        Access::Once(_) => Socket::Control,
    }
}

/// Reading the umask means setting it, so no other thread may be making files.
pub fn umask() -> u32 {
    let umask = rustix::process::umask(rustix::fs::Mode::empty());
    rustix::process::umask(umask);
    umask.bits()
}

pub fn run(args: RunArgs) -> Result<u8, Failure> {
    let mode = args.mode();
    let (mut caller, grant) = args.access.resolve()?;
    caller.umask = Some(umask());
    let unwritable = |error| Failure::usage(format!("cannot write the report: {error}"));
    // Opened first, so that a wrong path is found before anything has run.
    let report_file = args.report.map(File::create).transpose().map_err(unwritable)?;
    let socket = socket_for(&grant);
    let request = Request::Run(Run {
        grant,
        command: args.command.into(),
        timeout_ms: args.timeout,
        mode,
        relayed: true,
    });

    let broken = |error| Failure::gate(format!("cannot pass on the standard streams: {error}"));
    let (mut streams, ends) = Streams::open().map_err(broken)?;
    let descriptors = ends.each_ref().map(std::os::fd::AsFd::as_fd);
    let answer = connect::exchange_after(
        streams::hold_signals,
        socket,
        &Envelope::new(caller, request),
        &descriptors,
        |connection| streams.next_reply(connection),
    );
    let was_cut = |report: &Report| matches!(report.verdict, Verdict::Timeout | Verdict::Error);
    let (errors, relayed) =
        streams.finish(answer.as_ref().ok().and_then(|done| done.report.as_ref()).is_none_or(was_cut));
    let (outcome, report) = match answer {
        Ok(done) => {
            done.notes.iter().for_each(|note| say(note));
            done.confines
                .iter()
                .flat_map(|confines| diagnose::causes(&errors, confines, ".".as_ref()))
                .for_each(|line| say(&line));
            // The command wrote to a pipe, so it never learned of this.
            let lost =
                relayed.inspect_err(|error| say(&format!("cannot write the command's output: {error}")));
            (Ok(done.exit.max(lost.is_err().into())), done.report.unwrap_or_default())
        }
        // Whoever reads the report must find one, also for a request that was never admitted.
        Err(failure) => {
            let report = Report { reason: Some(failure.message.clone()), ..Report::default() };
            (Err(failure), report)
        }
    };
    let written = report_file.map_or(Ok(()), |mut file| writeln!(file, "{}", serde_json::json!(report)));
    outcome.and_then(|exit| written.map(|()| exit).map_err(unwritable))
}
