//! The headers that NVRTC lacks: NVIDIA's, which are installed beside it, and C's and C++'s, which the SDK supplies.

use std::{fs, io};
use tempfile::TempDir;

/// One of these changes with each release of NVIDIA's headers.
pub(super) const VERSION_FILES: [&str; 3] = ["cuda_runtime_api.h", "cub/version.cuh", "curand.h"];

/// One of NVIDIA's wheels of headers.
struct Package {
    for_cuda_13: &'static str,
    for_cuda_12: &'static str,
    /// How the names of its headers start.
    prefixes: &'static [&'static str],
}

const PACKAGES: [Package; 4] = [
    Package {
        for_cuda_13: "nvidia-cuda-cccl",
        for_cuda_12: "nvidia-cuda-cccl-cu12",
        prefixes: &["cub/", "cuda/", "nv/", "thrust/"],
    },
    Package { for_cuda_13: "nvidia-cuda-crt", for_cuda_12: "nvidia-cuda-nvcc-cu12", prefixes: &["crt/"] },
    Package { for_cuda_13: "nvidia-curand", for_cuda_12: "nvidia-curand-cu12", prefixes: &["curand"] },
    Package {
        for_cuda_13: "nvidia-cuda-runtime",
        for_cuda_12: "nvidia-cuda-runtime-cu12",
        prefixes: &[
            "builtin_types.h",
            "cooperative_groups",
            "cuComplex.h",
            "cuda.h",
            "cuda_awbarrier",
            "cuda_bf16",
            "cuda_fp",
            "cuda_pipeline",
            "cuda_runtime",
            "device_functions.h",
            "device_launch_parameters.h",
            "driver_types.h",
            "math_constants.h",
            "mma.h",
            "vector_functions.h",
            "vector_types.h",
        ],
    },
];

const C_LIBRARY: &str = include_str!("headers/c_library.h");

/// C's headers, and C++'s forms of them. Each gives all of `c_library.h`.
const C_HEADERS: &str = "assert.h float.h inttypes.h limits.h math.h stdbool.h stddef.h stdint.h stdio.h stdlib.h \
                         string.h time.h cassert cfloat cinttypes climits cmath cstddef cstdint cstdio cstdlib \
                         cstring ctime";

/// What only a host can use. They are empty, for the sources that include one and use nothing of it.
const HOST_HEADERS: &str = "iostream string vector unistd.h sys/time.h sys/types.h pthread.h";

/// C++'s headers that libcu++ has under `cuda::std`.
const CPP_HEADERS: [(&str, &str); 4] = [
    ("algorithm", include_str!("headers/algorithm.h")),
    ("limits", include_str!("headers/limits.h")),
    ("type_traits", include_str!("headers/type_traits.h")),
    ("utility", include_str!("headers/utility.h")),
];

/// The name and the text of each header that the SDK supplies.
pub(super) fn supplied() -> Vec<(&'static str, &'static str)> {
    let mut headers = vec![("cushare_c_library.h", C_LIBRARY), ("cub/cub.cuh", include_str!("headers/cub.h"))];
    headers.extend(C_HEADERS.split_whitespace().map(|name| (name, "#include <cushare_c_library.h>\n")));
    headers.extend(HOST_HEADERS.split_whitespace().map(|name| (name, "")));
    headers.extend(CPP_HEADERS);
    headers
}

/// They go in files, since NVRTC would prefer a header in memory to any other of its name, such as libcu++'s `limits`.
pub(super) fn write_supplied() -> io::Result<TempDir> {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("cub"))?;
    fs::create_dir(folder.path().join("sys"))?;
    for (name, text) in supplied() {
        fs::write(folder.path().join(name), text)?;
    }
    Ok(folder)
}

/// What nvcc's host compiler defines of the platform, and NVRTC leaves out. The processor and the compiler stay
/// unnamed, since a source that knew them would reach for their intrinsics.
pub(super) fn platform_macros() -> Vec<String> {
    let platform = ["__linux__", "__linux", "__gnu_linux__", "__unix__", "__unix", "_LP64"].map(|name| (name, 1));
    let layout = [
        ("__CHAR_BIT__", 8),
        ("__SIZEOF_INT__", 4),
        ("__SIZEOF_LONG__", 8),
        ("__SIZEOF_POINTER__", 8),
        ("__ORDER_LITTLE_ENDIAN__", 1234),
        ("__ORDER_BIG_ENDIAN__", 4321),
        ("__BYTE_ORDER__", 1234),
    ];
    platform.iter().chain(&layout).map(|(name, value)| format!("--define-macro={name}={value}")).collect()
}

/// nvcc includes much of the C library unasked, and lets a source have functions for the host.
pub(super) fn options_like_nvcc() -> [String; 2] {
    ["--pre-include=cushare_c_library.h".into(), "--device-as-default-execution-space".into()]
}

fn package_of(header: &str) -> Option<&'static Package> {
    PACKAGES.iter().find(|package| package.prefixes.iter().any(|prefix| header.starts_with(prefix)))
}

pub(super) fn is_nvidias(header: &str) -> bool {
    package_of(header).is_some()
}

/// Adds the package to install to a compiler's log, if it tells of a header of NVIDIA's that is missing.
pub(super) fn with_remedy(log: String, nvrtc_version: i32) -> String {
    let missing = log.split("open source file \"").nth(1).and_then(|rest| rest.split('"').next()).unwrap_or_default();
    let Some(package) = package_of(missing) else { return log };
    let name = if nvrtc_version >= 13_000 { package.for_cuda_13 } else { package.for_cuda_12 };
    format!(
        "{log}\n{missing} is not beside NVRTC: run `pip install {name}` where NVRTC is installed, or name a CUDA \
         toolkit's include folder with the option -I"
    )
}
