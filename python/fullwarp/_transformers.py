"""An attention function for Hugging Face transformers."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from fullwarp._attention import attention
from fullwarp._transformers_arguments import check_arguments
from fullwarp._transformers_models import check_config

#: These drop queries in their last layers, and allow for a missing causal mask only under the name "sdpa".
_NEEDS_CAUSAL_MASK = ("gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text")
#: For each mask that still lives: its version and the sizes that it was read for, and its key ranges.
_KNOWN_MASKS = WeakTensorKeyDictionary()


class _KeyRange(NamedTuple):
    """What one sequence's mask leaves: a range of keys, which grows by one a row over the first rows."""

    first_key: int
    end_key: int
    growing_rows: int


def _find_key_ranges(mask: Tensor) -> list[_KeyRange]:
    if mask.dtype != torch.bool:
        if not mask.is_floating_point():
            raise NotImplementedError(
                f"fullwarp takes a boolean or an additive mask, not one of {mask.dtype}"
            )
        visible = mask == 0
        if not bool((visible | (mask <= torch.finfo(mask.dtype).min)).all()):
            raise NotImplementedError(
                "fullwarp cannot add a bias to the scores. Use attn_implementation='sdpa'"
            )
        mask = visible
    counts = mask.sum(-1)
    first = mask[:, -1].to(torch.uint8).argmax(-1)
    end = first + counts[:, -1]
    growing = (counts < counts[:, -1:]).sum(-1)

    rows = torch.arange(mask.shape[1], device=mask.device)
    keys = torch.arange(mask.shape[2], device=mask.device)
    row_ends = end[:, None] - (growing[:, None] - rows).clamp(min=0)
    if not torch.equal(mask, (keys >= first[:, None, None]) & (keys < row_ends[:, :, None])):
        raise NotImplementedError(
            "fullwarp takes causal masks and padding at either end, but this mask has gaps, packed sequences "
            "or a sliding window. To generate, pad on the left; or use attn_implementation='sdpa'"
        )
    return [_KeyRange(*row) for row in torch.stack([first, end, growing], dim=1).tolist()]


def _key_ranges_of(mask: Tensor, batch: int, queries: int, keys: int) -> list[_KeyRange]:
    """Reading a mask waits for the device, so it is done once for all the layers that share it."""
    if mask.ndim != 4 or mask.shape[1] != 1:
        raise NotImplementedError(
            f"fullwarp takes one mask for all heads, not one shaped {tuple(mask.shape)}"
        )
    # An inference tensor has no version, so a change made to it in place could not be seen.
    state = None if mask.is_inference() else (mask._version, batch, queries, keys)
    known = _KNOWN_MASKS.get(mask)
    if state is None or known is None or known[0] != state:
        known = _KNOWN_MASKS[mask] = (
            state,
            _find_key_ranges(mask[:, 0, :, :keys].expand(batch, queries, keys)),
        )
    return list(known[1])


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _attend_masked(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    ranges = _key_ranges_of(mask, query.shape[0], query.shape[2], key.shape[2])
    if len(set(ranges)) == 1:
        return _attend_key_range(query, key, value, ranges[0], scale)
    sequences = zip(query.split(1), key.split(1), value.split(1), ranges, strict=True)
    return torch.cat([_attend_key_range(q, k, v, seen, scale) for q, k, v, seen in sequences])


def _attend_key_range(
    query: Tensor, key: Tensor, value: Tensor, seen: _KeyRange, scale: float | None
) -> Tensor:
    key, value = (tensor[:, :, seen.first_key : seen.end_key] for tensor in (key, value))
    if seen.growing_rows == 0:
        return attention(query, key, value, scale=scale, enable_gqa=True)
    # The first row that sees the whole range still lies on the diagonal.
    split = seen.growing_rows + 1
    out = attention(query[:, :, :split], key, value, scale=scale, enable_gqa=True, causal="bottom-right")
    if split == query.shape[2]:
        return out
    return torch.cat([out, attention(query[:, :, split:], key, value, scale=scale, enable_gqa=True)], dim=2)


def make_mask(*args: Any, **kwargs: Any) -> Any:
    from transformers.masking_utils import sdpa_mask

    config = kwargs.get("config")
    check_config(type(config))
    if getattr(config, "model_type", None) in _NEEDS_CAUSAL_MASK:
        kwargs["allow_is_causal_skip"] = False
    return sdpa_mask(*args, **kwargs)


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    check_config(type(getattr(module, "config", None)))
    check_arguments(kwargs, key.shape[2], attention_mask is not None)
    if dropout != 0:
        raise NotImplementedError("fullwarp's attention has no dropout. Call model.eval() first")

    if attention_mask is not None:
        out = _attend_masked(query, key, value, attention_mask, scaling)
    else:
        # transformers leaves the mask out only where a top-left one, or none for one query, is right.
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        out = attention(
            query, key, value, is_causal=causal and query.shape[2] > 1, scale=scaling, enable_gqa=True
        )
    return out.transpose(1, 2).contiguous(), None
