"""The command, inside Python: this is where PyTorch's back ends can join ours."""

import os
import signal
import sys
import sysconfig
from pathlib import Path
from typing import Any, NoReturn

from fullwarp import _core


def _load_peers(device: str, threads: int) -> tuple[str, list[Any]]:
    try:
        from fullwarp import _peers
    except Exception as error:
        raise NotImplementedError(
            f"PyTorch cannot be imported ({error}). Run `{sys.executable} -m pip install torch`"
        ) from error
    return _peers.load(device, threads)


def _find_executable() -> str:
    """The plain command: the one that started us, a build tree's, or the wheel's. Empty if there is none."""
    folders = [Path(__file__).parents[2], Path(sysconfig.get_path("scripts"))]
    places = [os.environ.get("FULLWARP_EXECUTABLE", ""), *(str(folder / "fullwarp") for folder in folders)]
    return next((place for place in places if os.path.isfile(place)), "")


def main() -> NoReturn:
    # Ctrl-C ends the process, until there are results for the command to keep.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    executable = _find_executable()
    os.execv(executable, [executable, *sys.argv[1:]])


if __name__ == "__main__":
    main()
