//! One piece of memory, shared by the views of it, and a range within it.

use super::device_pool::{DeviceBlock, DevicePool};
use super::gate::{Gate, Pass};
use super::handle::HandleCounts;
use super::history::{Dependency, History};
use super::pinned_pool::{PinnedBlock, PinnedPool};
use super::turns::Turn;
use crate::base::process;
use crate::base::stats::{Count, Counter};
use crate::context::{Shared, reclaim};
use crate::error::{Result, bail};
use crate::stream::{self, Timeline};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{any::Any, sync::Arc};

const ANY_STREAM: u64 = u64::MAX;

pub(super) enum Backing {
    /// Nothing, for a size of 0.
    Empty,
    Device(DeviceBlock),
    Pinned(PinnedBlock),
    /// Another library's device memory, which this value keeps alive.
    Foreign(#[expect(dead_code, reason = "held for its drop")] Box<dyn Any + Send + Sync>),
}

pub(crate) struct Allocation {
    pub(crate) context: Arc<Shared>,
    /// Where kernels find it.
    pub(crate) device: usize,
    /// Where the host finds it, if it is pinned.
    pub(crate) host: usize,
    pub(crate) nbytes: usize,
    pub(super) gate: Gate,
    pub(crate) handles: HandleCounts,
    pub(super) turn: Turn,
    /// Whether its address has been given out, so that other libraries may use it unseen.
    is_exposed: AtomicBool,
    /// How many times it has been lent and taken back.
    loans: AtomicU64,
    /// While it is in the hands of a body that may be captured, the id of that lane's stream.
    confined: AtomicU64,
    backing: Backing,
    count: Option<Count>,
}

impl Allocation {
    pub(super) fn new(
        context: Arc<Shared>,
        device: usize,
        nbytes: usize,
        backing: Backing,
        counter: Option<Counter>,
    ) -> Self {
        let host = if let Backing::Pinned(block) = &backing { block.host() } else { 0 };
        let count = counter.map(|counter| counter.hold(1));
        Self {
            context,
            device,
            host,
            nbytes,
            gate: Gate::default(),
            handles: HandleCounts::default(),
            turn: Turn::default(),
            is_exposed: AtomicBool::new(false),
            loans: AtomicU64::new(0),
            confined: AtomicU64::new(ANY_STREAM),
            backing,
            count,
        }
    }

    /// Device memory, for use on `stream` first. It is the user's if it has a `counter`.
    #[inline]
    pub(crate) fn on_device(
        context: Arc<Shared>,
        stream: &Arc<Timeline>,
        nbytes: usize,
        counter: Option<Counter>,
    ) -> Result<Arc<Self>> {
        if nbytes == 0 {
            context.core.check()?;
            return Ok(Arc::new(Self::new(context, 0, 0, Backing::Empty, counter)));
        }
        let (block, history) = context.part::<DevicePool>()?.allocate(nbytes, stream)?;
        let mut memory = Self::new(context, block.address, nbytes, Backing::Device(block), counter);
        *memory.gate.get_mut() = history;
        Ok(Arc::new(memory))
    }

    /// Pinned memory. It is the user's if it has a `counter`.
    pub(crate) fn pinned(context: Arc<Shared>, nbytes: usize, counter: Option<Counter>) -> Result<Arc<Self>> {
        let block = context.part::<PinnedPool>()?.allocate(nbytes)?;
        Ok(Arc::new(Self::new(context, block.device, nbytes, Backing::Pinned(block), counter)))
    }

    /// If not, it is the SDK's own: a lane's, or staging.
    #[inline]
    pub(crate) fn is_users(&self) -> bool {
        self.count.is_some()
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        matches!(self.backing, Backing::Foreign(_))
    }

    pub(crate) fn contains(&self, address: usize) -> bool {
        let is_within = |start: usize| start != 0 && (start..=start + self.nbytes).contains(&address);
        is_within(self.device) || is_within(self.host)
    }

    pub(crate) fn is_exposed(&self) -> bool {
        self.is_exposed.load(Relaxed)
    }

    pub(super) fn expose(&self) {
        self.is_exposed.store(true, Relaxed);
    }

    /// Whether no lane is in the middle of a request that writes it.
    pub(crate) fn is_turn_free(&self) -> bool {
        self.turn.is_free()
    }

    /// Makes the host wait for the uses that a read, or a write, must follow.
    pub(crate) fn wait(&self, write: bool) -> Result<()> {
        self.context.core.check()?;
        Pass::Brief(&self.gate).after(write, None, Timeline::wait_for)
    }

    /// Records the event that readers on other streams will need, before this stream's own readers queue behind it.
    pub(super) fn mark_writes(&self) -> Result<()> {
        let writes = Pass::Brief(&self.gate).history(|history| history.dependencies(false, None));
        // A declared write may not have been enqueued yet.
        let mut known = writes.into_iter().filter(|write| !write.open);
        known.try_for_each(|mut write| write.honour(|stream, point| stream.mark(point).map(drop)))
    }

    /// Forgets a use from another context once it has passed, so that it does not keep that context alive.
    pub(super) fn forget_later(self: &Arc<Self>, stream: &Arc<Timeline>, point: u64) {
        let memory = Arc::downgrade(self);
        let mut dependency = Dependency::at(stream, point);
        reclaim::poll(reclaim::Pace::Prompt, move || {
            let over = memory.strong_count() == 0 || dependency.has_passed();
            memory
                .upgrade()
                .filter(|_| over)
                .inspect(|memory| Pass::Brief(&memory.gate).history(History::forget_finished));
            over
        });
    }

    /// Refuses work on any stream but this one, from any thread, or with none lifts that.
    pub(crate) fn confine(&self, stream: Option<&Timeline>) {
        self.confined.store(stream.map_or(ANY_STREAM, |stream| stream.id), Relaxed);
    }

    #[inline]
    pub(super) fn allows(&self, stream: &Timeline) -> bool {
        [ANY_STREAM, stream.id].contains(&self.confined.load(Relaxed))
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        let backing = std::mem::replace(&mut self.backing, Backing::Empty);
        let history = std::mem::take(self.gate.get_mut());
        let count = self.count.take();
        match backing {
            Backing::Empty => {}
            _ if process::abandoned() => std::mem::forget((backing, history)),
            Backing::Device(block) => block.retire(history, count),
            // The user's code that drops foreign memory may block, so it runs only in the background.
            Backing::Pinned(_) if history.dependencies(true, None).is_empty() => {}
            _ => drop_when_unused(&history, (backing, count)),
        }
    }
}

/// Drops `value` in the background, once the GPU has finished with the memory that has this history.
pub(super) fn drop_when_unused(history: &History, value: impl Send + 'static) {
    let mut pending = history.dependencies(true, None);
    reclaim::poll(reclaim::Pace::Prompt, move || {
        let _held = &value;
        pending.retain(|dependency| !dependency.has_passed());
        pending.is_empty()
    });
}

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

    /// A call may have waited since it began, so it checks again once it holds the memory's gate.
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

    pub(super) fn current_stream(&self) -> Result<Arc<stream::Claim>> {
        stream::current(&self.memory.context)
    }

    /// Waits for the GPU's writes to pinned memory, and lends it out.
    pub(crate) fn read_pinned<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let _pass = self.pass_for_host(false)?;
        // SAFETY: the range is within a live mapping, and the pass keeps out the GPU's writes and the SDK's.
        Ok(read(unsafe { std::slice::from_raw_parts(self.pinned_start(), self.nbytes) }))
    }

    /// Waits for the GPU's reads and writes of pinned memory, and lends it out.
    pub(crate) fn write_pinned<T>(&self, write: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        let _pass = self.pass_for_host(true)?;
        // SAFETY: the range is within a live mapping, and the pass keeps out the GPU and the SDK's other users.
        Ok(write(unsafe { std::slice::from_raw_parts_mut(self.pinned_start(), self.nbytes) }))
    }

    /// Waits, and copies into pinned memory from what may be another language's view of the same memory.
    pub(crate) fn fill_from(&self, data: &[u8]) -> Result<()> {
        assert!(data.len() <= self.nbytes);
        let _pass = self.pass_for_host(true)?;
        // SAFETY: as in `write_pinned`, and `copy` allows the two to overlap.
        unsafe { std::ptr::copy(data.as_ptr(), self.pinned_start(), data.len()) };
        Ok(())
    }

    /// Waits, and copies out of pinned memory to what may be another language's view of the same memory.
    pub(crate) fn copy_to(&self, out: &mut [u8]) -> Result<()> {
        assert!(out.len() <= self.nbytes);
        let _pass = self.pass_for_host(false)?;
        // SAFETY: as in `read_pinned`, and `copy` allows the two to overlap.
        unsafe { std::ptr::copy(self.pinned_start(), out.as_mut_ptr(), out.len()) };
        Ok(())
    }

    /// Lends out pinned memory without asking its history, for a caller who has learnt of the GPU's end by other means.
    ///
    /// # Safety
    /// No work that writes this range is in flight.
    pub(crate) unsafe fn read_pinned_now<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        let _pass = self.memory.gate.pass(false);
        // SAFETY: the range is within a live mapping, the pass keeps out new writers, and there are no earlier ones.
        read(unsafe { std::slice::from_raw_parts(self.pinned_start(), self.nbytes) })
    }

    /// # Safety
    /// No work that reads or writes this range is in flight.
    pub(crate) unsafe fn write_pinned_now<T>(&self, write: impl FnOnce(&mut [u8]) -> T) -> T {
        let _pass = self.memory.gate.pass(true);
        // SAFETY: the range is within a live mapping, the pass keeps out new users, and there are no earlier ones.
        write(unsafe { std::slice::from_raw_parts_mut(self.pinned_start(), self.nbytes) })
    }

    fn pass_for_host(&self, write: bool) -> Result<Pass<'_>> {
        self.memory.context.core.check()?;
        let pass = self.memory.gate.pass_for_host(write)?;
        self.check_loan()?;
        Ok(pass)
    }

    fn pinned_start(&self) -> *mut u8 {
        assert_ne!(self.memory.host, 0, "only pinned memory is on the host");
        self.host() as *mut u8
    }
}
