//! Which of the policy's loans cover a text.

use super::checks::is_alone;
use super::walk::Judge;
use crate::pattern::Pattern;
use crate::settings::Lend;
use crate::shell;
use crate::shell::arg::Arg;
use crate::shell::syntax::{Command, Form, List, Word};

impl Judge<'_> {
    /// `only_check` is the grant's check that the text consists of.
    pub(super) fn lends(&self, list: &List, only_check: Option<usize>) -> Vec<usize> {
        let check = only_check.and_then(|index| self.authority.checks.get(index));
        let covers = |lend: &Lend| {
            let is_named = |command: &Command| {
                let args: Vec<_> = command.words.iter().map(Arg::of).collect();
                command.form == Form::Simple
                    && command.words.iter().all(Word::is_literal)
                    && names(lend, &args)
            };
            self.covers_grant(lend)
                || check.is_some_and(|check| is_same(check, &lend.check))
                || !lend.commands.is_empty() && is_alone(list, is_named, &[])
        };
        self.loans().filter(|(_, lend)| covers(lend)).map(|(index, _)| index).collect()
    }

    /// Whether `args` are those of a command to which the policy lends `secret`.
    pub(super) fn is_lent(&self, args: &[Arg], secret: &str) -> bool {
        let is_this = |words: &Vec<String>| words.iter().eq(args.iter().map(|arg| &arg.text));
        let mut loans =
            self.loans().filter(|(_, lend)| lend.files.iter().any(|file| file.to_string() == secret));
        loans.any(|(_, lend)| {
            names(lend, args)
                || self.has_check(lend)
                    && shell::simple_commands(&lend.check)
                        .is_some_and(|commands| commands.iter().any(is_this))
        })
    }

    /// Those that the grant's role may have.
    fn loans(&self) -> impl Iterator<Item = (usize, &Lend)> {
        let all = self.policy.settings().lend.iter().enumerate();
        all.filter(|(_, lend)| lend.roles.is_empty() || lend.roles.contains(&self.authority.role))
    }

    fn has_check(&self, lend: &Lend) -> bool {
        self.authority.checks.iter().any(|check| is_same(check, &lend.check))
    }

    fn covers_grant(&self, lend: &Lend) -> bool {
        lend.check.is_empty() && lend.commands.is_empty() || lend.whole_grant && self.has_check(lend)
    }
}

fn is_same(one: &str, other: &str) -> bool {
    one == other || shell::words(one).is_some_and(|words| Some(words) == shell::words(other))
}

fn names(lend: &Lend, args: &[Arg]) -> bool {
    let words: Vec<_> = args.iter().map(|arg| &*arg.text).collect();
    lend.commands.iter().flat_map(|text| Pattern::parse(text)).any(|pattern| pattern.matches(&words))
}
