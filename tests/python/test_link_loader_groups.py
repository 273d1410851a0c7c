"""Loaders share batches only while their data is the same."""

import contextlib
import itertools
import multiprocessing
import os
import random
import sqlite3
import sys
import types

import numpy as np
import pytest
import torch
from fullwarp import link
from fullwarp.link._fingerprint import fingerprint
from link_loaders import as_processes, flat, numbers  # noqa: F401
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, Subset, TensorDataset

pytestmark = pytest.mark.usefixtures("as_processes")


def test_a_dataset_that_changes_between_epochs_takes_no_old_batches(name):
    first, second = (link.SharedLoader(numbers(), name, patience=0.1) for _ in range(2))
    with first, second:
        assert flat(first) == flat(second) == flat(first)
        second.dataset.tensors[0].neg_()
        assert flat(second) == [*range(0, -40, -1)]


def test_other_folds_ranks_and_batch_sizes_share_nothing(name):
    data = TensorDataset(torch.arange(8))
    loaders = [DataLoader(Subset(data, fold)) for fold in ([0, 1], [0, 2])]
    loaders += [DataLoader(data, sampler=DistributedSampler(data, 2, rank)) for rank in range(2)]
    loaders += [DataLoader(data, batch_size=size) for size in (4, 5)]
    shared = [link.SharedLoader(loader, name, patience=0.1) for loader in loaders]
    assert [repr([*loader]) for loader in shared] == [repr([*loader]) for loader in loaders]


def test_equal_keys_are_equal_and_a_class_attribute_counts(monkeypatch):
    assert fingerprint(("none", "none")) == fingerprint(("none", "".join(["no", "ne"])))
    before = fingerprint(Noise())
    monkeypatch.setattr(Noise, "scale", 2)
    assert fingerprint(Noise()) != before


class Noise:
    scale = 1

    def __init__(self, caches=False):
        self.generator, self.cache = np.random.default_rng(0), {} if caches else None

    def __len__(self):
        return 20

    def __getitem__(self, index):
        if self.cache is not None:
            self.cache[index] = True
        return (self.scale * self.generator.random(),)


@pytest.mark.parametrize("caches", [False, True])
def test_a_datasets_own_generator_repeats_nothing_and_its_cache_is_no_change(name, caches):
    first, second = (link.SharedLoader(DataLoader(Noise(caches)), name) for _ in range(2))
    with first, second:
        for _ in range(2):
            one, other = iter(first), iter(second)
            pairs = [flat([next(one), next(other)] if i % 2 else [next(other), next(one)]) for i in range(20)]
            assert [*one, *other] == []
            assert all(left == right for left, right in pairs)
            assert len({left for left, _ in pairs}) == 20


def test_a_change_to_the_sampler_or_inside_the_loop_takes_no_old_batches(name):
    first, second = (link.SharedLoader(numbers(sampler=[0, 1]), name) for _ in range(2))
    with first, second:
        assert flat(first) == flat(second) == flat(first) == [0, 1]
        second.sampler[:] = [2, 3]
        assert flat(second) == [2, 3]
        first.sampler[:] = [2, 3]
        for _ in first:
            first.dataset.tensors[0].neg_()
        assert (flat(second), flat(first)) == ([2, 3], [-2, -3])


def test_a_framework_that_would_have_divided_the_samples_gets_an_error(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning", types.ModuleType("lightning"))
    for function, value in {"is_initialized": True, "get_rank": 0, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, function, lambda value=value: value)
    with pytest.raises(ValueError, match="Give its DataLoader a DistributedSampler"):
        iter(link.SharedLoader(numbers(), name))
    assert len(flat(link.SharedLoader(numbers(sampler=DistributedSampler(range(40))), name))) == 20


def test_ranks_stay_apart_under_a_key(name):
    data = TensorDataset(torch.arange(8))
    samplers = [BatchSampler(DistributedSampler(data, 2, rank), 2, False) for rank in range(2)]
    ranks = [link.SharedLoader(DataLoader(data, batch_sampler=one), name, key=1) for one in samplers]
    assert sorted(flat(ranks[0]) + flat(ranks[1])) == [*range(8)]


def test_trials_in_other_folders_read_their_own_files(name, tmp_path, monkeypatch):
    def read(index):
        with open("last") as file:
            return (torch.tensor(int(file.read()) if index == [9] else 0),)

    with contextlib.ExitStack() as stack:
        for last in (1, 2):
            (tmp_path / f"{last}").mkdir()
            monkeypatch.chdir(tmp_path / f"{last}")
            (tmp_path / f"{last}" / "last").write_text(f"{last}")
            loader = link.SharedLoader(DataLoader(range(10), collate_fn=read), name, patience=0.1)
            assert flat(stack.enter_context(loader))[-1] == last


class Hidden:
    """Its scale is where no comparison of data sets looks, as if it were inside a library."""

    def __init__(self, scale):
        self.hidden = types.SimpleNamespace(scale=scale)

    def __getstate__(self):
        return {}

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return (torch.tensor([(index + 1) * self.hidden.scale, random.random()]),)


@pytest.mark.parametrize("workers", [0, 2])
def test_trials_form_groups_by_the_batches_that_they_decode(name, workers):
    processes, scales = multiprocessing.get_context("fork"), [1, 1, 2, 2, 3]
    barrier, results = processes.Barrier(len(scales)), processes.Queue()

    def trial(seed, scale):
        torch.manual_seed(seed)
        plain = DataLoader(Hidden(scale), 2, shuffle=True, num_workers=workers)
        with link.SharedLoader(plain, name, trainers=len(scales), patience=100) as loader:
            results.put((scale, flat(loader)))
            barrier.wait(100)

    trials = [processes.Process(target=trial, args=pair) for pair in enumerate(scales)]
    for process in trials:
        process.start()
    epochs = sorted(results.get(timeout=100) for _ in scales)
    for process in trials:
        process.join()
    assert [sorted(values[::2]) for _, values in epochs] == [[*range(n, 41 * n, n)] for n in scales]
    assert [*map(epochs.index, epochs)] == [0, 0, 2, 2, 4]


def test_a_late_trial_with_other_batches_does_not_wait_for_the_next_epoch(name, caplog):
    early, late = (link.SharedLoader(DataLoader(Hidden(n)), name, max_size=1, patience=600) for n in (1, 2))
    with early, late:
        batches = iter(early)
        assert len([*itertools.islice(batches, 20)]) == 20
        assert flat(late)[::2] == [*range(2, 82, 2)]
        assert flat(batches)[::2] == [*range(21, 41)]
    assert "decodes the same samples to another batch" in caplog.text


@pytest.mark.parametrize("key", [None, "same"])
def test_unseeded_random_numbers_are_shared_only_under_a_key(name, key):
    def unseeded():
        return DataLoader(range(8), collate_fn=lambda _: (torch.tensor(np.random.default_rng().random()),))

    with (
        link.SharedLoader(unseeded(), name, key=key) as first,
        link.SharedLoader(unseeded(), name, key=key) as second,
    ):
        assert (flat(first) == flat(second)) == (key is not None)


OFFSET = 0


class Changing:
    shift = 0

    def __init__(self):
        self.values, self.array, self.tensor = [*range(2000)], np.zeros(9), torch.zeros(1 << 21)
        self.transforms = [types.SimpleNamespace(add=0)]
        self.shared, self.table = multiprocessing.Value("i", 0), torch.zeros(100).share_memory_()

    def __len__(self):
        return 9

    def __getitem__(self, i):
        added = self.array[i] + self.tensor[i] + self.transforms[0].add + self.shared.value + self.table[i]
        return (int(self.values[i] + added + self.shift + OFFSET + int(os.getenv("TEST_OFFSET", "0"))),)


@pytest.mark.parametrize(
    ("change", "workers"),
    [
        ("data.shift = 100", 0),
        ("data.values[3:9] = range(103, 109)", 0),
        ("data.array[3:] += 100", 0),
        ("data.tensor += 100", 0),
        ("data.transforms[0].add = 100", 0),
        ("patch.setattr(module, 'OFFSET', 100)", 0),
        ("patch.setenv('TEST_OFFSET', '100')", 0),
        ("data.shared.value = 100", 0),
        ("data.shared.value = 100", 1),
        ("data.table += 100", 1),
    ],
)
@pytest.mark.parametrize("changer_is_ahead", [True, False])
def test_a_change_within_an_epoch_reaches_its_trainer_and_no_other(name, change, workers, changer_is_ahead):
    changer, other = (link.SharedLoader(DataLoader(Changing(), num_workers=workers), name) for _ in range(2))
    with changer, other:
        changed, unchanged = iter(changer), iter(other)
        assert flat(itertools.islice(changed, 3)) == [0, 1, 2]
        before = flat(itertools.islice(unchanged, 1 if changer_is_ahead else 9))
        with pytest.MonkeyPatch.context() as patch:
            exec(change, {"data": changer.dataset, "patch": patch, "module": sys.modules[__name__]})
            assert flat(changed) == [*range(103, 109)]
        assert before + flat(unchanged) == [*range(9)]


class Stateful:
    """Decoding opens its database, fills its cache, and keeps the last index."""

    def __init__(self):
        self.samples, self.cache, self.database = [{"label": i} for i in range(120)], {}, None

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        if self.database is None:
            self.database, self.loaded = sqlite3.connect(":memory:"), {"offset": 0}
        self.last = index
        return (self.samples[index]["label"] + self.cache.setdefault(index, 0) + self.loaded["offset"],)


def in_turns(*loaders):
    """So that each decodes some of the batches."""
    iterators = [*map(iter, loaders)]
    batches = {iterator: [] for iterator in iterators}
    for _ in range(len(loaders[0])):
        for iterator in iterators:
            batches[iterator].append(next(iterator))
        iterators.reverse()
    return [*map(flat, batches.values())]


def ring_of(loader):
    return loader._trainer.member.ring.address[1]


@pytest.mark.parametrize(
    "change", ["data.samples[-1]['label'] += 1", "data.cache[119] = 1", "data.loaded['offset'] = 1"]
)
def test_what_decoding_changes_hides_no_change_by_the_program(name, change):
    changer, other = (link.SharedLoader(DataLoader(Stateful(), 4), name) for _ in range(2))
    with changer, other:
        for _ in range(3):
            assert in_turns(changer, other) == [[*range(120)]] * 2
            assert ring_of(changer) == ring_of(other)
        exec(change, {"data": changer.dataset})
        assert [values[-1] for values in in_turns(changer, other)] == [120, 119]
        assert changer._description != other._description


def test_subsets_that_fill_one_cache_go_on_sharing(name):
    def loaders():
        data = Stateful()
        return [
            link.SharedLoader(DataLoader(Subset(data, range(n, 120, 2)), 4), f"{name}{n}") for n in (0, 1)
        ]

    pairs = [*zip(loaders(), loaders(), strict=True)]
    for one, other in pairs * 3:
        assert len(in_turns(one, other)[0]) == 60
        assert ring_of(one) == ring_of(other)


def test_the_warning_names_the_part_that_differs(name, caplog):
    with link.SharedLoader(numbers(), name) as first, link.SharedLoader(numbers(), name) as second:
        in_turns(first, second)
        second.collate_fn = list
        assert len([*second]) == 20
    assert "differs in its collate_fn, so" in caplog.text


def test_a_change_before_the_first_batch_is_not_shared(name):
    changer, other = (link.SharedLoader(numbers(num_workers=1), name) for _ in range(2))
    with changer, other:
        batches = iter(changer)
        changer.dataset.tensors[0][-1] = 100
        assert (flat(batches)[-1], flat(other)[-1]) == (100, 39)


def test_a_generator_that_a_worker_makes_is_seeded(name):
    def reseed(_):
        torch.utils.data.get_worker_info().dataset.generator = np.random.default_rng()

    first, second = (
        link.SharedLoader(DataLoader(Noise(), num_workers=1, worker_init_fn=reseed), name) for _ in range(2)
    )
    with first, second:
        assert flat(first) == flat(second)
