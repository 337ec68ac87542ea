"""Loads the model to export. What its configuration rules out is refused before any weights are fetched."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

import cushare
from cushare._export import families
from cushare._models.check import attention_windows
from cushare._models.folder import Folder
from cushare._models.loading import load
from cushare._models.model import Model, share_weights

_DTYPES = ("float32", "float16")
# With larger heads, ONNX Runtime's attention has only its unfused kernel, which needs a true `token_offset`.
_MAX_HEAD_SIZE = 1024
_ELSEWHERE = "cushare.transformers.pipeline may serve it from Python"


def load_source(
    name: str,
    *,
    dtype: str | None = None,
    pooling: Sequence[str] | None = None,
    normalize: bool | None = None,
    max_tokens: int | None = None,
) -> tuple[Model, str]:
    """The model with float32 weights, and the type that the file is to have."""
    if dtype is not None:
        _check_dtype(dtype)
    _check_config(Folder(name).read_config())
    model = load(
        name,
        device=torch.device("cpu"),
        pooling=pooling,
        normalize=normalize,
        dtype=None if dtype is None else torch.float32,
        max_tokens=max_tokens,
    )
    if dtype is None:
        dtype = str(model.network.dtype).removeprefix("torch.")
        _check_dtype(dtype)
    return dataclasses.replace(model, network=share_weights(model.network, dtype=torch.float32)), dtype


def _check_dtype(dtype: str) -> None:
    if dtype not in _DTYPES:
        raise cushare.InvalidArgumentError(
            f"ONNX Runtime has no packed attention in {dtype}: pass --dtype float32, or --dtype float16 for speed"
        )


def _check_config(config: Any) -> None:
    family = config.model_type
    if mask := _mask(config):
        raise cushare.InvalidArgumentError(
            f"this `{family}` model cannot be exported, since ONNX Runtime's packed attention has no {mask}: "
            f"{_ELSEWHERE}"
        )
    if family not in families.FAMILIES:
        raise cushare.InvalidArgumentError(
            f"the family `{family}` cannot be exported, only {', '.join(families.FAMILIES)}: {_ELSEWHERE}"
        )
    families.activation(config)
    if config.num_hidden_layers < 1:
        raise cushare.InvalidArgumentError("a model with no layers cannot be exported")
    head_size = config.hidden_size // config.num_attention_heads
    if head_size > _MAX_HEAD_SIZE:
        raise cushare.InvalidArgumentError(
            f"the model's attention heads have {head_size} values, and ONNX Runtime packs at most {_MAX_HEAD_SIZE}"
        )


def _mask(config: Any) -> str | None:
    """What keeps a token from seeing all of its text, if anything does."""
    if getattr(config, "is_decoder", False) or getattr(config, "is_causal", config.model_type == "qwen3"):
        return "causal mask"
    if attention_windows(config):
        return "sliding window"
    return None
