import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import COMMAND, ROOT

pytestmark = pytest.mark.alone

QUICK = ("--warmup", 0, "--runs", 3)
SPEED = ("--metric", r"speed: (\S+)")
# A daemon in a session of its own, a child that ignores SIGTERM, and a plain one.
TREE = (
    "(setsid sh -c 'echo $$ >> pids; exec sleep 600' &); (trap '' TERM; exec sleep 600) & echo $! >> pids; "
    "sleep 600 & echo $! >> pids; until [ $(wc -l < pids) -ge 3 ]; do sleep 0.01; done"
)


@pytest.fixture
def compare(run):
    return lambda *arguments, **options: run("compare", "--jsonl", "-", *arguments, **options)


def survivors(folder):
    pids = (folder / "pids").read_text().split()
    assert pids
    return [pid for pid in pids if Path("/proc", pid).exists()]


def test_a_slower_command_is_worse_and_fails_the_gate(compare):
    finished = compare("sleep 0.02", "sleep 0.1", "--fail-if", "worse", status=1)
    (verdict,) = finished.records("verdict")
    assert (verdict["result"], verdict["unit"], verdict["interleaved"]) == ("worse", "ms", True)
    assert 1 < verdict["ratio_low"] <= verdict["ratio"] <= verdict["ratio_high"]
    assert verdict["b_median"] >= 100
    measured = [s for s in finished.records("sample") if not s["warmup"]]
    assert len(measured) == 2 * verdict["runs"]


def test_the_table_and_the_markdown_give_the_change(run, tmp_path):
    arguments = ("echo speed: 34.7", "echo speed: 50.6 # <b>|", *SPEED, "--higher-is-better", *QUICK)
    out = run("compare", *arguments, "--fail-if", "worse", "--jsonl", "r.jsonl", "--markdown", "r.md").out
    assert re.search(r"34\.7 +50\.6 +\+45\.8% .* better", out)
    assert r"| echo speed: 50.6 \# \<b\>\| | 34.7 | 50.6 | +45.8% |" in (tmp_path / "r.md").read_text()
    assert run("report", "r.jsonl").out == out


def test_a_sweep_fills_the_environment_and_the_metric_may_be_on_stderr(compare):
    finished = compare(
        "echo speed: $((X * {b})) >&2",
        "--param",
        "a=1,2",
        "--param",
        "b=10,30",
        "--env",
        "X={a}",
        *SPEED,
        *QUICK,
    )
    assert {v["b"]: v["b_median"] for v in finished.records("verdict")} == {
        "a=1 b=30": 30,
        "a=2 b=10": 20,
        "a=2 b=30": 60,
    }


def test_setup_prepare_and_cleanup_run_in_their_places(compare, tmp_path):
    compare(
        *("echo a >> log", "echo b >> log", "--warmup", 1, "--runs", 2),
        *("--setup", "echo S >> log", "--cleanup", "echo C >> log"),
        *("--prepare", "echo A >> log", "--prepare", "echo B >> log"),
    )
    assert re.fullmatch("S(AaBb|BbAa){3}C", "".join((tmp_path / "log").read_text().split()))


def test_a_server_from_the_setup_lives_until_the_end(compare, tmp_path):
    server = "while :; do echo log >&2; sleep 0.005; done & echo $! > pids; sleep 600 & echo $! >> pids"
    alive = "sleep 0.03; kill -0 $(cat pids)"
    stop_one = "p=$(head -1 pids); kill $p; while kill -0 $p; do sleep 0.01; done"
    compare(alive, alive, "--setup", server, "--cleanup", stop_one, "--timeout", "20s", *QUICK)
    assert survivors(tmp_path) == []


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("exit 3", "exited with status 3"),
        ("kill -9 $$", "killed by signal 9"),
        ("sleep 600", "still running after 1.00 s"),
        ("echo nothing", "printed nothing that matches"),
        ("echo speed: 1,594", "ambiguous"),
        ("echo speed: 0", "above zero"),
    ],
)
def test_a_bad_run_is_named_and_leaves_no_sample_and_no_process(compare, tmp_path, command, reason):
    bad = f"{TREE}; seq 100 >&2; echo last words >&2; {command}"
    finished = compare(
        "echo speed: 1", bad, "--name", "good", "--name", "bad", "--timeout", "1s", *SPEED, *QUICK, status=1
    )
    assert re.search(f'"bad" .*{reason}', finished.err)
    assert "last words" in finished.err
    assert "> 50\n" not in finished.err
    assert finished.records("verdict") == []
    assert "bad" not in {sample["variant"] for sample in finished.records("sample")}
    assert survivors(tmp_path) == []


def test_a_background_process_that_holds_the_output_open_is_ended_with_its_run(compare):
    command = "test -e pid && kill -0 $(cat pid) && exit 1; sleep 600 & echo $! > pid; echo speed: 1"
    (verdict,) = compare(command, command, *SPEED, *QUICK).records("verdict")
    assert (verdict["result"], verdict["warnings"]) == ("same", ["background-jobs"])


@pytest.mark.parametrize("setup", [("echo {n} > cfg",), ("echo $N > cfg", "--env", "N={n}")])
def test_setups_that_undo_one_another_are_never_the_same(compare, setup):
    finished = compare("cat cfg", "--param", "n=1,2", "--setup", *setup, "--metric", r"(\d)", *QUICK)
    (verdict,) = finished.records("verdict")
    assert (verdict["result"], verdict["warnings"]) == ("inconclusive", ["same-command"])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_the_verdict_runs_the_cleanup_and_leaves_no_process(tmp_path, stop):
    hangs_later = (
        f"echo >> count; if [ $(wc -l < count) -gt 8 ]; then {TREE}; touch ready; wait; fi; echo speed: 2"
    )
    arguments = [
        "echo speed: 1",
        hangs_later,
        *SPEED,
        "--warmup",
        "0",
        "--runs",
        "99",
        "--cleanup",
        "touch cleaned",
    ]
    process = subprocess.Popen(
        [COMMAND, "compare", *arguments], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    )
    while not (tmp_path / "ready").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(stop)
    assert "worse" in process.communicate(timeout=60)[0]
    assert process.returncode == 128 + stop
    assert (tmp_path / "cleaned").exists()
    assert survivors(tmp_path) == []


@pytest.mark.parametrize("metric", [SPEED, ("--json", "/speed"), ()])
def test_a_gigabyte_of_output_does_not_grow_our_memory(compare, tmp_path, metric):
    flood = "head -c 700M /dev/zero; yes some log line | head -c 324M >&2; echo"
    flood += "; grep VmHWM /proc/$PPID/status > peak"
    answer = """echo speed: 5; echo '{"speed": 5}'"""
    quiet = f"grep VmHWM /proc/$PPID/status > before; {answer}"
    compare(quiet, quiet, *metric, "--warmup", 0, "--runs", 1)
    before = int((tmp_path / "before").read_text().split()[1])
    finished = compare(answer, f"{flood}; {answer}", *metric, "--warmup", 0, "--runs", 1)
    assert not metric or finished.records("verdict")[0]["b_median"] == 5
    assert int((tmp_path / "peak").read_text().split()[1]) < before + 24 * 1024


def test_peak_host_memory_is_the_commands_own(compare):
    small, large = compare("true", f"{sys.executable} -c 'b\"x\" * (300 << 20)'", *QUICK).records("variant")
    assert small["peak_host_MiB"] is None
    assert 300 < large["peak_host_MiB"] < 340


def test_gpu_telemetry_and_its_warnings(compare, fake_gpus):
    environment = fake_gpus(
        2, {"1.Processes": 1, "1.GetClockInfo.1": 600, "1.GetCurrentClocksEventReasons": 0x20}
    )
    use = (
        "i=$CUDA_VISIBLE_DEVICES; echo >> n; "
        "echo $i.GetMemoryInfo $((16 << 30)) 0 $((3 << 30)) >> $FAKE_NVML; sleep 0.3; "
        "echo $i.GetTotalEnergyConsumption $(($(wc -l < n) * 1000)) >> $FAKE_NVML; sleep 1.2"
    )
    finished = compare(
        use,
        "--param",
        "gpu=0,1",
        "--env",
        "CUDA_VISIBLE_DEVICES={gpu}",
        "--warmup",
        0,
        "--runs",
        1,
        env=environment,
    )
    good, bad = finished.records("variant")
    assert (good["peak_gpu_MiB"], good["sm_clock_MHz"], good["throttle_reasons"]) == (3072, 1530, [])
    assert (bad["other_processes"], bad["throttle_reasons"]) == (1, ["thermal"])
    assert sorted([good["energy_J"], bad["energy_J"]]) == pytest.approx([1, 2], rel=0.5)
    assert finished.records("verdict")[0]["warnings"] == ["throttled", "shared"]
    assert all(f["remedy"] and "gpu=0" not in f["message"] for f in finished.records("finding"))


@pytest.mark.gpu
def test_gpu_memory_and_energy_of_a_real_program(compare):
    hold = f"{sys.executable} -c 'import cupy, time; a = cupy.ones({{gib}} << 30, \"u1\"); time.sleep(0.6)'"
    one, three = compare(hold, "--param", "gib=1,3", "--warmup", 0, "--runs", 1).records("variant")
    assert three["peak_gpu_MiB"] - one["peak_gpu_MiB"] == pytest.approx(2048, abs=64)
    assert 10 < one["energy_J"] / one["wall_ms"] * 1000 < 1000


def test_saved_runs_of_any_command(run, compare, tmp_path):
    golden = (ROOT / "tests/golden/results-schema-1.jsonl").read_text()
    (tmp_path / "old.jsonl").write_text(golden)
    records = [json.loads(line) for line in golden.splitlines()]
    records[0]["driver"] = "999.1"
    slower = next(r for r in records if r["kind"] == "measurement" and r["median_ms"])
    slower.update({key: 2 * slower[key] for key in slower if key.endswith("_ms")})
    (tmp_path / "new.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    verdicts = compare("--saved", "old.jsonl", "new.jsonl", "--fail-if", "worse", status=1).records("verdict")
    assert [v["ratio"] for v in verdicts if v["result"] in ("better", "worse")] == [pytest.approx(2)]
    out = run("compare", "--saved", "old.jsonl", "new.jsonl").out
    assert "→ 999.1" in out
    assert "measured at different times" in out

    for name, speed in (("a.jsonl", 10), ("b.jsonl", 20)):
        run(
            "compare",
            "echo speed: 1",
            "echo speed: $S",
            *SPEED,
            "--higher-is-better",
            *QUICK,
            "--jsonl",
            name,
            env={"S": str(speed)},
        )
    assert [v["result"] for v in compare("--saved", "a.jsonl", "b.jsonl").records("verdict")] == [
        "same",
        "better",
    ]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["true"], "nothing to compare"),
        (["true", "true", "--higher-is-better"], "not better for wall time"),
        (["true", "true", "--margin", "0.05"], "Write 0.05% or 5%"),
        (["true", "true", "--fail-if", "slower"], "worse"),
        (["true", "true", "--runs", "0"], "--runs"),
        (["true", "true", "true", "--setup", "a", "--setup", "b"], "once for each"),
        (["--saved", "a.jsonl"], "two files"),
        (["--saved", "a.jsonl", "b.jsonl", "--html", "b.jsonl"], "would be overwritten"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(run, arguments, complaint):
    assert complaint in run("compare", *arguments, status=2).err


def test_the_real_llama_bench(compare, llama_bench, tiny_model):
    bench = f"{llama_bench} -m {tiny_model} -p 8 -n 4 -r 1 -t 1 -o json"
    finished = compare(bench, f"{bench} -b 64", f"UNHEEDED=1 {bench}", "--warmup", 0, "--runs", 2)
    verdicts = finished.records("verdict")
    assert [(v["metric"], v["unit"], v["higher_is_better"]) for v in verdicts] == 2 * [
        ("pp8", "t/s", True),
        ("tg4", "t/s", True),
    ]
    assert ["same-settings" in v["warnings"] for v in verdicts] == [False, False, True, True]
