import collections

import pytest
import torch
from fullwarp.link import _epochs
from torch.utils.data import DataLoader, TensorDataset


def numbers(count=40, **options):
    return DataLoader(TensorDataset(torch.arange(count)), **{"batch_size": 2} | options)


def flat(batches):
    return [value for (batch,) in batches for value in batch.flatten().tolist()]


class Forgetful(collections.defaultdict):
    def __setitem__(self, key, value):
        pass


@pytest.fixture
def as_processes(monkeypatch):
    """Each loader in this process then acts as another process's would."""
    monkeypatch.setattr(_epochs, "_epochs_read", Forgetful(int))
    for seeds in ("_seeds_drawn", "_seeds_read"):
        monkeypatch.setattr(_epochs, seeds, Forgetful(set))
