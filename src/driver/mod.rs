//! Every call into the CUDA driver and NVRTC.
//!
//! cudarc gives the types. The functions are looked up here, because cudarc's loader cannot be pointed at a path,
//! panics on a missing symbol, and returns `CUresult` as an enum that a newer driver's codes would not fit.
//!
//! Note [Handles]: a `Raw*` value is made only by the driver, or on a user's `unsafe` word. Exactly one object in a
//! higher layer owns it, destroys it through an `unsafe` function, and checks that its context still lives before
//! each use. So calls that take only handles are safe functions. Those that touch memory are not.

mod api;
mod codes;
pub(crate) mod context;
mod errors;
#[cfg_attr(not(feature = "encoder"), allow(dead_code))]
pub(crate) mod hopper;
pub(crate) mod kernel;
pub(crate) mod libraries;
pub(crate) mod memory;
pub(crate) mod nodes;
pub(crate) mod nvrtc;
#[cfg(all(test, feature = "cuda-13000"))]
mod signatures;
pub(crate) mod simulator;
pub(crate) mod stream;

pub(crate) use api::Failure;
pub(crate) use codes::code;
pub(crate) use errors::no_device_remedy;

use crate::base::{exit, process};
use crate::error::{CudaError, Result, bail};
use api::Api;
use libloading::Library;
use once_cell::sync::OnceCell;

const SYSTEM_DRIVER: &str = "libcuda.so.1";
/// CUDA 12.4 added `cuFuncGetParamInfo`, on which the checking of arguments rests.
const OLDEST_VERSION: i32 = 12_040;

/// A loaded driver library, which stays loaded until the process ends.
pub(crate) struct Driver {
    pub(crate) path: String,
    pub(crate) version: i32,
    api: Api,
    library: Library,
}

static DRIVER: OnceCell<Driver> = OnceCell::new();

impl Driver {
    pub(crate) fn is_simulator(&self) -> bool {
        self.symbol::<unsafe extern "C" fn()>("cusimTakeViolation").is_ok()
    }

    fn symbol<F: Copy>(&self, name: &str) -> Result<F, String> {
        symbol(&self.library, name)
    }
}

/// Looks up a function. `F` is an `unsafe` function pointer, so whoever calls it answers for its type.
pub(crate) fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F, String> {
    // SAFETY: see above. The libraries that this module keeps are never unloaded.
    unsafe { library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| name.to_owned())
}

pub(crate) fn open_library(path: &str) -> Result<Library, String> {
    // SAFETY: it is NVIDIA's library, ONNX Runtime, our simulator, or one that the user named as standing in for them.
    unsafe { Library::new(path) }.map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())
}

/// Writes a version such as 12040 as `12.4`.
pub(crate) fn version_text(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

fn resolve(choice: &str) -> Result<String> {
    match choice {
        "" => Ok(SYSTEM_DRIVER.into()),
        "sim" => simulator::simulator_path(),
        path => Ok(path.into()),
    }
}

fn open(path: String) -> Result<Driver> {
    let library = open_library(&path).map_err(|cause| {
        CudaError::NoDriver(format!(
            "no CUDA driver could be loaded ({cause}): install NVIDIA's driver, or give a container the GPU \
             (--gpus all), or set CUSHARE_DRIVER=sim to use the simulator"
        ))
    })?;
    let Ok(get_version) = symbol::<unsafe extern "C" fn(*mut i32) -> i32>(&library, "cuDriverGetVersion") else {
        bail!(NoDriver, "{path} is not a CUDA driver: set CUSHARE_DRIVER to `sim` or to libcuda.so.1, or unset it");
    };
    let mut version = 0;
    // SAFETY: this is the function's type in cuda.h, and it may be called before cuInit.
    let code = unsafe { get_version(&mut version) };
    if code != 0 {
        return Err(Failure { call: "cuDriverGetVersion", code }.into());
    }
    let too_old = |lack: String| {
        CudaError::NoDriver(format!("the driver {path} is too old ({lack}): install driver 550 (CUDA 12.4) or later"))
    };
    if version < OLDEST_VERSION {
        return Err(too_old(format!("it is for CUDA {}", version_text(version))));
    }
    let api = Api::load(&library).map_err(|name| too_old(format!("it lacks {name}")))?;
    Ok(Driver { path, version, api, library })
}

/// Loads the driver without initialising it, so the process may still fork. A failure is not remembered.
#[inline]
pub(crate) fn load() -> Result<&'static Driver> {
    DRIVER.get_or_try_init(|| match std::env::var("CUSHARE_DRIVER") {
        Err(std::env::VarError::NotUnicode(path)) => bail!(NoDriver, "CUSHARE_DRIVER is not UTF-8: {path:?}"),
        choice => open(resolve(&choice.unwrap_or_default())?),
    })
}

/// Loads and initialises the driver.
pub(crate) fn init() -> Result<&'static Driver> {
    static INITIALISED: OnceCell<()> = OnceCell::new();
    process::check()?;
    let driver = load()?;
    INITIALISED.get_or_try_init(|| {
        // Watching first covers a fork that comes while this thread is inside cuInit.
        process::watch_for_forks();
        exit::add_handler();
        // SAFETY: it takes no pointer.
        unsafe { api::cuInit(0) }.inspect(|()| exit::add_handler())
    })?;
    Ok(driver)
}

/// Chooses the driver as `CUSHARE_DRIVER` does: `sim`, or a library's path. Call it before any other use.
pub fn use_driver(driver: &str) -> Result<()> {
    let path = resolve(driver)?;
    let loaded = DRIVER.get_or_try_init(|| open(path.clone()))?;
    if loaded.path != path {
        bail!(InvalidArgument, "the driver {} is already in use: choose {driver} before any other call", loaded.path);
    }
    Ok(())
}

/// Calls a function that writes its result through a pointer.
fn fetch<T>(mut value: T, call: impl FnOnce(*mut T) -> Result<(), Failure>) -> Result<T, Failure> {
    call(&mut value).map(|()| value)
}

/// Reads the result of a query, for which "not ready" is an answer.
fn is_ready(result: Result<(), Failure>) -> Result<bool, Failure> {
    match result {
        Err(Failure { code: code::NOT_READY, .. }) => Ok(false),
        other => other.map(|()| true),
    }
}

/// Declares handle types that threads can share. See Note [Handles].
macro_rules! handles {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) struct $name(usize);

        impl $name {
            pub(crate) fn address(self) -> usize {
                self.0
            }

            pub(super) fn pointer<T>(self) -> *mut T {
                self.address() as *mut T
            }

            fn made<T>(make: impl FnOnce(*mut *mut T) -> Result<(), Failure>) -> Result<Self, Failure> {
                super::fetch(std::ptr::null_mut(), make).map(|pointer| Self(pointer as usize))
            }
        }
    )*};
}
use handles;

/// The file that holds a loaded library's code or data.
pub(crate) fn file_holding(address: *const std::ffi::c_void) -> Option<camino::Utf8PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, `dladdr` takes any address, and on success the name is a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address, &mut info) == 0 {
            return None;
        }
        std::ffi::CStr::from_ptr(info.dli_fname).to_str().ok().map(camino::Utf8PathBuf::from)
    }
}
