//! The devices that the process can see.

use crate::driver::{self, context as raw, context::Attribute};
use crate::error::{Result, bail};

/// A GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its number in this process.
    pub index: i32,
    /// Its product name.
    pub name: String,
    /// Its total memory in bytes.
    pub memory: usize,
    /// The major part of its compute capability.
    pub compute_major: i32,
    /// The minor part of its compute capability.
    pub compute_minor: i32,
}

/// The devices that this process can see.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    driver::init()?;
    (0..raw::device_count()?).map(describe_device).collect()
}

pub(crate) fn describe_device(index: i32) -> Result<DeviceInfo> {
    Ok(DeviceInfo {
        index,
        name: raw::device_name(index)?,
        memory: raw::device_memory(index)?,
        compute_major: raw::device_attribute(index, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        compute_minor: raw::device_attribute(index, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    })
}

pub(super) fn check_device(device: i32) -> Result<()> {
    driver::init()?;
    let count = raw::device_count()?;
    if !(0..count).contains(&device) {
        bail!(
            NoDevice,
            "there is no device {device}: this process sees {count}, numbered from 0; {}",
            crate::driver::no_device_remedy()
        );
    }
    Ok(())
}
