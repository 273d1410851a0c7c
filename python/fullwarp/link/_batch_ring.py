"""The memory that the trainers of a sweep share: their positions, and a ring of decoded batches.

No process owns it, so any may die at any moment. It is a file with no name, which ends with its last holder.
Each change is one aligned store, or is made under a lock on one of the file's bytes, which the kernel frees
when its holder dies.
"""

import contextlib
import fcntl
import mmap
import os
import socket
import struct
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from fullwarp import _core

Result = TypeVar("Result")

MOST_TRAINERS = 64
SLOTS = 256
#: One more slot holds the order of the newest epoch.
ORDER_SLOT = SLOTS
#: Only the pages in use take memory.
_SLOT_BYTES = 1 << 36
_HEADER_BYTES = 1 << 16
_NAME = "fullwarp-loader-1 "
_LOCK = struct.Struct("hhqqi4x")
_DIGEST_LOCK, _SLOT_LOCKS, _CLAIM_LOCKS = 1 << 9, 1 << 10, 1 << 20


class BatchRing:
    """One process's view. Batches are numbered from 1, through all the epochs."""

    def __init__(self, path: str, label: str) -> None:
        """Raises `FileNotFoundError` if the path's process has ended, or has used that descriptor again."""
        found = os.open(path, os.O_PATH)
        try:
            path = f"/proc/self/fd/{found}"
            if not os.readlink(path).startswith(f"/memfd:{_NAME}{label} "):
                raise FileNotFoundError(path)
            # A lock belongs to one opening of the file, and a mapping keeps its opening in a forked child.
            with open(path, "r+b", buffering=0) as file:
                self._memory = mmap.mmap(file.fileno(), _HEADER_BYTES)
            self._file = open(path, "r+b", buffering=0)  # noqa: SIM115
        finally:
            os.close(found)
        self._close = weakref.finalize(self, self._file.close)
        _open_rings.add(self)
        #: By slot. Copying from one that is kept is over twice as fast as reading the file.
        self._mappings: dict[int, _core.ReadMapping] = {}
        self.address = f"/proc/{os.getpid()}/fd/{self._file.fileno()}", label
        #: A later ring may have the same label.
        self.inode = os.fstat(self._file.fileno()).st_ino
        words = memoryview(self._memory).cast("q")
        columns = [words[at : at + 512] for at in range(0, 13 * 512, 512)]
        #: For each slot. The first two are zero unless its bytes are whole. The extent covers its pages.
        self.numbers, self.sizes, self.extents = columns[0][:SLOTS], columns[1], columns[7]
        #: For each trainer: the batch that it needs next, or zero; when it was last seen; the first batch of
        #: the newest epoch that it knows of; and a number that changes when its workers' tasks are void.
        self.positions, self.seen_ns, self.epochs, self.tokens = (
            column[:MOST_TRAINERS] for column in columns[2:6]
        )
        #: The first batch of the newest epoch, the last, and the count of epochs.
        self.newest_epoch = columns[6]
        #: For each trainer, the token of the last epoch in which its first batch matched the others'.
        self.matched = columns[8]
        #: For the newest epochs, the first batch's number and its digest.
        self._first_numbers, self._first_digests = columns[9:11]
        #: Of the newest epochs.
        self.seeds = columns[11]
        #: For each trainer, the batch that it needs next from its own workers.
        self.private_positions = columns[12]

    def _lock(self, command: int, kind: int, byte: int) -> int:
        answer = fcntl.fcntl(self._file, command, _LOCK.pack(kind, os.SEEK_SET, byte, 1, 0))
        return int(_LOCK.unpack(answer)[0])

    def _try_lock(self, byte: int, kind: int = fcntl.F_WRLCK) -> bool:
        try:
            self._lock(fcntl.F_OFD_SETLK, kind, byte)
        except BlockingIOError:
            return False
        return True

    def _is_locked(self, byte: int) -> bool:
        return self._lock(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, byte) != fcntl.F_UNLCK

    @contextlib.contextmanager
    def _locked(self, byte: int, kind: int, seconds: float) -> Iterator[bool]:
        """No wait is endless, since the holder may be stopped."""
        end = time.monotonic() + seconds
        try:
            while not (is_held := self._try_lock(byte, kind)) and time.monotonic() < end:
                time.sleep(0.0005)
            yield is_held
        finally:
            self._lock(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, byte)

    def add_trainer(self) -> int:
        for trainer in range(MOST_TRAINERS):
            if self._try_lock(trainer):
                self.positions[trainer] = self.epochs[trainer] = 0
                self.tokens[trainer] += 1
                return trainer
        raise RuntimeError(f"a shared loader has at most {MOST_TRAINERS} trainers")

    def is_alive(self, trainer: int) -> bool:
        """For any trainer but the one that this view added."""
        return self._is_locked(trainer)

    def claim(self, number: int) -> contextlib.AbstractContextManager[bool]:
        """While it is held, the others leave that batch to this process."""
        return self._locked(_CLAIM_LOCKS + number, fcntl.F_WRLCK, 0)

    def is_claimed(self, number: int) -> bool:
        return self._is_locked(_CLAIM_LOCKS + number)

    def lock_slot(self, slot: int, seconds: float) -> contextlib.AbstractContextManager[bool]:
        return self._locked(_SLOT_LOCKS + slot, fcntl.F_WRLCK, seconds)

    def match_first_batch(self, number: int, digest: int, seconds: float) -> bool:
        """The first trainer to give an epoch's digest sets it. False also if that is no longer known."""
        with self._locked(_DIGEST_LOCK, fcntl.F_WRLCK, seconds) as is_held:
            numbers = self._first_numbers.tolist()
            if not is_held or number < min(numbers):
                return False
            if number in numbers:
                return self._first_digests[numbers.index(number)] == digest
            oldest = numbers.index(min(numbers))
            self._first_digests[oldest] = digest
            self._first_numbers[oldest] = number
            return True

    def has(self, number: int) -> bool:
        return number in self.numbers

    def clear_slot(self, slot: int, kept_bytes: int = 0) -> None:
        """The caller has locked the slot, here and in `write_slot` and `read_slot`."""
        self.sizes[slot] = 0
        kept = -(-kept_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
        if (extra := self.extents[slot] - kept) > 0:
            with mmap.mmap(self._file.fileno(), extra, offset=(slot + 1) * _SLOT_BYTES + kept) as pages:
                pages.madvise(mmap.MADV_REMOVE)
        self.extents[slot] = kept

    def write_slot(self, slot: int, parts: Sequence[Any]) -> None:
        views = [memoryview(part).cast("B") for part in parts if len(part) > 0]
        size = sum(map(len, views))
        if size > _SLOT_BYTES:
            raise MemoryError("a batch may have at most 64 GiB")
        self.clear_slot(slot, size)
        at = (slot + 1) * _SLOT_BYTES
        for view in views:
            done = 0
            while done < len(view):
                done += os.pwrite(self._file.fileno(), view[done:], at + done)
            at += done
        self.sizes[slot] = size

    def read_slot(self, slot: int) -> Callable[[Any], None]:
        """Gives a function that fills a buffer with the slot's next bytes."""
        if slot not in self._mappings or self._mappings[slot].size < self.sizes[slot]:
            with open(f"/proc/self/fd/{self._file.fileno()}", "rb", buffering=0) as without_locks:
                self._mappings[slot] = _core.ReadMapping(
                    without_locks.fileno(), (slot + 1) * _SLOT_BYTES, self.sizes[slot]
                )
        at = 0

        def fill(buffer: Any) -> None:
            nonlocal at
            at += self._mappings[slot].fill(buffer, at)

        return fill

    def store(self, number: int, parts: Sequence[Any], keep_from: int) -> bool:
        """Evicts the batches before `keep_from`. False if that leaves no slot."""
        is_stored = False
        # Writing over pages is several times as fast as getting new ones.
        for slot in sorted(range(SLOTS), key=self.extents.__getitem__, reverse=True):
            if self.numbers[slot] >= max(keep_from, 1) or (is_stored and self.extents[slot] == 0):
                continue
            with self.lock_slot(slot, 0) as is_held:
                if not is_held or self.numbers[slot] >= max(keep_from, 1):
                    continue
                self.numbers[slot] = 0
                if is_stored:
                    self.clear_slot(slot)
                else:
                    self.write_slot(slot, parts)
                    self.numbers[slot], is_stored = number, True
        return is_stored

    def load(self, number: int, read: Callable[[Callable[[Any], None]], Result]) -> list[Result]:
        """Empty unless the ring has that batch."""
        numbers = self.numbers.tolist()
        if number not in numbers:
            return []
        slot = numbers.index(number)
        with self._locked(_SLOT_LOCKS + slot, fcntl.F_RDLCK, 1) as is_held:
            return [read(self.read_slot(slot))] if is_held and self.numbers[slot] == number else []

    def close(self) -> None:
        self._close()
        self._mappings.clear()
        # An iterator may still refer to this, and a mapping would keep all the batches.
        for column in (
            self.numbers,
            self.sizes,
            self.extents,
            self.positions,
            self.seen_ns,
            self.epochs,
            self.tokens,
            self.newest_epoch,
            self.matched,
            self.seeds,
            self.private_positions,
            self._first_numbers,
            self._first_digests,
        ):
            column.release()
        self._memory.close()

    @property
    def is_closed(self) -> bool:
        # At exit only the file is closed.
        return self._file.closed


_open_rings: weakref.WeakSet[BatchRing] = weakref.WeakSet()


def _close_inherited_rings() -> None:
    """A child must not keep its dead parent's locks."""
    for ring in _open_rings:
        # One of the parent's other threads may have been reading it.
        with contextlib.suppress(BufferError):
            ring.close()


os.register_at_fork(after_in_child=_close_inherited_rings)


@contextlib.contextmanager
def _take_turn(label: str) -> Iterator[None]:
    """So that two trainers which start together do not each make a ring."""
    with socket.socket(socket.AF_UNIX) as lock:
        for _ in range(2000):
            try:
                lock.bind(f"\0fullwarp-loader/{os.geteuid()}/{_core.checksum(label.encode())}")
                break
            except OSError:
                time.sleep(0.005)
        yield


def descriptions_of(name: str) -> set[str]:
    """Of all the rings with that name."""
    labels = (label.partition(" ") for _, label in _core.find_memory_files(_NAME))
    return {description for description, _, other in labels if other == name}


def open_ring(name: str, description: str) -> BatchRing:
    """The ring of another trainer with that name and description, or a new one."""
    label = f"{description} {name}"
    with _take_turn(label):
        files = _core.find_memory_files(_NAME)
        for path in [path for path, other in files if other == label]:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                return BatchRing(path, label)
        descriptor = os.memfd_create(_NAME + label)
        try:
            os.ftruncate(descriptor, (ORDER_SLOT + 2) * _SLOT_BYTES)
            return BatchRing(f"/proc/self/fd/{descriptor}", label)
        finally:
            os.close(descriptor)
