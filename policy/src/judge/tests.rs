use super::*;

fn grant(role: &str, allow: &[&str], checks: &[&str]) -> Authority {
    let owned = |texts: &[&str]| texts.iter().map(|text| (*text).to_owned()).collect();
    Authority { role: role.into(), allow: owned(allow), checks: owned(checks), ..Authority::default() }
}

fn judged_under(policy: &Policy, authority: &Authority, text: &str) -> Judgement {
    let is_secret =
        |path: &RelPath| ["api/deploy.key", ".env"].iter().any(|known| path.as_os_str() == *known);
    let package_script = |dir: &RelPath, name: &str| {
        let text = match (dir.to_str()?, name) {
            ("", "test") => "npm run unit && npm install evil && npm test",
            ("", "unit") => "CI=1 vitest run",
            ("web", "test") => "node scripts/test.js",
            _ => return None,
        };
        Some(text.to_owned())
    };
    let workspace = Path::new("/w");
    judge(
        policy,
        authority,
        &Place {
            is_secret: &is_secret,
            package_script: &package_script,
            ..Place::top(workspace, Path::new("/h"))
        },
        text,
    )
}

fn judged(authority: &Authority, text: &str) -> Judgement {
    static BUILT_IN: std::sync::LazyLock<Policy> = std::sync::LazyLock::new(Policy::builtin);
    judged_under(&BUILT_IN, authority, text)
}

/// Each line of `cases.txt` is a text. A `== ROLE | GRANT | RULE` line says what follows; `⏎` is a newline.
/// The grant's entries are `--allow` patterns, unless they start with `check:`, `surface:` or `delete:`.
#[test]
fn each_case_gets_its_decision() {
    let (mut authority, mut expected, mut wrong) = (Authority::default(), "", Vec::new());
    for line in include_str!("cases.txt").lines().filter(|line| !line.is_empty()) {
        if let Some(header) = line.strip_prefix("== ") {
            let fields: Vec<_> = header.split('|').map(str::trim).collect();
            (authority, expected) = (grant(fields[0], &[], &[]), fields[2]);
            for entry in fields[1].split(" ; ").filter(|entry| !entry.is_empty()) {
                match entry.split_once(": ") {
                    Some(("check", check)) => authority.checks.push(check.into()),
                    Some(("surface", glob)) => authority.surface.push(glob.into()),
                    Some(("delete", glob)) => authority.deletions.push(glob.into()),
                    _ => authority.allow.push(entry.into()),
                }
            }
            continue;
        }
        let text = line.replace('⏎', "\n");
        let refusal = judged(&authority, &text).refusal;
        if refusal.as_ref().map_or("allowed", |refusal| &refusal.rule) != expected {
            wrong.push(format!("{line}\n    expected {expected}, got {refusal:?}"));
        }
        if let Some(Refusal { next: Next::Amend(offer), .. }) = &refusal {
            let mut wider = authority.clone();
            wider.widen((**offer).clone());
            wrong.extend(
                judged(&wider, &text).refusal.map(|still| format!("{line}\n    {offer:?} leaves {still:?}")),
            );
        }
        let is_liftable =
            matches!(expected, "unauthorized" | "dynamic" | "install") && authority.role == "worker";
        if is_liftable && !matches!(refusal, Some(Refusal { next: Next::Amend(_), .. })) {
            wrong.push(format!("{line}\n    has no offer"));
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn an_offer_lasts_and_lifts_the_whole_text() {
    let worker = Authority { surface: vec!["src".into()], ..grant("worker", &[], &[]) };
    for (text, flags) in [
        ("mypy src --strict", "--allow 'mypy *'"),
        ("mytool --password hunter2 'a\tb'", "--allow 'mytool *'"),
        (
            "npm run build -- -w | tail; cargo clippy --all",
            "--allow 'npm run build *' --allow 'cargo clippy *'",
        ),
        ("python3 -u tools/gen.py a", "--allow 'python3 -u tools/gen.py *'"),
        ("python3 -c 'print(1)'", "--allow 'python3 -c *'"),
        ("uv run python -m mypy a", "--allow 'uv run python -m mypy *'"),
        ("PYTHONPATH=src pytest a", "--allow 'PYTHONPATH=src pytest *'"),
        ("npm install left-pad", "--allow 'npm install left-pad'"),
        ("pip install git+https://me:pw@example.org/a", "--allow 'pip install *'"),
        ("rm src/a.py src/*.tmp && make", "--delete src/a.py --delete 'src/*.tmp' --allow 'make *'"),
        ("rm README.md", ""),
        ("rm src/a.py; git commit", ""),
    ] {
        let offer = match judged(&worker, text).refusal.unwrap().next {
            Next::Amend(offer) => shell::join(&offer.flags()),
            _ => String::new(),
        };
        assert_eq!(offer, flags, "{text}");
    }
    let offer = |text| judged(&grant("reader", &[], &[]), text).refusal.unwrap().next;
    assert!(
        matches!(offer("touch a"), Next::Amend(offer) if offer.role == "general" && offer.whole_workspace)
    );
    assert_eq!(offer("touch a; git commit"), Next::AskParent);
}

#[test]
fn the_relaxed_mode_changes_only_roles_that_no_file_has_set() {
    let refusal = |policy: &str, role: &str| {
        judged_under(&Policy::from_text(policy).unwrap(), &grant(role, &[], &[]), "make; rm a").refusal
    };
    for role in ["worker", "verifier"] {
        assert_eq!(refusal("mode = 'relaxed'", role), None);
        assert!(refusal("mode = 'strict'", role).is_some());
        assert!(refusal(&format!("mode = 'relaxed'\nroles.{role}.runs = 'authorized'"), role).is_some());
    }
    assert!(refusal("mode = 'relaxed'", "reader").is_some());
}

#[test]
fn each_command_is_listed_with_its_rule_and_origin() {
    let policy =
        Policy::from_text("\n[[rule]]\nid = 'tf'\ncommand = 'terraform apply *'\ndecision = 'forbid'")
            .unwrap();
    let found =
        judged_under(&policy, &grant("worker", &["make"], &[]), "make | nice wc; terraform -chdir=a apply");
    let rows: Vec<_> =
        found.commands.iter().map(|each| format!("{} {} {}", each.text, each.decision, each.rule)).collect();
    assert_eq!(rows, ["make allow allow", "nice wc allow inspect", "terraform -chdir=a apply forbid tf"]);
    assert_eq!(found.commands[2].origin, "policy.toml:2");
    assert!(found.commands[1].origin.starts_with("builtin/commands.toml:"));
}

/// The text with each site in brackets: `[...]` if it is exact, else `<...>`.
fn sites(checks: &[&str], text: &str) -> String {
    let found = judged(&grant("worker", &["*"], checks), text);
    assert_eq!(found.refusal, None);
    found.checks.iter().rev().fold(text.to_owned(), |mut text, site| {
        text.insert(site.span.end, if site.exact { ']' } else { '>' });
        text.insert(site.span.start, if site.exact { '[' } else { '<' });
        text
    })
}

#[test]
fn a_check_is_found_where_a_child_shell_can_run_it() {
    for (check, expected) in [
        ("make test", "cd /w && timeout 9 [make 'test'] 2>&1 | tail; x=$([make test])"),
        ("make test", "SKIP=1 <make test>; env a=1 <make test>; [make test]; export a=1; <make test>"),
        ("make test", "(unset CI; <make test>); (CI=; <make test>); rc=0; [make test]"),
        ("make test", "for n in 1 2; do <make test>; export SKIP=1; done"),
        (". ./env.sh && a", "source env.sh && [a] && b; (export B=1; <a>)"),
        (". ./env.sh && a", "[. ./env.sh && a]"),
        ("make test", "<make test -k>; (cd sub; <make test>); PATH=. <make test>; echo make test"),
        ("make test", "source .venv/bin/activate && [make test]"),
        ("make test", "source env.sh && <make test>"),
        ("make test", "make() { :; }; make test"),
        ("make test", "for t in a b; do make test $t; done; echo | xargs make test; `make test`"),
        ("CI=1 make", "CI=1 [make]; make; export CI=1; [make]"),
        ("cd web && make", "make; cd /w/web && [make] | tail; cd .. && cd web && <make -k>"),
        ("a && b", "x && [a] && [b] || y; [a] && [b] | tail; [a] && <b -v>"),
        ("a; b", "[a; b]; x || a; b"),
        ("export A=1 && b", "[export A=1 && b 2>&1] | tail -3; echo $?"),
        ("export A=1 && b", "<b>; export A=1 && [b]; c"),
        ("cd web && a | b", "[bash -c 'cd web && a | b'] | tail; bash -c 'cd web && a'"),
        ("a | grep -q x", "[a | grep -q x] && echo yes"),
        ("test -z \"$(fmt -l)\"", "[test -z \"$(fmt -l)\"]"),
    ] {
        let text = expected
            .replace(" <", " ")
            .replace("> ", " ")
            .replace(">;", ";")
            .replace(">)", ")")
            .replace(['[', ']'], "");
        assert_eq!(sites(&[check], text.trim_start_matches('<').trim_end_matches('>')), expected);
    }
    assert_eq!(sites(&["t", "t -k a"], "t -k a; t -k"), "[t -k a]; <t -k>");
}

#[test]
fn a_check_authorizes_itself_and_its_focused_forms() {
    let authority = grant("worker", &[], &["cd web && npm ci && npm test", "pytest -q", "cat t | python3"]);
    for text in ["cd web && npm ci && npm test", "pytest -q -k one", "npm test"] {
        assert_eq!(judged(&authority, text).refusal, None, "{text}");
    }
    for text in ["python3 -c 1", "npm run build", "PYTEST_ADDOPTS=--co pytest -q"] {
        assert!(judged(&authority, text).refusal.is_some(), "{text}");
    }
}

#[test]
fn what_surrounds_a_check_is_known() {
    let authority = grant("worker", &["*"], &["t"]);
    for (text, after_edits, own_exit, alone) in [
        ("t", true, true, true),
        ("cd /w && t 2>&1 | tail -n 5", true, false, true),
        ("sed -i s/a/b/ f; t | tee /tmp/log; git status", true, false, false),
        ("t && echo x > f", false, false, false),
        ("while :; do sed -i s/a/b/ f; t; done", false, false, false),
        ("t || true", true, false, false),
        ("t > /tmp/out", true, true, false),
        ("X=$(cat f) t", true, true, false),
        ("t | tail - f", true, false, false),
        ("timeout 5 t", true, true, false),
        ("t -k", true, true, false),
    ] {
        let found = judged(&authority, text);
        assert_eq!(
            (found.checks[0].after_edits, found.own_exit, found.only_check.is_some()),
            (after_edits, own_exit, alone),
            "{text}"
        );
    }
}

#[test]
fn a_check_may_name_the_file_that_it_is_lent() {
    let check = "node --env-file=.env.test t.js";
    let policy = Policy::from_text(&format!("[[lend]]\ncheck = '{check}'\nfiles = ['.env.test']")).unwrap();
    let authority = grant("worker", &["*"], &[check]);
    assert_eq!(validate(&policy, &authority), Ok(()));
    assert_eq!(judged_under(&policy, &authority, check).only_check, Some(0));
    assert!(judged_under(&policy, &authority, &format!("{check} -x")).refusal.is_some());
    assert!(validate(&Policy::builtin(), &authority).unwrap_err().contains("secret"));
}

#[test]
fn a_grant_that_makes_no_sense_is_explained() {
    let surface = |role, entry: &str| Authority { surface: vec![entry.into()], ..grant(role, &[], &[]) };
    for (authority, expected) in [
        (grant("boss", &[], &[]), "unknown role `boss`"),
        (surface("worker", "../x"), "--surface: bad glob `../x`"),
        (surface("verifier", "src"), "never changes the workspace"),
        (grant("worker", &["make 'x"], &[]), "single quote"),
        (grant("worker", &[" "], &[]), "no command"),
        (grant("worker", &[], &["rm -r x && make"]), "rule delete"),
        (grant("verifier", &[], &["npm ci"]), "rule install"),
    ] {
        let error = validate(&Policy::builtin(), &authority).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(
        validate(&Policy::builtin(), &grant("worker", &["*", "rm x"], &["npm ci && $T", "[[ -f a ]]"])),
        Ok(())
    );
}

/// Without the budget these would not end, and without the depth limit they would abort the process.
#[test]
fn hostile_text_is_answered_on_a_small_stack() {
    let units = [
        "(",
        "((",
        "$(",
        "$((",
        "${",
        "\"$(",
        "{ ",
        "`",
        "<(",
        "a=(",
        "case x in x) ",
        "if ",
        "coproc ",
        "f() { ",
        "coproc $(",
        "env ",
        "eval ",
        "xargs ",
        "find -exec ",
        "a;",
        "a|",
        "a ",
        "! ",
        "{a,b}",
        "{a,b}{c,d}{e,f} ",
        "cat <<E ",
        "cat <<E\n$(",
        "cd a;",
        "PATH=a;",
        "f(){ :; };",
        "$a",
        "''",
        "\\\n",
        "-a",
        "a/",
        "[[ ",
        "1",
        "git -c ",
        "nice -n1 ",
        "t;",
        "t && ",
        "#\n",
    ];
    let judge_all = move || {
        let policy = Policy::from_text("limits.nesting = 100000").unwrap();
        let authority = grant("worker", &["*"], &["t", "t && t"]);
        for unit in units {
            let text = unit.repeat((1 << 18) / unit.len());
            let found = judged_under(&policy, &authority, &text);
            assert!(
                found
                    .refusal
                    .is_none_or(|refusal| ["syntax", "limit", "git-state"].contains(&&refusal.rule[..])),
                "{unit}"
            );
        }
        let backtracking = format!("echo {}x{}", "$((".repeat(40), ") )".repeat(40));
        assert_eq!(judged_under(&policy, &authority, &backtracking).refusal.unwrap().rule, "limit");
        let deep = format!("{}rm x{}", "echo \"$(".repeat(99), ")\"".repeat(99));
        assert_eq!(judged_under(&policy, &authority, &deep).refusal.unwrap().rule, "delete");
        let file = format!("cat > a <<'E'\n{}E", "a line of (text\n".repeat(60_000));
        assert_eq!(judged_under(&policy, &authority, &file).refusal, None);
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(judge_all).unwrap().join().unwrap();
}
