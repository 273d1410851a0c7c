"""An attention function for Hugging Face transformers."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from fullwarp._attention import attention, attention_varlen
from fullwarp._transformers_arguments import check_arguments
from fullwarp._transformers_layout import Layout, read_layout
from fullwarp._transformers_mask import LazyMask
from fullwarp._transformers_models import check_config

#: For each mask that still lives: its version and the sizes that it was read for, and its layout.
_KNOWN_MASKS = WeakTensorKeyDictionary()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _read_once(mask: Tensor, sizes: tuple[int, int, int]) -> Any:
    """Reading a mask waits for the device, so it is done once for all the layers that share it."""
    # An inference tensor has no version, so a change made to it in place could not be seen.
    state = None if mask.is_inference() else (mask._version, sizes)
    known = _KNOWN_MASKS.get(mask)
    if state is None or known is None or known[0] != state:
        known = _KNOWN_MASKS[mask] = (state, read_layout(mask, *sizes))
    return known[1]


def _layout_of(mask: Tensor | None, query: Tensor, key: Tensor, is_causal: bool) -> Layout:
    sizes = query.shape[0], query.shape[2], key.shape[2]
    if mask is None:
        # transformers leaves the mask out only where a top-left one, or none for one query, is right.
        return Layout("top-left" if is_causal and sizes[1] > 1 else None)
    if isinstance(mask, LazyMask) and mask.contents.layout is not None and mask.contents.sizes == sizes:
        return mask.contents.layout
    layout: Layout = _read_once(mask, sizes)
    return layout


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
    check_config(type(getattr(module, "config", None)))
    check_arguments(kwargs, key.shape[2], attention_mask is not None)
    if dropout != 0:
        raise NotImplementedError(
            f"fullwarp's attention has no dropout, but the model asks for {dropout}. To train, set the "
            "config's attention dropout to 0; otherwise call model.eval()"
        )
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    layout = _layout_of(attention_mask, query, key, bool(is_causal))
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
