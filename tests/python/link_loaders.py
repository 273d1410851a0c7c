import torch
from torch.utils.data import DataLoader, TensorDataset


def numbers(count=40, **options):
    return DataLoader(TensorDataset(torch.arange(count)), **{"batch_size": 2} | options)


def flat(batches):
    return [value for (batch,) in batches for value in batch.flatten().tolist()]
