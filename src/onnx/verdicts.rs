//! Turns the marks that a run's checks leave into an error for each request that has one.
//!
//! Kernels on the lane's stream write the verdicts to pinned memory, where they are read once the run has finished. So
//! nothing waits for the GPU, and a graph repeats the checks.

use super::guards::Guards;
use super::tensor::HostTensor;
use crate::base::layout::Layout;
use crate::driver::kernel::RawFunction;
use crate::error::{Result, bail};
use crate::kernel::Loaded;
use crate::memory::{Allocation, Region, transfer};
use crate::pipeline::Lane;
use crate::stream::StreamRef;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};

const BLOCK: usize = 256;
const MAX_BLOCKS: usize = 256;

/// One of a run's extra outputs, on the device.
pub(super) struct Marked {
    pub(super) address: usize,
    pub(super) layout: Layout,
}

pub(super) struct Verdicts {
    guards: Arc<Guards>,
    streams: Vec<StreamRef>,
    /// Each lane has a word for its whole run, and then one for each slot. A word is 0, or a mark's number from 1.
    words: Arc<Allocation>,
    words_per_lane: usize,
    clear: RawFunction,
    give: RawFunction,
    _module: Loaded,
}

impl Verdicts {
    pub(super) fn new(guards: Arc<Guards>, streams: Vec<StreamRef>, max_requests: usize) -> Result<Self> {
        let context = streams[0].context.clone();
        let words_per_lane = 1 + max_requests.max(1);
        let words = Allocation::pinned(context.clone(), streams.len() * words_per_lane * size_of::<u32>(), None)?;
        let module = Loaded::internal(&context.core, include_bytes!("verdicts.ptx"))?;
        let _active = context.core.activate()?;
        let (clear, give) = (module.function("cushare_clear_verdicts")?, module.function("cushare_give_verdicts")?);
        Ok(Self { guards, streams, words, words_per_lane, clear, give, _module: module })
    }

    fn offset(&self, lane: usize, word: usize) -> usize {
        assert!(lane < self.streams.len() && word < self.words_per_lane);
        (lane * self.words_per_lane + word) * size_of::<u32>()
    }

    /// # Safety
    /// The values match the kernel's parameters in verdicts.ptx, and what they point to outlives the launch.
    unsafe fn launch(&self, lane: &Lane, kernel: RawFunction, blocks: usize, values: &[usize]) -> Result<()> {
        let stream = &self.streams[lane.index()];
        let places: Vec<_> = values.iter().map(|value| std::ptr::from_ref(value).cast()).collect();
        let _active = stream.core.activate()?;
        // SAFETY: the caller's word.
        Ok(unsafe { kernel.launch([blocks as u32, 1, 1], [BLOCK as u32, 1, 1], 0, stream.raw, &places) }?)
    }

    /// Enqueues the verdicts of the run on this lane.
    ///
    /// # Safety
    /// There is an array of bools for each mark, which lasts until the lane's stream has come this far.
    pub(super) unsafe fn enqueue(&self, lane: &Lane, arrays: &[Marked]) -> Result<()> {
        let words = self.words.device + self.offset(lane.index(), 0);
        let (offsets, slots) = match lane.offsets()? {
            Some(offsets) => (offsets.address()?, offsets.nbytes() / size_of::<i32>() - 1),
            None => (0, 0),
        };
        assert!(slots < self.words_per_lane, "a pack has no more slots than max_packed_requests");
        // SAFETY: the words are the lane's, and a pipeline keeps its body until its lanes have finished.
        unsafe { self.launch(lane, self.clear, 1, &[words, 1 + slots.max(1)]) }?;
        // Backwards, so that a request is told of its first bad index.
        for (number, (mark, array)) in self.guards.marks.iter().zip(arrays).enumerate().rev() {
            let count = array.layout.nbytes()?;
            if count == 0 {
                continue;
            }
            let (stride, rows) = match mark.row_axis.filter(|_| slots > 0) {
                Some(axis) => {
                    let rows = lane.shape()[0];
                    (array.layout.shape[axis..].iter().product::<usize>() / rows, rows)
                }
                None => (1, 0),
            };
            let values = [array.address, count, stride, rows, offsets, slots, words, number + 1];
            // SAFETY: the array is the caller's word, and the offsets and the words are the lane's, with `slots` slots.
            unsafe { self.launch(lane, self.give, count.div_ceil(BLOCK).min(MAX_BLOCKS), &values) }?;
        }
        Ok(())
    }

    /// The same for a run on the CPU. It waits for the lane's stream.
    pub(super) fn give_from_host(&self, lane: &Lane, arrays: &[HostTensor]) -> Result<()> {
        let stream = &self.streams[lane.index()];
        let mut copies = Vec::new();
        let mut marked = Vec::new();
        for array in arrays {
            let copy = Region::whole(Allocation::on_device(stream.context.clone(), stream, array.bytes().len(), None)?);
            transfer::upload(stream, &copy, array.bytes())?;
            marked.push(Marked { address: copy.device(), layout: array.tensor().layout.clone() });
            copies.push(copy);
        }
        // SAFETY: the copies last until the stream has been waited for.
        let enqueued = unsafe { self.enqueue(lane, &marked) };
        stream.synchronize()?;
        enqueued
    }

    /// Fails if the request at this place, in the run that has finished on this lane, had a bad index.
    pub(super) fn check(&self, lane: usize, place: usize) -> Result<()> {
        for word in [0, 1 + place] {
            // SAFETY: the word is aligned and within memory that lives as long as `self`.
            let word = unsafe { AtomicU32::from_ptr((self.words.host + self.offset(lane, word)) as *mut u32) };
            if let Some(number) = word.load(Acquire).checked_sub(1) {
                bail!(InvalidArgument, "{}", self.guards.marks[number as usize].complaint);
            }
        }
        Ok(())
    }
}
