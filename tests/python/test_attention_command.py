import json
import resource
import signal
import subprocess

import pytest
from conftest import COMMAND

SHAPE = {"N", "Nk", "B", "H", "D", "dtype", "causal"}


def test_with_no_flags_it_runs_the_default_shapes(measure, device):
    finished = measure(device=device)
    environment = finished.records()[0]
    expected = {
        "kind": "environment",
        "schema": 1,
        "B": 1,
        "H": 8,
        "D": 64,
        "dtype": "fp16",
        "causal": "top-left",
    }
    expected |= {
        "dropout": 0,
        "mode": "inference_forward",
        "warmup": 0,
        "repeats_per_interval": 2,
        "intervals": 1,
    }
    assert environment.items() >= expected.items()
    assert (environment["gpu"] is None) == (device == "cpu")

    rows = finished.records("measurement")
    assert [(row["N"], row["backend"]) for row in rows] == [
        (n, b) for n in (512, 1024, 2048) for b in ("math", "flash")
    ]
    for row in rows:
        output_mib = 8 * row["N"] * 64 * 2 / 2**20
        assert row["status"] == "ok"
        assert row["tflops"] == pytest.approx(2 * 8 * row["N"] ** 2 * 64 / row["median_ms"] / 1e9)
        assert row["baseline_MiB"] == 3 * output_mib
        assert row["peak_allocated_MiB"] == row["baseline_MiB"] + row["extra_peak_MiB"]
        scores_mib = 8 * row["N"] ** 2 * 4 / 2**20 if row["backend"] == "math" else 0
        assert row["extra_peak_MiB"] >= output_mib + scores_mib

    checks = finished.records("output_check")
    assert len(checks) == 3
    for check in checks:
        assert check.keys() >= SHAPE
        assert (check["backend"], check["reference"], check["status"], check["finite"]) == (
            "flash",
            "math",
            "ok",
            True,
        )
        assert 0 < check["mean_abs_diff"] < check["max_abs_diff"] < 2e-3


def test_a_protocol_that_the_timer_chose_is_in_each_measurement_alone(run):
    finished = run("attention", "--seq", 32, "--max-time", "50ms", "--jsonl", "-")
    assert [finished.records()[0][key] for key in ("warmup", "repeats_per_interval", "intervals")] == [
        None
    ] * 3
    for row in finished.records("measurement"):
        assert min(row["warmup"], row["repeats_per_interval"], row["intervals"]) >= 1
        assert row["min_ms"] <= row["median_ms"] <= row["max_ms"]


def test_the_seed_fixes_the_inputs(measure):
    def error(seed):
        return measure("--seq", 64, "--seed", seed).records("output_check")[0]["mean_abs_diff"]

    assert error(1) == error(1) != error(2)


def test_every_shape_flag_reaches_the_records(measure, device):
    flags = "--seq 5,7 --kv-seq 1k --batch 2 --heads 6 --kv-heads 3 --dim 40 --dtype bfloat16"
    flags += " --causal bottom-right"
    finished = measure(*flags.split(), "--layout", "bnhd", "--scale", "0.5", "--cache", "cold", device=device)
    row = finished.records("measurement")[-1]
    expected = {
        "N": 7,
        "Nk": 1024,
        "B": 2,
        "H": 6,
        "Hkv": 3,
        "D": 40,
        "dtype": "bf16",
        "causal": "bottom-right",
    }
    assert row.items() >= (expected | {"layout": "bnhd", "scale": 0.5, "cache": "cold"}).items()
    assert [check["status"] for check in finished.records("output_check")] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("flags", "mask", "scores"),
    [
        ("--seq 1 --kv-seq 8k", "bottom-right", 8192),
        ("--seq 4 --kv-seq 64", "bottom-right", 61 + 62 + 63 + 64),
        ("--seq 64 --kv-seq 64", "top-left", 64 * 64 / 2),
        ("--seq 64 --kv-seq 7", "none", 64 * 7),
        ("--seq 1 --kv-seq 8k --causal top-left", "top-left", 1),
    ],
)
def test_the_default_mask_suits_the_lengths_and_its_scores_are_counted(measure, device, flags, mask, scores):
    finished = measure(*flags.split(), device=device)
    assert {record["causal"] for record in finished.records() if "causal" in record} == {mask}
    for row in finished.records("measurement"):
        assert row["tflops"] * row["median_ms"] * 1e9 == pytest.approx(4 * 8 * 64 * scores)
    assert [check["status"] for check in finished.records("output_check")] == ["ok"]


def test_each_length_in_a_list_gets_its_own_default_mask(measure):
    finished = measure("--seq", "1,16,32", "--kv-seq", 16, "--backends", "flash")
    assert [row["causal"] for row in finished.records("measurement")] == ["bottom-right", "top-left", "none"]
    assert finished.records()[0]["causal"] is None


def test_flash_at_head_size_512_is_unsupported_and_has_no_figures(measure, device):
    math, flash = measure("--seq", 16, "--dim", 512, device=device).records("measurement")
    assert math["status"] == "ok"
    assert (flash["status"], flash["median_ms"], flash["extra_peak_MiB"]) == ("unsupported", None, None)
    assert "512" in flash["reason"]


def test_scores_that_cannot_fit_are_refused_and_the_sweep_goes_on(measure, device):
    rows = measure("--seq", "1024k,8", "--heads", 1, "--dim", 8, "--backends", "math", device=device).records(
        "measurement"
    )
    assert [row["status"] for row in rows] == ["oom", "ok"]
    assert "4.00 TiB" in rows[0]["reason"]


def test_flash_is_timed_and_checked_where_math_runs_out_of_memory(measure):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))

    finished = measure("--seq", "4k", "--dim", 8, "--threads", 2, preexec_fn=limit_memory)
    assert [row["status"] for row in finished.records("measurement")] == ["oom", "ok"]
    assert finished.records("output_check")[0]["status"] == "ok"


def test_a_suite_ends_with_the_ratio_to_the_fastest_peer(run, tmp_path):
    out = run("attention", "--suite", "small", "--warmup", 0, "--intervals", 1, "--jsonl", "r.jsonl").out
    records = [json.loads(line) for line in (tmp_path / "r.jsonl").read_text().splitlines()]
    a, b, c = (r["peer_median_ms"] / r["median_ms"] for r in records if r["kind"] == "benchmark")
    assert f"flash runs at {(a * b * c) ** (1 / 3):.2f}× the speed" in out.splitlines()[-1]
    assert "geometric mean over 3 shapes" in out.splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--device cuda", "no CUDA device"),
        ("--heads 8 --kv-heads 3", "3 key/value heads do not divide the 8"),
        ("--seq 0", "--seq: 0 is not from 1"),
        ("--seq 1,024", "write 1024"),
        ("--seq 1.5", "not a whole number"),
        ("--batch -1", "--batch"),
        ("--dtype fp8", "Choose from fp16, bf16, fp32"),
        ("--backends flahs", "unknown back end"),
        ("--scale nan", "finite"),
        ("--max-time 5", "not a duration"),
        ("--suite grid --dim 64", "--dim"),
        ("--suite window --window 8,0", "--window"),
        ("--suite train --only D=25", "no shape of the suite has"),
        ("--only D=64", "--suite"),
        ("--window 128", "Write it like 1024,0"),
        ("--window 1,024", "write 1024,0"),
        ("--window 8,-2", "--window"),
        ("--window 8,8 --causal top-left", "which a causal mask hides"),
        ("--softcap -1", "the soft cap is -1"),
        ("--packed 5,0", "--packed: 0 is not from 1"),
        ("--packed 5 --padded 5", "--padded"),
        ("--packed 500000k,500000k", "each size must be"),
        ("--padded 5,9 --seq 8", "only 8 keys"),
        ("--padded 5,9 --seq 2 --kv-seq 9 --window 2,2", "no clear position"),
        ("--backward --backends math", "nothing to time"),
        ("--packed 5,9 --backends math", "nothing to time"),
        ("--output o.safetensors", "needs --input"),
        ("--jsonl missing/r.jsonl", "cannot write"),
        ("--jsonl r --html ./r", "two outputs"),
        ("--frobnicate", "--frobnicate"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_writes_nothing(run, tmp_path, flags, cause):
    finished = run("attention", *flags.split(), status=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert cause in finished.err
    assert (finished.out, list(tmp_path.iterdir())) == ("", [])


def test_ctrl_c_keeps_what_was_measured(tmp_path):
    flags = (
        "attention --device cpu --seq 8,9,10,11,12,13,14,15,16 --max-time 200ms --jsonl r.jsonl --html r.html"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([COMMAND, *flags.split()], cwd=tmp_path, text=True, **pipes) as process:
        next(line for line in process.stderr if "attention 2/" in line)
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "N=8" in out
    assert "N=16" not in out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r.html", "r.jsonl"]


def test_a_full_disk_under_the_report_does_not_cost_the_tables(run):
    finished = run("attention", "--seq", 8, "--intervals", 1, "--html", "/dev/full", status=2)
    assert "No space left" in finished.err
    assert "N=8" in finished.out


def test_flushes_count_when_an_interval_is_sized(run):
    flags = "--device cpu --seq 4 --heads 1 --backends flash --cache cold --warmup 1 --intervals 1 --jsonl -"
    assert run("attention", *flags.split()).records("measurement")[0]["repeats_per_interval"] < 200
