//! What a body allocates under capture. A lane runs one graph at a time, so its graphs share these blocks.
//!
//! Sizes are rounded up to a power of two, and a block serves only its own size. So what a lane holds does not depend
//! on the order in which its shapes came.

use super::{Allocation, Region};
use crate::base::stats::Counter;
use crate::context::Shared;
use crate::error::Result;
use crate::stream::Timeline;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

/// The graphs keep the blocks, which go when the last that uses them does.
#[derive(Default)]
pub(crate) struct Scratch(Vec<Weak<Allocation>>);

struct InUse {
    stream: u64,
    scratch: Scratch,
}

thread_local!(static IN_USE: RefCell<Option<InUse>> = const { RefCell::new(None) });

impl Scratch {
    /// While `capture` runs, this thread's allocations for `stream` come from here.
    pub(crate) fn serve<T>(&mut self, stream: &Timeline, capture: impl FnOnce() -> T) -> T {
        self.0.retain(|block| block.strong_count() > 0);
        let outer = IN_USE.replace(Some(InUse { stream: stream.id, scratch: std::mem::take(self) }));
        let result = capture();
        *self = IN_USE.replace(outer).map(|in_use| in_use.scratch).unwrap_or_default();
        result
    }

    pub(crate) fn contains(&self, memory: &Arc<Allocation>) -> bool {
        self.0.iter().any(|block| block.as_ptr() == Arc::as_ptr(memory))
    }

    fn free_block(&self, size: usize) -> Option<Arc<Allocation>> {
        self.0.iter().filter_map(Weak::upgrade).find(|block| block.nbytes == size && !block.handles.any_open())
    }
}

/// Whether this thread is capturing `stream`.
pub(super) fn is_serving(stream: &Timeline) -> bool {
    IN_USE.try_with(|in_use| in_use.borrow().as_ref().is_some_and(|in_use| in_use.stream == stream.id)) == Ok(true)
}

pub(super) fn allocate(context: Arc<Shared>, stream: &Arc<Timeline>, nbytes: usize) -> Result<Region> {
    let size = nbytes.checked_next_power_of_two().unwrap_or(nbytes);
    let block = match IN_USE.with_borrow(|in_use| in_use.as_ref()?.scratch.free_block(size)) {
        Some(block) => block,
        None => {
            let block = Allocation::on_device(context, stream, size, Some(Counter::Buffers))?;
            IN_USE.with_borrow_mut(|in_use| {
                if let Some(in_use) = in_use {
                    in_use.scratch.0.push(Arc::downgrade(&block));
                }
            });
            block
        }
    };
    Region::whole(block).slice(0, nbytes)
}
