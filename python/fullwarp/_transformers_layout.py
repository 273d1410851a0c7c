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
#: The mildest additive mask in common use. A score that is lowered by this much has a weight of exactly 0.
_HIDING_BIAS = -10_000.0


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
    #: Beside offsets: for each row of the batch, the queries that see no key.
    padded_queries: Tensor | None = None

    @property
    def has_padding(self) -> bool:
        return self.key_starts is not None or self.key_lengths is not None or self.padded_queries is not None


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
    is_whole = torch.stack(are_whole).all()
    layout = _fit(first, end, is_whole, keys)
    if layout is None and queries == keys and is_whole:
        layout = _fit_blocks(first, end)
    if layout is not None:
        return layout
    if not is_whole:
        raise NotImplementedError(
            "fullwarp needs each query to see one run of keys, but this mask has gaps. To generate, pad on "
            "the left; or use attn_implementation='sdpa'"
        )
    raise NotImplementedError(
        "fullwarp takes a mask that is one window or causal limit, with either padding at the ends or square "
        "blocks on the diagonal. This one has another pattern, such as chunks after a cache, image tokens "
        "that see each other, or padding that sees a packed sequence. Use attn_implementation='sdpa'"
    )


def _as_boolean(mask: Tensor) -> Tensor:
    if mask.dtype == torch.bool:
        return mask
    if not mask.is_floating_point():
        raise NotImplementedError(f"fullwarp takes a boolean or an additive mask, not one of {mask.dtype}")
    visible = mask == 0
    hidden = mask <= torch.tensor(_HIDING_BIAS, dtype=mask.dtype, device="cpu")
    if mask.requires_grad or not bool((visible | hidden).all()):
        raise NotImplementedError(
            "fullwarp cannot add a bias to the scores. To hide keys, pass a boolean mask, or one of 0 and "
            "-inf that needs no gradient. For a real bias, use attn_implementation='sdpa'"
        )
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
    facts = [
        matches(key_starts, key_lengths),
        matches(key_starts, key_lengths - queries + rows + 1),
        matches(band_first, band_end),
        (key_lengths - key_starts < keys).any(),
        key_lengths.amin(),
        lowest,
        highest,
    ]
    is_unmasked, is_causal, is_band, is_padded, earliest_end, low, high = torch.stack(facts).tolist()

    padded = Layout(key_starts=key_starts[:, 0], key_lengths=key_lengths[:, 0]) if is_padded else Layout()
    if is_unmasked or is_causal:
        return padded._replace(causal=None if is_unmasked else "bottom-right")
    # A window lies around the last key, so the keys that no row reaches are cut off.
    used = min(keys, queries + high)
    diagonal = used - queries
    if not is_band or low > diagonal:
        return None
    if earliest_end == used:
        padded = padded._replace(key_lengths=None)
    left = diagonal - low if low > 1 - queries else None
    return padded._replace(window=(left, high - diagonal), keys=used)


def _fit_blocks(first: Tensor, end: Tensor) -> Layout | None:
    """The same for packed sequences, which are square blocks on the diagonal with one window among them."""
    tokens = first.shape[1]
    rows = torch.arange(tokens, device=first.device)
    is_padding = end <= first
    first, end = first.where(~is_padding, rows), end.where(~is_padding, rows + 1)

    def least_from_here_on(values: Tensor) -> Tensor:
        return values.flip(1).cummin(1).values.flip(1)

    # A block starts where no query sees across the boundary. A run of padding is one block.
    is_seen_from_before = (end.cummax(1).values > rows + 1).roll(1, 1)
    continues_padding = is_padding & is_padding.roll(1, 1) & (rows > 0)
    starts_block = (least_from_here_on(first) >= rows) & ~is_seen_from_before & ~continues_padding
    block_first = rows.where(starts_block, 0).cummax(1).values
    block_end = least_from_here_on((rows + 1).where(starts_block.roll(-1, 1), tokens))

    left, right = (rows - first).amax().clamp(min=0), (end - 1 - rows).amax().clamp(min=0)
    is_right = (first == block_first.maximum(rows - left)) & (end == block_end.minimum(rows + right + 1))
    facts = [(is_right | is_padding).all(), is_padding.any(), left, right, starts_block.sum()]
    fits, has_padding, keys_before, keys_after, count = torch.stack(facts).tolist()
    if not fits:
        return None
    return Layout(
        window=(keys_before, keys_after),
        offsets=_packed_offsets(starts_block, count),
        padded_queries=is_padding if has_padding else None,
    )
