//! The queue in which everything waits for a lane, and the lanes that are free. It is first come, first served.
//!
//! A **job** is run by the core, so a free lane takes the oldest at once, with those after it that fit in its pack.
//! A **caller** needs a lane on its own thread, so it is only offered one.
//!
//! Note [Absent callers]: a caller may not be running: its event loop has stopped, or its thread is in a signal
//! handler. So an offer that is not soon taken lapses, and the lane goes to the next in line. The caller is then
//! absent. It has been woken, and when it next polls it resumes ahead of all who were never called. Each lapse in a
//! row calls twice as many, so that a stopped loop with many tasks is passed in a few steps.
//!
//! Note [Bursts]: tasks that one pack has served come back within microseconds of each other. If the first took a free
//! lane alone, the rest would wait behind a pack of one. So while another lane keeps the GPU busy, free lanes are held
//! back for as long as a burst of tasks goes on. With the GPU idle nothing waits, so a lone request loses nothing.
//!
//! Note [Long lists]: the later parts of a long list wait in a line of their own. A pack begins with the oldest job of
//! either line, so the list always moves, and takes other callers' jobs before more of the list's. For a while after
//! another caller has come, the list fills packs only half way, which halves that caller's next wait and costs little.
//!
//! Joining, leaving and cancelling cost O(1). This file knows nothing of CUDA, and tests/models.rs runs it under
//! shuttle. No waker is called, and no job or lane dropped, under its lock.

use crate::base::sync::{Mutex, MutexGuard};
use hashlink::LinkedHashMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::PoisonError;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

pub(crate) const OFFER_PATIENCE: Duration = Duration::from_millis(50);
/// How many waiters that do not fit a pack are passed over before it goes as it is.
const MAX_PASSED_OVER: usize = 64;
/// See Note [Long lists].
pub(crate) const HALF_PACKS_AFTER_A_CALLER: usize = 32;

pub(crate) trait Numbered {
    fn index(&self) -> usize;
}

pub(crate) enum Fit {
    Added,
    /// This job does not fit, though a later one may.
    Misfit,
    Full,
}

pub(crate) trait Packable {
    /// What a pack holds so far.
    type Load;

    /// The load of a pack that has only this job.
    fn load(&self) -> Self::Load;
    fn add_to(&self, load: &mut Self::Load) -> Fit;
    fn is_half_full(load: &Self::Load) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Admission {
    /// A new call. It counts towards the bound, and is refused once the queue is finishing.
    New,
    /// The first part of a call that has begun. It counts towards the bound, and is served while the queue finishes.
    #[cfg_attr(not(feature = "encoder"), allow(dead_code))]
    Begun,
    /// A later part of a call that has begun. See `begin_batch`.
    Continuing,
    /// The same, for a job that lets others pass. See Note [Long lists].
    Background,
}

impl Admission {
    /// Whether it stands for its whole call, which can be refused, timed out, or ended by `close`.
    pub(crate) fn is_first(self) -> bool {
        matches!(self, Self::New | Self::Begun)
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

/// Which lane a caller needs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    Any { preferred: usize },
    Only(usize),
}

impl Wanted {
    fn accepts(self, index: usize) -> bool {
        match self {
            Self::Any { .. } => true,
            Self::Only(wanted) => wanted == index,
        }
    }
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
}

pub(crate) enum Claim<L> {
    Granted(L),
    Queued(Ticket),
}

/// Lanes that have been given jobs. Whoever gets these must run them, and put each lane back.
pub(crate) type Packs<L, J> = SmallVec<[(L, Vec<J>); 1]>;

/// What remains to be served.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Backlog {
    pub(crate) idle_lanes: usize,
    pub(crate) offered_lanes: usize,
    /// Lanes that are in use or on offer.
    pub(crate) lanes_out: usize,
    /// Jobs, and callers that are not absent.
    pub(crate) in_line: usize,
    pub(crate) absent: usize,
    pub(crate) batches: usize,
}

enum Waiter<J> {
    Job(J),
    Caller { wanted: Wanted, waker: Waker },
}

struct Offer<L> {
    ticket: Ticket,
    lane: L,
    /// When `tick` first saw it.
    since: Option<Instant>,
}

#[derive(PartialEq)]
enum Phase {
    Open,
    Finishing,
    Closed,
}

type Line<J> = LinkedHashMap<Ticket, Waiter<J>, FxBuildHasher>;

struct State<L, J> {
    phase: Phase,
    /// How many have not been dropped.
    lanes: usize,
    /// Outside a burst, no one in line can use any of these.
    idle: Vec<L>,
    in_burst: bool,
    /// Callers that were absent, and those that need one particular lane. They go first.
    front: Line<J>,
    line: Line<J>,
    /// See Note [Long lists].
    background: Line<J>,
    half_packs_left: usize,
    offers: Vec<Offer<L>>,
    absent: FxHashSet<Ticket>,
    lapses_in_a_row: u32,
    /// In rising order, since every wait is allowed the same time. Tickets that have left are dropped lazily.
    deadlines: VecDeque<(Instant, Ticket)>,
    /// How many tickets of new calls are out.
    new_calls: usize,
    batches: usize,
    next_number: u64,
}

/// What a change to the state leaves to be done outside the lock.
struct Effects<L, J> {
    wakers: SmallVec<[Waker; 1]>,
    packs: Packs<L, J>,
    surplus_lanes: Vec<L>,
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
            front: Line::default(),
            line: Line::default(),
            background: Line::default(),
            half_packs_left: 0,
            offers: Vec::new(),
            absent: FxHashSet::default(),
            lapses_in_a_row: 0,
            deadlines: VecDeque::new(),
            new_calls: 0,
            batches: 0,
            next_number: 0,
        };
        Self { state: Mutex::new(state), max_waiting: max_waiting.unwrap_or(usize::MAX) }
    }

    fn lock(&self) -> MutexGuard<'_, State<L, J>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state, hands out whatever lanes can now be used, and wakes those concerned.
    fn change<T>(&self, change: impl FnOnce(&mut State<L, J>, &mut Effects<L, J>) -> T) -> (T, Packs<L, J>) {
        let mut effects = Effects { wakers: SmallVec::new(), packs: Packs::new(), surplus_lanes: Vec::new() };
        let mut state = self.lock();
        let result = change(&mut state, &mut effects);
        state.hand_out_lanes(&mut effects);
        drop(state);
        for waker in effects.wakers {
            // One caller's waker must not take the other callers, and the packs, down with it.
            _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
        (result, effects.packs)
    }

    /// An idle lane, for a later part of a call that has begun.
    pub(crate) fn try_take(&self, wanted: Wanted) -> Option<L> {
        self.lock().take_idle(wanted)
    }

    /// An idle lane, or else a place in line. `deadline` is called only for the latter.
    pub(crate) fn claim(
        &self,
        wanted: Wanted,
        admission: Admission,
        waker: &Waker,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> Result<Claim<L>, Refusal> {
        let mut state = self.lock();
        state.admit(admission)?;
        if let Some(lane) = state.take_idle(wanted) {
            return Ok(Claim::Granted(lane));
        }
        let needs_one_lane = matches!(wanted, Wanted::Only(_));
        if admission == Admission::New && !needs_one_lane && state.new_calls >= self.max_waiting {
            return Err(Refusal::Full);
        }
        let ticket = state.issue(admission, deadline());
        let line = if needs_one_lane { &mut state.front } else { &mut state.line };
        line.insert(ticket, Waiter::Caller { wanted, waker: waker.clone() });
        Ok(Claim::Queued(ticket))
    }

    /// Takes up the lane that a queued caller has been offered, if any. The ticket ends once this is ready.
    pub(crate) fn poll_claim(&self, ticket: Ticket, wanted: Wanted, waker: &Waker) -> Poll<Result<L, Refusal>> {
        let mut state = self.lock();
        if let Some(place) = state.offers.iter().position(|offer| offer.ticket == ticket) {
            state.lapses_in_a_row = 0;
            state.retire(ticket);
            return Poll::Ready(Ok(state.offers.swap_remove(place).lane));
        }
        let waiter = Waiter::Caller { wanted, waker: waker.clone() };
        if !state.absent.remove(&ticket) {
            let previous = state.waiter_mut(ticket).map(|known| std::mem::replace(known, waiter));
            drop(state);
            drop(previous);
            return Poll::Pending;
        }
        if state.phase == Phase::Closed && ticket.admission == Admission::New {
            state.retire(ticket);
            return Poll::Ready(Err(Refusal::Closed));
        }
        if let Some(lane) = state.take_idle(wanted).or_else(|| state.take_later_offer(ticket, wanted)) {
            state.lapses_in_a_row = 0;
            state.retire(ticket);
            return Poll::Ready(Ok(lane));
        }
        state.front.insert(ticket, waiter);
        Poll::Pending
    }

    /// Queues the jobs of one call, and gives their tickets. Only the first has this admission and deadline.
    pub(crate) fn join(
        &self,
        jobs: impl IntoIterator<Item = J>,
        admission: Admission,
        deadline: Option<Instant>,
        start: Start,
    ) -> Result<(Joined, Packs<L, J>), Refusal> {
        // Declared first, so that refused jobs are dropped after the lock.
        let mut jobs = jobs.into_iter();
        let (joined, packs) = self.change(|state, _| {
            state.admit(admission)?;
            if admission.is_first() && state.idle.is_empty() && state.new_calls >= self.max_waiting {
                return Err(Refusal::Full);
            }
            let mut tickets = SmallVec::new();
            for job in &mut jobs {
                let ticket = match tickets.len() {
                    0 => state.issue(admission, deadline),
                    _ => state.issue(Admission::Continuing, None),
                };
                let line = if admission == Admission::Background { &mut state.background } else { &mut state.line };
                line.insert(ticket, Waiter::Job(job));
                tickets.push(ticket);
            }
            if admission.is_first() && !state.background.is_empty() {
                state.half_packs_left = HALF_PACKS_AFTER_A_CALLER;
            }
            let was_in_burst = state.in_burst;
            state.in_burst = match start {
                Start::AtOnce => false,
                Start::AfterBurst { full_pack } => {
                    let has_room = state.line.len() < full_pack && state.new_calls < self.max_waiting;
                    has_room && (was_in_burst || (1..state.lanes).contains(&state.idle.len()))
                }
            };
            Ok(Joined { tickets, began_burst: state.in_burst && !was_in_burst })
        });
        Ok((joined?, packs))
    }

    pub(crate) fn end_burst(&self) -> Packs<L, J> {
        self.change(|state, _| state.in_burst = false).1
    }

    /// Gives up a place. Returns whether it was still held: a job that a lane has taken is past cancelling.
    pub(crate) fn leave(&self, ticket: Ticket) -> (bool, Packs<L, J>) {
        let mut removed = None;
        self.change(|state, _| {
            removed = state.remove(ticket);
            let offer = state.offers.iter().position(|offer| offer.ticket == ticket);
            if let Some(place) = offer {
                let lane = state.offers.swap_remove(place).lane;
                state.idle.push(lane);
            }
            let was_held = removed.is_some() || offer.is_some() || state.absent.remove(&ticket);
            if was_held {
                state.retire(ticket);
            }
            was_held
        })
    }

    pub(crate) fn put(&self, lane: L) -> Packs<L, J> {
        self.change(|state, _| state.idle.push(lane)).1
    }

    /// Lets offers lapse, wakes the callers whose deadline has passed, and takes out such jobs.
    pub(crate) fn tick(&self, now: Instant) -> (Vec<J>, Packs<L, J>) {
        self.change(|state, effects| {
            state.lapse_offers(now, effects);
            let mut expired = Vec::new();
            while let Some(&(deadline, ticket)) = state.deadlines.front() {
                if deadline > now && state.holds(ticket) {
                    break;
                }
                state.deadlines.pop_front();
                expired.extend(state.dismiss(ticket, effects));
            }
            expired
        })
    }

    /// Takes out every job, and wakes every caller. It is for when the lanes can serve no one.
    pub(crate) fn dismiss_all(&self) -> Vec<J> {
        self.change(|state, effects| state.dismiss_where(|_| true, effects)).0
    }

    /// Keeps the lanes, even past `close`, for a call that queues its parts in turn, until `end_batch`.
    pub(crate) fn begin_batch(&self) {
        self.lock().batches += 1;
    }

    /// Like `begin_batch`, for a call whose first part is not ready yet. It is refused as a new call would be.
    #[cfg_attr(not(feature = "encoder"), allow(dead_code))]
    pub(crate) fn admit_batch(&self) -> Result<(), Refusal> {
        let mut state = self.lock();
        state.admit(Admission::New)?;
        state.batches += 1;
        Ok(())
    }

    pub(crate) fn end_batch(&self) {
        self.change(|state, _| state.batches -= 1);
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
        self.change(|state, effects| {
            state.phase = Phase::Closed;
            state.in_burst = false;
            let is_new = |ticket: &Ticket| ticket.admission.is_first();
            for offer in state.offers.extract_if(.., |offer| is_new(&offer.ticket)) {
                state.absent.insert(offer.ticket);
                state.idle.push(offer.lane);
            }
            state.dismiss_where(is_new, effects)
        })
    }

    pub(crate) fn backlog(&self) -> Backlog {
        let state = self.lock();
        Backlog {
            idle_lanes: state.idle.len(),
            offered_lanes: state.offers.len(),
            lanes_out: state.lanes - state.idle.len(),
            in_line: state.in_line(),
            absent: state.absent.len(),
            batches: state.batches,
        }
    }
}

impl<L: Numbered, J: Packable> State<L, J> {
    fn admit(&self, admission: Admission) -> Result<(), Refusal> {
        match (&self.phase, admission) {
            (Phase::Finishing, Admission::New) => Err(Refusal::Finishing),
            (Phase::Closed, Admission::New | Admission::Begun) => Err(Refusal::Closed),
            _ => Ok(()),
        }
    }

    fn in_line(&self) -> usize {
        self.front.len() + self.line.len() + self.background.len()
    }

    fn remove(&mut self, ticket: Ticket) -> Option<Waiter<J>> {
        self.line.remove(&ticket).or_else(|| self.front.remove(&ticket)).or_else(|| self.background.remove(&ticket))
    }

    fn issue(&mut self, admission: Admission, deadline: Option<Instant>) -> Ticket {
        let ticket = Ticket { number: self.next_number, admission };
        self.next_number += 1;
        self.new_calls += usize::from(admission.is_first());
        self.forget_past_deadlines();
        if let Some(deadline) = deadline {
            self.deadlines.push_back((deadline, ticket));
        }
        ticket
    }

    fn forget_past_deadlines(&mut self) {
        while self.deadlines.front().is_some_and(|&(_, ticket)| !self.holds(ticket)) {
            self.deadlines.pop_front();
        }
    }

    fn retire(&mut self, ticket: Ticket) {
        self.new_calls -= usize::from(ticket.admission.is_first());
    }

    fn holds(&self, ticket: Ticket) -> bool {
        self.line.contains_key(&ticket)
            || self.front.contains_key(&ticket)
            || self.absent.contains(&ticket)
            || self.offers.iter().any(|offer| offer.ticket == ticket)
    }

    fn waiter_mut(&mut self, ticket: Ticket) -> Option<&mut Waiter<J>> {
        self.line.get_mut(&ticket).or_else(|| self.front.get_mut(&ticket))
    }

    /// The preferred lane if it is idle, or else the one that came back last.
    fn take_idle(&mut self, wanted: Wanted) -> Option<L> {
        let place = match wanted {
            Wanted::Only(index) => self.idle.iter().position(|lane| lane.index() == index)?,
            Wanted::Any { preferred } => {
                let last = self.idle.len().checked_sub(1)?;
                self.idle.iter().position(|lane| lane.index() == preferred).unwrap_or(last)
            }
        };
        Some(self.idle.remove(place))
    }

    /// A caller that resumes has kept its place, so it takes a lane that is on offer to a later one.
    fn take_later_offer(&mut self, ticket: Ticket, wanted: Wanted) -> Option<L> {
        let is_later = |offer: &Offer<L>| offer.ticket.number > ticket.number && wanted.accepts(offer.lane.index());
        let offer = self.offers.swap_remove(self.offers.iter().position(is_later)?);
        self.absent.insert(offer.ticket);
        Some(offer.lane)
    }

    fn hand_out_lanes(&mut self, effects: &mut Effects<L, J>) {
        if self.in_burst {
            return;
        }
        let mut place = self.idle.len();
        while place > 0 && self.in_line() > 0 {
            place -= 1;
            let Some((ticket, waiter)) = self.next_for(self.idle[place].index()) else { continue };
            let lane = self.idle.remove(place);
            match waiter {
                Waiter::Job(job) => {
                    self.retire(ticket);
                    effects.packs.push((lane, self.fill_pack(job)));
                }
                Waiter::Caller { waker, .. } => {
                    self.offers.push(Offer { ticket, lane, since: None });
                    effects.wakers.push(waker);
                }
            }
        }
        if self.phase == Phase::Closed && self.batches == 0 {
            self.lanes -= self.idle.len();
            effects.surplus_lanes.append(&mut self.idle);
        }
    }

    /// Takes out the first waiter that can use this lane.
    fn next_for(&mut self, index: usize) -> Option<(Ticket, Waiter<J>)> {
        let can_use = |waiter: &Waiter<J>| matches!(waiter, Waiter::Caller { wanted, .. } if wanted.accepts(index));
        if let Some((&ticket, _)) = self.front.iter().find(|(_, waiter)| can_use(waiter)) {
            return self.front.remove_entry(&ticket);
        }
        let oldest = |line: &Line<J>| line.front().map_or(u64::MAX, |(ticket, _)| ticket.number);
        if oldest(&self.background) < oldest(&self.line) { self.background.pop_front() } else { self.line.pop_front() }
    }

    fn fill_pack(&mut self, oldest: J) -> Vec<J> {
        let mut load = oldest.load();
        let mut chosen = Vec::new();
        let mut passed_over = 0;
        for (&ticket, waiter) in self.line.iter().chain(&self.background) {
            if ticket.admission == Admission::Background && self.half_packs_left > 0 && J::is_half_full(&load) {
                break;
            }
            let fit = match waiter {
                Waiter::Job(job) => job.add_to(&mut load),
                Waiter::Caller { .. } => Fit::Misfit,
            };
            match fit {
                Fit::Added => chosen.push(ticket),
                Fit::Misfit if passed_over < MAX_PASSED_OVER => passed_over += 1,
                Fit::Misfit | Fit::Full => break,
            }
        }
        self.half_packs_left = self.half_packs_left.saturating_sub(1);
        let mut jobs = Vec::with_capacity(1 + chosen.len());
        jobs.push(oldest);
        for ticket in chosen {
            self.retire(ticket);
            if let Some(Waiter::Job(job)) = self.remove(ticket) {
                jobs.push(job);
            }
        }
        jobs
    }

    /// Takes a waiter out of line. A job is returned. A caller is woken, and is absent until it has looked why.
    fn dismiss(&mut self, ticket: Ticket, effects: &mut Effects<L, J>) -> Option<J> {
        match self.remove(ticket)? {
            Waiter::Job(job) => {
                self.retire(ticket);
                Some(job)
            }
            Waiter::Caller { waker, .. } => {
                self.absent.insert(ticket);
                effects.wakers.push(waker);
                None
            }
        }
    }

    fn dismiss_where(&mut self, chosen: impl Fn(&Ticket) -> bool, effects: &mut Effects<L, J>) -> Vec<J> {
        let waiting = self.front.keys().chain(self.line.keys()).chain(self.background.keys());
        let tickets: Vec<Ticket> = waiting.copied().filter(chosen).collect();
        tickets.into_iter().filter_map(|ticket| self.dismiss(ticket, effects)).collect()
    }

    /// See Note [Absent callers].
    fn lapse_offers(&mut self, now: Instant, effects: &mut Effects<L, J>) {
        let has_lapsed = |offer: &mut Offer<L>| now - *offer.since.get_or_insert(now) >= OFFER_PATIENCE;
        let lapsed: Vec<_> = self.offers.extract_if(.., has_lapsed).collect();
        if lapsed.is_empty() {
            return;
        }
        let to_call = (lapsed.len() << self.lapses_in_a_row) - lapsed.len();
        self.lapses_in_a_row = (self.lapses_in_a_row + 1).min(20);
        for offer in lapsed {
            self.absent.insert(offer.ticket);
            self.idle.push(offer.lane);
        }
        let callers = self.line.iter().take_while(|(_, waiter)| matches!(waiter, Waiter::Caller { .. }));
        let called: Vec<Ticket> = callers.take(to_call).map(|(&ticket, _)| ticket).collect();
        for ticket in called {
            self.dismiss(ticket, effects);
        }
    }
}
