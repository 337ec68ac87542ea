//! A pipeline's options, and making one.

use super::lane::{Body, Executor, Lane, LaneState, Program, Verdict};
use super::pack::{self, Packing};
use super::request::{ArraySpec, Declaration};
use super::{metrics::Recorder, options::Options, scheduler::Scheduler, serving::Pipeline};
use crate::base::slot::Slot;
use crate::context::Context;
use crate::driver;
use crate::error::{BodyError, Result, bail};
use crate::stream::StreamRef;
use std::sync::Arc;
use std::time::Duration;

const MAX_LANES: usize = 1024;
const MAX_GRAPHS: usize = 1 << 16;
const MAX_PACKED_REQUESTS: usize = 1 << 16;
const MAX_BYTES: usize = 1 << 48;

/// The options of a [`Pipeline`].
#[must_use]
pub struct PipelineBuilder<'a> {
    pub(crate) context: &'a Context,
    options: Options,
    declaration: Declaration,
    /// These are none until the user chooses, since a model file has defaults of its own.
    pub(crate) lanes: Option<usize>,
    pub(crate) max_packed_requests: Option<usize>,
    max_input_bytes: Option<usize>,
    max_output_bytes: Option<usize>,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: $type) -> Self {
            self.options.$name = value.into();
            self
        }
    )*};
}

impl Pipeline {
    /// Starts to describe a pipeline in `context`.
    pub fn builder(context: &Context) -> PipelineBuilder<'_> {
        PipelineBuilder {
            context,
            options: Options::default(),
            declaration: Declaration::default(),
            lanes: None,
            max_packed_requests: None,
            max_input_bytes: None,
            max_output_bytes: None,
        }
    }
}

impl<'a> PipelineBuilder<'a> {
    setters! {
        /// Whether to use graphs. Without them the body runs for every request, so host values are not frozen.
        graphs: bool;
        /// How many graphs each lane keeps: 256 unless set, and at most 65,536.
        max_graphs: usize;
        /// The most memory that all the graphs may hold for the body: a quarter of the device's unless set.
        max_graph_bytes: Option<usize>;
        /// Whether a recurring shape is captured while serving. If not, only warming up makes graphs.
        capture_on_demand: bool;
        /// How long a caller waits for a lane before it gets an error: for ever unless set.
        lane_timeout: Option<Duration>;
        /// The most rows that a pack may have, which bounds its memory. Unless set, only the byte limits do.
        max_packed_rows: Option<usize>;
        /// How many calls may wait for a lane. One more gets an error at once. There is no limit unless set.
        max_waiting: Option<usize>;
        /// The name under which profilers and logs show the lanes' work.
        name: &str;
    }

    /// How many requests, or packs, can be in flight: 8 unless set, and at most 1024.
    pub fn lanes(mut self, value: usize) -> Self {
        self.lanes = Some(value);
        self
    }

    /// How many requests may be packed end to end for one call of the body: 0, which is off, unless set.
    ///
    /// With declared arrays, separate callers share packs. Without them, only one `run_many` is packed.
    pub fn max_packed_requests(mut self, value: usize) -> Self {
        self.max_packed_requests = Some(value);
        self
    }

    /// The most that the inputs of a request, or of a pack, may hold together.
    ///
    /// Unless set, it is what the declared arrays need, or 1 MiB if their sizes have no bound.
    pub fn max_input_bytes(mut self, value: usize) -> Self {
        self.max_input_bytes = Some(value);
        self
    }

    /// The same for outputs.
    pub fn max_output_bytes(mut self, value: usize) -> Self {
        self.max_output_bytes = Some(value);
        self
    }

    /// Declares the inputs. Each request is then checked before it queues.
    pub fn inputs(mut self, specs: impl IntoIterator<Item = ArraySpec>) -> Self {
        self.declaration.inputs = specs.into_iter().collect();
        self
    }

    /// Declares the outputs. If one has an axis that no input names, the body calls [`Lane::set_output_layouts`].
    pub fn outputs(mut self, specs: impl IntoIterator<Item = ArraySpec>) -> Self {
        self.declaration.outputs = specs.into_iter().collect();
        self
    }

    /// The largest size of a named axis.
    pub fn max_size(mut self, axis: &str, size: usize) -> Self {
        self.declaration.max_sizes.insert(axis.to_owned(), size);
        self
    }

    /// The smallest size of a named axis: 0 unless set.
    pub fn min_size(mut self, axis: &str, size: usize) -> Self {
        self.declaration.min_sizes.insert(axis.to_owned(), size);
        self
    }

    /// For the encoder's bodies, which skip spare rows, and work on the lane's pinned memory.
    #[cfg(feature = "encoder")]
    pub(crate) fn for_encoder(mut self) -> Self {
        self.options.spare_rows_are_free = true;
        self.options.body_uses_host_memory = true;
        self
    }

    /// Makes the lanes. The first pipeline in a context loads a small module, which waits for every stream.
    ///
    /// `body` enqueues one request's work on the lane's stream, with any CUDA library. It runs with the lane's
    /// context and stream current, and must depend only on the shapes: a graph repeats it, host values included.
    pub fn build(self, body: impl Fn(&Arc<Lane>) -> Result<(), BodyError> + Send + Sync + 'static) -> Result<Pipeline> {
        self.build_for_streams(|_| Ok(MadeBody { body: Box::new(body), allows_graphs: true, verdict: None }))
    }

    /// Like `build`, for a body that must know the lanes' streams beforehand.
    pub(crate) fn build_for_streams(
        self,
        make_body: impl FnOnce(Vec<StreamRef>) -> Result<MadeBody>,
    ) -> Result<Pipeline> {
        let Self { context, mut options, mut declaration, max_input_bytes, max_output_bytes, .. } = self;
        options.lanes = self.lanes.unwrap_or(options.lanes);
        options.max_packed_requests = self.max_packed_requests.unwrap_or(options.max_packed_requests);
        declaration.validate()?;
        options.max_input_bytes =
            max_input_bytes.unwrap_or_else(|| pack::default_byte_limit(&declaration.inputs, &declaration, &options));
        options.max_output_bytes = max_output_bytes.unwrap_or_else(|| {
            let declared = pack::default_byte_limit(&declaration.outputs, &declaration, &options);
            if declaration.outputs_are_hints { declared.max(options.unbounded_bytes) } else { declared }
        });
        check_limits(&options)?;
        let declaration = Arc::new(declaration);
        let packs_callers = !declaration.is_empty() && options.max_packed_requests > 0;
        let packing =
            if packs_callers { Some(Arc::new(Packing::new(declaration.clone(), true, &options)?)) } else { None };

        let context = context.shared.get()?;
        context.core.check()?;
        if options.max_graph_bytes.is_none() {
            options.max_graph_bytes = Some(driver::context::device_memory(context.core.name.device)? / 4);
        }
        let bytes = pack::capacities(&options, packing.as_ref().map_or(0, |packing| packing.max_rows));
        let lanes = (0..options.lanes).map(|index| LaneState::new(&context, index, &options, bytes).map(Box::new));
        let lanes = lanes.collect::<Result<Vec<_>>>()?;
        let MadeBody { body, allows_graphs, verdict } =
            make_body(lanes.iter().map(|lane| lane.stream.clone()).collect())?;
        options.graphs &= allows_graphs;
        let lane_bytes = options.lanes * (bytes.0 + bytes.1);
        let label = format!("{}, {} lanes", options.name, options.lanes);
        let program = Program::new(body, verdict, options);
        let metrics = Arc::new(Recorder::new(lanes.len()));
        let executor =
            Executor { program, context, declaration: declaration.clone(), packing, metrics: metrics.clone() };
        let scheduler = Slot::new("pipeline", Scheduler::new(executor, lanes)?);
        Ok(Pipeline { scheduler, declaration, metrics, lane_bytes, label })
    }
}

pub(crate) struct MadeBody {
    pub(crate) body: Box<Body>,
    pub(crate) allows_graphs: bool,
    pub(crate) verdict: Option<Box<Verdict>>,
}

/// What a model file settles about its pipeline, beyond what users can choose.
#[cfg(feature = "onnx")]
pub(crate) struct ModelSettings {
    pub(crate) outputs_are_hints: bool,
    pub(crate) rounds_up: bool,
    pub(crate) unbounded_bytes: usize,
    pub(crate) default_packed_rows: Option<usize>,
}

#[cfg(feature = "onnx")]
impl PipelineBuilder<'_> {
    pub(crate) fn declares_arrays(&self) -> bool {
        !self.declaration.inputs.is_empty() || !self.declaration.outputs.is_empty()
    }

    pub(crate) fn wants_graphs(&self) -> bool {
        self.options.graphs
    }

    /// The smallest and the largest size that have been set for an axis.
    pub(crate) fn size_limits(&self, axis: &str) -> (Option<usize>, Option<usize>) {
        (self.declaration.min_sizes.get(axis).copied(), self.declaration.max_sizes.get(axis).copied())
    }

    pub(crate) fn with_model_settings(mut self, settings: ModelSettings) -> Self {
        self.declaration.outputs_are_hints = settings.outputs_are_hints;
        self.options.rounds_up = settings.rounds_up;
        self.options.unbounded_bytes = settings.unbounded_bytes;
        self.options.max_packed_rows = self.options.max_packed_rows.or(settings.default_packed_rows);
        self
    }
}

fn check_limits(options: &Options) -> Result<()> {
    if options.lanes == 0 {
        bail!(InvalidArgument, "a pipeline needs at least one lane");
    }
    if options.max_packed_rows == Some(0) {
        bail!(InvalidArgument, "max_packed_rows must be at least 1: max_packed_requests=0 switches packing off");
    }
    for (name, value, limit) in [
        ("lanes", options.lanes, MAX_LANES),
        ("max_graphs", options.max_graphs, MAX_GRAPHS),
        ("max_packed_requests", options.max_packed_requests, MAX_PACKED_REQUESTS),
        ("max_input_bytes", options.max_input_bytes, MAX_BYTES),
        ("max_output_bytes", options.max_output_bytes, MAX_BYTES),
    ] {
        if value > limit {
            bail!(TooLarge, "a pipeline's {name} is {value}, and the limit is {limit}");
        }
    }
    Ok(())
}
