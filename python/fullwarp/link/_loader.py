import contextlib
import logging
import os
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fullwarp.link._arguments import Size, size_of

if TYPE_CHECKING:
    from fullwarp.link._trainer import Trainer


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

    def _describe(self, generators: list[Any] | None = None) -> str:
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
                    fingerprint(sampler, loader.dataset),
                ]
            )
            return fingerprint((data, loader.batch_size, len(loader), rank, shard), generators=generators)
        except CannotCompare as error:
            if self._trainer is None:
                raise
            # A training that has begun must go on.
            if not self._changes_itself:
                logging.getLogger("fullwarp").warning("fullwarp: %s. Until then it shares nothing", error)
            return self._unique

    @contextlib.contextmanager
    def _notice_caching(self) -> Iterator[None]:
        """Decoding in this process may fill a cache in the data set, or open its file. That is no change."""
        self._changes_itself = True
        before = self._describe()
        yield
        self._changes_itself = self._describe() != before

    def __iter__(self) -> Iterator[Any]:
        from fullwarp.link._batch_ring import open_ring
        from fullwarp.link._trainer import Trainer

        # A program may change its data set between epochs, as to a larger image size.
        generators: list[Any] = []
        fingerprint = self._describe(generators)
        if self._trainer is None or fingerprint != self._fingerprint:
            is_first = not self._fingerprint
            self.close()
            ring = open_ring(self.name, fingerprint, warns=is_first)
            self._trainer = Trainer(self.loader, ring, self._max_bytes, self._patience, generators)
            self._trainer.wait_for_trainers(self._trainers if is_first else 1)
            self._fingerprint = fingerprint
        return self._epoch(self._trainer, self._trainer.begin_epoch())

    def _epoch(self, trainer: "Trainer", batches: Iterator[Any]) -> Iterator[Any]:
        if self.loader.num_workers == 0 and not self._changes_itself:
            trainer.decoder.around_next = self._notice_caching()
        try:
            yield from batches
        finally:
            trainer.decoder.around_next = None
            if self._changes_itself and trainer is self._trainer:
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
