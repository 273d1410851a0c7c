from collections.abc import Callable, Sequence
from typing import Any

from fullwarp._workload import Workload

version: str

def attention(
    query: Any,
    key: Any,
    value: Any,
    out: Any,
    log_sum_exp: Any | None,
    causal: str,
    scale: float | None,
    enable_gqa: bool,
    backend: str,
    stream: int,
    threads: int,
    allocate: Callable[[int], tuple[object, int]] | None,
) -> None: ...
def empty_like(model: Any, one_for_each_row: bool) -> Any: ...
def synchronize(device: int, stream: int) -> None: ...
def require_host_memory(size: int, /) -> None: ...
def run_command(
    program: Sequence[bytes],
    executable: bytes,
    arguments: Sequence[bytes],
    load_peers: Callable[[str, int], tuple[str, list[Any]]],
) -> int: ...
def build_name() -> str: ...
def time_workloads(
    workloads: Sequence[Workload],
    device: str,
    stream: int,
    warmup: int | None,
    repeats: int | None,
    intervals: int | None,
    cache: str,
    max_seconds: float,
) -> list[tuple[str, list[float]]]: ...
def judge(a: Sequence[float], b: Sequence[float], verdicts: int, margin: float) -> str: ...
def uses_stream(workload: Workload, device: str, stream: int) -> bool: ...
def environment(device: str) -> str: ...
def device_name(text: str, /) -> str: ...
def parse_seconds(text: str, /) -> float: ...
def format_seconds(seconds: float, /) -> str: ...
