"""Answers requests with a small residual network, and prints their latency. It knows nothing of fullwarp."""

import argparse
import itertools
import statistics
import time
from pathlib import Path

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.shortcut = nn.Identity() if stride == 1 else nn.Conv2d(inputs, outputs, 1, stride, bias=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(images) + self.shortcut(images))


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [Block(a, b, b // a) for a, b in itertools.pairwise(widths)]
    stem = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--every", type=float, default=5, help="milliseconds from one request to the next")
    parser.add_argument("--after", type=Path, help="take no request until this file is there")
    parser.add_argument("--verbose", action="store_true", help="list each request's start and latency")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = resnet18().cuda().eval()
    image = torch.randn(1, 3, 224, 224).pin_memory()
    starts, latencies = [], []
    with torch.inference_mode():
        for _ in range(100):
            scores = model(image.cuda()).cpu()
        while options.after and not options.after.exists():
            time.sleep(0.01)
        began = time.time()
        while time.time() < began + options.seconds:
            starts.append(time.time())
            start = time.perf_counter()
            answer = model(image.cuda()).cpu()
            latencies.append(1000 * (time.perf_counter() - start))
            if not torch.equal(answer, scores):
                raise SystemExit("one request got two answers")
            time.sleep(max(0, options.every - latencies[-1]) / 1000)
    if options.verbose:
        for started, latency in zip(starts, latencies, strict=True):
            print(f"a request at {started} took {latency} ms")
    percentiles = statistics.quantiles(latencies, n=100)
    print(f"p50 {percentiles[49]:.2f} ms, p99 {percentiles[98]:.2f} ms")
    print(f"the scores sum to {scores.double().sum().item()!r}")


if __name__ == "__main__":
    main()
