"""Finds the storages that a function's operators read and write."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode


class NotCapturableError(Exception):
    """Ends a capture before it does something that no graph can repeat."""


@dataclasses.dataclass
class Operand:
    storage: weakref.ref[torch.UntypedStorage]
    """Weak, so that a temporary's memory is used again as it would be otherwise."""
    address: int
    is_written: bool = False


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    """A subclass that wraps other tensors, such as a quantized one, stands for those."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from tensors_in(value)
        elif isinstance(value, torch.Tensor):
            wrapper: Any = value
            if hasattr(wrapper, "__tensor_flatten__"):
                names, _ = wrapper.__tensor_flatten__()
                yield from tensors_in(getattr(wrapper, name) for name in names)
            else:
                yield value


def weights_of(owner: object) -> Iterator[torch.Tensor]:
    """The dense tensors of a parameter, a buffer or a module."""
    values = [*owner.parameters(), *owner.buffers()] if isinstance(owner, torch.nn.Module) else [owner]
    for tensor in tensors_in(values):
        if tensor.layout == torch.strided and not torch.nn.parameter.is_lazy(tensor):
            yield tensor


class OperandRecorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, device_type: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device_type = device_type
        self._operands: dict[weakref.ref[torch.UntypedStorage], Operand] = {}
        self.dtypes: set[torch.dtype] = set()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise a compiled function would be captured without its compiled kernels."""
        return True

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        # `with self` would also save and restore flags of the whole process, which two threads can leave set for good.
        _push_mode(self)
        try:
            yield
        finally:
            _pop_mode()

    def operands(self) -> list[Operand]:
        return list(self._operands.values())

    def add(self, tensors: Iterable[torch.Tensor], *, is_written: bool = False) -> None:
        for tensor in tensors:
            if tensor.device.type != self._device_type:
                continue
            if tensor.layout != torch.strided:
                raise NotCapturableError(f"the function uses a {tensor.layout} tensor, whose memory cannot be followed")
            self.dtypes.add(tensor.dtype)
            storage = tensor.untyped_storage()
            if storage.nbytes() > 0:
                reference = weakref.ref(storage)
                operand = self._operands.setdefault(reference, Operand(reference, storage.data_ptr()))
                operand.is_written |= is_written

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _crosses_devices(func, args, kwargs):
            raise NotCapturableError(
                "the function copies between the host and the GPU, and the host's memory may hold something else by "
                "the time of a replay"
            )
        self.add(tensors_in([*args, *kwargs.values()]))
        for index, name in _written_parameters(func):
            self.add(tensors_in([args[index] if index < len(args) else kwargs.get(name)]), is_written=True)
        return func(*args, **kwargs)


def _crosses_devices(operator: Any, args: Any, kwargs: Any) -> bool:
    if operator is torch.ops.aten._to_copy.default:
        target = kwargs.get("device") or args[0].device
        return target.type != args[0].device.type
    if operator is torch.ops.aten.copy_.default and isinstance(args[1], torch.Tensor):
        return args[0].device.type != args[1].device.type
    return False


@functools.cache
def _written_parameters(operator: Any) -> list[tuple[int, str]]:
    # Operators such as `cond` have no schema, and those such as `squeeze_` change no element.
    if not isinstance(operator, torch._ops.OpOverload) or torch.Tag.inplace_view in operator.tags:
        return []
    return [
        (index, parameter.name)
        for index, parameter in enumerate(operator._schema.arguments)
        if parameter.alias_info is not None and parameter.alias_info.is_write
    ]
