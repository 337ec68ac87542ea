"""Serves a PyTorch callable through a `Pipeline`. It needs PyTorch 2.11 or later, built for CUDA."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

import cushare
from cushare._torch.body import Body
from cushare._torch.device import primary_context, require_gpu, wait_for_weights

__all__ = ["pipeline"]


def pipeline(
    function: Callable[..., torch.Tensor | Sequence[Any] | Mapping[str, Any]],
    *,
    device: int | str | torch.device | None = None,
    **options: Any,
) -> cushare.Pipeline:
    """A pipeline that calls `function` with each request's inputs as tensors, and gives back what it returns.

    Declared inputs that are named after its parameters go to those. It returns a tensor, or a tuple or a dict of them,
    which must match `out` or the declared outputs where there are any. Declared outputs pick a dict's values by name.

    With `max_packed_requests`, it also gets the requests' offsets, after its inputs. If the packed arrays are declared,
    a further parameter named `positions` gets each row's place in its own request. It runs without gradients, on a
    thread that the pipeline owns.

    `device` is PyTorch's current one unless given. The other options are those of `cushare.Pipeline`.
    """
    if not callable(function):
        raise cushare.InvalidArgumentError(f"`function` must be callable, but is a {type(function).__name__}")
    if isinstance(function, torch.nn.Module) and function.training:
        raise cushare.InvalidArgumentError("the module is in training mode: call its eval() first")
    context = primary_context(device)
    require_gpu(graphs=options.get("graphs", True))
    wait_for_weights(context)
    body = Body(function, context, options)
    return cushare.Pipeline(context, body, **options)
