//! A tensor in a model's files, which is read only when its values are needed.

use crate::error::Result;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Tensor {
    shape: Vec<usize>,
    values: Arc<[f32]>,
}

impl Tensor {
    #[cfg(test)]
    pub(super) fn of(shape: &[usize], values: Vec<f32>) -> Self {
        Self { shape: shape.to_vec(), values: values.into() }
    }

    pub(super) fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its values as float32, row after row.
    pub(super) fn read(&self) -> Result<Vec<f32>> {
        Ok(self.values.to_vec())
    }
}
