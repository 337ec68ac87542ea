//! Pinned memory, pooled by size.
//!
//! Pinning takes milliseconds, and unpinning stalls every thread's launches, so memory goes back only on `trim`, or
//! with its context. The pages are the SDK's own, and are only registered with the driver: a reset then unpins them
//! but cannot unmap them beneath a NumPy view.

use crate::base::stats::{Count, Counter};
use crate::base::wait;
use crate::context::{Core, Part, reclaim::JobKind};
use crate::driver::memory;
use crate::error::{CudaError, Result, bail};
use memmap2::{Advice, MmapOptions, MmapRaw};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Weak};

type Idle = Mutex<FxHashMap<usize, Vec<Pages>>>;

pub(super) struct PinnedPool {
    core: Arc<Core>,
    idle: Arc<Idle>,
}

/// Dropping it returns it to the pool, so the GPU must have finished with it.
pub(super) struct PinnedBlock {
    pub(super) device: usize,
    pages: Option<Pages>,
    home: Weak<Idle>,
}

struct Pages {
    core: Arc<Core>,
    host: usize,
    device: usize,
    size: usize,
    mapping: Option<(MmapRaw, Count)>,
}

/// Powers of two up to 1 MiB, then eight steps to each doubling.
fn size_class(nbytes: usize) -> Option<usize> {
    let power = nbytes.max(4096).checked_next_power_of_two()?;
    if power <= 1 << 20 { Some(power) } else { nbytes.checked_next_multiple_of(power / 16) }
}

fn physical_memory() -> usize {
    // SAFETY: it takes no pointer.
    let read = |name| usize::try_from(unsafe { libc::sysconf(name) }).unwrap_or(usize::MAX);
    read(libc::_SC_PHYS_PAGES).saturating_mul(read(libc::_SC_PAGESIZE))
}

/// A forked child does not get the pages. If it did, then before Linux 5.9, and on WSL2, the parent's next write would
/// go to a copy that the GPU does not see.
fn map(size: usize) -> std::io::Result<MmapRaw> {
    let mapping = MmapRaw::from(MmapOptions::new().len(size).map_anon()?);
    mapping.advise(Advice::DontFork)?;
    Ok(mapping)
}

impl Part for PinnedPool {
    const PLACE: usize = 2;

    fn new(core: &Arc<Core>) -> Result<Self> {
        Ok(Self { core: core.clone(), idle: Arc::default() })
    }
}

impl PinnedPool {
    pub(super) fn allocate(&self, nbytes: usize) -> Result<PinnedBlock> {
        self.core.check()?;
        let size = size_class(nbytes).unwrap_or(usize::MAX);
        let pooled = self.idle.lock().get_mut(&size).and_then(Vec::pop);
        let pages = pooled.map_or_else(|| wait::detached(|| self.pin(nbytes, size)), Ok)?;
        Ok(PinnedBlock { device: pages.device, pages: Some(pages), home: Arc::downgrade(&self.idle) })
    }

    fn pin(&self, nbytes: usize, size: usize) -> Result<Pages> {
        let total = physical_memory();
        if size > total {
            bail!(OutOfMemory, "{nbytes} bytes cannot be pinned: the machine has {total} bytes of memory");
        }
        let mapping =
            map(size).map_err(|cause| CudaError::OutOfMemory(format!("{nbytes} bytes cannot be pinned: {cause}")))?;
        let host = mapping.as_ptr() as usize;
        let _active = self.core.activate()?;
        // SAFETY: `Pages` keeps the mapping until it is unpinned.
        unsafe { memory::pin(host, size) }?;
        let mapping = Some((mapping, Counter::PinnedBytes.hold(size)));
        let mut pages = Pages { core: self.core.clone(), host, device: 0, size, mapping };
        pages.device = memory::device_address(host)?;
        Ok(pages)
    }

    pub(super) fn trim(&self) {
        let _unused = std::mem::take(&mut *self.idle.lock());
    }
}

impl PinnedBlock {
    pub(super) fn host(&self) -> usize {
        self.pages.as_ref().map_or(0, |pages| pages.host)
    }
}

impl Drop for PinnedBlock {
    fn drop(&mut self) {
        if let Some((home, pages)) = self.home.upgrade().zip(self.pages.take()) {
            home.lock().entry(pages.size).or_default().push(pages);
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let host = self.host;
        // SAFETY: this value pinned the range, and the mapping is held until the job has run.
        let unpin = move || unsafe { memory::unpin(host) };
        self.core.destroy_later(JobKind::Blocking, "unpinning memory", self.mapping.take(), unpin);
    }
}
