"""The pool, the frames and the batcher, each alone."""

import asyncio
import os
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from conftest import BUILD, ROOT
from fullwarp import link

GOLDEN = ROOT / "tests/golden/frames-version-1.bin"


def test_memory_goes_back_with_its_last_view(device):
    pool = link.Pool("2MiB", device=device)
    view = torch.from_dlpack(pool.empty((4, 64), torch.bfloat16))[1:].fill_(2)
    assert (view.sum().item(), view.device.type, pool.statistics().used_bytes) == (384, device, 512)
    with pytest.raises(MemoryError, match="no room"):
        pool.allocate("2MiB")
    del view
    assert (pool.statistics().used_bytes, pool.trim()) == (0, 2 << 20)


def test_an_allocation_is_a_callback_a_future_and_an_awaitable():
    pool = link.Pool("64KiB")
    held = [pool.allocate("64KiB")]
    with pytest.raises(TimeoutError):
        pool.allocate_async(1, timeout=0.01).result()

    async def wait():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(pool.allocate_async(1), 0.01)
        await asyncio.sleep(0)
        assert pool.statistics().waiting == 0
        asyncio.get_running_loop().call_later(0.01, held.clear)
        return await pool.allocate_async("64KiB")

    held.append(asyncio.run(wait()))
    called = threading.Event()
    first, second = pool.allocate_async("64KiB", lambda _: called.set()), pool.allocate_async(1)
    held.clear()
    assert called.wait(20)
    assert first.result().shape == (65536,)
    pool.close()
    assert isinstance(second.exception(), link.Cancelled)


@pytest.mark.gpu
def test_pytorch_allocates_from_a_pool():
    pool = link.Pool(max_size="64MiB", device="cuda")
    torch_pool = pool.as_torch_pool()
    with torch.cuda.use_mem_pool(torch_pool):
        tensor = torch.ones(8 << 20, device="cuda")
    assert (tensor.sum().item(), pool.statistics().used_bytes) == (8 << 20, 32 << 20)
    with pytest.raises(torch.OutOfMemoryError), torch.cuda.use_mem_pool(torch_pool):
        torch.ones(16 << 20, device="cuda")
    del tensor, torch_pool
    torch.cuda.empty_cache()
    assert pool.statistics().used_bytes == 0


def golden_frames():
    batches = []
    with link.Batcher(batches.append, delay=None) as batcher:
        batcher.add(1, b"one")
        batcher.add(65535, b"")
    return [link.pack(7, b"hello ", b"world"), *batches, link.serialize(np.int16([[1, 2, 3], [4, 5, 6]]).T)]


def test_version_1_is_written_and_read_as_it_was():
    data = GOLDEN.read_bytes()
    assert b"".join(golden_frames()) == data
    frames = []
    while data:
        size = link.frame_size(data[:32])
        frames, data = [*frames, data[:size]], data[size:]
    assert link.unpack(frames[0]) == (7, b"hello world")
    assert link.unbatch(frames[1]) == [(1, b"one"), (65535, b"")]
    assert np.from_dlpack(link.deserialize(frames[2])).tolist() == [[1, 4], [2, 5], [3, 6]]


def test_the_documented_format_is_the_real_one():
    xxhash = pytest.importorskip("xxhash")

    def frame(type, payload, version=1):
        header = struct.pack(
            "<4sHHQQ", b"FWLK", version, type, len(payload), xxhash.xxh3_64_intdigest(payload)
        )
        return header + struct.pack("<Q", xxhash.xxh3_64_intdigest(header)) + payload

    batch = struct.pack("<IHH8sIHH", 3, 1, 0, b"one", 0, 65535, 0)
    tensor = struct.pack("<BBB5x4q", 0, 16, 2, 3, 2, 1, 3).ljust(96, b"\0") + struct.pack("<6h", *range(1, 7))
    assert golden_frames() == [frame(7, b"hello world"), frame(0xFF02, batch), frame(0xFF01, tensor)]
    long = os.urandom(5000)
    assert link.pack(1, long) == frame(1, long)
    with pytest.raises(link.FrameError, match="has version 2") as raised:
        link.unpack(frame(1, b"", version=2))
    assert raised.value.kind == "newer_version"


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "bfloat16", "float8_e4m3fn", "complex128"])
def test_a_tensor_survives_serialising(dtype):
    whole = torch.arange(24.0).reshape(2, 3, 4).to(getattr(torch, dtype))
    for tensor in (
        whole,
        whole.permute(2, 0, 1),
        whole[:, 1],
        whole[0, 0, 1],
        whole[:0],
        whole[0].expand(5, 3, 4),
    ):
        back = torch.from_dlpack(link.deserialize(link.serialize(tensor)))
        assert (back.dtype, back.shape, back.tolist()) == (tensor.dtype, tensor.shape, tensor.tolist())


def test_a_view_is_writable_only_if_its_buffer_is():
    frame = link.serialize(np.int32([1, 2]))
    with pytest.raises(ValueError, match="read-only"):
        np.from_dlpack(link.deserialize(frame))[0] = 7
    buffer = bytearray(frame)
    np.from_dlpack(link.deserialize(buffer))[0] = 7
    assert buffer[-8:] == struct.pack("<2i", 7, 2)


def test_pytorch_cannot_write_to_a_read_only_buffer(tmp_path):
    (tmp_path / "frame").write_bytes(link.serialize(np.int32([[1, 2], [3, 4]]).T))
    for data in ((tmp_path / "frame").read_bytes(), np.memmap(tmp_path / "frame", mode="r")):
        tensor = link.deserialize(data)
        assert torch.from_dlpack(tensor).add_(10).tolist() == [[11, 13], [12, 14]]
        assert np.from_dlpack(link.deserialize(data)).tolist() == [[1, 3], [2, 4]]
        assert np.from_dlpack(tensor, copy=False).ctypes.data == tensor.data_ptr()


def test_what_dlpack_cannot_say_is_resolved_or_refused():
    lazy = torch.tensor([1 + 2j], requires_grad=True).conj()
    assert np.from_dlpack(link.deserialize(link.serialize(lazy))).tolist() == [1 - 2j]
    for array in (np.array([1], ">i4"), np.array(["a"]), np.ma.array([1]), [1], np.zeros(3, "i4,i1")["f0"]):
        with pytest.raises((TypeError, NotImplementedError, BufferError)):
            link.serialize(array)


def test_a_sinks_error_reaches_the_caller():
    batcher = link.Batcher(lambda frame: sinks.pop()(frame), count=1)
    got = []
    sinks = [got.append, lambda _: 1 / 0]
    with pytest.raises(ZeroDivisionError):
        batcher.add(1, b"a")
    batcher.add(1, b"a")
    assert [link.unbatch(frame) for frame in got] == [[(1, b"a")]]


def test_exiting_flushes_and_cancels_cleanly():
    program = """
from fullwarp import link
batcher = link.Batcher(lambda frame: print(len(link.unbatch(frame))), delay=60)
batcher.add(1, b"a")
pool = link.Pool(4096)
held, waiting = pool.allocate(4096), pool.allocate_async(1)
"""
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"1\n", b"")


def test_a_batcher_that_is_collected_inside_its_own_sink_still_sends():
    holder, sent = [], threading.Event()
    holder.append(link.Batcher(lambda _: (holder.clear(), sent.set()), delay=0.05))
    holder[0].add(1, b"")
    assert sent.wait(20)
