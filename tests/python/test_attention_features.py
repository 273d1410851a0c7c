"""`fullwarp attention` beyond the plain forward pass, with our own back ends."""

import json

import pytest

FEATURES = [
    "--heads",
    "4",
    "--kv-heads",
    "2",
    "--dim",
    "32",
    "--value-dim",
    "16",
    "--window",
    "20,0",
    "--softcap",
    "2",
    "--sinks",
]


def statuses(finished, kind):
    return {record["backend"]: record["status"] for record in finished.records(kind)}


def test_the_backward_pass_is_timed_and_checked_and_math_has_none(measure, device):
    finished = measure("--backward", "--seq", 200, "--backends", "math,flash", device=device)
    assert finished.records()[0]["mode"] == "backward"
    math, flash = finished.records("measurement")
    assert (math["status"], math["reason"]) == ("unsupported", "math has no backward pass")
    assert flash["pass"] == "backward"
    assert flash["tflops"] * flash["median_ms"] * 1e9 == pytest.approx(2.5 * 2 * 8 * 200**2 * 64)
    tensor_mib = 8 * 200 * 64 * 2 / 2**20
    assert flash["baseline_MiB"] == 4 * tensor_mib
    assert flash["extra_peak_MiB"] >= 3 * tensor_mib
    check = finished.records("output_check")[1]
    assert (check["status"], check["reference"], check["pass"]) == ("ok", "float64", "backward")
    assert check["sampled_rows"] > 100
    assert 0 < check["error_over_bound"] < 1


@pytest.mark.parametrize("backward", [[], ["--backward"]])
@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        ("--seq 70", {"B": 1, "N": 70, "packed_lengths": None, "padded_lengths": None}),
        ("--packed 70,1,30", {"B": 1, "N": 101, "layout": "bnhd", "packed_lengths": "70,1,30"}),
        ("--padded 70,1,30", {"B": 3, "N": 70, "layout": "bhnd", "padded_lengths": "70,1,30"}),
        ("--padded 70,3 --seq 4 --kv-seq 80", {"B": 2, "N": 4, "Nk": 80, "causal": "bottom-right"}),
    ],
)
def test_every_feature_reaches_the_records_and_the_kernels(measure, device, backward, batch, expected):
    finished = measure(*FEATURES, *batch.split(), *backward, device=device)
    features = {"Dv": 16, "window_left": 20, "window_right": 0, "softcap": 2, "sinks": True}
    for record in finished.records("measurement") + finished.records("output_check"):
        assert record.items() >= (features | expected).items()
    math = {} if backward or "packed" in batch else {"math": "ok"}
    assert statuses(finished, "measurement") == statuses(finished, "output_check") == math | {"flash": "ok"}


@pytest.mark.parametrize(
    ("window", "mask", "sides"),
    [
        ("4,0", "top-left", [4, 0]),
        ("4,4", "none", [4, 4]),
        ("4,none", "none", [4, None]),
        ("-1,2", "none", [None, 2]),
    ],
)
def test_a_window_that_reaches_to_the_right_is_not_causal(measure, window, mask, sides):
    row = measure("--seq", 16, f"--window={window}").records("measurement")[-1]
    assert [row["causal"], row["window_left"], row["window_right"]] == [mask, *sides]


def test_only_chooses_among_a_suites_shapes(measure):
    flags = ["--backward", "--only", "N=512 backward", "--only", "N=1024"]
    assert [row["N"] for row in measure("--suite", "small", *flags).records("measurement")] == [512, 1024]


def test_a_report_and_a_comparison_keep_passes_and_features_apart(run, measure, tmp_path):
    many = "1,2,3,4,5,6,7,8,9,10,11"
    cases = ["--seq 66", "--seq 66 --backward", "--seq 66 --window 8,0", "--seq 66 --softcap 5"]
    cases += [f"--packed {many}", f"--packed {','.join(reversed(many.split(',')))}"]
    runs = [measure("--backends", "flash", *case.split()).records() for case in cases]
    records = [runs[0][0], *(record for records in runs for record in records[1:-1]), runs[0][-1]]
    (tmp_path / "r.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    report = run("report", "r.jsonl").out
    assert "Attention, forward and backward: B=1" in report
    labels = [line.split("  flash  ")[0].strip() for line in report.splitlines() if "  flash  " in line]
    assert labels[:4] == [
        "N=66 forward",
        "N=66 backward",
        "N=66 window=8,0 forward",
        "N=66 softcap=5 forward",
    ]
    assert len(set(labels)) == len(cases)
    verdicts = run("compare", "--saved", "r.jsonl", "r.jsonl", "--jsonl", "-").records("verdict")
    assert len({verdict["metric"] for verdict in verdicts}) == len(cases)


def test_results_from_before_the_backward_pass_compare_with_todays_forward_pass(run, measure, tmp_path):
    today = measure("--backends", "flash", "--seq", 32)
    (tmp_path / "new.jsonl").write_text(today.out)
    added = {
        "pass",
        "Dv",
        "window_left",
        "window_right",
        "softcap",
        "sinks",
        "packed_lengths",
        "padded_lengths",
    }
    old = [{key: value for key, value in record.items() if key not in added} for record in today.records()]
    (tmp_path / "old.jsonl").write_text("".join(json.dumps(record) + "\n" for record in old))
    (verdict,) = run("compare", "--saved", "old.jsonl", "new.jsonl", "--jsonl", "-").records("verdict")
    assert verdict["ratio"] == 1


def test_each_pass_has_its_own_mean_and_worst_shape(run):
    times = [("a", "forward", 4), ("b", "forward", 1), ("c", "backward", 0.5), ("d", "backward", 2)]
    records = [{"kind": "environment", "schema": 1}] + [
        {
            "kind": "benchmark",
            "backend": "flash",
            "name": name,
            "pass": which,
            "median_ms": 1,
            "peer_median_ms": peer,
        }
        for name, which, peer in times
    ]
    lines = run("report", "-", input="\n".join(map(json.dumps, records)).encode()).out.splitlines()
    assert lines[-2].startswith("  flash runs at 2.00× ")
    assert lines[-2].endswith("the lowest is 1.00×). Its worst shape is b.")
    assert lines[-1].startswith("  flash's backward pass runs at 1.00× ")
    assert lines[-1].endswith("the lowest is 0.50×). Its worst shape is c.")


def test_long_names_of_shapes_give_their_shared_words_to_the_title(run):
    shared = "B=1 H=32 N=16384 D=64 bf16 causal top-left bnhd window=128,0"
    records = [{"kind": "environment", "schema": 1}] + [
        {"kind": "benchmark", "backend": "flash", "name": name, "median_ms": 1, "peer_median_ms": 2}
        for name in (shared, f"{shared} softcap=50")
    ]
    out = run("report", "-", input="\n".join(map(json.dumps, records)).encode()).out
    assert "other back end: B=1 H=32 D=64 bf16 causal top-left bnhd window=128,0\n" in out
    assert "\n  N=16384             flash " in out
    assert "\n  N=16384 softcap=50  flash " in out
