//! Host allocations whose size a caller chooses. Rust aborts when memory is short, and these give an error instead.

use crate::error::{CudaError, Result};

fn shortage(count: usize, each: usize) -> CudaError {
    let nbytes = count.saturating_mul(each);
    CudaError::OutOfMemory(format!("the host has no room for {nbytes} more bytes: free some, or make smaller calls"))
}

/// An empty vector with room for `count` items.
pub fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| shortage(count, size_of::<T>()))?;
    Ok(items)
}

/// A copy of `bytes`.
pub fn copy_of(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = with_capacity(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

/// Fails unless there is room now for `count` small allocations of `each` bytes, which could not fail gracefully.
pub fn require_room(count: usize, each: usize) -> Result<()> {
    let probe = with_capacity::<u8>(count.saturating_mul(each)).map_err(|_| shortage(count, each))?;
    std::hint::black_box(probe);
    Ok(())
}

/// Adds an item that owns about `owned_bytes` in small allocations.
#[cfg(feature = "ffi")]
#[inline]
pub fn push<T>(items: &mut Vec<T>, item: T, owned_bytes: usize) -> Result<()> {
    if items.len() == items.capacity() {
        items.try_reserve(1).map_err(|_| shortage(items.len(), size_of::<T>()))?;
        require_room(items.capacity() - items.len(), owned_bytes)?;
    }
    items.push(item);
    Ok(())
}

/// Makes room for `count` more items.
#[cfg(feature = "encoder")]
pub(crate) fn reserve<T>(items: &mut Vec<T>, count: usize) -> Result<()> {
    const HUGE_PAGE: usize = 2 << 20;
    let before = items.capacity();
    items.try_reserve(count).map_err(|_| shortage(count, size_of::<T>()))?;
    let bytes = items.capacity() * size_of::<T>();
    // Faulting in a long list's results 4 KiB at a time would take its caller a large part of the call.
    if before == 0 && bytes >= 4 * HUGE_PAGE {
        let start = items.as_ptr().cast::<u8>();
        let first_page = start.wrapping_add(start.align_offset(HUGE_PAGE));
        // SAFETY: the range is within the allocation, and this advice changes no byte of it.
        unsafe {
            libc::madvise(first_page.cast_mut().cast(), (bytes / HUGE_PAGE - 1) * HUGE_PAGE, libc::MADV_HUGEPAGE)
        };
    }
    Ok(())
}
