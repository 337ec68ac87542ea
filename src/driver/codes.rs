//! From the driver's result codes to typed errors.

use super::api;
use crate::base::process;
use crate::error::CudaError;
use std::ffi::{CStr, c_char};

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
const FATAL: [i32; 14] = [214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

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
        match (text(api::cuGetErrorName), text(api::cuGetErrorString)) {
            (Some(name), Some(meaning)) => format!("{} returned {name} ({}): {meaning}", self.call, self.code),
            _ => format!("{} returned error {}", self.call, self.code),
        }
    }
}

impl From<Failure> for CudaError {
    #[cold]
    fn from(failure: Failure) -> Self {
        if let Err(error) = process::check() {
            return error;
        }
        let Failure { call, code } = failure;
        let cause = failure.describe();
        match code {
            code::OUT_OF_MEMORY => Self::OutOfMemory(format!("{cause}: drop what you can, and try again")),
            // These say so only in the child of a process in which another library had called cuInit.
            code::NOT_INITIALIZED if matches!(call, "cuInit" | "cuDriverGetVersion") => {
                process::note_fork();
                process::forked_error()
            }
            code::DEINITIALIZED => Self::Closed(format!("{cause}: the process is exiting")),
            code::STUB_LIBRARY => Self::NoDriver(format!(
                "{cause}: this library is the CUDA toolkit's stub. Take its `stubs` folder off LD_LIBRARY_PATH, and \
                 install NVIDIA's driver or set CUSHARE_DRIVER=sim"
            )),
            code::NO_DEVICE => Self::NoDevice(format!("{cause}: {}", super::context::no_device_remedy())),
            code::CONTEXT_IS_DESTROYED => Self::ContextLost(format!("{cause}: open it again and make new objects")),
            900..=908 => Self::Capturing(format!("{cause}: do this outside stream capture")),
            _ if call == "cuInit" => Self::NoDriver(format!("{cause}: check the driver with nvidia-smi")),
            _ => Self::Driver { call, code, message: cause },
        }
    }
}
