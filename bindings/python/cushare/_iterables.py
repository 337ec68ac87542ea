"""Opens an encoder's texts or pairs, when they are not in a list or a tuple. src/encoder/texts.rs reads them."""

import operator
from collections.abc import ItemsView, Iterator, KeysView, Mapping, MutableSequence, ValuesView
from typing import Any


def iterate(items: Any, most_axes: int, take_snapshot: bool) -> tuple[Iterator[object], int] | None:
    """An iterator, and how many items to expect. There is none for what cannot be meant as a list."""
    # Iterating these gives letters, numbers, keys or the names of a table's columns.
    if isinstance(items, str | bytes | bytearray | memoryview | Mapping) or getattr(items, "ndim", 1) > most_axes:
        return None
    if take_snapshot and not isinstance(items, Iterator):
        if callable(getattr(items, "copy", None)):
            items = items.copy()
        elif isinstance(items, KeysView | ValuesView | ItemsView | MutableSequence):
            items = list(items)
    try:
        iterator = iter(items)
    except TypeError:
        return None
    return iterator, operator.length_hint(items)
