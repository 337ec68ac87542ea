//! A range within an allocation, and the host's access to one that is pinned.

use super::allocation::Allocation;
use super::history_lock::HistoryGuard;
use crate::base::access::Access;
use crate::error::{Result, bail};
use crate::stream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) fn require_size(what: &str, holds: usize, given: usize) -> Result<()> {
    if holds != given {
        bail!(InvalidArgument, "{what} holds {holds} bytes, but the array given has {given}: the sizes must match");
    }
    Ok(())
}

/// A range of an allocation.
#[derive(Clone)]
pub(crate) struct Region {
    pub(crate) memory: Arc<Allocation>,
    pub(crate) offset: usize,
    pub(crate) nbytes: usize,
    /// The last of the memory's loans during which this range may be used.
    last_loan: u64,
}

impl Region {
    pub(crate) fn whole(memory: Arc<Allocation>) -> Self {
        Self { offset: 0, nbytes: memory.nbytes, memory, last_loan: u64::MAX }
    }

    /// This range, to be used only until `take_back`.
    pub(crate) fn lend(self) -> Self {
        Self { last_loan: self.memory.loans.load(Relaxed), ..self }
    }

    pub(crate) fn take_back(&self) {
        self.memory.loans.fetch_add(1, Relaxed);
    }

    /// A call may have waited since it began, so it checks again once it holds the memory's lock.
    #[inline]
    pub(crate) fn check_loan(&self) -> Result<()> {
        if self.memory.loans.load(Relaxed) > self.last_loan {
            bail!(Closed, "this buffer is a lane's, and its lease has ended: copy what you need before the lease ends");
        }
        Ok(())
    }

    pub(crate) fn slice(&self, offset: usize, nbytes: usize) -> Result<Self> {
        if offset.checked_add(nbytes).is_none_or(|end| end > self.nbytes) {
            bail!(
                InvalidArgument,
                "{nbytes} bytes from offset {offset} run past the end of a buffer of {} bytes",
                self.nbytes
            );
        }
        Ok(Self { memory: self.memory.clone(), offset: self.offset + offset, nbytes, ..*self })
    }

    /// The first `nbytes`, as the target of a copy.
    pub(super) fn room_for(&self, nbytes: usize) -> Result<Self> {
        if nbytes > self.nbytes {
            bail!(
                InvalidArgument,
                "a copy of {nbytes} bytes would run past the end of a buffer of {} bytes",
                self.nbytes
            );
        }
        self.slice(0, nbytes)
    }

    pub(crate) fn require_size(&self, what: &str, nbytes: usize) -> Result<()> {
        require_size(what, self.nbytes, nbytes)
    }

    pub(crate) fn device(&self) -> usize {
        self.memory.device + self.offset
    }

    pub(crate) fn host(&self) -> usize {
        self.memory.host + self.offset
    }

    pub(crate) fn current_stream(&self) -> Result<Arc<stream::Claim>> {
        stream::current(&self.memory.context)
    }

    /// Waits for the GPU's writes to pinned memory, and lends it out.
    pub(crate) fn read_pinned<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let _guard = self.lock_for_host(Access::Read)?;
        // SAFETY: the range is within a live mapping, and the guard keeps out the GPU's writes and the SDK's.
        Ok(read(unsafe { std::slice::from_raw_parts(self.pinned_start(), self.nbytes) }))
    }

    /// Waits for the GPU's reads and writes of pinned memory, and lends it out.
    pub(crate) fn write_pinned<T>(&self, write: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        let _guard = self.lock_for_host(Access::Write)?;
        // SAFETY: the range is within a live mapping, and the guard keeps out the GPU and the SDK's other users.
        Ok(write(unsafe { std::slice::from_raw_parts_mut(self.pinned_start(), self.nbytes) }))
    }

    /// Waits, and copies into pinned memory from what may be another language's view of the same memory.
    pub(crate) fn fill_from(&self, data: &[u8]) -> Result<()> {
        assert!(data.len() <= self.nbytes);
        let _guard = self.lock_for_host(Access::Write)?;
        // SAFETY: as in `write_pinned`, and `copy` allows the two to overlap.
        unsafe { std::ptr::copy(data.as_ptr(), self.pinned_start(), data.len()) };
        Ok(())
    }

    /// Waits, and copies out of pinned memory to what may be another language's view of the same memory.
    pub(crate) fn copy_to(&self, out: &mut [u8]) -> Result<()> {
        assert!(out.len() <= self.nbytes);
        let _guard = self.lock_for_host(Access::Read)?;
        // SAFETY: as in `read_pinned`, and `copy` allows the two to overlap.
        unsafe { std::ptr::copy(self.pinned_start(), out.as_mut_ptr(), out.len()) };
        Ok(())
    }

    /// Lends out pinned memory without asking its history, for a caller who has learnt of the GPU's end by other means.
    ///
    /// # Safety
    /// No work that writes this range is in flight.
    pub(crate) unsafe fn read_pinned_now<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        let _guard = self.memory.history.lock(Access::Read);
        // SAFETY: the range is within a live mapping, the guard keeps out new writers, and there are no earlier ones.
        read(unsafe { std::slice::from_raw_parts(self.pinned_start(), self.nbytes) })
    }

    /// # Safety
    /// No work that reads or writes this range is in flight.
    pub(crate) unsafe fn write_pinned_now<T>(&self, write: impl FnOnce(&mut [u8]) -> T) -> T {
        let _guard = self.memory.history.lock(Access::Write);
        // SAFETY: the range is within a live mapping, the guard keeps out new users, and there are no earlier ones.
        write(unsafe { std::slice::from_raw_parts_mut(self.pinned_start(), self.nbytes) })
    }

    fn lock_for_host(&self, access: Access) -> Result<HistoryGuard<'_>> {
        self.memory.context.core.check()?;
        let guard = self.memory.history.lock_for_host(access)?;
        self.check_loan()?;
        Ok(guard)
    }

    fn pinned_start(&self) -> *mut u8 {
        assert_ne!(self.memory.host, 0, "only pinned memory is on the host");
        self.host() as *mut u8
    }
}
