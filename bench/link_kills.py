"""Kills sharers, workers and trainers at random moments, and looks for a wrong byte, a hang or a leak."""

import argparse
import contextlib
import itertools
import logging
import os
import random
import signal
import subprocess
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch
from fullwarp import link

NAME = f"kills-{os.getpid()}"
SAMPLES, BATCH = 120, 4
#: It tells the parent of each success.
Role = Callable[[str, Callable[[], None]], None]


def sharer(device: str, succeed: Callable[[], None]) -> None:
    while True:
        version = random.randrange(1 << 30)
        link.share({str(i): torch.full((1 << 18,), version + i, device=device) for i in range(4)}, NAME)
        succeed()
        time.sleep(random.uniform(0, 0.1))


def worker(device: str, succeed: Callable[[], None]) -> None:
    earlier: list[torch.Tensor] = []
    while True:
        latest = [*link.attach(NAME, timeout=60).values()]
        for tensors in filter(None, (earlier, latest)):
            assert all((tensor == tensors[0][0] + i).all() for i, tensor in enumerate(tensors)), (
                "a wrong byte"
            )
        if device == "cpu" and earlier:
            earlier[1].zero_()
        earlier = latest
        succeed()
        time.sleep(0.01)


class Samples(torch.utils.data.Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.0005)
        return torch.arange(1 << 13) + index


def trainer(_: str, succeed: Callable[[], None]) -> None:
    plain = torch.utils.data.DataLoader(Samples(), BATCH, shuffle=True, num_workers=random.randrange(3))
    loader = link.SharedLoader(plain, NAME, max_size="2MiB", patience=600)
    while True:
        seen = []
        for batch in loader:
            assert torch.equal(batch, batch[:, :1] + torch.arange(1 << 13)), "a wrong byte"
            seen += batch[:, 0].tolist()
            batch.zero_()
        assert sorted(seen) == [*range(SAMPLES)], "a batch was lost or repeated"
        succeed()


class Processes:
    def __init__(self, roles: list[Role], device: str) -> None:
        self.roles, self.device = roles, device
        self.successes: Counter[int] = Counter()
        self.reports, self.report_to = os.pipe2(os.O_NONBLOCK)
        self.pids = [self.start(place) for place in range(len(roles))]

    def start(self, place: int) -> int:
        seed = random.getrandbits(60)
        if pid := os.fork():
            os.setpgid(pid, pid)
            return pid

        def succeed() -> None:
            with contextlib.suppress(BlockingIOError):
                os.write(self.report_to, bytes([place]))

        try:
            os.setpgid(0, 0)
            random.seed(seed)
            torch.manual_seed(seed)
            self.roles[place](self.device, succeed)
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def kill(self, place: int) -> None:
        """As the kernel's OOM killer would, it leaves a trainer's workers behind."""
        os.kill(self.pids[place], signal.SIGKILL)
        if (
            not os.WIFSIGNALED(status := os.waitpid(self.pids[place], 0)[1])
            or os.WTERMSIG(status) != signal.SIGKILL
        ):
            raise SystemExit(f"a {self.roles[place].__name__} failed")

    def collect(self) -> set[int]:
        with contextlib.suppress(BlockingIOError):
            self.successes.update(places := os.read(self.reports, 1 << 20))
            return set(places)
        return set()

    def require_progress(self) -> None:
        self.collect()
        waiting, end = set(range(len(self.roles))), time.monotonic() + 60
        while waiting := waiting - self.collect():
            if time.monotonic() > end:
                raise SystemExit(f"a {self.roles[waiting.pop()].__name__} hangs")
            time.sleep(0.01)


def memory_in_use(device: str) -> tuple[int, int]:
    """The open files of ours in all processes, and the GPU's memory in MiB."""
    count = 0
    for file in Path("/proc").glob("[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            count += NAME in os.readlink(file)
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return count, 0 if device == "cpu" else sum(map(int, subprocess.check_output(query).split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--device", default="cpu", help="of the weights; with a GPU there are no trainers")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    torch.set_num_threads(1)
    logging.disable()
    roles: list[Role] = [sharer, sharer, worker, worker]
    roles += [trainer] * 3 if options.device == "cpu" else roles
    before = memory_in_use(options.device)
    processes = Processes(roles, options.device)
    groups = [*processes.pids]
    try:
        for kill in range(options.kills):
            time.sleep(random.uniform(0, 0.1 if options.device == "cpu" else 0.4))
            processes.kill(place := random.randrange(len(roles)))
            processes.pids[place] = processes.start(place)
            groups.append(processes.pids[place])
            processes.collect()
            if kill % 50 == 49:
                processes.require_progress()
        processes.require_progress()
        assert memory_in_use(options.device) > before
        for place in range(len(roles)):
            processes.kill(place)
        # A trainer's workers take a moment to notice that it has died.
        for tries in itertools.count():
            if (after := memory_in_use(options.device)) == before:
                break
            if tries == 200:
                raise SystemExit(f"memory has leaked: {after} files and MiB, against {before} at the start")
            time.sleep(0.1)
    finally:
        for group in groups:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
    counts = {
        role: sum(processes.successes[at] for at, own in enumerate(roles) if own is role)
        for role in (sharer, worker, trainer)
    }
    print(
        f"{options.kills} kills: {counts[sharer]} versions shared, {counts[worker]} models checked, "
        f"{counts[trainer]} epochs checked; no wrong byte, hang or leak"
    )


if __name__ == "__main__":
    main()
