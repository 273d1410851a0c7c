"""`--fail-if` raises no false alarm, finds a real regression, and says what it could not judge."""

import json

import pytest
from conftest import GOLDEN, ROOT

pytestmark = pytest.mark.alone

GATE = ("--fail-if", "worse", "--jsonl", "-")
H100 = GOLDEN / "survey-schema-1.jsonl"


def slow(record, factor):
    record.update({key: factor * value for key, value in record.items() if key.endswith("_ms") and value})


@pytest.fixture
def gate(run, tmp_path):
    """Compares the H100's survey, or its records of some kinds, with a copy that `change` has edited."""

    def gate(change, status, kinds=None):
        records = [json.loads(line) for line in H100.read_text().splitlines()]
        records = [r for r in records if kinds is None or r["kind"] in ("environment", *kinds)]
        for name in ("old.jsonl", "new.jsonl"):
            (tmp_path / name).write_text("".join(json.dumps(r) + "\n" for r in records))
            change(records)
        return run("compare", "--saved", "old.jsonl", "new.jsonl", *GATE, status=status)

    return gate


def measurements(records):
    return [r for r in records if r["kind"] == "measurement"]


def test_a_few_percent_between_two_runs_is_no_regression(gate):
    finished = gate(lambda records: [slow(r, 1.06) for r in measurements(records)], 0)
    assert "verdicts are inconclusive" in finished.err


def test_a_steady_gpu_figure_that_is_30_percent_slower_fails(gate):
    finished = gate(lambda records: slow(measurements(records)[1], 1.3), 1)
    (worse,) = (v for v in finished.records("verdict") if v["result"] == "worse")
    assert worse["metric"].startswith("flash N=512")
    assert worse["ratio_low"] < 1.3 < worse["ratio_high"]


def test_a_figure_that_vanished_fails(gate):
    assert "lacks math N=512" in gate(lambda records: records.remove(measurements(records)[0]), 1).err


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (2, 1)])
def test_a_gate_says_when_it_could_judge_nothing(gate, factor, status):
    def disturb(records):
        for record in measurements(records):
            slow(record, factor)
            record["warnings"] = ["shared"]

    finished = gate(disturb, status, ["measurement"])
    assert "No figure could be judged" in finished.err
    assert {v["result"] for v in finished.records("verdict")} == {"inconclusive"}


def test_one_run_a_side_cannot_pass_a_gate(run):
    assert "No figure could be judged" in run("compare", "true", "true", "--runs", 1, *GATE, status=1).err


@pytest.mark.parametrize("order", ["12", "21"])
def test_two_real_surveys_of_a_busy_machine_pass(run, order):
    files = [ROOT / f"tests/compare/busy-survey-{number}.jsonl" for number in order]
    verdicts = run("compare", "--saved", *files, *GATE).records("verdict")
    assert {v["result"] for v in verdicts} <= {"same", "inconclusive"}
    assert all(v["ratio_high"] <= 10 * v["ratio_low"] for v in verdicts if v["ratio_low"])


def test_a_stored_interval_that_says_nothing_is_not_shown(run, tmp_path):
    golden = (GOLDEN / "compare-schema-1.jsonl").read_text()
    (tmp_path / "r.jsonl").write_text(golden.replace('"ratio_high":1.45821325648415', '"ratio_high":6.72e46'))
    assert "interval" not in run("report", "r.jsonl").out


@pytest.fixture
def gate_loads(run, tmp_path):
    """Gates two loads, each a count of latencies and further fields. Gives the verdicts by figure."""

    def gate_loads(old, new, status):
        for name, (count, fields) in {"old.jsonl": old, "new.jsonl": new}.items():
            latency = {"p50": 10, "p99": 20, "count": count}
            second = {"kind": "second", "sent": 9, "latency_p50_ms": 10, "latency_p99_ms": 20}
            records = [{**second, "second": number} for number in range(10)]
            records.append({"kind": "summary", "rate": 9, "failed": 0, "latency_ms": latency, **fields})
            environment = (GOLDEN / "load-schema-1.jsonl").read_text().splitlines()[0]
            lines = [environment, *(json.dumps({"schema": 1, **r}) for r in records)]
            (tmp_path / name).write_text("\n".join(lines) + "\n")
        verdicts = run("compare", "--saved", "old.jsonl", "new.jsonl", *GATE, status=status).records(
            "verdict"
        )
        return {v["metric"].split()[-1]: v["result"] for v in verdicts}

    return gate_loads


@pytest.mark.parametrize(("old", "new"), [(99, 99), (100, 99), (99, 100), (100, 100)])
def test_a_loads_p99_is_judged_only_with_100_values_a_side(gate_loads, old, new):
    expected = {"p50": "same", "p99": "same"} if old == new == 100 else {"p50": "same"}
    assert gate_loads((old, {}), (new, {}), 0) == expected


@pytest.mark.parametrize(("are_allowed", "result", "status"), [(True, "same", 0), (False, "worse", 1)])
def test_failures_that_an_objective_allows_leave_a_load_its_figures(gate_loads, are_allowed, result, status):
    objectives = [
        {"objective": "errors<5%", "met": are_allowed, "unit": "%"},
        {"objective": "p99<1s", "met": False, "unit": "ms"},
    ]
    failing = {"failed": 3, "passed": False, "objectives": objectives}
    assert gate_loads((100, {}), (100, failing), status)["p50"] == result
