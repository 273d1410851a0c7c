"""The command under nohup, in a script's background, or from a parent that blocks signals."""

import json
import os
import signal

import pytest
from share_machine import start, until_there, wait_until

IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGCHLD)
CPU = ("--devices", "cpu", "--jsonl", "-")
ONCE = ("--warmup", "0", "--runs", "1", "--jsonl", "-")


def ignore_signals():
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)


def test_a_job_can_be_stopped_by_any_signal(run_list):
    numbers = IGNORED[:-1]
    lines = "".join(f"ulimit -c 0; sh -c 'kill -{number:d} $$'\n" for number in numbers)
    jobs = run_list(lines, preexec_fn=ignore_signals, status=1).records("job")
    assert sorted(job["exit_code"] for job in jobs) == [128 + number for number in numbers]


@pytest.mark.parametrize("command", ["run", "compare"])
def test_under_nohup_the_work_survives_a_hang_up(tmp_path, command):
    line = f"touch started; {until_there('hung-up')}; touch survived"
    (tmp_path / "jobs.txt").write_text(line)
    arguments = ("jobs.txt", *CPU) if command == "run" else (line, "true", *ONCE)
    process = start(tmp_path, command, *arguments, preexec_fn=ignore_signals, start_new_session=True)
    wait_until((tmp_path / "started").exists)
    os.killpg(process.pid, signal.SIGHUP)
    (tmp_path / "hung-up").touch()
    out, _ = process.communicate(timeout=60)
    assert process.returncode == 0
    assert json.loads(out.splitlines()[-1])["status"] == "complete"
    assert (tmp_path / "survived").exists()


def test_a_blocked_sigchld_does_not_delay_the_end_of_a_timed_run(run):
    """With its pipes closed early, only SIGCHLD tells of its end before the next look, 50 ms later."""
    line = "exec >&- 2>&-; sleep 0.005"
    blocked = {"preexec_fn": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])}
    finished = run("compare", line, line, "--warmup", 0, "--runs", 20, "--jsonl", "-", **blocked)
    assert min(sample["wall_ms"] for sample in finished.records("sample")) < 40
