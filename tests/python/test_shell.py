"""A command line means what it means in bash, and a failure in it fails it."""

import json
import sys
from pathlib import Path

import pytest
from share_machine import by_name, start, wait_until

CPU = ("--devices", "cpu", "--jsonl", "-")
FAIL = "sh -c 'exit 3'"
ENDLESS_PYTHON = f"{sys.executable} -c 'while True: print(1)'"
# It tells when its trap is set, and then answers SIGTERM with an error of its own.
SERVER = "sh -c 'trap \"exit 9\" TERM; touch up; while :; do sleep 0.05; done'"
UNTIL_UP = "until [ -e up ]; do sleep 0.01; done"

# A line, its status, and its output where that matters.
BASH = [
    ("sh -c 'echo step; exit 3' &> step.log || { s=$?; cat step.log; exit $s; }", 3, "step\n"),
    ("echo 'A=1; false | true' > setup.sh; source ./setup.sh && echo $A$? | cat", 0, "10\n"),
    ("a=(x y); [[ ${a[1]} =~ ^(y|z)$ ]] && echo {1..2} $'\\x41' | cat", 0, "1 2 A\n"),
    ("echo $0 $# | cat; cat", 0, "bash 0\n"),
    ("false; echo on", 0, "on\n"),
    ("true; false", 1, ""),
    ("false; echo $? | cat", 0, "1\n"),
    ("set -eu; true | true; true & wait; false; echo no", 1, ""),
    ("cat <<EOF | tr a b # it's\na | a & $(echo a | cat)\nEOF", 0, "b | b & b\n"),
    ("case a in a | b) echo '|' \"&\" \\| | cat ;; esac", 0, "| & |\n"),
    ("echo $((1 | 2)) ${u:-a|b} >| f; cat f <(echo c | cat) |& cat", 0, "3 a|b\nc\n"),
    ("f() { echo a | cat; }; export -f f; bash -c f", 0, "a\n"),
    ("trap 'echo bye' EXIT; true & wait", 0, "bye\n"),
    (
        "trap 'echo got' USR1; sleep 60 & p=$!; (while sleep 0.1; do kill -USR1 $$; done) & wait; "
        "echo $?; kill $p $!",
        0,
        None,
    ),
    ("true | true; kill -9 $$", 137, ""),
    ("true\nno-such-program | cat", 127, None),
    ("no-such-program; echo on", 127, None),
    ("no-such-program 2>/dev/null || true; echo on", 0, "on\n"),
    ("true | true; (exit 4) || exit -1", 255, ""),
    ("true | true; f() { exit; }; false || f; echo no", 1, ""),
    ("sleep 0.1 & kill $$; echo no", 143, ""),
    ("echo )", 2, None),
]
PIPELINES = [
    ("gzipp -c f | wc -c", 127, None),
    (f"{FAIL} | cat | cat", 3, None),
    (f"{FAIL} | head -1", 3, None),
    (f"{FAIL} | sh -c 'exit 4'", 4, ""),
    ("sh -c 'kill -SEGV $$' | cat", 139, None),
    (f"{FAIL} | cat && touch no", 3, None),
    (f"n=$({FAIL} | wc -l) && echo $n", 3, None),
    (f"(cd . && time {FAIL} | cat)", 3, None),
    (f"f() {{ {FAIL} | cat; }}; for i in 1; do f; done", 3, None),
    (f"{FAIL} | cat; exit", 3, None),
    (f"{FAIL} | cat || exit 5", 5, ""),
    (f"{FAIL} | cat || true", 0, ""),
    (f"{{ {FAIL} || true; }} | cat", 0, ""),
    (f"if {FAIL} | cat; then echo yes; fi", 0, "yes\n"),
    (f"! {FAIL} | false", 0, ""),
    (f"{FAIL} | cat; echo ${{PIPESTATUS[0]}}", 0, "3\n"),
    ("echo a | grep b | wc -l", 0, "0\n"),
    ("grep b no-such-file | wc -l", 2, None),
    ("echo a | grep b", 1, ""),
    ("yes | head -1", 0, "y\n"),
    ("yes | cat | head -1 && echo on", 0, "y\non\n"),
    ("set -e; y=$(yes | head -1); echo $y", 0, "y\n"),
    ("yes | grep -q y || echo no", 0, ""),
    (f"{ENDLESS_PYTHON} 2>/dev/null | head -1 && echo on", 0, "1\non\n"),
    (f"{ENDLESS_PYTHON} 2>/dev/null | grep 1 | head -1", 0, "1\n"),
    (f"{sys.executable} -c 'print(1); exit(1)' | head -1", 1, None),
]
BACKGROUND = [
    (f"{FAIL} & wait", 3, None),
    (f"true & {FAIL} & true & wait", 3, None),
    (f"{FAIL} & wait; echo on", 3, None),
    (f"{FAIL} & wait; exit 0", 3, None),
    (f"{FAIL} & a=$!; true & wait $a $!", 3, None),
    (f"{FAIL} & true & wait -n; wait -n; wait -n; true", 3, None),
    (f"for i in 1 2; do {FAIL} & done; wait", 3, None),
    (f"({FAIL} & wait; true) | cat", 3, None),
    (f"{FAIL} | cat & wait $!", 3, None),
    (f"{FAIL} & true", 3, None),
    ("(sleep 0.3; exit 3) & exit 0", 3, None),
    ("(sleep 0.3; exit 3) &", 3, None),
    ("no-such-program & wait", 127, None),
    ("sh -c 'kill $$' & wait", 143, None),
    (f"trap 'echo bye' EXIT; {FAIL} & wait; true", 3, None),
    ("sleep 60 & s=$!; sh -c 'kill -9 $$' & wait $!; kill $s", 137, None),
    (f"{FAIL} & while kill -0 $! 2>/dev/null; do sleep 0.01; done; kill $! 2>/dev/null; true", 3, None),
    ("true & true & wait", 0, ""),
    ("set -o posix; true & wait $!; true & wait", 0, ""),
    ("true & true & wait -n; wait", 0, ""),
    (f"{FAIL} & wait || true", 0, ""),
    (f"{FAIL} & wait $! || echo failed", 0, "failed\n"),
    (f"{FAIL} & wait $!; echo $?", 0, "3\n"),
    (f"{FAIL} & if wait %1; then echo ok; fi", 0, ""),
    (f"{FAIL} || true & wait", 0, ""),
    (f"({UNTIL_UP}; exit 3) & disown; touch up", 0, ""),
    (f"({FAIL} &); true", 0, ""),
    ("sleep 60 & kill -9 $!", 0, None),
    (f"{SERVER} & {UNTIL_UP}; kill $!", 0, None),
    (f"{SERVER} & {UNTIL_UP}; kill %1; wait", 0, None),
    (f"{SERVER} & {UNTIL_UP}; kill $(jobs -p); wait $!", 0, None),
    (f"{SERVER} & trap 'kill $!' EXIT; {UNTIL_UP}", 0, None),
    (f"{SERVER} | cat & {UNTIL_UP}; kill %1", 0, None),
    (f"sh -c 'touch up; exec sleep 60' & {UNTIL_UP}; echo $! | xargs kill", 0, None),
]


@pytest.mark.parametrize("cases", [BASH, PIPELINES, BACKGROUND], ids=["bash", "pipelines", "background"])
def test_a_job_has_the_status_and_output_of_its_line(run, batch, tmp_path, cases):
    for number in range(len(cases)):
        (tmp_path / str(number)).mkdir()
    file = batch(*({"name": str(n), "directory": str(n), "command": case[0]} for n, case in enumerate(cases)))
    jobs = by_name(run("run", file, *CPU, "--slots", 4, "--timeout", "50s", status=1))
    seen = []
    for number, (_, _, output) in enumerate(cases):
        job = jobs[str(number)]
        seen.append(
            (job["command"], job["exit_code"], None if output is None else Path(job["log"]).read_text())
        )
    assert seen == cases


def test_the_log_says_what_bash_would_have_hidden(run):
    lines = f"gzipp f | cat\n{FAIL} & wait\n"
    pipeline, background = (
        Path(job["log"]).read_text()
        for job in by_name(run("run", "-", *CPU, "--slots", 1, input=lines.encode(), status=1)).values()
    )
    assert pipeline.startswith("bash: line 1: gzipp: command not found\n")
    assert "a stage of a pipeline ended with status 127" in pipeline
    assert background.count("a background job ended with status 3") == 1


def test_a_jobs_own_path_and_bashrc_do_not_change_its_shell(run, batch, tmp_path):
    (tmp_path / ".bashrc").write_text("exit 7\n")
    environment = {"PATH": "/nowhere", "HOME": str(tmp_path), "SSH_CLIENT": "x", "SHLVL": 0}
    run("run", batch({"command": "[[ a ]] | [[ b ]] & wait", "environment": environment}), *CPU)


def test_conda_activate_works_before_a_command(run, tmp_path):
    conda = tmp_path / "conda"
    conda.write_text("""#!/bin/sh\n[ "$*" = 'shell.bash hook' ] && echo 'conda() { export ACTIVE=$2; }'\n""")
    conda.chmod(0o755)
    line = b"conda activate x && printenv ACTIVE"
    (job,) = run("run", "-", *CPU, input=line, env={"CONDA_EXE": str(conda)}).records("job")
    assert Path(job["log"]).read_text() == "x\n"


def test_a_line_that_only_sets_up_its_shell_stops_the_batch_before_it_starts(run, tmp_path):
    error = run("run", "-", *CPU, input=b"touch ran\nmkdir -p out && cd out\ntouch result\n", status=2).err
    assert "standard input:2" in error
    assert "Put it before each command with &&" in error
    assert not (tmp_path / "ran").exists()


def test_compare_gives_no_verdict_on_a_mistyped_stage(run):
    done = run("compare", "yes | head -1", "gzipp -c f | wc -c", "--jsonl", "-", status=1)
    assert "gzipp: command not found" in done.out + done.err
    assert "_fullwarp" not in done.out + done.err
    assert not [record for record in done.records("verdict") if record["result"] in ("better", "worse")]


def test_the_monitor_names_a_background_job_that_keeps_its_line_waiting(tmp_path):
    (tmp_path / "jobs.txt").write_text("sleep 60 & true\n")
    runner = start(tmp_path, "run", "jobs.txt", "--devices", "cpu")
    try:
        wait_until(
            lambda: any(
                json.loads(report.read_text())["stragglers"] == ["sleep"]
                for report in tmp_path.rglob("report.json")
            )
        )
    finally:
        runner.terminate()
        runner.communicate()
