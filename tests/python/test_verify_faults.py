"""`verify` on broken cards: live, from a report of nvidia-smi, and from saved results."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import GOLDEN
from made_up_faults import CASES, HEALTHY_NVML, HEALTHY_REPORT

pytestmark = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs a machine without a GPU")

NO_SOFTWARE = {"CUDACXX": "no-such-nvcc", "FULLWARP_PYTHON": "no-such-python"}
CHECKS = [
    "driver-queries",
    "fabric",
    "compute-mode",
    "vgpu-license",
    "temperature",
    "past-slowdowns",
    "pcie-replays",
    "ecc-errors",
    "retired-memory",
    "throttling",
]
FACTS = [
    "pcie_replays",
    "pcie_replay_rollovers",
    "banks_without_spare_rows",
    "sram_threshold_exceeded",
    "unrepairable_memory",
    "channel_repair_pending",
    "tpc_repair_pending",
    "licensed",
    "recovery_action",
    "compute_mode",
    "fabric_state",
    "fabric_status",
    "fabric_faults",
    "max_temperature_C",
    "slowdown_temperature_C",
    "memory_temperature_C",
    "max_memory_temperature_C",
    "thermal_margin_C",
    "slowdown_margin_C",
    "thermal_slowdown_s",
    "hardware_thermal_slowdown_s",
    "power_brake_s",
    "application_clock_MHz",
    "default_application_clock_MHz",
    "failed_queries",
    "repair_pending",
    "repair_failed",
    "ecc_uncorrected",
    "ecc_uncorrected_lifetime",
]


def report_with(changes, cards=1, attached=None):
    log = ElementTree.Element("nvidia_smi_log")
    ElementTree.SubElement(log, "driver_version").text = "580.95.05"
    ElementTree.SubElement(log, "attached_gpus").text = str(attached or cards)
    for _ in range(cards):
        card = ElementTree.SubElement(log, "gpu")
        for path, value in (HEALTHY_REPORT | changes).items():
            node = card
            for tag in path.split("/"):
                node = ElementTree.SubElement(node, tag) if node.find(tag) is None else node.find(tag)
            node.text = value
    return ElementTree.tostring(log)


def findings_of(finished, ids=CHECKS):
    return {f["id"]: (f["status"], f["message"]) for f in finished.records("finding") if f["id"] in ids}


@pytest.fixture
def judge(run):
    return lambda text, status: run("verify", "--from", "-", "--jsonl", "-", input=text, status=status)


@pytest.fixture
def live(run, fake_gpus):
    # No probe can start on these cards, which is an error in a build with CUDA.
    least = int("without CUDA" not in run("--version").out)

    def live(card, status=0, driver=None):
        changes = {f"0.{key}": value for key, value in (HEALTHY_NVML | card).items()} | (driver or {})
        return run(
            "verify", "--jsonl", "-", env=fake_gpus(1, changes) | NO_SOFTWARE, status=max(status, least)
        )

    return live


@pytest.mark.parametrize(("check", "status", "words", "in_report", "in_nvml"), CASES)
def test_a_fault_is_judged_alike_live_from_a_report_and_from_saved_results(
    live, judge, check, status, words, in_report, in_nvml
):
    exit_status = int(status == "fail")
    reported, here = judge(report_with(in_report), exit_status), live(in_nvml, exit_status)
    found = findings_of(reported)
    assert found[check][0] == status
    assert words in found[check][1]
    assert {id for id, (verdict, _) in found.items() if verdict in ("warn", "fail")} <= {check}
    assert findings_of(here) == found
    assert findings_of(judge(here.out.encode(), here.status)) == found
    (ours,), (theirs,) = here.records("gpu"), reported.records("gpu")
    assert {fact: ours[fact] for fact in FACTS} == {fact: theirs[fact] for fact in FACTS}


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_driver_tells_the_fabrics_state_too(live, version):
    finished = live({"Fabric": "2 0"}, 1, {"FabricVersion": version})
    assert finished.records("gpu")[0]["fabric_state"] == "In Progress"


@pytest.mark.parametrize(("driver", "seconds"), [("570.86.15", None), ("580.65.06", 1), ("580.82.07", 2)])
def test_the_counters_are_read_by_the_numbers_that_the_driver_has(live, driver, seconds):
    finished = live({"Field.253": 10**9, "Field.271": 2 * 10**9}, 0, {"Driver": driver})
    assert finished.records("gpu")[0]["power_brake_s"] == seconds


def test_a_card_that_is_passed_through_needs_no_licence(live):
    finished = live({"GetVirtualizationMode": 1, "GetGridLicensableFeatures": "1 1 0"})
    assert findings_of(finished)["vgpu-license"][0] == "skip"


HOT = {
    "temperature/gpu_temp": "94 C",
    "temperature/gpu_temp_max_gpu_threshold": "93 C",
    "clocks_event_reasons/clocks_event_reason_sw_thermal_slowdown": "Active",
    "clocks_event_reasons_counters/clocks_event_reasons_counters_sw_therm_slowdown": "900000000 us",
}
HEALED = {"ecc_errors/aggregate/dram_uncorrectable": "2", "remapped_rows/remapped_row_unc": "2"}


@pytest.mark.parametrize(("changes", "check"), [(HOT, "throttling"), (HEALED, "retired-memory")])
def test_one_cause_gives_one_warning(judge, changes, check):
    found = judge(report_with(changes), 0).records("finding")
    assert [one["id"] for one in found if one["status"] == "warn"] == [check]
    assert any(f"See `{check}`" in one["message"] for one in found)


def test_a_rule_may_name_a_card_by_its_number(run, tmp_path):
    (tmp_path / "r.toml").write_text(
        '[[rule]]\nid="mine"\nwhen={gpu="3090"}\nstatus="fail"\nmessage="No."\nremedy="Sell it."\n'
    )
    for name, status in ("NVIDIA GeForce RTX 3090", 1), ("NVIDIA GeForce RTX 4090", 0):
        run(
            "verify",
            "--from",
            "-",
            "--rules=r.toml",
            input=report_with({"product_name": name}),
            status=status,
        )


def test_mig_without_instances_fails_unless_the_report_ends_before_them(judge):
    cut = b"Driver Version : 580.95.05\nGPU 00000000:01:00.0\n    MIG Mode\n        Current : Enabled\n"
    assert findings_of(judge(cut, 0), ["mig"])["mig"][0] == "warn"
    whole = cut + b"    Accounting Mode : Disabled\n"
    assert findings_of(judge(whole, 1), ["mig"])["mig"][0] == "fail"


def test_the_tables_word_for_an_error_counts_as_one(judge):
    found = findings_of(judge(report_with({"temperature/gpu_temp": "ERR!"}), 1))
    assert found["driver-queries"] == ("fail", 'The driver answers "Unknown Error" for: temperature.')


@pytest.mark.parametrize("path", ["product_brand", "sparse_operation_mode", "encoder_stats/average_fps"])
def test_a_call_for_a_reset_counts_wherever_it_stands(judge, path):
    assert findings_of(judge(report_with({path: "GPU requires reset"}), 1))["driver-queries"][0] == "fail"


@pytest.mark.parametrize(("address", "status"), [("0000:01:00.0", "fail"), ("0000:02:00.0", "pass")])
def test_a_warning_beside_the_xml_counts_for_its_own_card(judge, address, status):
    text = report_with({}) + f"\r\nWARNING: infoROM is corrupted at gpu {address}\r\n".encode()
    assert findings_of(judge(text, int(status == "fail")))["driver-queries"][0] == status


def test_a_card_that_nvidia_smi_could_not_open_is_named(judge):
    lost = b"Unable to determine the device handle for GPU1: 0000:02:00.0: Unknown Error\n"
    assert findings_of(judge(lost + report_with({}), 1), ["gpu"]) == {"gpu": ("error", lost.decode().strip())}
    for text in (lost, report_with({})[:200] + b"\n" + lost):
        assert "0000:02:00.0: Unknown Error. Look for Xid" in judge(text, 2).err


@pytest.mark.parametrize(("cards", "status"), [(1, "skip"), (2, "warn"), (7, "error")])
def test_fewer_cards_than_are_attached(judge, cards, status):
    finished = judge(report_with({}, cards, attached=8), int(status == "error"))
    wanted = {"gpu": (status, f"The report describes {cards} of the machine's 8 GPUs.")}
    assert findings_of(finished, ["gpu"]) == wanted
    assert findings_of(judge(finished.out.encode(), finished.status), ["gpu"]) == wanted


def test_stored_faults_are_judged_again(judge):
    found = findings_of(judge((GOLDEN / "verify-faults-schema-1.jsonl").read_bytes(), 1))
    assert {id: status for id, (status, _) in found.items() if status in ("warn", "fail")} == {
        "driver-queries": "warn",
        "fabric": "fail",
        "retired-memory": "fail",
    }


def test_a_probe_that_cuda_cannot_start_is_an_error(run):
    (finding,) = run("_probe", "memory-bandwidth 0").records()
    assert (finding["id"], finding["status"]) == ("memory-bandwidth", "error")


@pytest.mark.parametrize("cause", ["cudaErrorUnsupportedPtxVersion", "cudaErrorNoKernelImageForDevice"])
def test_a_kernel_that_did_not_load_is_an_error_in_older_results_too(judge, cause):
    skip = {
        "id": "launch-latency",
        "status": "skip",
        "devices": ["cuda:0"],
        "message": f"CUDA failed ({cause})",
    }
    records = [{"kind": "environment", "schema": 1, "gpu": "NVIDIA B200"}, {"kind": "finding"} | skip]
    finished = judge("\n".join(map(json.dumps, records)).encode(), 1)
    assert findings_of(finished, ["launch-latency"])["launch-latency"][0] == "error"


@pytest.mark.parametrize(
    ("changes", "cause"), [({"Init": 18}, "version mismatch"), ({"0.Open": 15}, "GPU is lost")]
)
def test_a_survey_does_not_take_a_broken_gpu_for_none(run, fake_gpus, changes, cause):
    out = run("survey", "--no-torch", "--out", ".", env=fake_gpus(1, changes) | NO_SOFTWARE, status=1).out
    assert cause in out


@pytest.mark.parametrize(
    ("changes", "variables", "status"),
    [
        ({"Init": 18}, {}, "error"),
        ({"Init": 999}, {}, "error"),
        ({"Init": 18}, {"CUDA_VISIBLE_DEVICES": ""}, "skip"),
        ({"Count": 0}, {}, "skip"),
    ],
)
def test_a_driver_that_fails_is_an_error_and_no_gpu_is_a_skip(run, fake_gpus, changes, variables, status):
    finished = run("verify", "--jsonl", "-", env=fake_gpus(1, changes) | NO_SOFTWARE | variables, status=2)
    assert findings_of(finished, ["gpu"])["gpu"][0] == status
