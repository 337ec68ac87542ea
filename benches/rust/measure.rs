//! Times callers on several threads, each of which waits for a result before it sends the next request.

use crate::Options;
use crate::workload::{WIDTH, Workload};
use serde_json::{Value, json};
use std::sync::Barrier;
use std::time::{Duration, Instant};

/// One thread's way of running requests.
pub trait Caller {
    /// Runs the requests from `first` on, one for each result.
    fn call(&mut self, first: usize, results: &mut [Vec<f32>]);
}

impl<F: FnMut(usize, &mut [Vec<f32>])> Caller for F {
    fn call(&mut self, first: usize, results: &mut [Vec<f32>]) {
        self(first, results);
    }
}

pub struct Plan<'a> {
    pub workload: &'a Workload,
    pub options: &'a Options,
    pub threads: usize,
    /// Requests in each call.
    pub batch: usize,
    /// How often each thread goes through all the requests, checking each, before the timing starts.
    pub warm_passes: usize,
}

/// What one thread did in each repeat: its requests a second, and the time of each call.
type Timings = Vec<(f64, Vec<Duration>)>;

impl Plan<'_> {
    fn drive(&self, thread: usize, mut caller: impl Caller, barrier: &Barrier) -> Timings {
        let workload = self.workload;
        let count = self.workload.rows.len();
        let mut results = vec![vec![0.0; workload.max_rows * WIDTH]; self.batch];
        let check = |first: usize, results: &[Vec<f32>]| {
            if (first..).zip(results).any(|(request, result)| !result.starts_with(workload.expected(request))) {
                eprintln!("error: a result near request {first} is wrong");
                std::process::exit(1);
            }
        };
        let mut firsts = (thread * 8 * self.batch..).step_by(self.batch);
        for first in firsts.by_ref().take(self.warm_passes * count / self.batch) {
            caller.call(first, &mut results);
            check(first, &results);
        }
        let repeat = |_| {
            let mut times = Vec::with_capacity(1 << 16);
            barrier.wait();
            let start = Instant::now();
            let mut before = start;
            for first in firsts.by_ref() {
                caller.call(first, &mut results);
                let now = Instant::now();
                times.push(now - std::mem::replace(&mut before, now));
                if (now - start).as_secs_f64() >= self.options.seconds {
                    check(first, &results);
                    break;
                }
            }
            ((times.len() * self.batch) as f64 / (before - start).as_secs_f64(), times)
        };
        let timings = (0..self.options.repeats).map(repeat).collect();
        // Freeing a caller's memory would stall those that are still timing.
        barrier.wait();
        timings
    }

    /// Gives the figures as the fields of a JSON object.
    pub fn measure<C: Caller>(&self, caller: impl Fn() -> C + Sync) -> Value {
        let barrier = &Barrier::new(self.threads);
        let caller = &caller;
        let all: Vec<Timings> = std::thread::scope(|scope| {
            let spawn = |thread| scope.spawn(move || self.drive(thread, caller(), barrier));
            let threads: Vec<_> = (0..self.threads).map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().expect("a caller failed")).collect()
        });
        let rps: Vec<f64> =
            (0..self.options.repeats).map(|repeat| all.iter().map(|own| own[repeat].0).sum::<f64>().round()).collect();
        let shares: Vec<usize> = all.iter().map(|own| own.iter().map(|(_, times)| times.len()).sum()).collect();
        let fairness = shares
            .iter()
            .min()
            .map_or(0.0, |&least| (least * shares.len()) as f64 / shares.iter().sum::<usize>() as f64);
        let mut times: Vec<_> = all.into_iter().flatten().flat_map(|(_, times)| times).collect();
        times.sort_unstable();
        let [p50, p99, longest] =
            [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1e6);
        json!({
            "threads": self.threads,
            "rps": rps,
            "p50_us": rounded(p50, 1),
            "p99_us": rounded(p99, 1),
            "max_us": longest.round(),
            "least_share": rounded(fairness, 2),
        })
    }
}

/// The cost of one call in nanoseconds, for each repeat. `rest` runs untimed after each burst of calls.
pub fn per_call(options: &Options, mut call: impl FnMut(), mut rest: impl FnMut()) -> Value {
    const BURST: u32 = 500;
    let mut repeat = |seconds: f64| {
        let began = Instant::now();
        let mut spent = Duration::ZERO;
        let mut calls = 0;
        while calls == 0 || began.elapsed().as_secs_f64() < seconds {
            let start = Instant::now();
            (0..BURST).for_each(|_| call());
            (spent, calls) = (spent + start.elapsed(), calls + BURST);
            rest();
        }
        (spent / calls).as_nanos()
    };
    repeat(options.seconds / 10.0);
    let costs: Vec<_> = (0..options.repeats).map(|_| repeat(options.seconds / 5.0)).collect();
    json!({ "ns": costs })
}

pub fn rounded(value: f64, decimals: i32) -> f64 {
    let scale = 10f64.powi(decimals);
    (value * scale).round() / scale
}
