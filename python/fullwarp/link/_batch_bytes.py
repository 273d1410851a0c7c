"""A batch of any nesting as bytes: a pickle, and then its tensors' memory."""

import contextlib
import ctypes
import io
import math
import mmap
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data._utils.collate import collate, default_collate, default_collate_fn_map

_LEAST_BYTES_FOR_HUGE_PAGES = 4 << 20


def memory_of(tensor: torch.Tensor) -> Any:
    """The buffer of a dense tensor on the CPU, which it keeps alive."""
    memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    memory.tensor = tensor  # type: ignore[attr-defined]
    return memory


def is_plain_tensor(value: Any) -> bool:
    return (
        type(value) is torch.Tensor
        and value.is_cpu
        and value.layout == torch.strided
        and not (
            value.is_quantized or value.is_nested or value.is_conj() or value.is_neg() or value.requires_grad
        )
    )


@dataclass
class _Stack:
    """Contiguous tensors of one shape and type, which `to_parts` writes as `torch.stack` would join them."""

    tensors: list[torch.Tensor]


def _stack_later(tensors: Any, **_: Any) -> Any:
    first = tensors[0]
    if all(
        is_plain_tensor(one) and one.is_contiguous() and (one.shape, one.dtype) == (first.shape, first.dtype)
        for one in tensors
    ):
        return _Stack([*tensors])
    return default_collate(tensors)


def collate_without_copy(samples: Any) -> Any:
    """PyTorch's default, for a batch that goes straight to `to_parts`."""
    return collate(samples, collate_fn_map={**default_collate_fn_map, torch.Tensor: _stack_later})


class _Pickler(pickle.Pickler):
    tensors: list[torch.Tensor]

    def persistent_id(self, value: Any) -> Any:
        if type(value) is _Stack:
            self.tensors.extend(value.tensors)
            whole = torch.empty((len(value.tensors), *value.tensors[0].shape), device="meta")
            return tuple(whole.shape), whole.stride(), value.tensors[0].dtype
        if not is_plain_tensor(value):
            return None
        # A dense tensor keeps its layout, such as channels last.
        strides = torch.empty_like(value, device="meta").stride()
        self.tensors.append(value if strides == value.stride() else value.clone())
        return tuple(value.shape), self.tensors[-1].stride(), value.dtype


def to_parts(batch: Any) -> list[Any]:
    pickler = _Pickler(text := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.tensors = []
    pickler.dump(batch)
    return [text.tell().to_bytes(8, "little"), text.getvalue(), *map(memory_of, pickler.tensors)]


def _allocate(shape: Any, strides: Any, dtype: torch.dtype, pin_memory: bool) -> torch.Tensor:
    size = math.prod(shape) * dtype.itemsize
    if pin_memory or size < _LEAST_BYTES_FOR_HUGE_PAGES:
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu", pin_memory=pin_memory)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    # A fault for each small page takes several times as long as the copy. Some kernels have no huge ones.
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides).detach()


class _Unpickler(pickle.Unpickler):
    def __init__(self, text: bytearray, fill: Callable[[Any], object], pin_memory: bool) -> None:
        super().__init__(io.BytesIO(text))
        self._fill, self._pin_memory = fill, pin_memory

    def persistent_load(self, description: Any) -> torch.Tensor:
        shape, strides, dtype = description
        tensor = _allocate(shape, strides, dtype, self._pin_memory)
        if tensor.nbytes > 0:
            self._fill(memory_of(tensor))
        return tensor


def read(fill: Callable[[Any], object], pin_memory: bool = False) -> Any:
    """`fill` puts the next bytes into a buffer."""
    fill(size := bytearray(8))
    fill(text := bytearray(int.from_bytes(size, "little")))
    return _Unpickler(text, fill, pin_memory).load()


def from_parts(parts: list[Any], pin_memory: bool = False) -> Any:
    return read(io.BytesIO(b"".join(parts)).readinto, pin_memory)
