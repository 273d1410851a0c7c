"""How the trainers of a shared loader agree on each epoch, and wait for one another."""

import contextlib
import copy
import itertools
import logging
import os
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

from fullwarp.link import _batch_bytes
from fullwarp.link._batch_ring import ORDER_SLOT, BatchRing
from fullwarp.link._decoder import Window

#: Others wait for a new trainer to catch up, if they have read no more of the epoch than this.
_SHARE_TO_CATCH_UP = 0.1
_LONG_WAIT_SECONDS = 0.1

_members: "weakref.WeakSet[Member]" = weakref.WeakSet()
# These are the process's, since a program may make a new loader for each epoch.
#: By a ring's inode, the first batch of the last epoch that was read there.
_epochs_read: defaultdict[int, int] = defaultdict(int)
#: By a loader's name.
_seeds_drawn: defaultdict[str, set[int]] = defaultdict(set)
_seeds_read: defaultdict[str, set[int]] = defaultdict(set)
for _record in (_epochs_read, _seeds_drawn, _seeds_read):
    os.register_at_fork(after_in_child=_record.clear)
_log = logging.getLogger("fullwarp")


class Epoch(NamedTuple):
    first: int
    seed: int
    order: list[Any]
    #: How many batches the others have read, if this trainer is too late to join them.
    missed: int = 0


class Draw:
    """Each trainer draws a seed and an order as its DataLoader would, to keep its own random numbers."""

    def __init__(self, loader: DataLoader[Any], name: str) -> None:
        self._loader = loader
        self._earlier_seeds, self.seeds_read = _seeds_drawn[name], _seeds_read[name]
        self.seed = 0
        self.order: list[Any] = []
        #: The program itself has gone back to an earlier seed.
        self.is_meant_to_repeat = False

    def renew(self) -> None:
        loader = self._loader
        self.seed = (
            int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=loader.generator)) >> 1
        )
        self.is_meant_to_repeat = self.seed in self._earlier_seeds
        self._earlier_seeds.add(self.seed)
        # A batch sampler may fill one list again and again, and its length may be an estimate.
        batches = loader.sampler if loader.batch_sampler is None else map(copy.copy, loader.batch_sampler)
        most = 2 * len(loader) + 1000
        self.order = [*itertools.islice(batches, most)]
        if len(self.order) == most:
            raise TypeError(
                f"the sampler goes on far past its length of {len(loader)} batches. "
                "SharedLoader draws a whole epoch at once, so the sampler must end"
            )


class Member:
    """One trainer's position in a ring."""

    def __init__(self, ring: BatchRing, max_bytes: int, patience: float) -> None:
        self.ring, self.id = ring, ring.add_trainer()
        self.window = Window(self.id, max_bytes, patience)
        self.move_to(max(1, ring.newest_epoch[0]))
        self._skip_epochs_read()
        _members.add(self)

    def others(self) -> list[int]:
        return self.window.others(self.ring)

    def move_to(self, number: int) -> None:
        """Nobody waits for a trainer at zero."""
        self.ring.seen_ns[self.id] = time.monotonic_ns()
        self.ring.positions[self.id], self._thread = number, threading.get_ident()

    def note_end_of_epoch(self) -> None:
        ring = self.ring
        _epochs_read[ring.inode] = max(_epochs_read[ring.inode], ring.epochs[self.id])

    def _skip_epochs_read(self) -> None:
        ring = self.ring
        if (read := _epochs_read[ring.inode]) > ring.epochs[self.id]:
            ring.epochs[self.id] = read
            first, last = ring.newest_epoch[:2]
            self.move_to(last + 1 if first == read else first)
            for earlier in self._of_this_thread():
                if earlier.ring.inode == ring.inode:
                    earlier.move_to(0)

    def _of_this_thread(self) -> list["Member"]:
        thread = threading.get_ident()
        return [
            one for one in [*_members] if one is not self and one._thread == thread and not one.ring.is_closed
        ]

    @contextlib.contextmanager
    def _absent_from_other_loaders(self) -> Iterator[None]:
        """The trainer that this one waits for may be waiting for it there, as in a validation loader."""
        start, seen = time.monotonic_ns(), {one: one.ring.seen_ns[one.id] for one in self._of_this_thread()}
        for one in seen:
            one.ring.seen_ns[one.id] = -(1 << 62)
        try:
            yield
        finally:
            for one, before in seen.items():
                if not one.ring.is_closed:
                    one.ring.seen_ns[one.id] = before + time.monotonic_ns() - start

    def _poll(self, is_done: Callable[[], object], seconds: float) -> bool:
        start, pause = time.monotonic(), 0.0001
        while not is_done():
            if time.monotonic() - start > seconds:
                return False
            time.sleep(pause := min(2 * pause, 0.003))
            self.ring.seen_ns[self.id] = time.monotonic_ns()
        return True

    def wait_until(self, is_done: Callable[[], object], seconds: float = float("inf")) -> bool:
        if self._poll(is_done, min(seconds, _LONG_WAIT_SECONDS)):
            return True
        with self._absent_from_other_loaders():
            return self._poll(is_done, seconds - _LONG_WAIT_SECONDS)

    def wait_for_trainers(self, count: int) -> None:
        patience = self.window.patience
        if not self.wait_until(
            lambda: self.ring.newest_epoch[0] or len(self.others()) + 1 >= count, patience
        ):
            _log.warning(
                "fullwarp: fewer than %d trainers came in %g s. Starting without the rest", count, patience
            )

    def wait_for_others_from(self, earlier: "Member") -> None:
        """They may change their data in the same way, as by `set_epoch`. Each joins here before it leaves."""
        ring = earlier.ring
        has_shared = ring.positions[earlier.id] != 0
        earlier.move_to(0)
        if has_shared:
            self.wait_until(lambda: not earlier.others() or ring.newest_epoch[0] > ring.epochs[earlier.id])

    def _would_repeat(self, draw: Draw) -> bool:
        """A late trial with the others' seed draws the epochs that they have already had."""
        return (draw.seed in self.ring.seeds or draw.seed in draw.seeds_read) and not draw.is_meant_to_repeat

    def _try_to_agree(self, draw: Draw) -> Epoch | None:
        """Joins the newest epoch, or begins the drawn one once all the others know of the newest."""
        ring, count = self.ring, len(draw.order)
        first, last, epochs_begun = ring.newest_epoch[:3]
        if first > ring.epochs[self.id]:
            ahead = max(ring.positions[other] - first for other in (self.id, *self.others()))
            is_early = ahead <= max(self.window.length(ring), _SHARE_TO_CATCH_UP * count)
            ring.epochs[self.id] = first
            if not is_early or ring.sizes[ORDER_SLOT] == 0:
                self.move_to(last + 1)
            if ring.sizes[ORDER_SLOT] > 0:
                seed, order = _batch_bytes.read(ring.read_slot(ORDER_SLOT))
                return Epoch(first, seed, order, missed=0 if is_early else ahead)
        if any(ring.epochs[other] < first for other in self.others()) or self._would_repeat(draw):
            return None
        # In this sequence, a death leaves no order under the wrong numbers, and no number is used twice.
        ring.clear_slot(ORDER_SLOT)
        ring.newest_epoch[1], ring.newest_epoch[2] = last + count, epochs_begun + 1
        ring.newest_epoch[0] = ring.epochs[self.id] = last + 1
        ring.seeds[epochs_begun % len(ring.seeds)] = draw.seed
        ring.write_slot(ORDER_SLOT, _batch_bytes.to_parts((draw.seed, draw.order)))
        return Epoch(last + 1, draw.seed, draw.order)

    def agree_on_epoch(self, draw: Draw) -> Epoch | None:
        """None if a stopped process holds the order."""
        ring = self.ring
        found: list[Epoch | None] = []
        self._skip_epochs_read()

        def is_settled() -> bool:
            while self._would_repeat(draw) and ring.newest_epoch[0] <= ring.epochs[self.id]:
                draw.renew()
            with ring.lock_slot(ORDER_SLOT, self.window.patience) as is_held:
                found[:] = [self._try_to_agree(draw) if is_held else None]
                return not is_held or found[0] is not None

        self.wait_until(is_settled)
        return found[0]
