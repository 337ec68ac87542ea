//! `/v1/rerank` and `/v2/rerank`, as Cohere and Jina have them. Their fields do not clash, so one route takes them all.

use crate::error::{Fault, Result};
use crate::models::Use;
use crate::request::{Exchange, List};
use crate::service::Service;
use axum::extract::State;
use axum::response::Response;
use cushare::CallOptions;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_untagged::UntaggedEnumVisitor;
use std::num::NonZeroUsize;
use std::sync::Arc;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RerankRequest {
    query: String,
    documents: List<Document>,
    /// Unless it is given, the first reranker.
    model: Option<String>,
    /// How many of the best to give. Unless it is given, all.
    top_n: Option<NonZeroUsize>,
    /// Whether each result has its document's text.
    return_documents: Option<bool>,
    /// Cuts each document to this many tokens, and then each pair to the model's limit.
    max_tokens_per_doc: Option<NonZeroUsize>,
    /// Whether a pair past the model's limit is cut. Unless it is given, as the server's --truncate.
    #[serde(alias = "truncation")]
    truncate: Option<bool>,
    /// Only `["text"]`.
    rank_fields: Option<List<String>>,
    /// Only 1, since a document is never split.
    max_chunks_per_doc: Option<usize>,
    /// It is ignored.
    #[serde(rename = "priority")]
    _priority: Option<u32>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum Document {
    Text(String),
    Object(TextField<String>),
}

/// Any other field of a document is ignored.
#[derive(Deserialize, Serialize, JsonSchema)]
struct TextField<T> {
    text: T,
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting("a text, or an object with a `text`")
            .string(|text| Ok(Self::Text(text.into())))
            .map(|fields| fields.deserialize().map(Self::Object))
            .deserialize(json)
    }
}

impl Document {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) | Self::Object(TextField { text }) => text,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Reranking<'a> {
    model: &'a str,
    /// Best first.
    results: Vec<RerankResult<'a>>,
    usage: RerankUsage,
}

#[derive(Serialize, JsonSchema)]
struct RerankResult<'a> {
    index: usize,
    /// With the activation that the model's own library applies, which for some models is none.
    relevance_score: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<TextField<&'a str>>,
}

#[derive(Serialize, JsonSchema)]
struct RerankUsage {
    total_tokens: usize,
}

impl RerankRequest {
    fn check(&self) -> Result<()> {
        if self.rank_fields.as_ref().is_some_and(|fields| fields.0 != ["text"]) {
            return Err(Fault::BadRequest.because("rank_fields: only `text` is ranked, so join the fields into it"));
        }
        if self.max_chunks_per_doc.is_some_and(|chunks| chunks != 1) {
            return Err(Fault::BadRequest.because("max_chunks_per_doc: a document is never split, so it can only be 1"));
        }
        Ok(())
    }

    fn options(&self) -> CallOptions {
        let asks_to_cut = self.max_tokens_per_doc.is_some() || self.max_chunks_per_doc.is_some();
        CallOptions {
            truncate: self.truncate.or(asks_to_cut.then_some(true)),
            max_document_tokens: self.max_tokens_per_doc.map(NonZeroUsize::get),
            ..CallOptions::default()
        }
    }
}

pub(super) async fn rerank(State(service): State<Arc<Service>>, mut exchange: Exchange) -> Result<Response> {
    let body_bytes = exchange.body_bytes();
    let request: RerankRequest = exchange.parse().await?;
    request.check()?;
    let model = service.models.choose(request.model.as_deref(), Use::Rerank)?;
    let options = request.options();
    let returns_documents = request.return_documents == Some(true);
    if returns_documents {
        exchange.reserve_for_response(body_bytes)?;
    }
    let documents: Vec<_> = request.documents.0.into_iter().map(Document::into_text).collect();
    let scores = exchange.score(model, &options, &request.query, &documents).await?;

    let mut results = Vec::new();
    for ranked in scores.rank(request.top_n.map(NonZeroUsize::get))? {
        let document = returns_documents.then(|| TextField { text: documents[ranked.index].as_str() });
        results.push(RerankResult { index: ranked.index, relevance_score: ranked.score, document });
    }
    exchange
        .reply(&Reranking { model: &model.name, results, usage: RerankUsage { total_tokens: scores.tokens() } })
        .await
}
