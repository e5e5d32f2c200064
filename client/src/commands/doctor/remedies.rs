//! The exact fix for each thing that a machine refuses.

use std::path::{Path, PathBuf};
use std::{env, fs};

use portero_sandbox::LANDLOCK_ABI_VARIABLE;

const RESTART: &str = "then run `portero daemon stop`";

/// The settings that decide whether user namespaces work.
#[derive(Default)]
pub struct Machine {
    exe: PathBuf,
    namespaces_capped: bool,
    clone_forbidden: bool,
    apparmor_restricts: bool,
    in_container: bool,
}

impl Machine {
    pub fn current() -> Self {
        Self {
            exe: env::current_exe().unwrap_or_default(),
            namespaces_capped: sysctl("user.max_user_namespaces") == Some(0),
            clone_forbidden: sysctl("kernel.unprivileged_userns_clone") == Some(0),
            apparmor_restricts: sysctl("kernel.apparmor_restrict_unprivileged_userns") == Some(1),
            in_container: ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists())
                || env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
        }
    }

    pub fn namespaces_fix(&self) -> String {
        let mut fixes = Vec::new();
        if self.namespaces_capped {
            fixes.push(set_sysctl("user.max_user_namespaces", 16384));
        }
        if self.clone_forbidden {
            fixes.push(set_sysctl("kernel.unprivileged_userns_clone", 1));
        }
        if self.apparmor_restricts && self.in_container {
            fixes.push(format!(
                "on the host: {}",
                set_sysctl("kernel.apparmor_restrict_unprivileged_userns", 0)
            ));
        } else if self.apparmor_restricts {
            fixes.push(format!(
                "AppArmor restricts user namespaces. Allow them for this binary:\n\
                 echo 'abi <abi/4.0>, profile portero-local \"{}\" flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/portero-local \
                 && sudo apparmor_parser -r /etc/apparmor.d/portero-local",
                self.exe.display()
            ));
        }
        if self.in_container {
            fixes.push(
                "start the container with these flags, which loosen its own confinement:\n\
                 --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
                    .into(),
            );
        }
        if fixes.is_empty() {
            fixes.push(
                "run Portero outside any other sandbox or chroot, on a kernel with CONFIG_USER_NS".into(),
            );
        }
        format!("{}\n{RESTART}", fixes.join("\n"))
    }
}

pub fn landlock() -> String {
    if env::var_os(LANDLOCK_ABI_VARIABLE).is_some() {
        return format!("unset {LANDLOCK_ABI_VARIABLE}, {RESTART}");
    }
    "run Linux 5.13 or later, with `landlock` in the lsm= boot parameter (see /sys/kernel/security/lsm);\n\
     in a container, use Docker 23 or later, whose seccomp profile allows it"
        .into()
}

pub fn overlay(workspace: &Path, state: &Path, error: &str) -> String {
    // The table writes a space in a path as \040.
    let inside = format!("{}/", workspace.display()).replace(' ', "\\040");
    let table = String::from_utf8_lossy(&fs::read("/proc/self/mounts").unwrap_or_default()).into_owned();
    if let Some(mount) =
        table.lines().filter_map(|line| line.split(' ').nth(1)).find(|point| point.starts_with(&inside))
    {
        format!(
            "{} is a mount inside the workspace: unmount it, or move it elsewhere",
            mount.replace("\\040", " ")
        )
    } else if error.contains("another owner or group") {
        format!(
            "chown -R \"$(id -u):$(id -g)\" {}",
            portero_policy::shell::quote(&workspace.to_string_lossy())
        )
    } else {
        format!(
            "{} must be on ext4, XFS, Btrfs or tmpfs, not on NFS or another overlay: set PORTERO_HOME to such \
             a folder (in a container, a volume). The overlay module must be loaded: sudo modprobe overlay",
            state.display()
        )
    }
}

pub fn watches() -> String {
    let name = "fs.inotify.max_user_watches";
    let more = set_sysctl(name, sysctl(name).unwrap_or(0).saturating_mul(4).max(1 << 20));
    format!("keep the workspace on a local file system, and allow more watches:\n{more}\n{RESTART}")
}

fn sysctl(name: &str) -> Option<u64> {
    fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/"))).ok()?.trim().parse().ok()
}

fn set_sysctl(name: &str, value: u64) -> String {
    format!("sudo sysctl -w {name}={value}    # to keep it, add the setting to /etc/sysctl.d/60-portero.conf")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_gets_its_own_fix() {
        let ubuntu = Machine { exe: "/opt/portero".into(), apparmor_restricts: true, ..Machine::default() };
        let fix = ubuntu.namespaces_fix();
        assert!(
            fix.contains("profile portero-local \"/opt/portero\"") && !fix.contains("--security-opt"),
            "{fix}"
        );

        let fix = Machine { in_container: true, ..Machine::default() }.namespaces_fix();
        assert!(
            fix.contains("--security-opt seccomp=unconfined") && !fix.contains("apparmor_parser"),
            "{fix}"
        );

        let fix = Machine { clone_forbidden: true, ..Machine::default() }.namespaces_fix();
        assert!(fix.contains("kernel.unprivileged_userns_clone=1"), "{fix}");
    }
}
