"""Packed sequences in a transformers model: those that `position_ids` show, and those that offsets give."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from fullwarp._transformers_layout import Layout, is_captured, offsets_of_sequences
from fullwarp._transformers_padding import with_history, with_positions_read

_REGISTERED_NAMES: set[str] = set()


def fits_tokens(positions: Any, batch: int, tokens: int) -> bool:
    """Other shapes are coordinates, such as an image's rows and columns."""
    return isinstance(positions, Tensor) and positions.shape in ((1, tokens), (batch, tokens)) and tokens > 1


def _restarts(positions: Tensor, batch: int) -> Tensor:
    """As for "flash_attention_2", a sequence starts at each lowest position, and a skip starts none."""
    lowest, highest = positions.aminmax(dim=1, keepdim=True)
    # Positions that are equal throughout the batch only switch the embedding off.
    restarts = (positions == lowest) & (highest > lowest).any()
    restarts[:, 0] = False
    return restarts.expand(batch, -1)


def offsets_from_positions(positions: Tensor, batch: int) -> Tensor | None:
    offsets = offsets_of_sequences(_restarts(positions, batch).cumsum(1))
    return offsets if offsets is not None and len(offsets) - 1 > batch else None


def _padded_sequence_ids(positions: Tensor, is_token: Tensor) -> Tensor | None:
    """Each run of padding becomes a sequence of its own, whatever its positions are."""
    is_token = is_token.to(positions.device)
    limit = positions.abs().max()
    lowest = positions.where(is_token, limit).amin(1, keepdim=True)
    highest = positions.where(is_token, -limit).amax(1, keepdim=True)
    is_later = is_token & (is_token.cumsum(1) > 1)
    restarts = is_later & (positions == lowest) & (highest > lowest).any()
    edges = is_token.diff(prepend=is_token[:, :1])
    # Padding inside a sequence is a gap, which the mask function refuses.
    is_packed = restarts.any() & ~(edges & is_later & ~restarts).any()
    if not is_captured(positions):
        return (restarts | edges).cumsum(1) if is_packed else None
    torch._assert_async(~is_packed, "fullwarp: in a CUDA graph, packed position_ids need attention_mask=None")
    return None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def shows_packing(positions: Tensor, padding: Any) -> bool:
    has_padding = isinstance(padding, Tensor) and padding.ndim == 2 and padding.shape[1] == positions.shape[1]
    is_token = padding.bool() if has_padding else torch.ones_like(positions, dtype=torch.bool)
    return _padded_sequence_ids(positions, is_token) is not None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def packed_positions_of_coordinates(coordinates: Tensor) -> Tensor | None:
    """Only a sequence's first token is lowest on every axis. None spares each layer a search."""
    positions = coordinates.amax(0)
    return positions if is_captured(positions) or _restarts(positions, len(positions)).any() else None


def offsets_beside_padding(ends: Tensor, starts: Tensor, positions: Tensor) -> Tensor | None:
    tokens = torch.arange(positions.shape[1], device=starts.device)
    ids = _padded_sequence_ids(positions, (starts[:, None] <= tokens) & (tokens < ends[:, None]))
    return None if ids is None else offsets_of_sequences(ids)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _padding_and_ids(
    positions: Tensor, padding: Tensor | None, batch: int
) -> tuple[Tensor | None, Tensor | None]:
    """The mask to pass on, and each token's sequence in its row, unless each row is one sequence."""
    if padding is None:
        restarts = _restarts(positions, batch)
        return None, restarts.cumsum(1) if is_captured(positions) or restarts.any() else None
    if padding.ndim != 2 or len(padding) != batch:
        return padding, None
    # transformers cuts a longer mask short, and takes the keys beyond a shorter one for padding.
    is_token = torch.nn.functional.pad(padding.bool(), (0, positions.shape[1] - padding.shape[1]))
    ids = _padded_sequence_ids(positions, is_token)
    if ids is None:
        return with_positions_read(padding, is_packed=False), None
    return None if is_token.all() else with_positions_read(is_token, is_packed=True), ids


def find_packing_despite_a_cache(name: str) -> None:
    """From now on, masks for this implementation keep packed sequences apart, as "flash_attention_2" does.

    transformers looks for them only without a cache and an attention mask, and a mask function gets no
    positions. An attention function does, but reading them there would split a compiled graph in each layer.
    Nor does a mask function get the cache, so a padding mask is given the cache's history here.
    """
    from transformers import masking_utils

    prepare: Callable[..., Any] = masking_utils._preprocess_mask_arguments

    @wraps(prepare)
    def prepare_with_packing(*arguments: Any, **keywords: Any) -> Any:
        prepared = prepare(*arguments, **keywords)
        names = ("config", "inputs_embeds", "attention_mask", "cache", "position_ids", "layer_idx", "encoder")
        given = dict(zip(names, arguments, strict=False)) | keywords
        if given["config"]._attn_implementation != name:
            return prepared
        is_finished, padding, ids, queries, keys, past, first_key = prepared
        cache = given.get("cache", given.get("past_key_values"))
        is_across = given.get("encoder", given.get("encoder_hidden_states")) is not None
        if not (is_finished or is_across) and padding is not None and cache is not None:
            prepared = (False, with_history(padding, cache), *prepared[2:])
        if is_finished or ids is not None or isinstance(past, Tensor) or past != 0:
            return prepared
        # Without a cache, the count of keys is only the mask's length.
        if cache is not None and queries != keys:
            return prepared
        batch = given["inputs_embeds"].shape[0]
        positions: Any = given.get("position_ids")
        if is_across or not fits_tokens(positions, batch, queries):
            return prepared
        if padding is None and cache is None:
            # transformers has looked, and found none.
            return prepared
        padding, ids = _padding_and_ids(positions, prepared[1], batch)
        return False, padding, ids, queries, keys if ids is None else queries, past, first_key

    if name not in _REGISTERED_NAMES:
        _REGISTERED_NAMES.add(name)
        masking_utils._preprocess_mask_arguments = prepare_with_packing


def _marked(offsets: Any, tokens: int, device: torch.device) -> Tensor:
    """For each token, whether a sequence starts there. Unlike offsets, this shows no empty sequences."""
    indexes = torch.as_tensor(offsets).to(device, non_blocking=True).long().clamp(0, tokens)
    return torch.zeros(tokens + 1, dtype=torch.bool, device=device).index_fill(0, indexes, True)[:tokens]


def checked_offsets(
    layout: Layout, positions: Tensor | None, query: Tensor, key: Tensor, query_offsets: Any, key_offsets: Any
) -> tuple[Any, Any]:
    """`cu_seq_lens_q` and `cu_seq_lens_k`, checked without a wait against the mask and any `positions`."""
    if query_offsets is None:
        raise NotImplementedError("fullwarp takes `cu_seq_lens_k` only with a `cu_seq_lens_q` of its length")
    if layout.has_padding or layout.keys not in (None, key.shape[2]):
        raise NotImplementedError(
            "fullwarp takes `cu_seq_lens_q` or a mask with padding, but not both. Leave attention_mask out"
        )
    key_offsets = query_offsets if key_offsets is None else key_offsets
    batch, tokens = query.shape[0], query.shape[0] * query.shape[2]
    # Models hand the offsets to every attention layer, even one that is for other tokens, such as an image's.
    for offsets, count in ((query_offsets, tokens), (key_offsets, batch * key.shape[2])):
        torch._assert_async(
            torch.as_tensor(len(offsets) > 0 and (offsets[0] == 0) & (offsets[-1] == count)),
            "fullwarp: cu_seq_lens_q and cu_seq_lens_k must start at 0, and end at the count of tokens in "
            "the whole batch",
        )
    if layout.offsets is not None:
        starts = _marked(layout.offsets, tokens, query.device)
    elif positions is not None:
        is_first = torch.arange(query.shape[2], device=positions.device) == 0
        starts = (_restarts(positions, batch) | is_first).flatten()
    else:
        return query_offsets, key_offsets
    for offsets in (query_offsets,) if key_offsets is query_offsets else (query_offsets, key_offsets):
        torch._assert_async(
            (starts.sum() == batch) | (starts == _marked(offsets, tokens, starts.device)).all(),
            "fullwarp: cu_seq_lens_q or cu_seq_lens_k packs other sequences than position_ids or "
            "attention_mask does. Make them agree, or pass only one",
        )
    return query_offsets, key_offsets
