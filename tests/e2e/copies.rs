//! The copies of the workspace on the tiers without an overlay: making one, and handing it to the next grant.

use std::fs::File;
use std::os::unix::fs::FileExt;

use portero_tests::{CANARY, Fixture, wait_until};

use crate::fixture;
use crate::kernels::in_namespace;

/// Tells one copy from another: no command changes this file.
const IDENTITY: &str = "stat -c '%i %z' docs/guide.md";
const LISTING: &str = "python3 -c 'import os
for top, dirs, files in sorted(os.walk(\".\")):
    for path in [top] + sorted(os.path.join(top, name) for name in files):
        found = os.lstat(path)
        is_file = os.path.isfile(path) and not os.path.islink(path)
        print(path, found.st_mode, found.st_uid, found.st_mtime == 1, os.listxattr(path, follow_symlinks=False))
        print(is_file and open(path, \"rb\").read())'";

fn verifier(fx: &Fixture) -> String {
    fx.grant(&["--role", "verifier", "--allow", "*"])
}

#[test]
fn the_next_grant_gets_the_copy_with_nothing_of_the_earlier_grant_in_it() {
    let wreck = "import os, shutil
open('src/a.py', 'w').write('probe')
times = os.stat('src/b.py')
open('src/b.py', 'w').write('B = 9\\n')
os.utime('src/b.py', ns=(times.st_atime_ns, times.st_mtime_ns))
shutil.rmtree('tests')
os.symlink('src', 'tests')
os.remove('README.md')
os.remove('build/old')
os.makedirs('build/deep/er')
for path in 'build/deep/er/out', 'stray', '.git/planted', '.env':
    open(path, 'w').write('earlier')
for path in '.', 'docs', '.git', '.gitignore':
    os.setxattr(path, 'user.note', b'earlier')
    os.utime(path, (1, 1))
os.chmod('src', 0o500)";
    for tier in ["copy", "landlock"] {
        let fx = fixture().on_tier(tier);
        fx.write("build/old", "old");
        let (first, control) = (verifier(&fx), verifier(&fx));
        let identity = fx.run(&first, IDENTITY).ok().stdout;
        assert_ne!(fx.run(&control, IDENTITY).ok().stdout, identity);
        fx.feed(&["run", "--grant", &first, "-c", "python3 -"], wreck).ok();
        fx.run(&first, "cat stray").ok().prints("earlier");
        fx.write("build/meanwhile", "person").write("src/a.py", "person");
        fx.portero(&["close", "--grant", &first]).ok();
        // An edit through a name outside the workspace raises no event.
        fx.bash("ln .gitignore ../other-name && echo '# silent' >> ../other-name").ok();
        fx.write("docs/later.md", "person").write("docs/.env", format!("KEY={CANARY}"));

        let next = fx.worker("src/");
        assert_eq!(fx.run(&next, IDENTITY).ok().stdout, identity);
        let listing =
            fx.run(&next, LISTING).ok().prints("later.md").prints("# silent").lacks("earlier").lacks(CANARY);
        assert_eq!(listing.stdout, fx.run(&verifier(&fx), LISTING).ok().stdout, "on {tier}");
        assert!(listing.report["changes"].as_array().unwrap().is_empty());
    }
}

#[test]
fn what_a_job_wrote_last_does_not_reach_the_next_grant() {
    let fx = fixture().on_tier("landlock");
    let first = fx.worker("src/");
    let job = "(until test -e /tmp/go; do sleep 0.01; done; echo late | tee src/a.py > stray; touch /tmp/done; sleep 600) &";
    let jobs_copy = fx.run(&first, &format!("{IDENTITY}; {job}")).ok().stdout;
    let other_copy = fx
        .run(&first, &format!("{IDENTITY}; touch /tmp/go; until test -e /tmp/done; do sleep 0.01; done"))
        .ok()
        .stdout;
    fx.portero(&["close", "--grant", &first]).ok();
    for next in [verifier(&fx), verifier(&fx)] {
        assert!([&jobs_copy, &other_copy].contains(&&fx.run(&next, IDENTITY).ok().stdout));
        fx.run(&next, "cat src/a.py; ls").ok().prints("A = 1").lacks("stray");
    }
}

#[test]
fn a_copy_in_which_a_secret_was_lent_is_not_handed_on() {
    let fx = fixture().on_tier("landlock");
    fx.policy("[[lend]]\ncommands = [\"python3 load.py\"]\nfiles = [\".env\"]");
    fx.write("load.py", "print(len(open('.env').read()))").commit();
    let first = fx.worker("src/");
    let identity = fx.run(&first, IDENTITY).ok().stdout;
    fx.run(&first, "python3 load.py").ok().prints(&fx.read(".env").len().to_string());
    fx.portero(&["close", "--grant", &first]).ok();
    assert_ne!(fx.run(&verifier(&fx), IDENTITY).ok().stdout, identity);
}

#[test]
fn a_disk_too_small_for_the_copy_is_refused_at_once_and_a_sparse_file_takes_no_room() {
    let fx = fixture();
    let image = File::create(fx.project.join("image.log")).unwrap();
    image.set_len(1 << 30).and_then(|()| image.write_all_at(b"middle", 1 << 29)).unwrap();
    let read = "\"$0\" run --role reader -c 'tail -c +536870913 image.log | head -c 6; stat -c %s image.log'";
    let script = format!(
        "mkdir -p \"$PORTERO_HOME\"; mount -t tmpfs -o size=24m,mode=700 none \"$PORTERO_HOME\"; export PORTERO_TIER=landlock
         trap '\"$0\" daemon stop' EXIT; {read}; head -c 30M /dev/zero > large.log; {read}"
    );
    in_namespace(&fx, &script)
        .exits(125)
        .prints("middle1073741824\n")
        .says("it needs 31 MB")
        .says("PORTERO_HOME");
}

#[test]
fn links_and_scripts_that_reach_a_jobs_copy_name_that_copy() {
    let fx = fixture().on_tier("landlock");
    let worker = fx.worker("src/");
    fx.write("build/venv/pyvenv.cfg", "");
    let job = "(until test -s build/venv/bin/tool && test -L build/link; do sleep 0.01; done; \
               { sh build/venv/bin/tool; cat build/link; } > /tmp/seen; sleep 600) &";
    fx.run(&worker, job).ok();
    fx.write("build/venv/bin/tool", format!("cat {}/src/a.py", fx.project.display()));
    fx.run(&worker, "ln -s \"$PWD/src/b.py\" build/link").ok();
    wait_until("the job has read both", || fx.run(&worker, "cat /tmp/seen").stdout == "A = 1\nB = 1\n");
}

#[test]
fn a_write_that_leaves_no_trace_or_an_inherited_access_list_does_not_reach_the_next_grant() {
    let mapped = "import mmap; file = open('src/a.py', 'r+b'); pages = mmap.mmap(file.fileno(), 0); pages[0]; pages[:1] = b'Z'";
    let inherited = "import os, struct; entries = [(1, 7, -1), (2, 7, os.getuid()), (4, 7, -1), (16, 7, -1), (32, 7, -1)]; \
        os.setxattr('src', 'system.posix_acl_default', struct.pack('I', 2) + b''.join(struct.pack('HHi', *one) for one in entries))";
    for (place, code) in [("/dev/shm", mapped), ("/var/tmp", mapped), ("/var/tmp", inherited)] {
        let state = tempfile::tempdir_in(place).unwrap();
        let mut fx = fixture().on_tier("landlock");
        fx.set("PORTERO_HOME", state.path().join("gate"));
        let first = verifier(&fx);
        fx.feed(&["run", "--grant", &first, "-c", "python3 -"], code).ok();
        fx.write("src/b.py", "B = 2\n").run(&first, "true").ok();
        fx.portero(&["close", "--grant", &first]).ok();
        fx.run(&verifier(&fx), LISTING).ok().prints("A = 1").lacks("posix_acl");
    }
}
