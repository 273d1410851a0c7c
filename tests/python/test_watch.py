"""`watch`, `verify --baseline` and Xid errors, on made-up GPUs whose state changes."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from conftest import COMMAND, GOLDEN, ROOT, private_state
from servers.programs import find_peer, free_ports, running
from share_machine import wait_until

pytestmark = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs a machine without a GPU")

CARD = "GPU-00000000-made-up"


class Machine:
    def __init__(self, run, fake_gpus, folder):
        self.run, self.folder = run, folder
        (folder / "bin").mkdir()
        self.env = fake_gpus(2) | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
        self.env |= {"CUDACXX": "no-such-nvcc", "FULLWARP_PYTHON": "no-such-python"}
        self.log("[    0.000000] Linux version 6.1\n")

    def log(self, text):
        (self.folder / "kernel.log").write_text(text)
        (self.folder / "bin/dmesg").write_text(f"#!/bin/sh\ncat {self.folder}/kernel.log\n")
        (self.folder / "bin/dmesg").chmod(0o755)

    def set(self, key, value):
        with open(self.env["FAKE_NVML"], "a") as file:
            file.write(f"{key} {value}\n")

    def once(self, *flags, status=0):
        done = self.run(
            "watch",
            "--once",
            "--no-probes",
            "--every=100ms",
            *flags,
            "--jsonl",
            "-",
            env=self.env,
            status=status,
        )
        return [(change["id"], change["status"]) for change in done.records("change")]

    @contextlib.contextmanager
    def watched(self, *flags):
        command = [
            COMMAND,
            "watch",
            "--every=100ms",
            "--no-probes",
            "--history=h.jsonl",
            "--on-change",
            "cat >> changes",
            *map(str, flags),
        ]
        environment = os.environ | private_state(self.folder) | self.env
        with subprocess.Popen(
            command, cwd=self.folder, env=environment, stdout=subprocess.DEVNULL
        ) as process:
            try:
                wait_until((self.folder / "h.jsonl").exists)
                yield process
            finally:
                process.send_signal(signal.SIGTERM)
        assert process.returncode == 143

    def changes(self):
        text = (self.folder / "changes").read_text() if (self.folder / "changes").exists() else ""
        return [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]

    def wait_for(self, check, status):
        wait_until(lambda: (check, status) in [(change["id"], change["status"]) for change in self.changes()])


@pytest.fixture
def machine(run, fake_gpus, tmp_path):
    return Machine(run, fake_gpus, tmp_path)


def fetch(url):
    with (
        contextlib.suppress(OSError),
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply,
    ):
        return reply.read().decode()
    return ""


def test_each_change_is_told_once_also_across_restarts(machine):
    assert machine.once() == []
    machine.set("0.GetCurrPcieLinkWidth", 8)
    machine.set("Driver", "580.105.08")
    assert machine.once(status=1) == [("baseline-pcie-width", "fail"), ("pcie-width", "warn")]
    assert machine.once(status=1) == []
    machine.set("0.GetCurrPcieLinkWidth", 4)
    assert len(machine.once(status=1)) == 2
    machine.set("0.GetCurrPcieLinkWidth", 16)
    assert machine.once() == [("baseline-pcie-width", "pass"), ("pcie-width", "pass")]
    (history,) = (machine.folder / ".state/fullwarp/watch").glob("*.jsonl")
    assert (
        "from x16 to x8. The driver has changed from 580.95.05 to 580.105.08"
        in machine.run("report", history).out
    )


def test_a_run_by_hand_uses_up_no_alert(machine):
    def told(status):
        before = len(machine.changes())
        machine.once("--on-change", "cat >> changes", status=status)
        return [(change["id"], change["status"]) for change in machine.changes()[before:]]

    machine.once()
    for width in 8, 16, 4:
        machine.set("0.GetCurrPcieLinkWidth", width)
        machine.once(status=int(width < 16))
    assert told(status=1) == [("baseline-pcie-width", "fail"), ("pcie-width", "warn")]
    assert machine.changes()[0]["measured"] == 4
    assert told(status=1) == []
    rule = '[[rule]]\nid="site"\nwhen={gpu="V100"}\nstatus="warn"\nmessage="Old."\nremedy="Replace it."\n'
    (machine.folder / "site.toml").write_text(rule)
    assert ("site", "warn") in machine.once("--rules=site.toml", status=1)
    assert told(status=1) == []
    machine.set("0.GetCurrPcieLinkWidth", 16)
    machine.once()
    machine.set("Count", 1)
    assert sorted(told(status=1)) == [
        ("baseline-gpu", "fail"),
        ("baseline-pcie-width", "pass"),
        ("pcie-width", "pass"),
    ]
    assert told(status=1) == []


def test_a_running_watch_sees_an_xid_a_lost_card_and_an_accepted_change(machine):
    with machine.watched():
        machine.set("Xid.0", "1 48")
        machine.wait_for("xid-48", "fail")
        machine.set("Count", 1)
        machine.wait_for("baseline-gpu", "fail")
        assert "another `watch`" in machine.run("watch", "--history=h.jsonl", env=machine.env, status=2).err
        assert [change["id"] for change in machine.changes()] == ["xid-48", "baseline-gpu"]
        machine.run("watch", "--accept", "--history=h.jsonl", env=machine.env)
        machine.wait_for("baseline-gpu", "pass")
        machine.wait_for("xid-48", "pass")
    first = machine.changes()[0]
    assert (first["devices"], first["gpu"], first["previous_status"]) == (
        ["GPU-00000001-made-up"],
        "Tesla V100-SXM2-16GB",
        "pass",
    )


def test_without_the_log_a_fatal_xid_hides_no_later_one(machine):
    (machine.folder / "bin/dmesg").write_text("#!/bin/sh\nexit 1\n")
    (machine.folder / "bin/journalctl").symlink_to("dmesg")
    with machine.watched():
        machine.set("Xid.0", "0 48")
        machine.wait_for("xid-48", "fail")
        machine.set("Xid.1", "1 95")
        machine.wait_for("xid-95", "fail")


def test_accepting_keeps_a_fatal_xid_and_needs_a_gpu(machine):
    machine.log(f"[{time.monotonic():.6f}] NVRM: Xid (PCI:0000:02:00): 48, DBE\n")
    assert machine.once(status=1) == [("xid-48", "fail")]
    assert machine.once("--accept", status=1) == []
    machine.set("Count", 0)
    machine.once("--accept", status=1)
    machine.set("Count", 1)
    assert (
        "00000000:02:00.0 is gone"
        in machine.run("watch", "--once", "--no-probes", env=machine.env, status=1).out
    )


def test_a_problem_that_cannot_be_read_lasts_until_it_is_accepted(machine):
    machine.set("0.GetEnforcedPowerLimit", "error 3")
    machine.once()
    machine.set("0.GetEnforcedPowerLimit", 300_000)
    machine.once()
    machine.set("0.GetEnforcedPowerLimit", 200_000)
    assert ("baseline-power-limit", "fail") in machine.once(status=1)
    machine.set("0.GetEnforcedPowerLimit", "error 3")
    assert machine.once(status=1) == []
    assert machine.once("--accept") == [("baseline-power-limit", "pass"), ("power-limit", "pass")]


@pytest.mark.parametrize(
    "text",
    [
        "NVRM: Xid\n(PCI:0000:3b:00): 48, DBE",
        "> NVRM: Xid (PCI:0000:3b:00):\r\n> 48, DBE",
        "NVRM: Xid (PCI:0000:3b:00):\u00a048, DBE",
        "NVRM: Xid (PCI:0000:3b:00): 13, Graphics [ 2.0] NVRM: Xid (PCI:0000:3b:00): 48",
        "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed "
        "from 0x0 (None) to 0x2 (Node Reboot Required)",
        "NVRM: The NVIDIA GPU 0000:3b:00.0\nNVRM: (PCI ID: 10de:20b0) "
        "installed in this system has\nNVRM: fallen off the bus and",
    ],
)
def test_a_fatal_error_fails_however_it_was_pasted(run, text):
    findings = run("verify", "--from", "-", "--jsonl", "-", input=text.encode(), status=1).records("finding")
    assert [finding["devices"] for finding in findings if finding["status"] == "fail"] == [["0000:3b:00"]]


def test_a_cut_off_xid_is_refused_and_a_log_loses_no_card(run):
    text = b"[ 1.0] Linux\nNVRM: Xid (PCI:0000:3b:00):\n2026-12-31T10:00:00 box kernel: usb"
    assert "line 2 has an Xid" in run("verify", "--from", "-", input=text, status=2).err
    done = run(
        "verify", "--from", "-", "--baseline", GOLDEN / "watch-version-1.jsonl", input=b"[ 1.0] Linux\n"
    )
    assert "lists no cards" in done.out


def test_a_finding_reaches_the_command_only_as_data(machine):
    machine.log("[ 1.0] NVRM: Xid (PCI:0000:01:00): 32, name=$(touch run)`touch run`'; touch run\n")
    assert machine.once("--on-change", 'echo "$FULLWARP_CHECK $FULLWARP_MESSAGE" > told') == [
        ("xid-32", "warn")
    ]
    assert re.match(r"xid-32 .*\$\(touch run\)", (machine.folder / "told").read_text())
    assert not (machine.folder / "run").exists()


def test_a_driver_that_breaks_and_comes_back_is_two_changes(machine):
    machine.once()
    machine.set("Init", 18)
    assert ("gpu", "error") in machine.once(status=1)
    machine.set("Init", 0)
    assert ("gpu", "pass") in machine.once()


def test_only_an_idle_card_is_probed(machine, run):
    if "without CUDA" in run("--version").out:
        pytest.skip("needs a build with CUDA")
    machine.set("0.Processes", 1)
    done = run("watch", "--once", "--jsonl", "-", env=machine.env, status=1)
    # No probe can start on a made-up card, and the error shows where one was tried.
    assert [
        (change["id"], change["devices"]) for change in done.records("change") if change["id"] == "probes"
    ] == [("probes", ["GPU-00000001-made-up"])]


def test_prometheus_scrapes_it_and_fires_the_example_alert(machine, tmp_path):
    promtool, (ours, theirs) = find_peer("promtool"), free_ports(2)
    configuration = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [str(ROOT / "examples/watch/alerts.yml")],
        "scrape_configs": [{"job_name": "gpus", "static_configs": [{"targets": [f"127.0.0.1:{ours}"]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(configuration))
    machine.set("0.GetName", 'A "quoted" \\ card')
    server = [
        find_peer("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{theirs}",
    ]
    with machine.watched("--listen", ours, "--prometheus", "gpus.prom"), running(server, [theirs], tmp_path):
        assert f"0100007F:{ours:04X}" in Path("/proc/net/tcp").read_text()
        machine.set("0.GetEnforcedPowerLimit", 200_000)
        wait_until(
            lambda: re.search(
                'GpuCheckFails.*baseline-power-limit.*"firing"',
                fetch(f"http://127.0.0.1:{theirs}/api/v1/alerts"),
            )
        )
    metrics = (tmp_path / "gpus.prom").read_text()
    assert f'fullwarp_finding_severity{{check="baseline-power-limit",gpu="{CARD}"}} 2\n' in metrics
    subprocess.run([promtool, "check", "metrics"], input=metrics, text=True, check=True)


def test_verify_writes_its_probes_for_node_exporter(run, tmp_path):
    run("verify", "--from", ROOT / "tests/verify/made-up-two-v100.jsonl", "--prometheus", "gpus.prom")
    metrics = (tmp_path / "gpus.prom").read_text()
    assert re.search(r'fullwarp_probe_bytes_per_second\{.*"memory-bandwidth"\} 8\d{11}\n', metrics)
    subprocess.run([find_peer("promtool"), "check", "metrics"], input=metrics, text=True, check=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--listen", "http://x"], "not a port"),
        (["--listen", "70000"], "not a port"),
        (["--history", "mine.txt"], "mine.txt"),
        (["--prometheus", "mine.txt"], "something other than"),
        (["--history", GOLDEN / "verify-schema-1.jsonl"], "not a history"),
    ],
)
def test_bad_input_is_refused_and_no_file_is_lost(machine, tmp_path, flags, message):
    (tmp_path / "mine.txt").write_text("notes")
    assert message in machine.run("watch", *flags, env=machine.env, status=2).err
    assert (tmp_path / "mine.txt").read_text() == "notes"


def test_without_a_gpu_it_does_not_watch_nothing(run):
    assert "There is no GPU" in run("watch", status=2).err


def test_a_history_of_version_1_is_drawn_and_goes_on(machine, tmp_path):
    (tmp_path / "h.jsonl").write_bytes((GOLDEN / "watch-version-1.jsonl").read_bytes())
    machine.run("report", "h.jsonl", "--html", "h.html")
    assert re.search("memory-bandwidth.*2026-12-01T03:00.*823.2", (tmp_path / "h.html").read_text())
    assert machine.once("--history", "h.jsonl", status=1) == [
        ("baseline-memory-bandwidth", "fail"),
        ("power-limit", "pass"),
    ]


@pytest.mark.parametrize(
    ("key", "value", "check", "words"),
    [
        ("0.GetCurrPcieLinkWidth", 4, "baseline-pcie-width", "from x16 to x4"),
        ("0.GetEnforcedPowerLimit", 200_000, "baseline-power-limit", "from 300 W to 200 W"),
        ("0.GetMaxPcieLinkGeneration", 2, "baseline-pcie-generation", "from 3 to 2"),
        ("Count", 1, "baseline-gpu", "at 00000000:02:00.0 is gone"),
    ],
)
def test_verify_fails_for_what_a_machine_has_lost(machine, run, tmp_path, key, value, check, words):
    def save(name):
        subprocess.run(
            [COMMAND, "verify", "--jsonl", name],
            cwd=tmp_path,
            env=os.environ | private_state(tmp_path) | machine.env,
            capture_output=True,
        )
        # It is beside the point that no probe starts on a made-up card, and which software this host has.
        lines = (tmp_path / name).read_text().splitlines(keepends=True)
        (tmp_path / name).write_text(
            "".join(line for line in lines if not re.search('"id":"probes"|"kind":"software"', line))
        )

    save("good.jsonl")
    run("verify", "--from", "good.jsonl", "--baseline", "good.jsonl", "--fail-if", "warn")
    machine.set(key, value)
    save("now.jsonl")
    run("verify", "--from", "now.jsonl")
    findings = run(
        "verify", "--from", "now.jsonl", "--baseline", "good.jsonl", "--jsonl", "-", status=1
    ).records("finding")
    (failure,) = (finding for finding in findings if finding["status"] == "fail")
    assert failure["id"] == check
    assert words in failure["message"]
    if value in (4, 200_000):
        run("verify", "--from", "now.jsonl", "--fail-if", "warn", status=1)


def test_a_card_that_is_not_selected_is_not_gone(machine, run):
    machine.once("--history", "h.jsonl")
    env = machine.env | {"CUDA_VISIBLE_DEVICES": CARD}
    assert (
        run("watch", "--once", "--no-probes", "--history=h.jsonl", "--jsonl", "-", env=env).records("change")
        == []
    )


@pytest.mark.parametrize(
    "start", ["[  812.345678] ", "[Thu Dec 31 10:00:00 2026] ", "Dec 31 10:00:00 box kernel: ", "> <3>", ""]
)
def test_a_pasted_log_gives_each_xid_its_meaning(run, start):
    lines = [
        "NVRM: GPU at PCI:0000:2b:00: GPU-1",
        "NVRM: Xid (PCI:0000:2b:00): 79, pid='<unknown>', GPU has fallen off the bus.",
        "NVRM: GPU 0000:2b:00.0: GPU has fallen off the bus.",
        *["NVRM: Xid (0000:01:00): 31, Ch 00000003"] * 2,
        "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32",
    ]
    text = "$ sudo dmesg\r\n" + "".join(start + line + "\r\n" for line in lines)
    done = run("verify", "--from", "-", "--jsonl", "-", input=text.encode(), status=1)
    found = {
        f["id"]: (f["status"], f["measured"], f["devices"])
        for f in done.records("finding")
        if "xid" in f["id"]
    }
    assert found == {
        "xid-79": ("fail", 1, ["0000:2b:00"]),
        "xid-31": ("warn", 2, ["0000:01:00"]),
        "sxid-12028": ("warn", 1, ["0000:05:00"]),
    }
    assert run("verify", "--from", "-", "--jsonl", "-", input=done.out.encode(), status=1).records(
        "finding"
    ) == done.records("finding")


def test_the_queue_keeps_off_a_failed_card_until_it_passes(machine, queue, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    queue.env = machine.env
    machine.set("0.GetTotalEccErrors.1.0", 1)
    machine.once(status=1)
    queue.add("echo $CUDA_VISIBLE_DEVICES", "--gpus", 2)
    queue.add("echo $CUDA_VISIBLE_DEVICES")
    queue.wait_until_it_has("queued", "ok")
    assert queue("logs", 2).out == "GPU-00000001-made-up\n"
    assert "on cuda:0, the check ecc-errors failed" in queue.jobs()[1]["reason"]
    machine.set("1.GetTemperature.0", "error 15")
    wait_until(lambda: "GPU is lost" in queue("list").out)
    machine.set("1.GetTemperature.0", 40)
    machine.set("0.GetTotalEccErrors.1.0", 0)
    machine.once()
    queue("wait")
