import json
import os
import signal
import subprocess
import sys
import venv

import pytest
import torch
from conftest import BUILD, COMMAND
from safetensors.torch import load_file, save_file
from share_machine import is_running, wait_until

ALL = ["math", "flash", "torch-math", "torch-flash", "torch-efficient", "torch-cudnn"]


def test_pytorchs_back_ends_join_ours(measure, device):
    finished = measure("--torch", "--seq", 256, device=device)
    assert finished.records()[0]["torch"] == torch.__version__
    assert finished.records()[0]["command"].startswith("fullwarp attention ")
    rows = {row["backend"]: row for row in finished.records("measurement")}
    # FlashAttention follows where it is installed.
    assert list(rows)[: len(ALL)] == ALL
    assert all(name.startswith("fa") for name in list(rows)[len(ALL) :])
    rows = {name: rows[name] for name in ALL}
    refused = {name for name, row in rows.items() if row["status"] != "ok"}
    assert refused == ({"torch-efficient", "torch-cudnn"} if device == "cpu" else set())
    assert all(rows[name]["status"] == "unsupported" and rows[name]["reason"] for name in refused)

    # The scores are 2 MiB and the output is a quarter: so each switch really chose its back end.
    assert rows["torch-math"]["extra_peak_MiB"] > 4
    assert 0.25 <= rows["torch-flash"]["extra_peak_MiB"] < rows["torch-math"]["extra_peak_MiB"]

    checks = {
        check["backend"]: check for check in finished.records("output_check") if check["backend"] in ALL
    }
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


def test_the_users_tensors_reach_pytorch_and_flashs_output_is_written(measure, tmp_path, device):
    generator = torch.Generator().manual_seed(0)
    # Larger than a socket's buffer. The values bound the error, and so show in the tolerance.
    q, k, v = (torch.randn(1, 2, length, 64, generator=generator).half() for length in (5, 4000, 4000))
    save_file({"q": q, "k": k, "v": 64 * v}, tmp_path / "qkv.safetensors")
    flags = ["--input", "/dev/stdin", "--causal", "none", "--backends"]
    with (tmp_path / "qkv.safetensors").open() as file:
        ours = measure(*flags, "flash", device=device, stdin=file)
        both = measure(*flags, "flash,torch-flash", "--output", "o.safetensors", device=device, stdin=file)
    (alone,) = ours.records("output_check")
    flash, peer = both.records("output_check")
    assert flash == alone
    assert (peer["status"], peer["tolerance"]) == ("ok", alone["tolerance"])
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), 64 * v.float())
    torch.testing.assert_close(
        load_file(tmp_path / "o.safetensors")["o"].float(), expected, atol=0.02, rtol=0
    )


def with_call_of_pytorch(folder, statement):
    """The environment in which PyTorch's attention first runs `statement`, which can use `query`."""
    (folder / "sitecustomize.py").write_text(f"""
import os, sys
print("a greeting")
if "_sweep_worker" in " ".join(sys.orig_argv):
    import torch.nn.functional as F
    real = F.scaled_dot_product_attention
    def changed(query, *arguments, **options):
        {statement}
        return real(query, *arguments, **options)
    F.scaled_dot_product_attention = changed
""")
    return {"PYTHONPATH": str(folder), "FULLWARP_PYTHON": sys.executable}


def test_what_a_library_prints_stays_out_of_the_records(measure, tmp_path):
    env = with_call_of_pytorch(tmp_path, "os.write(1, b'half a line')")
    finished = measure("--backends", "torch-flash", "--seq", 8, env=env)
    assert [row["status"] for row in finished.records("measurement")] == ["ok"]
    assert "half a line" in finished.err


def test_a_crash_in_pytorch_is_reported_and_the_earlier_shapes_are_kept(measure, tmp_path):
    env = with_call_of_pytorch(tmp_path, "query.shape[-2] == 16 and os.kill(os.getpid(), 9)")
    finished = measure("--backends", "flash,torch-flash", "--seq", "8,16", env=env, status=2)
    assert "PyTorch's was killed by signal 9" in finished.err
    assert [row["N"] for row in finished.records("measurement")] == [8, 8]
    assert finished.records()[-1]["status"] == "failed"


def test_a_crash_while_pytorch_loads_leaves_no_results(run, tmp_path):
    (tmp_path / "torch.py").write_text("import os; os._exit(3)")
    finished = run("attention", "--torch", "--jsonl", "r.jsonl", env={"PYTHONPATH": str(tmp_path)}, status=2)
    assert "Python exited with status 3 while loading" in finished.err
    assert not (tmp_path / "r.jsonl").exists()


@pytest.mark.parametrize(
    ("send", "how", "status"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGTERM, 143), (os.kill, 9, -9)],
)
def test_a_signal_keeps_what_was_measured_and_ends_python(tmp_path, send, how, status):
    hang = "query.shape[-2] == 16 and (open('pid', 'w').write(str(os.getpid())), os.read(os.pipe()[0], 1))"
    flags = "attention --device cpu --backends torch-flash --seq 8,16 --intervals 1 --jsonl -"
    with subprocess.Popen(
        [COMMAND, *flags.split()],
        cwd=tmp_path,
        env=os.environ | with_call_of_pytorch(tmp_path, hang),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        next(line for line in process.stderr if "attention 2/" in line)
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        send(process.pid, how)
        out, err = process.communicate(timeout=60)
    assert process.returncode == status
    assert "Traceback" not in err
    assert "killed" not in err
    assert [row["N"] for row in map(json.loads, out.splitlines()) if row["kind"] == "measurement"] == [8]
    wait_until(lambda: not is_running((tmp_path / "pid").read_text()))


def test_python_m_fullwarp_uses_that_python(tmp_path):
    flags = "attention --device cpu --backends torch-flash --seq 8 --intervals 1 --jsonl -"
    env = os.environ | {"PYTHONPATH": str(BUILD / "python"), "FULLWARP_PYTHON": "", "PATH": str(tmp_path)}
    out = subprocess.check_output([sys.executable, "-m", "fullwarp", *flags.split()], env=env, text=True)
    assert json.loads(out.splitlines()[0])["torch"] == torch.__version__


@pytest.mark.gpu
@pytest.mark.alone
def test_the_command_does_not_count_as_another_process_on_the_gpu(measure):
    (alone,) = measure("--backends", "flash", "--seq", 64, device="cuda").records("measurement")
    rows = measure("--backends", "flash,torch-flash", "--seq", 64, device="cuda").records("measurement")
    # This test's own process may be on the GPU both times.
    assert [row["other_processes"] for row in rows] == [alone["other_processes"]] * 2


@pytest.mark.gpu
def test_grouped_queries_are_run_or_refused_but_no_error(measure):
    rows = measure("--torch", "--seq", 64, "--kv-heads", 2, device="cuda").records("measurement")
    assert {row["status"] for row in rows} <= {"ok", "unsupported"}
