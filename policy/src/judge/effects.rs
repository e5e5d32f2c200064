//! Commands that a built-in rule forbids, but whose operands or whose role let their effect decide.

use super::walk::Judge;
use crate::programs::{Call, base_name};
use crate::rules::Rule;
use crate::shell::arg::Arg;
use crate::{Authority, RelPath, Runs, Surface, Writes};

/// The ids of the built-in rules in question.
pub(super) const DELETE: &str = "delete";
const GIT: [&str; 3] = ["git-destructive", "git-delivery", "git-state"];

/// The most `--delete` entries that one refusal proposes.
const MAX_PROPOSALS: usize = 32;

impl Judge<'_> {
    pub(super) fn is_waived(&self, rule: &Rule, args: &[Arg]) -> bool {
        let by_effect = self.role.runs == Runs::Anything;
        match &rule.text.id[..] {
            DELETE => by_effect || self.deleted_paths(args).is_some_and(|paths| self.may_delete(&paths)),
            id => by_effect && GIT.contains(&id) && self.aims_git_at_scratch(args),
        }
    }

    fn may_delete(&self, paths: &[RelPath]) -> bool {
        let deletions = self
            .deletions
            .get_or_init(|| Surface::of_deletions(&self.authority.deletions).unwrap_or_default());
        paths.iter().all(|path| deletions.covers(path))
    }

    /// The operands of a deleting command, if it has any and all lie in the workspace.
    fn deleted_paths(&self, args: &[Arg]) -> Option<Vec<RelPath>> {
        let call = Call::new(args);
        let is_find = call.program.whole_options;
        // Past its first option, the words of `find` are an expression.
        let operands = call.operands.iter().enumerate().take_while(|&(nth, &at)| !is_find || at == nth + 1);
        let paths = operands.map(|(_, &at)| RelPath::within(self.place.workspace, &self.resolve(&args[at])?));
        paths
            .collect::<Option<Vec<_>>>()
            .filter(|paths| !paths.is_empty() && self.role.writes == Writes::Surface)
    }

    /// The `--delete` that would let the command through, if all that it names is in the surface.
    pub(super) fn deletion_offer(&self, args: &[Arg]) -> Option<Authority> {
        let is_plain = matches!(base_name(&args[0].text), "rm" | "rmdir" | "unlink" | "find");
        let paths = self.deleted_paths(args).filter(|paths| is_plain && paths.len() <= MAX_PROPOSALS)?;
        let surface =
            self.surface.get_or_init(|| Surface::of_deletions(&self.authority.surface).unwrap_or_default());
        let has_glob = args.iter().any(|arg| arg.is_glob);
        let entry = |path: &RelPath| {
            let literal = Surface::literal(path);
            if has_glob { literal.replace("\\*", "*") } else { literal }
        };
        let is_own = |path: &RelPath| {
            (self.authority.whole_workspace || surface.covers(path))
                && !path.is_root()
                && !self.policy.is_protected(path)
        };
        paths
            .iter()
            .all(is_own)
            .then(|| Authority { deletions: paths.iter().map(entry).collect(), ..Authority::default() })
    }

    fn names_scratch(&self, arg: &Arg) -> bool {
        self.resolve(arg).is_some_and(|path| self.is_scratch(&path))
    }

    pub(super) fn only_deletes_scratch(&self, args: &[Arg]) -> bool {
        let operands = Call::new(args).operands;
        !operands.is_empty() && operands.iter().all(|&at| self.names_scratch(&args[at]))
    }

    /// Whether the repository that git would change lies in the private scratch space. A push leaves it.
    fn aims_git_at_scratch(&self, args: &[Arg]) -> bool {
        let call = Call::up_to_subcommand(args);
        let Some(&at) = call.operands.first().filter(|_| base_name(&args[0].text) == "git") else {
            return false;
        };
        let mut dir = self.scope.cwd.as_deref().map(ToOwned::to_owned);
        for step in call.values(|name| name == "-C") {
            dir = self.resolve_from(dir.as_deref(), &step);
        }
        let is_scratch =
            |arg: &Arg| self.resolve_from(dir.as_deref(), arg).is_some_and(|path| self.is_scratch(&path));
        let operands = Call::new(args).operands;
        let aim = match (&args[at].text[..], &operands[..]) {
            ("push", _) => return false,
            ("init", [.., last]) | ("clone", [_, .., last]) => args[*last].clone(),
            _ => Arg::literal("."),
        };
        is_scratch(&aim)
            && call.values(|name| matches!(name, "--git-dir" | "--work-tree")).all(|arg| is_scratch(&arg))
    }

    /// Whether all that an editing command writes is in the scratch space, as with `tee /tmp/log`.
    pub(super) fn only_writes_scratch(&self, call: &Call) -> bool {
        let is_scratch =
            |&at: &usize| call.args[at].text.starts_with(">(") || self.names_scratch(&call.args[at]);
        if call.program.writes_last {
            call.operands.last().is_some_and(is_scratch) && !call.has(|name| call.program.valued.has(name))
        } else {
            ["tee", "mkdir", "touch", "mv"].contains(&&call.args[0].text[..])
                && call.operands.iter().all(is_scratch)
        }
    }
}
