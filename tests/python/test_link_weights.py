"""One copy of a model's weights serves every process, whoever comes, goes or writes."""

import gc
import json
import os
import re
import signal
import struct
import subprocess
import sys

import pytest
import torch
import transformers
from conftest import COMMAND, ROOT
from fullwarp import link
from link_processes import ENVIRONMENT
from safetensors.torch import load_file, save_file
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = nn.Embedding(512, 64), nn.BatchNorm1d(64), nn.Linear(64, 512)
        self.head.weight = self.embed.weight
        self.register_buffer("shift", torch.randn(64), persistent=False)

    def forward(self, tokens):
        return self.head(
            nn.functional.dropout(self.norm(self.embed(tokens) + self.shift), 0.5, self.training)
        )


def on_meta(make):
    with torch.device("meta"):
        return make()


def versions(run, name):
    return [one for one in run("link", "status", "--jsonl", "-").records("weights") if one["name"] == name]


def sharer(name, path, device="cpu"):
    process = subprocess.Popen(
        [COMMAND, "link", "share", name, path, f"--device={device}"], stderr=subprocess.PIPE, text=True
    )
    assert any("sharing" in line for line in process.stderr)
    return process


def test_a_module_on_the_meta_device_works_with_one_copy_of_its_tied_weights(name, device):
    model, tokens = Net().to(device).eval(), torch.arange(8, device=device)
    with link.share(model, name) as shared:
        worker = link.attach(name, on_meta(Net))
    assert 512 * 64 * 4 < shared.nbytes < 1.1 * 512 * 64 * 4
    assert worker.head.weight is worker.embed.weight
    assert torch.equal(worker(tokens), model(tokens))
    assert not any(parameter.requires_grad for parameter in worker.parameters())


def test_training_or_loading_one_worker_changes_no_other(name, device):
    model, tokens = Net().to(device).eval(), torch.arange(8, device=device)
    with link.share(model, name):
        trained, loaded, other = (link.attach(name, on_meta(Net)) for _ in range(3))
        optimizer = torch.optim.AdamW(trained.train().requires_grad_().parameters())
        trained(tokens).square().sum().backward()
        optimizer.step()
        state = Net().state_dict()
        loaded.load_state_dict(state)
        expected = model(tokens)
        model.embed.weight.data.zero_()
        assert torch.equal(link.attach(name, on_meta(Net))(tokens), expected)
    assert torch.equal(other(tokens), expected)
    assert trained.norm.num_batches_tracked == 1
    assert not torch.equal(trained.embed.weight, other.embed.weight)
    assert torch.equal(loaded.head.weight.cpu(), state["head.weight"])


@pytest.mark.gpu
def test_a_workers_gpu_memory_is_read_only_and_is_freed_with_it(name):
    from cuda.bindings import driver

    weights = torch.ones(1 << 30, dtype=torch.uint8, device="cuda")
    with link.share({"x": weights}, name):
        first, second = link.attach(name)["x"], link.attach(name)["x"]
    location = driver.CUmemLocation()
    location.type, location.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, 0
    assert driver.cuMemGetAccess(location, first.data_ptr())[1] == int(
        driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READ
    )
    del first
    assert torch.equal(second, weights)
    free = torch.cuda.mem_get_info()[0]
    del second
    assert torch.cuda.mem_get_info()[0] - free > 1000 << 20


def test_a_new_version_takes_the_name_and_the_old_goes_with_its_last_holder(name, run, tmp_path, device):
    for version in (1, 2):
        save_file({"x": torch.full((1000,), version)}, tmp_path / f"{version}.safetensors")
    with sharer(name, tmp_path / "1.safetensors", device) as first:
        old = link.attach(name)
        with sharer(name, tmp_path / "2.safetensors", device) as second:
            try:
                assert first.wait(20) == 0
                assert [(one["sharer_pid"], one["workers"]) for one in versions(run, name)] == [
                    (None, [{"pid": os.getpid()}]),
                    (second.pid, []),
                ]
                assert "no longer shared" in run("link", "status").out
                new = link.attach(name)
            finally:
                second.kill()
    assert (old["x"].unique().item(), new["x"].unique().item()) == (1, 2)
    del old
    assert len(versions(run, name)) == 1
    del new
    assert versions(run, name) == []
    with pytest.raises(TimeoutError, match="nobody shares"):
        link.attach(name, timeout=0)


def test_a_stopped_sharer_is_named_and_goes_on_afterwards(name, tmp_path):
    save_file({"x": torch.ones(4)}, tmp_path / "a.safetensors")
    with sharer(name, tmp_path) as process:
        try:
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            with pytest.raises(TimeoutError, match=f"process {process.pid} shares"):
                link.attach(name, timeout=0)
            process.send_signal(signal.SIGCONT)
            assert link.attach(name)["x"].sum() == 4
        finally:
            process.kill()


def test_a_name_stays_shared_without_its_handle_and_can_be_attached_again(name):
    model = nn.LSTM(4, 4)
    worker, steps = on_meta(lambda: nn.LSTM(4, 4)), torch.ones(3, 4)
    for _ in range(2):
        nn.init.normal_(model.weight_ih_l0)
        link.share(model, name)
        gc.collect()
        assert torch.equal(link.attach(name, worker)(steps)[0], model(steps)[0])
    link.share(model, name).close()


def test_layouts_and_transposed_ties_are_kept(name, device):
    weight = torch.randn(64, 128, device=device)
    tensors = {
        "weight": weight,
        "transposed": weight.t(),
        "gaps": weight[::2, ::16],
        "channels_last": torch.randn(2, 3, 4, 5, device=device).to(memory_format=torch.channels_last),
        "scalar": torch.tensor(7),
        "empty": torch.empty(0, 3),
    }
    with link.share(tensors, name) as shared:
        got = link.attach(name)
    assert shared.nbytes < 1.2 * weight.nbytes
    assert all(torch.equal(got[key].cpu(), tensor.cpu()) for key, tensor in tensors.items())
    assert got["channels_last"].is_contiguous(memory_format=torch.channels_last)


BITS = {"BOOL": 8, "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "BF16": 16, "C64": 64}
BITS |= dict.fromkeys(("F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"), 8)
BITS |= {f"{kind}{bits}": bits for kind in "UIF" for bits in (8, 16, 32, 64) if f"{kind}{bits}" != "F8"}


def write_every_dtype(path):
    header, data = {}, b""
    for key, kind, shape in [(kind, kind, [3, 4]) for kind in BITS] + [("odd F4", "F4", [4, 3])]:
        size = 12 * BITS[kind] // 8
        header[key] = {"dtype": kind, "shape": shape, "data_offsets": [len(data), len(data) + size]}
        data += bytes([1] * size) if kind == "BOOL" else bytes(range(len(header), len(header) + size))
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def entries_of(path):
    raw = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    return {
        key: (one["dtype"], one["shape"], raw[start:][slice(*one["data_offsets"])])
        for key, one in json.loads(raw[8:start]).items()
    }


def test_every_dtype_of_safetensors_is_shared_and_sent_unchanged(name, run, tmp_path, device):
    write_every_dtype(path := tmp_path / "all.safetensors")
    with link.share(path, name, device=device):
        got = link.attach(name)
    for key, (_, _, data) in entries_of(path).items():
        assert got[key].view(torch.uint8).cpu().numpy().tobytes() == data, key
    with subprocess.Popen([COMMAND, "link", "recv", name, "--out", tmp_path / "got", "--timeout=20s"]):
        run("link", "send", name, path, f"--device={device}")
    assert entries_of(tmp_path / "got/0.safetensors") == entries_of(path)


def test_pytorchs_pairs_of_four_bits_match_safetensors(name, tmp_path):
    pairs = torch.arange(6, dtype=torch.uint8).reshape(2, 3).view(torch.float4_e2m1fn_x2)
    save_file({"x": pairs}, path := tmp_path / "a.safetensors")
    for source in (path, {"x": pairs}):
        with link.share(source, name):
            got = link.attach(name)["x"]
        assert got.dtype == load_file(path)["x"].dtype
        assert torch.equal(got.view(torch.uint8), pairs.view(torch.uint8))


SMALL = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 99,
}


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LlamaForCausalLM", {"tie_word_embeddings": True}),
        ("Gemma3ForCausalLM", {"num_key_value_heads": 1, "head_dim": 16}),
        ("BertForMaskedLM", {}),
        ("GPT2LMHeadModel", {}),
    ],
)
def test_a_transformers_config_gives_the_same_answers(name, device, tmp_path, kind, options, is_saved):
    kind = getattr(transformers, kind)
    model = kind._from_config(kind.config_class(**SMALL, **options), dtype=torch.bfloat16).to(device).eval()
    config, tokens = model.config, torch.arange(3, 20, device=device)[None]
    if is_saved:
        model.save_pretrained(tmp_path, max_shard_size="20KB")
        assert (tmp_path / "model.safetensors.index.json").exists()
        config = transformers.AutoConfig.from_pretrained(tmp_path)
    with link.share(tmp_path if is_saved else model, name, device=device):
        worker = link.attach(name, config)
    assert type(worker) is kind
    assert worker.num_parameters() == model.num_parameters()
    assert torch.equal(worker(tokens).logits, model(tokens).logits)


def test_a_base_model_takes_its_part_of_a_checkpoint_and_a_new_head_is_kept_on_request(name):
    config = transformers.BertConfig(**SMALL)
    model, tokens = transformers.BertForPreTraining(config).eval(), torch.arange(9)[None]
    with link.share(model, name):
        base = link.attach(name, on_meta(lambda: transformers.BertModel(config)))
        masked = link.attach(name, on_meta(lambda: transformers.BertForMaskedLM(config)))
        classifier = transformers.BertForSequenceClassification(config)
        with pytest.raises(ValueError, match=r"not shared: classifier\.weight"):
            link.attach(name, classifier)
        link.attach(name, classifier, strict=False)
    assert torch.equal(masked(tokens)[0], model(tokens)[0])
    assert torch.equal(base(tokens)[0], model.bert(tokens)[0])
    assert torch.equal(classifier.bert(tokens)[0], model.bert(tokens)[0])
    assert [key for key, one in classifier.named_parameters() if one.requires_grad] == [
        "classifier.weight",
        "classifier.bias",
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Linear(4, 3), r"weight is \[2, 4\] and not \[3, 4\]"),
        (lambda: nn.Linear(4, 2, bias=False), "no place for these shared tensors: bias"),
        (lambda: nn.Sequential(nn.Linear(5, 2)), r"not shared: 0\.weight, 0\.bias"),
    ],
)
def test_a_module_that_does_not_fit_is_refused_and_left_as_it_was(name, make, message):
    module = make()
    before = [*module.parameters()]
    with link.share(nn.Linear(4, 2), name), pytest.raises(ValueError, match=message):
        link.attach(name, module)
    assert all(one is other for one, other in zip(before, module.parameters(), strict=True))


def test_a_tensor_that_would_stay_random_or_on_the_meta_device_is_refused(name):
    class Plain(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.tables = {"positions": torch.arange(2)}

    with link.share(Plain(), name), pytest.raises(ValueError, match="not shared: tables"):
        link.attach(name, on_meta(Plain))
    renamed = {"bias": torch.ones(2), "kernel": torch.ones(2, 2)}
    with link.share(renamed, name), pytest.raises(ValueError, match="weight may be kernel"):
        link.attach(name, nn.Linear(2, 2), strict=False)


def test_a_new_version_reaches_an_adapted_layer_and_an_earlier_optimiser(name):
    worker = nn.ModuleDict({"layer": nn.ModuleDict({"base_layer": nn.Linear(4, 4), "lora": nn.Linear(4, 1)})})
    before = [*worker.parameters()]
    model = nn.ModuleDict({"layer": nn.Linear(4, 4)}).bfloat16()
    with link.share(model, name):
        link.attach(name, worker, strict=False)
    assert torch.equal(worker.layer.base_layer.weight, model.layer.weight)
    assert worker.layer.lora.weight.dtype == torch.bfloat16
    assert all(one is other for one, other in zip(before, worker.parameters(), strict=True))


def test_a_workers_config_sets_its_rope_and_its_generation(name, tmp_path):
    class Mine(transformers.LlamaForCausalLM):
        pass

    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL))
    model.generation_config.repetition_penalty = 1.5
    model.save_pretrained(tmp_path)
    config = transformers.AutoConfig.from_pretrained(tmp_path)
    config.rope_parameters |= {"rope_type": "linear", "factor": 4.0}
    with link.share(model, name):
        worker = link.attach(name, config)
    assert torch.equal(4 * worker.model.rotary_emb.inv_freq, model.model.rotary_emb.inv_freq)
    assert worker.generation_config.repetition_penalty == 1.5
    with link.share(Mine(config), name), pytest.raises(ValueError, match="Mine"):
        link.attach(name, config)


def test_what_a_worker_would_not_get_is_refused(name):
    class Stateful(nn.Linear):
        def get_extra_state(self):
            return {"scale": 2}

    with link.share(Net().state_dict(), name):
        with pytest.raises(ValueError, match="meta device, and not shared: shift"):
            link.attach(name, on_meta(Net))
        for model, message in [
            (on_meta(Net), "meta device"),
            (Stateful(2, 2), "_extra_state"),
            ({"step": 3}, "step"),
            ({}, "no tensor"),
        ]:
            with pytest.raises((TypeError, ValueError), match=message):
                link.share(model, name)
        assert "embed.weight" in link.attach(name)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pytorch_model.bin": None}, "has no .safetensors file"),
        ({"a.safetensors": None, "b.safetensors": None}, "both hold the tensor"),
        (
            {"a.safetensors": None, "model.safetensors.index.json": '{"weight_map":{"x":"b.safetensors"}}'},
            "b.safetensors",
        ),
        (
            {"a.safetensors": None, "model.safetensors.index.json": '{"weight_map":{"y":"a.safetensors"}}'},
            "no tensor",
        ),
        ({"a.safetensors": None, "model.safetensors.index.json": "{}"}, "no `weight_map`"),
        ({"adapter.safetensors": None, "model-00001-of-00002.safetensors": None}, "1 of its 2 shards"),
    ],
)
def test_a_bad_folder_is_refused(name, run, tmp_path, files, message):
    (folder := tmp_path / "model").mkdir()
    for file, text in files.items():
        (folder / file).write_text(text) if text else save_file({"x": torch.ones(1)}, folder / file)
    assert message in run("link", "share", name, folder, "--device=cpu", status=2).err


def test_random_kills_leave_no_wrong_byte_hang_or_leak():
    command = [sys.executable, ROOT / "bench/link_kills.py", "--kills=60"]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(int(count) > 0 for count in re.findall(r"(\d+) (?:models|epochs) checked", done.stdout) or [0])
