//! A report on whether this machine can run the SDK, with remedies.

use crate::context::{DeviceInfo, devices};
use crate::driver::{self, Driver, nvrtc::Nvrtc, version_text};
use crate::error::{CudaError, Result};
use crate::kernel;

/// One line of the report that [`diagnose`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What was examined: `driver`, `devices`, `nvrtc`, `cache` or `onnxruntime`.
    pub topic: String,
    /// What was found.
    pub detail: String,
    /// What to do about it. There is none when all is well.
    pub remedy: Option<String>,
}

fn finding(topic: &str, detail: impl Into<String>, remedy: Option<&str>) -> Finding {
    Finding { topic: topic.into(), detail: detail.into(), remedy: remedy.map(Into::into) }
}

/// These errors end with a colon and their remedy.
fn fault(topic: &str, error: &CudaError) -> Finding {
    let message = error.to_string();
    let (detail, remedy) = message.rsplit_once(": ").unwrap_or((&message, "see the message"));
    finding(topic, detail, Some(remedy))
}

/// Examines the driver, the devices, NVRTC and the kernel cache, and gives a remedy for each fault.
pub fn diagnose() -> Vec<Finding> {
    let driver = driver::load();
    let devices = devices();
    let mut findings = vec![match (&driver, &devices) {
        (Err(error), _) | (_, Err(error @ CudaError::NoDriver(_))) => fault("driver", error),
        (Ok(driver), _) => {
            let kind = if driver.is_simulator() { ", simulated" } else { "" };
            finding("driver", format!("{} (CUDA {}{kind})", driver.path, version_text(driver.version)), None)
        }
    }];
    match &devices {
        Ok(devices) => findings.extend(devices.iter().map(describe)),
        Err(CudaError::NoDriver(_)) => {}
        Err(error) => findings.push(fault("devices", error)),
    }
    let nvrtc = Nvrtc::get().and_then(|nvrtc| examine(nvrtc, driver.ok(), &devices.unwrap_or_default()));
    findings.push(nvrtc.unwrap_or_else(|error| fault("nvrtc", &error)));
    let elsewhere = Some("set CUSHARE_CACHE to a folder that can be written to, or each process compiles afresh");
    findings.push(match kernel::check_folder() {
        Some((folder, Ok(()))) => finding("cache", folder.display().to_string(), None),
        Some((folder, Err(error))) => finding("cache", format!("{}: {error}", folder.display()), elsewhere),
        None => finding("cache", "this user has no cache folder", elsewhere),
    });
    findings
}

/// Examines ONNX Runtime, which only pipelines from ONNX files need, and gives a remedy for any fault.
#[cfg(feature = "onnx")]
pub fn diagnose_onnxruntime() -> Finding {
    match crate::onnx::examine() {
        Ok(detail) => finding("onnxruntime", detail, None),
        Err(error) => fault("onnxruntime", &error),
    }
}

fn describe(device: &DeviceInfo) -> Finding {
    let DeviceInfo { index, name, memory, compute_major, compute_minor } = device;
    if let Err(error) = crate::memory::require_memory_pools(*index) {
        return fault("devices", &error);
    }
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").map(|list| format!(" (CUDA_VISIBLE_DEVICES={list})"));
    let mebibytes = memory >> 20;
    let visible = visible.unwrap_or_default();
    let detail =
        format!("{index}: {name}, {mebibytes} MiB, compute capability {compute_major}.{compute_minor}{visible}");
    finding("devices", detail, None)
}

fn examine(nvrtc: &Nvrtc, driver: Option<&Driver>, devices: &[DeviceInfo]) -> Result<Finding> {
    let mut detail = format!("{} (version {})", nvrtc.path, version_text(nvrtc.version));
    let Some(driver) = driver.filter(|_| !devices.is_empty()) else { return Ok(finding("nvrtc", detail, None)) };
    kernel::check_driver(nvrtc, driver)?;
    let mut targets: Vec<_> =
        devices.iter().map(|device| kernel::target_architecture(nvrtc, device)).collect::<Result<_>>()?;
    targets.dedup();
    detail += &format!(", compiles for {}", targets.join(" and "));
    // Unlike a cubin, PTX needs a driver that is at least as new as its compiler.
    let gives_ptx = targets.iter().any(|target| target.starts_with("compute"));
    if gives_ptx && nvrtc.version > driver.version && !driver.is_simulator() {
        let version = version_text(driver.version);
        let remedy = format!("it is newer than the driver, so install NVRTC {version} or update the driver");
        return Ok(finding("nvrtc", detail, Some(&remedy)));
    }
    Ok(finding("nvrtc", detail, None))
}
