"""Loaders share batches only while their data is the same."""

import argparse
import collections
import contextlib
import functools
import importlib.util
import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from fullwarp import link
from fullwarp.link._fingerprint import fingerprint
from link_loaders import flat, numbers
from link_processes import ENVIRONMENT
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, Subset, TensorDataset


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


def test_a_fingerprint_sees_what_changes_the_data_and_nothing_else(tmp_path):
    def scaled(by):
        return lambda x: x * by

    def mapped(file):
        return np.memmap(tmp_path / file, mode="w+", shape=(4,))

    assert fingerprint([scaled(2), random.Random(1), torch.ones(3)]) == fingerprint(
        [scaled(2), random.Random(2), torch.ones(3)]
    )
    for one, other in [
        (scaled(2), scaled(3)),
        (lambda x: x + 1, lambda x: x - 1),
        (np.zeros(3), np.ones(3)),
        (mapped("a"), mapped("b")),
        (torch.nn.Dropout(0.1), torch.nn.Dropout(0.2)),
        (collections.OrderedDict(a=1), collections.OrderedDict(a=2)),
        ([1].index, [2].index),
    ]:
        assert fingerprint(one) != fingerprint(other)


def script_digest(code, **arguments):
    scope = {"__name__": "__main__", "args": argparse.Namespace(**arguments), "functools": functools}
    exec(code, scope)
    return fingerprint(scope["get"])


@pytest.mark.parametrize(
    ("code", "sees_rate"),
    [
        ("def get(): return args.scale", False),
        ("@functools.lru_cache\ndef get(): return args.scale", False),
        ("def scale(options): return options.scale\ndef get(): return scale(args)", True),
    ],
)
def test_a_fingerprint_follows_a_scripts_arguments(code, sees_rate):
    first = script_digest(code, scale=1, rate=1)
    assert script_digest(code, scale=2, rate=1) != first
    assert (script_digest(code, scale=1, rate=2) != first) == sees_rate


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


def test_ranks_stay_apart_under_a_key(name):
    data = TensorDataset(torch.arange(8))
    samplers = [BatchSampler(DistributedSampler(data, 2, rank), 2, False) for rank in range(2)]
    ranks = [link.SharedLoader(DataLoader(data, batch_sampler=one), name, key=1) for one in samplers]
    assert sorted(flat(ranks[0]) + flat(ranks[1])) == [*range(8)]


SETTINGS = """
import argparse
SCALE, RATE = 1, 1
args = argparse.Namespace(scale=1, rate=1)
table = {"data": {"scale": 1}, "rate": 1}
class Options:
    scale = rate = 1
def scale():
    return SCALE
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a user's module, beside one named `settings`."""

    def load(module, text):
        path = tmp_path / f"{module}.py"
        path.write_text(text)
        spec = importlib.util.spec_from_file_location(module, path)
        monkeypatch.setitem(sys.modules, module, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[module])
        return sys.modules[module]

    load("settings", SETTINGS)
    return load


@pytest.mark.parametrize(
    ("body", "change"),
    [
        ("return SCALE", "data.SCALE = 2"),
        ("return settings.SCALE", "settings.SCALE = 2"),
        ("return settings.scale()", "settings.SCALE = 2"),
        ("return [settings.SCALE for _ in 'a']", "settings.SCALE = 2"),
        ("import settings as local; return local.SCALE", "settings.SCALE = 2"),
        ("from settings import scale; return scale()", "settings.SCALE = 2"),
        ("return settings.args.scale", "settings.args.scale = 2"),
        ("return settings.table['data']['scale']", "settings.table['data']['scale'] = 2"),
        ("return settings.Options.scale", "settings.Options.scale = 2"),
        ("return os.environ['TEST_SCALE']", "setenv('TEST_SCALE', '2')"),
        ("return environ.get('TEST_SCALE')", "setenv('TEST_SCALE', '2')"),
        ("return helper.scale", "data.helper.scale = 2"),
        ("return helper()", "data.helper = lambda: 2"),
    ],
)
def test_a_fingerprint_follows_what_imported_code_reads_and_no_more(load, monkeypatch, body, change):
    head = "import os, settings\nfrom os import environ\nSCALE = 1\ndef helper(): pass\n"
    data = load("data", f"{head}class Data:\n    def __getitem__(self, index):\n        {body}")
    settings, before = data.settings, fingerprint(data.Data())
    settings.RATE = settings.args.rate = settings.table["rate"] = settings.Options.rate = data.RATE = 2
    monkeypatch.setenv("TEST_RATE", "2")
    assert fingerprint(data.Data()) == before
    exec(change, {"data": data, "settings": settings, "setenv": monkeypatch.setenv})
    assert fingerprint(data.Data()) != before


def test_a_module_that_is_passed_on_counts_whole(load):
    data = load("data", "import settings\ndef get(name): return getattr(settings, name)")
    before = fingerprint(data.get)
    data.settings.SCALE = 2
    assert fingerprint(data.get) != before


USUAL_CODE = """
import abc, collections, contextlib, dataclasses, enum, functools, logging, re, threading, typing, torch
log, lock, WORD = logging.getLogger(__name__), threading.Lock(), re.compile("a+")
Pair = collections.namedtuple("Pair", "left right")
class Row(typing.NamedTuple):
    index: int
class Split(enum.Enum):
    TRAIN, TEST = 1, 2
    def is_held_out(self): return self in HELD_OUT
HELD_OUT = {Split.TEST, "a", ("b", None)}
@dataclasses.dataclass(frozen=True, slots=True)
class Size:
    sides: list = dataclasses.field(default_factory=list)
@functools.singledispatch
def convert(value): return value
@convert.register
def _(value: int): return -value
@contextlib.contextmanager
def opened(): yield
class Base(torch.utils.data.Dataset[int], abc.ABC):
    @abc.abstractmethod
    def read(self): ...
class Data(Base):
    def __init__(self): super().__init__()
    @functools.cached_property
    def size(self): return Size()
    @functools.cache
    def read(self): return Pair(Row(1), Split.TRAIN)
    @torch.no_grad()
    def __getitem__(self, index):
        with lock, opened(): log.info(WORD.match(convert(index)))
"""


def test_usual_code_has_one_fingerprint_in_every_process(load, tmp_path):
    data = load("data", USUAL_CODE)
    data.convert(1)
    code = "import data, fullwarp.link._fingerprint as f; print(f.fingerprint(data.Data()))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=ENVIRONMENT, text=True)
    assert output.strip() == fingerprint(data.Data())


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
def test_trials_form_groups_by_the_batches_that_they_decode(name, workers, caplog):
    scales = [1, 2, 1, 2, 3]

    def trial(scale):
        plain = DataLoader(Hidden(scale), 2, shuffle=True, num_workers=workers)
        loader = link.SharedLoader(plain, name, trainers=len(scales), patience=1)
        return loader, [sorted(flat(loader)[::2]) for _ in range(3)]

    with ThreadPoolExecutor(len(scales)) as threads:
        loaders, epochs = zip(*threads.map(trial, scales), strict=True)
    assert [*epochs] == [[[*range(scale, 41 * scale, scale)]] * 3 for scale in scales]
    groups = [loader._trainer._ring.address[1] for loader in loaders]
    assert [*map(groups.index, groups)] == [0, 1, 0, 1, 4]
    assert "decodes the same samples to another batch" in caplog.text
    for loader in loaders:
        loader.close()


def test_a_late_trial_with_other_batches_does_not_wait_for_the_next_epoch(name):
    early, late = (link.SharedLoader(DataLoader(Hidden(n)), name, max_size=1, patience=600) for n in (1, 2))
    with early, late:
        batches = iter(early)
        assert len([*itertools.islice(batches, 20)]) == 20
        assert flat(late)[::2] == [*range(2, 82, 2)]
        assert flat(batches)[::2] == [*range(21, 41)]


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
        self.shared = multiprocessing.Value("i", 0)

    def __len__(self):
        return 9

    def __getitem__(self, i):
        added = self.array[i] + self.tensor[i] + self.transforms[0].add + self.shared.value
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
