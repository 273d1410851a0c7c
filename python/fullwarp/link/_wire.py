import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from fullwarp import _core
from fullwarp.link._arguments import Size, size_of, to_core

#: Anything with contiguous bytes, such as `bytes`, a `memoryview` or a NumPy array.
Buffer = Any


class Frame(NamedTuple):
    type: int
    #: A view of the bytes that it was read from.
    payload: memoryview


def _checked(type: int) -> int:
    if not 0 <= type <= 0xFFFF:
        raise ValueError(f"a type must be from 0 to 65535, not {type}")
    return type


def pack(type: int, *parts: Buffer) -> bytes:
    """One frame, whose payload is the parts in a row."""
    return _core.pack(_checked(type), parts)


def write_frame(descriptor: int, type: int, *parts: Buffer) -> None:
    """The same, to a file, pipe or stream socket, with no copy of the parts."""
    _core.write_frame(descriptor, _checked(type), parts)


def frame_size(header: Buffer) -> int:
    """The size of the frame that starts with these 32 bytes, for a reader of a stream."""
    return _core.frame_size(header)


def unpack(data: Buffer) -> Frame:
    """The first frame in `data`. Raises `FrameError`."""
    type, start, end = _core.unpack(data)
    return Frame(type, memoryview(data).cast("B")[start:end])


def serialize(tensor: Any) -> bytes:
    """A tensor on the CPU, as one frame."""
    return _core.serialize(to_core(tensor))


def deserialize(data: Buffer) -> _core.Tensor:
    """A view into `data`. If `data` is read-only, `from_dlpack` gives a copy. Raises `FrameError`."""
    return _core.deserialize(data)


def unbatch(data: Buffer) -> list[Frame]:
    """The messages of a batch. Raises `FrameError`."""
    places, view = _core.unbatch(data), memoryview(data).cast("B")
    return [Frame(type, view[start:end]) for type, start, end in places]


def _close_forgotten(batcher: _core.Batcher) -> None:
    if batcher.is_in_sink():
        # The collector may run anywhere, and the sink must return before its batcher can end.
        threading.Thread(target=batcher.close).start()
    else:
        batcher.close()


class Batcher:
    """Gathers small typed messages into frames, in order, from any thread.

    A batch leaves at `count` messages, at `size` bytes, or `delay` seconds after its first message. `sink`
    gets it, perhaps on the batcher's own thread. If it raises, the batch is kept for the next call.
    """

    def __init__(
        self,
        sink: Callable[[bytes], object],
        *,
        count: int = 64,
        size: Size = "64KiB",
        delay: float | None = 0.001,
    ) -> None:
        if not callable(sink):
            raise TypeError("a batcher's sink must be a function")
        self._batcher = _core.Batcher(sink, size_of(count), size_of(size), delay)
        weakref.finalize(self, _close_forgotten, self._batcher)

    def add(self, type: int, message: Buffer) -> None:
        """If it raises, this message was not taken."""
        self._batcher.add(_checked(type), message)

    def flush(self) -> None:
        self._batcher.flush()

    def close(self) -> None:
        """Flushes, and takes no more."""
        self._batcher.close()

    def __enter__(self) -> "Batcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
