"""A mask in the terms that our kernels take, and how to find those terms from a mask's elements."""

from typing import NamedTuple

import torch
from torch import Tensor

from fullwarp._attention import Alignment, Window

#: Bounds the temporaries, which take several bytes for each element of a mask.
_ELEMENTS_AT_ONCE = 1 << 26
#: A CUDA graph has room for a fixed count of packed sequences, and each costs scratch in the backward pass.
_TOKENS_PER_CAPTURED_SEQUENCE = 32
_FEWEST_CAPTURED_SEQUENCES = 256


class Layout(NamedTuple):
    """Arguments for `attention`; or, if there are offsets, for `attention_varlen` on the flattened batch."""

    causal: Alignment | None = None
    window: Window | None = None
    query_lengths: Tensor | None = None
    key_starts: Tensor | None = None
    key_lengths: Tensor | None = None
    offsets: Tensor | None = None
    #: Only this many of the keys are passed on.
    keys: int | None = None


def true_ranges(mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where each row's run of True starts and ends, and whether no row has a second run."""
    first = mask.view(torch.uint8).argmax(-1).int()
    end = first + mask.sum(-1, dtype=torch.int32)
    columns = torch.arange(mask.shape[-1], dtype=torch.int32, device=mask.device)
    return first, end, ~(mask & (columns >= end[..., None])).any()


def is_captured(tensor: Tensor) -> bool:
    """Whether work on it goes into a CUDA graph, which cannot wait for a value."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def offsets_of_sequences(ids: Tensor) -> Tensor | None:
    """The offsets in the flattened batch, given each token's sequence. None if sequences are interleaved."""
    ids = ids.long()
    steps = ids.diff(prepend=ids[:, :1] - 1)
    starts_sequence = steps > 0
    is_in_order, count = (steps >= 0).all(), starts_sequence.sum()
    if not is_captured(ids):
        found = int(count.where(is_in_order, -1))
        return None if found < 0 else _packed_offsets(starts_sequence, found)
    room = max(len(ids), _FEWEST_CAPTURED_SEQUENCES, ids.numel() // _TOKENS_PER_CAPTURED_SEQUENCE)
    torch._assert_async(
        is_in_order & (count <= room),
        f"fullwarp: this CUDA graph takes up to {room} packed sequences, one after another",
    )
    return _packed_offsets(starts_sequence, min(room, ids.numel()))


def _packed_offsets(starts_sequence: Tensor, count: int) -> Tensor:
    """The offsets of `count` sequences in the flattened batch. Any beyond the last real one are empty."""
    numbers = starts_sequence.flatten().cumsum(0)
    return torch.searchsorted(numbers, torch.arange(1, count + 2, device=numbers.device), out_int32=True)


def read_layout(mask: Tensor, batch: int, queries: int, keys: int) -> Layout:
    """Looks at every element, and waits for the device."""
    if mask.ndim != 4 or mask.shape[1] != 1:
        raise NotImplementedError(
            f"fullwarp takes one mask for all heads, not one shaped {tuple(mask.shape)}"
        )
    if is_captured(mask):
        raise NotImplementedError(
            "fullwarp must read this mask's elements, which a CUDA graph cannot do. Pass an attention_mask "
            "with two axes, or position_ids"
        )
    if 0 in (batch, queries, keys):
        return Layout()
    rows = _as_boolean(mask)[:, 0, :, :keys].expand(-1, -1, keys)
    parts = rows.split(max(1, _ELEMENTS_AT_ONCE // (len(rows) * keys)), dim=1)
    firsts, ends, are_whole = zip(*map(true_ranges, parts), strict=True)
    first, end = (torch.cat(side, dim=1).expand(batch, queries) for side in (firsts, ends))
    layout = _fit(first, end, torch.stack(are_whole).all(), keys)
    if layout is None:
        raise NotImplementedError(
            "fullwarp takes causal masks, sliding windows, packed sequences and padding at either end, but "
            "this mask has gaps or another pattern, such as chunks or image tokens that see each other. To "
            "generate, pad on the left; or use attn_implementation='sdpa'"
        )
    return layout


def _as_boolean(mask: Tensor) -> Tensor:
    if mask.dtype == torch.bool:
        return mask
    if not mask.is_floating_point():
        raise NotImplementedError(f"fullwarp takes a boolean or an additive mask, not one of {mask.dtype}")
    visible = mask == 0
    if mask.requires_grad or not bool((visible | (mask <= torch.finfo(mask.dtype).min)).all()):
        raise NotImplementedError("fullwarp cannot add a bias to the scores. Use attn_implementation='sdpa'")
    return visible


def _fit(first: Tensor, end: Tensor, is_whole: Tensor, keys: int) -> Layout | None:
    """The layout under which each row sees exactly the keys from its `first` up to its `end`."""
    queries = first.shape[1]
    rows = torch.arange(queries, device=first.device)
    sees_any = end > first
    key_lengths = end.where(sees_any, 0).amax(1, keepdim=True)
    key_starts = first.where(sees_any, key_lengths).amin(1, keepdim=True)

    def matches(low: Tensor, high: Tensor) -> Tensor:
        low, high = low.maximum(key_starts), high.minimum(key_lengths)
        return is_whole & ((low == first) & (high == end)).where(sees_any, high <= low).all()

    # The narrowest band around the diagonal that holds every visible key.
    lowest = (first - rows).where(sees_any, keys).amin()
    highest = (end - 1 - rows).where(sees_any, -queries).amax()
    band_first, band_end = rows + lowest, rows + highest + 1
    starts_sequence = first == rows
    sequence_first = rows.where(starts_sequence, 0).cummax(1).values
    facts = [
        matches(key_starts, key_lengths),
        matches(key_starts, key_lengths - queries + rows + 1),
        matches(band_first, band_end),
        matches(sequence_first.maximum(band_first), rows + 1) & (end == rows + 1).all(),
        (key_lengths - key_starts < keys).any(),
        lowest,
        highest,
        starts_sequence.sum(),
    ]
    is_unmasked, is_causal, is_band, is_packed, is_padded, low, high, count = torch.stack(facts).tolist()

    padded = Layout(key_starts=key_starts[:, 0], key_lengths=key_lengths[:, 0]) if is_padded else Layout()
    if is_unmasked or is_causal:
        return padded._replace(causal=None if is_unmasked else "bottom-right")
    if is_band:
        # A window lies around the last key, so the keys that no row reaches are cut off.
        used = min(keys, queries + high)
        diagonal = used - queries
        if low <= diagonal:
            left = diagonal - low if low > 1 - queries else None
            return padded._replace(window=(left, high - diagonal), keys=used)
    if is_packed and queries == keys:
        return Layout(window=(-low, 0), offsets=_packed_offsets(starts_sequence, count))
    return None
