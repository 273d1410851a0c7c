"""Rules about the tree and the binary that no compiler checks."""

import re
import subprocess

from conftest import COMMAND, ROOT

LAYERS = [
    ["core"],
    ["cpu", "gpu"],
    ["tensor"],
    ["measure"],
    ["report"],
    ["compare"],
    ["attention", "verify", "load", "link", "share"],
    ["survey", "cluster"],
    ["cli"],
]


def test_includes_point_only_down():
    height = {part: level for level, parts in enumerate(LAYERS) for part in parts}
    upward = []
    for path in (ROOT / "src").glob("*/**/*.[ch]*"):
        part = path.relative_to(ROOT / "src").parts[0]
        for included in re.findall(r'#include "(\w+)/', path.read_text()):
            if included not in (part, "fullwarp") and height[included] >= height[part]:
                upward.append((path.name, included))
    assert upward == []


def test_the_command_needs_only_glibc():
    dynamic = subprocess.check_output(["readelf", "--dynamic", COMMAND], text=True)
    needed = set(re.findall(r"\(NEEDED\).*\[(?:lib)?([a-z+_]+)", dynamic))
    assert {"c"} <= needed <= {"c", "m", "dl", "pthread", "rt", "ld"}
