"""Usage: steering.py FULLWARP launches|latency [TURNS]  Run it in the folder of the built example jobs.

launches: the host's time for a launch under MPS, without steering and with it.
latency: an inference loop beside a training job, under each way of sharing.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

Job = dict[str, str]


def run(fullwarp: str, policy: str, jobs: list[Job]) -> dict[str, str]:
    """Each job's output, by its name."""
    with tempfile.TemporaryDirectory() as folder:
        tables = [job | {"directory": str(Path.cwd()), "memory": "8GiB"} for job in jobs]
        batch = Path(folder) / "batch.toml"
        batch.write_text(
            "".join("[[job]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in t.items()) for t in tables)
        )
        subprocess.run(
            [fullwarp, "run", batch, "--policy", policy, "--logs", folder], check=True, capture_output=True
        )
        return {job["name"]: (Path(folder) / f"{job['name']}.log").read_text() for job in jobs}


def profile(fullwarp: str, jobs: list[Job]) -> None:
    lines = "".join(job["command"] + "\n" for job in jobs)
    subprocess.run([fullwarp, "profile", "-"], input=lines, text=True, check=True, capture_output=True)


def launches(fullwarp: str, turns: int) -> None:
    timed = {"name": "timed", "command": "../../bench/launch_rate"}
    idle = {"name": "idle", "command": "../../bench/launch_rate idle"}
    profile(fullwarp, [timed, idle])
    ways = {
        "mps": ("mps", idle),
        "steered": ("kernel", idle),
        "moved": ("kernel", idle | {"priority": "latency"}),
    }
    times: dict[str, list[list[float]]] = {way: [] for way in ways}
    for _ in range(turns):
        for way, (policy, neighbour) in ways.items():
            times[way].append(
                [float(us) for us in run(fullwarp, policy, [timed, neighbour])["timed"].split()]
            )
    for way, pairs in times.items():
        tiny, wide = (statistics.median(column) for column in zip(*pairs, strict=True))
        print(f"{way}: {tiny:.2f} µs for a tiny kernel, {wide:.2f} µs for a long, wide one; {pairs}")


def summary(outputs: dict[str, str]) -> str:
    parts = []
    window = (0.0, float("inf"))
    if served := re.search(r"from (\S+) to (\S+): (.*)", outputs.get("serve", "")):
        window = (float(served[1]), float(served[2]))
        parts.append(served[3])
    if "train" in outputs:
        ends = [float(end) for end in re.findall(r"step ended at (\S+)", outputs["train"])][5:]
        if served and not (ends[0] <= window[0] and window[1] <= ends[-1]):
            raise SystemExit("the training did not last through the requests, so they measure nothing")
        ends = [end for end in ends if window[0] <= end <= window[1]]
        span = ends[-1] - ends[0]
        parts.append(f"{1000 * span / (len(ends) - 1):.1f} ms a step over {span:.1f} s")
    parts += [output.splitlines()[-1] for output in outputs.values()]
    return "; ".join(parts)


def latency(fullwarp: str, turns: int) -> None:
    # The requests wait for the training to be under way, and it lasts until the last is answered.
    trains, served = (Path(tempfile.gettempdir()) / f"{name}-{os.getpid()}" for name in ("trains", "served"))
    training = f"train.py mlp --steps 9000 --rate 0.001 --verbose --announce {trains} --until {served}"
    train = {"name": "train", "command": f"{sys.executable} {training}"}
    serving = f"serve.py --seconds 5 --after {trains}; touch {served}"
    serve = {"name": "serve", "command": f"{sys.executable} {serving}", "timeout": "2m"}
    trains.touch()
    profile(fullwarp, [serve, train])
    print("training alone:", summary(run(fullwarp, "mps", [train])), flush=True)
    ways = {
        "plain MPS": ("mps", [serve, train]),
        "MPS priorities": ("mps", [serve, train | {"priority": "low"}]),
        "kernel": ("kernel", [serve | {"priority": "latency"}, train]),
    }
    for _ in range(turns):
        print("inference alone:", summary(run(fullwarp, "mps", [serve])), flush=True)
        for way, (policy, jobs) in ways.items():
            trains.unlink()
            served.unlink()
            print(f"{way}:", summary(run(fullwarp, policy, jobs)), flush=True)


if __name__ == "__main__":
    {"launches": launches, "latency": latency}[sys.argv[2]](sys.argv[1], int([*sys.argv, "3"][3]))
