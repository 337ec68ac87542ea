//! The public face of an encoder. Each way of calling it is a thin form of one [`Call`].

use super::answers::{Answers, Ranked};
use super::call::{BRIEF_BYTES, Call};
use super::engine::Engine;
use super::network::Pooling;
use super::options::{CallOptions, EncoderOptions, Precision, Task};
use super::pool::{self, Urgency};
use super::text::SpelledToken;
use super::treatment::{Treatment, choose_prompt};
use crate::base::{process, slot::Slot, wait};
use crate::context::Context;
use crate::error::Result;
use crate::pipeline::{Pipeline, PipelineMetrics};
use futures_channel::oneshot;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// A model that takes texts and gives vectors or scores, on kernels of the SDK's own. It needs only the driver.
///
/// Any number of threads and tasks may share it. Their texts meet in a device's queue, and run together with no padding.
pub struct Encoder {
    engine: Slot<Arc<Engine>>,
    /// For `close`, which also ends a call that has outlasted `finish`.
    engine_in_use: Weak<Engine>,
    /// This and the fields below still answer once it is closed.
    pipelines: Arc<[Pipeline]>,
    model: String,
    task: Task,
    dimensions: usize,
    labels: Vec<String>,
    max_tokens: usize,
    precision: Precision,
}

/// What a call can be given: a text, or a pair of them.
trait Push {
    fn push_to(&self, call: &mut Call) -> Result<()>;
}

struct Text<T>(T);

impl<T: AsRef<str>> Push for Text<T> {
    fn push_to(&self, call: &mut Call) -> Result<()> {
        call.push(self.0.as_ref())
    }
}

impl<A: AsRef<str>, B: AsRef<str>> Push for (A, B) {
    fn push_to(&self, call: &mut Call) -> Result<()> {
        call.push_pair(self.0.as_ref(), self.1.as_ref())
    }
}

impl Encoder {
    /// Loads a model by its name on the Hugging Face Hub, or from a folder, in the first device's primary context.
    pub fn new(model: &str) -> Result<Self> {
        Self::with_options(model, None, EncoderOptions::default())
    }

    /// Like [`Self::new`], in `context` if one is given, or else on the options' `devices`.
    pub fn with_options(model: &str, context: Option<&Context>, options: EncoderOptions) -> Result<Self> {
        let engine = Arc::new(wait::detached(|| Engine::open(model, context, options))?);
        Ok(Self {
            pipelines: engine.pipelines.clone(),
            model: model.to_owned(),
            task: engine.model.task,
            dimensions: engine.dimensions(),
            labels: engine.model.labels.clone(),
            max_tokens: engine.model.max_tokens,
            precision: engine.precision,
            engine_in_use: Arc::downgrade(&engine),
            engine: Slot::new("encoder", engine),
        })
    }

    /// What the model is for.
    pub fn task(&self) -> Task {
        self.task
    }

    /// The length of an answer's row: a vector's dimensions, or the count of labels.
    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// The name of each of a classifier's or a reranker's scores. An embedding model has none.
    pub fn labels(&self) -> Vec<String> {
        self.labels.clone()
    }

    /// The most tokens that a text or a pair may have, with its prompt and special tokens.
    pub fn max_tokens(&self) -> usize {
        self.max_tokens
    }

    /// The type in which it computes.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The ways in which a text's rows become one. There are none if each token keeps its own.
    pub fn pooling(&self) -> Result<Vec<Pooling>> {
        Ok(self.engine.borrow()?.model.network.pooling.clone())
    }

    /// A text's ids, with the special tokens and no prompt. They are never cut.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        process::check()?;
        self.engine.borrow()?.model.tokenizer.ids(text)
    }

    /// Like [`Self::tokenize`], but a long text is tokenized on another thread.
    pub async fn tokenize_async(&self, text: &str) -> Result<Vec<u32>> {
        if text.len() <= BRIEF_BYTES {
            return self.tokenize(text);
        }
        process::check()?;
        let (engine, text) = (self.engine.get()?, text.to_owned());
        let (sender, receiver) = oneshot::channel();
        pool::run(Urgency::Background, move || {
            let ids = engine.model.tokenizer.ids(&text);
            drop(engine);
            pool::answer(sender, ids);
        })?;
        receiver.await.map_err(|_| pool::lost_task())?
    }

    /// The tokens that a call with these options makes of a text, with its prompt and the special tokens, uncut.
    pub fn spell(&self, text: &str, options: &CallOptions) -> Result<Vec<SpelledToken>> {
        process::check()?;
        let engine = self.engine.get()?;
        let began = Instant::now();
        let tokens = engine.model.tokenizer.spell(&(choose_prompt(&engine, options)? + text));
        engine.tokenizing_nanos.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
        tokens
    }

    /// Begins a call that is given its texts one by one, and can hand over its answers as they come.
    pub fn begin(&self, task: Task, options: &CallOptions) -> Result<Call> {
        let treatment = self.engine.get().and_then(|engine| Treatment::new(engine, task, options));
        self.pipelines[0].count_error(treatment).map(Call::new)
    }

    fn run(&self, task: Task, items: impl Iterator<Item = impl Push>, options: &CallOptions) -> Result<Answers> {
        let mut call = self.begin(task, options)?;
        call.expect(items.size_hint().0)?;
        for item in items {
            item.push_to(&mut call)?;
            if call.is_backlogged() {
                call.catch_up()?;
            }
        }
        call.finish()
    }

    async fn run_async(
        &self,
        task: Task,
        items: impl Iterator<Item = impl Push>,
        options: &CallOptions,
    ) -> Result<Answers> {
        let mut call = self.begin(task, options)?;
        call.expect(items.size_hint().0)?;
        for item in items {
            item.push_to(&mut call)?;
            if call.is_backlogged() {
                call.catch_up_async().await?;
            }
        }
        call.finish_async().await
    }

    /// One text's vector.
    pub fn embed(&self, text: &str) -> Result<Vec<f32>> {
        self.embed_many([text], &CallOptions::default()).map(Answers::into_values)
    }

    /// Like [`Self::embed`], without blocking a thread. Dropping this future, or any below, cancels its call.
    pub async fn embed_async(&self, text: &str) -> Result<Vec<f32>> {
        let mut call = self.begin(Task::Embed, &CallOptions::default())?;
        call.push(text)?;
        call.finish_async().await.map(Answers::into_values)
    }

    /// A vector for each of any number of texts.
    pub fn embed_many(&self, texts: impl IntoIterator<Item: AsRef<str>>, options: &CallOptions) -> Result<Answers> {
        self.run(Task::Embed, texts.into_iter().map(Text), options)
    }

    /// Like [`Self::embed_many`], without blocking a thread.
    pub async fn embed_many_async(
        &self,
        texts: impl IntoIterator<Item: AsRef<str>>,
        options: &CallOptions,
    ) -> Result<Answers> {
        self.run_async(Task::Embed, texts.into_iter().map(Text), options).await
    }

    /// A score for each label, for each pair of texts.
    pub fn score<A: AsRef<str>, B: AsRef<str>>(
        &self,
        pairs: impl IntoIterator<Item = (A, B)>,
        options: &CallOptions,
    ) -> Result<Answers> {
        self.run(Task::Rerank, pairs.into_iter(), options)
    }

    /// Like [`Self::score`], without blocking a thread.
    pub async fn score_async<A: AsRef<str>, B: AsRef<str>>(
        &self,
        pairs: impl IntoIterator<Item = (A, B)>,
        options: &CallOptions,
    ) -> Result<Answers> {
        self.run_async(Task::Rerank, pairs.into_iter(), options).await
    }

    /// The documents that best answer `query`, best first: `top_k` of them, or all.
    pub fn rerank(
        &self,
        query: &str,
        documents: impl IntoIterator<Item: AsRef<str>>,
        top_k: Option<usize>,
        options: &CallOptions,
    ) -> Result<Vec<Ranked>> {
        self.score(std::iter::repeat(query).zip(documents), options)?.rank(top_k)
    }

    /// Like [`Self::rerank`], without blocking a thread.
    pub async fn rerank_async(
        &self,
        query: &str,
        documents: impl IntoIterator<Item: AsRef<str>>,
        top_k: Option<usize>,
        options: &CallOptions,
    ) -> Result<Vec<Ranked>> {
        self.score_async(std::iter::repeat(query).zip(documents), options).await?.rank(top_k)
    }

    /// A score for each label, for each text.
    pub fn classify(&self, texts: impl IntoIterator<Item: AsRef<str>>, options: &CallOptions) -> Result<Answers> {
        self.run(Task::Classify, texts.into_iter().map(Text), options)
    }

    /// Like [`Self::classify`], without blocking a thread.
    pub async fn classify_async(
        &self,
        texts: impl IntoIterator<Item: AsRef<str>>,
        options: &CallOptions,
    ) -> Result<Answers> {
        self.run_async(Task::Classify, texts.into_iter().map(Text), options).await
    }

    /// A logit for each label, for each token of each text, special tokens included.
    pub fn classify_tokens(
        &self,
        texts: impl IntoIterator<Item: AsRef<str>>,
        options: &CallOptions,
    ) -> Result<Answers> {
        self.run(Task::ClassifyTokens, texts.into_iter().map(Text), options)
    }

    /// Like [`Self::classify_tokens`], without blocking a thread.
    pub async fn classify_tokens_async(
        &self,
        texts: impl IntoIterator<Item: AsRef<str>>,
        options: &CallOptions,
    ) -> Result<Answers> {
        self.run_async(Task::ClassifyTokens, texts.into_iter().map(Text), options).await
    }

    /// What it has served so far. Each text counts as a request, and each token as a row.
    pub fn metrics(&self) -> Result<PipelineMetrics> {
        let mut total = self.pipelines[0].metrics()?;
        for pipeline in &self.pipelines[1..] {
            total.add(&pipeline.metrics()?);
        }
        Ok(total)
    }

    /// Each device's part of [`Self::metrics`], in the order of `devices`. The first has the errors of no one device.
    pub fn metrics_by_device(&self) -> Result<Vec<PipelineMetrics>> {
        self.pipelines.iter().map(Pipeline::metrics).collect()
    }

    /// The time that its calls have spent tokenizing, summed over all threads.
    pub fn tokenizing_time(&self) -> Result<Duration> {
        Ok(Duration::from_nanos(self.engine.borrow()?.tokenizing_nanos.load(Relaxed)))
    }

    /// Refuses new calls, waits until those that have begun are served, and closes.
    pub fn finish(&self) -> Result<()> {
        self.pipelines.iter().try_for_each(Pipeline::refuse_new_requests)?;
        self.pipelines.iter().try_for_each(Pipeline::finish)?;
        self.engine.close();
        Ok(())
    }

    /// Like [`Self::finish`], without blocking a thread.
    pub async fn finish_async(&self) -> Result<()> {
        self.pipelines.iter().try_for_each(Pipeline::refuse_new_requests)?;
        for pipeline in self.pipelines.iter() {
            pipeline.finish_async().await?;
        }
        self.engine.close();
        Ok(())
    }

    /// Lets go of the model. Calls that wait get an error.
    pub fn close(&self) {
        if !process::forked()
            && let Some(engine) = self.engine_in_use.upgrade()
        {
            self.engine.close();
            engine.close();
        }
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Encoder({:?}, {}{})", self.model, self.precision, self.engine.state())
    }
}
