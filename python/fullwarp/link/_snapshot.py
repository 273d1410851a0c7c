"""Finds the objects that decoding can reach, and notices a change in them quickly enough for every batch."""

import contextlib
import ctypes
import gc
import io
import itertools
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from fullwarp.link._batch_bytes import is_plain_tensor, memory_of
from fullwarp.link._fingerprint import holds_no_data, settings_among
from fullwarp.link._user_code import function_inside, is_in_a_library, variables_of

_MOST_OBJECTS = 5000
#: A longer list is one of samples. It is watched, but only its first few samples' own contents are.
_MOST_ITEMS, _FIRST_ITEMS = 100, 4
#: Arrays past this much in all are sampled.
_MOST_ARRAY_BYTES, _SAMPLED_ELEMENTS = 4 << 20, 64
_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range, types.CodeType)
_CODE = (types.FunctionType, types.ModuleType, type)
_C_VALUES = (ctypes._SimpleCData, ctypes.Array, ctypes.Structure)


def _is_numpy(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ()))


def _is_array(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, *_C_VALUES)) or _is_numpy(value)


def is_collection(value: Any) -> bool:
    return isinstance(value, list | dict | set | deque) or _is_array(value)


def is_in_shared_memory(value: Any) -> bool:
    """A trainer may be able to change it for workers that are running, as with `multiprocessing.Value`."""
    if _is_numpy(value):
        return bool(value.flags.writeable) and value.base is not None
    return isinstance(value, _C_VALUES) or (is_plain_tensor(value) and value.is_shared())


def _is_opaque(value: Any) -> bool:
    return holds_no_data(value) or _is_array(value) or isinstance(value, io.IOBase | frozenset)


def _dictionary_of(value: Any) -> dict[str, Any]:
    with contextlib.suppress(AttributeError):
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    return {}


def attributes_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, _CODE):
        return {} if is_in_a_library(value) else variables_of(value)
    return {} if _is_opaque(value) else settings_among(value, _dictionary_of(value))


def _items_of(value: Any) -> Any:
    """All else that it refers to, as a list, a dictionary or a set."""
    if type(value) in (list, dict, set):
        return value
    if isinstance(value, _CODE):
        return [] if is_in_a_library(value) else [*getattr(value, "__bases__", ())]
    if (function := function_inside(value)) is not None:
        return [function]
    if _is_opaque(value):
        return []
    dictionary = _dictionary_of(value)
    return [item for item in gc.get_referents(value) if item is not dictionary]


def reachable_from(*roots: Any) -> list[Any]:
    """The nearest come first, in the same order in each process."""
    found, seen = [*roots], set(map(id, roots))
    for value in itertools.islice(found, _MOST_OBJECTS):
        items = [] if isinstance(value, set) else _items_of(value)
        count = _FIRST_ITEMS if len(items) > _MOST_ITEMS else None
        first_items = itertools.islice(items.values() if type(items) is dict else items, count)
        for item in (*attributes_of(value).values(), *first_items):
            if type(item) not in _CONSTANTS and id(item) not in seen:
                seen.add(id(item))
                found.append(item)
    return found[:_MOST_OBJECTS]


def _size_of(value: Any) -> int:
    if isinstance(value, _C_VALUES):
        return ctypes.sizeof(value)
    return value.nbytes if is_plain_tensor(value) or _is_numpy(value) else 0


def _contents_of(value: Any, is_whole: bool) -> Any:
    if isinstance(value, torch.Tensor):
        if is_whole and is_plain_tensor(value):
            return [bytes(memory_of(value.contiguous()))]
        return [value.is_inference() or value._version]
    if _is_numpy(value):
        return [(value if is_whole else value.flat[:: value.size // _SAMPLED_ELEMENTS + 1]).tobytes()]
    return [is_whole and bytes(value)] if isinstance(value, _C_VALUES) else _items_of(value)


def is_same(one: Any, other: Any) -> bool:
    try:
        # Lists and dictionaries compare only the items that were replaced.
        return [one] == [other]
    except Exception:
        return False


class _Copy:
    """One object's own attributes and items, without what those hold in turn."""

    def __init__(self, value: Any, is_whole: bool) -> None:
        self.value, self.is_whole = value, is_whole
        self.attributes, self.contents = attributes_of(value).copy(), _contents_of(value, is_whole).copy()

    def changes(self) -> Iterator[Any]:
        """The attributes' names, and None for the items."""
        if not is_same(attributes := attributes_of(self.value), self.attributes):
            for name in {**self.attributes, **attributes}:
                if not is_same(attributes.get(name, self), self.attributes.get(name, self)):
                    yield name
        if not is_same(_contents_of(self.value, self.is_whole), self.contents):
            yield None


def _can_change(value: Any) -> bool:
    return not (type(value) in (tuple, *_CONSTANTS) or (isinstance(value, _CODE) and is_in_a_library(value)))


class Snapshot:
    def __init__(self, objects: Iterable[Any]) -> None:
        self._copies, room = [], _MOST_ARRAY_BYTES
        for value in filter(_can_change, objects):
            if is_whole := (size := _size_of(value)) <= room:
                room -= size
            self._copies.append(_Copy(value, is_whole))

    def has_changed(self) -> bool:
        return any(True for copy in self._copies for _ in copy.changes())

    def update(self) -> Iterator[tuple[Any, Any]]:
        """Gives each object that has changed, with the attribute's name or None."""
        for index, copy in enumerate(self._copies):
            if names := [*copy.changes()]:
                self._copies[index] = _Copy(copy.value, copy.is_whole)
                yield from ((copy.value, name) for name in names)
