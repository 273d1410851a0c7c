"""Our reader and writer, against the safetensors package."""

import numpy as np
import pytest
import reference
import torch
from safetensors.torch import load_file, save_file

FILES = ("--input", "qkv.safetensors", "--output", "o.safetensors")


@pytest.fixture
def tensors():
    generator = torch.Generator().manual_seed(0)
    shapes = {"q": (2, 4, 37, 24), "k": (2, 2, 50, 24), "v": (2, 2, 50, 24)}
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}


@pytest.mark.parametrize("layout", ["bhnd", "bnhd"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_packages_file_goes_in_and_it_reads_ours(measure, tmp_path, tensors, dtype, layout, device):
    tensors = {name: tensor.to(dtype) for name, tensor in tensors.items()}
    others = {"ids": torch.arange(3), "scalar": torch.tensor(True), "none": torch.empty(0, 2)}
    save_file(tensors | others, tmp_path / "qkv.safetensors", metadata={"model": "µ"})
    measure(*FILES, "--causal", "bottom-right", "--layout", layout, device=device)

    out = load_file(tmp_path / "o.safetensors")["o"]
    expected, _ = reference.attention(*(tensors[name].double() for name in "qkv"), causal="bottom-right")
    assert out.dtype == dtype
    np.testing.assert_allclose(out.double(), expected, atol=2 * torch.finfo(dtype).eps)


def test_a_file_with_more_keys_than_queries_is_taken_as_a_cache(measure, tmp_path, tensors):
    save_file(tensors, tmp_path / "qkv.safetensors")
    assert measure(*FILES).records("measurement")[0]["causal"] == "bottom-right"
    expected, _ = reference.attention(*(tensors[name].double() for name in "qkv"), causal="bottom-right")
    np.testing.assert_allclose(load_file(tmp_path / "o.safetensors")["o"], expected, atol=1e-5)


def test_dtype_converts_the_file(measure, tmp_path, tensors):
    save_file(tensors, tmp_path / "qkv.safetensors")
    assert measure(*FILES).records("measurement")[0]["dtype"] == "fp32"
    assert measure(*FILES, "--dtype", "fp16").records("measurement")[0]["dtype"] == "fp16"
    assert load_file(tmp_path / "o.safetensors")["o"].dtype == torch.float16


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda t: t.pop("k"), 'no tensor "k"'),
        (lambda t: t.update(q=t["q"][:, :3].contiguous()), "2 key/value heads do not divide the 3"),
        (lambda t: t.update(q=t["q"][0]), "four axes"),
        (lambda t: t.update(v=t["v"].half()), "--dtype"),
        (lambda t: t.update(q=t["q"].double()), "F64"),
        (lambda t: t.update(q=t["q"][:, :, :0].contiguous()), "empty"),
    ],
)
def test_wrong_tensors_exit_2_with_the_cause(measure, tmp_path, tensors, spoil, cause):
    spoil(tensors)
    save_file(tensors, tmp_path / "qkv.safetensors")
    error = measure(*FILES, status=2).err
    assert "qkv.safetensors" in error
    assert cause in error


def test_a_truncated_file_and_a_torch_pickle_are_told_apart(measure, tmp_path, tensors):
    path = tmp_path / "qkv.safetensors"
    save_file(tensors, path)
    path.write_bytes(path.read_bytes()[:-1])
    assert "truncated" in measure(*FILES, status=2).err
    torch.save(tensors, path)
    assert "torch.save" in measure(*FILES, status=2).err


def test_the_input_is_never_overwritten(measure, tmp_path, tensors):
    save_file(tensors, tmp_path / "qkv.safetensors")
    assert (
        "is an input" in measure("--input", "qkv.safetensors", "--output", "./qkv.safetensors", status=2).err
    )
    assert load_file(tmp_path / "qkv.safetensors").keys() == tensors.keys()


def test_no_other_back_end_writes_flashs_output(measure, tmp_path):
    save_file({name: torch.ones(1, 1, 2, 512) for name in "qkv"}, tmp_path / "qkv.safetensors")
    assert "not 512" in measure(*FILES, status=2).err
    assert not (tmp_path / "o.safetensors").exists()


def test_nan_in_the_input_fails_the_check(measure, tmp_path, tensors):
    tensors["v"][0, 0, 0, 0] = torch.nan
    save_file(tensors, tmp_path / "qkv.safetensors")
    (check,) = measure(*FILES, status=1).records("output_check")
    assert (check["finite"], check["max_abs_diff"]) == (False, None)
    assert "inputs" in check["reason"]


def test_a_conversion_that_would_overflow_is_refused(measure, tmp_path, tensors):
    tensors["v"][0, 0, 0, 0] = 1e5
    save_file(tensors, tmp_path / "qkv.safetensors")
    assert "v has values too large for fp16" in measure(*FILES, "--dtype", "fp16", status=2).err
