//! Makes glibc's allocator give back what a burst of requests took.

/// From this size up, a block is a mapping of its own, which goes back when it is freed. Unless it is set, glibc raises
/// it to 32 MiB as large blocks are freed, and then keeps those.
const MAPPED_BYTES: libc::c_int = 1 << 20;
/// A heap keeps this much that is free, so that steady work does not ask the kernel for the same pages again and again.
const SPARE_BYTES: libc::c_int = 16 << 20;

pub(crate) fn configure() {
    // Each arena takes 64 MiB of addresses, which count against `ulimit -v`, and the default is 8 for each core.
    let arenas = std::thread::available_parallelism().map_or(1, |cores| cores.get()) as libc::c_int;
    // SAFETY: these calls take no pointer, and set the allocator's options under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, SPARE_BYTES);
        libc::mallopt(libc::M_ARENA_MAX, arenas);
    }
}

pub(crate) fn give_back_free_memory() {
    // SAFETY: it takes no pointer, and touches only memory that is free.
    unsafe { libc::malloc_trim(0) };
}
