//! Older kernels, and machines that refuse user namespaces.

use portero_tests::{Fixture, Outcome, is_root};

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
        crate::loopback::assert_own_servers_work(&sandbox);
        crate::devices::assert_devices_work(&sandbox);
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

#[test]
fn no_way_of_keeping_access_times_on_proc_lowers_the_tier() {
    for flags in ["noatime", "strictatime", "relatime,nodiratime", "noatime,nodiratime"] {
        let fx = crate::fixture();
        // Only the machine's root may change these flags, and then only in a mount namespace of the test's own.
        let script = format!("mount -o remount,bind,{flags} /proc; {EDIT}; cat ../report");
        let mut unshare = fx.program("unshare");
        unshare.env_remove("PORTERO_TIER").args(["--mount", "bash", "-ec", &script]).arg(&fx.binary);
        let outcome = Outcome::from(unshare.output().unwrap());
        if is_root() {
            assert_eq!(outcome.ok().json()["tier"], "overlay", "with {flags}");
        } else {
            outcome.exits(1).says("not permitted");
        }
    }
}

/// Installs a filter that refuses one call, as a container's runtime does, and starts its arguments under it.
const FILTER: &str = "import ctypes, os, struct, subprocess, sys
call, flags = int(sys.argv[1]), int(sys.argv[2])
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, call), (0x06, 0, 0, 0x50001), (0x06, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *rule) for rule in rules))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
seccomp = 317 if os.uname().machine == 'x86_64' else 277
assert libc.syscall(seccomp, 1, flags, struct.pack('HP', len(rules), ctypes.addressof(code))) >= 0
sys.exit(subprocess.call(sys.argv[3:]))";
const PIDFD_GETFD: &str = "438";
const NEW_LISTENER: &str = "8";

fn under_filter(fx: &Fixture, flags: &str, script: &str) -> Outcome {
    let mut python = fx.program("python3");
    python
        .args(["-c", FILTER, PIDFD_GETFD, flags, "bash", "-c", script])
        .arg(&fx.binary)
        .output()
        .unwrap()
        .into()
}

#[test]
fn servers_work_although_docker_refuses_pidfd_getfd() {
    let sandbox = Sandbox::with("landlock", |fx| _ = under_filter(fx, "0", "\"$0\" daemon start").ok());
    sandbox.fx.bash(&format!("grep Seccomp: /proc/{}/status", sandbox.fx.daemon_pid())).ok().prints("2");
    crate::loopback::assert_own_servers_work(&sandbox);
}

#[test]
fn under_another_seccomp_listener_namespaces_work_and_the_landlock_tier_names_the_cause() {
    let fx = crate::fixture().on_tier("landlock");
    under_filter(&fx, NEW_LISTENER, &format!("{EDIT}; code=$?; \"$0\" daemon stop; exit $code"))
        .exits(125)
        .says("only one");
    under_filter(&fx, NEW_LISTENER, "\"$0\" doctor").exits(1).prints("only one");
    assert_eq!(fx.read("src/a.py"), "A = 1\n");
    under_filter(&fx.on_tier("overlay"), NEW_LISTENER, &format!("{EDIT} && grep edited src/a.py")).ok();
}

#[test]
fn init_names_the_tier_and_what_improves_it() {
    let fx = crate::fixture();
    in_namespace(&fx, "\"$0\" init claude").ok().prints("on the overlay tier").lacks("sysctl");
    in_namespace(&fx, &format!("{REFUSE_NAMESPACES}; \"$0\" init claude"))
        .ok()
        .prints("on the landlock tier")
        .prints("sudo sysctl -w user.max_user_namespaces=");
}
