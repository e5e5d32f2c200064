//! What earlier commands have done to the shell, as far as the text tells.

use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use super::decide::{Ground, Wanted};
use super::steps;
use super::walk::Judge;
use crate::programs::{self, Steers};
use crate::shell::arg::{Arg, HOLE};
use crate::shell::{ParseError, Parsed};

/// Bounds on what a scope remembers, which keep each command's cost constant.
const MAX_VARIABLES: usize = 64;
const MAX_FUNCTIONS: usize = 256;
const MAX_PATH_BYTES: usize = 4096;
const MAX_PATH_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Variable {
    pub name: String,
    /// As it was written.
    pub value: String,
    pub steers: Steers,
    /// It stands before one command, and ends with it.
    pub is_prefix: bool,
}

/// One change to the environment that commands get.
#[derive(Clone)]
pub(super) struct Setup {
    /// As [`steps::effects`] spells it.
    pub entry: String,
    /// The script, if it only selects the project's toolchain, as a virtualenv's `activate` does.
    pub activation: Option<PathBuf>,
}

/// Cheap to clone, which is how a subshell is entered and left.
#[derive(Clone, Default)]
pub(super) struct Scope<'a> {
    /// `None` after a `cd` to a folder that is known only at run time.
    pub cwd: Option<Rc<Path>>,
    /// Only those that steer, or that the grant mentions.
    pub variables: Rc<Vec<Variable>>,
    /// What a check would run under.
    pub setup: Rc<Vec<Setup>>,
    /// Variables that hold a path in the scratch space.
    pub scratch_paths: Rc<Vec<(String, PathBuf)>>,
    /// Functions that are certainly defined.
    pub functions: Rc<Vec<String>>,
    /// In a loop or a function.
    pub repeats: bool,
    pub wrapping: Wrapping<'a>,
}

/// What the wrappers around a command mean for it.
#[derive(Clone, Default)]
pub(super) struct Wrapping<'a> {
    /// The permits that match a wrapper, and so take in what it starts.
    pub permits: Vec<usize>,
    /// A runner was let through, so only the rules can stop what it starts.
    pub settled: Option<Ground<'a>>,
    /// A runner that is let through only if the grant covers what it starts.
    pub runner: Option<Rc<Wanted>>,
}

impl Judge<'_> {
    /// The absolute path that `arg` names, with `..` folded away, if the text tells.
    pub(super) fn resolve(&self, arg: &Arg) -> Option<PathBuf> {
        self.resolve_from(self.scope.cwd.as_deref(), arg)
    }

    pub(super) fn resolve_from(&self, cwd: Option<&Path>, arg: &Arg) -> Option<PathBuf> {
        let holes = arg.shape.as_ref().map_or(0, |shape| shape.matches(HOLE).count());
        let (first, rest) = arg.text.split_once('/').unwrap_or((&arg.text, ""));
        let (base, rest) = match (first, holes) {
            ("~", 0) | ("$HOME" | "${HOME}", 1) => (self.place.home, rest),
            ("$PWD" | "${PWD}" | "$(pwd)", 1) => (self.scope.cwd.as_deref()?, rest),
            ("$(git rev-parse --show-toplevel)", 1) => (self.place.workspace, rest),
            ("", 0) if !arg.text.is_empty() => (Path::new("/"), rest),
            (_, 0) => (cwd?, &arg.text[..]),
            ("$TMPDIR" | "${TMPDIR}", 1) => (Path::new("/tmp"), rest),
            ("$(mktemp)" | "$(mktemp -d)", 1) => (Path::new("/tmp/tmp.new"), rest),
            (_, 1) => {
                let name = first.strip_prefix('$')?.trim_matches(['{', '}']);
                (&*self.scope.scratch_paths.iter().find(|(known, _)| known == name)?.1, rest)
            }
            _ => return None,
        };
        if base.as_os_str().len() + rest.len() > MAX_PATH_BYTES {
            return None;
        }
        let mut path = base.to_owned();
        for part in Path::new(&crate::decode(rest)).components() {
            match part {
                Component::ParentDir => drop(path.pop()),
                Component::Normal(name) => path.push(name),
                _ => {}
            }
        }
        let depth = path.as_os_str().as_encoded_bytes().iter().filter(|&&byte| byte == b'/').count();
        (depth <= MAX_PATH_DEPTH).then_some(path)
    }

    /// Whether `path` is in the private scratch space, where writing changes nothing that lasts.
    pub(super) fn is_scratch(&self, path: &Path) -> bool {
        !path.starts_with(self.place.workspace)
            && ["/tmp", "/var/tmp", "/dev"].iter().any(|top| path.starts_with(top))
    }

    pub(super) fn assign(&mut self, name: &str, value: &Arg, is_prefix: bool) -> Parsed<()> {
        self.remember(name, &value.text, programs::steers(name, value), is_prefix)?;
        let path = self.resolve_from(None, value).filter(|path| self.is_scratch(path));
        if let Some(path) = path.filter(|_| !is_prefix && self.scope.scratch_paths.len() < MAX_VARIABLES) {
            Rc::make_mut(&mut self.scope.scratch_paths).push((name.to_owned(), path));
        }
        Ok(())
    }

    fn remember(&mut self, name: &str, value: &str, steers: Steers, is_prefix: bool) -> Parsed<()> {
        self.has_own_variables |= !is_prefix;
        // The caller may have exported any name in capitals.
        if is_prefix || steers != Steers::Nothing || !name.contains(char::is_lowercase) {
            self.note_setup(format!("{name}={value}"), None);
        }
        if self.scope.scratch_paths.iter().any(|(known, _)| known == name) {
            Rc::make_mut(&mut self.scope.scratch_paths).retain(|(known, _)| known != name);
        }
        if steers == Steers::Nothing && !self.permits.iter().any(|permit| permit.requires(name)) {
            return Ok(());
        }
        let variable = Variable { name: name.to_owned(), value: value.to_owned(), steers, is_prefix };
        if steers != Steers::Nothing && !is_prefix && !self.steering.contains(&variable) {
            self.steering.push(variable.clone());
        }
        self.budget.spend(self.scope.variables.iter().map(|known| known.value.len()).sum::<usize>() / 8)?;
        let variables = Rc::make_mut(&mut self.scope.variables);
        variables.retain(|known| *known != variable);
        variables.push(variable);
        if variables.len().max(self.steering.len()) > MAX_VARIABLES {
            Err(ParseError::TooLarge)
        } else {
            Ok(())
        }
    }

    pub(super) fn note_setup(&mut self, mut entry: String, mut activation: Option<PathBuf>) {
        if self.checks.is_empty() || self.scope.setup.len() > MAX_VARIABLES {
            return;
        }
        // The last place takes an entry that no check has, which stands for all that are not remembered.
        if self.scope.setup.len() == MAX_VARIABLES || entry.len() > MAX_PATH_BYTES {
            (entry, activation) = (String::new(), None);
        }
        self.setups += 1;
        Rc::make_mut(&mut self.scope.setup).push(Setup { entry, activation });
    }

    pub(super) fn define(&mut self, name: &str) {
        self.defined.insert(name.to_owned());
        if self.scope.functions.len() < MAX_FUNCTIONS && name.len() < MAX_FUNCTIONS {
            Rc::make_mut(&mut self.scope.functions).push(name.to_owned());
        }
    }

    /// Follows what a shell builtin does to the folder, the variables and the functions.
    pub(super) fn follow_builtin(&mut self, args: &[Arg]) -> Parsed<()> {
        steps::effects(args).into_iter().for_each(|entry| self.note_setup(entry, None));
        let is_option = |arg: &&Arg| arg.text.len() > 1 && arg.text.starts_with(['-', '+']);
        let mut operands = args[1..].iter().filter(|arg| !is_option(arg));
        let has_option = |letter| args[1..].iter().filter(is_option).any(|arg| arg.text.contains(letter));
        match &args[0].text[..] {
            "cd" | "pushd" | "popd" => {
                let target = operands.next().filter(|arg| arg.text != "-" && !arg.is_glob);
                self.scope.cwd = target.and_then(|arg| self.resolve(arg)).map(Rc::from);
            }
            "export" | "declare" | "typeset" | "local" | "readonly" => {
                let is_reference = args[0].text != "export" && has_option('n');
                for arg in operands {
                    match programs::assignment(arg) {
                        Some((_, target)) if is_reference => self.overwrite(&target)?,
                        Some((name, value)) => self.assign(name, &value, false)?,
                        None if !arg.is_known() => self.overwrite(arg)?,
                        None => {}
                    }
                }
            }
            "unset" => {
                self.scope.functions = Rc::default();
                // Without `PATH`, bash looks for programs in the current folder.
                operands.filter(|arg| arg.text == "PATH").try_for_each(|arg| self.overwrite(arg))?;
            }
            "read" | "mapfile" | "readarray" | "getopts" => {
                operands.filter(|arg| arg.is_known()).try_for_each(|arg| self.overwrite(arg))?;
            }
            "printf" if args.len() > 2 && args[1].text == "-v" && args[2].is_known() => {
                self.overwrite(&args[2])?
            }
            // The words after `set --` become `$1` and so on.
            "set" => self.has_own_variables |= args.iter().any(|arg| arg.text == "--"),
            _ => {}
        }
        Ok(())
    }

    /// The variable that `name` names gets a value that the text does not show.
    fn overwrite(&mut self, name: &Arg) -> Parsed<()> {
        let steers = if name.is_known() {
            programs::steers(&name.text, &Arg::unknown(""))
        } else {
            Steers::Everything
        };
        self.remember(&name.text, "", steers, false)
    }
}
