//! The one [`Shared`] of each driver context, however that context was reached.

use super::core::{Active, Core, Origin, restoring};
use super::devices::check_device;
use crate::base::{exit, process, report};
use crate::driver::{self, context::RawContext};
use crate::error::{CudaError, Result};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

/// A context, with the state that higher layers keep for it.
pub(crate) struct Shared {
    pub(crate) core: Arc<Core>,
    parts: [OnceCell<Box<dyn Any + Send + Sync>>; 4],
}

/// A higher layer's state for one context, made on first use. It must not hold the [`Shared`] itself.
pub(crate) trait Part: Any + Send + Sync + Sized {
    /// Which of the context's places it takes: 0 streams, 1 device memory, 2 pinned memory, 3 the lanes' kernels.
    const PLACE: usize;

    fn new(core: &Arc<Core>) -> Result<Self>;
}

impl Shared {
    #[inline]
    pub(crate) fn part<T: Part>(&self) -> Result<&T> {
        let place = &self.parts[T::PLACE];
        let make = || T::new(&self.core).map(|part| Box::new(part) as Box<dyn Any + Send + Sync>);
        let part = match place.get() {
            Some(part) => part,
            None => crate::base::wait::detached(|| place.get_or_try_init(make))?,
        };
        Ok(part.downcast_ref().expect("each part has a place of its own"))
    }
}

struct Registry {
    by_id: BTreeMap<u64, Weak<Shared>>,
    /// Primary contexts stay open, as the CUDA runtime's do: reopening takes 300 ms, and closing would take with it
    /// what other libraries made inside our guards.
    primaries: BTreeMap<i32, Arc<Shared>>,
}

/// Never held round a driver call.
static REGISTRY: Mutex<Registry> = Mutex::new(Registry { by_id: BTreeMap::new(), primaries: BTreeMap::new() });

fn find(id: u64) -> Option<Arc<Shared>> {
    REGISTRY.lock().by_id.get(&id)?.upgrade()
}

/// Gives the context's `Shared`, and whether this call made it.
fn register(raw: RawContext, id: u64, device: i32, origin: Origin) -> (Arc<Shared>, bool) {
    let mut registry = REGISTRY.lock();
    if let Some(shared) = registry.by_id.get(&id).and_then(Weak::upgrade) {
        return (shared, false);
    }
    let shared = Arc::new(Shared { core: Arc::new(Core::new(raw, id, device, origin)), parts: Default::default() });
    registry.by_id.retain(|_, shared| shared.strong_count() > 0);
    registry.by_id.insert(id, Arc::downgrade(&shared));
    if origin == Origin::Primary {
        let lost = registry.primaries.insert(device, shared.clone());
        // It must not be dropped under the lock.
        drop(registry);
        drop(lost);
    }
    (shared, true)
}

fn release_primary(device: i32) {
    // SAFETY: each caller has just retained it.
    report::clean_up("releasing a primary context", || Ok(unsafe { RawContext::release_primary(device) }?));
}

pub(super) fn primary(device: i32) -> Result<Arc<Shared>> {
    process::check()?;
    let known = REGISTRY.lock().primaries.get(&device).cloned();
    match known.map(|shared| shared.core.check().map(|()| shared)) {
        None | Some(Err(CudaError::ContextLost(_))) => crate::base::wait::detached(|| open_primary(device)),
        Some(result) => result,
    }
}

fn open_primary(device: i32) -> Result<Arc<Shared>> {
    check_device(device)?;
    let raw = RawContext::retain_primary(device)?;
    let id = raw.id().inspect_err(|_| release_primary(device))?;
    let (shared, new) = register(raw, id, device, Origin::Primary);
    if new {
        exit::add_handler();
    } else {
        release_primary(device);
    }
    Ok(shared)
}

pub(super) fn create(device: i32) -> Result<Arc<Shared>> {
    check_device(device)?;
    let raw = RawContext::create(device)?;
    restoring(RawContext::pop);
    let id = raw.id().inspect_err(|_| {
        // SAFETY: it was just created, and nothing else has seen it.
        report::clean_up("destroying a context", || Ok(unsafe { raw.destroy() }?));
    })?;
    Ok(register(raw, id, device, Origin::Created).0)
}

/// Finds out whose context this is: ours already, a device's primary context, or another library's own.
pub(super) fn adopt(raw: RawContext) -> Result<Arc<Shared>> {
    let id = raw.id()?;
    if let Some(shared) = find(id) {
        return Ok(shared);
    }
    let device = Active::new(raw).and_then(|_active| Ok(driver::context::current_device()?))?;
    // Retaining an inactive primary context would create it.
    if driver::context::primary_is_active(device)? {
        if RawContext::retain_primary(device)? == raw {
            let shared = open_primary(device);
            release_primary(device);
            return shared;
        }
        release_primary(device);
    }
    Ok(register(raw, id, device, Origin::Borrowed).0)
}

/// The contexts whose health matters: not a lost primary context that has been opened again.
pub(super) fn in_use() -> Vec<Arc<Shared>> {
    let registry = REGISTRY.lock();
    let mut all: Vec<_> = registry.by_id.values().filter_map(Weak::upgrade).collect();
    let primaries: Vec<_> = registry.primaries.values().cloned().collect();
    drop(registry);
    all.retain(|shared| !shared.core.is_primary());
    all.extend(primaries);
    all
}
