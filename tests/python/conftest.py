import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FULLWARP_BUILD", ROOT / "build")).resolve()
COMMAND = BUILD / "fullwarp"

sys.path.insert(0, str(BUILD / "python"))
# JAX would otherwise take most of the GPU from the other frameworks.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@dataclass
class Finished:
    status: int
    out: str
    err: str

    def records(self, kind=None):
        records = [json.loads(line) for line in self.out.splitlines()]
        return [record for record in records if kind in (None, record["kind"])]


@pytest.fixture
def run(tmp_path):
    """Runs the command in an empty folder, and checks its exit status."""

    def run(*arguments, status=0, env=None, **options):
        environment = os.environ | {"FULLWARP_PYTHON": sys.executable} | (env or {})
        done = subprocess.run(
            [COMMAND, *map(str, arguments)],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            timeout=600,
            **options,
        )
        finished = Finished(done.returncode, done.stdout.decode(), done.stderr.decode())
        assert finished.status == status, finished.err
        return finished

    return run


@pytest.fixture
def measure(run):
    """Runs `fullwarp attention` with the shortest protocol, and records on standard output."""

    def measure(*arguments, device="cpu", **options):
        quick = ("--warmup", 0, "--repeats", 2, "--intervals", 1)
        return run("attention", "--device", device, *quick, "--jsonl", "-", *arguments, **options)

    return measure


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
