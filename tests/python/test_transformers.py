import fullwarp
import numpy as np
import pytest
import reference
import torch
import transformers
from safetensors.torch import load_file, save_file

MODEL = "distilbert/distilgpt2"
PROMPTS = ["The quickest way to find out what a GPU really delivers is", "Hello"]


@pytest.fixture(scope="module", autouse=True)
def _registered():
    fullwarp.torch.register()
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def distilgpt2():
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL)


def encode(prompts, side="left"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side=side)
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer(prompts, return_tensors="pt", padding=True)


def with_each(model, run):
    results = []
    for implementation in ("fullwarp", "sdpa"):
        model.set_attn_implementation(implementation)
        results.append(run())
    return results


@pytest.mark.parametrize(("prompts", "cache"), [(PROMPTS[:1], None), (PROMPTS, None), (PROMPTS, "static")])
def test_distilgpt2_generates_the_same_greedy_tokens(distilgpt2, prompts, cache):
    inputs = encode(prompts)
    options = {"max_new_tokens": 20, "do_sample": False, "pad_token_id": 50256, "cache_implementation": cache}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ours, theirs = with_each(distilgpt2, lambda: distilgpt2.generate(**inputs, **options))
    assert ours.tolist() == theirs.tolist()
    assert any(event.name() == "fullwarp::attention" for event in profile.profiler.kineto_results.events())


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_gives_the_same_logits(distilgpt2, side):
    inputs = encode(PROMPTS, side)
    ours, theirs = with_each(distilgpt2, lambda: distilgpt2(**inputs).logits[inputs.attention_mask.bool()])
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_a_mask_with_a_gap_is_refused(distilgpt2):
    inputs = encode(PROMPTS[:1])
    inputs.attention_mask[0, 3] = 0
    distilgpt2.set_attn_implementation("fullwarp")
    with pytest.raises(NotImplementedError, match="gaps"):
        distilgpt2(**inputs)


def test_distilgpt2s_own_tensors_pass_through_the_command(distilgpt2, measure, tmp_path):
    inputs = encode([" ".join(PROMPTS) * 12])
    block = distilgpt2.transformer.h[4]
    hidden = distilgpt2(**inputs, output_hidden_states=True).hidden_states[4]
    q, k, v = (
        part.unflatten(-1, (12, 64)).transpose(1, 2).contiguous()
        for part in block.attn.c_attn(block.ln_1(hidden)).chunk(3, -1)
    )
    save_file({"q": q, "k": k, "v": v}, tmp_path / "qkv.safetensors")
    measure("--input", "qkv.safetensors", "--output", "o.safetensors")
    expected, _ = reference.attention(q, k, v, "top-left")
    np.testing.assert_allclose(load_file(tmp_path / "o.safetensors")["o"], expected, atol=1e-4)


SIZES = {
    "vocab_size": 99,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


@pytest.mark.parametrize(
    "config",
    [transformers.LlamaConfig(**SIZES, num_key_value_heads=2), transformers.BertConfig(**SIZES)],
    ids=["grouped queries", "not causal"],
)
def test_other_models_match_with_padding_at_both_ends(config, device):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).eval().half().to(device)
    ids = torch.randint(99, (3, 12), device=device)
    mask = torch.ones_like(ids)
    mask[1, :4] = mask[2, :2] = mask[2, 9:] = 0
    ours, theirs = with_each(model, lambda: model(ids, attention_mask=mask).last_hidden_state[mask.bool()])
    torch.testing.assert_close(ours, theirs, atol=1e-2, rtol=0)
