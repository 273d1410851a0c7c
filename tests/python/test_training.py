"""Models of transformers train on fullwarp's attention as they do on its own."""

import pytest
import tiny_models
import torch
import transformers
import transformers.masking_utils
from model_configs import CONFIGS, GROUPED, SIZES
from training_batches import (
    LENGTH,
    assert_match,
    batch_of,
    model_of,
    needs_masks_that_use_positions,
    one_sequence_at_a_time,
    our_model,
    registered_on_one_thread,
    states_and_gradients,
)


@pytest.fixture(scope="module", autouse=True)
def _registered():
    with registered_on_one_thread():
        yield


@pytest.mark.parametrize("kind", ["plain", "padded", "position_ids", "cu_seq_lens"])
@pytest.mark.parametrize("model_type", CONFIGS)
def test_outputs_and_gradients_match_eager_attention(device, model_type, kind):
    eager, batch = model_of(model_type, "eager", device), batch_of(kind, device)
    separately = one_sequence_at_a_time(eager) if "position_ids" in batch else None
    expected = states_and_gradients(eager, batch, separately)
    assert_match(states_and_gradients(our_model(model_type, device), batch), expected)


def test_vit_matches_eager_attention(device):
    config = transformers.ViTConfig(**SIZES, image_size=32, patch_size=8)
    eager = tiny_models.make(transformers.ViTModel, config, "eager").to(device).train()
    ours = tiny_models.make(transformers.ViTModel, config, "fullwarp").to(device).train()
    ours = ours.half() if device == "cuda" else ours
    batch = {"pixel_values": torch.randn(2, 3, 32, 32, device=device)}
    assert_match(states_and_gradients(ours, batch), states_and_gradients(eager, batch))


@pytest.fixture
def no_mask_is_read(monkeypatch):
    def fail(*_, **__):
        raise AssertionError("a mask's elements were made or read")

    monkeypatch.setattr("fullwarp._transformers.read_layout", fail)
    monkeypatch.setattr("transformers.masking_utils.sdpa_mask", fail)


@pytest.mark.usefixtures("no_mask_is_read")
@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize(
    ("model_type", "kind"), [("gpt_oss", "both"), ("bert", "padded"), ("bert", "padded_and_packed")]
)
def test_gradient_checkpointing_changes_nothing(device, model_type, kind, use_reentrant):
    batch, model = batch_of(kind, device), our_model(model_type, device)
    model.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    assert_match(
        states_and_gradients(model, batch), states_and_gradients(our_model(model_type, device), batch)
    )


@pytest.mark.usefixtures("no_mask_is_read")
@pytest.mark.parametrize("kind", ["plain", "padded", "position_ids", "cu_seq_lens", "padded_and_packed"])
def test_a_layer_is_one_call_in_each_pass(kind):
    model, batch = our_model("gemma2", "cpu"), batch_of(kind, "cpu")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        states_and_gradients(model, batch)
    names = [event.name() for event in profile.profiler.kineto_results.events()]
    assert (names.count("fullwarp::attention"), names.count("fullwarp::attention_backward")) == (2, 2)


@pytest.mark.parametrize(
    ("model_type", "kind"),
    [
        *(("mistral", kind) for kind in ("padded", "position_ids", "cu_seq_lens", "padded_and_packed")),
        pytest.param("bert", "padded_with_positions", marks=needs_masks_that_use_positions),
    ],
)
def test_all_the_layers_compile_into_one_graph(model_type, kind):
    calls = []

    def backend(graph, _):
        calls.append(sum(node.target is torch.ops.fullwarp.attention.default for node in graph.graph.nodes))
        return graph

    torch.compiler.reset()
    model, batch = our_model(model_type, "cpu"), batch_of(kind, "cpu")
    ours = states_and_gradients(model, batch, torch.compile(model, backend=backend))
    assert_match(ours, states_and_gradients(our_model(model_type, "cpu"), batch))
    assert [count for count in calls if count] == [2]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["plain", "padded", "position_ids", "cu_seq_lens", "padded_and_packed"])
def test_no_layer_waits_for_the_gpu(kind):
    model, batch = our_model("gemma2", "cuda"), batch_of(kind, "cuda")
    model.layers[0].register_forward_pre_hook(lambda *_: torch.cuda.set_sync_debug_mode("error"))
    model.layers[-1].register_forward_hook(lambda *_: torch.cuda.set_sync_debug_mode("default"))
    try:
        # transformers' own cache waits for the GPU.
        assert model(**batch | {"use_cache": False})[0].isfinite().all()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "name"), [("padded", "attention_mask"), ("position_ids", "position_ids")])
def test_a_captured_model_follows_a_new_batch(kind, name):
    model, batch = our_model("mistral", "cuda"), batch_of(kind, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(**batch)
        with torch.cuda.graph(graph):
            states = model(**batch)[0]
        batch[name].copy_(batch[name].roll(1, 0))
        graph.replay()
        assert_match({"states": states}, {"states": model(**batch)[0]})


def train(implementation, device, steps=200):
    """Teaches a model to repeat each packed sequence's first token, which only attention can bring along."""
    config = transformers.LlamaConfig(**GROUPED | {"vocab_size": 16, "num_hidden_layers": 1})
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=implementation).to(
        device
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    positions = batch_of("position_ids", device)["position_ids"]
    losses = []
    for ids in torch.randint(1, 16, (steps, *positions.shape)).to(device):
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            logits = model(ids, position_ids=positions, use_cache=False).logits
        labels = ids.gather(1, torch.arange(LENGTH, device=device) - positions)
        loss = torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses).view(-1, 20).mean(1), model.state_dict()


def test_a_small_model_follows_sdpas_loss_and_trains_to_the_same_weights_twice(device):
    (losses, weights), (_, weights_again) = train("fullwarp", device), train("fullwarp", device)
    assert losses[-1] < 0.8 * losses[0]
    torch.testing.assert_close(
        losses, train("sdpa", device)[0], atol=0, rtol=0.03 if device == "cuda" else 1e-3
    )
    torch.testing.assert_close(weights, weights_again, atol=0, rtol=0)
