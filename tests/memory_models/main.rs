//! Checks `Slot`, and the locks and timelines that order memory, under schedules that shuttle chooses. The code is the
//! SDK's own, compiled against shuttle's locks and a model of the GPU that finds races.

#![allow(dead_code, unused_imports, reason = "the models use part of each type")]

// The SDK's files then find shuttle's locks under this name.
extern crate self as parking_lot;

mod gpu;
mod locks;
mod stand_ins;

pub(crate) use locks::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use stand_ins::{context, driver};

#[path = "../../src/error.rs"]
mod error;

#[path = "../../src/base"]
mod base {
    pub(crate) use crate::stand_ins::{process, report, stats, sync, wait};
    pub(crate) mod access;
    pub(crate) mod slot;
}

#[path = "../../src/stream"]
mod stream {
    pub(crate) mod capture;
    pub(crate) use timeline::{Kind, Mode, Timeline};
    mod backlog;
    mod timeline;

    pub(crate) fn new(kind: Kind) -> std::sync::Arc<Timeline> {
        Timeline::new(Default::default(), crate::gpu::RawStream::create(), kind, 0)
    }

    pub(crate) fn export(stream: &Timeline) {
        stream.export().unwrap();
    }
}

#[path = "../../src/memory"]
mod memory {
    use crate::base::access::Access;
    use crate::stand_ins::turns;
    use crate::stream::Timeline;
    use std::sync::Arc;

    mod history;
    mod history_lock;
    pub(crate) mod ordering;

    #[derive(Default)]
    pub(crate) struct Allocation {
        history: history_lock::HistoryLock,
        context: crate::context::Shared,
        pub(crate) accesses: crate::gpu::Accesses,
    }

    impl Allocation {
        fn allows(&self, _: &Timeline) -> bool {
            true
        }

        fn is_users(&self) -> bool {
            false
        }

        fn forget_later(&self, _: &Arc<Timeline>, _: u64) {}

        pub(crate) fn use_on_host(&self, write: bool) {
            let _guard = self.history.lock_for_host(if write { Access::Write } else { Access::Read }).unwrap();
            self.accesses.by_host(write);
            shuttle::thread::yield_now();
            self.accesses.by_host(write);
        }
    }

    pub(crate) struct Handle {
        memory: Arc<Allocation>,
    }
}

use base::{access::Access, slot::Slot};
use memory::{Allocation, ordering, ordering::Uses};
use shuttle::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use shuttle::thread;
use std::sync::Arc;
use stream::{Kind, Timeline};

fn check(model: fn()) {
    let on_a_new_gpu = move || {
        gpu::reset();
        model();
    };
    shuttle::check_random(on_a_new_gpu, 5_000);
    shuttle::check_pct(on_a_new_gpu, 2_000, 3);
}

fn on_threads(count: usize, work: impl Fn(usize) + Send + Sync + 'static) {
    let work = Arc::new(work);
    let spawn = |index| {
        let work = work.clone();
        thread::spawn(move || work(index))
    };
    for thread in (0..count).map(spawn).collect::<Vec<_>>() {
        thread.join().unwrap();
    }
}

/// Enqueues an operation that reads `source` and writes `target`.
fn copy(stream: &Arc<Timeline>, target: &Arc<Allocation>, source: &Arc<Allocation>) {
    let enqueue = || {
        thread::yield_now();
        stream.raw.enqueue(&[(&target.accesses, true), (&source.accesses, false)]);
        Ok(())
    };
    ordering::submit(stream, &Uses::of([(target, Access::Write), (source, Access::Read)]), enqueue).unwrap();
}

struct CountsDrops(Arc<AtomicUsize>);

impl Drop for CountsDrops {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_slots_value_is_dropped_once_and_never_beneath_a_borrower() {
    let model = || {
        let drops = Arc::new(AtomicUsize::new(0));
        let slot = Arc::new(Slot::new("value", CountsDrops(drops.clone())));
        let shared = slot.clone();
        on_threads(4, move |index| {
            if index < 2 {
                shared.close();
                assert!(shared.borrow().is_err());
            } else if let Ok(value) = shared.borrow() {
                thread::yield_now();
                assert_eq!(value.0.load(SeqCst), 0);
            }
        });
        assert_eq!(drops.load(SeqCst), 1);
    };
    shuttle::check_dfs(model, Some(20_000));
    check(model);
}

#[test]
fn copies_in_opposite_directions_neither_race_nor_deadlock() {
    check(|| {
        let buffers: [Arc<Allocation>; 3] = Default::default();
        let streams = [Kind::Owned, Kind::Owned, Kind::Borrowed].map(stream::new);
        on_threads(3, move |index| {
            copy(&streams[index], &buffers[index % 2], &buffers[1 - index % 2]);
            copy(&streams[index], &buffers[2], &buffers[0]);
        });
    });
}

#[test]
fn threads_may_share_a_stream_while_it_is_exported() {
    check(|| {
        let buffers: [Arc<Allocation>; 3] = Default::default();
        let [shared, other] = [Kind::Owned; 2].map(stream::new);
        on_threads(4, move |index| match index {
            0 | 1 => copy(&shared, &buffers[index], &buffers[2]),
            2 => stream::export(&shared),
            _ => {
                copy(&other, &buffers[2], &buffers[0]);
                copy(&other, &buffers[0], &buffers[1]);
            }
        });
    });
}

#[test]
fn the_host_has_pinned_memory_only_between_the_gpus_uses() {
    check(|| {
        let [pinned, device]: [Arc<Allocation>; 2] = Default::default();
        let streams = [Kind::Owned; 2].map(stream::new);
        on_threads(4, move |index| match index {
            0 => copy(&streams[0], &pinned, &device),
            1 => copy(&streams[1], &device, &pinned),
            _ => pinned.use_on_host(index == 2),
        });
    });
}

#[test]
#[should_panic(expected = "a race")]
fn the_model_finds_work_that_is_not_ordered() {
    check(|| {
        let buffer = Arc::new(Allocation::default());
        let streams = [Kind::Owned; 2].map(stream::new);
        on_threads(2, move |index| streams[index].raw.enqueue(&[(&buffer.accesses, index == 0)]));
    });
}
