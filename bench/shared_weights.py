"""Workers get a Llama of 8 GB on the GPU, from its safetensors file in the page cache and by `link.attach`.

Each is a new process, and is timed after its imports and its CUDA context.
"""

import argparse
import contextlib
import multiprocessing
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import torch
from fullwarp import link
from safetensors.torch import load_file
from transformers import LlamaConfig, LlamaForCausalLM

NAME = "bench-weights"
CONFIG = Path(__file__).parent / "models/llama-3-8b.json"
Way = Callable[[Path, str], Any]
WAYS: dict[str, Way] = {
    "load_file": lambda folder, device: load_file(folder / "model.safetensors", device=device),
    "attach(name)": lambda *_: link.attach(NAME),
    "from_pretrained": lambda folder, device: LlamaForCausalLM.from_pretrained(folder, device_map=device),
    "attach(name, config)": lambda folder, _: link.attach(NAME, LlamaConfig.from_pretrained(folder)),
}
processes = multiprocessing.get_context("fork")


def save_model(folder: Path, layers: int, device: str) -> None:
    config = LlamaConfig.from_json_file(CONFIG)
    config.num_hidden_layers = layers
    with torch.device(device):
        LlamaForCausalLM._from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def work(way: str, folder: Path, device: str, results: Any, barrier: Barrier) -> None:
    torch.ones(1, device=device).item()
    start = time.perf_counter()
    model = WAYS[way](folder, device)
    torch.ones(1, device=device).item()
    took = time.perf_counter() - start
    with torch.no_grad():
        answer = (
            model["lm_head.weight"]
            if isinstance(model, dict)
            else model(torch.arange(16, device=device)[None]).logits
        )
    results.put((took, answer[..., :64].double().sum().item()))
    barrier.wait()


def used_gib() -> float:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query).split())) / 1024


def run_workers(way: str, count: int, folder: Path, device: str) -> tuple[float, float, float]:
    """The first one's time and answer, and the GPU's memory while all of them live."""
    results, barrier = processes.Queue(), processes.Barrier(count + 1)
    workers = [
        processes.Process(target=work, args=(way, folder, device, results, barrier), daemon=True)
        for _ in range(count)
    ]
    for worker in workers:
        worker.start()
    (took, answer), *_ = [results.get(timeout=120) for _ in workers]
    memory = used_gib()
    barrier.wait()
    for worker in workers:
        worker.join()
    return took, answer, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fullwarp")
    parser.add_argument("--layers", type=int, default=14)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    device = "cuda:0"
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        saver = processes.Process(target=save_model, args=(folder, options.layers, device))
        saver.start()
        saver.join()
        size = (folder / "model.safetensors").stat().st_size
        copies = run_workers("from_pretrained", 4, folder, device)[2]
        sharer = stack.enter_context(subprocess.Popen([options.fullwarp, "link", "share", NAME, folder]))
        stack.callback(sharer.terminate)
        shared = run_workers("attach(name, config)", 4, folder, device)[2]
        print(
            f"four workers with a model of {size / 2**30:.2f} GiB: {shared:.2f} GiB, against {copies:.2f} GiB"
        )
        turns = [[run_workers(way, 1, folder, device) for way in WAYS] for _ in range(options.turns)]
    names, times = [*WAYS], [statistics.median(turn[way][0] for turn in turns) for way in range(len(WAYS))]
    for peer in (0, 2):
        print(
            f"{names[peer + 1]} takes {1e3 * times[peer + 1]:.1f} ms, "
            f"{names[peer]} {1e3 * times[peer]:.0f} ms: "
            f"{times[peer] / times[peer + 1]:.1f}×; "
            f"the same answer: {turns[0][peer][1] == turns[0][peer + 1][1]}"
        )


if __name__ == "__main__":
    main()
