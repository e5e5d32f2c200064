//! The walk over a script's tree, down to each simple command.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use super::checks::{Check, Site};
use super::decide::{BUILT_IN, Ground};
use super::invoke::Reach;
use super::permit::Permit;
use super::scope::{Scope, Variable};
use super::{Install, Judged, Place, Refusal};
use crate::shell::arg::{self, Arg};
use crate::shell::escapes::unescape;
use crate::shell::syntax::{Command, Form, Join, List, Pipeline, Redirect, Target, Word};
use crate::shell::{self, Budget, Parsed};
use crate::{Authority, Decision, Policy, RelPath, Role, Surface, Writes};

/// The most of one command's text that a judgement repeats.
const MAX_SHOWN_BYTES: usize = 4096;

pub(super) struct Judge<'a> {
    pub policy: &'a Policy,
    pub authority: &'a Authority,
    pub role: &'a Role,
    pub place: &'a Place<'a>,
    pub source: &'a Rc<str>,
    pub permits: &'a [Permit],
    pub checks: &'a [Check],
    pub budget: Budget,
    pub scope: Scope<'a>,
    pub commands: Vec<Judged>,
    /// The entry of `commands` that is being decided.
    pub current: usize,
    pub refusal: Option<(Decision, Refusal)>,
    pub sites: Vec<Site>,
    pub made_dotenvs: Vec<RelPath>,
    pub installs: Vec<Install>,
    /// The grant's globs, compiled only for a text that deletes.
    pub deletions: OnceCell<Surface>,
    pub surface: OnceCell<Surface>,
    /// The indexes of the `warn` rules that matched.
    pub warned: BTreeSet<usize>,
    /// Every rule that matched, if the caller wants them.
    pub matched: Option<Vec<usize>>,
    /// How many commands so far could have edited.
    pub edits: usize,
    /// How often the environment has been changed.
    pub setups: usize,
    /// Every steering variable that outlasts a command.
    pub steering: Vec<Variable>,
    /// Every function that may be defined.
    pub defined: HashSet<String>,
    /// The text has a loop, a function or a trap.
    pub repeats: bool,
    pub has_background: bool,
    /// A child shell might not see the same variables.
    pub has_own_variables: bool,
    /// Code that the text does not show has run in the shell itself.
    pub is_altered: bool,
}

impl<'a> Judge<'a> {
    pub fn new(
        policy: &'a Policy,
        authority: &'a Authority,
        role: &'a Role,
        place: &'a Place<'a>,
        source: &'a Rc<str>,
    ) -> Self {
        Self {
            policy,
            authority,
            role,
            place,
            source,
            permits: &[],
            checks: &[],
            budget: Budget::new(source.len(), policy.settings().limits.nesting),
            scope: Scope { cwd: Some(place.cwd.into()), ..Scope::default() },
            commands: Vec::new(),
            current: 0,
            refusal: None,
            sites: Vec::new(),
            made_dotenvs: Vec::new(),
            installs: Vec::new(),
            deletions: OnceCell::new(),
            surface: OnceCell::new(),
            warned: BTreeSet::new(),
            matched: None,
            edits: 0,
            setups: 0,
            steering: Vec::new(),
            defined: HashSet::new(),
            repeats: false,
            has_background: false,
            has_own_variables: false,
            is_altered: false,
        }
    }

    pub fn with_grant(self, permits: &'a [Permit], checks: &'a [Check]) -> Self {
        Self { permits, checks, ..self }
    }

    /// Judges shell text that a command runs, such as that of `bash -c`.
    pub fn script(&mut self, text: &str) -> Parsed<()> {
        let list = shell::parse(&text.into(), &mut self.budget)?;
        self.list(&list, false)
    }

    pub fn nested(&mut self, judge: impl FnOnce(&mut Self) -> Parsed<()>) -> Parsed<()> {
        self.budget.descend()?;
        judge(self)?;
        self.budget.ascend();
        Ok(())
    }

    pub fn in_subshell(&mut self, judge: impl FnOnce(&mut Self) -> Parsed<()>) -> Parsed<()> {
        let outer = self.scope.clone();
        judge(self)?;
        self.scope = outer;
        Ok(())
    }

    /// A list is `closed` if its shell ends with it.
    pub fn list(&mut self, list: &List, closed: bool) -> Parsed<()> {
        let mut defined_up_to = 0;
        let mut open_site = None;
        for (at, pipeline) in list.iter().enumerate() {
            // Functions that are defined one after another may call each other.
            while let Some(name) = definition(list, defined_up_to.max(at)) {
                self.define(name);
                defined_up_to = defined_up_to.max(at) + 1;
            }
            open_site = open_site.or_else(|| self.compound_site(list, at, closed));
            let is_conditional = at > 0 && matches!(list[at - 1].then, Join::And | Join::Or);
            let functions = is_conditional.then(|| self.scope.functions.clone());
            self.pipeline(pipeline)?;
            functions.into_iter().for_each(|before| self.keep_only_functions(&before));
            if let Some((site, _)) = open_site.take_if(|(_, last)| *last == at) {
                self.sites[site].edits = self.edits;
            }
        }
        Ok(())
    }

    /// Forgets the functions that were defined on a path that may not be taken.
    fn keep_only_functions(&mut self, before: &Rc<Vec<String>>) {
        if !self.scope.functions.starts_with(before) {
            self.scope.functions = Rc::default();
        } else if self.scope.functions.len() > before.len() {
            self.scope.functions = before.clone();
        }
    }

    fn pipeline(&mut self, pipeline: &Pipeline) -> Parsed<()> {
        self.has_background |= pipeline.then == Join::Background;
        if let ([command], false) = (&pipeline.stages[..], pipeline.then == Join::Background) {
            return self.command(command, None);
        }
        for (at, command) in pipeline.stages.iter().enumerate() {
            let feeder = at.checked_sub(1).map(|before| &pipeline.stages[before]);
            self.in_subshell(|judge| judge.command(command, feeder))?;
        }
        Ok(())
    }

    /// `feeder` is the command that is piped into it.
    fn command(&mut self, command: &Command, feeder: Option<&Command>) -> Parsed<()> {
        let is_listed = command.form == Form::Simple
            || command
                .redirects
                .iter()
                .any(|redirect| matches!(redirect.target, Target::Read(_) | Target::Write(_)));
        let entry = is_listed.then(|| self.new_entry(command));
        for list in command.expanded_words().flat_map(Word::lists) {
            self.nested(|judge| judge.in_subshell(|judge| judge.list(list, true)))?;
        }
        if let Some(hidden) = command.expanded_words().find(|word| hides_a_command(command, word)) {
            self.current = entry.unwrap_or_else(|| self.new_entry(command));
            self.unknown_code(hidden.span.text());
        }
        if let Some(entry) = entry {
            self.current = entry;
            self.note_made_dotenv(command);
            command.redirects.iter().for_each(|redirect| self.redirect(redirect));
        }
        match &command.form {
            Form::Simple => self.simple(command, feeder),
            Form::Subshell => self.in_subshell(|judge| judge.bodies(command)),
            Form::Group => self.bodies(command),
            Form::Test => {
                self.has_own_variables |= command.span.text().starts_with("((");
                Ok(())
            }
            Form::Branch | Form::Loop | Form::Function(_) => self.uncertain_bodies(command),
        }
    }

    fn new_entry(&mut self, command: &Command) -> usize {
        let start = match (&command.form, command.redirects.first()) {
            (Form::Simple, _) | (_, None) => command.span.range.start,
            (_, Some(redirect)) => redirect.span.range.start,
        };
        let text = &command.span.source[start..command.span.range.end];
        let text = text[..text.floor_char_boundary(MAX_SHOWN_BYTES)].to_owned();
        self.commands.push(Judged {
            text,
            decision: Decision::Allow,
            rule: "shell".into(),
            origin: BUILT_IN.into(),
        });
        self.commands.len() - 1
    }

    fn bodies(&mut self, command: &Command) -> Parsed<()> {
        let closed = command.form == Form::Subshell;
        command.bodies.iter().try_for_each(|body| self.nested(|judge| judge.list(body, closed)))
    }

    /// Bodies that may run never, or often.
    fn uncertain_bodies(&mut self, command: &Command) -> Parsed<()> {
        let before = self.scope.clone();
        self.scope.repeats |= command.form != Form::Branch;
        self.repeats |= self.scope.repeats;
        self.assignments(command, false)?;
        for body in &command.bodies {
            self.nested(|judge| judge.list(body, false))?;
            self.keep_only_functions(&before.functions);
        }
        self.scope.repeats = before.repeats;
        if let Form::Function(name) = &command.form {
            self.defined.insert(name.clone());
            self.scope.cwd = before.cwd;
        }
        Ok(())
    }

    fn assignments(&mut self, command: &Command, is_prefix: bool) -> Parsed<()> {
        command
            .assignments
            .iter()
            .try_for_each(|each| self.assign(&each.name, &Arg::of(&each.value), is_prefix))
    }

    fn simple(&mut self, command: &Command, feeder: Option<&Command>) -> Parsed<()> {
        let args = arg::expand(&command.words, &mut self.budget)?;
        if args.is_empty() {
            return self.assignments(command, false);
        }
        self.named_secrets(&args)?;
        let before = self.scope.variables.clone();
        let lasting = self.scope.setup.len();
        self.assignments(command, true)?;
        let prefixes = lasting..self.scope.setup.len();
        self.invoke(&args, Reach { command, feeder, is_direct: true, is_plain: true })?;
        if !prefixes.is_empty() {
            Rc::make_mut(&mut self.scope.setup).drain(prefixes);
        }
        if !Rc::ptr_eq(&before, &self.scope.variables) {
            Rc::make_mut(&mut self.scope.variables).retain(|each| !each.is_prefix || before.contains(each));
        }
        Ok(())
    }

    fn redirect(&mut self, redirect: &Redirect) {
        let (Target::Read(word) | Target::Write(word)) = &redirect.target else { return };
        let target = Arg::of(word);
        if let Some(secret) = self.secret_named_by(&target, true) {
            return self.refuse_secret(redirect.span.text(), &secret);
        }
        let path = self.resolve(&target);
        let is_scratch = match &path {
            Some(path) => self.is_scratch(path),
            None => [">(", "${TMPDIR"].iter().any(|start| target.text.starts_with(start)),
        };
        if matches!(redirect.target, Target::Write(_)) && !is_scratch {
            self.edits += 1;
            let in_workspace =
                path.is_some_and(|path| RelPath::within(self.place.workspace, &path).is_some());
            if in_workspace && self.role.writes == Writes::Never {
                self.refuse_editing(redirect.span.text());
            }
        }
    }

    pub fn allow(&mut self, ground: Ground) {
        let entry = &mut self.commands[self.current];
        if entry.decision == Decision::Allow {
            (entry.rule, entry.origin) = ground.cited();
        }
    }
}

/// The function that `list[at]` is certain to define.
fn definition(list: &List, at: usize) -> Option<&str> {
    let is_certain =
        (at == 0 || list.get(at - 1)?.then == Join::Next) && list.get(at)?.then != Join::Background;
    match &list.get(at)?.stages[..] {
        [Command { form: Form::Function(name), .. }] if is_certain => Some(name),
        _ => None,
    }
}

/// Bash evaluates some data again: `${x@P}`, and a subscript in a value that arithmetic reads.
fn hides_a_command(command: &Command, word: &Word) -> bool {
    use crate::shell::syntax::Part;
    let is_evaluated = || {
        let evaluators = ["let", "declare", "local", "typeset", "export", "read", "unset", "test", "["];
        command.name().is_none_or(|name| evaluators.contains(&&name[..]))
    };
    word.parts.iter().any(|part| match part {
        Part::Expansion { span, .. } => span.text().starts_with("${") && span.text().ends_with("@P}"),
        Part::Text { text, .. } => {
            let name = text.split_once("[$(").or_else(|| text.split_once("[`")).map(|(before, _)| before);
            name.is_some_and(|name| !name.is_empty() && !name.contains(char::is_whitespace)) && is_evaluated()
        }
    })
}

/// The text on a command's standard input, if the script shows it.
pub(super) fn input(command: &Command, feeder: Option<&Command>) -> Option<Arg> {
    if let Some(redirect) = command.redirects.iter().rfind(|redirect| redirect.stdin) {
        let is_text = matches!(redirect.target, Target::Heredoc(_) | Target::HereString(_));
        return redirect.word().filter(|_| is_text).map(Arg::of);
    }
    let feeder = feeder?;
    let args: Vec<_> = feeder.words.iter().skip(1).map(Arg::of).collect();
    let unescaped = |arg: Arg| if arg.is_known() { Arg::literal(unescape(&arg.text)) } else { arg };
    match (&feeder.name()?[..], &args[..]) {
        ("cat", []) => input(feeder, None),
        ("echo", [option, rest @ ..]) if matches!(&option.text[..], "-e" | "-ne" | "-en") => {
            Some(unescaped(Arg::joined(rest)))
        }
        ("echo", [option, rest @ ..]) if option.text == "-n" => Some(Arg::joined(rest)),
        ("echo", _) => Some(Arg::joined(&args)),
        ("printf", [format]) if !format.text.contains('%') => Some(unescaped(format.clone())),
        ("printf", [format, lines @ ..])
            if format.text == "%s\\n" || (format.text == "%s" && lines.len() == 1) =>
        {
            let lines: Vec<_> = lines.iter().flat_map(|line| [line.clone(), Arg::literal("\n")]).collect();
            Some(Arg::joined(&lines))
        }
        _ => None,
    }
}
