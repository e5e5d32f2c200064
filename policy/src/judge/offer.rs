//! The amendment that a refusal offers: general enough to last, and certain to lift the refusal.

use super::walk::Judge;
use super::{Judgement, Next, Place, judge_once};
use crate::programs::{self, Call};
use crate::shell::arg::Arg;
use crate::shell::{self, quote};
use crate::{Authority, GENERAL, Policy, acts_on_terminal};

/// A refused command hides those that it would start, so each round can uncover more.
const MAX_ROUNDS: usize = 4;
const MAX_WORD_BYTES: usize = 200;
const MAX_WORDS: usize = 32;

/// Widens the refusal's offer until the whole text would run, or takes the offer back.
pub(super) fn complete(
    judgement: &mut Judgement,
    policy: &Policy,
    authority: &Authority,
    place: &Place,
    text: &str,
) {
    let Some(refusal) = &mut judgement.refusal else { return };
    let Next::Amend(mut offer) = std::mem::replace(&mut refusal.next, Next::AskParent) else { return };
    for _ in 0..MAX_ROUNDS {
        let mut wider = authority.clone();
        wider.widen((*offer).clone());
        let mut next = judge_once(policy, &wider, place, text);
        next.installs.retain(|install| !judgement.installs.contains(install));
        judgement.installs.append(&mut next.installs);
        match next.refusal.map(|still| still.next) {
            None => return refusal.next = Next::Amend(offer),
            Some(Next::Amend(more)) if !offer.includes(&more) => offer.widen(*more),
            Some(_) => return,
        }
    }
}

/// What a reader needs in order to do more than inspect.
pub fn general_role(policy: &Policy) -> Next {
    let whole_workspace = policy.role(GENERAL).is_ok_and(|role| role.whole_workspace);
    Next::Amend(Authority { role: GENERAL.into(), whole_workspace, ..Authority::default() }.into())
}

/// A word of a pattern that matches `text`. One that could not be printed and typed back is a wildcard.
fn word(text: &str) -> String {
    let has_login = text.contains("://") && text.contains('@');
    if text.len() > MAX_WORD_BYTES || has_login || text.contains(acts_on_terminal) {
        "*".into()
    } else {
        quote(text).into_owned()
    }
}

impl Judge<'_> {
    /// An `--allow` pattern for `args`: the program and what it is to do, or with `is_exact` every word.
    pub(super) fn pattern_for(&self, args: &[Arg], is_exact: bool) -> String {
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_spelled_out = args[0].is_known() && !args[0].is_glob && word(&args[0].text) != "*";
        if !is_spelled_out || !self.steering().all(|variable| is_name(&variable.name)) {
            return "*".into();
        }
        let kept = if is_exact { args.len() } else { stem_length(args) }.min(MAX_WORDS);
        let mut words: Vec<_> =
            self.steering().map(|each| format!("{}={}", each.name, word(&each.value))).collect();
        words.push(shell::join(std::slice::from_ref(&args[0].text)));
        words.extend(
            args[1..kept].iter().map(|arg| if arg.is_known() { word(&arg.text) } else { "*".into() }),
        );
        if (kept < args.len() || !is_exact) && words.last().is_some_and(|last| last != "*") {
            words.push("*".into());
        }
        words.join(" ")
    }
}

/// How many of the first arguments say what the command is: `mypy`, `npm run build`, `python3 -m mypy`.
fn stem_length(args: &[Arg]) -> usize {
    let mut start = 0;
    loop {
        let rest = &args[start..];
        let call = Call::new(rest);
        match call.inner {
            Some((at, 0)) if call.starts_a_file() => return start + at + 1,
            Some((at, 0)) if at < rest.len() => start += at,
            Some((at, _)) => return (start + at + 1).min(args.len()),
            // The option that takes inline code, as in `python3 -c`.
            None if call.starts_a_file() => return start + rest.len().min(2),
            None => return start + programs::subcommand_length(rest),
        }
    }
}
