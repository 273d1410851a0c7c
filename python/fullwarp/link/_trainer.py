"""One process's way through the epochs of a shared loader."""

import contextlib
import copy
import functools
import logging
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

from fullwarp.link import _batch_bytes
from fullwarp.link._batch_ring import ORDER_SLOT, BatchRing
from fullwarp.link._decoder import Decoder, Task, Window
from fullwarp.link._fingerprint import fingerprint

#: Workers skip what others have taken, so each trainer's must see far enough to find a batch that is left.
_TASKS_AHEAD = 64
#: Others wait for a new trainer to catch up, if they have read no more of the epoch than this.
_SHARE_TO_CATCH_UP = 0.1

_LONG_WAIT_SECONDS = 0.1

_trainers: "weakref.WeakSet[Trainer]" = weakref.WeakSet()
_log = logging.getLogger("fullwarp")


class OtherBatches(Exception):
    """This trainer's first batch differs from the others'. It has neither given nor taken one."""


class Epoch(NamedTuple):
    first: int
    seed: int
    order: list[Any]
    #: How many batches the others have read, if this trainer is too late to join them.
    missed: int = 0


def draw_epoch(loader: DataLoader[Any]) -> tuple[int, list[Any]]:
    """Each trainer draws a seed and an order as its DataLoader would, to keep its own random numbers."""
    seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=loader.generator)) >> 1
    # A batch sampler may fill one list again and again.
    return seed, [*(loader.sampler if loader.batch_sampler is None else map(copy.copy, loader.batch_sampler))]


class Tasks:
    """The sampler of the inner DataLoader, which persistent workers keep from one epoch to the next."""

    def __init__(self) -> None:
        self.next: Iterator[Task] = iter(())

    def __iter__(self) -> Iterator[Task]:
        return self.next


def _unchanged(item: Any) -> Any:
    return item


class Trainer:
    def __init__(
        self, loader: DataLoader[Any], ring: BatchRing, max_bytes: int, patience: float, compares: bool
    ) -> None:
        self._loader, self._ring, self._id = loader, ring, ring.add_trainer()
        self._window = Window(self._id, max_bytes, patience)
        self._decoder, self._tasks = Decoder(loader, ring.address, self._window, compares), Tasks()
        self._compares, self._epoch_token = compares, 0
        #: Once it is set, this trainer decodes the rest of the epoch by itself.
        self.has_other_data = False
        self._pins = loader.pin_memory and torch.cuda.is_available()
        self._epochs_begun, self._thread = 0, threading.get_ident()
        _trainers.add(self)
        #: Before this batch, another process's claim is not waited for, since it may be stopped.
        self._distrust_until = 0
        self._workers: DataLoader[Any] | None = None

    def _start_workers(self, seed: int) -> DataLoader[Any]:
        loader = self._loader
        workers = DataLoader(
            self._decoder,
            batch_size=None,
            sampler=self._tasks,
            collate_fn=_unchanged,
            num_workers=loader.num_workers,
            prefetch_factor=max(loader.prefetch_factor or 2, _TASKS_AHEAD // loader.num_workers),
            worker_init_fn=self._decoder.start_worker,
            multiprocessing_context=loader.multiprocessing_context,
            # Workers that started within an epoch would copy a data set that may have changed since.
            persistent_workers=True,
            timeout=loader.timeout,
            generator=torch.Generator().manual_seed(seed),
        )
        # The next iterator waits for every worker, so all have their snapshots before the program goes on.
        self._tasks.next = iter(())
        iter(workers)
        return workers

    def _end_workers(self) -> None:
        if not self._loader.persistent_workers:
            self._workers = None

    def _move_to(self, number: int) -> None:
        self._ring.seen_ns[self._id] = time.monotonic_ns()
        self._ring.positions[self._id], self._thread = number, threading.get_ident()

    def _leave_other_loaders(self) -> None:
        """The trainer that this one waits for may be waiting for it there, as in a validation loader."""
        for other in [*_trainers]:
            if other is not self and other._thread == threading.get_ident() and not other._ring.is_closed:
                other._ring.seen_ns[other._id] = -(1 << 62)

    def _wait_until(self, is_done: Callable[[], object], seconds: float = float("inf")) -> bool:
        start, pause = time.monotonic(), 0.0001
        while not is_done():
            if time.monotonic() - start > seconds:
                return False
            if time.monotonic() - start > _LONG_WAIT_SECONDS:
                self._leave_other_loaders()
            time.sleep(pause := min(2 * pause, 0.003))
            self._ring.seen_ns[self._id] = time.monotonic_ns()
        return True

    def wait_for_trainers(self, count: int) -> None:
        ring = self._ring
        self._move_to(max(1, ring.newest_epoch[0]))
        if not self._wait_until(
            lambda: ring.newest_epoch[0] or len(self._window.others(ring)) + 1 >= count, self._window.patience
        ):
            _log.warning(
                "fullwarp: fewer than %d trainers came in %g s. Starting without the rest",
                count,
                self._window.patience,
            )

    def _try_to_agree(self, seed: int, order: list[Any]) -> Epoch | None:
        """Joins the newest epoch, or begins one with that order once all the others know of the newest."""
        ring = self._ring
        first, last = ring.newest_epoch[:2]
        if first > ring.epochs[self._id]:
            ahead = max(ring.positions[other] - first for other in (self._id, *self._window.others(ring)))
            is_early = ahead <= max(self._window.length(ring), _SHARE_TO_CATCH_UP * len(order))
            ring.epochs[self._id] = first
            if not is_early or ring.sizes[ORDER_SLOT] == 0:
                self._move_to(last + 1)
            if ring.sizes[ORDER_SLOT] > 0:
                seed, order = _batch_bytes.read(ring.read_slot(ORDER_SLOT))
                return Epoch(first, seed, order, missed=0 if is_early else ahead)
        if any(ring.epochs[other] < first for other in self._window.others(ring)):
            return None
        # In this sequence, a death leaves no order under the wrong numbers, and no number is used twice.
        ring.clear_slot(ORDER_SLOT)
        ring.newest_epoch[1] = last + len(order)
        ring.newest_epoch[0] = ring.epochs[self._id] = last + 1
        ring.write_slot(ORDER_SLOT, _batch_bytes.to_parts((seed, order)))
        return Epoch(last + 1, seed, order)

    def _agree_on_epoch(self, seed: int, order: list[Any]) -> Epoch | None:
        """None if a stopped process holds the order."""
        found: list[Epoch | None] = []

        def is_settled() -> bool:
            with self._ring.lock_slot(ORDER_SLOT, self._window.patience) as is_held:
                found[:] = [self._try_to_agree(seed, order) if is_held else None]
                return not is_held or found[0] is not None

        self._wait_until(is_settled)
        return found[0]

    def _compare_first_batch(self, epoch: Epoch, batch: Any) -> None:
        """This finds what comparing the data sets cannot see, such as a setting inside a library."""
        digest = int(fingerprint(batch, follows_code=False)[:15], 16)
        if not self._ring.match_first_batch(epoch.first, digest, self._window.patience):
            raise OtherBatches

    def _enter_epoch(self, seed: int, order: list[Any]) -> Epoch | None:
        while (epoch := self._agree_on_epoch(seed, order)) and epoch.missed:
            # An epoch may take hours, and the wait would be in vain for a trainer with other data.
            if self._compares:
                self._compare_first_batch(
                    epoch, *next(self._start(epoch._replace(order=epoch.order[:1]), 0, 1))
                )
                self._end_workers()
            if epoch.missed < len(order):
                _log.warning(
                    "fullwarp: the other trainers are at batch %d of %d. Joining them at their next epoch",
                    epoch.missed,
                    len(order),
                )
        return epoch

    def begin_epoch(self, seed: int, order: list[Any]) -> Iterator[Any]:
        """Its first batch may raise `OtherBatches`."""
        self._epochs_begun += 1
        self._ring.tokens[self._id] += 1
        self._epoch_token = self._ring.tokens[self._id]
        self._end_workers()
        return self._batches(seed, order, self._epochs_begun)

    def _start(self, epoch: Epoch, index: int, private: int) -> Generator[list[Any], None, None]:
        """The decoder's result for each batch from `index`. So many as `private` do not use the ring."""
        self._ring.tokens[self._id] += 1
        token = self._ring.tokens[self._id]
        tasks = (
            Task(
                epoch.first + i, epoch.order[i], epoch.seed + i, token, self._epoch_token, i < index + private
            )
            for i in range(index, len(epoch.order))
        )
        if self._loader.num_workers == 0:
            self._decoder.find_generators()
            yield from (self._decoder.decode_unless_taken(self._ring, task) for task in tasks)
            return
        if self._workers is None:
            self._workers = self._start_workers(epoch.seed)
        self._tasks.next = tasks
        results = iter(self._workers)
        try:
            yield from results
        finally:
            # The workers must stop waiting for room before they are joined.
            if not self._ring.is_closed and self._ring.tokens[self._id] == token:
                self._ring.tokens[self._id] += 1

    def _decode_ahead(self, epoch: Epoch, number: int) -> None:
        """A trainer with no workers does this while another decodes its batch."""
        ring = self._ring
        for later in range(number + 1, min(number + _TASKS_AHEAD, epoch.first + len(epoch.order))):
            if not ring.has(later) and not ring.is_claimed(later):
                index = later - epoch.first
                # An error belongs to that batch's turn.
                with contextlib.suppress(Exception):
                    if self._window.has(ring, later):
                        self._decoder.decode_unless_taken(
                            ring, Task(later, epoch.order[index], epoch.seed + index)
                        )
                return

    def _from_ring(self, epoch: Epoch, number: int) -> list[Any]:
        """Empty if the batch has been evicted, or its decoder has died or stopped."""
        ring = self._ring

        def is_settled() -> bool:
            if ring.has(number) or not ring.is_claimed(number):
                return True
            if self._workers is None:
                self._decode_ahead(epoch, number)
            return False

        if number >= self._distrust_until and not self._wait_until(is_settled, self._window.patience):
            self._distrust_until = number + _TASKS_AHEAD
        return ring.load(number, functools.partial(_batch_bytes.read, pin_memory=self._pins))

    def _shared_batches(self, epoch: Epoch) -> Generator[Any, None, None]:
        self._move_to(epoch.first)
        if not self._compares:
            self._ring.matched[self._id] = self._epoch_token
        results = self._start(epoch, 0, 1 if self._compares else 0)
        try:
            for index, number in enumerate(range(epoch.first, epoch.first + len(epoch.order))):
                self._wait_until(functools.partial(self._window.has, self._ring, number))
                batch = next(results) or self._from_ring(epoch, number)
                if not batch:
                    results.close()
                    results = self._start(epoch, index, 1)
                    batch = next(results)
                if index == 0 and self._compares:
                    self._compare_first_batch(epoch, batch[0])
                    self._ring.matched[self._id] = self._epoch_token
                self._move_to(number + 1)
                yield batch.pop()
        finally:
            results.close()

    def _own_batches(self, epoch: Epoch, index: int) -> Generator[Any, None, None]:
        self._move_to(0)
        with contextlib.closing(self._start(epoch, index, len(epoch.order))) as results:
            yield from map(list.pop, results)

    def _batches(self, seed: int, order: list[Any], count: int) -> Iterator[Any]:
        if not order:
            return
        self._require_current(count)
        shared = None if self.has_other_data else self._enter_epoch(seed, order)
        epoch = shared or Epoch(1, seed, order)
        batches = self._shared_batches(epoch) if shared else self._own_batches(epoch, 0)
        try:
            for index in range(len(epoch.order)):
                self._require_current(count)
                if shared and self.has_other_data:
                    batches.close()
                    shared, batches = None, self._own_batches(epoch, index)
                yield pin_memory(next(batches)) if self._pins else next(batches)
        finally:
            batches.close()
            if count == self._epochs_begun and not self._ring.is_closed:
                self._move_to(epoch.first + len(epoch.order) if shared else 0)
                self._end_workers()

    def _require_current(self, count: int) -> None:
        if count != self._epochs_begun:
            raise RuntimeError(
                "this iterator has ended, since its SharedLoader was closed or began another epoch"
            )

    def close(self) -> None:
        self._epochs_begun += 1
        if not self._ring.is_closed:
            self._ring.tokens[self._id] += 1
        self._workers = None
        self._ring.close()
