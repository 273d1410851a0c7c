"""The command, inside Python: this is where PyTorch's back ends can join ours."""

import os
import signal
import sys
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


def main() -> NoReturn:
    # Ctrl-C ends the process, until there are results for the command to keep.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Not `-m fullwarp`: that would look in the working directory, and miss a package in a build tree.
    again = "import sys; sys.path[:1] = [sys.argv.pop(1)]; from fullwarp.__main__ import main; main()"
    program = [sys.executable, "-c", again, str(Path(__file__).parents[1])]
    sys.exit(_core.run_command([*map(os.fsencode, program)], [*map(os.fsencode, sys.argv[1:])], _load_peers))


if __name__ == "__main__":
    main()
