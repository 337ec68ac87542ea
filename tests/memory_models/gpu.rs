//! A GPU that runs nothing, and tracks with vector clocks what each operation is known to follow.

use crate::error::Result;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Mutex;

/// For each stream, how many of its operations are known to have finished.
#[derive(Clone, Default)]
struct Clock(BTreeMap<usize, u64>);

impl Clock {
    fn join(&mut self, other: &Self) {
        for (&stream, &count) in &other.0 {
            let known = self.0.entry(stream).or_default();
            *known = count.max(*known);
        }
    }

    fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|(stream, count)| self.0.get(stream) >= Some(count))
    }
}

#[derive(Default)]
struct Gpu {
    streams: Vec<Clock>,
    events: Vec<Clock>,
    host: Clock,
}

// shuttle runs all of a model's threads on one real thread.
thread_local!(static GPU: RefCell<Gpu> = RefCell::default());

pub(crate) fn reset() {
    GPU.take();
}

/// The clocks of one allocation's reads and writes so far.
#[derive(Default)]
pub(crate) struct Accesses(Mutex<(Clock, Clock)>);

impl Accesses {
    fn add(&self, at: &Clock, write: bool) {
        let (reads, writes) = &mut *self.0.lock().unwrap();
        assert!(at.covers(writes) && (!write || at.covers(reads)), "a race");
        if write { writes } else { reads }.join(at);
    }

    pub(crate) fn by_host(&self, write: bool) {
        GPU.with_borrow(|gpu| self.add(&gpu.host, write));
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RawStream(usize);

impl RawStream {
    pub(crate) fn create() -> Self {
        GPU.with_borrow_mut(|gpu| {
            gpu.streams.push(Clock::default());
            Self(gpu.streams.len() - 1)
        })
    }

    pub(crate) fn enqueue(self, uses: &[(&Accesses, bool)]) {
        GPU.with_borrow_mut(|gpu| {
            let clock = &mut gpu.streams[self.0];
            clock.join(&gpu.host);
            *clock.0.entry(self.0).or_default() += 1;
            for (accesses, write) in uses {
                accesses.add(clock, *write);
            }
        });
    }

    pub(crate) fn wait_event(self, event: RawEvent) -> Result<()> {
        GPU.with_borrow_mut(|gpu| gpu.streams[self.0].join(&gpu.events[event.0]));
        Ok(())
    }

    pub(crate) fn synchronize(self) -> Result<()> {
        GPU.with_borrow_mut(|gpu| gpu.host.join(&gpu.streams[self.0]));
        Ok(())
    }

    pub(crate) fn is_done(self) -> Result<bool> {
        self.synchronize().map(|()| true)
    }

    pub(crate) fn is_capturing(self) -> Result<bool> {
        Ok(false)
    }

    pub(crate) fn begin_capture(self) -> Result<()> {
        unreachable!("no model captures")
    }

    pub(crate) fn address(self) -> usize {
        self.0
    }

    /// # Safety
    /// It is unsafe only because the real one is.
    pub(crate) unsafe fn destroy(self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RawEvent(usize);

impl RawEvent {
    pub(crate) fn create(_timing: bool) -> Result<Self> {
        GPU.with_borrow_mut(|gpu| {
            gpu.events.push(Clock::default());
            Ok(Self(gpu.events.len() - 1))
        })
    }

    pub(crate) fn record(self, stream: RawStream) -> Result<()> {
        shuttle::thread::yield_now();
        GPU.with_borrow_mut(|gpu| gpu.events[self.0] = gpu.streams[stream.0].clone());
        Ok(())
    }

    pub(crate) fn is_done(self) -> Result<bool> {
        Ok(true)
    }

    pub(crate) fn synchronize(self) -> Result<()> {
        GPU.with_borrow_mut(|gpu| gpu.host.join(&gpu.events[self.0]));
        Ok(())
    }

    /// # Safety
    /// It is unsafe only because the real one is.
    pub(crate) unsafe fn destroy(self) -> Result<()> {
        Ok(())
    }
}
