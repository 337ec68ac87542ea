//! What each family calls its tensors.

use crate::encoder::network::Norms;

/// A linear module, or one of the equal parts of one whose outputs lie side by side.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub(super) module: &'static str,
    pub(super) part: usize,
    pub(super) parts: usize,
}

const fn whole(module: &'static str) -> Source {
    part(module, 0, 1)
}

const fn part(module: &'static str, part: usize, parts: usize) -> Source {
    Source { module, part, parts }
}

const fn of_sum(module: &'static str) -> Norms<&'static str> {
    Norms { input: None, output: None, sum: Some(module) }
}

const fn of_input(module: &'static str) -> Norms<&'static str> {
    Norms { input: Some(module), output: None, sum: None }
}

pub(super) const POSITIONS: &str = "embeddings.position_embeddings";
pub(super) const TOKEN_TYPES: &str = "embeddings.token_type_embeddings";

pub(super) struct Names {
    pub(super) words: &'static str,
    pub(super) embedding_norm: Option<&'static str>,
    pub(super) final_norm: Option<&'static str>,
    /// The table of biases by distance.
    pub(super) distance_bias: Option<&'static str>,
    /// What comes before a layer's number. The names below come after that.
    pub(super) layers: &'static str,
    pub(super) query: Source,
    pub(super) key: Source,
    pub(super) value: Source,
    pub(super) head_norms: Option<[&'static str; 2]>,
    pub(super) attention_output: Source,
    pub(super) attention_norms: Norms<&'static str>,
    pub(super) gate: Option<Source>,
    pub(super) up: Source,
    pub(super) down: Source,
    pub(super) feed_forward_norms: Norms<&'static str>,
}

pub(super) const BERT: Names = Names {
    words: "embeddings.word_embeddings",
    embedding_norm: Some("embeddings.LayerNorm"),
    final_norm: None,
    distance_bias: None,
    layers: "encoder.layer",
    query: whole("attention.self.query"),
    key: whole("attention.self.key"),
    value: whole("attention.self.value"),
    head_norms: None,
    attention_output: whole("attention.output.dense"),
    attention_norms: of_sum("attention.output.LayerNorm"),
    gate: None,
    up: whole("intermediate.dense"),
    down: whole("output.dense"),
    feed_forward_norms: of_sum("output.LayerNorm"),
};

pub(super) const DISTILBERT: Names = Names {
    layers: "transformer.layer",
    query: whole("attention.q_lin"),
    key: whole("attention.k_lin"),
    value: whole("attention.v_lin"),
    attention_output: whole("attention.out_lin"),
    attention_norms: of_sum("sa_layer_norm"),
    up: whole("ffn.lin1"),
    down: whole("ffn.lin2"),
    feed_forward_norms: of_sum("output_layer_norm"),
    ..BERT
};

pub(super) const MPNET: Names = Names {
    distance_bias: Some("encoder.relative_attention_bias"),
    query: whole("attention.attn.q"),
    key: whole("attention.attn.k"),
    value: whole("attention.attn.v"),
    attention_output: whole("attention.attn.o"),
    attention_norms: of_sum("attention.LayerNorm"),
    ..BERT
};

pub(super) const MODERNBERT: Names = Names {
    words: "embeddings.tok_embeddings",
    embedding_norm: Some("embeddings.norm"),
    final_norm: Some("final_norm"),
    distance_bias: None,
    layers: "layers",
    query: part("attn.Wqkv", 0, 3),
    key: part("attn.Wqkv", 1, 3),
    value: part("attn.Wqkv", 2, 3),
    head_norms: None,
    attention_output: whole("attn.Wo"),
    attention_norms: of_input("attn_norm"),
    gate: Some(part("mlp.Wi", 0, 2)),
    up: part("mlp.Wi", 1, 2),
    down: whole("mlp.Wo"),
    feed_forward_norms: of_input("mlp_norm"),
};

pub(super) const QWEN3: Names = Names {
    words: "embed_tokens",
    embedding_norm: None,
    final_norm: Some("norm"),
    distance_bias: None,
    layers: "layers",
    query: whole("self_attn.q_proj"),
    key: whole("self_attn.k_proj"),
    value: whole("self_attn.v_proj"),
    head_norms: Some(["self_attn.q_norm", "self_attn.k_norm"]),
    attention_output: whole("self_attn.o_proj"),
    attention_norms: of_input("input_layernorm"),
    gate: Some(whole("mlp.gate_proj")),
    up: whole("mlp.up_proj"),
    down: whole("mlp.down_proj"),
    feed_forward_norms: of_input("post_attention_layernorm"),
};

pub(super) const GEMMA3: Names = Names {
    attention_norms: Norms { output: Some("post_attention_layernorm"), ..of_input("input_layernorm") },
    feed_forward_norms: Norms { output: Some("post_feedforward_layernorm"), ..of_input("pre_feedforward_layernorm") },
    ..QWEN3
};

/// As the models are published.
pub(super) const NOMIC: Names = Names {
    embedding_norm: Some("emb_ln"),
    layers: "encoder.layers",
    query: part("attn.Wqkv", 0, 3),
    key: part("attn.Wqkv", 1, 3),
    value: part("attn.Wqkv", 2, 3),
    attention_output: whole("attn.out_proj"),
    attention_norms: of_sum("norm1"),
    gate: Some(whole("mlp.fc12")),
    up: whole("mlp.fc11"),
    down: whole("mlp.fc2"),
    feed_forward_norms: of_sum("norm2"),
    ..BERT
};

/// As transformers holds them.
pub(super) const NOMIC_IN_TRANSFORMERS: Names = Names {
    words: BERT.words,
    embedding_norm: BERT.embedding_norm,
    final_norm: None,
    head_norms: None,
    attention_norms: of_sum("post_attention_layernorm"),
    feed_forward_norms: of_sum("post_mlp_layernorm"),
    ..QWEN3
};

pub(super) const GTE: Names = Names {
    query: part("attention.qkv_proj", 0, 3),
    key: part("attention.qkv_proj", 1, 3),
    value: part("attention.qkv_proj", 2, 3),
    attention_output: whole("attention.o_proj"),
    attention_norms: of_sum("attn_ln"),
    gate: Some(part("mlp.up_gate_proj", 1, 2)),
    up: part("mlp.up_gate_proj", 0, 2),
    down: whole("mlp.down_proj"),
    feed_forward_norms: of_sum("mlp_ln"),
    ..BERT
};

/// With `pack_qkv` off.
pub(super) const GTE_UNPACKED: Names =
    Names { query: whole("attention.q_proj"), key: whole("attention.k_proj"), value: whole("attention.v_proj"), ..GTE };
