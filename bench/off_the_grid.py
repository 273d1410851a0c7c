"""Usage: off_the_grid.py FULLWARP DTYPE [D...]  Whether flash keeps its lead on shapes that the grid lacks.

Each changes one thing in a shape like the grid's: its length, its KV heads or its layout. A cell is the
speed-up over the faster of PyTorch's cuDNN and flash, and then that over the plain shape's own.
"""

import itertools
import json
import subprocess
import sys

CHANGED_LENGTHS = {1000: 1024, 4097: 4096}


def speed_ups(command: list[str], lengths: list[int]) -> dict[int, float]:
    output = subprocess.check_output(
        [*command, "--seq", ",".join(map(str, lengths))], stderr=subprocess.DEVNULL
    )
    times = [r for r in map(json.loads, output.splitlines()) if r["kind"] == "measurement" and r["median_ms"]]

    def best(length: int, ours: bool) -> float:
        return float(
            min(r["median_ms"] for r in times if r["N"] == length and (r["backend"] == "flash") == ours)
        )

    return {length: best(length, ours=False) / best(length, ours=True) for length in lengths}


def main(fullwarp: str, dtype: str, dims: list[int]) -> None:
    plain = list(CHANGED_LENGTHS.values())
    print("D, mask | plain | lengths off the tile | a quarter of the KV heads | B,N,H,D")
    for dim, mask in itertools.product(dims, ("none", "top-left")):
        heads = 2048 // dim
        flags = f"--batch 8 --heads {heads} --dim {dim} --causal {mask} --dtype {dtype}"
        flags += " --max-time 100ms --jsonl -"
        command = [fullwarp, "attention", "--backends", "flash,torch-cudnn,torch-flash", *flags.split()]
        base = speed_ups(command, [*plain, *CHANGED_LENGTHS])
        changed = [
            {like: base[length] for length, like in CHANGED_LENGTHS.items()},
            speed_ups([*command, "--kv-heads", str(heads // 4)], plain),
            speed_ups([*command, "--layout", "bnhd"], plain),
        ]
        cells = [" / ".join(f"{row[n]:.2f} ({row[n] / base[n] - 1:+.0%})" for n in plain) for row in changed]
        print(f"{dim}, {mask}", " / ".join(f"{base[n]:.2f}" for n in plain), *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], [*map(int, sys.argv[3:])] or [64, 128, 256])
