"""Run by `fullwarp verify` in the user's Python. It avoids importing PyTorch, which can take many seconds."""

import importlib.metadata
import importlib.util
import json
import mmap
import re
import runpy
import sys
from pathlib import Path


def report(name: str, version: object, **more: object) -> None:
    print(json.dumps({"kind": "software", "name": name, "version": version, **more}), flush=True)


def version_of(*distributions: str) -> object:
    for name in distributions:
        for found in importlib.metadata.distributions(name=name):
            return found.version
    return None


def architectures_in(library: Path) -> list[str]:
    """The text that `torch.cuda.get_arch_list` returns is a constant in this library."""
    if not library.exists():
        return []
    one = rb"(?:sm|compute)_\d+[af]?"
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        lists = set(re.findall(rb"\0(sm_\d+[af]?(?: " + one + rb")+)\0", data))
    return lists.pop().decode().split() if len(lists) == 1 else []


def report_torch() -> None:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        report("torch", None)
        return
    folder = Path(spec.origin).parent
    built = runpy.run_path(str(folder / "version.py")) if (folder / "version.py").exists() else {}
    version, cuda = built.get("__version__"), built.get("cuda")
    architectures = architectures_in(folder / "lib/libtorch_python.so") if cuda else []
    if version is None or (cuda and not architectures):
        torch = importlib.import_module("torch")
        version, cuda = str(torch.__version__), torch.version.cuda
        # get_arch_list itself is empty where CUDA does not start, which is when we need it most.
        flags = getattr(getattr(torch, "_C", None), "_cuda_getArchFlags", str)()
        architectures = flags.split() if flags else torch.cuda.get_arch_list()
    report("torch", version, cuda=cuda or "none", architectures=architectures, path=str(folder))


def main() -> None:
    # With -c the working directory comes first, and a folder named torch there is no package.
    sys.path[:] = [folder for folder in sys.path if folder]
    report("triton", version_of("triton", "pytorch-triton"))
    report("cudnn", version_of("nvidia-cudnn-cu13", "nvidia-cudnn-cu12", "nvidia-cudnn-cu11"))
    for folder in sys.path:
        for libraries in sorted(Path(folder).glob("nvidia/*/lib")):
            print(libraries)
    report_torch()


if __name__ == "__main__":
    main()
