"""Sizes, types, streams and arrays, as each framework's users write them."""

import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fullwarp import _core

Size = int | str
Shape = int | Sequence[int]

DLPACK_CUDA = 2
#: DLPack's name for the legacy default stream, since it does not allow 0.
_LEGACY_STREAM = 1


def size_of(size: Size) -> int:
    count = _core.parse_bytes(size) if isinstance(size, str) else operator.index(size)
    if not 0 <= count < 1 << 62:
        raise ValueError(f"{size} is not a valid size or count")
    return count


def shape_of(shape: Shape) -> Sequence[int]:
    if isinstance(shape, tuple):
        return shape
    return [*map(operator.index, shape)] if isinstance(shape, Iterable) else (shape,)


def dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str):
        return dtype
    if getattr(dtype, "byteorder", "=") == ">":
        raise ValueError("a tensor is little-endian")
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.").removesuffix("_")


def device_of(device: Any) -> tuple[str, int | None]:
    """Its name, and its number if it is a GPU."""
    name = str(device)
    torch = sys.modules.get("torch")
    if name == "cuda" and torch is not None and torch.cuda.is_initialized():
        name = f"cuda:{torch.cuda.current_device()}"
    name = _core.device_name(name)
    return name, int(name[5:]) if name.startswith("cuda:") else None


def stream_handle(stream: Any, gpu: int | None) -> int:
    """Without a stream: PyTorch's current one on that GPU, or else CuPy's, or else the default."""
    if stream is not None:
        return operator.index(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
    if gpu is None:
        return 0
    torch = sys.modules.get("torch")
    if (
        torch is not None
        and torch.cuda.is_initialized()
        and (handle := torch._C._cuda_getCurrentRawStream(gpu))
    ):
        return int(handle)
    cupy = sys.modules.get("cupy")
    return 0 if cupy is None else int(cupy.cuda.get_current_stream(gpu).ptr)


def to_core(array: Any, stream: int = 0, gpu: int | None = None) -> Any:
    """What `_core` takes. The array's framework orders `stream`, on `gpu`, after the work that makes it."""
    if type(array) is _core.Tensor:
        return array
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        # DLPack has no place for a gradient, nor for a lazy conjugate or negation.
        if array.requires_grad or array.is_conj() or array.is_neg():
            array = array.detach().resolve_conj().resolve_neg()
        # On its own stream there is nothing to order, and its __dlpack__ takes 25 µs to find that out.
        if array.is_cuda and array.get_device() == gpu and stream == torch._C._cuda_getCurrentRawStream(gpu):
            return torch._C._to_dlpack(array)
    elif hasattr(array, "mask") and hasattr(array, "filled"):
        raise NotImplementedError("a masked array would lose its mask. Send the two apart")
    elif not hasattr(array, "__dlpack__"):
        raise TypeError(f"a {type(array).__name__} is not a tensor: it has no __dlpack__")
    device_type, index = array.__dlpack_device__()
    if device_type != DLPACK_CUDA:
        return array
    if gpu in (None, index):
        return array.__dlpack__(stream=stream or _LEGACY_STREAM)
    # No framework can order a stream of another GPU.
    capsule = array.__dlpack__(stream=_LEGACY_STREAM)
    _core.synchronize(index, 0)
    return capsule


def all_to_core(tensors: Any, stream: int, gpu: int | None) -> dict[str, Any]:
    if tensors is not None and not isinstance(tensors, Mapping):
        raise TypeError("give the tensors by name, as publish({'x': tensor})")
    return {name: to_core(tensor, stream, gpu) for name, tensor in (tensors or {}).items()}
