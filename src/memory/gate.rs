//! The lock on an allocation's history.
//!
//! An operation holds it from finding its dependencies to noting its own use: a writer alone, readers together.

use super::history::{Dependency, History};
use crate::base::wait;
use crate::error::Result;
use crate::stream::Timeline;
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The inner lock is for readers, so a writer takes only the outer one.
#[derive(Default)]
pub(super) struct Gate(RwLock<Mutex<History>>);

pub(super) enum Pass<'a> {
    Sole(RwLockWriteGuard<'a, Mutex<History>>),
    Shared(RwLockReadGuard<'a, Mutex<History>>),
    /// For a caller who waits for the GPU, and so must hold nothing in between.
    Brief(&'a Gate),
}

impl Gate {
    #[inline]
    pub(super) fn pass(&self, write: bool) -> Pass<'_> {
        if write {
            Pass::Sole(self.0.try_write().unwrap_or_else(|| wait::detached(|| self.0.write())))
        } else {
            Pass::Shared(self.share())
        }
    }

    /// Waits until the host may read the memory, or write it. No use that conflicts can start meanwhile.
    pub(super) fn pass_for_host(&self, write: bool) -> Result<Pass<'_>> {
        loop {
            let mut pass = self.pass(write);
            let pending = pass.history(|history| history.dependencies(write, None));
            if pending.iter().all(Dependency::is_moot) {
                return Ok(pass);
            }
            // Another thread may start a use during the wait, so the history is read again after it.
            drop(pass);
            Pass::Brief(self).after(write, None, Timeline::wait_for)?;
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

impl Pass<'_> {
    #[inline]
    pub(super) fn history<T>(&mut self, act: impl FnOnce(&mut History) -> T) -> T {
        match self {
            Self::Sole(history) => act(history.get_mut()),
            Self::Shared(history) => act(&mut history.lock()),
            Self::Brief(gate) => act(&mut gate.share().lock()),
        }
    }

    /// Has `wait` wait for each use that a read, or a write, must follow, bar those on the stream `except`.
    #[inline]
    pub(super) fn after(
        &mut self,
        write: bool,
        except: Option<u64>,
        mut wait: impl FnMut(&Timeline, u64) -> Result<()>,
    ) -> Result<()> {
        let found = |history: &mut History| {
            (!history.is_only(except)).then(|| (history.dependencies(write, except), history.stale_readers()))
        };
        let Some((dependencies, stale)) = self.history(found) else { return Ok(()) };
        for mut reader in stale {
            reader.has_passed();
        }
        for mut dependency in dependencies {
            let was_open = dependency.open;
            dependency.honour(&mut wait)?;
            if was_open {
                self.history(|history| history.close(&dependency));
            }
        }
        Ok(())
    }
}
