"""Writes pooling, and the steps that follow it, in float32. They mirror `cushare._models.pooling`.

No request's result reads a row outside it, not even to multiply it by zero, since that row may hold NaN.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

import cushare
from cushare._export.graph import Graph
from cushare._export.pack import Pack
from cushare._models.pooling import Dense, Normalize, Truncate

# PyTorch divides by this instead of a smaller length.
_LEAST_NORM = 1e-12


def pool(graph: Graph, modes: Sequence[str], pack: Pack, states: str) -> str:
    """A row for each slot, with the results of `modes` side by side."""
    wide_states = graph.widen(states)
    pooled = [_pool(graph, mode, pack, wide_states) for mode in modes]
    return pooled[0] if len(pooled) == 1 else graph.op("Concat", *pooled, axis=1)


def _pool(graph: Graph, mode: str, pack: Pack, states: str) -> str:
    if mode == "cls":
        return graph.op("Gather", states, pack.first_rows)
    if mode == "lasttoken":
        return graph.op("Gather", states, pack.last_rows)
    if mode == "max":
        # The CUDA kernel would loop for ever on a NaN in its result. Starting from this, it never stores one.
        return _reduce_rows(graph, pack, states, "max", start=-np.inf)
    if mode == "mean":
        return graph.op("Div", _reduce_rows(graph, pack, states, "add"), pack.lengths)
    if mode == "mean_sqrt_len_tokens":
        return graph.op("Div", _reduce_rows(graph, pack, states, "add"), graph.op("Sqrt", pack.lengths))
    weighted = _reduce_rows(graph, pack, graph.op("Mul", states, pack.ranks), "add")
    twice_the_ranks = graph.op("Mul", pack.lengths, graph.op("Add", pack.lengths, graph.constant(1, np.float32)))
    return graph.op("Div", weighted, graph.op("Mul", twice_the_ranks, graph.constant(0.5, np.float32)))


def _reduce_rows(graph: Graph, pack: Pack, states: str, reduction: str, start: float = 0) -> str:
    """Reduces each request into the place of its first row. A spare row stays in its own, which nothing reads."""
    shape = graph.op("Shape", states)
    targets = graph.op("Expand", graph.op("Unsqueeze", pack.request_starts, graph.sizes(1)), shape)
    reduced = graph.op("ScatterElements", graph.fill(shape, start, np.float32), targets, states, reduction=reduction)
    return graph.op("Gather", reduced, pack.first_rows)


def apply_steps(graph: Graph, steps: Iterable[torch.nn.Module], vectors: str, width: int) -> str:
    for step in steps:
        if isinstance(step, Dense):
            vectors = _activate(graph, step.activation, graph.linear(vectors, step.weight, step.bias, np.float32))
            width = step.weight.shape[0]
        elif isinstance(step, Truncate):
            vectors = graph.op("Slice", vectors, graph.sizes(0), graph.sizes(step.width), graph.sizes(1))
            width = min(width, step.width)
        elif isinstance(step, Normalize):
            vectors = _normalize(graph, vectors, width)
        else:
            raise cushare.InvalidArgumentError(f"the step {type(step).__name__} cannot be exported")
    return vectors


def _activate(graph: Graph, activation: torch.nn.Module, vectors: str) -> str:
    match activation:
        case torch.nn.Identity():
            return vectors
        case torch.nn.Tanh():
            return graph.op("Tanh", vectors)
        case torch.nn.ReLU():
            return graph.op("Relu", vectors)
        case torch.nn.Sigmoid():
            return graph.op("Sigmoid", vectors)
        case torch.nn.GELU():
            return graph.fused_op("Gelu", vectors)
        case torch.nn.SiLU():
            return graph.fused_op("QuickGelu", vectors, alpha=1.0)
    raise cushare.InvalidArgumentError(f"the activation {type(activation).__name__} cannot be exported")


def _normalize(graph: Graph, vectors: str, width: int) -> str:
    """Divides by the root mean square and by the root of the width, in one kernel. ReduceL2 would need cuDNN."""
    scale = graph.constant(np.full(width, width**-0.5), np.float32)
    return graph.op("SimplifiedLayerNormalization", vectors, scale, axis=-1, epsilon=_LEAST_NORM**2 / width)
