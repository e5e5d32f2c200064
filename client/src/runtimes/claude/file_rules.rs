//! Claude Code's `Read` and `Edit` rules, which also stop the Bash commands that name such a file.

use std::path::{Path, PathBuf};

use gix_glob::wildmatch;
use portero_policy::shell::Outline;

use super::named_files::NamedFiles;
use super::sources::{Rule, Sources};
use crate::runtimes::adapter::payload::Permission;

#[derive(Default)]
pub struct Met<'a> {
    /// The restricting rules that cover a file which the text names.
    pub rules: Vec<Rule<'a>>,
    /// It may name another such file, so the gate does not spare it Claude Code's prompt.
    pub is_unsure: bool,
}

pub fn met_by<'a>(sources: &'a Sources, cwd: &str, commands: &[Outline]) -> Met<'a> {
    let is_for_files =
        |rule: &Rule| rule.permission != Permission::Allow && ["Read", "Edit"].contains(&rule.tool);
    let mut rules: Vec<_> = sources.rules().filter(is_for_files).collect();
    if rules.is_empty() {
        return Met::default();
    }
    let files = NamedFiles::of(cwd, commands);
    let bars_the_tool = rules.iter().any(|rule| rule.tool == "Edit" && rule.content.is_none());
    let (read, edited) = (with_real_paths(&files.read), with_real_paths(&files.edited));
    rules.retain(|rule| {
        let files = if rule.tool == "Read" { &read } else { &edited };
        glob_of(rule, &sources.site.start).is_some_and(|glob| files.iter().any(|file| covers(&glob, file)))
    });
    Met { rules, is_unsure: files.has_unknown || bars_the_tool && !edited.is_empty() }
}

/// The strictest of the rules that deny, or ask about, reading or editing `file`.
pub fn restriction(sources: &Sources, edits: bool, file: &Path) -> Option<Permission> {
    let applies = |rule: &Rule| {
        (rule.tool == "Read" || edits && ["Edit", "Write"].contains(&rule.tool))
            && rule
                .content
                .is_none_or(|_| glob_of(rule, &sources.site.start).is_some_and(|glob| covers(&glob, file)))
    };
    let has = |permission: &Permission| {
        sources.rules().any(|rule| rule.permission == *permission && applies(&rule))
    };
    [Permission::Deny, Permission::Ask].into_iter().find(has)
}

/// A rule for a file covers its symlinks.
fn with_real_paths(files: &[PathBuf]) -> Vec<PathBuf> {
    files.iter().flat_map(|file| file.canonicalize().into_iter().chain([file.clone()])).collect()
}

/// What the `Read` rules deny in the project, as globs from its top.
pub fn unreadable(sources: &Sources) -> Vec<String> {
    let top = escaped(&sources.site.project) + "/";
    let rules = sources.rules().filter(|rule| rule.permission == Permission::Deny && rule.tool == "Read");
    let inside = |glob: String| match glob.strip_prefix(&top) {
        Some(inside) => Some(inside.to_owned()),
        None => glob.find("/**/").filter(|&at| top.starts_with(&glob[..=at])).map(|at| glob[at + 1..].into()),
    };
    let globs = rules.filter_map(|rule| glob_of(&rule, &sources.site.start)).filter_map(inside);
    globs.flat_map(|glob| [format!("./{glob}"), format!("./{glob}/**")]).collect()
}

/// The rule's pattern, which is written as in `.gitignore`, as an absolute glob.
fn glob_of(rule: &Rule, start: &Path) -> Option<String> {
    // Claude Code reads `dir/**` as `dir`, which is that directory at any depth.
    let pattern = rule.content?.trim_end_matches('/');
    let pattern =
        pattern.strip_suffix("/**").filter(|top| !["", "/", ".", "~"].contains(top)).unwrap_or(pattern);
    let beneath =
        |folder: &Path, rest: &str| Some(format!("{}/{rest}", escaped(folder).trim_end_matches('/')));
    match (pattern.strip_prefix('/'), pattern.strip_prefix("~/"), pattern.trim_start_matches("./")) {
        (Some(rest), ..) if rest.starts_with('/') => Some(rest.into()),
        (Some(rest), ..) => beneath(&rule.layer.base, rest),
        (_, Some(rest), _) => beneath(&std::env::home_dir()?, rest),
        (.., rest) if rest.contains('/') => beneath(start, rest),
        (.., name) => beneath(start, &format!("**/{name}")),
    }
}

fn escaped(folder: &Path) -> String {
    folder
        .to_string_lossy()
        .chars()
        .flat_map(|c| "*?[\\".contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

/// A rule for a folder covers what is in it.
fn covers(glob: &str, file: &Path) -> bool {
    file.ancestors().any(|path| {
        wildmatch(
            glob.into(),
            path.as_os_str().as_encoded_bytes().into(),
            wildmatch::Mode::NO_MATCH_SLASH_LITERAL,
        )
    })
}
