//! The way from a job back to its caller.
//!
//! Note [Absent callers]: a caller may not be running: its event loop has stopped, or its thread is in a signal
//! handler. An answer that holds a lane must not wait for such a caller. So unlike an ordinary one-shot channel, this
//! one lets the sender change an answer that has not been collected.

use crate::base::sync::{Mutex, MutexGuard};
use std::sync::{Arc, PoisonError, Weak};
use std::task::{Poll, Waker};

enum State<T> {
    Awaited(Option<Waker>),
    /// There is none once it has been collected, or if the sender was dropped.
    Settled(Option<T>),
}

fn lock<T>(state: &Mutex<State<T>>) -> MutexGuard<'_, State<T>> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Sender<T>(Option<Arc<Mutex<State<T>>>>);
pub(crate) struct Receiver<T>(Arc<Mutex<State<T>>>);
pub(crate) struct Uncollected<T>(Weak<Mutex<State<T>>>);

pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let state = Arc::new(Mutex::new(State::Awaited(None)));
    (Sender(Some(state.clone())), Receiver(state))
}

impl<T> Sender<T> {
    pub(crate) fn send(mut self, answer: T) {
        self.settle(Some(answer));
    }

    /// A way to the answer after it has been sent.
    pub(crate) fn uncollected(&self) -> Uncollected<T> {
        Uncollected(self.0.as_ref().map_or_else(Weak::new, Arc::downgrade))
    }

    fn settle(&mut self, answer: Option<T>) {
        let Some(state) = self.0.take() else { return };
        let before = std::mem::replace(&mut *lock(&state), State::Settled(answer));
        if let State::Awaited(Some(waker)) = before {
            waker.wake();
        }
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.settle(None);
    }
}

impl<T> Receiver<T> {
    /// Collects the answer. There is none if the sender was dropped.
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<Option<T>> {
        let mut state = lock(&self.0);
        let State::Settled(answer) = &mut *state else {
            let _earlier_waker = std::mem::replace(&mut *state, State::Awaited(Some(waker.clone())));
            drop(state);
            return Poll::Pending;
        };
        Poll::Ready(answer.take())
    }
}

impl<T> Uncollected<T> {
    /// Calls `change` with the answer, unless its caller has collected it or has gone.
    pub(crate) fn revise<R>(&self, change: impl FnOnce(&mut T) -> R) -> Option<R> {
        let state = self.0.upgrade()?;
        let State::Settled(Some(answer)) = &mut *lock(&state) else { return None };
        Some(change(answer))
    }
}
