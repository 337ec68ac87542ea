//! UniFFI's C entry points, generated from `cushare.udl`.

#![allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "the code is generated")]
#![allow(deprecated, reason = "other languages have no `unsafe`, and their callers give their word by calling")]

use super::wakeups::{poll_future, take_wakeups};
use super::*;
// The crate's root has Rust's own forms of these.
use super::{CallOptions, EncoderOptions};
use crate::CudaError as ErrorKind;
use crate::*;
use sha2::{Digest, Sha256};
use std::sync::Arc;

uniffi::include_scaffolding!("cushare");

/// UniFFI passes only the message of an enum such as the crate's error, so that crosses inside this one.
#[derive(Debug, thiserror::Error)]
pub enum CudaError {
    #[error("{error}")]
    Failed { error: ErrorKind, driver: Option<DriverFailure>, thrown: Option<Arc<dyn Cause>> },
}

#[derive(Debug)]
pub struct DriverFailure {
    call: String,
    code: i32,
}

impl From<ErrorKind> for CudaError {
    fn from(error: ErrorKind) -> Self {
        let driver = match error {
            ErrorKind::Driver { call, code, .. } => Some(DriverFailure { call: call.into(), code }),
            _ => None,
        };
        Self::Failed { driver, thrown: thrown_by_callback(&error), error }
    }
}

fn interface_digest() -> i64 {
    let digest = Sha256::digest(include_str!("../cushare.udl"));
    i64::from_be_bytes(*digest.first_chunk().expect("a digest has 32 bytes"))
}

// `Address` is the same Rust type, so this serves both.
uniffi::custom_type!(Size, i64, {
    remote,
    lower: |value| value as i64,
    try_lift: |value| usize::try_from(value).map_err(|_| {
        let message = format!("a size, an index or a handle cannot be negative, but got {value}");
        CudaError::from(ErrorKind::InvalidArgument(message)).into()
    }),
});

impl From<uniffi::UnexpectedUniFFICallbackError> for CallbackError {
    fn from(error: uniffi::UnexpectedUniFFICallbackError) -> Self {
        Self::Failed { reason: error.reason, thrown: None }
    }
}
