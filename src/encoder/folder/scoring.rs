//! How a model's logits become its scores.

use super::settings::Settings;
use crate::encoder::cpu::{activate, softmax};
use crate::encoder::network::Activation;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scoring {
    /// A function of each logit alone.
    Each(Activation),
    Softmax,
}

impl Scoring {
    pub(super) const RAW: Self = Self::Each(Activation::Identity);
    const SIGMOID: Self = Self::Each(Activation::Sigmoid);

    /// Turns one row of logits into scores.
    pub(crate) fn apply(self, logits: &mut [f32]) {
        match self {
            Self::Each(activation) => activate(activation, logits),
            Self::Softmax => softmax(logits),
        }
    }

    /// The scoring that a setting names by its PyTorch class.
    pub(super) fn named_in(settings: &Settings, name: &str) -> Result<Option<Self>> {
        let Some(class) = settings.get::<String>(name)? else { return Ok(None) };
        if torch_class_name(&class) == Some("Softmax") {
            return Ok(Some(Self::Softmax));
        }
        let activation = activation_of_class(&class).ok_or_else(|| settings.unsupported(name))?;
        Ok(Some(Self::Each(activation)))
    }

    /// The scoring that an older CrossEncoder saved in config.json.
    pub(super) fn saved_in_config(config: &Settings) -> Result<Option<Self>> {
        let section = config.section("sentence_transformers")?;
        if section.values.contains_key("activation_fn") {
            return Self::named_in(&section, "activation_fn");
        }
        Self::named_in(config, "sbert_ce_default_activation_function")
    }

    /// What a CrossEncoder applies when its folder names nothing.
    pub(super) fn of_reranker(labels: usize) -> Self {
        if labels == 1 { Self::SIGMOID } else { Self::RAW }
    }

    /// What the text-classification pipeline of transformers applies.
    pub(super) fn of_classifier(config: &Settings, labels: usize) -> Result<Self> {
        Ok(match config.get::<String>("problem_type")?.as_deref() {
            Some("regression") => Self::RAW,
            Some("multi_label_classification") => Self::SIGMOID,
            None | Some("single_label_classification") if labels == 1 => Self::SIGMOID,
            None | Some("single_label_classification") => Self::Softmax,
            Some(_) => return Err(config.unsupported("problem_type")),
        })
    }
}

/// The activation of a PyTorch class, such as `torch.nn.modules.activation.Tanh`.
pub(super) fn activation_of_class(class: &str) -> Option<Activation> {
    match torch_class_name(class)? {
        "Identity" => Some(Activation::Identity),
        "GELU" => Some(Activation::Gelu),
        "ReLU" => Some(Activation::Relu),
        "SiLU" => Some(Activation::Silu),
        "Tanh" => Some(Activation::Tanh),
        "Sigmoid" => Some(Activation::Sigmoid),
        _ => None,
    }
}

fn torch_class_name(class: &str) -> Option<&str> {
    class.strip_prefix("torch.nn.")?.rsplit('.').next()
}
