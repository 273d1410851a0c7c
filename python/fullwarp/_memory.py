"""The peak memory of any callable, from the allocators that can be watched."""

import sys
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

from fullwarp import _core
from fullwarp._workload import Call


def peak_bytes(call: Call, device: str) -> int | None:
    """The sum of each watched allocator's peak during a call; None if there is none to watch."""
    meters: list[Callable[[Call], int]] = []
    torch = sys.modules.get("torch")
    if torch is not None:
        from fullwarp import _torch_tools

        if device == "cpu" and not torch.autograd._profiler_enabled():
            meters.append(_torch_tools.cpu_peak_bytes)
        elif device == "cpu":
            return None
        elif torch.cuda.is_initialized():
            meters.append(partial(_torch_tools.cuda_peak_bytes, device=device))
    if device == "cpu":
        meters.append(_traced_peak_bytes)
    elif "cupy" in sys.modules:
        meters.append(_cupy_peak_bytes)
    return sum(meter(call) for meter in meters) if meters else None


def _traced_peak_bytes(call: Call) -> int:
    """Python's objects, NumPy's arrays, and our own scratch."""
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()
        _core.take_scratch_peak()
        call()
        return tracemalloc.get_traced_memory()[1] - before + _core.take_scratch_peak()
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _cupy_peak_bytes(call: Call) -> int:
    class Counter(sys.modules["cupy"].cuda.MemoryHook):  # type: ignore[misc]
        name = "fullwarp"
        current = peak = 0

        def malloc_postprocess(self, **block: Any) -> None:
            self.current += block["mem_size"]
            self.peak = max(self.peak, self.current)

        def free_postprocess(self, **block: Any) -> None:
            self.current -= block["mem_size"]

    counter = Counter()
    with counter:
        call()
    return counter.peak
