//! A loaded model: its description, and on each device a pipeline whose body is its network.

use super::backend::{self, Backend, Loader};
use super::devices::{self, Balancer};
use super::folder::{self, Description};
use super::gpu::PackLimits;
use super::hub::Files;
use super::options::{EncoderOptions, Precision};
use super::pool;
use crate::base::{report, threads};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::pipeline::{Output, Pipeline, Request};
use crossbeam_utils::CachePadded;
use futures_channel::oneshot;
use once_cell::sync::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub(super) struct Engine {
    pub(super) name: String,
    pub(super) model: Description,
    pub(super) options: EncoderOptions,
    pub(super) pack: PackLimits,
    /// A half precision, if any of the devices computes in one.
    pub(super) precision: Precision,
    /// One for each device. The first also counts the errors that arise outside any queue.
    pub(super) pipelines: Arc<[Pipeline]>,
    pub(super) balancer: Balancer,
    /// Summed over all threads.
    pub(super) tokenizing_nanos: CachePadded<AtomicU64>,
    first_context: Context,
    /// For texts that overflow half precision. It is made when the first one does, on the first device.
    float32_pipeline: OnceCell<Pipeline>,
    is_closed: AtomicBool,
}

impl Engine {
    /// With no `context` and no `devices`, it uses the first device's primary context.
    pub(super) fn open(name: &str, context: Option<&Context>, options: EncoderOptions) -> Result<Self> {
        devices::check_choice(context, &options.devices)?;
        // Opening the driver and reading a model take about as long as each other.
        let open_contexts = || devices::open_contexts(context, &options.devices);
        let read_model = || {
            let files = Files::open(name, options.revision.as_deref())?;
            folder::describe(&files, &options).map_err(|error| files.explain(error))
        };
        let (model, mut contexts) = threads::both(read_model, open_contexts)?;
        let name = format!("the model {name:?}");
        let pack = backend::pack_limits(&contexts, model.max_tokens, &options)?;
        let mut pipelines = Vec::new();
        let mut precision = Precision::Float32;
        for context in &contexts {
            let backend = Backend::of(context)?;
            let loader = Loader { context, backend, network: &model.network, limits: pack, options: &options };
            let (pipeline, own_precision) = loader.best_pipeline(&model, &name)?;
            pipelines.push(pipeline);
            if precision == Precision::Float32 {
                precision = own_precision;
            }
        }
        Ok(Self {
            name,
            model,
            options,
            pack,
            precision,
            pipelines: pipelines.into(),
            balancer: Balancer::default(),
            tokenizing_nanos: CachePadded::default(),
            first_context: contexts.swap_remove(0),
            float32_pipeline: OnceCell::new(),
            is_closed: AtomicBool::new(false),
        })
    }

    pub(super) fn least_busy_pipeline(&self) -> &Pipeline {
        self.balancer.least_busy(&self.pipelines, Pipeline::load)
    }

    pub(super) fn dimensions(&self) -> usize {
        let width = self.model.network.output_width();
        self.model.dimensions.map_or(width, |kept| kept.min(width))
    }

    pub(super) fn has_row_for_each_token(&self) -> bool {
        self.model.network.pooling.is_empty()
    }

    /// Fails unless the text at this place, which has overflowed, may be served again in float32.
    pub(super) fn allow_wider_type(&self, place: usize) -> Result<()> {
        let Self { name, precision, .. } = self;
        if *precision == Precision::Float32 {
            bail!(InvalidArgument, "text {place} overflows float32 in {name}");
        }
        if self.options.precision.is_some() {
            bail!(InvalidArgument, "text {place} overflows {precision} in {name}: choose float32, or no `precision`");
        }
        Ok(())
    }

    pub(super) async fn serve_in_float32(self: &Arc<Self>, request: Request<'_>) -> Result<Vec<Output>> {
        if self.float32_pipeline.get().is_none() {
            // Loading takes far too long for an event loop, or for one of the pool's few threads.
            let (sender, receiver) = oneshot::channel();
            let engine = self.clone();
            threads::detach(move || {
                let loaded = engine.float32_pipeline().map(drop);
                drop(engine);
                pool::answer(sender, loaded);
            })?;
            receiver.await.map_err(|_| pool::lost_task())??;
        }
        self.check_open()?;
        self.float32_pipeline()?.serve_async(request).await
    }

    fn float32_pipeline(&self) -> Result<&Pipeline> {
        self.float32_pipeline.get_or_try_init(|| {
            let Self { name, precision, .. } = self;
            report::warn(format!("a text overflows {precision} in {name}, so such texts are served again in float32"));
            let (context, network, options) = (&self.first_context, &self.model.network, &EncoderOptions::default());
            let limits = PackLimits { lanes: 1, ..self.pack };
            Loader { context, backend: Backend::of(context)?, network, limits, options }.pipeline(Precision::Float32)
        })
    }

    pub(super) fn check_open(&self) -> Result<()> {
        if self.is_closed.load(Relaxed) {
            bail!(Closed, "the encoder was closed during this call");
        }
        Ok(())
    }

    /// Ends the calls that are under way.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.pipelines.iter().for_each(Pipeline::close);
        if let Some(pipeline) = self.float32_pipeline.get() {
            pipeline.close();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::layout::Layout;
    use crate::pipeline::Signature;

    #[test]
    fn work_goes_to_the_least_busy_device_and_idle_ones_take_turns() {
        crate::use_driver(&std::env::var("CUSHARE_DRIVER").unwrap_or("sim".into())).unwrap();
        if !crate::driver::load().unwrap().is_simulator() {
            return eprintln!("skipped: it needs two devices");
        }
        let folder = format!("{}/folders/mean_pooling", std::env::var("CUSHARE_TEST_MODELS").unwrap());
        let options = EncoderOptions { devices: vec![0, 1], max_packed_rows: Some(64), ..Default::default() };
        let engine = Engine::open(&folder, None, options).unwrap();
        let next_devices = || [(); 4].map(|()| engine.least_busy_pipeline().context().unwrap().device());
        let hold_lane = |device: usize| {
            let (tokens, answer) = (Layout::of::<u64>(&[1]), Layout::of::<f32>(&[engine.dimensions()]));
            engine.pipelines[device].lease(Signature { inputs: vec![tokens], outputs: vec![answer] }, false).unwrap()
        };

        assert_eq!(next_devices(), [0, 1, 0, 1]);
        let _one_lane = hold_lane(0);
        assert_eq!(next_devices(), [1; 4]);
        let _both_lanes = [hold_lane(1), hold_lane(1)];
        assert_eq!(next_devices(), [0; 4]);
    }
}
