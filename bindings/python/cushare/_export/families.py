"""Finds the parts of a BERT-like model, which each family keeps under names of its own."""

import dataclasses
from typing import Any

import torch
from torch.nn import LayerNorm, Linear

import cushare
from cushare._models.pooling import Dense

FAMILIES = ("bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")
# The activations of transformers, by the function that each computes.
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_fast": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


@dataclasses.dataclass(frozen=True)
class Layer:
    query: Linear
    key: Linear
    value: Linear
    attention_output: Linear
    attention_norm: LayerNorm
    expand: Linear
    contract: Linear
    output_norm: LayerNorm


def activation(config: Any) -> str:
    """The function between each layer's two feed-forward products."""
    name = config.activation if config.model_type == "distilbert" else config.hidden_act
    if name not in _ACTIVATIONS:
        raise cushare.InvalidArgumentError(
            f"the activation `{name}` cannot be exported: only {', '.join(_ACTIVATIONS)} can"
        )
    return _ACTIVATIONS[name]


def layers(network: Any) -> list[Layer]:
    if network.config.model_type == "distilbert":
        return [_distilbert_layer(block) for block in network.base_model.transformer.layer]
    return [_bert_layer(block) for block in network.base_model.encoder.layer]


def text_head(network: Any) -> list[Dense]:
    """The steps from a text's first row to its scores."""
    family = network.config.model_type
    if family == "bert":
        hidden, function, scores = network.base_model.pooler.dense, "Tanh", network.classifier
    elif family == "distilbert":
        hidden, function, scores = network.pre_classifier, "ReLU", network.classifier
    elif family == "electra":
        hidden, function, scores = network.classifier.dense, "GELU", network.classifier.out_proj
    else:
        hidden, function, scores = network.classifier.dense, "Tanh", network.classifier.out_proj
    return [
        Dense(hidden.weight, hidden.bias, getattr(torch.nn, function)()),
        Dense(scores.weight, scores.bias, torch.nn.Identity()),
    ]


def _bert_layer(block: Any) -> Layer:
    return Layer(
        query=block.attention.self.query,
        key=block.attention.self.key,
        value=block.attention.self.value,
        attention_output=block.attention.output.dense,
        attention_norm=block.attention.output.LayerNorm,
        expand=block.intermediate.dense,
        contract=block.output.dense,
        output_norm=block.output.LayerNorm,
    )


def _distilbert_layer(block: Any) -> Layer:
    return Layer(
        query=block.attention.q_lin,
        key=block.attention.k_lin,
        value=block.attention.v_lin,
        attention_output=block.attention.out_lin,
        attention_norm=block.sa_layer_norm,
        expand=block.ffn.lin1,
        contract=block.ffn.lin2,
        output_norm=block.output_layer_norm,
    )
