"""Runs a classifier's own head on packed rows. Its own `forward` would take the whole pack for one text."""

from typing import Any

import torch

from cushare._models.pooling import pool, reduce_rows, take_rows


class TokenHead(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        if network.config.model_type == "modernbert":
            self.layers = torch.nn.Sequential(network.head, network.classifier)
        elif hasattr(network, "score"):
            self.layers = torch.nn.Sequential(network.score)
        else:
            self.layers = torch.nn.Sequential(network.classifier)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return self.layers(states).float()


class TextHead(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        config = network.config
        self.pooling = "cls"
        self.skipped_token: int | None = None
        if config.model_type == "distilbert":
            layers = [network.pre_classifier, torch.nn.ReLU(), network.classifier]
        elif config.model_type == "modernbert":
            layers = [network.head, network.classifier]
            self.pooling = config.classifier_pooling
        elif hasattr(network, "score"):
            # A decoder scores the last token that is not padding.
            layers = [network.score]
            self.pooling = "lasttoken"
            self.skipped_token = config.pad_token_id
        elif getattr(network.base_model, "pooler", None) is not None:
            layers = [network.base_model.pooler, network.classifier]
        else:
            layers = [network.classifier]
        self.layers = torch.nn.Sequential(*layers)

    def forward(
        self, states: torch.Tensor, ids: torch.Tensor, offsets: torch.Tensor, positions: torch.Tensor
    ) -> torch.Tensor:
        if self.skipped_token is None:
            pooled = pool(self.pooling, states, offsets, positions).to(states.dtype)
        else:
            candidates = (positions * (ids != self.skipped_token)).float()
            last = reduce_rows(candidates[:, None], "max", offsets)[:, 0].clamp(min=0).int()
            pooled = take_rows(states, offsets[:-1] + last)
        # Some heads pick a text's first row themselves, so each request goes in as a text of one row.
        return self.layers(pooled[:, None]).flatten(1).float()
