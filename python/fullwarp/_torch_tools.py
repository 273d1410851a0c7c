"""Graph capture and memory counting, through PyTorch's own allocator."""

import os
from collections.abc import Callable
from itertools import accumulate

import torch

from fullwarp._workload import Call


def capturer(call: Call) -> Callable[[int], Call]:
    """Its graphs share one pool of memory, so they must not run at the same time."""
    pool = torch.cuda.graph_pool_handle()
    # The default stream cannot be captured.
    current = torch.cuda.current_stream()
    stream = torch.cuda.Stream() if current == torch.cuda.default_stream() else current

    def capture(calls: int) -> Call:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            # Libraries set up workspaces on a stream's first call, which a graph must not own.
            call()
            stream.synchronize()
            graph.capture_begin(pool)
            try:
                for _ in range(calls):
                    call()
            finally:
                graph.capture_end()
        # The first replay uploads the graph.
        graph.replay()
        return graph.replay

    return capture


def cuda_peak_bytes(call: Call, device: str) -> int:
    """The most that `call` holds at once, before the allocator's rounding. It resets PyTorch's peak."""
    if torch.cuda.get_allocator_backend() == "native":
        counter = "requested_bytes.all"
    else:
        counter = "allocated_bytes.all"
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_stats(device)[f"{counter}.current"]
    call()
    torch.cuda.synchronize(device)
    return int(torch.cuda.memory_stats(device)[f"{counter}.peak"] - before)


def cpu_peak_bytes(call: Call) -> int:
    """The CPU allocator keeps no statistics, but tells the profiler of each block."""
    # It would otherwise log an error on a machine with no GPU driver.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    assert profile.kineto_results is not None
    on_cpu = torch.autograd.DeviceType.CPU
    events = [
        e for e in profile.kineto_results.events() if e.name() == "[memory]" and e.device_type() == on_cpu
    ]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in events), initial=0))
