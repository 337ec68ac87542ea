"""Runs a model on the CPU behind a simulated pipeline, so that a service can be tested without a GPU."""

import functools
from collections.abc import Callable

import numpy as np
import torch

import cushare
from cushare._worker import Worker


def is_simulated() -> bool:
    try:
        cushare.Simulator()
    except cushare.CudaError:
        return False
    return True


class CpuBody:
    """Calls the function as the GPU's body does, on a thread of its own, with copies of the lane's int32 inputs."""

    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        self._function = function
        self._worker = Worker("cushare.transformers")

    def __call__(self, lane: cushare.Lane) -> None:
        self._worker.call(functools.partial(self._run, lane))

    def _run(self, lane: cushare.Lane) -> None:
        with lane.stream, torch.no_grad():
            inputs = [_download(buffer) for buffer in lane.inputs]
            if lane.offsets is None or lane.positions is None:
                result = self._function(*inputs)
            else:
                result = self._function(*inputs, _download(lane.offsets), positions=_download(lane.positions))
            if result.shape != lane.output.shape:
                raise cushare.InternalError(f"the model gave the shape {tuple(result.shape)}, not {lane.output.shape}")
            lane.output.write(result.contiguous().numpy())


def _download(buffer: cushare.Buffer) -> torch.Tensor:
    return torch.from_numpy(buffer.download(out=np.empty(buffer.nbytes // 4, np.int32)))
