//! The routes, and the protocol that each belongs to.

mod cohere;
mod openai;
mod openapi;
mod status;
mod tei;

use crate::error::{Fault, Protocol};
use crate::service::Service;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use std::sync::Arc;

pub(crate) fn router() -> Router<Arc<Service>> {
    let describe = get(async || Json(openapi_document()));
    Router::new()
        .route("/v1/embeddings", post(openai::embeddings))
        .route("/embeddings", post(openai::embeddings))
        .route("/v1/models", get(openai::models))
        .route("/v1/models/{*name}", get(openai::model))
        .route("/v1/rerank", post(cohere::rerank))
        .route("/v2/rerank", post(cohere::rerank))
        .route("/", post(tei::first_models_task).get(status::health))
        .route("/embed", post(tei::embed))
        .route("/rerank", post(tei::rerank))
        .route("/predict", post(tei::predict::predict))
        .route("/tokenize", post(tei::tokenize::tokenize))
        .route("/info", get(tei::info::info))
        .route("/health", get(status::health))
        .route("/metrics", get(status::metrics))
        .route("/openapi.json", describe.clone())
        .route("/api-doc/openapi.json", describe)
        .method_not_allowed_fallback(async || {
            Fault::WrongMethod.because("this route takes another method: see /openapi.json").with_body_unread()
        })
        .fallback(async || Fault::NoRoute.because("there is no such route: see /openapi.json").with_body_unread())
}

pub(crate) fn protocol_of(route: &str) -> Protocol {
    match route {
        "/v1/rerank" | "/v2/rerank" => Protocol::Cohere,
        "/" | "/embed" | "/rerank" | "/predict" | "/tokenize" | "/info" => Protocol::Tei,
        _ => Protocol::OpenAi,
    }
}

/// Whether it is for a load balancer or a monitor, which have no key, and must be answered under any load.
pub(crate) fn is_for_monitors(route: &str) -> bool {
    matches!(route, "/health" | "/metrics")
}

fn openapi_document() -> Value {
    use tei::{info::Info, predict::*, tokenize::*};

    let mut document = openapi::Document::new();
    document
        .add_post::<openai::EmbeddingsRequest, openai::Embeddings>("/v1/embeddings", "Embeds texts, as OpenAI does");
    document.add_get::<openai::ModelList>("/v1/models", "Lists the models");
    document.add_get::<openai::ModelEntry>("/v1/models/{name}", "Finds one model")["parameters"] =
        json!([{ "name": "name", "in": "path", "required": true, "schema": { "type": "string" } }]);
    for path in ["/v1/rerank", "/v2/rerank"] {
        document.add_post::<cohere::RerankRequest, cohere::Reranking>(path, "Ranks documents, as Cohere and Jina do");
    }
    document.add_post::<tei::EmbedRequest, Vec<Vec<f32>>>("/embed", "Embeds texts, as TEI does");
    document.add_post::<tei::RankRequest, Vec<tei::Rank>>("/rerank", "Ranks texts, best first, as TEI does");
    document.add_post::<PredictRequest, Predictions>("/predict", "Classifies texts or pairs, as TEI does");
    document.add_post::<TokenizeRequest, Vec<Vec<Token>>>("/tokenize", "Gives each text's tokens, uncut");
    document.add_get::<Info>("/info", "Describes the models and the limits");
    document.add_get::<status::Health>("/health", "Says whether the GPU still works");
    document.add_get::<String>("/metrics", "Gives metrics to Prometheus")["responses"]["200"]["content"] =
        json!({ "application/openmetrics-text": {} });
    document.finish()
}
