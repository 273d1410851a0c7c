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
        from fullwarp.link._fingerprint import fingerprint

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
        self._fingerprint = ""
        # An epoch's order is shared, so it may change. Which samples the sampler draws from may not.
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self._sampling = fingerprint(sampler, without=loader.dataset) if key is None else ""

    def _describe(self) -> str:
        from fullwarp.link._fingerprint import fingerprint

        loader = self.loader
        data = (loader.dataset, loader.collate_fn, loader.worker_init_fn) if self._key is None else self._key
        rank = getattr(loader.sampler, "rank", None)
        return fingerprint((data, self._sampling, loader.batch_size, len(loader), rank))

    def __iter__(self) -> Iterator[Any]:
        from fullwarp.link._batch_ring import open_ring
        from fullwarp.link._trainer import Trainer

        # A program may change its data set between epochs, as to a larger image size.
        fingerprint = self._describe()
        if self._trainer is None or fingerprint != self._fingerprint:
            self.close()
            ring = open_ring(self.name, fingerprint)
            self._trainer = Trainer(self.loader, ring, self._max_bytes, self._patience)
            self._trainer.wait_for_trainers(self._trainers)
            self._fingerprint = fingerprint
        return self._epoch(self._trainer.begin_epoch())

    def _epoch(self, batches: Iterator[Any]) -> Iterator[Any]:
        try:
            yield from batches
        finally:
            # Decoding in this process may have filled a cache in the data set, which is no change.
            if self.loader.num_workers == 0:
                self._fingerprint = self._describe()

    def __len__(self) -> int:
        return len(self.loader)

    def __getattr__(self, name: str) -> Any:
        """`dataset`, `batch_size`, `sampler` and the DataLoader's other attributes."""
        if name == "loader" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.loader, name)

    def close(self) -> None:
        """Leaves the other trainers at once, and stops the workers. Iterating joins them again."""
        trainer, self._trainer = self._trainer, None
        if trainer is not None:
            trainer.close()

    def __enter__(self) -> "SharedLoader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
