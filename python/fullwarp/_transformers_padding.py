"""Where each sequence's keys lie in a padded batch, found without a wait while a model generates."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from fullwarp._transformers_layout import Layout, is_captured, true_ranges


@dataclass
class _History:
    """What was last read from the attention mask beside a cache."""

    #: Then a token added to each row leaves no gap.
    is_padded_only_on_the_left: bool = False


_HISTORIES: WeakKeyDictionary[Any, _History] = WeakKeyDictionary()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def with_history(padding: Tensor, cache: Any) -> Tensor:
    """A mask function gets no cache, so an alias of the mask carries the cache's history there."""
    if type(cache).__hash__ is None:
        return padding
    alias = padding.detach()
    alias.fullwarp_history = _HISTORIES.setdefault(cache, _History())  # type: ignore[attr-defined]
    return alias


def with_positions_read(padding: Tensor, is_packed: bool) -> Tensor:
    """A tensor that carries the padding to a mask function, and shows that packing has been looked for."""
    # transformers would shift a packed row's chunks by its left padding, though positions already place them.
    carrier = torch.ones_like(padding) if is_packed else padding.detach()
    carrier.fullwarp_padding = padding  # type: ignore[attr-defined]
    return carrier


def carried_padding(attention_mask: Tensor | None) -> Tensor | None:
    return getattr(attention_mask, "fullwarp_padding", None)


def key_ranges(given: Tensor, batch: int, queries: int, keys: int, first_key: int) -> Layout | None:
    """The layout of the keys from `first_key` on. None if the mask has gaps, or is not one for each key."""
    if given.ndim != 2 or given.shape[0] != batch or given.dtype != torch.bool:
        return None
    # A static cache has keys beyond the mask's end, and they are padding.
    padding = given if first_key == 0 and given.shape[1] <= keys else given[:, first_key : first_key + keys]
    if padding.shape[1] == 0:
        return None
    first, end, is_whole = true_ranges(padding)
    padded = Layout(key_starts=first, key_lengths=end)
    history = getattr(given, "fullwarp_history", None) or _History()
    adds_a_token = queries == 1 and given.shape[1] > 1
    if (adds_a_token and history.is_padded_only_on_the_left) or is_captured(padding):
        torch._assert_async(is_whole, "fullwarp: the attention mask has gaps")
        return padded
    has_no_gaps, is_full, is_open = torch.stack([is_whole, padding.all(), given[:, -1].all()]).tolist()
    history.is_padded_only_on_the_left = has_no_gaps and is_open
    if not has_no_gaps:
        return None
    return Layout() if is_full and padding.shape[1] == keys else padded
