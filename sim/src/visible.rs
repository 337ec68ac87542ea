//! `CUDA_VISIBLE_DEVICES`, which hides devices and renumbers the rest.

use crate::codes::{INVALID_DEVICE, NO_DEVICE, Result};

pub(crate) const DEVICES: u8 = 2;

pub(crate) fn uuid(device: u8) -> [u8; 16] {
    let mut bytes = *b"cushare sim GPU\0";
    bytes[15] = device;
    bytes
}

/// An entry is a device's number, or enough of its UUID to tell it from the others.
fn device_named(entry: &str) -> Option<u8> {
    let Some(start) = entry.strip_prefix("GPU-") else { return entry.parse().ok().filter(|&device| device < DEVICES) };
    let start = start.replace('-', "").to_ascii_lowercase();
    let text = |device| uuid(device).map(|byte| format!("{byte:02x}")).concat();
    let matching: Vec<_> = (0..DEVICES).filter(|&device| text(device).starts_with(&start)).collect();
    if let [only] = matching[..] { Some(only) } else { None }
}

/// The devices that a process sees, in order. The list ends at the first entry that names none.
pub(crate) fn from_environment() -> Result<Vec<u8>> {
    let Some(list) = std::env::var_os("CUDA_VISIBLE_DEVICES") else { return Ok((0..DEVICES).collect()) };
    let mut visible = Vec::new();
    for device in list.to_string_lossy().split(',').map_while(|entry| device_named(entry.trim())) {
        if visible.contains(&device) {
            return Err(INVALID_DEVICE);
        }
        visible.push(device);
    }
    if visible.is_empty() { Err(NO_DEVICE) } else { Ok(visible) }
}
