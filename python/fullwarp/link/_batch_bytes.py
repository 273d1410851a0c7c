"""A batch of any nesting as bytes: a pickle, and then its tensors' memory."""

import ctypes
import io
import pickle
from collections.abc import Callable
from typing import Any

import torch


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


def to_parts(batch: Any) -> list[Any]:
    tensors: list[torch.Tensor] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if not is_plain_tensor(value):
                return None
            # A dense tensor keeps its layout, such as channels last.
            strides = torch.empty_like(value, device="meta").stride()
            tensors.append(value if strides == value.stride() else value.clone())
            return tuple(value.shape), tensors[-1].stride(), value.dtype

    text = io.BytesIO()
    Pickler(text, pickle.HIGHEST_PROTOCOL).dump(batch)
    return [text.tell().to_bytes(8, "little"), text.getvalue(), *map(memory_of, tensors)]


def read(fill: Callable[[Any], None], pin_memory: bool = False) -> Any:
    """`fill` puts the next bytes into a buffer."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, description: Any) -> torch.Tensor:
            shape, strides, dtype = description
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu", pin_memory=pin_memory)
            if tensor.nbytes > 0:
                fill(memory_of(tensor))
            return tensor

    fill(size := bytearray(8))
    fill(text := bytearray(int.from_bytes(size, "little")))
    return Unpickler(io.BytesIO(text)).load()
