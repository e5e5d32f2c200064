//! Git's subcommands that read or write depending on their arguments.

use super::{Call, base_name};
use crate::shell::arg::Arg;

/// Options that make `git branch` or `git tag` list, whatever follows.
const LISTING: &str = "--list --contains --no-contains --merged --no-merged --points-at --show-current";
/// Options that change only how the list looks.
const STYLING: &str = "--all --remotes --verbose --color --no-color --column --no-column --abbrev --no-abbrev \
                       --ignore-case --omit-empty --quiet --sort --format";
const CONFIG_READS: &str = "--get --get-all --get-regexp --get-urlmatch --list -l";
const CONFIG_SCOPES: &str = "--global --system --local --worktree --show-origin --show-scope --name-only --null -z \
                             --includes --no-includes --bool --int --path --type --default --file -f --all";
/// Settings that name no program.
const HARMLESS_KEYS: &str = "color. column. advice. log. grep. status. blame. i18n. user. format. safe.directory \
                             core.quotepath core.abbrev core.autocrlf core.filemode core.whitespace core.ignorecase \
                             diff.renames diff.renamelimit diff.algorithm diff.noprefix diff.context \
                             diff.mnemonicprefix diff.colormoved";

fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn is_git(args: &[Arg]) -> bool {
    base_name(&args[0].text) == "git"
}

/// What follows `git` and its own options, with the option that says a subcommand only reads.
pub(crate) fn spelled_out(args: &[Arg]) -> Option<Vec<&str>> {
    let at = is_git(args).then(|| Call::up_to_subcommand(args))?.operands.first().copied()?;
    let rest = &args[at + 1..];
    let mut words: Vec<_> = args[at..].iter().map(|arg| &arg.text[..]).collect();
    let (mark, reads) = match words[0] {
        "branch" => ("--list", lists(rest, "avrilq", "l")),
        "tag" => ("--list", lists(rest, "iln0123456789", "ln")),
        "config" => ("--get", reads_config(rest)),
        "symbolic-ref" => ("--read", {
            let mut names = rest.iter().filter(|arg| !among("-q --quiet --short", &arg.text));
            names.next().is_some_and(|name| name.is_known() && !name.text.starts_with('-'))
                && names.next().is_none()
        }),
        _ => return Some(words),
    };
    // Either way the next word is ours, so `git branch --list -D x` cannot pass for a listing.
    words.insert(1, if reads { mark } else { "--write" });
    Some(words)
}

/// `letters` are the short options that a listing may have, and `listing` those that make it one.
fn lists(args: &[Arg], letters: &str, listing: &str) -> bool {
    let (mut is_list, mut has_operand) = (false, false);
    let mut words = args.iter().map(|arg| &arg.text[..]);
    while let Some(word) = words.next() {
        let name = word.split('=').next().unwrap_or(word);
        match word.strip_prefix('-') {
            None => has_operand = true,
            Some(_) if among("--sort --format", word) => drop(words.next()),
            Some(_) if among(LISTING, name) => is_list = true,
            Some(_) if among(STYLING, name) => {}
            Some(cluster) if cluster.chars().all(|c| letters.contains(c)) => {
                is_list |= cluster.contains(|c| listing.contains(c));
            }
            Some(_) => return false,
        }
    }
    is_list || !has_operand
}

fn reads_config(args: &[Arg]) -> bool {
    let (mut reads, mut operands) = (false, Vec::new());
    let mut args = args.iter();
    while let Some(arg) = args.next() {
        match &arg.text[..] {
            word if among("--type --default --file -f", word) => drop(args.next()),
            word if among(CONFIG_READS, word) => reads = true,
            word if among(CONFIG_SCOPES, word.split('=').next().unwrap_or(word)) => {}
            word if word.starts_with('-') => return false,
            _ => operands.push(arg),
        }
    }
    reads
        || operands.first().is_some_and(|first| among("get list", &first.text))
        || matches!(operands[..], [key] if key.text.contains('.'))
}

pub(super) fn asks_for_its_path(args: &[Arg]) -> bool {
    is_git(args) && matches!(args, [_, option] if option.text == "--exec-path")
}

/// Whether one of git's own options, such as `-c core.pager=...`, could make it start a program.
pub(super) fn configures_a_command(args: &[Arg]) -> bool {
    let is_harmless = |setting: &Arg| {
        let text = setting.text.to_ascii_lowercase();
        let (key, value) = text.split_once('=').unwrap_or((&text, ""));
        HARMLESS_KEYS.split(' ').any(|known| key == known || (known.ends_with('.') && key.starts_with(known)))
            || (among("core.pager core.fsmonitor diff.external", key) || key.starts_with("pager."))
                && ["", "cat", "false"].contains(&value)
    };
    is_git(args) && {
        let call = Call::up_to_subcommand(args);
        call.values(|name| call.program.executes.has(name)).next().is_some()
            || !call.values(|name| name == "-c").all(|setting| is_harmless(&setting))
    }
}
