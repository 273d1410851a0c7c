"""Usage: load_against_peers.py FULLWARP [top|pace|story|memory]...  Beside wrk, h2load and hey.

The client has one core and the server another. It needs nginx, wrk, h2load and hey on PATH, and `story`
needs scripts/install-peers.sh and Pillow. docs/performance.md says what each part measures.
"""

import contextlib
import json
import os
import re
import selectors
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[-2:]
NGINX = """user root root; daemon off; master_process off; pid nginx.pid; error_log stderr;
worker_rlimit_nofile 20000; events { worker_connections 10000; }
http { access_log off; keepalive_requests 1000000000; client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server { listen 127.0.0.1:%d backlog=4096; return 200 ok; } }"""


def client(*words: object) -> str:
    command = ["taskset", "-c", str(CLIENT_CORE), *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def records(fullwarp: str, *flags: object) -> list[dict[str, Any]]:
    """Up to the summary, without the requests, which are written all the same."""
    with tempfile.NamedTemporaryFile("r") as results:
        client(fullwarp, "load", *flags, "--jsonl", results.name)
        left_out = ('{"kind":"request"', '{"kind":"end"')
        return [json.loads(line) for line in results if not line.startswith(left_out)]


def number_in(text: str, pattern: str) -> float:
    return float(re.findall(pattern, text)[0])


@contextlib.contextmanager
def server(command: list[str], folder: Path) -> Iterator[int]:
    """Each `PORT` in the command, and nginx's configuration, get a free port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port: int = free.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX % port)
    words = ["taskset", "-c", str(SERVER_CORE), *(word.replace("PORT", str(port)) for word in command)]
    with subprocess.Popen(words, cwd=folder) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def nginx(folder: Path) -> contextlib.AbstractContextManager[int]:
    return server(["nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"], folder)


def top(fullwarp: str, folder: Path) -> None:
    with nginx(folder) as port:
        url = f"http://127.0.0.1:{port}/"
        tools = {
            "fullwarp": ([fullwarp, "load", url, "--concurrency=64", "--duration=3s"], r"sent, (\d+) ok\n"),
            "wrk": (["wrk", "-t1", "-c64", "-d3s", url], r"Requests/sec:\s+([\d.]+)"),
            "h2load": (["h2load", "--h1", "-c64", "-D3", url], r"([\d.]+) req/s"),
            "hey": (["hey", "-cpus=1", "-c=64", "-z=3s", url], r"Requests/sec:\s+([\d.]+)"),
        }
        rates: dict[str, list[float]] = {name: [] for name in tools}
        costs: dict[str, list[float]] = {name: [] for name in tools}
        for turn in range(5):
            for name in sorted(tools, reverse=turn % 2 == 1):
                command, pattern = tools[name]
                before = sum(os.times()[2:4])
                rates[name].append(number_in(client(*command), pattern))
                costs[name].append((sum(os.times()[2:4]) - before) / (3 * rates[name][-1]))
    for name, found in rates.items():
        rate, cost = statistics.median(found), statistics.median(costs[name])
        ratio = rate / statistics.median(rates["wrk"])
        print(f"{name:9} {rate:8.0f} a second, {ratio:.2f}× wrk; {cost * 1e6:.1f} µs of CPU a request")


def arrival_times(listener: socket.socket, stop: threading.Event, times: list[float]) -> None:
    """A server that notes when the kernel received each request, however late it reads them."""
    so_timestampns = 35
    listener.setsockopt(socket.SOL_SOCKET, so_timestampns, 1)
    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        while not stop.is_set():
            for key, _ in selector.select(0.1):
                peer = key.fileobj
                assert isinstance(peer, socket.socket)
                if peer is listener:
                    selector.register(listener.accept()[0], selectors.EVENT_READ)
                    continue
                with contextlib.suppress(ConnectionError):
                    data, notes, _, _ = peer.recvmsg(4096, 64)
                    if data:
                        stamps = (struct.unpack("qq", note[2]) for note in notes)
                        times += [seconds + nanoseconds / 1e9 for seconds, nanoseconds in stamps]
                        peer.send(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
                        continue
                selector.unregister(peer)
                peer.close()


def distance_from_grid(command: list[object], rate: int) -> str:
    times: list[float] = []
    stop = threading.Event()
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        thread = threading.Thread(target=arrival_times, args=(listener, stop, times))
        thread.start()
        client(*command, f"http://127.0.0.1:{listener.getsockname()[1]}/")
        stop.set()
        thread.join()
    offsets = [moment - i / rate for i, moment in enumerate(sorted(times))]
    middle = statistics.median(offsets)
    distances = sorted(abs(offset - middle) for offset in offsets)
    return f"{len(times) / 10:.0f}/s, {distances[len(distances) * 99 // 100] * 1e6:.0f} µs"


def pace(fullwarp: str, folder: Path) -> None:
    for rate in (50, 1000, 5000, 20000):
        with nginx(folder) as port:
            summary = records(fullwarp, f"http://127.0.0.1:{port}/", "--rate", rate)[-1]
        lag = summary["send_lag_ms"]
        print(f"{rate}/s: send lag", *(f"{part} {lag[part] * 1e3:.0f} µs" for part in ("p50", "p99", "max")))
        tools: dict[str, list[object]] = {
            "fullwarp": [fullwarp, "load", "--rate", rate],
            "h2load": ["h2load", "--h1", "-c10", "-D10", "--rps", rate / 10],
            "hey": ["hey", "-cpus=1", "-c=10", "-z=10s", "-q", rate / 10],
        }
        for name, command in tools.items():
            print(f"  {name:9} arrivals, and p99 from an even grid: {distance_from_grid(command, rate)}")


class SlowRest(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        left, buffer = int(self.headers["Content-Length"]), memoryview(bytearray(1 << 20))
        while left > 0 and (read := self.rfile.readinto(buffer[:left])):
            left -= read
        time.sleep(0.1)
        self.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 19\r\n\r\n{"predictions":[1]}')

    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")


def story(fullwarp: str, folder: Path) -> None:
    from PIL import Image

    Image.frombytes("RGB", (1280, 720), os.urandom(1280 * 720 * 3)).save(folder / "a.jpg")
    flags = ("--api=tfserving", "--model=yolo", "--input", folder / "a.jpg", "--input-size=640", "--rate=50")

    def show(url: str) -> None:
        *rest, summary = records(fullwarp, url, *flags)
        size, lag = summary["request_bytes"] / 1e6, summary["send_lag_ms"]["p99"] * 1e3
        print(f"{url[:4]}: {summary['ok']} ok in {summary['elapsed_s']:.3f} s, {size:.1f} MB each")
        print(f"  send lag p99 {lag:.0f} µs; sent", [r["sent"] for r in rest if r["kind"] == "second"])

    stubs = [f"{ROOT}/.toolchain/servers/bin/python", f"{ROOT}/tests/python/servers/tf_serving.py"]
    with server([*stubs, "PORT", "0.1"], folder) as port:
        show(f"grpc://127.0.0.1:{port}")
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowRest) as rest:
        threading.Thread(target=rest.serve_forever).start()
        try:
            show(f"http://127.0.0.1:{rest.server_port}")
        finally:
            rest.shutdown()


def memory(fullwarp: str, folder: Path) -> None:
    with nginx(folder) as port:
        for count in ("100k", "1M", "10M"):
            summary = records(fullwarp, f"http://127.0.0.1:{port}/", "--concurrency=64", "--requests", count)[
                -1
            ]
            print(f"{summary['ok']} requests, all recorded: a peak of {summary['client_peak_MiB']:.1f} MiB")


if __name__ == "__main__":
    os.sched_setaffinity(0, {SERVER_CORE})
    parts = {part.__name__: part for part in (top, pace, story, memory)}
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[2:] or parts:
            parts[chosen](str(Path(sys.argv[1]).resolve()), Path(scratch))
