"""`run --slurm`, and `run` inside an allocation, on a real Slurm."""

import json
import os
import shlex
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from conftest import COMMAND, ROOT, Finished, private_state
from servers.slurm import eventually
from share_machine import FAKE_JOB, by_name, cards, most_at_once, start, until_there, uuid, with_stand_ins

ON_SLURM = ("--slurm", "--jsonl", "-")
HERE = ("--devices", "cpu", "--jsonl", "-")
HELD = f"touch held-$SLURMD_NODENAME; {until_there('free')}"


def write_list(folder, count, command="echo {} >> done"):
    (folder / "jobs.txt").write_text("".join(command.format(number) + "\n" for number in range(count)))
    return "jobs.txt"


def completions(folder):
    path = folder / "done"
    return Counter(path.read_text().split() if path.exists() else [])


def each_once(count):
    return Counter(map(str, range(count)))


def submit(folder, *arguments):
    with (folder / "records").open("w") as records:
        return subprocess.Popen(
            [COMMAND, "run", *ON_SLURM, *map(str, arguments)],
            cwd=folder,
            env=os.environ | private_state(folder),
            stdout=records,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )


def finish(submitter, folder, status=0):
    assert submitter.wait(120) == status
    return Finished(status, (folder / "records").read_text(), "")


def test_200_jobs_complete_once_each_though_a_slurmd_is_killed(slurm, tmp_path):
    submitter = submit(tmp_path, write_list(tmp_path, 200, "sleep 0.3; echo {} >> done"))
    eventually(lambda: len(completions(tmp_path)) > 20)
    slurm.kill_daemon("n2")
    jobs = finish(submitter, tmp_path).records("job")
    assert completions(tmp_path) == each_once(200)
    assert Counter(job["status"] for job in jobs) == {"ok": 200}
    assert {job["node"] for job in jobs} == {"n1", "n2"}


def held_on_both_nodes(tmp_path, batch):
    """Four quick jobs, and then two that wait, one on each node."""
    quick = [{"name": f"q{n}", "command": f"echo {n} >> done"} for n in range(4)]
    held = [
        {
            "name": f"h{n}",
            "command": f"{HELD}; echo {n} >> done",
            "dependencies": [job["name"] for job in quick],
        }
        for n in (4, 5)
    ]
    flags = (batch(*quick, *held), "--slots", 1, "--nodes", 2, "--", "--exclusive")
    submitter = submit(tmp_path, *flags)
    eventually(lambda: len(list(tmp_path.glob("held-*"))) == 2)
    return submitter, flags


@pytest.mark.parametrize("mishap", ["power cut", "preemption"])
def test_a_lost_allocation_costs_only_its_running_jobs_a_rerun(slurm, batch, tmp_path, mishap):
    submitter, _ = held_on_both_nodes(tmp_path, batch)
    if mishap == "power cut":
        slurm.cut_power("n2")
    else:
        slurm.ask("srun", "--partition=urgent", "--nodelist=n2", "--exclusive", "true")
    (tmp_path / "free").touch()
    jobs = by_name(finish(submitter, tmp_path))
    assert completions(tmp_path) == each_once(6)
    assert sorted(job["attempts"] for job in jobs.values()) == [1, 1, 1, 1, 1, 2]
    assert len(list(tmp_path.rglob("slurm-*.log"))) <= 4


def test_a_batch_that_is_still_queued_outlives_its_shell(slurm, batch, tmp_path):
    submitter = submit(tmp_path, batch({"command": "touch ran"}), "--", "--hold")
    eventually(lambda: slurm.ask("squeue", "--noheader").strip())
    submitter.send_signal(signal.SIGHUP)
    submitter.wait()
    slurm.ask("scontrol", "release", slurm.ask("squeue", "--noheader", "--format=%i").split()[0])
    eventually((tmp_path / "ran").exists)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGHUP])
def test_the_batch_outlives_its_shell_and_is_picked_up(slurm, run, batch, tmp_path, how):
    submitter, flags = held_on_both_nodes(tmp_path, batch)
    submitter.send_signal(how)
    submitter.wait()
    assert "--resume" in run("run", "--slurm", *flags, status=2).err
    assert "still has allocations" in run("run", flags[0], status=2).err
    resumed = submit(tmp_path, "--resume", *flags)
    eventually(lambda: (tmp_path / "records").read_text().count('"job"') == 4)
    (tmp_path / "free").touch()
    jobs = by_name(finish(resumed, tmp_path))
    assert completions(tmp_path) == each_once(6)
    assert {name: job["resumed"] for name, job in jobs.items()} == {name: name[0] == "q" for name in jobs}
    assert len({Path(job["log"]).parent for job in jobs.values()}) == 1


def test_one_node_that_takes_every_allocation_with_it_is_one_loss(slurm, tmp_path):
    write_list(tmp_path, 3, f"touch held-{{0}}-$SLURMD_NODENAME; {until_there('free')}; echo {{0}} >> done")
    slurm.ask("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=test")
    submitter = submit(tmp_path, "jobs.txt", "--devices", "cpu", "--slots", 1)
    eventually(lambda: len(list(tmp_path.glob("held-*-n1"))) == 3)
    slurm.cut_power("n1")
    slurm.ask("scontrol", "update", "NodeName=n2", "State=RESUME")
    (tmp_path / "free").touch()
    assert {job["node"] for job in finish(submitter, tmp_path).records("job")} == {"n2"}
    assert completions(tmp_path) == each_once(3)


def test_a_job_that_exits_with_0_when_slurm_ends_it_is_not_done(slurm, tmp_path):
    line = (
        "trap 'exit 0' TERM; test -e free || {{ touch held-{0}; sleep 30 & wait; exit 0; }}; echo {0} >> done"
    )
    submitter = submit(tmp_path, write_list(tmp_path, 4, line), "--nodes", 1, "--slots", 4)
    eventually(lambda: len(list(tmp_path.glob("held-*"))) == 4)
    (tmp_path / "free").touch()
    slurm.ask("scancel", f"--user={os.getuid()}")
    finish(submitter, tmp_path)
    assert completions(tmp_path) == each_once(4)


def test_a_node_whose_gpu_is_dead_takes_no_job(slurm, run, fake_gpus, tmp_path):
    shutil.copy(fake_gpus(0)["FAKE_NVML"], tmp_path / "dead.txt")
    env = with_stand_ins(fake_gpus(2, cards(2)), tmp_path) | {"ON_n2_FAKE_NVML": str(tmp_path / "dead.txt")}
    env["PATH"] += ":/usr/bin"
    flags = ("--nodes", 2, "--memory", "1GiB", "--slots", 2, "--", "--exclusive")
    done = run("run", write_list(tmp_path, 4, "sleep 1.{}"), *ON_SLURM, *flags, env=env)
    assert {job["node"] for job in done.records("job")} == {"n1"}
    assert "on n2 was lost: its GPU cannot be used" in done.err


def test_a_batch_is_not_resumed_on_the_wrong_side(slurm, run, tmp_path):
    run("run", write_list(tmp_path, 1))
    assert "Leave out --slurm" in run("run", "jobs.txt", "--slurm", "--resume", status=2).err
    run("run", "jobs.txt", "--slurm")
    assert "Add --slurm" in run("run", "jobs.txt", "--resume", status=2).err
    run("run", "jobs.txt", "--slurm", "--resume")
    assert completions(tmp_path) == {"0": 2}


def test_an_allocation_is_not_held_to_the_size_of_the_job_that_submits_it(slurm, run, tmp_path):
    write_list(tmp_path, 1, "echo ${{SLURM_STEP_ID:-0}}${{SLURM_MEM_PER_CPU:-}} >> done")
    run("run", "jobs.txt", "--slurm", env={"SLURM_STEP_ID": "7", "SLURM_MEM_PER_CPU": "1"})
    assert completions(tmp_path) == each_once(1)


def test_ctrl_c_cancels_our_jobs_alone(slurm, run, batch, tmp_path):
    slurm.ask("sbatch", "--hold", "--job-name=fullwarp", "--output=/dev/null", "--wrap=true")
    submitter, flags = held_on_both_nodes(tmp_path, batch)
    submitter.send_signal(signal.SIGINT)
    jobs = finish(submitter, tmp_path, 130).records("job")
    assert Counter(job["status"] for job in jobs) == {"ok": 4, "cancelled": 2}
    eventually(lambda: slurm.queue() == ["fullwarp PENDING"])
    (tmp_path / "free").touch()
    for arguments in (("--slurm", *flags), flags[:1]):
        error = run("run", *arguments, status=2).err
        assert "4 of 6 jobs finished" in error
        assert "--resume" in error
        assert "--restart" in error
    (summary,) = run("run", *ON_SLURM, "--resume", *flags).records("batch")
    assert completions(tmp_path) == each_once(6)
    assert summary["makespan_s"] is None
    assert summary["remainder_s"] > 0


@pytest.mark.parametrize(("first", "second"), [(ON_SLURM, ON_SLURM), (ON_SLURM, HERE), (HERE, ON_SLURM)])
def test_only_restart_discards_an_unfinished_batch(slurm, run, tmp_path, first, second):
    (tmp_path / "jobs.txt").write_text(f"echo 0 >> done\nwait\ntouch held; {until_there('free')}\n")
    runner = start(tmp_path, "run", "jobs.txt", *first)
    eventually((tmp_path / "held").exists)
    runner.terminate()
    runner.communicate()
    eventually(lambda: not slurm.queue())
    (tmp_path / "free").touch()
    assert "--restart" in run("run", "jobs.txt", *second, status=2).err
    assert completions(tmp_path) == {"0": 1}
    (summary,) = run("run", "jobs.txt", *second, "--restart").records("batch")
    assert completions(tmp_path) == {"0": 2}
    assert summary["makespan_s"] > 0
    assert summary["remainder_s"] is None


def test_a_finished_batch_runs_anew_though_jobs_failed_or_were_added(slurm, run, batch, tmp_path):
    jobs = [{"name": "bad", "command": "false"}, {"command": "true", "dependencies": ["bad"]}]
    run("run", batch(*jobs), "--slurm", status=1)
    run("run", batch(*jobs, {"command": "echo 0 >> done"}), "--slurm", status=1)
    assert completions(tmp_path) == each_once(1)


def test_what_follows_a_job_that_runs_again_runs_again(slurm, run, tmp_path):
    lines = "test -e mended && echo 0 >> done\necho 1 >> done\nwait\necho 2 >> done\nwait\necho 3 >> done\n"
    (tmp_path / "jobs.txt").write_text(lines)
    run("run", "jobs.txt", "--slurm", status=1)
    (tmp_path / "mended").touch()
    run("run", "jobs.txt", "--slurm", "--retry-failed")
    assert (tmp_path / "done").read_text().split() == ["1", "2", "3", "0", "2", "3"]


@pytest.mark.parametrize("pattern", ["head.json", "events/*.jsonl"])
def test_a_damaged_spool_is_named_and_does_not_block_a_new_run(slurm, run, tmp_path, pattern):
    run("run", write_list(tmp_path, 1), "--slurm")
    damaged = next((tmp_path / ".state").rglob(pattern))
    damaged.write_text("{ not JSON\n")
    error = run("run", "jobs.txt", "--slurm", "--resume", status=2).err
    assert damaged.name in error
    assert "--restart" in error
    assert "is damaged" in run("run", "jobs.txt", "--slurm").err
    assert completions(tmp_path) == {"0": 2}


def test_dependencies_hold_across_nodes(slurm, run, batch, tmp_path):
    def meet(name, other):
        return {
            "name": name,
            "command": f"touch {name}.up; {until_there(other + '.up')}; sleep 0.5; touch {name}",
        }

    jobs = batch(
        meet("a", "b"),
        meet("b", "a"),
        {"name": "after", "command": "test -e a -a -e b", "dependencies": ["a", "b"]},
        {"name": "bad", "command": "test -e mended", "dependencies": ["after"], "retries": 1},
        {"name": "doomed", "command": "true", "dependencies": ["bad"]},
    )
    flags = (jobs, *ON_SLURM, "--slots", 1, "--nodes", 2)
    done = by_name(run("run", *flags, "--", "--exclusive", status=1))
    assert {done["a"]["node"], done["b"]["node"]} == {"n1", "n2"}
    assert [(done[name]["status"], done[name]["attempts"]) for name in ("after", "bad", "doomed")] == [
        ("ok", 1),
        ("failed", 2),
        ("cancelled", 0),
    ]
    (tmp_path / "mended").touch()
    again = by_name(run("run", *flags, "--retry-failed"))
    assert [name for name, job in again.items() if not job["resumed"]] == ["bad", "doomed"]
    assert again["bad"]["attempts"] == 3


def test_commands_and_paths_arrive_unchanged(slurm, tmp_path):
    words = ["two words", "it's", '"q"', "$HOME", "100%j", "a\\b", "é;`x`"]
    folder = tmp_path / "my %j $dir's \\"
    folder.mkdir()
    (folder / "jobs.txt").write_text(f"printf '%s\\n' {shlex.join(words)} \"$PWD\"\n")
    (job,) = finish(submit(folder, "jobs.txt", "--", "--comment=a b"), folder).records("job")
    assert Path(job["log"]).read_text().splitlines() == [*words, str(folder)]


def test_5000_jobs_take_few_calls_to_slurm(slurm, run, tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("sbatch", "squeue", "scancel", "sinfo"):
        (tmp_path / "bin" / name).write_text(
            f'#!/bin/sh\necho {name} >> calls\nexec {shutil.which(name)} "$@"'
        )
        (tmp_path / "bin" / name).chmod(0o755)
    path = f"{tmp_path}/bin:{os.environ['PATH']}"
    run("run", write_list(tmp_path, 5000), *ON_SLURM, env={"PATH": path})
    assert completions(tmp_path) == each_once(5000)
    calls = Counter((tmp_path / "calls").read_text().split())
    assert calls["sbatch"] <= 4
    assert calls.total() < 100


def test_an_allocation_packs_its_own_gpu_and_hosts_keep_their_own_files(
    slurm, run, batch, fake_gpus, tmp_path
):
    env = with_stand_ins(fake_gpus(2, cards(2)), tmp_path)
    env["PATH"] += ":/usr/bin"
    jobs = batch(*({"command": f"{FAKE_JOB} tiny={n + 1} && sleep 1.5", "memory": "1GiB"} for n in range(4)))
    done = run("run", jobs, *ON_SLURM, "--nodes", 2, "--", "--cpus-per-task=4", env=env)
    for node in ("n1", "n2"):
        own = [job for job in done.records("job") if job["node"] == node]
        assert [job["under_mps"] for job in own] == [True, True]
        assert most_at_once(own) == 2
    assert {gpu["device"]: gpu["uuid"] for gpu in done.records("gpu")} == {
        "n1 cuda:0": uuid(0),
        "n2 cuda:0": uuid(0),
    }
    assert len(list((tmp_path / ".cache/fullwarp").glob("profiles*.sqlite"))) == 2
    plan = run("run", jobs, "--dry-run", "--jsonl", "-", env=env)
    assert plan.records("batch")[0]["predicted_s"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--partition=absent"], "Invalid partition name"),
        (["--gres=gpu:9"], "Requested node configuration is not available"),
        (["--no-such-option"], "no-such-option"),
        (["--arr=1-3"], "cannot be passed on"),
        (["jobs.txt"], "is not an option"),
    ],
)
def test_a_refusal_is_passed_on(slurm, run, tmp_path, options, message):
    assert message in run("run", write_list(tmp_path, 3), "--slurm", "--", *options, status=2).err
    assert slurm.queue() == []


@pytest.mark.parametrize(
    "command", [["run", "jobs.txt"], ["verify"], ["load", "http://127.0.0.1:1", "--rate=1", "--nodes=2"]]
)
def test_without_sbatch(run, tmp_path, command):
    write_list(tmp_path, 1)
    assert "sbatch is not on PATH" in run(*command, "--slurm", env={"PATH": "/nonexistent"}, status=2).err


def test_a_job_that_no_allocation_can_hold_is_refused(slurm, run, batch):
    jobs = batch({"name": "large", "command": "true", "host_memory": "1GiB"})
    error = run("run", jobs, "--slurm", "--", "--mem=500M", status=2).err
    assert '"large" asks for 1' in error
    assert "but it has 500 MiB" in error


@pytest.mark.parametrize(("options", "gpus"), [(["--gres=gpu:1"], 1), ([], 0)])
def test_inside_an_allocation_it_keeps_to_what_it_was_given(slurm, fake_gpus, tmp_path, options, gpus):
    write_list(tmp_path, 3, "sleep 0.2; echo {}$CUDA_VISIBLE_DEVICES >> done")
    env = os.environ | private_state(tmp_path) | fake_gpus(2, cards(2))
    command = ["srun", "--cpus-per-task=1", *options, COMMAND, "run", "jobs.txt", "--jsonl", "-"]
    records = map(json.loads, subprocess.check_output(command, cwd=tmp_path, env=env).splitlines())
    assert most_at_once([record for record in records if record["kind"] == "job"]) == 1
    assert completions(tmp_path).keys() == {f"{n}{uuid(0) * gpus}" for n in range(3)}


def test_a_journal_moves_to_a_new_file_with_its_host(run, tmp_path):
    write_list(tmp_path, 2, "test -e ready -o {0} = 0 && echo {0} >> done")
    run("run", "jobs.txt", env={"SLURMD_NODENAME": "first"}, status=1)
    (first,) = tmp_path.rglob("journal.sqlite")
    before = first.read_bytes()
    (tmp_path / "ready").touch()
    run("run", "jobs.txt", "--retry-failed", env={"SLURMD_NODENAME": "second"})
    assert first.read_bytes() == before
    run("run", "jobs.txt", "--retry-failed", env={"SLURMD_NODENAME": "first"})
    assert completions(tmp_path) == each_once(2)


def test_version_1_of_the_spool_still_opens(slurm, run, tmp_path):
    golden = ROOT / "tests/golden"
    shutil.copy(golden / "jobs-version-1.toml", tmp_path)
    run("run", "jobs-version-1.toml", "--slurm", "--", "--partition=absent", status=2)
    (spool,) = (tmp_path / ".state").rglob("slurm")
    shutil.rmtree(spool)
    shutil.copytree(golden / "spool-version-1", spool, symlinks=True)
    jobs = by_name(run("run", "jobs-version-1.toml", *ON_SLURM, "--resume", status=1))
    assert [(job["status"], job["attempts"], job["resumed"]) for job in (jobs["prepare"], jobs["train"])] == [
        ("ok", 1, True),
        ("failed", 2, True),
    ]
