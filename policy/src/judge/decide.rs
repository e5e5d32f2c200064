//! The grounds on which a command runs, and the words in which it is refused.

use super::effects::DELETE;
use super::invoke::Standing;
use super::offer::general_role;
use super::permit::Source;
use super::walk::Judge;
use super::{Install, Next, Refusal};
use crate::programs::{Call, Steers};
use crate::rules::Rule;
use crate::shell::arg::Arg;
use crate::shell::quote;
use crate::{Authority, Decision, READER, Runs, Writes};

/// The origin of a decision that is no rule's.
pub(super) const BUILT_IN: &str = "built-in";

const MAX_SHOWN_BYTES: usize = 300;
/// The most entries that one look at a text proposes.
const MAX_PROPOSALS: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Ground<'a> {
    Rule(&'a Rule),
    Permit(Source),
    Probe,
    /// The grant's `--delete` covers its operands.
    Deletion,
    /// It calls a function, whose body was judged.
    Function,
}

impl Ground<'_> {
    /// The rule and the origin that `explain` shows.
    pub fn cited(self) -> (String, String) {
        let (rule, origin) = match self {
            Self::Rule(rule) => return (rule.text.id.clone(), rule.origin.to_string()),
            Self::Permit(Source::Check | Source::Script) => ("check", "grant"),
            Self::Permit(Source::Allow) => ("allow", "grant"),
            Self::Permit(Source::Role) => ("allow", "role"),
            Self::Deletion => (DELETE, "grant"),
            Self::Probe => ("probe", "role"),
            Self::Function => ("function", BUILT_IN),
        };
        (rule.into(), origin.into())
    }
}

/// A command that the grant does not cover.
pub(super) struct Wanted {
    shown: String,
    /// An `--allow` pattern that would.
    pattern: String,
}

impl Wanted {
    pub fn shown(args: &[Arg]) -> String {
        let words = args.iter().take(MAX_SHOWN_BYTES).map(|arg| {
            let text = shortened(&arg.text);
            if arg.is_known() && !arg.is_glob && !text.starts_with('~') {
                quote(&text).into_owned()
            } else {
                text
            }
        });
        shortened(&words.collect::<Vec<_>>().join(" "))
    }
}

pub(super) fn shortened(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_SHOWN_BYTES);
    if end == text.len() { text.to_owned() } else { format!("{}...", &text[..end]) }
}

impl Judge<'_> {
    pub(super) fn steering(&self) -> impl Iterator<Item = &super::scope::Variable> {
        self.scope.variables.iter().filter(|variable| variable.steers != Steers::Nothing)
    }

    pub(super) fn wanted(&self, args: &[Arg]) -> Wanted {
        Wanted { shown: Wanted::shown(args), pattern: self.pattern_for(args, false) }
    }

    fn refuse(&mut self, decision: Decision, origin: String, refusal: Refusal) {
        let entry = &mut self.commands[self.current];
        if decision > entry.decision {
            (entry.decision, entry.rule, entry.origin) = (decision, refusal.rule.clone(), origin);
        }
        match &mut self.refusal {
            Some((first, kept)) if *first >= decision => {
                // One amendment should get the whole text through.
                if let (Next::Amend(offer), Next::Amend(more)) = (&mut kept.next, refusal.next)
                    && offer.allow.len() + offer.deletions.len() < MAX_PROPOSALS
                {
                    offer.widen(*more);
                }
            }
            _ => self.refusal = Some((decision, refusal)),
        }
    }

    fn forbid(&mut self, rule: &str, command: &str, reason: String, next: Next) {
        let refusal = Refusal { rule: rule.into(), command: shortened(command), reason, next };
        self.refuse(Decision::Forbid, BUILT_IN.into(), refusal);
    }

    /// Refuses a command that `pattern` would let through, if this role's grants can allow anything.
    fn ask_for(&mut self, rule: &str, origin: String, wanted: &Wanted, reason: String) {
        let command = wanted.shown.clone();
        if self.role.runs == Runs::Inspection {
            let reason = format!("The role {} runs only inspection commands. {reason}", self.authority.role);
            return self.forbid("role", &command, reason, self.another_role());
        }
        let next =
            Next::Amend(Authority { allow: vec![wanted.pattern.clone()], ..Authority::default() }.into());
        self.refuse(Decision::Authorize, origin, Refusal { rule: rule.into(), command, reason, next });
    }

    /// Only a reader can be given another role.
    fn another_role(&self) -> Next {
        if self.authority.role == READER { general_role(self.policy) } else { Next::AskParent }
    }

    pub(super) fn refuse_by_rule(&mut self, rule: &Rule, args: &[Arg], is_liftable: bool) {
        let (id, origin) = (&rule.text.id, rule.origin.to_string());
        // A person approves this very install or migration, and not all of its kind.
        let wanted = Wanted { shown: Wanted::shown(args), pattern: self.pattern_for(args, true) };
        if is_liftable && rule.text.edits && self.installs.len() < MAX_PROPOSALS {
            let cwd = self.scope.cwd.as_deref().unwrap_or(self.place.cwd).into();
            self.installs.push(Install { words: args.iter().map(|arg| arg.text.clone()).collect(), cwd });
        }
        let sentences = |last: &str| {
            rule.text.reason.iter().map(String::as_str).chain([last]).collect::<Vec<_>>().join(" ")
        };
        if is_liftable {
            return self.ask_for(
                id,
                origin,
                &wanted,
                sentences("The grant must name it: a wildcard is not enough."),
            );
        }
        let reason = match (rule.text.decision, &rule.text.reason) {
            (Decision::Authorize, _) => {
                sentences(&format!("No grant allows that to the role {}.", self.authority.role))
            }
            (_, Some(reason)) => reason.clone(),
            (_, None) => "The policy forbids it.".into(),
        };
        let next = match (id == DELETE).then(|| self.deletion_offer(args)).flatten() {
            Some(offer) => Next::Amend(offer.into()),
            None if id == DELETE && self.only_deletes_scratch(args) => Next::Rephrase,
            None if id == DELETE || rule.text.decision == Decision::Authorize => self.another_role(),
            None => Next::AskParent,
        };
        let refusal = Refusal { rule: id.clone(), command: wanted.shown, reason, next };
        self.refuse(Decision::Forbid, origin, refusal);
    }

    pub(super) fn refuse_ungranted(&mut self, call: &Call, standing: &Standing) {
        let name = &call.args[0];
        let runner = self.scope.wrapping.runner.clone();
        if runner.is_none() && (!name.is_known() || name.is_glob) {
            return self.unknown_code(&Wanted::shown(call.args));
        }
        if self.role.writes == Writes::Never && standing.allowed_by.is_some_and(|rule| rule.text.edits) {
            return self.refuse_editing(&Wanted::shown(call.args));
        }
        let reason = match self.steering().next() {
            Some(variable) => format!(
                "Setting {} can change what it runs, and the grant does not allow it with that.",
                shortened(&variable.name)
            ),
            None if standing.allowed_by.is_some() && runner.is_none() => {
                "In this form it can start other programs, and the grant does not allow it.".into()
            }
            None => "The grant does not allow it.".to_owned(),
        };
        let wanted = runner.unwrap_or_else(|| self.wanted(call.args).into());
        self.ask_for("unauthorized", "grant".into(), &wanted, reason);
    }

    /// A command whose name is known only at run time could be anything.
    pub(super) fn unknown_code(&mut self, text: &str) {
        self.edits += 1;
        self.is_altered = true;
        let wildcard =
            self.permits.iter().find(|permit| permit.allows_everything()).map(|permit| permit.source);
        match self.ground_in_grant().or(wildcard.map(Ground::Permit)) {
            Some(ground) => self.allow(ground),
            None => {
                let reason = "What it runs is known only at run time. Write the command out.".into();
                self.ask_for(
                    "dynamic",
                    "grant".into(),
                    &Wanted { shown: shortened(text), pattern: "*".into() },
                    reason,
                );
            }
        }
    }

    pub(super) fn refuse_editing(&mut self, text: &str) {
        let reason =
            format!("The role {} changes no files. Scratch output can go to /tmp.", self.authority.role);
        self.forbid("role", text, reason, self.another_role());
    }

    pub(super) fn refuse_secret(&mut self, text: &str, secret: &str) {
        let instead =
            if crate::RelPath::new(secret).is_some_and(|path| self.policy.secrets().is_dotenv(&path)) {
                "Programs that load it get a stand-in, and copying its example to it makes you a private one."
            } else {
                "Work from an example file, or from the code that uses it."
            };
        let reason =
            format!("{} is a secret, which no command may read or write. {instead}", shortened(secret));
        self.forbid("secret", text, reason, Next::Rephrase);
    }
}
