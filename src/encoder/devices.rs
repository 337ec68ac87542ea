//! Which devices an encoder runs on, and which of them takes the next piece of work.

use crate::context::Context;
use crate::error::{Result, bail};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) fn check_choice(context: Option<&Context>, devices: &[i32]) -> Result<()> {
    if context.is_some() && !devices.is_empty() {
        bail!(InvalidArgument, "give an encoder a `context` or `devices`, not both");
    }
    for (place, device) in devices.iter().enumerate() {
        if devices[..place].contains(device) {
            bail!(InvalidArgument, "`devices` names device {device} twice: for more packs on it, raise `lanes`");
        }
    }
    Ok(())
}

/// There is at least one.
pub(super) fn open_contexts(context: Option<&Context>, devices: &[i32]) -> Result<Vec<Context>> {
    match (context, devices) {
        (Some(context), _) => Ok(vec![Context::of(context.shared.get()?)]),
        (None, []) => Ok(vec![Context::primary(0)?]),
        (None, _) => devices.iter().map(|&device| Context::primary(device)).collect(),
    }
}

#[derive(Default)]
pub(super) struct Balancer {
    turn: AtomicUsize,
}

impl Balancer {
    /// The queue with the least `load`. Those with equal loads take turns.
    pub(super) fn least_busy<'a, T>(&self, queues: &'a [T], load: impl Fn(&T) -> usize) -> &'a T {
        if let [only] = queues {
            return only;
        }
        let (earlier, later) = queues.split_at(self.turn.fetch_add(1, Relaxed) % queues.len());
        later.iter().chain(earlier).min_by_key(|queue| load(queue)).expect("an encoder has a device")
    }
}
