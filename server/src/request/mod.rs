//! One request, from its body to its response.
//!
//! Note [Memory]: a request takes its share of `--max-memory-mib` before it uses it: for its body as that arrives, and
//! for its texts' way through the encoder and its response once they are counted. The share goes back when the response's
//! last byte is written, or the caller leaves.

mod fields;

pub(crate) use fields::{Input, Inputs, List, MOST_INPUTS, check_count};

use crate::error::{ApiError, Fault, Result};
use crate::models::Model;
use crate::quota::Share;
use crate::service::Service;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderValue, header};
use axum::response::Response;
use cushare::{Answers, Call, CallOptions, Task};
use http_body_util::BodyExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;

/// The encoder holds a copy of a text, and two of its tokens at 8 bytes each. A token has at least one byte.
const ENCODER_BYTES_FOR_BYTE: usize = 17;
const ENCODER_BYTES_FOR_INPUT: usize = 1024;
/// It holds no more than a few packs of one call at a time.
const ENCODER_BYTES_FOR_CALL: usize = 16 << 20;
/// The most that JSON takes for one float32 and its comma.
pub(crate) const JSON_BYTES_FOR_FLOAT: usize = 18;
/// Roughly what an entry of a list takes for its keys and its index.
pub(crate) const JSON_BYTES_FOR_ENTRY: usize = 64;

const IDS_ARE_REFUSED: &str = "the input is token ids, which mean nothing to this model unless they come from its own \
    tokenizer: send text. For LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False. If the ids are the \
    model's own, start the server with --allow-token-ids";

/// A body that has arrived whole, with the memory that its request holds.
pub(crate) struct Exchange {
    service: Arc<Service>,
    body: Vec<u8>,
    memory: Share,
    response_bytes: usize,
}

/// One input on its way to an encoder.
#[derive(Clone, Copy)]
pub(crate) enum Item<'a> {
    Text(&'a str),
    Pair(&'a str, &'a str),
    Ids(&'a [u32]),
}

impl Item<'_> {
    fn bytes(self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Pair(first, second) => first.len() + second.len(),
            Self::Ids(ids) => ids.len(),
        }
    }

    fn push_to(self, call: &mut Call) -> cushare::Result<()> {
        match self {
            Self::Text(text) => call.push(text),
            Self::Pair(first, second) => call.push_pair(first, second),
            Self::Ids(ids) => call.push_ids(ids),
        }
    }
}

/// Bytes that hold their memory until the connection has written them.
struct Written {
    json: Vec<u8>,
    _memory: Share,
}

impl AsRef<[u8]> for Written {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

fn overloaded(what: &str) -> ApiError {
    Fault::Overloaded.because(format!("the server has {what}: try again shortly"))
}

impl Exchange {
    async fn receive(service: Arc<Service>, mut body: Body) -> Result<Self> {
        let most_mib = service.options.max_body_mib;
        let mut exchange = Self { memory: service.memory.empty_share(), service, body: Vec::new(), response_bytes: 0 };
        let too_large = || Fault::TooLarge.because(format!("the body is larger than the limit of {most_mib} MiB"));
        if body.size_hint().lower() > (most_mib as u64) << 20 {
            return Err(too_large());
        }
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|error| Fault::BadRequest.because(format!("the body did not arrive: {error}")))?;
            let Some(chunk) = frame.data_ref() else { continue };
            if exchange.body.len() + chunk.len() > most_mib << 20 {
                return Err(too_large());
            }
            // A vector doubles as it grows. Later, the texts or ids that are parsed from it take its place.
            exchange.reserve(2 * chunk.len())?;
            exchange.body.extend_from_slice(chunk);
        }
        Ok(exchange)
    }

    /// The size of the body, until it is parsed.
    pub(crate) fn body_bytes(&self) -> usize {
        self.body.len()
    }

    pub(crate) async fn parse<T: DeserializeOwned>(&mut self) -> Result<T> {
        let body = std::mem::take(&mut self.body);
        self.service.compute(body.len(), || fields::parse(&body)).await
    }

    /// See Note [Memory].
    pub(crate) fn reserve(&mut self, bytes: usize) -> Result<()> {
        if self.memory.amount() + bytes > self.service.memory.limit {
            let limit = self.service.options.max_memory_mib;
            let message =
                format!("this request and its answer need more memory than the limit of {limit} MiB: split it");
            return Err(Fault::TooLarge.because(message));
        }
        if !self.memory.grow(bytes) {
            return Err(overloaded("too many large requests under way"));
        }
        Ok(())
    }

    pub(crate) fn reserve_for_response(&mut self, bytes: usize) -> Result<()> {
        self.response_bytes += bytes;
        self.reserve(bytes)
    }

    /// A vector for each input, each of which takes `bytes_for_value` in the response.
    pub(crate) async fn embed(
        &mut self,
        model: &Model,
        options: &CallOptions,
        inputs: Inputs,
        bytes_for_value: usize,
    ) -> Result<Answers> {
        let items: Vec<_> = inputs.0.iter().map(Input::as_item).collect();
        if items.iter().any(|item| matches!(item, Item::Ids(_))) {
            if !self.service.options.allow_token_ids {
                return Err(Fault::BadRequest.because(IDS_ARE_REFUSED));
            }
            if options.prompt_name.is_some() {
                return Err(Fault::BadRequest.because("token ids go to the model as they are, and can have no prompt"));
            }
        }
        let dimensions = model.encoder.dimensions().min(options.dimensions.unwrap_or(usize::MAX));
        self.reserve_for_response(items.len() * (JSON_BYTES_FOR_ENTRY + dimensions * bytes_for_value))?;
        self.run(model, Task::Embed, options, &items).await
    }

    /// A score for each document.
    pub(crate) async fn score(
        &mut self,
        model: &Model,
        options: &CallOptions,
        query: &str,
        documents: &[String],
    ) -> Result<Answers> {
        self.reserve_for_response(documents.len() * (JSON_BYTES_FOR_ENTRY + JSON_BYTES_FOR_FLOAT))?;
        let items: Vec<_> = documents.iter().map(|document| Item::Pair(query, document)).collect();
        self.run(model, Task::Rerank, options, &items).await
    }

    /// Runs the items through the model. Dropping the future cancels what has not begun.
    pub(crate) async fn run(
        &mut self,
        model: &Model,
        task: Task,
        options: &CallOptions,
        items: &[Item<'_>],
    ) -> Result<Answers> {
        let mut call = model.encoder.begin(task, options)?;
        let text_bytes: usize = items.iter().map(|item| item.bytes()).sum();
        let encoder_bytes = text_bytes * ENCODER_BYTES_FOR_BYTE + items.len() * ENCODER_BYTES_FOR_INPUT;
        self.reserve(
            encoder_bytes.min(ENCODER_BYTES_FOR_CALL) + items.len() * model.encoder.dimensions() * size_of::<f32>(),
        )?;
        let mut waiting = self.service.inputs.empty_share();
        if !waiting.grow(items.len()) {
            return Err(overloaded("too many inputs waiting"));
        }

        call.expect(items.len())?;
        for item in items {
            self.service.compute(item.bytes(), || item.push_to(&mut call)).await?;
            if call.is_backlogged() {
                call.catch_up_async().await?;
            }
        }
        Ok(call.finish_async().await?)
    }

    pub(crate) async fn reply(self, content: &(impl Serialize + Sync)) -> Result<Response> {
        let Self { service, mut memory, response_bytes, .. } = self;
        let mut json = Vec::with_capacity(response_bytes + JSON_BYTES_FOR_ENTRY * 4);
        let written = service.compute(response_bytes, || serde_json::to_writer(&mut json, content)).await;
        written.expect("every key is a string");
        memory.settle(json.capacity());
        let mut response = Response::new(Bytes::from_owner(Written { json, _memory: memory }).into());
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(response)
    }
}

impl FromRequest<Arc<Service>> for Exchange {
    type Rejection = ApiError;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self> {
        let patience = service.options.client_timeout;
        let too_slow = || Fault::TimedOut.because(format!("the body did not arrive within {patience:?}"));
        let received = tokio::time::timeout(patience, Self::receive(service.clone(), request.into_body())).await;
        received.unwrap_or_else(|_| Err(too_slow())).map_err(ApiError::with_body_unread)
    }
}
