import contextlib
import logging
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fullwarp.link._arguments import Size, size_of

if TYPE_CHECKING:
    from fullwarp.link._comparison import EpochWatch
    from fullwarp.link._trainer import Trainer

_log = logging.getLogger("fullwarp")


class _Batches:
    """As with PyTorch's iterator, a program may catch a batch's error and go on."""

    def __init__(self, results: Iterator[Any], length: int) -> None:
        self._results, self._length, self._is_broken = results, length, False

    def __iter__(self) -> "_Batches":
        return self

    def __len__(self) -> int:
        return self._length

    def __next__(self) -> Any:
        from fullwarp.link._decoder import Failure

        if self._is_broken:
            raise RuntimeError("this epoch cannot go on after its earlier error")
        try:
            batch = next(self._results)
        except BaseException as error:
            self._is_broken = not isinstance(error, StopIteration)
            raise
        if isinstance(batch, Failure):
            batch.throw()
        return batch


class SharedLoader:
    """Wraps a PyTorch DataLoader, so that all the processes with the same one decode each batch once.

    The first epoch waits for `trainers` of them. The others go on without one that takes no batch for
    `patience` seconds. `key` stands for the data set and its settings, which are otherwise compared.
    """

    def __init__(
        self,
        loader: Any,
        name: str,
        *,
        trainers: int = 1,
        max_size: Size = "2GiB",
        patience: float = 30,
        key: Any = None,
    ) -> None:
        import torch

        from fullwarp.link._batch_ring import MOST_TRAINERS
        from fullwarp.link._epochs import Draw

        plain = torch.utils.data.DataLoader
        if not isinstance(loader, plain):
            raise TypeError(
                f"SharedLoader takes a DataLoader and then a name, and not a {type(loader).__name__}"
            )
        if any(
            getattr(type(loader), own, None) is not getattr(plain, own)
            for own in ("__iter__", "_get_iterator")
        ):
            raise TypeError(
                f"a {type(loader).__name__} has its own way to iterate, which sharing would leave out. "
                "Share a plain DataLoader, and do that work on the batches"
            )
        if isinstance(loader.dataset, torch.utils.data.IterableDataset):
            raise TypeError(
                "an IterableDataset cannot be shared, since no process can decode just its next batch"
            )
        if not (isinstance(name, str) and 0 < len(name.encode()) <= 80 and name.isprintable()):
            raise ValueError(f"{name!r} cannot name a loader. Use 1 to 80 bytes, with no control character")
        if not 1 <= trainers <= MOST_TRAINERS:
            raise ValueError(f"trainers must be from 1 to {MOST_TRAINERS}")
        if not patience > 0:
            raise ValueError("patience must be more than zero seconds")
        self.loader, self.name = loader, name
        self._trainers, self._max_bytes, self._patience, self._key = (
            trainers,
            size_of(max_size),
            patience,
            key,
        )
        self._trainer: Trainer | None = None
        self._draw, self._description, self._unique = Draw(loader, name), "", uuid.uuid4().hex
        #: How many groups with this description have turned out to decode other batches.
        self._group = 0
        #: It also keeps the record of what decoding has changed, until the next epoch's has it.
        self._watch: EpochWatch | None = None
        self._warnings: set[str] = set()

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            _log.warning("fullwarp: %s", text)

    def _describe(self) -> str:
        from fullwarp.link._comparison import describe
        from fullwarp.link._fingerprint import CannotCompare

        try:
            return describe(self.loader, self._key)
        except CannotCompare as error:
            if not self._description:
                raise
            # A training that has begun must go on.
            self._warn_once(f"{error}. Until then it shares nothing")
            return self._unique

    def _warn_of_other_data(self, is_first: bool) -> None:
        from fullwarp.link._batch_ring import descriptions_of
        from fullwarp.link._comparison import PARTS

        own = self._description.split(".")
        differences = [
            [part for part, one, other in zip(PARTS, own, parts, strict=False) if one != other]
            for parts in (description.split(".") for description in descriptions_of(self.name))
        ]
        unexpected = [parts for parts in differences if parts and "rank" not in parts]
        if len(own) == len(PARTS) and (nearest := min(unexpected, key=len, default=None)):
            what = "key" if "key" in nearest else " and ".join(nearest)
            # A key would hide a change between epochs.
            advice = ". If the difference does not change the batches, give both the same key=" * is_first
            self._warn_once(
                f"another loader named {self.name!r} differs in its {what}, so they share no batches{advice}"
            )

    def _join(self, description: str, group: int) -> "Trainer":
        from fullwarp.link._batch_ring import open_ring
        from fullwarp.link._epochs import Member
        from fullwarp.link._trainer import Trainer

        is_first, is_changed = not self._description, description != self._description
        member = Member(open_ring(self.name, f"{description}.{group}"), self._max_bytes, self._patience)
        if self._trainer is not None and is_changed:
            member.wait_for_others_from(self._trainer.member)
        self.close()
        self._trainer = Trainer(self.loader, member, compares=self._key is None)
        self._description, self._group = description, group
        if is_changed and not member.others():
            self._warn_of_other_data(is_first)
        member.wait_for_trainers(self._trainers if is_first else 1)
        return self._trainer

    def __iter__(self) -> Iterator[Any]:
        from fullwarp.link._comparison import EpochWatch

        # A program may change its data set between epochs, as to a larger image size.
        description, trainer = self._describe(), self._trainer
        # If it has just changed, it may do so again, and a wait for the others' next epoch would be in vain.
        waits = self._description in ("", description)
        if trainer is None or trainer.has_other_data or description != self._description:
            trainer = self._join(description, 0)
        self._draw.renew()
        results = self._find_group(trainer.begin_epoch(self._draw, waits), waits)
        if self._key is None:
            self._watch = EpochWatch(self.loader, description)
            results = self._watched(results, self._watch)
        return _Batches(results, len(self))

    def _find_group(self, results: Iterator[Any], waits: bool) -> Iterator[Any]:
        from fullwarp.link._trainer import OtherBatches

        while True:
            with contextlib.suppress(OtherBatches):
                yield from results
                return
            self._warn_once(
                f"another loader named {self.name!r} decodes the same samples to another batch, so they "
                "share none. If only random numbers differ, give both the same key="
            )
            results = self._join(self._description, self._group + 1).begin_epoch(self._draw, waits)

    def _notice_change(self, watch: "EpochWatch") -> bool:
        if self._trainer is None or watch is not self._watch or not watch.has_changed():
            return False
        self._trainer.has_other_data = True
        self._warn_once(f"the data of {self.name!r} has changed within an epoch, so the rest is not shared")
        return True

    def _watched(self, results: Iterator[Any], watch: "EpochWatch") -> Iterator[Any]:
        if not self._notice_change(watch):
            watch.note_start()
            for result in results:
                watch.note_decoding()
                yield result
                if self._notice_change(watch):
                    break
        yield from results

    def __len__(self) -> int:
        return len(self.loader)

    def __getattr__(self, name: str) -> Any:
        """`dataset`, `batch_size`, `sampler` and the DataLoader's other attributes."""
        if name == "loader" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("loader", "name") or name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            setattr(self.loader, name, value)

    def close(self) -> None:
        """Leaves the other trainers at once, and stops the workers. Iterating joins them again."""
        trainer, self._trainer = self._trainer, None
        if trainer is not None:
            trainer.close()

    def __enter__(self) -> "SharedLoader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
