"""Usage: against_hyperfine.py FULLWARP [SECONDS]  What a run costs in `fullwarp compare` and in hyperfine.

Each tool runs two commands that do nothing, or that sleep for SECONDS. The cost of a run is the slope of the
tool's whole time over the count of runs, less the sleep, so neither is charged for its start-up.
"""

import statistics
import subprocess
import sys
import time


def seconds_for(command: list[str], runs: int) -> float:
    start = time.perf_counter()
    subprocess.run([*command, "--runs", str(runs)], check=True, capture_output=True)
    return time.perf_counter() - start


def main(fullwarp: str, sleep: float) -> None:
    work = [f"sleep {sleep}" if sleep else "true"] * 2
    few, many = (2, 12) if sleep else (100, 1100)
    tools = {
        "fullwarp": [fullwarp, "compare", *work, "--warmup", "0", "--jsonl", "/dev/null"],
        "hyperfine": ["hyperfine", *work, "--style", "none", "--export-json", "/dev/null"],
    }
    costs: dict[str, list[float]] = {name: [] for name in tools}
    for turn in range(9):
        for name in sorted(tools, reverse=turn % 2 == 1):
            extra = seconds_for(tools[name], many) - seconds_for(tools[name], few)
            costs[name].append(extra / (2 * (many - few)) - sleep)
    ours, theirs = (statistics.median(costs[name]) for name in tools)
    print(f"fullwarp {ours * 1e6:.0f} µs a run, hyperfine {theirs * 1e6:.0f} µs: {ours / theirs:.2f}×")


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]) if len(sys.argv) > 2 else 0)
