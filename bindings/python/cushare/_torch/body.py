"""A pipeline's body that calls a PyTorch function on the lane's stream and buffers."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

import cushare
from cushare._torch import compiled, results
from cushare._torch.arguments import Caller
from cushare._torch.support import graphs_for
from cushare._worker import Worker


class Body:
    """Runs the function on one thread, whichever caller's request it is.

    PyTorch keeps a cuBLAS workspace of up to 32 MiB for each pair of thread and stream, and builds cuDNN's plans anew
    on each thread. Nor should a graph that all callers share depend on one caller's autocast or gradient mode.

    Direct runs take turns on the GPU too, since one may read a table that the last has only begun to fill, or write
    where it does. Those of a `stateless` function, which keeps nothing between calls, need not.

    `options` are the pipeline's. Graphs are turned off in them if this PyTorch cannot have any.
    """

    def __init__(
        self,
        function: Callable[..., object],
        context: cushare.Context,
        options: dict[str, Any],
        *,
        stateless: bool = False,
    ) -> None:
        self._caller = Caller(function, _names(options.get("inputs")))
        self._output_names = _names(options.get("outputs"))
        self._device = context.device
        self._graphs = graphs_for(function, context, options, stateless=stateless)
        self._end_of_last_run = None if stateless else context.event()
        self._worker = Worker("cushare.torch")

    def __call__(self, lane: cushare.Lane) -> None:
        self._worker.call(functools.partial(self._enqueue, lane))

    def _enqueue(self, lane: cushare.Lane) -> None:
        stream = lane.stream
        compiled.prepare_thread()
        with contextlib.ExitStack() as stack:
            stack.enter_context(stream)
            stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(stream.handle, self._device)))
            stack.enter_context(_cupy_on_current_stream())
            stack.enter_context(torch.no_grad())
            if self._end_of_last_run is not None and not lane.is_capturing:
                stream.wait_event(self._end_of_last_run)
                stack.callback(stream.record, self._end_of_last_run)
            if self._graphs is not None:
                stack.enter_context(self._graphs.around_call(lane))
            self._call_function(lane)

    def _call_function(self, lane: cushare.Lane) -> None:
        inputs = [_tensor(buffer) for buffer in lane.inputs]
        offsets = None if lane.offsets is None else _tensor(lane.offsets)
        positions = None if lane.positions is None else _tensor(lane.positions)
        returned = results.flatten(self._caller(inputs, offsets, positions), self._output_names)
        if not lane.has_output_layouts:
            lane.set_output_layouts([results.layout_for(index, result) for index, result in enumerate(returned)])
        results.copy_to([_tensor(buffer) for buffer in lane.outputs], returned)


def _cupy_on_current_stream() -> contextlib.AbstractContextManager[object]:
    """CuPy keeps a current stream of its own, on which its part of a function would race with PyTorch's."""
    cuda: Any = getattr(sys.modules.get("cupy"), "cuda", None)
    if not hasattr(cuda, "Stream"):
        return contextlib.nullcontext()
    if not hasattr(cuda.Stream, "from_external"):
        raise cushare.InvalidArgumentError("this CuPy cannot use PyTorch's stream: install CuPy 14 or later")
    scope: contextlib.AbstractContextManager[object] = cuda.Stream.from_external(torch.cuda.current_stream())
    return scope


def _names(specs: object) -> list[str]:
    # The pipeline itself refuses anything else, with a better message.
    if not isinstance(specs, list | tuple):
        return []
    return [spec.name for spec in specs if isinstance(spec, cushare.ArraySpec)]


def _tensor(buffer: cushare.Buffer) -> torch.Tensor:
    # A stream of -1 asks for no ordering: the lane orders its own buffers.
    return from_dlpack(buffer.__dlpack__(stream=-1))
