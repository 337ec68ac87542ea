//! Device memory, from a stream-ordered pool of the context's own.
//!
//! `cuMemFree` would wait for every stream and stall every thread's launches, so it is used only after a reset.
//! A block that one stream alone has used goes first to that stream's free list, where an allocation of the same
//! size finds it with no driver call. What is not taken within a few milliseconds goes back to the pool.

use super::history::{Extent, History, drop_when_unused};
use crate::base::access::Access;
use crate::base::stats::{Count, Counter};
use crate::base::{report, wait};
use crate::context::reclaim::{self, JobKind};
use crate::context::{Core, Part};
use crate::driver::context::{Attribute, device_attribute};
use crate::driver::{code, memory, memory::RawPool};
use crate::error::{CudaError, Result, bail};
use crate::stream::{Kind, Mode, Timeline};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};

const FREE_LISTS: usize = 16;
const FREE_LIST_LENGTH: usize = 16;
const FREE_LIST_PATIENCE: Duration = Duration::from_millis(5);

pub(super) struct DevicePool(Arc<Pool>);

struct Pool {
    core: Arc<Core>,
    raw: RawPool,
    limit: AtomicUsize,
    /// Bytes taken from the driver and not yet given back.
    held: AtomicUsize,
    /// Those of them that have been dropped.
    retired: AtomicUsize,
    /// Streams share these by their ids.
    free_lists: [Mutex<FreeList>; FREE_LISTS],
}

#[derive(Default)]
struct FreeList {
    blocks: Vec<Retired>,
    /// Whether a job is due to empty it, which also breaks the cycle between a pool and its blocks.
    due: bool,
}

struct Retired {
    stream: u64,
    block: DeviceBlock,
    history: History,
    count: Option<Count>,
}

/// Dropping it frees it, so that happens only in the background, after the GPU has finished with it.
pub(super) struct DeviceBlock {
    pub(super) address: usize,
    nbytes: usize,
    pool: Arc<Pool>,
    _bytes: Count,
}

pub(crate) fn require_memory_pools(device: i32) -> Result<()> {
    if device_attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
        bail!(
            NoDevice,
            "device {device} has no stream-ordered memory pools, which the SDK needs: use another GPU, or on a vGPU \
             ask its administrator to enable unified memory"
        );
    }
    Ok(())
}

impl Part for DevicePool {
    const PLACE: usize = 1;

    fn new(core: &Arc<Core>) -> Result<Self> {
        let _active = core.activate()?;
        require_memory_pools(core.name.device)?;
        let raw = RawPool::create(core.name.device)?;
        let pool = Self(Arc::new(Pool {
            core: core.clone(),
            raw,
            limit: AtomicUsize::new(usize::MAX),
            held: AtomicUsize::new(0),
            retired: AtomicUsize::new(0),
            free_lists: Default::default(),
        }));
        raw.keep_memory()?;
        Ok(pool)
    }
}

impl DevicePool {
    pub(super) fn set_limit(&self, nbytes: Option<usize>) {
        self.0.limit.store(nbytes.unwrap_or(usize::MAX), Relaxed);
    }

    pub(super) fn trim(&self) -> Result<()> {
        let _active = self.0.core.activate()?;
        Ok(self.0.raw.trim()?)
    }

    #[inline]
    pub(super) fn allocate(&self, nbytes: usize, stream: &Arc<Timeline>) -> Result<(DeviceBlock, History)> {
        let pool = &self.0;
        pool.core.check()?;
        if let Some(reused) = pool.reuse(nbytes, stream) {
            return Ok(reused);
        }
        if let Some(taken) = pool.take_from_driver(nbytes, stream)? {
            return Ok(taken);
        }
        let mut taken = None;
        if pool.could_fit(nbytes)? {
            reclaim::wait_unless(|| {
                let nothing_to_wait_for = pool.retired.load(Acquire) == 0;
                taken = pool.take_from_driver(nbytes, stream)?;
                Ok(taken.is_some() || nothing_to_wait_for)
            })?;
        }
        if taken.is_none() {
            self.trim()?;
            taken = pool.take_from_driver(nbytes, stream)?;
        }
        match taken {
            Some(taken) => Ok(taken),
            None => pool.shortage(nbytes),
        }
    }
}

impl Pool {
    #[inline]
    fn reuse(&self, nbytes: usize, stream: &Timeline) -> Option<(DeviceBlock, History)> {
        let mut list = self.free_lists[stream.id as usize % FREE_LISTS].lock();
        let index = list.blocks.iter().rposition(|free| free.stream == stream.id && free.block.nbytes == nbytes)?;
        let Retired { block, history, .. } = list.blocks.swap_remove(index);
        self.retired.fetch_sub(nbytes, Relaxed);
        Some((block, history))
    }

    /// Takes memory from the driver's pool, or gives none if the device or the limit has no room.
    fn take_from_driver(
        self: &Arc<Self>,
        nbytes: usize,
        stream: &Arc<Timeline>,
    ) -> Result<Option<(DeviceBlock, History)>> {
        let active = self.core.activate()?;
        // On a capturing stream the allocation would become a node of the graph.
        let spare = if stream.admit()? == Mode::Run { None } else { Some(self.core.spare_stream(&active)?) };
        let within_limit = |held: usize| held.checked_add(nbytes).filter(|&sum| sum <= self.limit.load(Relaxed));
        if nbytes > isize::MAX as usize / 2 || self.held.fetch_update(AcqRel, Acquire, within_limit).is_err() {
            return Ok(None);
        }
        let allocate = || self.raw.allocate(nbytes, spare.unwrap_or(stream.raw));
        // Growing the pool by a large block takes milliseconds.
        let allocated = if nbytes > 1 << 20 { wait::detached(allocate) } else { allocate() };
        let address = match allocated {
            Ok(address) => address,
            Err(failure) => {
                self.held.fetch_sub(nbytes, AcqRel);
                return if failure.code == code::OUT_OF_MEMORY { Ok(None) } else { Err(failure.into()) };
            }
        };
        let block = DeviceBlock { address, nbytes, pool: self.clone(), _bytes: Counter::PoolBytes.hold(nbytes) };
        let mut history = History::default();
        let ready = match spare {
            Some(spare) => spare.synchronize().map_err(CudaError::from),
            None => {
                let (point, recorded) = stream.advance();
                history.add(stream, point, Access::Write, Extent::AtItsPoint);
                recorded
            }
        };
        match ready {
            Ok(()) => Ok(Some((block, history))),
            Err(error) => {
                block.retire(history, None);
                Err(error)
            }
        }
    }

    fn usage(&self) -> Result<(usize, usize)> {
        let _active = self.core.activate()?;
        Ok(memory::device_usage()?)
    }

    /// Whether freeing what has been dropped might make room.
    fn could_fit(&self, nbytes: usize) -> Result<bool> {
        let retired = self.retired.load(Acquire);
        let live = self.held.load(Acquire).saturating_sub(retired);
        Ok(live.saturating_add(nbytes) <= self.limit.load(Relaxed).min(self.usage()?.1))
    }

    fn shortage<T>(&self, nbytes: usize) -> Result<T> {
        let held = self.held.load(Acquire);
        let limit = self.limit.load(Relaxed);
        let (free, total) = self.usage()?;
        let name = self.core.name;
        if held.saturating_add(nbytes) > limit {
            bail!(
                OutOfMemory,
                "{nbytes} bytes cannot be allocated: the {name} holds {held} bytes, and its memory limit is {limit}. \
                 Drop buffers, or raise the limit"
            );
        }
        bail!(
            OutOfMemory,
            "{nbytes} bytes cannot be allocated: the device has {free} of {total} bytes free, and the {name} holds \
             {held}. Drop buffers, or ask for less"
        )
    }
}

impl DeviceBlock {
    /// Hands the block over for reuse or freeing. It calls no driver function.
    #[inline]
    pub(super) fn retire(self, history: History, count: Option<Count>) {
        self.pool.retired.fetch_add(self.nbytes, AcqRel);
        let sole = history.sole_stream().filter(|stream| stream.kind == Kind::Owned).map(|stream| stream.id);
        let Some(stream) = sole else { return drop_when_unused(&history, (self, count)) };
        let pool = self.pool.clone();
        let index = stream as usize % FREE_LISTS;
        let mut list = pool.free_lists[index].lock();
        if list.blocks.len() >= FREE_LIST_LENGTH {
            drop(list);
            return drop_when_unused(&history, (self, count));
        }
        list.blocks.push(Retired { stream, block: self, history, count });
        // Under the lock, so that whoever finds the list due can wait for that job.
        if !list.due {
            list.due = true;
            empty_later(pool.clone(), index);
        }
    }
}

fn empty_later(pool: Arc<Pool>, index: usize) {
    let since = Instant::now();
    reclaim::poll(JobKind::Polling, move || {
        let now = reclaim::is_awaited() || since.elapsed() >= FREE_LIST_PATIENCE;
        if now {
            let list = std::mem::take(&mut *pool.free_lists[index].lock());
            for Retired { block, history, count, .. } in list.blocks {
                drop_when_unused(&history, (block, count));
            }
        }
        now
    });
}

impl Drop for DeviceBlock {
    fn drop(&mut self) {
        let address = self.address;
        let core = &self.pool.core;
        let on_spare_stream = || {
            let active = core.activate()?;
            let stream = core.spare_stream(&active)?;
            // SAFETY: this value owns the memory, and the GPU has finished with it.
            unsafe { memory::free(address, Some(stream)) }?;
            Ok(stream)
        };
        if let Some(stream) = report::clean_up("freeing device memory", on_spare_stream) {
            // Once the free has finished, the pool hands the memory to any stream without making it wait.
            core.clean_up("freeing device memory", || stream.synchronize());
        } else if let Err(CudaError::ContextLost(_)) = core.check() {
            // Pool memory outlives a reset.
            let pool = self.pool.clone();
            reclaim::once(JobKind::Blocking, move || {
                // SAFETY: as above.
                report::clean_up("freeing device memory", || Ok(unsafe { memory::free(address, None) }?));
                drop(pool);
            });
        }
        self.pool.held.fetch_sub(self.nbytes, AcqRel);
        self.pool.retired.fetch_sub(self.nbytes, AcqRel);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let core = self.core.clone();
        let raw = self.raw;
        reclaim::once(JobKind::Polling, move || {
            // SAFETY: the pool owned it, and every block is gone. It belongs to the device, so it needs no context.
            report::clean_up("destroying a memory pool", || Ok(unsafe { raw.destroy() }?));
            drop(core);
        });
    }
}
