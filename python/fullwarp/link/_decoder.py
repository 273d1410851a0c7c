"""What a trainer's DataLoader workers do: decode the batches that no other process has taken."""

import contextlib
import functools
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch._utils import ExceptionWrapper

from fullwarp.link import _batch_bytes
from fullwarp.link._batch_ring import SLOTS, BatchRing
from fullwarp.link._fingerprint import is_random_generator
from fullwarp.link._snapshot import Snapshot, is_in_shared_memory, reachable_from


class Task(NamedTuple):
    number: int
    indices: Any
    seed: int
    token: int = 0
    epoch_token: int = 0
    #: It goes to the trainer alone, and not into the ring.
    is_private: bool = False


@dataclass
class Failure:
    """It takes a batch's place, since a program may catch the error and go on with the next."""

    error: Exception | ExceptionWrapper

    def throw(self) -> None:
        if isinstance(self.error, Exception):
            raise self.error
        self.error.reraise()


@dataclass
class Window:
    """How far one trainer may decode ahead of the slowest."""

    trainer: int
    max_bytes: int
    patience: float

    def others(self, ring: BatchRing) -> list[int]:
        """The trainers that are waited for."""
        now = time.monotonic_ns()
        return [
            other
            for other, position in enumerate(ring.positions)
            if position
            and other != self.trainer
            and now - ring.seen_ns[other] < 1e9 * self.patience
            and ring.is_alive(other)
        ]

    def start(self, ring: BatchRing) -> int:
        return min(ring.positions[trainer] for trainer in (self.trainer, *self.others(ring)))

    def length(self, ring: BatchRing) -> int:
        return max(2, min(SLOTS, self.max_bytes // max(1, *ring.sizes[:SLOTS])))

    def has(self, ring: BatchRing, number: int) -> bool:
        return number < self.start(ring) + self.length(ring)


def _seed(generator: Any, seed: int) -> Callable[[], object]:
    """Gives the function that undoes it. Each library has its own names for this."""
    if hasattr(generator, "integers"):
        bits = generator.bit_generator
        state, bits.state = bits.state, type(bits)(seed).state
        return functools.partial(setattr, bits, "state", state)
    if hasattr(generator, "getstate"):
        undo = functools.partial(generator.setstate, generator.getstate())
    else:
        undo = functools.partial(generator.set_state, generator.get_state())
    generator.manual_seed(seed) if hasattr(generator, "manual_seed") else generator.seed(seed % 2**32)
    return undo


@contextlib.contextmanager
def _seeded(seed: int, generators: list[Any]) -> Iterator[None]:
    """A batch is then the same whoever decodes it, and the trainer's own random numbers do not change."""
    seeds = random.Random(seed)
    with contextlib.ExitStack() as stack:
        numpy = getattr(sys.modules.get("numpy"), "random", None)
        for generator in (random, torch.default_generator, numpy, *generators):
            if generator is not None and not isinstance(generator, random.SystemRandom):
                stack.callback(_seed(generator, seeds.getrandbits(62)))
        yield


def _exit_with_trainer(ring_path: str) -> None:
    """PyTorch's worker lives for ever if its parent died while it started, and would keep the ring."""
    while os.path.exists(ring_path):
        time.sleep(0.5)
    os._exit(0)


class Decoder(torch.utils.data.Dataset[list[Any]]):
    """Each item is a list with the batch, or an empty one if the batch is to be found in the ring."""

    def __init__(
        self,
        loader: torch.utils.data.DataLoader[Any],
        address: tuple[str, str],
        window: Window,
        compares: bool,
    ) -> None:
        self._dataset, self._collate, self._init_worker = (
            loader.dataset,
            loader.collate_fn,
            loader.worker_init_fn,
        )
        self._has_batches = loader.batch_sampler is not None
        self._address, self._window, self._compares = address, window, compares
        self._prefetched = (loader.prefetch_factor or 0) * loader.num_workers
        self._generators: list[Any] = []
        self._settings = Snapshot(())
        self._ring: BatchRing | None = None

    def find_generators(self) -> None:
        self._generators = [*filter(is_random_generator, reachable_from(self._dataset, self._collate))]

    def start_worker(self, worker: int) -> None:
        # Programs reach their own data set through this.
        object.__setattr__(torch.utils.data.get_worker_info(), "dataset", self._dataset)
        threading.Thread(target=_exit_with_trainer, args=self._address[:1], daemon=True).start()
        try:
            self._ring = BatchRing(*self._address)
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return  # The trainer has died, or has closed the loader.
        if self._init_worker is not None:
            self._init_worker(worker)
        self.find_generators()
        if self._compares:
            self._settings = Snapshot(
                filter(is_in_shared_memory, reachable_from(self._dataset, self._collate))
            )

    def _decode(self, task: Task, collate: Callable[[Any], Any]) -> Any:
        dataset = self._dataset
        with _seeded(task.seed, self._generators):
            if not self._has_batches:
                return collate(dataset[task.indices])
            if fetch_all := getattr(dataset, "__getitems__", None):
                return collate(fetch_all(task.indices))
            return collate([dataset[index] for index in task.indices])

    def _is_current(self, ring: BatchRing, task: Task) -> bool:
        return ring.tokens[self._window.trainer] == task.token and ring.is_alive(self._window.trainer)

    def _may_share(self, ring: BatchRing, task: Task) -> bool:
        """A worker waits here until its trainer has compared the epoch's first batch."""
        while self._ring is not None and ring.matched[self._window.trainer] != task.epoch_token:
            if not self._is_current(ring, task):
                return False
            time.sleep(0.001)
        return not self._settings.has_changed()

    def decode_unless_taken(self, ring: BatchRing, task: Task) -> list[Any]:
        try:
            return self._try_to_decode(ring, task)
        except Exception as error:
            is_worker = self._ring is not None
            return [Failure(ExceptionWrapper(where="in a DataLoader's worker") if is_worker else error)]

    def _try_to_decode(self, ring: BatchRing, task: Task) -> list[Any]:
        if task.is_private:
            return [self._decode(task, self._collate)]
        with ring.claim(task.number) as is_ours:
            if not is_ours or ring.has(task.number):
                return []
            is_default = self._collate is torch.utils.data.default_collate
            parts = _batch_bytes.to_parts(
                self._decode(task, _batch_bytes.collate_without_copy if is_default else self._collate)
            )
            if self._may_share(ring, task):
                # Batches that all have read stay while there is room, for a trainer that is just starting.
                newest = max(task.number, *ring.numbers)
                keep_from = min(self._window.start(ring), newest + 1 - self._window.length(ring))
                if ring.store(task.number, parts, keep_from):
                    return []
        return [_batch_bytes.from_parts(parts)]

    def __getitem__(self, task: Task) -> list[Any]:
        ring = self._ring
        while ring is not None and self._is_current(ring, task):
            is_near = task.number < ring.private_positions[self._window.trainer] + self._prefetched
            if is_near if task.is_private else self._window.has(ring, task.number):
                return self.decode_unless_taken(ring, task)
            time.sleep(0.005)
        return []
