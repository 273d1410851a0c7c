"""Models of transformers train on fullwarp's attention as they do on its own."""

import copy
import random
from functools import cache
from itertools import pairwise

import fullwarp
import pytest
import tiny_models
import torch
import transformers
import transformers.masking_utils
from model_configs import CONFIGS, GROUPED, SIZES

LENGTH = 24
#: The lengths of the sequences in each row of a packed batch.
PACKED_ROWS = [[7, 1, 16], [24], [13, 11]]
#: The row, start and end of each sequence of a batch that is both padded and packed.
SPANS = [(0, 0, 7), (0, 7, 24), (1, 3, 9), (1, 9, 10), (1, 10, 21), (2, 5, 24)]
needs_masks_that_use_positions = pytest.mark.skipif(
    not hasattr(transformers.masking_utils, "remap_positions_for_packed_sequence"),
    reason="in transformers 5.17, BERT's masks and Llama 4's chunks ignore position_ids",
)


@pytest.fixture(scope="module", autouse=True)
def _registered():
    fullwarp.torch.register()
    threads = torch.get_num_threads()
    # Tiny products are slower on several threads.
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@cache
def eager_model(model_type):
    config = transformers.AutoConfig.for_model(model_type, **CONFIGS[model_type])
    model = tiny_models.make(transformers.MODEL_MAPPING[type(config)], config, "eager")
    model.set_experts_implementation("eager")
    return model.train()


def model_of(model_type, implementation, device, dtype=torch.float32):
    model = copy.deepcopy(eager_model(model_type)).to(device, dtype)
    model.set_attn_implementation(implementation)
    return model


def our_model(model_type, device):
    return model_of(model_type, "fullwarp", device, torch.float16 if device == "cuda" else torch.float32)


def mask_and_positions(spans, pad_position=0, device="cpu"):
    mask = torch.zeros(3, LENGTH, dtype=torch.long)
    positions = torch.full_like(mask, pad_position)
    for row, start, end in spans:
        mask[row, start:end], positions[row, start:end] = 1, torch.arange(end - start)
    return {"attention_mask": mask.to(device), "position_ids": positions.to(device)}


def batch_of(kind, device):
    ids = torch.randint(1, 99, (3, LENGTH), generator=torch.Generator().manual_seed(0))
    batch = {"input_ids": ids}
    if kind == "padded_with_positions":
        batch["position_ids"] = torch.arange(LENGTH)[None]
    if kind in ("padded", "padded_with_positions"):
        mask = batch["attention_mask"] = torch.ones_like(ids)
        mask[0, :9] = mask[1, 15:] = mask[2, :2] = mask[2, 20:] = 0
    if kind == "padded_and_packed":
        batch |= mask_and_positions(SPANS)
    if kind in ("position_ids", "cu_seq_lens", "both"):
        rows = [torch.cat([torch.arange(length) for length in row]) for row in PACKED_ROWS]
        batch["position_ids"] = torch.stack(rows)
    if kind in ("cu_seq_lens", "both"):
        offsets = torch.tensor([0, *(length for row in PACKED_ROWS for length in row)]).cumsum(0).int()
        batch |= {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets}
    return {name: tensor.to(device) for name, tensor in batch.items()} | {"use_cache": kind == "cu_seq_lens"}


def one_sequence_at_a_time(model):
    def forward(input_ids, **_):
        rows = zip(input_ids, PACKED_ROWS, strict=True)
        states = [model(ids[None], use_cache=False)[0][0] for row, sizes in rows for ids in row.split(sizes)]
        return [torch.cat(states).view(*input_ids.shape, -1)]

    return forward


def one_span_at_a_time(model, spans):
    def forward(input_ids, **_):
        states = torch.zeros(*input_ids.shape, model.config.hidden_size, device=input_ids.device)
        for row, start, end in spans:
            states[row, start:end] = model(input_ids[None, row, start:end], use_cache=False)[0][0]
        return [states]

    return forward


def states_and_gradients(model, batch, forward=None):
    states = (model if forward is None else forward)(**batch)[0]
    if "attention_mask" in batch:
        states = states * batch["attention_mask"][..., None]
    weights = torch.arange(states.numel(), device=states.device).view(states.shape).cos()
    (states * weights).sum().backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
    return {"states": states.detach(), **gradients}


def assert_match(ours, expected):
    assert ours.keys() == expected.keys()
    tolerance = 2e-2 if ours["states"].dtype == torch.float16 else 1e-4
    for name, tensor in expected.items():
        # Some gradients, such as that of the keys' bias, are nothing but rounding.
        size = max(tensor.norm(), 0.02 * expected["states"].norm())
        assert (ours[name] - tensor).norm() <= tolerance * size, name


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


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("model_type", ["llama", "gemma2", "gpt_oss", "bert"])
def test_the_flattening_collators_sequences_stay_apart_with_a_cache(device, model_type, has_mask):
    sequences = batch_of("plain", "cpu")["input_ids"][0].split(PACKED_ROWS[0])
    batch = transformers.DataCollatorWithFlattening()([{"input_ids": ids.tolist()} for ids in sequences])
    batch = {name: batch[name].to(device) for name in ("input_ids", "position_ids")}
    if has_mask:
        batch["attention_mask"] = torch.ones_like(batch["input_ids"])
    eager = model_of(model_type, "eager", device)
    expected = torch.cat([eager(ids[None].to(device))[0] for ids in sequences], 1)
    assert_match({"states": our_model(model_type, device)(**batch, use_cache=True)[0]}, {"states": expected})


@pytest.mark.parametrize("pad_position", [0, 1, 20])
@pytest.mark.parametrize("model_type", ["llama", "gemma2", "gpt_oss", "bert"])
def test_packed_sequences_stay_apart_beside_padding(device, model_type, pad_position):
    batch = batch_of("plain", device) | mask_and_positions(SPANS, pad_position, device)
    eager = model_of(model_type, "eager", device)
    expected = states_and_gradients(eager, batch, one_span_at_a_time(eager, SPANS))
    assert_match(states_and_gradients(our_model(model_type, device), batch), expected)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("model_type", ["mistral", "bert"])
def test_any_packing_stays_apart_beside_padding(model_type, seed):
    generator, spans = random.Random(seed), []
    for row in range(3):
        cuts = sorted(generator.sample(range(LENGTH + 1), generator.randint(2, 4)))
        spans += [(row, start, end) for start, end in pairwise(cuts)]
    batch = batch_of("plain", "cpu") | mask_and_positions(spans, generator.randrange(LENGTH))
    eager = model_of(model_type, "eager", "cpu")
    expected = states_and_gradients(eager, batch, one_span_at_a_time(eager, spans))
    assert_match(states_and_gradients(our_model(model_type, "cpu"), batch), expected)


@needs_masks_that_use_positions
@pytest.mark.parametrize("pad_position", [0, 1, 20])
def test_chunks_start_with_each_packed_sequence_beside_padding(pad_position):
    sizes = GROUPED | {"attention_chunk_size": 4, "moe_layers": [], "intermediate_size_mlp": 32}
    config = transformers.Llama4TextConfig(**sizes)
    ours, eager = (
        tiny_models.make(transformers.Llama4TextModel, config, name) for name in ("fullwarp", "eager")
    )
    batch = batch_of("plain", "cpu") | mask_and_positions(SPANS, pad_position)
    expected = states_and_gradients(eager, batch, one_span_at_a_time(eager, SPANS))
    assert_match(states_and_gradients(ours, batch), expected)


@pytest.mark.parametrize("last_end", [20, LENGTH])
@pytest.mark.parametrize("model_type", ["llama", "bert"])
def test_a_row_of_single_tokens_stays_apart_among_other_rows(model_type, last_end):
    spans = [(0, 0, 24), (1, 0, 24), *((2, start, start + 1) for start in range(last_end))]
    batch = batch_of("plain", "cpu") | mask_and_positions(spans)
    eager = model_of(model_type, "eager", "cpu")
    expected = states_and_gradients(eager, batch, one_span_at_a_time(eager, spans))
    assert_match(states_and_gradients(our_model(model_type, "cpu"), batch), expected)


@pytest.mark.parametrize("use_cache", [False, True])
def test_a_mask_that_is_longer_than_the_tokens_keeps_the_packing(use_cache):
    model, batch = our_model("llama", "cpu"), batch_of("padded_and_packed", "cpu") | {"use_cache": use_cache}
    longer = batch | {"attention_mask": torch.nn.functional.pad(batch["attention_mask"], (0, 5))}
    assert torch.equal(model(**longer)[0], model(**batch)[0])


@pytest.mark.parametrize("model_type", ["llama", "bert"])
def test_offsets_beside_a_padded_and_packed_batch_are_refused(model_type):
    offsets = torch.tensor([0, *(end - start for _, start, end in SPANS)]).cumsum(0).int()
    batch = batch_of("padded_and_packed", "cpu") | {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets}
    with pytest.raises(NotImplementedError, match="or a mask with padding, but not both"):
        our_model(model_type, "cpu")(**batch)


@pytest.mark.parametrize("is_changed_in_place", [False, True])
def test_a_mask_that_is_used_again_follows_new_positions(device, is_changed_in_place):
    model, eager = our_model("bert", device), model_of("bert", "eager", device)
    batch = batch_of("padded_and_packed", device)
    embeddings = model.embeddings(batch["input_ids"])
    mask = transformers.masking_utils.create_bidirectional_mask(
        model.config, embeddings, batch["attention_mask"]
    )

    def with_made_mask(**given):
        return model(**given | {"attention_mask": mask})

    with_made_mask(**batch)
    spans = [(0, 0, 15), (0, 15, 24), (1, 3, 21), (2, 5, 11), (2, 11, 24)]
    positions = mask_and_positions(spans, device=device)["position_ids"]
    batch["position_ids"] = batch["position_ids"].copy_(positions) if is_changed_in_place else positions
    expected = states_and_gradients(eager, batch, one_span_at_a_time(eager, spans))
    assert_match(states_and_gradients(model, batch, with_made_mask), expected)


def test_padding_may_lie_between_packed_sequences_but_not_inside_one():
    model, ids = our_model("llama", "cpu"), torch.arange(1, 8)[None]
    positions, mask = torch.tensor([[0, 1, 2, 0, 0, 1, 2]]), torch.tensor([[1, 1, 1, 0, 1, 1, 1]])
    states = model(ids, position_ids=positions, attention_mask=mask)[0]
    assert_match({"states": states[:, 4:]}, {"states": model(ids[:, 4:])[0]})
    with pytest.raises(NotImplementedError, match="fullwarp"):
        model(ids, position_ids=positions, attention_mask=mask.roll(2, 1))


@pytest.mark.parametrize(
    "positions", [[0, 1, 2, 7, 8, 9], [0, 1, 2, 2, 2, 3], [0] * 6], ids=["skip", "repeat", "equal"]
)
@pytest.mark.parametrize("model_type", ["llama", "bert"])
def test_positions_that_never_restart_are_one_sequence(model_type, positions):
    batch = {"input_ids": torch.arange(1, 7)[None], "position_ids": torch.tensor([positions])}
    ours, eager = (model_of(model_type, name, "cpu")(**batch)[0] for name in ("fullwarp", "eager"))
    assert_match({"states": ours}, {"states": eager})


def test_packed_sequences_stay_apart_in_a_model_whose_mask_ignores_positions(device, monkeypatch):
    """As gpt-oss's does in transformers 5.17."""
    monkeypatch.setattr("transformers.masking_utils.find_packed_sequence_indices", lambda _: None)
    monkeypatch.setattr("fullwarp._transformers.mask_ignores_positions", lambda _: True)
    eager, batch = model_of("gpt_oss", "eager", device), batch_of("position_ids", device)
    positions = batch["position_ids"].clone()
    batch["position_ids"][:] = torch.arange(LENGTH)
    for forward in (None, one_sequence_at_a_time(eager)):
        eager.zero_grad()
        expected = states_and_gradients(eager, batch, forward)
        assert_match(states_and_gradients(our_model("gpt_oss", device), batch), expected)
        batch["position_ids"].copy_(positions)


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
