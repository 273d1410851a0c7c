"""A digest of what an object holds, which is the same in each process that made it in the same way."""

import copyreg
import ctypes
import functools
import hashlib
import io
import logging
import mmap
import os
import pickle
import random
import struct
import sys
import threading
import types
import weakref
from collections.abc import ItemsView, KeysView, ValuesView
from typing import Any

import torch

from fullwarp import _core
from fullwarp.link._batch_bytes import memory_of
from fullwarp.link._user_code import (
    cached_result,
    function_inside,
    is_in_a_library,
    is_omegaconf,
    variables_of,
)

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
#: Its seed, the last call's random parameters, and a table whose order differs by process.
_ALBUMENTATIONS_RECORDS = ("seed", "_base_seed", "params", "applied_config", "_key2func")


def is_random_generator(value: Any) -> bool:
    kind = type(value)
    return isinstance(value, random.Random | torch.Generator) or (
        str(kind.__module__).startswith("numpy.random") and kind.__name__ in ("Generator", "RandomState")
    )


def holds_no_data(value: Any) -> bool:
    """Random generators do not count, since trials differ in their seeds."""
    return not isinstance(value, threading.local) and (
        type(value).__module__ in _MODULES_WITHOUT_DATA
        or isinstance(value, _KINDS_WITHOUT_DATA)
        or is_random_generator(value)
    )


def settings_among(value: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    if "random_generator" not in attributes or "albumentations" not in str(type(value).__mro__):
        return attributes
    return {name: setting for name, setting in attributes.items() if name not in _ALBUMENTATIONS_RECORDS}


def _parts_of_code(
    value: types.FunctionType | types.ModuleType | type, stand_ins: dict[Any, str]
) -> list[Any]:
    variables = None if is_in_a_library(value) else variables_of(value) | stand_ins
    if isinstance(value, types.ModuleType):
        return [value.__name__, variables]
    if isinstance(value, types.FunctionType):
        return [value.__module__, value.__qualname__] if variables is None else [value.__code__, variables]
    if variables is not None:
        return [value.__qualname__, value.__bases__, variables]
    # A program may have set one of these.
    settings = [
        (name, setting)
        for base in value.__mro__
        for name, setting in vars(base).items()
        if isinstance(setting, int | float | str) and not name.startswith("_")
    ]
    return [value.__module__, value.__qualname__, repr(settings)]


def _parts_of_array(value: Any) -> list[Any] | None:
    if isinstance(value, torch.Tensor) and value.is_nested:
        return [*value.unbind()]
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_meta:
        return [str(value.dtype), tuple(value.shape), _core.checksum(memory_of(value.cpu().contiguous()))]
    numpy = sys.modules.get("numpy")
    if numpy is None or type(value) not in (numpy.ndarray, numpy.memmap):
        return None
    whole = value
    while isinstance(whole.base, numpy.ndarray):
        whole = whole.base
    if isinstance(whole, numpy.memmap) and isinstance(whole.base, mmap.mmap) and whole.mode != "c":
        start = whole.offset + value.ctypes.data - whole.ctypes.data
        return [os.fspath(whole.filename), start, value.shape, value.strides, str(value.dtype)]
    items = value.tolist() if value.dtype.hasobject else _core.checksum(value.ravel().view("u1"))
    return [str(value.dtype), value.shape, items]


def _parts_of_holder(value: Any) -> list[Any] | None:
    if isinstance(value, types.MappingProxyType):
        return [*value.items()]
    if isinstance(value, KeysView | ValuesView | ItemsView):
        return [*value]
    if is_omegaconf(value):
        # It also refers to all the settings around it.
        return [sys.modules["omegaconf"].OmegaConf.to_container(value, resolve=True)]
    if isinstance(value, threading.local):
        return [vars(value)]
    if type(value).__module__ in _MODULES_WITHOUT_DATA and hasattr(value, "is_set"):
        return [value.is_set()]
    if type(value).__module__ == "multiprocessing.sharedctypes":
        return [value.get_obj()]
    return [type(value).__name__] if holds_no_data(value) else _parts_of_array(value)


def _parts_of(value: Any) -> list[Any] | None:
    """What stands for a value that pickle would refuse, or write differently in each process. Else None."""
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, staticmethod | classmethod | property | functools.cached_property):
        return [getattr(value, name, None) for name in ("__func__", "fget", "func")]
    if (function := function_inside(value)) is not None:
        return cached_result(value) or [function]
    if isinstance(value, io.IOBase) and isinstance(name := getattr(value, "name", None), str):
        return [os.path.abspath(name)]
    if isinstance(value, os.DirEntry | struct.Struct):
        return [value.path if isinstance(value, os.DirEntry) else value.format]
    if isinstance(value, ctypes._SimpleCData | ctypes.Array | ctypes.Structure):
        return [bytes(value)]
    return _parts_of_holder(value)


class CannotCompare(TypeError):
    pass


class _Digest(pickle.Pickler):
    def __init__(self, stand_ins: dict[int, dict[Any, str]], environment: dict[str, str] | None) -> None:
        """Without an environment it follows no code."""
        self._stand_ins, self._environment = stand_ins, environment
        self._hash = digest = hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=digest.update), 5)

    def of(self, value: Any) -> str:
        self.dump(value)
        return self._hash.hexdigest()[:20]

    def persistent_id(self, value: Any) -> Any:
        # Pickle writes one string twice otherwise than two equal ones, and a set's order differs by process.
        if type(value) is str:
            if self._environment and value in self._environment:
                value += "=" + self._environment[value]
            return b"text " + value.encode(errors="surrogatepass")
        if id(value) in self._stand_ins and None in (stand_ins := self._stand_ins[id(value)]):
            return stand_ins[None].encode()
        if type(value) not in (set, frozenset):
            return None
        # A member's code may read the set.
        inside = self._stand_ins | {id(value): {None: "the set"}}
        return sorted(
            repr(item) if type(item) in (str, int) else _Digest(inside, self._environment).of(item)
            for item in value
        )

    def reducer_override(self, value: Any) -> Any:
        if value is list:
            return NotImplemented
        stand_ins = self._stand_ins.get(id(value), {})
        # As a state, the parts may refer back to the value.
        if isinstance(value, types.FunctionType | types.ModuleType | type):
            return (
                list,
                (),
                [value.__name__] if self._environment is None else _parts_of_code(value, stand_ins),
            )
        try:
            if (parts := _parts_of(value)) is not None:
                return list, (), parts
            reduced = copyreg.dispatch_table.get(type(value), lambda _: value.__reduce_ex__(5))(value)
        except RecursionError:
            raise
        except Exception as error:
            raise CannotCompare(f"a {type(value).__module__}.{type(value).__name__}") from error
        if isinstance(reduced, str):
            return list, (), [reduced]
        state = next(iter(reduced[2:]), None)
        if type(state) is dict:
            state = dict(
                sorted(settings_among(value, state | stand_ins).items(), key=lambda item: str(item[0]))
            )
        return list, (), [*reduced[:2], state, *(items and [*items] for items in reduced[3:5])]


def fingerprint(
    value: Any, stand_ins: dict[int, dict[Any, str]] | None = None, follows_code: bool = True
) -> str:
    """If it follows code, it includes the user's functions and classes, and the variables that they read.

    `stand_ins` has, by an object's id, texts to take the place of its attributes, or under None of all of it.
    """
    # Any text may be used as a variable's name. The lower-case ones are words more often.
    environment = {name: text for name, text in os.environ.items() if name.isupper()}
    try:
        return _Digest(stand_ins or {}, environment if follows_code else None).of(value)
    except RecursionError:
        raise CannotCompare("a very long chain of objects") from None
