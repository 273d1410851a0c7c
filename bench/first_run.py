"""Times PyTorch jobs on one GPU that fullwarp has never seen, with an empty profile cache.

sweep: six seeded bf16 trainings, all at once under plain MPS, under `run`, and in the queue.
growth: six jobs that each grow late to 45% of the GPU's memory, one after another and under `run`.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

TRAIN = Path(__file__).resolve().parents[1] / "examples/jobs/train.py"
# By default, PyTorch takes cuDNN's attention, whose gradients differ from run to run on a busy GPU.
TRAINING = f"{sys.executable} {TRAIN} transformer --deterministic --batch 16 --rate 0.001"
SWEEP = [(256, 1500), (384, 1500), (512, 1500), (768, 1200), (1024, 1000), (2048, 500)]
GROWTH = """
import sys, torch
torch.manual_seed(int(sys.argv[1]))
matrix = torch.randn(2048, 2048, device="cuda")
def work(steps):
    for _ in range(steps):
        matrix.copy_(torch.tanh(matrix @ matrix))
    return matrix.sum().item()
work(1000)
step = int(0.45 * torch.cuda.mem_get_info()[1] / 60)
held = [torch.ones(step, dtype=torch.uint8, device="cuda") for _ in range(60)]
print(work(2000), sum(int(part[-1]) for part in held))
"""

#: Runs the lines in a folder, and gives each one's output.
Way = Callable[[str, list[str], Path], list[str]]


def one_after_another(_: str, lines: list[str], folder: Path) -> list[str]:
    return [
        subprocess.run(line, shell=True, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout
        for line in lines
    ]


def under_plain_mps(_: str, lines: list[str], folder: Path) -> list[str]:
    environment = os.environ | {"CUDA_MPS_PIPE_DIRECTORY": str(folder), "CUDA_MPS_LOG_DIRECTORY": str(folder)}
    subprocess.run(["nvidia-cuda-mps-control", "-d"], env=environment, check=True)
    try:
        jobs = [
            subprocess.Popen(line, shell=True, env=environment, stdout=subprocess.PIPE, text=True)
            for line in lines
        ]
        return [job.communicate()[0] for job in jobs]
    finally:
        subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", env=environment, check=True)


def call(folder: Path, *words: str) -> str:
    environment = os.environ | {"XDG_CACHE_HOME": str(folder), "XDG_STATE_HOME": str(folder)}
    return subprocess.run(
        words, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def outputs_in(records: str) -> list[str]:
    jobs = sorted(
        (job for job in map(json.loads, records.splitlines()) if job["kind"] == "job"),
        key=lambda job: job["id"],
    )
    print(
        "  attempts", [job["attempts"] for job in jobs], "waits", [job["waited_for_memory_s"] for job in jobs]
    )
    return [Path(job["log"]).read_text() for job in jobs]


def under_run(fullwarp: str, lines: list[str], folder: Path) -> list[str]:
    (folder / "jobs.txt").write_text("\n".join(lines))
    return outputs_in(call(folder, fullwarp, "run", "jobs.txt", "--jsonl", "-"))


def in_the_queue(fullwarp: str, lines: list[str], folder: Path) -> list[str]:
    try:
        for line in lines:
            call(folder, fullwarp, "queue", "add", "--", line)
        call(folder, fullwarp, "queue", "wait")
        return outputs_in(call(folder, fullwarp, "queue", "list", "--jsonl", "-"))
    finally:
        call(folder, fullwarp, "queue", "stop")


def main() -> None:
    ways: dict[str, Way] = {
        "serial": one_after_another,
        "mps": under_plain_mps,
        "run": under_run,
        "queue": in_the_queue,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fullwarp", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("what", choices=["sweep", "growth"])
    parser.add_argument("--ways", nargs="+", choices=list(ways), help="the first is the baseline")
    options = parser.parse_args()
    if options.what == "sweep":
        lines = [f"{TRAINING} --width {width} --steps {steps}" for width, steps in SWEEP]
    else:
        lines = [f"{sys.executable} -c {shlex.quote(f'exec({GROWTH!r})')} {seed}" for seed in range(6)]
    # So that the first way does not pay for reading PyTorch and its libraries from the disk.
    subprocess.run([sys.executable, TRAIN, "transformer", "--steps", "2"], check=True, capture_output=True)
    baseline = None
    for name in options.ways or (["mps", "run", "queue"] if options.what == "sweep" else ["serial", "run"]):
        with tempfile.TemporaryDirectory() as folder:
            start = time.monotonic()
            results = [
                output.splitlines()[-1] for output in ways[name](options.fullwarp, lines, Path(folder))
            ]
            took = time.monotonic() - start
        baseline = baseline or (took, results)
        ratio, is_same = took / baseline[0], results == baseline[1]
        print(f"{name}: {took:.1f} s, {ratio:.2f}× the first; the same results: {is_same}", flush=True)
        for first, own in zip(baseline[1], results, strict=True):
            if first != own:
                print(f"  {first}\n  {own}")


if __name__ == "__main__":
    main()
