//! Makes an error of a result that holds NaN or infinity, for a pipeline whose model never means to give one.

use super::program::Program;
use super::request::{Output, Place};
use crate::base::layout::{ElementType, Layout};
use crate::error::{CudaError, Result};
use std::sync::Arc;

/// Checks the bytes of one output. Only float32 is looked at, since that is what models' results are.
pub(super) fn check_bytes(program: &Program, layout: &Layout, bytes: &[u8]) -> Result<()> {
    let Some(cause) = program.non_finite_cause.get() else { return Ok(()) };
    let is_finite = |word: &[u8; 4]| f32::from_ne_bytes(*word).is_finite();
    if layout.element != ElementType::Float32 || bytes.as_chunks().0.iter().all(is_finite) {
        return Ok(());
    }
    Err(CudaError::Body(Arc::from(Box::from(format!("the result holds NaN or infinity: {cause}")))))
}

/// Checks a request's results. Those that stay on the GPU are downloaded for it.
pub(super) fn check_outputs(program: &Program, outputs: Vec<Output>) -> Result<Vec<Output>> {
    if program.non_finite_cause.get().is_none() {
        return Ok(outputs);
    }
    for Output { layout, place } in &outputs {
        match place {
            Place::Host(bytes) => check_bytes(program, layout, bytes)?,
            Place::Device(buffer) => check_bytes(program, layout, &buffer.download()?)?,
        }
    }
    Ok(outputs)
}
