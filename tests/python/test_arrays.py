"""`fullwarp.attention` on each framework's arrays."""

import subprocess
import sys
import threading
import tracemalloc
from types import SimpleNamespace

import fullwarp
import numpy as np
import pytest
import reference
from conftest import BUILD


def framework_named(name):
    module_name, _, device = name.partition("-")
    module = pytest.importorskip(module_name)
    if module_name == "torch":
        return (lambda a: module.from_numpy(a.copy()).to(device)), (lambda a: a.cpu().numpy())
    if module_name == "jax":
        return (lambda a: module.device_put(a, module.devices(device)[0])), np.asarray
    return module.array, getattr(module, "asnumpy", np.asarray)


ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("torch-cuda", "cupy", "jax-cuda")]


@pytest.fixture(params=["numpy", "torch-cpu", "jax-cpu", *ON_GPU])
def framework(request):
    load, fetch = framework_named(request.param)
    return SimpleNamespace(name=request.param, load=load, fetch=fetch)


def check(framework, q, k, v, causal=None, **options):
    out = fullwarp.attention(q, k, v, causal=causal, **options)
    assert type(out) is type(q)
    assert (out.shape, out.dtype, out.device) == (q.shape, q.dtype, q.device)
    expected, _ = reference.attention(*map(framework.fetch, (q, k, v)), causal, options.get("scale"))
    np.testing.assert_allclose(framework.fetch(out), expected, atol=2e-3)


@pytest.mark.parametrize("backend", ["flash", "math"])
def test_the_callers_kind_of_array_comes_back(framework, backend):
    q, k, v = map(framework.load, reference.normal(2, 4, 70, 64))
    check(framework, q, k, v, backend=backend)
    check(
        framework,
        q[:, :, :9],
        k[:, :2],
        v[:, :2],
        "bottom-right",
        scale=0.2,
        enable_gqa=True,
        backend=backend,
    )


def test_the_log_sum_exp_comes_on_request(framework):
    arrays = reference.normal(2, 3, 20, 8)
    out, lse = fullwarp.attention(*map(framework.load, arrays), is_causal=True, return_lse=True)
    expected, expected_lse = reference.attention(*arrays, "top-left")
    np.testing.assert_allclose(framework.fetch(out), expected, atol=2e-3)
    np.testing.assert_allclose(framework.fetch(lse), expected_lse, atol=1e-3)


@pytest.mark.parametrize("backend", ["flash", "math"])
@pytest.mark.parametrize("given_as", ["list", "own array"])
def test_every_framework_takes_windows_caps_sinks_lengths_and_narrower_values(framework, backend, given_as):
    q, k, v = reference.normal(2, 4, 30, 16)
    v, sinks, starts, ends = v[..., :8].copy(), np.float16([0.5, -1, 2, 0]), [4, 0], [30, 11]
    give = list if given_as == "list" else lambda values: framework.load(np.repeat(values, 2))[::2]
    options = {"causal": "bottom-right", "window": (np.int64(5), -1), "softcap": 2, "backend": backend}
    options |= {"query_lengths": give([30, 9]), "key_starts": give(starts), "key_lengths": give(ends)}
    out = fullwarp.attention(*map(framework.load, (q, k, v)), sinks=framework.load(sinks), **options)

    expected = np.zeros(v.shape)
    for i, rows in enumerate([30, 9]):
        arrays = q[i, :, :rows], k[i, :, starts[i] : ends[i]], v[i, :, starts[i] : ends[i]]
        expected[i, :, :rows], _ = reference.attention(
            *arrays, "bottom-right", left=5, softcap=2, sinks=sinks
        )
    np.testing.assert_allclose(framework.fetch(out), expected, atol=2e-3)


def test_every_framework_takes_packed_sequences(framework):
    q, k, v = reference.normal(30, 4, 16)
    q, k, v = q[:12], k[:, :2].copy(), v[:, :2, :8].copy()
    offsets = framework.load(np.int32([0, 3, 3, 12])), [0, 9, 10, 30]
    out, lse = fullwarp.attention_varlen(
        *map(framework.load, (q, k, v)), *offsets, 9, 20, True, return_lse=True
    )
    for rows, keys in (np.s_[:3, :9], np.s_[3:, 10:]):
        arrays = (array.swapaxes(0, 1) for array in (q[rows], k[keys], v[keys]))
        expected, expected_lse = reference.attention(*arrays, "bottom-right")
        np.testing.assert_allclose(framework.fetch(out)[rows], expected.swapaxes(0, 1), atol=2e-3)
        np.testing.assert_allclose(framework.fetch(lse)[:, rows], expected_lse, atol=1e-3)


@pytest.mark.parametrize("length", [2**32 + 3, 3 - 2**32])
def test_a_wide_length_does_not_wrap_into_a_valid_one(framework, length):
    arrays = [*map(framework.load, reference.normal(2, 2, 5, 8))]
    if framework.name in ("torch-cuda", "cupy", "jax-cuda"):
        assert np.isnan(framework.fetch(fullwarp.attention(*arrays, key_lengths=[3, length]))).all()
    else:
        with pytest.raises(ValueError, match="sequence 1"):
            fullwarp.attention(*arrays, key_lengths=[3, length])


@pytest.mark.parametrize("shape", [(9, 8), (3, 9, 8), (2, 3, 2, 9, 8), (0, 2, 9, 8), (2, 2, 0, 8)])
def test_any_number_of_leading_axes_and_empty_ones(framework, shape):
    arrays = reference.normal(*shape)
    if 0 in shape:
        assert fullwarp.attention(*map(framework.load, arrays)).shape == shape
    else:
        check(framework, *map(framework.load, arrays))


def test_keys_without_a_batch_or_heads_of_their_own_are_shared(framework):
    q, k, v = map(framework.load, reference.normal(3, 2, 9, 8))
    check(framework, q, k[:1, :1], v[:1, :1])


def test_a_transposed_view_is_right(framework):
    check(framework, *(framework.load(a).swapaxes(1, 2) for a in reference.normal(2, 33, 4, 16)), "top-left")


@pytest.mark.parametrize(
    "index",
    [np.s_[::-1, :, :, :16], np.s_[:, :, ::-1, :16], np.s_[..., 1:17], np.s_[..., ::2], np.s_[..., 15::-1]],
    ids=["batch reversed", "rows reversed", "misaligned", "every other column", "columns reversed"],
)
def test_odd_views_are_right_or_refused_on_a_gpu(framework, index):
    if framework.name.startswith("torch") and any(part is not ... and part.step == -1 for part in index):
        pytest.skip("PyTorch has no negative strides")
    views = [framework.load(array)[index] for array in reference.normal(2, 2, 19, 32)]
    check(framework, *views, "top-left", backend="math")
    if framework.name in ("torch-cuda", "cupy"):
        with pytest.raises(NotImplementedError, match="Copy it"):
            fullwarp.attention(*views)
    else:
        check(framework, *views, "top-left")


Q, K, V = reference.normal(2, 4, 5, 8)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "cause"),
    [
        ((Q, K, V), {"dropout_p": 0.1}, NotImplementedError, "dropout"),
        ((Q, K, V, np.ones((5, 5), bool)), {}, NotImplementedError, "attn_mask"),
        ((Q, K[..., :4], V), {}, ValueError, "head size"),
        ((Q, K, V), {"window": 3}, TypeError, "pair"),
        ((Q, K, V), {"window": (1.5, 0)}, TypeError, "integer or None"),
        ((Q, K, V), {"softcap": -1}, ValueError, "soft cap"),
        ((Q, K, V), {"sinks": np.zeros(3)}, ValueError, "sinks has the shape"),
        ((Q, K, V), {"sinks": np.zeros(4, int)}, TypeError, "sinks must hold floats"),
        ((Q, K, V), {"key_lengths": [1.0, 2.0]}, TypeError, "key_lengths must hold integers"),
        ((Q, K, V), {"key_lengths": np.ones((2, 5), int)}, ValueError, "must be a vector"),
        ((Q, K, V), {"key_lengths": [1, 2, 3]}, ValueError, "key_lengths has the shape"),
        ((Q, K, V), {"key_lengths": [1, 6]}, ValueError, "sequence 1"),
        ((Q.astype(float), K, V), {}, NotImplementedError, "float64"),
        ((Q.astype(">f2"), K, V), {}, NotImplementedError, ">f2"),
        (reference.normal(1, 1, 2, 512), {}, NotImplementedError, "not 512"),
        ((Q, K, V), {"backend": "flash-mma"}, NotImplementedError, "only on a GPU"),
        ((Q, K[:, :2], V[:, :2]), {}, ValueError, "enable_gqa=True"),
        ((Q, K[:, :3], V[:, :3]), {"enable_gqa": True}, ValueError, "do not divide"),
        ((Q, K.astype(np.float32), V), {}, ValueError, "k is fp32"),
        ((Q[0, 0, 0], K, V), {}, ValueError, "two axes"),
        ((Q[None], K[:, None], V[:, None]), {}, ValueError, "batch axes"),
        ((Q, K, V), {"is_causal": "bottom-right"}, TypeError, "pass causal="),
        ((Q, K, V), {"causal": True}, ValueError, "is_causal=True"),
        ((Q, K, V), {"causal": "left"}, ValueError, "top-left"),
        ((Q, K, V), {"is_causal": 0.1}, TypeError, "True or False"),
        ((Q, K, V), {"window": (-2, 0)}, ValueError, "or -1 or None for no limit"),
        ((Q[:, :, :1], K, V), {"window": (2, 0), "key_lengths": [3, 3]}, ValueError, "causal alignment"),
        ((Q, K, V), {"scale": float("nan")}, ValueError, "finite"),
        ((Q, K, V), {"backend": "cudnn"}, ValueError, "Choose from"),
        ((Q, K.tolist(), V), {}, TypeError, "key is a list"),
        ((None, K, V), {}, TypeError, "NoneType"),
        ((np.zeros((1 << 20, 1), np.float32),) * 3, {"backend": "math"}, MemoryError, "TiB"),
    ],
)
def test_what_is_wrong_or_lacking_raises_with_the_cause(arguments, options, error, cause):
    with pytest.raises(error, match=cause):
        fullwarp.attention(*arguments, **options)


def test_packed_arrays_need_three_axes_and_both_offsets():
    with pytest.raises(ValueError, match="tokens, heads and head size"):
        fullwarp.attention_varlen(Q, K, V, [0, 5], [0, 5], 5, 5)
    with pytest.raises(TypeError, match="both"):
        fullwarp.attention_varlen(Q[0], K[0], V[0], None, None, 4, 4)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "cause"),
    [
        (([0, 4], [0, 4], 4, 4, 0.1), {}, TypeError, "has dropout_p"),
        (([0, 4], [0, 4], 4, 4, 0.0), {}, TypeError, "has dropout_p"),
        (([0, 4], [0, 4], 4, 4, 1), {}, TypeError, "True or False"),
        (([0, 4], [0, 4]), {"dropout_p": 0.1}, NotImplementedError, "no dropout"),
        (([0, 4], [0, 4]), {"causal": True}, ValueError, "is_causal=True"),
        (([1, 3], [0, 4]), {}, ValueError, "cu_seqlens_q starts at 1"),
        (([0, 4], np.int32([2, 4])), {}, ValueError, "cu_seqlens_k starts at 2"),
        (([0, 4], [0, 1, 4]), {}, ValueError, "cu_seqlens_k has 3"),
    ],
)
def test_a_mistake_in_a_packed_call_raises_with_the_cause(framework, arguments, options, error, cause):
    arrays = map(framework.load, reference.normal(4, 2, 8))
    with pytest.raises(error, match=cause):
        fullwarp.attention_varlen(*arrays, *arguments, **options)


def test_a_packed_call_takes_no_dropout_and_numpys_flag():
    q, k, v = reference.normal(4, 2, 8)
    out = fullwarp.attention_varlen(q, k, v, [0, 4], [0, 4], dropout_p=0.0, is_causal=np.True_)
    np.testing.assert_array_equal(out[0], v[0])


def test_jax_transformations_are_refused():
    import jax

    with pytest.raises(NotImplementedError, match=r"jax\.jit"):
        jax.jit(fullwarp.attention)(Q, K, V)


def test_inputs_are_not_copied_even_when_read_only_and_strided():
    keys = np.broadcast_to(np.ones(8, np.float32), (1 << 20, 8))
    tracemalloc.start()
    out = fullwarp.attention(keys[:1], keys, keys)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_allclose(out, 1, rtol=1e-4)
    assert peak < keys.size


def test_the_gil_is_released():
    arrays = reference.normal(1, 8, 2048, 64)
    done = []
    worker = threading.Thread(target=lambda: done.append(fullwarp.attention(*arrays)))
    interval = sys.getswitchinterval()
    # With no forced switches, this thread gets on only if the worker lets go by itself.
    sys.setswitchinterval(100)
    try:
        worker.start()
        ran_meanwhile = not done
    finally:
        sys.setswitchinterval(interval)
        worker.join()
    assert ran_meanwhile


def test_a_daemon_thread_that_is_still_attending_does_not_abort_the_exit():
    code = """
import sys, threading, time, numpy, fullwarp
class SlowToGo:
    def __del__(self, sleep=time.sleep): sleep(0.3)
def attend(q, attention, running):
    while True:
        attention(q, q, q)
        running.set()
sys.modules["keeps_the_shutdown_going"] = SlowToGo()
q, running = numpy.ones((1, 1, 64, 64), "float32"), threading.Event()
threading.Thread(target=attend, args=(q, fullwarp.attention, running), daemon=True).start()
running.wait()
"""
    subprocess.run([sys.executable, "-c", code], cwd=BUILD / "python", check=True, timeout=60)


def test_importing_loads_no_framework():
    code = "import sys, fullwarp; print(sorted({'torch', 'numpy', 'jax', 'cupy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=BUILD / "python", text=True) == "[]\n"


@pytest.mark.gpu
def test_cupy_runs_on_its_current_stream():
    cupy = pytest.importorskip("cupy")
    arrays = reference.normal(1, 2, 64, 64)
    q, k, v = map(cupy.array, arrays)
    late, busy = cupy.zeros_like(v), cupy.ones((8192, 8192), "float32")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        busy @ busy
        late[...] = v
        out = fullwarp.attention(q, k, late).get()
    np.testing.assert_allclose(out, reference.attention(*arrays)[0], atol=2e-3)
