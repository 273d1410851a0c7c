import weakref
from collections.abc import Iterator
from typing import Any, Literal

from fullwarp import _core
from fullwarp.link._arguments import Size, device_of, size_of


class Publisher(_core.Publisher):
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
        self.device, _ = device_of(device)
        most = size_of(max_size) if max_size is not None else size_of(size) or None
        super().__init__(
            name, self.device, delivery == "queue", size_of(size), most, size_of(depth), shared_writes
        )
        # One that was never closed may have been cut short, and its readers must not think otherwise.
        weakref.finalize(self, self._aborter())

    def wait_for_readers(self, count: int = 1, *, timeout: float | None = None) -> None:
        self._wait_for_readers(size_of(count), timeout)

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        if raised is None:
            self.close()
        else:
            self.abort()


class Reader(_core.Reader):
    """A receiving end of a channel. Iterating gives each message until the publisher closes it."""

    def __init__(self, name: str, *, timeout: float | None = None) -> None:
        """Waits for the channel to appear."""
        super().__init__(name, timeout)

    def __iter__(self) -> Iterator[_core.Message]:
        return iter(self.receive, None)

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
