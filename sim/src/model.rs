//! The driver and the GPU that the simulator poses as.

use std::sync::LazyLock;

pub(crate) const MULTIPROCESSORS: usize = 32;
pub(crate) const THREADS_PER_MULTIPROCESSOR: usize = 2048;
pub(crate) const BLOCKS_PER_MULTIPROCESSOR: usize = 32;
pub(crate) const SHARED_BYTES_PER_MULTIPROCESSOR: usize = 228 << 10;

/// A major and a minor number.
pub(crate) type Version = (u32, u32);

pub(crate) struct Model {
    /// The CUDA version of the driver.
    pub(crate) cuda: Version,
    pub(crate) capability: Version,
    pub(crate) has_memory_pools: bool,
}

pub(crate) fn parse_version(text: &str) -> Option<Version> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse::<u8>().ok()?.into(), minor.parse::<u8>().ok()?.into()))
}

fn setting<T>(name: &str, default: T, example: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, String> {
    match std::env::var(name) {
        Ok(text) if !text.is_empty() => parse(&text).ok_or(format!("{name} is {text:?}, and must be like {example}")),
        _ => Ok(default),
    }
}

impl Model {
    const H100: Self = Self { cuda: (13, 0), capability: (9, 0), has_memory_pools: true };

    fn from_environment() -> Result<Self, String> {
        let parse_switch = |text: &str| ["0", "1"].contains(&text).then_some(text == "1");
        Ok(Self {
            cuda: setting("CUSHARE_SIM_CUDA", Self::H100.cuda, "12.4", parse_version)?,
            capability: setting("CUSHARE_SIM_CAPABILITY", Self::H100.capability, "7.0", parse_version)?,
            has_memory_pools: setting("CUSHARE_SIM_MEMORY_POOLS", true, "0", parse_switch)?,
        })
    }

    /// The newest PTX that the driver reads.
    pub(crate) fn ptx_version(&self) -> Version {
        match self.cuda {
            // CUDA 12.6 brought no new PTX.
            (12, minor @ 6..) => (8, minor - 1),
            (major, minor) => (major.saturating_sub(4), minor),
        }
    }
}

static CHOSEN: LazyLock<Result<Model, String>> = LazyLock::new(Model::from_environment);

/// What is wrong with the settings, if anything. `cuInit` then fails.
pub(crate) fn bad_setting() -> Option<&'static str> {
    CHOSEN.as_ref().err().map(String::as_str)
}

pub(crate) fn model() -> &'static Model {
    CHOSEN.as_ref().unwrap_or(&Model::H100)
}
