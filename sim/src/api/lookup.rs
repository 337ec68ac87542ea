//! Finding a function by its name and a CUDA version, as NVIDIA's own clients do for every call.

use super::{address_of, exports, pointers::Ptr};
use crate::codes::{INVALID_VALUE, NOT_FOUND, Result};

const PER_THREAD_DEFAULT_STREAM: u64 = 2;
const FOUND: i32 = 0;
const MISSING: i32 = 1;

/// The CUDA version that brought a later form of a function in, from cudaTypedefs.h.
fn introduced_in(name: &str) -> i32 {
    match name {
        "cuGraphInstantiate_v2" => 11_000,
        "cuStreamGetCaptureInfo_v2" => 11_030,
        "cuCtxCreate_v3" | "cuDeviceGetUuid_v2" => 11_040,
        "cuGetProcAddress_v2" | "cuGraphKernelNodeGetParams_v2" => 12_000,
        "cuStreamGetCaptureInfo_v3" => 12_030,
        "cuCtxCreate_v4" | "cuStreamGetCtx_v2" => 12_050,
        "cuEventElapsedTime_v2" => 12_080,
        "cuCtxGetDevice_v2" | "cuCtxSynchronize_v2" => 13_000,
        "cuLaunchHostFunc_v2" => 13_020,
        // The rest are older than any client, or are refused in every form.
        _ => 0,
    }
}

fn find(name: Ptr<u8>, version: i32, flags: u64) -> Result<Option<usize>> {
    if flags & PER_THREAD_DEFAULT_STREAM != 0 {
        return Err(super::refusal::unsupported("functions for the per-thread default stream"));
    }
    let name = String::from_utf8(name.text()?).or(Err(INVALID_VALUE))?;
    let forms = ["_v4", "_v3", "_v2", ""].map(|suffix| format!("{name}{suffix}"));
    Ok(forms.iter().filter(|form| introduced_in(form) <= version).find_map(|form| address_of(form)))
}

exports!(
    #[Nothing]
    fn cuGetProcAddress(_sim: &mut Sim, name: Ptr<u8>, address: Ptr<usize>, version: i32, flags: u64) -> Result {
        address.set(find(name, version, flags)?.ok_or(NOT_FOUND)?)
    }

    #[Nothing]
    fn cuGetProcAddress_v2(
        _sim: &mut Sim,
        name: Ptr<u8>,
        address: Ptr<usize>,
        version: i32,
        flags: u64,
        status: Ptr<i32>,
    ) -> Result {
        let found = find(name, version, flags)?;
        // The status is optional.
        _ = status.set(if found.is_some() { FOUND } else { MISSING });
        address.set(found.unwrap_or(0))
    }
);
