//! The tool that a command runs, whichever of its usual spellings the command uses.

use crate::programs::{self, base_name};

/// Where a project keeps its own copies of tools.
const LOCAL_DIRS: [&str; 6] =
    [".venv/bin", "venv/bin", "env/bin", "node_modules/.bin", "vendor/bin", "./bin"];
const PACKAGE_MANAGERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];

/// `words` without what only finds the tool: `.venv/bin/python3 -m pytest -q` is `pytest -q`, and `npm t` is
/// `npm run test`.
pub(super) fn canonical<'w>(words: &[&'w str]) -> Vec<&'w str> {
    let mut rest = words;
    loop {
        let Some((&first, args)) = rest.split_first() else { return Vec::new() };
        let name = tool_name(first);
        let args = without_modes(name, args);
        let is_plain = |at: usize| args.get(at).is_some_and(|word| !word.starts_with('-'));
        let skipped = match (name, args) {
            ("python", ["-m", ..])
            | ("uv" | "poetry" | "pdm" | "pipenv" | "hatch" | "rye" | "pixi", ["run", ..])
            | ("pnpm" | "yarn" | "npm" | "bundle", ["exec", ..]) => 2,
            ("npx" | "bunx", _) => 1,
            // These run an installed tool when the package has no script of that name.
            ("pnpm" | "yarn", _) if programs::checker_length(args).is_some() => 1,
            _ => 0,
        };
        let skipped = if args.get(skipped.max(1) - 1) == Some(&"--") { skipped + 1 } else { skipped };
        if skipped > 0 && is_plain(skipped - 1) {
            rest = &args[skipped - 1..];
            continue;
        }
        let (head, args): (&[&str], _) = match (name, args) {
            ("npm" | "pnpm" | "yarn", ["t" | "tst" | "test", args @ ..]) => (&["run", "test"], args),
            ("npm" | "pnpm" | "yarn", ["run" | "run-script", args @ ..]) => {
                (&["run"], without_modes(name, args))
            }
            ("pnpm" | "yarn", [script, ..]) if is_script_name(script) => (&["run"], args),
            ("cargo", ["t", args @ ..]) => (&["test"], args),
            _ => (&[], args),
        };
        return [&[name], head, args].concat();
    }
}

/// Skips the first options of `program` that change only how loud, parallel or strict it is.
fn without_modes<'a, 'w>(program: &str, mut args: &'a [&'w str]) -> &'a [&'w str] {
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    loop {
        args = match (program, args) {
            ("python", ["-W" | "-X", _, rest @ ..]) => rest,
            ("python", ["-u" | "-B" | "-O", rest @ ..]) => rest,
            ("npm" | "pnpm" | "yarn" | "make", ["-s" | "--silent", rest @ ..]) => rest,
            ("make", ["-j", jobs, rest @ ..]) if is_number(jobs) => rest,
            ("make", [jobs, rest @ ..]) if jobs.strip_prefix("-j").is_some_and(is_number) => rest,
            ("cargo", [toolchain, rest @ ..]) if toolchain.starts_with('+') && !toolchain.contains('/') => {
                rest
            }
            _ => return args,
        };
    }
}

fn is_script_name(word: &str) -> bool {
    word.contains(':') || ["lint", "build", "check", "typecheck", "format", "e2e"].contains(&word)
}

fn tool_name(written: &str) -> &str {
    let is_local = |dir: &str| {
        LOCAL_DIRS
            .iter()
            .any(|local| dir.strip_suffix(local).is_some_and(|top| top.is_empty() || top.ends_with('/')))
    };
    let name = match written.rsplit_once('/') {
        Some((".", "gradlew")) => "gradle",
        Some((".", "mvnw")) => "mvn",
        Some((dir, _)) if is_local(dir) => base_name(written),
        _ => written,
    };
    match programs::unversioned(name) {
        "python" => "python",
        "py.test" => "pytest",
        _ => name,
    }
}

/// The start that a command must share with the check `words`. Of a test runner or a linter that is only its name.
pub(super) fn stem(words: &[&str]) -> Vec<String> {
    let mut tool = canonical(words);
    let script = script_of(&tool).map(|_| 3);
    tool.truncate(script.or_else(|| programs::checker_length(&tool)).unwrap_or(tool.len()));
    tool.into_iter().map(Into::into).collect()
}

/// The package script that a command in its canonical form runs.
pub(super) fn script_of<'w>(tool: &[&'w str]) -> Option<&'w str> {
    match tool {
        [manager, "run", script, ..] if PACKAGE_MANAGERS.contains(manager) && !script.starts_with('-') => {
            Some(script)
        }
        _ => None,
    }
}
