//! Finds the grant's checks in a text, so that each one's own exit code can be recorded.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::CheckSite;
use super::invoke::Reach;
use super::steps::{cd_target, effects_of, is_inherited, is_setup, only_command, steps_of};
use super::walk::Judge;
use crate::programs::{self, Use};
use crate::shell::arg::{self, Arg};
use crate::shell::syntax::{Command, Form, Join, List, Pipeline, Redirect, Target, Word, each_command};
use crate::shell::{self, Budget, MAX_NESTING};
use crate::{Authority, RelPath};

/// Commands that do the same in any folder, as long as they name no file.
const QUIET: [&str; 12] =
    ["echo", "printf", "true", "false", "exit", "head", "tail", "grep", "cat", "tee", "wc", "sort"];

/// One form in which a text can hold one step of a check.
pub(super) struct Check {
    step: String,
    /// Where its leading `cd` goes. The rest is the step in that folder, however the text gets there.
    folder: Option<PathBuf>,
    /// The set-up that must be in effect before `list`.
    required: Vec<String>,
    /// All the set-up that the step spells, which alone may be in effect.
    pub allowed: Vec<String>,
    list: List,
    /// Its arguments, if it is one simple command.
    args: Option<Vec<Arg>>,
}

pub(super) struct Site {
    found: CheckSite,
    /// How many commands could have edited by the time it ends.
    pub edits: usize,
    /// The same when it starts.
    edits_before: usize,
    repeats: bool,
    /// How often the environment had been changed when it starts.
    setups_before: usize,
}

pub(super) fn of_grant(authority: &Authority) -> Vec<Check> {
    let mut forms = Vec::new();
    for check in &authority.checks {
        for step in steps_of(check) {
            // With its set-up, which then runs in the same child shell; and after set-up that the text has done.
            let whole = Check::new(&step, |at, command| at == 0 && cd_target(command).is_some());
            let bare = Check::new(&step, |_, command| is_inherited(command));
            forms.extend((bare.list.len() == 1 && whole.list.len() > 1).then_some(bare));
            forms.push(whole);
        }
    }
    forms
}

impl Check {
    /// Takes the leading commands for which `is_done_before` holds out of the step.
    fn new(step: &str, is_done_before: impl Fn(usize, &Command) -> bool) -> Self {
        let mut list = shell::parse_alone(step).unwrap_or_default();
        let (mut folder, mut required, mut allowed) = (None::<PathBuf>, Vec::new(), Vec::new());
        each_command(&list, &mut |command| allowed.extend(effects_of(command)));
        let chained = list.iter().take_while(|pipeline| pipeline.then == Join::And).map_while(only_command);
        let mut leading = 0;
        for command in chained {
            if !is_done_before(leading, command) {
                break;
            }
            cd_target(command).into_iter().for_each(|target| folder.get_or_insert_default().push(target));
            required.extend(effects_of(command));
            leading += 1;
        }
        list.drain(..leading);
        let alone = if let [only] = &list[..] { only_command(only) } else { None };
        let alone = alone.filter(|command| {
            command.form == Form::Simple && command.redirects.iter().all(Redirect::merges_stderr)
        });
        let args = alone
            .and_then(|command| arg::expand(&command.words, &mut Budget::new(step.len(), MAX_NESTING)).ok());
        let args = args.filter(|args| !args.is_empty());
        Self { step: step.into(), folder, required, allowed, list, args }
    }
}

fn is_quiet(command: &Command) -> bool {
    let args: Vec<_> = command.words.iter().map(Arg::of).collect();
    let names_no_file = |arg: &Arg| arg.text.starts_with(['-', '+', '/']) || arg.text.parse::<u64>().is_ok();
    command.name().is_some_and(|name| QUIET.contains(&&name[..]))
        && command.redirects.iter().all(|redirect| matches!(redirect.target, Target::Descriptor(_)))
        && args.iter().all(|arg| arg.is_known() || !arg.text.replace("$?", "").contains(['$', '`', '(']))
        && args
            .iter()
            .zip(programs::uses(&args))
            .skip(1)
            .all(|(arg, usage)| usage == Use::Data || names_no_file(arg))
}

fn same_word(a: &Word, b: &Word) -> bool {
    a.is_literal() == b.is_literal() && a.text() == b.text()
}

/// Whether `command` is the check's, or `None`; and if so, whether it adds no arguments.
fn compare(check: &Command, command: &Command, may_add: bool) -> Option<bool> {
    if check.form != Form::Simple || command.form != Form::Simple {
        return (check.span.text() == command.span.text() && !check.span.text().contains("<<"))
            .then_some(true);
    }
    let redirects = |command: &Command| {
        command.redirects.iter().map(|each| each.span.text().replace(' ', "")).collect::<Vec<_>>()
    };
    let (ours, theirs) = (redirects(check), redirects(command));
    let exact = check.words.len() == command.words.len();
    let is_same = check.words.len() <= command.words.len()
        && check.words.iter().zip(&command.words).all(|(a, b)| same_word(a, b))
        && check.assignments.len() == command.assignments.len()
        && check
            .assignments
            .iter()
            .zip(&command.assignments)
            .all(|(a, b)| a.name == b.name && same_word(&a.value, &b.value))
        && if may_add { theirs.starts_with(&ours) } else { exact && ours == theirs }
        && !command.redirects.iter().any(|redirect| matches!(redirect.target, Target::Heredoc(_)));
    is_same.then_some(exact)
}

/// Whether `list[at..]` starts with the check, in a way that lets a child shell run it; and if exactly.
fn compare_list(check: &List, list: &List, at: usize, closed: bool) -> Option<bool> {
    let (last, earlier) = check.split_last()?;
    let (found, after) = list[at..].split_at_checked(check.len())?;
    let mut exact = true;
    for (index, (ours, theirs)) in check.iter().zip(found).enumerate() {
        let is_last = index == earlier.len();
        let is_alike = ours.negated == theirs.negated
            && if is_last { theirs.then != Join::Background } else { ours.then == theirs.then }
            && (ours.stages.len() == theirs.stages.len()
                || (is_last && ours.stages.len() < theirs.stages.len()));
        is_alike.then_some(())?;
        for (stage, (a, b)) in ours.stages.iter().zip(&theirs.stages).enumerate() {
            exact &= compare(a, b, is_last && stage + 1 == ours.stages.len())?;
        }
    }
    let binds_alike = match at.checked_sub(1).map(|before| list[before].then) {
        Some(Join::And) => earlier.iter().all(|pipeline| pipeline.then == Join::And),
        Some(Join::Or) => earlier.is_empty(),
        _ => true,
    };
    // A filter after the check would take in the output of its earlier commands too.
    let filters = &found[earlier.len()].stages[last.stages.len()..];
    let pipes_alike =
        filters.is_empty() || earlier.iter().flat_map(|pipeline| &pipeline.stages).all(is_setup);
    // What the check does to its shell is lost with the child, so nothing after it may depend on that.
    let sets_up = check
        .iter()
        .flat_map(|pipeline| &pipeline.stages)
        .any(|command| is_setup(command) || command.form == Form::Group);
    let mut later = filters.iter().chain(after.iter().flat_map(|pipeline| &pipeline.stages));
    (binds_alike && pipes_alike && (!sets_up || (closed && later.all(is_quiet)))).then_some(exact)
}

impl Judge<'_> {
    /// Records the check that `args` run, if any, and gives the site's index.
    pub(super) fn simple_site(&mut self, args: &[Arg], reach: Reach) -> Option<usize> {
        if self.checks.is_empty() || !reach.is_plain || self.defined.contains(&args[0].text) {
            return None;
        }
        let end = reach.command.words.last()?.span.range.end;
        let span = args[0].span.as_ref()?.within(self.source)?.start..end;
        let has_heredoc = |redirect: &Redirect| {
            matches!(redirect.target, Target::Heredoc(_)) && span.contains(&redirect.span.range.start)
        };
        if reach.command.redirects.iter().any(has_heredoc) {
            return None;
        }
        if let Some(check) = self.check_in_a_shell(args) {
            let exact = self.start_of(Path::new(".")).is_some()
                && self.scope.setup.iter().all(|each| each.activation.is_some());
            return self.record((&self.authority.checks[check], None), span, exact, true);
        }
        let candidates = self.checks.iter().enumerate().filter_map(|(index, check)| {
            let ours = check.args.as_ref().filter(|ours| ours.len() <= args.len())?;
            let same_name = programs::program_name(&ours[0].text) == programs::program_name(&args[0].text);
            let same = |(a, b): (&Arg, &Arg)| a.text == b.text && a.is_known() == b.is_known();
            let has_variables = check.list[0].stages[0].assignments.iter().all(|each| {
                let last = self.scope.variables.iter().rfind(|variable| variable.name == each.name);
                last.is_some_and(|variable| variable.value == each.value.text())
            });
            (same_name && has_variables && ours.iter().zip(args).skip(1).all(same)).then_some(())?;
            Some((
                self.stands_alike(check)? && ours.len() == args.len(),
                (ours.len(), check.required.len()),
                index,
            ))
        });
        let (exact, _, index) =
            candidates.max_by_key(|&(exact, size, index)| (exact, size, std::cmp::Reverse(index)))?;
        let check = &self.checks[index];
        self.record((&check.step, check.folder.as_deref()), span, exact, args.iter().all(Arg::is_known))
    }

    /// The check whose whole text `args` hand to `bash -c`.
    fn check_in_a_shell(&self, args: &[Arg]) -> Option<usize> {
        let [shell, option, script] = args else { return None };
        let is_plain =
            matches!(&programs::program_name(&shell.text)[..], "bash" | "sh") && option.text == "-c";
        let is_it = |check: &String| is_plain && script.is_known() && check.trim() == script.text.trim();
        self.authority.checks.iter().position(is_it)
    }

    /// The place from which `folder` leads to where the shell is: the workspace's top, or else the caller's folder.
    fn start_of(&self, folder: &Path) -> Option<RelPath> {
        let folded = |path: &Path| RelPath::within(Path::new("/"), path);
        let cwd = folded(self.scope.cwd.as_deref()?)?;
        let mut bases = [self.place.workspace, self.place.cwd].into_iter();
        RelPath::within(
            self.place.workspace,
            bases.find(|base| folded(&base.join(folder)).as_ref() == Some(&cwd))?,
        )
    }

    /// Records the check of several commands that starts at `list[at]`. Gives the site's index, and
    /// that of its last pipeline.
    pub(super) fn compound_site(&mut self, list: &List, at: usize, closed: bool) -> Option<(usize, usize)> {
        let start = list[at].stages.first()?.span.within(self.source)?.start;
        let compound = self.checks.iter().enumerate().filter(|(_, check)| check.args.is_none());
        let candidates = compound.filter_map(|(index, check)| {
            let exact = compare_list(&check.list, list, at, closed)?;
            Some((self.stands_alike(check)? && exact, check.list.len(), index))
        });
        let (exact, length, check) =
            candidates.max().filter(|_| !list[at].negated && self.defined.is_empty())?;
        let check = &self.checks[check];
        let stages = check.list[length - 1].stages.len();
        let span = start..list[at + length - 1].stages[..stages].last()?.span.range.end;
        let is_literal = !self.source[span.clone()].contains(['$', '`']);
        Some((self.record((&check.step, check.folder.as_deref()), span, exact, is_literal)?, at + length - 1))
    }

    /// Whether the folder and the variables are the check's. `None` if it names another folder.
    fn stands_alike(&self, check: &Check) -> Option<bool> {
        let in_folder = self.start_of(&check.folder.clone().unwrap_or_default()).is_some();
        let setup = &self.scope.setup;
        let is_prepared = check.required.iter().all(|entry| setup.iter().any(|each| each.entry == *entry))
            && setup.iter().all(|each| each.activation.is_some() || check.allowed.contains(&each.entry));
        (in_folder || check.folder.is_none()).then_some(in_folder && is_prepared)
    }

    fn record(
        &mut self,
        (step, folder): (&str, Option<&Path>),
        span: Range<usize>,
        exact: bool,
        is_literal: bool,
    ) -> Option<usize> {
        let overlaps = |site: &Site| site.found.span.start < span.end && span.start < site.found.span.end;
        // The child shell would not see this shell's own variables.
        let expands_alike = is_literal || !(self.has_own_variables || self.scope.repeats);
        if !expands_alike || self.sites.len() >= MAX_SITES || self.sites.iter().any(overlaps) {
            return None;
        }
        let start = self.start_of(folder.unwrap_or(Path::new(""))).unwrap_or_default();
        let scripts = self.scope.setup.iter().filter_map(|each| each.activation.as_ref());
        let activations = scripts.map(|script| crate::encode(script.as_os_str())).collect();
        let found = CheckSite { step: step.into(), start, activations, span, exact, after_edits: false };
        self.sites.push(Site {
            found,
            edits: self.edits,
            edits_before: self.edits,
            repeats: self.scope.repeats,
            setups_before: self.setups,
        });
        Some(self.sites.len() - 1)
    }

    pub(super) fn only_checks_edit(&self) -> bool {
        self.sites.iter().map(|site| site.edits - site.edits_before).sum::<usize>() == self.edits
    }

    pub(super) fn finished_sites(&self) -> Vec<CheckSite> {
        let is_intact = !self.is_altered && self.defined.is_empty();
        let sites = self.sites.iter().map(|site| CheckSite {
            exact: site.found.exact && is_intact && !(site.repeats && site.setups_before < self.setups),
            // In a loop, or beside a background job, an earlier command may edit later.
            after_edits: site.edits == self.edits
                && (self.edits <= 1 || !(site.repeats || self.has_background)),
            ..site.found.clone()
        });
        let mut sites: Vec<_> = sites.collect();
        sites.sort_by_key(|site| site.span.start);
        sites
    }
}

/// More runs of checks than this in one text are not recorded.
const MAX_SITES: usize = 256;

pub(super) fn has_own_exit(list: &List) -> bool {
    let Some((last, earlier)) = list.split_last() else { return false };
    let prepares =
        |pipeline: &Pipeline| pipeline.then != Join::Or && only_command(pipeline).is_some_and(is_setup);
    earlier.iter().all(prepares)
        && only_command(last).is_some_and(|command| match command.form {
            Form::Simple => true,
            Form::Subshell | Form::Group => command.bodies.iter().all(has_own_exit),
            _ => false,
        })
}

pub(super) fn only_check(
    list: &List,
    source: &Rc<str>,
    sites: &[CheckSite],
    checks: &[String],
) -> Option<usize> {
    let ran: Vec<_> = sites.iter().map(|site| site.exact.then_some(&site.step[..])).collect::<Option<_>>()?;
    let is_it = |check: &String| ran == [check] || ran.len() > 1 && ran == steps_of(check);
    let index = checks.iter().position(is_it)?;
    let (check, mut own) = (shell::parse_alone(&checks[index]).ok()?, Vec::new());
    each_command(&check, &mut |command| own.push(command));
    let is_own = |command: &Command| {
        let first = command
            .words
            .first()
            .filter(|_| command.form == Form::Simple)
            .map_or(&command.span, |word| &word.span);
        first.within(source).is_some_and(|range| sites.iter().any(|site| site.span.contains(&range.start)))
            || is_setup(command) && own.iter().any(|own| own.span.text() == command.span.text())
    };
    let is_awaited = list.iter().all(|pipeline| pipeline.then != Join::Background);
    (is_awaited && is_alone(list, is_own, &own)).then_some(index)
}

/// Whether `list` has only commands that `is_wanted`, but for `cd`, `2>&1`, `| head` and `| tail`, and with no
/// variables or redirections other than those of `own`.
pub(super) fn is_alone(list: &List, is_wanted: impl Fn(&Command) -> bool, own: &[&Command]) -> bool {
    let is_unadorned = |command: &Command| {
        let own_redirects = || own.iter().flat_map(|command| &command.redirects);
        let own_variables = || own.iter().flat_map(|command| &command.assignments);
        command.redirects.iter().all(|each| {
            each.merges_stderr() || own_redirects().any(|own| own.span.text() == each.span.text())
        }) && command.assignments.iter().all(|each| {
            own_variables().any(|own| own.name == each.name && same_word(&own.value, &each.value))
        })
    };
    let is_trimmer = |command: &Command| {
        let is_count = |word: &Word| {
            word.is_literal()
                && word.text().trim_start_matches(['-', '+', 'n']).bytes().all(|byte| byte.is_ascii_digit())
        };
        matches!(command.name().as_deref(), Some("head" | "tail")) && command.words[1..].iter().all(is_count)
    };
    list.iter().all(|pipeline| {
        pipeline.stages.iter().enumerate().all(|(at, command)| {
            is_unadorned(command)
                && (is_wanted(command)
                    || if at == 0 { cd_target(command).is_some() } else { is_trimmer(command) })
        })
    })
}
