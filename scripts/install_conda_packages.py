"""Usage: install_conda_packages.py FOLDER SPEC...  Installs from conda-forge without conda."""

import asyncio
import os
import sys

import rattler


async def install(folder: str, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    # rattler's threads can still be running, and may crash an interpreter that shuts down under them.
    os._exit(0)
