"""Passes a lane's tensors to a function, by position or by name."""

import inspect
from collections.abc import Callable, Sequence

import torch

import cushare

_Kind = inspect.Parameter


class Caller:
    """`names` are those of the declared inputs, if there are any."""

    def __init__(self, function: Callable[..., object], names: Sequence[str]) -> None:
        self._function = function
        self._signature = _signature_of(function)
        self._keywords = list(names) if _takes_by_name(self._signature, names) else None

    def __call__(
        self, inputs: list[torch.Tensor], offsets: torch.Tensor | None, positions: torch.Tensor | None
    ) -> object:
        arguments = []
        keywords = {}
        if self._keywords is None:
            arguments = inputs if offsets is None else [*inputs, offsets]
        else:
            keywords = dict(zip(self._keywords, inputs, strict=True))
            if offsets is not None:
                keywords["offsets"] = offsets
        if positions is not None and self._wants_positions(arguments, keywords):
            keywords["positions"] = positions
        return self._function(*arguments, **keywords)

    def _wants_positions(self, arguments: list[torch.Tensor], keywords: dict[str, torch.Tensor]) -> bool:
        if "positions" not in self._signature.parameters:
            return False
        # One of the request's own inputs may go by that name.
        return "positions" not in self._signature.bind_partial(*arguments, **keywords).arguments


def _signature_of(function: Callable[..., object]) -> inspect.Signature:
    # A compiled module takes any arguments, and hands them to the original.
    function = getattr(function, "_orig_mod", function)
    try:
        return inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except (ValueError, TypeError):
        # PyTorch's built-in functions have none.
        return inspect.Signature()


def _takes_by_name(signature: inspect.Signature, names: Sequence[str]) -> bool:
    def parameters(*kinds: object) -> list[str]:
        return [name for name, parameter in signature.parameters.items() if parameter.kind in kinds]

    positional = parameters(_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
    named = parameters(_Kind.POSITIONAL_OR_KEYWORD, _Kind.KEYWORD_ONLY)
    if list(names) == positional[: len(names)]:
        return False
    unknown = [name for name in names if name not in named]
    if not unknown:
        return True
    if parameters(_Kind.VAR_KEYWORD) and not parameters(_Kind.VAR_POSITIONAL) and set(positional) <= set(names):
        return True
    for index, name in enumerate(names):
        if name in named and positional[index : index + 1] != [name]:
            raise cushare.InvalidArgumentError(
                f"the function has no parameter `{unknown[0]}`, and by position the input `{name}` would miss its own: "
                f"name the inputs after its parameters, which are {', '.join(named)}"
            )
    return False
