//! Tells the core where Python's packages are, since their wheels may hold NVRTC and ONNX Runtime.

use pyo3::prelude::*;

use crate::interpreter;

pub fn add_package_folders(py: Python<'_>) -> PyResult<()> {
    for entry in interpreter::import(py, "sys")?.getattr("path")?.try_iter()? {
        // Python ignores an entry that is no string. One that is not UTF-8 cannot reach the core.
        let Ok(entry) = entry?.extract::<String>() else { continue };
        // An empty entry is the current folder, which may have been deleted.
        let Ok(folder) = std::path::absolute(std::path::Path::new(".").join(entry)) else { continue };
        if let Some(folder) = folder.to_str() {
            cushare::ffi::add_package_folder(folder);
        }
    }
    Ok(())
}
