"""Rules about the tree and the binary that no compiler checks."""

import re
import subprocess

from conftest import COMMAND


def test_the_command_needs_only_glibc():
    dynamic = subprocess.check_output(["readelf", "--dynamic", COMMAND], text=True)
    needed = set(re.findall(r"\(NEEDED\).*\[(?:lib)?([a-z+_]+)", dynamic))
    assert {"c"} <= needed <= {"c", "m", "dl", "pthread", "rt", "ld"}
