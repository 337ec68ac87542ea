//! The queue behind each stream, and the thread that runs it.

use super::races::{Clock, Record};
use super::work::{Touches, Work};
use super::{FAULTED, Handle, Machine, PROGRESS, Sim};
use crate::codes::{self, OUT_OF_MEMORY, Result};
use crate::ptx::{Access, Fault};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar};
use std::time::{Duration, Instant};

/// How long after its call an operation may start. Eager execution would hide every missing wait.
const DELAY: Duration = Duration::from_micros(200);
/// How long an idle stream keeps its thread.
const PATIENCE: Duration = Duration::from_millis(200);

struct Operation {
    work: Arc<Work>,
    clock: Clock,
    enqueued: Instant,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) context: Handle,
    stream: Handle,
    pub(super) in_use: bool,
    /// The first stays here while it runs.
    operations: VecDeque<Operation>,
    finished: u64,
    held: bool,
    has_thread: bool,
    wake: Arc<Condvar>,
}

impl Queue {
    fn issued(&self) -> u64 {
        self.finished + self.operations.len() as u64
    }
}

impl Machine {
    /// A queue is reused, which keeps clocks short, once the host has seen all its work finish.
    pub(super) fn claim_queue(&mut self, context: Handle, stream: Handle) -> usize {
        let is_free =
            |index: &usize| !self.queues[*index].in_use && self.seen.get(*index) == self.queues[*index].issued();
        let index = (0..self.queues.len()).find(is_free).unwrap_or(self.queues.len());
        self.queues.resize_with(self.queues.len().max(index + 1), Queue::default);
        let queue = &mut self.queues[index];
        queue.context = context;
        queue.stream = stream;
        queue.in_use = true;
        index
    }

    pub(crate) fn hold(&mut self, queue: usize, held: bool) {
        self.queues[queue].held = held;
        self.queues[queue].wake.notify_one();
    }

    /// Adds work that follows `clock`, and moves `clock` past it.
    pub(super) fn add(&mut self, index: usize, clock: &mut Clock, work: Arc<Work>) -> Result {
        let queue = &mut self.queues[index];
        if !queue.has_thread {
            std::thread::Builder::new()
                .name("simulated stream".into())
                .spawn(move || serve(index))
                .or(Err(OUT_OF_MEMORY))?;
            queue.has_thread = true;
        }
        clock.join(&self.seen);
        clock.raise(index, queue.issued() + 1);
        queue.operations.push_back(Operation { work, clock: clock.clone(), enqueued: Instant::now() });
        if queue.operations.len() == 1 {
            queue.wake.notify_one();
        }
        Ok(())
    }

    /// Everything that has been enqueued in a context.
    pub(crate) fn all_work(&self, context: Handle) -> Clock {
        let mut clock = Clock::default();
        for (index, queue) in self.queues.iter().enumerate().filter(|(_, queue)| queue.context == context) {
            clock.raise(index, queue.issued());
        }
        clock
    }

    fn has_reached(&self, clock: &Clock, except: Option<usize>) -> bool {
        clock.entries().all(|(index, count)| Some(index) == except || self.queues[index].finished >= count)
    }

    /// Asks whether work has finished. If it has, what the host enqueues from now on is ordered after it.
    pub(crate) fn query(&mut self, clock: &Clock) -> Result {
        self.check_fault()?;
        if !self.has_reached(clock, None) {
            return Err(codes::NOT_READY);
        }
        self.seen.join(clock);
        Ok(())
    }

    /// Takes the first operation off a queue, and checks what it touched.
    fn finish(&mut self, index: usize, touches: Touches, outcome: Result<(), Fault>) {
        let Operation { work, clock, .. } = self.queues[index].operations.pop_front().expect("it was running");
        self.queues[index].finished += 1;
        let author: Arc<str> = format!("{} on stream {:#x}", work.describe(), self.queues[index].stream).into();
        let mut freed = touches.freed;
        for (region, all) in touches.regions {
            for (access, mut spans) in [Access::Read, Access::Write, Access::Atomic].into_iter().zip(all) {
                let Some(entry) = self.memory.entry(&region) else {
                    freed = Some(region.address);
                    break;
                };
                spans.tidy();
                let mut clocks =
                    self.queues.iter().filter_map(|queue| queue.operations.front()).map(|next| &next.clock);
                let clocks = clocks.by_ref().chain([&self.seen]).collect::<Vec<_>>();
                let settled = |queue, number| clocks.iter().all(|clock| clock.get(queue) >= number);
                let record = Record { queue: index, number: clock.get(index), author: author.clone(), access, spans };
                if let Some(race) =
                    (!record.spans.is_empty()).then(|| entry.history.add(record, &clock, settled)).flatten()
                {
                    let kind = if let Work::Free(_) = *work { "use after free" } else { "race" };
                    self.violate(format!(
                        "{kind}: in the allocation at {:#x}, {race}, and nothing orders the two",
                        region.address
                    ));
                }
            }
        }
        if let Some(address) = freed {
            self.violate(format!("use after free: {author} uses the memory or the module at {address:#x}"));
        }
        if let Work::Free(region) = &*work {
            self.memory.remove(region);
        }
        if let (Err(Fault::Fatal(code, cause)), None) = (outcome, self.fault) {
            let meaning = codes::describe(code).map_or("", |(_, meaning)| meaning.trim_end_matches('\0'));
            self.fault = Some((code, format!("{meaning} ({author} {cause})\0").leak()));
            FAULTED.store(true, Relaxed);
        }
        PROGRESS.notify_all();
    }
}

impl Sim {
    /// Waits without ordering anything: a program must not depend on the waits that the driver makes for itself.
    pub(crate) fn stall(&mut self, clock: &Clock) -> Result {
        while !self.has_reached(clock, None) {
            self.wait(&PROGRESS, PATIENCE);
        }
        self.check_fault()
    }

    pub(crate) fn stall_for_context(&mut self, context: Handle) -> Result {
        let all = self.all_work(context);
        self.stall(&all)
    }

    pub(crate) fn synchronize(&mut self, clock: &Clock) -> Result {
        self.stall(clock).and_then(|()| self.query(clock))
    }
}

fn serve(index: usize) {
    let mut sim = Sim::lock();
    let mut last_active = Instant::now();
    let wake = sim.queues[index].wake.clone();
    loop {
        let queue = &sim.queues[index];
        let Some(next) = queue.operations.front() else {
            if last_active.elapsed() >= PATIENCE {
                sim.queues[index].has_thread = false;
                return;
            }
            sim.wait(&wake, PATIENCE);
            continue;
        };
        let early = DELAY.saturating_sub(next.enqueued.elapsed());
        let mut touches = Touches::default();
        if sim.fault.is_some() {
            sim.finish(index, touches, Ok(()));
        } else if queue.held || !early.is_zero() {
            let pause = if queue.held { PATIENCE } else { early };
            sim.wait(&wake, pause);
        } else if !sim.has_reached(&next.clock, Some(index)) {
            sim.wait(&PROGRESS, PATIENCE);
        } else {
            let work = next.work.clone();
            let outcome = sim.unlocked(|| catch_unwind(AssertUnwindSafe(|| work.run(&mut touches))));
            let panicked = || Err(Fault::Fatal(codes::LAUNCH_FAILED, "met a bug in the simulator".into()));
            sim.finish(index, touches, outcome.unwrap_or_else(|_| panicked()));
            last_active = Instant::now();
        }
    }
}
