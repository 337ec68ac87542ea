//! Driver calls on devices and contexts. See Note [Handles].

use super::{Failure, api, code, fetch, handles};
pub(crate) use cudarc::driver::sys::CUdevice_attribute as Attribute;
use std::ffi::CStr;

handles!(RawContext);

pub(crate) fn device_count() -> Result<i32, Failure> {
    // SAFETY: the pointer is to a local.
    fetch(0, |count| unsafe { api::cuDeviceGetCount(count) })
}

pub(crate) fn device_name(device: i32) -> Result<String, Failure> {
    // SAFETY: the length is that of the local array.
    let name = fetch([0u8; 256], |name| unsafe { api::cuDeviceGetName(name.cast(), 256, device) })?;
    Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
}

pub(crate) fn device_memory(device: i32) -> Result<usize, Failure> {
    // SAFETY: the pointer is to a local.
    fetch(0, |bytes| unsafe { api::cuDeviceTotalMem_v2(bytes, device) })
}

pub(crate) fn device_attribute(device: i32, attribute: Attribute) -> Result<i32, Failure> {
    // SAFETY: the pointer is to a local.
    fetch(0, |value| unsafe { api::cuDeviceGetAttribute(value, attribute, device) })
}

pub(crate) fn primary_is_active(device: i32) -> Result<bool, Failure> {
    // SAFETY: both pointers are to locals.
    fetch(0, |active| unsafe { api::cuDevicePrimaryCtxGetState(device, &mut 0, active) }).map(|active| active != 0)
}

/// The device of the current context.
pub(crate) fn current_device() -> Result<i32, Failure> {
    // SAFETY: the pointer is to a local.
    fetch(0, |device| unsafe { api::cuCtxGetDevice(device) })
}

/// The highest and the lowest stream priority of the current context, which is the smaller number first.
pub(crate) fn priority_range() -> Result<(i32, i32), Failure> {
    let mut least = 0;
    let mut greatest = 0;
    // SAFETY: both pointers are to locals.
    unsafe { api::cuCtxGetStreamPriorityRange(&mut least, &mut greatest) }.map(|()| (greatest, least))
}

impl RawContext {
    /// # Safety
    /// `address` is a `CUcontext` that outlives every use of the result.
    pub(crate) unsafe fn from_address(address: usize) -> Self {
        Self(address)
    }

    pub(super) fn as_pointer(self) -> cudarc::driver::sys::CUcontext {
        self.pointer()
    }

    pub(crate) fn retain_primary(device: i32) -> Result<Self, Failure> {
        // SAFETY: the pointer is to a local.
        Self::made(|context| unsafe { api::cuDevicePrimaryCtxRetain(context, device) })
    }

    /// # Safety
    /// The caller gives up one retain of its own.
    pub(crate) unsafe fn release_primary(device: i32) -> Result<(), Failure> {
        // SAFETY: the caller's word.
        unsafe { api::cuDevicePrimaryCtxRelease_v2(device) }
    }

    /// Creates a context, and leaves it pushed.
    pub(crate) fn create(device: i32) -> Result<Self, Failure> {
        // SAFETY: the pointer is to a local.
        Self::made(|context| unsafe { api::cuCtxCreate_v2(context, 0, device) })
    }

    /// # Safety
    /// The caller owns the context, and nothing uses it again.
    pub(crate) unsafe fn destroy(self) -> Result<(), Failure> {
        // SAFETY: the caller's word.
        unsafe { api::cuCtxDestroy_v2(self.pointer()) }
    }

    /// The thread's current context. There is none before the driver is initialised.
    #[inline]
    pub(crate) fn current() -> Result<Option<Self>, Failure> {
        // SAFETY: the pointer is to a local.
        match Self::made(|context| unsafe { api::cuCtxGetCurrent(context) }) {
            Ok(Self(0)) | Err(Failure { code: code::NOT_INITIALIZED, .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    #[inline]
    pub(crate) fn push(self) -> Result<(), Failure> {
        // SAFETY: see Note [Handles].
        unsafe { api::cuCtxPushCurrent_v2(self.pointer()) }
    }

    /// Pops the thread's current context, if it has one.
    #[inline]
    pub(crate) fn pop() -> Result<Option<Self>, Failure> {
        // SAFETY: the pointer is to a local.
        match Self::made(|context| unsafe { api::cuCtxPopCurrent_v2(context) }) {
            Err(Failure { code: code::INVALID_CONTEXT | code::NOT_INITIALIZED, .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// The context's identity. Its address is not one: that recurs after a reset.
    #[inline]
    pub(crate) fn id(self) -> Result<u64, Failure> {
        // SAFETY: the pointer is to a local, and a primary context's handle stays valid across a reset.
        fetch(0, |id| unsafe { api::cuCtxGetId(self.pointer(), id) })
    }
}
