"""`python -m fullwarp.torch` runs a program as Python would, with our attention enabled."""

import os
import subprocess
import sys

import pytest
from conftest import BUILD

PROGRAM = """
import sys, torch, neighbour
query = torch.ones(1, 2, 8, 8)
torch.nn.functional.scaled_dot_product_attention(query, query, query)
print(__name__, sys.argv[0].endswith("train.py"), sys.argv[1:])
sys.exit(7)
"""


@pytest.mark.parametrize(("folder", "program"), [(".", ["code/train.py"]), ("code", ["-m", "train"])])
def test_the_launcher_runs_a_program_as_python_would(tmp_path, folder, program):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(PROGRAM)
    (tmp_path / "code/neighbour.py").touch()
    arguments = ["--quiet", "-m", "--", "--help"]
    done = subprocess.run(
        [sys.executable, "-m", "fullwarp.torch", "--even-if-slower", *program, *arguments],
        cwd=tmp_path / folder,
        env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (7, f"__main__ True {arguments}\n"), done.stderr
    assert "Attention calls: 1 by fullwarp, 0 by PyTorch\n" in done.stderr
    assert "Overriding" not in done.stderr


LASTING_PROGRAM = """
import atexit, pickle, sys, threading, torch

class Checkpoint:
    pass

def train():
    threading.main_thread().join()
    query = torch.ones(1, 2, 8, 8)
    torch.nn.functional.scaled_dot_product_attention(query, query, query)

threading.Thread(target=train).start()
atexit.register(lambda: print(sys.argv[0], type(pickle.loads(pickle.dumps(Checkpoint()))).__name__))
"""


@pytest.mark.parametrize("program", ["code/__main__.py", "code"])
def test_a_launched_program_lasts_until_its_threads_and_exit_handlers_end(tmp_path, program):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/__main__.py").write_text(LASTING_PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", "fullwarp.torch", "--even-if-slower", program],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, f"{program} Checkpoint\n"), done.stderr
    assert "Attention calls: 1 by fullwarp, 0 by PyTorch\n" in done.stderr
