//! For generated scripts, the judge finds every command that bash starts, and takes no data for one.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};

use portero_policy::shell::quote;
use portero_policy::{Authority, Place, Policy, judge};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

/// The stand-in programs are `c0` to `c63`. Each only records its name.
const PROGRAMS: usize = 64;

/// `§` is the program's name, and `decoy` is only ever data.
const SIMPLE: &[&str] = &[
    "§",
    "\\§ x",
    "'§' decoy",
    "\"§\" '$(decoy)'",
    "$'§' \\`decoy\\`",
    "''\\\n§ a#b",
    "{§,decoy}",
    "A=1 2>/dev/null §",
    "env A=decoy §",
    "timeout 600 nice -n 1 §",
    "command §",
    "echo decoy | xargs §",
    "find . -maxdepth 0 -exec § {} +",
    "§ <<'D'\n$(decoy) ( \" '\nD\n:",
    "§ # ; decoy )\n:",
    "§ \"\\$(decoy)\" ${u:-'`decoy`'}",
    "command -v decoy; §",
];

/// `«` and `»` are scripts, `‹` is one in quotes, `¡` one for backticks, and `¤` a fresh name.
const COMPOUND: &[&str] = &[
    "«; »",
    "«\n»",
    "{ «; } && { »; }",
    "! { «; } || { »; }",
    "( « ) | ( » )",
    "{ «; } & wait",
    "( ( « ) )",
    "((§) ); «",
    "echo $((§; §) ); «",
    "if «; then »; fi",
    "if false; then :; elif «\nthen :; else :; fi",
    "for i in 1 $( « ); do »; done",
    "for ((i = 0; i < 1; i++)) { «; }",
    "while «; do break; done",
    "case x in (y|decoy) ;; x) «;& z) »;; esac",
    "echo \"a $( « ) b\"",
    ": ${u:-$( « )}",
    ": \"${u:-\"$( « )\"}\"",
    ": $((1 + 0$( « )))",
    "(( 1$({ «; } >/dev/null) ))",
    "[[ -z $( « ) && a < b ]]; :",
    "[[ a =~ (a|$( « )) ]]; :",
    "v=(decoy $( « ))",
    "declare -a w=([0]=$( « ))",
    "cat <( « )",
    "cat <<< $( « )",
    ": `¡`",
    "¤() { «; }; ¤",
    "function ¤ {\n«\n}\n¤",
    "cat <<¤\ndecoy ' $( « )\n¤\n:",
    "bash <<'¤'\n«\n¤\n:",
    "eval ‹",
    "bash -c ‹",
    "echo ‹ | bash",
    "(trap ‹ EXIT)",
    ":; time { «; }",
    "(coproc { «; }; wait)",
];

fn scripts() -> impl Strategy<Value = String> {
    select(SIMPLE).prop_map(str::to_owned).prop_recursive(4, 16, 2, |inner| {
        (select(COMPOUND), inner.clone(), inner).prop_map(|(form, first, second)| {
            let name = format!("N{}", first.len() + second.len());
            let escaped = first.replace('\\', "\\\\").replace('`', "\\`").replace('$', "\\$");
            let form = form.replace('¤', &name).replace('‹', &quote(&first)).replace('¡', &escaped);
            form.replace('«', &first).replace('»', &second)
        })
    })
}

/// Gives each place a program of its own.
fn numbered(script: &str) -> String {
    let mut pieces = script.split('§');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.enumerate().fold(first, |script, (at, piece)| format!("{script}c{}{piece}", at % PROGRAMS))
}

#[test]
fn the_judge_finds_every_command_that_bash_starts() {
    let folder = tempfile::tempdir().unwrap();
    let (path, log) = (folder.path(), folder.path().join("log"));
    fs::write(path.join("decoy"), "#!/bin/sh\necho \"${0##*/}\" >> \"$LOG\"\n").unwrap();
    fs::set_permissions(path.join("decoy"), fs::Permissions::from_mode(0o755)).unwrap();
    let names: Vec<_> = (0..PROGRAMS).map(|at| format!("c{at}")).collect();
    names.iter().for_each(|name| symlink("decoy", path.join(name)).unwrap());
    let forbid = |name: &str| format!("[[rule]]\nid = '{name}'\ncommand = '{name} *'\ndecision = 'forbid'\n");
    let policy =
        Policy::from_text(&(forbid("decoy") + &names.iter().map(|name| forbid(name)).collect::<String>()))
            .unwrap();
    let authority = Authority { role: "verifier".into(), ..Authority::default() };
    let place = Place::top(path, path);
    let starts = std::cell::Cell::new(0);

    let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest!(config, |(script in scripts())| {
        let script = numbered(&script);
        fs::write(&log, "").unwrap();
        let mut bash = Command::new("bash");
        bash.args(["-c", &script]).env_clear().env("PATH", format!("{}:/usr/bin:/bin", path.display()));
        // Reading the pipes to their end waits for background processes too.
        bash.env("LOG", &log).current_dir(path).stdin(Stdio::null()).output().unwrap();
        let log = fs::read_to_string(&log).unwrap();
        let started: BTreeSet<_> = log.lines().collect();
        starts.set(starts.get() + started.len());

        let judgement = judge(&policy, &authority, &place, &script);
        let found: BTreeSet<_> = judgement.commands.iter().map(|command| &command.rule[..]).collect();
        prop_assert!(found.is_superset(&started), "{script}\nbash started {started:?}\n{judgement:#?}");
        prop_assert!(!found.contains("decoy") && !found.contains("syntax"), "{script}\n{judgement:#?}");
    });
    assert!(starts.get() > 200, "bash started only {} stand-ins", starts.get());
}
