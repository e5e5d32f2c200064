//! Compiles rules to classic BPF.
//!
//! seccompiler has no action for user notification, and allows one action to a filter.

use std::ffi::c_long;
use std::mem::offset_of;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use libc::{seccomp_data, sock_filter};

#[cfg(target_arch = "x86_64")]
const NATIVE_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE_ARCH: u32 = 0xc000_00b7;

/// `mseal`. Later calls, such as `setxattrat`, are new ways to do what the rules refuse, and programs
/// fall back from them. The x32 ABI's numbers lie above it too.
const LAST_REVIEWED_CALL: u32 = 462;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Allow,
    /// With zero, the call succeeds without doing anything.
    Fail(i32),
    /// Ask the supervisor.
    Notify,
}

/// A test on 32 bits of an argument: the low ones, as the kernel ignores the rest of an `int`.
#[derive(Clone, Copy)]
pub(crate) struct Test {
    /// Among the arguments' bytes.
    offset: usize,
    mask: u32,
    value: u32,
}

impl Test {
    pub fn equals(argument: usize, value: i32) -> Self {
        Self::masked(argument, -1, value)
    }

    pub fn has(argument: usize, bits: i32) -> Self {
        Self::masked(argument, bits, bits)
    }

    pub fn masked(argument: usize, mask: i32, value: i32) -> Self {
        Self { offset: 8 * argument, mask: mask as u32, value: value as u32 }
    }

    /// A pointer counts with both of its halves.
    pub fn is_null(argument: usize) -> [Self; 2] {
        let low = Self::equals(argument, 0);
        [low, Self { offset: low.offset + 4, ..low }]
    }
}

/// The first rule that matches decides, and a call that matches none is allowed.
pub(crate) struct Filter(Vec<sock_filter>);

impl Filter {
    pub fn new() -> Self {
        Self(vec![
            load(offset_of!(seccomp_data, arch)),
            instruction(BPF_JMP | BPF_JEQ, NATIVE_ARCH, 1, 0),
            instruction(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0, 0),
            load(offset_of!(seccomp_data, nr)),
            instruction(BPF_JMP | BPF_JGT, LAST_REVIEWED_CALL, 0, 1),
            finish(Action::Fail(libc::ENOSYS)),
        ])
    }

    pub fn always(&mut self, calls: &[c_long], action: Action) {
        calls.iter().for_each(|&call| self.when(call, &[], action));
    }

    pub fn when(&mut self, call: c_long, tests: &[Test], action: Action) {
        // Testing an argument overwrites the call's number, so such a rule ends by loading it again.
        let reload = (!tests.is_empty()).then(|| load(offset_of!(seccomp_data, nr)));
        let to_end = |tests_left: usize| (3 * tests_left + 1) as u8;
        self.0.push(instruction(BPF_JMP | BPF_JEQ, call as u32, 0, to_end(tests.len())));
        for (index, test) in tests.iter().enumerate() {
            self.0.extend([
                load(offset_of!(seccomp_data, args) + test.offset),
                instruction(BPF_ALU | BPF_AND, test.mask, 0, 0),
                instruction(BPF_JMP | BPF_JEQ, test.value, 0, to_end(tests.len() - index - 1)),
            ]);
        }
        self.0.push(finish(action));
        self.0.extend(reload);
    }

    pub(super) fn compile(&self) -> Vec<sock_filter> {
        [&self.0[..], &[finish(Action::Allow)]].concat()
    }
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (code | BPF_K) as u16, jt, jf, k }
}

fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0)
}

fn finish(action: Action) -> sock_filter {
    let value = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
    };
    instruction(BPF_RET, value, 0, 0)
}
