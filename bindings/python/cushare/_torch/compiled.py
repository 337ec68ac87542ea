"""`torch.compile(mode="reduce-overhead")` makes CUDA graphs of its own, and keeps them in a table for each thread."""

import collections
import sys
import threading
from typing import Any


def _thread_state() -> Any:
    return getattr(sys.modules.get("torch._inductor.cudagraph_trees"), "local", None)


def prepare_thread() -> None:
    """PyTorch makes that table only on the thread that first needs one, and fails an assertion on any other."""
    state = _thread_state()
    if state is not None and not hasattr(state, "tree_manager_containers"):
        state.tree_manager_containers = {}
        state.tree_manager_locks = collections.defaultdict(threading.Lock)


def has_own_graphs(device: int) -> bool:
    """Whether this thread has run such a function. Under our capture, it would wait for the device to begin its own."""
    container = getattr(_thread_state(), "tree_manager_containers", {}).get(device)
    return getattr(container, "tree_manager", None) is not None
