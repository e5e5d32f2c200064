//! `portero report`, as far as that needs no browser. `tests/projects/report` opens the page in one.

use std::os::unix::fs::PermissionsExt;

use portero_ledger::{Entry, Kind, Ledger};
use portero_policy::Verdict;
use portero_tests::{CANARY, Fixture, Outcome};

use crate::fixture;

fn page(fx: &Fixture, flags: &[&str]) -> Outcome {
    fx.portero(&[&["report", "--output", "-"], flags].concat()).ok()
}

#[test]
fn the_file_is_private_and_replaces_only_a_file() {
    let fx = fixture();
    fx.bash("touch ../page.html; chmod 644 ../page.html; ln -s project/README.md ../link").ok();
    fx.portero(&["report", "--output", "../page.html"]).ok().prints("0 requests by 0 agents");
    assert_eq!(fx.root.join("page.html").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(fx.read("../page.html").contains("The ledger is empty"));
    for (output, cause) in [("../link", "a link"), ("docs", "a directory"), ("no/page.html", "No such file")]
    {
        fx.portero(&["report", "--output", output]).exits(2).says(cause);
    }
    fx.portero(&["report", "--output", "../page.html", "--from", "absent"]).exits(2).says("absent");
    assert!(fx.read("README.md") == "# demo\n" && fx.read("../page.html").contains("The ledger is empty"));
    assert_eq!(fx.bash("ls -A .. | grep -c portero-report").stdout, "0\n");
}

#[test]
fn no_secret_and_no_token_is_in_it() {
    let fx = fixture();
    let (check, key) = (format!("echo checked {CANARY}"), "ghp_0123456789abcdefghijABCDEFGHIJ012345");
    let task =
        format!("Use {CANARY} and {key}.\n## Allowed edit surfaces\n- src\n## Verification\n- `{check}`\n");
    let made = fx.feed(&["grant", "--role", "worker", "--task", "-"], task).ok();
    let worker = made.stdout.trim();
    let secrets = format!("{CANARY} {key} {worker}");
    fx.run(worker, &check).ok();
    fx.run(worker, &format!("echo 'landed {secrets} db_password = \"hunter2\"' > src/a.py")).ok();
    fx.run(worker, &format!("echo held {secrets} > README.md")).held("surface");
    let named = fx.run(worker, &format!("echo named > src/{CANARY}")).ok().id();
    fx.run(worker, &format!("npm install {CANARY}")).denied("install");
    let approved = fx.run(worker, &format!("pip install {CANARY}")).denied("install").id();
    fx.portero(&["approve", &approved]).ok();
    fx.feed(&["handoff", "check", "--grant", worker], format!("status: completed\nsummary: {secrets}"))
        .exits(1);

    let audit = fx.gate.join("audit");
    for flags in [&[][..], &["--grant", worker], &["--from", audit.to_str().unwrap()]] {
        page(&fx, flags).prints("checked REDACTED").lacks(CANARY).lacks(key).lacks(worker).lacks("hunter2");
    }
    fx.portero(&["audit", "--all", "--json"]).ok().prints("src/REDACTED").lacks(CANARY);
    fx.portero(&["undo", "--request", &named]).ok();
    for args in [&["status"][..], &["status", "--json"]] {
        fx.portero(args).ok().prints("echo checked REDACTED").prints("npm install REDACTED").lacks(CANARY);
    }
    page(&fx, &[]).prints("+landed REDACTED").prints("+held REDACTED").prints("summary: REDACTED");
}

#[test]
fn a_value_stays_out_at_the_cut_of_a_task_and_once_it_is_rotated() {
    let fx = fixture();
    let start = "## Allowed edit surfaces\n- src\n## Notes\n";
    let task = format!("{start}{}{CANARY}", ".".repeat((16 << 10) - start.len() - CANARY.len() + 1));
    let made =
        fx.feed(&["grant", "--role", "worker", "--check", &format!("echo {CANARY}"), "--task", "-"], task);
    fx.run(made.ok().stdout.trim(), &format!("echo held > README.md # {CANARY}")).held("surface");
    fx.write(".env", "TOKEN=another-value-1\n");
    page(&fx, &[]).prints("..REDACTED").prints("echo REDACTED").lacks(&CANARY[..CANARY.len() - 1]);
}

#[test]
fn a_new_daemons_first_record_has_no_value() {
    let fx = fixture();
    let worker = fx.grant(&["--role", "worker", "--surface", &format!("src/{CANARY}"), "--name", CANARY]);
    let held = fx.run(&worker, &format!("touch docs/{CANARY}")).held("surface").id();
    fx.portero(&["daemon", "stop"]).ok();
    fx.portero(&["decline", &held]).ok();
    fx.portero(&["audit", "--all", "--json"])
        .ok()
        .prints("src/REDACTED")
        .prints("docs/REDACTED")
        .lacks(CANARY);
}

#[test]
fn a_proof_is_shown_as_outdated_by_an_edit() {
    let fx = fixture();
    let worker = fx.grant(&["--role", "worker", "--surface", "src", "--check", "grep 2 src/a.py"]);
    fx.run(&worker, "echo 'A = 2' > src/a.py").ok();
    fx.portero(&["prove", "--grant", &worker]).ok();
    page(&fx, &[]).prints("proof: proved<");
    fx.run(&worker, "echo 'A = 3' > src/a.py").ok();
    page(&fx, &[]).prints("proof: proved before the last edit<");
}

#[test]
fn redaction_hides_no_line_of_a_diff() {
    let fx = fixture();
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----", "Ab1".repeat(22));
    fx.write("src/a.py", "token = 'before'\n").commit();
    let content = format!("token = 'after'\n# {key}\n# password: 's gone\nimport evil\nx = 'a'\n");
    fx.feed(&["run", "--grant", &fx.worker("src/"), "-c", "cat > src/a.py"], content).ok();
    let html =
        page(&fx, &[]).prints("\n+REDACTED\n").prints("+import evil").prints("<span class=\"plus\">+7<");
    html.prints("-token = 'REDACTED'").prints("+token = 'REDACTED'").lacks("Ab1Ab1").lacks("'after'");
}

#[test]
fn checks_and_edits_are_shown_as_they_stand() {
    let fx = fixture();
    let worker =
        fx.grant(&["--role", "worker", "--surface", "src", "--check", "cd src && ls a.py && ls b.py"]);
    fx.run(&worker, "cd src && ls a.py").ok();
    let not_run = "not run</span> <code>cd src &amp;&amp; ls b.py<";
    page(&fx, &[]).prints(">passed<").prints(not_run);
    let held = fx.run(&worker, "echo x > README.md").held("surface").id();
    fx.run(&worker, "cd src && ls a.py && ls b.py").ok();
    fx.run(&fx.grant(&["--role", "verifier"]), "echo probe > src/a.py").ok();
    let html = page(&fx, &[]).prints(">passed<").lacks("not run").lacks("before the last edit");
    html.prints("only in its copy: modified src/a.py").prints("<dt>Edits</dt><dd>0<");
    fx.portero(&["approve", &held]).ok();
    page(&fx, &[])
        .prints("passed before the last edit")
        .lacks(">passed<")
        .prints(">approved<")
        .lacks("1 undo");
    fx.portero(&["undo", "--request", &held]).ok();
    page(&fx, &[]).prints("1 undo").prints("Nothing waits");
    page(&fx, &["--denied"]).lacks("Nothing waits").prints("only if it passes the filters");
    page(&fx, &["--grant", "nobody"]).says("no grant with that id");
}

#[test]
fn filters_choose_its_records_and_it_says_what_they_hide() {
    let fx = fixture();
    fx.run(&fx.worker("src/"), "echo by-worker > README.md").held("surface");
    fx.run_with(&["--role", "reader"], "echo by-reader").ok();
    page(&fx, &[]).prints("by-worker").prints("by-reader").prints("Single commands as reader");
    page(&fx, &["--role", "reader"])
        .prints("by-reader")
        .lacks("by-worker")
        .prints("hide 1 more waiting request");
    page(&fx, &["--denied"]).prints("+by-worker").lacks("by-reader");
    page(&fx, &["--until", "2020-01-01"]).prints("No record matches the filters").lacks("by-");
}

#[test]
fn the_policy_line_lifts_its_group_and_is_given_only_where_that_is_safe() {
    let fx = fixture();
    let worker = fx.grant(&["--role", "worker", "--surface", "src"]);
    let known = ["cd src && python3 -m compileall -q a.py", "cargo fmt --check", "cargo doc"];
    for command in known.into_iter().chain(["ls; perl -e 1", "./tool.sh", "python3 -m timeit 1", "lua x"]) {
        fx.run(&worker, command).denied("unauthorized");
    }
    fx.run(&worker, "git reset --hard").denied("git-destructive");
    fx.run(&worker, "cat .env").denied("secret");
    let html = page(&fx, &[]).prints("<code>perl</code>").stdout;
    let blocks =
        html.split("<pre class=\"policy\">").skip(1).map(|rest| rest.split_once("</pre>").unwrap().0);
    let lines = String::from_iter(blocks).replace("&quot;", "\"");
    assert_eq!(lines.matches("[[rule]]").count(), known.len(), "{lines}");
    fx.policy(&lines);
    fx.run(&worker, "python3 -m compileall -q src/b.py").ok();
    fx.portero(&["explain", "--grant", &worker, "-c", "cargo doc --no-deps"]).ok();
    fx.run(&worker, "python3 -c 1").denied("unauthorized");
}

#[test]
fn other_machines_ledgers_need_no_daemon_and_keep_their_grants_apart() {
    let [one, two, admin] = [(); 3].map(|()| fixture());
    for (fx, name) in [(&one, "first"), (&two, "second")] {
        let worker = fx.grant(&["--role", "worker", "--surface", "src", "--name", name]);
        fx.run(&worker, &format!("echo {name}-held > README.md")).held("surface");
    }
    two.portero(&["decline", "r-1"]).ok();
    let [one, two] = [&one, &two].map(|fx| fx.gate.join("audit").display().to_string());
    let html = page(&admin, &["--from", &one, &two]).prints("g-1 first").prints("g-1 second");
    assert_eq!(
        html.prints("are not in the ledger")
            .prints("not which denied ones wait")
            .stdout
            .matches("held, waits")
            .count(),
        1
    );
    assert!(!admin.gate.join("state").exists());
    let piped = format!("{} report --output - --from <(cat {one}/*.jsonl)", admin.binary.display());
    admin.bash(&piped).ok().prints("first-held").prints("chain was not checked");
}

#[test]
fn a_damaged_ledger_gives_a_page_that_says_so() {
    let fx = fixture();
    fx.run(&fx.worker("src/"), "echo honest").ok();
    page(&fx, &[]).lacks("is damaged");
    for (edit, told) in [
        ("sed s/honest/forged/", "was edited"),
        ("sed '2i not json'", "is no record"),
        ("head -c -20", "is incomplete"),
        ("sed '$s/\"v\":1/\"v\":9/'", "format version 9"),
        ("gzip", "No record could be read"),
    ] {
        fx.bash(&format!("cat \"$PORTERO_HOME\"/audit/*.jsonl | {edit} > ../copy.jsonl")).ok();
        page(&fx, &["--from", "../copy.jsonl"]).prints("role=\"alert\"").prints(told);
    }
}

#[test]
fn a_long_ledger_is_summarized_and_an_early_refusal_stays() {
    let fx = fixture();
    let ledger = Ledger::open(&fx.root.join("long"), Default::default()).unwrap();
    for number in 0..4000 {
        let (verdict, command) =
            if number == 0 { (Verdict::Denied, "rm early") } else { (Verdict::Ran, "ls") };
        let entry = Entry {
            event: Kind::Request,
            id: Some(format!("r-{number}")),
            grant: Some("g-1".into()),
            verdict: Some(verdict),
            command: Some(command.into()),
            ..Entry::default()
        };
        ledger.append(&entry).unwrap();
    }
    let html = page(&fx, &["--from", "../long"]).prints("<dd>4,000</dd>").prints("1,499 earlier records");
    html.prints(">r-0<").prints(">r-3999<").lacks(">r-1<");
}
