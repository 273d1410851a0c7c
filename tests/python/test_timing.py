import asyncio
import time

import fullwarp
import numpy as np
import pytest
import torch

pytestmark = pytest.mark.alone

QUICK = {"warmup": 1, "repeats": 2, "intervals": 6}


def test_a_figure_comes_with_its_context():
    timing = fullwarp.time(lambda: time.sleep(0.002), max_time="50ms")
    assert 2 <= timing.min_ms <= timing.median_ms <= timing.max_ms
    assert timing.call_ms == timing.median_ms
    assert (
        timing.context.items()
        >= {"device": "cpu", "timer": "clock", "fullwarp": fullwarp.__version__}.items()
    )
    assert " ms on cpu" in str(timing)


def test_compare_takes_turns():
    calls = []
    result = fullwarp.compare(
        {"a": lambda: calls.append("a"), "b": lambda: calls.append("b")}, device="cpu", **QUICK
    )
    assert "".join(calls).count("aabb") >= 2
    assert list(result) == ["a", "b"]
    assert result.ratio("b") == result["b"].median_ms / result["a"].median_ms


def test_compare_gives_a_verdict():
    fns = {"short": lambda: sum(range(1000)), "long": lambda: sum(range(20000)), "least": int}
    result = fullwarp.compare(fns, device="cpu", warmup=5, repeats=20, intervals=30)
    verdict = result.verdict("long")
    assert (verdict.result, result.verdict("least").result) == ("worse", "better")
    assert 1 < verdict.ratio_low <= verdict.ratio <= verdict.ratio_high
    assert result.verdict("long", margin=1000).result == "same"
    assert "worse" in repr(result)
    assert fullwarp.compare(fns, device="cpu", warmup=0, intervals=2).verdict("long").result == "inconclusive"


@pytest.mark.parametrize("ones", [np.ones, torch.ones])
def test_peak_memory_counts_what_is_freed_again(ones):
    def two_mebibytes_then_one():
        ones(1 << 19, dtype=np.float32 if ones is np.ones else torch.float32)
        return ones(1 << 18, dtype=np.float32 if ones is np.ones else torch.float32)

    assert fullwarp.time(two_mebibytes_then_one, **QUICK).extra_peak_MiB == pytest.approx(2, abs=0.02)


def test_our_own_scratch_counts(device):
    q = torch.ones(1, 4, 1024, 8, dtype=torch.float16, device=device)
    timing = fullwarp.time(lambda: fullwarp.attention(q, q, q, backend="math"), **QUICK)
    assert 16 < timing.extra_peak_MiB < 20
    assert timing.context["device"].startswith(device)


def test_jax_is_waited_for():
    import jax

    matrix = jax.numpy.ones((600, 600))
    results = []

    def multiply():
        results.append(matrix @ matrix)
        return results[-1]

    timing = fullwarp.time(multiply, **QUICK)
    assert all(result.is_ready() for result in results)
    assert (timing.context["timer"], timing.extra_peak_MiB) == ("clock", None)


def test_the_callables_own_exception_comes_through():
    calls = iter(range(4))
    with pytest.raises(StopIteration):
        fullwarp.time(lambda: next(calls), device="cpu", **QUICK)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"fn": 3}, TypeError, "not a callable"),
        ({"fn": lambda: asyncio.sleep(1)}, TypeError, "coroutine"),
        ({"repeats": 0}, ValueError, "repeats"),
        ({"cache": "hot"}, ValueError, "warm, cold"),
        ({"max_time": "soon"}, ValueError, "duration"),
        ({"max_time": float("inf")}, ValueError, "finite"),
        ({"device": "cuda:99"}, NotImplementedError, "cuda:99|no CUDA device"),
        ({"device": "cpu", "graph": True}, ValueError, "GPU"),
    ],
)
def test_bad_arguments_raise_with_the_cause(options, error, cause):
    with pytest.raises(error, match=cause):
        fullwarp.time(**({"fn": int} | options))


@pytest.mark.gpu
@pytest.mark.parametrize(("graph", "timer"), [(False, "gated"), (True, "graph")])
def test_the_hosts_time_stays_out_of_device_time(graph, timer):
    x = torch.ones(1 << 18, device="cuda")
    timing = fullwarp.time(lambda: (time.sleep(0.005), x + 1), graph=graph, warmup=1, repeats=4, intervals=3)
    assert (timing.context["timer"], timing.extra_peak_MiB) == (timer, 1)
    assert timing.median_ms < 2.5 < timing.call_ms


@pytest.mark.gpu
def test_work_that_is_not_on_the_stream_is_never_timed_as_zero():
    x = torch.ones(8, device="cuda")
    assert fullwarp.time(lambda: sum(range(99)), **QUICK).context["device"] == "cpu"
    with pytest.raises(ValueError, match="host queues no work"):
        fullwarp.compare({"gpu": lambda: x + 1, "host": lambda: sum(range(99))}, **QUICK)
    assert "launch-included" in fullwarp.time(lambda: x.sum().item(), **QUICK).warnings


@pytest.mark.gpu
def test_cupy_is_timed_on_its_own_stream():
    cupy = pytest.importorskip("cupy")
    x = cupy.ones(1 << 18, "float32")
    with cupy.cuda.Stream(non_blocking=True):
        timing = fullwarp.time(lambda: x + 1, **QUICK)
    assert (timing.context["timer"], timing.extra_peak_MiB) == ("gated", 1)
