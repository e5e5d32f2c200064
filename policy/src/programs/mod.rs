//! What the judge knows about particular programs: which start other commands, and which take data.

mod call;
mod filters;
pub(crate) mod git;
mod table;

use std::borrow::Cow;

pub(crate) use call::Call;
use table::{Starts, TABLE};

use crate::shell::arg::Arg;

/// A program here is the one that its name says. Anywhere else it could be anything.
const SYSTEM_FOLDERS: [&str; 5] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin"];

/// How deeply [`uses`] follows `find -exec` inside `find -exec`.
const MAX_EXEC_DEPTH: u32 = 4;

/// What an argument is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    File,
    /// A file or a folder.
    Path,
    /// It may hold paths, but is not opened as one.
    Name,
    Data,
    /// Shell text.
    Script,
}

/// How far a variable reaches into the commands that it stands before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Steers {
    Nothing,
    /// Interpreters and build tools, but no inspection command.
    Tools,
    Everything,
}

/// What a command starts.
pub(crate) enum Launch<'a> {
    /// A command that stands in for its wrapper.
    Command(Cow<'a, [Arg]>),
    /// A command that its runner adds to.
    Run(Cow<'a, [Arg]>),
    Script(Arg),
    /// Text for a shell that is not like Bash, or into which the program puts its own input.
    Foreign(Arg),
    /// The shell text on its standard input.
    Stdin,
}

pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// One spelling for each program: a system folder is dropped, and a relative path starts with `./`.
pub(crate) fn program_name(written: &str) -> Cow<'_, str> {
    match written.rsplit_once('/') {
        Some((folder, name)) if SYSTEM_FOLDERS.contains(&folder) => name.into(),
        Some(_) if !written.starts_with(['/', '~', '$', '*', '{']) && !written.starts_with("./") => {
            format!("./{written}").into()
        }
        _ => written.into(),
    }
}

pub(crate) fn is_builtin(name: &str) -> bool {
    TABLE.builtins.has(name)
}

pub(crate) fn is_common_subcommand(word: &str) -> bool {
    TABLE.verbs.has(word)
}

/// A program's name without the version at its end, as in `pip3.12`.
pub(crate) fn unversioned(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// How many of `args` are the program and its subcommand, with the name after a `run`.
pub(crate) fn subcommand_length(args: &[Arg]) -> usize {
    if !TABLE.with_subcommands.has(base_name(&args[0].text)) {
        return 1;
    }
    let is_name = |at: usize| args.get(at).is_some_and(|arg| arg.is_known() && !arg.text.starts_with('-'));
    match Call::up_to_subcommand(args).operands.first() {
        Some(&at) if is_name(at) => at + 1 + usize::from(TABLE.groups.has(&args[at].text) && is_name(at + 1)),
        _ => 1,
    }
}

/// How many of `words` name a test runner or a linter, whose other arguments only choose what it looks at.
pub(crate) fn checker_length(words: &[&str]) -> Option<usize> {
    (1..=words.len().min(3)).rev().find(|&length| TABLE.checkers.contains(&words[..length].join(" ")))
}

/// Whether `words` are just the name of a known test runner, linter, compiler or formatter.
pub(crate) fn is_routine_tool(words: &[&str]) -> bool {
    [&TABLE.checkers, &TABLE.builders].iter().any(|known| known.contains(&words.join(" ")))
}

pub(crate) fn steers(name: &str, value: &Arg) -> Steers {
    let reach = match name.as_bytes() {
        name if TABLE.steer_all.matches(name) => Steers::Everything,
        name if TABLE.steer_tools.matches(name) => Steers::Tools,
        _ => return Steers::Nothing,
    };
    let is_harmless = |word: &str| TABLE.harmless.matches(format!("{name}={word}").as_bytes());
    if value.is_known() && value.text.split([' ', '\t', '\n']).all(is_harmless) {
        Steers::Nothing
    } else {
        reach
    }
}

/// Reads an argument of `env` or `export` as `NAME=value`.
pub(crate) fn assignment(arg: &Arg) -> Option<(&str, Arg)> {
    let (left, _) = arg.text.split_once('=')?;
    let name = left.split(['[', '+']).next().filter(|name| !name.is_empty() && !name.contains(['$', '`']))?;
    Some((name, arg.after(left.len() + 1)))
}

/// What each argument is for, through any wrappers.
pub(crate) fn uses(args: &[Arg]) -> Vec<Use> {
    uses_within(args, MAX_EXEC_DEPTH)
}

fn uses_within(args: &[Arg], depth: u32) -> Vec<Use> {
    let mut uses = Vec::with_capacity(args.len());
    while uses.len() < args.len() {
        let (base, call) = (uses.len(), Call::new(&args[uses.len()..]));
        uses.extend(&call.uses);
        for exec in call.execs.iter().filter(|_| depth > 0) {
            let range = base + exec.start..base + exec.end;
            uses[range.clone()].copy_from_slice(&uses_within(&args[range], depth - 1));
        }
        match (call.inner, call.program.starts) {
            // A module's name may share its word with the option.
            (Some((at, offset)), _) if base + at < uses.len() && offset == 0 => uses.truncate(base + at),
            (Some((at, _)), _) if base + at < uses.len() => uses.resize(args.len(), Use::File),
            (Some(_), Some(Starts::Script | Starts::Scripts)) => uses.resize(args.len(), Use::Name),
            (Some(_), Some(starts @ (Starts::Shell | Starts::Action | Starts::File))) => {
                let is_script =
                    starts == Starts::Action || (starts == Starts::Shell && call.has(|name| name == "-c"));
                uses.push(if is_script { Use::Script } else { Use::File });
                let rest = Call::operands_of_unknown_program(&args[uses.len() - 1..]);
                uses.extend(&rest[1..]);
            }
            _ => {}
        }
    }
    uses
}

impl<'a> Call<'a> {
    /// What the command starts, `find -exec` aside.
    pub fn launch(&self) -> Option<Launch<'a>> {
        Some(match self.launch_as_bash()? {
            Launch::Script(text) if self.program.foreign => Launch::Foreign(text),
            other => other,
        })
    }

    fn launch_as_bash(&self) -> Option<Launch<'a>> {
        let starts = self.program.starts?;
        let rest = self.inner.map_or(&[][..], |(at, _)| &self.args[at..]);
        if let Some(script) = self.values(|name| self.program.scripts.has(name)).next() {
            return Some(Launch::Script(Arg::joined(&[&[script], rest].concat())));
        }
        let Some((_, offset)) = self.inner else {
            let reads_stdin =
                starts == Starts::Shell && !self.has(|name| name == "-c" || self.program.inert.has(name));
            return reads_stdin.then_some(Launch::Stdin);
        };
        let renamed = |name: Arg| Cow::Owned([&[name], &rest[1..]].concat());
        let first = &rest[0];
        Some(match starts {
            _ if self.has(|name| self.program.modules.has(name)) => Launch::Run(renamed(first.after(offset))),
            Starts::Command if self.program.appends => Launch::Command(self.with_input(rest).into()),
            Starts::Command => Launch::Command(rest.into()),
            Starts::Runner => Launch::Run(match first.text.rsplit_once('@') {
                Some((package, _)) if !package.is_empty() && first.is_known() => {
                    renamed(Arg::literal(package))
                }
                _ => rest.into(),
            }),
            Starts::Script if !first.text.starts_with(":::") => Launch::Script(Arg::joined(rest)),
            Starts::Script | Starts::Scripts => {
                let lines = rest.iter().filter(|arg| !arg.text.starts_with(['-', ':']));
                Launch::Script(Arg::joined(
                    &lines.flat_map(|line| [line.clone(), Arg::literal("\n")]).collect::<Vec<_>>(),
                ))
            }
            Starts::Action if rest.len() == 1 => return None,
            Starts::Action => Launch::Script(first.clone()),
            Starts::Shell if self.has(|name| name == "-c") => Launch::Script(first.clone()),
            Starts::Shell if self.has(|name| name == "-s") => Launch::Stdin,
            _ if matches!(&first.text[..], "/dev/stdin" | "/dev/fd/0")
                && (starts == Starts::Shell || self.program.in_shell) =>
            {
                Launch::Stdin
            }
            Starts::Shell | Starts::File if first.text.contains('/') || !first.is_known() => {
                Launch::Run(rest.into())
            }
            Starts::Shell | Starts::File => Launch::Run(renamed(Arg::literal(format!("./{}", first.text)))),
        })
    }

    /// The command of `xargs`, with an unknown argument where its input goes.
    fn with_input(&self, command: &[Arg]) -> Vec<Arg> {
        let is_replace = |name: &str| matches!(name, "-I" | "-i" | "--replace");
        let mut args = command.to_vec();
        if !self.has(is_replace) {
            args.push(Arg::unknown("..."));
        } else if self.values(is_replace).any(|mark| args[0].text.contains(&mark.text)) {
            args[0] = Arg::unknown(&args[0].text);
        }
        args
    }

    /// A wrapper that does nothing but start its command.
    pub fn only_wraps(&self) -> bool {
        !matches!(self.program.starts, Some(Starts::Runner | Starts::File | Starts::Scripts))
            || self.program.in_shell
    }

    /// Whether it is an interpreter or a shell, and what it starts is no module.
    pub fn starts_a_file(&self) -> bool {
        matches!(self.program.starts, Some(Starts::File | Starts::Shell))
            && !self.has(|name| self.program.modules.has(name))
    }

    /// Whether it is a client whose every destination is on the loopback.
    pub fn only_calls_loopback(&self) -> bool {
        let is_loopback = |text: &str| {
            let url = text.split_once("://").map_or(text, |(_, rest)| rest);
            let authority = url.split(['/', '?', '#']).next().unwrap_or_default();
            let ports =
                ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"].map(|host| authority.strip_prefix(host));
            !authority.contains('@')
                && ports.iter().flatten().any(|port| port.is_empty() || port.starts_with(':'))
        };
        let mut targets = self.operands.iter().map(|&at| &self.args[at].text[..]);
        let is_port = |text: &str| text.parse::<u16>().is_ok();
        targets.next().is_some_and(is_loopback) && targets.all(|text| is_loopback(text) || is_port(text))
    }

    /// A runner with no option that could bring in other code.
    pub fn is_bare(&self) -> bool {
        !self.has(|name| !self.program.modules.has(name))
    }

    /// Whether it runs code beyond what its name says, as `awk` does with `system()`.
    pub fn executes(&self) -> bool {
        let in_script = self.program.language.is_some_and(|language| {
            let given = self.values(|name| self.program.patterns.has(name));
            let scripts = given.chain(self.pattern_operand().map(|at| self.args[at].clone()));
            filters::executes(
                language,
                &scripts.map(|script| script.filled("0")).collect::<Vec<_>>().join("\n"),
            )
        });
        // On its own, git's `--exec-path` only prints that path.
        let by_option =
            self.has(|name| self.program.executes.has(name)) && !git::asks_for_its_path(self.args);
        in_script || by_option || git::configures_a_command(self.args)
    }
}
