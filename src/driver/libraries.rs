//! Where the optional libraries are looked for: NVRTC with its headers, and ONNX Runtime with the libraries that it needs.
//!
//! A library's own variable, if it is set, is the only place. Otherwise the order is: the folders that the program has
//! added, Python's wheels, the system's library path, and for NVRTC a CUDA toolkit.

use camino::{Utf8Path, Utf8PathBuf};
use parking_lot::Mutex;

struct Folders(Mutex<Vec<Utf8PathBuf>>);

impl Folders {
    const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    fn add(&self, folder: &str) {
        let mut folders = self.0.lock();
        if folders.iter().all(|known| known != folder) {
            folders.push(folder.into());
        }
    }

    /// These, and then each of `in_wheels` in each folder of Python's packages that has it.
    fn then_wheels(&self, in_wheels: &[&str]) -> Vec<Utf8PathBuf> {
        let mut folders = self.0.lock().clone();
        for packages in PACKAGE_FOLDERS.0.lock().iter() {
            folders.extend(in_wheels.iter().map(|inner| packages.join(inner)).filter(|folder| folder.is_dir()));
        }
        folders
    }
}

static PACKAGE_FOLDERS: Folders = Folders::new();
static NVRTC_FOLDERS: Folders = Folders::new();

/// Names a folder of Python's packages, whose wheels may hold the libraries.
#[cfg(feature = "ffi")]
pub fn add_package_folder(folder: &str) {
    PACKAGE_FOLDERS.add(folder);
}

/// Names a folder to search for NVRTC before the system's library path.
pub fn add_nvrtc_folder(folder: &str) {
    NVRTC_FOLDERS.add(folder);
}

fn chosen_by(variable: &str) -> Option<Utf8PathBuf> {
    std::env::var(variable).ok().filter(|path| !path.is_empty()).map(Utf8PathBuf::from)
}

/// The folders where a CUDA toolkit may be.
fn toolkits() -> impl Iterator<Item = Utf8PathBuf> {
    ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(chosen_by).chain(["/usr/local/cuda".into()])
}

/// The paths to try for NVRTC, in order.
pub(super) fn nvrtc(best_major: i32) -> Vec<Utf8PathBuf> {
    if let Some(path) = chosen_by("CUSHARE_NVRTC") {
        return vec![path];
    }
    let mut folders = NVRTC_FOLDERS.then_wheels(&["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"]);
    // A bare name is looked for on the system's library path.
    folders.push(Utf8PathBuf::new());
    folders.extend(toolkits().map(|root| root.join("lib64")));
    let majors = [best_major].into_iter().chain([13, 12].into_iter().filter(|&major| major != best_major));
    majors.flat_map(|major| folders.iter().map(move |folder| folder.join(format!("libnvrtc.so.{major}")))).collect()
}

/// The folders of NVIDIA's headers that go with the NVRTC at this path.
pub(crate) fn nvrtc_headers(nvrtc: &Utf8Path, major: i32) -> Vec<Utf8PathBuf> {
    let mut folders = Vec::new();
    // conda links the library into `lib`, from the folder that has the headers.
    for library in [Some(nvrtc.to_owned()), nvrtc.canonicalize_utf8().ok()].into_iter().flatten() {
        let Some(root) = library.parent().and_then(Utf8Path::parent) else { continue };
        folders.extend([root.join("include"), root.join("include/cccl")]);
        // Each of CUDA 12's wheels has a folder of its own.
        if root.file_name() == Some("cuda_nvrtc") {
            let wheels = ["cuda_runtime", "cuda_cccl", "cuda_nvcc", "curand"];
            folders.extend(wheels.map(|wheel| root.with_file_name(wheel).join("include")));
        }
    }
    // The wheels that PyTorch brings have only some of the headers.
    for root in toolkits() {
        if root.join(format!("lib64/libnvrtc.so.{major}")).exists() {
            folders.extend([root.join("include"), root.join("include/cccl")]);
        }
    }
    let mut distinct = Vec::new();
    for folder in folders.iter().filter_map(|folder| folder.canonicalize_utf8().ok()) {
        if !distinct.contains(&folder) {
            distinct.push(folder);
        }
    }
    distinct
}

#[cfg(feature = "onnx")]
pub(crate) mod onnxruntime {
    use super::{Folders, chosen_by};
    use camino::{Utf8Path, Utf8PathBuf};

    const NAME: &str = "libonnxruntime.so";
    /// Each comes before those that need it.
    const NVIDIA_LIBRARIES: [&str; 7] = [
        "libcudart.so.",
        "libcublasLt.so.",
        "libcublas.so.",
        "libcurand.so.",
        "libnvJitLink.so.",
        "libcufft.so.",
        "libcudnn.so.",
    ];

    static FOLDERS: Folders = Folders::new();

    /// Names a folder to search for ONNX Runtime, after `CUSHARE_ONNXRUNTIME` and before the system's library path.
    pub fn add_onnxruntime_folder(folder: &str) {
        FOLDERS.add(folder);
    }

    /// The paths to try, in order.
    pub(crate) fn candidates() -> Vec<Utf8PathBuf> {
        if let Some(chosen) = chosen_by("CUSHARE_ONNXRUNTIME") {
            let inside = files_named(&chosen, NAME);
            return if inside.is_empty() { vec![chosen] } else { inside };
        }
        let folders = FOLDERS.then_wheels(&["onnxruntime/capi"]);
        let mut paths: Vec<_> = folders.iter().flat_map(|folder| files_named(folder, NAME)).collect();
        paths.extend([format!("{NAME}.1").into(), NAME.into()]);
        paths
    }

    /// What the CUDA provider needs from NVIDIA's wheels, which lie beside ONNX Runtime's and not on the library path.
    pub(crate) fn nvidia_libraries(runtime: &Utf8Path) -> Vec<Utf8PathBuf> {
        let Some(packages) = runtime.ancestors().nth(3) else { return Vec::new() };
        let wheels = files_named(&packages.join("nvidia"), "");
        let in_wheels = |name| wheels.iter().flat_map(move |wheel| files_named(&wheel.join("lib"), name));
        NVIDIA_LIBRARIES.into_iter().flat_map(in_wheels).collect()
    }

    /// The files of a folder whose names begin with `prefix`, in order.
    fn files_named(folder: &Utf8Path, prefix: &str) -> Vec<Utf8PathBuf> {
        let entries = folder.read_dir_utf8().into_iter().flatten().flatten();
        let mut files: Vec<_> =
            entries.filter(|entry| entry.file_name().starts_with(prefix)).map(|entry| entry.into_path()).collect();
        files.sort();
        files
    }
}
