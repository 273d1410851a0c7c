"""A command does under `compare` what it does in a terminal, and its failure is a failure."""

import pytest

ONCE = ("--warmup", 0, "--runs", 1, "--jsonl", "-")
NO_GPU = {"env": {"CUDA_VISIBLE_DEVICES": ""}, "status": 2}


def playbook(folder, a, b):
    commands = f"commands = {{ a = '{a}', b = '{b}', runs = 1, warmup = 0 }}"
    (folder / "p.toml").write_text(f"[[claim]]\nid = 'c'\nadvice = 'B is faster.'\n{commands}\n")
    return ("verify", "--playbook", "p.toml", "--jsonl", "-")


def test_no_line_writes_to_dev_null(run):
    line = "test -p /dev/stdout && test -p /dev/stderr"
    run("compare", line, line, "--setup", line, "--prepare", line, "--cleanup", line, *ONCE)


def test_grep_reads_all_its_input(run, tmp_path):
    (tmp_path / "big").write_text("a\n" * 2_000_000)
    # The writer dies of SIGPIPE, before `touch`, if grep stops at the first match.
    run("compare", "true", "{ cat big && touch whole; } | grep -c a", *ONCE)
    assert (tmp_path / "whole").exists()


def test_a_child_that_floods_the_output_does_not_hold_the_run_up(run):
    finished = run("compare", "true", "yes & (setsid yes &); true", *ONCE)
    assert "background-jobs" in finished.records("verdict")[0]["warnings"]


def test_the_start_of_the_shell_is_not_timed(run, tmp_path):
    (tmp_path / "profile").write_text("sleep 1; touch read\n")
    finished = run("compare", "true", "sleep 0.1", "--env", "BASH_ENV=./profile", *ONCE)
    assert (tmp_path / "read").exists()
    quick, slow = (variant["median"] for variant in finished.records("variant"))
    assert quick < 1000
    assert slow >= 100


@pytest.mark.parametrize("flag", ["--setup", "--prepare"])
@pytest.mark.parametrize(
    "line",
    [
        "cd out",
        "cd out || exit 1",
        "mkdir -p out && cd out",
        "export N=1",
        "N=1",
        "touch made; export N=1; echo done",
        "source venv/bin/activate",
        ". ./setup.sh",
        "if [ -f env.sh ]; then source env.sh; fi",
        "conda activate torch",
        'eval "$(pyenv init -)"',
        "module load cuda",
        "ulimit -s unlimited",
        "unset CUDA_VISIBLE_DEVICES",
    ],
)
def test_a_change_to_the_shell_alone_is_refused(run, tmp_path, flag, line):
    complaint = run("compare", "touch ran", "true", flag, line, status=2).err
    assert flag in complaint
    assert "would not reach the commands" in complaint
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "line",
    [
        "cd out && touch ../made",
        "cd out; touch ../made; cd ..",
        "pushd out; touch ../made; popd",
        "source ./env.sh && touch $NAME",
        "export NAME=made; echo > $NAME",
        "NAME=x touch made",
        "set -x; touch made; set +x",
        "echo 'cd out' > made",
    ],
)
def test_a_setup_may_change_its_shell_for_its_own_work(run, tmp_path, line):
    (tmp_path / "out").mkdir()
    (tmp_path / "env.sh").write_text("NAME=made\n")
    run("compare", "test -e made", "test -e made", "--setup", line, *ONCE)


@pytest.mark.parametrize("line", ["gzipp -c f | wc -c", "sh -c 'exit 3' & wait"])
@pytest.mark.parametrize("place", ["--setup", "--prepare", "--cleanup", "command"])
def test_a_hidden_failure_fails_wherever_it_stands(run, place, line):
    arguments = ("true", line) if place == "command" else ("true", "true", place, "true", place, line)
    finished = run("compare", *arguments, *ONCE, status=1)
    assert place == "--cleanup" or finished.records("verdict") == []


def test_a_reader_may_stop_early(run):
    run("compare", "yes | head", "yes | head -1", "--setup", "yes | head", *ONCE)


def test_a_playbooks_command_that_fails_is_an_error(run, tmp_path):
    finished = run(*playbook(tmp_path, "true", "gzipp -c f | wc -c"), **NO_GPU)
    assert finished.records("claim")[0]["result"] == "not_testable"
    (error,) = (f for f in finished.records("finding") if f["id"] == "playbook")
    assert error["status"] == "error"
    assert "gzipp" in error["message"]


def test_a_playbooks_commands_have_a_real_output(run, tmp_path):
    finished = run(*playbook(tmp_path, "test -p /dev/stdout", "test -p /dev/stdout"), **NO_GPU)
    assert "→" in finished.records("claim")[0]["measured"]
