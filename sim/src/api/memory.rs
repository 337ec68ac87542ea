//! Allocating and freeing.

use super::{exports, pointers::Ptr};
use crate::codes::*;
use crate::machine::{Handle, Sim, memory::Kind, new_handle, work::Work};
use crate::model::model;

fn allocate(sim: &mut Sim, address: Ptr<u64>, kind: Kind, size: usize) -> Result {
    let context = sim.current()?;
    address.set(sim.allocate(kind, size, context, None)?.address)
}

/// Waits for every stream of the allocation's context, as the driver does.
fn free(sim: &mut Sim, address: u64, kinds: &[Kind]) -> Result {
    if address == 0 {
        return Ok(());
    }
    let region = sim.doom(address, kinds)?;
    sim.stall_for_context(region.context).map(|()| sim.memory.remove(&region))
}

fn require_pools() -> Result {
    if model().has_memory_pools { Ok(()) } else { Err(NOT_SUPPORTED) }
}

fn default_pool(sim: &mut Sim, device: i32) -> Result<Handle> {
    require_pools()?;
    let device = sim.device(device)?;
    let pool = sim.devices[device].default_pool;
    sim.pools.insert(pool, device);
    Ok(pool)
}

fn stream_for_pool(sim: &mut Sim, stream: Handle) -> Result<Handle> {
    require_pools()?;
    let stream = sim.resolve_for_work(stream)?;
    if sim.capture_status(stream)? == 0 {
        Ok(stream)
    } else {
        Err(super::refusal::unsupported("graphs that allocate or free"))
    }
}

fn allocate_on(sim: &mut Sim, address: Ptr<u64>, size: usize, stream: Handle) -> Result {
    let stream = stream_for_pool(sim, stream)?;
    let context = sim.streams[&stream].context;
    let region = sim.allocate(Kind::Pooled, size, context, None)?;
    address.set(region.address).and_then(|()| sim.enqueue(stream, Work::Allocate(region)))
}

fn pool_device(sim: &mut Sim, pool: Handle) -> Result<usize> {
    sim.pools.get(&pool).copied().ok_or_else(|| sim.stale("memory pool", pool))
}

exports!(
    #[Health]
    fn cuMemGetInfo_v2(sim: &mut Sim, free: Ptr<usize>, total: Ptr<usize>) -> Result {
        let device = sim.context(sim.top())?.device;
        let capacity = sim.devices[device].capacity;
        free.set(capacity.saturating_sub(sim.memory.used(device))).and(total.set(capacity))
    }

    #[NoCapture]
    fn cuMemAlloc_v2(sim: &mut Sim, address: Ptr<u64>, size: usize) -> Result {
        allocate(sim, address, Kind::Plain, size)
    }

    #[NoCapture]
    fn cuMemFree_v2(sim: &mut Sim, address: u64) -> Result {
        free(sim, address, &[Kind::Plain, Kind::Pooled])
    }

    #[NoCapture]
    fn cuMemHostAlloc(sim: &mut Sim, address: Ptr<u64>, size: usize, _flags: u32) -> Result {
        allocate(sim, address, Kind::HostAllocated, size)
    }

    #[NoCapture]
    fn cuMemAllocHost_v2(sim: &mut Sim, address: Ptr<u64>, size: usize) -> Result {
        allocate(sim, address, Kind::HostAllocated, size)
    }

    #[NoCapture]
    fn cuMemFreeHost(sim: &mut Sim, address: u64) -> Result {
        free(sim, address, &[Kind::HostAllocated])
    }

    #[NoCapture]
    fn cuMemHostRegister_v2(sim: &mut Sim, host: Ptr<u8>, size: usize, _flags: u32) -> Result {
        let context = sim.current()?;
        if host.address() == 0 || size == 0 {
            return Err(INVALID_VALUE);
        }
        if sim.memory.find(host.address() as u64, size).is_some() {
            return Err(HOST_MEMORY_ALREADY_REGISTERED);
        }
        sim.memory.register(host.address(), size, context);
        Ok(())
    }

    #[NoCapture]
    fn cuMemHostUnregister(sim: &mut Sim, host: u64) -> Result {
        free(sim, host, &[Kind::HostRegistered])
            .map_err(|code| if code == INVALID_VALUE { HOST_MEMORY_NOT_REGISTERED } else { code })
    }

    #[Health]
    fn cuMemHostGetDevicePointer_v2(sim: &mut Sim, address: Ptr<u64>, host: u64, _flags: u32) -> Result {
        sim.memory
            .find(host, 1)
            .filter(|region| region.is_on_host())
            .ok_or(INVALID_VALUE)
            .and_then(|_| address.set(host))
    }

    #[NoCapture]
    fn cuMemPoolCreate(sim: &mut Sim, pool: Ptr<Handle>, properties: Ptr<[i32; 4]>) -> Result {
        // Pinned, with no handle to share, on a device.
        let [1, 0, 1, device] = properties.get()? else {
            return Err(super::refusal::unsupported("a pool of that kind"));
        };
        require_pools()?;
        let device = sim.device(device)?;
        let handle = new_handle();
        pool.set(handle).map(|()| _ = sim.pools.insert(handle, device))
    }

    #[Health]
    fn cuDeviceGetDefaultMemPool(sim: &mut Sim, pool: Ptr<Handle>, device: i32) -> Result {
        pool.set(default_pool(sim, device)?)
    }

    #[Health]
    fn cuDeviceGetMemPool(sim: &mut Sim, pool: Ptr<Handle>, device: i32) -> Result {
        pool.set(default_pool(sim, device)?)
    }

    #[Health]
    fn cuMemPoolGetAttribute(sim: &mut Sim, pool: Handle, attribute: i32, value: Ptr<u64>) -> Result {
        const RELEASE_THRESHOLD: i32 = 4;
        pool_device(sim, pool)?;
        if attribute != RELEASE_THRESHOLD {
            return Err(super::refusal::unsupported(&format!("pool attribute {attribute}")));
        }
        value.set(0)
    }

    #[Health]
    fn cuMemGetAddressRange_v2(sim: &mut Sim, start: Ptr<u64>, size: Ptr<usize>, address: u64) -> Result {
        let region = sim.memory.find(address, 1).ok_or(NOT_FOUND)?;
        // Either may be null.
        _ = start.set(region.address);
        _ = size.set(region.size);
        Ok(())
    }

    // A simulated pool keeps no freed memory, so neither of the next two has anything to change.
    #[Health]
    fn cuMemPoolSetAttribute(sim: &mut Sim, pool: Handle, _attribute: i32, _value: usize) -> Result {
        pool_device(sim, pool).map(drop)
    }

    #[NoCapture]
    fn cuMemPoolTrimTo(sim: &mut Sim, pool: Handle, _keep: usize) -> Result {
        pool_device(sim, pool).map(drop)
    }

    #[NoCapture]
    fn cuMemPoolDestroy(sim: &mut Sim, pool: Handle) -> Result {
        pool_device(sim, pool).map(|_| _ = sim.pools.remove(&pool))
    }

    #[NoCapture]
    fn cuMemAllocAsync(sim: &mut Sim, address: Ptr<u64>, size: usize, stream: Handle) -> Result {
        allocate_on(sim, address, size, stream)
    }

    #[NoCapture]
    fn cuMemAllocFromPoolAsync(sim: &mut Sim, address: Ptr<u64>, size: usize, pool: Handle, stream: Handle) -> Result {
        let device = pool_device(sim, pool)?;
        let resolved = sim.resolve(stream)?;
        if sim.context(sim.streams[&resolved].context)?.device != device {
            return Err(super::refusal::unsupported("a pool on another device than its stream"));
        }
        allocate_on(sim, address, size, resolved)
    }

    #[NoCapture]
    fn cuMemFreeAsync(sim: &mut Sim, address: u64, stream: Handle) -> Result {
        let stream = stream_for_pool(sim, stream)?;
        let region = sim.doom(address, &[Kind::Plain, Kind::Pooled])?;
        sim.enqueue(stream, Work::Free(region))
    }
);
