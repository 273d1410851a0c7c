"""The process in which the command has our attention back ends and the peers timed in turns."""

import os
import signal
import sys
from typing import Any

from fullwarp import _core


def _load_peers(device: str, threads: int) -> tuple[str, list[Any], list[str]]:
    try:
        from fullwarp import _peers
    except Exception as error:
        raise NotImplementedError(
            f"PyTorch cannot be imported ({error}). Run `{sys.executable} -m pip install torch`"
        ) from error
    return _peers.load(device, threads)


def main() -> None:
    # The command has every record so far, and says itself that it was interrupted.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Standard input is the socket to the command. No library may read it, or pass it on to a child.
    socket = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _core.run_sweep_worker(socket, _load_peers)
