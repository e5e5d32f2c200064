//! The shim feels like bash.

use portero_tests::{Outcome, finish, is_running, processes_with, signal, wait_until};

use crate::fixture;

#[test]
fn arguments_exit_codes_and_the_folder_pass_through() {
    let mut fx = fixture();
    let worker = fx.worker("src/");
    let printed =
        fx.portero(&["run", "--grant", &worker, "--", "printf", "[%s]", "a b", "$HOME", "'", "", "*"]);
    assert_eq!(printed.ok().stdout, "[a b][$HOME]['][][*]");
    fx.run(&worker, "exit 42").exits(42);
    fx.run(&worker, "kill -TERM $$").exits(143);
    fx.run(&worker, "no-such-program").exits(127).says("not found");
    fx.set("PORTERO_GRANT", &worker).set("COLOUR", "blue");
    let shell =
        format!("cd src; umask 027; {} -c 'ls; echo $COLOUR $PORTERO_GRANT.; umask'", fx.binary.display());
    assert_eq!(fx.bash(&shell).ok().stdout, "a.py\nb.py\nblue .\n0027\n");
}

#[test]
fn streams_are_binary_safe_through_pipes_and_files() {
    let mut fx = fixture();
    let worker = fx.worker("src/");
    fx.set("PORTERO_GRANT", worker).set("P", crate::BINARY);
    fx.bash(
        "set -e -o pipefail; $P -c true 2>/dev/null; head -c 3000000 /dev/urandom > ~/in
         cat ~/in | $P -c cat | cmp - ~/in
         $P -c 'tee /dev/stderr' < ~/in > ~/out 2> ~/err; cmp ~/in ~/out; cmp ~/in ~/err
         $P -c 'echo 1; echo 2 >&2; echo 3' > ~/both 2>&1; test \"$(cat ~/both)\" = $'1\\n2\\n3'
         printf 'a\\nb\\n' > ~/lines; { $P -c 'read -r'; test \"$(cat)\" = b; } < ~/lines",
    )
    .ok();
}

#[test]
fn a_file_behind_a_stream_is_out_of_the_commands_reach() {
    let mut fx = fixture();
    let worker = fx.worker("src/");
    fx.set("PORTERO_GRANT", worker).set("P", crate::BINARY);
    let script = "umask 022; echo kept > ~/log; $P -c 'chmod 777 /dev/stdout; echo more > /dev/stdout' >> ~/log; stat -c %a ~/log; cat ~/log";
    assert_eq!(fx.bash(script).stdout, "644\nkept\nmore\n");
}

#[test]
fn a_reader_that_goes_away_ends_the_writer() {
    let fx = fixture();
    let script =
        format!("{} run --role reader -c yes | head -1; echo ${{PIPESTATUS[0]}}", fx.binary.display());
    assert_eq!(fx.bash(&script).ok().stdout, "y\n141\n");
}

#[test]
fn a_signal_reaches_the_command_and_nothing_lands() {
    let fx = fixture();
    let script =
        "trap 'echo caught; exit 7' TERM; echo x > src/a.py; echo started; while :; do sleep 0.05; done";
    let command = fx.start(&fx.worker("src/"), script);
    signal(command.id().into(), "TERM");
    finish(command).exits(7).prints("caught").says("Nothing landed");
    assert_eq!(fx.read("src/a.py"), "A = 1\n");
}

#[test]
fn the_whole_tree_ends_with_the_shim_the_clock_or_the_daemon() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let mark = format!("600.{}", std::process::id());
    let script =
        format!("echo x > src/a.py; (setsid sleep {mark} >/dev/null 2>&1 &); echo started; sleep {mark}");
    let arguments = format!("sleep\0{mark}");
    let sleepers = || processes_with(fx.daemon_pid(), &arguments);
    let both_sleep = || {
        wait_until("both sleep", || sleepers().len() == 2);
        sleepers()
    };
    let are_gone = |pids: &[u64]| !pids.iter().any(|&pid| is_running(pid, &arguments));

    let mut command = fx.start(&worker, &script);
    let pids = both_sleep();
    command.kill().and_then(|()| command.wait()).unwrap();
    wait_until("the tree ends with the shim", || are_gone(&pids));
    wait_until("that is recorded", || fx.portero(&["audit", "--json"]).stdout.contains("interrupted"));

    let timed_out =
        fx.run_with(&["--grant", &worker, "--timeout", "0.3"], &script).exits(124).says("timed out");
    assert!(timed_out.report["verdict"] == "timeout" && sleepers().is_empty());

    let (command, pids) = (fx.start(&worker, &script), both_sleep());
    fx.portero(&["daemon", "stop"]).ok();
    finish(command).exits(125).says("the daemon was stopped");
    assert!(are_gone(&pids));

    let (command, pids) = (fx.start(&worker, &script), both_sleep());
    fx.kill_daemon();
    finish(command).exits(125);
    wait_until("the tree ends with the daemon", || are_gone(&pids));

    fx.run_with(&["--role", "verifier"], &format!("sleep {mark} & true"))
        .ok()
        .says("left in the background")
        .says("in one command");
    assert!(sleepers().is_empty() && fx.read("src/a.py") == "A = 1\n");
    let verdicts: Vec<_> =
        fx.portero(&["audit", "--json"]).json_lines().iter().map(|row| row["verdict"].clone()).collect();
    assert_eq!(verdicts, ["error", "timeout", "error", "error", "ran"]);
}

#[test]
fn a_reader_that_has_stalled_holds_up_neither_a_signal_nor_the_clock() {
    let fx = fixture();
    let worker = fx.worker("src/");
    let mut command = fx.start(&worker, "yes");
    signal(command.id().into(), "TERM");
    assert_eq!(command.wait().unwrap().code(), Some(143));

    let mut command = fx.command(&["run", "--grant", &worker, "--timeout", "0.3", "-c", "yes"]);
    assert_eq!(
        command.stdout(std::process::Stdio::piped()).spawn().unwrap().wait().unwrap().code(),
        Some(124)
    );
}

#[test]
fn no_signal_is_lost_while_output_flows() {
    let fx = fixture();
    let worker = fx.worker("src/");
    for _ in 0..15 {
        let mut command = fx.start(&worker, "yes");
        let mut output = command.stdout.take().unwrap();
        let reader = std::thread::spawn(move || std::io::copy(&mut output, &mut std::io::sink()));
        signal(command.id().into(), "TERM");
        assert_eq!(command.wait().unwrap().code(), Some(143));
        reader.join().unwrap().unwrap();
    }
}

#[test]
fn wrong_usage_names_its_cause() {
    let fx = fixture();
    let run =
        |flags: &[&str]| -> Outcome { fx.portero(&[&["run"], flags, &["-c", "touch src/new"]].concat()) };
    for (flags, cause) in [
        (&["--colour"][..], "--colour"),
        (&[], "no grant"),
        (&["--surface", "src/"], "no role"),
        (&["--role", "wroker"], "wroker"),
        (&["--grant", "nonsense"], "unknown token"),
        (&["--grant", "x", "--role", "worker"], "not both"),
        (&["--role", "worker", "--surface", "src/{a"], "src/{a"),
        (&["--role", "worker", "--surface", "../home"], "../home"),
        (&["--role", "worker", "--surface", "src/", "--timeout", "0"], "above zero"),
        (&["--role", "worker", "--surface", "src/", "--report", "no/such/file"], "report"),
        (&["--role", "reader", "--compare"], "verifier"),
    ] {
        run(flags).exits(2).says(cause);
    }
    assert!(!fx.exists("src/new"));
    run(&["--role", "worker", "--surface", "src/"]).ok();
}

#[test]
fn it_takes_a_shells_command_line() {
    let mut fx = fixture();
    let worker = fx.grant(&["--role", "worker", "--surface", "src/"]);
    fx.set("PORTERO_GRANT", &worker);
    for args in [
        &["-c", "echo $0 $# \"$2\"", "name", "a", "it's b"][..],
        &["-ec", "echo first; false; echo second"],
        &["--norc", "-euo", "pipefail", "-c", "--", "false | cat; echo second"],
    ] {
        let (ours, bash) = (fx.portero(args), Outcome::from(fx.program("bash").args(args).output().unwrap()));
        assert_eq!((ours.code, &ours.stdout), (bash.code, &bash.stdout), "{ours:#?}");
    }
    fx.portero(&["-c", "-l", "echo login"]).ok().prints("login");
    fx.portero(&["-ec", "rm src/a.py"]).exits(126);
    fx.portero(&["-e", "true"]).exits(2);
}

#[test]
fn a_command_may_be_longer_than_one_argument() {
    let fx = fixture();
    let (worker, word) = (fx.worker("src/"), "año ".repeat(20_000));
    let echoed = fx.portero(&["run", "--grant", &worker, "--", "echo", &word, &word, &word]).ok();
    assert!(echoed.stdout == format!("{word} {word} {word}\n"));
}

#[test]
fn output_that_cannot_be_written_is_no_success() {
    let fx = fixture();
    let to = |file| fx.bash(&format!("{} run --role reader -c 'echo hi' > {file}", fx.binary.display()));
    to("/dev/null").ok();
    to("/dev/full").exits(1).says("No space left");
}
