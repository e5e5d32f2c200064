//! One command and its arguments: the rules that match it, and what it starts in turn.

use std::rc::Rc;

use super::decide::{Ground, Wanted};
use super::effects::DELETE;
use super::spelling::{Likeness, is_well_known};
use super::walk::{Judge, input};
use super::{steps, tool};
use crate::layers::Layer;
use crate::programs::{self, Call, Launch, Steers};
use crate::rules::Rule;
use crate::shell::Parsed;
use crate::shell::arg::Arg;
use crate::shell::syntax::Command;
use crate::{Decision, Runs, Writes};

/// How a command is reached from the text.
#[derive(Clone, Copy)]
pub(super) struct Reach<'c> {
    pub command: &'c Command,
    pub feeder: Option<&'c Command>,
    /// No wrapper stands before it, so its name may be a function's.
    pub is_direct: bool,
    /// Any wrappers before it would start another program in its place just as well.
    pub is_plain: bool,
}

/// What the rules and the grant say about one command.
pub(super) struct Standing<'a> {
    /// The rules that forbid or reserve it, with their indexes.
    pub restricted_by: Vec<(usize, &'a Rule)>,
    pub allowed_by: Option<&'a Rule>,
    /// The permits that match it.
    pub permits: Vec<usize>,
}

impl<'a> Judge<'a> {
    pub(super) fn invoke(&mut self, args: &[Arg], reach: Reach) -> Parsed<()> {
        let standing = self.standing(args)?;
        if self.is_restricted(args, &standing) {
            return Ok(());
        }
        let name = &args[0];
        if reach.is_direct && name.is_known() && self.scope.functions.contains(&name.text) {
            self.edits += 1;
            self.allow(Ground::Function);
            return Ok(());
        }
        let site = self.simple_site(args, reach);
        let outer = self.scope.wrapping.clone();
        self.scope.wrapping.permits.extend(&standing.permits);
        let call = Call::new(args);
        match call.launch() {
            Some(launch) => self.wrapper(&call, launch, &standing, reach)?,
            None => self.leaf(&call, &standing, reach)?,
        }
        self.scope.wrapping = outer;
        site.into_iter().for_each(|site| self.sites[site].edits = self.edits);
        Ok(())
    }

    fn standing(&mut self, args: &[Arg]) -> Parsed<Standing<'a>> {
        let rules = self.policy.rules();
        let (mut found, mut permits) = (Vec::new(), Vec::new());
        let size = args.iter().map(|arg| 2 + arg.text.len() / 8).sum::<usize>();
        let as_written: Vec<_> = args.iter().map(|arg| &arg.text[..]).collect();
        let spellings = self.spellings(args);
        let own_words = spellings[0].words();
        for spelling in &spellings {
            self.budget.spend(size)?;
            let words = spelling.words();
            // `except` can say that `./pi` is not the agent of that name.
            let is_excepted = |rule: &Rule| {
                spelling.likeness == Likeness::Namesake
                    && rule.except.iter().any(|except| except.matches(&own_words))
            };
            let counts = |rule: &Rule| {
                (rule.text.decision != Decision::Allow || spelling.likeness > Likeness::Guessed)
                    && !is_excepted(rule)
            };
            found.extend(
                rules.matching(&words).filter(|&at| counts(&rules.all[at])).map(|at| (at, spelling.likeness)),
            );
            if spelling.likeness == Likeness::Same {
                let tool = tool::canonical(&words);
                permits.extend((0..self.permits.len()).filter(|&at| {
                    let permit = &self.permits[at];
                    (permit.matches(&words) || permit.matches(&as_written) || permit.matches_tool(&tool))
                        && permit.accepts(&self.scope.variables)
                }));
            }
        }
        found.retain(|&(at, likeness)| {
            let counts = rules.all[at].text.decision != Decision::Allow || likeness == Likeness::Same;
            self.matched.iter_mut().filter(|_| counts).for_each(|matched| matched.push(at));
            rules.all[at].applies_to(&self.authority.role)
        });
        let overridden: Vec<_> = found.iter().flat_map(|&(at, _)| &rules.all[at].text.overrides).collect();
        let live = found.iter().map(|&(at, likeness)| (at, &rules.all[at], likeness));
        let live = live.filter(|(_, rule, _)| !rule.disabled && !overridden.contains(&&rule.text.id));
        let watching = live.clone().filter(|(_, rule, _)| rule.text.decision == Decision::Warn);
        self.warned.extend(watching.map(|(at, ..)| at));
        let restricting = live.clone().filter(|(_, rule, _)| rule.text.decision > Decision::Allow);
        let allowing = live.filter(|(_, rule, likeness)| {
            rule.text.decision == Decision::Allow && *likeness == Likeness::Same
        });
        Ok(Standing {
            restricted_by: restricting.map(|(at, rule, _)| (at, rule)).collect(),
            allowed_by: allowing
                .map(|(_, rule, _)| rule)
                .min_by_key(|rule| (rule.origin.layer == Layer::BuiltIn, rule.text.edits)),
            permits,
        })
    }

    /// Refuses the command if a rule forbids it, or reserves it and the grant does not name it. The grant
    /// must meet every such rule, or a broad one would stand in for a narrow one.
    fn is_restricted(&mut self, args: &[Arg], standing: &Standing<'a>) -> bool {
        let is_liftable = |rule: &Rule| {
            rule.text.decision == Decision::Authorize
                && (!rule.text.edits || self.role.writes == Writes::Surface)
        };
        let is_named = |at: usize| {
            let mut permits = standing.permits.iter().chain(&self.scope.wrapping.permits);
            permits.any(|&permit| self.permits[permit].names(self.policy, at))
        };
        let is_met = |at: usize, rule: &Rule| is_liftable(rule) && is_named(at) || self.is_waived(rule, args);
        let unmet = standing.restricted_by.iter().filter(|&&(at, rule)| !is_met(at, rule));
        // Of two that are as strict, the later layer's has the more specific reason.
        let strictest = unmet.max_by_key(|&&(at, rule)| (rule.text.decision, !is_liftable(rule), at));
        let Some(&(_, rule)) = strictest else { return false };
        let is_liftable = is_liftable(rule);
        self.refuse_by_rule(rule, args, is_liftable);
        true
    }

    /// What lets the command itself run, if anything does.
    fn ground(&self, call: &Call, standing: &Standing<'a>) -> Option<Ground<'a>> {
        let wrapping = &self.scope.wrapping;
        let by_rule = standing.allowed_by.filter(|rule| {
            let is_builtin = rule.origin.layer == Layer::BuiltIn;
            wrapping.runner.is_none()
                && !(rule.text.edits && self.role.writes == Writes::Never && !self.only_writes_scratch(call))
                && !self
                    .is_steered(&call.args[0], if is_builtin { Steers::Everything } else { Steers::Tools })
                && !(is_builtin && (call.executes() || !call.args[0].is_known()))
        });
        // The rule would have refused the command by now, had the grant not waived it.
        let deletes = standing.restricted_by.iter().any(|(_, rule)| rule.text.id == DELETE)
            && wrapping.runner.is_none()
            && is_well_known(&call.args[0])
            && !self.is_steered(&call.args[0], Steers::Everything)
            && self.role.runs < Runs::Anything;
        deletes.then_some(Ground::Deletion).or(by_rule.map(Ground::Rule)).or_else(|| self.ground_in_grant())
    }

    pub(super) fn ground_in_grant(&self) -> Option<Ground<'a>> {
        let wrapping = &self.scope.wrapping;
        let by_permit = wrapping.permits.first().map(|&at| Ground::Permit(self.permits[at].source));
        by_permit.or(wrapping.settled).or((self.role.runs >= Runs::Probes).then_some(Ground::Probe))
    }

    /// Whether a variable that reaches as far as `least` could change what `name` does.
    fn is_steered(&self, name: &Arg, least: Steers) -> bool {
        self.scope.variables.iter().any(|variable| variable.steers >= least)
            && !programs::is_builtin(&name.text)
    }

    /// Allows or refuses the command itself.
    fn decide(&mut self, call: &Call, standing: &Standing<'a>) -> Option<Ground<'a>> {
        let ground = self.ground(call, standing);
        let only_reads = matches!(ground, Some(Ground::Rule(rule)) if rule.origin.layer == Layer::BuiltIn && !rule.text.edits);
        self.edits += usize::from(!only_reads && !self.only_writes_scratch(call));
        match ground {
            Some(ground) => self.allow(ground),
            None => self.refuse_ungranted(call, standing),
        }
        ground
    }

    fn leaf(&mut self, call: &Call, standing: &Standing<'a>, reach: Reach) -> Parsed<()> {
        let args = call.args;
        self.decide(call, standing);
        self.is_altered |= matches!(&args[0].text[..], "alias" | "enable" | "hash") && args.len() > 1;
        // Unless it is told to, Bash expands no alias in a script.
        if args[0].text == "alias"
            && ["expand_aliases", "posix"].iter().any(|word| self.source.contains(word))
        {
            for (_, value) in args[1..].iter().filter_map(programs::assignment) {
                self.in_subshell(|judge| judge.inner_script(&value))?;
            }
        } else if programs::is_builtin(&args[0].text) {
            self.follow_builtin(args)?;
        }
        let reach = Reach { is_direct: false, is_plain: false, ..reach };
        for command in
            call.execs.iter().map(|range| &args[range.clone()]).filter(|command| !command.is_empty())
        {
            self.nested(|judge| judge.in_subshell(|judge| judge.invoke(command, reach)))?;
        }
        Ok(())
    }

    fn wrapper(&mut self, call: &Call, launch: Launch, standing: &Standing<'a>, reach: Reach) -> Parsed<()> {
        let (name, program) = (&call.args[0], call.program);
        let is_itself = is_well_known(name) && !self.is_steered(name, Steers::Everything) && !call.executes();
        let is_runner = matches!(launch, Launch::Run(_)) || !call.only_wraps();
        if is_runner && is_itself && call.is_bare() && self.ground(call, standing).is_none() {
            let wanted = Rc::new(self.wanted(call.args));
            self.scope.wrapping.runner.get_or_insert(wanted);
        } else if is_runner || !is_itself {
            // Even after a refusal, what it starts may deserve a stricter one.
            self.scope.wrapping.settled = self.decide(call, standing).or(Some(Ground::Probe));
        }
        let is_activation = standing.allowed_by.is_some_and(|rule| rule.origin.layer == Layer::BuiltIn);
        let sourced = steps::effects(call.args).pop();
        let is_own = sourced
            .as_ref()
            .is_some_and(|entry| self.checks.iter().any(|check| check.allowed.contains(entry)));
        self.is_altered |= program.in_shell && is_runner && !is_activation && !is_own;
        if let Some(entry) = sourced {
            let script = call.args.get(1).filter(|_| is_activation).and_then(|script| self.resolve(script));
            self.note_setup(entry, script);
        }
        self.repeats |= name.text == "trap";
        let outer = self.scope.clone();
        if !program.in_shell {
            self.scope.functions = Rc::default();
        }
        for (name, value) in call.assignments.iter().filter_map(|&at| programs::assignment(&call.args[at])) {
            self.assign(name, &value, true)?;
        }
        let is_plain = reach.is_plain
            && !is_runner
            && is_itself
            && (program.plain || (program.assigns && call.is_bare()));
        let inner = Reach { is_direct: false, is_plain, ..reach };
        match launch {
            Launch::Command(args) | Launch::Run(args) => self.nested(|judge| judge.invoke(&args, inner))?,
            Launch::Script(script) => self.inner_script(&script)?,
            Launch::Foreign(script) => self.unclear_script(&script)?,
            Launch::Stdin => match input(reach.command, reach.feeder) {
                Some(script) => self.inner_script(&script)?,
                None => self.unknown_code(&Wanted::shown(call.args)),
            },
        }
        if !program.in_shell {
            self.scope = outer;
        } else if name.text == "trap" {
            (self.scope.cwd, self.scope.functions) = (outer.cwd, outer.functions);
        }
        Ok(())
    }

    fn inner_script(&mut self, script: &Arg) -> Parsed<()> {
        if script.is_known() {
            return self.nested(|judge| judge.script(&script.text));
        }
        self.unclear_script(script)
    }

    /// It could run any command. Those that the text does show are still held to the rules.
    fn unclear_script(&mut self, script: &Arg) -> Parsed<()> {
        self.unknown_code(&script.text);
        let text = script.filled("${_}");
        match crate::shell::parse(&text.into(), &mut self.budget) {
            Ok(list) => self.nested(|judge| judge.list(&list, false)),
            Err(crate::shell::ParseError::Syntax { .. }) => Ok(()),
            Err(limit) => Err(limit),
        }
    }
}
