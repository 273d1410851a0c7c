"""Sequences that `position_ids` pack into one row stay apart in models of transformers."""

import os
import random
import subprocess
import sys
from itertools import pairwise

import pytest
import tiny_models
import torch
import transformers
import transformers.masking_utils
from model_configs import GROUPED
from training_batches import (
    LENGTH,
    PACKED_ROWS,
    SPANS,
    assert_match,
    batch_of,
    mask_and_positions,
    model_of,
    needs_masks_that_use_positions,
    one_sequence_at_a_time,
    one_span_at_a_time,
    our_model,
    registered_on_one_thread,
    states_and_gradients,
)


@pytest.fixture(scope="module", autouse=True)
def _registered():
    with registered_on_one_thread():
        yield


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


@pytest.mark.parametrize("has_padding", [False, True])
@pytest.mark.parametrize(
    "model_type",
    [
        "distilbert",
        "modernbert",
        "embedding_gemma2_text",
        "openai_privacy_filter",
        "qwen2_vl_text",
        "glm4v_text",
    ],
)
def test_sequences_stay_apart_in_a_model_that_uses_positions_only_for_embeddings(model_type, has_padding):
    if model_type not in transformers.CONFIG_MAPPING:
        pytest.skip("this version of transformers has no such model")
    config = tiny_models.build(model_type, ["plain"])[1]
    model_class = transformers.MODEL_MAPPING[type(config)]
    ours, eager = (tiny_models.make(model_class, config, name) for name in ("fullwarp", "eager"))
    spans = SPANS if has_padding else [(row, *ends) for row in range(3) for ends in ((0, 9), (9, LENGTH))]
    batch = batch_of("plain", "cpu") | mask_and_positions(spans)
    batch["input_ids"].clamp_(5, 89)
    expected = states_and_gradients(eager, batch, one_span_at_a_time(eager, spans))
    assert_match(states_and_gradients(ours, batch), expected)


@pytest.mark.parametrize("model_type", ["modernbert", "qwen2_vl_text"])
def test_sequences_stay_apart_under_a_config_with_a_type_of_its_own(model_type):
    config = tiny_models.build(model_type, ["plain"])[1]
    model_class = transformers.MODEL_MAPPING[type(config)]
    eager = tiny_models.make(model_class, config, "eager")
    config.__class__ = type("OwnConfig", (type(config),), {"model_type": "own"})
    batch = batch_of("position_ids", "cpu")
    batch["input_ids"].clamp_(5, 89)
    expected = states_and_gradients(eager, batch, one_sequence_at_a_time(eager))
    assert_match(states_and_gradients(tiny_models.make(model_class, config, "fullwarp"), batch), expected)


@pytest.mark.parametrize("call", ["positional", "checkpointed", "compiled", "subclass"])
def test_modernbert_keeps_sequences_apart_however_it_is_called(call):
    class OwnModel(transformers.ModernBertModel):
        pass

    model_class, config = transformers.ModernBertModel, tiny_models.build("modernbert", ["plain"])[1]
    eager = tiny_models.make(model_class, config, "eager")
    model = tiny_models.make(OwnModel if call == "subclass" else model_class, config, "fullwarp")
    model.load_state_dict(eager.state_dict())
    if call == "checkpointed":
        model.train().gradient_checkpointing_enable()
    forwards = {
        "positional": lambda **given: model.forward(given["input_ids"], None, given["position_ids"]),
        "compiled": torch.compile(model, backend="aot_eager"),
    }
    batch = batch_of("position_ids", "cpu")
    batch["input_ids"].clamp_(5, 89)
    expected = states_and_gradients(eager, batch, one_sequence_at_a_time(eager))
    assert_match(states_and_gradients(model, batch, forwards.get(call)), expected)


PACKED_BATCH = """
ids, positions = torch.arange(5, 13)[None], torch.tensor([0, 1, 2, 0, 1, 2, 3, 4])
alone = torch.cat([model(part)[0] for part in ids.split([3, 5], 1)], 1)
torch.testing.assert_close(model(ids, position_ids=positions)[0], alone, atol=1e-4, rtol=1e-4)
"""
NEW_PROCESSES = {
    "unpickled": "fullwarp.torch.register(); model = torch.load('model.pt', weights_only=False)",
    "forward_kept_before_register": """
model = torch.load('model.pt', weights_only=False)
model.forward = functools.partial(model.forward)
fullwarp.torch.register()
model.set_attn_implementation('fullwarp')
""",
}


@pytest.mark.parametrize("making", NEW_PROCESSES)
def test_an_encoder_keeps_sequences_apart_however_it_was_made(making, tmp_path):
    config = tiny_models.build("distilbert", ["plain"])[1]
    torch.save(tiny_models.make(transformers.DistilBertModel, config, "fullwarp"), tmp_path / "model.pt")
    script = f"import functools, torch, fullwarp.torch\n{NEW_PROCESSES[making]}\n{PACKED_BATCH}"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr


def test_no_layer_reads_the_positions_that_an_encoder_makes_itself(monkeypatch):
    reads = []
    monkeypatch.setattr("fullwarp._transformers._offsets_of", lambda *given: reads.append(given))
    model_class, config, _ = tiny_models.build("eurobert", ["plain"])
    model, ids = tiny_models.make(model_class, config, "fullwarp"), torch.arange(5, 13)[None]
    model(ids)
    assert not reads
    model(ids, position_ids=ids)
    assert reads


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("sequences", [1, 2])
def test_coordinates_that_restart_keep_sequences_with_images_apart(sequences, has_mask):
    config = tiny_models.build("qwen2_vl_text", ["plain"])[1]
    ours, eager = (tiny_models.make(transformers.Qwen2VLTextModel, config, n) for n in ("fullwarp", "eager"))
    # One token of text, an image of two by two, and text again.
    axes = torch.tensor([[0, 1, 1, 1, 1, 3], [0, 1, 1, 2, 2, 3], [0, 1, 2, 1, 2, 3]])[:, None]
    ids = torch.arange(5, 5 + 6 * sequences)[None]
    expected = torch.cat([eager(part, position_ids=axes)[0] for part in ids.split(6, 1)], 1)
    mask = torch.ones_like(ids) if has_mask else None
    states = ours(ids, attention_mask=mask, position_ids=axes.repeat(1, 1, sequences))[0]
    assert_match({"states": states}, {"states": expected})


@pytest.mark.parametrize("model_type", ["bart", "clip", "dpr", "layoutlm", "mobilebert", "siglip"])
def test_a_model_that_cannot_keep_sequences_apart_takes_padding_but_refuses_packing(model_type):
    model_class, config, _ = tiny_models.build(model_type, ["plain"])
    models = (tiny_models.make(model_class, config, name) for name in ("fullwarp", "eager"))
    ours, eager = (getattr(model, "text_model", model) for model in models)
    ids, positions = torch.arange(5, 11)[None], torch.tensor([[0, 1, 2, 3, 0, 0]])
    padded = {"position_ids": positions, "attention_mask": torch.tensor([[1, 1, 1, 1, 0, 0]])}
    assert_match(*({"states": model(ids, **padded)[0][:, :4]} for model in (ours, eager)))
    for packing in ({"position_ids": positions}, {"cu_seq_lens_q": torch.tensor([0, 4, 6])}):
        with pytest.raises(NotImplementedError, match="pad the rows"):
            ours(ids, **packing)


@pytest.mark.parametrize("model_type", ["bamba", "jamba", "qwen3_next"])
def test_a_model_with_recurrent_layers_refuses_packing_by_positions(model_type):
    model_class, config, _ = tiny_models.build(model_type, ["plain"])
    ours, eager = (tiny_models.make(model_class, config, name) for name in ("fullwarp", "eager"))
    ids = torch.arange(5, 11)[None]
    assert_match(*({"states": model(ids, position_ids=ids - 5)[0]} for model in (ours, eager)))
    with pytest.raises(NotImplementedError, match="recurrent layers"):
        ours(ids, position_ids=torch.tensor([[0, 1, 2, 3, 0, 1]]))


@pytest.mark.parametrize("model_type", ["bert", "gpt2"])
def test_offsets_need_positions_where_those_are_absolute(model_type):
    model_class, config, _ = tiny_models.build(model_type, ["plain"])
    model, ids = tiny_models.make(model_class, config, "fullwarp"), torch.arange(5, 11)[None]
    offsets = torch.tensor([0, 4, 6])
    with pytest.raises(NotImplementedError, match="needs `position_ids` beside"):
        model(ids, cu_seq_lens_q=offsets)
    states = model(ids, cu_seq_lens_q=offsets, position_ids=torch.tensor([[0, 1, 2, 3, 0, 1]]))[0]
    assert_match({"states": states[:, 4:]}, {"states": model(ids[:, 4:])[0]})


def with_static_cache(model, batch):
    return batch | {"use_cache": True, "past_key_values": transformers.StaticCache(model.config, 2 * LENGTH)}


def with_earlier_tokens(model, batch):
    cache = model(batch["input_ids"], use_cache=True).past_key_values
    return batch | {"use_cache": True, "past_key_values": cache}


def with_own_mask(_, batch):
    return batch | {"attention_mask": torch.full((3, 1, LENGTH, LENGTH), -1e9).triu(1)}


def with_numbered_mask(_, batch):
    return {"input_ids": batch["input_ids"], "attention_mask": (batch["position_ids"] == 0).cumsum(1)}


@pytest.mark.parametrize(
    "change", [with_static_cache, with_earlier_tokens, with_own_mask, with_numbered_mask]
)
def test_where_the_manual_says_that_sequences_see_each_other_the_result_is_eagers(change):
    model_class, config, _ = tiny_models.build("llama", ["plain"])
    batch = batch_of("position_ids", "cpu")
    batch["input_ids"].clamp_(5, 89)
    models = (tiny_models.make(model_class, config, name) for name in ("fullwarp", "eager"))
    with torch.no_grad():
        ours, eager = (model(**change(model, batch))[0] for model in models)
    assert_match({"states": ours}, {"states": eager})
