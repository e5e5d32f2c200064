//! Attaching the gate to Codex, and Codex's trust in its hooks.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::rules::{RULES_FILE, own_rules};
use crate::connect::PATIENCE;
use crate::runtimes::adapter::Setup;
use crate::runtimes::adapter::findings::Findings;
use crate::runtimes::adapter::hook_settings::Hooks;
use crate::runtimes::adapter::paths::{Site, moved_or_at_home};
use crate::runtimes::adapter::plan::Plan;
use crate::runtimes::adapter::settings::{self, items};
use crate::runtimes::adapter::stamp::stamp;

const HOOKS: Hooks =
    Hooks { runtime: "codex", after_calls: &[("PostToolUse", Some("apply_patch|.*wait_agent"))] };

pub fn user_folder() -> Option<PathBuf> {
    moved_or_at_home("CODEX_HOME", ".codex")
}

pub fn attach(plan: &mut Plan, setup: &Setup) -> Result<(), String> {
    plan.merge(setup.folder.join("hooks.json"), |settings| HOOKS.merge(settings, setup.hook))?;
    plan.own(setup.folder.join(RULES_FILE), setup.program.map(|program| stamp("#", "") + &own_rules(program)))
}

pub fn examine(site: &Site, findings: &mut Findings) -> Result<(), String> {
    let project = &site.project;
    let folders = user_folder().into_iter().chain(site.folders().map(|folder| folder.join(".codex")));
    folders.for_each(|folder| HOOKS.find(folder.join("hooks.json"), findings));
    if findings.files.is_empty() {
        return Ok(());
    }
    let user = user_folder().unwrap_or_default();
    let config = settings::toml(&user.join("config.toml"))?;
    let lookup = |config: &toml_edit::DocumentMut, keys: &[&str]| {
        keys.iter().try_fold(config.as_item(), |item, key| item.get(key)).cloned().unwrap_or_default()
    };
    let local = settings::toml(&project.join(".codex/config.toml"))?;
    let switch =
        |config| ["hooks", "codex_hooks"].iter().find_map(|key| lookup(config, &["features", key]).as_bool());
    if switch(&local).or(switch(&config)) == Some(false) {
        return Err("hooks are disabled by features.hooks in Codex's config.toml: take it out".into());
    }
    if !findings.files.iter().any(|file| file.with_file_name(RULES_FILE).exists()) {
        findings
            .mend_by_init(format!("without {}, Codex's sandbox keeps the shim from the daemon", RULES_FILE));
    }
    let level = lookup(&config, &["projects", &project.to_string_lossy(), "trust_level"]);
    if !findings.files.iter().any(|file| file.starts_with(&user)) && level.as_str() != Some("trusted") {
        findings.problems.push(
            "Codex skips the hooks of a project that is not trusted: start it here, and trust the project"
                .into(),
        );
    }

    let untrusted = "Codex skips hooks that are disabled or not trusted: review the gate's with /hooks in Codex, \
                         or run init again with --trust";
    let states = lookup(&config, &["hooks", "state"]);
    let is_ours = |key: &str| findings.files.iter().any(|file| key.starts_with(&*file.to_string_lossy()));
    if !states.as_table_like().is_some_and(|states| states.iter().any(|(key, _)| is_ours(key))) {
        return Err(untrusted.into());
    }
    // Only Codex knows whether a recorded hash still fits its hook.
    let listed = listed_hooks(&site.start)
        .map_err(|error| format!("cannot ask Codex whether the hooks are still trusted: {error}"))?;
    let runs = |hook: &Value| {
        hook["enabled"] != false && matches!(hook["trustStatus"].as_str(), Some("trusted" | "managed"))
    };
    if listed.is_empty() || !listed.iter().all(runs) { Err(untrusted.into()) } else { Ok(()) }
}

/// Records what Codex's `/hooks` would, for the gate's hooks alone.
pub fn trust(project: &Path) -> Result<Plan, String> {
    let hooks =
        listed_hooks(project).map_err(|error| format!("cannot ask Codex about its hooks: {error}"))?;
    if hooks.is_empty() {
        return Err("Codex lists none of the gate's hooks: start it here once, and trust the project".into());
    }
    let path = user_folder().ok_or("there is no home folder: set HOME")?.join("config.toml");
    let mut config = settings::toml(&path)?;
    for hook in &hooks {
        let (key, hash) =
            hook["key"].as_str().zip(hook["currentHash"].as_str()).ok_or("Codex gave a hook no hash")?;
        settings::set_text(&mut config, &["hooks", "state", key, "trusted_hash"], hash)
            .map_err(|why| format!("cannot merge into {}: {why}", path.display()))?;
    }
    let mut plan = Plan::default();
    plan.put(path, Some(config.to_string()))?;
    Ok(plan)
}

/// The gate's hooks as Codex sees them in `project`, each with its `key`, `currentHash` and `trustStatus`.
fn listed_hooks(project: &Path) -> io::Result<Vec<Value>> {
    let mut server = Command::new("codex")
        .arg("app-server")
        .current_dir(project)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let (mut input, output) =
        server.stdin.take().zip(server.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let client = json!({"name": "portero", "version": portero_protocol::RELEASE});
    let requests = [
        json!({"id": 1, "method": "initialize", "params": {"clientInfo": client}}),
        json!({"method": "initialized"}),
        json!({"id": 2, "method": "hooks/list", "params": {"cwds": [project.to_string_lossy()]}}),
    ];
    let (sender, answer) = mpsc::channel();
    thread::spawn(move || {
        requests.iter().try_for_each(|request| writeln!(input, "{request}")).ok()?;
        let mut replies =
            BufReader::new(output).lines().map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok());
        sender.send(replies.find(|reply| reply["id"] == 2)?).ok()
    });
    let deadline = Instant::now() + PATIENCE;
    let reply = answer.recv_timeout(PATIENCE);
    // It leaves when its input closes. Killed sooner, it might be in the middle of writing its own state.
    while server.try_wait()?.is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    let _ = server.kill().and_then(|()| server.wait());
    let reply = reply.map_err(|_| io::Error::other("`codex app-server` did not list its hooks"))?;
    let hooks = items(&reply["result"]["data"]).iter().flat_map(|folder| items(&folder["hooks"]));
    Ok(hooks.filter(|hook| HOOKS.program_of(hook).is_some()).cloned().collect())
}
