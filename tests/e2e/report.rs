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
    fx.run(worker, &format!("npm install {CANARY}")).denied("install");
    let approved = fx.run(worker, &format!("pip install {CANARY}")).denied("install").id();
    fx.portero(&["approve", &approved]).ok();
    fx.feed(&["handoff", "check", "--grant", worker], format!("status: completed\nsummary: {secrets}"))
        .exits(1);

    let audit = fx.gate.join("audit");
    for flags in [&[][..], &["--grant", worker], &["--from", audit.to_str().unwrap()]] {
        page(&fx, flags).prints("checked REDACTED").lacks(CANARY).lacks(key).lacks(worker).lacks("hunter2");
    }
    page(&fx, &[]).prints("+landed REDACTED").prints("+held REDACTED").prints("summary: REDACTED");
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
    for command in ["cd src && python3 -m compileall -q a.py", "ls; perl -e 1", "./tool.sh"] {
        fx.run(&worker, command).denied("unauthorized");
    }
    fx.run(&worker, "git reset --hard").denied("git-destructive");
    fx.run(&worker, "cat .env").denied("secret");
    let html = page(&fx, &[]).prints("<code>perl</code>").stdout;
    let [_, lines] = Vec::from_iter(html.split("<pre class=\"policy\">"))[..] else { panic!("{html}") };
    fx.policy(&lines.split_once("</pre>").unwrap().0.replace("&quot;", "\""));
    fx.run(&worker, "python3 -m compileall -q src/b.py").ok();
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
    assert_eq!(html.prints("are not in the ledger").stdout.matches("held, waits").count(), 1);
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
