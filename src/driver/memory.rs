//! Driver calls on memory. See Note [Handles].

use super::context::RawContext;
use super::stream::RawStream;
use super::{Failure, api, fetch, handles};
use cudarc::driver::sys::{self, CUmemPool_attribute, CUmemPoolProps};

handles!(RawPool);

/// The free and the total bytes of the current context's device.
pub(crate) fn device_usage() -> Result<(usize, usize), Failure> {
    let mut free = 0;
    let mut total = 0;
    // SAFETY: both pointers are to locals.
    unsafe { api::cuMemGetInfo_v2(&mut free, &mut total) }.map(|()| (free, total))
}

/// The allocation that an address points into.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Pointee {
    /// No other allocation in the process ever has the same, even at the same address.
    pub(crate) id: u64,
    pub(crate) is_on_host: bool,
}

/// There is none unless the driver has allocated or pinned the memory. Any number may be asked about.
pub(crate) fn pointee(address: usize) -> Result<Option<Pointee>, Failure> {
    use sys::CUpointer_attribute::{CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_MEMORY_TYPE};
    let mut attributes = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_BUFFER_ID];
    let mut memory_type = 0u32;
    let mut id = 0u64;
    let mut values = [(&raw mut memory_type).cast(), (&raw mut id).cast()];
    // SAFETY: the driver only looks the address up, and each local has the type of its attribute.
    unsafe { api::cuPointerGetAttributes(2, attributes.as_mut_ptr(), values.as_mut_ptr(), address as u64) }?;
    let is_on_host = memory_type == sys::CUmemorytype::CU_MEMORYTYPE_HOST as u32;
    Ok((memory_type != 0).then_some(Pointee { id, is_on_host }))
}

impl RawPool {
    pub(crate) fn create(device: i32) -> Result<Self, Failure> {
        // cudarc's fields differ between CUDA versions, so this is written as the words that they all begin with.
        let mut properties = [0u64; size_of::<CUmemPoolProps>() / 8];
        bytemuck::cast_slice_mut(&mut properties)[..4].copy_from_slice(&[
            sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED as i32,
            0, // No handle to share with other processes.
            sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32,
            device,
        ]);
        // SAFETY: both pointers are to locals of the right size and alignment.
        Self::made(|pool| unsafe { api::cuMemPoolCreate(pool, properties.as_ptr().cast()) })
    }

    /// Stops the pool from giving memory back to the driver at every synchronisation.
    pub(crate) fn keep_memory(self) -> Result<(), Failure> {
        let attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        let mut threshold = u64::MAX;
        // SAFETY: this attribute's value is a 64-bit integer.
        unsafe { api::cuMemPoolSetAttribute(self.pointer(), attribute, (&raw mut threshold).cast()) }
    }

    pub(crate) fn allocate(self, nbytes: usize, stream: RawStream) -> Result<usize, Failure> {
        // SAFETY: the pointer is to a local.
        fetch(0, |address| unsafe {
            api::cuMemAllocFromPoolAsync(address, nbytes, self.pointer(), stream.as_pointer())
        })
        .map(|address| address as usize)
    }

    pub(crate) fn trim(self) -> Result<(), Failure> {
        // SAFETY: see Note [Handles].
        unsafe { api::cuMemPoolTrimTo(self.pointer(), 0) }
    }

    /// # Safety
    /// The caller owns the pool, and nothing uses it again.
    pub(crate) unsafe fn destroy(self) -> Result<(), Failure> {
        // SAFETY: the caller's word.
        unsafe { api::cuMemPoolDestroy(self.pointer()) }
    }
}

/// Frees pool memory in stream order or, with no stream, after waiting for the whole device.
///
/// # Safety
/// The caller owns the allocation, and nothing uses it again.
pub(crate) unsafe fn free(address: usize, stream: Option<RawStream>) -> Result<(), Failure> {
    // SAFETY: the caller's word.
    unsafe {
        match stream {
            Some(stream) => api::cuMemFreeAsync(address as u64, stream.as_pointer()),
            None => api::cuMemFree_v2(address as u64),
        }
    }
}

/// Pins host memory for every context, and maps it for the device.
///
/// # Safety
/// The range stays mapped until it is unpinned or the current context is gone.
pub(crate) unsafe fn pin(host: usize, nbytes: usize) -> Result<(), Failure> {
    let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
    // SAFETY: the caller's word.
    unsafe { api::cuMemHostRegister_v2(host as _, nbytes, flags) }
}

/// Waits for every stream, and unpins.
///
/// # Safety
/// The caller pinned this range, and nothing enqueues work on it again.
pub(crate) unsafe fn unpin(host: usize) -> Result<(), Failure> {
    // SAFETY: the caller's word.
    unsafe { api::cuMemHostUnregister(host as _) }
}

/// Where kernels find pinned memory.
pub(crate) fn device_address(host: usize) -> Result<usize, Failure> {
    // SAFETY: the driver only looks `host` up, and writes to a local.
    fetch(0, |address| unsafe { api::cuMemHostGetDevicePointer_v2(address, host as _, 0) }).map(|found| found as usize)
}

/// Which way a copy goes.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    ToDevice,
    ToHost,
    OnDevice,
    Peer { to: RawContext, from: RawContext },
}

/// # Safety
/// Both ranges are memory of the kinds that `route` says, and stay valid until the stream has passed the copy.
pub(crate) unsafe fn copy(route: Route, to: usize, from: usize, nbytes: usize, on: RawStream) -> Result<(), Failure> {
    let target = to as u64;
    let source = from as u64;
    let stream = on.as_pointer();
    // SAFETY: the caller's word.
    unsafe {
        match route {
            Route::ToDevice => api::cuMemcpyHtoDAsync_v2(target, source as _, nbytes, stream),
            Route::ToHost => api::cuMemcpyDtoHAsync_v2(target as _, source, nbytes, stream),
            Route::OnDevice => api::cuMemcpyDtoDAsync_v2(target, source, nbytes, stream),
            Route::Peer { to, from } => {
                api::cuMemcpyPeerAsync(target, to.as_pointer(), source, from.as_pointer(), nbytes, stream)
            }
        }
    }
}

/// Fills with a pattern of 1, 2 or 4 bytes.
///
/// # Safety
/// The range is device memory that stays valid until the stream has passed the fill.
pub(crate) unsafe fn fill(address: usize, nbytes: usize, pattern: &[u8], on: RawStream) -> Result<(), Failure> {
    let target = address as u64;
    let stream = on.as_pointer();
    // SAFETY: the caller's word.
    unsafe {
        match *pattern {
            [a] => api::cuMemsetD8Async(target, a, nbytes, stream),
            [a, b] => api::cuMemsetD16Async(target, u16::from_ne_bytes([a, b]), nbytes / 2, stream),
            [a, b, c, d] => api::cuMemsetD32Async(target, u32::from_ne_bytes([a, b, c, d]), nbytes / 4, stream),
            _ => Err(Failure { call: "cuMemsetAsync", code: super::code::INVALID_VALUE }),
        }
    }
}
