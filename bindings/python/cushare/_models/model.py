"""A model that is ready to serve, and the facts about a transformer that several modules need."""

import copy
import dataclasses
import enum
from typing import Any

import torch

import cushare
from cushare._models.pooling import Embedder
from cushare._models.token_types import TokenTypes


class CannotPackError(Exception):
    """Says why a model must run each request alone."""


class Task(enum.Enum):
    EMBED = enum.auto()
    CLASSIFY_TEXT = enum.auto()
    CLASSIFY_TOKENS = enum.auto()


@dataclasses.dataclass(frozen=True)
class Model:
    network: Any
    """The transformers model, with its head if it classifies. No user holds it."""
    task: Task
    embedder: Embedder | None
    max_tokens: int
    width: int
    """The length of an embedding, or the number of labels."""
    token_types: TokenTypes | None
    """There are none unless the model's own library gives them to it."""

    @property
    def vocabulary(self) -> int:
        return int(self.network.get_input_embeddings().weight.shape[0])


def padding_position(network: Any) -> int | None:
    """RoBERTa and its kin keep this position for padding, and number a text's tokens from the next one."""
    embeddings = getattr(network.base_model, "embeddings", None)
    table = getattr(embeddings, "position_embeddings", None)
    return getattr(table, "padding_idx", None)


def token_limit(network: Any, *, stated: int | None, asked: int | None = None) -> int:
    """The most tokens in a text: what the user asked for, or else what the model's files state and it can hold."""
    capacity = getattr(network.config, "max_position_embeddings", None)
    if capacity is None or capacity < 1:
        capacity = None
    elif (padding := padding_position(network)) is not None:
        capacity -= padding + 1

    if asked is not None:
        if not isinstance(asked, int) or asked < 1:
            raise cushare.InvalidArgumentError(f"the limit on tokens must be a positive integer, but is {asked!r}")
        if capacity is not None and asked > capacity:
            raise cushare.InvalidArgumentError(f"the limit asked for is {asked} tokens, but the model holds {capacity}")
        return asked
    limits = [limit for limit in (stated, capacity) if limit is not None]
    if not limits:
        raise cushare.InvalidArgumentError('the model states no limit on tokens: pass max_sizes={"tokens": ...}')
    return min(limits)


def share_weights(network: Any, *, device: torch.device | None = None, dtype: torch.dtype | None = None) -> Any:
    """A copy with modules and a configuration of its own. It shares each tensor that needs no conversion."""
    tensors: dict[int, Any] = {}
    for weights in network.parameters():
        converted = weights.detach().to(device=device, dtype=dtype if weights.is_floating_point() else None)
        tensors[id(weights)] = torch.nn.Parameter(converted, requires_grad=False)
    # Buffers keep their type, as when transformers loads a model: rotary frequencies need all of float32.
    for buffer in network.buffers():
        tensors[id(buffer)] = buffer.detach().to(device=device)
    return copy.deepcopy(network, memo=tensors).eval()


def with_attention(network: Any, implementation: str) -> Any:
    """A copy that shares the weights, and asks for another attention function. Not every family heeds that."""
    changed = share_weights(network)
    # `set_attn_implementation` would read the family's source code, and log a warning of its own for some.
    changed.config._attn_implementation = implementation
    return changed
