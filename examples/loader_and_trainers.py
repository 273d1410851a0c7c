"""Usage: loader_and_trainers.py [DEVICE]  One loader feeds two trainers, which each get every batch."""

import multiprocessing
import os
import sys

import torch
from fullwarp import link


def load(channel: str, device: str) -> None:
    truth = torch.randn(32, 1, device=device)
    with link.Publisher(channel, device=device, max_size="16MiB") as publisher:
        publisher.wait_for_readers(2, timeout=120)
        for _ in range(300):
            # It waits here if the trainers have fallen behind.
            inputs = torch.from_dlpack(publisher.borrow((256, 32), torch.float32)).normal_()
            publisher.publish({"inputs": inputs, "targets": inputs @ truth})


def train(channel: str, learning_rate: float) -> None:
    with link.Reader(channel, timeout=120) as reader:
        model = torch.nn.Linear(32, 1, device=reader.device)
        optimizer = torch.optim.SGD(model.parameters(), learning_rate)
        for batch in reader:
            outputs = model(torch.from_dlpack(batch["inputs"]))
            loss = torch.nn.functional.mse_loss(outputs, torch.from_dlpack(batch["targets"]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    print(f"learning rate {learning_rate}: last loss {loss.item():.2g}\n", end="")


if __name__ == "__main__":
    name = f"example-{os.getpid()}"
    spawn = multiprocessing.get_context("spawn")
    trainers = [spawn.Process(target=train, args=(name, rate)) for rate in (0.02, 0.1)]
    for trainer in trainers:
        trainer.start()
    load(name, sys.argv[1] if len(sys.argv) > 1 else "cuda" if torch.cuda.is_available() else "cpu")
    for trainer in trainers:
        trainer.join()
    sys.exit(any(trainer.exitcode for trainer in trainers))
