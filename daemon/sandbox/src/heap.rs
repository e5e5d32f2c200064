//! The daemon's calls into the allocator. They are here because they are `unsafe`.

/// Has all threads share two arenas. Glibc would make eight for each core, and never trims the top of one.
pub fn limit_arenas() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It takes no pointer, and sets one number under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}

/// Gives freed memory back to the system. Glibc would keep the peak of every thread's arena.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It takes no pointer, locks each arena, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
