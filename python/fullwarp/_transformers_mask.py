"""The mask function for transformers. It describes a mask by a `Layout`, in place of storing its elements."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fullwarp._transformers_layout import Layout, offsets_of_sequences, read_layout
from fullwarp._transformers_models import check_config, needs_causal_mask
from fullwarp._transformers_padding import carried_padding, key_ranges

#: The functions in `masking_utils` whose meaning we know, and what the function that each returns captures.
_KNOWN_RULES = {
    "causal_mask_function": (),
    "bidirectional_mask_function": (),
    "and_masks": ("mask_functions",),
    "sliding_window_overlay": ("sliding_window",),
    "sliding_window_bidirectional_overlay": ("sliding_window",),
    "packed_sequence_mask_function": ("packed_sequence_mask",),
    "remap_positions_for_packed_sequence": ("mask_function", "position_ids"),
}


@dataclass
class _MaskContents:
    #: The batch, the queries and the keys.
    sizes: tuple[int, int, int]
    #: None once the elements exist, since they may then be changed.
    layout: Layout | None
    build: Callable[[], Tensor]
    #: Then no layer needs to look for packing in `position_ids`.
    follows_positions: bool
    elements: Tensor | None = None


class LazyMask(Tensor):
    """The mask that "sdpa" gets. Its elements are computed only if a model's own code uses them."""

    contents: _MaskContents
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def of(contents: _MaskContents, device: torch.device) -> "LazyMask":
        batch, queries, keys = contents.sizes
        mask = Tensor._make_wrapper_subclass(
            LazyMask, (batch, 1, queries, keys), dtype=torch.bool, device=device
        )
        mask.contents = contents
        return mask

    def _elements(self) -> Tensor:
        if self.contents.elements is None:
            self.contents.layout = None
            self.contents.elements = self.contents.build().contiguous()
        return self.contents.elements

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        # Reentrant checkpointing detaches a layer's arguments.
        if func is torch.ops.aten.detach.default:
            return cls.of(args[0].contents, args[0].device)
        args, kwargs = tree_map_only(cls, cls._elements, (args, kwargs or {}))
        return func(*args, **kwargs)


class _Rules(NamedTuple):
    """How many keys a query sees on each side, and which sequence each token belongs to."""

    left: int | None
    right: int | None
    sequence_ids: Tensor | None


class _Sizes(NamedTuple):
    batch: int
    queries: int
    keys: int
    #: The key at the first query's position. A static cache keeps it on the device.
    diagonal: int | Tensor
    device: torch.device


@cache
def _rule_names() -> dict[CodeType, str]:
    from transformers import masking_utils

    names = {}
    for name, captured in _KNOWN_RULES.items():
        if hasattr(masking_utils, name):
            outer = getattr(masking_utils, name).__code__
            for code in outer.co_consts if captured else (outer,):
                if isinstance(code, CodeType) and code.co_freevars == captured:
                    names[code] = name
    return names


def _find_rules(mask_function: Any) -> _Rules | None:
    """transformers composes a mask from closures. None if there is one among them that we do not know."""
    lefts, rights, ids = [], [], []
    functions = [mask_function]
    for function in functions:
        name = _rule_names().get(getattr(function, "__code__", None))  # type: ignore[arg-type]
        if name is None:
            return None
        captured: Any = function.__closure__[0].cell_contents if function.__closure__ else None
        match name:
            case "and_masks":
                functions += captured
            case "remap_positions_for_packed_sequence":
                # Within a sequence, it changes no distance between a query and a key.
                functions.append(captured)
            case "causal_mask_function":
                rights.append(0)
            case "sliding_window_overlay":
                lefts.append(captured - 1)
            case "sliding_window_bidirectional_overlay":
                lefts.append(captured)
                rights.append(captured)
            case "packed_sequence_mask_function":
                ids.append(captured)
    if len(ids) > 1 or not all(isinstance(left, int) and left >= 0 for left in lefts):
        return None
    return _Rules(min(lefts, default=None), min(rights, default=None), ids[0] if ids else None)


def _packed_layout(rules: _Rules, ids: Tensor, padding: Tensor | None, sizes: _Sizes) -> Layout | None:
    if isinstance(sizes.diagonal, Tensor) or sizes.diagonal != 0:
        return None
    if not ids.shape == (sizes.batch, sizes.queries) == (sizes.batch, sizes.keys):
        return None
    offsets = offsets_of_sequences(ids)
    if offsets is None:
        return None
    layout = Layout(window=(rules.left, rules.right))
    if len(offsets) - 1 == sizes.batch:
        return layout
    return layout._replace(offsets=offsets, padded_queries=None if padding is None else ~padding)


def _padded_layout(rules: _Rules, layout: Layout, sizes: _Sizes) -> Layout | None:
    left, right, _ = rules
    if left is None and right is None:
        return layout
    diagonal, spare_keys = sizes.diagonal, sizes.keys - sizes.queries
    if not isinstance(diagonal, Tensor):
        if left is not None and left >= diagonal + sizes.queries - 1:
            left = None
        # Without a causal alignment, a window over a padded cache would cost as much as a square.
        is_padded_cache = right == 0 and spare_keys > 0 and layout.has_padding
        if diagonal == spare_keys and not is_padded_cache:
            return layout._replace(window=(left, right))
        if diagonal == 0 and right == 0:
            return layout._replace(causal="top-left", window=(left, None))
        if not 0 < diagonal <= spare_keys:
            return None
    return _cache_layout(layout, left, sizes) if right == 0 else None


def _cache_layout(padded: Layout, left: int | None, sizes: _Sizes) -> Layout:
    """The keys end with the last query's, wherever that lies in the cache."""
    ends = torch.full((sizes.batch,), sizes.queries, dtype=torch.int32, device=sizes.device)
    ends += sizes.diagonal
    if padded.key_starts is None or padded.key_lengths is None:
        return Layout("bottom-right", (left, None), key_lengths=ends)
    key_lengths = ends.minimum(padded.key_lengths)
    # Where padding ends the keys sooner, the queries beyond them are padding too.
    query_lengths = (key_lengths - ends + sizes.queries).clamp(min=0) if sizes.queries > 1 else None
    key_starts = padded.key_starts.minimum(key_lengths)
    return Layout("bottom-right", (left, None), query_lengths, key_starts, key_lengths)


def _layout_from_rules(arguments: dict[str, Any], sizes: _Sizes, follows_positions: bool) -> Layout | None:
    rules = _find_rules(arguments["mask_function"])
    padding, first_key = arguments["attention_mask"], arguments["kv_offset"]
    if rules is None or 0 in sizes[:3]:
        return None
    if rules.sequence_ids is not None:
        # Our own ids make each run of padding a sequence.
        is_alone = (padding is None or follows_positions) and first_key == 0
        return _packed_layout(rules, rules.sequence_ids, padding, sizes) if is_alone else None
    layout = Layout() if padding is None else key_ranges(padding, *sizes[:3], first_key)
    return None if layout is None else _padded_layout(rules, layout, sizes)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _lazy_mask(arguments: dict[str, Any], may_skip: bool) -> Tensor | None:
    from transformers.masking_utils import sdpa_mask

    batch, queries, keys = arguments["batch_size"], arguments["q_length"], arguments["kv_length"]
    if isinstance(arguments["q_offset"], Tensor):
        # The cache adds to its own in place.
        arguments["q_offset"] = arguments["q_offset"].clone()
    sizes = _Sizes(batch, queries, keys, arguments["q_offset"] - arguments["kv_offset"], arguments["device"])
    arguments |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    padding = carried_padding(arguments["attention_mask"])
    follows_positions = padding is not None
    if follows_positions:
        arguments["attention_mask"] = padding

    layout = _layout_from_rules(arguments, sizes, follows_positions)
    if layout is not None:
        if may_skip and not layout.has_padding:
            return None
        # The known rules need no vmap, which cannot run inside `__torch_dispatch__`.
        build = partial(sdpa_mask, **arguments | {"use_vmap": False})
        return LazyMask.of(_MaskContents(sizes[:3], layout, build, follows_positions), sizes.device)
    mask: Tensor = sdpa_mask(**arguments)
    try:
        layout = read_layout(mask, batch, queries, keys)
    except NotImplementedError:
        # The model may never use this mask. If it does, the attention function refuses it.
        return mask
    return LazyMask.of(_MaskContents(sizes[:3], layout, lambda: mask, follows_positions), sizes.device)


def make_mask(
    allow_is_causal_skip: bool = True, allow_is_bidirectional_skip: bool = False, **given: Any
) -> Any:
    """Takes the keywords of transformers' `sdpa_mask`. Like that, it gives None where a flag says enough."""
    from transformers.masking_utils import bidirectional_mask_function, causal_mask_function

    config = given.get("config")
    check_config(type(config))
    arguments = {
        "q_offset": 0,
        "kv_offset": 0,
        "mask_function": causal_mask_function,
        "attention_mask": None,
        "device": "cpu",
        **given,
    }
    function, queries, keys = arguments["mask_function"], arguments["q_length"], arguments["kv_length"]
    may_skip = allow_is_bidirectional_skip and function is bidirectional_mask_function
    if allow_is_causal_skip and function is causal_mask_function:
        may_skip = (
            not needs_causal_mask(type(config))
            and not isinstance(arguments["q_offset"], Tensor)
            and arguments["q_offset"] - arguments["kv_offset"] == keys - queries
            and (queries == 1 or queries == keys)
        )
    if may_skip and arguments["attention_mask"] is None:
        return None
    return _lazy_mask(arguments, may_skip)
