"""An HTTP server that does what a test tells it to, down to the bytes."""

import asyncio
import contextlib
import json
import socket
import struct
import threading
import time
from dataclasses import dataclass


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    time: float
    writer: asyncio.StreamWriter

    @property
    def json(self):
        return json.loads(self.body)

    def reply(self, body=b"{}", status=200):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.writer.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n" % (status, len(body)) + body)

    async def stream(self, *timed_events):
        """Each is the seconds since the request came, and the event."""
        self.writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for seconds, event in timed_events:
            await asyncio.sleep(self.time + seconds - time.monotonic())
            line = f"data: {json.dumps(event)}\n\n".encode()
            self.writer.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.writer.write(b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n")

    def reset(self):
        linger = struct.pack("ii", 1, 0)
        self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.writer.transport.abort()


def taking(seconds):
    async def answer(request):
        await asyncio.sleep(seconds)
        request.reply()

    return answer


class Scripted:
    """`answer` gets each request. With `pages`, a GET is answered from them, and is not counted."""

    def __init__(self, answer, pages=None):
        self.answer, self.pages, self.requests = answer, pages, []
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.loop, self.stopped, self.writers = asyncio.new_event_loop(), asyncio.Event(), []
        self.thread = threading.Thread(target=self.run)
        self.thread.start()

    def run(self):
        self.loop.run_until_complete(self.serve())
        self.loop.close()

    async def serve(self):
        server = await asyncio.start_server(self.converse, sock=self.listener, backlog=4096, limit=1 << 22)
        await self.stopped.wait()
        server.close()
        for writer in self.writers:
            writer.transport.abort()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, asyncio.sleep(0.01), return_exceptions=True)

    async def converse(self, reader, writer):
        self.writers.append(writer)
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                request = Request(*first.split()[:2], headers, body, time.monotonic(), writer)
                if self.pages is not None and request.method == "GET":
                    request.reply(
                        self.pages.get(request.path, {}), 200 if request.path in self.pages else 404
                    )
                else:
                    self.requests.append(request)
                    await self.answer(request)
        writer.close()

    def stop(self):
        if self.thread.is_alive():
            self.loop.call_soon_threadsafe(self.stopped.set)
            self.thread.join()
