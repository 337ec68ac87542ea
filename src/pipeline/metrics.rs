//! What a pipeline has served, and how long that took.

use crate::error::{CudaError, Result};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::time::Instant;

const SECONDS: [f64; 19] = [
    1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
];
const REQUESTS: [f64; 11] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0];

/// How many observations fell in each of a series of ranges.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Histogram {
    /// The upper end of each range, which belongs to it.
    pub bounds: Vec<f64>,
    /// A count for each range, and a last one for all that lay above them.
    pub counts: Vec<usize>,
    /// The sum of the observations.
    pub sum: f64,
    /// How many there were.
    pub count: usize,
}

impl Histogram {
    fn new(bounds: &[f64]) -> Self {
        Self { bounds: bounds.to_vec(), counts: vec![0; bounds.len() + 1], sum: 0.0, count: 0 }
    }

    fn observe(&mut self, value: f64, times: usize) {
        self.counts[self.bounds.partition_point(|&bound| bound < value)] += times;
        self.sum += value * times as f64;
        self.count += times;
    }

    fn add(&mut self, other: &Self) {
        for (count, more) in self.counts.iter_mut().zip(&other.counts) {
            *count += more;
        }
        self.sum += other.sum;
        self.count += other.count;
    }
}

/// What a pipeline has served since it was made. Leases and warming up are left out.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PipelineMetrics {
    /// Requests that the GPU has served.
    pub requests: usize,
    /// The runs on a lane that served them.
    pub packs: usize,
    /// Those requests' own rows.
    pub rows: usize,
    /// Rows that rounding up added.
    pub spare_rows: usize,
    /// The share of the rows run that were requests' own, from 0 to 1.
    pub fill: f64,
    /// Requests that wait for a lane now.
    pub waiting: usize,
    /// Requests whose callers gave up before they had a result.
    pub cancelled: usize,
    /// Failed calls, by the name of the error, such as `Timeout`.
    pub errors: HashMap<String, usize>,
    /// The seconds from a request's arrival until it had a lane.
    pub queue_time: Histogram,
    /// The seconds from a request's arrival until its results were ready.
    pub latency: Histogram,
    /// The requests in each pack.
    pub pack_size: Histogram,
    /// Graphs held now, by all lanes.
    pub graphs: usize,
    /// The lanes' own device memory. What the body and its graphs allocate is not counted.
    pub device_bytes: usize,
    /// The lanes' pinned host memory.
    pub pinned_bytes: usize,
}

impl PipelineMetrics {
    fn empty() -> Self {
        Self {
            requests: 0,
            packs: 0,
            rows: 0,
            spare_rows: 0,
            fill: 1.0,
            waiting: 0,
            cancelled: 0,
            errors: HashMap::new(),
            queue_time: Histogram::new(&SECONDS),
            latency: Histogram::new(&SECONDS),
            pack_size: Histogram::new(&REQUESTS),
            graphs: 0,
            device_bytes: 0,
            pinned_bytes: 0,
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.packs += other.packs;
        self.rows += other.rows;
        self.spare_rows += other.spare_rows;
        if self.rows + self.spare_rows > 0 {
            self.fill = self.rows as f64 / (self.rows + self.spare_rows) as f64;
        }
        self.waiting += other.waiting;
        self.cancelled += other.cancelled;
        for (kind, count) in &other.errors {
            *self.errors.entry(kind.clone()).or_default() += count;
        }
        self.queue_time.add(&other.queue_time);
        self.latency.add(&other.latency);
        self.pack_size.add(&other.pack_size);
        self.graphs += other.graphs;
        self.device_bytes += other.device_bytes;
        self.pinned_bytes += other.pinned_bytes;
    }
}

/// One run on a lane.
#[derive(Clone, Copy)]
pub(crate) struct RunSummary {
    pub(crate) lane: usize,
    pub(crate) started: Instant,
    pub(crate) rows: usize,
    pub(crate) spare_rows: usize,
}

pub(crate) struct Recorder {
    /// Apart, so that threads on different lanes write no memory in common.
    lanes: Vec<CachePadded<Mutex<PipelineMetrics>>>,
    /// The errors and cancellations, which belong to no lane.
    failures: Mutex<PipelineMetrics>,
}

impl Recorder {
    pub(crate) fn new(lanes: usize) -> Self {
        let lanes = (0..lanes).map(|_| CachePadded::new(Mutex::new(PipelineMetrics::empty()))).collect();
        Self { lanes, failures: Mutex::new(PipelineMetrics::empty()) }
    }

    /// Notes a run that has just finished, and served these jobs. Each has its arrival, and its count of requests.
    pub(crate) fn record_run(&self, run: RunSummary, served: impl Iterator<Item = (Instant, usize)>) {
        let now = Instant::now();
        let mut totals = self.lanes[run.lane].lock();
        let mut requests = 0;
        for (arrived, count) in served {
            totals.queue_time.observe((run.started - arrived).as_secs_f64(), count);
            totals.latency.observe((now - arrived).as_secs_f64(), count);
            requests += count;
        }
        if requests > 0 {
            totals.requests += requests;
            totals.packs += 1;
            totals.rows += run.rows;
            totals.spare_rows += run.spare_rows;
            totals.pack_size.observe(requests as f64, 1);
        }
    }

    #[cfg(feature = "encoder")]
    pub(crate) fn forget_runs(&self) {
        for lane in &self.lanes {
            *lane.lock() = PipelineMetrics::empty();
        }
    }

    pub(crate) fn record_cancellation(&self) {
        self.failures.lock().cancelled += 1;
    }

    /// Counts a call's error, if it has one, and passes its result on.
    pub(crate) fn count_error<T>(&self, result: Result<T>) -> Result<T> {
        // In a forked child the lock may be held for ever. See Note [After a fork].
        if let Err(error) = &result
            && !matches!(error, CudaError::Forked(_))
        {
            *self.failures.lock().errors.entry(error.kind().to_owned()).or_default() += 1;
        }
        result
    }

    /// Without the figures that describe the present.
    pub(crate) fn totals(&self) -> PipelineMetrics {
        let mut all = self.failures.lock().clone();
        for lane in &self.lanes {
            all.add(&lane.lock());
        }
        all
    }
}
