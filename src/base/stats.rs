//! The process-wide counters.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

macro_rules! counters {
    ($($(#[$doc:meta])* $field:ident: $counter:ident,)*) => {
        /// Counts for the whole process. A dropped object counts until it is freed: see [`drain`](crate::drain).
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$doc])* pub $field: usize,)*
            /// Dropped things that wait to be freed.
            pub pending_frees: usize,
        }

        #[derive(Clone, Copy)]
        pub(crate) enum Counter { $($counter,)* }

        const COUNTERS: usize = [$(Counter::$counter),*].len();

        pub(crate) fn snapshot(pending_frees: usize) -> Stats {
            Stats { $($field: Counter::$counter.cell().load(Relaxed),)* pending_frees }
        }
    };
}

counters! {
    /// Created and borrowed contexts. A primary context, once opened, stays open and is not counted.
    contexts: Contexts,
    /// Streams made or borrowed by the user.
    streams: Streams,
    /// Events.
    events: Events,
    /// The user's device buffers. Views do not count.
    buffers: Buffers,
    /// The user's pinned buffers.
    pinned_buffers: PinnedBuffers,
    /// Modules.
    modules: Modules,
    /// Pipelines.
    pipelines: Pipelines,
    /// Graphs that lanes hold.
    graphs: Graphs,
    /// Driver streams that the SDK holds: the user's, threads', lanes' and idle ones kept for reuse.
    driver_streams: DriverStreams,
    /// Device memory taken from the SDK's pools, lanes and free lists included.
    pool_bytes: PoolBytes,
    /// Pinned host memory held, in use or pooled.
    pinned_bytes: PinnedBytes,
    /// Requests that had to wait for a lane.
    lane_waits: LaneWaits,
    /// Requests served by a graph.
    graph_hits: GraphHits,
    /// Requests served by calling the body.
    graph_misses: GraphMisses,
    /// Failures while freeing. Each is also logged.
    destructor_errors: DestructorErrors,
}

impl Counter {
    fn cell(self) -> &'static AtomicUsize {
        static CELLS: [AtomicUsize; COUNTERS] = [const { AtomicUsize::new(0) }; COUNTERS];
        &CELLS[self as usize]
    }

    pub(crate) fn add(self, amount: usize) {
        self.cell().fetch_add(amount, Relaxed);
    }

    /// Counts `amount` for as long as the result lives.
    pub(crate) fn hold(self, amount: usize) -> Count {
        self.add(amount);
        Count(self, amount)
    }
}

/// A share of a counter, given back on drop.
pub(crate) struct Count(Counter, usize);

impl Drop for Count {
    fn drop(&mut self) {
        self.0.cell().fetch_sub(self.1, Relaxed);
    }
}
