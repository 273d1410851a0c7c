"""Under `fullwarp.torch.enable()`, unchanged PyTorch code uses our kernels, or behaves as it did."""

import contextlib
import copy
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import fullwarp
import pytest
import torch
import transformers
from fullwarp.torch import disable, enable, report
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

#: The shapes here are too small for the rules of speed.
always = partial(enable, even_if_slower=True)
BOTH_PASSES = {("forward", None): 1, ("backward", None): 1}
CHOSEN = "the program chose PyTorch's back ends"


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    report(clear=True)
    yield
    disable()


def routes():
    """The count for each pass and reason since the last look. No reason means that fullwarp ran the call."""
    found = {}
    for row in report(clear=True).rows:
        assert (row.backend == "fullwarp") == (row.reason is None)
        found[row.direction, row.reason] = found.get((row.direction, row.reason), 0) + row.count
    return found


def dtype_for(device):
    return torch.float32 if device == "cpu" else torch.float16


def tensors(
    device, queries=40, keys=40, key_heads=4, size=32, value_size=None, dtype=None, order=(0, 1, 2, 3)
):
    """`order` lists the axes as they lie in memory."""
    shapes = (2, 4, queries, size), (2, key_heads, keys, size), (2, key_heads, keys, value_size or size)
    empty = partial(
        torch.empty_permuted, physical_layout=order, device=device, dtype=dtype or dtype_for(device)
    )
    return [empty(shape).normal_().requires_grad_() for shape in shapes]


def with_gradients(function, inputs):
    torch.manual_seed(1)
    out = function(*inputs)
    weights = torch.randn(out.shape, device=out.device, dtype=out.dtype)
    return [out, *torch.autograd.grad(out, inputs, weights)]


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        tolerance = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 8e-2}[theirs.dtype]
        torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


def strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3)])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ({}, {}),
        ({}, {"is_causal": True, "scale": 0.3}),
        ({"queries": 24}, {"is_causal": True}),
        ({"keys": 24}, {"is_causal": True}),
        ({"queries": 1, "key_heads": 2}, {"enable_gqa": True}),
        ({"key_heads": 1, "dtype": torch.bfloat16}, {"enable_gqa": True, "is_causal": True}),
        ({"size": 256}, {}),
    ],
)
def test_both_passes_are_ours_and_keep_pytorchs_strides(device, order, shape, options):
    inputs = tensors(device, order=order, **shape)
    expected = with_gradients(partial(sdpa, **options), inputs)
    with always():
        found = with_gradients(partial(sdpa, **options), inputs)
    assert routes() == BOTH_PASSES
    assert all(map(torch.equal, found, with_gradients(partial(fullwarp.attention, **options), inputs)))
    # PyTorch 2.11 reuses a cuDNN backward pass that it built for another layout of the output's gradient.
    with sdpa_kernel(SDPBackend.MATH):
        assert_close(found, with_gradients(partial(sdpa, **options), inputs))
    assert list(map(strides, found)) == list(map(strides, expected))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(device, mode):
    with mode(), always():
        inputs = tensors(device)
        assert torch.equal(sdpa(*inputs), fullwarp.attention(*inputs))
        sdpa(*(each[0] for each in inputs))
    assert routes() == {("forward", None): 1, ("forward", "the tensors do not have four axes"): 1}


@pytest.mark.parametrize("ours", ["forward", "backward"])
@pytest.mark.parametrize("shape", [{}, {"queries": 24}, {"size": 256}, {"queries": 1024, "keys": 1024}])
def test_either_pass_works_with_pytorchs_other(device, ours, shape):
    inputs = tensors(device, order=(0, 2, 1, 3), **shape)
    expected = with_gradients(partial(sdpa, is_causal=True), inputs)

    def attend(*inputs):
        with always() if ours == "forward" else contextlib.nullcontext():
            out = sdpa(*inputs, is_causal=True)
        if ours == "backward":
            always()
        return out

    assert_close(with_gradients(attend, inputs), expected)
    assert routes() == {(ours, None): 1}


def _masked(*inputs):
    return sdpa(*inputs, attn_mask=torch.rand(40, 40, device=inputs[0].device) < 0.7)


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (partial(sdpa, dropout_p=0.5), {}, "dropout"),
        (_masked, {}, "an attention mask"),
        (sdpa, {"dtype": torch.float64}, "no kernel for float64"),
        (sdpa, {"size": 264}, "no kernel for a head size of 264"),
        (lambda *inputs: sdpa(*(each[0] for each in inputs)), {}, "the tensors do not have four axes"),
        (lambda q, k, v: sdpa(q, k[:1], v[:1]), {}, "the tensors are empty, or their shapes differ"),
        (lambda q, k, v: sdpa(q.mT.contiguous().mT, k, v), {}, "PyTorch has no fused kernel for the call"),
        (
            lambda q, k, v: sdpa(q * 0, k, v, scale=2e30),
            {},
            "the scale is 2e+30, but must be finite and below 1e30",
        ),
    ],
)
def test_what_we_lack_gives_pytorchs_own_bits(device, function, shape, reason):
    inputs = tensors(device, **shape)
    expected = with_gradients(function, inputs)
    with always():
        found = with_gradients(function, inputs)
    assert {why for _, why in routes()} == {reason}
    # PyTorch's gradients on a GPU vary from run to run.
    for ours, theirs in zip(found if device == "cpu" else found[:1], expected, strict=False):
        torch.testing.assert_close(ours, theirs, atol=0, rtol=0, equal_nan=True)
        assert ours.stride() == theirs.stride()


def test_pytorchs_errors_stay(device):
    query, key, value = tensors(device)
    for inputs in (
        (query, key[..., :8], value),
        (query, key[:, :3], value[:, :3]),
        (query, key.double(), value),
    ):
        with pytest.raises(RuntimeError) as expected:
            sdpa(*inputs)
        # PyTorch 2.11 crashes when cuDNN gets a shape that it has refused before.
        with always(), pytest.raises(RuntimeError) as found:
            sdpa(inputs[0][:, :, 1:], *inputs[1:])
        assert str(found.value) == str(expected.value)


def test_the_programs_choice_holds_for_a_later_backward_pass(device):
    def chosen(*inputs):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return sdpa(*inputs)

    inputs = tensors(device)
    expected = chosen(*inputs)
    always()
    assert torch.equal(with_gradients(chosen, inputs)[0], expected)
    assert routes() == {("forward", CHOSEN): 1, ("backward", CHOSEN): 1}
    with_gradients(sdpa, inputs)
    assert routes() == BOTH_PASSES


def test_second_derivatives_and_forward_mode_work_where_they_did(device):
    query, key, value = tensors(device, dtype=torch.float32)

    def derivatives():
        with sdpa_kernel(SDPBackend.MATH):
            (first,) = torch.autograd.grad(sdpa(query, key, value).square().sum(), query, create_graph=True)
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(query[0], torch.ones_like(query[0]))
            tangent = forward_ad.unpack_dual(sdpa(dual, key[0], value[0])).tangent
        by_func = torch.func.jvp(lambda each: sdpa(each, key[0], value[0]), (query[0],), (value[0],))[1]
        return torch.autograd.grad(first.square().sum(), key)[0], tangent, by_func

    expected = derivatives()
    with always():
        assert all(map(torch.equal, derivatives(), expected))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_gradients_for_each_sample(device):
    inputs = [each.detach()[:, None] for each in tensors(device)]
    gradients = torch.vmap(torch.func.grad(lambda *each: sdpa(*each).square().sum(), argnums=(0, 1, 2)))
    expected = gradients(*inputs)
    with always():
        assert_close(gradients(*inputs), expected)
    assert set(routes()) == set(BOTH_PASSES)


class Subclass(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_other_kinds_of_tensor(device, mode):
    query = tensors(device)[0].detach()
    rows = [query[0].transpose(0, 1), query[1, :, :7].transpose(0, 1)]

    def results():
        strided = torch.nested.nested_tensor([row.transpose(0, 1).contiguous() for row in rows])
        jagged = torch.nested.nested_tensor(rows, layout=torch.jagged).transpose(1, 2)
        kinds = [query.as_subclass(Subclass), query[:, :, :0], strided, jagged]
        outs = [sdpa(each, each, each) for each in kinds]
        assert type(outs[0]) is Subclass
        assert sdpa(*[query.to("meta")] * 3).is_meta
        shorter = sdpa(query[:, :, :9], query, query, attn_mask=causal_lower_right(9, 40))
        return [outs[0], outs[1], *outs[2].unbind(), *outs[3].unbind(), shorter]

    with mode():
        expected = results()
        with always():
            assert_close(results(), expected)


def test_autocast(device):
    inputs = tensors(device, dtype=torch.float32)
    with always(), torch.autocast(device, torch.bfloat16):
        found, expected = with_gradients(sdpa, inputs), with_gradients(fullwarp.attention, inputs)
    assert found[0].dtype == torch.bfloat16
    assert all(map(torch.equal, found, expected))
    assert routes() == BOTH_PASSES


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(device, reentrant):
    inputs = tensors(device)
    expected = torch.autograd.grad(sdpa(*inputs).sum(), inputs)
    with always():
        checkpoint(sdpa, *inputs, use_reentrant=reentrant).sum().backward()
    assert_close([each.grad for each in inputs], expected)
    assert routes() == {("forward", None): 2, ("backward", None): 1}


def test_a_checkpointing_policy_that_saves_pytorchs_attention_saves_ours(device):
    names = "flash_attention_for_cpu", "flash_attention", "cudnn_attention", "efficient_attention"
    saved = [getattr(torch.ops.aten, f"_scaled_dot_product_{name}").default for name in names]
    contexts = partial(create_selective_checkpoint_contexts, saved)
    with always():
        with_gradients(partial(checkpoint, sdpa, use_reentrant=False, context_fn=contexts), tensors(device))
    assert routes() == BOTH_PASSES


def test_a_flop_counter_counts_the_same(device):
    def count():
        with FlopCounterMode(display=False) as counter:
            sdpa(*tensors(device))
            sdpa(*(each[0] for each in tensors(device)))
        return counter.get_total_flops()

    expected = count()
    with always():
        assert count() == expected > 0


def test_threads_that_started_before(device):
    inputs = tensors(device)
    expected = fullwarp.attention(*inputs)
    with ThreadPoolExecutor(2) as pool:
        pool.submit(sdpa, *inputs).result()
        with always():
            outs = list(pool.map(lambda _: sdpa(*inputs), range(20)))
    assert all(torch.equal(out, expected) for out in outs)
    assert routes() == {("forward", None): 20}


def _block(query, key, value):
    return sdpa(query * 2, key, value, is_causal=True).transpose(1, 2).flatten(2).tanh()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_that_was_compiled_before_follows_the_switch(device, dynamic):
    # On the CPU, Inductor runs a C++ compiler, which is slow.
    backend = "inductor" if device == "cuda" else "aot_eager"
    torch.compiler.reset()
    inputs = tensors(device)
    compiled = torch.compile(_block, fullgraph=True, backend=backend, dynamic=dynamic)
    expected = with_gradients(compiled, inputs)
    with torch.compiler.set_stance("fail_on_recompile"):
        with always():
            assert_close(with_gradients(compiled, inputs), expected)
        assert routes() == BOTH_PASSES
        assert torch.equal(compiled(*inputs), expected[0])
    assert routes() == {}


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_compiling_under_enable(device, mode):
    def both(*inputs):
        return _block(*inputs), sdpa(*(each[0] for each in inputs))

    torch.compiler.reset()
    inputs = tensors(device)
    with mode():
        expected = both(*inputs)
        with always():
            assert_close(
                torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")(*inputs), expected
            )
    assert routes() == {("forward", None): 1}


def test_the_programs_choice_holds_around_compiled_code(device):
    torch.compiler.reset()
    with always(), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        out = torch.compile(_block, backend="aot_eager")(*tensors(device))
    with always():
        out.sum().backward()
    assert routes() == {("forward", CHOSEN): 1, ("backward", CHOSEN): 1}


def test_dynamo_does_not_compile_our_kernels(device):
    graphs = []
    skipped = torch.compiler.disable(lambda *inputs: sdpa(*inputs), recursive=False)
    compiled = torch.compile(
        lambda *inputs: skipped(*inputs), backend=lambda graph, _: graphs.append(graph) or graph
    )
    with always():
        compiled(*tensors(device))
    assert not graphs
    assert routes() == {("forward", None): 1}


def test_an_exported_program_does_not_need_fullwarp(device):
    class Block(torch.nn.Module):
        def forward(self, *inputs):
            return _block(*inputs)

    inputs = tuple(tensors(device))
    with always():
        program = torch.export.export(Block(), inputs)
        assert "ops.fullwarp" not in program.graph_module.code
        assert routes() == {}
        program.module()(*inputs)
    assert routes() == {("forward", None): 1}


@pytest.mark.parametrize("layer", ["attention", "encoder"])
@pytest.mark.parametrize("trains", [False, True], ids=["fast path", "training"])
def test_pytorchs_layers(device, layer, trains):
    common = {"batch_first": True, "dropout": 0.0, "device": device, "dtype": dtype_for(device)}
    if layer == "attention":
        module = torch.nn.MultiheadAttention(64, 2, **common)
        torch.nn.init.normal_(module.in_proj_bias)
        torch.nn.init.normal_(module.out_proj.bias)
    else:
        module = torch.nn.TransformerEncoderLayer(64, 2, 32, **common)
    module.train(trains)
    tokens = torch.randn(40, 3, 64, device=device, dtype=dtype_for(device)).transpose(0, 1).contiguous()

    def call(tokens):
        return (
            module(tokens, tokens, tokens, need_weights=False)[0] if layer == "attention" else module(tokens)
        )

    def results():
        with torch.set_grad_enabled(trains):
            return with_gradients(call, [tokens.requires_grad_()]) if trains else [call(tokens)]

    expected = results()
    with always():
        found = results()
    assert_close(found, expected)
    assert found[0].stride() == expected[0].stride()
    assert routes() == (BOTH_PASSES if trains else {("forward", None): 1})


@torch.no_grad()
def test_the_cpus_fast_path_is_taken_under_autocast():
    module = torch.nn.MultiheadAttention(32, 2, batch_first=True).eval()
    module.in_proj_bias.normal_()
    tokens = torch.randn(2, 20, 32)
    with torch.autocast("cpu"):
        expected = module(tokens, tokens, tokens, need_weights=False)[0]
        with always():
            found = module(tokens, tokens, tokens, need_weights=False)[0]
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0.02)
    assert routes() == {("forward", None): 1}


def test_the_cpus_fast_path_keeps_weights_and_masks():
    module = torch.nn.MultiheadAttention(32, 2, batch_first=True).eval()
    tokens, padding = torch.randn(2, 20, 32), torch.arange(20) >= torch.tensor([[20], [11]])

    @torch.no_grad()
    def results():
        masked = module(tokens, tokens, tokens, key_padding_mask=padding, need_weights=False)[0]
        return masked, *module(tokens, tokens, tokens)

    expected = results()
    with always():
        assert all(map(torch.equal, results(), expected))
    assert routes() == {
        ("forward", "an attention mask"): 1,
        ("forward", "the attention weights are asked for"): 1,
    }


def test_a_transformers_model_trains(device):
    config = transformers.LlamaConfig(
        vocab_size=99,
        hidden_size=64,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    theirs = transformers.LlamaForCausalLM(config).to(device, dtype_for(device))
    ours, ids = copy.deepcopy(theirs), torch.randint(99, (2, 24), device=device)
    theirs(ids, labels=ids).loss.backward()
    with always():
        ours(ids, labels=ids).loss.backward()
    assert_close(*([weight.grad for weight in model.parameters()] for model in (ours, theirs)))
    assert routes() == {("forward", None): 2, ("backward", None): 2}


@pytest.mark.gpu
def test_a_cuda_graph_holds_both_passes():
    always()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        inputs = tensors("cuda", queries=1024, keys=1024, size=64)
        torch.autograd.grad(sdpa(*inputs).sum(), inputs)
    with torch.cuda.graph(graph, stream=stream):
        found = torch.autograd.grad(sdpa(*inputs).sum(), inputs)
    inputs[0].detach().normal_()
    graph.replay()
    assert all(map(torch.equal, found, torch.autograd.grad(fullwarp.attention(*inputs).sum(), inputs)))
    assert routes() == {("forward", None): 2, ("backward", None): 2}


def test_a_block_restores_the_setting_before_it():
    def reasons():
        sdpa(*tensors("cpu", queries=1))
        return [why and why.startswith("not known to be faster") for _, why in routes()]

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with enable():
            with pytest.raises(KeyError), always():  # noqa: PT012
                assert reasons() == [None]
                raise KeyError
            assert reasons() == [True]
    assert reasons() == []
    enable()
    enable()
    assert reasons() == [True]
    disable()
    disable()
    assert reasons() == []


def test_another_librarys_kernel_is_left_alone():
    library = torch.library.Library("aten", "IMPL")
    replace = partial(library.impl, "_scaled_dot_product_flash_attention_for_cpu", dispatch_key="CPU")
    inputs = [each.detach() for each in tensors("cpu")]
    try:
        with always():
            replace(lambda query, *_: (query + 1, query[..., 0]))
        with pytest.warns(UserWarning, match="leaves aten::_scaled_dot_product_flash_attention_for_cpu"):
            always()
        assert torch.equal(sdpa(*inputs), inputs[0] + 1)
    finally:
        library._destroy()


def test_the_report_has_one_row_for_all_lengths():
    with always(), torch.no_grad():
        for keys in (7, 5, 9):
            sdpa(*tensors("cpu", queries=1, keys=keys))
        sdpa(*tensors("cpu"), dropout_p=0.1, is_causal=True)
    found = report()
    assert (found.fullwarp_calls, found.pytorch_calls) == (3, 1)
    assert [
        " ".join(line.split()) for line in str(found).replace(found.rows[0].hardware, "CPU").splitlines()
    ] == [
        "Attention calls: 3 by fullwarp, 1 by PyTorch",
        "calls pass ran on query key kind why",
        "3 forward fullwarp 2×4×1×32 2×4×(5..9)×32 CPU float32",
        "1 forward torch-math 2×4×40×32 2×4×40×32 CPU float32 causal dropout",
    ]
