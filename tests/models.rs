//! Checks the request queue and the reclaim queue under schedules that shuttle chooses. The code is the SDK's own,
//! compiled against shuttle's locks. A deadlock or a lost wake-up fails the check.

#![allow(dead_code, reason = "the models use part of each type")]

mod sync {
    pub(crate) use shuttle::sync::{Condvar, Mutex, MutexGuard};
}
mod base {
    pub(crate) use crate::sync;
}
#[path = "../src/base/queue.rs"]
mod reclaim_queue;
#[path = "../src/pipeline/queue/mod.rs"]
mod request_queue;

use reclaim_queue::Queue;
use request_queue::{Admission, Fit, Numbered, Packable, Packs, Refusal, Start, Ticket, reply};
use shuttle::future::block_on;
use shuttle::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use shuttle::thread;
use std::sync::Arc;
use std::time::Instant;

const BURST: Start = Start::AfterBurst { full_pack: 3 };
const PACK_ROWS: usize = 4;

#[derive(Debug)]
struct Lane(usize, Arc<()>);

impl Numbered for Lane {
    fn index(&self) -> usize {
        self.0
    }
}

struct Job {
    number: usize,
    rows: usize,
    /// For a job that keeps its lane.
    reply: Option<reply::Sender<Option<Lane>>>,
}

fn job(number: usize, rows: usize) -> Job {
    Job { number, rows, reply: None }
}

impl Packable for Job {
    type Load = usize;

    fn load(&self) -> Option<usize> {
        self.reply.is_none().then_some(self.rows)
    }

    fn add_to(&self, rows: &mut usize) -> Fit {
        if self.reply.is_some() || *rows + self.rows > PACK_ROWS {
            return Fit::Misfit;
        }
        *rows += self.rows;
        Fit::Added
    }

    fn is_half_full(rows: &usize) -> bool {
        2 * rows >= PACK_ROWS
    }
}

/// The queue, with the scheduler's part played by whichever thread is handed a pack.
struct Model {
    queue: request_queue::Queue<Lane, Job>,
    /// Each lane holds one of these.
    lanes_alive: Arc<()>,
    users: [AtomicUsize; 2],
    /// How often each job has been run, refused or cancelled.
    ends: [AtomicUsize; 4],
    /// The lanes that have been sent to callers.
    lent: std::sync::Mutex<Vec<reply::Uncollected<Option<Lane>>>>,
}

impl Model {
    fn new(lanes: usize, max_waiting: Option<usize>) -> Arc<Self> {
        let lanes_alive = Arc::new(());
        let lanes = (0..lanes).map(|index| Lane(index, lanes_alive.clone())).collect();
        let queue = request_queue::Queue::new(lanes, max_waiting);
        Arc::new(Self {
            queue,
            lanes_alive,
            users: Default::default(),
            ends: Default::default(),
            lent: Default::default(),
        })
    }

    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) -> thread::JoinHandle<()> {
        let model = self.clone();
        thread::spawn(move || work(&model))
    }

    fn use_and_put(&self, lane: Lane) {
        assert_eq!(self.users[lane.0].fetch_add(1, SeqCst), 0, "two use one lane");
        self.users[lane.0].fetch_sub(1, SeqCst);
        self.run(self.queue.put(lane));
    }

    fn end(&self, jobs: impl IntoIterator<Item = Job>) {
        for job in jobs.into_iter().filter(|job| job.reply.is_none()) {
            self.ends[job.number].fetch_add(1, SeqCst);
        }
    }

    fn run(&self, packs: Packs<Lane, Job>) {
        for (lane, mut jobs) in packs {
            if let Some(reply) = jobs[0].reply.take() {
                self.lent.lock().unwrap().push(reply.uncollected());
                reply.send(Some(lane));
                continue;
            }
            assert!(jobs.iter().map(|job| job.rows).sum::<usize>() <= PACK_ROWS);
            self.end(jobs);
            self.use_and_put(lane);
        }
    }

    fn join(&self, job: Job) -> Option<Ticket> {
        self.join_and_start(job, Start::AtOnce)
    }

    fn join_and_start(&self, job: Job, start: Start) -> Option<Ticket> {
        let number = job.number;
        let Ok((joined, packs)) = self.queue.join([job], Admission::New, None, start) else {
            self.ends[number].fetch_add(1, SeqCst);
            return None;
        };
        self.run(packs);
        if joined.began_burst {
            self.run(self.queue.end_burst());
        }
        Some(joined.tickets[0])
    }

    fn ask_for_lane(&self, admission: Admission) -> Result<(Ticket, reply::Receiver<Option<Lane>>), Refusal> {
        let (sender, receiver) = reply::channel();
        let (joined, packs) =
            self.queue.join([Job { reply: Some(sender), ..job(0, 0) }], admission, None, Start::AtOnce)?;
        self.run(packs);
        Ok((joined.tickets[0], receiver))
    }

    /// Waits for an answer, and queues again for as long as the lane has been taken back.
    fn collect_lane(&self, receiver: &reply::Receiver<Option<Lane>>) -> Option<Lane> {
        let answer = block_on(std::future::poll_fn(|task| receiver.poll(task.waker())))?;
        answer.or_else(|| self.keep_lane(Admission::Resumed))
    }

    fn keep_lane(&self, admission: Admission) -> Option<Lane> {
        self.collect_lane(&self.ask_for_lane(admission).ok()?.1)
    }

    fn take_back_uncollected_lanes(&self) {
        let lent = std::mem::take(&mut *self.lent.lock().unwrap());
        for lane in lent.iter().filter_map(|answer| answer.revise(Option::take).flatten()) {
            self.use_and_put(lane);
        }
    }

    fn assert_at_rest(&self, idle_lanes: usize, jobs: usize) {
        let backlog = self.queue.backlog();
        assert_eq!((backlog.idle_lanes, backlog.lanes_out, backlog.in_line), (idle_lanes, 0, 0));
        assert_eq!(Arc::strong_count(&self.lanes_alive) - 1, idle_lanes);
        assert!(self.ends[..jobs].iter().all(|ends| ends.load(SeqCst) == 1), "a job was lost, or ended twice");
    }
}

fn join_all(threads: impl IntoIterator<Item = thread::JoinHandle<()>>) {
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

/// Tries every schedule up to a bound, and then random ones, which reach further.
fn check(model: fn()) {
    shuttle::check_dfs(model, Some(20_000));
    shuttle::check_random(model, 5_000);
}

#[test]
fn each_lane_has_one_user_and_each_job_runs_once() {
    check(|| {
        let model = Model::new(2, None);
        let callers = [Admission::New, Admission::ForLane(1)].map(|admission| {
            model.spawn(move |model| {
                let free = if admission == Admission::New { model.queue.take_idle(0) } else { None };
                let lane = free.or_else(|| model.keep_lane(admission)).unwrap();
                assert!(admission == Admission::New || lane.0 == 1);
                model.use_and_put(lane);
            })
        });
        let senders = [0, 2].map(|number| {
            model.spawn(move |model| {
                model.join_and_start(job(number, 3), BURST);
                model.join(job(number + 1, 1));
            })
        });
        join_all(callers.into_iter().chain(senders));
        model.assert_at_rest(2, 4);
    });
}

#[test]
fn a_job_is_either_cancelled_or_run_and_the_bound_holds() {
    check(|| {
        let model = Model::new(1, Some(2));
        let lane = model.queue.take_idle(0).unwrap();
        let senders = [0, 1, 2].map(|number| {
            model.spawn(move |model| {
                let ticket = model.join(job(number, 2));
                assert!(model.queue.backlog().in_line <= 2);
                if let Some(ticket) = ticket.filter(|_| number == 0) {
                    model.end(model.queue.leave(ticket));
                }
            })
        });
        model.use_and_put(lane);
        join_all(senders);
        model.assert_at_rest(1, 3);
    });
}

#[test]
fn a_burst_shares_a_free_lane_only_while_another_is_busy() {
    let model = || {
        let model = Model::new(2, None);
        let join = |number| model.queue.join([job(number, 1)], Admission::New, None, BURST).unwrap();
        let (_, alone) = join(0);
        assert_eq!(alone.len(), 1);
        let second = join(1);
        let third = join(2);
        assert!(second.0.began_burst && !third.0.began_burst && second.1.is_empty() && third.1.is_empty());
        let (_, full) = join(3);
        assert_eq!(full[0].1.len(), 3);
        model.run(alone);
        model.run(full);
        model.assert_at_rest(2, 4);
    };
    shuttle::check_dfs(model, None);
}

#[test]
fn a_cancelled_caller_passes_its_lane_on() {
    check(|| {
        let model = Model::new(1, None);
        let lane = model.queue.take_idle(0).unwrap();
        let (ticket, receiver) = model.ask_for_lane(Admission::New).unwrap();
        let cancel = move |model: &Model| {
            if model.queue.leave(ticket).is_none() {
                model.use_and_put(model.collect_lane(&receiver).unwrap());
            }
        };
        let threads = [
            model.spawn(cancel),
            model.spawn(|model| model.use_and_put(model.keep_lane(Admission::New).unwrap())),
            model.spawn(|model| _ = model.join(job(0, 1))),
        ];
        model.use_and_put(lane);
        join_all(threads);
        model.assert_at_rest(1, 1);
    });
}

#[test]
fn an_absent_caller_holds_no_one_up_and_is_served_when_it_returns() {
    check(|| {
        let model = Model::new(1, None);
        let (_, absent) = model.ask_for_lane(Admission::New).unwrap();
        let present = model.spawn(|model| model.use_and_put(model.keep_lane(Admission::New).unwrap()));
        model.take_back_uncollected_lanes();
        present.join().unwrap();

        let rival = model.spawn(|model| model.use_and_put(model.keep_lane(Admission::New).unwrap()));
        let clock = model.spawn(Model::take_back_uncollected_lanes);
        model.use_and_put(model.collect_lane(&absent).unwrap());
        join_all([rival, clock]);
        model.assert_at_rest(1, 0);
    });
}

#[test]
fn callers_that_return_go_first_in_their_own_order() {
    let model = || {
        let model = Model::new(1, None);
        let mut lane = model.queue.take_idle(0).unwrap();
        for (number, admission) in (0..).zip([Admission::New, Admission::Resumed, Admission::Resumed]) {
            model.queue.join([job(number, PACK_ROWS)], admission, None, Start::AtOnce).unwrap();
        }
        for expected in [1, 2, 0] {
            let jobs;
            (lane, jobs) = model.queue.put(lane).remove(0);
            assert_eq!(jobs[0].number, expected);
        }
    };
    shuttle::check_dfs(model, None);
}

#[test]
fn a_job_that_waits_is_always_watched_and_ends_once() {
    check(|| {
        let model = Model::new(1, None);
        let lane = model.queue.take_idle(0).unwrap();
        let now = Instant::now();
        let join = move |model: &Model, number| {
            model.queue.join([job(number, 1)], Admission::New, Some(now), Start::AtOnce).unwrap().0.began_watch
        };
        let watch = move |model: &Model| {
            while !model.queue.end_watch() {
                model.end(model.queue.expire(now));
            }
        };
        join_all([0, 1].map(|number| {
            model.spawn(move |model| {
                if join(model, number) {
                    watch(model);
                }
            })
        }));
        assert_eq!(model.queue.backlog().in_line, 0);
        model.use_and_put(lane);
        model.assert_at_rest(1, 2);
    });
}

#[test]
fn closing_ends_every_wait_and_drops_every_lane() {
    check(|| {
        let model = Model::new(1, None);
        let lease = |model: &Model| _ = model.keep_lane(Admission::New).map(|lane| model.use_and_put(lane));
        let callers = [(); 2].map(|()| model.spawn(lease));
        let sender = model.spawn(|model| _ = model.join(job(0, 1)));
        let (refused, packs) = model.queue.close();
        model.end(refused);
        model.run(packs);
        join_all(callers.into_iter().chain([sender]));
        model.assert_at_rest(0, 1);
    });
}

#[test]
fn a_batch_that_has_begun_outlasts_closing() {
    check(|| {
        let model = Model::new(1, None);
        model.queue.begin_batch().unwrap();
        let closer = model.spawn(|model| assert!(model.queue.close().0.is_empty()));
        for number in 0..2 {
            let (_, packs) = model.queue.join([job(number, 4)], Admission::Continuing, None, Start::AtOnce).unwrap();
            model.run(packs);
        }
        model.queue.end_batch();
        closer.join().unwrap();
        model.assert_at_rest(0, 2);
    });
}

#[test]
fn a_drain_covers_each_earlier_job_and_what_it_leaves_behind() {
    check(|| {
        let queue = Arc::new(Queue::<2>::new());
        let freed = Arc::new(AtomicUsize::new(0));
        // Each worker finishes two jobs. Each job of the first needs two polls, and leaves one for the second.
        let workers = [0, 1].map(|worker| {
            let queue = queue.clone();
            let freed = freed.clone();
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
        let next_ticket = queue.next_ticket();
        for _ in 0..3 {
            assert!(!queue.has_finished_all_before(next_ticket) || freed.load(SeqCst) == 2);
        }
        workers.into_iter().for_each(|worker| worker.join().unwrap());
        assert!(queue.has_finished_all_before(next_ticket) && queue.len() == 0 && freed.load(SeqCst) == 2);
    });
}

#[test]
fn a_long_list_lets_others_pass_and_still_moves() {
    let model = || {
        let model = Model::new(1, None);
        let mut lane = model.queue.take_idle(0).unwrap();
        for (number, admission) in (0..).zip([[Admission::Background; 3], [Admission::New; 3]].concat()) {
            model.queue.join([job(number, 2)], admission, None, Start::AtOnce).unwrap();
        }
        for expected in [[0, 3], [1, 4], [2, 5]] {
            let jobs;
            (lane, jobs) = model.queue.put(lane).remove(0);
            assert_eq!(jobs.iter().map(|job| job.number).collect::<Vec<_>>(), expected);
        }
        assert!(model.queue.put(lane).is_empty());
    };
    shuttle::check_dfs(model, None);
}

#[test]
fn a_long_list_fills_packs_half_way_for_a_while_after_another_caller() {
    let model = || {
        let model = Model::new(1, None);
        let mut lane = model.queue.take_idle(0).unwrap();
        let join = |admission| model.queue.join([job(0, 1)], admission, None, Start::AtOnce).unwrap();
        let mut sizes = Vec::new();
        for turn in 0..request_queue::HALF_PACKS_AFTER_A_CALLER + 2 {
            for _ in 0..PACK_ROWS {
                join(Admission::Background);
            }
            if turn == 1 {
                join(Admission::New);
            }
            let jobs;
            (lane, jobs) = model.queue.put(lane).remove(0);
            sizes.push(jobs.len());
        }
        assert_eq!(sizes, [&[4][..], &[2; request_queue::HALF_PACKS_AFTER_A_CALLER], &[4]].concat());
    };
    shuttle::check_dfs(model, None);
}

#[test]
fn a_call_that_has_begun_is_served_while_the_queue_finishes() {
    check(|| {
        let model = Model::new(1, None);
        let caller = model.spawn(|model| {
            if model.queue.begin_batch().is_err() {
                return model.end([0, 1].map(|number| job(number, 4)));
            }
            for (number, admission) in [(0, Admission::Begun), (1, Admission::Background)] {
                model.run(model.queue.join([job(number, 4)], admission, None, Start::AtOnce).unwrap().1);
            }
            model.queue.end_batch();
        });
        model.queue.finish();
        join_all([caller]);
        assert_eq!(model.queue.begin_batch(), Err(Refusal::Finishing));
        model.assert_at_rest(1, 2);
    });
}
