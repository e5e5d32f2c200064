//! What seccomp must do in place of namespaces, and of what an old Landlock ABI lacks.

use std::ffi::c_long;

use libc::{EACCES, ENOPROTOOPT, ENOSYS, ENOTTY, EOPNOTSUPP, EPERM};

use super::{metadata, peers, sockets};
use crate::access::{ABI_REFER, ABI_SCOPES, ABI_SOCKETS, ABI_TRUNCATE};
use crate::seccomp::{self, Action, Filter, Test};

/// System V objects and POSIX message queues belong to the whole machine.
const SHARED_IPC: &[c_long] = &[
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_msgctl,
    libc::SYS_msgget,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_semctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmget,
];

/// Each way to open a file, and where its flags are.
const OPENS: &[(c_long, usize)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

/// Families of file system ioctls. Many change a file's flags, or make and delete subvolumes, through
/// a descriptor that is only open for reading.
const FILE_SYSTEM_IOCTLS: [u8; 7] = [b'f', b'v', b'X', b'r', 0x94, 0xbc, 0xf5];
/// `FICLONE`, `FICLONERANGE`, `FS_IOC_FIEMAP`, `FS_IOC_GETFLAGS` and `FS_IOC_FSGETXATTR`.
const HARMLESS_IOCTLS: [u32; 5] = [0x4004_9409, 0x4020_940d, 0xc020_660b, 0x8008_6601, 0x801c_581f];
/// `FIOSETOWN` and `SIOCSPGRP`, which like `F_SETOWN_EX` name a process to signal, out of a filter's sight.
const SET_OWNER_IOCTLS: [i32; 2] = [0x8901, 0x8902];
const F_SETOWN_EX: i32 = 15;

/// They would send packets by way of another address, turn the socket into another kind, or put off its connection
/// until the port may be somebody else's.
const REFUSED_OPTIONS: [(i32, i32); 6] = [
    (libc::IPPROTO_IP, libc::IP_OPTIONS),
    (libc::IPPROTO_IPV6, libc::IPV6_RTHDR),
    (libc::IPPROTO_IPV6, libc::IPV6_2292PKTOPTIONS),
    (libc::IPPROTO_IPV6, libc::IPV6_ADDRFORM),
    (libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT),
    (libc::IPPROTO_TCP, libc::TCP_ULP),
];

/// Each way to send, and where its flags are.
const SENDS: [(c_long, usize); 3] = [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)];

pub(super) const UNLINK_CALLS: &[c_long] = &[
    libc::SYS_unlinkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
];

pub(super) fn build(abi: u32) -> Filter {
    let mut filter = seccomp::base_filter();
    files(&mut filter, abi);
    sockets(&mut filter, abi);
    processes(&mut filter, abi);
    filter.always(SHARED_IPC, Action::Fail(ENOSYS));
    filter
}

fn files(filter: &mut Filter, abi: u32) {
    if abi < ABI_TRUNCATE {
        for &(call, flags) in OPENS {
            // Neither access mode asks to write, so Landlock would not object.
            for mode in [libc::O_RDONLY, libc::O_ACCMODE] {
                let truncates = Test::masked(flags, libc::O_ACCMODE | libc::O_TRUNC, mode | libc::O_TRUNC);
                filter.when(call, &[truncates], Action::Fail(EACCES));
            }
        }
        filter.always(&[libc::SYS_openat2], Action::Fail(ENOSYS));
        filter.always(&[libc::SYS_truncate], Action::Notify);
    }
    if abi < ABI_REFER {
        filter.always(metadata::MOVE_CALLS, Action::Notify);
    }
    filter.always(metadata::CALLS, Action::Notify);
    filter.always(seccomp::CHOWN_CALLS, Action::Notify);

    // Only what is named by its path can be for the broker. Tools that walk trees start from a folder's descriptor.
    let from_cwd = Test::equals(0, libc::AT_FDCWD);
    for &(call, flags) in OPENS {
        for kind in [0, libc::O_TMPFILE] {
            let mut tests = vec![Test::masked(flags, libc::O_TMPFILE | libc::O_PATH, kind)];
            tests.extend((call == libc::SYS_openat).then_some(from_cwd));
            filter.when(call, &tests, Action::Notify);
        }
    }
    filter.when(libc::SYS_unlinkat, &[from_cwd, Test::equals(2, 0)], Action::Notify);
    filter.when(libc::SYS_linkat, &[from_cwd], Action::Notify);
    #[cfg(target_arch = "x86_64")]
    filter.always(&[libc::SYS_link, libc::SYS_unlink], Action::Notify);
    filter.when(libc::SYS_ioctl, &[Test::equals(1, libc::TIOCGPTPEER as i32)], Action::Notify);

    for request in HARMLESS_IOCTLS {
        filter.when(libc::SYS_ioctl, &[Test::equals(1, request as i32)], Action::Allow);
    }
    for family in FILE_SYSTEM_IOCTLS {
        filter.when(
            libc::SYS_ioctl,
            &[Test::masked(1, 0xff00, i32::from(family) << 8)],
            Action::Fail(ENOTTY),
        );
    }
}

fn sockets(filter: &mut Filter, abi: u32) {
    // One of a datagram pair can send to any named socket, unless Landlock stops it.
    let kinds = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET, libc::SOCK_DGRAM];
    for kind in kinds.into_iter().filter(|&kind| kind != libc::SOCK_DGRAM || abi >= ABI_SOCKETS) {
        let tests = [Test::equals(0, libc::AF_UNIX), Test::masked(1, sockets::TYPE_MASK, kind)];
        filter.when(libc::SYS_socketpair, &tests, Action::Allow);
    }
    filter.always(&[libc::SYS_socketpair], Action::Fail(EACCES));
    filter.always(sockets::CALLS, Action::Notify);

    let option = |(level, name)| [Test::equals(1, level), Test::equals(2, name)];
    for refused in REFUSED_OPTIONS {
        filter.when(libc::SYS_setsockopt, &option(refused), Action::Fail(ENOPROTOOPT));
    }
    // It would let a command share a port with a server of the host. Many servers set it out of habit.
    filter.when(libc::SYS_setsockopt, &option((libc::SOL_SOCKET, libc::SO_REUSEPORT)), Action::Fail(0));
    for (call, flags) in SENDS {
        // With this flag, sending connects.
        filter.when(call, &[Test::has(flags, libc::MSG_FASTOPEN)], Action::Fail(EOPNOTSUPP));
    }
}

fn processes(filter: &mut Filter, abi: u32) {
    for &call in peers::TUNING_CALLS {
        filter.when(call, &[Test::equals(0, 0)], Action::Allow);
        filter.always(&[call], Action::Notify);
    }
    filter.always(&[libc::SYS_setpriority, libc::SYS_ioprio_set], Action::Notify);
    // The broker could not read the calls of a process that is not dumpable. Landlock keeps other commands out of it.
    filter.when(
        libc::SYS_prctl,
        &[Test::equals(0, libc::PR_SET_DUMPABLE), Test::equals(1, 0)],
        Action::Fail(0),
    );
    filter.always(&[libc::SYS_kill], Action::Notify);
    if abi < ABI_SCOPES {
        filter.always(peers::SIGNAL_CALLS, Action::Notify);
        filter.always(&[libc::SYS_pidfd_send_signal], Action::Fail(ENOSYS));
        filter.when(libc::SYS_fcntl, &[Test::equals(1, libc::F_SETOWN)], Action::Notify);
        filter.when(libc::SYS_fcntl, &[Test::equals(1, F_SETOWN_EX)], Action::Fail(EPERM));
        for request in SET_OWNER_IOCTLS {
            filter.when(libc::SYS_ioctl, &[Test::equals(1, request)], Action::Fail(EPERM));
        }
    }
}
