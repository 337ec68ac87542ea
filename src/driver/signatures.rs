//! What `api` needs to check its signatures against cudarc's, which happens when the tests are compiled.

#![allow(non_snake_case, dead_code)]

use cudarc::driver::sys::{CUgraphNodeType, CUresult, CUstreamCaptureMode, CUstreamCaptureStatus};

/// One of our argument types, which may stand for cudarc's type `T`.
pub(super) trait StandsFor<T> {}

impl<T> StandsFor<T> for T {}

// An enum that the driver writes is an integer here, since a newer driver can give a value that the enum lacks.
impl StandsFor<CUresult> for i32 {}
impl StandsFor<*mut CUgraphNodeType> for *mut u32 {}
impl StandsFor<*mut CUstreamCaptureMode> for *mut u32 {}
impl StandsFor<*mut CUstreamCaptureStatus> for *mut u32 {}

pub(super) fn as_in_cudarc<T>(_: impl StandsFor<T>) -> T {
    unreachable!("the checks are compiled, and never run")
}

/// CUDA 13's header has dropped two functions that its driver keeps. Their successors stand in.
pub(super) mod cudarc_functions {
    pub(in crate::driver) use cudarc::driver::sys::cuEventElapsedTime_v2 as cuEventElapsedTime;
    pub(in crate::driver) use cudarc::driver::sys::*;

    pub(in crate::driver) unsafe fn cuCtxCreate_v2(context: *mut CUcontext, flags: u32, device: CUdevice) -> CUresult {
        // SAFETY: it is never called.
        unsafe { cuCtxCreate_v4(context, std::ptr::null_mut(), flags, device) }
    }
}
