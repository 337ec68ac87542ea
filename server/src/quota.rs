//! An amount that all requests share, such as bytes of memory. Nobody waits for it: a request that finds none is refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Debug)]
pub(crate) struct Quota {
    used: Arc<AtomicUsize>,
    pub(crate) limit: usize,
}

/// One request's part of a quota, which goes back when this is dropped.
pub(crate) struct Share {
    quota: Quota,
    amount: usize,
}

impl Quota {
    pub(crate) fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn empty_share(&self) -> Share {
        Share { quota: self.clone(), amount: 0 }
    }
}

impl Share {
    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    /// Returns whether there was room. A share may pass the limit while it is the only one.
    #[must_use]
    pub(crate) fn grow(&mut self, more: usize) -> bool {
        let with_more = |used: usize| (used == self.amount || used + more <= self.quota.limit).then_some(used + more);
        let has_grown = self.quota.used.fetch_update(Relaxed, Relaxed, with_more).is_ok();
        if has_grown {
            self.amount += more;
        }
        has_grown
    }

    /// Replaces an estimate with the true amount, whether or not there is room.
    pub(crate) fn settle(&mut self, amount: usize) {
        if amount > self.amount {
            self.quota.used.fetch_add(amount - self.amount, Relaxed);
        } else {
            self.quota.used.fetch_sub(self.amount - amount, Relaxed);
        }
        self.amount = amount;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.settle(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_fill_the_quota_exactly_and_come_back() {
        let quota = Quota::new(10);
        let (mut first, mut second) = (quota.empty_share(), quota.empty_share());
        assert!(first.grow(6));
        assert!(!second.grow(5));
        assert!(second.grow(4));
        assert!(!first.grow(1));
        first.settle(2);
        assert_eq!(quota.used(), 6);
        drop((first, second));
        assert_eq!(quota.used(), 0);
    }

    #[test]
    fn only_a_lone_share_passes_the_limit() {
        let quota = Quota::new(10);
        let mut lone = quota.empty_share();
        assert!(lone.grow(8) && lone.grow(8));
        assert!(!quota.empty_share().grow(1));
    }
}
