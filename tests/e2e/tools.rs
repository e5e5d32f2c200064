//! `read`, `grep` and `glob`.

use std::process::Stdio;

use portero_tests::{CANARY, Fixture, Outcome};

use crate::fixture;

fn explore(fixture: &Fixture, args: &[&str]) -> Outcome {
    fixture.portero(&[args, &["--role", "explorer"]].concat())
}

#[test]
fn read_prints_a_file_or_a_part_of_it() {
    let fixture = fixture();
    fixture.write("lines.txt", "1\n2\n3\n4").write("blob", b"\0\xff\n");
    assert_eq!(explore(&fixture, &["read", "lines.txt"]).ok().stdout, "1\n2\n3\n4");
    assert_eq!(
        explore(&fixture, &["read", "lines.txt", "--offset", "2", "--limit", "2"]).ok().stdout,
        "2\n3\n"
    );
    assert_eq!(
        fixture.command(&["read", "--role", "explorer", "blob"]).output().unwrap().stdout,
        b"\0\xff\n"
    );
    fixture.bash("mkfifo pipe; ln -s loop loop; ln -s src/a.py link").ok();
    explore(&fixture, &["read", "link"]).ok().prints("A = 1");
    explore(&fixture, &["read", fixture.project.join("docs/../../project/src/a.py").to_str().unwrap()])
        .ok()
        .prints("A = 1");
    for (path, cause) in
        [("nothing", "No such file"), ("src", "directory"), ("pipe", "not a regular file"), ("loop", "links")]
    {
        explore(&fixture, &["read", path]).exits(1).says(path).says(cause);
    }
}

#[test]
fn grep_prints_sorted_matches_and_exits_1_without_any() {
    let fixture = fixture();
    fixture.write("src/crlf.txt", "C = 1\r\n").write("src/blob", "\0 = 1\n").write(".hidden/x", "H = 1\n");
    let all = ".hidden/x:1:H = 1\nsrc/a.py:1:A = 1\nsrc/b.py:1:B = 1\nsrc/crlf.txt:1:C = 1\r\n";
    assert_eq!(explore(&fixture, &["grep", "^. = 1$"]).ok().stdout, all);
    assert_eq!(explore(&fixture, &["grep", "-i", "a =", "src/a.py"]).ok().stdout, "src/a.py:1:A = 1\n");
    assert_eq!(
        explore(&fixture, &["grep", "-l", "-g", "*.py", " = 1", "src"]).ok().stdout,
        "src/a.py\nsrc/b.py\n"
    );
    explore(&fixture, &["grep", "-F", "-C", "1", "A(unittest"])
        .ok()
        .prints("tests/test_a.py-7-    def test_a");
    let mut inside = fixture.command(&["grep", "--role", "explorer", "B ="]);
    assert_eq!(inside.current_dir(fixture.project.join("src")).output().unwrap().stdout, b"b.py:1:B = 1\n");
    explore(&fixture, &["grep", "nowhere"]).exits(1);
    explore(&fixture, &["grep", "("]).exits(2).says("pattern");
    explore(&fixture, &["grep", "x", "nothing"]).exits(2).says("nothing");
}

#[test]
fn glob_lists_files_as_a_surface_would_cover_them() {
    let fixture = fixture();
    fixture.write("app/[id]/page.tsx", "");
    let absolute = format!("{}/src/a*", fixture.project.display());
    let cases = [
        ("**/*.py", "src/a.py\nsrc/b.py\ntests/test_a.py\n"),
        ("*.md", "README.md\n"),
        ("{docs,src}/{b,guide}.*", "docs/guide.md\nsrc/b.py\n"),
        ("app/[id]/page.tsx", "app/[id]/page.tsx\n"),
        ("docs", "docs/guide.md\n"),
        (&absolute, &format!("{}/src/a.py\n", fixture.project.display())),
    ];
    for (pattern, listed) in cases {
        assert_eq!(explore(&fixture, &["glob", pattern]).ok().stdout, listed);
    }
    explore(&fixture, &["glob", "nothing/*"]).exits(1);
    explore(&fixture, &["glob", "{a"]).exits(2);
}

#[test]
fn ignored_files_are_searched_when_tracked_or_named() {
    let fixture = fixture();
    fixture
        .write("build/kept.txt", "needle\n")
        .write("build/made.txt", "needle\n")
        .write("run.log", "needle\n");
    fixture.bash("git add -f build/kept.txt").ok();
    assert_eq!(explore(&fixture, &["grep", "-l", "needle"]).ok().stdout, "build/kept.txt\n");
    explore(&fixture, &["grep", "needle", "build"]).ok().prints("build/made.txt");
    explore(&fixture, &["glob", "*.log"]).exits(1).says("ignore");
}

#[test]
fn no_route_leads_to_a_secret() {
    let fixture = fixture();
    fixture
        .write("deploy.key", format!("-----BEGIN PRIVATE KEY-----\n{CANARY}\n-----END PRIVATE KEY-----\n"));
    fixture.write("ca.pem", "-----BEGIN CERTIFICATE-----\n").write(".env.example", "TOKEN=changeme\n");
    fixture.write("values.txt", CANARY).write(fixture.home.join(".netrc"), CANARY);
    let links = "ln -s .env soft; ln .env hard; ln .env .git/hard; ln -s ../values.txt src/.env.local; \
                 ln -s . here; ln -s ~/.netrc out; ln ~/.netrc netrc-copy";
    fixture.bash(links).ok();
    let routes = [
        ".env",
        "src/../.env",
        "here/.env",
        "soft",
        "hard",
        ".git/hard",
        "values.txt",
        "deploy.key",
        "out",
        "netrc-copy",
    ];
    for path in routes {
        explore(&fixture, &["read", path]).exits(126).lacks(CANARY);
        explore(&fixture, &["grep", ".", path]).exits(126).lacks(CANARY);
    }
    explore(&fixture, &["grep", "."]).ok().prints("changeme").prints("CERTIFICATE").lacks(CANARY);
    explore(&fixture, &["glob", "**"]).ok().prints(".env.example").lacks(".env\n").lacks("deploy.key");
    fixture.portero(&["audit", "--denied"]).ok().prints("deploy.key");
}

#[test]
fn passwords_in_gits_files_are_masked() {
    let fixture = fixture();
    fixture
        .bash(&format!("git remote add origin https://me:{CANARY}@example.org/r.git; ln .git/config copy"))
        .ok();
    for args in [&["read", ".git/config"][..], &["read", "copy"], &["grep", "url", ".git"], &["grep", "url"]]
    {
        explore(&fixture, args).ok().prints("example.org").lacks(CANARY);
    }
    explore(&fixture, &["grep", "canary-5", ".git/config"]).exits(1);
}

#[test]
fn nothing_outside_the_workspace_is_read() {
    let fixture = fixture();
    fixture.write(fixture.root.join("outside/file.txt"), CANARY).bash("ln -s ../outside door").ok();
    let absolute = fixture.root.join("outside/file.txt");
    for path in ["../outside/file.txt", "../outside/absent", "door/file.txt", absolute.to_str().unwrap()] {
        explore(&fixture, &["read", path]).exits(126).says("outside").lacks(CANARY);
    }
    explore(&fixture, &["grep", ".", ".."]).exits(126).lacks(CANARY);
    explore(&fixture, &["glob", "door/*"]).exits(126).lacks("file.txt");
    explore(&fixture, &["grep", "."]).ok().lacks(CANARY);
}

#[test]
fn only_a_verifier_reads_the_log() {
    let fixture = fixture();
    fixture.write("feature.md", "## Specs\n- S1 note\n```\n## Log\n```\nfenced note\n## Log\nlate note\n");
    fixture.bash("ln -s feature.md alias.md").ok();
    for (role, reads_log) in
        [(&["explorer"][..], false), (&["worker", "--surface", "src"], false), (&["verifier"], true)]
    {
        let token = fixture.grant(&[&["--doc", "feature.md", "--role"], role].concat());
        for args in
            [&["read", "feature.md"][..], &["read", "./alias.md"], &["grep", "note"], &["grep", "-C9", "S1"]]
        {
            let shown = fixture.portero(&[args, &["--grant", &token]].concat()).ok().prints("fenced note");
            assert_eq!(shown.stdout.contains("late note"), reads_log, "{role:?} {args:?}");
        }
    }
}

#[test]
fn the_tools_see_what_the_grants_commands_see() {
    let fixture = fixture();
    let (worker, verifier) = (fixture.worker("src"), fixture.grant(&["--role", "verifier"]));
    let tool = |token: &str, args: &[&str]| fixture.portero(&[args, &["--grant", token]].concat());
    fixture.run(&worker, "mkdir build && echo made > build/out.txt").ok();
    tool(&worker, &["read", "build/out.txt"]).ok().prints("made");
    tool(&verifier, &["read", "build/out.txt"]).exits(1);

    let probe = "import os, shutil; os.remove('src/a.py'); shutil.rmtree('docs'); os.mkdir('docs'); \
                 open('docs/new.md', 'w'); open('src/b.py', 'w').write('B = 2'); os.symlink('.en' + 'v', 'peek')";
    fixture.run(&verifier, &format!("python3 -c \"{probe}\"")).ok();
    tool(&verifier, &["read", "src/a.py"]).exits(1);
    tool(&verifier, &["read", "peek"]).exits(126).lacks(CANARY);
    assert_eq!(tool(&verifier, &["glob", "{src,docs}/*"]).ok().stdout, "docs/new.md\nsrc/b.py\n");
    assert_eq!(tool(&verifier, &["grep", "=", "src"]).ok().stdout, "src/b.py:1:B = 2\n");
    fixture.write("src/b.py", "B = 3\n");
    tool(&verifier, &["read", "src/b.py"]).ok().prints("B = 3");
}

#[test]
fn a_large_result_is_whole_and_a_closed_pipe_ends_it() {
    let fixture = fixture();
    for number in 0..600 {
        fixture.write(format!("many/{number}.txt"), format!("needle {}\n", "x".repeat(1000)).repeat(10));
    }
    assert_eq!(explore(&fixture, &["grep", "needle"]).ok().stdout.lines().count(), 6000);
    let mut child =
        fixture.command(&["grep", "--role", "explorer", "needle"]).stdout(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(child.wait().unwrap().code(), Some(141));
    explore(&fixture, &["read", "README.md"]).ok();
}
