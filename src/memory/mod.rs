//! Device and pinned buffers: ordering their use between streams, and reclaiming them.

mod allocation;
mod buffer;
mod device_pool;
mod handle;
mod handle_counts;
mod history;
mod history_lock;
pub(crate) mod ordering;
mod pinned;
mod pinned_pool;
mod region;
mod scratch;
pub(crate) mod transfer;
pub(crate) mod turns;

pub(crate) use allocation::Allocation;
pub use buffer::Buffer;
pub(crate) use device_pool::require_memory_pools;
pub(crate) use handle::Handle;
pub use pinned::PinnedBuffer;
pub(crate) use region::{Region, require_size};
pub(crate) use scratch::Scratch;

use crate::context::{Context, reclaim};
use crate::error::Result;

impl Context {
    /// Caps the device memory that the SDK holds in this context, or lifts the cap.
    pub fn set_memory_limit(&self, nbytes: Option<usize>) -> Result<()> {
        self.shared.get()?.part::<device_pool::DevicePool>()?.set_limit(nbytes);
        Ok(())
    }

    /// Gives unused pooled memory back to the driver. It waits for every stream, so call it when idle.
    pub fn trim(&self) -> Result<()> {
        let context = self.shared.get()?;
        context.core.check()?;
        reclaim::drain()?;
        context.part::<device_pool::DevicePool>()?.trim()?;
        context.part::<pinned_pool::PinnedPool>()?.trim();
        reclaim::drain()
    }
}
