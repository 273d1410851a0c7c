"""`fullwarp.attention`: checks the arguments, and hands the arrays to their framework's glue."""

import sys
from typing import Any, Literal, TypeVar, overload

from fullwarp import _arrays

Array = TypeVar("Array")
Alignment = Literal["top-left", "bottom-right"]
Backend = Literal["flash", "flash-mma", "math"]


@overload
def attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: object = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    causal: Alignment | None = None,
    backend: Backend = "flash",
    return_lse: Literal[False] = False,
) -> Array: ...


@overload
def attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: object = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    causal: Alignment | None = None,
    backend: Backend = "flash",
    return_lse: Literal[True],
) -> tuple[Array, Array]: ...


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: object = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    causal: Alignment | None = None,
    backend: Backend = "flash",
    return_lse: bool = False,
) -> Any:
    """Computes softmax(scale * query key^T + mask) value, like `scaled_dot_product_attention`.

    Takes PyTorch, NumPy, JAX or CuPy arrays shaped (..., heads, length, head size) without copying
    them, runs on the framework's current stream, and returns the same kind of array.

    Args:
        attn_mask: Only None, or PyTorch's `causal_upper_left` and `causal_lower_right`.
        dropout_p: Only 0.
        is_causal: Query i sees keys 0..i, as in PyTorch.
        causal: A causal mask with its alignment spelled out. "bottom-right" suits a cache of keys.
        backend: "flash" is the fused kernel; "math" holds all the scores, in float32.
        return_lse: Also return each row's log-sum-exp, in float32.

    Raises:
        NotImplementedError: The back end lacks what was asked for. Nothing ran in its place.
    """
    if dropout_p != 0:
        raise NotImplementedError(f"fullwarp.attention has no dropout, but dropout_p is {dropout_p}")
    if isinstance(is_causal, str):
        raise TypeError(f"is_causal is a flag. For an alignment, pass causal={is_causal!r}")
    if attn_mask is not None:
        if is_causal or causal is not None:
            raise ValueError("give either attn_mask or a causal flag, not both")
        causal = _alignment_of(attn_mask, query, key)
    elif causal is not None and causal not in ("top-left", "bottom-right"):
        raise ValueError(f"causal must be 'top-left', 'bottom-right' or None, not {causal!r}")
    mask = causal or ("top-left" if is_causal else "none")
    scale = None if scale is None else float(scale)

    torch = sys.modules.get("torch")
    if torch is not None and isinstance(query, torch.Tensor):
        import fullwarp._torch_op as torch_op

        return torch_op.attend(query, key, value, mask, scale, bool(enable_gqa), backend, return_lse)
    return _arrays.attend(
        query, key, value, _arrays.Options(mask, scale, bool(enable_gqa), backend, return_lse)
    )


def _alignment_of(attn_mask: Any, query: Any, key: Any) -> Alignment:
    bias = sys.modules.get("torch.nn.attention.bias")
    if bias is None or not isinstance(attn_mask, bias.CausalBias):
        raise NotImplementedError(
            "fullwarp.attention takes no arbitrary attn_mask. Use is_causal=True or causal='bottom-right'"
        )
    lengths = (query.shape[-2], key.shape[-2])
    if (attn_mask.seq_len_q, attn_mask.seq_len_kv) != lengths:
        raise ValueError(f"attn_mask was not made for {lengths[0]} queries and {lengths[1]} keys")
    return "bottom-right" if attn_mask.variant == bias.CausalVariant.LOWER_RIGHT else "top-left"
