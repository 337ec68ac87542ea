//! Serving requests of any size from many threads: lanes, and a cached graph for each shape on each.

mod batch;
mod builder;
mod ferry;
mod graph;
mod graph_cache;
mod lane;
mod lease;
mod plan;
mod pool;
mod request;
mod view;

pub use batch::Batch;
pub use builder::PipelineBuilder;
pub use lease::Lease;
pub use plan::Signature;
pub use view::Lane;

use crate::base::layout::Element;
use crate::base::stats::{Count, Counter};
use crate::base::{process, slot::Slot, wait};
use crate::context::Context;
use crate::error::{BodyError, CudaError, Result, bail};
use crate::stream::{capture, poller};
use lane::LaneState;
use parking_lot::Mutex;
use plan::Plan;
use pool::Pool;
use request::Request;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::Instant;
use std::{fmt, sync::Arc, sync::Weak};

/// Serves requests of any size from many threads, each on a lane of its own, with a cached graph per shape.
///
/// The first time that a lane meets a shape, it calls the body and runs the work directly. The second time it does so
/// again, and then calls the body once more under stream capture. From then on that shape is one graph launch.
pub struct Pipeline {
    inner: Slot<Arc<Inner>>,
    lanes: Arc<Pool<Box<LaneState>>>,
    label: String,
}

type Body = dyn Fn(&Arc<Lane>) -> Result<(), BodyError> + Send + Sync;

struct Inner {
    body: Box<Body>,
    options: builder::Options,
    lanes: Arc<Pool<Box<LaneState>>>,
    tally: Tally,
    /// Whether the body has been seen to put work on its lane's stream.
    verified: AtomicBool,
    /// Held by each task that waits for a lane. See `watch_for_fault`.
    waiting_tasks: Mutex<Weak<()>>,
    _count: Count,
}

#[derive(Default)]
struct Tally {
    lane_waits: AtomicUsize,
    hits: AtomicUsize,
    misses: AtomicUsize,
    captures: AtomicUsize,
    failed_captures: AtomicUsize,
    evictions: AtomicUsize,
    last_failure: Mutex<Option<String>>,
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

thread_local! {
    /// A thread gets the lane that it had last, whose memory is in its cache and whose graphs fit its requests.
    static LAST_LANE: Cell<usize> = const { Cell::new(usize::MAX) };
}

impl Inner {
    fn try_take(&self) -> Option<Box<LaneState>> {
        self.lanes.try_take(LAST_LANE.get()).inspect(|lane| LAST_LANE.set(lane.index))
    }

    fn note_wait(&self) -> Option<Instant> {
        self.tally.lane_waits.fetch_add(1, Relaxed);
        Counter::LaneWaits.add(1);
        self.deadline()
    }

    fn deadline(&self) -> Option<Instant> {
        self.options.lane_timeout.and_then(|timeout| Instant::now().checked_add(timeout))
    }

    /// Explains a wait that ended at the deadline (`None`), or because the pipeline was closed.
    fn granted(&self, outcome: Option<Option<Box<LaneState>>>) -> Result<Box<LaneState>> {
        let (lanes, waited) = (self.options.lanes, self.options.lane_timeout.unwrap_or_default());
        if !matches!(outcome, Some(Some(_))) {
            process::check()?;
        }
        match outcome {
            Some(Some(lane)) => Ok(lane),
            Some(None) => bail!(Closed, "the pipeline was closed while this request waited for a lane"),
            None => bail!(Timeout, "all {lanes} lanes stayed busy for {waited:?}: shed load, or add lanes"),
        }
    }

    /// Waits for any lane, or for the one with this index.
    fn take(&self, index: Option<usize>) -> Result<Box<LaneState>> {
        process::check()?;
        if capture::is_inside_body() {
            bail!(InvalidArgument, "a pipeline's body cannot run a pipeline: a graph could not repeat that");
        }
        if let Some(lane) = index.is_none().then(|| self.try_take()).flatten() {
            return Ok(lane);
        }
        let deadline = if index.is_none() { self.note_wait() } else { self.deadline() };
        self.granted(wait::block_on(self.lanes.take(index), deadline)?)
    }

    /// Tasks that wait for a lane must hear of a fault even if none comes free. One poll serves them all, for as
    /// long as any holds the result.
    fn watch_for_fault(&self) -> Result<Arc<()>> {
        let mut shared = self.waiting_tasks.lock();
        if let Some(token) = shared.upgrade() {
            return Ok(token);
        }
        let (token, lanes) = (Arc::new(()), Arc::downgrade(&self.lanes));
        let held = Arc::downgrade(&token);
        poller::poll(move || {
            let faulted = matches!(process::check(), Err(CudaError::Fatal(_))) && !process::abandoned();
            lanes.upgrade().filter(|_| faulted).inspect(|lanes| lanes.close());
            faulted || held.strong_count() == 0
        })?;
        *shared = Arc::downgrade(&token);
        Ok(token)
    }

    async fn take_async(&self) -> Result<Box<LaneState>> {
        process::check()?;
        if let Some(lane) = self.try_take() {
            return Ok(lane);
        }
        let _watch = self.watch_for_fault()?;
        let (deadline, mut turn) = (self.note_wait(), std::pin::pin!(self.lanes.take(None)));
        let mut alarm = std::pin::pin!(deadline.map(|end| poller::when(Ok(move || Ok(Instant::now() >= end)))));
        let outcome = std::future::poll_fn(|task| match turn.as_mut().poll(task) {
            Poll::Ready(lane) => Poll::Ready(Ok::<_, CudaError>(Some(lane))),
            Poll::Pending => {
                alarm.as_mut().as_pin_mut().map_or(Poll::Pending, |alarm| alarm.poll(task).map_ok(|()| None))
            }
        });
        self.granted(outcome.await?)
    }

    fn request(self: Arc<Self>, plan: Plan) -> Result<Request> {
        let lane = self.take(None)?;
        Request::new(self, lane, plan)
    }

    /// Runs a plan on each lane in turn, with zeros for its inputs, and captures it.
    fn warm_up(self: &Arc<Self>, plan: &Plan, offsets: &[usize]) -> Result<()> {
        (0..self.options.lanes).try_for_each(|index| {
            let mut request = Request::new(self.clone(), self.take(Some(index))?, plan.clone())?;
            (0..plan.inputs.len()).try_for_each(|input| request.gather(input, std::iter::empty()))?;
            request.write_offsets(offsets)?;
            request.submit(true)?;
            request.wait()
        })
    }
}

impl Pipeline {
    /// Starts to describe a pipeline in `context`.
    pub fn builder(context: &Context) -> PipelineBuilder<'_> {
        PipelineBuilder::new(context)
    }

    /// Runs one request of this shape, and waits for it.
    ///
    /// The output has the same shape if it has as many elements, and is flat otherwise.
    pub fn run<T: Element, U: Element>(&self, request: &[T], shape: &[usize], out: &mut [U]) -> Result<()> {
        let signature = Signature::simple::<T, U>(shape, request.len(), out.len());
        self.run_plan(signature, bytemuck::cast_slice(request), bytemuck::cast_slice_mut(out))
    }

    /// Runs one request and waits for it. Its inputs lie end to end in `request`, and its outputs in `result`.
    pub fn run_bytes(&self, request: &[u8], result: &mut [u8], signature: &Signature) -> Result<()> {
        self.run_plan(signature.clone(), request, result)
    }

    fn run_plan(&self, signature: Signature, mut inputs: &[u8], mut outputs: &mut [u8]) -> Result<()> {
        let inner = self.inner.get()?;
        let plan = Plan::single(signature, false, &inner.options)?;
        plan::check_flat("request", inputs, plan.inputs.iter().map(|span| span.len()).sum())?;
        plan::check_flat("result", outputs, plan.outputs.iter().map(|span| span.len()).sum())?;
        plan::check_apart(inputs, outputs)?;
        let mut request = inner.request(plan)?;
        for index in 0..request.plan.inputs.len() {
            let data = inputs.split_off(..request.plan.inputs[index].len()).expect("the sizes were checked");
            request.write_input(index, data)?;
        }
        request.submit(false)?;
        request.wait()?;
        for index in 0..request.plan.outputs.len() {
            let out = outputs.split_off_mut(..request.plan.outputs[index].len()).expect("the sizes were checked");
            request.output(index)?.copy_to(out);
        }
        Ok(())
    }

    /// Waits for a free lane. Callers are served in order. With `keep_on_device`, outputs are not copied back.
    pub fn lease(&self, signature: Signature, keep_on_device: bool) -> Result<Lease> {
        let inner = self.inner.get()?;
        let plan = Plan::single(signature, keep_on_device, &inner.options)?;
        inner.request(plan).map(Lease::of)
    }

    /// Like [`Self::lease`], without blocking a thread. Dropping the future loses no lane.
    pub fn lease_async(
        &self,
        signature: Signature,
        keep_on_device: bool,
    ) -> impl Future<Output = Result<Lease>> + Send + use<> {
        let inner = self.inner.get();
        async move {
            let inner = inner?;
            let plan = Plan::single(signature, keep_on_device, &inner.options)?;
            let lane = inner.take_async().await?;
            Request::new(inner, lane, plan).map(Lease::of)
        }
    }

    /// Runs one request of one input and one output without blocking a thread. Dropping the future is safe.
    pub async fn run_async<T: Element, U: Element>(&self, request: &[T], shape: &[usize], out: &mut [U]) -> Result<()> {
        let lease = self.lease_async(Signature::simple::<T, U>(shape, request.len(), out.len()), false).await?;
        lease.write_input(0, request)?;
        lease.submit()?;
        lease.finished().await?;
        lease.read_output(0, out)
    }

    /// Runs a request of zeros on every lane, and captures its graph.
    pub fn warm_up(&self, signature: &Signature, keep_on_device: bool) -> Result<()> {
        let inner = self.inner.get()?;
        let plan = Plan::single(signature.clone(), keep_on_device, &inner.options)?;
        inner.warm_up(&plan, &[0, plan.rows()])
    }

    /// What it has done so far.
    pub fn stats(&self) -> Result<PipelineStats> {
        let inner = self.inner.get()?;
        let (tally, (idle_lanes, waiting)) = (&inner.tally, inner.lanes.occupancy());
        let (evictions, captures) = (tally.evictions.load(Relaxed), tally.captures.load(Relaxed));
        let last_capture_failure = tally.last_failure.lock().clone();
        Ok(PipelineStats {
            lanes: inner.options.lanes,
            idle_lanes,
            waiting,
            lane_waits: tally.lane_waits.load(Relaxed),
            graphs: captures.saturating_sub(evictions),
            graph_hits: tally.hits.load(Relaxed),
            graph_misses: tally.misses.load(Relaxed),
            captures,
            failed_captures: tally.failed_captures.load(Relaxed),
            last_capture_failure,
            evictions,
        })
    }

    /// Drops the body and the lanes. Running requests finish, and waiting ones get an error.
    pub fn close(&self) {
        if !process::forked() {
            self.inner.close();
            self.lanes.close();
        }
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Pipeline({}{})", self.label, self.inner.state())
    }
}
