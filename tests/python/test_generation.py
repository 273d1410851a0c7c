"""Models of transformers generate on fullwarp's attention as they do on eager attention."""

import sys
from collections import Counter
from functools import cache
from types import SimpleNamespace

import fullwarp
import pytest
import tiny_models
import torch
import transformers
from model_configs import CONFIGS
from torch.overrides import TorchFunctionMode
from training_batches import registered_on_one_thread

DECODERS = [name for name in CONFIGS if name != "bert"]
PROMPTS = [[3 + (7 * i + 11 * length) % 90 for i in range(length)] for length in (37, 2, 15, 9, 20)]
NEW_TOKENS = 8
#: transformers 5.17 calls it `block_size`.
HAS_PAGE_SIZE = hasattr(transformers.ContinuousBatchingConfig, "page_size")


@pytest.fixture(scope="module", autouse=True)
def _registered():
    with registered_on_one_thread():
        yield


def model_of(model_type, implementation="fullwarp", device="cpu"):
    config = transformers.AutoConfig.for_model(model_type, **CONFIGS[model_type])
    model = tiny_models.make(transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)], config, implementation)
    model.set_experts_implementation("eager")
    model.generation_config = transformers.GenerationConfig(max_new_tokens=NEW_TOKENS, pad_token_id=0)
    return model.to(device, torch.float16 if device == "cuda" else torch.float32)


def generate(model, side="left", **options):
    rows = [torch.tensor(prompt, device=model.device) for prompt in PROMPTS]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)
    options = {"disable_compile": True, "output_logits": True, "return_dict_in_generate": True} | options
    result = model.generate(ids, attention_mask=(ids > 0).long(), **options)
    return result.sequences[:, -NEW_TOKENS:].tolist(), torch.stack(result.logits, 1).float().cpu()


@cache
def eager_model(model_type):
    return model_of(model_type, "eager")


def eager_logits(model_type, continuations):
    """From each whole sequence alone. It follows our tokens, so a near tie cannot send the two apart."""
    with torch.no_grad():
        rows = [
            eager_model(model_type)(torch.tensor([prompt + tokens[:-1]]), use_cache=False).logits[
                0, -NEW_TOKENS:
            ]
            for prompt, tokens in zip(PROMPTS, continuations, strict=True)
        ]
    return torch.stack(rows)


def assert_like_eager(model_type, device, tokens, logits=None):
    expected = eager_logits(model_type, tokens)
    tolerance = (2e-2 if device == "cuda" else 1e-4) * expected.abs().max().item()
    chosen = expected.gather(2, torch.tensor(tokens)[..., None])[..., 0]
    torch.testing.assert_close(chosen, expected.amax(2), atol=tolerance, rtol=0)
    if logits is not None:
        torch.testing.assert_close(logits, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("kind", ["dynamic", "static"])
@pytest.mark.parametrize("model_type", DECODERS)
def test_a_padded_batch_generates_eager_attentions_logits(device, model_type, kind):
    assert_like_eager(
        model_type, device, *generate(model_of(model_type, device=device), cache_implementation=kind)
    )


class Waits(TorchFunctionMode):
    """Counts the values that fullwarp's own code brings to the host."""

    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ in ("tolist", "item", "__bool__", "__int__", "__index__", "nonzero"):
            self.count += sys._getframe(1).f_globals["__name__"].startswith("fullwarp")
        return func(*args, **kwargs or {})


@pytest.fixture
def launches(monkeypatch):
    """Counts the calls of the library, by whether they have a page table."""
    counts, attention = Counter(), fullwarp._core.attention

    def counted(*arguments):
        counts["paged" if fullwarp._arguments.is_paged(arguments[6]) else "other"] += 1
        attention(*arguments)

    monkeypatch.setattr("fullwarp._core.attention", counted)
    return counts


@pytest.mark.parametrize("kind", ["dynamic", "static"])
@pytest.mark.parametrize("model_type", ["llama", "gemma2"])
def test_a_step_after_the_prompt_has_one_launch_a_layer_and_no_wait(model_type, kind, launches):
    model, seen = model_of(model_type), []
    with Waits() as waits:
        model.register_forward_hook(lambda *_: seen.append(waits.count))
        generate(model, cache_implementation=kind)
    assert seen[0] > 0
    assert seen == [seen[0]] * NEW_TOKENS
    assert launches == {"other": 2 * NEW_TOKENS}


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_prompts_padded_on_the_right_get_advice_and_no_assertion(device, kind):
    with pytest.raises(NotImplementedError, match="pad on the left"):
        generate(model_of("llama", device=device), "right", cache_implementation=kind)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_gap_that_appears_while_decoding_is_never_ignored():
    model, mask = model_of("llama"), torch.tensor([[0, 1, 1, 0, 1], [1, 1, 1, 1, 1]])
    with torch.no_grad():
        past = model(torch.ones(2, 3).long(), attention_mask=mask[:, :3], use_cache=True).past_key_values
        model(torch.ones(2, 1).long(), attention_mask=mask[:, :4], past_key_values=past)
        with pytest.raises(RuntimeError, match="has gaps"):
            model(torch.ones(2, 1).long(), attention_mask=mask, past_key_values=past)


@pytest.mark.parametrize("model_type", ["llama", "gemma2"])
def test_a_static_cache_decodes_in_one_compiled_graph(device, model_type):
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    # On a GPU this is transformers' default: Inductor, with CUDA graphs.
    options = {"backend": "aot_eager", "mode": None} if device == "cpu" else {}
    config = transformers.CompileConfig(fullgraph=True, **options)
    config._compile_all_devices = True
    model = model_of(model_type, device=device)
    results = generate(model, cache_implementation="static", compile_config=config, disable_compile=False)
    assert_like_eager(model_type, device, *results)
    assert 1 <= torch._dynamo.utils.counters["stats"]["unique_graphs"] <= 2


def generate_batch(model, slots=16, **options):
    if model.device.type == "cpu" and not HAS_PAGE_SIZE:
        pytest.importorskip("psutil", reason="transformers 5.17 finds no memory on the CPU without it")
    name = "page_size" if HAS_PAGE_SIZE else "block_size"
    # So few tokens at a time split a prompt, and put prompts and decoding into one step.
    config = transformers.ContinuousBatchingConfig(
        **{name: slots}, num_blocks=32, max_batch_tokens=16, **options
    )
    generation = transformers.GenerationConfig(max_new_tokens=NEW_TOKENS, eos_token_id=-1, do_sample=False)
    results = model.generate_batch(PROMPTS, generation, config, progress_bar=False)
    assert [result.error for result in results.values()] == [None] * len(PROMPTS)
    tokens = {tuple(result.prompt_ids): result.generated_tokens for result in results.values()}
    return [tokens[tuple(prompt)] for prompt in PROMPTS]


@pytest.mark.parametrize("model_type", DECODERS)
def test_continuous_batching_generates_eager_attentions_tokens(device, model_type, launches):
    if model_type == "deepseek_v3" and not HAS_PAGE_SIZE:
        pytest.skip("transformers 5.17 gives this model's cache the wrong head size")
    model = model_of(model_type, device=device)
    # The eager experts of transformers wait for the GPU, so no graph can capture them.
    options = {"use_cuda_graph": False} if model_type in ("gpt_oss", "deepseek_v3") else {}
    assert_like_eager(model_type, device, generate_batch(model, **options))
    assert model.config._attn_implementation == "fullwarp"
    assert launches["other"] > 0
    if model_type in ("llama", "qwen3"):
        assert launches["paged"] > 0


@pytest.mark.parametrize("model_type", ["llama", "gpt_oss"])
def test_continuous_batching_pads_its_steps_without_harm(model_type, monkeypatch):
    """On a GPU it does so for its CUDA graphs."""
    runner = "transformers.generation.continuous_batching.model_runner.ModelRunner.pad_inputs"
    monkeypatch.setattr(runner, property(lambda _: True, lambda *_: None), raising=False)
    tokens = generate_batch(model_of(model_type), q_padding_interval_size=16, kv_padding_interval_size=64)
    assert_like_eager(model_type, "cpu", tokens)


def test_continuous_batching_of_a_model_on_the_cpu_ignores_the_machines_gpu(monkeypatch):
    machine = SimpleNamespace(**vars(torch) | {"cuda": SimpleNamespace(is_available=lambda: True)})
    monkeypatch.setattr("transformers.generation.continuous_batching.initialization.torch", machine)
    assert_like_eager("llama", "cpu", generate_batch(model_of("llama")))


def test_continuous_batching_takes_pages_of_any_size(device, launches):
    assert_like_eager("llama", device, generate_batch(model_of("llama", device=device), slots=8))
    assert launches["paged"] == 0
