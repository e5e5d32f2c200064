//! The variables that a command gets.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use portero_policy::Policy;
use portero_sandbox::{Confinement, Sandbox, SandboxSpec};

use super::own_caches::point_at_own_caches;
use super::places::is_relocation;

/// They lead to services of the host, which no command can reach. Tools do better without them.
const SERVICES: &[&str] = &[
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "GPG_AGENT_INFO",
    "GPG_TTY",
    "LISTEN_FDS",
    "LISTEN_PID",
    "NOTIFY_SOCKET",
    "SSH_AGENT_PID",
    "SSH_AUTH_SOCK",
    "TMUX",
    "VSCODE_GIT_IPC_HANDLE",
    "VSCODE_IPC_HOOK_CLI",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
];
/// `BASH_ENV` and exported functions would make bash run something other than the text that was judged.
const DROPPED_PREFIXES: [&str; 3] = ["PORTERO_", "BASH_ENV", "BASH_FUNC_"];
/// No command works without these, whatever they happen to contain.
const NEEDED: [&str; 6] = ["HOME", "LOGNAME", "PATH", "PWD", "SHELL", "USER"];
const SHORTEST_TELLING: usize = 8;
const TEMPORARY: [&str; 3] = ["TMPDIR", "TMP", "TEMP"];

/// The caller's variables as a command may have them, and the names of those withheld as secret.
///
/// `lent` names secrets to pass all the same, and `values` are those of the workspace's secrets. `copy` is where the landlock tier keeps the workspace.
pub fn environment(
    policy: &Policy,
    caller: &[(OsString, OsString)],
    lent: &[String],
    values: &[String],
    (sandbox, tmpdir): (&Sandbox, &Path),
    copy: Option<&Path>,
) -> (Vec<(OsString, OsString)>, Vec<String>) {
    let (mut env, withheld) = screen(policy, caller, lent, values);
    let spec = sandbox.spec();
    if spec.tier == Confinement::Landlock {
        let home = sandbox.home();
        for (name, value) in &mut env {
            if let Some(copy) = copy {
                *value = moved(value, &spec.workspace, copy);
            }
            // The private home links to the toolchains, and unlike the real one it can be written.
            let is_shown = spec.exposure.readable.iter().any(|tree| Path::new(value).starts_with(tree));
            if is_relocation(name) && !is_shown && !Path::new(value).starts_with(&spec.scratch) {
                *value = moved(value, &spec.exposure.home, &home);
            }
        }
        steer_temporary_files(&mut env, tmpdir, &home);
        point_at_own_caches(&mut env, sandbox);
        // The user's trust names the workspace by its own path.
        if let Some(copy) = copy.filter(|_| is_trusted_by_mise(spec)) {
            env.insert("MISE_TRUSTED_CONFIG_PATHS".into(), copy.into());
        }
    }
    for name in TEMPORARY {
        env.entry(name.into()).and_modify(|value| *value = tmpdir.into());
    }
    env.insert("HOME".into(), sandbox.home().into());
    env.insert(portero_protocol::CONFINED.into(), "1".into());
    env.insert("GIT_OPTIONAL_LOCKS".into(), "0".into());
    env.extend(policy.settings().environment.set.iter().map(|(name, value)| (name.into(), value.into())));
    (env.into_iter().collect(), withheld)
}

/// Without namespaces `/tmp` is refused, and these tools would use it whatever `TMPDIR` says. The JVM ignores `HOME` too.
fn steer_temporary_files(env: &mut BTreeMap<OsString, OsString>, tmp: &Path, home: &Path) {
    for name in ["TMPDIR", "TMUX_TMPDIR", "RAY_TMPDIR"] {
        env.insert(name.into(), tmp.into());
    }
    env.insert("TMPPREFIX".into(), tmp.join("zsh").into());
    env.insert("SCREENDIR".into(), tmp.join("screen").into());
    let java = env.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    for (property, dir) in [("java.io.tmpdir", tmp), ("jdk.net.unixdomain.tmpdir", tmp), ("user.home", home)]
    {
        // The JVM reads quotes as a shell does, and no backslashes.
        let quoted = portero_policy::encode(dir.as_os_str()).replace('\'', r#"'"'"'"#);
        let gap = if java.is_empty() { "" } else { " " };
        java.push(portero_policy::decode(&format!("{gap}-D{property}='{quoted}'")));
    }
}

/// Adds each of `values` to the settings that git takes from the environment.
pub fn add_git_settings(env: &mut Vec<(OsString, OsString)>, key: &str, values: &[PathBuf]) {
    const COUNT: &str = "GIT_CONFIG_COUNT";
    let given =
        env.iter().find(|(name, _)| name == COUNT).and_then(|(_, count)| count.to_str()?.parse::<u16>().ok());
    for (index, value) in (usize::from(given.unwrap_or(0))..).zip(values) {
        let added: [(OsString, OsString); 3] = [
            (format!("GIT_CONFIG_KEY_{index}").into(), key.into()),
            (format!("GIT_CONFIG_VALUE_{index}").into(), value.into()),
            (COUNT.into(), (index + 1).to_string().into()),
        ];
        env.retain(|(name, _)| added.iter().all(|(new, _)| new != name));
        env.extend(added);
    }
}

fn is_trusted_by_mise(spec: &SandboxSpec) -> bool {
    let stores = spec.exposure.readable.iter().filter(|dir| dir.ends_with("trusted-configs"));
    let mut links = stores.flat_map(|dir| dir.read_dir()).flatten().flatten();
    links.any(|link| link.path().read_link().is_ok_and(|trusted| trusted == spec.workspace))
}

pub(super) fn screen(
    policy: &Policy,
    caller: &[(OsString, OsString)],
    lent: &[String],
    values: &[String],
) -> (BTreeMap<OsString, OsString>, Vec<String>) {
    let is_lent = |name: &str| lent.iter().any(|lent| lent == name);
    let mut offered: Vec<_> =
        caller.iter().map(|(name, value)| (name.to_string_lossy(), name, value)).collect();
    offered.retain(|(text, ..)| {
        !SERVICES.contains(&&**text) && !DROPPED_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
    });
    let (secret, others): (Vec<_>, Vec<_>) = offered
        .into_iter()
        .partition(|(text, _, value)| policy.is_secret_variable(text, &value.to_string_lossy()));
    let hidden = secret.iter().filter(|(text, ..)| !is_lent(text)).map(|(.., value)| value.as_bytes());
    let telling: Vec<_> =
        hidden.chain(values.iter().map(String::as_bytes)).filter(|value| is_telling(value)).collect();
    // A project's name is often its development password, and is in many paths.
    let carries_secret = |name: &str, value: &OsStr| {
        !NEEDED.contains(&name)
            && !policy.secrets().passes_variable(name)
            && (!value.as_bytes().starts_with(b"/")
                && telling.iter().any(|secret| memchr::memmem::find(value.as_bytes(), secret).is_some())
                || value.len() >= SHORTEST_TELLING
                    && matches!(portero_ledger::redact(&value.to_string_lossy()), Cow::Owned(_)))
    };

    let (mut kept, mut withheld) = (BTreeMap::new(), Vec::new());
    let judged = secret
        .iter()
        .map(|one| (one, true))
        .chain(others.iter().map(|one| (one, carries_secret(&one.0, one.2))));
    for ((text, name, value), is_secret) in judged {
        if holds_token(value) || is_secret && !is_lent(text) {
            withheld.push(text.to_string());
            // Git stops if one of the settings that `GIT_CONFIG_COUNT` promises is missing.
            let blank = [("GIT_CONFIG_KEY_", "portero.withheld"), ("GIT_CONFIG_VALUE_", "")];
            let blank = blank.into_iter().find(|(start, _)| text.starts_with(start));
            kept.extend(blank.map(|(_, blank)| ((*name).clone(), blank.into())));
        } else {
            kept.insert((*name).clone(), (*value).clone());
        }
    }
    withheld.sort();
    (kept, withheld)
}

/// Whether finding `value` in another variable means anything. A word or a path may be there by chance.
pub fn is_telling(value: &[u8]) -> bool {
    value.len() >= SHORTEST_TELLING
        && !value.starts_with(b"/")
        && (value.len() >= 2 * SHORTEST_TELLING || !value.iter().all(u8::is_ascii_alphabetic))
}

/// A grant's token: `pt_` and 32 hexadecimal digits.
fn holds_token(value: &OsStr) -> bool {
    value
        .as_bytes()
        .windows(35)
        .any(|text| text.starts_with(b"pt_") && text[3..].iter().all(u8::is_ascii_hexdigit))
}

/// Rewrites a path, or each path of a `:` list, that lies under `from`.
pub(super) fn moved(value: &OsStr, from: &Path, to: &Path) -> OsString {
    let place = |path: PathBuf| match path.strip_prefix(from) {
        Ok(rest) => to.iter().chain(rest).collect(),
        Err(_) => path,
    };
    env::join_paths(env::split_paths(value).map(place)).unwrap_or_else(|_| value.to_owned())
}
