"""Checks the timer against PyTorch's profiler, and sets our host cost beside PyTorch's. Needs a GPU."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import fullwarp
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

CALLS = 200
ROUNDS = 25


def profiled_us(call: Callable[[], object]) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(CALLS):
            call()
        torch.cuda.synchronize()
    return float(sum(event.device_time_total for event in profile.key_averages()) / CALLS)


def host_us(call: Callable[[], object]) -> float:
    """Too few calls to fill the launch queue, so the device never holds the host back."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def check_timer(theirs: Callable[[], object]) -> None:
    flags = ["attention", "--backends", "torch-flash", "--seq", "512", "--jsonl", "-"]
    records = subprocess.check_output([sys.executable, "-m", "fullwarp", *flags], text=True).splitlines()
    command = next(record for record in map(json.loads, records) if record["kind"] == "measurement")
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        figures = {
            "fullwarp attention": command["median_ms"],
            "fullwarp.time": fullwarp.time(theirs).median_ms,
            "fullwarp.time, graph=True": fullwarp.time(theirs, graph=True).median_ms,
            "an eager loop": command["call_ms"],
        }
        profiled = profiled_us(theirs)
    print(f"torch-flash at N=512, by PyTorch's profiler: {profiled:.2f} µs")
    for name, milliseconds in figures.items():
        print(f"  {name:28} {milliseconds * 1e3:6.2f} µs  {milliseconds * 1e3 / profiled:.2f}×")


def compare_host_cost(ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    fused = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]
    samples: dict[str, list[float]] = {}
    for _ in range(ROUNDS):
        samples.setdefault("fullwarp.attention", []).append(host_us(ours))
        samples.setdefault("PyTorch's own choice", []).append(host_us(theirs))
        for backend in fused:
            with sdpa_kernel(backend):
                samples.setdefault(backend.name, []).append(host_us(theirs))
    print("Host time of an eager call:")
    for name, values in samples.items():
        print(f"  {name:28} {statistics.median(values):6.2f} µs")


def main() -> None:
    q, k, v = torch.randn(3, 1, 8, 512, 64, device="cuda", dtype=torch.float16)
    theirs = partial(scaled_dot_product_attention, q, k, v, is_causal=True)
    # The profiler leaves hooks behind that slow every launch, so it goes last.
    compare_host_cost(partial(fullwarp.attention, q, k, v, is_causal=True), theirs)
    check_timer(theirs)


if __name__ == "__main__":
    main()
