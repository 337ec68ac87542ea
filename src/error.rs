//! The one error type. Its variants are chosen by what a caller can do about them.

use std::{error::Error, sync::Arc};

/// The result of any call into the SDK.
pub type Result<T, E = CudaError> = std::result::Result<T, E>;

/// Whatever a pipeline's body may fail with.
pub type BodyError = Box<dyn Error + Send + Sync>;

/// Every error from the SDK. The message names the call, the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CudaError {
    /// There is no usable driver: it is missing, a stub or too old.
    #[error("{0}")]
    NoDriver(String),
    /// There is no such device.
    #[error("{0}")]
    NoDevice(String),
    /// NVRTC was not found.
    #[error("{0}")]
    NoCompiler(String),
    /// CUDA C or PTX did not compile or load. The message holds the compiler's log.
    #[error("{0}")]
    Compile(String),
    /// A file or a kernel does not exist.
    #[error("{0}")]
    NotFound(String),
    /// An argument is wrong. Nothing was done.
    #[error("{0}")]
    InvalidArgument(String),
    /// A request is past a stated limit. Nothing was done.
    #[error("{0}")]
    TooLarge(String),
    /// Objects of different contexts were used together.
    #[error("{0}")]
    WrongContext(String),
    /// A pipeline's body put its work on a stream other than its lane's.
    #[error("{0}")]
    WrongStream(String),
    /// A scope was ended, or a per-thread stream used, on another thread.
    #[error("{0}")]
    WrongThread(String),
    /// The call cannot be part of a stream capture.
    #[error("{0}")]
    Capturing(String),
    /// The object was closed, or the process is exiting.
    #[error("{0}")]
    Closed(String),
    /// There is not enough memory. The SDK stays usable.
    #[error("{0}")]
    OutOfMemory(String),
    /// No lane came free in time.
    #[error("{0}")]
    Timeout(String),
    /// A wait was interrupted. The work that it waited for goes on.
    #[error("{0}")]
    Interrupted(String),
    /// A pipeline's body, or another callback, failed with this error.
    #[error("the pipeline's body or another callback failed: {0}")]
    Body(#[source] Arc<dyn Error + Send + Sync>),
    /// The context was reset or destroyed. Open it again and make new objects.
    #[error("{0}")]
    ContextLost(String),
    /// A fault has ended all GPU use in this process. Restart it.
    #[error("{0}")]
    Fatal(String),
    /// This process was forked from one that had used CUDA. Spawn it instead.
    #[error("{0}")]
    Forked(String),
    /// The driver refused a call for another reason.
    #[error("{message}")]
    Driver {
        /// The driver function.
        call: &'static str,
        /// Its `CUresult`.
        code: i32,
        /// What that means.
        message: String,
    },
    /// A bug in the SDK.
    #[error("{0}")]
    Internal(String),
}

/// What a body fails with when its thread is told to stop, as by Ctrl-C. It ends the request even under capture.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
#[cfg_attr(not(feature = "ffi"), allow(dead_code))]
pub(crate) struct Interruption(pub(crate) BodyError);

impl CudaError {
    /// The variant's name.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::NoDriver(_) => "NoDriver",
            Self::NoDevice(_) => "NoDevice",
            Self::NoCompiler(_) => "NoCompiler",
            Self::Compile(_) => "Compile",
            Self::NotFound(_) => "NotFound",
            Self::InvalidArgument(_) => "InvalidArgument",
            Self::TooLarge(_) => "TooLarge",
            Self::WrongContext(_) => "WrongContext",
            Self::WrongStream(_) => "WrongStream",
            Self::WrongThread(_) => "WrongThread",
            Self::Capturing(_) => "Capturing",
            Self::Closed(_) => "Closed",
            Self::OutOfMemory(_) => "OutOfMemory",
            Self::Timeout(_) => "Timeout",
            Self::Interrupted(_) => "Interrupted",
            Self::Body(_) => "Body",
            Self::ContextLost(_) => "ContextLost",
            Self::Fatal(_) => "Fatal",
            Self::Forked(_) => "Forked",
            Self::Driver { .. } => "Driver",
            Self::Internal(_) => "Internal",
        }
    }

    pub(crate) fn is_interruption(&self) -> bool {
        match self {
            Self::Interrupted(_) => true,
            Self::Body(cause) => cause.is::<Interruption>(),
            _ => false,
        }
    }

    /// Whether the driver objects concerned are beyond reach, so that there is nothing to wait for or free.
    pub(crate) fn is_terminal(&self) -> bool {
        matches!(self, Self::ContextLost(_) | Self::Fatal(_) | Self::Forked(_) | Self::Closed(_))
    }
}

/// Returns an error of the given variant, with a formatted message.
macro_rules! bail {
    ($variant:ident, $($message:tt)*) => {
        return Err($crate::error::CudaError::$variant(format!($($message)*)))
    };
}
pub(crate) use bail;
