"""The values that say which of a pack's rows belong together. Each is added to the graph when it is first needed.

Past the real rows there are spare rows, which may hold NaN once attention has run. A spare slot's offset may be one
past the last row, so no offset is used as an index.
"""

from functools import cached_property

import numpy as np

from cushare._export.graph import Graph

# With a shorter `token_offset`, float32 attention leaves its fused kernel.
_FUSED_FLOAT32_LENGTH = 256


class Pack:
    def __init__(self, graph: Graph, max_tokens: int) -> None:
        self._graph = graph
        self._max_tokens = max_tokens
        self.offsets = graph.input("offsets", "bounds")
        self.positions = graph.input("positions", "tokens")

    @cached_property
    def request_starts(self) -> str:
        """For each row, the first row of its request. A spare row is a request of its own."""
        graph = self._graph
        count = graph.op("Squeeze", graph.cast(self._row_count, np.int32))
        rows = graph.op("Range", graph.constant(0, np.int32), count, self._one)
        return graph.op("Sub", rows, self.positions)

    @cached_property
    def last_rows(self) -> str:
        """For each slot, its last row. A spare slot gets that of the last request."""
        graph = self._graph
        ends = graph.op("Slice", self.offsets, graph.sizes(1), graph.sizes(np.iinfo(np.int64).max))
        return graph.op("Sub", ends, self._one)

    @cached_property
    def first_rows(self) -> str:
        """For each slot, its first row. A spare slot gets that of the last request."""
        return self._graph.op("Sub", self.last_rows, self._last_positions)

    @cached_property
    def lengths(self) -> str:
        """A column of float32, with each slot's number of rows."""
        return self._counted_from_one(self._last_positions)

    @cached_property
    def ranks(self) -> str:
        """A column of float32, with each row's place in its request, from 1."""
        return self._counted_from_one(self.positions)

    @cached_property
    def token_offset(self) -> str:
        """The attention operator's map from rows to a padded batch. Its fused kernels read only the shape.

        The second axis sizes their grid, so it must cover the longest request. The operator also demands an element for
        each row, and spare rows can take a pack past its slots times the limit.
        """
        graph = self._graph
        slots = graph.op("Sub", graph.op("Shape", self.offsets), graph.sizes(1))
        longest = graph.op("Min", self._row_count, graph.sizes(self._max_tokens))
        rows_per_slot = graph.op("Add", graph.op("Div", self._row_count, slots), graph.sizes(1))
        least = graph.sizes(_FUSED_FLOAT32_LENGTH if graph.dtype == np.float32 else 1)
        length = graph.op("Max", longest, rows_per_slot, least)
        return graph.fill(graph.op("Concat", slots, length, axis=0), 0, np.int32)

    @cached_property
    def _row_count(self) -> str:
        return self._graph.op("Shape", self.positions)

    @cached_property
    def _last_positions(self) -> str:
        return self._graph.op("Gather", self.positions, self.last_rows)

    @cached_property
    def _one(self) -> str:
        return self._graph.constant(1, np.int32)

    def _counted_from_one(self, positions: str) -> str:
        graph = self._graph
        counts = graph.cast(graph.op("Add", positions, self._one), np.float32)
        return graph.op("Unsqueeze", counts, graph.sizes(1))
