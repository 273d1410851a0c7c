"""Channels keep each holder's writes its own, never wait for ever, and report a file that was not stored."""

import os
import resource
import signal

import numpy as np
import pytest
import torch
from conftest import COMMAND
from fullwarp import link
from link_processes import python, started
from safetensors.numpy import load_file, save_file

#: Counts of elements that are copied, and that are mapped.
COUNTS = [100, 300_000]


def values(tensor):
    return torch.from_dlpack(tensor).unique().tolist()


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("is_borrowed", [False, True])
def test_a_readers_write_is_its_own(name, device, count, is_borrowed):
    with link.Publisher(name, device=device, max_size=count * 4) as publisher:
        readers = [link.Reader(name) for _ in range(3)]
        for value in (255, 510):
            own = (
                torch.from_dlpack(publisher.borrow(count, timeout=20))
                if is_borrowed
                else torch.empty(count, device=device)
            )
            publisher.publish({"x": own.fill_(value)}, timeout=20)
            first, second = (torch.from_dlpack(reader.receive()["x"]) for reader in readers[:2])
            first /= 255
            assert values(own) == [value]
            own.fill_(-1)
            late = readers[2].receive()["x"]
            assert [*map(values, (first, second, late, own))] == [[value / 255], [value], [value], [-1]]
            del first, second, late, own


@pytest.mark.parametrize("count", COUNTS)
def test_a_tensor_that_is_published_again_has_its_values_of_each_time(name, device, count):
    with link.Publisher(name, device=device) as publisher, link.Reader(name) as reader:
        own = torch.from_dlpack(publisher.borrow((2, count)))
        for value in (1, 1, 2):
            publisher.publish({"all": own.fill_(value), "row": own[1], "column": own[:, 1]})
        own.fill_(3)
        for value in (1, 1, 2):
            for tensor in reader.receive().tensors.values():
                assert values(tensor) == [value]
                torch.from_dlpack(tensor).fill_(9)
        assert values(own) == [3]


@pytest.mark.parametrize("count", COUNTS)
def test_numpy_and_jax_in_other_processes_write_to_their_own(name, count):
    pytest.importorskip("jax")
    program = """
import jax, numpy as np
for message in link.Reader(name):
    x = np.from_dlpack(message["numpy"])
    x /= 255
    y = jax.jit(lambda y: y / 255, donate_argnums=0)(jax.dlpack.from_dlpack(message["jax"]))
    print(x.max(), y.max())
"""
    with link.Publisher(name) as publisher, python(program, name, env={"JAX_PLATFORMS": "cpu"}) as other:
        reader = link.Reader(name)
        publisher.wait_for_readers(2, timeout=300)
        publisher.publish({key: np.full(count, 255, np.float32) for key in ("numpy", "jax")})
        publisher.close()
        assert other.communicate(timeout=300)[0] == "1.0 1.0\n"
        assert [values(tensor) for tensor in reader.receive().tensors.values()] == [[255], [255]]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("readers", "shared_writes", "is_copied"), [(1, False, False), (2, False, True), (2, True, False)]
)
def test_a_gpu_reader_copies_only_if_it_must(name, readers, shared_writes, is_copied):
    with link.Publisher(name, device="cuda", shared_writes=shared_writes) as publisher:
        attached = [link.Reader(name) for _ in range(readers)]
        publisher.publish({"x": torch.ones(64 << 20, device="cuda")})
        torch.cuda.synchronize()
        message = attached[0].receive()
        torch.from_dlpack(message["x"]).fill_(2)
        if readers == 2:
            assert values(attached[1].receive()["x"]) == [1 if is_copied else 2]
        assert (values(message["x"]), publisher.status().pool.used_bytes) == ([2], 256 << 20)


def test_a_for_loop_gets_messages_of_600_mib(name, device):
    program = "print([message['x'].nbytes >> 20 for message in link.Reader(name)])"
    with link.Publisher(name, device=device) as publisher, python(program, name) as reader:
        for _ in range(3):
            held = publisher.borrow(600 << 20, "uint8")
            publisher.publish({"x": held})
        publisher.close()
        assert reader.communicate(timeout=120) == ("[600, 600, 600]\n", "")


def test_a_for_loop_that_holds_the_whole_pool_is_an_error(name):
    with link.Publisher(name, max_size="1MiB") as publisher, python("for m in link.Reader(name): pass", name):
        publisher.publish({"x": np.zeros(600 << 10, np.uint8)})
        with pytest.raises(MemoryError, match="A reader holds the messages while it waits for the next"):
            publisher.publish({"x": np.zeros(600 << 10, np.uint8)})


def test_a_reader_whose_other_thread_holds_the_message_is_waited_for(name):
    program = """
import threading
reader = link.Reader(name)
threading.Timer(3, reader.receive().release).start()
print(reader.receive().data)
"""
    with link.Publisher(name, depth=1) as publisher, python(program, name) as reader:
        for data in (b"1", b"2"):
            publisher.publish(data=data)
        assert reader.communicate(timeout=60) == ("b'2'\n", "")


@pytest.fixture
def send(name, tmp_path):
    save_file({"x": np.ones(300_000, np.float32)}, tmp_path / "a.safetensors")
    return ("link", "send", name, "--device=cpu", tmp_path / "a.safetensors")


def with_little_room(on_excess):
    def limit():
        signal.signal(signal.SIGXFSZ, on_excess)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    return {"preexec_fn": limit}


@pytest.mark.parametrize("on_excess", [signal.SIG_IGN, signal.SIG_DFL])
@pytest.mark.parametrize("flags", [(), ("--queue",)])
def test_send_fails_if_the_receiver_has_no_room_or_dies_while_it_writes(
    run, name, send, tmp_path, on_excess, flags
):
    with started(
        COMMAND, "link", "recv", name, "--out", tmp_path / "got", **with_little_room(on_excess)
    ) as receiver:
        assert "before it had stored" in run(*send, *flags, status=1).err
        assert receiver.wait(60) != 0
    assert list((tmp_path / "got").glob("*.safetensors")) == []


def test_one_receivers_failure_fails_send_but_not_the_other_receiver(run, name, send, tmp_path):
    receive = (COMMAND, "link", "recv", name, "--out")
    with (
        started(*receive, tmp_path / "full", **with_little_room(signal.SIG_IGN)),
        started(*receive, tmp_path / "got") as good,
    ):
        assert "before it had stored" in run(*send, send[-1], "--readers=2", status=1).err
        assert good.wait(60) == 0
    assert [load_file(path)["x"].sum() for path in (tmp_path / "got").iterdir()] == [300_000] * 2
    assert list((tmp_path / "full").iterdir()) == []


@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("import os\nheld = link.Reader(name).receive()\nos.kill(os.getpid(), 9)", 1),
        ("with link.Reader(name) as reader:\n for message in reader: raise OSError", 1),
        ("def store():\n for message in link.Reader(name): raise OSError\nstore()", 1),
        ("with link.Reader(name) as reader:\n held = reader.receive()\n sys.exit(0)", 0),
        ("link.Reader(name).receive().release()", 0),
    ],
)
def test_send_succeeds_only_if_a_program_has_finished_with_the_file(run, name, send, program, status):
    with python(program, name):
        run(*send, status=status)


def test_the_file_is_stored_when_send_ends(run, name, send, tmp_path):
    with started(COMMAND, "link", "recv", name, "--out", tmp_path / "got") as receiver:
        run(*send)
        receiver.kill()
    assert os.listdir(tmp_path / "got") == ["0.safetensors"]
    assert load_file(tmp_path / "got/0.safetensors")["x"].sum() == 300_000


def test_recv_keeps_a_file_that_appeared_while_it_waited(run, name, send, tmp_path):
    with started(COMMAND, "link", "recv", name, "--out", tmp_path / "got") as receiver:
        assert "waiting" in receiver.stderr.readline()
        (tmp_path / "got/0.safetensors").write_text("mine")
        run(*send, status=1)
        assert "another file has taken that name" in receiver.communicate(timeout=60)[1]
    assert [path.read_text() for path in (tmp_path / "got").iterdir()] == ["mine"]
