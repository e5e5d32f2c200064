//! How `diff` and the other listings read, in a pipe and at a terminal.

use portero_tests::{Fixture, Terminal};

use crate::fixture;

fn general(fx: &Fixture) -> String {
    fx.grant(&["--role", "general", "--delete", "**"])
}

fn at_a_terminal(fx: &Fixture, args: &[&str]) -> String {
    Terminal::start(fx.command(args)).exits(0)
}

#[test]
fn a_rename_is_one_change_and_git_can_apply_it() {
    let fx = fixture();
    fx.bash("mkdir lib; seq 20 > lib/long.txt; echo one > lib/short.txt; echo old > gone.txt").ok();
    fx.commit();
    let agent = general(&fx);
    fx.run(&agent, "mv lib pkg; echo 21 >> pkg/long.txt; rm gone.txt; echo unlike > new.txt").ok();
    let diff = fx.portero(&["diff"]).ok().prints("rename from lib/short.txt\nrename to pkg/short.txt\n");
    let diff = diff.prints("--- a/lib/long.txt\n+++ b/pkg/long.txt\n").prints("-old\n").lacks("-one").stdout;
    assert_eq!(diff.matches("diff --git").count(), 4, "{diff}");
    assert_eq!(
        fx.portero(&["diff", "--stat"]).ok().stdout,
        " gone.txt                       | 1 -\n new.txt                        | 1 +\n \
         lib/long.txt => pkg/long.txt   | 1 +\n lib/short.txt => pkg/short.txt | 0\n \
         4 files changed, 2 insertions(+), 1 deletion(-)\n"
    );
    fx.write("../all.diff", diff);
    fx.bash("git clone -q . ../twin; cd ../twin; git apply ../all.diff; diff -r pkg ../project/pkg").ok();
}

#[test]
fn a_rename_is_found_by_content_and_only_a_newline_ends_a_line() {
    let fx = fixture();
    fx.bash("seq 20 > old.txt; printf 'a\\rb\\nc' > bar.txt").ok();
    fx.commit();
    let edits = "mv old.txt new.txt; echo 21 >> new.txt; seq 30 50 > more.txt; printf 'a\\rB\\nc' > bar.txt";
    fx.run(&general(&fx), edits).ok();
    let diff = fx.portero(&["diff"]).ok().prints("rename from old.txt\nrename to new.txt\n");
    diff.prints("@@ -1,2 +1,2 @@\n-a\\rb\n+a\\rB\n c\n\\ No newline at end of file\n")
        .prints("+++ b/more.txt");
}

#[test]
fn a_terminal_gets_colours_and_a_pipe_does_not() {
    let mut fx = fixture();
    fx.write("src/a.py", "-- a dashed line\n").commit();
    fx.run(&general(&fx), "echo '++ plus' > src/a.py").ok();
    let screen = at_a_terminal(&fx, &["diff"]);
    for line in
        ["\x1b[1m--- a/src/a.py\x1b[0m", "\x1b[31m--- a dashed line\x1b[0m", "\x1b[32m+++ plus\x1b[0m"]
    {
        assert!(screen.contains(line), "no {line:?} in {screen:?}");
    }
    assert!(at_a_terminal(&fx, &["diff", "--stat"]).contains("2 \x1b[32m+\x1b[0m\x1b[31m-\x1b[0m\n"));
    let plain = fx.portero(&["diff"]).ok().lacks("\x1b").stdout;
    assert_eq!(at_a_terminal(fx.set("NO_COLOR", "1"), &["diff"]), plain);
}

#[test]
fn an_agents_text_cannot_act_on_a_terminal_and_a_pipe_gets_it_unchanged() {
    const HOSTILE: [char; 4] = ['\x1b', '\u{9b}', '\u{202e}', '\x7f'];
    let fx = fixture();
    let text = String::from_iter(HOSTILE);
    let task = format!("Task {text}\n## Allowed edit surfaces\n- src\n");
    let made = fx.feed(&["grant", "--role", "worker", "--name", &text, "--task", "-"], task).ok();
    let worker = made.stdout.trim();
    fx.run(worker, &format!("echo 'needle{text}' > 'src/x\u{9b}\u{202e}'")).ok();
    fx.run(worker, &format!("touch 'docs/{text}'")).held("surface");
    fx.run(worker, &format!("perl '{text}'")).denied("unauthorized");
    for args in [
        &["status"][..],
        &["status", "--json"],
        &["audit"],
        &["grep", "needle", "--grant", worker],
        &["glob", "src/*", "--grant", worker],
        &["read", "src/x\u{9b}\u{202e}", "--grant", worker],
    ] {
        let screen = at_a_terminal(&fx, args);
        assert!(!screen.contains(HOSTILE) && screen.contains("202e"), "{args:?}: {screen:?}");
    }
    assert_eq!(fx.portero(&["status", "--json"]).lacks("\u{9b}").json()["grants"][0]["name"], text);
    fx.portero(&["grep", "needle", "--grant", worker]).ok().prints(&format!("needle{text}"));
}
