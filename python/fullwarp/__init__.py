"""Tells you what your GPUs really deliver, and gets you the rest. See docs/python.md."""

from fullwarp._attention import attention
from fullwarp._core import version as _version
from fullwarp._results import Comparison, Timing, Verdict
from fullwarp._timing import compare, time

__version__: str = _version
__all__ = ["Comparison", "Timing", "Verdict", "attention", "compare", "time"]


def __getattr__(name: str) -> object:
    # `fullwarp.torch` imports PyTorch, so it loads on first use.
    if name == "torch":
        import importlib

        return importlib.import_module("fullwarp.torch")
    raise AttributeError(f"module 'fullwarp' has no attribute {name!r}")
