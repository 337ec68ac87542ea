//! Loaded code.

use super::compile::Source;
use super::image::{self, Image};
use super::loaded::Loaded;
use super::loads::Loads;
use super::{Kernel, names};
use crate::base::slot::Slot;
use crate::context::{Context, Shared};
use crate::error::{CudaError, Result, bail};
use crate::memory::Buffer;
use camino::Utf8Path;
use parking_lot::Mutex;
use std::io::{self, Read};
use std::{fmt, fs::File, sync::Arc};

/// The endings of files that hold CUDA C, unless their contents show otherwise.
const SOURCE_ENDINGS: [&str; 11] = ["cuh", "cuda", "c", "cc", "cpp", "cxx", "h", "hh", "hpp", "hxx", "inl"];

/// Loaded GPU code.
pub struct Module {
    contents: Slot<Contents>,
    name: String,
}

struct Contents {
    context: Arc<Shared>,
    loads: Mutex<Loads>,
}

fn read_file(path: &Utf8Path) -> Result<Vec<u8>> {
    let explain = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => CudaError::NotFound(format!("there is no file {path}")),
        _ => CudaError::InvalidArgument(format!("{path} cannot be read: {error}")),
    };
    let file = File::open(path).map_err(explain)?;
    image::check_size(file.metadata().map_err(explain)?.len() as usize, path.as_str())?;
    let mut contents = Vec::new();
    file.take(image::MAX_BYTES as u64 + 1).read_to_end(&mut contents).map_err(explain)?;
    Ok(contents)
}

fn is_source(path: &Utf8Path, contents: &[u8]) -> bool {
    let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
    ending == "cu" || (SOURCE_ENDINGS.contains(&ending.as_str()) && !image::is_compiled(contents))
}

impl Context {
    /// Loads PTX text, a cubin or a fatbin. The driver waits for every stream while it loads.
    pub fn load_image(&self, image: &[u8]) -> Result<Arc<Module>> {
        let context = self.usable()?;
        Module::load(context, &Image::parse(image, "the image")?, "the image", None)
    }

    /// Loads a file of PTX, a cubin or a fatbin, or compiles a file of CUDA C, such as `.cu`, `.cuh` or `.cpp`.
    pub fn load_file(&self, path: &(impl AsRef<Utf8Path> + ?Sized)) -> Result<Arc<Module>> {
        let context = self.usable()?;
        let path = path.as_ref();
        let contents = read_file(path)?;
        if !is_source(path, &contents) {
            return Module::load(context, &Image::parse(&contents, path.as_str())?, path.as_str(), None);
        }
        let source = Source::new(self.device(), path, &contents, &[])?;
        Module::load(context, &source.compile()?, path.as_str(), Some(source))
    }

    /// Compiles CUDA C with NVRTC and loads it. The result is cached on disk.
    pub fn compile(&self, source: &str, options: &[String]) -> Result<Arc<Module>> {
        let context = self.usable()?;
        let source = Source::new(self.device(), "source.cu".into(), source.as_bytes(), options)?;
        Module::load(context, &source.compile()?, "source.cu", Some(source))
    }

    fn usable(&self) -> Result<Arc<Shared>> {
        let context = self.shared.get()?;
        context.core.check()?;
        Ok(context)
    }
}

impl Module {
    fn load(context: Arc<Shared>, image: &Image, name: &str, source: Option<Source>) -> Result<Arc<Self>> {
        let loads = Mutex::new(Loads::new(Loaded::users(&context.core, image, name)?, source));
        Ok(Arc::new(Self { contents: Slot::new("module", Contents { context, loads }), name: name.into() }))
    }

    /// The kernel with this symbol or C++ name, such as `fill`, `ops::fill`, `fill(int*)` or `fill<float>`.
    ///
    /// An instance of a template is compiled if the module came from source and lacks it.
    pub fn kernel(&self, name: &str) -> Result<Arc<Kernel>> {
        let contents = self.contents.borrow()?;
        let (code, symbol) = contents.loads.lock().kernel(&contents.context, name)?;
        Kernel::new(contents.context.clone(), code, symbol, name).map(Arc::new)
    }

    /// A buffer over a `__constant__` or `__device__` variable. It is ordered against the kernels that use it.
    ///
    /// The first call for each variable waits for the SDK's streams.
    pub fn variable(&self, name: &str) -> Result<Arc<Buffer>> {
        let contents = self.contents.borrow()?;
        let mut loads = contents.loads.lock();
        let (code, symbol) = loads.variable(name)?;
        if let Some(buffer) = code.variable(&contents.context, &symbol)? {
            return Ok(buffer);
        }
        let symbols = loads.used_variables();
        let known =
            if symbols.is_empty() { String::new() } else { format!(" (its kernels use {})", names::list(&symbols)) };
        bail!(NotFound, "the module has no `__constant__` or `__device__` variable `{name}`{known}")
    }

    /// Lets go of the code. Its kernels and variables keep it loaded.
    pub fn close(&self) {
        self.contents.close();
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Module({}{})", self.name, self.contents.state())
    }
}
