//! The families of models. Each is a few settings and a table of tensor names.

use crate::encoder::network::Activation;

pub(super) struct Family {
    pub(super) model_types: &'static [&'static str],
    /// What the names of the encoder's tensors begin with, in a file that also holds a head.
    pub(super) prefix: &'static str,
    pub(super) keys: ConfigKeys,
    pub(super) defaults: Sizes,
    pub(super) first_position: FirstPosition,
    pub(super) has_token_types: bool,
    /// The table of biases by distance.
    pub(super) distance_bias: Option<&'static str>,
    pub(super) layer: LayerNames,
    pub(super) head: TextHead,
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
}

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) width: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) inner_width: usize,
    pub(super) table_width: usize,
}

pub(super) enum FirstPosition {
    Zero,
    /// The one after `pad_token_id` of config.json.
    AfterPaddingId,
    /// The same, with a padding id of 1 whatever config.json says.
    Two,
}

pub(super) struct LayerNames {
    /// What comes before a layer's number.
    pub(super) list: &'static str,
    pub(super) query: &'static str,
    pub(super) key: &'static str,
    pub(super) value: &'static str,
    pub(super) attention_output: &'static str,
    pub(super) attention_norm: &'static str,
    pub(super) up: &'static str,
    pub(super) down: &'static str,
    pub(super) output_norm: &'static str,
}

/// A text's logits are `output(activation(hidden(x)))`, where `x` is its first token's row.
pub(super) struct TextHead {
    pub(super) hidden: &'static str,
    /// Whether `hidden` belongs to the encoder, and so has its prefix.
    pub(super) hidden_is_in_encoder: bool,
    pub(super) activation: Activation,
    pub(super) output: &'static str,
}

/// The head of every family's token classifier.
pub(super) const TOKEN_HEAD: &str = "classifier";

pub(super) const FAMILIES: [&Family; 5] = [&BERT, &ROBERTA, &DISTILBERT, &ELECTRA, &MPNET];

const BERT: Family = Family {
    model_types: &["bert"],
    prefix: "bert.",
    keys: ConfigKeys {
        width: "hidden_size",
        layers: "num_hidden_layers",
        heads: "num_attention_heads",
        inner_width: "intermediate_size",
        activation: "hidden_act",
        epsilon: Some("layer_norm_eps"),
        table_width: None,
    },
    defaults: Sizes { width: 768, layers: 12, heads: 12, inner_width: 3072, table_width: 768 },
    first_position: FirstPosition::Zero,
    has_token_types: true,
    distance_bias: None,
    layer: LayerNames {
        list: "encoder.layer",
        query: "attention.self.query",
        key: "attention.self.key",
        value: "attention.self.value",
        attention_output: "attention.output.dense",
        attention_norm: "attention.output.LayerNorm",
        up: "intermediate.dense",
        down: "output.dense",
        output_norm: "output.LayerNorm",
    },
    head: TextHead {
        hidden: "pooler.dense",
        hidden_is_in_encoder: true,
        activation: Activation::Tanh,
        output: "classifier",
    },
};

const ROBERTA: Family = Family {
    model_types: &["roberta", "xlm-roberta", "camembert"],
    prefix: "roberta.",
    first_position: FirstPosition::AfterPaddingId,
    head: TextHead {
        hidden: "classifier.dense",
        hidden_is_in_encoder: false,
        activation: Activation::Tanh,
        output: "classifier.out_proj",
    },
    ..BERT
};

const DISTILBERT: Family = Family {
    model_types: &["distilbert"],
    prefix: "distilbert.",
    keys: ConfigKeys {
        width: "dim",
        layers: "n_layers",
        heads: "n_heads",
        inner_width: "hidden_dim",
        activation: "activation",
        epsilon: None,
        table_width: None,
    },
    defaults: Sizes { layers: 6, ..BERT.defaults },
    has_token_types: false,
    layer: LayerNames {
        list: "transformer.layer",
        query: "attention.q_lin",
        key: "attention.k_lin",
        value: "attention.v_lin",
        attention_output: "attention.out_lin",
        attention_norm: "sa_layer_norm",
        up: "ffn.lin1",
        down: "ffn.lin2",
        output_norm: "output_layer_norm",
    },
    head: TextHead {
        hidden: "pre_classifier",
        hidden_is_in_encoder: false,
        activation: Activation::Relu,
        output: "classifier",
    },
    ..BERT
};

const ELECTRA: Family = Family {
    model_types: &["electra"],
    prefix: "electra.",
    keys: ConfigKeys { table_width: Some("embedding_size"), ..BERT.keys },
    defaults: Sizes { width: 256, layers: 12, heads: 4, inner_width: 1024, table_width: 128 },
    head: TextHead { activation: Activation::Gelu, ..ROBERTA.head },
    ..BERT
};

const MPNET: Family = Family {
    model_types: &["mpnet"],
    prefix: "mpnet.",
    first_position: FirstPosition::Two,
    has_token_types: false,
    distance_bias: Some("encoder.relative_attention_bias"),
    layer: LayerNames {
        query: "attention.attn.q",
        key: "attention.attn.k",
        value: "attention.attn.v",
        attention_output: "attention.attn.o",
        attention_norm: "attention.LayerNorm",
        ..BERT.layer
    },
    ..ROBERTA
};
