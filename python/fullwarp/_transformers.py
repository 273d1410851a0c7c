"""An attention function for Hugging Face transformers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from fullwarp._attention import attention, attention_varlen
from fullwarp._transformers_arguments import check_arguments, check_packing_by_positions
from fullwarp._transformers_batching import BATCHING_ARGUMENTS, attend_in_batch
from fullwarp._transformers_layout import Layout, is_captured, read_layout
from fullwarp._transformers_mask import LazyMask
from fullwarp._transformers_models import check_config, mask_ignores_positions
from fullwarp._transformers_packing import (
    checked_offsets,
    fits_tokens,
    offsets_beside_padding,
    offsets_from_positions,
)
from fullwarp._transformers_positions import POSITIONS_KEYWORD

#: For each living tensor that was read: the state of all the arguments, the other arguments, and the result.
_ALREADY_READ = WeakTensorKeyDictionary()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _read_once(read: Callable[..., Any], tensor: Tensor, *others: Tensor | int) -> Any:
    """Reading waits for the device, so it is done once for all the layers that share the arguments."""
    arguments = (tensor, *others)
    # An inference tensor has no version, and a graph's replay would not notice a new one.
    if any(isinstance(item, Tensor) and (item.is_inference() or is_captured(item)) for item in arguments):
        return read(*arguments)
    state = [(id(item), item._version) if isinstance(item, Tensor) else item for item in arguments]
    known = _ALREADY_READ.get(tensor)
    if known is None or known[0] != state:
        # The other tensors are kept, so that no new one gets the id of one of them.
        known = _ALREADY_READ[tensor] = (state, others, read(*arguments))
    return known[2]


def _layout_of(mask: Tensor | None, query: Tensor, key: Tensor, is_causal: bool) -> Layout:
    sizes = query.shape[0], query.shape[2], key.shape[2]
    if mask is None:
        # transformers leaves the mask out only where a top-left one, or none for one query, is right.
        return Layout("top-left" if is_causal and sizes[1] > 1 else None)
    if isinstance(mask, LazyMask) and mask.contents.layout is not None and mask.contents.sizes == sizes:
        return mask.contents.layout
    layout: Layout = _read_once(read_layout, mask, *sizes)
    return layout


def _positions_beside_mask(
    config: Any, mask: Tensor | None, layout: Layout, query: Tensor, key: Tensor, positions: Any
) -> Tensor | None:
    """`position_ids`, where they may show packing that other models put into their masks."""
    mask_decides = mask.contents.follows_positions if isinstance(mask, LazyMask) else mask is not None
    if mask_decides or layout.offsets is not None or query.shape[2] != key.shape[2]:
        return None
    if not mask_ignores_positions(type(config)) or getattr(config, "add_cross_attention", False):
        return None
    return positions if fits_tokens(positions, query.shape[0], query.shape[2]) else None


def _offsets_of(positions: Tensor, layout: Layout, batch: int) -> Any:
    if not layout.has_padding:
        return _read_once(offsets_from_positions, positions, batch)
    if layout.key_starts is None or layout.key_lengths is None:
        return None
    # The result is kept with the mask's lengths, since layers may take turns with two masks.
    return _read_once(offsets_beside_padding, layout.key_lengths, layout.key_starts, positions)


def _attend_padded(layout: Layout, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    if layout.keys is not None:
        key, value = key[:, :, : layout.keys], value[:, :, : layout.keys]
    starts, ends = layout.key_starts, layout.key_lengths
    spare_keys = key.shape[2] - query.shape[2]
    # A mask's window lies by the tensor's last key. With lengths, `attention` takes that only for a square.
    needs_square = layout.causal is None and layout.window is not None and ends is not None
    if needs_square and spare_keys > 0:
        query = torch.nn.functional.pad(query, (0, 0, spare_keys, 0))
    elif needs_square and spare_keys < 0 and starts is not None and ends is not None:
        key, value = (torch.nn.functional.pad(tensor, (0, 0, -spare_keys, 0)) for tensor in (key, value))
        starts, ends = starts - spare_keys, ends - spare_keys
    options |= {"query_lengths": layout.query_lengths, "key_starts": starts, "key_lengths": ends}
    out: Tensor = attention(query, key, value, enable_gqa=True, causal=layout.causal, **options)
    return out[:, :, spare_keys:] if needs_square and spare_keys > 0 else out


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    cu_seq_lens_q: Any = None,
    cu_seq_lens_k: Any = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    config = getattr(module, "config", None)
    check_config(type(config))
    is_causal = bool(getattr(module, "is_causal", True) if is_causal is None else is_causal)
    # Layers for images and sound split their input by `cu_seqlens` before they call us.
    has_other_offsets = kwargs.pop("cu_seqlens", None) is not None and cu_seq_lens_q is None
    if has_other_offsets and (is_causal or hasattr(config, "vocab_size")):
        raise NotImplementedError(
            "fullwarp does not take `cu_seqlens`, and leaving it out would join packed sequences. "
            "transformers calls these offsets cu_seq_lens_q and cu_seq_lens_k"
        )
    positions = kwargs.pop(POSITIONS_KEYWORD, kwargs.get("position_ids"))
    batching = None
    if "write_index" in kwargs and cu_seq_lens_q is not None and attention_mask is None:
        batching = {name: kwargs.pop(name) for name in BATCHING_ARGUMENTS if name in kwargs}
        batching.update(cu_seq_lens_q=cu_seq_lens_q, cu_seq_lens_k=cu_seq_lens_k)
    check_arguments(kwargs, key.shape[2], attention_mask is not None or batching is not None)
    if dropout != 0:
        raise NotImplementedError(
            f"fullwarp's attention has no dropout, but the model asks for {dropout}. To train, set the "
            "config's attention dropout to 0; otherwise call model.eval()"
        )
    if batching is not None:
        return attend_in_batch(
            module, query, key, value, batching, scale=scaling, softcap=softcap, sinks=s_aux
        ), None
    layout = _layout_of(attention_mask, query, key, is_causal)
    positions = _positions_beside_mask(config, attention_mask, layout, query, key, positions)
    if cu_seq_lens_q is not None or cu_seq_lens_k is not None:
        offsets = checked_offsets(layout, positions, query, key, cu_seq_lens_q, cu_seq_lens_k)
    elif positions is not None:
        offsets = (_offsets_of(positions, layout, query.shape[0]),) * 2
    else:
        offsets = layout.offsets, layout.offsets
        # In a CUDA graph, a batch has offsets whether or not it is packed.
        if layout.offsets is not None and not is_captured(query):
            check_packing_by_positions(config, kwargs)

    options: dict[str, Any] = {"scale": scaling, "window": layout.window, "softcap": softcap, "sinks": s_aux}
    if offsets[0] is None:
        return _attend_padded(layout, query, key, value, **options).transpose(1, 2).contiguous(), None
    q, k, v = (tensor.transpose(1, 2).flatten(0, 1) for tensor in (query, key, value))
    out = attention_varlen(q, k, v, *offsets, is_causal=layout.causal is not None, **options)
    out = out.unflatten(0, (query.shape[0], query.shape[2]))
    if layout.padded_queries is not None:
        out = out.masked_fill(layout.padded_queries[:, :, None, None], 0)
    return out.contiguous(), None
