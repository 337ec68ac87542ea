//! What a user's buffer holds.

use super::Region;
use crate::base::slot::{Borrowed, Slot};
use crate::error::Result;
use crate::stream::capture;
use std::sync::atomic::Ordering::*;

pub(crate) struct Handle {
    region: Region,
    is_original: bool,
}

impl Handle {
    #[inline]
    pub(super) fn new(region: Region) -> Self {
        let is_original = region.memory.handles.open.fetch_add(1, Relaxed) == 0;
        Self { region, is_original }
    }

    /// The range that a user's buffer stands for, unless that was closed or taken back.
    #[inline]
    pub(crate) fn in_slot(slot: &Slot<Self>) -> Result<Borrowed<'_, Self>> {
        let handle = Self::even_if_taken_back(slot)?;
        handle.check_loan()?;
        Ok(handle)
    }

    #[inline]
    pub(super) fn even_if_taken_back(slot: &Slot<Self>) -> Result<Borrowed<'_, Self>> {
        slot.borrow().inspect_err(|_| capture::note_closed_buffer())
    }
}

impl std::ops::Deref for Handle {
    type Target = Region;

    #[inline]
    fn deref(&self) -> &Region {
        &self.region
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        let counts = &self.region.memory.handles;
        let was_last = counts.open.fetch_sub(1, AcqRel) == 1;
        if was_last || self.is_original {
            counts.releases.fetch_add(1, Release);
        }
    }
}
