//! Guards that put the thread's context back, whatever the code inside them did.
//!
//! A guard always pushes, and restores by popping. So it never has to set a context that may have been destroyed
//! meanwhile, and a library that sets its own context inside the guard replaces only our entry.

use super::core::restoring;
use super::registry::{self, Shared};
use crate::base::process;
use crate::base::scopes::{Open, Stack, Undo};
use crate::driver::{self, context::RawContext};
use crate::error::Result;
use smallvec::SmallVec;
use std::{cell::RefCell, sync::Arc};

thread_local!(static SWITCHES: RefCell<Stack<Switch>> = const { Stack::new() });

pub(crate) struct Switch {
    previous: Option<RawContext>,
    pushed: Option<RawContext>,
    /// How many entries at the top of the stack were `previous`, where that was counted.
    repeats: Option<usize>,
    /// Keeps a created context alive while it is current.
    inside: Option<Arc<Shared>>,
}

fn pop_if_current(context: RawContext) -> bool {
    if restoring(RawContext::current) != Some(Some(context)) {
        return false;
    }
    restoring(RawContext::pop).is_some()
}

/// Takes `own` out of the driver's stack, from under the entries `above`, which stay. Says whether it could.
fn remove_from_under(own: RawContext, above: &[RawContext]) -> bool {
    let mut popped = Vec::new();
    for &context in above.iter().rev() {
        if !pop_if_current(context) {
            break;
        }
        popped.push(context);
    }
    let is_removed = popped.len() == above.len() && pop_if_current(own);
    for context in popped.into_iter().rev() {
        restoring(|| context.push());
    }
    is_removed
}

/// Says how many entries of `context` top the stack, and then makes that `wanted`, if there is one.
///
/// The driver does not tell the stack's depth, and only this shows whether the code inside a guard that repeats the
/// current context has set another over the guard's entry, or pushed one above it.
#[cold]
fn count_repeats(context: RawContext, wanted: Option<usize>) -> usize {
    let mut count = 0;
    while pop_if_current(context) {
        count += 1;
    }
    for _ in 0..wanted.unwrap_or(count) {
        restoring(|| context.push());
    }
    count
}

impl Undo for Switch {
    #[inline]
    fn undo(self) {
        let is_back = || restoring(RawContext::current).is_none_or(|current| current == self.previous);
        if process::abandoned() || (self.pushed.is_none() && is_back()) {
            return;
        }
        // Pop our own entry, and any that the code inside pushed and left.
        let mut popped = SmallVec::<[RawContext; 4]>::new();
        while let Some(Some(context)) = restoring(RawContext::pop) {
            if is_back() {
                if let Some((previous, repeats)) = self.previous.zip(self.repeats) {
                    count_repeats(previous, Some(repeats));
                }
                return;
            }
            popped.push(context);
        }
        // The code inside popped our entry itself, so those were the caller's.
        for context in popped.into_iter().rev() {
            restoring(|| context.push());
        }
        if let Some(previous) = self.previous
            && !is_back()
        {
            restoring(|| previous.push());
        }
    }

    fn withdraw(&mut self, later: &mut [&mut Self]) -> bool {
        // The driver's stack must be just as the guards left it.
        let top = later.iter().try_fold(self.pushed, |below, next| (next.previous == below).then_some(next.pushed));
        if process::abandoned() || later.is_empty() || top.is_none() || top != restoring(RawContext::current) {
            return false;
        }
        if let Some(own) = self.pushed {
            // Entries of one context are all alike, so the last of this one's run is the one to go.
            let above: Vec<_> = later.iter().filter_map(|next| next.pushed).skip_while(|&next| next == own).collect();
            if !remove_from_under(own, &above) {
                return false;
            }
        }
        for next in later.iter_mut() {
            next.repeats = None;
        }
        let next = &mut *later[0];
        next.previous = self.previous;
        next.repeats = self.repeats;
        if next.pushed == self.pushed && next.inside.is_none() {
            next.inside = self.inside.take();
        }
        true
    }
}

/// Restores the thread's context when dropped. Guards may be dropped in any order.
#[must_use = "the context is restored as soon as the guard is dropped"]
pub struct ContextGuard(pub(crate) Option<Open<Switch>>);

impl ContextGuard {
    #[inline]
    pub(crate) fn enter(shared: &Arc<Shared>) -> Result<Self> {
        shared.core.check()?;
        Self::open(|| {
            let previous = RawContext::current()?;
            shared.core.raw.push()?;
            let inside = (!shared.core.is_primary()).then(|| shared.clone());
            Ok(Switch { previous, pushed: Some(shared.core.raw), repeats: None, inside })
        })
    }

    #[inline]
    fn open(switch: impl FnOnce() -> Result<Switch>) -> Result<Self> {
        Open::begin(&SWITCHES, switch).map(|open| Self(Some(open)))
    }
}

/// Changes nothing, and undoes any change of context when dropped. It needs no driver, and does not start one.
pub fn preserve_context() -> Result<ContextGuard> {
    if process::abandoned() || driver::load().is_err() {
        return Ok(ContextGuard(None));
    }
    ContextGuard::open(|| {
        let previous = RawContext::current()?;
        let mut switch = Switch { previous, pushed: None, repeats: None, inside: None };
        // A destroyed context may not be pushed again.
        if let Some(context) = previous
            && context.push().is_ok()
        {
            switch.pushed = Some(context);
            switch.repeats = Some(count_repeats(context, None).saturating_sub(1));
        }
        Ok(switch)
    })
}

/// Enters a device's primary context. With no device, or -1, it does nothing and needs no driver.
pub fn device(device: Option<i32>) -> Result<ContextGuard> {
    match device {
        None | Some(-1) => Ok(ContextGuard(None)),
        Some(device) => ContextGuard::enter(&registry::primary(device)?),
    }
}

/// Stays in the current context, whoever set it, or else enters device 0's primary context.
pub fn require_context() -> Result<ContextGuard> {
    driver::init()?;
    // A thread keeps a context that was reset or destroyed as its current one, but cannot work in it.
    match RawContext::current()?.filter(|context| context.id().is_ok()) {
        Some(_) => preserve_context(),
        None => device(Some(0)),
    }
}
