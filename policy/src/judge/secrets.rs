//! Commands that name a secret as a file. The view hides it anyway; this says so before they run.

use std::path::Path;

use super::decide::Wanted;
use super::walk::Judge;
use crate::programs::{self, Use, base_name};
use crate::shell::Parsed;
use crate::shell::arg::Arg;
use crate::shell::syntax::{Command, Form, Target};
use crate::{RelPath, SecretName};

impl Judge<'_> {
    pub(super) fn named_secrets(&mut self, args: &[Arg]) -> Parsed<()> {
        let is_git = args.iter().take(8).any(|arg| base_name(&arg.text) == "git");
        let depth = self.scope.cwd.as_ref().map_or(0, |cwd| cwd.as_os_str().len());
        for (at, (arg, usage)) in args.iter().zip(programs::uses(args)).enumerate() {
            if !matches!(usage, Use::File | Use::Path) || (at == 0 && !arg.text.contains('/')) {
                continue;
            }
            self.budget.spend(depth / 16)?;
            // A path may follow `--file=`, `if=`, curl's `@` or git's `HEAD:`.
            let is_exclusion = [":!", ":^", ":("].iter().any(|mark| arg.text.starts_with(mark));
            let marks = if is_git { &['=', ':'][..] } else { &['=', '@'][..] };
            let is_setting = usage == Use::Path || arg.text.contains("://");
            let tail = arg.text.find(marks).filter(|_| !is_setting).map(|mark| arg.after(mark + 1));
            let whole = Some(arg).filter(|arg| !arg.text.starts_with('-') && !arg.text.contains("://"));
            let is_file = usage == Use::File && !arg.text.contains(char::is_whitespace);
            let mut paths = whole.into_iter().chain(&tail).filter(|_| !is_exclusion);
            if let Some(secret) = paths.find_map(|path| self.secret_named_by(path, is_file))
                && !self.is_lent(args, &secret)
            {
                self.refuse_secret(&Wanted::shown(args), &secret);
                break;
            }
        }
        Ok(())
    }

    /// The secret that `arg` names. A name alone decides only if it `is_file`: a folder may be `.env`.
    pub(super) fn secret_named_by(&self, arg: &Arg, is_file: bool) -> Option<String> {
        let has_secret_name = |path: &RelPath| {
            is_file && !arg.text.ends_with('/') && self.policy.secret_name(path) == SecretName::Yes
        };
        let by_name = |path: &Path| {
            RelPath::new(path.file_name()?).filter(has_secret_name).map(|_| crate::visible(&arg.text))
        };
        let Some(path) = self.resolve(arg) else {
            return by_name(Path::new(&arg.text)).filter(|_| arg.is_known());
        };
        match RelPath::within(self.place.workspace, &path) {
            Some(inside) => {
                let is_secret = (self.place.is_secret)(&inside) || has_secret_name(&inside);
                (is_secret && !self.is_own_dotenv(&inside)).then(|| inside.to_string())
            }
            None if self.policy.is_credential(&path, self.place.home) => Some(crate::visible(&arg.text)),
            None if self.is_scratch(&path) => None,
            None => by_name(&path),
        }
    }

    /// Notes the dotenv file that `cp EXAMPLE FILE` or `cat EXAMPLE > FILE` makes, which stays private.
    pub(super) fn note_made_dotenv(&mut self, command: &Command) {
        let name = command.name().filter(|name| matches!(&**name, "cp" | "cat"));
        let Some(name) = name.filter(|_| command.form == Form::Simple) else { return };
        let mut operands: Vec<_> = command.words[1..].iter().map(Arg::of).collect();
        operands.retain(|arg| !arg.text.starts_with('-'));
        if name == "cat" {
            operands.extend(command.redirects.iter().find_map(|redirect| match &redirect.target {
                Target::Write(word) => Some(Arg::of(word)),
                _ => None,
            }));
        }
        let inside = |arg| RelPath::within(self.place.workspace, &self.resolve(arg)?);
        let secrets = self.policy.secrets();
        if let [from, to] = &operands[..]
            && inside(from).is_some_and(|from| secrets.is_example(&from))
            && let Some(to) = inside(to).filter(|to| secrets.is_dotenv(to))
        {
            self.made_dotenvs.push(to);
        }
    }

    fn is_own_dotenv(&self, path: &RelPath) -> bool {
        self.made_dotenvs.contains(path)
            || self.policy.secrets().is_dotenv(path) && (self.place.is_private)(path)
    }
}
