//! The daemon's one call into the allocator. It is here because it is `unsafe`.

/// Gives freed memory back to the system. Glibc would keep the peak of every thread's arena.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It takes no pointer, locks each arena, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
