"""Usage: probes_against_pytorch.py FULLWARP  `fullwarp verify`'s bandwidth and bf16 rate beside PyTorch's.

They take turns, three times. PyTorch's work is timed by its own events, in steady state as the probes are.
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch


def seconds_a_call(call: Callable[[], object]) -> float:
    times: list[float] = []
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    until = time.perf_counter() + 0.5
    while time.perf_counter() < until:
        start.record()
        for _ in range(4):
            call()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) / 4e3)
    return statistics.median(times[len(times) // 2 :])


def pytorch() -> dict[str, float]:
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    a, b = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.bfloat16)
    return {
        "GB/s": 2 * source.nbytes / seconds_a_call(lambda: target.copy_(source)) / 1e9,
        "TFLOP/s": 2 * 8192**3 / seconds_a_call(lambda: a @ b.T) / 1e12,
    }


def ours(fullwarp: str) -> dict[str, float]:
    records = map(json.loads, subprocess.check_output([fullwarp, "verify", "--jsonl", "-"]).splitlines())
    probes = [r for r in records if r["kind"] == "probe" and r["devices"] == ["cuda:0"]]
    return {p["unit"]: p["value"] for p in probes if p["name"] == "memory-bandwidth" or p["dtype"] == "bf16"}


if __name__ == "__main__":
    for _ in range(3):
        measured, peer = ours(sys.argv[1]), pytorch()
        print(
            *(f"{measured[u]:.0f} against {peer[u]:.0f} {u}: {measured[u] / peer[u]:.3f}×" for u in peer),
            sep="; ",
        )
