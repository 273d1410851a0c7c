"""A digest of what an object holds, which is the same in each process that made it in the same way."""

import argparse
import copyreg
import dataclasses
import dis
import functools
import hashlib
import io
import itertools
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
_CLASS_RECORDS = (
    "__slotnames__",
    "_abc_impl",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__annotations__",
    "__module__",
)
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF")
_MODULES_OF_LOCKS = ("_thread", "threading", "multiprocessing.synchronize", "multiprocessing.queues", "queue")
_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _is_in_a_library(definition: Any) -> bool:
    """Its name then says what it does."""
    return definition.__module__ not in _SCRIPTS and "<" not in definition.__qualname__


def _used_part(name: str, value: Any, steps: list[dis.Instruction]) -> Any:
    """Each trial has other arguments, so of those only the ones that the code reads count."""
    if not (isinstance(value, argparse.Namespace | types.SimpleNamespace) or dataclasses.is_dataclass(value)):
        return value
    fields = getattr(value, "__dict__", {})
    uses = [
        after for step, after in itertools.pairwise(steps) if step.opname in _LOADS and step.argval == name
    ]
    if all(
        use.opname == "LOAD_ATTR" and use.argval in fields and not isinstance(value, type) for use in uses
    ):
        return [fields[use.argval] for use in uses]
    return value


def _parts_of_function(function: types.FunctionType) -> list[Any]:
    code = function.__code__
    steps = [step for step in _instructions(code) if step.opname != "EXTENDED_ARG"]
    variables = {
        name: cell.cell_contents
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
    }
    if function.__module__ in _SCRIPTS:
        variables |= {
            step.argval: function.__globals__.get(step.argval)
            for step in steps
            if step.opname == "LOAD_GLOBAL"
        }
    return [
        code,
        function.__defaults__,
        function.__kwdefaults__,
        [_used_part(*item, steps) for item in variables.items()],
    ]


def _parts_of_class(kind: type) -> list[Any]:
    if not _is_in_a_library(kind):
        return [
            kind.__qualname__,
            kind.__bases__,
            [item for item in vars(kind).items() if item[0] not in _CLASS_RECORDS],
        ]
    # A program may have set one of these.
    settings = [
        (name, value)
        for base in kind.__mro__
        for name, value in vars(base).items()
        if isinstance(value, int | float | str) and not name.startswith("_")
    ]
    return [kind.__module__, kind.__qualname__, repr(settings)]


def _is_random_state(value: Any) -> bool:
    kind = type(value)
    return isinstance(value, random.Random | torch.Generator) or (
        kind.__module__.startswith("numpy.random") and kind.__name__ in ("Generator", "RandomState")
    )


def _parts_of(value: Any) -> Any:
    """What stands for a value that pickle would refuse, or write differently in each process. Else None."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, types.FunctionType):
        return (
            [value.__module__, value.__qualname__] if _is_in_a_library(value) else _parts_of_function(value)
        )
    if isinstance(value, type):
        return _parts_of_class(value)
    if isinstance(value, functools._lru_cache_wrapper):
        return [value.__wrapped__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, staticmethod | classmethod | property | functools.cached_property):
        return [getattr(value, name, None) for name in ("__func__", "fget", "func")]
    if isinstance(value, io.IOBase) and isinstance(name := getattr(value, "name", None), str):
        return [os.path.abspath(name)]
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_meta:
        memory = memory_of(value.detach().cpu().contiguous())
        return [str(value.dtype), tuple(value.shape), hashlib.sha256(memory).digest()]
    if numpy is not None and isinstance(value, numpy.memmap) and isinstance(value.base, mmap.mmap):
        return [os.fspath(value.filename), value.offset, value.shape, value.strides, value.dtype]
    if type(value).__module__ == "multiprocessing.sharedctypes" and hasattr(value, "get_obj"):
        return [bytes(value.get_obj())]
    is_no_data = (
        type(value).__module__ in _MODULES_OF_LOCKS
        or isinstance(value, _DESCRIPTORS)
        or _is_random_state(value)
    )
    return [type(value).__name__] if is_no_data else None


class CannotCompare(TypeError):
    pass


class _Digest(pickle.Pickler):
    def __init__(self, without: Any, generators: list[Any]) -> None:
        self.hash, self.without, self.generators = hashlib.sha256(), without, generators
        super().__init__(types.SimpleNamespace(write=self.hash.update), 5)

    def persistent_id(self, value: Any) -> Any:
        # Pickle writes one string twice otherwise than two equal ones, and a set's order differs by process.
        if type(value) is str:
            return b"text " + value.encode(errors="surrogatepass")
        if type(value) in (set, frozenset):
            return sorted(map(fingerprint, value))
        return 0 if value is self.without and value is not None else None

    def reducer_override(self, value: Any) -> Any:
        if value is list:
            return NotImplemented
        if _is_random_state(value):
            self.generators.append(value)
        # As a state, the parts may refer back to the value.
        if (parts := _parts_of(value)) is not None:
            return list, (), parts
        try:
            reduced = copyreg.dispatch_table.get(type(value), lambda _: value.__reduce_ex__(5))(value)
        except Exception as error:
            kind = type(value)
            raise CannotCompare(
                f"the loader holds a {kind.__module__}.{kind.__name__}, which cannot be compared. "
                "Give key=, with all that sets this data apart, such as its file's name"
            ) from error
        if isinstance(reduced, str):
            return list, (), [reduced]
        return list, (), [*reduced[:3], *(items and [*items] for items in reduced[3:5])]


def fingerprint(value: Any, without: Any = None, generators: list[Any] | None = None) -> str:
    """Random generators do not count, since trials differ in their seeds. They are added to `generators`."""
    digest = _Digest(without, [] if generators is None else generators)
    digest.dump(value)
    return digest.hash.hexdigest()[:32]
