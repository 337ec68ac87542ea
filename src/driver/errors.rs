//! From the driver's failures to typed errors.

use super::api::Failure;
use super::codes::code;
use crate::base::process;
use crate::error::CudaError;

impl From<Failure> for CudaError {
    #[cold]
    fn from(failure: Failure) -> Self {
        if let Err(error) = process::check() {
            return error;
        }
        let Failure { call, code } = failure;
        let cause = failure.describe();
        match code {
            code::OUT_OF_MEMORY => Self::OutOfMemory(format!("{cause}: drop what you can, and try again")),
            // These say so only in the child of a process in which another library had called cuInit.
            code::NOT_INITIALIZED if matches!(call, "cuInit" | "cuDriverGetVersion") => {
                process::note_fork();
                process::forked_error()
            }
            code::DEINITIALIZED => Self::Closed(format!("{cause}: the process is exiting")),
            code::STUB_LIBRARY => Self::NoDriver(format!(
                "{cause}: this library is the CUDA toolkit's stub. Take its `stubs` folder off LD_LIBRARY_PATH, and \
                 install NVIDIA's driver or set CUSHARE_DRIVER=sim"
            )),
            code::NO_DEVICE => Self::NoDevice(format!("{cause}: {}", no_device_remedy())),
            code::CONTEXT_IS_DESTROYED => Self::ContextLost(format!("{cause}: open it again and make new objects")),
            900..=908 => Self::Capturing(format!("{cause}: do this outside stream capture")),
            _ if call == "cuInit" => Self::NoDriver(format!("{cause}: check the driver with nvidia-smi")),
            _ => Self::Driver { call, code, message: cause },
        }
    }
}

pub(crate) fn no_device_remedy() -> String {
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(visible) => format!("CUDA_VISIBLE_DEVICES={visible:?} may be hiding devices, so correct or unset it"),
        Err(_) => "check the devices with nvidia-smi".into(),
    }
}
