//! Splits a worker's changes into tests and code.

use std::collections::BTreeSet;

use super::rust;
use crate::delegation::runners::declared;
use crate::delegation::text::{among, some};
use crate::{RelPath, shell};

/// They say what a project depends on and how its tests run, so both versions of the code need the new ones.
const MANIFESTS: &str = "Cargo.toml Cargo.lock package.json package-lock.json pnpm-lock.yaml yarn.lock bun.lock* go.mod \
    go.sum pyproject.toml setup.cfg setup.py uv.lock poetry.lock requirements* Gemfile* pom.xml build.gradle* \
    Makefile justfile";
const INTERPRETERS: &str = "python* node bun tsx sh bash ruby perl php";
const DATA: &str = "json jsonl csv tsv txt xml yaml yml toml bin png jpg pdf zip golden";
const PROSE: &str = "md rst txt adoc";

/// One file, as it is without the worker's edits and with them.
pub struct Edited {
    pub path: RelPath,
    /// Empty if there is no such file, and `None` if it is no text.
    pub old: Option<String>,
    pub new: Option<String>,
    pub is_created: bool,
}

/// The version of a file that a run gets, where that is not the new one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Take {
    Old,
    /// One version's code with the other's tests.
    Mixed(String),
}

#[derive(Default)]
pub struct Plan {
    /// By index among the files. A run that alters none is not needed.
    pub without_code: Vec<(usize, Take)>,
    pub old_tests: Vec<(usize, Take)>,
    /// The old and the new text of all that holds changed tests.
    pub(super) tests: Vec<(String, String)>,
    /// Why a pass without the code would not show that no test tests it.
    pub(super) hidden_tests: Option<String>,
    /// Why a failure without the code would not show that one does.
    pub(super) doubt: Option<String>,
}

impl Plan {
    pub fn new(files: &[Edited], checks: &[String], is_test_file: &dyn Fn(&RelPath) -> bool) -> Self {
        let is_rust = |file: &&Edited| file.path.extension().is_some_and(|extension| extension == "rs");
        let sources = files.iter().filter(is_rust).filter_map(|file| file.new.as_deref());
        let test_modules =
            BTreeSet::from_iter(sources.filter_map(rust::split).flat_map(|split| split.test_modules));
        let in_test_module = |file: &Edited| {
            is_rust(&file)
                && file
                    .path
                    .with_extension("")
                    .iter()
                    .skip(1)
                    .any(|name| test_modules.contains(&*name.to_string_lossy()))
        };
        // The words of the changed tests, and of the other changed files.
        let [in_tests, in_code] = [true, false].map(|of_tests| {
            let texts =
                files.iter().filter(|file| is_test_file(&file.path) == of_tests).flat_map(|file| &file.new);
            let words =
                texts.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)));
            BTreeSet::from_iter(words.filter(|word| word.contains('.')))
        });
        let is_fixture = |file: &Edited| {
            let name = file.path.name().to_string_lossy();
            file.is_created
                && file.path.extension().is_some_and(|end| among(&end.to_string_lossy(), DATA))
                && in_tests.contains(&*name)
                && !in_code.contains(&*name)
        };
        let scripts = scripts_of(checks);
        let (mut plan, mut hiding, mut shared, mut has_code) =
            (Self::default(), Vec::new(), Vec::new(), false);
        for (index, file) in files.iter().enumerate() {
            let is_script = scripts.iter().any(|script| file.path.ends_with(script));
            if is_test_file(&file.path) || in_test_module(file) || is_fixture(file) {
                plan.add_test(index, file);
            } else if is_script || among(&file.path.name().to_string_lossy(), MANIFESTS) {
                shared.push((index, is_script));
            } else {
                let before = plan.without_code.len();
                let is_separated =
                    if is_rust(&file) { plan.add_rust(index, file) } else { plan.add_code(index, file) };
                hiding.extend((!is_separated).then_some(&file.path));
                let is_prose = file.path.extension().is_some_and(|end| among(&end.to_string_lossy(), PROSE));
                has_code |= plan.without_code.len() > before && !is_prose;
            }
        }
        if has_code {
            shared
                .iter()
                .filter(|(_, is_script)| *is_script)
                .for_each(|&(index, _)| plan.add_test(index, &files[index]));
        } else if !shared.is_empty() {
            let paths = some(&Vec::from_iter(shared.iter().map(|&(index, _)| &files[index].path)));
            plan.without_code.extend(shared.iter().map(|&(index, _)| (index, Take::Old)));
            plan.doubt =
                Some(format!("the change is to {paths}, which can hold both the code and how it is tested"));
            hiding.extend(
                shared.iter().filter(|(_, is_script)| *is_script).map(|&(index, _)| &files[index].path),
            );
        }
        plan.hidden_tests = (!hiding.is_empty())
            .then(|| format!("tests and code share {}, and could not be separated", some(&hiding)));
        plan
    }

    fn add_test(&mut self, index: usize, file: &Edited) {
        // A new file of tests leaves the old ones alone, and a check may name it. New settings can switch them off.
        let name = file.path.name().to_string_lossy();
        if !file.is_created || name.contains("conf") || name.ends_with(".ini") || name.starts_with('.') {
            self.old_tests.push((index, Take::Old));
        }
        self.tests.push((file.old.clone().unwrap_or_default(), file.new.clone().unwrap_or_default()));
    }

    /// False if changed tests go with the code.
    fn add_code(&mut self, index: usize, file: &Edited) -> bool {
        self.without_code.push((index, Take::Old));
        let [old, new] = [&file.old, &file.new].map(|text| text.as_deref().unwrap_or_default());
        declared(new).is_empty() && doctests(new).is_subset(&doctests(old))
    }

    fn add_rust(&mut self, index: usize, file: &Edited) -> bool {
        let [Some(old), Some(new)] = [&file.old, &file.new].map(|text| rust::split(text.as_deref()?)) else {
            self.without_code.push((index, Take::Old));
            return false;
        };
        let is_same = |one: &str, other: &str| one.trim() == other.trim();
        let (same_code, same_tests) = (is_same(&old.code, &new.code), is_same(&old.tests, &new.tests));
        // A file that comes or goes with its module cannot keep its tests.
        let is_whole = !same_code && (file.is_created || new.code.is_empty() && new.tests.is_empty());
        if same_tests || is_whole {
            self.without_code.push((index, Take::Old));
        } else if !same_code {
            self.without_code.push((index, Take::Mixed(format!("{}\n{}", old.code, new.tests))));
        }
        if !same_tests && !is_whole && !old.tests.is_empty() {
            self.old_tests.push((index, Take::Mixed(format!("{}\n{}", new.code, old.tests))));
        }
        let is_separated = (!is_whole || new.tests.is_empty()) && new.inseparable.is_subset(&old.inseparable);
        self.tests.extend((!same_tests).then_some((old.tests, new.tests)));
        is_separated
    }
}

/// Python's examples in docstrings: each prompt, with the line after it.
fn doctests(source: &str) -> BTreeSet<(&str, &str)> {
    let lines = source.lines().map(str::trim);
    lines.clone().zip(lines.skip(1).chain([""])).filter(|(line, _)| line.starts_with(">>> ")).collect()
}

/// The files that the checks run as programs.
fn scripts_of(checks: &[String]) -> Vec<RelPath> {
    let script = |words: Vec<String>| {
        let program = words.first()?;
        let is_interpreter = among(program.rsplit('/').next()?, INTERPRETERS);
        let operand = words[1..].iter().find(|word| !word.starts_with('-') || among(word, "-m -c -e"));
        RelPath::new(if is_interpreter {
            operand?
        } else {
            Some(program).filter(|name| name.contains('/'))?
        })
    };
    let commands = checks.iter().filter_map(|check| shell::simple_commands(check)).flatten();
    commands.filter_map(script).filter(|path| !path.is_root()).collect()
}
