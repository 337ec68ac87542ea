//! Making a pipeline from an ONNX file.

use super::arrays::{Arrays, Feeds, TOKENS, TokenLimits};
use super::cuda::CudaModel;
use super::cuda_provider::CudaProvider;
use super::file::ModelFile;
use super::library::Runtime;
use super::pack_check::{self, Verdict};
use super::session::Session;
use super::{cpu, operators};
use crate::base::{process, report};
use crate::context::preserve_context;
use crate::driver;
use crate::error::{Result, bail};
use crate::pipeline::{MadeBody, ModelSettings, Pipeline, PipelineBuilder};
use crate::stream::StreamRef;
use camino::Utf8Path;
use std::path::Path;
use std::sync::Arc;

/// One pack fills the GPU, and a second lane hides the gap between two.
const PACKED_LANES: usize = 2;
const PACKED_REQUESTS: usize = 128;
const PACKED_ROWS: usize = 16384;
/// For a side whose free axes have no `max_sizes`.
const UNBOUNDED_BYTES: usize = 16 << 20;
const QUANTIZED: &str = "dynamic quantization takes its scale from all rows, so neighbours would change an answer";

/// Says which ONNX Runtime there is, or what is wrong with it.
pub(crate) fn examine() -> Result<String> {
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

fn cpu_body(session: Arc<Session>, feeds: Feeds) -> MadeBody {
    MadeBody { body: Box::new(move |lane| Ok(cpu::run(&session, &feeds, lane)?)), allows_graphs: false }
}

fn cuda_body(
    runtime: &Runtime,
    file: &ModelFile,
    arrays: Arrays,
    streams: Vec<StreamRef>,
    wants_graphs: bool,
) -> Result<MadeBody> {
    let model = CudaModel::load(runtime, file, streams)?;
    let path = &file.path;
    if model.has_cpu_nodes {
        report::warn(format!("{path} runs without graphs, and in part on the CPU: ONNX Runtime puts some nodes there"));
    } else if wants_graphs && let Some(obstacle) = &model.obstacle_to_graphs {
        report::warn(format!("{path} runs without graphs: {obstacle}"));
    }
    let allows_graphs = !model.has_cpu_nodes && model.obstacle_to_graphs.is_none();
    // The exporter uses only operators that are known to keep to their stream.
    let skips_replay_check = arrays.token_limits.is_some();
    let feeds = arrays.feeds;
    Ok(MadeBody {
        body: Box::new(move |lane| {
            lane.notes.lock().skips_replay_check = skips_replay_check;
            Ok(model.run(&feeds, lane)?)
        }),
        allows_graphs,
    })
}

impl PipelineBuilder<'_> {
    /// Makes a pipeline that runs an ONNX file with ONNX Runtime, whose library is loaded now.
    ///
    /// The file declares the arrays. One from `python -m cushare export` packs, with 2 lanes, 128 requests and 16,384
    /// rows unless set. Any other packs only if `max_packed_requests` is set, and a check shows no change in its answers.
    pub fn build_from_onnx(self, path: impl AsRef<Path>) -> Result<Pipeline> {
        let Some(path) = Utf8Path::from_path(path.as_ref()) else {
            bail!(InvalidArgument, "the path {} is not UTF-8: rename the file", path.as_ref().display());
        };
        if self.declares_arrays() {
            bail!(InvalidArgument, "an ONNX file declares its own arrays: leave `inputs` and `outputs` out");
        }
        self.context.shared.get()?.core.check()?;
        let file = ModelFile::read(path)?;
        let arrays = Arrays::of(&file)?;
        let runtime = Runtime::get()?;
        let simulated_session = match driver::load()?.is_simulator() {
            true => Some(Arc::new(cpu::open(runtime, &file)?)),
            false => None,
        };
        let builder = match arrays.token_limits {
            Some(limits) => self.for_exported(&file, &arrays, limits)?,
            None => self.for_ordinary(&file, &arrays, || match &simulated_session {
                Some(session) => Ok(session.clone()),
                None => cpu::open(runtime, &file).map(Arc::new),
            })?,
        };
        let wants_graphs = builder.wants_graphs();
        let pipeline = builder.build_for_streams(|streams| match simulated_session {
            Some(session) => Ok(cpu_body(session, arrays.feeds)),
            None => cuda_body(runtime, &file, arrays, streams, wants_graphs),
        });
        // Exit handlers run newest first, and ours must come before those that ONNX Runtime has just added.
        process::watch();
        pipeline
    }

    fn for_exported(self, file: &ModelFile, arrays: &Arrays, limits: TokenLimits) -> Result<Self> {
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

    fn for_ordinary(
        self,
        file: &ModelFile,
        arrays: &Arrays,
        open_on_cpu: impl FnOnce() -> Result<Arc<Session>>,
    ) -> Result<Self> {
        let settings = |outputs_are_hints| ModelSettings {
            outputs_are_hints,
            rounds_up: true,
            unbounded_bytes: UNBOUNDED_BYTES,
            default_packed_rows: None,
        };
        if self.max_packed_requests.is_some_and(|requests| requests > 0) {
            let verdict = match operators::is_dynamically_quantized(file) {
                true => Verdict::RunsAlone(QUANTIZED.into()),
                false => pack_check::examine(arrays, open_on_cpu)?,
            };
            match verdict {
                Verdict::Packs { inputs, outputs } => {
                    return Ok(self.inputs(inputs).outputs(outputs).with_model_settings(settings(false)));
                }
                Verdict::RunsAlone(reason) => warn_of_running_alone(file, &reason),
            }
        }
        // Only a pipeline with inputs can declare outputs.
        let outputs = if arrays.inputs.is_empty() { Vec::new() } else { arrays.outputs.clone() };
        Ok(self
            .inputs(arrays.inputs.clone())
            .outputs(outputs)
            .max_packed_requests(0)
            .with_model_settings(settings(true)))
    }
}
