//! From CUDA C to an image for a device.

use super::image::{self, Image};
use super::includes::Includes;
use super::{cache, headers, host_code, target, text};
use crate::base::folders;
use crate::context::describe_device;
use crate::driver;
use crate::driver::libraries;
use crate::driver::nvrtc::{Compiled, Nvrtc, Program};
use crate::error::{CudaError, Result};
use camino::{Utf8Path, Utf8PathBuf};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

type Compilation = OnceCell<Result<Arc<Compiled>>>;

/// The compilations under way, so that threads with the same source wait for one.
static UNDER_WAY: Mutex<BTreeMap<String, Weak<Compilation>>> = Mutex::new(BTreeMap::new());

/// CUDA C, and how to compile it.
pub(super) struct Source {
    /// Where the text came from, or just a name for the compiler's log.
    path: Utf8PathBuf,
    text: String,
    options: Vec<String>,
    device: i32,
}

impl Source {
    pub(super) fn new(device: i32, path: &Utf8Path, bytes: &[u8], options: &[String]) -> Result<Self> {
        image::check_size(bytes.len(), path.as_str())?;
        let text = text::decode(bytes, path.as_str())?;
        text::refuse_swallowed_lines(bytes, path.as_str())?;
        Ok(Self { path: path.into(), text, options: options.to_vec(), device })
    }

    pub(super) fn compile(&self) -> Result<Image> {
        self.image_of(&*self.run(None)?)
    }

    /// Compiles it with one more instance of a template, such as `fill<float>`, and gives that one's symbol too.
    pub(super) fn instantiate(&self, instance: &str) -> Result<(Image, String)> {
        let compiled = self.run(Some(instance))?;
        Ok((self.image_of(&compiled)?, compiled.symbol.clone()))
    }

    fn run(&self, instance: Option<&str>) -> Result<Arc<Compiled>> {
        let nvrtc = Nvrtc::get()?;
        target::check_driver(nvrtc, driver::load()?)?;
        let mut options = [headers::platform_macros(), self.options.clone()].concat();
        if !options.iter().any(|option| option.starts_with("-arch") || option.starts_with("--gpu-architecture")) {
            let architecture = target::target_architecture(nvrtc, &describe_device(self.device)?)?;
            options.push(format!("--gpu-architecture={architecture}"));
        }
        let toolkit = libraries::nvrtc_headers(&nvrtc.path, nvrtc.version / 1000);
        let includes = Includes::of(&self.text, &self.path, &options, &toolkit)?;
        let program = Program { name: self.path.as_str(), source: &self.text, options: &options, instance };
        let compile = || compile_with_headers(nvrtc, program, &toolkit);
        let Some(digest) = includes.digest() else { return compile() };
        let key = cache_key(nvrtc, program, &digest);
        let read_or_compile = || match cache::read(&key) {
            Some(cached) => Ok(Arc::new(cached)),
            None => compile().inspect(|new| cache::write(&key, new)),
        };
        shared_compilation(&key).get_or_init(read_or_compile).clone()
    }

    fn image_of(&self, compiled: &Compiled) -> Result<Image> {
        let name = self.path.as_str();
        let driver = driver::load()?;
        if driver.is_simulator() {
            let ptx = target::ptx_for_simulator(&String::from_utf8_lossy(&compiled.ptx), Nvrtc::get()?, driver);
            return Image::parse(ptx.as_bytes(), name);
        }
        let ptx = Image::parse(&compiled.ptx, name);
        if compiled.cubin.is_empty() {
            return ptx;
        }
        let mut image = Image::parse(&compiled.cubin, name)?;
        image.ptx = ptx.ok().and_then(|ptx| ptx.ptx);
        Ok(image)
    }
}

/// The user's own folders are searched first.
fn compile_with_headers(nvrtc: &Nvrtc, program: Program, toolkit: &[Utf8PathBuf]) -> Result<Arc<Compiled>> {
    let mut options = program.options.to_vec();
    let supplied = headers::write_supplied();
    if let Ok(folder) = &supplied {
        options.push(format!("--include-path={}", folder.path().display()));
    }
    options.extend(toolkit.iter().map(|folder| format!("--include-path={folder}")));
    // A source that needs none of them compiles without.
    match (compile_leniently(nvrtc, Program { options: &options, ..program }), &supplied) {
        (Err(CudaError::Compile(log)), Err(error)) => Err(CudaError::Compile(format!(
            "{log}\nThe standard headers could not be written ({error}): if it needs one, set TMPDIR to a folder"
        ))),
        (outcome, _) => outcome,
    }
}

/// What NVRTC refuses is tried again as nvcc would read it. That comes second, since it could clash with a source's own
/// definitions.
fn compile_leniently(nvrtc: &Nvrtc, program: Program) -> Result<Arc<Compiled>> {
    log::debug!(target: "cushare", "compiling {}", program.name);
    let log = match nvrtc.compile(program) {
        Err(CudaError::Compile(log)) => log,
        outcome => return outcome.map(Arc::new),
    };
    let options = [program.options, &headers::options_like_nvcc()].concat();
    let log = match nvrtc.compile(Program { options: &options, ..program }) {
        Ok(compiled) => return Ok(Arc::new(compiled)),
        // The first log's complaints about functions for the host would bury the real fault.
        Err(CudaError::Compile(second_log)) if log.contains("host functions are not allowed") => second_log,
        Err(_) => log,
    };
    let log = host_code::explain(log, program.name, program.source);
    Err(CudaError::Compile(headers::with_remedy(log, nvrtc.version)))
}

fn cache_key(nvrtc: &Nvrtc, program: Program, digest_of_includes: &[u8]) -> String {
    let Program { name, source, options, instance } = program;
    let mut key = Sha256::new();
    for part in [cache::FORMAT, &nvrtc.version.to_string(), name, source, instance.unwrap_or_default()] {
        key.update(Sha256::digest(part));
    }
    for option in options {
        key.update(Sha256::digest(option));
    }
    for (name, text) in headers::supplied() {
        key.update(Sha256::digest(name));
        key.update(Sha256::digest(text));
    }
    key.update(digest_of_includes);
    folders::hex(&key.finalize())
}

fn shared_compilation(key: &str) -> Arc<Compilation> {
    let mut under_way = UNDER_WAY.lock();
    under_way.retain(|_, compilation| compilation.strong_count() > 0);
    if let Some(compilation) = under_way.get(key).and_then(Weak::upgrade) {
        return compilation;
    }
    let compilation = Arc::default();
    under_way.insert(key.to_owned(), Arc::downgrade(&compilation));
    compilation
}
