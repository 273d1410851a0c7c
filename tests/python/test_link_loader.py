"""Trainers that share a loader each see every batch once and in order, and decode it once between them."""

import collections
import dataclasses
import gc
import itertools
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from fullwarp import _core, link
from fullwarp.link._batch_ring import BatchRing
from link_loaders import as_processes, flat, numbers  # noqa: F401
from link_processes import ENVIRONMENT
from share_machine import wait_until
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    IterableDataset,
)

TRAIN = """
import argparse, json, os, random, time, torch
from fullwarp import link

parser = argparse.ArgumentParser()
for flag, default in dict(seed=0, workers=0, trainers=1, epochs=2, scale=1, kill=-1, signal=9).items():
    parser.add_argument(f"--{flag}", type=int, default=default)
parser.add_argument("--start", default="fork")
args = parser.parse_args()

class Samples(torch.utils.data.Dataset):
    def __init__(self):
        self.folder, self.tags = os.getcwd(), {"a", "b", "c"}
    def __len__(self):
        return 60
    def __getitem__(self, index):
        with open("decoded", "a") as log:
            print(index, file=log)
        time.sleep(0.003)
        return {"index": index * args.scale, "noise": torch.rand(()) + random.random()}

if __name__ == "__main__":
    torch.manual_seed(args.seed)
    loader = torch.utils.data.DataLoader(
        Samples(), batch_size=4, shuffle=True, num_workers=args.workers,
        multiprocessing_context=args.start if args.workers else None)
    patience = 60 if args.signal == 9 else 3
    loader = link.SharedLoader(loader, "samples", trainers=args.trainers, patience=patience)
    epochs = []
    for epoch in range(args.epochs):
        epochs.append([])
        for step, batch in enumerate(loader):
            epochs[-1] += zip(batch["index"].tolist(), batch["noise"].tolist())
            batch["index"].zero_()
            if step == args.kill and epoch == 0:
                os.killpg(0, args.signal)
    print(json.dumps(epochs))
"""


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])
    (tmp_path / "train.py").write_text(TRAIN)
    processes = []

    def start(*flags):
        command = [sys.executable, "train.py", *flags]
        processes.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True)
        )
        return processes[-1]

    yield start
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()


def epochs_of(process, scale=1):
    epochs = json.loads(process.communicate(timeout=100)[0])
    assert all(sorted(index for index, _ in epoch) == [*range(0, 60 * scale, scale)] for epoch in epochs)
    return epochs


def decoded(folder):
    return len((folder / "decoded").read_text().split())


def test_trials_with_other_seeds_and_workers_decode_each_batch_once(train, tmp_path):
    ways = [["--workers=0"], ["--workers=2"], ["--workers=1", "--start=spawn"]]
    trials = [train("--trainers=3", f"--seed={seed}", *way) for seed, way in enumerate(ways)]
    first, *others = map(epochs_of, trials)
    assert others == [first, first]
    assert first[0] != first[1]
    # Each decodes an epoch's first batch, to compare it.
    assert decoded(tmp_path) == 2 * (60 + 2 * 4)


def test_a_trial_with_other_data_gets_its_own(train):
    plain, scaled = train(), train("--scale=2")
    assert len(epochs_of(plain)) == len(epochs_of(scaled, 2)) == 2


def test_the_others_go_on_when_one_is_killed(train):
    killed, other = train("--trainers=2", "--workers=2", "--kill=1"), train("--trainers=2", "--workers=1")
    assert len(epochs_of(other)) == 2
    assert killed.wait() == -signal.SIGKILL


def test_the_others_go_on_without_a_stopped_one_and_it_loses_no_batch(train):
    flags = ["--trainers=2", "--workers=2", "--epochs=3", f"--signal={signal.SIGSTOP.value}"]
    stopped, other = train(*flags, "--kill=1"), train(*flags)
    assert len(epochs_of(other)) == 3
    os.waitpid(stopped.pid, os.WUNTRACED)
    os.killpg(stopped.pid, signal.SIGCONT)
    assert len(epochs_of(stopped)) == 3


@pytest.mark.parametrize("command", ["run", "queue"])
def test_it_shares_between_the_jobs_of_a_sweep(train, run, queue, tmp_path, command):
    line = [sys.executable, "train.py", "--trainers=2", "--workers=1"]
    if command == "run":
        (tmp_path / "jobs.txt").write_text("".join(f"{' '.join(line)} --seed={seed}\n" for seed in (1, 2)))
        run("run", "jobs.txt", "--slots=2")
    else:
        queue("slots", "2")
        queue("add", "--vary", "seed=1,2", "--", *line, "--seed={seed}")
        queue("wait")
    assert decoded(tmp_path) == 2 * (60 + 4)


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True},
        {"batch_size": 3, "drop_last": True, "shuffle": True, "num_workers": 2},
        {"batch_size": None},
        {"num_workers": 1, "persistent_workers": True},
        {"batch_size": 1, "batch_sampler": []},
    ],
)
def test_alone_it_gives_what_its_dataloader_would(name, options):
    def epochs(loader):
        torch.manual_seed(3)
        return len(loader), next(iter(loader), None) is None, flat(loader), flat(loader)

    with link.SharedLoader(numbers(**options), name, max_size=1) as shared:
        assert epochs(shared) == epochs(numbers(**options))
        assert len(shared.dataset) == 40


def test_a_batch_sampler_may_reuse_its_list(name):
    class Reusing:
        def __len__(self):
            return 3

        def __iter__(self):
            batch = [0]
            for batch[0] in range(3):
                yield batch

    with link.SharedLoader(numbers(batch_size=1, batch_sampler=Reusing()), name) as loader:
        assert flat(loader) == [0, 1, 2]


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    images: torch.Tensor


def nested(_):
    images = torch.arange(48.0).reshape(2, 3, 4, 2).bfloat16().to(memory_format=torch.channels_last)
    return {
        "pair": Pair(torch.tensor(True), [torch.empty(0, 2), torch.arange(9)[::2], torch.ones(1).expand(3)]),
        "box": Box(images),
        "other": ("text", None, np.arange(3)),
    }


@pytest.mark.parametrize("index", [0, 1])
def test_nested_batches_keep_their_types_and_layouts(name, device, index):
    with link.SharedLoader(numbers(4, collate_fn=nested, pin_memory=device != "cpu"), name) as loader:
        batch = [*loader][index]
    assert repr(batch["pair"].right) == repr(nested(0)["pair"].right)
    assert repr(batch["box"]) == repr(nested(0)["box"])
    assert batch["box"].images.is_contiguous(memory_format=torch.channels_last)
    assert batch["box"].images.is_pinned() == (device != "cpu")
    assert batch["other"][2].flags.writeable


def test_changing_a_batch_in_place_leaves_the_data_set_alone(name):
    with link.SharedLoader(numbers(4, batch_size=None), name) as loader:
        for (batch,) in loader:
            batch.fill_(9)
        assert flat(loader) == [0, 1, 2, 3]


def test_the_default_collation_gives_pytorchs_batches(name):
    large = torch.randn(4, 3, 400, 500)
    samples = [
        {
            "large": large[i],
            "gaps": large[i, :, :2, :2],
            "pair": Pair(np.full(2, i), torch.tensor(i)),
            "mixed": torch.ones(1).to([torch.int, torch.float][i % 2]),
        }
        for i in range(4)
    ]
    with link.SharedLoader(DataLoader(samples, batch_size=2), name) as loader:
        torch.testing.assert_close([*loader], [*loader.loader], rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize(("read", "is_same_epoch"), [(1, True), (8, True), (60, False)])
@pytest.mark.usefixtures("as_processes")
def test_a_late_trainer_catches_up_or_takes_the_next_epoch(name, read, is_same_epoch):
    early, late = (link.SharedLoader(numbers(200, shuffle=True), name, max_size=1) for _ in range(2))
    with early, late, ThreadPoolExecutor() as threads:
        batches = iter(early)
        first = flat(itertools.islice(batches, read))
        joined = threads.submit(flat, late)
        wait_until(lambda: early._trainer._ring.epochs[1] > 0)
        first += flat(batches)
        second = first if is_same_epoch else flat(early)
        assert joined.result() == second
    assert sorted(first) == sorted(second) == [*range(200)]


def test_batches_that_grow_and_shrink_arrive_whole(name):
    def collate(values):
        return torch.arange(random.Random(values[0]).randrange(50_000)) + values[0]

    with link.SharedLoader(DataLoader(range(60), collate_fn=collate), name, max_size=1) as loader:
        torch.testing.assert_close([*loader], [*loader.loader], rtol=0, atol=0)


def test_memory_stays_within_its_size(name):
    loader = DataLoader(range(50), collate_fn=lambda _: torch.ones(1 << 18))
    with link.SharedLoader(loader, name, max_size="8MiB") as shared:
        assert sum(1 for _ in shared) == 50
        assert 4 << 20 < 512 * os.stat(shared._trainer._ring.address[0]).st_blocks < 9 << 20


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("bad", [0, 5])
def test_a_datasets_error_comes_at_its_batch_and_the_rest_follow(name, workers, bad):
    loader = DataLoader(range(10), collate_fn=lambda values: 1 / (values[0] - bad), num_workers=workers)
    with link.SharedLoader(loader, name) as shared:
        batches = iter(shared)
        assert len(batches) == 10
        assert len([*itertools.islice(batches, bad)]) == bad
        with pytest.raises(ZeroDivisionError):
            next(batches)
        assert [*batches] == [1 / n for n in range(1, 10 - bad)]


def test_an_epoch_whose_worker_died_does_not_seem_complete(name):
    loader = DataLoader(
        range(9), collate_fn=lambda values: values[0] < 4 or os._exit(0), num_workers=1, timeout=1
    )
    with link.SharedLoader(loader, name) as shared:
        batches = iter(shared)
        with pytest.raises(RuntimeError, match="DataLoader"):
            list(batches)
        with pytest.raises(RuntimeError, match="earlier error"):
            next(batches)


@pytest.mark.usefixtures("as_processes")
def test_a_late_trial_with_the_same_seed_repeats_no_epoch(name):
    early, late = (
        link.SharedLoader(numbers(shuffle=True, generator=torch.Generator().manual_seed(1)), name)
        for _ in range(2)
    )
    with early, late:
        orders = [tuple(flat(early)) for _ in range(3)]
        assert tuple(flat(late)) == orders[-1]
        for _ in range(3):
            orders.append(tuple(flat(late)))
            assert tuple(flat(early)) == orders[-1]
    assert len(set(orders)) == 6


@pytest.mark.usefixtures("as_processes")
def test_a_late_trial_that_is_left_alone_repeats_no_epoch(name):
    early, late = (
        link.SharedLoader(numbers(shuffle=True, generator=torch.Generator().manual_seed(1)), name)
        for _ in range(2)
    )
    with early, late:
        assert flat(early) != flat(early) == (borrowed := flat(late))
    with late:
        assert flat(late) != borrowed


@pytest.mark.parametrize("way", ["new", "close", "break"])
def test_a_trainer_that_joins_again_gets_a_new_epoch(name, way):
    loaders, starts = [link.SharedLoader(numbers(shuffle=True), name)], set()
    for _ in range(4):
        starts.add(tuple(flat(itertools.islice(loaders[-1], 9 if way == "break" else None))))
        # As another trainer would, this keeps the ring.
        loaders.insert(0, BatchRing(*loaders[-1]._trainer.member.ring.address))
        loaders[-1].close() if way == "close" else loaders.append(
            link.SharedLoader(numbers(shuffle=True), name)
        )
    assert len(starts) == 4


@pytest.mark.usefixtures("as_processes")
def test_the_others_wait_again_once_a_wait_in_another_loader_is_over(name):
    mine, other, test = (link.SharedLoader(numbers(), name + end) for end in ("", "", "-test"))
    with mine, other, test:
        for loader in (mine, other, test):
            iter(loader)
        peers = other._trainer.member.others
        assert test._trainer.member.wait_until(lambda: not peers(), 60)
        assert len(peers()) == 1


def test_a_trainer_that_decodes_alone_prefetches_as_its_dataloader_would(name, tmp_path):
    def collate(values):
        (tmp_path / str(values[0])).touch()
        return values[0]

    with link.SharedLoader(DataLoader(range(99), collate_fn=collate, num_workers=1), name) as loader:
        batches = iter(loader)
        loader._trainer.has_other_data = True
        assert next(batches) == 0
        wait_until((tmp_path / "2").exists)
        time.sleep(0.2)
        assert len([*tmp_path.iterdir()]) == 3
        assert [*batches] == [*range(1, 99)]


def test_a_program_that_sets_its_seed_again_repeats_its_epoch(name):
    with link.SharedLoader(numbers(shuffle=True), name) as loader:
        first, second = (torch.manual_seed(1) and flat(loader) for _ in range(2))
    assert first == second


@pytest.mark.usefixtures("as_processes")
def test_trials_keep_pace_and_share_when_each_epoch_changes_the_sampler(name):
    def trial(pause):
        plain = numbers(sampler=DistributedSampler(range(40), 1, 0))
        with link.SharedLoader(plain, name, trainers=2, max_size=1, key=1) as loader:
            for epoch in range(3):
                loader.sampler.set_epoch(epoch)
                for step, _ in enumerate(loader):
                    steps.append(20 * epoch + step)
                    time.sleep(pause)

    steps = []
    with ThreadPoolExecutor() as threads:
        list(threads.map(trial, (0, 0.005)))
    assert len(steps) == 120
    assert max(earlier - later for earlier, later in itertools.pairwise(steps)) <= 3


@pytest.mark.usefixtures("as_processes")
def test_trials_that_validate_at_other_times_do_not_wait_for_each_other(name):
    def trial(every):
        options = {"max_size": 1, "patience": 600}
        with (
            link.SharedLoader(numbers(), name, trainers=2, **options) as training,
            link.SharedLoader(numbers(20), name + "-test", **options) as test,
        ):
            return [
                len(flat(training)) + (len(flat(test)) if epoch % every == 0 else 0) for epoch in range(4)
            ]

    with ThreadPoolExecutor() as threads:
        assert [*threads.map(trial, (1, 3))] == [[60] * 4, [60, 40, 40, 60]]


def test_closing_frees_the_memory_without_a_garbage_collection(name):
    gc.disable()
    try:
        with link.SharedLoader(numbers(), name) as loader:
            next(batches := iter(loader))
            assert any(label.endswith(name) for _, label in _core.find_memory_files("fullwarp-loader"))
        assert not any(label.endswith(name) for _, label in _core.find_memory_files("fullwarp-loader"))
        del batches
    finally:
        gc.enable()


def test_what_cannot_be_shared_is_refused(name):
    holder = numbers()
    holder.dataset.database = sqlite3.connect(":memory:")
    with pytest.raises(TypeError, match=r"data set uses a sqlite3\.Connection.*Give key="):
        iter(link.SharedLoader(holder, name))
    assert len(flat(link.SharedLoader(holder, name, key="a"))) == 40
    holder.dataset.database.close()
    with pytest.raises(TypeError, match="IterableDataset"):
        link.SharedLoader(DataLoader(IterableDataset()), name)
    scaling = type("Scaling", (DataLoader,), {"__iter__": lambda self: iter(())})
    with pytest.raises(TypeError, match="Scaling has its own way to iterate"):
        link.SharedLoader(scaling(range(3)), name)
    endless = type("Endless", (), {"__iter__": lambda self: itertools.repeat(0), "__len__": lambda self: 4})
    with pytest.raises(TypeError, match="the sampler must end"):
        iter(link.SharedLoader(numbers(sampler=endless()), name))
    with link.SharedLoader(numbers(), name) as loader:
        earlier = iter(loader)
        next(earlier)
        assert len(flat(loader)) == 40
        with pytest.raises(RuntimeError, match="another epoch"):
            next(earlier)
