//! Older kernels, and machines that refuse user namespaces.

use portero_tests::{Fixture, Outcome};

use crate::confinement::{Sandbox, TIERS};

/// 1: Ubuntu 22.04. 2: Debian 12. 3: truncation. 4: Ubuntu 24.04. 6: signals. 9: named sockets.
const ABIS: [&str; 6] = ["1", "2", "3", "4", "6", "9"];

fn holds_on_every_abi(tier: &str) {
    for abi in ABIS {
        eprintln!("with Landlock ABI {abi}");
        let sandbox = Sandbox::with(tier, |fx| _ = fx.set("PORTERO_LANDLOCK_ABI", abi));
        sandbox.assert_outside_files_are_safe();
        sandbox.assert_host_sockets_are_unreachable();
        sandbox.assert_other_processes_are_unreachable();
        sandbox.run("sed -i s/1/2/ src/a.py").ok();
        assert_eq!(sandbox.fx.read("src/a.py"), "A = 2\n");
    }
}

#[test]
fn namespaces_hold_on_every_landlock_abi() {
    holds_on_every_abi("overlay");
}

#[test]
fn the_landlock_tier_holds_on_every_landlock_abi() {
    holds_on_every_abi("landlock");
}

#[test]
fn nothing_runs_without_landlock() {
    for tier in TIERS {
        let mut fx = crate::fixture().on_tier(tier);
        fx.set("PORTERO_LANDLOCK_ABI", "0");
        fx.run_with(&["--role", "worker", "--surface", "src"], "touch src/new.py")
            .exits(125)
            .says("Landlock");
        assert!(!fx.exists("src/new.py"));
    }
}

/// Runs a script in a user and mount namespace of its own, where `$0` is Portero and picks its own tier.
pub fn in_namespace(fx: &Fixture, script: &str) -> Outcome {
    let mut unshare = fx.program("unshare");
    unshare
        .env_remove("PORTERO_TIER")
        .args(["--map-root-user", "--mount", "bash", "-ec", script])
        .arg(&fx.binary);
    unshare.output().unwrap().into()
}

/// The limit belongs to the namespace that `in_namespace` made.
pub const REFUSE_NAMESPACES: &str = "echo 0 > /proc/sys/user/max_user_namespaces";
const EDIT: &str = "\"$0\" run --role worker --surface src --report ../report -c 'echo edited > src/a.py'";

#[test]
fn without_user_namespaces_the_landlock_tier_is_announced_and_recorded() {
    let fx = crate::fixture();
    in_namespace(&fx, &format!("{REFUSE_NAMESPACES}; {EDIT}; cat ../report")).ok().says("landlock");
    assert_eq!(fx.read("src/a.py"), "edited\n");
    assert!(fx.ledger().iter().any(|record| record["tier"] == "landlock"));
}

#[test]
fn a_policy_can_refuse_the_landlock_tier() {
    let fx = crate::fixture();
    fx.policy("minimum_tier = 'copy'");
    in_namespace(&fx, &format!("{REFUSE_NAMESPACES}; {EDIT}")).exits(125).says("minimum");
    assert_eq!(fx.read("src/a.py"), "A = 1\n");
}

#[test]
fn a_masked_proc_as_in_docker_leads_to_the_landlock_tier() {
    let fx = crate::fixture();
    in_namespace(&fx, &format!("mount -t tmpfs none /proc/fs; {EDIT}")).ok().says("landlock");
    assert_eq!(fx.read("src/a.py"), "edited\n");
}

#[test]
fn a_mount_in_the_workspace_leads_to_the_copy_tier() {
    let fx = crate::fixture();
    let read = "\"$0\" run --role reader -c 'cat docs/mounted'";
    let script = format!("mount -t tmpfs none docs; echo inside > docs/mounted; {EDIT}; {read}");
    in_namespace(&fx, &script).ok().says("copy").prints("inside");
    assert_eq!(fx.read("src/a.py"), "edited\n");
}
