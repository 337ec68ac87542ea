//! Checks the lane pool and the reclaim queue under schedules that shuttle chooses. The code is the SDK's own,
//! compiled against shuttle's locks. A deadlock or a lost wake-up fails the check.

#![allow(dead_code, reason = "the models use part of each type")]

mod sync {
    pub(crate) use shuttle::sync::{Condvar, Mutex, MutexGuard};
}
mod base {
    pub(crate) use crate::sync;
}
#[path = "../src/pipeline/queue.rs"]
mod pool;
#[path = "../src/base/queue.rs"]
mod queue;

use pool::Pool;
use queue::Queue;
use shuttle::future::block_on;
use shuttle::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use shuttle::thread;
use std::sync::Arc;
use std::task::{Context, Waker};

/// Tries every schedule up to a bound, and then random ones, which reach further.
fn check(model: fn()) {
    shuttle::check_dfs(model, Some(20_000));
    shuttle::check_random(model, 5_000);
}

#[test]
fn each_lane_has_one_holder_and_none_is_lost() {
    check(|| {
        let (pool, holders) = (Arc::new(Pool::new(vec![0, 1])), Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]));
        let callers = [None, None, Some(1)].map(|wants| {
            let (pool, holders) = (pool.clone(), holders.clone());
            thread::spawn(move || {
                let at_once = wants.is_none().then(|| pool.try_take(0)).flatten();
                let lane = at_once.or_else(|| block_on(pool.take(wants))).unwrap();
                assert!(holders[lane].fetch_add(1, SeqCst) == 0 && wants.is_none_or(|wanted| wanted == lane));
                holders[lane].fetch_sub(1, SeqCst);
                pool.put(lane, lane);
            })
        });
        callers.into_iter().for_each(|caller| caller.join().unwrap());
        assert_eq!(pool.occupancy(), (2, 0));
    });
}

#[test]
fn a_cancelled_waiter_passes_its_lane_on() {
    check(|| {
        let pool = Arc::new(Pool::new(vec![0]));
        let (lane, quitter, waiter) = (pool.try_take(0).unwrap(), pool.clone(), pool.clone());
        let threads = [
            thread::spawn(move || {
                let polled = std::pin::pin!(quitter.take(None)).poll(&mut Context::from_waker(Waker::noop()));
                _ = polled.map(|lane| quitter.put(0, lane.unwrap()));
            }),
            thread::spawn(move || waiter.put(0, block_on(waiter.take(None)).unwrap())),
        ];
        pool.put(0, lane);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(pool.occupancy(), (1, 0));
    });
}

#[test]
fn closing_wakes_every_waiter_and_drops_every_lane() {
    check(|| {
        let lane = Arc::new(());
        let pool = Arc::new(Pool::new(vec![lane.clone()]));
        let callers = [pool.clone(), pool.clone()]
            .map(|pool| thread::spawn(move || block_on(pool.take(None)).map(|lane| pool.put(0, lane))));
        pool.close();
        callers.into_iter().for_each(|caller| _ = caller.join().unwrap());
        assert_eq!(Arc::strong_count(&lane), 1);
    });
}

#[test]
fn a_drain_covers_each_earlier_job_and_what_it_leaves_behind() {
    check(|| {
        let (queue, freed) = (Arc::new(Queue::<2>::new()), Arc::new(AtomicUsize::new(0)));
        // Each worker finishes two jobs. Each job of the first needs two polls, and leaves one for the second.
        let workers = [0, 1].map(|worker| {
            let (queue, freed) = (queue.clone(), freed.clone());
            thread::spawn(move || {
                let mut finished = 0;
                while finished < 2 {
                    queue.serve(worker, |ticket, mut job| {
                        if !job() {
                            return Some(job);
                        }
                        let freed = freed.clone();
                        if worker == 0 {
                            queue.push(1, Some(ticket), Box::new(move || freed.fetch_add(1, SeqCst) < 2));
                        }
                        finished += 1;
                        None
                    });
                }
            })
        });
        for _ in 0..2 {
            let mut polled = false;
            queue.push(0, None, Box::new(move || std::mem::replace(&mut polled, true)));
        }
        let horizon = queue.horizon();
        for _ in 0..3 {
            assert!(!queue.has_passed(horizon) || freed.load(SeqCst) == 2);
        }
        workers.into_iter().for_each(|worker| worker.join().unwrap());
        assert!(queue.has_passed(horizon) && queue.len() == 0 && freed.load(SeqCst) == 2);
    });
}
