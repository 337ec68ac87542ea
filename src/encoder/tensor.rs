//! A tensor in a model's files, which is read only when its values are needed.
//!
//! The files are read and never mapped, since a mapped file that is cut later kills the process.

use super::hub::refuse_lfs_pointer;
use crate::error::{CudaError, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use half::{bf16, f16, slice::HalfFloatSliceExt};
use std::{fs::File, io::Read, ops::Range, os::unix::fs::FileExt, sync::Arc, time::SystemTime};

/// An open file of weights.
pub(super) struct WeightsFile {
    path: Utf8PathBuf,
    file: File,
    size: u64,
    modified: SystemTime,
}

impl WeightsFile {
    pub(super) fn open(path: &Utf8Path) -> Result<Arc<Self>> {
        let cannot_read = |error| cannot_read(path, error);
        let file = File::open(path).map_err(cannot_read)?;
        let (size, modified) = size_and_time(&file).map_err(cannot_read)?;
        let mut start = Vec::new();
        (&file).take(128).read_to_end(&mut start).map_err(cannot_read)?;
        refuse_lfs_pointer(path, &start)?;
        Ok(Arc::new(Self { path: path.into(), file, size, modified }))
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.unless_changed(self.file.read_exact_at(bytes, offset))
    }

    /// Passes on the outcome of a read, if the file is still what it was when it was opened.
    fn unless_changed<T>(&self, outcome: std::io::Result<T>) -> Result<T> {
        let now = size_and_time(&self.file).map_err(|error| cannot_read(&self.path, error))?;
        if now != (self.size, self.modified) {
            bail!(InvalidArgument, "{} has changed since the model was opened: open the model again", self.path);
        }
        outcome.map_err(|error| cannot_read(&self.path, error))
    }
}

fn size_and_time(file: &File) -> std::io::Result<(u64, SystemTime)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

fn cannot_read(path: &Utf8Path, error: std::io::Error) -> CudaError {
    CudaError::InvalidArgument(format!("cannot read {path}: {error}"))
}

/// The type of a tensor's values in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FloatType {
    Float16,
    Bfloat16,
    Float32,
    Float64,
}

/// Where a tensor's bytes are.
pub(super) enum Location {
    /// Row after row, from this offset.
    Offset(u64),
    /// In a PyTorch checkpoint, whose reader gives only whole tensors.
    Pickled(pytorch_reader::Tensor),
}

pub(super) struct StoredTensor {
    pub(super) file: Arc<WeightsFile>,
    pub(super) name: String,
    pub(super) float_type: FloatType,
    pub(super) location: Location,
}

impl StoredTensor {
    /// Reads a range of its values, counted row after row.
    fn read(&self, range: Range<usize>) -> Result<Vec<f32>> {
        let values = match self.float_type {
            FloatType::Float16 => self.read_as::<f16>(range)?.to_f32_vec(),
            FloatType::Bfloat16 => self.read_as::<bf16>(range)?.to_f32_vec(),
            FloatType::Float32 => self.read_as::<f32>(range)?,
            FloatType::Float64 => self.read_as::<f64>(range)?.into_iter().map(|value| value as f32).collect(),
        };
        // A search that could stop early would not be vectorized.
        if !values.iter().fold(true, |are_finite, value| are_finite & value.is_finite()) {
            bail!(InvalidArgument, "{} is damaged: its tensor `{}` holds NaN or infinity", self.file.path, self.name);
        }
        Ok(values)
    }

    fn read_as<T: bytemuck::Pod>(&self, range: Range<usize>) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(range.len());
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        let start = range.start * size_of::<T>();
        match &self.location {
            Location::Offset(offset) => self.file.read_at(offset + start as u64, bytes)?,
            Location::Pickled(tensor) => {
                let whole = self.file.unless_changed(tensor.read())?;
                bytes.copy_from_slice(&whole[start..start + bytes.len()]);
            }
        }
        Ok(values)
    }
}

#[derive(Clone)]
enum Values {
    Stored(Arc<StoredTensor>),
    InMemory(Arc<Vec<f32>>),
}

#[derive(Clone)]
pub(super) struct Tensor {
    shape: Vec<usize>,
    values: Values,
    /// How many rows of the values come before its own.
    first_row: usize,
}

impl Tensor {
    pub(super) fn of(shape: &[usize], values: Vec<f32>) -> Self {
        assert_eq!(shape.iter().product::<usize>(), values.len());
        Self { shape: shape.to_vec(), values: Values::InMemory(Arc::new(values)), first_row: 0 }
    }

    pub(super) fn stored(shape: &[usize], stored: StoredTensor) -> Self {
        Self { shape: shape.to_vec(), values: Values::Stored(Arc::new(stored)), first_row: 0 }
    }

    /// One of `count` equal parts, into which its rows must divide.
    pub(super) fn part(&self, index: usize, count: usize) -> Self {
        let mut part = self.clone();
        part.shape[0] /= count;
        part.first_row += index * part.shape[0];
        part
    }

    pub(super) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(super) fn float_type(&self) -> FloatType {
        match &self.values {
            Values::Stored(stored) => stored.float_type,
            Values::InMemory(_) => FloatType::Float32,
        }
    }

    /// Its values as float32, row after row.
    pub(super) fn read(&self) -> Result<Vec<f32>> {
        self.read_rows(0..self.shape[0])
    }

    /// The same, for some of its rows. To read a tensor in many parts, call `for_reading_in_parts` first.
    pub(super) fn read_rows(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        if rows.start > rows.end || rows.end > self.shape[0] {
            bail!(Internal, "rows {rows:?} were asked of a tensor of the shape {:?}", self.shape);
        }
        let width: usize = self.shape[1..].iter().product();
        let range = (self.first_row + rows.start) * width..(self.first_row + rows.end) * width;
        match &self.values {
            Values::Stored(stored) => stored.read(range),
            Values::InMemory(values) => Ok(values[range].to_vec()),
        }
    }

    /// The same tensor, of which a few rows cost little to read. One that is pickled is read into memory for that.
    pub(super) fn for_reading_in_parts(&self) -> Result<Self> {
        match &self.values {
            Values::Stored(stored) if matches!(stored.location, Location::Pickled(_)) => {
                Ok(Self::of(&self.shape, self.read()?))
            }
            _ => Ok(self.clone()),
        }
    }
}
