"""Attention on NumPy, CuPy and JAX arrays. A framework that the caller has not imported is never loaded."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from fullwarp import _core

#: DLPack's name for the legacy default stream, since it does not allow 0.
_LEGACY_STREAM = 1
_DLPACK_CUDA = 2


class Options(NamedTuple):
    causal: str
    scale: float | None
    enable_gqa: bool
    backend: str
    return_lse: bool


def attend(query: Any, key: Any, value: Any, options: Options) -> Any:
    for module_name, type_name, run in _FRAMEWORKS:
        module = sys.modules.get(module_name)
        if module is not None and isinstance(query, getattr(module, type_name)):
            require_same_kind(getattr(module, type_name), query, key, value)
            out, lse = run(module, (query, key, value), options)
            return (out, lse) if options.return_lse else out
    raise TypeError(f"query must be a PyTorch, NumPy, JAX or CuPy array, not {_type_name(query)}")


def require_same_kind(kind: type, query: object, key: object, value: object) -> None:
    for name, array in (("key", key), ("value", value)):
        if not isinstance(array, kind):
            raise TypeError(f"query is a {_type_name(query)}, but {name} is a {_type_name(array)}")


def _type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def _run(
    inputs: tuple[Any, ...],
    out: Any,
    lse: Any,
    options: Options,
    stream: int = 0,
    allocate: Callable[[int], tuple[object, int]] | None = None,
) -> None:
    query, key, value = inputs
    causal, scale, enable_gqa, backend, _ = options
    all_cores = 0
    _core.attention(
        query, key, value, out, lse, causal, scale, enable_gqa, backend, stream, all_cores, allocate
    )


def _on_numpy(numpy: Any, inputs: tuple[Any, ...], options: Options) -> tuple[Any, Any]:
    for array in inputs:
        if isinstance(array, numpy.ma.MaskedArray):
            raise NotImplementedError("fullwarp.attention would ignore the mask of a masked array")
        if array.dtype not in (numpy.float16, numpy.float32):
            raise NotImplementedError(f"fullwarp takes NumPy's float16 and float32, not {array.dtype}")
        if not array.flags.aligned:
            raise ValueError("an array is not aligned to its elements. Copy it first")
    query = inputs[0]
    out = numpy.empty(query.shape, query.dtype)
    lse = numpy.empty(query.shape[:-1], numpy.float32) if options.return_lse else None
    _run(inputs, out, lse, options)
    return out, lse


def _on_cupy(cupy: Any, inputs: tuple[Any, ...], options: Options) -> tuple[Any, Any]:
    def allocate(size: int) -> tuple[object, int]:
        block = cupy.cuda.alloc(size)
        return block, block.ptr

    def share(array: Any) -> Any:
        # We run on CuPy's own current stream, so there is nothing to order.
        return None if array is None else array.__dlpack__(stream=-1)

    query = inputs[0]
    with query.device:
        out = cupy.empty(query.shape, query.dtype)
        lse = cupy.empty(query.shape[:-1], cupy.float32) if options.return_lse else None
        stream = cupy.cuda.get_current_stream().ptr
        _run(tuple(map(share, inputs)), share(out), share(lse), options, stream, allocate)
    return out, lse


def _on_jax(jax: Any, inputs: tuple[Any, ...], options: Options) -> tuple[Any, Any]:
    if any(isinstance(array, jax.core.Tracer) for array in inputs):
        raise NotImplementedError("fullwarp.attention cannot run under jax.jit, jax.grad or jax.vmap")
    device_type, device_index = inputs[0].__dlpack_device__()

    def share(array: Any) -> Any:
        on_gpu = array.__dlpack_device__()[0] == _DLPACK_CUDA
        return array.__dlpack__(stream=_LEGACY_STREAM if on_gpu else None)

    # JAX's arrays are immutable, so the results are ours, and it adopts them.
    out = _core.empty_like(share(inputs[0]), one_for_each_row=False)
    lse = _core.empty_like(share(inputs[0]), one_for_each_row=True) if options.return_lse else None
    _run(tuple(map(share, inputs)), out, lse, options)
    if device_type == _DLPACK_CUDA:
        # JAX shows no stream to run on, and would reuse an input's memory without waiting for us.
        _core.synchronize(device_index, 0)
    return jax.dlpack.from_dlpack(out), None if lse is None else jax.dlpack.from_dlpack(lse)


_FRAMEWORKS = (("numpy", "ndarray", _on_numpy), ("cupy", "ndarray", _on_cupy), ("jax", "Array", _on_jax))
