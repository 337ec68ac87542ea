"""Writes a BERT-like encoder over packed rows. See note [What the CUDA provider may be given] in `graph`."""

import numpy as np
import torch

from cushare._export import families
from cushare._export.graph import Graph
from cushare._export.pack import Pack
from cushare._models.model import Model, padding_position

# The fused attention kernels take only heads whose size is a multiple of this.
_HEAD_ALIGNMENT = 8


def encode(graph: Graph, model: Model, pack: Pack, ids: str, types: str | None, *, only_rows: str | None) -> str:
    """The last hidden state of each row, or of `only_rows`."""
    config = model.network.config
    states = _embed(graph, model, pack, ids, types)
    layers = families.layers(model.network)
    for layer in layers:
        attended = _attend(graph, layer, config.num_attention_heads, pack, states)
        if only_rows is not None and layer is layers[-1]:
            # From here on, no row reads another.
            attended = graph.op("Gather", attended, only_rows)
            states = graph.op("Gather", states, only_rows)
        states = add_attention(graph, layer, config.num_attention_heads, attended, states)
        states = add_feed_forward(graph, layer, families.activation(config), states)
    return states


def _embed(graph: Graph, model: Model, pack: Pack, ids: str, types: str | None) -> str:
    embeddings = model.network.base_model.embeddings
    padding = padding_position(model.network)
    if padding is None:
        table = embeddings.position_embeddings.weight[: model.max_tokens]
        places = pack.positions
    else:
        table = embeddings.position_embeddings.weight[padding : padding + model.max_tokens + 1]
        places = _places_without_padding(graph, pack, ids, padding)

    # One table holds the sum for each token type and position, which saves two passes over the rows.
    if types is not None:
        places = graph.op("Add", places, graph.op("Mul", types, graph.constant(len(table), np.int32)))
    if hasattr(embeddings, "token_type_embeddings"):
        table = (embeddings.token_type_embeddings.weight[:, None] + table).flatten(0, 1)

    words = graph.op("Gather", graph.weights(embeddings.word_embeddings.weight), ids)
    states = _add_and_norm(graph, embeddings.LayerNorm, words, graph.op("Gather", graph.weights(table), places))
    # ELECTRA's embeddings may be narrower than its layers.
    if projection := getattr(model.network.base_model, "embeddings_project", None):
        return graph.linear(states, projection.weight, projection.bias)
    return states


def _places_without_padding(graph: Graph, pack: Pack, ids: str, padding: int) -> str:
    """Numbers a request's tokens from 1, as RoBERTa does. A padding token, which any text can spell out, gets 0."""
    is_padding = graph.op("Equal", ids, graph.constant(padding, np.int32))
    # For any type but int64, CumSum's CUDA kernel takes quadratic time.
    counts = graph.cast(graph.op("Not", is_padding), np.int64)
    total = graph.op("CumSum", counts, graph.constant(0, np.int64))
    before_request = graph.op("Gather", graph.op("Sub", total, counts), pack.request_starts)
    return graph.cast(graph.op("Mul", graph.op("Sub", total, before_request), counts), np.int32)


def _attend(graph: Graph, layer: families.Layer, heads: int, pack: Pack, states: str) -> str:
    """Gives the operator three separate arrays and no bias, the one form that its fused kernels read in place.

    With a bias, or with one product for all three, it first copies them to a workspace as large as a padded batch. The
    latter also loses FlashAttention up to 512 tokens. Only the query needs its bias here: the key's adds the same to
    all of a row's scores, and the value's passes through unchanged, so `add_attention` applies it.
    """
    query = graph.linear(states, _pad_heads(layer.query.weight, heads), _pad_heads(layer.query.bias, heads))
    key = graph.linear(states, _pad_heads(layer.key.weight, heads))
    value = graph.linear(states, _pad_heads(layer.value.weight, heads))
    scale = (layer.query.out_features // heads) ** -0.5
    return graph.fused_op(
        "PackedMultiHeadAttention", query, key, value, "", pack.token_offset, pack.offsets, num_heads=heads, scale=scale
    )


def _pad_heads(weights: torch.Tensor, heads: int) -> torch.Tensor:
    """Adds zeros to each head's part of the first axis, up to a size that the fused kernels take."""
    by_head = weights.unflatten(0, (heads, -1))
    zeros = by_head.new_zeros(heads, -by_head.shape[1] % _HEAD_ALIGNMENT, *by_head.shape[2:])
    return torch.cat([by_head, zeros], dim=1).flatten(0, 1)


def add_attention(graph: Graph, layer: families.Layer, heads: int, attended: str, states: str) -> str:
    output = layer.attention_output
    projected = graph.linear(attended, _pad_heads(output.weight.T, heads).T)
    bias = output.bias + output.weight @ layer.value.bias
    return _add_and_norm(graph, layer.attention_norm, projected, states, bias)


def add_feed_forward(graph: Graph, layer: families.Layer, activation: str, states: str) -> str:
    weight, bias = layer.expand.weight, layer.expand.bias
    if activation == "gelu":
        hidden = graph.fused_op("BiasGelu", graph.linear(states, weight), graph.weights(bias))
    elif activation == "gelu_tanh":
        hidden = graph.fused_op("FastGelu", graph.linear(states, weight), graph.weights(bias))
    elif activation == "silu":
        hidden = graph.fused_op("QuickGelu", graph.linear(states, weight, bias), alpha=1.0)
    else:
        hidden = graph.op("Relu", graph.linear(states, weight, bias))
    contracted = graph.linear(hidden, layer.contract.weight)
    return _add_and_norm(graph, layer.output_norm, contracted, states, layer.contract.bias)


def _add_and_norm(
    graph: Graph, norm: torch.nn.LayerNorm, rows: str, residual: str, bias: torch.Tensor | None = None
) -> str:
    inputs = [rows, residual, graph.weights(norm.weight), graph.weights(norm.bias)]
    if bias is not None:
        inputs.append(graph.weights(bias))
    return graph.fused_op("SkipLayerNormalization", *inputs, epsilon=float(norm.eps))
