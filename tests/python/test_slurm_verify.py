"""`verify --slurm`, on a real Slurm whose nodes have made-up GPUs."""

import shutil

import pytest
from share_machine import by_name


@pytest.fixture
def verify(slurm, run, fake_gpus, tmp_path):
    def verify(*flags, on_n2=None, status=1):
        """It is 1 even for healthy cards, since no probe can start on them."""
        shutil.copy(fake_gpus(2, on_n2)["FAKE_NVML"], tmp_path / "n2.txt")
        env = fake_gpus(2) | {"ON_n2_FAKE_NVML": str(tmp_path / "n2.txt")}
        return run("verify", "--slurm", "--jsonl", "-", *flags, env=env, status=status)

    return verify


def test_the_odd_card_stands_out(verify, run):
    done = verify(on_n2={"1.GetEnforcedPowerLimit": 200_000})
    nodes = by_name(done, "node")
    assert [(node["gpus"], node["outliers"]) for node in nodes.values()] == [(2, []), (2, ["power limit"])]
    (outlier,) = [finding for finding in done.records("finding") if finding["id"] == "outlier"]
    assert (outlier["devices"], outlier["measured"], outlier["expected"]) == (["n2 cuda:1"], "200 W", "300 W")
    assert "2 × Tesla V100" in run("report", "-", input=done.out.encode()).out
    assert "200 W" in run("report", nodes["n2"]["results"]).out


@pytest.mark.parametrize("options", [[], ["--", "--gres=gpu:2"]])
def test_a_card_that_has_gone_fails_its_node(verify, options):
    findings = verify(*options, on_n2={"Count": 1}).records("finding")
    assert [(f["devices"], f["status"]) for f in findings if f["id"] == "gpu-count"] == [(["n2"], "fail")]


@pytest.mark.parametrize(
    ("fault", "check", "status"), [({"1.Fabric": "2 0"}, "fabric", "fail"), ({"Init": 18}, "gpu", "error")]
)
def test_a_fault_fails_its_node(verify, fault, check, status):
    done = verify("--", "--nodelist=n2", on_n2=fault)
    assert [f["status"] for f in done.records("finding") if f["id"] == check] == [status]
    assert by_name(done, "node")["n2"]["status"] == "fail"


def test_a_node_that_is_down_is_named_and_not_waited_for(slurm, verify):
    slurm.ask("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=test")
    nodes = by_name(verify(), "node")
    assert (nodes["n1"]["status"], nodes["n1"]["reason"]) == (
        "error",
        "not verified: Slurm has it as drained",
    )
    assert nodes["n2"]["gpus"] == 2


@pytest.mark.parametrize(
    "options", [["-w", "n2"], ["--nodel=n2"], ["--partition=urgent", "--exclude", "n[1]"]]
)
def test_only_the_nodes_asked_for(verify, options):
    assert list(by_name(verify("--", *options), "node")) == ["n2"]


def test_a_busy_node_that_is_then_drained_is_given_up(slurm, verify):
    drain = "sleep 2; scontrol update NodeName=n2 State=DRAIN Reason=test; sleep 60"
    slurm.ask("sbatch", "--nodelist=n2", "--exclusive", "--output=/dev/null", f"--wrap={drain}")
    assert by_name(verify(), "node")["n2"]["reason"] == "not verified: Slurm has it as draining"


def test_an_unknown_node_is_refused(verify):
    assert "n3" in verify("--", "--nodelist=n[2-3]", status=2).err
