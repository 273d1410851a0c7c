"""Usage: against_torch_multiprocessing.py [DEVICE]  A tensor sent to another process, and acknowledged.

Each side of each tool ends with a torch.Tensor. With kernels, the sender fills the tensor, and the receiver
reads one element before it acknowledges. The tools take turns, and the figure is the median round trip.
torch.multiprocessing shares writes between the holders of a tensor, so link is timed with and without that.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.multiprocessing as multiprocessing
from fullwarp import link


def echo_link(name: str, kernels: bool) -> None:
    with link.Reader(name, timeout=120) as reader:
        while message := reader.receive():
            tensor = torch.from_dlpack(message["x"])
            if kernels:
                tensor[-1:].sum().item()
            del tensor, message


def echo_torch(pipe: Any, kernels: bool) -> None:
    while (tensor := pipe.recv()) is not None:
        if kernels:
            tensor[-1:].sum().item()
        del tensor
        pipe.send_bytes(b"k")


def median_us(trip: Callable[[], None], count: int) -> float:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        trip()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def contest(device: str, kernels: bool, shared_writes: bool) -> None:
    spawn, name = multiprocessing.get_context("spawn"), f"bench-{os.getpid()}"
    # A pipe is the quickest of its ways: a queue adds a thread.
    pipe, far_end = spawn.Pipe()
    echoes = [
        spawn.Process(target=echo_link, args=(name, kernels)),
        spawn.Process(target=echo_torch, args=(far_end, kernels)),
    ]
    with link.Publisher(name, device=device, max_size="4GB", shared_writes=shared_writes) as publisher:
        for echo in echoes:
            echo.start()
        for size in (4_000_000, 1_000_000_000):
            borrowed = publisher.borrow(size // 4)
            ours, theirs = torch.from_dlpack(borrowed), torch.empty(size // 4, device=device).share_memory_()

            def by_link(sent: Any = borrowed, tensor: torch.Tensor = ours) -> None:
                if kernels:
                    tensor.fill_(1)
                publisher.publish({"x": sent})
                publisher.flush()

            def by_torch(tensor: torch.Tensor = theirs) -> None:
                if kernels:
                    tensor.fill_(1)
                pipe.send(tensor)
                pipe.recv_bytes()

            trips = by_link, lambda tensor=ours: by_link(tensor, tensor), by_torch
            turns = [[median_us(trip, 20 if kernels else 100) for trip in trips] for _ in range(8)][1:]
            direct, viewed, peer = map(statistics.median, zip(*turns, strict=True))
            case = f"{size / 1e6:.0f} MB, kernels {kernels}, shared writes {shared_writes}"
            print(f"{case}: torch.multiprocessing {peer:.0f} µs")
            for label, own in (("link", direct), ("link, given a torch view", viewed)):
                print(f"  {label}: {own:.1f} µs, {peer / own:.1f}×")
        pipe.send(None)
    for echo in echoes:
        echo.join()


if __name__ == "__main__":
    for with_kernels in (False, True):
        for with_shared_writes in (False, True):
            contest(sys.argv[1] if len(sys.argv) > 1 else "cuda", with_kernels, with_shared_writes)
