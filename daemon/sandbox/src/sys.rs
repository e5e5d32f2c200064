//! System calls for which neither rustix nor nix has a safe form.
//!
//! All of them are for the sandbox's own processes, which have a single thread.

use std::ffi::{CStr, CString, NulError, c_char, c_int, c_long, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr;

use nix::sched::CloneFlags;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::io::{Errno, FdFlags, Result};
use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto};
use rustix::process::Pid;

pub(crate) fn checked(result: impl Into<c_long>) -> Result<c_long> {
    match result.into() {
        -1 => Err(Errno::from_raw_os_error(nix::Error::last_raw())),
        value => Ok(value),
    }
}

/// Forks into new `namespaces`. The child gets `None`.
pub(crate) fn fork(namespaces: CloneFlags) -> Result<Option<Pid>> {
    let flags = c_long::from(namespaces.bits() | libc::SIGCHLD);
    // SAFETY: with no stack and no sharing flags this is fork(2), and with one thread no lock is held.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
    Ok(Pid::from_raw(pid as i32))
}

/// Runs `child` in a new process that borrows this one's memory until it execs or returns.
pub(crate) fn vfork<F: Fn() -> i32>(child: &F) -> Result<Pid> {
    extern "C" fn enter<F: Fn() -> i32>(child: *mut c_void) -> c_int {
        // SAFETY: `vfork` passes a reference to an `F`, and sleeps for as long as it is used.
        unsafe { (*child.cast::<F>())() }
    }
    let mut stack = Vec::<MaybeUninit<u128>>::with_capacity(4096);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has an aligned stack of its own, and this process is suspended while they share
    // memory. No signal handler is installed that could run on either side.
    let pid =
        checked(unsafe { libc::clone(enter::<F>, top, flags, ptr::from_ref(child).cast_mut().cast()) })?;
    Pid::from_raw(pid as i32).ok_or(Errno::CHILD)
}

pub(crate) fn exit(code: i32) -> ! {
    // SAFETY: ending the process touches no memory.
    unsafe { libc::_exit(code) }
}

/// A null-terminated array of C strings.
pub(crate) struct StringArray {
    pointers: Vec<*const c_char>,
    _strings: Vec<CString>,
}

impl StringArray {
    pub fn new(items: impl Iterator<Item = Vec<u8>>) -> std::result::Result<Self, NulError> {
        let strings = items.map(CString::new).collect::<std::result::Result<Vec<_>, _>>()?;
        let pointers = strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
        Ok(Self { pointers, _strings: strings })
    }
}

pub(crate) fn execve(path: &CStr, argv: &StringArray, env: &StringArray) -> nix::Error {
    // SAFETY: both arrays end in null, and own the strings that they point to.
    unsafe { libc::execve(path.as_ptr(), argv.pointers.as_ptr(), env.pointers.as_ptr()) };
    nix::Error::last()
}

/// Has `descriptor` survive the coming exec as `number`.
pub(crate) fn place_descriptor(descriptor: BorrowedFd<'_>, number: RawFd) -> Result<()> {
    if descriptor.as_raw_fd() == number {
        return rustix::io::fcntl_setfd(descriptor, FdFlags::empty());
    }
    // SAFETY: only exec or exit follows, so whatever owned `number` never uses it again.
    checked(unsafe { libc::dup2(descriptor.as_raw_fd(), number) }).map(drop)
}

pub(crate) fn close_inherited_descriptors() -> std::io::Result<()> {
    // Not close_range(2), which the seccomp profiles of older container runtimes refuse.
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let numbers: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|&number| number > 2) {
        // SAFETY: this is the start of `main`, so nothing in the process owns a descriptor yet.
        unsafe { libc::close(number) };
    }
    Ok(())
}

/// Gives every signal its default action, the two that the C library reserves included.
pub(crate) fn reset_signals() {
    let default_action = [0u64; 4];
    for signal in 1..=64 as c_long {
        // SAFETY: all zeroes is the kernel's `sigaction` for SIG_DFL, and the array is as large as one.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), 0usize, 8usize) };
    }
    unblock_signals();
}

pub(crate) fn unblock_signals() {
    let _ = SigSet::empty().thread_set_mask();
}

pub(crate) fn reap_children_automatically(automatic: bool) {
    // SAFETY: neither action runs code of ours.
    unsafe { libc::signal(libc::SIGCHLD, if automatic { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Changes a mount's flags and cuts it off from the host's later mounts.
pub(crate) fn set_mount_flags(
    mount: BorrowedFd<'_>,
    set: MountAttrFlags,
    clear: MountAttrFlags,
    recursive: bool,
) -> Result<()> {
    let attributes = libc::mount_attr {
        attr_set: set.bits().into(),
        attr_clr: clear.bits().into(),
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (mount, size) = (mount.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: the path is a C string, and the size is that of the structure.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &attributes, size) })
        .map(drop)
}

pub(crate) fn bring_up_loopback() -> Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as c_char, b'o' as c_char]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as i16;
    // SAFETY: this request reads one `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

/// Has a socket send and receive on the loopback device alone, whatever its address. Undoing it takes `CAP_NET_RAW`.
pub(crate) fn tie_to_loopback(socket: &OwnedFd) -> Result<()> {
    let (name, size) = (c"lo".as_ptr().cast(), 2);
    // SAFETY: this option reads `size` bytes of the name.
    checked(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name, size)
    })
    .map(drop)
}

/// Runs `call` with a signal arriving each millisecond, so that it fails with `EINTR` where it would block.
pub(crate) fn interrupting<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    extern "C" fn ignore(_: c_int) {}
    let set_timer = |tv_usec| {
        let time = libc::timeval { tv_sec: 0, tv_usec };
        let timer = libc::itimerval { it_interval: time, it_value: time };
        // SAFETY: this call reads one `itimerval`, and is given nowhere to write.
        checked(unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0usize) })
    };
    let action = SigAction::new(SigHandler::Handler(ignore), SaFlags::empty(), SigSet::empty());
    let alarm = SigSet::from(Signal::SIGALRM);
    // SAFETY: the handler does nothing.
    unsafe { sigaction(Signal::SIGALRM, &action) }
        .and_then(|_| alarm.thread_unblock())
        .map_err(|_| Errno::INVAL)?;
    let outcome = set_timer(1000).and_then(|_| call());
    let _ = (set_timer(0), alarm.thread_block());
    outcome
}

/// A raw socket that receives the head of each IPv4 packet that refuses a TCP connection.
pub(crate) fn watch_resets() -> Result<OwnedFd> {
    use libc::{BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET, BPF_W};
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::RAW, flags, Some(ipproto::TCP))?;
    // Past the IP header: sequence number 0 and the RST flag, which is how a SYN is turned away.
    let mut filter = [
        (BPF_LDX | BPF_B | BPF_MSH, 0, 0),
        (BPF_LD | BPF_W | BPF_IND, 4, 0),
        (BPF_JMP | BPF_JEQ, 0, 3),
        (BPF_LD | BPF_B | BPF_IND, 13, 0),
        (BPF_JMP | BPF_JSET, 0x04, 1),
        (BPF_RET, 80, 0),
        (BPF_RET, 0, 0),
    ]
    .map(|(code, k, jf)| libc::sock_filter { code: code as u16, jt: 0, jf, k });
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (value, size) = (ptr::from_ref(&program).cast(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: this option reads one `sock_fprog` and the instructions it points at, which outlive the call.
    checked(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, size)
    })?;
    Ok(socket)
}

/// The kernel's Landlock ABI. The landlock crate keeps its own answer private.
pub(crate) fn landlock_version() -> Result<u32> {
    const VERSION: usize = 1;
    // SAFETY: with this flag the call reads no memory and makes no descriptor.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) })
        .map(|version| version as u32)
}

pub(crate) fn page_size() -> usize {
    // SAFETY: this only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
