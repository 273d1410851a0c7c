import contextlib
import logging
import os
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fullwarp.link._arguments import Size, size_of

if TYPE_CHECKING:
    from fullwarp.link._snapshot import Snapshot
    from fullwarp.link._trainer import Trainer

_log = logging.getLogger("fullwarp")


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

        if not isinstance(loader, torch.utils.data.DataLoader):
            raise TypeError(
                f"SharedLoader takes a DataLoader and then a name, and not a {type(loader).__name__}"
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
        self._fingerprint, self._changes_itself, self._unique = "", False, uuid.uuid4().hex
        #: How many groups with this fingerprint have turned out to decode other batches.
        self._group = 0

    def _describe(self) -> str:
        import torch

        from fullwarp.link._fingerprint import CannotCompare, fingerprint

        loader = self.loader
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        # The ranks of one training must get other samples, and the shards of one epoch.
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = str(torch.distributed.get_rank()) if is_distributed else os.environ.get("RANK", "0")
        inner = getattr(sampler, "sampler", sampler)
        shard = [
            getattr(inner, name, None)
            for name in ("rank", "num_replicas", "seed", "epoch")
            if hasattr(inner, "rank")
        ]
        try:
            data = (
                [self._key]
                if self._key is not None
                else [
                    loader.dataset,
                    loader.collate_fn,
                    loader.worker_init_fn,
                    fingerprint(sampler, without=loader.dataset),
                    # Relative paths lead to other files from another folder.
                    os.getcwd(),
                ]
            )
            return fingerprint((data, loader.batch_size, len(loader), rank, shard))
        except CannotCompare as error:
            if self._trainer is None:
                raise
            # A training that has begun must go on.
            if not self._changes_itself:
                _log.warning("fullwarp: %s. Until then it shares nothing", error)
            return self._unique

    def _join(self, fingerprint: str, group: int) -> "Trainer":
        from fullwarp.link._batch_ring import open_ring
        from fullwarp.link._trainer import Trainer

        is_first = not self._fingerprint
        self.close()
        ring = open_ring(self.name, f"{fingerprint}-{group}", warns=is_first)
        self._trainer = Trainer(
            self.loader, ring, self._max_bytes, self._patience, compares=self._key is None
        )
        self._trainer.wait_for_trainers(self._trainers if is_first else 1)
        self._fingerprint, self._group = fingerprint, group
        return self._trainer

    def _snapshot(self, of_settings: bool) -> "Snapshot":
        from fullwarp.link._snapshot import Snapshot, is_shared_setting, reachable_from

        objects = reachable_from(self.loader.dataset, self.loader.collate_fn) if self._key is None else []
        return Snapshot(filter(is_shared_setting, objects) if of_settings else objects)

    def __iter__(self) -> Iterator[Any]:
        from fullwarp.link._trainer import draw_epoch

        # A program may change its data set between epochs, as to a larger image size.
        fingerprint, trainer = self._describe(), self._trainer
        if trainer is None or trainer.has_other_data or fingerprint != self._fingerprint:
            trainer = self._join(fingerprint, 0)
        seed, order = draw_epoch(self.loader)
        batches = self._find_group(trainer.begin_epoch(seed, order), seed, order)
        return self._watch(batches, self._snapshot(of_settings=False))

    def _find_group(self, batches: Iterator[Any], seed: int, order: list[Any]) -> Iterator[Any]:
        from fullwarp.link._trainer import OtherBatches

        while True:
            with contextlib.suppress(OtherBatches):
                yield from batches
                return
            if self._group == 0:
                _log.warning(
                    "fullwarp: another loader named %r decodes the same samples to another batch, so they "
                    "share none. If only random numbers differ, give both the same key=",
                    self.name,
                )
            batches = self._join(self._fingerprint, self._group + 1).begin_epoch(seed, order)

    def _notice_change(self, snapshot: "Snapshot") -> None:
        if self._trainer is not None and not self._trainer.has_other_data and snapshot.has_changed():
            self._trainer.has_other_data = True
            _log.warning(
                "fullwarp: the data of %r has changed, so the rest of this epoch is not shared", self.name
            )

    def _watch(self, batches: Iterator[Any], snapshot: "Snapshot") -> Iterator[Any]:
        """Tells what the training loop changes from what decoding does, such as filling a cache."""
        self._notice_change(snapshot)
        # Workers have their own copy of the data set, but for what is in shared memory.
        if has_workers := self.loader.num_workers > 0:
            snapshot = self._snapshot(of_settings=True)
        try:
            for batch in batches:
                if not has_workers and snapshot.has_changed():
                    self._changes_itself, snapshot = True, self._snapshot(of_settings=False)
                yield batch
                self._notice_change(snapshot)
        finally:
            if self._changes_itself and self._trainer is not None and not snapshot.has_changed():
                self._fingerprint = self._describe()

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
