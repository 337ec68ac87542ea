//! Pinned buffers.

use super::{Allocation, Handle, Region};
use crate::base::access::Access;
use crate::base::{slot::Slot, stats::Counter};
use crate::context::Context;
use crate::error::Result;
use crate::stream::capture;
use bytemuck::Pod;
use std::{fmt, sync::Arc};

/// Page-locked host memory, which the GPU reads and writes directly.
pub struct PinnedBuffer {
    pub(crate) region: Slot<Handle>,
    nbytes: usize,
}

impl Context {
    /// Pinned host memory with undefined contents.
    pub fn alloc_pinned(&self, nbytes: usize) -> Result<Arc<PinnedBuffer>> {
        let memory = Allocation::pinned(self.shared.get()?, nbytes, Some(Counter::PinnedBuffers))?;
        Ok(PinnedBuffer::of(Region::whole(memory)))
    }
}

fn refuse_capture() -> Result<()> {
    capture::refuse_host_work("using a pinned buffer")
}

impl PinnedBuffer {
    pub(crate) fn of(region: Region) -> Arc<Self> {
        Arc::new(Self { nbytes: region.nbytes, region: Slot::new("pinned buffer", Handle::new(region)) })
    }

    pub(super) fn region(&self) -> Result<Region> {
        Handle::in_slot(&self.region).map(|handle| Region::clone(&handle))
    }

    /// A second handle on this view, which can be closed on its own.
    pub fn try_clone(&self) -> Result<Arc<Self>> {
        self.region().map(Self::of)
    }

    /// Its size in bytes.
    pub fn nbytes(&self) -> usize {
        self.nbytes
    }

    /// The raw host pointer, valid while this buffer or a view of it is open. Call [`Self::synchronize`] first.
    pub fn address(&self) -> Result<usize> {
        Ok(self.region()?.host())
    }

    /// A view of `nbytes` from `offset`.
    pub fn slice(&self, offset: usize, nbytes: usize) -> Result<Arc<Self>> {
        self.region()?.slice(offset, nbytes).map(Self::of)
    }

    /// Waits until the GPU has finished with it, and copies `data` to its start.
    pub fn write<T: Pod>(&self, data: &[T]) -> Result<()> {
        let target = self.region()?.room_for(size_of_val(data))?;
        refuse_capture()?;
        target.fill_from(bytemuck::cast_slice(data))
    }

    /// Waits for its contents, and copies them to `out`, which must be the same size.
    pub fn read<T: Pod>(&self, out: &mut [T]) -> Result<()> {
        let source = self.region()?;
        source.require_size("the pinned buffer", size_of_val(out))?;
        refuse_capture()?;
        source.copy_to(bytemuck::cast_slice_mut(out))
    }

    /// Waits until the GPU has finished with it, and lends out its bytes. `access` must not use this buffer.
    pub fn with_bytes<T>(&self, access: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        let region = self.region()?;
        refuse_capture()?;
        region.write_pinned(access)
    }

    /// Waits until the GPU has finished with it.
    pub fn synchronize(&self) -> Result<()> {
        let region = self.region()?;
        refuse_capture()?;
        region.memory.wait(Access::Write)
    }

    /// Lets go of the memory without waiting. Live views defer the free.
    pub fn close(&self) {
        self.region.close();
    }
}

impl fmt::Debug for PinnedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PinnedBuffer({} bytes{})", self.nbytes, self.region.state())
    }
}
