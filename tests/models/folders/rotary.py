"""Traps in the encoders with rotary positions: ModernBERT, Nomic BERT and GTE."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from folders.parts import (
    HIDDEN,
    LONG,
    LONG_PAIRS,
    PAIRS,
    SPACED,
    TEXTS,
    UNICODE,
    Case,
    Weights,
    random_like,
    save_weights,
    take_weights,
    trap,
    update_json,
    write_classifier,
    write_embedder,
    write_json,
    write_network,
    write_unigram,
)

# ModernBERT


@trap
def modernbert(folder: Path) -> Case:
    """A window that is one key off, one base for both types of layer, or a norm before the first layer."""
    write_embedder(folder, "ModernBert", ["cls_token", "mean_tokens"])
    return Case(inputs=[*TEXTS, *SPACED, *UNICODE])


@trap
def modernbert_older_config(folder: Path) -> Case:
    """Knowing only `layer_types` and `rope_parameters`, or reading `layer_norm_eps`, which plays no part."""
    write_network(folder, "ModernBert", "ForMaskedLM", local_attention=13, norm_eps=0.05)
    older = {"global_attn_every_n_layers": 2, "global_rope_theta": 500.0, "local_rope_theta": 20.0}
    update_json(folder / "config.json", without=["layer_types", "rope_parameters"], layer_norm_eps=0.5, **older)
    return Case()


@trap
def modernbert_biases(folder: Path) -> Case:
    """Leaving out the biases that config.json asks for, or not following its list of layers and their scalings."""
    rotations = {
        "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 300.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    }
    biases = {"attention_bias": True, "mlp_bias": True, "norm_bias": True}
    layers = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
    write_embedder(folder, "ModernBert", hidden_activation="silu", rope_parameters=rotations, **biases, **layers)
    return Case()


@trap
def modernbert_reranker(folder: Path) -> Case:
    """Taking the first token when `classifier_pooling` says the mean, or leaving out the head's norm."""
    write_classifier(folder, "ModernBert", classifier_pooling="mean")
    return Case("rerank", [*PAIRS, *LONG_PAIRS])


@trap
def modernbert_classifier(folder: Path) -> Case:
    """Leaving out the bias of the head, or giving it the layers' activation."""
    write_classifier(folder, "ModernBert", ["a", "b", "c"], classifier_bias=True, classifier_activation="silu")
    return Case("classify")


@trap
def modernbert_tokens(folder: Path) -> Case:
    """Giving each token's row straight to the classifier, as BERT does."""
    write_network(folder, "ModernBert", "ForTokenClassification", id2label={0: "O", 1: "B", 2: "I"})
    return Case("classify_tokens", TEXTS[:4])


# Nomic BERT


def renamed(weights: Weights, names: Mapping[str, str]) -> Weights:
    result = {}
    for name, tensor in weights.items():
        for old, new in names.items():
            name = name.replace(old, new)
        result[name] = tensor
    return result


def join(weights: Weights, parts: list[str], whole: str) -> None:
    """Replaces each run of modules with one, whose outputs lie side by side."""
    for name in [name for name in weights if parts[0] in name]:
        weights[name.replace(parts[0], whole)] = torch.cat(
            [weights.pop(name.replace(parts[0], each)) for each in parts]
        )


def publish_nomic_weights(folder: Path) -> None:
    weights = take_weights(folder)
    join(weights, ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"], "attn.Wqkv")
    names = {
        "layers.": "encoder.layers.",
        "embeddings.LayerNorm": "emb_ln",
        "self_attn.o_proj": "attn.out_proj",
        "up_proj": "fc11",
        "gate_proj": "fc12",
        "down_proj": "fc2",
        "post_attention_layernorm": "norm1",
        "post_mlp_layernorm": "norm2",
    }
    save_weights(folder / "model.safetensors", renamed(weights, names))


NOMIC_CODE = {"AutoModel": "nomic-ai/nomic-bert-2048--modeling_hf_nomic_bert.NomicBertModel"}


@trap
def nomic(folder: Path) -> Case:
    """Swapping fc11 and fc12, refusing `auto_map`, or lowering `max_seq_length` to `max_position_embeddings`."""
    write_embedder(folder, "NomicBert", max_position_embeddings=32)
    publish_nomic_weights(folder)
    update_json(folder / "config.json", auto_map=NOMIC_CODE)
    return Case()


@trap
def nomic_reranker(folder: Path) -> Case:
    """Knowing only the published names of Nomic's tensors, or dropping its token types."""
    write_classifier(folder, "NomicBert")
    return Case("rerank", PAIRS)


@trap
def nomic_older_config(folder: Path) -> Case:
    """Knowing only the settings of transformers' class, or stretching the rotation of a text that is not long."""
    rotation = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 200.0}
    write_embedder(folder, "NomicBert", max_position_embeddings=16, rope_parameters=rotation, layer_norm_eps=0.05)
    publish_nomic_weights(folder)
    sizes = {"n_embd": HIDDEN, "n_head": 2, "n_layer": 2, "n_inner": 128, "n_positions": 64}
    rotary = {"rotary_emb_base": 200, "rotary_emb_fraction": 1.0, "rotary_emb_scale_base": None}
    stretch = {"rotary_scaling_factor": 2, "max_trained_positions": 16}
    switches = dict.fromkeys(["prenorm", "causal", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False)
    config = {"model_type": "nomic_bert", "architectures": ["NomicBertModel"], "auto_map": NOMIC_CODE}
    config |= {"activation_function": "swiglu", "layer_norm_epsilon": 0.05, **sizes, **rotary, **stretch, **switches}
    # The library keeps the stretch of the longest text so far, so these grow.
    texts = ["tea", LONG[:40], LONG[:100], LONG[:170], LONG]
    return Case(inputs=texts, publish=lambda: write_json(folder / "config.json", config))


# GTE, which transformers lacks. Its layer is Nomic's with more biases, so that class gives the answers.


def as_gte(folder: Path, case: Case, frequencies: Callable[[torch.Tensor], torch.Tensor], **settings: Any) -> Case:
    """`frequencies` is given each pair's exponent, from 0 up to 1."""
    weights: Weights = {}

    def adapt(network: Any) -> None:
        for name, module in network.named_modules():
            if name.endswith(("q_proj", "k_proj", "v_proj", "o_proj", "down_proj")):
                module.bias = torch.nn.Parameter(random_like("bias", [module.out_features]))
        own = network.base_model.rotary_emb.inv_freq
        own.copy_(frequencies(torch.arange(len(own)) / len(own)))
        if settings["type_vocab_size"] == 0:
            network.base_model.embeddings.token_type_embeddings.weight.data.zero_()
        weights.update({name: tensor.detach() for name, tensor in network.named_parameters()})

    def publish() -> None:
        if settings["pack_qkv"]:
            join(weights, ["q_proj", "k_proj", "v_proj"], "qkv_proj")
        join(weights, ["up_proj", "gate_proj"], "up_gate_proj")
        for name in [name for name in weights if "token_type" in name and settings["type_vocab_size"] == 0]:
            del weights[name]
        names = {"nomic_bert.": "new.", "layers.": "encoder.layer.", "self_attn": "attention"}
        names |= {"post_attention_layernorm": "attn_ln", "post_mlp_layernorm": "mlp_ln"}
        take_weights(folder)
        save_weights(folder / "model.safetensors", renamed(weights, names))
        own = {"model_type": "new", "auto_map": {"AutoModel": "Alibaba-NLP/new-impl--modeling.NewModel"}}
        update_json(folder / "config.json", without=["rope_parameters", "head_dim"], **own, **settings)
        update_json(folder / "config.json", position_embedding_type="rope", layer_norm_type="layer_norm")

    return dataclasses.replace(case, adapt=adapt, publish=publish)


@trap
def gte(folder: Path) -> Case:
    """Taking the first half of `up_gate_proj` for the gate, or leaving out the scaling, which short texts have too."""
    write_embedder(folder, "NomicBert", ["cls_token"], hidden_act="gelu")
    scaling = {"rope_theta": 500, "rope_scaling": {"type": "ntk", "factor": 8.0}}
    settings = {"architectures": ["NewModel"], "type_vocab_size": 0, "pack_qkv": True, **scaling}
    return as_gte(folder, Case(), lambda exponents: 1 / (500 * 8) ** exponents / 8 ** (2 / 32), **settings)


@trap
def gte_reranker(folder: Path) -> Case:
    """Needing `qkv_proj`, or leaving out the one row of token types."""
    write_classifier(folder, "NomicBert", hidden_act="gelu", type_vocab_size=1)
    write_unigram(folder)
    settings = {"architectures": ["NewForSequenceClassification"], "type_vocab_size": 1, "pack_qkv": False}
    return as_gte(folder, Case("rerank", PAIRS), lambda exponents: 1 / 10_000**exponents, **settings)
