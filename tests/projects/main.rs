//! Ordinary work is not refused: published packages, through the gate with no configuration.
//!
//! Run them with `tests/projects/run`. Each test installs its package once, and takes it through every tier.

mod dotenv;
mod git_tools;
mod proofs;
mod repair;
mod report;
mod suite;
mod web;

use std::process::{Command, Stdio};

use portero_tests::{Fixture, Outcome, Published};
use repair::Bug;

const TIERS: [&str; 3] = ["overlay", "copy", "landlock"];

/// A committed project in which `install` has run, with the caller's way to the registries and its `PATH`.
fn installed(install: &str) -> Fixture {
    let mut fx = Fixture::new(env!("CARGO_BIN_EXE_portero"));
    let mut bash = Command::new("bash");
    Outcome::from(
        bash.args(["-ec", install]).current_dir(&fx.project).stdin(Stdio::null()).output().unwrap(),
    )
    .ok();
    fx.set("PATH", std::env::var_os("PATH").unwrap()).set("npm_config_update_notifier", "false");
    fx.write("../home/.gitconfig", "[user]\nname = t\nemail = t@example.org\n[maintenance]\nauto = false\n");
    fx.write(".gitignore", ".env\nnode_modules/\n.venv/\n__pycache__/\n").commit();
    fx
}

fn work_on(package: &Published, passing: u32, bug: &Bug) {
    let mut fx = package.fixture(env!("CARGO_BIN_EXE_portero"));
    // First on a tree that was never built, where the gate meets every by-product as new.
    fx.set("PORTERO_TIER", "overlay");
    let first = suite::gated(&fx, package, "worker");
    let bare = suite::counts(&fx.bash(package.test).ok());
    assert!(bare.get("passed") >= Some(&passing), "too few tests ran: {bare:?}");
    assert_eq!(first, bare, "before any build");

    for tier in TIERS {
        fx.set("PORTERO_TIER", tier);
        for role in ["worker", "verifier"] {
            assert_eq!(suite::gated(&fx, package, role), bare, "as a {role} on {tier}");
        }
        repair::as_a_worker(&fx, package, bug, &bare);
    }

    fx.bash("rm -rf .git").ok();
    fx.set("PORTERO_TIER", "overlay");
    assert_eq!(suite::gated(&fx, package, "worker"), bare, "without git");
}

#[test]
fn a_rust_crate() {
    let bug = Bug { right: "    if ver.major != cmp.major {", wrong: "    if ver.major == cmp.major {" };
    work_on(&Published::RUST, 38, &bug);
}

#[test]
fn a_python_package() {
    let bug = Bug { right: r#"{"1", "true", "t", "yes""#, wrong: r#"{"1", "true", "t", "yep""# };
    work_on(&Published::PYTHON, 600, &bug);
}

#[test]
fn an_npm_package() {
    work_on(&Published::NODE, 153, &Bug { right: "0x[0-9a-f]+", wrong: "0y[0-9a-f]+" });
}

#[test]
fn a_suite_with_http_servers_where_user_namespaces_are_refused() {
    let (package, mut fx) = (Published::HTTP, Published::HTTP.fixture(env!("CARGO_BIN_EXE_portero")));
    fx.env.remove("PORTERO_TIER");
    let bare = suite::counts(&fx.bash(package.test).ok());
    assert!(bare.get("passed") >= Some(&100), "too few tests ran: {bare:?}");
    // The limit belongs to the new namespace.
    let script = "echo 0 > /proc/sys/user/max_user_namespaces; \"$0\" run --role verifier -c \"$1\"";
    let mut unshare = fx.program("unshare");
    unshare.args(["--map-root-user", "bash", "-ec", script]).arg(&fx.binary).arg(package.test);
    let gated = Outcome::from(unshare.output().unwrap()).ok().says("landlock tier").says("user namespace");
    assert_eq!(suite::counts(&gated), bare);
}
