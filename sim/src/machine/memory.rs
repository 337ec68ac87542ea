//! Allocations. Device addresses are made up, far apart and never used twice, so a stray access is always caught.

use super::races::History;
use super::{Handle, Machine, new_handle};
use crate::codes::{INVALID_VALUE, OUT_OF_MEMORY, Result};
use std::alloc::{self, Layout};
use std::{collections::BTreeMap, sync::Arc};

/// Above every address of the host's.
pub(crate) const FIRST_ADDRESS: u64 = 1 << 56;
const GAP: u64 = 1 << 20;
/// How much of a new allocation is filled with junk, so that reading it before writing shows.
const JUNK_BYTES: usize = 1 << 20;
const REMEMBERED_FREES: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Plain,
    Pooled,
    Module,
    HostAllocated,
    HostRegistered,
}

pub(crate) struct Region {
    /// Unlike a host address, it never recurs.
    pub(crate) id: Handle,
    pub(crate) address: u64,
    pub(crate) size: usize,
    pub(crate) kind: Kind,
    pub(crate) context: Handle,
    pub(crate) device: usize,
    /// Where its bytes really are.
    pub(crate) storage: usize,
    /// The block to give back to the allocator, which is larger so as to allow for alignment.
    owned: Option<(usize, Layout)>,
}

impl Region {
    pub(crate) fn is_on_host(&self) -> bool {
        matches!(self.kind, Kind::HostAllocated | Kind::HostRegistered)
    }

    #[inline]
    pub(crate) fn offset_of(&self, address: u64, size: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.address) as usize;
        (offset <= self.size && size <= self.size - offset).then_some(offset)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some((block, layout)) = self.owned {
            // SAFETY: `allocate` made this block with this layout.
            unsafe { alloc::dealloc(block as *mut u8, layout) };
        }
    }
}

pub(super) struct Entry {
    region: Arc<Region>,
    pub(super) history: History,
    /// Whether a free has been called, though it may not have run.
    doomed: bool,
}

#[derive(Default)]
pub(crate) struct Memory {
    live: BTreeMap<u64, Entry>,
    /// The sizes of freed device allocations.
    freed: BTreeMap<u64, usize>,
    reserved: u64,
}

impl Memory {
    pub(crate) fn reserve(&mut self, size: usize) -> u64 {
        let address = FIRST_ADDRESS + self.reserved;
        self.reserved += (size as u64).next_multiple_of(GAP) + GAP;
        address
    }

    pub(crate) fn regions(&self) -> impl Iterator<Item = &Arc<Region>> {
        self.live.values().map(|entry| &entry.region)
    }

    pub(super) fn owned_by(&self, context: Handle) -> Vec<Arc<Region>> {
        self.regions().filter(|region| region.context == context).cloned().collect()
    }

    pub(crate) fn used(&self, device: usize) -> usize {
        let counts =
            |region: &&Arc<Region>| region.device == device && matches!(region.kind, Kind::Plain | Kind::Pooled);
        self.regions().filter(counts).map(|region| region.size).sum()
    }

    /// The last allocation that shares a byte with this range.
    pub(crate) fn find(&self, address: u64, size: usize) -> Option<&Arc<Region>> {
        let (_, entry) = self.live.range(..address.saturating_add(size.max(1) as u64)).next_back()?;
        (address < entry.region.address + entry.region.size as u64).then_some(&entry.region)
    }

    pub(super) fn entry(&mut self, region: &Arc<Region>) -> Option<&mut Entry> {
        self.live.get_mut(&region.address).filter(|entry| Arc::ptr_eq(&entry.region, region))
    }

    pub(super) fn was_freed(&self, address: u64) -> bool {
        match self.freed.range(..=address).next_back() {
            Some((start, size)) => address - start < *size as u64,
            None => address >= FIRST_ADDRESS && self.freed.len() == REMEMBERED_FREES,
        }
    }

    fn insert(&mut self, region: Region) -> Arc<Region> {
        let region = Arc::new(region);
        self.live.insert(region.address, Entry { region: region.clone(), history: History::default(), doomed: false });
        region
    }

    pub(crate) fn remove(&mut self, region: &Arc<Region>) {
        if self.entry(region).is_some() {
            self.live.remove(&region.address);
            self.freed.extend((!region.is_on_host()).then_some((region.address, region.size)));
        }
        if self.freed.len() > REMEMBERED_FREES {
            self.freed.pop_first();
        }
    }

    pub(crate) fn register(&mut self, host: usize, size: usize, context: Handle) {
        self.insert(Region {
            id: new_handle(),
            address: host as u64,
            size,
            kind: Kind::HostRegistered,
            context,
            device: 0,
            storage: host,
            owned: None,
        });
    }
}

impl Machine {
    /// `address` is one from [`Memory::reserve`], if the caller needed it early.
    pub(crate) fn allocate(
        &mut self,
        kind: Kind,
        size: usize,
        context: Handle,
        address: Option<u64>,
    ) -> Result<Arc<Region>> {
        let device = self.context(context)?.device;
        if size == 0 {
            return Err(INVALID_VALUE);
        }
        if matches!(kind, Kind::Plain | Kind::Pooled)
            && self.memory.used(device).saturating_add(size) > self.devices[device].capacity
        {
            return Err(OUT_OF_MEMORY);
        }
        // With so small an alignment the allocator leaves the pages untouched.
        let layout = Layout::from_size_align(size.saturating_add(256), 8).or(Err(OUT_OF_MEMORY))?;
        // SAFETY: the size is not 0.
        let block = unsafe { alloc::alloc_zeroed(layout) } as usize;
        if block == 0 {
            return Err(OUT_OF_MEMORY);
        }
        let storage = block.next_multiple_of(256);
        // SAFETY: the block has `size` bytes from `storage` on.
        unsafe { (storage as *mut u8).write_bytes(0xcd, size.min(JUNK_BYTES)) };
        let address = address
            .unwrap_or_else(|| if kind == Kind::HostAllocated { storage as u64 } else { self.memory.reserve(size) });
        Ok(self.memory.insert(Region {
            id: new_handle(),
            address,
            size,
            kind,
            context,
            device,
            storage,
            owned: Some((block, layout)),
        }))
    }

    /// Begins to free the allocation that starts here, which must be of one of these kinds.
    pub(crate) fn doom(&mut self, address: u64, kinds: &[Kind]) -> Result<Arc<Region>> {
        match self.memory.live.get_mut(&address).filter(|entry| !entry.doomed && kinds.contains(&entry.region.kind)) {
            Some(entry) => {
                entry.doomed = true;
                Ok(entry.region.clone())
            }
            None => {
                self.violate(format!(
                    "double free: {address:#x} was already freed, or is not an allocation of this kind"
                ));
                Err(INVALID_VALUE)
            }
        }
    }

    /// Checks that a range lies within one allocation.
    pub(crate) fn check_range(&mut self, address: u64, size: usize) -> Result {
        if self.memory.was_freed(address) && self.memory.find(address, 1).is_none() {
            self.violate(format!("use after free: a copy or a fill was given {address:#x}"));
        }
        self.memory.find(address, 1).and_then(|region| region.offset_of(address, size)).map(drop).ok_or(INVALID_VALUE)
    }
}
