//! `/tokenize`: each text's tokens, uncut.

use crate::error::{ApiError, Fault, Result};
use crate::models::Use;
use crate::request::{Exchange, Input, Inputs};
use crate::service::Service;
use axum::extract::State;
use axum::response::Response;
use cushare::{CallOptions, SpelledToken};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// What a token takes in the response, without its text.
const JSON_BYTES_FOR_TOKEN: usize = 72;
/// And what it takes until then, with its text.
const BYTES_FOR_TOKEN: usize = 96;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TokenizeRequest {
    inputs: Inputs,
    /// Unless it is given, the first model.
    model: Option<String>,
    /// Whether the tokens round each text are listed. They are unless it is false.
    add_special_tokens: Option<bool>,
    /// The name of one of the model's prompts.
    prompt_name: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Token {
    id: u32,
    /// As the model's vocabulary writes it.
    text: String,
    special: bool,
    /// Always null, since the tokenizer gives no offsets.
    start: (),
    stop: (),
}

impl From<SpelledToken> for Token {
    fn from(SpelledToken { id, text, is_special }: SpelledToken) -> Self {
        Self { id, text, special: is_special, start: (), stop: () }
    }
}

pub(crate) async fn tokenize(State(service): State<Arc<Service>>, mut exchange: Exchange) -> Result<Response> {
    let TokenizeRequest { inputs: Inputs(inputs), model, add_special_tokens, prompt_name } = exchange.parse().await?;
    let model = service.models.choose(model.as_deref(), Use::Any)?;
    let options = CallOptions { prompt_name, ..CallOptions::default() };
    let mut texts = Vec::new();
    for input in &inputs {
        let Input::Text(text) = input else {
            return Err(Fault::BadRequest.because("inputs: only text can be tokenized"));
        };
        texts.push(text);
    }

    // There can be a token for each byte.
    let most_bytes = texts.iter().map(|text| text.len() + 2).sum::<usize>() * BYTES_FOR_TOKEN;
    exchange.reserve(most_bytes)?;
    let tokenize_all = || {
        let mut lists: Vec<Vec<Token>> = Vec::new();
        for text in &texts {
            let tokens = model.encoder.spell(text, &options)?.into_iter();
            lists.push(
                tokens
                    .filter(|token| add_special_tokens != Some(false) || !token.is_special)
                    .map(Token::from)
                    .collect(),
            );
        }
        Ok::<_, ApiError>(lists)
    };
    let lists = service.compute(most_bytes, tokenize_all).await?;
    exchange.reserve_for_response(lists.iter().flatten().map(|token| JSON_BYTES_FOR_TOKEN + token.text.len()).sum())?;
    exchange.reply(&lists).await
}
