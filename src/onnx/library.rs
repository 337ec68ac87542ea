//! Starting ONNX Runtime's C library, and the rules for every call into it.

use super::c_api::{
    Functions, ORT_API_VERSION, OrtApiBase, OrtEnv, OrtErrorCode, OrtLoggingLevel, OrtStatus, OrtStatusPtr,
};
use crate::base::exit::InLibrary;
use crate::driver::{file_holding, libraries, open_library, symbol};
use crate::error::{CudaError, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use once_cell::sync::OnceCell;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

pub(super) const INSTALL: &str = "run `pip install onnxruntime-gpu` (`onnxruntime` will do for the simulator), and \
                                  outside Python set CUSHARE_ONNXRUNTIME to that package's `capi` folder";

static RUNTIME: OnceCell<Runtime> = OnceCell::new();

/// It is never unloaded, and its environment is never released.
pub(super) struct Runtime {
    pub(super) path: Utf8PathBuf,
    pub(super) version: String,
    pub(super) api: Functions,
    pub(super) environment: *mut OrtEnv,
}

// SAFETY: ONNX Runtime's environment may be used from any thread.
unsafe impl Send for Runtime {}
// SAFETY: as above.
unsafe impl Sync for Runtime {}

/// The official builds report to Microsoft, and the API's own switch comes too late for their first event.
fn switch_telemetry_off() {
    const VARIABLE: &str = "ORT_DISABLE_TELEMETRY";
    if std::env::var_os(VARIABLE).is_none() {
        // SAFETY: Rust's own readers take a lock. C code that reads the environment at this instant does not, which
        // nothing here can prevent. So it is done once at most, and not at all if the user has set the variable.
        unsafe { std::env::set_var(VARIABLE, "1") };
    }
}

impl Runtime {
    /// Loads it once. A failure is not remembered.
    pub(super) fn get() -> Result<&'static Self> {
        let _inside = InLibrary::enter()?;
        RUNTIME.get_or_try_init(|| {
            switch_telemetry_off();
            let mut failures = Vec::new();
            for path in libraries::onnxruntime::candidates() {
                match Self::open(&path) {
                    Ok(runtime) => return Ok(runtime),
                    Err(failure) => failures.push(failure),
                }
            }
            let tried = failures.join("; ");
            bail!(NotFound, "an ONNX file needs ONNX Runtime 1.{ORT_API_VERSION} or later ({tried}): {INSTALL}")
        })
    }

    fn open(path: &Utf8Path) -> Result<Self, String> {
        let library = open_library(path.as_str())?;
        let get_base: unsafe extern "C" fn() -> *const OrtApiBase =
            symbol(&library, "OrtGetApiBase").map_err(|_| format!("{path} is another library"))?;
        std::mem::forget(library);
        // SAFETY: that is its type in onnxruntime_c_api.h. The table and the version last as long as the library.
        let base = unsafe { &*get_base() };
        // SAFETY: as above.
        let version = unsafe { CStr::from_ptr((base.GetVersionString)()) }.to_string_lossy().into_owned();
        // SAFETY: as above. A library that is too old gives null.
        let table = unsafe { (base.GetApi)(ORT_API_VERSION) };
        if table.is_null() {
            return Err(format!("{path} is version {version}, which is too old"));
        }
        // SAFETY: it is the table of that version.
        let api = unsafe { Functions::read(table) };
        let mut environment = null_mut();
        // Its errors reach the caller as values, so it need not print them too.
        let level = OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL;
        // SAFETY: the name is a C string, and the status is this call's.
        unsafe { take_status(&api, (api.CreateEnv)(level, c"cushare".as_ptr(), &mut environment)) }
            .map_err(|failure| format!("{path} did not start, saying {failure}"))?;
        let path = file_holding(get_base as *const c_void).unwrap_or_else(|| path.to_owned());
        Ok(Self { path, version, api, environment })
    }
}

/// For code that is reached only after `Runtime::get`.
pub(super) fn api() -> &'static Functions {
    &RUNTIME.get().expect("ONNX Runtime has been loaded").api
}

/// What ONNX Runtime said of a call that failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Failure {
    code: i32,
    message: String,
}

impl From<Failure> for CudaError {
    fn from(failure: Failure) -> Self {
        if failure.code == OrtErrorCode::ORT_INVALID_ARGUMENT as i32 {
            Self::InvalidArgument(format!("ONNX Runtime refused it: {failure}"))
        } else {
            Self::Body(Arc::new(failure))
        }
    }
}

/// # Safety
/// The status came from `api`, and is not used again.
pub(super) unsafe fn take_status(api: &Functions, status: OrtStatusPtr) -> Result<(), Failure> {
    if status.0.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's word. The code is read as an integer, since a later version may have more than the enum.
    unsafe {
        let get_code: unsafe extern "system" fn(*const OrtStatus) -> i32 = std::mem::transmute(api.GetErrorCode);
        let code = get_code(status.0);
        let message = CStr::from_ptr((api.GetErrorMessage)(status.0)).to_string_lossy().trim_end().to_owned();
        (api.ReleaseStatus)(status.0);
        Err(Failure { code, message })
    }
}

/// Calls a function of the C API that returns a status.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let api = $crate::onnx::library::api();
        $crate::onnx::library::take_status(api, (api.$function)($($argument),*))
    }};
}
pub(super) use call;

pub(super) fn c_text(text: &str) -> Result<CString> {
    CString::new(text).or_else(|_| bail!(InvalidArgument, "{text:?} holds a NUL, which ONNX Runtime cannot take"))
}

/// An object of ONNX Runtime's, which is released when this is dropped, unless the process is past using it.
pub(super) struct Owned<T> {
    raw: *mut T,
    release: unsafe extern "system" fn(*mut T),
}

// SAFETY: none of ONNX Runtime's objects belongs to a thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: the wrappers change an object only through `&mut`, bar a session, whose runs may overlap.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// If `create` succeeds, it has written a new object that `release` frees.
    pub(super) unsafe fn new(
        release: unsafe extern "system" fn(*mut T),
        create: impl FnOnce(&mut *mut T) -> Result<(), Failure>,
    ) -> Result<Self, Failure> {
        let mut raw = null_mut();
        create(&mut raw)?;
        Ok(Self { raw, release })
    }

    pub(super) fn raw(&self) -> *mut T {
        self.raw
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if let Ok(_inside) = InLibrary::enter() {
            // SAFETY: this value owns the object.
            unsafe { (self.release)(self.raw) };
        }
    }
}
