//! The forms in which one command is held against patterns.

use std::borrow::Cow;

use super::walk::Judge;
use crate::RelPath;
use crate::programs::{self, Call, Use, base_name, git};
use crate::shell::arg::{Arg, HOLE};

/// How many words are tried as the subcommand behind options whose values we can't tell.
const MAX_GUESSES: usize = 4;

/// The arguments with which a client reaches the rules if it calls only the loopback. No client has this option.
const LOOPBACK: &str = "--loopback";

/// How sure it is that the spelling means the command. An unsure one can only restrict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    /// Words before the subcommand were dropped.
    Guessed,
    /// Another program of the same name, such as `./ls`.
    Namesake,
    Same,
}

pub(super) struct Spelling<'a> {
    pub likeness: Likeness,
    name: Cow<'a, str>,
    rest: Vec<&'a str>,
}

impl Spelling<'_> {
    pub fn words(&self) -> Vec<&str> {
        std::iter::once(&self.name[..]).chain(self.rest.iter().copied()).collect()
    }
}

/// Whether `name` is certain to be the well-known program of that name.
pub(super) fn is_well_known(name: &Arg) -> bool {
    name.is_known() && !name.is_glob && !programs::program_name(&name.text).contains('/')
}

impl Judge<'_> {
    pub(super) fn spellings<'s>(&self, args: &'s [Arg]) -> Vec<Spelling<'s>> {
        let name = &args[0];
        let mut names = vec![(Likeness::Same, programs::program_name(&name.text))];
        if names[0].1.contains('/') {
            let inside = self.resolve(name).and_then(|path| RelPath::within(self.place.workspace, &path));
            names.extend(
                inside.map(|path| (Likeness::Same, format!("./{}", crate::encode(path.as_os_str())).into())),
            );
            if !name.shape.as_ref().is_some_and(|shape| base_name(shape).contains(HOLE)) {
                names.push((Likeness::Namesake, base_name(&name.text).into()));
            }
        }
        let texts = |args: &'s [Arg]| args.iter().map(|arg| &arg.text[..]).collect::<Vec<_>>();
        let call = Call::new(args);
        let rests = match git::spelled_out(args) {
            // As written, `git branch --list -D x` would pass for a listing, so that form can only restrict.
            Some(words) => vec![(Likeness::Same, words), (Likeness::Guessed, texts(&args[1..]))],
            None if call.program.whole_options => {
                // The `-delete` of `find -name -delete` is a file's name.
                let is_value = |at: usize| call.uses[at] == Use::Data && call.uses[at - 1] == Use::File;
                let words = (1..args.len()).map(|at| match &args[at].text[..] {
                    "-delete" if is_value(at) => "./-delete",
                    text => text,
                });
                vec![(Likeness::Same, words.collect())]
            }
            None if call.program.client && call.only_calls_loopback() => {
                vec![(Likeness::Same, texts(&args[1..])), (Likeness::Same, vec![LOOPBACK])]
            }
            None => {
                let guesses = subcommands(args).into_iter().map(|at| (Likeness::Guessed, texts(&args[at..])));
                std::iter::once((Likeness::Same, texts(&args[1..]))).chain(guesses).collect()
            }
        };
        let pairs = names.iter().flat_map(|name| rests.iter().map(move |rest| (name, rest)));
        pairs
            .map(|(name, rest)| Spelling {
                likeness: name.0.min(rest.0),
                name: name.1.clone(),
                rest: rest.1.clone(),
            })
            .collect()
    }
}

/// Where the subcommand may stand, if options come before it.
fn subcommands(args: &[Arg]) -> Vec<usize> {
    let is_option = |at: usize| args[at].text.starts_with(['-', '+']);
    let mut found = Vec::new();
    if args.len() < 3 || !is_option(1) {
        return found;
    }
    let first = Call::up_to_subcommand(args).operands.first().copied().unwrap_or(args.len());
    for at in (first..args.len()).filter(|&at| !is_option(at)).take(MAX_GUESSES) {
        found.push(at);
        let before = &args[at - 1].text;
        let may_be_value = before.starts_with('-') && !before.contains('=') && before != "--";
        if !may_be_value || programs::is_common_subcommand(&args[at].text) {
            break;
        }
    }
    found
}
