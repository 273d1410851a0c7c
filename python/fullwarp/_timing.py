"""`fullwarp.time` and `fullwarp.compare`: Python callables under the C++ timer."""

import inspect
import json
import operator
import sys
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Literal, TypedDict

from fullwarp import _core, _memory
from fullwarp._results import Comparison, Timing
from fullwarp._workload import Call, Workload

_MACHINE_FIELDS = ("fullwarp", "device", "gpu", "capability", "driver", "cuda_runtime", "cpu", "system")
_MOST_CALLS = 1_000_000


class _Protocol(TypedDict):
    warmup: int | None
    repeats: int | None
    intervals: int | None
    cache: str
    max_seconds: float


def time(
    fn: Call,
    *,
    device: object = None,
    graph: bool = False,
    cache: Literal["warm", "cold"] = "warm",
    max_time: float | str = 1.0,
    warmup: int | None = None,
    repeats: int | None = None,
    intervals: int | None = None,
) -> Timing:
    """Times `fn()`, which is called many times. The arguments are those of `compare`."""
    counts = {"warmup": warmup, "repeats": repeats, "intervals": intervals}
    return compare({"fn": fn}, device=device, graph=graph, cache=cache, max_time=max_time, **counts)["fn"]


def compare(
    fns: Mapping[str, Call],
    *,
    device: object = None,
    graph: bool = False,
    cache: Literal["warm", "cold"] = "warm",
    max_time: float | str = 1.0,
    warmup: int | None = None,
    repeats: int | None = None,
    intervals: int | None = None,
) -> Comparison:
    """Times callables in turns, so that a change of clock or load falls on all alike.

    Args:
        device: "cuda:N" times the work queued on PyTorch's or CuPy's current stream. "cpu" reads the
            host's clock, and waits for any GPU work. By default, where the callables' work turns out to be.
        graph: Replay the calls as a CUDA graph, which closes the gaps between kernels. They must be
            PyTorch calls that can be captured.
        cache: "cold" empties the last-level cache before each call.
        max_time: The most to sample each callable: seconds, or text such as "250ms".
        warmup, repeats, intervals: Fix these counts. The timer chooses those that are left out.
    """
    if not isinstance(fns, Mapping) or not fns:
        raise ValueError("compare takes a dict of names and callables, with at least one entry")
    for name, fn in fns.items():
        if not callable(fn):
            raise TypeError(
                f"{name} is a {type(fn).__name__}, not a callable. Pass `lambda: f(x)`, not `f(x)`"
            )
    protocol = _Protocol(
        warmup=_count("warmup", warmup, least=0),
        repeats=_count("repeats", repeats, least=1),
        intervals=_count("intervals", intervals, least=1),
        cache=cache,
        max_seconds=_seconds(max_time),
    )
    asked = None if device is None else _core.device_name(str(device))

    # The first call also loads and starts the frameworks, which is how we learn of them.
    jax_platforms = {name: _jax_platforms_in(_first_result(name, fn)) for name, fn in fns.items()}
    if any(jax_platforms.values()):
        if asked not in (None, "cpu"):
            raise NotImplementedError(
                "JAX shows no stream to time. Leave `device` out, to use the host's clock"
            )
        asked = "cpu"
    where, stream, on_gpu = _locate(fns, asked)
    if graph and (where == "cpu" or "torch" not in sys.modules):
        raise ValueError("graph=True needs callables that queue PyTorch work on a GPU")

    workloads = []
    for name, fn in fns.items():
        if graph:
            from fullwarp import _torch_tools

            workloads.append(Workload(fn, _torch_tools.capturer(fn)))
        else:
            waits = where == "cpu" and (name in on_gpu or bool(jax_platforms[name]))
            workloads.append(Workload(_synchronized(fn) if waits else fn))
    records = _core.time_workloads(workloads, where, stream, **protocol)

    environment = json.loads(_core.environment(where))
    machine = {key: environment[key] for key in _MACHINE_FIELDS}
    timings = {}
    for (name, fn), (text, _) in zip(fns.items(), records, strict=True):
        record = json.loads(text)
        uses_gpu = name in on_gpu or any(platform != "cpu" for platform in jax_platforms[name])
        gpu_work_by_host_clock = uses_gpu and where == "cpu"
        if gpu_work_by_host_clock:
            record["warnings"].append("launch-included")
        peak = None if gpu_work_by_host_clock or jax_platforms[name] else _memory.peak_bytes(fn, where)
        timings[name] = _timing_from(record, peak, machine)
    return Comparison(timings, {name: rounds for name, (_, rounds) in zip(fns, records, strict=True)})


def _count(name: str, value: int | None, least: int) -> int | None:
    if value is not None and not least <= operator.index(value) <= _MOST_CALLS:
        raise ValueError(f"{name} is {value}, but must be from {least} to {_MOST_CALLS}")
    return value


def _seconds(max_time: float | str) -> float:
    seconds = _core.parse_seconds(max_time) if isinstance(max_time, str) else float(max_time)
    if not 0 <= seconds < float("inf"):
        raise ValueError(f"max_time is {max_time}, but must be a finite time, not negative")
    return seconds


def _first_result(name: str, fn: Call) -> object:
    result = fn()
    if inspect.iscoroutine(result) or inspect.isgenerator(result):
        result.close()
        raise TypeError(f"{name} returns a {type(result).__name__}, whose body a call does not run")
    return result


def _jax_platforms_in(result: object) -> list[str]:
    """Where the JAX arrays in `result` lie, such as "cpu" and "gpu". Empty if it has none."""
    jax = sys.modules.get("jax")
    if jax is None:
        return []
    arrays = (leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array))
    return [device.platform for array in arrays for device in array.devices()]


def _current_streams(asked: str | None) -> list[tuple[str, int]]:
    """Where the frameworks that are using a GPU queue their work."""
    index = None if asked is None or asked == "cpu" else int(asked.removeprefix("cuda:"))
    found = []
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        current = torch.cuda.current_stream(index)
        found.append((str(current.device), current.cuda_stream))
    cupy = sys.modules.get("cupy")
    if cupy is not None and cupy.is_available():
        with cupy.cuda.Device(index) as device:
            found.append((f"cuda:{device.id}", cupy.cuda.get_current_stream().ptr))
    if index is not None and not found:
        found.append((f"cuda:{index}", 0))
    return list(dict.fromkeys(found))


def _locate(fns: Mapping[str, Call], asked: str | None) -> tuple[str, int, set[str]]:
    """The device and stream to time, and which callables use a GPU. An idle stream would time as zero."""
    on_gpu: set[str] = set()
    for device, stream in _current_streams(asked):
        busy = {name for name, fn in fns.items() if _core.uses_stream(Workload(fn), device, stream)}
        if len(busy) == len(fns) and asked != "cpu":
            return device, stream, busy
        on_gpu |= busy
    if asked == "cpu" or (asked is None and not on_gpu):
        return "cpu", 0, on_gpu
    idle = ", ".join(name for name in fns if name not in on_gpu) or "one of the callables"
    raise ValueError(
        f"{idle} queues no work on the current stream of {asked or 'the GPU'}. "
        "Pass device='cpu' to time by the host's clock"
    )


def _synchronized(fn: Call) -> Call:
    """The host's clock must not stop while the work is still queued."""
    streams = [(int(device.removeprefix("cuda:")), stream) for device, stream in _current_streams(None)]
    jax = sys.modules.get("jax")

    def call_and_wait() -> None:
        result = fn()
        if jax is not None:
            jax.block_until_ready(result)
        for device, stream in streams:
            _core.synchronize(device, stream)

    return call_and_wait


def _timing_from(record: dict[str, Any], peak_bytes: int | None, machine: dict[str, Any]) -> Timing:
    record["extra_peak_MiB"] = None if peak_bytes is None else peak_bytes / 2**20
    record["warnings"] = tuple(record["warnings"])
    figures = {entry.name: record.pop(entry.name) for entry in fields(Timing) if entry.name != "context"}
    return Timing(**figures, context=machine | record)
