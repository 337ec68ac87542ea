"""The two ways to run a `Model` on token ids: many requests end to end, or one alone."""

from typing import Any

import torch

from cushare._models.attention import IMPLEMENTATION, Pack
from cushare._models.heads import TextHead, TokenHead
from cushare._models.model import CannotPackError, Model, Task, padding_position, with_attention


class UnpackedModel(torch.nn.Module):
    """Runs one request through the model's own code. Its inputs are the ids, and the token types if it has any."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network = model.network
        self.embedder = model.embedder

    def forward(self, ids: torch.Tensor, types: torch.Tensor | None = None) -> torch.Tensor:
        if self.embedder is None:
            return self.network(**_batch_of_one(ids, types)).logits[0].float()
        rows = ids.shape[0]
        offsets = torch.arange(0, rows + 1, rows, device=ids.device)
        positions = torch.arange(rows, device=ids.device)
        return self.embedder(self.hidden_states(ids, types), offsets, positions)[0]

    def hidden_states(self, ids: torch.Tensor, types: torch.Tensor | None = None) -> torch.Tensor:
        return self.network.base_model(**_batch_of_one(ids, types)).last_hidden_state[0]


def _batch_of_one(ids: torch.Tensor, types: torch.Tensor | None) -> dict[str, torch.Tensor]:
    batch = {"input_ids": ids[None].long()}
    if types is not None:
        batch["token_type_ids"] = types[None].long()
    return batch


class PackedModel(torch.nn.Module):
    """Runs a pack as one long text. Only some models bear that: see `require_tested_family`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        network = with_attention(model.network, IMPLEMENTATION)
        self.task = model.task
        self.max_tokens = model.max_tokens
        self.padding_position = padding_position(network)
        self.head = _head(model, network)
        self.encoder = network.base_model
        if hasattr(self.encoder, "pooler"):
            # It would see only the first request. A head that needs it has taken it by now.
            self.encoder.pooler = None

    def forward(self, *arrays: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """`arrays` are the ids, the token types if the model has any, and the offsets."""
        states = self.hidden_states(*arrays, positions=positions)
        if self.task is Task.EMBED:
            return self.head(states, arrays[-1], positions)
        if self.task is Task.CLASSIFY_TEXT:
            return self.head(states, arrays[0], arrays[-1], positions)
        return self.head(states)

    def hidden_states(self, *arrays: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        ids, *types, offsets = arrays
        if self.padding_position is not None:
            positions = _positions_after_padding(ids, positions, self.padding_position)
        batch = {"input_ids": ids[None], "position_ids": positions[None]}
        if types:
            batch["token_type_ids"] = types[0][None]
        pack = Pack(offsets, longest=min(ids.shape[0], self.max_tokens))
        states = self.encoder(**batch, cushare_pack=pack).last_hidden_state[0]
        if pack.layers_run == 0:
            raise CannotPackError("its attention cannot be replaced")
        return states


def _head(model: Model, network: Any) -> torch.nn.Module:
    if model.embedder is not None:
        return model.embedder
    try:
        return TextHead(network) if model.task is Task.CLASSIFY_TEXT else TokenHead(network)
    except AttributeError as error:
        raise CannotPackError("its head is of an unknown kind") from error


def _positions_after_padding(ids: torch.Tensor, positions: torch.Tensor, padding: int) -> torch.Tensor:
    """Numbers tokens as RoBERTa does. It does not count a padding token, which any text can spell out."""
    counts = ids != padding
    total = counts.cumsum(0)
    first_rows = torch.arange(ids.shape[0], device=ids.device) - positions
    before_request = (total - counts.long()).index_select(0, first_rows)
    return (total - before_request) * counts + padding
