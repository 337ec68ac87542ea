"""The description of one array of a pipeline's requests or results."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cushare._native import InvalidArgumentError, _element_name


@dataclasses.dataclass(frozen=True, init=False)
class ArraySpec:
    """The name, element type and shape of an input or an output, in one request.

    An axis is a number, or a name. A named axis varies between requests, and is the same wherever the name stands in
    one. `values` is the range of integers that an input may hold. A request may leave out an `optional` input, which
    then holds zeros, or the lowest of its values if 0 is not one.
    """

    name: str
    dtype: Any
    """A NumPy dtype, or the string "bfloat16", which NumPy lacks."""
    shape: tuple[int | str, ...]
    values: range | None
    optional: bool

    def __init__(
        self, name: str, dtype: object, shape: Sequence[int | str], values: range | None = None, optional: bool = False
    ) -> None:
        if not isinstance(name, str):
            raise InvalidArgumentError(f"ArraySpec: `name` must be a str, but is {name!r}")
        if values is not None and not (isinstance(values, range) and values.step == 1):
            raise InvalidArgumentError(f"ArraySpec: `values` of `{name}` must be a range of step 1, but is {values!r}")
        element = _element_name(dtype)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "dtype", element if element == "bfloat16" else np.dtype(element))
        object.__setattr__(self, "shape", _axes(name, shape))
        object.__setattr__(self, "values", values)
        object.__setattr__(self, "optional", bool(optional))


def _axes(name: str, shape: Sequence[int | str]) -> tuple[int | str, ...]:
    complaint = f"ArraySpec: `shape` of `{name}` must be a list of sizes and names, as in ['tokens', 9], not {shape!r}"
    if isinstance(shape, str | bytes):
        raise InvalidArgumentError(complaint)
    try:
        axes = tuple(axis if isinstance(axis, str) else operator.index(axis) for axis in shape)
    except TypeError:
        raise InvalidArgumentError(complaint) from None
    if any(isinstance(axis, int) and axis < 0 for axis in axes):
        raise InvalidArgumentError(complaint)
    return axes
