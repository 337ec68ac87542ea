//! The families of models. Each is a few settings, a `Design` and a table of `Names`.

use super::design::{self, Design};
use super::names::{self, Names};
use super::settings::Settings;
use crate::encoder::network::Activation;
use crate::error::Result;

pub(super) struct Family {
    pub(super) model_types: &'static [&'static str],
    /// The classes that `auto_map` may name for the bare model: code that was published with the family's models, and
    /// whose work is done here.
    pub(super) published_classes: &'static [&'static str],
    /// What the names of the encoder's tensors may begin with, in a file that also holds a head.
    pub(super) prefixes: &'static [&'static str],
    pub(super) keys: ConfigKeys,
    pub(super) defaults: Defaults,
    pub(super) read_design: fn(&Settings, Sizes) -> Result<Design>,
    /// A file follows one of these.
    pub(super) names: &'static [Names],
    pub(super) head: Head,
}

impl Family {
    /// Whether its models were made to write text.
    pub(super) fn is_decoder(&self) -> bool {
        matches!(self.head, Head::LastToken)
    }
}

/// What config.json calls each setting.
pub(super) struct ConfigKeys {
    pub(super) width: &'static str,
    pub(super) layers: &'static str,
    pub(super) heads: &'static str,
    pub(super) inner_width: &'static str,
    pub(super) activation: &'static str,
    /// With none, the norms always have the default.
    pub(super) epsilon: Option<&'static str>,
    /// With none, the tables are as wide as the layers.
    pub(super) table_width: Option<&'static str>,
    /// Older names, each with the one that replaced it.
    pub(super) renamed: &'static [(&'static str, &'static str)],
}

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) width: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) inner_width: usize,
    pub(super) table_width: usize,
}

pub(super) struct Defaults {
    pub(super) sizes: Sizes,
    pub(super) activation: Activation,
    pub(super) epsilon: f32,
}

/// How a classifier gets its logits.
pub(super) enum Head {
    /// A text's are `output(activation(hidden(x)))` of its first token's row, and a token's are `classifier(x)`.
    FirstToken {
        hidden: &'static str,
        /// Whether `hidden` belongs to the encoder, and so has its prefix.
        hidden_is_in_encoder: bool,
        activation: Activation,
        output: &'static str,
    },
    /// `classifier(head.norm(activation(head.dense(x))))`, of a token's row or of the pooling that config.json names.
    Normed,
    /// `score(x)`, of a token's row or of the last of a text's.
    LastToken,
}

pub(super) const FAMILIES: [&Family; 10] =
    [&BERT, &ROBERTA, &DISTILBERT, &ELECTRA, &MPNET, &MODERNBERT, &NOMIC, &GTE, &QWEN3, &GEMMA3];

const BERT: Family = Family {
    model_types: &["bert"],
    published_classes: &[],
    prefixes: &["bert."],
    keys: ConfigKeys {
        width: "hidden_size",
        layers: "num_hidden_layers",
        heads: "num_attention_heads",
        inner_width: "intermediate_size",
        activation: "hidden_act",
        epsilon: Some("layer_norm_eps"),
        table_width: None,
        renamed: &[],
    },
    defaults: Defaults {
        sizes: Sizes { width: 768, layers: 12, heads: 12, inner_width: 3072, table_width: 768 },
        activation: Activation::Gelu,
        epsilon: 1e-12,
    },
    read_design: design::bert,
    names: &[names::BERT],
    head: Head::FirstToken {
        hidden: "pooler.dense",
        hidden_is_in_encoder: true,
        activation: Activation::Tanh,
        output: "classifier",
    },
};

const fn head_like_robertas(activation: Activation) -> Head {
    Head::FirstToken {
        hidden: "classifier.dense",
        hidden_is_in_encoder: false,
        activation,
        output: "classifier.out_proj",
    }
}

const ROBERTA: Family = Family {
    model_types: &["roberta", "xlm-roberta", "camembert"],
    prefixes: &["roberta."],
    read_design: design::roberta,
    head: head_like_robertas(Activation::Tanh),
    ..BERT
};

const DISTILBERT: Family = Family {
    model_types: &["distilbert"],
    prefixes: &["distilbert."],
    keys: ConfigKeys {
        width: "dim",
        layers: "n_layers",
        heads: "n_heads",
        inner_width: "hidden_dim",
        activation: "activation",
        epsilon: None,
        ..BERT.keys
    },
    defaults: Defaults { sizes: Sizes { layers: 6, ..BERT.defaults.sizes }, ..BERT.defaults },
    read_design: design::distilbert,
    names: &[names::DISTILBERT],
    head: Head::FirstToken {
        hidden: "pre_classifier",
        hidden_is_in_encoder: false,
        activation: Activation::Relu,
        output: "classifier",
    },
    ..BERT
};

const ELECTRA: Family = Family {
    model_types: &["electra"],
    prefixes: &["electra."],
    keys: ConfigKeys { table_width: Some("embedding_size"), ..BERT.keys },
    defaults: Defaults {
        sizes: Sizes { width: 256, layers: 12, heads: 4, inner_width: 1024, table_width: 128 },
        ..BERT.defaults
    },
    head: head_like_robertas(Activation::Gelu),
    ..BERT
};

const MPNET: Family = Family {
    model_types: &["mpnet"],
    prefixes: &["mpnet."],
    read_design: design::mpnet,
    names: &[names::MPNET],
    ..ROBERTA
};

const MODERNBERT: Family = Family {
    model_types: &["modernbert"],
    prefixes: &["model."],
    keys: ConfigKeys { activation: "hidden_activation", epsilon: Some("norm_eps"), ..BERT.keys },
    defaults: Defaults {
        sizes: Sizes { layers: 22, inner_width: 1152, ..BERT.defaults.sizes },
        epsilon: 1e-5,
        ..BERT.defaults
    },
    read_design: design::modernbert,
    names: &[names::MODERNBERT],
    head: Head::Normed,
    ..BERT
};

const NOMIC: Family = Family {
    model_types: &["nomic_bert"],
    published_classes: &["NomicBertModel"],
    prefixes: &["nomic_bert.", "bert."],
    keys: ConfigKeys {
        renamed: &[
            ("n_embd", "hidden_size"),
            ("n_layer", "num_hidden_layers"),
            ("n_head", "num_attention_heads"),
            ("n_inner", "intermediate_size"),
            ("layer_norm_epsilon", "layer_norm_eps"),
            ("rotary_emb_base", "rope_theta"),
            ("n_positions", "max_position_embeddings"),
        ],
        ..BERT.keys
    },
    defaults: Defaults { activation: Activation::Silu, ..BERT.defaults },
    read_design: design::nomic,
    names: &[names::NOMIC, names::NOMIC_IN_TRANSFORMERS],
    ..BERT
};

const GTE: Family = Family {
    model_types: &["new", "gte"],
    published_classes: &["NewModel", "GteModel"],
    prefixes: &["new.", "gte."],
    read_design: design::gte,
    names: &[names::GTE, names::GTE_UNPACKED],
    ..BERT
};

const QWEN3: Family = Family {
    model_types: &["qwen3"],
    published_classes: &[],
    prefixes: &["model."],
    keys: ConfigKeys { epsilon: Some("rms_norm_eps"), ..BERT.keys },
    defaults: Defaults {
        sizes: Sizes { width: 4096, layers: 32, heads: 32, inner_width: 22016, table_width: 4096 },
        activation: Activation::Silu,
        epsilon: 1e-6,
    },
    read_design: design::qwen3,
    names: &[names::QWEN3],
    head: Head::LastToken,
};

const GEMMA3: Family = Family {
    model_types: &["gemma3_text"],
    keys: ConfigKeys { activation: "hidden_activation", ..QWEN3.keys },
    defaults: Defaults {
        sizes: Sizes { width: 2304, layers: 26, heads: 8, inner_width: 9216, table_width: 2304 },
        activation: Activation::GeluTanh,
        epsilon: 1e-6,
    },
    read_design: design::gemma3,
    names: &[names::GEMMA3],
    ..QWEN3
};
