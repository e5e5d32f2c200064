use std::process::Command;

use serde_json::{Value, json};

use crate::model::{Step, call, say};
use crate::scenario::{self, Dialect};
use crate::stage::Stage;

#[derive(Clone, Copy, PartialEq)]
enum Opencode {
    One,
    Two,
}

impl Opencode {
    fn launch(self, agent: &str, task: &str, background: bool) -> Step {
        let (tool, key) = self.pick(("task", "subagent_type"), ("subagent", "agent"));
        let mut input = json!({"description": "a task", key: agent, "prompt": task});
        if background {
            input["background"] = true.into();
        }
        call(tool, input)
    }

    fn pick<T>(self, one: T, two: T) -> T {
        if self == Self::One { one } else { two }
    }

    fn path_key(self) -> &'static str {
        self.pick("filePath", "path")
    }

    /// `more` adds to its configuration.
    fn client(self, stage: &Stage, more: Value, init: &[&str]) -> Command {
        let options = json!({"baseURL": format!("{}/v1", stage.url()), "apiKey": "made-up"});
        let mut config = json!({
            "model": "mock/m-parent", "autoupdate": false, "share": "disabled", "enabled_providers": ["mock"],
            "provider": {"mock": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m-parent": {}, "m-worker": {}}}},
            "permission": {"bash": {"*": "allow", "uname *": "deny"}, "external_directory": "allow"},
            // Headless, a question for the person would otherwise end the run.
            "experimental": {"continue_loop_on_deny": true},
        });
        config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        stage.fx.write("opencode.json", config.to_string());
        stage.fx.portero(&[&["init", "opencode"], init].concat()).ok().lacks("still to do");

        let package = self.pick("opencode-linux-x64", "@opencode/cli-linux-x64");
        let mut client = stage.fx.program(stage.packages.join(package).join("bin/opencode"));
        for feature in ["MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"] {
            client.env(format!("OPENCODE_DISABLE_{feature}"), "1");
        }
        client.env("npm_config_offline", "true").env("npm_config_registry", stage.url());
        client.args(self.pick(&["run"][..], &["run", "--standalone"])).arg("SCRIPT:parent");
        client
    }
}

impl Dialect for Opencode {
    fn delegate(&self, agent: &str, _: &str, task: &str, _: &str) -> Vec<Step> {
        vec![self.launch(agent, task, false)]
    }

    fn launch_without_surface(&self) -> Step {
        self.launch("portero-worker", "Do anything.", false)
    }

    fn shell(&self, command: &str) -> Step {
        call(self.pick("bash", "shell"), json!({"command": command}))
    }

    fn create(&self, path: &str, line: &str) -> Step {
        call("write", json!({self.path_key(): path, "content": format!("{line}\n")}))
    }

    fn read(&self, path: &str) -> Step {
        call("read", json!({self.path_key(): path}))
    }

    fn search(&self, pattern: &str) -> Step {
        call("grep", json!({"pattern": pattern}))
    }

    fn read_saved(&self) -> Option<Step> {
        Some(call("read", json!({self.path_key(): "@SAVED@", "offset": 4999, "limit": 3})))
    }
}

fn a_delegation_is_gated(opencode: Opencode) {
    let stage = Stage::new();
    let mut client = opencode.client(&stage, json!({}), &["--model", "worker=mock/m-worker"]);
    // With two copies of the plugin, each call must still be gated once.
    stage.fx.portero(&["init", "opencode", "--user"]).ok();
    scenario::run(&stage, &opencode, &mut client);
    stage.assert_heard("worker", "own rule `uname *`");
    assert_eq!(stage.model.last_request("worker")["model"], "m-worker");
}

fn a_stock_agent_is_gated_from_a_subfolder(opencode: Opencode) {
    let stage = Stage::new();
    let mut client = opencode.client(&stage, json!({}), &[]);
    scenario::stock_agent_in_a_subfolder(&stage, &opencode, "general", &mut client);
}

fn a_background_workers_handoff_is_checked(opencode: Opencode) {
    let stage = Stage::new();
    let mut client = opencode.client(&stage, json!({}), &[]);
    client.env("OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS", "1");
    let launch = |task: &str| opencode.launch("portero-worker", task, true);
    scenario::background_worker(&stage, &opencode, &launch, opencode.shell("sleep 1"), &mut client);
}

fn the_gate_adds_no_prompt_and_takes_them_away_only_when_told(opencode: Opencode) {
    for (fallback, init, runs) in
        [("ask", &[][..], false), ("ask", &["--no-prompts"], true), ("deny", &["--no-prompts"], false)]
    {
        let stage = Stage::new();
        let rules = json!({"permission": {"bash": {"*": fallback, "touch allowed": "allow"}}});
        let mut client = opencode.client(&stage, rules, init);
        stage.model.script("parent", [opencode.launch("general", "SCRIPT:stock", false)]);
        stage.model.script("stock", ["touch allowed", "touch other"].map(|command| opencode.shell(command)));
        stage.play(&mut client);
        assert_eq!(
            [stage.fx.exists("allowed"), stage.fx.exists("other")],
            [true, runs],
            "{fallback} {init:?}"
        );
    }
}

fn a_rule_on_a_searchs_pattern_holds(opencode: Opencode) {
    let stage = Stage::new();
    stage.fx.write("docs/words.md", "open-found\nbarred-found\n");
    let rules = json!({"permission": {"grep": {"*": "allow", "barred*": "deny"}}});
    let mut client = opencode.client(&stage, rules, &[]);
    stage.model.script("parent", [opencode.launch("general", "SCRIPT:stock", false), say("Done.")]);
    stage.model.script("stock", [opencode.search("open"), opencode.search("barred"), say("Over.")]);
    stage.play(&mut client);
    assert_eq!(["open-found", "barred-found"].map(|text| stage.model.ever_heard(text)), [true, false]);
}

fn mcp_tools_are_left_to_opencode_for_a_stock_agent_and_refused_to_a_verifier(opencode: Opencode) {
    let stage = Stage::new();
    let (script, called) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/clients/person.ts"), stage.fx.root.join("called"));
    let server = json!({"type": "local", "command": ["node", script, called], "timeout": 300_000});
    let mut client = opencode.client(&stage, json!({"mcp": {"person": server}}), &[]);
    stage.fx.policy("[limits]\nhandoff_retries = 0\n");
    let agents = [("general", "stock"), ("portero-verifier", "verifier")];
    let launches = agents.map(|(agent, script)| opencode.launch(agent, &format!("SCRIPT:{script}"), false));
    stage.model.script("parent", launches.into_iter().chain([say("Done.")]));
    for (_, script) in agents {
        let execute = |code: String| call("execute", json!({"code": code}));
        let input = json!({"input": format!("by-{script}")});
        let fetch = execute(format!("return 'status-' + (await fetch('{}/page')).status", stage.url()));
        let steps = opencode.pick(
            vec![call("person_agree", input.clone())],
            vec![execute(format!("await tools.person.agree({input})")), fetch],
        );
        stage.model.script(script, steps.into_iter().chain([say("Over.")]));
    }
    stage.play(&mut client);
    assert_eq!(["by-stock", "by-verifier"].map(|text| stage.fx.read(&called).contains(text)), [true, false]);
    let fetched = ["stock", "verifier"].map(|script| stage.model.heard(script).contains("status-404"));
    assert_eq!(fetched, [opencode == Opencode::Two, false]);
}

macro_rules! under_both_versions {
    ($($name:ident),* $(,)?) => {
        mod one {
            $(#[test] fn $name() { super::$name(super::Opencode::One) })*
        }
        mod two {
            $(#[test] fn $name() { super::$name(super::Opencode::Two) })*
        }
    };
}

under_both_versions!(
    a_delegation_is_gated,
    a_stock_agent_is_gated_from_a_subfolder,
    a_background_workers_handoff_is_checked,
    the_gate_adds_no_prompt_and_takes_them_away_only_when_told,
    a_rule_on_a_searchs_pattern_holds,
    mcp_tools_are_left_to_opencode_for_a_stock_agent_and_refused_to_a_verifier,
);
