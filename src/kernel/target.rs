//! What to compile for, and whether this NVRTC suits the driver and the GPU.

use crate::context::DeviceInfo;
use crate::driver::{self, Driver, nvrtc::Nvrtc, version_text};
use crate::error::{Result, bail};

const INSTALL_12: &str = "run `pip install nvidia-cuda-nvrtc-cu12` (the extra `cushare[nvrtc-cu12]`), or set \
                          CUSHARE_NVRTC to the library in a CUDA 12 toolkit";

/// A cubin runs on any driver of its compiler's major version, or of a later one.
pub(crate) fn check_driver(nvrtc: &Nvrtc, driver: &Driver) -> Result<()> {
    if nvrtc.version / 1000 > driver.version / 1000 {
        let nvrtc = version_text(nvrtc.version);
        let driver = version_text(driver.version);
        bail!(NoCompiler, "NVRTC {nvrtc} is too new for a driver of CUDA {driver}: update the driver, or {INSTALL_12}");
    }
    Ok(())
}

/// A cubin where NVRTC knows the device, because a driver refuses PTX from a newer NVRTC. The simulator runs PTX.
pub(crate) fn target_architecture(nvrtc: &Nvrtc, device: &DeviceInfo) -> Result<String> {
    let DeviceInfo { name, compute_major, compute_minor, .. } = device;
    let wanted = compute_major * 10 + compute_minor;
    let Some(nearest) = nvrtc.architectures.iter().copied().filter(|&known| known <= wanted).max() else {
        bail!(
            NoCompiler,
            "NVRTC {} is too new for the {name}, whose compute capability is {compute_major}.{compute_minor}: \
             {INSTALL_12}",
            version_text(nvrtc.version)
        );
    };
    let is_real = nearest == wanted && !driver::load()?.is_simulator();
    Ok(format!("{}_{nearest}", if is_real { "sm" } else { "compute" }))
}

/// The simulator runs PTX where a GPU would get a cubin, so it must take what any NVRTC of its major version writes.
pub(super) fn ptx_for_simulator(ptx: &str, nvrtc: &Nvrtc, driver: &Driver) -> String {
    if nvrtc.version <= driver.version {
        return ptx.to_owned();
    }
    // CUDA 12.0 brought PTX 8.0, and CUDA 13.0 brought 9.0.
    let oldest = format!(".version {}.0", driver.version / 1000 - 4);
    let lines = ptx.lines().map(|line| if line.starts_with(".version") { &oldest } else { line });
    lines.collect::<Vec<_>>().join("\n")
}
