//! The queue in which jobs wait for a lane, and the lanes that are free. It is first come, first served: a free lane
//! takes the oldest job at once, with those after it that fit in its pack.
//!
//! Note [Bursts]: tasks that one pack has served come back within microseconds of each other. If the first took a free
//! lane alone, the rest would wait behind a pack of one. So while another lane keeps the GPU busy, free lanes are held
//! back for as long as a burst of tasks goes on. With the GPU idle nothing waits, so a lone request loses nothing.
//!
//! Note [Long lists]: the later parts of a long list wait in a line of their own. A pack begins with the oldest job of
//! either line, so the list always moves, and takes other callers' jobs before more of the list's. For a while after
//! another caller has come, the list fills packs only half way, which halves that caller's next wait and costs little.
//!
//! Joining, leaving and cancelling cost O(1). This folder knows nothing of CUDA, and tests/models.rs runs all of it
//! under shuttle. No job or lane is dropped under the queue's lock.

pub(crate) mod reply;

use crate::base::sync::{Mutex, MutexGuard};
use hashlink::LinkedHashMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::PoisonError;
use std::time::Instant;

/// How many jobs that do not fit a pack are passed over before it goes as it is.
const MAX_PASSED_OVER: usize = 64;
/// See Note [Long lists].
pub(crate) const HALF_PACKS_AFTER_A_CALLER: usize = 32;

pub(crate) trait Numbered {
    fn index(&self) -> usize;
}

#[derive(PartialEq)]
pub(crate) enum Fit {
    Added,
    /// This job does not fit, though a later one may.
    Misfit,
    Full,
}

pub(crate) trait Packable {
    /// What a pack holds so far.
    type Load;

    /// The load of a pack that has only this job. There is none if the job runs alone.
    fn load(&self) -> Option<Self::Load>;
    fn add_to(&self, load: &mut Self::Load) -> Fit;
    fn is_half_full(load: &Self::Load) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Admission {
    /// A new call. It counts towards the bound, and is refused once the queue is finishing.
    New,
    /// A new call that needs the lane with this index. It goes first, and the bound does not refuse it.
    ForLane(usize),
    /// A call whose lane was taken back. It goes first, and only closing refuses it. See Note [Absent callers].
    Resumed,
    /// The first part of a call that has begun. It counts towards the bound, and is served while the queue finishes.
    #[cfg_attr(not(feature = "encoder"), allow(dead_code))]
    Begun,
    /// A later part of a call that has begun. See `begin_batch`.
    Continuing,
    /// The same, for a job that lets others pass. See Note [Long lists].
    Background,
}

impl Admission {
    /// Whether it stands for its whole call, which can be timed out, or ended by `close`.
    pub(crate) fn is_first(self) -> bool {
        !matches!(self, Self::Continuing | Self::Background)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Full,
    Finishing,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ticket {
    number: u64,
    admission: Admission,
}

/// When jobs may take a lane that is free.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    AtOnce,
    /// At `end_burst`, or once this many wait. See Note [Bursts].
    AfterBurst {
        full_pack: usize,
    },
}

pub(crate) struct Joined {
    pub(crate) tickets: SmallVec<[Ticket; 1]>,
    /// If so, the caller must see to it that `end_burst` is called.
    pub(crate) began_burst: bool,
    /// If so, the caller must see to it that `expire` is called now and then, until `end_watch` agrees.
    pub(crate) began_watch: bool,
}

/// Lanes that have been given jobs. Whoever gets these must run them, and put each lane back.
pub(crate) type Packs<L, J> = SmallVec<[(L, Vec<J>); 1]>;

/// What remains to be served.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Backlog {
    pub(crate) idle_lanes: usize,
    pub(crate) lanes_out: usize,
    pub(crate) in_line: usize,
    pub(crate) batches: usize,
}

#[derive(PartialEq)]
enum Phase {
    Open,
    Finishing,
    Closed,
}

type Line<J> = LinkedHashMap<Ticket, J, FxBuildHasher>;

struct State<L, J> {
    phase: Phase,
    /// How many have not been dropped.
    lanes: usize,
    /// Outside a burst, no job in line can use any of these.
    idle: Vec<L>,
    in_burst: bool,
    is_watched: bool,
    front: Line<J>,
    line: Line<J>,
    /// See Note [Long lists].
    background: Line<J>,
    half_packs_left: usize,
    /// In rising order, since every wait is allowed the same time. Tickets that have left are dropped lazily.
    deadlines: VecDeque<(Instant, Ticket)>,
    /// How many jobs in line stand for a call.
    calls: usize,
    batches: usize,
    next_number: u64,
}

pub(crate) struct Queue<L, J> {
    state: Mutex<State<L, J>>,
    max_waiting: usize,
}

impl<L: Numbered, J: Packable> Queue<L, J> {
    pub(crate) fn new(mut lanes: Vec<L>, max_waiting: Option<usize>) -> Self {
        lanes.reverse();
        let state = State {
            phase: Phase::Open,
            lanes: lanes.len(),
            idle: lanes,
            in_burst: false,
            is_watched: false,
            front: Line::default(),
            line: Line::default(),
            background: Line::default(),
            half_packs_left: 0,
            deadlines: VecDeque::new(),
            calls: 0,
            batches: 0,
            next_number: 0,
        };
        Self { state: Mutex::new(state), max_waiting: max_waiting.unwrap_or(usize::MAX) }
    }

    fn lock(&self) -> MutexGuard<'_, State<L, J>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Hands out whatever lanes can now be used, and unlocks.
    fn hand_out(mut state: MutexGuard<'_, State<L, J>>) -> Packs<L, J> {
        let packs = state.fill_idle_lanes();
        if state.phase == Phase::Closed && state.batches == 0 {
            let surplus_lanes = std::mem::take(&mut state.idle);
            state.lanes -= surplus_lanes.len();
            drop(state);
        }
        packs
    }

    /// The lane that a new call would get at once by joining: the preferred one, or else the one that came back last.
    pub(crate) fn take_idle(&self, preferred: usize) -> Option<L> {
        let mut state = self.lock();
        if state.phase != Phase::Open || state.in_burst {
            return None;
        }
        let last = state.idle.len().checked_sub(1)?;
        let place = state.idle.iter().position(|lane| lane.index() == preferred).unwrap_or(last);
        Some(state.idle.remove(place))
    }

    /// Queues the jobs of one call, and gives their tickets. Only the first has this admission and deadline.
    pub(crate) fn join(
        &self,
        jobs: impl IntoIterator<Item = J>,
        admission: Admission,
        deadline: Option<Instant>,
        start: Start,
    ) -> Result<(Joined, Packs<L, J>), Refusal> {
        let mut state = self.lock();
        state.admit(admission)?;
        let is_bounded = matches!(admission, Admission::New | Admission::Begun);
        if is_bounded && state.idle.is_empty() && state.calls >= self.max_waiting {
            return Err(Refusal::Full);
        }
        let mut tickets = SmallVec::new();
        for job in jobs {
            tickets.push(match tickets.len() {
                0 => state.insert(job, admission, deadline),
                _ => state.insert(job, Admission::Continuing, None),
            });
        }
        if admission.is_first() && !state.background.is_empty() {
            state.half_packs_left = HALF_PACKS_AFTER_A_CALLER;
        }
        let was_in_burst = state.in_burst;
        state.in_burst = match start {
            Start::AtOnce => false,
            Start::AfterBurst { full_pack } => {
                let has_room = state.line.len() < full_pack && state.calls < self.max_waiting;
                has_room && (was_in_burst || (1..state.lanes).contains(&state.idle.len()))
            }
        };
        let packs = state.fill_idle_lanes();
        let began_watch = state.in_line() > 0 && !state.is_watched;
        state.is_watched |= began_watch;
        Ok((Joined { tickets, began_burst: state.in_burst && !was_in_burst, began_watch }, packs))
    }

    pub(crate) fn end_burst(&self) -> Packs<L, J> {
        let mut state = self.lock();
        state.in_burst = false;
        Self::hand_out(state)
    }

    /// Returns false, and the watch goes on, if a job waits.
    pub(crate) fn end_watch(&self) -> bool {
        let mut state = self.lock();
        state.is_watched = state.in_line() > 0;
        !state.is_watched
    }

    /// Takes a job out. One that a lane has taken is past cancelling.
    pub(crate) fn leave(&self, ticket: Ticket) -> Option<J> {
        self.lock().remove(ticket)
    }

    pub(crate) fn put(&self, lane: L) -> Packs<L, J> {
        let mut state = self.lock();
        state.idle.push(lane);
        Self::hand_out(state)
    }

    /// Takes out the jobs whose deadline has passed.
    pub(crate) fn expire(&self, now: Instant) -> Vec<J> {
        let mut state = self.lock();
        let mut expired = Vec::new();
        while let Some((_, ticket)) = state.deadlines.pop_front_if(|(deadline, _)| *deadline <= now) {
            expired.extend(state.remove(ticket));
        }
        expired
    }

    /// Takes out every job. It is for when the lanes can serve no one.
    pub(crate) fn dismiss_all(&self) -> Vec<J> {
        self.lock().remove_where(|_| true)
    }

    /// Keeps the lanes, even past `close`, for a call that queues its parts in turn, until `end_batch`.
    ///
    /// It is refused as a new call would be.
    pub(crate) fn begin_batch(&self) -> Result<(), Refusal> {
        let mut state = self.lock();
        state.admit(Admission::New)?;
        state.batches += 1;
        Ok(())
    }

    pub(crate) fn end_batch(&self) {
        let mut state = self.lock();
        state.batches -= 1;
        Self::hand_out(state);
    }

    /// Refuses new calls, and goes on serving those that wait.
    pub(crate) fn finish(&self) {
        let mut state = self.lock();
        if state.phase == Phase::Open {
            state.phase = Phase::Finishing;
        }
    }

    /// Refuses new calls and those that wait, whose jobs it returns. Each lane is dropped once nothing needs it.
    pub(crate) fn close(&self) -> (Vec<J>, Packs<L, J>) {
        let mut state = self.lock();
        state.phase = Phase::Closed;
        state.in_burst = false;
        (state.remove_where(|ticket| ticket.admission.is_first()), Self::hand_out(state))
    }

    pub(crate) fn backlog(&self) -> Backlog {
        let state = self.lock();
        let idle_lanes = state.idle.len();
        Backlog { idle_lanes, lanes_out: state.lanes - idle_lanes, in_line: state.in_line(), batches: state.batches }
    }
}

impl<L: Numbered, J: Packable> State<L, J> {
    fn admit(&self, admission: Admission) -> Result<(), Refusal> {
        match (&self.phase, admission) {
            (Phase::Finishing, Admission::New | Admission::ForLane(_)) => Err(Refusal::Finishing),
            (Phase::Closed, _) if admission.is_first() => Err(Refusal::Closed),
            _ => Ok(()),
        }
    }

    fn in_line(&self) -> usize {
        self.front.len() + self.line.len() + self.background.len()
    }

    fn line_of(&mut self, ticket: Ticket) -> &mut Line<J> {
        match ticket.admission {
            Admission::ForLane(_) | Admission::Resumed => &mut self.front,
            Admission::New | Admission::Begun | Admission::Continuing => &mut self.line,
            Admission::Background => &mut self.background,
        }
    }

    fn insert(&mut self, job: J, admission: Admission, deadline: Option<Instant>) -> Ticket {
        while let Some(&(_, oldest)) = self.deadlines.front()
            && !self.line_of(oldest).contains_key(&oldest)
        {
            self.deadlines.pop_front();
        }
        let ticket = Ticket { number: self.next_number, admission };
        self.next_number += 1;
        self.calls += usize::from(admission.is_first());
        self.deadlines.extend(deadline.map(|deadline| (deadline, ticket)));
        self.line_of(ticket).insert(ticket, job);
        ticket
    }

    fn remove(&mut self, ticket: Ticket) -> Option<J> {
        let job = self.line_of(ticket).remove(&ticket)?;
        self.calls -= usize::from(ticket.admission.is_first());
        Some(job)
    }

    fn remove_where(&mut self, chosen: impl Fn(&Ticket) -> bool) -> Vec<J> {
        let waiting = self.front.keys().chain(self.line.keys()).chain(self.background.keys());
        let tickets: Vec<Ticket> = waiting.copied().filter(chosen).collect();
        tickets.into_iter().filter_map(|ticket| self.remove(ticket)).collect()
    }

    fn fill_idle_lanes(&mut self) -> Packs<L, J> {
        let mut packs = Packs::new();
        let mut place = self.idle.len();
        while !self.in_burst && place > 0 && self.in_line() > 0 {
            place -= 1;
            if let Some(oldest) = self.next_for(self.idle[place].index()) {
                packs.push((self.idle.remove(place), self.fill_pack(oldest)));
            }
        }
        packs
    }

    /// Takes out the first job that can use this lane.
    fn next_for(&mut self, index: usize) -> Option<J> {
        let can_use = |ticket: &&Ticket| [Admission::Resumed, Admission::ForLane(index)].contains(&ticket.admission);
        let heads = self.line.keys().take(1).chain(self.background.keys().take(1));
        let ticket = *self.front.keys().find(can_use).or(heads.min_by_key(|ticket| ticket.number))?;
        self.remove(ticket)
    }

    fn fill_pack(&mut self, oldest: J) -> Vec<J> {
        let Some(mut load) = oldest.load() else { return vec![oldest] };
        let mut chosen = Vec::new();
        let mut passed_over = 0;
        for (&ticket, job) in self.line.iter().chain(&self.background) {
            if ticket.admission == Admission::Background && self.half_packs_left > 0 && J::is_half_full(&load) {
                break;
            }
            match job.add_to(&mut load) {
                Fit::Added => chosen.push(ticket),
                Fit::Misfit if passed_over < MAX_PASSED_OVER => passed_over += 1,
                Fit::Misfit | Fit::Full => break,
            }
        }
        self.half_packs_left = self.half_packs_left.saturating_sub(1);
        let mut jobs = Vec::with_capacity(1 + chosen.len());
        jobs.push(oldest);
        jobs.extend(chosen.into_iter().filter_map(|ticket| self.remove(ticket)));
        jobs
    }
}
