//! Making a pipeline from an ONNX file.

use super::arrays::{Arrays, TOKENS};
use super::body::{Body, Provider};
use super::cuda::CudaModel;
use super::cuda_provider::CudaProvider;
use super::file::ModelFile;
use super::guards::Guards;
use super::library::{Runtime, c_text};
use super::preparing::{self, QUANTIZED};
use super::{cpu, operators};
use crate::base::{exit::InLibrary, report};
use crate::context::preserve_context;
use crate::driver;
use crate::error::{Result, bail};
use crate::pipeline::{ModelSettings, Pipeline, PipelineBuilder};
use camino::Utf8Path;
use std::path::Path;
use std::sync::Arc;

/// One pack fills the GPU, and a second lane hides the gap between two.
const PACKED_LANES: usize = 2;
const PACKED_REQUESTS: usize = 128;
const PACKED_ROWS: usize = 16384;
/// For a side whose free axes have no `max_sizes`.
const UNBOUNDED_BYTES: usize = 16 << 20;

/// Says which ONNX Runtime there is, or what is wrong with it.
pub(crate) fn examine() -> Result<String> {
    let _inside = InLibrary::enter()?;
    let runtime = Runtime::get()?;
    let found = format!("{} (version {})", runtime.path, runtime.version);
    if driver::load().is_ok_and(|driver| !driver.is_simulator()) {
        let _guard = preserve_context()?;
        CudaProvider::get(runtime)?;
        return Ok(format!("{found}, with its CUDA provider"));
    }
    Ok(found)
}

fn warn_of_running_alone(file: &ModelFile, reason: &str) {
    report::warn(format!("{} runs each request alone: {reason}", file.path));
}

fn warn_of_no_graphs(file: &ModelFile, model: &CudaModel, wants_graphs: bool) {
    let path = &file.path;
    if model.has_cpu_nodes {
        report::warn(format!("{path} runs without graphs, and in part on the CPU: ONNX Runtime puts some nodes there"));
    } else if wants_graphs && let Some(obstacle) = &model.obstacle_to_graphs {
        report::warn(format!("{path} runs without graphs: {obstacle}"));
    }
}

impl PipelineBuilder<'_> {
    /// Makes a pipeline that runs an ONNX file with ONNX Runtime, whose library is loaded now.
    ///
    /// The file declares the arrays. One in cushare's packed format packs, with 2 lanes, 128 requests and 16,384
    /// rows unless set. Any other packs only if `max_packed_requests` is set, and its graph keeps the rows apart.
    pub fn build_from_onnx(self, path: impl AsRef<Path>) -> Result<Pipeline> {
        let Some(path) = Utf8Path::from_path(path.as_ref()) else {
            bail!(InvalidArgument, "the path {} is not UTF-8: rename the file", path.as_ref().display());
        };
        if self.declares_arrays() {
            bail!(InvalidArgument, "an ONNX file declares its own arrays: leave `inputs` and `outputs` out");
        }
        self.context.shared.get()?.core.check()?;
        let mut file = ModelFile::read(path)?;
        let mut arrays = Arrays::of(&file)?;
        let runtime = Runtime::get()?;
        let (builder, guards) = if arrays.token_limits.is_some() {
            preparing::narrow_packed(&file, &mut arrays);
            (self.for_packed(&file, &arrays)?, Guards::default())
        } else {
            self.for_ordinary(&mut file, &mut arrays)
        };
        let Arrays { inputs, mut feeds, token_limits, .. } = arrays;
        for mark in &guards.marks {
            feeds.names.outputs.push(c_text(&mark.output)?);
        }
        let wants_graphs = builder.wants_graphs();
        let max_requests = builder.max_packed_requests.unwrap_or(0);
        builder.build_for_streams(|streams| {
            let provider = if driver::load()?.is_simulator() {
                Provider::Cpu(cpu::open(runtime, &file, token_limits)?)
            } else {
                let model = CudaModel::load(runtime, &file, token_limits, streams.clone())?;
                warn_of_no_graphs(&file, &model, wants_graphs);
                Provider::Cuda(Box::new(model))
            };
            let body =
                Body { provider, feeds, inputs, guards: Arc::new(guards), skips_replay_check: token_limits.is_some() };
            body.finish(streams, max_requests)
        })
    }

    fn for_packed(self, file: &ModelFile, arrays: &Arrays) -> Result<Self> {
        let limits = arrays.token_limits.expect("a packed file has them");
        let (chosen_min, chosen_max) = self.size_limits(TOKENS);
        let max = chosen_max.unwrap_or(limits.max);
        if max > limits.max {
            bail!(TooLarge, "max_sizes allows {max} tokens, and {} takes at most {}", file.path, limits.max);
        }
        let is_quantized = operators::is_dynamically_quantized(file);
        if is_quantized {
            warn_of_running_alone(file, QUANTIZED);
        }
        // The file needs offsets, so a request that runs alone is a pack of one.
        let requests = if is_quantized { 1 } else { self.max_packed_requests.unwrap_or(PACKED_REQUESTS).max(1) };
        let lanes = self.lanes.unwrap_or(PACKED_LANES);
        let settings = ModelSettings {
            outputs_are_hints: false,
            rounds_up: !is_quantized,
            unbounded_bytes: UNBOUNDED_BYTES,
            default_packed_rows: Some(PACKED_ROWS.min(max.saturating_mul(requests)).max(max).max(1)),
        };
        Ok(self
            .inputs(arrays.inputs.clone())
            .outputs(arrays.outputs.clone())
            .min_size(TOKENS, chosen_min.unwrap_or(0).max(limits.min))
            .max_size(TOKENS, max)
            .max_packed_requests(requests)
            .lanes(lanes)
            .with_model_settings(settings))
    }

    fn for_ordinary(self, file: &mut ModelFile, arrays: &mut Arrays) -> (Self, Guards) {
        let settings = |outputs_are_hints| ModelSettings {
            outputs_are_hints,
            rounds_up: true,
            unbounded_bytes: UNBOUNDED_BYTES,
            default_packed_rows: None,
        };
        if self.max_packed_requests.is_some_and(|requests| requests > 0) {
            match preparing::in_packs(file, arrays) {
                Ok(guards) => {
                    let builder = self.inputs(arrays.inputs.clone()).outputs(arrays.outputs.clone());
                    return (builder.with_model_settings(settings(false)), guards);
                }
                Err(reason) => warn_of_running_alone(file, &reason),
            }
        }
        let guards = preparing::alone(file, arrays);
        // Only a pipeline with inputs can declare outputs.
        let outputs = if arrays.inputs.is_empty() { Vec::new() } else { arrays.outputs.clone() };
        let builder = self.inputs(arrays.inputs.clone()).outputs(outputs).max_packed_requests(0);
        (builder.with_model_settings(settings(true)), guards)
    }
}
