import gc
import json
import os
import signal
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from servers.programs import find_peer
from servers.scripted import Scripted, taking
from servers.slurm import Slurm

ROOT = Path(__file__).resolve().parents[2]
GOLDEN = ROOT / "tests/golden"
BUILD = Path(os.environ.get("FULLWARP_BUILD", ROOT / "build")).resolve()
COMMAND = BUILD / "fullwarp"

sys.path.insert(0, str(BUILD / "python"))
# JAX would otherwise take most of the GPU from the other frameworks.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Without cached bytecode, each child that imports PyTorch compiles it anew, which takes ten seconds.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# A child inherits an ignored signal, as under `nohup make test &`, but not a handler that does nothing.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@dataclass
class Finished:
    status: int
    out: str
    err: str

    def records(self, kind=None):
        records = [json.loads(line) for line in self.out.splitlines()]
        return [record for record in records if kind in (None, record["kind"])]

    @property
    def summary(self):
        (summary,) = self.records("summary")
        return summary


def private_state(folder):
    """Keeps a test away from the user's profiles, journals and MPS daemon."""
    names = {"XDG_CACHE_HOME": ".cache", "XDG_STATE_HOME": ".state", "CUDA_MPS_PIPE_DIRECTORY": ".no-mps"}
    return {variable: str(folder / name) for variable, name in names.items()}


@pytest.fixture
def run(tmp_path):
    """Runs the command in an empty folder, and checks its exit status."""

    def run(*arguments, status=0, env=None, **options):
        environment = os.environ | {"FULLWARP_PYTHON": sys.executable} | private_state(tmp_path) | (env or {})
        done = subprocess.run(
            [COMMAND, *map(str, arguments)],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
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


@pytest.fixture
def load(run):
    """Runs `fullwarp load`, with records on standard output."""
    return lambda *arguments, **options: run("load", *arguments, "--jsonl", "-", **options)


@pytest.fixture
def batch(tmp_path):
    """Writes jobs, each a dict of its keys, as TOML."""

    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{key} = {value(inner)}" for key, inner in item.items()) + "}"
        return json.dumps(item)

    def batch(*jobs, name="jobs.toml", **settings):
        tables = [settings, *jobs]
        texts = ["".join(f"{key} = {value(item)}\n" for key, item in table.items()) for table in tables]
        (tmp_path / name).write_text("[[job]]\n".join(texts))
        return name

    return batch


@pytest.fixture
def run_list(run, tmp_path):
    """Runs a list of jobs without a GPU, with records on standard output."""

    def run_list(text, *flags, **options):
        (tmp_path / "jobs.txt").write_text(text)
        return run("run", "jobs.txt", "--devices", "cpu", "--jsonl", "-", *flags, **options)

    return run_list


@pytest.fixture
def queue(run, tmp_path):
    """Runs `fullwarp queue`, and leaves none of its processes behind."""
    from standing_queue import Queue

    made = Queue(run, tmp_path)
    yield made
    made.cut_power()


@pytest.fixture
def serve():
    """Starts servers that answer as told. See servers/scripted.py."""
    started = []

    def serve(answer=None, pages=None):
        started.append(Scripted(answer or taking(0), pages))
        return started[-1]

    yield serve
    for server in started:
        server.stop()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def fake_gpus(tmp_path):
    """The environment in which NVML shows made-up, healthy V100s. See tests/support/fake_nvml.cpp."""

    def fake_gpus(count, changes=None):
        state = {"Driver": "580.95.05", "Count": count}
        for i in range(count):
            card = {
                "GetName": "Tesla V100-SXM2-16GB",
                "GetUUID": f"GPU-0000000{i}-made-up",
                "GetPciInfo": f"00000000:0{i + 1}:00.0",
                "GetCudaComputeCapability": "7 0",
                "GetMemoryInfo": f"{16 << 30} {16 << 30} 0",
                "GetClockInfo.1": 1530,
                "GetMaxClockInfo.1": 1530,
                "GetCurrentClocksEventReasons": 0,
                "GetTotalEnergyConsumption": 0,
                "GetEnforcedPowerLimit": 300_000,
                "GetPowerManagementDefaultLimit": 300_000,
                "GetCurrPcieLinkGeneration": 1,
                "GetMaxPcieLinkGeneration": 3,
                "GetCurrPcieLinkWidth": 16,
                "GetMaxPcieLinkWidth": 16,
                "GetEccMode": "1 1",
                "Processes": 0,
            }
            state |= {f"{i}.{key}": value for key, value in card.items()}
        path = tmp_path / "nvml.txt"
        path.write_text("".join(f"{key} {value}\n" for key, value in (state | (changes or {})).items()))
        return {"FAKE_NVML": str(path), "LD_LIBRARY_PATH": str(BUILD / "tests/fake_nvml")}

    return fake_gpus


@pytest.fixture(scope="session")
def slurm_daemons():
    with Slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(slurm_daemons, monkeypatch):
    """Every command of the test reaches this Slurm, and no other."""
    monkeypatch.setenv("SLURM_CONF", slurm_daemons.env["SLURM_CONF"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield slurm_daemons
    slurm_daemons.mend()


@pytest.fixture(scope="session")
def llama_bench():
    return find_peer("llama-bench")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    pytest.importorskip("gguf")
    from gguf_model import write_model

    return write_model(tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.fixture
def name():
    """For a channel, weights or a loader that no other test uses."""
    return f"test-{uuid.uuid4().hex}"


def pytest_collection_finish():
    # Test servers run in this process. A collection that visits all of PyTorch would pause them for 0.3 s.
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
