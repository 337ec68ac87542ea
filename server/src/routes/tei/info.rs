//! `/info`: what is being served.

use crate::error::Result;
use crate::models::Model;
use crate::request::MOST_INPUTS;
use crate::service::Service;
use axum::Json;
use axum::extract::State;
use cushare::{Pooling, Task};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::Arc;

/// TEI's fields, which describe the first model.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Info {
    #[serde(flatten)]
    first_model: ModelInfo,
    max_concurrent_requests: usize,
    max_client_batch_size: usize,
    auto_truncate: bool,
    version: &'static str,
    /// Not TEI's: all the models.
    models: Vec<ModelInfo>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct ModelInfo {
    model_id: String,
    model_dtype: String,
    model_type: ModelType,
    /// In tokens.
    max_input_length: usize,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ModelType {
    Embedding { pooling: String, dimensions: usize },
    Reranker(Labels),
    Classifier(Labels),
}

#[derive(Clone, Serialize, JsonSchema)]
struct Labels {
    id2label: BTreeMap<usize, String>,
    label2id: BTreeMap<String, usize>,
}

fn pooling_name(pooling: Pooling) -> &'static str {
    match pooling {
        Pooling::Cls => "cls",
        Pooling::Max => "max",
        Pooling::Mean => "mean",
        Pooling::MeanSqrtLen => "mean_sqrt_len",
        Pooling::WeightedMean => "weighted_mean",
        Pooling::LastToken => "last_token",
    }
}

fn describe(Model { name, encoder, labels }: &Model) -> Result<ModelInfo> {
    let labels = Labels {
        id2label: labels.iter().cloned().enumerate().collect(),
        label2id: labels.iter().cloned().zip(0..).collect(),
    };
    let model_type = match encoder.task() {
        Task::Embed => {
            let names: Vec<_> = encoder.pooling()?.into_iter().map(pooling_name).collect();
            ModelType::Embedding { pooling: names.join(","), dimensions: encoder.dimensions() }
        }
        Task::Rerank => ModelType::Reranker(labels),
        Task::Classify | Task::ClassifyTokens => ModelType::Classifier(labels),
    };
    let model_dtype = encoder.precision().to_string();
    Ok(ModelInfo { model_id: name.clone(), model_dtype, model_type, max_input_length: encoder.max_tokens() })
}

pub(crate) async fn info(State(service): State<Arc<Service>>) -> Result<Json<Info>> {
    let models = service.models.all().iter().map(describe).collect::<Result<Vec<_>>>()?;
    Ok(Json(Info {
        first_model: models[0].clone(),
        max_concurrent_requests: service.options.max_waiting,
        max_client_batch_size: MOST_INPUTS,
        auto_truncate: service.options.truncate,
        version: env!("CARGO_PKG_VERSION"),
        models,
    }))
}
