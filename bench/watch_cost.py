"""Measures what `fullwarp watch` costs a machine with one GPU, and how noisy its probes are.

rest: its CPU time, memory and CUDA contexts with the default settings. Other work may run meanwhile.
training: a training's step time while `watch` reads the driver ten times a second, in turns with it stopped.
noise: the standard deviation of each probe in a history, after adding some results to it.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

TRAIN = Path(__file__).resolve().parents[1] / "examples/jobs/train.py"


@contextlib.contextmanager
def watching(fullwarp: str, *flags: str) -> Iterator[psutil.Process]:
    with tempfile.TemporaryDirectory() as folder:
        history = Path(folder, "history.jsonl")
        watch = psutil.Popen([fullwarp, "watch", "--history", history, *flags], stdout=subprocess.DEVNULL)
        try:
            while not history.exists() and watch.poll() is None:
                time.sleep(0.1)
            yield watch
        finally:
            watch.terminate()
            watch.wait()


def with_children(watch: psutil.Process) -> list[psutil.Process]:
    return [watch, *watch.children(recursive=True)]


def cpu_seconds(watch: psutil.Process) -> float:
    return float(sum(sum(process.cpu_times()[:4]) for process in with_children(watch)))


def at_rest(fullwarp: str, seconds: float) -> None:
    with watching(fullwarp) as watch:
        before = cpu_seconds(watch)
        time.sleep(seconds)
        share = (cpu_seconds(watch) - before) / seconds
        memory = [process.memory_full_info() for process in with_children(watch)]
        # With a context of our own, to show that the list has them.
        torch.zeros(1, device="cuda")
        query = ["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]
        users = subprocess.run(query, check=True, capture_output=True, text=True).stdout.split()
        if str(os.getpid()) not in users:
            raise SystemExit("nvidia-smi does not show this machine's contexts")
        contexts = sum(str(process.pid) in users for process in with_children(watch))
    print(
        f"{share:.3%} of a core; {sum(part.rss for part in memory) / 2**20:.1f} MiB resident in "
        f"{len(memory)} processes; {contexts} of the GPU's {len(users)} contexts"
    )


def beside_a_training(fullwarp: str, seconds: float) -> None:
    with watching(fullwarp, "--every=100ms", "--no-probes") as watch, tempfile.TemporaryDirectory() as folder:
        started, stop, log = (Path(folder, name) for name in ("started", "stop", "log"))
        flags = ["--steps=1000000", "--rate=0.001", "--verbose", f"--announce={started}", f"--until={stop}"]
        with log.open("w") as file:
            training = subprocess.Popen([sys.executable, TRAIN, "transformer", *flags], stdout=file)
        while not started.exists() and training.poll() is None:
            time.sleep(0.1)
        first = int(time.time()) + 2
        for second in range(first, first + int(seconds)):
            time.sleep(second - time.time())
            os.kill(watch.pid, signal.SIGSTOP if second % 2 else signal.SIGCONT)
        os.kill(watch.pid, signal.SIGCONT)
        stop.touch()
        training.wait()
        steps = [line.split() for line in log.read_text().splitlines() if line.startswith("a step")]
    with_watch, without = (
        [
            statistics.mean(float(words[5]) for words in steps if int(float(words[3])) == second)
            for second in range(first, first + int(seconds) - 1)
            if second % 2 == is_stopped
        ]
        for is_stopped in (0, 1)
    )
    ratios = [one / other for one, other in zip(with_watch, without, strict=False)]
    print(
        f"a step of {statistics.mean(without):.2f} ms takes {statistics.mean(ratios) - 1:+.2%} "
        f"± {statistics.stdev(ratios) / len(ratios) ** 0.5:.2%} (standard error)"
    )


def probe_noise(fullwarp: str, history: Path, probes: int) -> None:
    for _ in range(probes):
        command = [fullwarp, "watch", "--once", "--every=100ms", f"--history={history}"]
        subprocess.run(command, check=False, stdout=subprocess.DEVNULL)
    for record in map(json.loads, history.read_text().splitlines()):
        values = [point["value"] for point in record.get("points", [])]
        if len(values) > 1:
            middle = statistics.median(values)
            print(
                f"{record['name']} {record['dtype'] or ''}: {middle:.4g} {record['unit']}, {len(values)} "
                f"results, noise {statistics.stdev(values) / middle:.2%}, "
                f"lowest {min(values) / middle - 1:+.2%}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fullwarp")
    parser.add_argument("what", choices=["rest", "training", "noise"])
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--history", type=Path, default="noise.jsonl")
    parser.add_argument("--probes", type=int, default=10)
    options = parser.parse_args()
    if options.what == "noise":
        probe_noise(options.fullwarp, options.history, options.probes)
    else:
        (at_rest if options.what == "rest" else beside_a_training)(options.fullwarp, options.seconds)


if __name__ == "__main__":
    main()
