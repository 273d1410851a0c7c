"""One process's way through the epochs of a shared loader."""

import contextlib
import functools
import logging
from collections.abc import Generator, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

from fullwarp.link import _batch_bytes
from fullwarp.link._decoder import Decoder, Failure, Task
from fullwarp.link._epochs import Draw, Epoch, Member
from fullwarp.link._fingerprint import fingerprint

#: Workers skip what others have taken, so each trainer's must see far enough to find a batch that is left.
_TASKS_AHEAD = 64

_log = logging.getLogger("fullwarp")


class OtherBatches(Exception):
    """This trainer's first batch differs from the others'. It has neither given nor taken one."""


class Tasks:
    """The sampler of the inner DataLoader, which persistent workers keep from one epoch to the next."""

    def __init__(self) -> None:
        self.next: Iterator[Task] = iter(())

    def __iter__(self) -> Iterator[Task]:
        return self.next


def _unchanged(item: Any) -> Any:
    return item


class Trainer:
    def __init__(self, loader: DataLoader[Any], member: Member, compares: bool) -> None:
        self._loader, self.member = loader, member
        self._ring, self._id, self._window = member.ring, member.id, member.window
        self._decoder, self._tasks = Decoder(loader, self._ring.address, self._window, compares), Tasks()
        self._compares, self._epoch_token = compares, 0
        #: Once it is set, this trainer decodes the rest of the epoch by itself.
        self.has_other_data = False
        self._pins = loader.pin_memory and torch.cuda.is_available()
        self._epochs_begun = 0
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

    def _end_workers(self, even_persistent: bool = False) -> None:
        if self._workers is not None and (even_persistent or not self._loader.persistent_workers):
            # A traceback may keep the iterator, which a later worker would then try to end.
            self._workers._iterator._shutdown_workers()  # type: ignore[union-attr]
            self._workers = None

    def _compare_first_batch(self, epoch: Epoch, batch: Any) -> None:
        """This finds what comparing the data sets cannot see, such as a setting inside a library."""
        digest = int(fingerprint(batch, follows_code=False)[:15], 16)
        if not self._ring.match_first_batch(epoch.first, digest, self._window.patience):
            raise OtherBatches

    def _enter_epoch(self, draw: Draw, waits: bool) -> Epoch | None:
        while (epoch := self.member.agree_on_epoch(draw)) and epoch.missed:
            if not waits:
                return None
            # An epoch may take hours, and the wait would be in vain for a trainer with other data.
            if self._compares:
                (batch,) = next(self._start(epoch._replace(order=epoch.order[:1]), 0, 1))
                self._end_workers()
                if not isinstance(batch, Failure):
                    self._compare_first_batch(epoch, batch)
            if epoch.missed < len(epoch.order):
                _log.warning(
                    "fullwarp: the other trainers are at batch %d of %d. Joining them at their next epoch",
                    epoch.missed,
                    len(epoch.order),
                )
        return epoch

    def begin_epoch(self, draw: Draw, waits: bool) -> Iterator[Any]:
        """Unless it `waits`, a late trainer decodes alone. The first batch may raise `OtherBatches`."""
        self._epochs_begun += 1
        self._ring.tokens[self._id] += 1
        self._epoch_token = self._ring.tokens[self._id]
        self._end_workers()
        return self._batches(draw, waits, self._epochs_begun)

    def _start(self, epoch: Epoch, index: int, private: int) -> Generator[list[Any], None, None]:
        """The decoder's result for each batch from `index`. So many as `private` do not use the ring."""
        self._ring.tokens[self._id] += 1
        token = self._ring.tokens[self._id]
        self._ring.private_positions[self._id] = epoch.first + index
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
                # A failure is dropped, since it belongs to that batch's turn.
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

        if number >= self._distrust_until and not self.member.wait_until(is_settled, self._window.patience):
            self._distrust_until = number + _TASKS_AHEAD
        return ring.load(number, functools.partial(_batch_bytes.read, pin_memory=self._pins))

    def _like_a_shared_one(self, batch: Any) -> Any:
        """Those are pinned throughout, and have no memory in common with the data set."""
        if isinstance(batch, Failure) or not (self._pins or self._loader.num_workers == 0):
            return batch
        return _batch_bytes.from_parts(_batch_bytes.to_parts(batch), self._pins)

    def _shared_batches(self, epoch: Epoch) -> Generator[Any, None, None]:
        self.member.move_to(epoch.first)
        if not self._compares:
            self._ring.matched[self._id] = self._epoch_token
        results = self._start(epoch, 0, 1 if self._compares else 0)
        try:
            for index, number in enumerate(range(epoch.first, epoch.first + len(epoch.order))):
                self.member.wait_until(functools.partial(self._window.has, self._ring, number))
                batch = next(results)
                if not batch and (batch := self._from_ring(epoch, number)):
                    self.member.move_to(number + 1)
                    yield batch.pop()
                    continue
                if not batch:
                    results.close()
                    results = self._start(epoch, index, 1)
                    batch = next(results)
                if index == 0 and self._compares and isinstance(batch[0], Failure):
                    self.has_other_data = True
                elif index == 0 and self._compares:
                    self._compare_first_batch(epoch, batch[0])
                    self._ring.matched[self._id] = self._epoch_token
                self.member.move_to(number + 1)
                yield self._like_a_shared_one(batch.pop())
        finally:
            results.close()

    def _own_batches(self, epoch: Epoch, index: int) -> Generator[Any, None, None]:
        self.member.move_to(0)
        with contextlib.closing(self._start(epoch, index, len(epoch.order))) as results:
            for result in results:
                self._ring.private_positions[self._id] += 1
                yield self._like_a_shared_one(result.pop())

    def _batches(self, draw: Draw, waits: bool, count: int) -> Iterator[Any]:
        self._require_current(count)
        if not draw.order:
            return
        shared = None if self.has_other_data else self._enter_epoch(draw, waits)
        epoch = shared or Epoch(1, draw.seed, draw.order)
        batches = self._shared_batches(epoch) if shared else self._own_batches(epoch, 0)
        try:
            for index in range(len(epoch.order)):
                self._require_current(count)
                if shared and self.has_other_data:
                    batches.close()
                    shared, batches = None, self._own_batches(epoch, index)
                batch = [next(batches)]
                draw.seeds_read.add(epoch.seed)
                yield pin_memory(batch.pop()) if self._pins else batch.pop()
        finally:
            batches.close()
            if count == self._epochs_begun and not self._ring.is_closed:
                self.member.note_end_of_epoch()
                self.member.move_to(epoch.first + len(epoch.order) if shared else 0)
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
            self.member.note_end_of_epoch()
        self._end_workers(even_persistent=True)
        self._ring.close()
