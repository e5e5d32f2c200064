//! Policy files, `portero policy`, and lending.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use portero_tests::{CANARY, Fixture};

use crate::fixture;

const NO_TERRAFORM: &str = r#"
[[rule]]
id = "no-terraform-apply"
command = "terraform apply *"
decision = "forbid"            # or "authorize", "allow"
roles = ["worker"]             # default: all
reason = "Only the release pipeline changes infrastructure."
match = ["terraform apply -auto-approve"]     # examples, checked at load
not_match = ["terraform plan"]

[secrets]
hide = ["config/prod/**"]
show = ["tests/fixtures/*.pem"]
"#;

const ALLOW_VERSION: &str = "[[rule]]\nid = 'version'\ncommand = 'python3 -VV'\ndecision = 'allow'\n";

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn project_policy(fx: &Fixture, text: &str) {
    fx.write("portero.toml", text);
    fs::set_permissions(fx.project.join("portero.toml"), fs::Permissions::from_mode(0o644)).unwrap();
}

#[test]
fn an_admins_day() {
    let fx = fixture();
    let token = fx.grant(&["--role", "worker", "--surface", "src", "--allow", "terraform *"]);
    for _ in 0..3 {
        fx.run(&token, "python3 -VV").denied("unauthorized");
    }
    fx.run(&token, "rm src/a.py").denied("delete");
    let applied = fx.run(&token, "false && terraform apply").exits(1).id();
    let stats = fx.portero(&["audit", "stats"]).ok().prints("python3 -VV").stdout;
    assert!(stats.find("unauthorized").unwrap() < stats.find("delete").unwrap(), "{stats}");

    let (draft, text) = (fx.root.join("draft.toml"), format!("{ALLOW_VERSION}{NO_TERRAFORM}"));
    let check = || fx.portero(&["policy", "check", draft.to_str().unwrap()]);
    fx.write(&draft, text.replacen("decision", "decison", 1));
    check().exits(1).prints("draft.toml:4:1").prints("did you mean `decision`?");
    fx.write(&draft, &text);
    check().ok();

    let replay = ["policy", "replay", draft.to_str().unwrap(), "--json"];
    fx.portero(&replay[..3])
        .ok()
        .prints("4 decisions of 5 commands would change: 3 newly allowed, 1 newly denied");
    let last = fx.portero(&replay).ok().json_lines().pop().unwrap();
    assert_eq!([&last["id"], &last["now"], &last["rule"]], [&applied, "denied", "no-terraform-apply"]);

    let daemon = fx.daemon_pid();
    fx.policy(&text);
    fx.run(&token, "python3 -VV").ok().prints("Python 3");
    fx.run(&token, "terraform apply").denied("no-terraform-apply").says("release pipeline");
    fx.portero(&["explain", "--grant", &token, "-c", "ls; terraform apply"])
        .exits(126)
        .prints("policy.toml:6");

    fx.policy("[[rule]\n");
    for restarted in [false, true] {
        fx.run(&token, "terraform apply").denied("no-terraform-apply").says("policy.toml:1:");
        fx.run(&token, "python3 -VV").ok().says("last good policy");
        assert_eq!(fx.daemon_pid() != daemon, restarted);
        fx.portero(&["daemon", "stop"]).ok();
    }
    fx.portero(&["policy", "check"]).exits(1);
    fx.portero(&["audit", "verify"]).ok();
    assert!(fx.ledger().iter().filter(|record| record["event"] == "policy").count() >= 3);
}

#[test]
fn with_no_last_good_policy_nothing_runs() {
    let fx = fixture();
    let flags = ["--role", "worker", "--surface", "src"];
    fx.policy("[secrets]\nhdie = []\n");
    fx.run_with(&flags, "touch src/c.py").exits(125).says("did you mean `hide`?");
    fx.policy("");
    fs::set_permissions(fx.gate.join("policy.toml"), fs::Permissions::from_mode(0o666)).unwrap();
    fx.run_with(&flags, "touch src/c.py").exits(125).says("writable by others");
    fx.portero(&["policy", "check"]).exits(1).prints("writable by others");
    assert!(!fx.exists("src/c.py"));
    fx.policy("").run_with(&flags, "touch src/c.py").ok();
}

#[test]
fn a_project_only_tightens_until_it_is_trusted() {
    let fx = fixture();
    let token = fx.grant(&["--role", "worker", "--surface", "src"]);
    let text = format!("{ALLOW_VERSION}{NO_TERRAFORM}");
    project_policy(&fx, &text);
    fx.run(&token, "python3 -VV").denied("unauthorized").says("portero policy trust");
    fx.run(&token, "terraform apply").denied("no-terraform-apply").lacks("policy trust");
    fx.portero(&["policy", "check"]).ok().prints("2 warnings");

    let mut from_below = fx.command(&["policy", "trust"]);
    portero_tests::Outcome::from(from_below.current_dir(fx.project.join("src")).output().unwrap())
        .ok()
        .prints("python3 -VV");
    fx.run(&token, "python3 -VV").ok();
    fx.portero(&["policy", "show"]).ok().prints("portero.toml:17").lacks("not trusted");

    project_policy(&fx, &format!("{text}# edited\n"));
    fx.run(&token, "python3 -VV").denied("unauthorized");
    fx.portero(&["policy", "trust"]).ok();
    fx.portero(&["policy", "trust", "--revoke"]).ok();
    fx.run(&token, "python3 -VV").denied("unauthorized");

    project_policy(&fx, "rules = 1");
    fx.portero(&["policy", "trust"]).exits(1).prints("is not trusted");
}

#[test]
fn secrets_follow_an_edit_at_once() {
    let fx = fixture();
    let key = "-----BEGIN PRIVATE KEY-----\nfixture-key\n";
    fx.write("config/prod/db.yml", "prod-value\n").write("tests/fixtures/a.pem", key);
    let token = fx.worker("src");
    let search = "grep -rh -e prod-value -e fixture-key config tests";
    fx.run(&token, search).prints("prod-value").lacks("fixture-key\n");
    fx.policy(&format!("\u{feff}{}", NO_TERRAFORM.replace('\n', "\r\n")));
    fx.run(&token, search).prints("fixture-key").lacks("prod-value\n");
    fx.run(&token, "cat config/prod/db.yml").denied("secret");
}

#[test]
fn an_admin_adds_a_role() {
    let fx = fixture();
    let flags = ["--role", "scribe", "--surface", "docs"];
    fx.run_with(&flags, "true").exits(2).says("unknown role");
    fx.policy("[roles.scribe]\nruns = 'authorized'\nwrites = 'surface'\nallow = ['python3 -VV']");
    fx.run_with(&flags, "python3 -VV > docs/version.md").ok();
    assert!(fx.read("docs/version.md").starts_with("Python 3"));
    fx.run_with(&flags, "python3 -c 1").denied("unauthorized");
}

#[test]
fn only_an_exact_check_of_a_trusted_policy_borrows_secrets() {
    let mut fx = fixture();
    fx.set("DATABASE_URL", format!("postgres://app:{CANARY}@db/app"));
    let script = "import os\nprint('url', os.environ.get('DATABASE_URL'))\n\
                  for name in '.env.test', '.env':\n    print(name, 'stand-in' not in open(name).read() and open(name).read())\n";
    fx.write(".env.test", "KEY=only-for-tests\n").write("t.py", script);
    project_policy(
        &fx,
        "[[lend]]\ncheck = 'python3 t.py'\nfiles = ['.env.test']\nvariables = ['DATABASE_URL']",
    );
    let grants = [&["--role", "worker", "--surface", "src"][..], &["--role", "verifier"]]
        .map(|role| fx.grant(&[role, &["--allow", "*", "--check", "python3 t.py"]].concat()));
    let lends_nothing = |token, text| fx.run(token, text).ok().prints("url None").prints(".env.test False");
    lends_nothing(&grants[0], "python3 t.py");

    fx.portero(&["policy", "trust"]).ok();
    for token in &grants {
        for text in ["python3 t.py", "cd . && python3 t.py 2>&1 | tail -n 9"] {
            let lent = fx.run(token, text).ok().prints("url [masked]").prints(".env.test KEY=[masked]");
            lent.prints(".env False").lacks(CANARY).lacks("only-for-tests");
        }
        for text in [
            "python3 t.py -v",
            "python3 t.py; true",
            "python3 t.py | cat",
            "A=1 python3 t.py",
            "python3 < t.py",
        ] {
            lends_nothing(token, text);
        }
    }
    fx.bash(&format!("grep -r -e {CANARY} -e only-for-tests \"$PORTERO_HOME/audit\"")).exits(1);
}

#[test]
fn show_gives_each_value_its_origin() {
    let fx = fixture();
    fx.policy("\n[limits]\nprocesses = 77\n");
    let shown = fx.portero(&["policy", "show"]).ok().prints("builtin/commands.toml:").stdout;
    let lines: Vec<_> = shown.lines().filter(|line| line.starts_with("limits.processes")).collect();
    assert!(
        matches!(lines[..], [line] if line.contains("= 77 ") && line.ends_with("policy.toml:3")),
        "{lines:?}"
    );
    let report = fx.portero(&["policy", "show", "--json"]).ok().json();
    let entry = report["entries"].as_array().unwrap().iter().find(|entry| entry["value"] == 77).unwrap();
    assert_eq!(entry["origin"]["layer"], "user");
}

#[test]
fn check_names_what_it_cannot_read() {
    let fx = fixture();
    fx.write("wide.toml", NO_TERRAFORM.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    fx.portero(&["policy", "check", "wide.toml"]).exits(1).prints("UTF-16");
    fx.portero(&["policy", "check", "missing.toml"]).exits(2).says("missing.toml");
    fx.write("idle.toml", ALLOW_VERSION.replace("python3 -VV", "rm a"));
    let report = fx.portero(&["policy", "check", "--json", "idle.toml"]).ok().json();
    assert_eq!(
        [&report["problems"][0]["severity"], &report["problems"][0]["file"]],
        ["warning", "idle.toml"]
    );
}

#[test]
fn the_examples_and_the_manuals_snippets_load() {
    let fx = fixture();
    for (name, layer) in [("system", "system"), ("user", "user"), ("portero", "user")] {
        let path = in_repository(&format!("examples/policy/{name}.toml"));
        fx.portero(&["policy", "check", "--layer", layer, path.to_str().unwrap()]).ok().lacks("warning");
    }
    let manual = fs::read_to_string(in_repository("docs/reference/policy.md")).unwrap();
    let snippets: Vec<_> =
        manual.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!snippets.is_empty());
    for snippet in snippets {
        fx.write("snippet.toml", snippet).portero(&["policy", "check", "snippet.toml"]).ok().lacks("warning");
    }
}

#[test]
fn the_shipped_schema_is_current() {
    let shipped = fs::read_to_string(in_repository("docs/policy.schema.json")).unwrap();
    let current = fixture().portero(&["policy", "schema"]).ok().stdout;
    assert!(shipped == current, "run: portero policy schema > docs/policy.schema.json");
}

#[test]
fn a_request_that_no_policy_admits_still_has_a_report() {
    let fx = fixture();
    fx.policy("[[[");
    let outcome = fx.run_with(&["--role", "reader"], "true").exits(125);
    assert_eq!(outcome.report["verdict"], "error");
    assert!(outcome.report["reason"].as_str().unwrap().contains("no last good policy"));
}

#[test]
fn what_the_users_file_may_not_say_is_noted_once() {
    let fx = fixture();
    fx.policy("disable = ['mine']\n[[rule]]\nid = 'mine'\ncommand = 'x'\ndecision = 'forbid'\n");
    fx.run_with(&["--role", "reader"], "true").ok().says("`mine` stays");
    fx.run_with(&["--role", "reader"], "true").ok().lacks("`mine` stays");
}
