"""Four trainings whose JPEG decoding is the limit, with a DataLoader each and with a `SharedLoader`.

Each has a quarter of the cores as workers. The time is from the first epoch's start to the last's end.
"""

import argparse
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from multiprocessing.synchronize import Barrier
from pathlib import Path

import numpy as np
import torch
from fullwarp import link
from PIL import Image
from torch import nn

TRAININGS, FILES, SIDE = 4, 256, 224
processes = multiprocessing.get_context("fork")


def write_images(folder: Path) -> None:
    """They have the size of ImageNet's usual image, in pixels and in bytes."""
    generator = np.random.default_rng(0)
    for index in range(FILES):
        coarse = generator.integers(0, 256, (125, 166, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize((500, 375)).save(folder / f"{index}.jpg", quality=85)


class Images(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, folder: Path, count: int) -> None:
        self.folder, self.count = folder, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        left, top = random.randrange(150), random.randrange(75)
        with Image.open(self.folder / f"{index % FILES}.jpg") as file:
            image = file.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + 350, top + 300))
        return (
            torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous() / 255 - 0.45
        ) / 0.22, index % 10


def train(is_shared: bool, images: Images, options: argparse.Namespace, seed: int, barrier: Barrier) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    has_gpu = torch.cuda.is_available()
    device = "cuda" if has_gpu else "cpu"
    layers = [nn.Conv2d(3, 64, 16, 16), nn.ReLU()] if has_gpu else []
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LazyLinear(10)).to(device)
    model(torch.zeros(64, 3, SIDE, SIDE, device=device)).sum().backward()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    workers = max(1, len(os.sched_getaffinity(0)) // TRAININGS)
    plain = torch.utils.data.DataLoader(images, 64, shuffle=True, num_workers=workers, pin_memory=has_gpu)
    barrier.wait()
    loader = link.SharedLoader(plain, "bench-images") if is_shared else plain
    seen = 0
    for _ in range(options.epochs):
        for batch, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                model(batch.to(device, non_blocking=True)), labels.to(device)
            ).backward()
            optimizer.step()
            seen += len(labels)
    assert seen == options.epochs * len(images)
    barrier.wait()


def sweep(is_shared: bool, images: Images, options: argparse.Namespace) -> float:
    barrier = processes.Barrier(TRAININGS + 1, timeout=300)
    trainings = [
        processes.Process(target=train, args=(is_shared, images, options, seed, barrier))
        for seed in range(TRAININGS)
    ]
    for training in trainings:
        training.start()
    barrier.wait()
    start = time.perf_counter()
    barrier.wait()
    took = time.perf_counter() - start
    for training in trainings:
        training.join()
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1024 * len(os.sched_getaffinity(0)))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder))
        images = Images(Path(folder), options.images)
        turns = [(sweep(False, images, options), sweep(True, images, options)) for _ in range(options.turns)]
        size = statistics.mean(file.stat().st_size for file in Path(folder).iterdir())
    plain, shared = map(statistics.median, zip(*turns, strict=True))
    print(
        f"{options.images} JPEGs of {size / 1e3:.0f} kB: {shared:.2f} s shared, against {plain:.2f} s: "
        f"{plain / shared:.2f}×"
    )


if __name__ == "__main__":
    main()
