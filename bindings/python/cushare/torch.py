"""Serves a PyTorch callable through a `Pipeline`. It needs PyTorch 2.11 or later, built for CUDA."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import cushare
from cushare._torch_body import Body
from cushare._torch_device import primary_context, require_gpu, wait_for_weights

__all__ = ["pipeline"]


def pipeline(
    function: Callable[..., torch.Tensor | Sequence[torch.Tensor]],
    *,
    device: int | str | torch.device | None = None,
    **options: Any,
) -> cushare.Pipeline:
    """A pipeline that calls `function` with each request's inputs as tensors, and gives back what it returns.

    It returns a tensor, or a tuple of them, which must match `out` or the declared outputs where there are any. With
    `max_packed_requests`, it also gets the requests' offsets as its last positional argument. If the packed arrays are
    declared, a further parameter named `positions` gets each row's place in its own request. It runs without
    gradients, on a thread that the pipeline owns.

    `device` is PyTorch's current one unless given. The other options are those of `cushare.Pipeline`.
    """
    if not callable(function):
        raise cushare.InvalidArgumentError(f"`function` must be callable, but is a {type(function).__name__}")
    if isinstance(function, torch.nn.Module) and function.training:
        raise cushare.InvalidArgumentError("the module is in training mode: call its eval() first")
    context = primary_context(device)
    require_gpu(graphs=options.get("graphs", True))
    wait_for_weights(context)
    return cushare.Pipeline(context, Body(function, context.device), **options)
