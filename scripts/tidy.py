"""Usage: tidy.py BUILD_FOLDER...  Runs clang-tidy on each of our C++ files that those builds compile.

clang-tidy spends twenty seconds on the system's headers for any file, so the files of each folder in src/ are
checked as one unit. File-local names must therefore differ within a namespace. A unit is skipped if it
passed before, with the same files, flags, checks and clang-tidy.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIDY = "clang-tidy-19"
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "fullwarp-tidy"
PREPROCESSOR_FLAG = re.compile(r"(?<= )(?:-[DI]|-std=|-isystem )\S+")


@dataclass
class Unit:
    sources: list[Path] = field(default_factory=list)
    flags: dict[str, None] = field(default_factory=dict)
    inputs: set[Path] = field(default_factory=set)


def inputs_by_source(build: Path) -> dict[Path, list[Path]]:
    """Ninja lists each object's source first, and then all that it includes."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    blocks = (block.splitlines()[1:] for block in listing.split("\n\n"))
    lists = ([Path(os.path.normpath(build / line.strip())) for line in lines] for lines in blocks)
    return {files[0]: files for files in lists if files}


def is_ours(source: Path, build: Path) -> bool:
    return source.is_relative_to(ROOT) and not {build.name, ".toolchain"} & {*source.relative_to(ROOT).parts}


def group_of(source: Path) -> str:
    text = source.read_text()
    # Highway's files include themselves, once for each instruction set. Programs and libraries that stand
    # alone define the same names as others.
    if "foreach_target.h" in text or re.search(r'^(int main|extern "C")', text, re.MULTILINE):
        return str(source)
    parts = source.relative_to(ROOT).parts
    # In one unit with the other tests, these two would keep a core busy long after the rest had ended.
    if parts[:2] in (("tests", "attention"), ("tests", "gpu_simulator")):
        return "/".join(parts[:2])
    return parts[1] if parts[0] == "src" else parts[0]


def gather_units(builds: list[Path]) -> list[Unit]:
    units: dict[tuple[Path, str], Unit] = {}
    seen: set[Path] = set()
    for build in builds:
        inputs = inputs_by_source(build)
        for entry in json.loads((build / "compile_commands.json").read_text()):
            command = entry["command"]
            # A target that is built only on request has no inputs on record.
            files = inputs.get(Path(entry["file"]), [])
            for source in files:
                if source.suffix != ".cpp" or source in seen or not is_ours(source, build):
                    continue
                seen.add(source)
                unit = units.setdefault((build, group_of(source)), Unit())
                unit.sources.append(source)
                unit.flags.update(dict.fromkeys(PREPROCESSOR_FLAG.findall(command.replace('\\"', '"'))))
                unit.inputs.update(path for path in files if not path.name.startswith("cmake_pch"))
    return sorted(units.values(), key=lambda unit: -len(unit.sources))


def check(unit: Unit) -> bool:
    # The compiler's own warnings are GCC's job, in the build.
    flags = [*" ".join(unit.flags).split(), "-w"]
    key = hashlib.sha256(
        subprocess.check_output([TIDY, "--version"]) + " ".join(flags).replace(str(ROOT), "").encode()
    )
    for digest in sorted(
        hashlib.sha256(path.read_bytes()).digest() for path in {ROOT / ".clang-tidy", *unit.inputs}
    ):
        key.update(digest)
    stamp = PASSED / key.hexdigest()
    if stamp.exists():
        return True

    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        joined.writelines(f'#include "{source}"\n' for source in unit.sources)
        joined.flush()
        command = [TIDY, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", joined.name, "--", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main(builds: list[Path]) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    units = gather_units(builds)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, units))
    files = sum(len(unit.sources) for unit in units)
    print(f"clang-tidy: {sum(results)} of {len(units)} units are clean ({files} files)")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main([Path(folder).resolve() for folder in sys.argv[1:]]))
