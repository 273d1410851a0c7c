"""A fingerprint sees all that can change a loader's data, and little else."""

import argparse
import collections
import functools
import importlib.util
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from fullwarp.link._fingerprint import fingerprint
from link_processes import ENVIRONMENT
from omegaconf import OmegaConf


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
        ({1: 0}.keys(), {2: 0}.keys()),
        (mapped("a")[:2], mapped("a")[2:]),
        tuple(torch.nested.nested_tensor([torch.ones(n)], layout=torch.jagged) for n in (1, 2)),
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


SETTINGS = """
import argparse, collections, functools, threading
SCALE, RATE = 1, 1
Pair = collections.namedtuple("Pair", "scale rate")
pair, local, NAME = Pair(1, 1), threading.local(), "TEST_SCALE"
class Slots:
    __slots__ = ("scale", "rate")
slots = Slots()
slots.scale = 1
@functools.cache
def cached():
    return argparse.Namespace(scale=1)
cached()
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
        ("return os.getenv(settings.NAME)", "setenv('TEST_SCALE', '2')"),
        ("return settings.table.get('scale', 1)", "settings.table['scale'] = None"),
        ("return getattr(args, 'scale', 1)", "settings.args.scale = 2"),
        ("return settings.pair.scale", "settings.pair = settings.Pair(2, 1)"),
        ("return settings.slots.scale", "settings.slots.scale = 2"),
        ("return settings.cached().scale", "settings.cached().scale = 2"),
        ("return vars(settings.local)", "settings.local.scale = 2"),
        ("return sys.argv[1]", "data.sys.argv[1] = '2'"),
        ("return helper.scale", "data.helper.scale = 2"),
        ("return helper()", "data.helper = lambda: 2"),
    ],
)
def test_a_fingerprint_follows_what_imported_code_reads_and_no_more(load, monkeypatch, body, change):
    head = "import os, sys, settings\nfrom settings import args\nfrom os import environ\n"
    head += "SCALE = 1\ndef helper(): pass\n"
    data = load("data", f"{head}class Data:\n    def __getitem__(self, index):\n        {body}")
    monkeypatch.setattr(sys, "argv", ["train.py", "1", "1"])
    settings, before = data.settings, fingerprint(data.Data())
    settings.RATE = settings.args.rate = settings.table["rate"] = settings.Options.rate = data.RATE = 2
    settings.slots.rate, settings.pair, sys.argv[2] = 2, settings.Pair(1, 2), "2"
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


def test_omegaconf_settings_count_without_those_around_them():
    def digests(**settings):
        whole = OmegaConf.create({"data": {"size": "${size}"}} | settings)
        return fingerprint(whole.data), fingerprint(lambda: whole.data.size)

    assert digests(size=1, rate=1) == digests(size=1, rate=2)
    assert not {*digests(size=1, rate=1)} & {*digests(size=2, rate=1)}
