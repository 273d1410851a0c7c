"""Usage: input_growth.py FULLWARP [FORMAT...]  How CPU time and memory grow with ten times the input.

A load's file ends in a bad line, so that all of it is read and nothing is sent. It needs GNU time.
"""

import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

GOLDEN = Path(__file__).resolve().parents[1] / "tests/golden"
VERIFY = f"verify --from {GOLDEN}/verify-schema-1.jsonl"
DRY_RUN = "run --devices cpu --dry-run"


@dataclass
class Format:
    file: str
    words: str
    count: int
    content: Callable[[int], bytes]
    # What standard error has when the whole file was read, and then refused.
    refusal: str = ""


def lines(line: Callable[[int], str], head: str = "", tail: str = "") -> Callable[[int], bytes]:
    return lambda count: (head + "".join(line(i) + "\n" for i in range(count)) + tail).encode()


def joined_results(count: int) -> bytes:
    return b"".join(path.read_bytes() for path in sorted(GOLDEN.glob("*-schema-1.jsonl"))) * count


def one_run_of(kind: str, golden: str) -> Callable[[int], bytes]:
    records = [json.loads(line) for line in (GOLDEN / golden).read_text().splitlines()]
    like = next(record for record in records if record["kind"] == kind)
    varied = next(field for field in ("name", "id", "N", "second", "block") if field in like)
    return lines(
        lambda i: json.dumps(like | {varied: f"x{i}" if isinstance(like[varied], str) else i + 1}),
        json.dumps(records[0]) + "\n",
    )


def job_after_the_last(i: int) -> str:
    return f'[[job]]\nname = "j{i}"\ncommand = "true {i}"\n' + (f'dependencies = ["j{i - 1}"]' if i else "")


def rule(i: int) -> str:
    return (
        f'[[rule]]\nid = "r{i}"\nsoftware = "driver"\nwhen = {{ gpu = "V100" }}\nstatus = "warn"\n'
        f'message = "m{i}"\nremedy = "r"\nsource = "s"'
    )


def claim(i: int) -> str:
    return f'[[claim]]\nid = "c{i}"\nadvice = "a"\nfacts = {{ holds_when = {{ cuda = 12.9 }} }}'


def safetensors(count: int) -> bytes:
    names = ["q", "k", "v", *(f"t{i}" for i in range(count))]
    header = json.dumps(
        {
            name: {"dtype": "F32", "shape": [1, 1, 1, 8], "data_offsets": [32 * i, 32 * i + 32]}
            for i, name in enumerate(names)
        }
    ).encode()
    return struct.pack("<Q", len(header)) + header + bytes(32 * len(names))


def formats(url: str) -> dict[str, Format]:
    report = "report --html r.html --csv r.csv"
    gpu = "<gpu><product_name>Tesla V100</product_name></gpu></nvidia_smi_log>"
    return {
        "runs": Format("f.jsonl", report, 20, joined_results),
        "jobs' results": Format("f.jsonl", report, 100_000, one_run_of("job", "share-schema-1.jsonl")),
        "findings": Format("f.jsonl", report, 10_000, one_run_of("finding", "verify-schema-1.jsonl")),
        "plan": Format("f.jsonl", report, 10_000, one_run_of("planned_job", "share-schema-1.jsonl")),
        "samples": Format("f.jsonl", report, 10_000, one_run_of("sample", "compare-schema-1.jsonl")),
        "saved figures": Format(
            "f.jsonl", "compare --saved f.jsonl", 3_000, one_run_of("probe", "verify-schema-1.jsonl")
        ),
        "shapes": Format("f.jsonl", report, 3_000, one_run_of("measurement", "results-schema-1.jsonl")),
        "seconds": Format("f.jsonl", report, 10_000, one_run_of("second", "load-schema-1.jsonl")),
        "job list": Format("f.txt", DRY_RUN, 10_000, lines(lambda i: f"true {i}")),
        "job chain": Format("f.toml", DRY_RUN, 10_000, lines(job_after_the_last)),
        "rules": Format("f.toml", f"{VERIFY} --rules", 700, lines(rule)),
        "playbook": Format(
            "f.toml", f"{VERIFY} --playbook", 1_000, lines(claim, 'name = "p"\nsource = "s"\n')
        ),
        "nvidia-smi": Format(
            "f.xml",
            "verify --from",
            200_000,
            lines(lambda i: f"<clock>{i} MHz</clock>", "<nvidia_smi_log>", gpu),
        ),
        "rates": Format(
            "f.csv",
            f"load {url} --schedule",
            300_000,
            lines(lambda i: f"{i},5", "second,rate\n", "x,y"),
            "f.csv:",
        ),
        "trace": Format(
            "f.csv", f"load {url} --trace", 300_000, lines(lambda i: f"{i / 1000}", "time\n", "x"), "f.csv:"
        ),
        "prompts": Format(
            "f.jsonl",
            f"load {url} --api openai --model m --rate 1 --input",
            30_000,
            lines(lambda i: json.dumps({"prompt": f"Name {i} rivers."}), tail="{}"),
            "f.jsonl:",
        ),
        "safetensors": Format(
            "f.safetensors", "attention --device cpu --max-time 1ms --input", 30_000, safetensors
        ),
    }


def cost(fullwarp: Path, form: Format, count: int) -> tuple[float, float]:
    """CPU seconds, and the peak of memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / form.file).write_bytes(form.content(count))
        state = {"XDG_CACHE_HOME": folder, "XDG_STATE_HOME": folder}
        # A child of this process would count this process's memory as its own.
        timed = ["/usr/bin/time", "--format", "%U %S %M", str(fullwarp), *form.words.split(), form.file]
        done = subprocess.run(
            timed,
            cwd=folder,
            env=os.environ | state,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
    went_as_meant = f"{form.refusal}{count + 1}" in done.stderr or f"{form.refusal}{count + 2}" in done.stderr
    if not (went_as_meant if form.refusal else done.returncode in (0, 1)):
        sys.exit(done.stderr)
    user, system, peak_kib = map(float, done.stderr.splitlines()[-1].split())
    return user + system, peak_kib / 1024


def main(fullwarp: Path, chosen: list[str]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for name, form in formats(f"http://127.0.0.1:{listener.getsockname()[1]}").items():
            if chosen and name not in chosen:
                continue
            (small_s, small_mib), (large_s, large_mib) = (
                cost(fullwarp, form, form.count * n) for n in (1, 10)
            )
            print(
                f"{name:14} {form.count:7,} and ten times that: {small_s:5.2f} and {large_s:5.2f} s,",
                f"{small_mib:4.0f} and {large_mib:4.0f} MiB",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
