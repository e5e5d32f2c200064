//! What seccomp must do in place of namespaces, and of what an old Landlock ABI lacks.

use std::ffi::c_long;

use libc::{EACCES, ENOSYS, ENOTTY, EPERM};

use super::{metadata, peers};
use crate::access::{ABI_REFER, ABI_SCOPES, ABI_SOCKETS, ABI_TRUNCATE};
use crate::seccomp::{self, Action, Filter, Test};

/// System V and POSIX IPC objects belong to the whole machine.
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
const SOCKET_TYPE_MASK: i32 = 0xf;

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

    // Only plain reads by path can be for the broker. Tools that walk trees open from a folder's descriptor.
    let unusual = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC | libc::O_DIRECTORY | libc::O_PATH;
    for &(call, flags) in OPENS {
        let tests = [Test::masked(flags, unusual, libc::O_RDONLY), Test::equals(0, libc::AT_FDCWD)];
        filter.when(call, &tests[..flags], Action::Notify);
    }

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
        let tests = [Test::equals(0, libc::AF_UNIX), Test::masked(1, SOCKET_TYPE_MASK, kind)];
        filter.when(libc::SYS_socketpair, &tests, Action::Allow);
    }
    let calls = [libc::SYS_socket, libc::SYS_socketpair, libc::SYS_bind, libc::SYS_connect];
    filter.always(&calls, Action::Fail(EACCES));
}

fn processes(filter: &mut Filter, abi: u32) {
    for &call in peers::TUNING_CALLS {
        filter.when(call, &[Test::equals(0, 0)], Action::Allow);
        filter.always(&[call], Action::Notify);
    }
    filter.always(&[libc::SYS_setpriority, libc::SYS_ioprio_set], Action::Notify);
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
