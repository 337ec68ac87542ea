//! Device buffers.

use super::allocation::Backing;
use super::ordering::{self, Uses};
use super::{Allocation, Handle, PinnedBuffer, Region, scratch, transfer};
use crate::base::access::Access;
use crate::base::{layout::Layout, slot::Slot, stats::Counter};
use crate::context::Context;
use crate::driver::memory::Route;
use crate::error::{Result, bail};
use crate::stream::{self, Kind, Stream};
use bytemuck::Pod;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{any::Any, fmt, sync::Arc};

/// Device memory, or a view of part of it.
///
/// Work on it goes to the current stream, after any work elsewhere that it depends on. It is freed once it and its
/// views are dropped and the GPU has finished with it. Views of one buffer are ordered as if each were the whole.
pub struct Buffer {
    pub(crate) region: Slot<Handle>,
    nbytes: usize,
    pub(crate) access: Access,
    layout: Option<Box<Layout>>,
    shared_before: AtomicBool,
}

impl Context {
    /// Device memory with undefined contents, aligned to 256 bytes.
    #[inline]
    pub fn alloc(&self, nbytes: usize) -> Result<Arc<Buffer>> {
        let context = self.shared.get()?;
        let stream = stream::current(&context)?;
        if stream.timeline.kind == Kind::Lane && nbytes > 0 && scratch::is_serving(&stream.timeline) {
            return Ok(Buffer::of(scratch::allocate(context, &stream.timeline, nbytes)?, Access::Write, None));
        }
        let memory = Allocation::on_device(context, &stream.timeline, nbytes, Some(Counter::Buffers))?;
        Ok(Buffer::of(Region::whole(memory), Access::Write, None))
    }

    /// A new device buffer that holds a copy of `data`.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Arc<Buffer>> {
        let buffer = self.alloc(size_of_val(data))?;
        buffer.write(data).map(|()| buffer)
    }

    /// Another library's device memory, as a buffer. `owner` is dropped on a background thread, once the buffer and
    /// its views are dropped and the GPU has finished with them.
    ///
    /// # Safety
    /// The range is device memory that this context can use, for as long as `owner` lives. The caller orders the
    /// other library's work on it against ours.
    pub unsafe fn borrow_buffer(
        &self,
        address: usize,
        nbytes: usize,
        readonly: bool,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<Arc<Buffer>> {
        if (address == 0 && nbytes > 0) || address.checked_add(nbytes).is_none() {
            bail!(InvalidArgument, "{nbytes} bytes at {address:#x} are not device memory");
        }
        let memory =
            Allocation::new(self.shared.get()?, address, nbytes, Backing::Foreign(owner), Some(Counter::Buffers));
        let access = if readonly { Access::Read } else { Access::Write };
        Ok(Buffer::of(Region::whole(Arc::new(memory)), access, None))
    }
}

impl Buffer {
    #[inline]
    pub(crate) fn of(region: Region, access: Access, layout: Option<Box<Layout>>) -> Arc<Self> {
        let nbytes = region.nbytes;
        let shared_before = AtomicBool::new(access == Access::Read);
        Arc::new(Self { region: Slot::new("buffer", Handle::new(region)), nbytes, access, layout, shared_before })
    }

    fn writable(&self) -> Result<Region> {
        let region = self.region()?;
        if self.is_readonly() {
            bail!(InvalidArgument, "this view is read-only: write through the buffer that it was made from");
        }
        Ok(region)
    }

    pub(crate) fn region(&self) -> Result<Region> {
        Handle::in_slot(&self.region).map(|handle| Region::clone(&handle))
    }

    /// A second handle on this view, which can be closed on its own.
    pub fn try_clone(&self) -> Result<Arc<Self>> {
        Ok(Self::of(self.region()?, self.access, self.layout.clone()))
    }

    /// Its size in bytes.
    pub fn nbytes(&self) -> usize {
        self.nbytes
    }

    /// The raw device pointer. Declare what another library does with it through [`Self::use_on`].
    pub fn address(&self) -> Result<usize> {
        let region = self.region()?;
        region.memory.context.core.check()?;
        region.memory.expose();
        Ok(region.device())
    }

    /// Its context.
    pub fn context(&self) -> Result<Arc<Context>> {
        Ok(Arc::new(Context::of(self.region()?.memory.context.clone())))
    }

    /// Its element type and shape, if it was given any.
    pub fn layout(&self) -> Option<Layout> {
        self.layout.as_deref().cloned()
    }

    /// Whether this view is only read.
    pub fn is_readonly(&self) -> bool {
        self.access == Access::Read
    }

    /// A view that is only read, so that streams which share it do not wait for each other.
    pub fn readonly(&self) -> Result<Arc<Self>> {
        let region = self.region()?;
        if !self.shared_before.load(Relaxed) {
            region.memory.record_event_for_writes()?;
            self.shared_before.store(true, Relaxed);
        }
        Ok(Self::of(region, Access::Read, self.layout.clone()))
    }

    /// A view of `nbytes` from `offset`.
    pub fn slice(&self, offset: usize, nbytes: usize) -> Result<Arc<Self>> {
        Ok(Self::of(self.region()?.slice(offset, nbytes)?, self.access, None))
    }

    /// A view with an element type and a shape, which must cover it exactly.
    pub fn with_layout(&self, layout: Layout) -> Result<Arc<Self>> {
        let region = self.region()?;
        region.require_size("the buffer", layout.nbytes()?)?;
        if !region.device().is_multiple_of(layout.element.size()) {
            bail!(InvalidArgument, "a view at offset {} is not aligned for {:?}", region.offset, layout.element);
        }
        Ok(Self::of(region, self.access, Some(Box::new(layout))))
    }

    /// Copies `data` to its start. It waits only if `data` is larger than 8 MiB, or the stream is 64 MiB behind.
    pub fn write<T: Pod>(&self, data: &[T]) -> Result<()> {
        let target = self.writable()?;
        transfer::upload(&target.current_stream()?.timeline, &target, bytemuck::cast_slice(data))
    }

    /// Waits for its contents, and copies them to `out`, which must be the same size.
    pub fn read<T: Pod>(&self, out: &mut [T]) -> Result<()> {
        let source = self.region()?;
        transfer::download(&source.current_stream()?.timeline, &source, bytemuck::cast_slice_mut(out))
    }

    /// Waits for its contents, and returns them.
    pub fn download<T: Pod>(&self) -> Result<Vec<T>> {
        let mut out = vec![T::zeroed(); self.nbytes.div_ceil(size_of::<T>().max(1))];
        self.read(&mut out).map(|()| out)
    }

    /// Copies all of `source`, which may belong to another context, to its start.
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        let target = self.writable()?;
        let source = source.region()?;
        let to = target.memory.context.core.raw;
        let from = source.memory.context.core.raw;
        let route = if to == from { Route::OnDevice } else { Route::Peer { to, from } };
        transfer::copy(&target.current_stream()?.timeline, route, &target, &source).map(drop)
    }

    /// Enqueues a copy of all of `source` to its start.
    pub fn copy_from_pinned(&self, source: &PinnedBuffer) -> Result<()> {
        let target = self.writable()?;
        transfer::copy(&target.current_stream()?.timeline, Route::ToDevice, &target, &source.region()?).map(drop)
    }

    /// Enqueues a copy of its contents to the start of `target`.
    pub fn copy_to_pinned(&self, target: &PinnedBuffer) -> Result<()> {
        let source = self.region()?;
        transfer::copy(&source.current_stream()?.timeline, Route::ToHost, &target.region()?, &source).map(drop)
    }

    /// Fills it with a value of 1, 2 or 4 bytes.
    pub fn fill<T: Pod>(&self, value: T) -> Result<()> {
        self.fill_pattern(bytemuck::bytes_of(&value))
    }

    /// Fills it with a repeated pattern of 1, 2 or 4 bytes.
    pub fn fill_pattern(&self, pattern: &[u8]) -> Result<()> {
        let target = self.writable()?;
        transfer::fill(&target.current_stream()?.timeline, &target, pattern)
    }

    /// Declares that another library uses it on `stream`: a write, unless this view is read-only.
    ///
    /// Later work on `stream` sees finished data, and the buffer is neither used elsewhere nor freed until the work
    /// on `stream` has passed. On a borrowed stream that covers only work already enqueued, so call this before the
    /// work and again after it.
    pub fn use_on(&self, stream: &Stream) -> Result<()> {
        // A use that began during a lease may be declared after it.
        let region = Region::clone(&*Handle::even_if_taken_back(&self.region)?);
        let stream = stream.stream.get()?;
        region.memory.context.core.check()?;
        let _active = stream.core.activate()?;
        ordering::declare(&stream, &Uses::of([(&region.memory, self.access)]))
    }

    /// Lets go of the memory without waiting. Live views defer the free.
    pub fn close(&self) {
        self.region.close();
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Buffer({} bytes", self.nbytes)?;
        if let Some(layout) = &self.layout {
            write!(f, ", {:?} {:?}", layout.element, layout.shape)?;
        }
        write!(f, "{}{})", if self.is_readonly() { ", read-only" } else { "" }, self.region.state())
    }
}
