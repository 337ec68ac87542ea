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
#[path = "../src/pipeline/queue.rs"]
mod request_queue;

use reclaim_queue::Queue;
use request_queue::{Admission, Claim, Fit, Numbered, OFFER_PATIENCE, Packable, Packs, Refusal, Start, Ticket, Wanted};
use shuttle::future::block_on;
use shuttle::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use shuttle::thread;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

const ANY: Wanted = Wanted::Any { preferred: 0 };
const BURST: Start = Start::AfterBurst { full_pack: 3 };
const PACK_ROWS: usize = 4;

#[derive(Debug)]
struct Lane(usize, Arc<()>);

impl Numbered for Lane {
    fn index(&self) -> usize {
        self.0
    }
}

#[derive(Clone, Copy)]
struct Job {
    number: usize,
    rows: usize,
}

impl Packable for Job {
    type Load = usize;

    fn load(&self) -> usize {
        self.rows
    }

    fn add_to(&self, rows: &mut usize) -> Fit {
        if *rows + self.rows > PACK_ROWS {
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
}

impl Model {
    fn new(lanes: usize, max_waiting: Option<usize>) -> Arc<Self> {
        let lanes_alive = Arc::new(());
        let lanes = (0..lanes).map(|index| Lane(index, lanes_alive.clone())).collect();
        let queue = request_queue::Queue::new(lanes, max_waiting);
        Arc::new(Self { queue, lanes_alive, users: Default::default(), ends: Default::default() })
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
        for job in jobs {
            self.ends[job.number].fetch_add(1, SeqCst);
        }
    }

    fn run(&self, packs: Packs<Lane, Job>) {
        for (lane, jobs) in packs {
            assert!(jobs.iter().map(|job| job.rows).sum::<usize>() <= PACK_ROWS);
            self.end(jobs);
            self.use_and_put(lane);
        }
    }

    fn join(&self, job: Job) -> Option<Ticket> {
        self.join_and_start(job, Start::AtOnce)
    }

    fn join_and_start(&self, job: Job, start: Start) -> Option<Ticket> {
        let Ok((joined, packs)) = self.queue.join([job], Admission::New, None, start) else {
            self.end([job]);
            return None;
        };
        self.run(packs);
        if joined.began_burst {
            self.run(self.queue.end_burst());
        }
        Some(joined.tickets[0])
    }

    fn claim(&self, wanted: Wanted) -> Result<Lane, Refusal> {
        let mut ticket = None;
        block_on(std::future::poll_fn(|task| match ticket {
            Some(ticket) => self.queue.poll_claim(ticket, wanted, task.waker()),
            None => match self.queue.claim(wanted, Admission::New, task.waker(), || None)? {
                Claim::Granted(lane) => Poll::Ready(Ok(lane)),
                Claim::Queued(place) => {
                    ticket = Some(place);
                    Poll::Pending
                }
            },
        }))
    }

    /// Queues a caller that nothing wakes.
    fn queue_absent_caller(&self) -> Ticket {
        match self.queue.claim(ANY, Admission::New, Waker::noop(), || None) {
            Ok(Claim::Queued(ticket)) => ticket,
            _ => panic!("a lane was free"),
        }
    }

    fn let_offers_lapse(&self) {
        let now = Instant::now();
        self.run(self.queue.tick(now).1);
        self.run(self.queue.tick(now + 1000 * OFFER_PATIENCE).1);
    }

    fn assert_at_rest(&self, idle_lanes: usize, jobs: usize) {
        let backlog = self.queue.backlog();
        assert_eq!((backlog.idle_lanes, backlog.lanes_out, backlog.in_line, backlog.absent), (idle_lanes, 0, 0, 0));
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
        let callers = [ANY, Wanted::Only(1)].map(|wanted| {
            model.spawn(move |model| {
                let lane = model.claim(wanted).unwrap();
                assert!(wanted == ANY || lane.0 == 1);
                model.use_and_put(lane);
            })
        });
        let senders = [0, 2].map(|number| {
            model.spawn(move |model| {
                model.join_and_start(Job { number, rows: 3 }, BURST);
                model.join(Job { number: number + 1, rows: 1 });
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
        let lane = model.queue.try_take(ANY).unwrap();
        let senders = [0, 1, 2].map(|number| {
            model.spawn(move |model| {
                let job = Job { number, rows: 2 };
                let ticket = model.join(job);
                assert!(model.queue.backlog().in_line <= 2);
                if let Some(ticket) = ticket.filter(|_| number == 0) {
                    let (was_waiting, packs) = model.queue.leave(ticket);
                    model.end(was_waiting.then_some(job));
                    model.run(packs);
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
        let join = |number| model.queue.join([Job { number, rows: 1 }], Admission::New, None, BURST).unwrap();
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
        let lane = model.queue.try_take(ANY).unwrap();
        let ticket = model.queue_absent_caller();
        let threads = [
            model.spawn(move |model| model.run(model.queue.leave(ticket).1)),
            model.spawn(|model| model.use_and_put(model.claim(ANY).unwrap())),
            model.spawn(|model| _ = model.join(Job { number: 0, rows: 1 })),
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
        let lane = model.queue.try_take(ANY).unwrap();
        let ticket = model.queue_absent_caller();
        let present = model.spawn(|model| model.use_and_put(model.claim(ANY).unwrap()));
        model.use_and_put(lane);
        model.let_offers_lapse();
        present.join().unwrap();

        let rival = model.spawn(|model| model.use_and_put(model.claim(ANY).unwrap()));
        let clock = model.spawn(Model::let_offers_lapse);
        let lane = block_on(std::future::poll_fn(|task| model.queue.poll_claim(ticket, ANY, task.waker())));
        model.use_and_put(lane.unwrap());
        join_all([rival, clock]);
        model.assert_at_rest(1, 0);
    });
}

#[test]
fn a_stopped_loop_with_many_tasks_is_passed_in_a_few_lapses() {
    let model = || {
        let model = Model::new(1, None);
        let lane = model.queue.try_take(ANY).unwrap();
        let tickets: Vec<_> = (0..1000).map(|_| model.queue_absent_caller()).collect();
        model.join(Job { number: 0, rows: 1 });
        model.use_and_put(lane);
        (0..10).for_each(|_| model.let_offers_lapse());
        assert_eq!(model.ends[0].load(SeqCst), 1);

        // They have kept their order.
        let poll = |ticket: &Ticket| model.queue.poll_claim(*ticket, ANY, Waker::noop());
        let Poll::Ready(Ok(lane)) = poll(&tickets[0]) else { panic!("the lane was idle") };
        assert!(tickets[1..].iter().all(|ticket| poll(ticket).is_pending()));
        model.use_and_put(lane);
        assert!(poll(&tickets[2]).is_pending() && poll(&tickets[1]).is_ready());
    };
    shuttle::check_dfs(model, None);
}

#[test]
fn closing_ends_every_wait_and_drops_every_lane() {
    check(|| {
        let model = Model::new(1, None);
        let callers = [(); 2].map(|()| model.spawn(|model| _ = model.claim(ANY).map(|lane| model.use_and_put(lane))));
        let sender = model.spawn(|model| _ = model.join(Job { number: 0, rows: 1 }));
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
        model.queue.begin_batch();
        let closer = model.spawn(|model| assert!(model.queue.close().0.is_empty()));
        for number in 0..2 {
            let (_, packs) =
                model.queue.join([Job { number, rows: 4 }], Admission::Continuing, None, Start::AtOnce).unwrap();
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
        let mut lane = model.queue.try_take(ANY).unwrap();
        for (number, admission) in (0..).zip([[Admission::Background; 3], [Admission::New; 3]].concat()) {
            model.queue.join([Job { number, rows: 2 }], admission, None, Start::AtOnce).unwrap();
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
        let mut lane = model.queue.try_take(ANY).unwrap();
        let join = |admission| model.queue.join([Job { number: 0, rows: 1 }], admission, None, Start::AtOnce).unwrap();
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
            if model.queue.admit_batch().is_err() {
                return model.end([0, 1].map(|number| Job { number, rows: 4 }));
            }
            for (number, admission) in [(0, Admission::Begun), (1, Admission::Background)] {
                model.run(model.queue.join([Job { number, rows: 4 }], admission, None, Start::AtOnce).unwrap().1);
            }
            model.queue.end_batch();
        });
        model.queue.finish();
        join_all([caller]);
        assert_eq!(model.queue.admit_batch(), Err(Refusal::Finishing));
        model.assert_at_rest(1, 2);
    });
}
