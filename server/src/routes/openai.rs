//! OpenAI's `/v1/embeddings` and `/v1/models`.

use crate::error::{Fault, Result};
use crate::models::{Model, Use};
use crate::request::{Exchange, Inputs, JSON_BYTES_FOR_FLOAT};
use crate::service::Service;
use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cushare::CallOptions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use std::sync::Arc;

const BASE64_BYTES_FOR_FLOAT: usize = 6;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EmbeddingsRequest {
    input: Inputs,
    /// Unless it is given, the first embedding model.
    model: Option<String>,
    encoding_format: Option<Encoding>,
    /// Keeps only this many of a vector's first values, which are normalised again if the model normalises.
    dimensions: Option<usize>,
    /// Not OpenAI's: the name of one of the model's prompts.
    prompt_name: Option<String>,
    /// Not OpenAI's: whether a text past the model's limit is cut. Unless it is given, as the server's --truncate.
    truncate: Option<bool>,
    /// It is ignored.
    #[serde(rename = "user")]
    _user: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Encoding {
    Float,
    Base64,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Embeddings<'a> {
    object: &'static str,
    data: Vec<Embedding<'a>>,
    model: &'a str,
    usage: EmbeddingsUsage,
}

#[derive(Serialize, JsonSchema)]
struct Embedding<'a> {
    object: &'static str,
    index: usize,
    embedding: Vector<'a>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Vector<'a> {
    Floats(&'a [f32]),
    /// Little-endian float32.
    #[schemars(with = "String")]
    #[serde(serialize_with = "write_base64")]
    Base64(&'a [f32]),
}

/// The tokens that the model read, with prompts and special tokens.
#[derive(Serialize, JsonSchema)]
struct EmbeddingsUsage {
    prompt_tokens: usize,
    total_tokens: usize,
}

fn write_base64<S: Serializer>(vector: &[f32], json: S) -> Result<S::Ok, S::Error> {
    json.serialize_str(&STANDARD.encode(bytemuck::cast_slice::<f32, u8>(vector)))
}

pub(super) async fn embeddings(State(service): State<Arc<Service>>, mut exchange: Exchange) -> Result<Response> {
    let EmbeddingsRequest { input, model, encoding_format, dimensions, prompt_name, truncate, .. } =
        exchange.parse().await?;
    let model = service.models.choose(model.as_deref(), Use::Embed)?;
    let options = CallOptions { dimensions, prompt_name, truncate, ..CallOptions::default() };
    let is_base64 = encoding_format == Some(Encoding::Base64);
    let bytes_for_value = if is_base64 { BASE64_BYTES_FOR_FLOAT } else { JSON_BYTES_FOR_FLOAT };
    let vectors = exchange.embed(model, &options, input, bytes_for_value).await?;

    let entry = |(index, vector)| {
        let embedding = if is_base64 { Vector::Base64(vector) } else { Vector::Floats(vector) };
        Embedding { object: "embedding", index, embedding }
    };
    let data = vectors.iter().enumerate().map(entry).collect();
    let usage = EmbeddingsUsage { prompt_tokens: vectors.tokens(), total_tokens: vectors.tokens() };
    exchange.reply(&Embeddings { object: "list", data, model: &model.name, usage }).await
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ModelList {
    object: &'static str,
    data: Vec<ModelEntry>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ModelEntry {
    id: String,
    object: &'static str,
    /// Always 0, since a model's folder does not say.
    created: u64,
    owned_by: &'static str,
}

impl From<&Model> for ModelEntry {
    fn from(model: &Model) -> Self {
        Self { id: model.name.clone(), object: "model", created: 0, owned_by: "cushare" }
    }
}

pub(super) async fn models(State(service): State<Arc<Service>>) -> Json<ModelList> {
    Json(ModelList { object: "list", data: service.models.all().iter().map(ModelEntry::from).collect() })
}

pub(super) async fn model(
    State(service): State<Arc<Service>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<ModelEntry>> {
    let Path(name) = name.map_err(|error| Fault::BadRequest.because(error.body_text()))?;
    Ok(Json(service.models.choose(Some(&name), Use::Any)?.into()))
}
