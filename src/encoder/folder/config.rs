//! Reads a transformer's config.json, and refuses what the network cannot compute.

use super::design::Design;
use super::family::{FAMILIES, Family, Sizes};
use super::recipe::Recipe;
use super::settings::{Settings, unsupported};
use crate::encoder::hub::Files;
use crate::encoder::network::Activation;
use crate::error::Result;
use std::collections::BTreeMap;

pub(super) struct Config {
    pub(super) settings: Settings,
    pub(super) model_type: String,
    pub(super) family: &'static Family,
    /// The names of the classes that saved the weights.
    pub(super) architectures: Vec<String>,
    pub(super) sizes: Sizes,
    pub(super) activation: Activation,
    pub(super) epsilon: f32,
    pub(super) design: Design,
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
        refuse_variants(&settings, family, &architectures)?;
        for &(older, newer) in family.keys.renamed {
            if settings.is_set(older) && !settings.is_set(newer) {
                settings.values.insert(newer.into(), settings.values[older].clone());
            }
        }

        let mut epsilon = family.defaults.epsilon;
        if let Some(key) = family.keys.epsilon {
            epsilon = settings.get(key)?.unwrap_or(epsilon);
            if !(0.0..f32::INFINITY).contains(&epsilon) {
                return Err(settings.invalid(key, "it must be a small positive number"));
            }
        }
        let sizes = read_sizes(&settings, family)?;
        let activation = read_activation(&settings, family.keys.activation, family.defaults.activation)?;
        let design = (family.read_design)(&settings, sizes)?;
        Ok(Self { settings, model_type, family, architectures, sizes, activation, epsilon, design })
    }

    /// Whether it was saved with the head that predicts the next token.
    pub(super) fn is_language_model(&self) -> bool {
        self.architectures.first().is_some_and(|class| class.ends_with("ForCausalLM"))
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
fn refuse_variants(settings: &Settings, family: &Family, architectures: &[String]) -> Result<()> {
    let path = &settings.path;
    if settings.is_set("auto_map") && !names_published_class(settings, family)? {
        return Err(unsupported(format_args!("{path} asks for code of the model's own to be run (`auto_map`)")));
    }
    if settings.is_set("quantization_config") {
        return Err(unsupported(format_args!("{path} describes a quantized model (`quantization_config`)")));
    }
    if settings.is_set("pruned_heads") {
        return Err(settings.unsupported("pruned_heads"));
    }
    if family.is_decoder() {
        return Ok(());
    }
    for key in ["is_decoder", "is_causal", "add_cross_attention"] {
        if settings.is_set(key) {
            return Err(unsupported(format_args!("{path} describes a decoder (`{key}`)")));
        }
    }
    if let Some(class) = architectures.iter().find(|name| name.ends_with("CausalLM") || name.ends_with("LMHeadModel")) {
        return Err(unsupported(format_args!("{path} describes a decoder ({class:?})")));
    }
    Ok(())
}

fn names_published_class(settings: &Settings, family: &Family) -> Result<bool> {
    let Some(class) = settings.section("auto_map")?.get::<String>("AutoModel")? else { return Ok(false) };
    Ok(class.rsplit('.').next().is_some_and(|name| family.published_classes.contains(&name)))
}

fn read_sizes(settings: &Settings, family: &Family) -> Result<Sizes> {
    let (keys, defaults) = (&family.keys, family.defaults.sizes);
    let width = settings.size(keys.width, defaults.width)?;
    Ok(Sizes {
        width,
        layers: settings.size(keys.layers, defaults.layers)?,
        heads: settings.size(keys.heads, defaults.heads)?,
        inner_width: settings.size(keys.inner_width, defaults.inner_width)?,
        table_width: match keys.table_width {
            Some(key) => settings.size(key, defaults.table_width)?,
            None => width,
        },
    })
}

pub(super) fn read_activation(settings: &Settings, key: &str, default: Activation) -> Result<Activation> {
    Ok(match settings.get::<String>(key)?.as_deref() {
        None => default,
        Some("gelu" | "gelu_python") => Activation::Gelu,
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
