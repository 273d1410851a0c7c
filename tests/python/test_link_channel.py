"""Channels between processes, from Python and from the command line."""

import os
import random
import signal
import sys
import time

import numpy as np
import pytest
import torch
from conftest import COMMAND, ROOT
from fullwarp import link
from link_processes import python, started
from safetensors import safe_open
from safetensors.torch import load_file, save_file

QUICKLY = "--rounds=1", "--pool-size=8MiB", "--packs=5", "--serializations=1", "--handoff-sizes=4kB"


def test_with_shared_writes_a_view_is_shared_and_a_stranger_is_copied(name, device):
    with link.Publisher(name, device=device, shared_writes=True) as publisher, link.Reader(name) as reader:
        own = torch.from_dlpack(publisher.borrow((4, 6), torch.int64))
        own.copy_(torch.arange(24).reshape(4, 6))
        strangers = {"gaps": own.clone()[::2, 1::2], "turned": own.clone().T, "host": np.arange(6)[::-2]}
        publisher.publish({"own": own.T[1:], **strangers}, b"label")
        message = reader.receive()
        own += 100
        got = {key: torch.from_dlpack(tensor) for key, tensor in message.tensors.items()}
        assert (message.data, got["host"].device.type) == (b"label", device)
        assert got.pop("own").tolist() == own.T[1:].tolist()
        assert {key: got[key].tolist() for key in got} == {key: strangers[key].tolist() for key in strangers}

        message.release()
        with pytest.raises(TimeoutError):
            publisher.flush(timeout=0.01)
        del got
        publisher.flush(timeout=20)


def test_a_batch_is_one_message(name):
    with link.Publisher(name) as publisher, link.Reader(name) as reader:
        with link.Batcher(lambda frame: publisher.publish(data=frame), count=10, delay=None) as batcher:
            for i in range(25):
                batcher.add(i, b"")
        publisher.close()
        assert [len(link.unbatch(message.data)) for message in reader] == [10, 10, 5]


def test_a_publisher_that_fails_is_not_a_clean_end(name):
    with pytest.raises(KeyError), link.Publisher(name) as publisher:  # noqa: PT012
        reader = link.Reader(name)
        publisher.publish(data=b"last")
        raise KeyError
    assert reader.receive().data == b"last"
    with pytest.raises(link.PeerLost):
        reader.receive()


def test_ctrl_c_ends_a_wait(name):
    with link.Publisher(name) as publisher, python("link.Reader(name).receive()", name) as reader:
        publisher.wait_for_readers(timeout=60)
        reader.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in reader.communicate(timeout=20)[1]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_another_user_is_hung_up_on(name):
    program = """
import os, socket, struct
os.setuid(65534)
peer = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
peer.connect(f"\\0fullwarp-link/0/{name}")
try:
    peer.send(struct.pack("QQ", 2, 0))
    print(peer.recv(999))
except ConnectionError:
    print(b"")
"""
    with link.Publisher(name), python(program, name) as stranger:
        assert stranger.communicate(timeout=60)[0] == "b''\n"


@pytest.mark.gpu
def test_the_gpu_is_found_by_its_uuid_and_each_chunk_is_passed_once(name):
    program = """
import resource, torch
torch.ones(1, device="cuda")
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
held = [torch.from_dlpack(message["x"]) for message in link.Reader(name)]
print(len(held), torch.stack([tensor[-1] for tensor in held]).sum().item(), held[0].device)
"""
    visible = {"CUDA_VISIBLE_DEVICES": f"GPU-{torch.cuda.get_device_properties(0).uuid}"}
    with link.Publisher(name, device="cuda:0", depth=10_000) as publisher:
        with python("link.Reader(name)", name, env={"CUDA_VISIBLE_DEVICES": ""}) as blind:
            assert "which this process cannot see" in blind.communicate(timeout=60)[1]
        with python(program, name, env=visible) as reader:
            publisher.wait_for_readers(timeout=120)
            for i in range(10_000):
                publisher.publish({"x": torch.full((4096,), i, device="cuda")}, timeout=60)
            publisher.close()
            assert reader.communicate(timeout=120) == ("10000 49995000 cuda:0\n", "")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3))
def test_a_reader_is_killed_while_its_kernels_write(name, seed):
    program = """
import torch
for message in link.Reader(name):
    tensor = torch.from_dlpack(message["x"])
    torch.cuda._sleep(20_000_000)
    tensor.fill_(-1)
    del tensor
    message.release()
"""
    # With shared writes, what the publisher borrows next is the very memory that the reader wrote to.
    with (
        link.Publisher(name, device="cuda", size="16MiB", shared_writes=True) as publisher,
        python(program, name) as reader,
    ):
        publisher.wait_for_readers(timeout=120)
        for _ in range(random.Random(seed).randrange(8, 60)):
            publisher.publish({"x": torch.ones(1 << 20, device="cuda")}, timeout=60)
        reader.kill()
        whole = torch.from_dlpack(publisher.borrow(4 << 20, timeout=20)).fill_(7)
        time.sleep(0.3)
        assert (whole == 7).all()
        del whole
        assert publisher.status().pool.used_bytes == 0


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3))
def test_a_publisher_is_killed_while_its_kernels_write(name, seed):
    program = """
import itertools, torch
publisher = link.Publisher(name, device="cuda", max_size="64MiB")
for i in itertools.count():
    tensor = torch.from_dlpack(publisher.borrow(1 << 20))
    torch.cuda._sleep(2_000_000)
    publisher.publish({"x": tensor.fill_(i)})
"""
    with python(program, name) as publisher, link.Reader(name, timeout=120) as reader:
        last = random.Random(seed).randrange(1, 60)
        with pytest.raises(link.PeerLost):  # noqa: PT012
            for message in reader:
                if message.sequence == last:
                    publisher.kill()
                    publisher.wait()
                assert (torch.from_dlpack(message["x"]) == message.sequence).all()


@pytest.mark.gpu
def test_cupy_jax_and_a_capture(name):
    cupy, jax = pytest.importorskip("cupy"), pytest.importorskip("jax")
    with link.Publisher(name, device="cuda") as publisher, link.Reader(name) as reader:
        with cupy.cuda.Stream(non_blocking=True):
            publisher.publish({"a": cupy.arange(5), "b": jax.numpy.arange(3.0)})
        message = reader.receive()
        assert jax.dlpack.from_dlpack(message["b"]).tolist() == cupy.from_dlpack(message["a"])[:3].tolist()
        graph, counter = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
        stream = torch.cuda.Stream()
        message["a"].used_on(stream.cuda_stream)
        with torch.cuda.graph(graph, stream=stream):
            counter += 1
            message.release()
            with pytest.raises(NotImplementedError, match="being captured"):
                publisher.borrow(1)
        graph.replay()
        publisher.flush(timeout=20)
        assert counter.item() == 1


def test_files_arrive_as_they_were_sent(run, name, device, tmp_path):
    tensors = {
        "w": torch.randn(3, 5).bfloat16(),
        "ids é": torch.arange(7),
        "on": torch.tensor(True),
        "no": torch.ones(0, 2),
    }
    save_file(tensors, tmp_path / "a.safetensors", {"format": "pt"})
    save_file({}, tmp_path / "b.safetensors")
    with started(COMMAND, "link", "recv", name, "--out", "got", cwd=tmp_path) as receiver:
        run("link", "send", name, "a.safetensors", "b.safetensors", "--device", device)
        assert receiver.wait(60) == 0
    torch.testing.assert_close(load_file(tmp_path / "got/0.safetensors"), tensors, rtol=0, atol=0)
    assert safe_open(tmp_path / "got/0.safetensors", "pt").metadata() == {"format": "pt"}
    assert load_file(tmp_path / "got/1.safetensors") == {}
    assert "could be overwritten" in run("link", "recv", name, "--out", "got", status=2).err


def test_metadata_of_version_1_is_written_and_read_as_it_was(name, tmp_path):
    golden = (ROOT / "tests/golden/metadata-frame-version-1.bin").read_bytes()
    metadata = {"note": "é", "format": "pt"}
    save_file({"x": torch.ones(2)}, tmp_path / "a.safetensors", metadata)
    with started(COMMAND, "link", "send", name, "--device=cpu", tmp_path / "a.safetensors") as sender:
        assert [message.data for message in link.Reader(name, timeout=60)] == [golden]
        assert sender.wait(60) == 0
    with started(COMMAND, "link", "recv", name, "--out", tmp_path) as receiver:
        with link.Publisher(name) as publisher:
            publisher.publish({"x": np.ones(2)}, golden, timeout=60)
        assert receiver.wait(60) == 0
    assert safe_open(tmp_path / "0.safetensors", "pt").metadata() == metadata


def test_recv_keeps_views_and_bytes_and_reports_a_lost_sender(name, tmp_path):
    with (
        started(COMMAND, "link", "recv", name, "--out", tmp_path) as receiver,
        link.Publisher(name) as publisher,
    ):
        publisher.publish({"x": np.arange(6).reshape(2, 3).T}, b"ab", timeout=60)
        publisher.abort()
        assert receiver.wait(60) == 1
    got = load_file(tmp_path / "0.safetensors")
    assert (got["x"].tolist(), bytes(got["__bytes__"])) == ([[0, 3], [1, 4], [2, 5]], b"ab")


def test_send_fails_without_a_receiver_that_takes_all(run, name, tmp_path):
    save_file({"x": torch.ones(2)}, tmp_path / "a.safetensors")
    send = ("link", "send", name, "--device=cpu", "a.safetensors")
    assert "missing" in run(*send, "missing", status=2).err
    assert "waited in vain" in run(*send, "--timeout=50ms", status=1).err
    with python("import os\nheld = link.Reader(name).receive()\nos._exit(0)", name):
        assert "has gone" in run(*send, "a.safetensors", status=1).err


def test_status_shows_readers_and_memory(run, name):
    with link.Publisher(name, delivery="queue") as publisher, link.Reader(name) as reader:
        publisher.publish({"x": np.zeros(1 << 20, np.uint8)})
        with reader.receive():
            (channel,) = (
                c for c in run("link", "status", "--jsonl", "-").records("channel") if c["name"] == name
            )
            assert name in run("link", "status").out
    assert (channel["readers"], channel["used_MiB"]) == ([{"pid": os.getpid(), "held": 1}], 1)
    assert name not in run("link", "status").out


def test_a_section_of_the_bench_that_fails_does_not_stop_the_rest(run, device):
    done = run("link", "bench", "--device", device, *QUICKLY, "--allocation-size", "4TiB", "--jsonl", "-")
    assert [(f["id"], f["status"]) for f in done.records("finding")] == [("link-allocate", "skip")]
    benchmarks = done.records("benchmark")
    assert {b["name"].split()[0] for b in benchmarks} == {
        "create",
        "pack",
        "unpack",
        "serialise",
        "send",
        "hand",
    }
    assert all(b["operation_ms"] * b["operations"] == pytest.approx(b["median_ms"]) for b in benchmarks)


def test_the_example_trains_two_models_on_the_same_batches(device):
    with started(sys.executable, ROOT / "examples/loader_and_trainers.py", device) as example:
        out, errors = example.communicate(timeout=300)
    assert example.returncode == 0, errors
    assert [float(line.split()[-1]) < 0.01 for line in out.splitlines()] == [True, True]


def test_send_ends_though_its_reader_keeps_the_last_message(name, tmp_path):
    save_file({"x": torch.ones(2)}, tmp_path / "a.safetensors")
    with started(COMMAND, "link", "send", name, "--device=cpu", tmp_path / "a.safetensors") as sender:
        kept = list(link.Reader(name, timeout=60))
        assert (len(kept), sender.wait(60)) == (1, 0)


def test_a_publisher_that_was_never_closed_is_lost(name):
    with python("publisher = link.Publisher(name)\npublisher.publish(data=b'1')\n1 / 0", name):
        reader = link.Reader(name, timeout=60)
        assert reader.receive().data == b"1"
        with pytest.raises(link.PeerLost):
            reader.receive()


@pytest.mark.parametrize(
    "wait",
    [
        "link.write_frame(os.pipe()[1], 1, bytes(1 << 20))",
        "with link.Publisher(name) as p:\n b = link.Batcher(lambda f: p.publish(data=f))\n"
        " while True: b.add(1, b''); time.sleep(0.02)",
    ],
)
def test_ctrl_c_ends_a_blocked_write(name, wait):
    with python(f"import os, time\nprint()\n{wait}", name) as process:
        process.stdout.readline()
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=20)[1]


def test_daemon_threads_inside_a_call_do_not_spoil_the_exit(name):
    program = """
import threading, time
class Slow:
    def __del__(self, sleep=time.sleep): sleep(0.2)
def pack():
    while True: link.pack(1, bytes(1 << 20))
slow = Slow()
for work in (pack, lambda: link.Reader(name)):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.1)
"""
    with python(program, name) as process:
        assert process.wait(60) == 0
