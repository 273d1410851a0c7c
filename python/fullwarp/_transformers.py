"""An attention function for Hugging Face transformers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from fullwarp._attention import attention, attention_varlen
from fullwarp._transformers_arguments import check_arguments
from fullwarp._transformers_layout import Layout, is_captured, offsets_of_sequences, read_layout
from fullwarp._transformers_mask import LazyMask
from fullwarp._transformers_models import check_config, mask_ignores_positions

#: For each tensor that was read and still lives: its version, the sizes that it was read for, and the result.
_ALREADY_READ = WeakTensorKeyDictionary()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _read_once(read: Callable[..., Any], tensor: Tensor, *sizes: int) -> Any:
    """Reading waits for the device, so it is done once for all the layers that share the tensor."""
    # An inference tensor has no version, and a graph's replay would not notice a new one.
    if tensor.is_inference() or is_captured(tensor):
        return read(tensor, *sizes)
    state, known = (tensor._version, sizes), _ALREADY_READ.get(tensor)
    if known is None or known[0] != state:
        known = _ALREADY_READ[tensor] = (state, read(tensor, *sizes))
    return known[1]


def _layout_of(mask: Tensor | None, query: Tensor, key: Tensor, is_causal: bool) -> Layout:
    sizes = query.shape[0], query.shape[2], key.shape[2]
    if mask is None:
        # transformers leaves the mask out only where a top-left one, or none for one query, is right.
        return Layout("top-left" if is_causal and sizes[1] > 1 else None)
    if isinstance(mask, LazyMask) and mask.contents.layout is not None and mask.contents.sizes == sizes:
        return mask.contents.layout
    layout: Layout = _read_once(read_layout, mask, *sizes)
    return layout


def _read_positions(position_ids: Tensor, batch: int) -> Tensor | None:
    """A sequence starts wherever a position does not follow the one before it, as in transformers' masks."""
    positions = position_ids.expand(batch, -1)
    offsets = offsets_of_sequences((positions.diff(prepend=positions[:, :1]) != 1).cumsum(1))
    return offsets if offsets is not None and len(offsets) - 1 > batch else None


def _with_packing(layout: Layout, query: Tensor, key: Tensor, arguments: dict[str, Any]) -> Layout:
    """Adds the packing that other models put into their masks."""
    positions = arguments.get("position_ids")
    if positions is None or arguments.get("use_cache") or query.shape[2] != key.shape[2]:
        return layout
    if layout.key_lengths is not None or layout.offsets is not None:
        return layout
    return layout._replace(offsets=_read_once(_read_positions, positions, query.shape[0]))


def _given_offsets(
    layout: Layout, query: Tensor, key: Tensor, query_offsets: Any, key_offsets: Any
) -> tuple[Any, Any]:
    if layout.key_lengths is not None:
        raise NotImplementedError(
            "fullwarp takes `cu_seq_lens_q` or a mask with padding, but not both. Leave attention_mask out"
        )
    key_offsets = query_offsets if key_offsets is None else key_offsets
    # Models hand the offsets to every attention layer, even one that is for other tokens, such as an image's.
    query_tokens, key_tokens = (tensor.shape[0] * tensor.shape[2] for tensor in (query, key))
    torch._assert_async(
        torch.as_tensor((query_offsets[-1] == query_tokens) & (key_offsets[-1] == key_tokens)),
        "fullwarp: cu_seq_lens_q and cu_seq_lens_k must end at the count of tokens in the whole batch",
    )
    return query_offsets, key_offsets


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
    config_class = type(getattr(module, "config", None))
    check_config(config_class)
    check_arguments(kwargs, key.shape[2], attention_mask is not None)
    if dropout != 0:
        raise NotImplementedError(
            f"fullwarp's attention has no dropout, but the model asks for {dropout}. To train, set the "
            "config's attention dropout to 0; otherwise call model.eval()"
        )
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    layout = _layout_of(attention_mask, query, key, bool(is_causal))
    if cu_seq_lens_q is None and mask_ignores_positions(config_class):
        layout = _with_packing(layout, query, key, kwargs)
    offsets = None if layout.offsets is None else (layout.offsets, layout.offsets)
    if cu_seq_lens_q is not None and len(cu_seq_lens_q) > 2:
        offsets = _given_offsets(layout, query, key, cu_seq_lens_q, cu_seq_lens_k)
    elif cu_seq_lens_k is not None and len(cu_seq_lens_k) > 2:
        raise NotImplementedError("fullwarp takes `cu_seq_lens_k` only with a `cu_seq_lens_q` of its length")

    options: dict[str, Any] = {"scale": scaling, "window": layout.window, "softcap": softcap, "sinks": s_aux}
    if offsets is not None:
        q, k, v = (tensor.transpose(1, 2).flatten(0, 1) for tensor in (query, key, value))
        out = attention_varlen(q, k, v, *offsets, is_causal=layout.causal is not None, **options)
        return out.unflatten(0, (query.shape[0], query.shape[2])).contiguous(), None
    if layout.keys is not None:
        key, value = key[:, :, : layout.keys], value[:, :, : layout.keys]
    out = attention(
        query,
        key,
        value,
        enable_gqa=True,
        causal=layout.causal,
        query_lengths=layout.query_lengths,
        key_starts=layout.key_starts,
        key_lengths=layout.key_lengths,
        **options,
    )
    return out.transpose(1, 2).contiguous(), None
