"""The operators `torch.ops.fullwarp.attention` and `attention_with_lse`.

Every PyTorch call goes through them, so that compilers and tracers see it. They are defined with
`torch.library.Library`, to keep the Python wrappers of `custom_op` out of each call.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from fullwarp import _core
from fullwarp._arrays import require_same_kind

_ARGUMENTS = (
    "(Tensor query, Tensor key, Tensor value, str causal, float? scale, bool enable_gqa, str backend)"
)
_LIBRARY = torch.library.Library("fullwarp", "DEF")
_LIBRARY.define(f"attention{_ARGUMENTS} -> Tensor")
_LIBRARY.define(f"attention_with_lse{_ARGUMENTS} -> (Tensor, Tensor)")


def _public_current_stream(device_index: int) -> int:
    return int(torch.cuda.current_stream(device_index).cuda_stream)


# What Triton and PyTorch's own compiler call; the public way builds a Python object each time.
_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _public_current_stream)


def _allocate(query: Tensor, size: int) -> tuple[object, int]:
    block = query.new_empty(size, dtype=torch.uint8)
    return block, block.data_ptr()


def _new_lse(query: Tensor) -> Tensor:
    return query.new_empty(query.shape[:-1], dtype=torch.float32)


def _refuse_gradients(query: Tensor, key: Tensor, value: Tensor) -> None:
    backward = (query.requires_grad or key.requires_grad or value.requires_grad) and torch.is_grad_enabled()
    # `no_grad` does not switch forward mode off. Outside a dual level, looking for tangents only costs time.
    forward = forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(tensor).tangent is not None for tensor in (query, key, value)
    )
    if backward or forward:
        remedy = "Call it under torch.no_grad()" if backward else "Forward mode is no exception"
        raise NotImplementedError(f"fullwarp.attention computes no gradients. {remedy}")


def _run(
    lse: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    causal: str,
    scale: float | None,
    enable_gqa: bool,
    backend: str,
) -> Tensor:
    # An exported program calls the operator itself, past the check in `attend`.
    _refuse_gradients(query, key, value)
    # The query's order of axes, as PyTorch's fused kernels do: a transposed B,N,H,D comes back as one.
    out = torch.empty_like(query)
    if query.is_cuda:
        stream, threads, allocate = _current_stream(query.get_device()), 0, partial(_allocate, query)
    else:
        stream, threads, allocate = 0, torch.get_num_threads(), None
    q, k, v, o = to_dlpack(query), to_dlpack(key), to_dlpack(value), to_dlpack(out)
    _core.attention(q, k, v, o, lse, causal, scale, enable_gqa, backend, stream, threads, allocate)
    return out


def _run_with_lse(query: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    lse = _new_lse(query)
    return _run(to_dlpack(lse), query, *rest), lse


for _key in ("CPU", "CUDA"):
    _LIBRARY.impl("attention", partial(_run, None), _key)
    _LIBRARY.impl("attention_with_lse", _run_with_lse, _key)


def _fake(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    # One tensor on the meta device brings the whole call here, and a real query must not get garbage back.
    if not query.device == key.device == value.device:
        raise ValueError(f"query, key and value are on {query.device}, {key.device} and {value.device}")
    return torch.empty_like(query)


def _fake_with_lse(query: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return _fake(query, *rest), _new_lse(query)


torch.library.register_fake("fullwarp::attention", _fake, lib=_LIBRARY)
torch.library.register_fake("fullwarp::attention_with_lse", _fake_with_lse, lib=_LIBRARY)

_AUTOCAST_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_PLAIN = torch.ops.fullwarp.attention.default
_WITH_LSE = torch.ops.fullwarp.attention_with_lse.default


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    causal: str,
    scale: float | None,
    enable_gqa: bool,
    backend: str,
    return_lse: bool,
) -> Any:
    if not (isinstance(key, Tensor) and isinstance(value, Tensor)):
        require_same_kind(Tensor, query, key, value)
    _refuse_gradients(query, key, value)
    device_type = "cuda" if query.is_cuda else "cpu"
    if torch.is_autocast_enabled(device_type):
        dtype = torch.get_autocast_dtype(device_type)
        query, key, value = (t.to(dtype) if t.dtype in _AUTOCAST_DTYPES else t for t in (query, key, value))
    return (_WITH_LSE if return_lse else _PLAIN)(query, key, value, causal, scale, enable_gqa, backend)
