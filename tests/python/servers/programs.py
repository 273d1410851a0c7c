"""Finds, starts and stops real servers."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

TOOLCHAIN = Path(__file__).resolve().parents[3] / ".toolchain"


def find_peer(name, path=None):
    found = shutil.which(
        name, path=path or f"{TOOLCHAIN}/peers/bin:{TOOLCHAIN}/peers/sbin:{os.environ['PATH']}:/usr/sbin"
    )
    if found is None and "FULLWARP_REQUIRE_PEERS" in os.environ:
        pytest.fail(f"{name} is not installed")
    return found or pytest.skip(f"needs {name}: run scripts/install-peers.sh")


def python_server(script):
    return [find_peer("python", f"{TOOLCHAIN}/servers/bin"), Path(__file__).with_name(script)]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(command, ports, folder):
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen([*map(str, command)], cwd=folder, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not all(map(listens, ports)):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield server
    finally:
        server.kill()
        server.wait()
