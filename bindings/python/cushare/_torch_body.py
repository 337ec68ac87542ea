"""A pipeline's body that calls a PyTorch function on the lane's stream and buffers."""

import contextlib
import functools
import inspect
from collections.abc import Callable

import torch
from torch.utils.dlpack import from_dlpack

import cushare
from cushare._torch_memory import Pool, reserve_workspaces
from cushare._worker import Worker


class Body:
    """Runs the function on one thread, whichever caller's request it is.

    PyTorch keeps a cuBLAS workspace of up to 32 MiB for each pair of thread and stream, and builds cuDNN's plans anew
    on each thread. Nor should a graph that all callers share depend on one caller's autocast or gradient mode.

    Direct runs stay out of the graphs' pool, since what a function keeps from one would lie in a graph's scratch. A
    `stateless` function keeps nothing, so its direct runs and graphs share their memory.
    """

    def __init__(self, function: Callable[..., object], device: int, *, stateless: bool = False) -> None:
        self._function = function
        self._signature = _signature_of(function)
        self._device = device
        self._stateless = stateless
        self._worker = Worker("cushare.torch")
        self._pools: dict[int, Pool] = {}

    def __call__(self, lane: cushare.Lane) -> None:
        self._worker.call(functools.partial(self._enqueue, lane))

    def _enqueue(self, lane: cushare.Lane) -> None:
        handle = lane.stream.handle
        with contextlib.ExitStack() as stack:
            stack.enter_context(lane.stream)
            stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(handle, self._device)))
            stack.enter_context(torch.no_grad())
            if not lane.is_capturing:
                reserve_workspaces(self._device)
            if lane.is_capturing or self._stateless:
                stack.enter_context(self._pool_of(lane).in_use())
            _deliver(_result_list(self._call_function(lane)), lane)
        if lane.is_capturing and self._pool_of(lane).streams() - {handle}:
            raise cushare.WrongStreamError(
                "the function used a stream of its own, so a graph could leave that work out: keep to the current one"
            )

    def _pool_of(self, lane: cushare.Lane) -> Pool:
        if lane.index not in self._pools:
            self._pools[lane.index] = Pool(self._device)
        return self._pools[lane.index]

    def _call_function(self, lane: cushare.Lane) -> object:
        arguments = [_tensor(buffer) for buffer in lane.inputs]
        if lane.offsets is not None:
            arguments.append(_tensor(lane.offsets))
        if lane.positions is not None and self._wants_positions(arguments):
            return self._function(*arguments, positions=_tensor(lane.positions))
        return self._function(*arguments)

    def _wants_positions(self, arguments: list[torch.Tensor]) -> bool:
        if "positions" not in self._signature.parameters:
            return False
        # One of the request's own inputs may go by that name.
        return "positions" not in self._signature.bind_partial(*arguments).arguments


def _signature_of(function: Callable[..., object]) -> inspect.Signature:
    try:
        return inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except (ValueError, TypeError):
        # PyTorch's built-in functions have none.
        return inspect.Signature()


def _tensor(buffer: cushare.Buffer) -> torch.Tensor:
    # A stream of -1 asks for no ordering: the lane orders its own buffers.
    return from_dlpack(buffer.__dlpack__(stream=-1))


def _layout(index: int, result: torch.Tensor) -> cushare.Layout:
    try:
        element = cushare.ElementType(str(result.dtype).removeprefix("torch."))
    except ValueError:
        raise cushare.InvalidArgumentError(f"result {index} is {result.dtype}, which no array can hold") from None
    return cushare.Layout(element, tuple(result.shape))


def _result_list(returned: object) -> list[torch.Tensor]:
    results = []
    for index, result in enumerate(returned if isinstance(returned, tuple | list) else [returned]):
        if not isinstance(result, torch.Tensor):
            raise cushare.InvalidArgumentError(f"result {index} is a {type(result).__name__}: return tensors")
        results.append(result)
    return results


def _deliver(results: list[torch.Tensor], lane: cushare.Lane) -> None:
    if not lane.has_output_layouts:
        lane.set_output_layouts([_layout(index, result) for index, result in enumerate(results)])

    targets = [_tensor(buffer) for buffer in lane.outputs]
    if len(results) != len(targets):
        raise cushare.InvalidArgumentError(f"the function gave {len(results)} results, but `out` has {len(targets)}")
    for index, (result, target) in enumerate(zip(results, targets, strict=True)):
        if result.device != target.device:
            raise cushare.InvalidArgumentError(f"result {index} is on {result.device}: leave it on {target.device}")
        if result.dtype != target.dtype or result.squeeze().shape != target.squeeze().shape:
            raise cushare.InvalidArgumentError(
                f"result {index} is {result.dtype} of shape {tuple(result.shape)}, "
                f"but its output is {target.dtype} of shape {tuple(target.shape)}"
            )
        target.squeeze().copy_(result.squeeze())
