//! The arrays that a file's pipeline declares, and the metadata of a packed file. See docs/onnx.md for the format.

use super::file::ModelFile;
use super::library::c_text;
use super::proto::{self, Dimension, Value, element::STRING};
use super::session::Names;
use super::tensor;
use crate::error::{Result, bail};
use crate::memory::Buffer;
use crate::pipeline::{ArraySpec, Axis, Lane, ValueRange};
use std::sync::Arc;

const FORMAT_VERSION: usize = 1;
pub(super) const TOKENS: &str = "tokens";
const REQUESTS: &str = "requests";
const OFFSETS: &str = "offsets";
pub(super) const POSITIONS: &str = "positions";

/// Where a run takes one of the file's inputs from.
#[derive(Clone, Copy)]
enum Source {
    Declared(usize),
    Offsets,
    Positions,
}

/// How a lane's arrays go into a run.
pub(super) struct Feeds {
    /// The file's own outputs, and then the marks of its checks.
    pub(super) names: Names,
    pub(super) own_outputs: usize,
    sources: Vec<Source>,
}

impl Feeds {
    /// In the order of the names.
    pub(super) fn buffers(&self, lane: &Lane) -> Result<Vec<Arc<Buffer>>> {
        let declared = lane.inputs()?;
        let buffer = |source: &Source| {
            let buffer = match source {
                Source::Declared(index) => declared.get(*index).cloned(),
                Source::Offsets => lane.offsets()?,
                Source::Positions => lane.positions()?,
            };
            buffer.map_or_else(|| bail!(InvalidArgument, "this request lacks an input of the model"), Ok)
        };
        self.sources.iter().map(buffer).collect()
    }
}

/// The limits on a request to a packed file.
#[derive(Clone, Copy)]
pub(super) struct TokenLimits {
    pub(super) min: usize,
    pub(super) max: usize,
}

pub(super) struct Arrays {
    pub(super) inputs: Vec<ArraySpec>,
    pub(super) outputs: Vec<ArraySpec>,
    pub(super) feeds: Feeds,
    /// Only a file that was exported as packed has them.
    pub(super) token_limits: Option<TokenLimits>,
}

/// The name that an axis gets if the file gives it none.
pub(super) fn unnamed_axis(array: &str, place: usize) -> Axis {
    Axis::Named { name: format!("{array}.{place}") }
}

fn axis(array: &str, place: usize, dimension: &Dimension) -> Axis {
    match (dimension.size.map(usize::try_from), dimension.name.as_deref()) {
        (Some(Ok(size)), _) => Axis::Fixed { size },
        (_, None | Some("")) => unnamed_axis(array, place),
        (_, Some(name)) => name.into(),
    }
}

fn describe_other(kind: Option<&proto::Kind>) -> String {
    match kind {
        Some(proto::Kind { tensor: Some(tensor), .. }) if tensor.element == STRING => "a tensor of strings".into(),
        Some(proto::Kind { tensor: Some(tensor), .. }) => format!("a tensor of ONNX's type {}", tensor.element),
        Some(kind) if kind.sequence.is_some() => "a sequence".into(),
        Some(kind) if kind.map.is_some() => "a map".into(),
        Some(kind) if kind.sparse_tensor.is_some() => "a sparse tensor".into(),
        Some(kind) if kind.optional.is_some() => "an optional value".into(),
        _ => "of no known type".into(),
    }
}

fn spec(file: &ModelFile, value: &Value, side: &str) -> Result<ArraySpec> {
    let Value { name, kind } = value;
    let tensor = value.tensor();
    let Some((tensor, element)) = tensor.and_then(|tensor| Some((tensor, tensor::element_of(tensor.element)?))) else {
        bail!(
            InvalidArgument,
            "{side} `{name}` of {} is {}, and a pipeline takes only tensors of numbers or bools: export the model \
             without that step",
            file.path,
            describe_other(kind.as_ref())
        );
    };
    let axes = match &tensor.shape {
        Some(shape) => &shape.axes[..],
        None if side == "output" => &[],
        None => bail!(InvalidArgument, "input `{name}` of {} has no rank: export it with a shape", file.path),
    };
    let shape = axes.iter().enumerate().map(|(place, dimension)| axis(name, place, dimension)).collect();
    Ok(ArraySpec { name: name.clone(), element, shape, values: None, is_optional: false })
}

/// The SDK's entries in a file's metadata.
struct Metadata<'a>(&'a ModelFile);

impl Metadata<'_> {
    fn get<T>(&self, key: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(text) = proto::look_up(&self.0.metadata, &format!("cushare.{key}")) else { return Ok(None) };
        match parse(&text) {
            Some(value) => Ok(Some(value)),
            None => bail!(InvalidArgument, "{} is damaged: its metadata has {text:?} for cushare.{key}", self.0.path),
        }
    }

    fn count(&self, key: &str) -> Result<Option<usize>> {
        self.get(key, |text| text.parse().ok())
    }

    fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key, |text| text.parse().ok())?.unwrap_or(false))
    }

    fn range(&self, key: &str) -> Result<Option<ValueRange>> {
        self.get(key, |text| {
            let (start, end) = text.split_once("..")?;
            Some(ValueRange { lowest: start.parse().ok()?, highest: end.parse::<i64>().ok()?.checked_sub(1)? })
        })
    }

    fn token_limits(&self) -> Result<Option<TokenLimits>> {
        let path = &self.0.path;
        if let Some(version) = self.count("format_version")?.filter(|&version| version > FORMAT_VERSION) {
            bail!(
                InvalidArgument,
                "{path} has version {version} of cushare's format, and this SDK reads up to {FORMAT_VERSION}: upgrade \
                 cushare"
            );
        }
        if !self.flag("packed")? {
            return Ok(None);
        }
        let Some(max) = self.count("max_size.tokens")? else {
            bail!(InvalidArgument, "{path} is damaged: its metadata lacks cushare.max_size.tokens");
        };
        Ok(Some(TokenLimits { min: self.count("min_size.tokens")?.unwrap_or(1), max }))
    }
}

impl Arrays {
    pub(super) fn of(file: &ModelFile) -> Result<Self> {
        let metadata = Metadata(file);
        let token_limits = metadata.token_limits()?;
        let is_packed = token_limits.is_some();
        let mut names = Names { inputs: Vec::new(), outputs: Vec::new() };
        let mut sources = Vec::new();
        let mut inputs = Vec::new();
        for value in file.graph.fed_inputs() {
            names.inputs.push(c_text(&value.name)?);
            match value.name.as_str() {
                OFFSETS if is_packed => sources.push(Source::Offsets),
                POSITIONS if is_packed => sources.push(Source::Positions),
                name => {
                    let mut input = spec(file, value, "input")?;
                    input.is_optional = metadata.flag(&format!("optional.{name}"))?;
                    input.values = metadata.range(&format!("values.{name}"))?;
                    sources.push(Source::Declared(inputs.len()));
                    inputs.push(input);
                }
            }
        }
        let mut outputs = Vec::new();
        for value in &file.graph.outputs {
            names.outputs.push(c_text(&value.name)?);
            let mut output = spec(file, value, "output")?;
            if is_packed && output.shape.first() == Some(&REQUESTS.into()) {
                output.shape.remove(0);
            }
            outputs.push(output);
        }
        let feeds = Feeds { names, own_outputs: outputs.len(), sources };
        Ok(Self { inputs, outputs, feeds, token_limits })
    }
}
