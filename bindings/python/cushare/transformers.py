"""Serves an unchanged Hugging Face model through a `Pipeline`, packing its callers' requests end to end.

It needs PyTorch 2.11 or later and transformers 5.17 or later. On the simulator, the model runs on the CPU.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tokenizers
import torch

import cushare
from cushare._models.check import check_packing
from cushare._models.families import require_tested_family
from cushare._models.folder import Folder
from cushare._models.forward import PackedModel, UnpackedModel
from cushare._models.loading import load
from cushare._models.model import CannotPackError, Model, Task
from cushare._models.simulator import CpuBody, is_simulated
from cushare._models.tokenizing import load_tokenizer
from cushare._torch.body import Body
from cushare._torch.device import primary_context, require_gpu, wait_for_weights

__all__ = ["pipeline", "tokenizer"]

_logger = logging.getLogger("cushare")
_PACKED_REQUESTS = 128
_PACKED_ROWS = 16384


def pipeline(
    model: str | os.PathLike[str] | torch.nn.Module,
    *,
    revision: str | None = None,
    pooling: str | Sequence[str] | None = None,
    normalize: bool | None = None,
    dtype: torch.dtype | str | None = None,
    device: int | str | torch.device | None = None,
    **options: Any,
) -> cushare.Pipeline:
    """A pipeline that takes one text's token ids as int32, and gives its embedding or its raw scores as float32.

    `model` is a name on the Hub, a folder, or a loaded transformers or sentence-transformers model. A loaded model is
    left as it is, and its weights are shared unless they need another `dtype` or `device`. `revision` pins a name to a
    branch, a tag or a commit.

    `pooling` and `normalize` replace what the model's folder says. `pooling` is "mean", "cls", "max", "lasttoken",
    "weightedmean" or "mean_sqrt_len_tokens", or several to be joined. `dtype` is the weights' own unless given.

    The other options are those of `cushare.Pipeline`. `max_sizes={"tokens": n}` replaces the limit on a text's length.
    """
    for name in ("inputs", "outputs", "min_sizes"):
        if name in options:
            raise cushare.InvalidArgumentError(f"`{name}` follows from the model, so leave it out")
    if device is None and isinstance(model, torch.nn.Module):
        device = next((weights.device for weights in model.parameters() if weights.is_cuda), None)
    context = primary_context(device)
    if is_simulated():
        torch_device = torch.device("cpu")
    else:
        require_gpu(graphs=options.get("graphs", True))
        torch_device = torch.device("cuda", context.device)

    with cushare.preserve_context():
        loaded = load(
            model,
            revision=revision,
            pooling=pooling,
            normalize=normalize,
            dtype=dtype,
            device=torch_device,
            max_tokens=_max_tokens(options.pop("max_sizes", None)),
        )
        function = _choose_function(loaded, options)

    options.setdefault("lanes", 2)
    body: Body | CpuBody
    if is_simulated():
        body = CpuBody(function)
        options["graphs"] = False
    else:
        wait_for_weights(context)
        body = Body(function, context, options, stateless=isinstance(function, PackedModel))
    served = cushare.Pipeline(
        context,
        body,
        inputs=_inputs(loaded),
        outputs=[_output(loaded)],
        min_sizes={"tokens": 1},
        max_sizes={"tokens": loaded.max_tokens},
        **options,
    )
    served._refuse_non_finite(_non_finite_cause(loaded))
    return served


def tokenizer(
    model: str | os.PathLike[str], *, revision: str | None = None, truncate: bool = False
) -> tokenizers.Tokenizer:
    """The tokenizer of a name or a folder. It never pads, and suits any thread.

    With `truncate`, it cuts texts at the model's limit. Otherwise a longer text stays whole, and a pipeline refuses it.
    """
    return load_tokenizer(Folder(model, revision), truncate=truncate)


def _non_finite_cause(model: Model) -> str:
    if model.network.dtype == torch.float16:
        return 'the model overflows in float16, so pass dtype="bfloat16" or dtype="float32"'
    return "the model's weights may be damaged"


def _max_tokens(max_sizes: Mapping[str, int] | None) -> int | None:
    if not max_sizes:
        return None
    if set(max_sizes) != {"tokens"}:
        raise cushare.InvalidArgumentError(f"the only axis is `tokens`, but `max_sizes` names {list(max_sizes)}")
    return max_sizes["tokens"]


def _choose_function(model: Model, options: dict[str, Any]) -> PackedModel | UnpackedModel:
    """Packs the model if that is wanted and gives the right answers, and fills in `options` to match."""
    if options.setdefault("max_packed_requests", _PACKED_REQUESTS) == 0:
        return UnpackedModel(model)
    try:
        require_tested_family(model.network)
        packed = PackedModel(model)
        check_packing(packed, model)
    except CannotPackError as reason:
        # A handler may keep the record, and an exception would keep the model with it.
        name = type(model.network).__name__
        _logger.warning("%s cannot be packed, so each request runs alone: %s", name, str(reason))
        options["max_packed_requests"] = 0
        options.pop("max_packed_rows", None)
        # MPNet and DeBERTa copy from the host on each call, which no graph can hold.
        options.setdefault("graphs", False)
        return UnpackedModel(model)
    options.setdefault("max_packed_rows", max(_PACKED_ROWS, model.max_tokens))
    return packed


def _inputs(model: Model) -> list[cushare.ArraySpec]:
    inputs = [cushare.ArraySpec("input_ids", np.int32, ["tokens"], values=range(model.vocabulary))]
    if types := model.token_types:
        spec = cushare.ArraySpec(
            "token_type_ids", np.int32, ["tokens"], values=range(types.count), optional=types.optional
        )
        inputs.append(spec)
    return inputs


def _output(model: Model) -> cushare.ArraySpec:
    if model.task is Task.EMBED:
        return cushare.ArraySpec("embedding", np.float32, [model.width])
    if model.task is Task.CLASSIFY_TEXT:
        return cushare.ArraySpec("logits", np.float32, [model.width])
    return cushare.ArraySpec("logits", np.float32, ["tokens", model.width])
