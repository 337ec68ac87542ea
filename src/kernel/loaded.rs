//! A module in the driver.

use super::host_code::NO_DYNAMIC_PARALLELISM;
use super::image::Image;
use super::outline::{DEVICE_LAUNCH, Outline};
use crate::base::stats::{Count, Counter};
use crate::context::{Core, reclaim::JobKind};
use crate::driver::kernel::{RawFunction, RawModule};
use crate::driver::{Failure, code};
use crate::error::{CudaError, Result, bail};
use std::{ffi::CString, sync::Arc};

/// Kernels, variables and graphs keep it loaded.
pub(crate) struct Loaded {
    core: Arc<Core>,
    raw: RawModule,
    /// There is none for a cubin or a fatbin that came with no PTX.
    pub(super) outline: Option<Outline>,
    count: Option<Count>,
}

impl Loaded {
    /// The SDK's own code, which does not count as one of the user's modules.
    pub(crate) fn internal(core: &Arc<Core>, image: &[u8]) -> Result<Self> {
        let name = "the SDK's own kernels";
        Self::new(core, &Image::parse(image, name)?, name)
    }

    pub(super) fn users(core: &Arc<Core>, image: &Image, name: &str) -> Result<Self> {
        let mut loaded = Self::new(core, image, name)?;
        loaded.count = Some(Counter::Modules.hold(1));
        Ok(loaded)
    }

    fn new(core: &Arc<Core>, image: &Image, name: &str) -> Result<Self> {
        let _active = core.activate()?;
        // SAFETY: an `Image` is text that ends in NUL, or a binary whose headers and sections all lie within it.
        let raw = match unsafe { RawModule::load(image.bytes()) } {
            Ok(raw) => raw,
            // Such code needs NVIDIA's device runtime linked in.
            Err((failure, _)) if image.ptx.as_ref().is_some_and(|ptx| ptx.contains(DEVICE_LAUNCH)) => {
                bail!(Compile, "{name} {NO_DYNAMIC_PARALLELISM} ({})", failure.describe())
            }
            Err((failure, log)) => return Err(load_error(failure, &log, name)),
        };
        Ok(Self { core: core.clone(), raw, outline: image.ptx.as_deref().map(Outline::read), count: None })
    }

    /// The context must be current.
    pub(crate) fn function(&self, symbol: &str) -> Result<RawFunction> {
        let found = look_up(symbol, |symbol| self.raw.function(symbol))?;
        found.ok_or_else(|| self.explain_missing(symbol))
    }

    /// A driver may load a relocatable cubin without the kernels whose calls it cannot link.
    fn explain_missing(&self, symbol: &str) -> CudaError {
        match self.outline.as_ref().and_then(|outline| outline.kernels.get(symbol)) {
            Some(kernel) if kernel.launches_a_kernel => {
                CudaError::Compile(format!("`{symbol}` {NO_DYNAMIC_PARALLELISM}"))
            }
            Some(_) => CudaError::Compile(format!(
                "the driver did not load the kernel `{symbol}`: check that its source defines all that it uses"
            )),
            None => CudaError::NotFound(format!("the module has no kernel `{symbol}`")),
        }
    }

    /// The symbols of its kernels. The context must be current.
    pub(super) fn kernels(&self) -> Result<Vec<String>> {
        match &self.outline {
            Some(outline) => Ok(outline.kernels.keys().cloned().collect()),
            None => Ok(self.raw.function_names()?),
        }
    }

    /// A variable's address and size. The context must be current.
    pub(super) fn variable(&self, symbol: &str) -> Result<Option<(usize, usize)>> {
        look_up(symbol, |symbol| self.raw.variable(symbol))
    }
}

fn look_up<T>(symbol: &str, ask: impl FnOnce(&CString) -> Result<T, Failure>) -> Result<Option<T>> {
    let Ok(symbol) = CString::new(symbol) else { return Ok(None) };
    match ask(&symbol) {
        // A kernel's name is an invalid value for a variable's.
        Err(Failure { code: code::NOT_FOUND | code::INVALID_VALUE, .. }) => Ok(None),
        // A driver may put off loading a kernel until it is asked for, and the simulator refuses one only then.
        Err(failure) => Err(load_error(failure, "", &symbol.to_string_lossy())),
        Ok(found) => Ok(Some(found)),
    }
}

fn load_error(failure: Failure, log: &str, name: &str) -> CudaError {
    let remedy = match failure.code {
        code::UNSUPPORTED_PTX_VERSION => ". The PTX is newer than the driver: load a cubin, or update the driver",
        // An invalid image, no binary for this GPU, invalid PTX, invalid source, and what the simulator cannot run.
        200 | 209 | 218 | 300 | 801 => "",
        _ => return failure.into(),
    };
    CudaError::Compile(format!("{name} could not be loaded: {}{remedy}\n{log}", failure.describe()).trim_end().into())
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let raw = self.raw;
        // SAFETY: this value owned the module, and the driver waits for running kernels before it unloads.
        let unload = move || unsafe { raw.unload() };
        self.core.destroy_later(JobKind::Blocking, "unloading a module", self.count.take(), unload);
    }
}
