"""Drops a function's graphs when a tensor that they use is freed, moved or replaced.

Such tensors are weights and cached tables, which most of the graphs share, so the graphs all go together.
"""

import contextlib
import functools
import weakref
from collections.abc import Iterator

import torch
from torch.nn.modules import module as module_hooks

from cushare._torch.graph_memory import Switch
from cushare._torch.operands import weights_of

_watches: "set[weakref.ref[StorageWatch]]" = set()


class StorageWatch:
    """One thread calls it. The storages may be freed, and modules changed, on any."""

    def __init__(self) -> None:
        self._addresses: dict[weakref.ref[torch.UntypedStorage], int] = {}
        self._switches: list[Switch] = []
        _watch_assignments()
        _watches.add(weakref.ref(self, _watches.discard))

    def add_graph(self, switch: Switch) -> None:
        self._switches.append(switch)

    def add_storage(self, storage: torch.UntypedStorage) -> None:
        # A bound method would make a cycle.
        reference = weakref.ref(storage, functools.partial(_discard_all, self._switches))
        self._addresses.setdefault(reference, storage.data_ptr())

    def discard_if_watched(self, storage: torch.UntypedStorage) -> None:
        if weakref.ref(storage) in self._addresses:
            _discard_all(self._switches)

    @contextlib.contextmanager
    def holding(self, holders: list[list[torch.UntypedStorage]]) -> Iterator[None]:
        """Keeps the storages alive for a call of the function, and adds those that it lets go of to each of `holders`.

        Another lane may be replaying a graph that reads one, and PyTorch would use its memory again at once.
        """
        held = []
        for reference in list(self._addresses):
            if (storage := reference()) is None:
                del self._addresses[reference]
            else:
                held.append(storage)
        try:
            yield
        finally:
            for storage in held:
                reference = weakref.ref(storage)
                if not has_tensors(storage) or storage.data_ptr() != self._addresses[reference]:
                    _discard_all(self._switches)
                    del self._addresses[reference]
                    for holder in holders:
                        holder.append(storage)


def has_tensors(storage: torch.UntypedStorage) -> bool:
    # The Python object is itself one user.
    return bool(torch._C._storage_Use_Count(storage._cdata) > 1)


def _discard_all(switches: list[Switch], _freed: object = None) -> None:
    # It takes no lock, since the collector may call it at any point on any thread.
    with contextlib.suppress(IndexError):
        while True:
            switches.pop().discard()


@functools.cache
def _watch_assignments() -> None:
    """A weight that is replaced stays allocated if anything else refers to it, and a graph would go on reading it."""
    module_hooks.register_module_parameter_registration_hook(_before_assignment)
    module_hooks.register_module_buffer_registration_hook(_before_assignment)
    module_hooks.register_module_module_registration_hook(_before_assignment)


def _before_assignment(module: torch.nn.Module, name: str, new: object) -> None:
    if torch.compiler.is_dynamo_compiling() or not _watches:
        return
    for members in (module._parameters, module._buffers, module._modules):
        old = members.get(name)
        if old is None or old is new:
            continue
        for tensor in weights_of(old):
            for reference in _watches.copy():
                if (watch := reference()) is not None:
                    watch.discard_if_watched(tensor.untyped_storage())
