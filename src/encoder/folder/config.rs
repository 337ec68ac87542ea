//! Reads a transformer's config.json, and refuses what the network cannot compute.

use super::family::{FAMILIES, Family, FirstPosition, Sizes};
use super::recipe::Recipe;
use super::settings::{Settings, unsupported};
use crate::encoder::hub::Files;
use crate::encoder::network::{Activation, Numbering};
use crate::error::Result;
use std::{collections::BTreeMap, num::NonZeroUsize};

const DEFAULT_EPSILON: f32 = 1e-12;

pub(super) struct Config {
    pub(super) settings: Settings,
    pub(super) model_type: String,
    pub(super) family: &'static Family,
    /// The names of the classes that saved the weights.
    pub(super) architectures: Vec<String>,
    pub(super) sizes: Sizes,
    pub(super) activation: Activation,
    pub(super) epsilon: f32,
    pub(super) numbering: Numbering,
}

impl Config {
    pub(super) fn read(files: &Files, recipe: &Recipe) -> Result<Self> {
        let mut settings = Settings::read_required(files, &recipe.subfolder, "config.json")?;
        settings.values.extend(recipe.config_arguments.clone());
        let model_type: String = settings.require("model_type")?;
        let Some(family) = FAMILIES.into_iter().find(|family| family.model_types.contains(&model_type.as_str())) else {
            let known = FAMILIES.map(|family| family.model_types.join(", ")).join(", ");
            let path = &settings.path;
            return Err(unsupported(format_args!("{path} names the family {model_type:?}, and not one of {known}")));
        };
        let architectures: Vec<String> = settings.get("architectures")?.unwrap_or_default();
        refuse_variants(&settings, &architectures)?;

        let mut epsilon = DEFAULT_EPSILON;
        if let Some(key) = family.keys.epsilon {
            epsilon = settings.get(key)?.unwrap_or(DEFAULT_EPSILON);
            if !(0.0..f32::INFINITY).contains(&epsilon) {
                return Err(settings.invalid(key, "it must be a small positive number"));
            }
        }
        let numbering = match family.first_position {
            FirstPosition::Zero => Numbering::FromZero,
            FirstPosition::Two => Numbering::AfterPadding { padding_id: 1 },
            FirstPosition::AfterPaddingId => {
                Numbering::AfterPadding { padding_id: settings.get("pad_token_id")?.unwrap_or(1) }
            }
        };
        let sizes = read_sizes(&settings, family)?;
        let activation = read_activation(&settings, family.keys.activation)?;
        Ok(Self { settings, model_type, family, architectures, sizes, activation, epsilon, numbering })
    }

    /// The name of each of a head's logits.
    pub(super) fn labels(&self, count: usize) -> Result<Vec<String>> {
        let Some(names) = self.settings.get::<BTreeMap<usize, serde_json::Value>>("id2label")? else {
            return Ok(numbered_labels(count));
        };
        if !names.keys().copied().eq(0..count) {
            let reason = format_args!("the model's head has {count} outputs, so it must name 0 to {}", count - 1);
            return Err(self.settings.invalid("id2label", reason));
        }
        // Some models' labels are numbers.
        Ok(names.values().map(|name| name.as_str().map_or_else(|| name.to_string(), str::to_owned)).collect())
    }
}

/// What transformers calls labels that have no names.
pub(super) fn numbered_labels(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("LABEL_{index}")).collect()
}

/// Refuses the models that name a known family, but compute something else.
fn refuse_variants(settings: &Settings, architectures: &[String]) -> Result<()> {
    let path = &settings.path;
    if settings.is_set("auto_map") {
        return Err(unsupported(format_args!("{path} asks for code of the model's own to be run (`auto_map`)")));
    }
    if settings.is_set("quantization_config") {
        return Err(unsupported(format_args!("{path} describes a quantized model (`quantization_config`)")));
    }
    for key in ["is_decoder", "is_causal", "add_cross_attention"] {
        if settings.is_set(key) {
            return Err(unsupported(format_args!("{path} describes a decoder (`{key}`)")));
        }
    }
    if let Some(class) = architectures.iter().find(|name| name.ends_with("CausalLM") || name.ends_with("LMHeadModel")) {
        return Err(unsupported(format_args!("{path} describes a decoder ({class:?})")));
    }
    if settings.is_set("pruned_heads") {
        return Err(settings.unsupported("pruned_heads"));
    }
    settings.expect("position_embedding_type", "absolute")
}

fn read_sizes(settings: &Settings, family: &Family) -> Result<Sizes> {
    let (keys, defaults) = (&family.keys, family.defaults);
    let size = |key, default| -> Result<usize> { Ok(settings.get(key)?.map_or(default, NonZeroUsize::get)) };
    let width = size(keys.width, defaults.width)?;
    let heads = size(keys.heads, defaults.heads)?;
    if width % heads != 0 {
        return Err(settings.invalid(keys.heads, format_args!("{heads} does not divide the width, {width}")));
    }
    let table_width = match keys.table_width {
        Some(key) => size(key, defaults.table_width)?,
        None => width,
    };
    let layers = size(keys.layers, defaults.layers)?;
    Ok(Sizes { width, layers, heads, inner_width: size(keys.inner_width, defaults.inner_width)?, table_width })
}

fn read_activation(settings: &Settings, key: &str) -> Result<Activation> {
    Ok(match settings.get::<String>(key)?.as_deref() {
        None | Some("gelu" | "gelu_python") => Activation::Gelu,
        Some("gelu_new" | "gelu_fast" | "gelu_accurate" | "gelu_pytorch_tanh" | "gelu_python_tanh") => {
            Activation::GeluTanh
        }
        Some("relu") => Activation::Relu,
        Some("silu" | "swish") => Activation::Silu,
        Some("tanh") => Activation::Tanh,
        Some("sigmoid") => Activation::Sigmoid,
        Some("linear") => Activation::Identity,
        Some(_) => return Err(settings.unsupported(key)),
    })
}
