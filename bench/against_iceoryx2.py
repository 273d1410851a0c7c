"""A buffer of 4 MB is borrowed, sent to another process and answered, through link and iceoryx2 in turns.

Both poll, both have their memory beforehand, and neither keeps a holder's writes from the others.
In `pointer`, each end writes and reads the buffer's first bytes. In `bare`, neither touches the buffer.
"""

import ctypes
import os
import statistics
import time
from collections.abc import Callable

import iceoryx2 as iox2
from fullwarp import link

BYTES, TURNS, TRIPS = 4_000_000, 15, 20_000
#: One sends a value, or none. The other waits for a message, and gives its value if asked to.
End = tuple[Callable[[int | None], None], Callable[[bool], int | None]]


def link_end(out: str, into: str) -> End:
    publisher = link.Publisher(out, size=10 * BYTES, shared_writes=True)
    reader = link.Reader(into)

    def send(value: int | None) -> None:
        tensor = publisher.borrow((BYTES,), "uint8")
        if value is not None:
            ctypes.c_int.from_address(tensor.data_ptr()).value = value
        publisher.publish({"x": tensor})

    def receive(reads: bool) -> int | None:
        message = reader.receive()
        assert message is not None
        return ctypes.c_int.from_address(message["x"].data_ptr()).value if reads else None

    return send, receive


def iceoryx_end(out: str, into: str) -> End:
    iox2.set_log_level(iox2.LogLevel.Error)
    node = iox2.NodeBuilder.new().create(iox2.ServiceType.Ipc)
    services = [
        node.service_builder(iox2.ServiceName.new(name))
        .publish_subscribe(iox2.Slice[ctypes.c_uint8])
        .open_or_create()
        for name in (out, into)
    ]
    publisher = services[0].publisher_builder().initial_max_slice_len(BYTES).create()
    subscriber = services[1].subscriber_builder().create()

    def send(value: int | None) -> None:
        sample = publisher.loan_slice_uninit(BYTES)
        if value is not None:
            ctypes.c_int.from_address(sample.payload_ptr).value = value
        sample.assume_init().send()

    def receive(reads: bool) -> int | None:
        while (sample := subscriber.receive()) is None:
            pass
        return ctypes.c_int.from_address(sample.payload_ptr).value if reads else None

    return send, receive


def turn(end: End, serves: bool, reads: bool) -> float:
    """Microseconds for one way."""
    send, receive = end
    start = time.perf_counter()
    for trip in range(TRIPS):
        value = trip if reads else None
        if serves:
            send(receive(reads))
        else:
            send(value)
            assert receive(reads) == value
    return 1e6 * (time.perf_counter() - start) / (2 * TRIPS)


def main() -> None:
    names = [f"{name}-{os.getpid()}" for name in ("ping", "pong")]
    serves = os.fork() == 0
    out, into = reversed(names) if serves else names
    # Opening link's end waits for the other process, so iceoryx2's subscribers are there by then.
    theirs, ours = iceoryx_end(out, into), link_end(out, into)
    for name, reads in ("pointer", True), ("bare", False):
        times = [(turn(ours, serves, reads), turn(theirs, serves, reads)) for _ in range(TURNS)]
        own, other = map(statistics.median, zip(*times, strict=True))
        if not serves:
            print(f"{name}: one way takes link {own:.2f} µs, iceoryx2 {other:.2f} µs: {other / own:.2f}×")
    if not serves:
        os.wait()


if __name__ == "__main__":
    main()
