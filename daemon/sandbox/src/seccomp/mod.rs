//! The system calls that no command may make, on any tier.

mod listener;
mod program;

use std::ffi::{c_long, c_ulong};

use libc::{EAFNOSUPPORT, ENOSYS, EPERM};
pub(crate) use listener::{Answer, Call, Listener};
pub(crate) use program::{Action, Filter, Test};

use crate::sys;

/// Kernel interfaces that namespaces and Landlock do not contain, or that are large and rarely needed.
const REFUSED: &[c_long] = &[
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_open_by_handle_at,
    libc::SYS_pivot_root,
    libc::SYS_setns,
    libc::SYS_syslog,
];

/// Their arguments lie in memory, out of a filter's sight. Programs fall back when they are missing.
const MISSING: &[c_long] =
    &[libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

pub(crate) const CHOWN_CALLS: &[c_long] = &[
    libc::SYS_fchown,
    libc::SYS_fchownat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
];

/// Mounting needs no rule: it takes a capability, which only a new user namespace could give back.
pub(crate) fn base_filter() -> Filter {
    let mut filter = Filter::new();
    for request in [libc::TIOCSTI, libc::TIOCLINUX] {
        filter.when(libc::SYS_ioctl, &[Test::equals(1, request as i32)], Action::Fail(EPERM));
    }
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        filter.when(call, &[Test::has(0, libc::CLONE_NEWUSER)], Action::Fail(EPERM));
    }
    // A network namespace does not stand between a virtual machine and its host.
    filter.when(libc::SYS_socket, &[Test::equals(0, libc::AF_VSOCK)], Action::Fail(EAFNOSUPPORT));
    filter.always(REFUSED, Action::Fail(EPERM));
    filter.always(MISSING, Action::Fail(ENOSYS));
    filter
}

impl Filter {
    /// Binds this process and all that it starts.
    pub fn install(&self) -> rustix::io::Result<()> {
        self.install_with(0).map(drop)
    }

    fn install_with(&self, flags: c_ulong) -> rustix::io::Result<c_long> {
        let mut code = self.compile();
        let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
        // Older kernels would otherwise slow every filtered process with a mitigation that bare ones lack.
        let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: `program` describes `code`, which outlives the call.
        sys::checked(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        })
    }
}
