"""Whatever ends a command, the results so far still open."""

import json
import os
import resource
import signal
import subprocess

import pytest
from conftest import COMMAND, GOLDEN, private_state
from share_machine import start, wait_until

LONG = {
    "survey": ["survey", "--no-torch", "--device", "cpu"],
    "attention": [
        "attention",
        "--device",
        "cpu",
        "--seq",
        ",".join(map(str, range(16, 120))),
        "--max-time",
        "50ms",
    ],
    "compare": ["compare", "sleep 0.01", "sleep 0.02", "--runs", "2000"],
    "load": ["load", "--demo", "--duration", "60s"],
    "link": ["link", "bench", "--device", "cpu", "--rounds", "200", "--pool-size", "8MiB"],
    "run": ["run", "jobs.txt", "--devices", "cpu", "--slots", "1"],
    "profile": ["profile", "jobs.txt", "--devices", "cpu"],
}


@pytest.fixture(params=LONG)
def begin(request, tmp_path):
    (tmp_path / "jobs.txt").write_text("sleep 0.02\n" * 2000)
    (tmp_path / "tmp").mkdir()
    started = []

    def begin(*outputs, prepare=lambda: None, **options):
        def before():
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            prepare()

        env = os.environ | private_state(tmp_path) | {"TMPDIR": str(tmp_path / "tmp")}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        started.append(
            subprocess.Popen(
                [COMMAND, *LONG[request.param], *outputs],
                cwd=tmp_path,
                env=env,
                preexec_fn=before,
                text=True,
                **streams,
            )
        )
        return started[-1]

    yield begin
    for process in started:
        process.kill()
        process.wait()


def whole_lines(path):
    return (
        [json.loads(line) for line in path.read_text(errors="replace").split("\n")[:-1]]
        if path.exists()
        else []
    )


def assert_opens_whole(run, path):
    rows = run("report", path, "--csv", "-").out.count("\r\n") - 1
    assert rows >= len(whole_lines(path)) > 0
    assert "These results are incomplete" in run("report", path).out


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_signal(begin, run, tmp_path, how):
    process = begin("--jsonl", "r.jsonl", "--html", "r.html", stderr=subprocess.DEVNULL)
    wait_until(lambda: len(whole_lines(tmp_path / "r.jsonl")) > 2)
    process.send_signal(how)
    process.communicate(timeout=60)
    assert_opens_whole(run, tmp_path / "r.jsonl")
    if how == signal.SIGINT:
        assert process.returncode == 130
        *_, warning, end = whole_lines(tmp_path / "r.jsonl")
        assert (warning["id"], end["kind"], end["status"]) == ("interrupted", "end", "interrupted")
        assert "these results are incomplete" in (tmp_path / "r.html").read_text()
        assert (tmp_path / "r.html").read_text().endswith("</html>\n")
        assert list((tmp_path / "tmp").iterdir()) == []


def test_a_full_disk(begin, run, tmp_path):
    """A limit on the size of files stands in for it. A batch's journal is the first to meet it."""
    run("report", GOLDEN / "link-schema-1.jsonl", "--html", "r.html")
    earlier = (tmp_path / "r.html").read_text()
    process = begin(
        "--jsonl",
        "r.jsonl",
        "--html",
        "r.html",
        prepare=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500)),
    )
    assert any("File too large" in line or "journal.sqlite: disk" in line for line in process.stderr)
    if "run" not in process.args:
        process.send_signal(signal.SIGINT)
    out, _ = process.communicate(timeout=120)
    assert process.returncode == 2
    if "run" in process.args:
        # It opens the journal before any output, and so starts nothing.
        assert not (tmp_path / "r.jsonl").exists()
    else:
        assert "Machine" in out
        assert_opens_whole(run, tmp_path / "r.jsonl")
    assert (tmp_path / "r.html").read_text() == earlier
    assert list(tmp_path.glob(".fullwarp*")) == []


def test_records_that_the_disk_does_not_take_cost_the_other_outputs_nothing(run):
    words = ("compare", "true", "sleep 0.02", "--runs", 8, "--warmup", 0, "--jsonl", "r.jsonl")
    done = run(*words, status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500)))
    assert done.err.count("r.jsonl: cannot write it: File too large") == 1
    assert "Verdicts" in done.out


def test_a_closed_pipe(begin, tmp_path):
    process = begin("--jsonl", "-", "--html", "r.html")
    process.stdout.readline()
    process.stdout.close()
    assert "standard output: cannot write it: Broken pipe" in process.stderr.read()
    assert process.wait(60) == 2
    assert (tmp_path / "r.html").read_text().endswith("</html>\n")
    assert "these results are incomplete" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("command", ["report", "verify --from", "compare --saved whole.jsonl"])
def test_whatever_reads_an_interrupted_run_says_so(run, tmp_path, command):
    whole = (GOLDEN / "survey-schema-1.jsonl").read_text()
    (tmp_path / "whole.jsonl").write_text(whole)
    (tmp_path / "cut.jsonl").write_text(whole + '{"kind":"finding","id":"interrupted","status":"warn"}\n')
    assert "interrupted" in run(*command.split(), "cut.jsonl").out
    assert "interrupted" not in run(*command.split(), "whole.jsonl").out


def test_commands_that_start_together_keep_their_logs_apart(tmp_path):
    names = "abcdef"
    for name in names:
        (tmp_path / f"{name}.txt").write_text(f"echo {name}\n")
    for process in [start(tmp_path, "run", f"{name}.txt", "--devices", "cpu") for name in names]:
        process.communicate(timeout=60)
    logs = sorted(log.read_text() for log in tmp_path.glob("fullwarp-logs/*/echo.log"))
    assert logs == [f"{name}\n" for name in names]


def test_a_command_that_is_refused_leaves_no_empty_folder_of_results(run, tmp_path):
    run("survey", "--no-torch", "--html", "/proc/self/no/r", status=2)
    assert not list(tmp_path.glob("fullwarp-results/*"))


@pytest.mark.parametrize("flag", ["--jsonl", "--html"])
def test_an_unwritable_folder_is_refused_before_any_work(begin, flag):
    process = begin(flag, "/proc/self/no/r")
    out, err = process.communicate(timeout=20)
    assert (process.returncode, out) == (2, "")
    assert "/proc/self/no/r: cannot write it" in err
