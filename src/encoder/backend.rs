//! Where a network runs and in what precision, and the pipeline whose body it is.

use super::cpu::CpuNetwork;
use super::folder::{Bfloat16, Description};
use super::gpu::{self, Generation, GpuNetwork, PackLimits};
use super::network::Network;
use super::options::{EncoderOptions, Precision};
use super::precision_check::Sample;
use crate::base::{report, threads};
use crate::context::Context;
use crate::driver::{self, context::Attribute};
use crate::error::{Result, bail};
use crate::pipeline::{ArraySpec, Axis, Lane, MadeBody, Pipeline};

const LANES: usize = 2;
const TEXTS_IN_PACK: usize = 512;
/// A full pack gives each multiprocessor one tile of this many rows.
const ROWS_FOR_MULTIPROCESSOR: usize = 128;
/// Within this, no kernel's grid or count of rows overflows.
const MOST_ROWS: usize = 1 << 20;
const KERNELS_VARIABLE: &str = "CUSHARE_ENCODER_KERNELS";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Backend {
    /// Under the simulator, whose interpreter would take minutes over a real model.
    Cpu,
    Gpu(Generation),
}

impl Backend {
    pub(super) fn of(context: &Context) -> Result<Self> {
        let generation = Generation::of(context.device())?;
        match std::env::var_os(KERNELS_VARIABLE).filter(|value| !value.is_empty()) {
            None if driver::load()?.is_simulator() => Ok(Self::Cpu),
            None => Ok(Self::Gpu(generation)),
            Some(value) if value == "portable" => Ok(Self::Gpu(generation.portable())),
            Some(value) => {
                bail!(InvalidArgument, "{KERNELS_VARIABLE} is {value:?}: set it to `portable`, or not at all")
            }
        }
    }
}

/// Any piece of a call may go to any of the devices, so all have the limits of the smallest.
pub(super) fn pack_limits(contexts: &[Context], max_tokens: usize, options: &EncoderOptions) -> Result<PackLimits> {
    let mut full_pack = usize::MAX;
    for context in contexts {
        let multiprocessors =
            driver::context::device_attribute(context.device(), Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        full_pack = full_pack.min(ROWS_FOR_MULTIPROCESSOR * multiprocessors as usize);
    }
    let rows = options.max_packed_rows.unwrap_or(full_pack).max(max_tokens);
    if rows > MOST_ROWS {
        bail!(TooLarge, "an encoder's max_packed_rows is {rows}, and the limit is {MOST_ROWS}");
    }
    let texts = options.max_packed_requests.unwrap_or(TEXTS_IN_PACK).clamp(1, rows);
    Ok(PackLimits { rows, texts, lanes: options.lanes.unwrap_or(LANES) })
}

fn run_on_cpu(network: &CpuNetwork, lane: &Lane) -> Result<()> {
    let tokens = lane.input()?.region()?;
    let offsets = lane.offsets()?.expect("the pipeline packs").region()?;
    let output = lane.output()?.region()?;
    // SAFETY: all three are the lane's pinned memory, which nothing else uses while its body runs, and they lie apart.
    unsafe {
        let mut offsets: Vec<i32> = offsets.read_pinned_now(|bytes| bytemuck::cast_slice(bytes).to_vec());
        // The spare slots are empty.
        offsets.dedup();
        tokens.read_pinned_now(|tokens| {
            output.write_pinned_now(|rows| {
                network.run(bytemuck::cast_slice(tokens), &offsets, bytemuck::cast_slice_mut(rows))
            })
        })
    }
}

/// What the pipelines of one model have in common.
#[derive(Clone, Copy)]
pub(super) struct Loader<'a> {
    pub(super) context: &'a Context,
    pub(super) backend: Backend,
    pub(super) network: &'a Network,
    pub(super) limits: PackLimits,
    pub(super) options: &'a EncoderOptions,
}

impl Loader<'_> {
    /// A request is tokens, as one 64-bit integer each, with a member for each text.
    pub(super) fn pipeline(self, precision: Precision) -> Result<Pipeline> {
        let Self { context, backend, network, limits, options } = self;
        let mut answer_shape = vec![Axis::from(network.output_width())];
        if network.pooling.is_empty() {
            answer_shape.insert(0, "tokens".into());
        }
        let builder = Pipeline::builder(context)
            .name("encoder")
            .inputs([ArraySpec::of::<u64>("tokens", [Axis::from("tokens")])])
            .outputs([ArraySpec::of::<f32>("answers", answer_shape)])
            .max_size("tokens", limits.rows)
            .max_packed_rows(Some(limits.rows))
            .max_packed_requests(limits.texts)
            .lanes(limits.lanes)
            .max_waiting(options.max_waiting)
            .lane_timeout(options.lane_timeout)
            .max_graph_bytes(Some(usize::MAX))
            .for_encoder();
        builder.build_for_streams(|_| match backend {
            Backend::Cpu => {
                let network = CpuNetwork::load(network)?;
                Ok(MadeBody {
                    body: Box::new(move |lane| Ok(run_on_cpu(&network, lane)?)),
                    allows_graphs: false,
                    verdict: None,
                })
            }
            Backend::Gpu(generation) => {
                let network = GpuNetwork::load(context, network, precision, generation, limits)?;
                Ok(MadeBody {
                    body: Box::new(move |lane| Ok(network.enqueue(lane)?)),
                    allows_graphs: true,
                    verdict: None,
                })
            }
        })
    }

    /// The pipeline in the precision that the user chose, or else in the narrowest that gives the model's own answers.
    pub(super) fn best_pipeline(self, model: &Description, name: &str) -> Result<(Pipeline, Precision)> {
        let in_precision = |precision| Ok((self.pipeline(precision)?, precision));
        let obstacle = match self.backend {
            Backend::Cpu => return in_precision(Precision::Float32),
            Backend::Gpu(Generation::BeforeAmpere) => Some("this GPU is older than Ampere".into()),
            Backend::Gpu(_) => gpu::obstacle_to_half_precision(self.network),
        };
        match (self.options.precision, obstacle) {
            (Some(Precision::Float32), _) | (None, Some(_)) => return in_precision(Precision::Float32),
            (Some(chosen), None) => return in_precision(chosen),
            (Some(chosen), Some(obstacle)) => {
                bail!(
                    InvalidArgument,
                    "{name} cannot run in {chosen}, since {obstacle}: choose float32, or no `precision`"
                )
            }
            (None, None) => {}
        }

        // The simulator would take minutes over a full pack.
        let crowds = (!driver::load()?.is_simulator()).then_some(self.limits);
        let first = if model.bfloat16 == Bfloat16::Needed { Precision::Bfloat16 } else { Precision::Float16 };
        // The sample of a large model takes a while.
        gpu::check_room(self.context, self.network, first, self.limits)?;
        let (mut pipeline, sample) = threads::both(|| self.pipeline(first), || Sample::new(model))?;
        if sample.is_matched_by(&pipeline, crowds)? {
            return Ok((pipeline, first));
        }
        if model.bfloat16 == Bfloat16::Published {
            drop(pipeline);
            pipeline = self.pipeline(Precision::Bfloat16)?;
            if sample.is_matched_by(&pipeline, crowds)? {
                return Ok((pipeline, Precision::Bfloat16));
            }
        }
        drop(pipeline);
        report::warn(format!(
            "{name} gives other answers in half precision, so it is served in float32, which is slower"
        ));
        in_precision(Precision::Float32)
    }
}
