//! `portero review`, driven through a pseudo-terminal.

use portero_tests::{CANARY, Fixture, Terminal, wait_until};

use crate::fixture;

const QUESTION: &str = "[q]uit? ";

fn worker(fx: &Fixture) -> String {
    let task = format!("Rename the export. The key is {CANARY}.\n## Allowed edit surfaces\n- src\n");
    fx.feed(&["grant", "--role", "worker", "--name", "export", "--task", "-"], task).ok().stdout.trim().into()
}

fn review(fx: &Fixture, flags: &[&str]) -> Terminal {
    let mut command = fx.command(&[&["review"], flags].concat());
    command.env("NO_COLOR", "1");
    Terminal::start(command)
}

#[track_caller]
fn assert_shows(screen: &str, texts: &[&str]) {
    texts.iter().for_each(|text| assert!(screen.contains(text), "no {text:?} in {screen}"));
}

#[test]
fn each_request_is_shown_and_then_approved_declined_or_skipped() {
    let fx = fixture();
    let worker = worker(&fx);
    assert_eq!(review(&fx, &[]).exits(0), "Nothing waits for a decision.\n");
    fx.run(&worker, "echo approved >> README.md").held("surface");
    fx.run(&worker, "uname -a; perl -e 1").denied("unauthorized");
    fx.run(&worker, "echo declined >> docs/guide.md").held("surface");
    let skipped = fx.run(&worker, "seq 200 > NOTES.md").held("surface").id();

    let mut terminal = review(&fx, &[]);
    let screen = terminal.until(QUESTION);
    assert_shows(
        &screen,
        &["g-1, export; role worker", "Rename the export", "3 more after this", "+approved"],
    );
    assert_shows(&screen, &["README.md is outside your surface (rule surface)", "README.md | 1 +"]);
    assert!(!screen.contains(CANARY), "{screen}");
    for no_answer in ["\n", "yes\n"] {
        terminal.type_in(no_answer);
        terminal.until(QUESTION);
    }
    assert_eq!(fx.read("README.md"), "# demo\n");
    // The second line was typed before its question showed.
    terminal.type_in("a\nd\n");
    assert_shows(&terminal.until(QUESTION), &["landed README.md", "adds --allow 'perl"]);
    terminal.type_in("Approve\n");
    assert_shows(&terminal.until(QUESTION), &["+declined"]);
    terminal.type_in("d\n");
    let screen = terminal.until(QUESTION);
    assert!(screen.contains("more lines are not shown") && !screen.contains("+200"), "{screen}");
    terminal.type_in("v\n");
    assert_shows(&terminal.until(QUESTION), &["+200"]);
    terminal.type_in("s\n");
    assert_shows(&terminal.exits(0), &["2 approved, 1 declined, 1 skipped."]);

    assert_eq!([fx.read("README.md"), fx.read("docs/guide.md")], ["# demo\napproved\n", "guide\n"]);
    fx.run(&worker, "uname -a; perl -e 1").ok();
    assert_eq!(fx.portero(&["status", "--json"]).json()["held"][0]["id"], skipped);
    let mut terminal = review(&fx, &[]);
    terminal.until(QUESTION);
    terminal.type_in("\x04");
    assert_shows(&terminal.exits(0), &["0 approved"]);
    assert_shows(&review(&fx, &["--workspace", fx.home.to_str().unwrap()]).exits(0), &["Nothing waits"]);
}

#[test]
fn an_approval_that_fails_says_why_and_asks_again() {
    let fx = fixture();
    fx.run(&worker(&fx), "echo agent >> README.md").held("surface");
    let mut terminal = review(&fx, &[]);
    terminal.until(QUESTION);
    fx.write("README.md", "a person's\n");
    terminal.type_in("a\n");
    assert_shows(&terminal.until(QUESTION), &["README.md has changed since"]);
    terminal.type_in("d\n");
    assert_shows(&terminal.exits(0), &["0 approved, 1 declined"]);
    assert_eq!(fx.read("README.md"), "a person's\n");
}

#[test]
fn following_waits_for_more_and_tells_the_desktop() {
    let mut fx = fixture();
    let worker = worker(&fx);
    let script = |who: &str| format!("#!/bin/sh\necho {who} \"$@\" >> {}/told\n", fx.home.display());
    for (dir, who) in [("src", "planted"), ("../other", "planted"), ("../home", "desktop")] {
        fx.write(format!("{dir}/bin/notify-send"), script(who));
    }
    fx.bash("chmod +x {src,../other,~}/bin/notify-send").ok();
    fx.run_with(&["--role", "reader", "--workspace", "../other"], "true").ok();
    let path = format!(
        "src/bin:{0}/project/src/bin:{0}/other/bin:{0}/home/bin:{1}",
        fx.root.display(),
        fx.env["PATH"]
    );
    let mut terminal = review(fx.set("PATH", path), &["--follow"]);
    terminal.until("Waiting for more");
    let id = fx.run(&worker, "echo '<b>late' >> README.md").held("surface").id();
    assert_shows(&terminal.until(QUESTION), &["\x07", "+<b>late"]);
    wait_until("the desktop is told", || {
        fx.exists("../home/told") && fx.read("../home/told").ends_with('\n')
    });
    let told = fx.read("../home/told");
    assert!(told.starts_with("desktop") && told.contains(&id) && !told.contains("<b>"), "{told}");
    let second = fx.run(&worker, "touch new.txt").held("surface").id();
    wait_until("it is told while the question is open", || fx.read("../home/told").contains(&second));
    terminal.type_in("a\n");
    terminal.until(QUESTION);
    fx.portero(&["decline", &second]).ok();
    terminal.type_in("a\n");
    terminal.until("Waiting for more");
    assert!(fx.read("README.md") == "# demo\n<b>late\n" && !fx.exists("new.txt"));
}

#[test]
fn an_agents_text_cannot_redraw_the_screen() {
    let fx = fixture();
    let task = "Task \x1b[2J\u{202e}\n## Allowed edit surfaces\n- src\n";
    let made = fx.feed(&["grant", "--role", "worker", "--name", "n\x1b[1A", "--task", "-"], task).ok();
    fx.run(made.stdout.trim(), "printf 'a\\033[2K\\rb\\n' > $'x\\033[1A' # \x1b]0;title\x07\n# approval")
        .held("surface");
    let screen = review(&fx, &[]).until(QUESTION);
    assert!(!screen.contains(['\x1b', '\r', '\x07', '\u{202e}']), "{screen:?}");
    assert_shows(&screen, &["+a\\u{1b}[2K", "│ # approval"]);
}

#[test]
fn no_subagent_and_no_script_can_review() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let id = fx.run(&worker, "echo x >> README.md").held("surface").id();
    fx.feed(&["review"], "a\n").exits(2).says("needs a terminal");
    fx.run(&worker, "portero review").denied("gate");
    fx.portero(&["run", "--grant", &worker, "-c", "portero review"]).exits(126);
    let at_a_terminal = format!("import pty; pty.spawn(['{}', 'review'])", fx.binary.display());
    fx.write("src/review.py", at_a_terminal);
    fx.run(&worker, "python3 src/review.py").prints("cannot reach the gate").lacks(&format!("{id}, held"));

    let mut command = fx.command(&["review"]);
    command.env("PORTERO_SOCKET", fx.gate.join("gate.sock")).env("PORTERO_GRANT", &worker);
    assert_shows(&Terminal::start(command).exits(126), &["serves only requests that carry a grant's token"]);
    assert_shows(&review(&fx, &[]).until(QUESTION), &[&format!("{id}, held")]);
}
