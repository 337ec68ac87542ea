"""Compares a small pack with the model's own answers, in case a listed family has been changed or is set up oddly."""

import dataclasses
import itertools
from typing import Any

import torch

from cushare._models.forward import PackedModel, UnpackedModel
from cushare._models.model import CannotPackError, Model, Task, with_attention

# Relative errors that rounding can explain, with two different attention kernels. float32 may be using TF32.
_TOLERANCES = {torch.float32: 5e-3, torch.float16: 3e-2, torch.bfloat16: 1.5e-1}
_SPARE_ROWS = 3


def check_packing(packed: PackedModel, model: Model) -> None:
    """Raises `CannotPackError` unless each request in a pack gets what it would get alone."""
    try:
        with torch.no_grad(), torch.autocast(model.network.device.type, enabled=False):
            _compare(packed, model)
    except (CannotPackError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise CannotPackError(f"a trial pack failed with {type(error).__name__}: {error}") from error


def _compare(packed: PackedModel, model: Model) -> None:
    device = model.network.device
    lengths = _lengths(model)
    starts = [0, *itertools.accumulate(lengths)]
    texts = [slice(start, end) for start, end in itertools.pairwise(starts)]
    # As in a real pack, there are spare rows and an unused slot.
    offsets = torch.tensor([*starts, starts[-1]], dtype=torch.int32, device=device)
    places = [place for length in lengths for place in range(length)] + [0] * _SPARE_ROWS
    positions = torch.tensor(places, dtype=torch.int32, device=device)
    inputs = _random_inputs(model, len(places), seed=0)
    states = packed.hidden_states(*inputs, offsets, positions=positions)

    # "eager" is the family's plainest definition of attention, and has no plans to build for each length.
    alone = UnpackedModel(dataclasses.replace(model, network=with_attention(model.network, "eager")))
    tolerance = _TOLERANCES.get(states.dtype, _TOLERANCES[torch.float32])
    for text in texts:
        _require_close(states[text], alone.hidden_states(*(array[text] for array in inputs)), tolerance)

    if model.task is not Task.EMBED:
        scores = packed(*inputs, offsets, positions=positions)
        own_scores = scores[1] if model.task is Task.CLASSIFY_TEXT else scores[texts[1]]
        _require_close(own_scores, alone(*(array[texts[1]] for array in inputs)), tolerance)

    # A slight leak could pass for rounding above. But with the same shapes, other neighbours must change no bit.
    others = _random_inputs(model, len(places), seed=1)
    for other, array in zip(others, inputs, strict=True):
        other[texts[1]] = array[texts[1]]
    if not torch.equal(packed.hidden_states(*others, offsets, positions=positions)[texts[1]], states[texts[1]]):
        raise CannotPackError("a request's answer changed with its neighbours")


def _lengths(model: Model) -> list[int]:
    """Two equal lengths, which can pass for a plain batch, and one that reaches well past any window."""
    windows = [window for window in _attention_windows(model.network.config) if window < model.max_tokens]
    longest = max(windows, default=0) + 70
    return [min(length, model.max_tokens) for length in (9, 9, longest)]


def _attention_windows(config: Any) -> list[int]:
    names = ("sliding_window", "local_attention", "attention_chunk_size", "window_size")
    return [window for name in names if isinstance(window := getattr(config, name, None), int)]


def _random_inputs(model: Model, rows: int, *, seed: int) -> list[torch.Tensor]:
    bounds = [model.vocabulary]
    if model.token_types is not None:
        bounds.append(model.token_types.count)
    generator = torch.Generator().manual_seed(seed)
    inputs = [torch.randint(bound, (rows,), generator=generator, dtype=torch.int32, device="cpu") for bound in bounds]
    return [array.to(model.network.device) for array in inputs]


def _require_close(packed: torch.Tensor, alone: torch.Tensor, tolerance: float) -> None:
    # On the host, so that the GPU loads no kernels for this alone.
    packed = packed.cpu().float()
    alone = alone.cpu().float()
    if not alone.isfinite().all():
        raise CannotPackError("even alone it gave NaN or infinity, so it may need a wider `dtype`")
    if packed.shape != alone.shape:
        raise CannotPackError(f"a packed answer has the shape {tuple(packed.shape)}, not {tuple(alone.shape)}")
    error = _relative_error(packed, alone)
    if not error <= tolerance:
        raise CannotPackError(f"a packed answer differed from its own by {error:.1%}")


def _relative_error(answer: torch.Tensor, expected: torch.Tensor) -> float:
    # A score near zero has no meaningful relative error.
    return float((answer - expected).norm() / expected.norm().clamp(min=1))
