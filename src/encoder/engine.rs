//! A loaded model: its description, and the pipeline whose body is its network.

use super::backend::{self, Backend, Loader};
use super::folder::{self, Description};
use super::gpu::PackLimits;
use super::hub::Files;
use super::options::{EncoderOptions, Precision};
use super::pool;
use crate::base::{report, threads};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::pipeline::{Output, Pipeline, Request};
use futures_channel::oneshot;
use once_cell::sync::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) struct Engine {
    pub(super) name: String,
    pub(super) model: Description,
    pub(super) options: EncoderOptions,
    pub(super) pack: PackLimits,
    pub(super) precision: Precision,
    pub(super) pipeline: Arc<Pipeline>,
    context: Context,
    backend: Backend,
    /// For texts that overflow half precision. It is made when the first one does.
    float32_pipeline: OnceCell<Pipeline>,
    is_closed: AtomicBool,
}

impl Engine {
    /// With no `context`, it uses the first device's primary one.
    pub(super) fn open(name: &str, context: Option<&Context>, options: EncoderOptions) -> Result<Self> {
        // Opening the driver and reading a model take about as long as each other.
        let open_context = || match context {
            Some(context) => context.shared.get().map(Context::of),
            None => Context::primary(0),
        };
        let read_model = || {
            let files = Files::open(name, options.revision.as_deref())?;
            folder::describe(&files, &options).map_err(|error| files.explain(error))
        };
        let (model, context) = threads::both(read_model, open_context)?;
        let name = format!("the model {name:?}");
        let backend = Backend::of(&context)?;
        let pack = backend::pack_limits(&context, model.max_tokens, &options)?;
        let loader = Loader { context: &context, backend, network: &model.network, limits: pack, options: &options };
        let (pipeline, precision) = loader.best_pipeline(&model, &name)?;
        Ok(Self {
            name,
            backend,
            model,
            options,
            pack,
            precision,
            pipeline: Arc::new(pipeline),
            context,
            float32_pipeline: OnceCell::new(),
            is_closed: AtomicBool::new(false),
        })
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
            let (context, network, options) = (&self.context, &self.model.network, &EncoderOptions::default());
            let limits = PackLimits { lanes: 1, ..self.pack };
            Loader { context, backend: self.backend, network, limits, options }.pipeline(Precision::Float32)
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
        self.pipeline.close();
        if let Some(pipeline) = self.float32_pipeline.get() {
            pipeline.close();
        }
    }
}
