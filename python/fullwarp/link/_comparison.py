"""What a loader's data is before an epoch, and whether the program changes it within one."""

import inspect
import os
import sys
import weakref
from typing import Any

import torch
from torch.utils.data import DataLoader

from fullwarp.link._fingerprint import CannotCompare, fingerprint
from fullwarp.link._snapshot import (
    Snapshot,
    attributes_of,
    is_collection,
    is_in_shared_memory,
    is_same,
    reachable_from,
)

PARTS = ("data set", "collate_fn", "sampler", "working folder", "key", "batch size or length", "rank")


class _SideEffect:
    """What decoding in this process has changed: an object's attribute, or with no name its items.

    Each trainer decodes other batches, so caches and the like come to differ. Until the program changes it
    too, the loader's description from before stands for it.
    """

    def __init__(self, holder: Any, name: Any, description: str) -> None:
        self.holder, self.name, self.description = holder, name, description
        self.record()

    def _value(self) -> Any:
        return self.holder if self.name is None else attributes_of(self.holder).get(self.name)

    def record(self) -> None:
        self._recorded = self._value()
        self._snapshot = Snapshot(reachable_from(self._recorded))

    def has_changed(self) -> bool:
        return not is_same(self._value(), self._recorded) or self._snapshot.has_changed()


#: They are the whole process's, since a training and a validation loader may fill one cache.
_side_effects: weakref.WeakValueDictionary[tuple[int, Any], _SideEffect] = weakref.WeakValueDictionary()


def _stand_ins() -> dict[int, dict[Any, str]]:
    stand_ins: dict[int, dict[Any, str]] = {}
    for (holder, name), effect in [*_side_effects.items()]:
        if effect.has_changed():
            _side_effects.pop((holder, name), None)
        else:
            stand_ins.setdefault(holder, {})[name] = effect.description
    return stand_ins


def _rank_and_shard(sampler: Any) -> tuple[str, list[Any]]:
    """The ranks of one training must get other samples, and the shards of one epoch."""
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    rank = str(torch.distributed.get_rank()) if is_distributed else os.environ.get("RANK", "0")
    inner = sampler if hasattr(sampler, "rank") else getattr(sampler, "sampler", sampler)
    if hasattr(inner, "rank"):
        return rank, [getattr(inner, name, None) for name in ("rank", "num_replicas", "seed", "epoch")]
    accelerate = getattr(sys.modules.get("accelerate.state"), "PartialState", None)
    expects_sharding = getattr(accelerate, "_shared_state", None) or {"lightning", "pytorch_lightning"} & {
        *sys.modules
    }
    if is_distributed and torch.distributed.get_world_size() > 1 and expects_sharding:
        raise ValueError(
            "every rank would get every sample, since Lightning and Accelerate cannot divide a SharedLoader "
            "between ranks. Give its DataLoader a DistributedSampler"
        )
    return rank, []


def _fingerprint_of(part: str, value: Any, stand_ins: dict[int, dict[Any, str]]) -> str:
    try:
        return fingerprint(value, stand_ins)
    except CannotCompare as error:
        owner = f" (a method of a {type(value.__self__).__name__})" if inspect.ismethod(value) else ""
        raise CannotCompare(
            f"the loader's {part}{owner} uses {error}, which cannot be compared. "
            "Give key=, with all that sets this data apart, such as its file's name"
        ) from error.__cause__


def describe(loader: DataLoader[Any], key: Any) -> str:
    """A digest for each of `PARTS`, with dots between them. It may raise `CannotCompare`."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    rank, shard = _rank_and_shard(sampler)
    # Relative paths lead to other files from another folder.
    data = [[loader.dataset, loader.worker_init_fn], loader.collate_fn, [sampler, shard], os.getcwd()]
    values = [
        *(data if key is None else [None, None, shard, None]),
        key,
        (loader.batch_size, len(loader)),
        rank,
    ]
    stand_ins, digests = _stand_ins() if key is None else {}, []
    for part, value in zip(PARTS, values, strict=True):
        digests.append(_fingerprint_of(part, value, stand_ins))
        if key is None:
            stand_ins[id(loader.dataset)] = {None: "the data set"}
    return ".".join(digests)


class EpochWatch:
    """Tells what the training loop changes from what decoding does."""

    def __init__(self, loader: DataLoader[Any], description: str) -> None:
        self._objects = reachable_from(loader.dataset, loader.collate_fn)
        self._has_workers, self._description = loader.num_workers > 0, description
        self._snapshot = Snapshot(self._objects)
        held = set(map(id, self._objects))
        self._effects = {place: effect for place, effect in [*_side_effects.items()] if place[0] in held}

    def has_changed(self) -> bool:
        return self._snapshot.has_changed() or any(effect.has_changed() for effect in self._effects.values())

    def note_start(self) -> None:
        if self._has_workers:
            # From now on they have their own copy of all the rest.
            self._snapshot = Snapshot(filter(is_in_shared_memory, self._objects))

    def note_decoding(self) -> None:
        if self._has_workers:
            return
        for effect in self._effects.values():
            if effect.has_changed():
                effect.record()
        for holder, name in self._snapshot.update():
            if (place := (id(holder), name)) not in self._effects and (
                name is not None or is_collection(holder)
            ):
                self._effects[place] = _side_effects[place] = _SideEffect(holder, name, self._description)
