//! Finds a folder's tensors by name, and checks their shapes. Only the files' headers are read here.

use super::design::NormKind;
use super::settings::{Settings, file_in, unsupported};
use crate::encoder::hub::Files;
use crate::encoder::network::{Linear, Norm};
use crate::encoder::tensor::{FloatType, Location, StoredTensor, Tensor, WeightsFile};
use crate::error::{CudaError, Result, bail};
use camino::Utf8Path;
use pytorch_reader::{DType, PytorchReader};
use safetensors::tensor::{Dtype, Metadata};
use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;

/// In the order in which transformers looks for them.
const FILE_NAMES: [&str; 4] =
    ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];

/// The limit that the safetensors format sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;

enum Entry {
    Float(Tensor),
    /// The name of another type. That does no harm unless the tensor is needed.
    Other(String),
}

pub(super) struct Weights {
    /// The file, or the index of the files, for messages.
    pub(super) path: String,
    entries: HashMap<String, Entry>,
}

impl Weights {
    pub(super) fn open(files: &Files, folder: &str) -> Result<Self> {
        for name in FILE_NAMES {
            if files.has(&file_in(files, folder, name)?)? {
                return Self::open_named(files, folder, name);
            }
        }
        bail!(
            NotFound,
            "{} has no weights that can be read: there is neither {} nor {}",
            files.name(),
            file_in(files, folder, "model.safetensors")?,
            file_in(files, folder, "pytorch_model.bin")?
        )
    }

    /// Opens one file, or those that an index lists.
    pub(super) fn open_named(files: &Files, folder: &str, name: &str) -> Result<Self> {
        let mut shards = BTreeSet::from([name.to_owned()]);
        if name.ends_with(".index.json") {
            let index = Settings::read_required(files, folder, name)?;
            shards = index.require::<HashMap<String, String>>("weight_map")?.into_values().collect();
        }
        let path = format!("{}/{}", files.name(), file_in(files, folder, name)?);
        let mut weights = Self { path, entries: HashMap::new() };
        for shard in shards {
            let shard = file_in(files, folder, &shard)?;
            let Some(path) = files.find(&shard)? else {
                bail!(NotFound, "{} lacks {shard:?}, which holds weights that it needs", files.name())
            };
            if shard.ends_with(".safetensors") {
                weights.add_safetensors(&path)?;
            } else {
                weights.add_pickle(&path)?;
            }
        }
        Ok(weights)
    }

    fn add_safetensors(&mut self, path: &Utf8Path) -> Result<()> {
        let file = WeightsFile::open(path)?;
        let mut prefix = [0; 8];
        let Some(after_prefix) = file.size().checked_sub(prefix.len() as u64) else {
            return Err(damaged(path, "it has no header"));
        };
        file.read_at(0, &mut prefix)?;
        let header_size = u64::from_le_bytes(prefix);
        if header_size > after_prefix.min(MAX_HEADER_BYTES) {
            return Err(damaged(path, "it does not begin with a whole safetensors header"));
        }
        let mut header = vec![0; header_size as usize];
        file.read_at(prefix.len() as u64, &mut header)?;
        // This also checks that each tensor's place agrees with its shape and with its neighbours.
        let metadata: Metadata = serde_json::from_slice(&header).map_err(|error| damaged(path, error))?;
        let (found, listed) = (after_prefix - header_size, metadata.data_len() as u64);
        if found != listed {
            return Err(damaged(path, format_args!("it has {found} bytes of tensors, but its header lists {listed}")));
        }

        let data_start = file.size() - found;
        for (name, info) in metadata.tensors() {
            let float_type = match info.dtype {
                Dtype::F16 => FloatType::Float16,
                Dtype::BF16 => FloatType::Bfloat16,
                Dtype::F32 => FloatType::Float32,
                Dtype::F64 => FloatType::Float64,
                other => {
                    self.entries.insert(name, Entry::Other(format!("{other:?}")));
                    continue;
                }
            };
            let location = Location::Offset(data_start + info.data_offsets.0 as u64);
            self.add(&info.shape, StoredTensor { file: file.clone(), name, float_type, location });
        }
        Ok(())
    }

    /// The reader follows a pickle's data, and calls nothing that it names.
    fn add_pickle(&mut self, path: &Utf8Path) -> Result<()> {
        let file = WeightsFile::open(path)?;
        let reader = PytorchReader::new(path).map_err(|error| {
            CudaError::InvalidArgument(format!("{path} is damaged, cut short or not a file of plain tensors: {error}"))
        })?;
        for (name, tensor) in reader.tensors() {
            let name = name.clone();
            let float_type = match tensor.dtype() {
                DType::F16 => FloatType::Float16,
                DType::BF16 => FloatType::Bfloat16,
                DType::F32 => FloatType::Float32,
                DType::F64 => FloatType::Float64,
                other => {
                    self.entries.insert(name, Entry::Other(format!("{other:?}")));
                    continue;
                }
            };
            let location = Location::Pickled(tensor.clone());
            self.add(tensor.shape(), StoredTensor { file: file.clone(), name, float_type, location });
        }
        Ok(())
    }

    fn add(&mut self, shape: &[usize], stored: StoredTensor) {
        self.entries.insert(stored.name.clone(), Entry::Float(Tensor::stored(shape, stored)));
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    fn find(&self, name: &str) -> Result<&Tensor> {
        match self.entries.get(name) {
            Some(Entry::Float(tensor)) => Ok(tensor),
            Some(Entry::Other(kind)) => {
                Err(unsupported(format_args!("{} is quantized: its `{name}` has the type {kind}", self.path)))
            }
            None => bail!(InvalidArgument, "{} lacks the tensor `{name}`, which the model needs", self.path),
        }
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.find(name)?;
        let found = tensor.shape();
        if found != shape || shape.contains(&0) {
            let path = &self.path;
            bail!(
                InvalidArgument,
                "`{name}` in {path} has the shape {found:?}, but the model's settings need {shape:?}"
            );
        }
        Ok(tensor.clone())
    }

    /// How many rows a module's weight has, where only the file says.
    pub(super) fn rows(&self, module: &str) -> Result<usize> {
        let shape = self.find(&format!("{module}.weight"))?.shape();
        Ok(shape.first().map_or(1, |&rows| rows.max(1)))
    }

    pub(super) fn matrix(&self, module: &str, rows: usize, columns: usize) -> Result<Tensor> {
        self.tensor(&format!("{module}.weight"), &[rows, columns])
    }

    /// A matrix with any number of rows.
    pub(super) fn table(&self, module: &str, width: usize) -> Result<Tensor> {
        self.matrix(module, self.rows(module)?, width)
    }

    pub(super) fn linear(&self, module: &str, inputs: usize, outputs: usize, has_bias: bool) -> Result<Linear> {
        let weight = self.matrix(module, outputs, inputs)?;
        let bias = if has_bias { Some(self.tensor(&format!("{module}.bias"), &[outputs])?) } else { None };
        Ok(Linear { weight, bias })
    }

    pub(super) fn norm(&self, module: &str, width: usize, epsilon: f32, kind: NormKind) -> Result<Norm> {
        // Checkpoints that came from TensorFlow have its names.
        let (weight, bias) = if self.has(&format!("{module}.gamma")) { ("gamma", "beta") } else { ("weight", "bias") };
        let weight = self.tensor(&format!("{module}.{weight}"), &[width])?;
        let mut norm = Norm { weight, bias: None, epsilon, subtracts_mean: matches!(kind, NormKind::Layer { .. }) };
        match kind {
            NormKind::Layer { has_bias: true } => norm.bias = Some(self.tensor(&format!("{module}.{bias}"), &[width])?),
            NormKind::RmsPlusOne => {
                norm.weight = Tensor::of(&[width], norm.weight.read()?.iter().map(|value| 1.0 + value).collect());
            }
            NormKind::Layer { has_bias: false } | NormKind::Rms => {}
        }
        Ok(norm)
    }
}

fn damaged(path: &Utf8Path, reason: impl Display) -> CudaError {
    CudaError::InvalidArgument(format!("{path} is damaged or cut short: {reason}"))
}
