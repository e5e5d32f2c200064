//! What programs load in place of a dotenv file, and how a command gets the real one.

use portero_tests::{CANARY, Fixture};

use crate::fixture;

fn with_app() -> Fixture {
    let fx = fixture();
    fx.write("app.py", "import sys\nprint(open('.env').read())\nsys.exit(len(sys.argv) > 1)\n");
    fx
}

#[test]
fn a_stand_in_follows_its_example_and_never_lands() {
    let fx = with_app();
    let worker = fx.worker("**");
    fx.run(&worker, "python3 app.py")
        .ok()
        .prints("TOKEN=portero-placeholder")
        .lacks("stand-in for")
        .lacks(CANARY);
    for mode in ["dev", "test"] {
        fx.write(".env.example", format!("MODE={mode}\nOTHER=\n"));
        fx.run(&worker, "python3 app.py").ok().prints(&format!("MODE={mode}\nOTHER=portero-placeholder"));
    }
    fx.run(&worker, "python3 app.py fail").exits(1).says("stand-in for .env").says("[[lend]]");
    fx.run(&worker, "grep absent README.md").exits(1).lacks("stand-in");
    let touched = fx.run(&worker, "python3 -c 'open(\".env\", \"a\"); import os; os.utime(\".env\")'").ok();
    assert!(touched.report["changes"].as_array().unwrap().is_empty());
    fx.run(&worker, "python3 -c 'import os; os.remove(\".env\")'").ok();
    fx.run(&worker, "python3 app.py").ok().prints("MODE=test");
    fx.run(&worker, "cat .env").denied("secret");
    assert_eq!(fx.read(".env"), format!("TOKEN={CANARY}\n"));
}

#[test]
fn an_example_that_is_a_link_to_the_secret_is_not_used() {
    for link in ["ln -s .env .env.example", "ln .env .env.example"] {
        let fx = with_app();
        fx.bash(link).ok();
        fx.run(&fx.worker("src"), "python3 app.py").ok().prints("TOKEN=portero-placeholder").lacks(CANARY);
    }
}

#[test]
fn a_copy_of_the_example_is_the_grants_own() {
    let fx = with_app();
    fx.write(".env.example", "MODE=dev\n").write("setup.sh", "cp .env.example .env.local\n").commit();
    for token in [fx.worker("src"), fx.grant(&["--role", "verifier"])] {
        fx.run(&token, "cp .env.example .env && echo MINE=1 >> .env").ok();
        fx.run(&token, "echo MORE=2 >> .env").ok();
        fx.run(&token, "cat .env; python3 app.py").ok().prints("MODE=dev\nMINE=1\nMORE=2");
        fx.run(&token, "sh setup.sh").ok();
        fx.run(&token, "cat .env.local").ok().prints("MODE=dev");
        fx.portero(&["close", "--grant", &token]).ok();
    }
    fx.run(&fx.worker("**"), "cat .env").denied("secret");
    assert!(fx.read(".env").contains(CANARY) && !fx.exists(".env.local"));
}

#[test]
fn a_loosely_named_dotenv_file_is_secret_if_it_is_ignored_or_holds_one() {
    let fx = fixture();
    fx.write("versions.env", "NODE=20\n").write("local.env", format!("INNOCENT={CANARY}\n"));
    fx.write(".gitignore", ".env\nlocal.env\n").commit();
    let worker = fx.worker("**");
    fx.run(&worker, "grep -rh = .; echo GO=1 >> versions.env").ok().prints("NODE=20").lacks(CANARY);
    fx.run(&worker, "echo API_TOKEN=abc >> versions.env").held("protected");
}

#[test]
fn a_loan_covers_command_patterns_a_role_or_a_whole_grant() {
    let fx = with_app();
    let verifier = fx.grant(&["--role", "verifier"]);
    let worker = fx.grant(&["--role", "worker", "--surface", "src", "--allow", "*", "--check", "python3 -V"]);
    for (loan, lent, not_lent) in [
        (
            "commands = ['python3 app.py *']",
            (&worker, "python3 app.py | tail -n 5"),
            (&worker, "python3 app.py | cat"),
        ),
        ("commands = ['python3 *']", (&verifier, "python3 app.py"), (&verifier, "python3 app.py $(true)")),
        ("roles = ['verifier']", (&verifier, "true; python3 app.py"), (&worker, "python3 app.py")),
        (
            "check = 'python3 -V'\nwhole_grant = true",
            (&worker, "true; python3 app.py"),
            (&verifier, "python3 app.py"),
        ),
    ] {
        fx.policy(&format!("[[lend]]\nfiles = ['.env']\n{loan}"));
        fx.run(lent.0, lent.1).ok().prints("TOKEN=[masked]");
        fx.run(not_lent.0, not_lent.1).ok().prints("TOKEN=portero-placeholder");
    }
    for (loan, problem) in [
        ("", "lend.check"),
        ("roles = ['verifer']", "unknown role"),
        ("commands = ['a; b']", "lend.commands"),
    ] {
        fx.policy(&format!("[[lend]]\nfiles = ['.env']\n{loan}"));
        let checked = fx.portero(&["policy", "check"]).exits(1);
        assert!(format!("{checked:?}").contains(problem), "{checked:#?}");
    }
}
