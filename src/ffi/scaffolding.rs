//! UniFFI's C entry points, generated from `cushare.udl`.

#![allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "the code is generated")]
#![allow(deprecated, reason = "other languages have no `unsafe`, and their callers give their word by calling")]

use super::*;
use crate::*;

uniffi::include_scaffolding!("cushare");

// `Address` is the same Rust type, so this serves both.
uniffi::custom_type!(Size, i64, {
    remote,
    lower: |value| value as i64,
    try_lift: |value| usize::try_from(value).map_err(|_| {
        let error = CudaError::InvalidArgument(format!("a size, an index or a handle cannot be negative, but got {value}"));
        // UniFFI downcasts this to whichever of the two the call throws.
        uniffi::deps::anyhow::Error::new(error.clone()).context(RequestError::from(error))
    }),
});

impl From<uniffi::UnexpectedUniFFICallbackError> for CallbackError {
    fn from(error: uniffi::UnexpectedUniFFICallbackError) -> Self {
        Self::Failed { reason: error.reason, thrown: None }
    }
}
