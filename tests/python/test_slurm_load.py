"""`load --slurm`, on a real Slurm."""

import asyncio
import itertools
import json
import os
import signal

import pytest
from conftest import Finished
from servers.slurm import eventually
from share_machine import start

TWO = ("--slurm", "--nodes", 2)


def due(finished):
    return sorted(request["scheduled_s"] for request in finished.records("request"))


@pytest.mark.parametrize(
    "shape", [("--duration", "1.5s"), ("--requests", 41, "--arrival", "poisson", "--seed", 7)]
)
def test_two_nodes_send_the_schedule_of_one(slurm, load, serve, shape):
    server = serve()
    whole = load(serve().url, "--rate", 50, *shape)
    split = load(server.url, "--rate", 50, *shape, *TWO)
    assert due(split) == due(whole)
    for key in ("scheduled", "ok", "planned_s", "schedule", "rate"):
        assert split.summary[key] == whole.summary[key]
    assert [second["scheduled"] for second in split.records("second") if second["scheduled"]] == [
        second["scheduled"] for second in whole.records("second") if second["scheduled"]
    ]
    # With no common start, one node's requests would come late against the other's.
    shifts = sorted(request.time - time for request, time in zip(server.requests, due(split), strict=True))
    assert shifts[-len(shifts) // 4] - shifts[len(shifts) // 4] < 0.02
    clients = split.records("client")
    assert [client["node"] for client in clients] == ["n1", "n2"]
    assert all(abs(client["clock_offset_ms"]) <= client["clock_error_ms"] + 0.1 for client in clients)


def test_percentiles_and_objectives_are_those_of_all_requests(slurm, load, serve, tmp_path):
    """Only one node sends slow requests, so no mean of the nodes' percentiles is right."""

    async def answer(request):
        await asyncio.sleep(float(request.body))
        request.reply()

    (tmp_path / "bodies").mkdir()
    for number, seconds in enumerate([0, 0, 0, 0.3]):
        (tmp_path / f"bodies/{number}").write_text(str(seconds))
    flags = ("--body", "bodies", "--rate", 40, "--duration", "1s", "--slo", "p70<200ms", "--slo", "p80<200ms")
    done = load(serve(answer).url, *flags, *TWO, status=1)
    times = sorted(1000 * (request["done_s"] - request["scheduled_s"]) for request in done.records("request"))
    latency = done.summary["latency_ms"]
    assert [latency[key] for key in ("p50", "p90", "max")] == pytest.approx(
        [times[19], times[35], times[39]], rel=2e-3
    )
    assert [objective["met"] for objective in done.summary["objectives"]] == [True, False]
    assert done.summary["achieved_rate"] == pytest.approx(40 / done.summary["elapsed_s"])
    assert all(second["latency_p99_ms"] for second in done.records("second") if second["done"])
    assert sorted(client["latency_p99_ms"] > 300 for client in done.records("client")) == [False, True]


def test_a_closed_loop_and_a_sweep_are_split(slurm, load, serve):
    in_flight = [0]

    async def answer(request):
        in_flight.append(1)
        await asyncio.sleep(0.1)
        in_flight.append(-1)
        request.reply()

    assert load(serve(answer).url, "--concurrency", 3, "--requests", 13, *TWO).summary["ok"] == 13
    assert max(itertools.accumulate(in_flight)) == 3
    sweep = load(serve().url, "--rate", "10,30", "--duration", "500ms", *TWO)
    assert [(step["step"], step["ok"]) for step in sweep.records("summary")] == [(0, 5), (1, 15)]


def test_keys_reach_the_server_and_stay_nowhere(slurm, load, serve, tmp_path):
    server = serve()
    done = load(server.url, "--rate", 20, "--requests", 2, "--header", "Authorization: it's $ecret%j", *TWO)
    assert [request.headers["authorization"] for request in server.requests] == ["it's $ecret%j"] * 2
    assert "$ecret" not in done.out + "".join(
        path.read_text() for path in tmp_path.rglob("*") if path.is_file()
    )


def test_sigterm_keeps_what_was_measured(slurm, serve, tmp_path):
    server = serve()
    flags = ("--rate", "20", "--duration", "60s", "--slurm", "--nodes", "2", "--jsonl", "-")
    client = start(tmp_path, "load", server.url, *flags)
    eventually(lambda: len(server.requests) > 25)
    client.send_signal(signal.SIGTERM)
    summary = Finished(0, client.communicate(timeout=60)[0].decode(), "").summary
    assert client.returncode == 143
    assert (summary["sent"], summary["passed"]) == (len(server.requests), False)
    eventually(lambda: slurm.queue() == [])


def test_a_lost_client_leaves_no_summary(slurm, serve, tmp_path):
    server = serve()
    flags = ("--rate", "20", "--duration", "60s", "--slurm", "--nodes", "2", "--jsonl", "-")
    client = start(tmp_path, "load", server.url, *flags)
    eventually(lambda: len(server.requests) > 25)
    slurm.cut_power("n2")
    *measured, warning, end = map(json.loads, client.communicate(timeout=90)[0].splitlines())
    assert {record["kind"] for record in measured} == {"environment", "request", "second"}
    assert (client.returncode, warning["id"], end["status"]) == (2, "interrupted", "failed")


def test_nobody_waits_for_a_client_that_a_signal_has_ended(slurm, serve, tmp_path):
    server = serve()
    client = start(
        tmp_path, "load", server.url, "--rate", "10,20,30", "--duration", "2s", "--slurm", "--nodes", "2"
    )
    eventually(lambda: server.requests)
    assert not list(tmp_path.rglob("order"))
    for pid in slurm.processes_on("n2"):
        os.kill(pid, signal.SIGTERM)
    client.communicate(timeout=60)
    assert client.returncode == 2


def test_more_nodes_than_there_are(slurm, run, serve):
    assert (
        "PartitionNodeLimit" in run("load", serve().url, "--rate", 5, "--slurm", "--nodes", 3, status=2).err
    )
    assert slurm.queue() == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--concurrency", 1], "cannot be split over 2 nodes"),
        (["--rate", 5, "--body", "/dev/stdin"], "a file that they all see"),
        (["--rate", 5, "--body", "absent"], "absent"),
        (["--rate", 5, "--", "--partition=absent"], "Invalid partition name"),
    ],
)
def test_refusals(slurm, run, serve, flags, message):
    server = serve()
    assert message in run("load", server.url, *TWO, *flags, status=2).err
    assert server.requests == []
