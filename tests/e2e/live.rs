//! A running command sees the workspace change.

use std::io::{BufRead, BufReader, Write};
use std::process::Child;

use portero_tests::{CANARY, Fixture, Outcome, finish, wait_until};

use crate::fixture;
use crate::model::random::Random;

const LIST: &str = "find . -name .git -prune -o ! -name .env -printf '%p %y %l\\n' | sort; \
                    find . -name .git -prune -o ! -name .env -type f -printf '%p %m ' -exec cat {} \\; -printf '\\n' | sort";

/// Prints inotify's events for the paths in its arguments, as `NAME MASK`.
const WATCH: &str = r#"import ctypes, os, struct, sys
libc = ctypes.CDLL(None)
events = libc.inotify_init()
paths = {libc.inotify_add_watch(events, path.encode(), 0x3c2): path for path in sys.argv[1:]}
print("watching", flush=True)
while True:
    data = os.read(events, 65536)
    while data:
        watch, mask, _, size = struct.unpack("iIII", data[:16])
        name, data = data[16:16 + size].rstrip(b"\0").decode(), data[16 + size:]
        kind = "gone" if mask & 0x240 else "new" if mask & 0x180 else "written"
        print(os.path.join(paths[watch], name).rstrip("/"), kind, flush=True)
"#;

/// One command, which runs each line that it is given.
struct Shell(Child);

impl Shell {
    fn start(fx: &Fixture, token: &str) -> Self {
        let script = "import subprocess, sys\nprint(flush=True)\n\
                      for line in iter(sys.stdin.readline, chr(10)):\n    \
                      subprocess.run(line, shell=True, stderr=1, stdin=subprocess.DEVNULL); print(chr(0), flush=True)";
        Self(fx.start(token, &format!("python3 -c '{script}'")))
    }

    fn run(&mut self, line: &str) -> String {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        let mut printed = Vec::new();
        let mut output = BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap());
        output.read_until(0, &mut printed).and_then(|_| output.read_line(&mut String::new())).unwrap();
        assert_eq!(printed.pop(), Some(0), "the command ended");
        String::from_utf8(printed).unwrap()
    }

    #[track_caller]
    fn comes_to_print(&mut self, line: &str, wanted: &str) {
        let mut last = String::new();
        wait_until(&format!("`{line}` prints {wanted:?}"), || {
            let printed = self.run(line);
            if std::mem::replace(&mut last, printed.clone()) != printed {
                println!("{printed}");
            }
            printed == wanted
        });
    }

    fn finish(self) -> Outcome {
        finish(self.0)
    }
}

#[test]
fn a_running_command_sees_each_kind_of_change_and_lands_none_of_them() {
    for watches in ["100000", "2"] {
        let mut fx = fixture();
        fx.set("PORTERO_MAX_WATCHES", watches);
        let mut shell = Shell::start(&fx, &fx.worker("src/own.py"));
        shell.run(&format!("{LIST}; cat absent deep/er/file"));
        for edit in [
            "echo 'A = 2' > src/a.py",
            "echo 'A = 3' > new; mv new src/a.py",
            "echo here > absent; rm src/b.py",
            "mkdir -p deep/er; echo 1 > deep/er/file",
            "mv deep docs/moved; echo 2 > docs/moved/er/more",
            "rm -r docs; mkdir docs; echo again > docs/guide.md",
            "rm -r docs; ln -s src docs; chmod 755 README.md",
            "rm docs README.md; mkdir README.md; head -c 2000000 /dev/zero | tr '\\0' a > README.md/large",
            "git checkout -q -- tests; rm -r tests",
            "git checkout -q -- tests src",
        ] {
            fx.bash(edit).ok();
            shell.comes_to_print(&format!("({LIST}) | cksum"), &fx.bash(&format!("({LIST}) | cksum")).stdout);
        }
        let before = fx.bash(LIST).stdout;
        shell.finish().ok();
        assert_eq!(fx.bash(LIST).stdout, before);
        assert_eq!(fx.portero(&["status", "--json"]).json()["grants"][0]["landed"], serde_json::json!([]));
    }
}

#[test]
fn random_changes_reach_a_running_command_and_a_kept_mount_alike() {
    let fx = fixture();
    let (mut shell, next) = (Shell::start(&fx, &fx.worker("own")), fx.worker("src"));
    let mut random = Random(16);
    for round in 0..25 {
        for step in 0..=random.below(4) {
            let mut path = || {
                (0..=random.below(3))
                    .map(|_| ["a", "b", "src"][random.below(3)])
                    .collect::<Vec<_>>()
                    .join("/")
            };
            let (one, other) = (path(), path());
            let edits = [
                format!("echo {round}.{step} > {one}"),
                format!("echo {round}.{step} > new; mv -T new {one}; rm -f new"),
                format!("mkdir -p {one}; echo {round} > {one}/b"),
                format!("rm -rf {one}"),
                format!("mv -T {one} {other}"),
                format!("echo {round} >> src/a.py"),
            ];
            let edit = &edits[random.below(edits.len())];
            println!("{edit}");
            fx.bash(edit);
        }
        let wanted = fx.bash(LIST).stdout;
        assert_eq!(fx.run(&next, LIST).ok().stdout, wanted, "in round {round}");
        shell.comes_to_print(LIST, &wanted);
    }
    shell.finish().ok();
}

#[test]
fn watchers_get_their_events_whoever_makes_the_change() {
    let fx = fixture();
    fx.write("watch.py", WATCH).write("docs/unseen.md", "").commit();
    let (worker, other) = (fx.worker("src/"), fx.worker("docs/"));
    let mut watcher = fx.start(&worker, "python3 watch.py src/a.py docs");
    let mut events = BufReader::new(watcher.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut hears = |event: &str| assert!(events.any(|line| line == event), "no {event}");

    fx.bash("echo 'A = 2' > new; mv new src/a.py").ok();
    hears("src/a.py written");
    fx.run(&other, "echo more > docs/new.md").ok();
    hears("docs/new.md new");
    fx.bash("mkdir docs/part").ok();
    hears("docs/part new");
    fx.bash("rm docs/unseen.md").ok();
    hears("docs/unseen.md gone");
    fx.bash("rm -r tests docs/part").ok();
    hears("docs/part gone");
    fx.run(&worker, "sed -i s/2/3/ src/a.py").ok();
    hears("src/a.py written");
    watcher.kill().and_then(|()| watcher.wait()).unwrap();
}

#[test]
fn what_the_command_wrote_is_not_overwritten_and_still_conflicts() {
    let fx = fixture();
    let worker = fx.worker("src/");
    for own in ["echo mine > src/a.py", "rm src/a.py", "rm -r src; mkdir src"] {
        let mut shell = Shell::start(&fx, &worker);
        shell.run(&format!("{own}; echo also > src/c.py"));
        let before = shell.run("cat src/a.py");
        fx.write("src/a.py", own).write("README.md", own);
        shell.comes_to_print("cat README.md", own);
        assert_eq!(shell.run("cat src/a.py"), before);
        shell.finish().exits(126);
        assert!(fx.read("src/a.py") == own && !fx.exists("src/c.py"));
    }

    // It may have read the file before the push, so an edit after the push conflicts too.
    for own in ["echo mine >> src/new.py", "rm src/new.py"] {
        fx.bash("rm -f src/new.py").ok();
        let mut shell = Shell::start(&fx, &worker);
        shell.run("cat src/new.py");
        fx.write("src/new.py", "theirs\n");
        shell.comes_to_print("cat src/new.py", "theirs\n");
        shell.run(own);
        shell.finish().exits(126).says("conflict");
        assert_eq!(fx.read("src/new.py"), "theirs\n");
    }

    let mut shell = Shell::start(&fx, &worker);
    fx.write("src/b.py", "theirs\n").write("docs/deep/new.md", "theirs\n");
    shell.comes_to_print("cat src/b.py docs/deep/new.md", "theirs\ntheirs\n");
    fx.bash("echo later > src/b.py; rm -r docs/deep").ok();
    shell.run("echo mine > src/c.py");
    shell.finish().ok();
    assert!(fx.read("src/c.py") == "mine\n" && fx.read("src/b.py") == "later\n" && !fx.exists("docs/deep"));
}

#[test]
fn a_write_that_races_with_a_push_is_never_dropped_in_silence() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let edits = ["echo mine >> src/a.py", "sed -i 1imine src/a.py", "echo mine > src/a.py"];
    for round in 0..60 {
        let edit = edits[round % edits.len()];
        let command = fx.start(&worker, &format!("cat src/a.py >/dev/null; echo; read; {edit}"));
        fx.write("src/a.py", format!("person {round}\n"));
        std::thread::sleep(std::time::Duration::from_micros(round as u64 * 40));
        finish(command).exits(126).says("conflict");
        assert_eq!(fx.read("src/a.py"), format!("person {round}\n"));
    }
}

#[test]
fn a_new_secret_is_taken_out_of_a_running_commands_view() {
    let fx = fixture();
    fx.write("docs/.npmrc", "fund=false\n").commit();
    let mut shell = Shell::start(&fx, &fx.worker("src/"));
    shell.run("cat docs/.npmrc docs/.env.local; ls fresh");
    let token = format!("TOKEN={CANARY}\n");
    fx.write("docs/.env.local", &token).write("src/id_rsa", &token).write("fresh/.env", &token);
    fx.write("docs/.npmrc", format!("fund=false\n//example.org/:_authToken={CANARY}\n"));
    fx.bash("mkdir other; cp src/id_rsa other/; git init -q inner; cp src/id_rsa inner/.git/description")
        .ok();
    fx.write(".env", format!("{token}MORE_TOKEN={CANARY}\n")).write("fresh/plain", "control\n");
    shell.comes_to_print(&format!("cat fresh/plain; grep -r {CANARY} .; grep -c MORE .env"), "control\n1\n");

    // This makes an overlay look everything up anew.
    fx.bash("rm -r tests; echo later > fresh/plain").ok();
    shell.comes_to_print("cat fresh/plain", "later\n");
    assert_eq!(shell.run(&format!("grep -r {CANARY} .")), "");

    // A secret comes back to a path that was covered once, after its directory went.
    for (round, edit) in ["key w", "rm -r w", "key w/b", "key w", "mv w x; key w"].iter().enumerate() {
        fx.bash(&format!("key() {{ mkdir -p $1; cp src/id_rsa $1/; }}; {edit}; mkdir round{round}")).ok();
        fx.write(format!("round{round}/done"), "done");
        shell.comes_to_print(&format!("cat round{round}/done; grep -r {CANARY} ."), "done");
    }
    shell.finish().ok();
    assert_eq!(fx.read("src/id_rsa"), token);
}

#[test]
fn a_push_follows_no_symlink_that_the_command_has_planted() {
    let fx = fixture();
    fx.write("../outside/guide.md", "untouched\n");
    let mut shell = Shell::start(&fx, &fx.worker("src/"));
    shell.run(&format!("rm -r docs; ln -s {}/outside docs", fx.root.display()));
    fx.write("docs/guide.md", "pushed\n").write("src/a.py", "control\n");
    shell.comes_to_print("cat src/a.py", "control\n");
    shell.finish().exits(126);
    assert_eq!(fx.read("../outside/guide.md"), "untouched\n");
}

#[test]
fn output_of_a_source_that_changed_meanwhile_is_built_again_and_other_output_is_not() {
    let fx = fixture();
    fx.write("Makefile", "all: build/a build/b $(TMP)/a\n$(TMP)/a: src/a.py\n\tcp $< $@\nbuild/%: src/%.py\n\tmkdir -p build; cp $< $@\n").commit();
    for role in [
        &["--role", "worker", "--surface", "src", "--allow", "*"][..],
        &["--role", "verifier", "--allow", "*"],
    ] {
        let token = fx.grant(role);
        let build = fx.start(
            &token,
            "old=$(cat src/a.py); echo; read; make -s TMP=/tmp build/b; echo \"$old\" | tee /tmp/a > build/a",
        );
        fx.write("src/a.py", format!("{}\n", role[1]));
        finish(build).ok();
        fx.run(&token, "make TMP=/tmp; cat build/a /tmp/a")
            .ok()
            .prints(&format!("{0}\n{0}\n", role[1]))
            .lacks("cp src/b.py");
    }
}

#[test]
fn a_run_on_the_baseline_stays_on_the_baseline() {
    let fx = fixture();
    let verifier = fx.grant(&["--role", "verifier", "--allow", "*"]);
    let mut live = Shell::start(&fx, &verifier);
    let mut command =
        fx.command(&["run", "--grant", &verifier, "--on-baseline", "-c", "echo; read; cat src/a.py"]);
    let piped = std::process::Stdio::piped;
    fx.write("src/a.py", "edited\n");
    let mut baseline = command.stdin(piped()).stdout(piped()).stderr(piped()).spawn().unwrap();
    BufReader::with_capacity(1, baseline.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    fx.write("src/a.py", "later\n");
    live.comes_to_print("cat src/a.py", "later\n");
    finish(baseline).prints("A = 1");
    live.finish().ok();
}

#[test]
fn a_mount_is_kept_across_edits_and_serves_what_a_fresh_one_would() {
    let fx = fixture().on_tier("overlay");
    let worker = fx.worker("src/");
    let mount = || fx.run(&worker, "cat src/* >/dev/null; stat -c %w .").ok().stdout;
    let first = mount();
    let look = format!("{LIST}; stat -c '%n %y' src/*");
    for (edit, is_own) in [
        ("echo 2 > src/a.py", false),
        ("sed -i s/2/3/ src/a.py", true),
        ("echo 4 > new; mv new src/a.py; rm src/b.py", false),
        ("echo 5 > src/c.py", true),
        ("echo 6 > src/b.py; echo 7 > src/c.py", false),
    ] {
        if is_own { fx.run(&worker, edit) } else { fx.bash(edit) }.ok();
        assert_eq!(fx.run(&worker, &look).ok().stdout, fx.bash(&look).stdout, "after {edit}");
    }
    let release = fx.bash("uname -r").stdout;
    let version = Vec::from_iter(release.split('.').take(2).map(|number| number.parse::<u32>().unwrap()));
    assert_eq!(mount() == first, version >= vec![6, 15]);

    // An edit to a pushed file is the command's own, and so is its deletion.
    fx.run(&worker, "echo 8 >> src/a.py").ok();
    assert_eq!(fx.read("src/a.py"), "4\n8\n");
    fx.write("src/d.py", "");
    fx.run(&worker, "python3 -c 'import os; os.remove(\"src/d.py\")'").held("delete");
}
