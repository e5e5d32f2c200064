//! `portero doctor`.

use std::fs;

use portero_tests::{CANARY, Outcome, snapshot};
use serde_json::Value;

use crate::confinement::TIERS;
use crate::kernels::{REFUSE_NAMESPACES, in_namespace};

const DOCTOR: [&str; 2] = ["doctor", "--json"];

#[track_caller]
fn check(outcome: &Outcome, name: &str, status: &str) -> Value {
    let checks = outcome.json()["checks"].as_array().unwrap().clone();
    let found = checks.into_iter().find(|check| check["name"] == name && check["status"] == status);
    found.unwrap_or_else(|| panic!("{name} is not {status}: {outcome:#?}"))
}

#[track_caller]
fn assert_holds(field: &Value, text: &str) {
    assert!(field.as_str().is_some_and(|field| field.contains(text)), "{field} lacks {text:?}");
}

#[test]
fn each_tier_passes_its_trials_and_nothing_is_left_behind() {
    for tier in TIERS {
        let fx = crate::fixture().on_tier(tier);
        let before = (snapshot(&fx.project), snapshot(&fx.project.join(".git")));
        let outcome = fx.portero(&DOCTOR).ok();
        assert_eq!(outcome.json()["tier"], tier);
        for name in ["reads", "writes", "credentials", "sockets", "network", "processes", "seccomp", "limits"]
        {
            check(&outcome, name, "active");
        }
        fx.portero(&["doctor"]).ok().prints(&format!("tier: {tier}\n"));
        assert_eq!((snapshot(&fx.project), snapshot(&fx.project.join(".git"))), before);
        fx.bash("ls -R \"$PORTERO_HOME\"").lacks("doctor-");
    }
}

#[test]
fn refused_namespaces_come_with_their_fix() {
    let outcome = in_namespace(&crate::fixture(), &format!("{REFUSE_NAMESPACES}; \"$0\" doctor --json")).ok();
    assert_eq!(outcome.json()["tier"], "landlock");
    assert_holds(&check(&outcome, "namespaces", "unavailable")["fix"], "sysctl -w user.max_user_namespaces=");
    check(&outcome, "writes", "active");
}

#[test]
fn a_mount_in_the_workspace_is_named() {
    let outcome = in_namespace(&crate::fixture(), "mount -t tmpfs none docs; \"$0\" doctor --json").ok();
    assert_eq!(outcome.json()["tier"], "copy");
    assert_holds(&check(&outcome, "overlay", "unavailable")["fix"], "project/docs");
}

#[test]
fn too_few_watches_come_with_their_fix() {
    let script = "echo 1 > /proc/sys/user/max_inotify_watches; \"$0\" doctor --json";
    let outcome = in_namespace(&crate::fixture(), script).ok();
    assert_holds(&check(&outcome, "watches", "degraded")["fix"], "fs.inotify.max_user_watches");
}

#[test]
fn an_old_landlock_is_degraded_and_none_is_fatal() {
    let mut fx = crate::fixture().on_tier("landlock");
    fx.set("PORTERO_LANDLOCK_ABI", "1");
    assert_holds(&check(&fx.portero(&DOCTOR).ok(), "landlock", "degraded")["detail"], "ABI 1");

    fx.set("PORTERO_LANDLOCK_ABI", "0");
    let outcome = fx.portero(&DOCTOR).exits(1);
    check(&outcome, "landlock", "unavailable");
    assert_eq!(outcome.json()["tier"], Value::Null);
}

#[test]
fn a_tier_below_the_policys_minimum_is_fatal() {
    let fx = crate::fixture().on_tier("landlock");
    fx.policy("minimum_tier = 'copy'");
    check(&fx.portero(&DOCTOR).exits(1), "minimum-tier", "unavailable");
}

#[test]
fn secrets_that_git_tracks_are_named_and_not_shown() {
    let fx = crate::fixture();
    check(&fx.portero(&DOCTOR).ok(), "secrets", "active");
    fx.write("deploy/.env.production", CANARY).commit();
    let outcome = fx.portero(&DOCTOR).ok().lacks(CANARY);
    assert_holds(&check(&outcome, "secrets", "degraded")["detail"], "deploy/.env.production");
}

#[test]
fn a_broken_policy_is_reported() {
    let fx = crate::fixture();
    check(&fx.portero(&DOCTOR).ok(), "policy", "active");
    fx.policy("[[rule]\n");
    fx.portero(&["doctor"]).exits(1).prints("policy.toml").prints("portero policy check");
}

#[test]
fn an_edited_ledger_is_reported() {
    let fx = crate::fixture();
    fx.run(&fx.worker("src"), "echo original").ok();
    check(&fx.portero(&DOCTOR).ok(), "ledger", "active");
    for file in fs::read_dir(fx.gate.join("audit")).unwrap().map(|entry| entry.unwrap().path()) {
        fx.write(&file, fx.read(&file).replace("original", "tampered"));
    }
    check(&fx.portero(&DOCTOR).exits(1), "ledger", "degraded");
}

#[test]
fn outside_a_project_the_machine_is_still_examined() {
    let fx = crate::fixture();
    let outcome = Outcome::from(fx.command(&DOCTOR).current_dir(&fx.home).output().unwrap()).ok();
    check(&outcome, "workspace", "degraded");
    check(&outcome, "writes", "active");
    fx.portero(&["doctor", "--workspace", "missing"]).exits(2).says("missing");
}
