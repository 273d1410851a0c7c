import sys
import venv

import pytest
import torch

ALL = ["math", "flash", "torch-math", "torch-flash", "torch-efficient", "torch-cudnn"]


def test_pytorchs_back_ends_join_ours(measure, device):
    finished = measure("--torch", "--seq", 256, device=device)
    assert finished.records()[0]["torch"] == torch.__version__
    assert finished.records()[0]["command"].startswith("fullwarp attention ")
    rows = {row["backend"]: row for row in finished.records("measurement")}
    assert list(rows) == ALL
    refused = {name for name, row in rows.items() if row["status"] != "ok"}
    assert refused == ({"torch-efficient", "torch-cudnn"} if device == "cpu" else set())
    assert all(rows[name]["status"] == "unsupported" and rows[name]["reason"] for name in refused)

    # The scores are 2 MiB and the output is a quarter: so each switch really chose its back end.
    assert rows["torch-math"]["extra_peak_MiB"] > 4
    assert 0.25 <= rows["torch-flash"]["extra_peak_MiB"] < rows["torch-math"]["extra_peak_MiB"]

    checks = {check["backend"]: check for check in finished.records("output_check")}
    assert {name: check["reference"] for name, check in checks.items()} == {
        name: "math" if name in ("flash", "torch-math") else "torch-math" for name in ALL[1:]
    }
    assert all(check["status"] == ("skip" if name in refused else "ok") for name, check in checks.items())


def test_pytorch_gets_the_same_mask_groups_layout_and_scale(measure, device):
    shape = "--seq 1,30,100 --kv-seq 100 --kv-heads 2 --causal bottom-right --layout bnhd --scale 0.3"
    shape += " --dtype bf16"
    checks = measure("--backends", "torch-math,torch-flash", *shape.split(), device=device).records(
        "output_check"
    )
    assert [check["status"] for check in checks] == ["ok"] * 6


def test_pytorch_gets_the_default_mask_of_unequal_lengths(measure, device):
    """torch-math is checked against our `math`, and torch-flash against torch-math."""
    flags = "--backends torch-math,torch-flash --seq 1,30,200 --kv-seq 100"
    checks = measure(*flags.split(), device=device).records("output_check")
    assert [check["causal"] for check in checks] == ["bottom-right"] * 4 + ["none"] * 2
    assert [check["status"] for check in checks] == ["ok"] * 6


@pytest.mark.gpu
def test_a_refusal_gives_pytorchs_reason(measure):
    (row,) = measure("--backends", "torch-flash", "--seq", 64, "--dtype", "fp32", device="cuda").records(
        "measurement"
    )
    assert row["status"] == "unsupported"
    assert "dtype" in row["reason"]


def test_torch_math_is_refused_before_the_oom_killer_acts(measure):
    (row,) = measure("--backends", "torch-math", "--seq", "128k", "--dim", 8).records("measurement")
    assert row["status"] == "oom"


def test_without_pytorch_it_exits_2_and_says_what_to_install(measure, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    error = measure(
        "--torch", status=2, env={"FULLWARP_PYTHON": str(tmp_path / "bare/bin/python"), "PYTHONPATH": ""}
    ).err
    assert "pip install torch" in error


def test_a_broken_pytorch_is_named_and_one_in_the_working_folder_is_ignored(measure, tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libtorch is missing')")
    assert "libtorch is missing" in measure("--torch", status=2, env={"PYTHONPATH": str(tmp_path)}).err
    finished = measure("--backends", "torch-flash", "--seq", 8, env={"FULLWARP_PYTHON": sys.executable})
    assert finished.records("measurement")[0]["status"] == "ok"


def test_a_package_from_other_sources_is_not_measured_in_our_place(measure, tmp_path):
    stale = tmp_path / "python"
    stale.write_text("#!/bin/sh\necho 'fullwarp 0.1.0 (sources 00000000, CUDA 13.0)|torch'\n")
    stale.chmod(0o755)
    assert "sources 00000000" in measure("--torch", status=2, env={"FULLWARP_PYTHON": str(stale)}).err


@pytest.mark.gpu
def test_grouped_queries_are_run_or_refused_but_no_error(measure):
    rows = measure("--torch", "--seq", 64, "--kv-heads", 2, device="cuda").records("measurement")
    assert {row["status"] for row in rows} <= {"ok", "unsupported"}
