import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from fullwarp import _core
from fullwarp.link._arguments import (
    Shape,
    Size,
    device_of,
    dtype_name,
    shape_of,
    size_of,
    stream_handle,
    to_core,
)
from fullwarp.link._wire import Buffer


class Publisher:
    """The sending end of a channel. Each call that waits raises `TimeoutError` after `timeout` seconds.

    With no timeout, a wait that nothing would end raises an error that says why.
    """

    def __init__(
        self,
        name: str,
        *,
        device: Any = "cpu",
        delivery: Literal["broadcast", "queue"] = "broadcast",
        size: Size = 0,
        max_size: Size | None = None,
        depth: int = 64,
        shared_writes: bool = False,
    ) -> None:
        """Its pool starts at `size`, and grows to `max_size`, which defaults to `size`.

        With neither, it grows to 1 GiB, or to room for four of the largest message. With `shared_writes`,
        every holder gets the same memory, so a write by one shows in all.
        """
        if delivery not in ("broadcast", "queue"):
            raise ValueError(f"delivery must be 'broadcast' or 'queue', not {delivery!r}")
        self.device, self._gpu = device_of(device)
        most = size_of(max_size) if max_size is not None else size_of(size) or None
        self._publisher = _core.Publisher(
            name, self.device, delivery == "queue", size_of(size), most, size_of(depth), shared_writes
        )
        # One that was never closed may have been cut short, and its readers must not think otherwise.
        weakref.finalize(self, self._publisher.abort)

    def wait_for_readers(self, count: int = 1, *, timeout: float | None = None) -> None:
        self._publisher.wait_for_readers(size_of(count), timeout)

    def borrow(
        self, shape: Shape, dtype: Any = "float32", *, stream: Any = None, timeout: float | None = None
    ) -> _core.Tensor:
        """A tensor with room in the channel's pool, to fill and publish. It waits while the pool is full."""
        return self._publisher.borrow(
            shape_of(shape), dtype_name(dtype), stream_handle(stream, self._gpu), timeout
        )

    def publish(
        self,
        tensors: Mapping[str, Any] | None = None,
        data: Buffer = b"",
        *,
        stream: Any = None,
        timeout: float | None = None,
    ) -> None:
        """Waits for a reader and for room. Readers get the tensors' values as of this call."""
        if tensors is not None and not isinstance(tensors, dict | Mapping):
            raise TypeError("give the tensors by name, as publish({'x': tensor})")
        handle = stream_handle(stream, self._gpu)
        shared = (
            {name: to_core(tensor, handle, self._gpu) for name, tensor in tensors.items()} if tensors else {}
        )
        self._publisher.publish(shared, data, handle, timeout)

    def wait_until_received(self, *, timeout: float | None = None) -> None:
        """Waits until every message has been received, though readers may still hold some."""
        self._publisher.wait_until_received(timeout)

    def flush(self, *, timeout: float | None = None) -> None:
        """Waits until every message has been released."""
        self._publisher.flush(timeout)

    def status(self) -> _core.ChannelStatus:
        return self._publisher.status()

    def close(self) -> None:
        """Readers still get all that was published."""
        self._publisher.close()

    def abort(self) -> None:
        """The same, but readers then get `PeerLost`. An exception that leaves a `with` block does this."""
        self._publisher.abort()

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        if raised is None:
            self.close()
        else:
            self.abort()


class Message:
    """It is released when it and every view of its tensors are gone, and its streams have done their work."""

    __slots__ = ("_lease", "data", "sequence", "tensors")

    def __init__(self, sequence: int, tensors: dict[str, _core.Tensor], data: bytes, lease: object) -> None:
        self.sequence, self.tensors, self.data, self._lease = sequence, tensors, data, lease

    def __getitem__(self, name: str) -> _core.Tensor:
        return self.tensors[name]

    def release(self) -> None:
        """Lets go of its tensors. Views that were taken of them stay valid, and hold it until they go."""
        self.tensors, self._lease = {}, None

    def __enter__(self) -> "Message":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"Message({self.sequence}, {self.tensors}, {len(self.data)} bytes)"


class Reader:
    """A receiving end of a channel. Iterating gives each message until the publisher closes it."""

    def __init__(self, name: str, *, timeout: float | None = None) -> None:
        """Waits for the channel to appear."""
        self._reader: _core.Reader | None = _core.Reader(name, timeout)
        self.device, self._gpu = device_of(self._reader.device)

    def receive(self, *, stream: Any = None, timeout: float | None = None) -> Message | None:
        """None at the end. Raises `TimeoutError`, or `PeerLost` if the publisher died."""
        if (reader := self._reader) is None:
            return None
        parts = reader.receive(stream_handle(stream, self._gpu), timeout)
        return None if parts is None else Message(*parts)

    def __iter__(self) -> Iterator[Message]:
        return iter(self.receive, None)

    def close(self) -> None:
        """Takes no more. Messages that it has received stay valid."""
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.close()

    def abort(self) -> None:
        """The same, but its last message counts as unfinished, so `fullwarp link send` fails.

        An exception that leaves a `with` block does this.
        """
        if self._reader is not None:
            self._reader.abort()
        self.close()

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, _type: object, raised: object, _traceback: object) -> None:
        # These two end a generator and a program that have done their work.
        if (
            raised is None
            or isinstance(raised, GeneratorExit)
            or (isinstance(raised, SystemExit) and not raised.code)
        ):
            self.close()
        else:
            self.abort()
