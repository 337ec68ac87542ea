//! An encoder for languages that pass texts as UTF-8, and whose arrays UniFFI lends for only one call.

use super::objects::optional_size;
use crate::error::{CudaError, Result, bail};
use crate::{Answers, Call, Context, Encoder, Pooling, Precision, Ranked};
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};

/// Swift has a `Task` of its own.
pub type EncoderTask = crate::Task;

#[derive(Clone, Debug)]
pub struct EncoderOptions {
    pub revision: Option<String>,
    pub precision: Option<Precision>,
    pub truncate: bool,
    pub task: Option<EncoderTask>,
    pub pooling: Option<Pooling>,
    pub normalize: Option<bool>,
    pub max_tokens: Option<i32>,
    pub lanes: Option<i32>,
    pub max_packed_requests: Option<i32>,
    pub max_packed_rows: Option<i64>,
    pub max_waiting: Option<i64>,
    pub lane_timeout_ms: Option<i64>,
    pub devices: Vec<i32>,
}

impl EncoderOptions {
    fn checked(self) -> Result<crate::EncoderOptions> {
        let timeout = optional_size("lane_timeout_ms", self.lane_timeout_ms)?;
        Ok(crate::EncoderOptions {
            revision: self.revision,
            precision: self.precision,
            truncate: self.truncate,
            task: self.task,
            pooling: self.pooling,
            normalize: self.normalize,
            max_tokens: optional_size("max_tokens", self.max_tokens)?,
            lanes: optional_size("lanes", self.lanes)?,
            max_packed_requests: optional_size("max_packed_requests", self.max_packed_requests)?,
            max_packed_rows: optional_size("max_packed_rows", self.max_packed_rows)?,
            max_waiting: optional_size("max_waiting", self.max_waiting)?,
            lane_timeout: timeout.map(|milliseconds| Duration::from_millis(milliseconds as u64)),
            devices: self.devices,
        })
    }
}

#[derive(Clone, Debug)]
pub struct CallOptions {
    pub prompt: Option<String>,
    pub prompt_name: Option<String>,
    pub dimensions: Option<i32>,
    pub truncate: Option<bool>,
    pub raw: bool,
}

impl CallOptions {
    fn checked(self) -> Result<crate::CallOptions> {
        let Self { prompt, prompt_name, dimensions, truncate, raw } = self;
        let dimensions = optional_size("dimensions", dimensions)?;
        Ok(crate::CallOptions { prompt, prompt_name, dimensions, truncate, raw, max_document_tokens: None })
    }
}

pub trait EncoderExt: Sized {
    fn open(model: &str, context: Option<Arc<Context>>, options: EncoderOptions) -> Result<Self>;
    fn token_ids(&self, text: &str) -> Result<Vec<i32>>;
    fn token_ids_async(&self, text: String) -> impl Future<Output = Result<Vec<i32>>> + Send;
    fn embed_into(&self, text: &[u8], out: &mut [u8]) -> Result<()>;
    fn begin_embedding(&self, text: &[u8]) -> Result<Arc<EncoderCall>>;
    fn begin_call(&self, task: EncoderTask, options: CallOptions) -> Result<Arc<EncoderCall>>;
}

impl EncoderExt for Encoder {
    fn open(model: &str, context: Option<Arc<Context>>, options: EncoderOptions) -> Result<Self> {
        Self::with_options(model, context.as_deref(), options.checked()?)
    }

    fn token_ids(&self, text: &str) -> Result<Vec<i32>> {
        self.tokenize(text).map(bytemuck::cast_vec)
    }

    async fn token_ids_async(&self, text: String) -> Result<Vec<i32>> {
        self.tokenize_async(&text).await.map(bytemuck::cast_vec)
    }

    fn embed_into(&self, text: &[u8], out: &mut [u8]) -> Result<()> {
        let dimensions = self.dimensions();
        if out.len() != dimensions * size_of::<f32>() {
            bail!(InvalidArgument, "a vector has {dimensions} floats, but the array for it has {} bytes", out.len());
        }
        out.copy_from_slice(bytemuck::cast_slice(&self.embed(utf8(text, "text", 0)?)?));
        Ok(())
    }

    fn begin_embedding(&self, text: &[u8]) -> Result<Arc<EncoderCall>> {
        let mut call = self.begin(EncoderTask::Embed, &crate::CallOptions::default())?;
        call.push(utf8(text, "text", 0)?)?;
        Ok(EncoderCall::new(call, EncoderTask::Embed, 1))
    }

    fn begin_call(&self, task: EncoderTask, options: CallOptions) -> Result<Arc<EncoderCall>> {
        Ok(EncoderCall::new(self.begin(task, &options.checked()?)?, task, 0))
    }
}

fn utf8<'a>(bytes: &'a [u8], noun: &str, place: usize) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|error| CudaError::InvalidArgument(format!("{noun} {place} is not UTF-8: {error}")))
}

/// Takes a text of this length off the front of `texts`.
fn split_text<'a>(texts: &mut &'a [u8], length: [u8; 4], noun: &str, place: usize) -> Result<&'a str> {
    let length = u32::from_ne_bytes(length) as usize;
    match texts.split_off(..length) {
        Some(bytes) => utf8(bytes, noun, place),
        None => bail!(InvalidArgument, "{noun} {place} has a length of {length}, but {} bytes are left", texts.len()),
    }
}

pub struct EncoderCall {
    /// A step takes it out, and puts it back if it succeeds. So a failed or a cancelled step cancels the call.
    open: Mutex<Option<OpenCall>>,
    taken: Mutex<Taken>,
}

struct OpenCall {
    call: Call,
    takes_pairs: bool,
    pushed: usize,
}

#[derive(Default)]
struct Taken {
    answers: Option<Answers>,
    bytes_read: usize,
}

impl OpenCall {
    fn push(&mut self, mut texts: &[u8], lengths: &[u8]) -> Result<()> {
        let (lengths, odd_bytes) = lengths.as_chunks::<4>();
        let items = lengths.chunks_exact(if self.takes_pairs { 2 } else { 1 });
        if !odd_bytes.is_empty() || !items.remainder().is_empty() {
            bail!(InvalidArgument, "`lengths` must hold 4 bytes for each text, and 8 for each pair");
        }
        for item in items {
            if self.takes_pairs {
                let first = split_text(&mut texts, item[0], "pair", self.pushed)?;
                let second = split_text(&mut texts, item[1], "pair", self.pushed)?;
                self.call.push_pair(first, second)?;
            } else {
                self.call.push(split_text(&mut texts, item[0], "text", self.pushed)?)?;
            }
            self.pushed += 1;
        }
        if !texts.is_empty() {
            bail!(InvalidArgument, "the texts hold {} bytes more than their lengths make", texts.len());
        }
        Ok(())
    }
}

impl EncoderCall {
    fn new(call: Call, task: EncoderTask, pushed: usize) -> Arc<Self> {
        let open = OpenCall { call, takes_pairs: task == EncoderTask::Rerank, pushed };
        Arc::new(Self { open: Mutex::new(Some(open)), taken: Mutex::default() })
    }

    fn begin_step(&self) -> Result<OpenCall> {
        match self.open.lock().take() {
            Some(open) => Ok(open),
            None => bail!(InvalidArgument, "this call has finished, failed or been cancelled, or is in use elsewhere"),
        }
    }

    fn end_step(&self, open: OpenCall) {
        *self.open.lock() = Some(open);
    }

    /// Returns their count of rows.
    fn keep(&self, answers: Answers) -> usize {
        let rows = answers.values().len() / answers.columns();
        *self.taken.lock() = Taken { answers: Some(answers), bytes_read: 0 };
        rows
    }

    pub fn push(&self, texts: &[u8], lengths: &[u8]) -> Result<bool> {
        let mut open = self.begin_step()?;
        open.push(texts, lengths)?;
        let is_backlogged = open.call.is_backlogged();
        self.end_step(open);
        Ok(is_backlogged)
    }

    pub fn catch_up(&self) -> Result<()> {
        let mut open = self.begin_step()?;
        open.call.catch_up()?;
        self.end_step(open);
        Ok(())
    }

    pub async fn catch_up_async(&self) -> Result<()> {
        let mut open = self.begin_step()?;
        open.call.catch_up_async().await?;
        self.end_step(open);
        Ok(())
    }

    pub fn take(&self) -> Result<usize> {
        let mut open = self.begin_step()?;
        let rows = self.keep(open.call.take());
        self.end_step(open);
        Ok(rows)
    }

    pub fn finish(&self) -> Result<usize> {
        let answers = self.begin_step()?.call.finish()?;
        Ok(self.keep(answers))
    }

    pub async fn finish_async(&self) -> Result<usize> {
        let answers = self.begin_step()?.call.finish_async().await?;
        Ok(self.keep(answers))
    }

    pub fn read(&self, out: &mut [u8]) -> Result<()> {
        let Taken { answers, bytes_read } = &mut *self.taken.lock();
        let values = answers.as_ref().map(Answers::values).unwrap_or_default();
        let unread = &bytemuck::cast_slice(values)[*bytes_read..];
        let Some(next) = unread.get(..out.len()) else {
            bail!(InvalidArgument, "the array has {} bytes, but the answers have {} left", out.len(), unread.len());
        };
        out.copy_from_slice(next);
        *bytes_read += out.len();
        Ok(())
    }

    pub fn row_counts(&self) -> Vec<usize> {
        match &self.taken.lock().answers {
            Some(answers) => (0..answers.len()).map(|index| answers.rows_of(index).len()).collect(),
            None => Vec::new(),
        }
    }

    pub fn rank(&self, top_k: Option<i32>) -> Result<Vec<Ranked>> {
        match &self.taken.lock().answers {
            Some(answers) => answers.rank(optional_size("top_k", top_k)?),
            None => bail!(InvalidArgument, "this call has no answers to rank yet: finish it first"),
        }
    }
}
