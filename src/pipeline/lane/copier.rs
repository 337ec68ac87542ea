//! Carries a request between a lane's pinned memory and its device memory, and signals its end.
//!
//! A small request is copied by a kernel, because handing a stream to a copy engine and back costs more than the
//! copy. Its end is a flag in pinned memory, which the host sees sooner than the driver's wait returns, and without
//! the driver's locks.
//!
//! Note [No stale data]: a body that is given an array of the wrong type or size reads past its input, or leaves part
//! of its output unwritten. Neither may show an earlier caller's data. So the kernel that copies a request in also
//! zeroes its outputs, and whatever the last request left beyond its inputs: its tail. Each request notes on the device
//! where its inputs ended, since a graph cannot be told, and reading that from the host would slow every copy.

use crate::context::{Core, Part, Shared};
use crate::driver::kernel::RawFunction;
use crate::driver::memory::{self, Route};
use crate::driver::stream::RawStream;
use crate::error::Result;
use crate::kernel::Loaded;
use crate::memory::{Allocation, Region};
use crate::pipeline::pack::WORD;
use crate::pipeline::request::ValueRange;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::*};

/// Above this a copy engine is used, which leaves the multiprocessors to other lanes.
pub(crate) const LARGEST_KERNEL_COPY: usize = 256 << 10;
const BLOCK: usize = 256;
const WARP: usize = 32;
/// Above this a fill of its own costs less than zeroing in the kernel that copies.
const LARGEST_KERNEL_CLEAR: usize = 4 << 20;
const MAX_THREADS: usize = 1 << 16;

/// The words of pinned memory through which a lane's host side and its kernels talk.
///
/// The SDK's ordering does not count a set flag as a wait, because the driver does not know of it.
#[derive(Clone)]
pub(crate) struct Signals(pub(crate) Arc<Allocation>);

impl Signals {
    const FLAG: usize = 0;
    const VERDICTS: usize = 4;

    pub(crate) fn new(context: &Arc<Shared>, max_requests: usize) -> Result<Self> {
        Allocation::pinned(context.clone(), Self::VERDICTS + max_requests * size_of::<u32>(), None).map(Self)
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset < self.0.nbytes);
        // SAFETY: the word is aligned and within memory that lives as long as `self`, and the host touches it only
        // through this.
        unsafe { AtomicU32::from_ptr((self.0.host + offset) as *mut u32) }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.word(Self::FLAG).load(Acquire) != 0
    }

    pub(crate) fn set_done(&self, done: bool) {
        self.word(Self::FLAG).store(u32::from(done), Release);
    }

    /// 0, unless `Copier::check` has found a bad value in this request of the pack.
    pub(crate) fn verdict(&self, request: usize) -> &AtomicU32 {
        self.word(Self::VERDICTS + request * size_of::<u32>())
    }
}

/// The memory of a lane.
pub(crate) struct LaneMemory {
    pub(crate) host_input: Region,
    pub(crate) input: Region,
    /// Where the last request's inputs ended, as an address. It lies just past `input`.
    pub(crate) used_end: usize,
    pub(crate) output: Region,
    pub(crate) host_output: Region,
    pub(crate) signals: Signals,
}

pub(crate) struct Copier {
    begin: RawFunction,
    copy: RawFunction,
    done: RawFunction,
    check: RawFunction,
    _module: Loaded,
}

impl Part for Copier {
    const PLACE: usize = 3;

    fn new(core: &Arc<Core>) -> Result<Self> {
        let module = Loaded::internal(core, include_bytes!("copier.ptx"))?;
        let _active = core.activate()?;
        Ok(Self {
            begin: module.function("cushare_begin")?,
            copy: module.function("cushare_copy")?,
            done: module.function("cushare_done")?,
            check: module.function("cushare_check")?,
            _module: module,
        })
    }
}

/// # Safety
/// The values match the kernel's parameters in copier.ptx, and what they point to outlives the launch.
unsafe fn launch<const N: usize>(kernel: RawFunction, threads: usize, values: [usize; N], on: RawStream) -> Result<()> {
    let block = threads.clamp(1, BLOCK);
    let grid = threads.max(1).div_ceil(block);
    let places = values.each_ref().map(|value| std::ptr::from_ref(value).cast());
    // SAFETY: the caller's word.
    Ok(unsafe { kernel.launch([grid as u32, 1, 1], [block as u32, 1, 1], 0, on, &places) }?)
}

impl Copier {
    /// Enqueues the copy in of `copied`, the end of the inputs, and the zeroing of Note [No stale data]. Returns how
    /// many operations that took.
    ///
    /// # Safety
    /// The lane's memory outlives the work, and the stream's context is current.
    pub(crate) unsafe fn copy_in(
        &self,
        lane: &LaneMemory,
        copied: Range<usize>,
        output_bytes: usize,
        on: RawStream,
    ) -> Result<usize> {
        let target = lane.input.slice(copied.start, copied.len())?.device();
        let source = lane.host_input.slice(copied.start, copied.len())?;
        let output = lane.output.slice(0, output_bytes)?.device();
        let mut operations = 1;
        let mut to_copy = copied.len();
        if to_copy > LARGEST_KERNEL_COPY {
            // SAFETY: both ranges were checked, and the rest is the caller's word.
            unsafe { memory::copy(Route::ToDevice, target, source.host(), to_copy, on) }?;
            operations += 1;
            to_copy = 0;
        }
        let mut to_clear = output_bytes;
        if to_clear > LARGEST_KERNEL_CLEAR {
            // SAFETY: the range was checked, and the rest is the caller's word.
            unsafe { memory::fill(output, to_clear, &[0], on) }?;
            operations += 1;
            to_clear = 0;
        }
        let tail = target + copied.len();
        let tail_limit = (tail + LARGEST_KERNEL_COPY).min(lane.used_end);
        let values = [target, source.device(), to_copy, output, to_clear, tail, tail_limit, lane.used_end];
        // SAFETY: the ranges were checked, the tail's limit is within the input, and the rest is the caller's word.
        unsafe { launch(self.begin, (to_copy.max(to_clear / 4) / WORD).max(WARP), values, on) }?;
        Ok(operations)
    }

    /// Enqueues the copy out of the first `nbytes`, and then sets the flag. Returns how many operations that took.
    ///
    /// # Safety
    /// The lane's memory outlives the work, and the stream's context is current.
    pub(crate) unsafe fn copy_out(
        &self,
        lane: &LaneMemory,
        nbytes: usize,
        input_bytes: usize,
        on: RawStream,
    ) -> Result<usize> {
        let target = lane.host_output.slice(0, nbytes)?;
        let source = lane.output.slice(0, nbytes)?.device();
        let last_words = [lane.signals.0.device + Signals::FLAG, lane.used_end, lane.input.device() + input_bytes];
        // SAFETY: both ranges were checked, and the rest is the caller's word.
        unsafe {
            match nbytes {
                0 => {}
                1..=LARGEST_KERNEL_COPY => launch(self.copy, nbytes / WORD, [target.device(), source, nbytes], on)?,
                _ => memory::copy(Route::ToHost, target.host(), source, nbytes, on)?,
            }
            launch(self.done, 1, last_words, on)?;
        }
        Ok(1 + usize::from(nbytes > 0))
    }

    /// Enqueues a check of integers that the host cannot see. Any outside `range` is replaced by its lowest, so that
    /// it cannot fault the GPU, and the request's verdict becomes `code`.
    ///
    /// # Safety
    /// `integers` and the memory of `verdict` outlive the work, and the stream's context is current.
    pub(crate) unsafe fn check(
        &self,
        integers: &Region,
        width: usize,
        range: ValueRange,
        verdict: (&Signals, usize, u32),
        on: RawStream,
    ) -> Result<()> {
        let (signals, request, code) = verdict;
        let address = signals.0.device + Signals::VERDICTS + request * size_of::<u32>();
        let count = integers.nbytes / width;
        let values =
            [integers.device(), count, width, range.lowest as usize, range.span() as usize, address, code as usize];
        // SAFETY: the kernel stays within `integers`, a lane has a verdict for each request of its largest pack, and
        // the rest is the caller's word.
        unsafe { launch(self.check, count.min(MAX_THREADS), values, on) }
    }
}
