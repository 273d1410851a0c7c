"""`python -m fullwarp` runs the command that came with this package, which then uses this Python."""

import os
import sys
from importlib.metadata import distributions
from pathlib import Path


def _find_command() -> str:
    site = Path(__file__).parents[1]
    installed = [
        Path(file.locate())
        for distribution in distributions(name="fullwarp", path=[str(site)])
        for file in distribution.files or ()
        if file.name == "fullwarp"
    ]
    # `pip install --target` puts it in bin/, and a build tree has it beside python/.
    for path in (site / "bin/fullwarp", *(installed or [site.parent / "fullwarp"])):
        if path.is_file():
            return str(path)
    print(f"fullwarp: the package in {site} lacks its command. Install it again", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    os.environ["FULLWARP_PYTHON"] = os.environ.get("FULLWARP_PYTHON") or sys.executable
    command = _find_command()
    os.execv(command, [command, *sys.argv[1:]])
