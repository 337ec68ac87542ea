//! The driver's result codes.

/// The codes that the SDK acts on, as integers.
pub(crate) mod code {
    use cudarc::driver::sys::CUresult::*;

    pub(crate) const INVALID_VALUE: i32 = CUDA_ERROR_INVALID_VALUE as i32;
    pub(crate) const OUT_OF_MEMORY: i32 = CUDA_ERROR_OUT_OF_MEMORY as i32;
    pub(crate) const NOT_INITIALIZED: i32 = CUDA_ERROR_NOT_INITIALIZED as i32;
    pub(crate) const DEINITIALIZED: i32 = CUDA_ERROR_DEINITIALIZED as i32;
    pub(crate) const STUB_LIBRARY: i32 = CUDA_ERROR_STUB_LIBRARY as i32;
    pub(crate) const NO_DEVICE: i32 = CUDA_ERROR_NO_DEVICE as i32;
    pub(crate) const INVALID_CONTEXT: i32 = CUDA_ERROR_INVALID_CONTEXT as i32;
    pub(crate) const UNSUPPORTED_PTX_VERSION: i32 = CUDA_ERROR_UNSUPPORTED_PTX_VERSION as i32;
    pub(crate) const NOT_FOUND: i32 = CUDA_ERROR_NOT_FOUND as i32;
    pub(crate) const NOT_READY: i32 = CUDA_ERROR_NOT_READY as i32;
    pub(crate) const CONTEXT_IS_DESTROYED: i32 = CUDA_ERROR_CONTEXT_IS_DESTROYED as i32;
    pub(crate) const CAPTURE_IMPLICIT: i32 = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as i32;
}

/// The codes after which cuda.h says that the process must be restarted: a kernel's faults (700, 702, 710, 714 to
/// 719, 721), failures of memory or of another device (214, 226, 911), and an MPS server's end of its client (810).
pub(super) const FATAL: [i32; 14] = [214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];
