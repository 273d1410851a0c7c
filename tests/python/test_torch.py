import subprocess
import sys

import fullwarp
import pytest
import torch
from conftest import BUILD
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as sdpa


def tensors(device, queries=40, keys=40, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randn(2, n, 4, 64, generator=generator).half().to(device).transpose(1, 2)
        for n in (queries, keys, keys)
    ]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=4e-3, rtol=0)


def test_it_stands_in_for_sdpa(device):
    q, k, v = tensors(device, keys=90)
    for arguments in [(), (None, 0.0, True), (causal_lower_right(40, 90),)]:
        out = fullwarp.attention(q, k, v, *arguments)
        assert_close(out, sdpa(q, k, v, *arguments))
        assert out.transpose(1, 2).is_contiguous()


def test_autocast_applies_as_it_does_to_sdpa(device):
    q, k, v = tensors(device)
    with torch.autocast(device, torch.bfloat16):
        out = fullwarp.attention(q.float(), k, v)
        torch.testing.assert_close(out, sdpa(q.float(), k, v), atol=2e-2, rtol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", ["make_fx", "make_fx before dispatch", "jit", "functionalize"])
def test_a_tracer_sees_a_call_that_needs_no_gradients(tracer):
    def attend(q, k, v):
        return fullwarp.attention(q, k, v, is_causal=True)

    q, k, v = tensors("cpu")
    if tracer == "jit":
        traced = torch.jit.trace(attend, (q, k, v))
    elif tracer == "functionalize":
        traced = torch.func.functionalize(attend)
    else:
        traced = make_fx(attend, pre_dispatch=tracer != "make_fx")(q, k, v)
    assert_close(traced(q * 2, k, v), sdpa(q * 2, k, v, is_causal=True))


def test_a_view_that_is_negated_lazily_counts_as_negated():
    q, k, v = tensors("cpu")
    negated = torch.complex(v.float(), v.float()).conj().imag
    assert negated.is_neg()
    q, k, v = q.float(), k.float(), v.float()
    assert torch.equal(fullwarp.attention(q, k, negated), fullwarp.attention(q, k, -v))


def test_it_compiles_whole_for_any_length(device):
    def block(q, k, v):
        return fullwarp.attention(q * 2, k, v, is_causal=True, scale=0.05) + 1

    compiled = torch.compile(
        block, fullgraph=True, dynamic=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for length in (40, 77):
        q, k, v = tensors(device, length, length)
        assert_close(compiled(q, k, v), sdpa(q * 2, k, v, is_causal=True, scale=0.05) + 1)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("queries", "keys", "backend"), [(40, 40, "flash"), (1, 9000, "flash"), (40, 40, "math")]
)
def test_a_cuda_graph_replays_on_new_inputs(queries, keys, backend):
    inputs = tensors("cuda", queries, keys)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = fullwarp.attention(*inputs, backend=backend)
    for held, new in zip(inputs, tensors("cuda", queries, keys, seed=1), strict=True):
        held.copy_(new)
    graph.replay()
    assert_close(out, sdpa(*inputs))


@pytest.mark.gpu
def test_it_runs_on_the_current_stream():
    q, k, v = tensors("cuda")
    late = torch.zeros_like(v)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        late.copy_(v)
        out = fullwarp.attention(q, k, late)
    torch.cuda.synchronize()
    assert_close(out, sdpa(q, k, v))


@pytest.mark.gpu
def test_tensors_on_two_devices_are_refused():
    q, k, v = tensors("cuda")
    with pytest.raises(ValueError, match="k is on cpu"):
        fullwarp.attention(q, k.cpu(), v)
    with pytest.raises(ValueError, match="k is on cuda:0"):
        fullwarp.attention(q.cpu(), k, v)
    with pytest.raises(ValueError, match="key_lengths is on cuda:0"):
        fullwarp.attention(q.cpu(), k.cpu(), v.cpu(), key_lengths=torch.tensor([3, 4], device="cuda"))


def test_one_tensor_on_the_meta_device_is_refused():
    q, k, v = tensors("cpu")
    with pytest.raises(ValueError, match="cpu, meta and cpu"):
        fullwarp.attention(q, k.to("meta"), v)
    with pytest.raises(ValueError, match="sinks is on meta"):
        fullwarp.attention(q, k, v, sinks=torch.zeros(4, device="meta"))


def test_autocast_does_not_narrow_what_pytorchs_would_not():
    with torch.autocast("cpu"), pytest.raises(NotImplementedError, match="float64"):
        fullwarp.attention(*(tensor.double() for tensor in tensors("cpu")))


def test_the_very_first_call_may_be_a_compiled_one():
    code = (
        "import torch, fullwarp; q = torch.ones(1, 1, 4, 8);"
        "print(torch.compile(fullwarp.attention, fullgraph=True, backend='eager')(q, q, q).sum().item())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=BUILD / "python", text=True) == "32.0\n"
