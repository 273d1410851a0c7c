"""Gradients through each part of PyTorch. test_attention_properties.py checks their values."""

import importlib
import io
from functools import partial
from itertools import combinations

import fullwarp
import pytest
import torch
import torch_reference as reference
from fullwarp._torch_tools import cuda_peak_bytes
from torch.utils import checkpoint
from torch_reference import with_gradients

importlib.import_module("fullwarp.torch")
OPERATORS = torch.ops.fullwarp


def noise(device, *shape):
    return torch.randn(shape).to(device, torch.bfloat16 if device == "cuda" else torch.float32)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def padded_inputs(device, length=40, value_dim=32):
    """Query, key and value as a model's projections leave them, and sinks."""
    sizes = (4, 64), (2, 64), (2, value_dim)
    return [noise(device, 2, length, *size).transpose(1, 2) for size in sizes] + [noise(device, 4)]


def packed_inputs(device, tokens=80):
    return [noise(device, tokens, *size) for size in ((4, 64), (2, 64), (2, 32))] + [noise(device, 4)]


def padded(q, k, v, sinks, lengths=(33, 7)):
    options = {"window": (20, None), "softcap": 5.0, "enable_gqa": True}
    return fullwarp.attention(q, k, v, is_causal=True, sinks=sinks, key_lengths=lengths, **options)


def packed(q, k, v, sinks, offsets=(0, 33, 33, 80)):
    return fullwarp.attention_varlen(q, k, v, offsets, offsets, 80, 80, True, sinks=sinks, window=(20, 0))


def step(function, inputs):
    """The output and the inputs' gradients, for a loss that tells all the elements apart."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves)
    weights = torch.arange(out.numel(), device=out.device).view(out.shape).cos().to(out.dtype)
    return [out.detach(), *torch.autograd.grad(out, leaves, weights)]


def assert_same_bits(ours, expected):
    assert all(tensor.isfinite().all() and tensor.any() for tensor in expected)
    torch.testing.assert_close(ours, expected, atol=0, rtol=0)


GRADIENT_LAYOUTS = {
    "expanded": lambda flat, shape: flat[0].expand(shape),
    "one row for all": lambda flat, shape: flat[: shape[-1]].expand(shape),
    "heads outermost": lambda flat, shape: flat[: shape.numel()].view(shape),
    "transposed": lambda flat, shape: flat[: shape.numel()].view(shape[::-1]).permute(3, 2, 1, 0),
    "misaligned": lambda flat, shape: flat[1 : shape.numel() + 1].view(2, 40, 4, 32).transpose(1, 2),
    "odd rows": lambda flat, shape: flat[: 320 * 35].view(2, 4, 40, 35)[..., :32],
}


@pytest.mark.parametrize("layout", GRADIENT_LAYOUTS)
def test_the_gradient_of_the_output_may_have_any_layout(device, layout):
    inputs = padded_inputs(device)
    out = padded(*inputs)
    d_out = GRADIENT_LAYOUTS[layout](noise(device, 20000), out.shape)
    expected = with_gradients(padded, inputs, [torch.empty_like(out).copy_(d_out)])
    assert_same_bits(with_gradients(padded, inputs, [d_out]), expected)


@pytest.mark.parametrize(
    ("query_axes", "key_axes", "value_axes"),
    [
        ((3, 2), (1, 2), (1, 2)),
        ((3, 2), (2,), (3, 2)),
        ((3, 2), (), ()),
        ((2, 3, 2), (2, 3, 2), (2, 3, 2)),
        ((2, 3, 2), (1, 1, 1), (1,)),
        ((2,), (2,), (2,)),
    ],
)
def test_shared_keys_and_any_batch_axes_get_their_gradients(device, query_axes, key_axes, value_axes):
    inputs = [noise(device, *axes, 50, 64) for axes in (query_axes, key_axes, value_axes)]
    # Its batch axes are in the other order, so they cannot be merged.
    d_out = noise(device, *query_axes[::-1], 50, 64).permute(*reversed(range(len(query_axes))), -2, -1)

    def unfused(q, k, v):
        return reference.attention(q, k.expand_as(q), v.expand_as(q))[0]

    for name, *compared in zip(
        ("out", "d query", "d key", "d value"),
        with_gradients(fullwarp.attention, inputs, [d_out]),
        with_gradients(unfused, inputs, [d_out]),
        with_gradients(unfused, inputs, [d_out], torch.float64),
        strict=True,
    ):
        reference.assert_within_rule(name, *compared)


def test_expanded_keys_get_the_gradients_of_copies(device):
    q, k, v, sinks = padded_inputs(device)
    k, v = (tensor[:1].expand_as(tensor) for tensor in (k, v))
    assert_same_bits(step(padded, [q, k, v, sinks]), step(padded, [q, k.contiguous(), v.contiguous(), sinks]))


@pytest.mark.parametrize("shape", [(0, 2, 5, 7), (2, 2, 0, 7), (2, 2, 5, 0)])
def test_an_empty_call_has_zero_gradients(device, shape):
    batch, heads, queries, keys = shape
    inputs = [noise(device, batch, heads, rows, 16) for rows in (queries, keys, keys)]
    results = step(fullwarp.attention, inputs)
    assert [result.shape for result in results] == [tensor.shape for tensor in (inputs[0], *inputs)]
    assert not any(result.any() for result in results)


def test_any_of_the_inputs_may_need_gradients(device):
    inputs = padded_inputs(device)
    d_out = torch.randn_like(padded(*inputs))
    _, *expected = with_gradients(padded, inputs, [d_out])
    for chosen in (*combinations(range(4), 1), *combinations(range(4), 3)):
        leaves = [tensor.detach().requires_grad_(index in chosen) for index, tensor in enumerate(inputs)]
        padded(*leaves).backward(d_out)
        assert_same_bits([leaves[index].grad for index in chosen], [expected[index] for index in chosen])


def test_a_loss_may_use_only_the_log_sum_exp(device):
    inputs, d_lse = padded_inputs(device), noise(device, 2, 4, 40)

    def attend(q, k, v, sinks):
        return fullwarp.attention(q, k, v, sinks=sinks, enable_gqa=True, return_lse=True)

    ours = with_gradients(attend, inputs, [None, d_lse])
    zeros = torch.zeros_like(ours[0])
    torch.testing.assert_close(ours, with_gradients(attend, inputs, [zeros, d_lse]), atol=0, rtol=0)
    assert [bool(gradient.any()) for gradient in ours[2:]] == [True, True, False, True]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_sinks_may_have_any_float_dtype_and_stride(device, dtype):
    *tensors, _ = padded_inputs(device)
    sinks = torch.arange(8, device=device)[::2].float() / 4
    *expected, d_sinks = step(padded, [*tensors, sinks])
    strided = sinks.to(dtype).repeat_interleave(2)[::2]
    assert_same_bits(step(padded, [*tensors, strided]), [*expected, d_sinks.to(dtype)])


def ways_to_give(values, device):
    wide = torch.tensor(values)
    strided = [wide.to(device, dtype).repeat_interleave(2)[::2] for dtype in (torch.int32, torch.int64)]
    return [list(values), wide.numpy(), wide, wide.int(), wide.to(device, torch.uint8), *strided]


def test_lengths_and_offsets_may_come_in_any_form(device):
    for function, inputs, values in (
        (padded, padded_inputs(device), (33, 7)),
        (packed, packed_inputs(device), (0, 33, 33, 80)),
    ):
        expected = step(function, inputs)
        for given in ways_to_give(values, device):
            assert_same_bits(step(lambda *tensors: function(*tensors, given), inputs), expected)  # noqa: B023


def test_lengths_may_be_shaped_like_the_batch_axes(device):
    q, lengths = noise(device, 2, 3, 1, 9, 8), torch.arange(1, 7, device=device)
    attend = partial(fullwarp.attention, q, q, q)
    assert_same_bits([attend(key_lengths=lengths.view(2, 3))], [attend(key_lengths=lengths)])
    with pytest.raises(ValueError, match="must be a vector"):
        attend(key_lengths=lengths.view(3, 2))
    with pytest.raises(TypeError, match="must hold integers"):
        attend(key_lengths=lengths > 2)


def test_lengths_that_change_before_the_backward_pass_are_noticed(device):
    q, k, v, sinks = padded_inputs(device)
    lengths = torch.tensor([33, 7], dtype=torch.int32, device=device)
    out = padded(q.requires_grad_(), k, v, sinks, lengths)
    lengths += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_autocast_gives_gradients_in_the_inputs_own_dtype(device):
    narrow = [tensor.bfloat16() for tensor in padded_inputs(device)[:3]] + [noise(device, 4).float()]
    out, *gradients = step(padded, narrow)
    ours = step(torch.autocast(device, torch.bfloat16)(padded), [tensor.float() for tensor in narrow])
    assert_same_bits(ours, [out, *(gradient.float() for gradient in gradients)])


@pytest.mark.parametrize("kind", ["reentrant", "not reentrant", "attention saved", "attention recomputed"])
def test_checkpointing_changes_no_bit(device, kind):
    seen = []

    def policy(context, operator, *_, **__):
        seen.append(operator)
        return kind == "attention saved" and operator == OPERATORS.attention_with_lse.default

    options = {"use_reentrant": kind == "reentrant"}
    if kind.startswith("attention"):
        options["context_fn"] = partial(checkpoint.create_selective_checkpoint_contexts, policy)

    def block(q, *others):
        return packed(q * 2, *others).sin()

    def gradients(function):
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        function(*leaves).sum().backward()
        return [leaf.grad for leaf in leaves]

    inputs = packed_inputs(device)
    assert_same_bits(gradients(partial(checkpoint.checkpoint, block, **options)), gradients(block))
    assert (OPERATORS.attention_with_lse.default in seen) == kind.startswith("attention")


@pytest.mark.parametrize("kind", ["plain", "padded", "packed", "shared keys"])
def test_the_operators_pass_pytorchs_own_checks(device, kind):
    q, k, v, sinks = packed_inputs(device) if kind == "packed" else padded_inputs(device)
    indexes = partial(torch.tensor, dtype=torch.int32, device=device)
    more = {
        "padded": (20, None, 5.0, sinks.float(), indexes([40, 9]), indexes([0, 2]), indexes([33, 7])),
        "packed": (None, None, 0.0, None, None, None, None, indexes([0, 33, 80]), indexes([0, 9, 80])),
    }.get(kind, ())
    if kind == "shared keys":
        k, v = k[:1], v[0]
    arguments = (q, k, v, "top-left", None, True, "flash", *more)
    out, lse = OPERATORS.attention_with_lse(*arguments)
    backward = (torch.randn_like(out), None, out, lse, *arguments)
    results = torch.library.opcheck(OPERATORS.attention_backward.default, backward)

    arguments = (*(tensor.detach().requires_grad_() for tensor in (q, k, v)), *arguments[3:])
    operator = OPERATORS.attention if kind in ("plain", "padded") else OPERATORS.attention_with_lse
    assert {*results.values(), *torch.library.opcheck(operator.default, arguments).values()} == {"SUCCESS"}


def test_the_operator_takes_its_first_seven_arguments_alone(device):
    inputs = padded_inputs(device)[:3]
    options = {"causal": "top-left", "scale": None, "enable_gqa": True, "backend": "flash"}
    expected = step(partial(fullwarp.attention, **options), inputs)
    assert_same_bits(step(partial(OPERATORS.attention, **options), inputs), expected)


def test_a_training_step_compiles_whole_and_once_for_any_length(device):
    def block(q, k, v, sinks, offsets):
        flat = (tensor.transpose(1, 2).flatten(0, 1) for tensor in (q * 2, k, v))
        return torch.cat(
            [packed(*flat, sinks, offsets), padded(q, k, v, sinks).transpose(1, 2).flatten(0, 1)]
        )

    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=backend)
    for offsets, stance in (([0, 9, 80], "default"), ([0, 1, 70, 70, 154], "fail_on_recompile")):
        inputs, given = padded_inputs(device, offsets[-1] // 2), torch.tensor(offsets, device=device)
        with torch.compiler.set_stance(stance):
            ours = step(partial(compiled, offsets=given), inputs)
        # The compiler may add the two calls' gradients in another precision.
        torch.testing.assert_close(ours, step(partial(block, offsets=given), inputs), atol=1e-2, rtol=2e-2)


class Packed(torch.nn.Module):
    def forward(self, q, k, v, sinks, offsets):
        return packed(q, k, v, sinks, offsets)


@pytest.mark.parametrize("strict", [False, True])
def test_a_program_that_was_exported_without_gradients_trains(device, strict):
    tokens = {0: torch.export.Dim("tokens")}
    with torch.no_grad():
        example = (*packed_inputs(device), torch.tensor([0, 33, 80], device=device))
        shapes = (tokens, tokens, tokens, None, None)
        program = torch.export.export(Packed(), example, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, saved := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(saved.getvalue())).module()

    inputs, offsets = packed_inputs(device, 99), torch.tensor([0, 70, 99], device=device)
    expected = step(partial(packed, offsets=offsets), inputs)
    assert_same_bits(step(lambda *tensors: loaded(*tensors, offsets), inputs), expected)


def test_gradients_that_are_lacking_raise_rather_than_vanish():
    q, k, v = (noise("cpu", 1, 2, 9, 8) for _ in range(3))
    attend = partial(fullwarp.attention, key=k, value=v)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(attend, (q,), (k,))
    forward_ad = torch.autograd.forward_ad
    with torch.no_grad(), forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        attend(q, sinks=forward_ad.make_dual(torch.zeros(2), torch.ones(2)))
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        torch.func.grad(lambda q: attend(q).sum())(q)

    q.requires_grad_()
    with pytest.raises(NotImplementedError, match="math has no backward pass"):
        attend(q, backend="math")
    (gradient,) = torch.autograd.grad(attend(q).sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="double backward"):
        (gradient.square().sum() + q.sum()).backward()


@pytest.mark.gpu
def test_no_call_waits_for_the_gpu():
    calls = [(padded, padded_inputs("cuda"), given) for given in ways_to_give((33, 7), "cuda")]
    calls += [(packed, packed_inputs("cuda"), given) for given in ways_to_give((0, 33, 80), "cuda")]

    def run_all():
        for function, inputs, given in calls:
            step(lambda *tensors: function(*tensors, given), inputs)  # noqa: B023

    # The first calls load kernels and fill the allocators' pools, which may wait.
    run_all()
    torch.cuda._sleep(200_000_000)
    run_all()
    torch.cuda.synchronize()
    # PyTorch's check sees only its own waits, so the GPU must also still be asleep afterwards.
    torch.cuda._sleep(2_000_000_000)
    awake = torch.cuda.Event()
    awake.record()
    torch.cuda.set_sync_debug_mode("error")
    try:
        run_all()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not awake.query()


@pytest.mark.gpu
def test_a_captured_training_step_replays_with_new_offsets():
    inputs, offsets = packed_inputs("cuda", 700), torch.tensor([0, 10, 20, 700], device="cuda")
    function = partial(packed, offsets=offsets)
    step(function, inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(function, inputs)
    for values in ([0, 300, 301, 700], [0, 0, 650, 690]):
        offsets.copy_(torch.tensor(values))
        for held, new in zip(inputs, packed_inputs("cuda", 700), strict=True):
            held.copy_(new)
        graph.replay()
        assert_same_bits(results, step(function, inputs))


@pytest.mark.gpu
def test_a_cuda_graph_refuses_lengths_that_it_could_not_read_again():
    q, k, v, sinks = padded_inputs("cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(ValueError, match="must be on the GPU"):
        padded(q * 2, k, v, sinks, [33, 7])


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["flash", "flash-mma"])
@pytest.mark.parametrize("is_causal", [False, True])
def test_other_work_on_the_gpu_changes_no_bit(backend, is_causal):
    inputs = [noise("cuda", 2, heads, 3000, 128) for heads in (8, 2, 2)]
    function = partial(fullwarp.attention, is_causal=is_causal, enable_gqa=True, backend=backend)
    expected = step(function, inputs)
    matrix, other = noise("cuda", 2048, 2048), torch.cuda.Stream()
    torch.cuda.synchronize()
    for rows in (128, 512, 2048):
        with torch.cuda.stream(other):
            torch.cuda._sleep(1_000_000)
            beside = step(function, inputs)
            for _ in range(50):
                matrix[:rows] @ matrix
        ours = step(function, inputs)
        torch.cuda.synchronize()
        assert_same_bits(ours + beside, expected + expected)


@pytest.mark.gpu
def test_memory_is_linear_in_the_length():
    def peak_bytes(length):
        inputs = [noise("cuda", 1, 2, length, 64) for _ in range(3)]
        return cuda_peak_bytes(partial(step, partial(fullwarp.attention, is_causal=True), inputs), "cuda")

    assert 0 < peak_bytes(65536) < 4.5 * peak_bytes(16384)
