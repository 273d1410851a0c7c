"""Usage: against_job_array.py FULLWARP [JOBS [SECONDS [TURNS]]]  Run it in a folder that the nodes share.

Times short jobs under `run --slurm` and as a plain job array, in turns, on the Slurm that sbatch reaches.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path


def as_array(folder: Path, jobs: int, line: str, *options: str) -> None:
    wrapped = "--wrap=" + line.format("$SLURM_ARRAY_TASK_ID")
    submit = ["sbatch", "--parsable", f"--array=0-{jobs - 1}", *options, wrapped]
    job = subprocess.check_output(submit, cwd=folder, text=True).strip().partition(";")[0]
    # Quicker than `sbatch --wait`, whose pauses grow.
    while subprocess.check_output(["squeue", "--noheader", f"--jobs={job}"]):
        time.sleep(0.2)


def with_fullwarp(folder: Path, jobs: int, line: str, fullwarp: str) -> None:
    (folder / "jobs.txt").write_text("".join(line.format(number) + "\n" for number in range(jobs)))
    subprocess.run([fullwarp, "run", "jobs.txt", "--slurm"], cwd=folder, check=True, capture_output=True)


def main(fullwarp: str, jobs: int = 200, seconds: float = 0.2, turns: int = 3) -> None:
    line = f"sleep {seconds}; touch done-{{}}"
    ways: dict[str, Callable[[Path], None]] = {
        "run --slurm": lambda folder: with_fullwarp(folder, jobs, line, fullwarp),
        "an array, a GPU each": lambda folder: as_array(folder, jobs, line, "--gres=gpu:1"),
        "an array, a core each": lambda folder: as_array(folder, jobs, line),
    }
    times: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(turns):
        for way, run in ways.items():
            with tempfile.TemporaryDirectory(dir=".") as folder:
                start = time.monotonic()
                run(Path(folder))
                times[way].append(time.monotonic() - start)
                if len(list(Path(folder).glob("done-*"))) != jobs:
                    raise SystemExit(f"{way}: not every job ran")
    ours = statistics.median(times["run --slurm"])
    for way, taken in times.items():
        median = statistics.median(taken)
        print(f"{way}: {median:.1f} s ({min(taken):.1f} to {max(taken):.1f}), {median / ours:.2f}× ours")


if __name__ == "__main__":
    numbers = [kind(word) for kind, word in zip((int, float, int), sys.argv[2:], strict=False)]
    main(str(Path(sys.argv[1]).resolve()), *numbers)
