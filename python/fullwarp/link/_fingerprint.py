"""A digest of what an object holds, which is the same in each process that made it in the same way."""

import copyreg
import functools
import hashlib
import io
import logging
import mmap
import os
import pickle
import random
import sys
import types
import weakref
from typing import Any

import torch

from fullwarp import _core
from fullwarp.link._batch_bytes import memory_of
from fullwarp.link._user_code import inputs_of, is_in_a_library, members_of

#: Their classes are locks, queues and caches.
_MODULES_WITHOUT_DATA = (
    "_thread",
    "threading",
    "multiprocessing.synchronize",
    "multiprocessing.queues",
    "queue",
    "_queue",
    "_weakrefset",
)
_KINDS_WITHOUT_DATA = (
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    logging.Logger,
    logging.LoggerAdapter,
    weakref.WeakKeyDictionary,
)


def is_random_generator(value: Any) -> bool:
    kind = type(value)
    return isinstance(value, random.Random | torch.Generator) or (
        str(kind.__module__).startswith("numpy.random") and kind.__name__ in ("Generator", "RandomState")
    )


def holds_no_data(value: Any) -> bool:
    """Random generators do not count, since trials differ in their seeds."""
    return (
        type(value).__module__ in _MODULES_WITHOUT_DATA
        or isinstance(value, _KINDS_WITHOUT_DATA)
        or is_random_generator(value)
    )


def function_inside(value: Any) -> Any:
    """For a wrapper that only caches or compiles it. Else None."""
    is_wrapper = isinstance(value, functools._lru_cache_wrapper) or type(value).__name__ == "CPUDispatcher"
    return value.__wrapped__ if is_wrapper else None


def _parts_of_code(value: types.FunctionType | types.ModuleType | type) -> list[Any]:
    is_own = not is_in_a_library(value)
    if isinstance(value, types.ModuleType):
        return [value.__name__, is_own and members_of(value)]
    if isinstance(value, types.FunctionType):
        return [value.__code__, inputs_of(value)] if is_own else [value.__module__, value.__qualname__]
    if is_own:
        return [value.__qualname__, value.__bases__, members_of(value)]
    # A program may have set one of these.
    settings = [
        (name, setting)
        for base in value.__mro__
        for name, setting in vars(base).items()
        if isinstance(setting, int | float | str) and not name.startswith("_")
    ]
    return [value.__module__, value.__qualname__, repr(settings)]


def _parts_of_array(value: Any) -> list[Any] | None:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_meta:
        return [str(value.dtype), tuple(value.shape), _core.checksum(memory_of(value.cpu().contiguous()))]
    numpy = sys.modules.get("numpy")
    if numpy is None or type(value) not in (numpy.ndarray, numpy.memmap):
        return None
    if type(value) is numpy.memmap and isinstance(value.base, mmap.mmap):
        return [os.fspath(value.filename), value.offset, value.shape, value.strides, value.dtype]
    items = value.tolist() if value.dtype.hasobject else _core.checksum(value.ravel().view("u1"))
    return [str(value.dtype), value.shape, items]


def _parts_of(value: Any) -> list[Any] | None:
    """What stands for a value that pickle would refuse, or write differently in each process. Else None."""
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, staticmethod | classmethod | property | functools.cached_property):
        return [getattr(value, name, None) for name in ("__func__", "fget", "func")]
    if isinstance(value, types.MappingProxyType):
        return [*value.items()]
    if (function := function_inside(value)) is not None:
        return [function]
    if isinstance(value, io.IOBase) and isinstance(name := getattr(value, "name", None), str):
        return [os.path.abspath(name)]
    if type(value).__module__ == "multiprocessing.sharedctypes":
        return [bytes(value.get_obj() if hasattr(value, "get_obj") else value)]
    return [type(value).__name__] if holds_no_data(value) else _parts_of_array(value)


class CannotCompare(TypeError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"the loader's data or code uses {what}, which cannot be compared. "
            "Give key=, with all that sets this data apart, such as its file's name"
        )


class _Digest(pickle.Pickler):
    def __init__(self, without: list[Any], follows_code: bool) -> None:
        self._without, self._follows_code = without, follows_code
        self._hash = digest = hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=digest.update), 5)

    def of(self, value: Any) -> str:
        self.dump(value)
        return self._hash.hexdigest()[:32]

    def persistent_id(self, value: Any) -> Any:
        # Pickle writes one string twice otherwise than two equal ones, and a set's order differs by process.
        if type(value) is str:
            return b"text " + value.encode(errors="surrogatepass")
        if id(value) in self._without:
            return 0
        if type(value) not in (set, frozenset):
            return None
        # A member's code may read the set.
        without = [*self._without, id(value)]
        return sorted(
            repr(item) if type(item) in (str, int) else _Digest(without, self._follows_code).of(item)
            for item in value
        )

    def reducer_override(self, value: Any) -> Any:
        if value is list:
            return NotImplemented
        # As a state, the parts may refer back to the value.
        if isinstance(value, types.FunctionType | types.ModuleType | type):
            return list, (), _parts_of_code(value) if self._follows_code else [value.__name__]
        if (parts := _parts_of(value)) is not None:
            return list, (), parts
        try:
            reduced = copyreg.dispatch_table.get(type(value), lambda _: value.__reduce_ex__(5))(value)
        except RecursionError:
            raise
        except Exception as error:
            raise CannotCompare(f"a {type(value).__module__}.{type(value).__name__}") from error
        if isinstance(reduced, str):
            return list, (), [reduced]
        return list, (), [*reduced[:3], *(items and [*items] for items in reduced[3:5])]


def fingerprint(value: Any, *, without: Any = None, follows_code: bool = True) -> str:
    """If it follows code, it includes the user's functions and classes, and the variables that they read."""
    try:
        return _Digest([] if without is None else [id(without)], follows_code).of(value)
    except RecursionError:
        raise CannotCompare("a very long chain of objects") from None
