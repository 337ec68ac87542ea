//! The driver's result codes.

pub(crate) type Code = i32;
pub(crate) type Result<T = (), E = Code> = std::result::Result<T, E>;

macro_rules! codes {
    ($($number:literal $name:ident $meaning:literal,)*) => {
        $(#[allow(dead_code, reason = "some codes are only injected")] pub(crate) const $name: Code = $number;)*

        /// A code's name and meaning, each ending in NUL.
        pub(crate) fn describe(code: Code) -> Result<(&'static str, &'static str)> {
            match code {
                0 => Ok(("CUDA_SUCCESS\0", "no error\0")),
                $($number => Ok((concat!("CUDA_ERROR_", stringify!($name), "\0"), concat!($meaning, "\0"))),)*
                _ => Err(INVALID_VALUE),
            }
        }
    };
}

codes! {
    1 INVALID_VALUE "an argument is not valid",
    2 OUT_OF_MEMORY "out of memory",
    3 NOT_INITIALIZED "the driver is not initialised",
    4 DEINITIALIZED "the driver is shutting down",
    34 STUB_LIBRARY "the driver is a stub",
    100 NO_DEVICE "there is no device",
    101 INVALID_DEVICE "there is no such device",
    200 INVALID_IMAGE "the image is not PTX, which is all that the simulator runs",
    201 INVALID_CONTEXT "there is no valid context",
    214 ECC_UNCORRECTABLE "the device's memory has failed",
    218 INVALID_PTX "the PTX did not compile",
    222 UNSUPPORTED_PTX_VERSION "the PTX is newer than the driver",
    301 FILE_NOT_FOUND "there is no such file",
    400 INVALID_HANDLE "a handle is not valid",
    401 ILLEGAL_STATE "the call is not allowed in this state",
    500 NOT_FOUND "there is no such name",
    600 NOT_READY "the work has not finished",
    700 ILLEGAL_ADDRESS "an illegal memory access was made",
    709 CONTEXT_IS_DESTROYED "the context is destroyed",
    710 ASSERT "an assertion failed on the device",
    712 HOST_MEMORY_ALREADY_REGISTERED "the memory is already pinned",
    713 HOST_MEMORY_NOT_REGISTERED "the memory is not pinned",
    715 ILLEGAL_INSTRUCTION "an instruction was used illegally",
    716 MISALIGNED_ADDRESS "an address is misaligned",
    719 LAUNCH_FAILED "a kernel failed",
    720 COOPERATIVE_LAUNCH_TOO_LARGE "a cooperative launch has more blocks than can run at once",
    800 NOT_PERMITTED "the call is not permitted here",
    801 NOT_SUPPORTED "the simulator does not model this call",
    900 STREAM_CAPTURE_UNSUPPORTED "the call is not permitted during a capture",
    901 STREAM_CAPTURE_INVALIDATED "an earlier error spoiled the capture",
    902 STREAM_CAPTURE_MERGE "two captures would be merged",
    903 STREAM_CAPTURE_UNMATCHED "the capture did not begin on this stream",
    904 STREAM_CAPTURE_UNJOINED "a stream did not rejoin the capture",
    905 STREAM_CAPTURE_ISOLATION "a capture would depend on work outside it",
    906 STREAM_CAPTURE_IMPLICIT "the legacy stream would depend on a capture",
    907 CAPTURED_EVENT "the event was recorded in a capture",
    908 STREAM_CAPTURE_WRONG_THREAD "the capture began on another thread",
    999 UNKNOWN "an unknown error",
}
