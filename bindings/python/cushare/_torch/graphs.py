"""Surrounds each call of a PyTorch function, so that a replay gives what a direct run would."""

import contextlib
import functools
from collections.abc import Iterator

import torch

import cushare
from cushare._capture import cupy_allocating
from cushare._torch.compiled import has_own_graphs
from cushare._torch.graph_memory import GraphMemory
from cushare._torch.operands import NotCapturableError, Operand, OperandRecorder, weights_of
from cushare._torch.pool import Pool, reserve_workspaces
from cushare._torch.watch import StorageWatch


class Graphs:
    """What all of a pipeline's graphs need. One thread calls it.

    Direct runs stay out of the graphs' pool, since what a function keeps from one would lie in a graph's scratch. A
    `stateless` function keeps nothing, owns its weights and stays on its stream. So its direct runs and graphs share
    their memory, and its operators are not followed.
    """

    def __init__(self, function: object, device: torch.device, *, has_one_lane: bool, stateless: bool) -> None:
        self._function = function
        self._device = device
        self._has_one_lane = has_one_lane
        self._stateless = stateless
        self._watch = None if stateless else StorageWatch()
        self._memories: dict[int, GraphMemory] = {}
        # For each lane, the storages that the function has let go of, and that a replay there may still be reading.
        self._retired: dict[int, list[torch.UntypedStorage]] = {}

    @contextlib.contextmanager
    def around_call(self, lane: cushare.Lane) -> Iterator[None]:
        if lane.index not in self._memories:
            self._memories[lane.index] = GraphMemory(functools.partial(Pool, self._device.index))
        memory = self._memories[lane.index]
        # A lane calls its body only when its last replay has finished.
        self._retired[lane.index] = []

        with contextlib.ExitStack() as stack:
            if self._watch is not None:
                stack.enter_context(self._watch.holding(list(self._retired.values())))
            if lane.is_capturing:
                stack.enter_context(self._capturing(lane, memory))
            else:
                reserve_workspaces(self._device.index)
                if self._stateless and not memory.has_met_limit:
                    stack.enter_context(memory.pool().in_use())
            yield

    @contextlib.contextmanager
    def _capturing(self, lane: cushare.Lane, memory: GraphMemory) -> Iterator[None]:
        pool = memory.pool()
        try:
            with contextlib.ExitStack() as stack:
                if self._watch is None:
                    lane._skip_replay_check()
                else:
                    stack.enter_context(self._following_operands(lane, pool, self._watch))
                stack.enter_context(pool.in_use())
                yield
            segments = pool.segments()
            if any(segment.stream != lane.stream.handle for segment in segments):
                raise NotCapturableError(
                    "the function used a stream of its own, so a graph could leave work out: keep to the current one"
                )
        except BaseException as error:
            memory.drop_pool_if_unused()
            if isinstance(error, NotCapturableError):
                lane._refuse_graph(str(error))
            raise
        memory.admit(lane, sum(len(segment.addresses) for segment in segments))

    @contextlib.contextmanager
    def _following_operands(self, lane: cushare.Lane, pool: Pool, watch: StorageWatch) -> Iterator[None]:
        if has_own_graphs(self._device.index):
            raise NotCapturableError("torch.compile makes graphs of its own for the function, which ours cannot hold")
        switch = lane._graph_switch()
        watch.add_graph(switch)
        recorder = OperandRecorder(self._device.type)
        # The kernels that torch.compile writes read weights without calling an operator.
        recorder.add(weights_of(self._function))
        with cupy_allocating(lane, self._allocate), recorder.recording():
            yield

        _note_precisions(lane, recorder.dtypes)
        own = [segment.addresses for segment in pool.segments()] + _addresses_of_buffers(lane)
        outside = [each for each in recorder.operands() if not any(each.address in addresses for addresses in own)]
        self._check_writes(lane, outside)
        for operand in outside:
            if (storage := operand.storage()) is None:
                switch.discard()
            else:
                watch.add_storage(storage)

    def _check_writes(self, lane: cushare.Lane, outside: list[Operand]) -> None:
        if not any(operand.is_written for operand in outside):
            return
        if not self._has_one_lane:
            raise NotCapturableError(
                "the function writes to a tensor that outlives the call, and the lanes' graphs would do so at once: "
                "make that tensor inside the function, or pass lanes=1"
            )
        # The check runs a request twice, which would show in that tensor.
        lane._skip_replay_check()

    def _allocate(self, nbytes: int) -> tuple[int, object]:
        tensor = torch.empty(nbytes, dtype=torch.uint8, device=self._device)
        return tensor.data_ptr(), tensor


def _note_precisions(lane: cushare.Lane, dtypes: set[torch.dtype]) -> None:
    """A float32 result that was computed in a narrower type differs between kernels by that type's rounding."""
    # TF32 has float16's precision.
    uses_tf32 = torch.float32 in dtypes and torch.backends.cuda.matmul.fp32_precision == "tf32"
    if torch.float16 in dtypes or uses_tf32:
        lane._note_precision(cushare.ElementType.FLOAT16)
    if torch.bfloat16 in dtypes:
        lane._note_precision(cushare.ElementType.BFLOAT16)
    if torch.float32 in dtypes:
        lane._note_precision(cushare.ElementType.FLOAT32)


def _addresses_of_buffers(lane: cushare.Lane) -> list[range]:
    buffers = [*lane.inputs, *lane.outputs, lane.offsets, lane.positions]
    return [range(buffer.address, buffer.address + buffer.nbytes) for buffer in buffers if buffer is not None]
