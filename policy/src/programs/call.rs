//! A command's arguments, read as its program would read them.

use std::ops::Range;

use super::table::{Operands, Program, Starts, TABLE};
use super::{Use, assignment, base_name};
use crate::shell::arg::Arg;

pub(crate) struct Opt {
    pub name: String,
    /// The argument that holds its value, and the value's offset there.
    value: Option<(usize, usize)>,
}

pub(crate) struct Call<'a> {
    pub args: &'a [Arg],
    pub program: &'static Program,
    pub options: Vec<Opt>,
    pub operands: Vec<usize>,
    /// The `NAME=value` arguments of `env`.
    pub assignments: Vec<usize>,
    /// The commands of `find -exec`.
    pub execs: Vec<Range<usize>>,
    /// Where the command or script that it starts begins: an argument, and an offset in it.
    pub inner: Option<(usize, usize)>,
    /// What each argument before `inner` is for.
    pub uses: Vec<Use>,
}

impl<'a> Call<'a> {
    /// Reads `args` as the most specific entry of the table says: `git grep` before `git`.
    pub fn new(args: &'a [Arg]) -> Self {
        let name = args.first().map_or("", |name| base_name(&name.text));
        let mut key = if TABLE.get(name).is_some() { name } else { super::unversioned(name) }.to_owned();
        let Some(mut program) = TABLE.get(&key) else { return Self::read(args, &TABLE.other, 1, false) };
        let mut start = 1;
        while let Some(&at) = Self::read(args, program, start, true).operands.first() {
            key.extend([" ", &args[at].text]);
            let Some(subcommand) = TABLE.get(&key) else { break };
            (program, start) = (subcommand, at + 1);
        }
        Self::read(args, program, start, false)
    }

    /// The program's own options, up to its subcommand, which is the only operand.
    pub fn up_to_subcommand(args: &'a [Arg]) -> Self {
        Self::read(args, TABLE.get(base_name(&args[0].text)).unwrap_or(&TABLE.other), 1, true)
    }

    /// The uses of the arguments of a script, about which nothing is known.
    pub fn operands_of_unknown_program(args: &'a [Arg]) -> Vec<Use> {
        Self::read(args, &TABLE.other, 1, false).uses
    }

    fn read(args: &'a [Arg], program: &'static Program, start: usize, first_only: bool) -> Self {
        let mut call = Self {
            args,
            program,
            options: Vec::new(),
            operands: Vec::new(),
            assignments: Vec::new(),
            execs: Vec::new(),
            inner: None,
            uses: vec![Use::Path; start.min(args.len())],
        };
        let mut takes_options = program.operands != Operands::Words;
        while call.inner.is_none() && call.uses.len() < args.len() {
            let at = call.uses.len();
            let text = &args[at].text[..];
            let is_option = match text.as_bytes() {
                [b'-'] => program.starts.is_some(),
                [b'+', _, ..] => program.starts == Some(Starts::Shell),
                bytes => bytes.starts_with(b"-"),
            };
            if takes_options && text == "--" {
                takes_options = false;
                call.uses.push(Use::Data);
            } else if takes_options && is_option {
                call.option(at);
            } else if program.assigns && assignment(&args[at]).is_some() {
                call.assignments.push(at);
                call.uses.push(Use::Path);
            } else if program.starts.is_some() && call.operands.len() >= program.skip && !call.is_inert() {
                call.inner = Some((at, 0));
            } else {
                call.operands.push(at);
                call.uses.push(match program.operands {
                    Operands::Files | Operands::Pattern => Use::File,
                    Operands::Paths => Use::Path,
                    Operands::Data => Use::Name,
                    Operands::Words => Use::Data,
                });
                if first_only {
                    break;
                }
            }
        }
        if let Some(at) = call.pattern_operand() {
            call.uses[at] = Use::Data;
        }
        call
    }

    /// Reads the option at `at`, or the cluster of them, with any value.
    fn option(&mut self, at: usize) {
        let (program, text) = (self.program, &self.args[at].text[..]);
        self.uses.push(Use::File);
        if program.execs.has(text) {
            return self.exec(at + 1);
        }
        if text.starts_with("--") || text.len() == 1 || program.whole_options {
            let (name, value) =
                text.split_once('=').map_or((text, None), |(name, _)| (name, Some(name.len() + 1)));
            self.named_option(name, at, value);
            return;
        }
        // No real cluster is longer than this.
        for (offset, letter) in text.char_indices().skip(1).take(32) {
            let (name, end) = (format!("{}{letter}", &text[..1]), offset + letter.len_utf8());
            if self.named_option(&name, at, (end < text.len()).then_some(end)) {
                break;
            }
        }
    }

    /// Whether the option takes a value. `attached` is the offset of the rest of its word.
    fn named_option(&mut self, name: &str, at: usize, attached: Option<usize>) -> bool {
        let program = self.program;
        let usage = if program.scripts.has(name) {
            Use::Script
        } else if program.valued.has(name) || program.modules.has(name) {
            Use::File
        } else if program.data.has(name) || program.pairs.has(name) || TABLE.data.has(name) {
            // Code is no file, but the paths in it are used.
            if program.inert.has(name) { Use::Name } else { Use::Data }
        } else {
            let is_attached = program.attached.has(name) || name.starts_with("--");
            let value = attached.filter(|_| is_attached).map(|offset| (at, offset));
            self.options.push(Opt { name: name.to_owned(), value });
            return is_attached;
        };
        let value = attached.map(|offset| (at, offset)).or((at + 1 < self.args.len()).then_some((at + 1, 0)));
        if let Some((holder, _)) = value {
            self.uses.truncate(holder);
            self.uses.resize((holder + 1 + usize::from(program.pairs.has(name))).min(self.args.len()), usage);
        }
        if program.modules.has(name) && !self.is_inert() {
            self.inner = value;
        }
        self.options.push(Opt { name: name.to_owned(), value });
        true
    }

    fn exec(&mut self, start: usize) {
        let text = |at: usize| &self.args[at].text[..];
        let ends = |&at: &usize| text(at) == ";" || (text(at) == "+" && text(at - 1) == "{}");
        let end = (start..self.args.len()).find(ends).unwrap_or(self.args.len());
        self.execs.push(start..end);
        self.uses.resize((end + 1).min(self.args.len()), Use::Data);
    }

    fn is_inert(&self) -> bool {
        // Only a wrapper asks this, and its first operand settles it.
        self.operands.len() > self.program.skip || self.has(|name| self.program.inert.has(name))
    }

    pub fn has(&self, wanted: impl Fn(&str) -> bool) -> bool {
        self.options.iter().any(|option| wanted(&option.name))
    }

    /// The values of the options that `wanted` accepts.
    pub fn values(&self, wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = Arg> {
        let values =
            self.options.iter().filter(move |option| wanted(&option.name)).filter_map(|option| option.value);
        values.map(|(at, offset)| self.args[at].after(offset))
    }

    /// The operand that is the program's pattern or script, unless an option gives that.
    pub fn pattern_operand(&self) -> Option<usize> {
        let expected =
            self.program.operands == Operands::Pattern && !self.has(|name| self.program.patterns.has(name));
        self.operands.first().copied().filter(|_| expected)
    }
}
