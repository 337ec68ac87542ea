"""Which models may be packed. A trial at loading cannot show that, since a model may mix only some requests.

ESM scales each token by the share of masked tokens in its input, and Llama 4 by its place in the input, from the
8,192nd on. So a listed family must have no such step, and must pass test_transformers_families.py.
"""

from typing import Any

from cushare._models.model import CannotPackError

_NAMES = """
    afmoe albert apertus arcee aria_text axk1 bert bert-generation biogpt bitnet camembert cohere cohere2 cohere2_moe
    ctrl cwm data2vec-text deepseek_v2 deepseek_v3 diffllama distilbert dots1 electra ernie ernie4_5 ernie4_5_moe esm
    esmc eurobert exaone4 exaone_moe flex_olmo gemma gemma2 gemma3_text gemma4_text gemma4_unified_text glm glm4
    glm4_moe glm4_moe_lite gpt2 gpt_bigcode gpt_neox granite granitemoe granitemoeshared helium hrm_text
    hunyuan_v1_dense hunyuan_v1_moe hy_v3 hyperclovax jais2 jetmoe jina_embeddings_v3 laguna llama mellum minicpm3
    minimax_m2 ministral ministral3 mistral mistral4 mixtral modernbert modernbert-decoder muse_glimmer_text nanochat
    nomic_bert olmo olmo2 olmo3 olmoe opt persimmon phi phi3 qwen2 qwen2_5_vl_text qwen2_moe qwen2_vl_text qwen3
    qwen3_moe qwen3_vl_moe_text qwen3_vl_text roberta roberta-prelayernorm roc_bert seed_oss smollm3 solar_open
    starcoder2 vaultgemma xlm-roberta xlm-roberta-xl xmod youtu
"""
PACKED_FAMILIES = frozenset(_NAMES.split())

# With these, a listed family mixes a pack's requests, or has a window that its attention is not told of.
_UNPACKABLE_SETTINGS = {"esm": "token_dropout", "qwen2_moe": "use_sliding_window"}


def require_tested_family(network: Any) -> None:
    """Raises `CannotPackError` unless the model is of a kind that is known to keep a pack's requests apart."""
    family = network.config.model_type
    if family not in PACKED_FAMILIES:
        raise CannotPackError(f"the family `{family}` is not one of those that are known to keep requests apart")
    if not type(network.base_model).__module__.startswith("transformers.models."):
        raise CannotPackError(f"its code is not that of the family `{family}` in transformers")
    setting = _UNPACKABLE_SETTINGS.get(family)
    if setting is not None and getattr(network.config, setting):
        raise CannotPackError(f"with `{setting}`, a pack would change its answers")
    for module in network.modules():
        rope_type = str(getattr(module, "rope_type", ""))
        if "dynamic" in rope_type or "longrope" in rope_type:
            raise CannotPackError("its rotary embedding changes with the longest text in a batch")
