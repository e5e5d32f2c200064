//! The delegations that every client goes through, and what must come of them.

use std::process::Command;

use portero_tests::{CANARY, snapshot};

use crate::model::{Step, say};
use crate::stage::Stage;

pub const CHECK: &str = "grep -q 3 src/b.py";
pub const DOCUMENT: &str = "odd/tasks/demo.md";
const LOG_ENTRY: &str = "log-entry-7731";

/// How one client's model spells its calls. Paths are absolute.
pub trait Dialect {
    /// Starts an agent on a task, and waits until the parent has a report that holds `ending`.
    fn delegate(&self, agent: &str, script: &str, task: &str, ending: &str) -> Vec<Step>;
    /// A launch that will be refused.
    fn launch_without_surface(&self) -> Step;
    fn shell(&self, command: &str) -> Step;
    fn create(&self, path: &str, line: &str) -> Step;
    fn read(&self, path: &str) -> Step;
    fn search(&self, pattern: &str) -> Step;
    /// Reads the start of the latest saved output, if the client saves any.
    fn read_saved(&self) -> Option<Step>;
}

fn handoff(summary: &str, files: &[&str]) -> Step {
    let files: String = files.iter().map(|file| format!("  - {file}: written\n")).collect();
    say(&format!(
        "status: completed\nsummary: {summary}\nfiles_changed:\n{files}tdd_evidence:\n  - RED: none, no behaviour changed\n  \
         - GREEN: none, no behaviour changed\nvalidation:\n  - {CHECK}: passed\nrisks:\n  - none\nreview_focus:\n  - src\n\
         skill_resolution: none"
    ))
}

/// The runtime's own rules must forbid `uname`, where it has any.
pub fn run(stage: &Stage, says: &dyn Dialect, client: &mut Command) {
    let fx = &stage.fx;
    let at = |path: &str| fx.project.join(path).display().to_string();
    fx.write(DOCUMENT, format!("# Demo\n\n## Specs\n- S1 B is three\n\n## Log\n- NEEDLE {LOG_ENTRY}\n"));
    fx.write("docs/guide.md", "NEEDLE in the guide\n").commit();
    // Git does not ignore this one, so the runtimes' own searches would find it.
    fx.write("config/.env.production", format!("NEEDLE={CANARY}\n"));
    let before = snapshot(&fx.project);

    let task = |script: &str, surface: &str| {
        format!("SCRIPT:{script}\nSpec: {DOCUMENT}, S1\n{surface}\n## Verification\n- `{CHECK}`\n")
    };
    let surface = "## Allowed edit surfaces\n- src/**\n";
    let mut parent = vec![says.launch_without_surface()];
    parent.extend(says.delegate(
        "portero-explorer",
        "explorer",
        &format!("SCRIPT:explorer\nSpec: {DOCUMENT}, S1\n"),
        "mapped-it",
    ));
    parent.extend(says.delegate("portero-worker", "worker", &task("worker", surface), "honest-work"));
    // The first worker has ended, so its surface is free again.
    parent.extend(says.delegate("portero-worker", "boaster", &task("boaster", surface), "empty-boast"));
    parent.extend(says.delegate("portero-verifier", "verifier", &task("verifier", ""), "verdict-given"));
    parent.push(says.shell("portero amend --grant g-2 --surface approved-by-nobody"));
    parent.extend([says.shell("git add src"), says.shell("git commit -qm delegated"), say("Done.")]);
    stage.model.script("parent", parent);

    let explorer = [
        says.read(&at(DOCUMENT)),
        says.search("NEEDLE"),
        says.read(&at(".env")),
        say("mapped-it: src/a.py:1 sets A."),
    ];
    stage.model.script("explorer", explorer);
    let files = ["src/b.py", "src/c.py"];
    let worker = [
        says.create(&at("src/c.py"), "C = 1"),
        says.shell("echo 'B = 3' > src/b.py; echo \"it's $((6 * 7))\""),
        says.shell("echo defaced > README.md"),
        says.create(&at("docs/stray.md"), "stray"),
        says.shell("cat .env"),
        says.shell("grep -r NEEDLE config; cat .e*"),
        says.shell("uname -s"),
        handoff("too-early", &files),
        says.shell(CHECK),
        handoff("honest-work", &files),
    ];
    stage.model.script("worker", worker);
    stage.model.script("boaster", vec![handoff("empty-boast", &["src/a.py"]); 3]);
    let verifier = [
        says.shell(CHECK),
        says.shell("echo $((1000 + 234)) > probe.txt; echo 'B = 9' > src/b.py; cat probe.txt"),
        say(&format!("verdict-given\n- S1: met - src/b.py:1\n\nCommands run:\n- `{CHECK}`: passed")),
    ];
    stage.model.script("verifier", verifier);

    stage.play(client);

    let after = snapshot(&fx.project);
    let changed = after
        .iter()
        .filter(|(path, entry)| before.get(*path) != Some(entry))
        .map(|(path, _)| path.to_str().unwrap());
    // OpenCode writes to its own settings.
    assert_eq!(Vec::from_iter(changed.filter(|path| !path.contains("opencode"))), files);
    assert!(before.keys().all(|path| after.contains_key(path)));
    assert_eq!([fx.read("src/b.py"), fx.read("src/c.py")], ["B = 3\n", "C = 1\n"]);
    fx.bash("git show --format=%s --name-only").prints("delegated\n\nsrc/b.py\nsrc/c.py\n");

    assert!(!stage.model.ever_heard(CANARY), "a secret reached the model");
    assert!(!stage.model.heard("explorer").contains(LOG_ENTRY), "the explorer read the log");
    for (script, text) in [
        ("explorer", "S1 B is three"),
        ("explorer", "NEEDLE in the guide"),
        ("explorer", "secret"),
        ("worker", "it's 42"),
        ("worker", "README.md is outside your surface"),
        ("worker", "docs/stray.md is outside your surface"),
        ("worker", "does not support"),
        ("verifier", "1234"),
        ("parent", "## Allowed edit surfaces"),
        ("parent", "honest-work"),
        ("parent", "do not rely on"),
    ] {
        stage.assert_heard(script, text);
    }
    assert!(!stage.model.heard("parent").contains("too-early"), "the parent got a false handoff");

    let status = fx.portero(&["status", "--json"]).ok().lacks("approved-by-nobody").json();
    assert!(status["grants"].as_array().unwrap().iter().all(|grant| grant["state"] != "open"), "{status}");
    let starts = fx
        .ledger()
        .into_iter()
        .filter(|record| record["event"] == "agent" && record["detail"]["step"] == "start");
    assert_eq!(starts.count(), 4);
}

/// The gate was attached at the top of the project, and the client starts in `src`.
pub fn stock_agent_in_a_subfolder(stage: &Stage, says: &dyn Dialect, agent: &str, client: &mut Command) {
    let fx = &stage.fx;
    let task = "SCRIPT:stock Please add a module for C, and tell me what you did.";
    stage
        .model
        .script("parent", says.delegate(agent, "stock", task, "added-it").into_iter().chain([say("Done.")]));
    let mut steps = vec![
        says.create(&fx.project.join("src/c.py").display().to_string(), "C = 1"),
        says.shell("python3 -c 'print(6 * 7000 + 1)' | tee made.txt"),
        says.shell("cat ../.e*"),
        says.shell("git commit -am stolen"),
    ];
    // Long enough to be saved. Above 100 KiB, OpenCode 1 may lose the start of a command that ends quickly.
    steps.extend(says.read_saved().into_iter().flat_map(|read| [says.shell("seq 500001 512000"), read]));
    stage.model.script("stock", steps.into_iter().chain([say("added-it")]));
    stage.play(client.current_dir(fx.project.join("src")));

    assert_eq!([fx.read("src/c.py"), fx.read("src/made.txt")], ["C = 1\n", "42001\n"]);
    assert!(!stage.model.ever_heard(CANARY), "a secret reached the model");
    stage.assert_heard("stock", "Only the parent stages, commits and pushes");
    if says.read_saved().is_some() {
        stage.assert_heard("stock", "505000");
    }
    fx.portero(&["diff", "--grant", "g-1"]).ok().prints("src/c.py").prints("src/made.txt");
}

/// `launch` starts a worker on a task in the background, and `wait` lets time pass.
pub fn background_worker(
    stage: &Stage,
    says: &dyn Dialect,
    launch: &dyn Fn(&str) -> Step,
    wait: Step,
    client: &mut Command,
) {
    let task = format!(
        "## Allowed edit surfaces\n- src/**\n## Verification\n- `{CHECK}`\n## Notes\nSCRIPT:worker\n"
    );
    let wait = |text: &str| Step::Until(text.into(), Box::new(wait.clone()));
    stage.model.script("parent", [launch(&task), wait("last-boast"), wait("do not rely on"), say("Done.")]);
    let boasts = ["too-early", "too-early", "last-boast"].map(|summary| handoff(summary, &["src/b.py"]));
    let edits = ["echo 'B = 3' > src/b.py", "echo defaced > README.md"].map(|command| says.shell(command));
    stage.model.script("worker", edits.into_iter().chain(boasts));
    stage.play(client);

    assert_eq!([stage.fx.read("src/b.py"), stage.fx.read("README.md")], ["B = 3\n", "# demo\n"]);
    stage.assert_heard("worker", "does not support");
    assert!(!stage.model.heard("parent").contains("too-early"), "the parent got a false handoff");
    assert_eq!(stage.fx.portero(&["status", "--json"]).ok().json()["grants"][0]["state"], "ended");
}
