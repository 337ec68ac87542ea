//! Devices, contexts, guards and health.
//!
//! A [`Context`] is a handle on a [`Shared`], of which there is one for each driver context, and to which the
//! higher layers attach their per-context state. Driver objects hold only the [`Core`] beneath it, so that a created
//! context is destroyed after the last of them.

mod core;
mod devices;
mod guard;
mod health;
pub(crate) mod reclaim;
mod registry;

pub(crate) use self::core::{Active, Core};
pub(crate) use devices::describe_device;
pub use devices::{DeviceInfo, devices};
#[cfg(feature = "ffi")]
pub(crate) use guard::Switch;
pub use guard::{ContextGuard, device, preserve_context, require_context};
pub use health::{Health, HealthReport, health};
pub use reclaim::{drain, stats};
pub(crate) use registry::{Part, Shared};

use crate::base::slot::Slot;
use crate::driver::{self, context::RawContext};
use crate::error::{Result, bail};
use std::{fmt, hash::Hash, sync::Arc};

/// A CUDA context, usable from any thread. Every call leaves the thread's current context as it found it.
pub struct Context {
    pub(crate) shared: Slot<Arc<Shared>>,
    name: self::core::Name,
}

impl Context {
    pub(crate) fn of(shared: Arc<Shared>) -> Self {
        Self { name: shared.core.name, shared: Slot::new("context", shared) }
    }

    /// A device's primary context, the one that PyTorch, CuPy and TensorRT use. It stays open until exit.
    pub fn primary(device: i32) -> Result<Self> {
        registry::primary(device).map(Self::of)
    }

    /// A new context, which is destroyed once it and all its objects are dropped.
    pub fn create(device: i32) -> Result<Self> {
        registry::create(device).map(Self::of)
    }

    /// Another library's context.
    ///
    /// # Safety
    /// `handle` is a `CUcontext`, and its owner does not destroy it until every object made in it has been dropped
    /// and [`drain`] has returned.
    pub unsafe fn from_raw(handle: usize) -> Result<Self> {
        // The driver follows the pointer, so refuse what is plainly a device number or a mistake.
        if handle < 4096 || !handle.is_multiple_of(8) {
            bail!(InvalidArgument, "{handle:#x} is not a CUcontext: for a device number, use Context.primary");
        }
        driver::init()?;
        // SAFETY: the caller's word.
        registry::adopt(unsafe { RawContext::from_address(handle) }).map(Self::of)
    }

    /// The raw `CUcontext`.
    pub fn handle(&self) -> Result<usize> {
        let shared = self.shared.get()?;
        shared.core.check().map(|()| shared.core.raw.address())
    }

    /// The number of its device.
    pub fn device(&self) -> i32 {
        self.name.device
    }

    /// Makes it current on this thread, for other CUDA libraries, until the guard is dropped.
    pub fn enter(&self) -> Result<ContextGuard> {
        ContextGuard::enter(&*self.shared.borrow()?)
    }

    /// The state of this context.
    pub fn health(&self) -> Result<HealthReport> {
        match self.shared.get() {
            Err(closed @ crate::CudaError::Closed(_)) => Err(closed),
            shared => Ok(HealthReport::of(shared.and_then(|shared| shared.core.probe()))),
        }
    }

    /// Lets go of the context. Its objects keep it alive.
    pub fn close(&self) {
        self.shared.close();
    }
}

/// The context that is current on this thread, whoever set it, if there is one.
///
/// Another library's non-primary context is borrowed, so that library must keep it for as long as it is used.
pub fn current_context() -> Result<Option<Arc<Context>>> {
    driver::init()?;
    let Some(raw) = RawContext::current()? else { return Ok(None) };
    Ok(Some(Arc::new(Context::of(registry::adopt(raw)?))))
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Context({}{})", self.name, self.shared.state())
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.name.id == other.name.id
    }
}

impl Eq for Context {}

impl Hash for Context {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.id.hash(state);
    }
}
