"""The pool that one lane's graphs share, and the bounds on its size.

PyTorch never joins a pool's segments. So smaller shapes reuse a larger one's memory, but each shape that is the largest
so far adds all of its own. A pool that has grown in that way is dropped, with its graphs. The capture that made it grow
is then the first in a new pool, and the other shapes are captured again at their next use.
"""

from collections.abc import Callable
from typing import Protocol

import cushare
from cushare._torch.pool import Pool

# Less growth than this is not worth capturing again for.
_SLACK_BYTES = 64 << 20


class Switch(Protocol):
    """Drops one graph, from any thread."""

    def discard(self) -> None: ...


class GraphMemory:
    def __init__(self, make_pool: Callable[[], Pool]) -> None:
        self._make_pool = make_pool
        self._pool: Pool | None = None
        self._switches: list[Switch] = []
        self._largest_first_capture = 0
        self._allowed_bytes = _SLACK_BYTES
        self.has_met_limit = False
        """Whether a capture has been refused for `max_graph_bytes`."""

    def pool(self) -> Pool:
        if self._pool is None:
            self._pool = self._make_pool()
        return self._pool

    def admit(self, lane: cushare.Lane, nbytes: int) -> None:
        """Takes the graph that `lane` is capturing, after which the pool holds `nbytes`, or else drops them all."""
        if not self._switches:
            self._allow_for_first_capture(nbytes)
        self._switches.append(lane._graph_switch())
        if nbytes > self._allowed_bytes:
            self._start_again(lane)
        elif not lane._report_graph_bytes(nbytes):
            self.has_met_limit = True
            self._start_again(lane)

    def drop_pool_if_unused(self) -> None:
        if not self._switches:
            self._pool = None

    def _allow_for_first_capture(self, nbytes: int) -> None:
        if nbytes > self._largest_first_capture:
            self._largest_first_capture = nbytes
            self._allowed_bytes = max(self._allowed_bytes, nbytes * 3 // 2 + _SLACK_BYTES)
        else:
            # No larger shape came, so these cannot use each other's segments. They must not evict each other for ever.
            self._allowed_bytes = self._allowed_bytes * 5 // 4

    def _start_again(self, lane: cushare.Lane) -> None:
        for switch in self._switches:
            switch.discard()
        self._switches.clear()
        self._pool = None
        lane._report_graph_bytes(0)
