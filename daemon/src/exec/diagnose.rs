//! Reads a failed command's errors for something that the gate hid or refused, and gives the remedy.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use portero_policy::{Wildcard, decode, visible};
use portero_protocol::Confines;
use portero_tree::resolve;

/// How programs say that a file is out of reach, in lower case.
const NO_FILE: [&str; 12] = [
    "no such file",
    "enoent",
    "not found",
    "notfound",
    "not exist",
    "cannot find",
    "could not find",
    "cannot open",
    "can't open",
    "permission denied",
    "eacces",
    "cannot connect",
];
const NO_NETWORK: [&str; 12] = [
    "could not resolve host",
    "couldn't resolve host",
    "name resolution",
    "name or service not known",
    "failed to lookup address",
    "network is unreachable",
    "enetunreach",
    "eai_again",
    // Alone, it is part of Python's `FileNotFoundError`.
    " enotfound",
    "getaddrinfo",
    "unknownhostexception",
    "dial tcp",
];
/// Bounds the paths that are looked up on the host.
const MAX_PATHS: usize = 32;

/// One line for each kind of cause. The command started in `cwd`.
pub fn causes(errors: &[u8], confines: &Confines, cwd: &Path) -> Vec<String> {
    let text = format!("{}\n{}", confines.check_output, String::from_utf8_lossy(errors));
    let saying = |phrases: &'static [&str]| {
        text.lines().rev().filter(move |line| {
            let line = line.to_lowercase();
            phrases.iter().any(|phrase| line.contains(phrase))
        })
    };
    let no_network = confines.no_network.clone().filter(|_| saying(&NO_NETWORK).next().is_some());
    let hidden = saying(&NO_FILE)
        .flat_map(|line| paths_in(line, cwd))
        .take(MAX_PATHS)
        .find_map(|path| explain_absence(&cwd.join(path), confines));
    let read_only = saying(&["read-only file system", "erofs"]).next().map(|_| {
        "commands can write only to the workspace, their own /tmp and their own home. For another directory, the user \
         adds it to paths.caches in the policy"
            .to_owned()
    });
    [hidden, read_only, no_network].into_iter().flatten().collect()
}

/// What stands in quotes, which may hold spaces, and then each word.
fn paths_in<'l>(line: &'l str, cwd: &Path) -> impl Iterator<Item = &'l str> {
    let quoted = line.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
    let words = line.split(|c: char| c.is_whitespace() || "'\"`‘’:,()[]".contains(c));
    quoted.chain(words).filter(|word| word.contains('/') || cwd.join(word).is_symlink())
}

fn explain_absence(named: &Path, confines: &Confines) -> Option<String> {
    let mut path = std::path::absolute(named).ok()?;
    for (private, host) in &confines.private_dirs {
        path = path
            .strip_prefix(decode(private))
            .map_or(path.clone(), |rest| Path::new(&decode(host)).join(rest));
    }
    let path = resolve(&path).path;
    let shown = visible(&path.to_string_lossy());
    let is_under = |pattern: &String| {
        let pattern = Wildcard::new(pattern);
        path.ancestors().any(|above| pattern.matches(above.as_os_str().as_encoded_bytes()))
    };
    // Whether a credential exists is not the subagent's to learn.
    if confines.credentials.iter().any(is_under) {
        return Some(format!(
            "{shown} is hidden from commands, as a place for credentials. Do the work without it"
        ));
    }
    let is_own = |(private, host): &(String, String)| {
        path.strip_prefix(decode(host)).is_ok_and(|rest| PathBuf::from(decode(private)).join(rest).exists())
    };
    let meta = path.metadata().ok()?;
    if confines.shown.iter().any(is_under) || confines.private_dirs.iter().any(is_own) {
        None
    } else if meta.file_type().is_socket() {
        Some(format!(
            "the gate hides the socket {shown}. To reach it, the user lists it under network.sockets in the policy, and \
             the parent grants --net unix:{shown}"
        ))
    } else {
        let is_on_the_way = confines.shown.iter().any(|tree| Path::new(tree).starts_with(&path));
        (!is_on_the_way).then(|| {
            format!(
                "the gate hides {shown}, which is outside the workspace. If the command needs it, the user adds it to \
                 paths.readable in the policy"
            )
        })
    }
}
