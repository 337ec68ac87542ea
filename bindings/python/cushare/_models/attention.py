"""An attention function for transformers that keeps packed requests apart.

A model calls it as it would its own, with a batch of one long text. The kernels take the requests' offsets, and read
no row outside a request. They leave the spare rows undefined.
"""

import dataclasses
import functools
from typing import Any

import torch
import transformers

from cushare._models.model import CannotPackError

IMPLEMENTATION = "cushare_packed"


@dataclasses.dataclass
class Pack:
    """Goes through the model to each of its attention layers, as the keyword `cushare_pack`."""

    offsets: torch.Tensor
    longest: int
    """A bound on the rows of any one request."""
    layers_run: int = 0


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    cushare_pack: Pack | None = None,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    """Takes arrays of [1, heads, rows, width]. A token sees those that are less than `sliding_window` away."""
    if cushare_pack is None:
        raise CannotPackError("its layers do not pass the requests' offsets on")
    if attention_mask is not None or any(
        others.get(name) is not None for name in ("softcap", "s_aux", "position_bias")
    ):
        raise CannotPackError("its attention changes the scores in a way that the packed kernels cannot")
    cushare_pack.layers_run += 1

    causal = bool(getattr(module, "is_causal", True)) if is_causal is None else is_causal
    if sliding_window is not None and sliding_window >= cushare_pack.longest:
        sliding_window = None
    query, key, value = (heads[0].transpose(0, 1) for heads in (query, key, value))
    kernel = _flash_attention if _suits_flash_attention(query) else _efficient_attention
    return kernel(query, key, value, cushare_pack, scaling, causal, sliding_window)[None], None


transformers.AttentionInterface.register(IMPLEMENTATION, attend)


@functools.cache
def _has_flash_attention(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def _suits_flash_attention(query: torch.Tensor) -> bool:
    width = query.shape[-1]
    is_half = query.dtype in (torch.float16, torch.bfloat16)
    return is_half and width % 8 == 0 and width <= 256 and _has_flash_attention(query.device)


def _flash_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    pack: Pack,
    scale: float | None,
    causal: bool,
    window: int | None,
) -> torch.Tensor:
    left = None if window is None else window - 1
    right = 0 if causal and window is not None else left
    return torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        cum_seq_q=pack.offsets,
        cum_seq_k=pack.offsets,
        max_q=pack.longest,
        max_k=pack.longest,
        dropout_p=0.0,
        is_causal=causal,
        return_debug_mask=False,
        scale=scale,
        window_size_left=left,
        window_size_right=right,
    )[0]


def _efficient_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    pack: Pack,
    scale: float | None,
    causal: bool,
    window: int | None,
) -> torch.Tensor:
    groups = query.shape[1] // key.shape[1]
    if groups > 1:
        key = key.repeat_interleave(groups, dim=1)
        value = value.repeat_interleave(groups, dim=1)
    kernel = _efficient_kernel if query.is_cuda else _cpu_kernel
    if causal or window is None:
        return kernel(query, key, value, pack, pack, scale, causal, window)

    # This kernel's window only looks back. So each request's queries move `reach` rows later, and a query that looks
    # back twice that far then sees `reach` keys on either side of its own.
    reach = window - 1
    rows = torch.arange(query.shape[0], dtype=torch.int32, device=query.device)
    slots = torch.arange(pack.offsets.shape[0], dtype=torch.int32, device=query.device)
    moved_rows = rows + reach * torch.searchsorted(pack.offsets, rows, right=True)
    moved_pack = Pack(pack.offsets + reach * slots, pack.longest + reach)
    moved_query = query.new_zeros(rows.shape[0] + reach * slots.shape[0], *query.shape[1:])
    moved_query.index_copy_(0, moved_rows, query)
    return kernel(moved_query, key, value, moved_pack, pack, scale, True, 2 * reach + 1).index_select(0, moved_rows)


def _efficient_kernel(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    queries: Pack,
    keys: Pack,
    scale: float | None,
    causal: bool,
    window: int | None,
) -> torch.Tensor:
    return torch.ops.aten._efficient_attention_forward(
        query[None],
        key[None],
        value[None],
        bias=None,
        cu_seqlens_q=queries.offsets,
        cu_seqlens_k=keys.offsets,
        max_seqlen_q=queries.longest,
        max_seqlen_k=keys.longest,
        dropout_p=0.0,
        custom_mask_type=1 if causal else 0,
        scale=scale,
        window_size=window,
    )[0][0]


def _cpu_kernel(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    queries: Pack,
    keys: Pack,
    scale: float | None,
    causal: bool,
    window: int | None,
) -> torch.Tensor:
    """Does what `_efficient_kernel` does. Undefined rows hold NaN, so that any use of one shows without a GPU."""
    result = torch.full_like(query, torch.nan)
    query_offsets = queries.offsets.tolist()
    key_offsets = keys.offsets.tolist()
    for slot in range(len(key_offsets) - 1):
        if key_offsets[slot] == key_offsets[slot + 1]:
            continue
        query_rows = slice(query_offsets[slot], query_offsets[slot + 1])
        key_rows = slice(key_offsets[slot], key_offsets[slot + 1])
        own = [rows.transpose(0, 1)[None] for rows in (query[query_rows], key[key_rows], value[key_rows])]
        visible = None
        if causal:
            visible = torch.ones(own[0].shape[2], own[1].shape[2], dtype=torch.bool).tril()
            if window is not None:
                visible = visible.triu(1 - window)
        mixed = torch.nn.functional.scaled_dot_product_attention(own[0], own[1], own[2], visible, scale=scale)
        result[query_rows] = mixed[0].transpose(0, 1)
    return result
