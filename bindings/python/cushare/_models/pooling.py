"""Turns each request's packed rows into one vector, and the steps that may follow. All of it is in float32.

No request's result reads a row outside it, not even to multiply it by zero, since that row may hold NaN. The results
of a pack's unused slots are undefined.
"""

from collections.abc import Sequence

import torch

import cushare

MODES = ("mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens")


def pooling_modes(pooling: str | Sequence[str]) -> tuple[str, ...]:
    modes = tuple(pooling) if isinstance(pooling, list | tuple) else (pooling,)
    if not modes or any(mode not in MODES for mode in modes):
        raise cushare.InvalidArgumentError(f"the pooling {pooling!r} is not supported: choose from {', '.join(MODES)}")
    return tuple(map(str, modes))


def pool(mode: str, states: torch.Tensor, offsets: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    if mode == "cls":
        return take_rows(states, offsets[:-1]).float()
    if mode == "lasttoken":
        return take_rows(states, offsets[1:] - 1).float()
    if mode in ("mean", "max"):
        return reduce_rows(states.float(), mode, offsets)
    lengths = offsets.diff()[:, None].float()
    if mode == "mean_sqrt_len_tokens":
        return reduce_rows(states.float(), "sum", offsets) / lengths.sqrt()
    weighted = states.float() * (positions[:, None] + 1)
    return reduce_rows(weighted, "sum", offsets) / (lengths * (lengths + 1) / 2)


def take_rows(states: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    # An unused slot starts at the total of real rows, which may be one past the last.
    return states.index_select(0, rows.clamp(0, states.shape[0] - 1))


def reduce_rows(states: torch.Tensor, reduction: str, offsets: torch.Tensor) -> torch.Tensor:
    # `unsafe` leaves out checks that would read the offsets on the host.
    return torch.segment_reduce(states, reduction, offsets=offsets, unsafe=True)


class Dense(torch.nn.Module):
    weight: torch.Tensor
    bias: torch.Tensor | None

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, activation: torch.nn.Module) -> None:
        super().__init__()
        self.register_buffer("weight", weight.float())
        self.register_buffer("bias", None if bias is None else bias.float())
        self.activation = activation

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return self.activation(torch.nn.functional.linear(vectors, self.weight, self.bias))


class Normalize(torch.nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(vectors, dim=-1)


class Truncate(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return vectors[:, : self.width]


class Embedder(torch.nn.Module):
    """Pools in each of `modes`, joins the results, and applies `steps`."""

    def __init__(self, modes: Sequence[str], steps: Sequence[torch.nn.Module]) -> None:
        super().__init__()
        self.modes = modes
        self.steps = torch.nn.Sequential(*steps)

    def forward(self, states: torch.Tensor, offsets: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        pooled = [pool(mode, states, offsets, positions) for mode in self.modes]
        return self.steps(pooled[0] if len(pooled) == 1 else torch.cat(pooled, dim=1))

    def output_width(self, hidden_size: int) -> int:
        width = hidden_size * len(self.modes)
        for step in self.steps:
            if isinstance(step, Dense):
                if step.weight.shape[1] != width:
                    raise cushare.InvalidArgumentError(
                        f"the model's Dense takes {step.weight.shape[1]} values, but the pooling gives {width}"
                    )
                width = step.weight.shape[0]
            elif isinstance(step, Truncate):
                width = min(width, step.width)
        return width
