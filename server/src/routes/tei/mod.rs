//! The routes of text-embeddings-inference. Each also takes a `model`, which TEI, with its one model, does not.

pub(super) mod info;
pub(super) mod predict;
pub(super) mod tokenize;

use crate::error::Result;
use crate::models::Use;
use crate::request::{Exchange, Inputs, JSON_BYTES_FOR_FLOAT, List};
use crate::service::Service;
use axum::extract::State;
use axum::response::Response;
use cushare::{CallOptions, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Only TEI's default is taken. The end that is cut is the one that the model's folder names.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TruncationDirection {
    #[serde(alias = "Right")]
    Right,
}

/// `InferenceClient` can send this.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum FloatEncoding {
    Float,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EmbedRequest {
    inputs: Inputs,
    /// Unless it is given, the first embedding model.
    model: Option<String>,
    /// The name of one of the model's prompts.
    prompt_name: Option<String>,
    /// Keeps only this many of a vector's first values.
    dimensions: Option<usize>,
    /// Unless it is false, each vector is scaled to length 1. If it is, the vectors are the model's own.
    normalize: Option<bool>,
    /// Whether a text past the model's limit is cut. Unless it is given, as the server's --truncate.
    truncate: Option<bool>,
    #[serde(rename = "truncation_direction")]
    _truncation_direction: Option<TruncationDirection>,
    #[serde(rename = "encoding_format")]
    _encoding_format: Option<FloatEncoding>,
}

pub(super) async fn embed(State(service): State<Arc<Service>>, mut exchange: Exchange) -> Result<Response> {
    let EmbedRequest { inputs, model, prompt_name, dimensions, normalize, truncate, .. } = exchange.parse().await?;
    let model = service.models.choose(model.as_deref(), Use::Embed)?;
    let options = CallOptions { prompt_name, dimensions, truncate, ..CallOptions::default() };
    let mut vectors = exchange.embed(model, &options, inputs, JSON_BYTES_FOR_FLOAT).await?;
    if normalize != Some(false) {
        service.compute(size_of_val(vectors.values()), || vectors.normalize()).await;
    }
    exchange.reply(&vectors.iter().collect::<Vec<_>>()).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RankRequest {
    query: String,
    texts: List<String>,
    /// Unless it is given, the first reranker.
    model: Option<String>,
    /// Gives the logits, without the activation that the model's own library applies.
    raw_scores: Option<bool>,
    /// Whether each result has its text.
    return_text: Option<bool>,
    /// Whether a pair past the model's limit is cut. Unless it is given, as the server's --truncate.
    truncate: Option<bool>,
    #[serde(rename = "truncation_direction")]
    _truncation_direction: Option<TruncationDirection>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Rank<'a> {
    index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
    score: f32,
}

pub(super) async fn rerank(State(service): State<Arc<Service>>, mut exchange: Exchange) -> Result<Response> {
    let body_bytes = exchange.body_bytes();
    let RankRequest { query, texts: List(texts), model, raw_scores, return_text, truncate, .. } =
        exchange.parse().await?;
    let model = service.models.choose(model.as_deref(), Use::Rerank)?;
    let options = CallOptions { truncate, raw: raw_scores == Some(true), ..CallOptions::default() };
    let returns_text = return_text == Some(true);
    if returns_text {
        exchange.reserve_for_response(body_bytes)?;
    }
    let mut ranks = Vec::new();
    for ranked in exchange.score(model, &options, &query, &texts).await?.rank(None)? {
        let text = returns_text.then(|| texts[ranked.index].as_str());
        ranks.push(Rank { index: ranked.index, text, score: ranked.score });
    }
    exchange.reply(&ranks).await
}

/// `POST /` does the first model's task. That is where `InferenceClient` sends its calls.
pub(super) async fn first_models_task(service: State<Arc<Service>>, exchange: Exchange) -> Result<Response> {
    match service.models.all()[0].encoder.task() {
        Task::Embed => embed(service, exchange).await,
        Task::Rerank => rerank(service, exchange).await,
        Task::Classify | Task::ClassifyTokens => predict::predict(service, exchange).await,
    }
}
