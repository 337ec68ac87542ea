"""Every family that `cushare.transformers` packs keeps requests apart, and the others are served alone."""

import importlib
import itertools

import numpy as np
import pytest

from support import logged
from transformers_support import LIMIT, SIZES, VOCABULARY, alone, close, hf, mean_alone, random_ids, served, torch

families = importlib.import_module("cushare._models.families")
forward = importlib.import_module("cushare._models.forward")
loading = importlib.import_module("cushare._models.loading")

pytestmark = pytest.mark.usefixtures("context_preserved")

EXPERTS = {"num_experts": 4, "num_local_experts": 4, "n_routed_experts": 4, "moe_num_experts": 4}
ROUTING = {"num_experts_per_tok": 2, "n_group": 1, "topk_group": 1, "n_shared_experts": 1, "first_k_dense_replace": 1}
INNER_WIDTHS = ("moe_intermediate_size", "shared_expert_intermediate_size", "dense_intermediate_size", "ffn_dim", "dff")
LATENT = {"q_lora_rank": 32, "kv_lora_rank": 32, "qk_rope_head_dim": 32, "qk_nope_head_dim": 32, "v_head_dim": 64}
# Each family takes those of these that it has. Some have a layer of another kind as their fourth.
SMALL = {
    **SIZES,
    **EXPERTS,
    **ROUTING,
    **LATENT,
    **dict.fromkeys(INNER_WIDTHS, 32),
    "num_hidden_layers": 4,
    "max_position_embeddings": LIMIT + 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "embedding_size": 64,
    "word_embed_proj_dim": 64,
    "sliding_window": 20,
    "local_attention": 20,
    "pad_token_id": 0,
    "mask_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": 3,
}
THREE_AXES = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 6, 6]}}
OWN_SETTINGS = {
    "gemma2": {"attn_logit_softcapping": None},
    "gemma4_text": {"vocab_size_per_layer_input": VOCABULARY},
    "mistral4": {"head_dim": 64},
    "qwen2_5_vl_text": THREE_AXES,
    "qwen2_vl_text": THREE_AXES,
    "vaultgemma": {"attn_logit_softcapping": None},
    "xmod": {"default_language": "en_XX"},
}
VARIANTS = [
    ("esm", {"position_embedding_type": "rotary"}),
    ("gemma3_text", {"use_bidirectional_attention": True}),
    ("llama", {"is_causal": False}),
    ("mistral", {"is_causal": False, "sliding_window": None}),
    ("qwen2", {"is_causal": False}),
    ("qwen2", {"use_sliding_window": True, "max_window_layers": 1}),
    ("qwen3_moe", {"use_sliding_window": True}),
    ("smollm3", {"use_sliding_window": True}),
]


def small_model(family, **settings):
    usual = hf.AutoConfig.for_model(family)
    is_derived = [name for name in SMALL if isinstance(getattr(type(usual), name, None), property)]
    known = {*usual.to_dict(), *usual.attribute_map} - {*is_derived}
    sizes = {name: value for name, value in SMALL.items() if name in known}
    config = hf.AutoConfig.for_model(family, **{**sizes, **OWN_SETTINGS.get(family, {}), **settings})
    torch.manual_seed(0)
    return hf.AutoModel.from_config(config).eval()


@pytest.mark.parametrize(
    ("family", "settings"), [*((family, {}) for family in sorted(families.PACKED_FAMILIES)), *VARIANTS], ids=str
)
def test_a_listed_family_gives_each_text_of_a_pack_what_it_gets_alone(family, settings):
    network = small_model(family, **settings)
    model = loading.load(network, device=torch.device("cpu"), pooling="mean", max_tokens=LIMIT)
    families.require_tested_family(model.network)
    # Every token, the special ones many times, and more rows in all than the model has positions.
    texts = [np.arange(VOCABULARY, dtype=np.int32), np.int32([2, *[1, 0, 3, 1] * 20]), *random_ids(1, 60)]
    offsets = torch.tensor([0, *itertools.accumulate(map(len, texts))], dtype=torch.int32)
    positions = torch.cat([torch.arange(len(ids), dtype=torch.int32) for ids in texts])
    with torch.no_grad():
        ids = torch.from_numpy(np.concatenate(texts))
        states = forward.PackedModel(model).hidden_states(ids, offsets, positions=positions)
    expected = torch.cat([alone(network, ids).last_hidden_state[0] for ids in texts])
    close([states.numpy()], [expected.numpy()], tolerance=2e-4 * float(expected.abs().max()))


class OwnBert(hf.BertModel):
    pass


@pytest.mark.parametrize(
    ("make", "dtype", "reason"),
    [
        (lambda: small_model("esm", token_dropout=True), "float32", "`token_dropout`"),
        (lambda: small_model("qwen2_moe", use_sliding_window=True), "float32", "`use_sliding_window`"),
        (lambda: small_model("llama4_text", intermediate_size_mlp=32, floor_scale=90), "float32", "`llama4_text`"),
        (lambda: small_model("splinter", initializer_range=0.04), "bfloat16", "`splinter`"),
        (lambda: OwnBert(hf.BertConfig(**SIZES)).eval(), "float32", "its code is not"),
    ],
)
def test_any_other_model_is_served_alone_with_one_warning(make, dtype, reason, caplog):
    model = make()
    texts = [np.int32([2, *[1, 9] * 50]), *random_ids(30)]
    with served.pipeline(model, pooling="mean", dtype=dtype) as pipeline:
        results = pipeline.run_many(texts)
        assert pipeline.metrics().packs == len(texts)
    close(results, [mean_alone(model, ids) for ids in texts], 1e-4 if dtype == "float32" else 5e-2)
    [warning] = logged(caplog)
    assert reason in warning
