//! JSON to a request's fields. A list is refused as soon as it passes the limit, since 16 MiB of `"",` would otherwise
//! become five million strings.

use super::Item;
use crate::error::{Fault, Result};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, SeqAccess};
use serde_untagged::UntaggedEnumVisitor;
use std::borrow::Cow;

/// OpenAI takes 2,048 inputs in a request, and Cohere 10,000.
pub(crate) const MOST_INPUTS: usize = 10_000;
/// serde's errors carry only a message, by which this one is known.
const TOO_MANY: &str = "there are too many inputs";

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    // serde would also take an array, as the fields in their order.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Fault::BadRequest.because("the body is not a JSON object"));
    }
    let mut json = serde_json::Deserializer::from_slice(body);
    let fields = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let cause = error.inner().to_string();
        let fault = if cause.starts_with(TOO_MANY) { Fault::TooLarge } else { Fault::BadRequest };
        match error.path().iter().next() {
            _ if !error.inner().is_data() => fault.because(format!("the body is not JSON in UTF-8: {cause}")),
            Some(field) => fault.because(format!("{}: {cause}", error.path())).in_field(&field.to_string()),
            None => fault.because(format!("the body: {cause}")),
        }
    })?;
    json.end().map_err(|error| Fault::BadRequest.because(format!("the body is not JSON in UTF-8: {error}")))?;
    Ok(fields)
}

pub(crate) fn check_count<E: de::Error>(count: usize) -> Result<(), E> {
    match count {
        0 => Err(E::custom("the list is empty")),
        1..=MOST_INPUTS => Ok(()),
        _ => Err(E::custom(format!("{TOO_MANY}: the limit is {MOST_INPUTS} in a request"))),
    }
}

/// From 1 to [`MOST_INPUTS`] values.
pub(crate) struct List<T>(pub(crate) Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let visitor = UntaggedEnumVisitor::new().seq(|mut list| {
            let mut values = Vec::new();
            while let Some(value) = list.next_element()? {
                values.push(value);
                check_count(values.len())?;
            }
            check_count(values.len()).map(|()| Self(values))
        });
        visitor.deserialize(json)
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("ListOf{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "array", "items": generator.subschema_for::<T>(), "minItems": 1, "maxItems": MOST_INPUTS })
    }
}

/// A text, or its token ids.
#[derive(JsonSchema)]
#[schemars(untagged)]
pub(crate) enum Input {
    Text(String),
    Ids(Box<[u32]>),
}

impl Input {
    pub(super) fn as_item(&self) -> Item<'_> {
        match self {
            Self::Text(text) => Item::Text(text),
            Self::Ids(ids) => Item::Ids(ids),
        }
    }
}

/// One input, or a list of them.
pub(crate) struct Inputs(pub(crate) Vec<Input>);

/// Until its first element, a list may be either one input's ids or several inputs.
enum Element {
    Id(u32),
    Input(Input),
}

impl<'de> Deserialize<'de> for Element {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting("a text, a token id or an array of ids")
            .string(|text| Ok(Self::Input(Input::Text(text.into()))))
            .u32(|id| Ok(Self::Id(id)))
            .seq(|ids| ids.deserialize().map(Input::Ids).map(Self::Input))
            .deserialize(json)
    }
}

impl<'de> Deserialize<'de> for Inputs {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting("a text or a list of texts")
            .string(|text| Ok(Self(vec![Input::Text(text.into())])))
            .seq(|mut list| {
                let (mut inputs, mut ids) = (Vec::new(), Vec::new());
                while let Some(element) = list.next_element()? {
                    match element {
                        Element::Id(id) if inputs.is_empty() => ids.push(id),
                        Element::Input(input) if ids.is_empty() => {
                            inputs.push(input);
                            check_count(inputs.len())?;
                        }
                        _ => {
                            let place = inputs.len() + ids.len();
                            return Err(de::Error::custom(format!("item {place} mixes numbers with texts or arrays")));
                        }
                    }
                }
                if !ids.is_empty() {
                    inputs.push(Input::Ids(ids.into()));
                }
                check_count(inputs.len()).map(|()| Self(inputs))
            })
            .deserialize(json)
    }
}

impl JsonSchema for Inputs {
    fn schema_name() -> Cow<'static, str> {
        "Inputs".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "One input, or a list of them. Token ids need the server's --allow-token-ids.",
            "anyOf": [generator.subschema_for::<Input>(), generator.subschema_for::<List<Input>>()],
        })
    }
}
