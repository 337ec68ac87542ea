"""Serves a written file on the simulator, as a user's program would, and compares its answers with the model's own."""

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

import cushare
from cushare._models.check import random_inputs, relative_error
from cushare._models.forward import UnpackedModel
from cushare._models.model import Model, padding_position

Request = tuple[npt.NDArray[np.int32], ...]

# Relative errors that rounding on a CPU can explain.
_TOLERANCES = {"float32": 1e-3, "float16": 3e-2}


def check_file(path: Path, model: Model, dtype: str) -> float:
    """Raises an error unless each request in a pack gets the model's own answer. Returns the largest relative error."""
    # Equal lengths can pass for a plain batch, and only the longest text uses every position.
    lengths = [min(length, model.max_tokens) for length in (9, 9, 1, model.max_tokens, 23)]
    requests = _random_requests(model, lengths, seed=0)
    expected = _own_answers(model, requests, dtype)
    others = _random_requests(model, lengths, seed=len(lengths))
    others[1] = requests[1]

    with cushare.Pipeline.from_onnx(cushare.Context.primary(0), path, lanes=1) as pipeline:
        answers = pipeline.run_many(requests)
        among_others = pipeline.run_many(others)

    errors = []
    for length, answer, own in zip(lengths, answers, expected, strict=True):
        error = relative_error(torch.from_numpy(answer), own)
        if not error <= _TOLERANCES[dtype]:
            remedy = ", so it may need --dtype float32" if dtype == "float16" else ""
            raise cushare.InvalidArgumentError(
                f"the exported model's answer for {length} tokens differs from the original's by {error:.1%}{remedy}"
            )
        errors.append(error)
    # A slight leak could pass for rounding above. But with the same shapes, other neighbours must change no bit.
    if not np.array_equal(among_others[1], answers[1]):
        raise cushare.InvalidArgumentError("the exported model's answer to a request changed with its neighbours")
    return max(errors)


def _random_requests(model: Model, lengths: list[int], *, seed: int) -> list[Request]:
    requests = []
    for index, length in enumerate(lengths):
        requests.append(tuple(array.numpy() for array in random_inputs(model, length, seed=seed + index)))
    if (padding := padding_position(model.network)) is not None:
        first_ids = requests[0][0]
        first_ids[len(first_ids) // 2] = padding
    return requests


def _own_answers(model: Model, requests: list[Request], dtype: str) -> list[torch.Tensor]:
    """The float32 answers. On a CPU, ONNX Runtime widens most of float16, which hides what would overflow on a GPU."""
    peaks: list[float] = []

    def record_peak(_layer: Any, _inputs: Any, output: torch.Tensor) -> None:
        peaks.append(float(output.abs().max()))

    products = [layer for layer in model.network.modules() if isinstance(layer, torch.nn.Linear)]
    hooks = [layer.register_forward_hook(record_peak) for layer in products]
    alone = UnpackedModel(model)
    try:
        with torch.no_grad():
            answers = [alone(*map(torch.from_numpy, request)) for request in requests]
    finally:
        for hook in hooks:
            hook.remove()

    if not all(answer.isfinite().all() for answer in answers):
        raise cushare.InvalidArgumentError("the original model gives NaN or infinity, so its weights may be damaged")
    if max(peaks) > float(np.finfo(dtype).max):
        raise cushare.InvalidArgumentError(
            f"the model's values reach {max(peaks):.3g}, which overflows {dtype}: pass --dtype float32"
        )
    return answers
