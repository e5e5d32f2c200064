//! `portero prove` on real bug fixes, beside the runs of the check that it needs.

use portero_tests::{Fixture, Published};

use crate::Bench;
use crate::builds::SETTLE;
use crate::timing::{interleave, time};
use crate::trees::bare;

pub fn real_fixes(bench: &mut Bench) {
    for fix in [Published::RUST_FIX, Published::PYTHON_FIX, Published::NODE_FIX] {
        // A tree for each side, since the bare runs overwrite sources and build caches.
        let [(ours, worker), (theirs, _)] = [(); 2].map(|()| fixed(bench, &fix));
        let (test, files) = (fix.test, changed_files(&theirs));

        let mut prove = ours.command(&["prove", "--grant", &worker]);
        let proof = ours.portero(&["prove", "--grant", &worker, "--json"]).ok().json();
        let needs_old_tests = files.iter().any(|file| file.with_old_tests != file.new);
        assert_eq!(proof["checks"][0]["old_tests"].is_object(), needs_old_tests, "{proof:#}");

        let (mut passing, mut failing) = (bare(&theirs, test), bare(&theirs, &format!("! {test}")));
        let mut by_hand = || {
            let mut seconds = time(&mut passing);
            if needs_old_tests {
                swap_in(&theirs, &files, |file| &file.with_old_tests);
                seconds += time(&mut passing);
            }
            swap_in(&theirs, &files, |file| &file.without_code);
            seconds += time(&mut failing);
            // A proof leaves the workspace built for the new code, so the next round must start there too.
            swap_in(&theirs, &files, |file| &file.new);
            build(&theirs, test);
            seconds
        };
        let [with, without] =
            interleave(bench.scaled(9), 1, SETTLE, [&mut || time(&mut prove), &mut by_hand]);
        let work = format!("Prove the fix of {}", fix.name);
        bench.table.ratio(&work, &with, ("bare runs", &without), Some(1.2));
    }
}

/// A workspace in which a worker has landed the fix, built for the new code, and that worker's token.
fn fixed(bench: &Bench, fix: &Published) -> (Fixture, String) {
    let fx = fix.before_fix(&bench.binary).on_tier("overlay");
    let worker = fix.worker(&fx);
    Published::land(&fx, &worker, fix.fixed);
    build(&fx, fix.test);
    (fx, worker)
}

fn build(fx: &Fixture, test: &str) {
    fx.bash(&format!("{test} && sync")).ok();
}

/// A source file's text in each run of the check.
struct Versions {
    path: String,
    new: String,
    with_old_tests: String,
    without_code: String,
}

/// The sources that the fix edits, split without the product's help. Manifests and prose stay new in every run.
fn changed_files(fx: &Fixture) -> Vec<Versions> {
    let versions = |path: &str| {
        let (old, new) = (fx.bash(&format!("git show HEAD:{path}")).ok().stdout, fx.read(path));
        let [(old_code, old_tests), (new_code, new_tests)] = [&old, &new].map(|text| {
            let tests_start = if path.starts_with("test") { Some(0) } else { text.find("#[cfg(test)]") };
            text.split_at(tests_start.unwrap_or(text.len()))
        });
        Versions {
            path: path.into(),
            with_old_tests: [new_code, old_tests].concat(),
            without_code: [old_code, new_tests].concat(),
            new,
        }
    };
    fx.bash("git diff --name-only -- '*.rs' '*.py' '*.js'").ok().stdout.lines().map(versions).collect()
}

/// Writes only the files that differ, so that the bare side rebuilds no more than it must.
fn swap_in(fx: &Fixture, files: &[Versions], version: fn(&Versions) -> &String) {
    for file in files.iter().filter(|file| fx.read(&file.path) != *version(file)) {
        fx.write(&file.path, version(file));
    }
}
