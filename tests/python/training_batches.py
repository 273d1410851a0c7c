"""Small models, padded and packed batches, and the comparison of their outputs and gradients."""

import contextlib
import copy
from functools import cache

import fullwarp
import pytest
import tiny_models
import torch
import transformers
import transformers.masking_utils
from model_configs import CONFIGS

LENGTH = 24
#: The lengths of the sequences in each row of a packed batch.
PACKED_ROWS = [[7, 1, 16], [24], [13, 11]]
#: The row, start and end of each sequence of a batch that is both padded and packed.
SPANS = [(0, 0, 7), (0, 7, 24), (1, 3, 9), (1, 9, 10), (1, 10, 21), (2, 5, 24)]
needs_masks_that_use_positions = pytest.mark.skipif(
    not hasattr(transformers.masking_utils, "remap_positions_for_packed_sequence"),
    reason="in transformers 5.17, BERT's masks and Llama 4's chunks ignore position_ids",
)


@contextlib.contextmanager
def registered_on_one_thread():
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
