//! Loading NVRTC, and compiling with it.

use super::context::{Attribute, device_attribute, device_count};
use super::{file_holding, libraries, open_library, symbol};
use crate::base::exit::InLibrary;
use crate::error::{CudaError, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use cudarc::nvrtc::sys::nvrtcProgram;
use libloading::Library;
use once_cell::sync::OnceCell;
use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

type Texts = *const *const c_char;
/// A pair of functions that give the size of one of a program's products, and then the product.
type Product =
    (unsafe extern "C" fn(nvrtcProgram, *mut usize) -> i32, unsafe extern "C" fn(nvrtcProgram, *mut u8) -> i32);

pub(crate) struct Nvrtc {
    pub(crate) path: Utf8PathBuf,
    /// In the driver's form: 13000 is 13.0.
    pub(crate) version: i32,
    /// The architectures that it can compile for: 90 is `sm_90`.
    pub(crate) architectures: Vec<i32>,
    create: unsafe extern "C" fn(*mut nvrtcProgram, *const c_char, *const c_char, i32, Texts, Texts) -> i32,
    compile: unsafe extern "C" fn(nvrtcProgram, i32, Texts) -> i32,
    destroy: unsafe extern "C" fn(*mut nvrtcProgram) -> i32,
    add_name: unsafe extern "C" fn(nvrtcProgram, *const c_char) -> i32,
    lowered_name: unsafe extern "C" fn(nvrtcProgram, *const c_char, *mut *const c_char) -> i32,
    log: Product,
    ptx: Product,
    cubin: Product,
    _libraries: Vec<Library>,
}

/// What NVRTC is given.
#[derive(Clone, Copy)]
pub(crate) struct Program<'a> {
    pub(crate) name: &'a str,
    pub(crate) source: &'a str,
    pub(crate) options: &'a [String],
    /// An instance of a template to make, such as `fill<float>`.
    pub(crate) instance: Option<&'a str>,
}

/// What NVRTC makes. There is no cubin for a virtual architecture.
pub(crate) struct Compiled {
    pub(crate) ptx: Vec<u8>,
    pub(crate) cubin: Vec<u8>,
    /// The symbol of the instance, if one was asked for.
    pub(crate) symbol: String,
}

/// A cubin runs on any driver of its compiler's major version. CUDA 13 compiles for no GPU before Turing.
fn best_major() -> i32 {
    let is_before_turing = |device| {
        let read = |attribute| device_attribute(device, attribute).unwrap_or(i32::MAX);
        let major = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        let minor = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        (major, minor) < (7, 5)
    };
    match super::load() {
        Ok(_) if (0..device_count().unwrap_or(0)).any(is_before_turing) => 12,
        Ok(driver) => driver.version / 1000,
        Err(_) => 13,
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).or_else(|_| bail!(InvalidArgument, "compile: a text holds a NUL"))
}

impl Nvrtc {
    /// Loads it once. A failure is not remembered.
    pub(crate) fn get() -> Result<&'static Self> {
        static NVRTC: OnceCell<Nvrtc> = OnceCell::new();
        NVRTC.get_or_try_init(|| {
            // `diagnose` describes NVRTC even after a fault, when this fails.
            let _inside = InLibrary::enter();
            let major = best_major();
            let paths = libraries::nvrtc(major);
            paths.iter().find_map(|path| Self::open(path).ok()).ok_or_else(|| {
                let tried = paths.iter().map(|path| path.as_str()).collect::<Vec<_>>().join(", ");
                let package = if major == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
                CudaError::NoCompiler(format!(
                    "compiling CUDA C needs NVRTC, which was not found (tried {tried}): run `pip install \
                     {package}`, or install the CUDA toolkit, or set CUSHARE_NVRTC to the library's path"
                ))
            })
        })
    }

    fn open(path: &Utf8Path) -> Result<Self, String> {
        let library = open_library(path.as_str())?;
        let product =
            |name: &str| Ok::<_, String>((symbol(&library, &format!("{name}Size"))?, symbol(&library, name)?));
        let get_version: unsafe extern "C" fn(*mut i32, *mut i32) -> i32 = symbol(&library, "nvrtcVersion")?;
        let get_count: unsafe extern "C" fn(*mut i32) -> i32 = symbol(&library, "nvrtcGetNumSupportedArchs")?;
        let get_all: unsafe extern "C" fn(*mut i32) -> i32 = symbol(&library, "nvrtcGetSupportedArchs")?;
        let mut major = 0;
        let mut minor = 0;
        let mut count = 0;
        // SAFETY: the types are those of nvrtc.h, and the list has room for the count that NVRTC gave.
        let architectures = unsafe {
            get_version(&mut major, &mut minor);
            get_count(&mut count);
            let mut architectures = vec![0; count as usize];
            get_all(architectures.as_mut_ptr());
            architectures
        };
        // Where the system's library path found it, its folder was not known.
        let path = file_holding(get_version as *const _).unwrap_or_else(|| path.into());
        // NVRTC opens this by its bare name, which fails in a wheel's folder unless it is loaded already.
        let builtins = open_library(path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}")).as_str());
        Ok(Self {
            path,
            version: major * 1000 + minor * 10,
            architectures,
            create: symbol(&library, "nvrtcCreateProgram")?,
            compile: symbol(&library, "nvrtcCompileProgram")?,
            destroy: symbol(&library, "nvrtcDestroyProgram")?,
            add_name: symbol(&library, "nvrtcAddNameExpression")?,
            lowered_name: symbol(&library, "nvrtcGetLoweredName")?,
            log: product("nvrtcGetProgramLog")?,
            ptx: product("nvrtcGetPTX")?,
            cubin: product("nvrtcGetCUBIN")?,
            _libraries: builtins.into_iter().chain([library]).collect(),
        })
    }

    pub(crate) fn compile(&self, program: Program) -> Result<Compiled> {
        let name = program.name;
        let c_name = c_string(name)?;
        let source = c_string(program.source)?;
        let options = program.options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let instance = program.instance.map(c_string).transpose()?;
        let _inside = InLibrary::enter()?;
        let mut handle = null_mut();
        // SAFETY: the pointers are to a local and to C strings, which NVRTC copies.
        let code = unsafe { (self.create)(&mut handle, source.as_ptr(), c_name.as_ptr(), 0, null(), null()) };
        if code != 0 {
            bail!(Compile, "nvrtcCreateProgram returned error {code} for {name}");
        }
        let created = Created { nvrtc: self, handle };
        if let Some(instance) = &instance {
            // SAFETY: the program is alive, and the name is a C string.
            unsafe { (self.add_name)(handle, instance.as_ptr()) };
        }
        // SAFETY: the program is alive, and the list has as many C strings as its count says.
        let code = unsafe { (self.compile)(handle, options.len() as i32, options.as_ptr()) };
        if code != 0 {
            let log = created.read(self.log);
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            bail!(Compile, "{name} did not compile (nvrtcCompileProgram returned error {code}):\n{}", log.trim_end());
        }
        let symbol = instance.and_then(|instance| created.symbol_of(&instance)).unwrap_or_default();
        Ok(Compiled { ptx: created.read(self.ptx), cubin: created.read(self.cubin), symbol })
    }
}

/// A program in NVRTC.
struct Created<'a> {
    nvrtc: &'a Nvrtc,
    handle: nvrtcProgram,
}

impl Created<'_> {
    fn read(&self, (get_size, get): Product) -> Vec<u8> {
        let mut size = 0;
        // SAFETY: the program is alive, and the pointer is to a local.
        unsafe { get_size(self.handle, &mut size) };
        let mut bytes = vec![0; size];
        // SAFETY: the program is alive, and the product has the room that it asked for.
        if size > 0 && unsafe { get(self.handle, bytes.as_mut_ptr()) } == 0 { bytes } else { Vec::new() }
    }

    fn symbol_of(&self, instance: &CStr) -> Option<String> {
        let mut symbol = null();
        // SAFETY: the program is alive, and the pointers are to a C string and a local.
        if unsafe { (self.nvrtc.lowered_name)(self.handle, instance.as_ptr(), &mut symbol) } != 0 {
            return None;
        }
        // SAFETY: NVRTC gave a C string that lasts as long as the program.
        Some(unsafe { CStr::from_ptr(symbol) }.to_string_lossy().into_owned())
    }
}

impl Drop for Created<'_> {
    fn drop(&mut self) {
        // SAFETY: this value owns the program.
        unsafe { (self.nvrtc.destroy)(&mut self.handle) };
    }
}
