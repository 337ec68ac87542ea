//! The table of driver functions, under the driver's own names.
//!
//! Note [Captures on other threads]: while any thread captures in global mode, which is PyTorch's default, an
//! allocation, a free, a query or a wait on another thread spoils that capture, unless that thread is in relaxed
//! mode. So the calls marked `Relaxed` switch to it and back, for about 20 ns.

#![allow(non_snake_case, clippy::too_many_arguments)]

use super::codes::{FATAL, code};
use super::{DRIVER, symbol};
use crate::base::report;
use crate::base::{exit::InDriver, process};
use cudarc::driver::sys::*;
use libloading::Library;
use std::ffi::{CStr, c_char, c_void};

/// A failed driver call. It is cheap to make and to match on; the message is written on conversion.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) call: &'static str,
    pub(crate) code: i32,
}

impl Failure {
    #[inline]
    pub(super) fn check(call: &'static str, code: i32) -> Result<(), Self> {
        if code == 0 { Ok(()) } else { Err(Self { call, code }.noted()) }
    }

    #[cold]
    fn noted(self) -> Self {
        if FATAL.contains(&self.code) {
            process::record_fault(format!("a fault on the GPU was first seen when {}", self.describe()));
        }
        self
    }

    pub(crate) fn describe(self) -> String {
        let text = |get: unsafe fn(i32, *mut *const c_char) -> Result<(), Failure>| {
            // SAFETY: the driver writes a pointer to a static string, or fails.
            let text = super::fetch(std::ptr::null(), |text| unsafe { get(self.code, text) }).ok()?;
            // SAFETY: as above.
            (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy())
        };
        match (text(cuGetErrorName), text(cuGetErrorString)) {
            (Some(name), Some(meaning)) => format!("{} returned {name} ({}): {meaning}", self.call, self.code),
            _ => format!("{} returned error {}", self.call, self.code),
        }
    }
}

#[derive(PartialEq)]
enum Kind {
    /// Reads or changes only the thread's own state, so exit need not wait for it.
    Local,
    Plain,
    /// See Note [Captures on other threads].
    Relaxed,
}

#[inline(always)]
fn invoke(call: &'static str, kind: Kind, function: impl FnOnce(&Api) -> i32) -> Result<(), Failure> {
    let _inside = (kind != Kind::Local).then(InDriver::enter);
    let Some(driver) = DRIVER.get().filter(|_| !process::abandoned()) else {
        return Err(Failure { call, code: code::DEINITIALIZED });
    };
    // SAFETY: the pointer is to a local, and the driver writes only modes that it was given or starts with.
    let exchange = |mode: &mut u32| unsafe { (driver.api.cuThreadExchangeStreamCaptureMode)(mode) };
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
    if kind == Kind::Relaxed {
        Failure::check(call, exchange(&mut mode))?;
    }
    let code = function(&driver.api);
    if kind == Kind::Relaxed {
        let restore = || Ok(Failure::check("cuThreadExchangeStreamCaptureMode", exchange(&mut mode))?);
        report::clean_up("restoring the thread's capture mode", restore);
    }
    Failure::check(call, code)
}

macro_rules! api {
    ($($kind:ident $name:ident($($argument:ident: $type:ty),*);)*) => {
        pub(super) struct Api {
            cuThreadExchangeStreamCaptureMode: unsafe extern "C" fn(*mut u32) -> i32,
            $($name: unsafe extern "C" fn($($type),*) -> i32,)*
        }

        impl Api {
            /// Fails with the name of the first missing function.
            pub(super) fn load(library: &Library) -> Result<Self, String> {
                Ok(Self {
                    cuThreadExchangeStreamCaptureMode: symbol(library, "cuThreadExchangeStreamCaptureMode")?,
                    $($name: symbol(library, stringify!($name))?,)*
                })
            }
        }

        $(
            #[inline]
            pub(super) unsafe fn $name($($argument: $type),*) -> Result<(), Failure> {
                // SAFETY: the type is the one in cuda.h, and the caller keeps the function's contract.
                invoke(stringify!($name), Kind::$kind, |api| unsafe { (api.$name)($($argument),*) })
            }
        )*

        /// These compile only if each function has the signature that cudarc takes from cuda.h.
        #[cfg(all(test, feature = "cuda-13000"))]
        #[expect(dead_code)]
        mod signature_checks {
            use super::super::signatures::{as_in_cudarc, cudarc_functions};
            use super::*;

            unsafe fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) -> CUresult {
                // SAFETY: it is never called.
                unsafe { cudarc_functions::cuThreadExchangeStreamCaptureMode(as_in_cudarc(mode)) }
            }

            $(
                unsafe fn $name($($argument: $type),*) -> CUresult {
                    // SAFETY: it is never called.
                    unsafe { cudarc_functions::$name($(as_in_cudarc($argument)),*) }
                }
            )*
        }
    };
}

api! {
    Plain cuInit(flags: u32);
    Local cuGetErrorName(code: i32, text: *mut *const c_char);
    Local cuGetErrorString(code: i32, text: *mut *const c_char);

    Plain cuDeviceGetCount(count: *mut i32);
    Plain cuDeviceGetName(name: *mut c_char, length: i32, device: CUdevice);
    Plain cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    Plain cuDeviceGetAttribute(value: *mut i32, attribute: CUdevice_attribute, device: CUdevice);
    Relaxed cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    Relaxed cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    Plain cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut u32, active: *mut i32);

    Relaxed cuCtxCreate_v2(context: *mut CUcontext, flags: u32, device: CUdevice);
    Relaxed cuCtxDestroy_v2(context: CUcontext);
    Local cuCtxGetCurrent(context: *mut CUcontext);
    Local cuCtxPushCurrent_v2(context: CUcontext);
    Local cuCtxPopCurrent_v2(context: *mut CUcontext);
    Local cuCtxGetId(context: CUcontext, id: *mut u64);
    Plain cuCtxGetDevice(device: *mut CUdevice);
    Plain cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32);

    Relaxed cuStreamCreateWithPriority(stream: *mut CUstream, flags: u32, priority: i32);
    Relaxed cuStreamDestroy_v2(stream: CUstream);
    Plain cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    Plain cuStreamGetPriority(stream: CUstream, priority: *mut i32);
    Relaxed cuStreamQuery(stream: CUstream);
    Relaxed cuStreamSynchronize(stream: CUstream);
    Plain cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
    Plain cuStreamIsCapturing(stream: CUstream, status: *mut u32);
    Plain cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    Plain cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);

    Relaxed cuEventCreate(event: *mut CUevent, flags: u32);
    Relaxed cuEventDestroy_v2(event: CUevent);
    Plain cuEventRecord(event: CUevent, stream: CUstream);
    Relaxed cuEventQuery(event: CUevent);
    Relaxed cuEventSynchronize(event: CUevent);
    Relaxed cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    Plain cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize);
    Plain cuGraphNodeGetType(node: CUgraphNode, kind: *mut u32);
    Plain cuGraphKernelNodeGetParams_v2(node: CUgraphNode, parameters: *mut CUDA_KERNEL_NODE_PARAMS);
    Plain cuGraphMemcpyNodeGetParams(node: CUgraphNode, parameters: *mut CUDA_MEMCPY3D);
    Plain cuGraphMemsetNodeGetParams(node: CUgraphNode, parameters: *mut CUDA_MEMSET_NODE_PARAMS);
    Relaxed cuGraphDestroy(graph: CUgraph);
    Relaxed cuGraphInstantiateWithFlags(exec: *mut CUgraphExec, graph: CUgraph, flags: u64);
    Relaxed cuGraphUpload(exec: CUgraphExec, stream: CUstream);
    Plain cuGraphLaunch(exec: CUgraphExec, stream: CUstream);
    Relaxed cuGraphExecDestroy(exec: CUgraphExec);

    Plain cuPointerGetAttributes(
        count: u32, attributes: *mut CUpointer_attribute, values: *mut *mut c_void, address: CUdeviceptr
    );
    Relaxed cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    Relaxed cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    Relaxed cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    Relaxed cuMemPoolTrimTo(pool: CUmemoryPool, keep: usize);
    Relaxed cuMemPoolDestroy(pool: CUmemoryPool);
    Relaxed cuMemAllocFromPoolAsync(address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream);
    Relaxed cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    Relaxed cuMemFree_v2(address: CUdeviceptr);
    Relaxed cuMemHostRegister_v2(host: *mut c_void, bytes: usize, flags: u32);
    Relaxed cuMemHostUnregister(host: *mut c_void);
    Relaxed cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, host: *mut c_void, flags: u32);
    Plain cuMemcpyHtoDAsync_v2(target: CUdeviceptr, source: *const c_void, bytes: usize, stream: CUstream);
    Plain cuMemcpyDtoHAsync_v2(target: *mut c_void, source: CUdeviceptr, bytes: usize, stream: CUstream);
    Plain cuMemcpyDtoDAsync_v2(target: CUdeviceptr, source: CUdeviceptr, bytes: usize, stream: CUstream);
    Plain cuMemcpyPeerAsync(
        target: CUdeviceptr, to: CUcontext, source: CUdeviceptr, from: CUcontext, bytes: usize, stream: CUstream
    );
    Plain cuMemsetD8Async(target: CUdeviceptr, value: u8, count: usize, stream: CUstream);
    Plain cuMemsetD16Async(target: CUdeviceptr, value: u16, count: usize, stream: CUstream);
    Plain cuMemsetD32Async(target: CUdeviceptr, value: u32, count: usize, stream: CUstream);

    Relaxed cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: u32, options: *mut CUjit_option, values: *mut *mut c_void
    );
    Relaxed cuModuleUnload(module: CUmodule);
    Relaxed cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    Relaxed cuModuleGetFunctionCount(count: *mut u32, module: CUmodule);
    Relaxed cuModuleEnumerateFunctions(functions: *mut CUfunction, count: u32, module: CUmodule);
    Relaxed cuModuleGetGlobal_v2(address: *mut CUdeviceptr, bytes: *mut usize, module: CUmodule, name: *const c_char);
    Relaxed cuFuncGetName(name: *mut *const c_char, function: CUfunction);
    Relaxed cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut i32, function: CUfunction, threads: i32, shared_bytes: usize
    );
    Relaxed cuFuncGetParamInfo(function: CUfunction, index: usize, offset: *mut usize, size: *mut usize);
    Relaxed cuKernelGetParamInfo(kernel: CUkernel, index: usize, offset: *mut usize, size: *mut usize);
    Relaxed cuFuncGetAttribute(value: *mut i32, attribute: CUfunction_attribute, function: CUfunction);
    Relaxed cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: i32);
    Plain cuLaunchKernel(
        function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
    Plain cuLaunchKernelEx(
        config: *const CUlaunchConfig, function: CUfunction, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
    Plain cuTensorMapEncodeTiled(
        map: *mut CUtensorMap, element: CUtensorMapDataType, rank: u32, address: *mut c_void, sizes: *const u64,
        strides: *const u64, box_sizes: *const u32, element_strides: *const u32, interleave: CUtensorMapInterleave,
        swizzle: CUtensorMapSwizzle, promotion: CUtensorMapL2promotion, fill: CUtensorMapFloatOOBfill
    );
    Plain cuLaunchCooperativeKernel(
        function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: CUstream, parameters: *mut *mut c_void
    );
}
