"""Trains a small CNN, a large MLP or a bf16 transformer on generated data. It knows nothing of fullwarp."""

import argparse
import hashlib
import math
import os
import time
from pathlib import Path

import torch
from torch import nn

CLASSES = 10


def small_cnn() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))

    return nn.Sequential(block(3, 32), block(32, 64), nn.Flatten(), nn.Linear(64 * 8 * 8, CLASSES))


def large_mlp(width: int = 4096) -> nn.Module:
    hidden = [nn.Sequential(nn.Linear(width, width), nn.ReLU()) for _ in range(3)]
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, width), *hidden, nn.Linear(width, CLASSES))


class Transformer(nn.Module):
    def __init__(self, width: int, tokens: int = 128) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Flatten(), nn.Unflatten(1, (tokens, -1)), nn.Linear(3 * 32 * 32 // tokens, width)
        )
        layers = [
            nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True) for _ in range(4)
        ]
        self.layers = nn.Sequential(*layers)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            scores: torch.Tensor = self.head(self.layers(self.embed(images)).mean(1))
        return scores.float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["cnn", "mlp", "transformer"])
    parser.add_argument("--width", type=int, default=2048, help="the transformer's")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--rate", type=float, default=0.01, help="the learning rate")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--verbose", action="store_true", help="list each step's start and duration")
    parser.add_argument("--until", type=Path, help="stop early, after step 50, once this file is there")
    parser.add_argument("--announce", type=Path, help="make this file after step 10")
    parser.add_argument("--rest", action="store_true", help="start no step in the clock's odd seconds")
    parser.add_argument("--deterministic", action="store_true", help="use only deterministic kernels")
    options = parser.parse_args()
    batch, steps = {"cnn": (64, 7700), "mlp": (4096, 100), "transformer": (64, 300)}[options.model]
    batch = options.batch or batch

    torch.manual_seed(0)
    if options.deterministic:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True)
    with torch.device("cuda"):
        model = (
            Transformer(options.width)
            if options.model == "transformer"
            else {"cnn": small_cnn, "mlp": large_mlp}[options.model]()
        )
        patterns = torch.randn(CLASSES, 3, 32, 32)
    optimizer = torch.optim.SGD(model.parameters(), lr=options.rate, momentum=0.9)
    losses = []
    for step in range(options.steps or steps):
        while options.rest and int(time.time()) % 2:
            time.sleep(1 - time.time() % 1)
        start = time.time()
        labels = torch.randint(CLASSES, (batch,), device="cuda")
        images = 0.1 * patterns[labels] + torch.randn(batch, 3, 32, 32, device="cuda")
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
        if options.verbose:
            print(f"a step at {start} took {1000 * (time.time() - start)} ms")
        if options.announce and step == 10:
            options.announce.touch()
        if options.until and step >= 50 and options.until.exists():
            break
    weights = hashlib.sha256(next(model.parameters()).detach().cpu().numpy().tobytes()).hexdigest()[:16]
    print(
        f"{options.model} at rate {options.rate}: loss {losses[0]:.4f} to {losses[-1]!r}, weights {weights}"
    )
    if not math.isfinite(losses[-1]):
        raise SystemExit("the training diverged")


if __name__ == "__main__":
    main()
