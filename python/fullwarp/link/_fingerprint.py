"""A digest of what an object holds, which is the same in each process that made it in the same way."""

import argparse
import dis
import hashlib
import mmap
import os
import pickle
import random
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from fullwarp.link._batch_bytes import memory_of

_SCRIPTS = ("__main__", "__mp_main__")
_CLASS_CACHES = ("__slotnames__", "_abc_impl")


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _is_in_a_library(definition: Any) -> bool:
    """Its name then says what it does."""
    return definition.__module__ not in _SCRIPTS and "<" not in definition.__qualname__


def _parts_of_function(function: types.FunctionType) -> list[Any]:
    steps = [step for step in _instructions(function.__code__) if isinstance(step.argval, str)]
    names = {step.argval for step in steps}

    def used(value: Any) -> Any:
        # Each trial has other arguments, and few of them touch the data.
        is_arguments = isinstance(value, argparse.Namespace)
        return [item for item in vars(value).items() if item[0] in names] if is_arguments else value

    parts = [function.__code__, function.__defaults__, function.__kwdefaults__]
    parts += [used(cell.cell_contents) for cell in function.__closure__ or ()]
    if function.__module__ in _SCRIPTS:
        parts += [
            used(function.__globals__.get(step.argval)) for step in steps if step.opname == "LOAD_GLOBAL"
        ]
    return parts


def _is_random_state(value: Any) -> bool:
    kind = type(value)
    return isinstance(value, random.Random | torch.Generator) or (
        kind.__module__.startswith("numpy.random") and kind.__name__ in ("Generator", "RandomState")
    )


def _parts_of(value: Any) -> Any:
    """What stands for a value that pickle would refuse, or write differently in each process. Else None."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, types.FunctionType | type) and _is_in_a_library(value):
        return [value.__module__, value.__qualname__]
    if isinstance(value, types.FunctionType):
        return _parts_of_function(value)
    if isinstance(value, type):
        return [
            value.__qualname__,
            value.__bases__,
            [item for item in vars(value).items() if item[0] not in _CLASS_CACHES],
        ]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, staticmethod | classmethod | property):
        return [getattr(value, "__func__", None), getattr(value, "fget", None)]
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_meta:
        memory = memory_of(value.detach().cpu().contiguous())
        return [str(value.dtype), tuple(value.shape), hashlib.sha256(memory).digest()]
    if numpy is not None and isinstance(value, numpy.memmap) and isinstance(value.base, mmap.mmap):
        return [os.fspath(value.filename), value.offset, value.shape, value.strides, value.dtype]
    # Trials differ in their seeds, and a batch gets a seed of its own.
    return [type(value).__name__] if _is_random_state(value) else None


class _Digest(pickle.Pickler):
    def __init__(self, without: Any) -> None:
        self.hash, self.without = hashlib.sha256(), without
        super().__init__(types.SimpleNamespace(write=self.hash.update), 5)

    def persistent_id(self, value: Any) -> Any:
        if value is self.without and value is not None:
            return 0
        # A set's order differs between processes.
        return sorted(map(fingerprint, value)) if type(value) in (set, frozenset) else None

    def reducer_override(self, value: Any) -> Any:
        if value is list:
            return NotImplemented
        # As a state, the parts may refer back to the value.
        if (parts := _parts_of(value)) is not None:
            return list, (), parts
        try:
            reduced = value.__reduce_ex__(5)
        except Exception:
            # An open file, a lock or a connection. A file's name still tells one data set from another.
            names = [getattr(value, key, None) for key in ("name", "filename")]
            return list, (), [type(value), [name for name in names if isinstance(name, str)]]
        if isinstance(reduced, str):
            return list, (), [reduced]
        return list, (), [*reduced[:3], *(items and [*items] for items in reduced[3:5])]


def fingerprint(value: Any, without: Any = None) -> str:
    digest = _Digest(without)
    digest.dump(value)
    return digest.hash.hexdigest()[:32]
