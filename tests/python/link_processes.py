"""Other processes for the tests of channels."""

import contextlib
import os
import subprocess
import sys

from conftest import BUILD

ENVIRONMENT = os.environ | {"PYTHONPATH": str(BUILD / "python")}


@contextlib.contextmanager
def started(*command, env=None, **options):
    with subprocess.Popen(
        [*map(str, command)],
        env=ENVIRONMENT | (env or {}),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        **options,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def python(program, name, **options):
    # Under a background shell SIGINT starts out ignored, and Python then sets no handler.
    start = "import signal, sys\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    start += "from fullwarp import link\nname = sys.argv[1]\n"
    return started(sys.executable, "-uc", start + program, name, **options)
