//! The lock on an allocation's history.
//!
//! An operation holds it from finding its dependencies to noting its own use: a writer alone, readers together.

use super::history::{Dependency, History};
use crate::base::access::Access;
use crate::base::wait;
use crate::error::Result;
use crate::stream::Timeline;
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The inner lock is for readers, so a writer takes only the outer one.
#[derive(Default)]
pub(super) struct HistoryLock(RwLock<Mutex<History>>);

pub(super) enum HistoryGuard<'a> {
    Exclusive(RwLockWriteGuard<'a, Mutex<History>>),
    Shared(RwLockReadGuard<'a, Mutex<History>>),
    /// For a caller who waits for the GPU, and so must hold nothing in between.
    Unheld(&'a HistoryLock),
}

impl HistoryLock {
    #[inline]
    pub(super) fn lock(&self, access: Access) -> HistoryGuard<'_> {
        if access == Access::Write {
            HistoryGuard::Exclusive(self.0.try_write().unwrap_or_else(|| wait::detached(|| self.0.write())))
        } else {
            HistoryGuard::Shared(self.share())
        }
    }

    /// Waits until the host may read the memory, or write it. No use that conflicts can start meanwhile.
    pub(super) fn lock_for_host(&self, access: Access) -> Result<HistoryGuard<'_>> {
        loop {
            let mut guard = self.lock(access);
            let pending = guard.history(|history| history.dependencies(access, None));
            if pending.iter().all(Dependency::is_moot) {
                return Ok(guard);
            }
            // Another thread may start a use during the wait, so the history is read again after it.
            drop(guard);
            HistoryGuard::Unheld(self).after(access, None, Timeline::wait_for)?;
        }
    }

    #[inline]
    fn share(&self) -> RwLockReadGuard<'_, Mutex<History>> {
        self.0.try_read().unwrap_or_else(|| wait::detached(|| self.0.read()))
    }

    pub(super) fn get_mut(&mut self) -> &mut History {
        self.0.get_mut().get_mut()
    }
}

impl HistoryGuard<'_> {
    #[inline]
    pub(super) fn history<T>(&mut self, act: impl FnOnce(&mut History) -> T) -> T {
        match self {
            Self::Exclusive(history) => act(history.get_mut()),
            Self::Shared(history) => act(&mut history.lock()),
            Self::Unheld(lock) => act(&mut lock.share().lock()),
        }
    }

    /// Has `wait` wait for each use that a read, or a write, must follow, bar those on the stream `except`.
    #[inline]
    pub(super) fn after(
        &mut self,
        access: Access,
        except: Option<u64>,
        mut wait: impl FnMut(&Timeline, u64) -> Result<()>,
    ) -> Result<()> {
        let found = |history: &mut History| {
            if history.is_only(except) {
                return None;
            }
            Some((history.dependencies(access, except), history.stale_readers()))
        };
        let Some((dependencies, stale)) = self.history(found) else { return Ok(()) };
        for mut reader in stale {
            reader.has_passed();
        }
        for mut dependency in dependencies {
            let was_open = dependency.open;
            dependency.wait_on(&mut wait)?;
            if was_open {
                self.history(|history| history.close(&dependency));
            }
        }
        Ok(())
    }
}
