//! `/predict`: a classifier's scores.

use super::TruncationDirection;
use crate::error::Result;
use crate::models::Use;
use crate::request::{Exchange, Item, JSON_BYTES_FOR_ENTRY, List, check_count};
use crate::service::Service;
use axum::extract::State;
use axum::response::Response;
use cushare::{CallOptions, Task};
use schemars::JsonSchema;
use serde::de::{self, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize};
use serde_untagged::UntaggedEnumVisitor;
use std::num::NonZeroUsize;
use std::sync::Arc;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PredictRequest {
    inputs: PredictInputs,
    /// Unless it is given, the first classifier, or else the first reranker.
    model: Option<String>,
    /// Gives the logits, without the activation that the model's own library applies.
    raw_scores: Option<bool>,
    /// Whether an input past the model's limit is cut. Unless it is given, as the server's --truncate.
    truncate: Option<bool>,
    #[serde(rename = "truncation_direction")]
    _truncation_direction: Option<TruncationDirection>,
    /// `InferenceClient` sends this, and is answered with a list of lists even for one input, as it expects.
    parameters: Option<HubParameters>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HubParameters {
    /// How many of the best labels to give.
    top_k: Option<NonZeroUsize>,
}

/// A text, an array of one text or a pair of them, or a list of such arrays.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum PredictInputs {
    One(Sequence),
    Several(#[schemars(with = "List<Vec<String>>")] Vec<Sequence>),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
enum Sequence {
    Text(String),
    Array(#[schemars(length(min = 1, max = 2))] Vec<String>),
}

const WHAT_AN_ARRAY_HOLDS: &str = "an array of texts is one text or a pair: for several inputs, put each in an array";

impl Sequence {
    fn as_item(&self) -> Item<'_> {
        match self {
            Self::Text(text) => Item::Text(text),
            Self::Array(texts) if texts.len() == 1 => Item::Text(&texts[0]),
            Self::Array(texts) => Item::Pair(&texts[0], &texts[1]),
        }
    }
}

impl<'de> Deserialize<'de> for Sequence {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .string(|text| Ok(Self::Text(text.into())))
            .seq(|texts| match texts.deserialize()? {
                List(texts) if texts.len() <= 2 => Ok(Self::Array(texts)),
                _ => Err(de::Error::custom(WHAT_AN_ARRAY_HOLDS)),
            })
            .deserialize(json)
    }
}

impl<'de> Deserialize<'de> for PredictInputs {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .string(|text| Ok(Self::One(Sequence::Text(text.into()))))
            .seq(|mut list| {
                let (mut texts, mut arrays) = (Vec::new(), Vec::new());
                while let Some(element) = list.next_element()? {
                    match element {
                        Sequence::Text(text) if arrays.is_empty() && texts.len() < 2 => texts.push(text),
                        Sequence::Array(_) if texts.is_empty() => arrays.push(element),
                        _ => return Err(de::Error::custom(WHAT_AN_ARRAY_HOLDS)),
                    }
                    check_count(texts.len() + arrays.len())?;
                }
                check_count(texts.len() + arrays.len())?;
                Ok(if texts.is_empty() { Self::Several(arrays) } else { Self::One(Sequence::Array(texts)) })
            })
            .deserialize(json)
    }
}

/// Each input's labels, best first.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Predictions<'a> {
    One(Vec<Prediction<'a>>),
    Several(Vec<Vec<Prediction<'a>>>),
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Prediction<'a> {
    score: f32,
    label: &'a str,
}

fn best_first<'a>(scores: &[f32], labels: &'a [String], top_k: usize) -> Vec<Prediction<'a>> {
    let mut predictions: Vec<_> =
        scores.iter().zip(labels).map(|(&score, label)| Prediction { score, label }).collect();
    predictions.sort_by(|left, right| right.score.total_cmp(&left.score));
    predictions.truncate(top_k);
    predictions
}

pub(crate) async fn predict(State(service): State<Arc<Service>>, mut exchange: Exchange) -> Result<Response> {
    let PredictRequest { inputs, model, raw_scores, truncate, parameters, .. } = exchange.parse().await?;
    let model = service.models.choose(model.as_deref(), Use::Classify)?;
    let options = CallOptions { truncate, raw: raw_scores == Some(true), ..CallOptions::default() };
    let items: Vec<_> = match &inputs {
        PredictInputs::One(sequence) => vec![sequence.as_item()],
        PredictInputs::Several(sequences) => sequences.iter().map(Sequence::as_item).collect(),
    };
    let row_bytes: usize = model.labels.iter().map(|label| JSON_BYTES_FOR_ENTRY + label.len()).sum();
    exchange.reserve_for_response(items.len() * row_bytes)?;
    exchange.reserve(items.len() * model.labels.len() * size_of::<Prediction>())?;
    let scores = exchange.run(model, Task::Classify, &options, &items).await?;

    let top_k = parameters.as_ref().and_then(|parameters| parameters.top_k).map_or(usize::MAX, NonZeroUsize::get);
    let sort = || match (&inputs, &parameters) {
        (PredictInputs::One(_), None) => Predictions::One(best_first(&scores[0], &model.labels, top_k)),
        _ => Predictions::Several(scores.iter().map(|row| best_first(row, &model.labels, top_k)).collect()),
    };
    exchange.reply(&service.compute(items.len() * row_bytes, sort).await).await
}
