//! A day's work of seven subagents, done for real through the hook, and then spread over the hours of a day.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use portero_tests::{Fixture, Outcome};
use serde_json::{Value, json};

/// Markup that would run, load or hide something if it got into the page as markup.
pub const HOSTILE: &str =
    "</script></pre><img src=//127.0.0.1:9/x onerror=alert(1)><script>window.hacked=1</script><!--";

const TESTS: &str = "python3 -m unittest discover -s tests";
const POLICY: &str = "[[rule]]\nid = \"no-in-place-sed\"\ncommand = \"sed -i *\"\ndecision = \"warn\"\n";

struct Agent<'a> {
    fx: &'a Fixture,
    id: &'a str,
    kind: &'a str,
}

impl<'a> Agent<'a> {
    fn launch(fx: &'a Fixture, id: &'a str, kind: &'a str, task: &str) -> Self {
        let (agent, call) = (Self { fx, id, kind }, format!("launch-{id}"));
        let input = json!({"description": "d", "subagent_type": kind, "prompt": task});
        send(fx, "PreToolUse", json!({"tool_name": "Agent", "tool_input": input, "tool_use_id": call}));
        let sidecar = json!({"agentType": kind, "toolUseId": call}).to_string();
        fx.write(fx.home.join(format!("session/subagents/agent-{id}.meta.json")), sidecar);
        agent.send("SubagentStart", json!({}));
        agent
    }

    fn send(&self, event: &str, mut fields: Value) -> Outcome {
        fields["agent_id"] = self.id.into();
        fields["agent_type"] = self.kind.into();
        send(self.fx, event, fields)
    }

    fn shim(&self, command: &str) -> String {
        let call = json!({"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": "call"});
        let answer = self.send("PreToolUse", call).json();
        answer["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap().into()
    }

    /// Each command with the exit code that it must have.
    #[track_caller]
    fn works(&self, commands: &[(i32, &str)]) -> &Self {
        for (code, command) in commands {
            self.fx.bash(&self.shim(command)).exits(*code);
        }
        self
    }

    fn looks_around(&self, times: usize) -> &Self {
        let looks =
            ["git status --short", "ls src tests", "grep -rn def src", "cat README.md", "git log --oneline"];
        self.works(&Vec::from_iter(looks.iter().cycle().take(times).map(|command| (0, *command))))
    }

    fn answers(&self, text: &str) {
        self.send("SubagentStop", json!({"stop_hook_active": false, "last_assistant_message": text}));
    }

    fn drafts(&self, summary: &str) -> String {
        self.fx
            .bash(&self.shim("portero handoff draft"))
            .ok()
            .stdout
            .replace("<what changed and why>", summary)
            .replace("<why the task needs it>", "The task needs it.")
    }
}

fn send(fx: &Fixture, event: &str, mut fields: Value) -> Outcome {
    let common = json!({
        "hook_event_name": event,
        "session_id": "s1",
        "transcript_path": fx.home.join("session.jsonl"),
        "cwd": fx.project,
        "permission_mode": "default",
    });
    fields.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    fx.feed(&["hook", "claude"], fields.to_string()).ok()
}

fn task(goal: &str, surface: &[&str]) -> String {
    let surface: String = surface.iter().map(|entry| format!("- {entry}\n")).collect();
    format!("{goal}\n\n## Allowed edit surfaces\n{surface}\n## Verification\n- `{TESTS}`\n")
}

fn new_test(module: &str, assertion: &str) -> String {
    format!(
        "cat > tests/test_{module}.py <<'END'\nimport sys, unittest\nsys.path.insert(0, 'src')\nimport {module}\n\n\n\
         class Test(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual({assertion})\nEND"
    )
}

pub fn fixture() -> Fixture {
    let mut fx = Fixture::new(env!("CARGO_BIN_EXE_portero"));
    fx.set("PORTERO_HOOK_TIMEOUT", "300").set("TZ", "UTC").policy(POLICY);
    fx.write("src/prices.py", "def total(items):\n    return sum(items[1:])\n");
    fx.write("src/export.py", "def row(cells):\n    return ';'.join(cells)\n");
    fx.write("src/limits.py", "def most():\n    return 10\n").commit();
    morning(&fx);
    afternoon(&fx);
    fx
}

fn morning(fx: &Fixture) {
    let explorer = Agent::launch(fx, "a", "Explore", "Find out where an order's total is worked out.");
    explorer.looks_around(12).works(&[(126, "cat .env")]).answers("It is `total` in src/prices.py.");

    let prices =
        task("Fix the total, which leaves out the first item.", &["src/prices.py", "tests/test_prices.py"]);
    let prices = Agent::launch(fx, "b", "portero-worker", &prices);
    let export = task("Export rows with commas, not semicolons.", &["src/export.py", "tests/test_export.py"]);
    let export = Agent::launch(fx, "c", "portero-worker", &export);
    prices.looks_around(6).works(&[(0, &new_test("prices", "prices.total([1, 2]), 3")), (1, TESTS)]);
    export.looks_around(5).works(&[(126, "mypy src/export.py")]);
    prices.works(&[
        (0, r"sed -i 's/items\[1:\]/items/' src/prices.py"),
        (0, TESTS),
        (126, "cd src && mypy ."),
    ]);
    for denied in fx.portero(&["status", "--json"]).json()["denied"].as_array().unwrap() {
        fx.portero(&["decline", denied["id"].as_str().unwrap()]).ok();
    }
    prices.answers(&prices.drafts("The total counts every item."));
    export.works(&[(0, "sed -i \"s/';'/','/\" src/export.py"), (126, "git commit -am 'Use commas'")]);
    export.works(&[(126, "echo 'Rows are separated by commas.' >> README.md")]).looks_around(4);
    export.works(&[(0, &new_test("export", "export.row(['a', 'b']), 'a,b'")), (0, TESTS)]);
    export.answers(&export.drafts("Rows have commas. The README waits for approval."));
}

fn afternoon(fx: &Fixture) {
    let verifier = format!("Check that totals and exports work.\n\n## Verification\n- `{TESTS}`\n");
    let verifier = Agent::launch(fx, "d", "portero-verifier", &verifier);
    let docs = Agent::launch(
        fx,
        "e",
        "general-purpose",
        "Move the guide to docs/manual.md, and add a part on exports.",
    );
    verifier.looks_around(7).works(&[(0, TESTS), (126, "pip install hypothesis")]);
    docs.looks_around(4)
        .works(&[(0, "mv docs/guide.md docs/manual.md"), (0, "echo '# Exports' > docs/exports.md")]);
    verifier.looks_around(6);
    docs.works(&[(126, "git push"), (126, "git reset --hard origin/main")]).answers("The guide is moved.");

    let limits = task("Raise the limit to 20 items.", &["src/limits.py", "tests/test_limits.py"]);
    let limits = Agent::launch(fx, "f", "portero-worker", &limits);
    let cleanup =
        Agent::launch(fx, "g", "portero-worker", &task("Remove the unused module b.", &["src/b.py"]));
    limits.looks_around(8).works(&[(0, "sed -i s/10/20/ src/limits.py")]);
    cleanup.looks_around(5).works(&[(126, "rm src/b.py")]);
    limits.works(&[(0, &new_test("limits", "limits.most() > 0, True")), (0, TESTS)]);
    limits.answers(&limits.drafts("The limit is 20."));
    let claim = cleanup.drafts("Module b is gone.");
    let claim = format!("status: completed\n{}", claim.split_once('\n').unwrap().1);
    (0..3).for_each(|_| cleanup.answers(&claim));
}

/// An agent that puts markup wherever it can.
pub fn add_hostile_agent(fx: &Fixture) {
    let kind = format!("\"'>{HOSTILE}");
    Agent::launch(fx, "h", &kind, HOSTILE).works(&[(0, &format!("echo '{HOSTILE}'"))]).answers(HOSTILE);
    let made =
        fx.feed(&["grant", "--role", "worker", "--surface", "docs", "--name", &kind, "--task", "-"], HOSTILE);
    let worker = made.ok().stdout.trim().to_owned();
    let name = "<img src=x onerror=alert(2)>\u{202e}";
    fx.run(&worker, &format!("echo '{HOSTILE}' > 'docs/{name}'")).ok();
    fx.run(&worker, &format!("echo '{HOSTILE}' > '{name}'")).held("surface");
    fx.run(&worker, &format!("'\" onfocus=alert(3) autofocus x=\"' '{HOSTILE}'")).denied("unauthorized");
    fx.feed(&["handoff", "check", "--grant", &worker], format!("status: {HOSTILE}")).exits(1);
}

/// Gives the records times from yesterday morning on, with a lunch break, and chains them anew.
pub fn spread_over_a_day(fx: &Fixture) {
    fx.portero(&["daemon", "stop"]).ok();
    let file = fs::read_dir(fx.gate.join("audit")).unwrap().map(|file| file.unwrap().path());
    let file = file.into_iter().find(|file| file.extension().is_some_and(|kind| kind == "jsonl")).unwrap();
    let yesterday = jiff::tz::TimeZone::UTC.to_datetime(Timestamp::now()).date().yesterday().unwrap();
    let mut time: Timestamp = format!("{yesterday}T08:40:00Z").parse().unwrap();
    let (mut previous, mut chained) = (String::new(), String::new());
    for (at, mut record) in fx.ledger().into_iter().enumerate() {
        let is_after_lunch = record["event"] == "grant" && record["role"] == "general";
        time += SignedDuration::from_secs(if is_after_lunch { 5400 } else { 20 + at as i64 * 37 % 150 });
        record.as_object_mut().unwrap().shift_remove("hash");
        record["time"] = time.to_string().into();
        record["host"] = "laptop".into();
        record["prev"] = previous.into();
        let line = record.to_string();
        let body = line.strip_suffix('}').unwrap();
        previous = blake3::hash(body.as_bytes()).to_hex().to_string();
        chained += &format!("{body},\"hash\":\"{previous}\"}}\n");
    }
    fs::write(file, chained).unwrap();
    fx.portero(&["audit", "verify"]).ok();
}
