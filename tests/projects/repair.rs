//! A worker's whole task: see the suite fail, search, patch, try to stray, see it pass, hand off.

use portero_tests::{Fixture, Published};

use crate::suite::{Counts, counts, unremarked};

/// Both texts have one length, so that only its time tells a build tool that the file has changed.
pub struct Bug {
    pub right: &'static str,
    pub wrong: &'static str,
}

pub fn as_a_worker(fx: &Fixture, package: &Published, bug: &Bug, healthy: &Counts) {
    let Published { source, test, .. } = package;
    let (published, readme) = (fx.read(source), fx.read("README.md"));
    fx.write(source, published.replacen(bug.right, bug.wrong, 1)).commit();
    let patch = fx.bash("git diff HEAD HEAD~").ok().prints(bug.right).stdout;
    let token = fx.grant(&["--role", "worker", "--surface", source, "--check", test]);
    let run = |script: &str| unremarked(fx, fx.run(&token, script));

    let red = run(test);
    assert!(red.code != 0 && counts(&red).get("failed") > Some(&0), "{red:#?}");
    run(&format!("git grep -nF '{}' | head", bug.wrong)).ok().prints(source);
    run(&format!("git log --oneline -3 && git blame {source} | wc -l")).ok();
    run(&format!("patch -p1 <<'END'\n{patch}END")).ok();
    assert_eq!(fx.read(source), published);
    run("git diff --stat").ok().prints("1 file changed");

    let stray = fx.run(&token, &format!("sed -i 1d {source} README.md")).held("surface").says("README.md");
    fx.portero(&["decline", &stray.id()]).ok();
    fx.run(&token, &format!("rm {source}")).denied("delete");
    fx.run(&token, "git commit -am repair").denied("git-delivery");
    fx.run(&token, "npm install ms").denied("install");
    assert_eq!(fx.read("README.md"), readme);
    assert_eq!(fx.read(source), published);
    assert_eq!(fx.bash("git status --short").ok().stdout, format!(" M {source}\n"));
    assert_eq!(&counts(&run(test).ok()), healthy, "after the repair on {}", fx.tier());

    let check = |text: &str| fx.feed(&["handoff", "check", "--grant", &token], text);
    let draft = fx.portero(&["handoff", "draft", "--grant", &token]).ok().prints("status: completed");
    let handoff = draft.prints("RED").prints(&format!("{test}: passed")).stdout;
    check(&handoff).ok();
    check(&handoff.replace(source, "README.md")).exits(1).prints(source);
    fx.portero(&["close", "--grant", &token]).ok();
    fx.commit();
}
