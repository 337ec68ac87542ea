//! Loading ONNX Runtime's CUDA provider, with the NVIDIA libraries that it needs.

use super::c_api::OrtSessionOptions;
use super::library::{Failure, INSTALL, Owned, Runtime, api, call};
use crate::driver::{file_holding, libraries, open_library, symbol};
use crate::error::{Result, bail};
use camino::Utf8Path;
use libloading::Library;
use once_cell::sync::OnceCell;
use std::ffi::{CStr, c_void};

const PROVIDER: &str = "libonnxruntime_providers_cuda.so";
const BRIDGE: &str = "libonnxruntime_providers_shared.so";

pub(super) struct CudaProvider {
    take_last_error: unsafe extern "C" fn() -> i32,
}

fn if_loaded(path: &Utf8Path) -> Option<Library> {
    // SAFETY: with RTLD_NOLOAD, no code is loaded or run.
    unsafe { libloading::os::unix::Library::open(Some(path.as_str()), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
        .ok()
        .map(Library::from)
}

/// The provider serves only the copy of ONNX Runtime that loaded it, and the Python module has a copy of its own.
fn check_not_taken(runtime: &Runtime) -> Result<()> {
    if if_loaded(&runtime.path.with_file_name(PROVIDER)).is_none() {
        return Ok(());
    }
    let Some(bridge) = if_loaded(&runtime.path.with_file_name(BRIDGE)) else { return Ok(()) };
    let Ok(get_host) = symbol::<unsafe extern "C" fn() -> *const c_void>(&bridge, "Provider_GetHost") else {
        return Ok(());
    };
    // SAFETY: that is its type, and it only returns a pointer.
    if let Some(owner) = file_holding(unsafe { get_host() })
        && owner != runtime.path
    {
        bail!(
            InvalidArgument,
            "ONNX Runtime's CUDA provider serves one copy of ONNX Runtime in a process, and {owner} has loaded it: \
             make no CUDA session of your own in a process that uses from_onnx"
        );
    }
    Ok(())
}

/// # Safety
/// The options are live, and the settings' values are what the provider takes them for.
pub(super) unsafe fn append(options: *mut OrtSessionOptions, settings: &[(&CStr, &CStr)]) -> Result<(), Failure> {
    let (keys, values): (Vec<_>, Vec<_>) = settings.iter().map(|(key, value)| (key.as_ptr(), value.as_ptr())).unzip();
    // SAFETY: the caller's word. Both lists hold that many C strings, and the calls copy what they keep.
    unsafe {
        let cuda = Owned::new(api().ReleaseCUDAProviderOptions, |out| call!(CreateCUDAProviderOptions(out)))?;
        call!(UpdateCUDAProviderOptions(cuda.raw(), keys.as_ptr(), values.as_ptr(), keys.len()))?;
        call!(SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda.raw()))
    }
}

impl CudaProvider {
    /// Loads it once. A failure is not remembered. It may change the thread's context.
    pub(super) fn get(runtime: &Runtime) -> Result<&'static Self> {
        static LOADED: OnceCell<CudaProvider> = OnceCell::new();
        LOADED.get_or_try_init(|| Self::load(runtime))
    }

    fn load(runtime: &Runtime) -> Result<Self> {
        let path = runtime.path.with_file_name(PROVIDER);
        if !path.exists() {
            bail!(NotFound, "{} is a build of ONNX Runtime with no CUDA provider: {INSTALL}", runtime.path);
        }
        check_not_taken(runtime)?;
        for library in libraries::onnxruntime::nvidia_libraries(&runtime.path) {
            // If the provider needs one that fails, it says so itself.
            std::mem::forget(open_library(library.as_str()));
        }
        // SAFETY: the options are new, and there are no settings.
        let started = unsafe {
            let options = Owned::new(api().ReleaseSessionOptions, |out| call!(CreateSessionOptions(out)))?;
            append(options.raw(), &[])
        };
        if let Err(failure) = started {
            bail!(
                NotFound,
                "ONNX Runtime's CUDA provider did not start ({failure}): run `pip install \
                 \"onnxruntime-gpu[cuda,cudnn]\"`, or put the CUDA toolkit's libraries on LD_LIBRARY_PATH"
            );
        }
        // This finds the function in the CUDA runtime that the provider is linked to.
        match if_loaded(&path).and_then(|provider| symbol(&provider, "cudaGetLastError").ok()) {
            Some(take_last_error) => Ok(Self { take_last_error }),
            None => bail!(NotFound, "{path} is not linked to a shared CUDA runtime: {INSTALL}"),
        }
    }

    /// The CUDA runtime keeps a thread's last error, as from a failed capture, and the next run would fail with it.
    pub(super) fn clear_last_error(&self) {
        // SAFETY: that is its type in cuda_runtime_api.h, and ONNX Runtime keeps the library loaded until exit.
        unsafe { (self.take_last_error)() };
    }
}
