//! The public face of a pipeline. Each way of running it is a thin form of the one path in `call::serve`.

use super::call::finish::{Finishing, Remaining};
use super::call::lease::{Lease, LonePlan};
use super::call::serve::{self, Caller};
use super::call::{Batch, batch, snapshot, waiting, warm_up};
use super::metrics::{PipelineMetrics, Recorder};
use super::pack::{self, Signature};
use super::request::{ArraySpec, Declaration, Input, Output, Request};
use super::scheduler::Scheduler;
use crate::base::layout::{Element, Layout};
use crate::base::{heap, process, slot::Slot, wait};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::stream::{capture, poller};
use smallvec::SmallVec;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, sync::Arc};

/// Serves requests of any size from many threads and tasks, on a few lanes, with a cached graph for each shape.
///
/// Callers wait in one queue. With declared arrays and `max_packed_requests`, a lane that comes free takes all who
/// wait and fit, and runs them as one pack.
///
/// The first time that a lane meets a shape, it calls the body and runs the work directly. The second time it does so
/// again, and then calls the body once more under stream capture. From then on that shape is one graph launch.
pub struct Pipeline {
    pub(crate) scheduler: Slot<Arc<Scheduler>>,
    pub(crate) declaration: Arc<Declaration>,
    pub(crate) metrics: Arc<Recorder>,
    /// What all the lanes hold on the device, and again in pinned memory.
    pub(crate) lane_bytes: usize,
    pub(crate) label: String,
}

/// What a pipeline has done.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PipelineStats {
    /// How many lanes it has.
    pub lanes: usize,
    /// Lanes that are free now.
    pub idle_lanes: usize,
    /// Callers that wait for a lane now.
    pub waiting: usize,
    /// Requests that had to wait for a lane.
    pub lane_waits: usize,
    /// Graphs held now, by all lanes.
    pub graphs: usize,
    /// Runs served by a graph.
    pub graph_hits: usize,
    /// Runs served by calling the body.
    pub graph_misses: usize,
    /// Graphs made.
    pub captures: usize,
    /// Captures that failed or were spoiled. Such a shape runs directly, and is tried again later.
    pub failed_captures: usize,
    /// Why the latest of those failed.
    pub last_capture_failure: Option<String>,
    /// Graphs dropped to make room.
    pub evictions: usize,
}

fn total_bytes(layouts: &[Layout]) -> Result<usize> {
    layouts.iter().try_fold(0usize, |total, layout| Ok(total.saturating_add(layout.nbytes()?)))
}

impl Pipeline {
    /// Blocks on one call, and counts its error.
    fn block_on<T>(&self, call: impl AsyncFnOnce(&Arc<Scheduler>) -> Result<T>) -> Result<T> {
        let outcome = self.scheduler.borrow().and_then(|open| waiting::block_on(&open, None, call(&open)));
        self.metrics.count_error(outcome)
    }

    /// Runs one request, waits for it, and gives its results.
    pub fn serve(&self, request: Request) -> Result<Vec<Output>> {
        self.block_on(async |scheduler| serve::one(scheduler, request, Caller::Blocking).await)
    }

    /// Like [`Self::serve`], without blocking a thread. Dropping the future cancels the request.
    ///
    /// Inputs on the GPU are copied when the future is first polled, so their buffers may be written from then on.
    pub async fn serve_async(&self, request: Request<'_>) -> Result<Vec<Output>> {
        let call = async {
            let scheduler = self.scheduler.borrow()?;
            let request = snapshot::of_device_inputs(&scheduler, request)?;
            serve::one(&scheduler, request, Caller::Async).await
        };
        self.metrics.count_error(call.await)
    }

    /// Like [`Self::serve`], with the bytes of each result written to one of `results`, which is untouched on an error.
    ///
    /// The request must say what it [expects](Request::expecting).
    pub fn serve_into(&self, request: Request, results: &mut [&mut [u8]]) -> Result<()> {
        self.block_on(async |scheduler| serve::one_into(scheduler, request, results, Caller::Blocking).await)
    }

    /// Runs many requests, and gives the results of each, in order. All are checked before any starts.
    ///
    /// They join the queue a few packs at a time, so other callers are served meanwhile.
    pub fn serve_many(&self, requests: Vec<Request>) -> Result<Vec<Vec<Output>>> {
        self.block_on(async |scheduler| serve::many(scheduler, requests, Caller::Blocking).await)
    }

    /// Like [`Self::serve_many`], without blocking a thread. Dropping the future cancels the requests.
    pub async fn serve_many_async(&self, requests: Vec<Request<'_>>) -> Result<Vec<Vec<Output>>> {
        let call = async {
            let scheduler = self.scheduler.borrow()?;
            let requests =
                serve::for_each_request(requests, |request| snapshot::of_device_inputs(&scheduler, request))?;
            serve::many(&scheduler, requests, Caller::Async).await
        };
        self.metrics.count_error(call.await)
    }

    /// Copies a request's inputs now, for a language whose caller can change them before its future is polled.
    #[cfg(feature = "ffi")]
    pub(crate) fn snapshot(&self, request: Request) -> Result<Request<'static>> {
        let copy = self.scheduler.borrow().and_then(|open| snapshot::of_all_inputs(&open, request));
        self.metrics.count_error(copy)
    }

    #[cfg(feature = "ffi")]
    pub(crate) fn snapshot_many(&self, requests: Vec<Request>) -> Result<Vec<Request<'static>>> {
        let copy = |request| snapshot::of_all_inputs(&*self.scheduler.borrow()?, request);
        self.metrics.count_error(serve::for_each_request(requests, copy))
    }

    fn simple_request<'a, T: Element, U: Element>(&self, values: &'a [T], shape: &[usize], out: &[U]) -> Request<'a> {
        let has_same_shape = out.len() == values.len() && self.declaration.outputs.is_empty();
        let output = if has_same_shape { Layout::of::<U>(shape) } else { Layout::of::<U>(&[out.len()]) };
        Request::new([Input::of(values, shape)]).expecting(vec![output])
    }

    /// Runs one request of this shape, and waits for it.
    ///
    /// Unless it is declared, the output has the same shape if it has as many elements, and is flat otherwise.
    pub fn run<T: Element, U: Element>(&self, request: &[T], shape: &[usize], out: &mut [U]) -> Result<()> {
        self.serve_into(self.simple_request(request, shape, out), &mut [bytemuck::cast_slice_mut(out)])
    }

    /// Runs one request of one input and one output without blocking a thread. Dropping the future is safe.
    pub async fn run_async<T: Element, U: Element>(&self, request: &[T], shape: &[usize], out: &mut [U]) -> Result<()> {
        let request = self.simple_request(request, shape, out);
        let results = &mut [bytemuck::cast_slice_mut(out)];
        let call = async { serve::one_into(&*self.scheduler.borrow()?, request, results, Caller::Async).await };
        self.metrics.count_error(call.await)
    }

    /// Runs one request and waits for it. Its inputs lie end to end in `request`, and its outputs in `result`.
    pub fn run_bytes(&self, mut request: &[u8], mut result: &mut [u8], signature: &Signature) -> Result<()> {
        self.block_on(async move |scheduler| {
            pack::check_flat("request", request, total_bytes(&signature.inputs)?)?;
            pack::check_flat("result", result, total_bytes(&signature.outputs)?)?;
            pack::check_apart(request, result)?;
            let mut inputs = Vec::with_capacity(signature.inputs.len());
            for layout in &signature.inputs {
                let bytes = request.split_off(..layout.nbytes()?).expect("the sizes were checked");
                inputs.push(Input::from_bytes(bytes, layout.clone()));
            }
            let mut results = SmallVec::<[_; 2]>::new();
            for layout in &signature.outputs {
                results.push(result.split_off_mut(..layout.nbytes()?).expect("the sizes were checked"));
            }
            let request = Request::new(inputs).expecting(signature.outputs.clone());
            serve::one_into(scheduler, request, &mut results, Caller::Blocking).await
        })
    }

    /// Runs many requests, spread over the lanes, and gives each its result. On an error, none is written.
    pub fn run_many(&self, requests: &[&[u8]], results: &mut [&mut [u8]], batch: &Batch) -> Result<()> {
        self.block_on(async |scheduler| batch::run(scheduler, requests, results, batch).await)
    }

    /// Like [`Self::run_many`], for requests that lie end to end in one buffer, and results in another.
    pub fn run_many_bytes(&self, mut requests: &[u8], mut results: &mut [u8], batch: &Batch) -> Result<()> {
        let sizes = batch.sizes()?;
        pack::check_flat("buffer of requests", requests, sizes.clone().map(|size| size.0).sum())?;
        pack::check_flat("buffer of results", results, sizes.clone().map(|size| size.1).sum())?;
        pack::check_apart(requests, results)?;
        let mut inputs = heap::with_capacity(sizes.len())?;
        let mut outputs = heap::with_capacity(sizes.len())?;
        for (bytes_in, bytes_out) in sizes {
            inputs.extend(requests.split_off(..bytes_in));
            outputs.extend(results.split_off_mut(..bytes_out));
        }
        self.run_many(&inputs, &mut outputs, batch)
    }

    /// Waits for a free lane. Callers are served in order. With `keep_on_device`, outputs are not copied back.
    pub fn lease(&self, signature: Signature, keep_on_device: bool) -> Result<Lease> {
        let scheduler = self.scheduler.borrow()?;
        waiting::block_on(&scheduler, None, Lease::acquire(&scheduler, signature, keep_on_device))
    }

    /// Like [`Self::lease`], without blocking a thread. Dropping the future loses no lane.
    pub fn lease_async(
        &self,
        signature: Signature,
        keep_on_device: bool,
    ) -> impl Future<Output = Result<Lease>> + Send + use<> {
        let scheduler = self.scheduler.get();
        async move { Lease::acquire(&scheduler?, signature, keep_on_device).await }
    }

    /// Runs a request of zeros on every lane, and captures its graph.
    pub fn warm_up(&self, signature: &Signature, keep_on_device: bool) -> Result<()> {
        let scheduler = self.scheduler.borrow()?;
        let lone = LonePlan::new(&scheduler, signature.clone(), keep_on_device)?;
        warm_up::plan(&scheduler, &lone.plan, std::iter::once(lone.rows))
    }

    /// Warms every lane up for each shape that `run_many` would meet in `batch`.
    pub fn warm_up_many(&self, batch: &Batch) -> Result<()> {
        warm_up::batch(&*self.scheduler.borrow()?, batch)
    }

    /// Warms every lane up for every size that the declared arrays and packing can produce, and logs its progress.
    pub fn warm_up_all(&self) -> Result<()> {
        warm_up::all(&*self.scheduler.borrow()?)
    }

    /// Has every graph captured again at its next use, as is needed once a host value that the body reads has changed.
    pub fn discard_graphs(&self) -> Result<()> {
        self.scheduler.borrow()?.executor.program.generation.fetch_add(1, Relaxed);
        Ok(())
    }

    /// From now on, a float32 result that holds NaN or infinity fails its request with this cause.
    #[cfg(feature = "ffi")]
    pub(crate) fn refuse_non_finite(&self, cause: String) -> Result<()> {
        self.scheduler.borrow()?.executor.program.non_finite_cause.get_or_init(|| cause);
        Ok(())
    }

    /// Its context.
    pub fn context(&self) -> Result<Arc<Context>> {
        Ok(Arc::new(Context::of(self.scheduler.borrow()?.executor.context.clone())))
    }

    /// The declared inputs, if there are any.
    pub fn inputs(&self) -> Vec<ArraySpec> {
        self.declaration.inputs.clone()
    }

    /// The declared outputs, if there are any.
    pub fn outputs(&self) -> Vec<ArraySpec> {
        self.declaration.outputs.clone()
    }

    /// The largest size of each named axis that has one.
    pub fn max_sizes(&self) -> HashMap<String, usize> {
        self.declaration.max_sizes.clone().into_iter().collect()
    }

    /// What its lanes and graphs have done so far.
    pub fn stats(&self) -> Result<PipelineStats> {
        let scheduler = self.scheduler.borrow()?;
        let counters = &scheduler.executor.program.counters;
        let backlog = scheduler.queue.backlog();
        let evictions = counters.evictions.load(Relaxed);
        let captures = counters.captures.load(Relaxed);
        let last_capture_failure = counters.last_failure.lock().clone();
        Ok(PipelineStats {
            lanes: scheduler.options().lanes,
            idle_lanes: backlog.idle_lanes,
            waiting: backlog.in_line,
            lane_waits: scheduler.lane_waits.load(Relaxed),
            graphs: captures.saturating_sub(evictions + counters.discards.load(Relaxed)),
            graph_hits: counters.hits.load(Relaxed),
            graph_misses: counters.misses.load(Relaxed),
            captures,
            failed_captures: counters.failed_captures.load(Relaxed),
            last_capture_failure,
            evictions,
        })
    }

    /// What it has served so far, and how long that took. It still answers once the pipeline is closed.
    pub fn metrics(&self) -> Result<PipelineMetrics> {
        if process::forked() {
            return Err(process::forked_error());
        }
        let mut metrics = self.metrics.totals();
        if let Ok(stats) = self.stats() {
            metrics.waiting = stats.waiting;
            metrics.graphs = stats.graphs;
            metrics.device_bytes = self.lane_bytes;
            metrics.pinned_bytes = self.lane_bytes;
        }
        Ok(metrics)
    }

    /// There is none if the pipeline is closed already.
    pub(crate) fn begin_finishing(&self) -> Result<Option<Finishing>> {
        if process::forked() {
            return Err(process::forked_error());
        }
        if capture::is_inside_body() {
            bail!(InvalidArgument, "a pipeline's body cannot finish a pipeline, since that waits for the body");
        }
        Ok(self.scheduler.get().ok().map(Finishing::begin))
    }

    /// Refuses new requests, waits until those that it has are served, and closes.
    pub fn finish(&self) -> Result<()> {
        let Some(mut finishing) = self.begin_finishing()? else { return Ok(()) };
        let scheduler = finishing.scheduler.clone();
        let blocked = scheduler.holders.block_this_thread();
        wait::until(|| {
            let remaining = finishing.remaining();
            if let (Remaining::WorkBehindLeases, Some(blocked)) = (&remaining, &blocked) {
                blocked.check(None)?;
            }
            finishing.is_over(remaining)
        })?;
        self.scheduler.close();
        Ok(())
    }

    /// Like [`Self::finish`], without blocking a thread.
    pub async fn finish_async(&self) -> Result<()> {
        let Some(mut finishing) = self.begin_finishing()? else { return Ok(()) };
        let is_over = move || {
            let remaining = finishing.remaining();
            finishing.is_over(remaining)
        };
        poller::when(Ok(is_over)).await?;
        self.scheduler.close();
        Ok(())
    }

    /// Drops the body and the lanes. Running requests finish, and waiting ones get an error.
    pub fn close(&self) {
        if let Ok(scheduler) = self.scheduler.get() {
            self.scheduler.close();
            scheduler.close();
        }
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Pipeline({}{})", self.label, self.scheduler.state())
    }
}
