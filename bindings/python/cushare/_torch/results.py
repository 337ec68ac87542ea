"""Turns what a function returns into a list of tensors, and checks each against the output that it goes to."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

import cushare


def flatten(returned: object, names: Sequence[str]) -> list[torch.Tensor]:
    """From a mapping, `names` picks the values, if there are any. They are those of the declared outputs."""
    if names and isinstance(returned, Mapping):
        for name in names:
            if returned.get(name) is None:
                given = ", ".join(map(str, returned))
                raise cushare.InvalidArgumentError(
                    f"the function gave no `{name}`, which is a declared output: it gave {given}"
                )
        returned = [returned[name] for name in names]
    results = []
    for index, result in enumerate(_leaves(returned)):
        if not isinstance(result, torch.Tensor):
            raise cushare.InvalidArgumentError(f"result {index} is of type {type(result).__name__}: return tensors")
        results.append(result)
    return results


def _leaves(value: Any) -> Iterator[object]:
    if isinstance(value, Mapping):
        for item in value.values():
            # A decoder of transformers also gives its keys and values, for a next step that no request takes.
            if item is not None and not type(item).__name__.endswith("Cache"):
                yield from _leaves(item)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def layout_for(index: int, result: torch.Tensor) -> cushare.Layout:
    """NumPy has no bfloat16, and float32 holds each of its values exactly."""
    dtype = torch.float32 if result.dtype == torch.bfloat16 else result.dtype
    try:
        element = cushare.ElementType(str(dtype).removeprefix("torch."))
    except ValueError:
        raise cushare.InvalidArgumentError(f"result {index} is {result.dtype}, which no array can hold") from None
    return cushare.Layout(element, tuple(result.shape))


def copy_to(targets: list[torch.Tensor], results: list[torch.Tensor]) -> None:
    if len(results) != len(targets):
        raise cushare.InvalidArgumentError(f"the function gave {len(results)} results, but `out` has {len(targets)}")
    for index, (result, target) in enumerate(zip(results, targets, strict=True)):
        if result.device != target.device:
            raise cushare.InvalidArgumentError(f"result {index} is on {result.device}: leave it on {target.device}")
        holds_values = result.dtype == target.dtype or (result.dtype, target.dtype) == (torch.bfloat16, torch.float32)
        if not holds_values or result.squeeze().shape != target.squeeze().shape:
            raise cushare.InvalidArgumentError(
                f"result {index} is {result.dtype} of shape {tuple(result.shape)}, "
                f"but its output is {target.dtype} of shape {tuple(target.shape)}"
            )
        target.squeeze().copy_(result.squeeze())
