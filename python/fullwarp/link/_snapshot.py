"""Finds the objects that decoding can reach, and notices a change in them quickly enough for every batch."""

import contextlib
import ctypes
import gc
import io
import itertools
import sys
import types
from collections.abc import Iterable
from typing import Any

import torch

from fullwarp.link._batch_bytes import is_plain_tensor, memory_of
from fullwarp.link._fingerprint import function_inside, holds_no_data
from fullwarp.link._user_code import inputs_of, is_in_a_library, members_of

_MOST_OBJECTS = 5000
#: A longer list is one of samples. It is watched, but only its first few samples' own contents are.
_MOST_ITEMS, _FIRST_ITEMS = 100, 4
#: Arrays past this much in all are sampled.
_MOST_ARRAY_BYTES, _SAMPLED_ELEMENTS = 4 << 20, 64
#: More shared memory than this is a cache, and no setting.
_MOST_SETTING_BYTES = 128
_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range, types.CodeType)


def _is_array(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, getattr(sys.modules.get("numpy"), "ndarray", ())))


def _references(value: Any) -> Any:
    """A list, a dictionary or a set, which is equal to an earlier copy until the value changes."""
    if type(value) in (list, dict, set):
        return value
    if isinstance(value, types.FunctionType):
        return [] if is_in_a_library(value) else inputs_of(value)
    if isinstance(value, type | types.ModuleType):
        return (
            [] if is_in_a_library(value) else [*members_of(value).values(), *getattr(value, "__bases__", ())]
        )
    if (function := function_inside(value)) is not None:
        return [function]
    if holds_no_data(value) or _is_array(value) or isinstance(value, io.IOBase | frozenset):
        return []
    # Python makes an object's dictionary when it is first asked for, which would look like a change.
    with contextlib.suppress(AttributeError):
        object.__getattribute__(value, "__dict__")
    return gc.get_referents(value)


def reachable_from(*roots: Any) -> list[Any]:
    """The nearest come first, in the same order in each process."""
    found, seen = [*roots], set(map(id, roots))
    for value in itertools.islice(found, _MOST_OBJECTS):
        references = _references(value)
        items: Iterable[Any] = references.values() if type(references) is dict else references
        if isinstance(value, set) or (
            isinstance(value, list | tuple | dict) and len(references) > _MOST_ITEMS
        ):
            items = itertools.islice(items, 0 if isinstance(value, set) else _FIRST_ITEMS)
        for item in items:
            if type(item) not in _CONSTANTS and id(item) not in seen:
                seen.add(id(item))
                found.append(item)
    return found[:_MOST_OBJECTS]


def _is_c_value(value: Any) -> bool:
    return isinstance(value, ctypes._SimpleCData | ctypes.Array | ctypes.Structure)


def is_shared_setting(value: Any) -> bool:
    """A trainer can change it for workers that are running, as with `multiprocessing.Value`."""
    if _is_c_value(value):
        return ctypes.sizeof(value) <= _MOST_SETTING_BYTES
    return is_plain_tensor(value) and value.is_shared() and value.nbytes <= _MOST_SETTING_BYTES


def _size_of(value: Any) -> int:
    if _is_c_value(value):
        return ctypes.sizeof(value)
    return value.nbytes if is_plain_tensor(value) or (_is_array(value) and not torch.is_tensor(value)) else 0


def _contents(value: Any, is_whole: bool) -> Any:
    if isinstance(value, torch.Tensor):
        if is_whole and is_plain_tensor(value):
            return [bytes(memory_of(value.contiguous()))]
        return [value.is_inference() or value._version]
    if _is_array(value):
        return [(value if is_whole else value.flat[:: value.size // _SAMPLED_ELEMENTS + 1]).tobytes()]
    return [is_whole and bytes(value)] if _is_c_value(value) else _references(value)


class Snapshot:
    def __init__(self, objects: Iterable[Any]) -> None:
        self._entries, room = [], _MOST_ARRAY_BYTES
        for value in objects:
            if is_whole := (size := _size_of(value)) <= room:
                room -= size
            contents = _contents(value, is_whole)
            if (contents or contents is value) and type(value) is not tuple:
                self._entries.append((value, is_whole, contents.copy()))

    def has_changed(self) -> bool:
        try:
            return any(_contents(value, is_whole) != copy for value, is_whole, copy in self._entries)
        except Exception:
            # `!=` looks only at items that were replaced, and arrays refuse it.
            return True
