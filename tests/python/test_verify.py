import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, ROOT

REPORTS = Path(os.environ.get("FULLWARP_SMI_REPORTS", ROOT.parent / "shared/nvidia-smi"))
TWO_V100 = ROOT / "tests/verify/made-up-two-v100.jsonl"
HAS_DRIVER = Path("/dev/nvidiactl").exists()
without_a_driver = pytest.mark.skipif(HAS_DRIVER, reason="needs a machine without a GPU")


@pytest.fixture
def verify(run):
    return lambda *arguments, **options: run("verify", "--jsonl", "-", *arguments, **options)


def statuses(finished, *wanted):
    return {f["id"]: f["status"] for f in finished.records("finding") if not wanted or f["status"] in wanted}


def tool(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return str(folder / name)


@pytest.fixture
def toolkit(tmp_path):
    """The environment with a stand-in for nvcc, and no Python."""

    def toolkit(version, compiles="true"):
        script = (
            f'case $1 in --version) echo "release {version}, V{version}.1";; --list*) ;; *) {compiles};; esac'
        )
        return {
            "CUDACXX": tool(tmp_path, "nvcc", script),
            "CUDA_HOME": str(tmp_path),
            "FULLWARP_PYTHON": "no-such-python",
        }

    return toolkit


@pytest.mark.parametrize(
    ("name", "capability", "memory", "instances", "problems"),
    [
        ("a100-sxm4-v12", "8.0", 81920, 4, {"mig": "warn"}),
        ("a10g", "8.6", 23028, 0, {}),
        ("gtx-1660-ti", "7.5", 5912, 0, {}),
        ("quadro-p400", "6.1", 1998, 0, {}),
        ("rtx-3080-v12", "8.6", 10240, 0, {}),
        ("rtx-3080-v13", "8.6", 10240, 0, {}),
        ("rtx-3090-v12", "8.6", 24576, 0, {"power-limit": "warn"}),
    ],
)
def test_real_reports_of_nvidia_smi(verify, name, capability, memory, instances, problems):
    if not REPORTS.exists():
        pytest.skip("needs telegraf's reports, in FULLWARP_SMI_REPORTS")
    finished = verify("--from", REPORTS / f"{name}.xml")
    (gpu,) = finished.records("gpu")
    assert (gpu["capability"], gpu["memory_MiB"], len(gpu["mig_instances"])) == (
        capability,
        memory,
        instances,
    )
    assert statuses(finished, "warn", "fail", "error") == problems
    assert statuses(verify("--from", "-", input=finished.out.encode())) == statuses(finished)


def report(inside, driver="535.54.03"):
    return nested("nvidia_smi_log", f"{nested('driver_version', driver)}\n<gpu>{inside}</gpu>").encode()


def nested(path, value):
    tags = path.split("/")
    return "".join(f"<{tag}>" for tag in tags) + value + "".join(f"</{tag}>" for tag in reversed(tags))


@pytest.mark.parametrize(
    ("path", "value", "check", "status"),
    [
        ("ecc_errors/volatile/double_bit/total", "1", "ecc-errors", "fail"),
        ("ecc_errors/volatile/double_bit/l2_cache", "1", "ecc-errors", "fail"),
        ("ecc_errors/aggregate_uncorrectable_sram_sources/sram_l2", "1", "ecc-errors", "warn"),
        ("ecc_errors/volatile/dram_uncorrectable", "2", "ecc-errors", "fail"),
        ("ecc_errors/volatile/sram_uncorrectable_parity", "2", "ecc-errors", "fail"),
        ("ecc_errors/aggregate/sram_uncorrectable", "2", "ecc-errors", "warn"),
        ("ecc_errors/volatile/dram_uncorrectable", "N/A", "ecc-errors", "skip"),
        ("retired_pages/double_bit_retirement/retired_count", "3", "retired-memory", "warn"),
        ("retired_pages/pending_blacklist", "Yes", "retired-memory", "fail"),
        ("remapped_rows/remapped_row_failure", "Yes", "retired-memory", "fail"),
        (
            "clocks_throttle_reasons/clocks_throttle_reason_sw_thermal_slowdown",
            "Active",
            "throttling",
            "warn",
        ),
        ("clocks_event_reasons/clocks_event_reason_hw_slowdown", "Active", "throttling", "warn"),
        ("clocks_event_reasons/clocks_event_reason_hw_thermal_slowdown", "Active", "throttling", "fail"),
        ("ecc_errors/aggregate/sram_threshold_exceeded", "Yes", "retired-memory", "fail"),
        ("gpu_recovery_action", "Reset", "retired-memory", "fail"),
        ("gpu_recovery_action", "Not Supported", "retired-memory", "skip"),
        ("gpu_recovery_action", "Insufficient Permissions", "retired-memory", "skip"),
        ("processes/process_info/type", "C", "other-processes", "warn"),
        ("processes/process_info/type", "G", "other-processes", "pass"),
        ("processes", "Not Supported", "other-processes", "skip"),
        ("mig_mode/current_mig", "Enabled", "mig", "fail"),
    ],
)
def test_each_spelling_of_a_fault(verify, path, value, check, status):
    finished = verify("--from", "-", input=report(nested(path, value)), status=int(status == "fail"))
    assert statuses(finished)[check] == status


def test_a_cards_capability_comes_from_its_name_where_nothing_else_tells(verify):
    cards = {
        "GeForce GTX 1070 Ti": "6.1",
        "Tesla V100-PCIE-32GB": "7.0",
        "Tesla T4": "7.5",
        "Quadro RTX 6000": "7.5",
        "NVIDIA A30": "8.0",
        "NVIDIA RTX A5000": "8.6",
        "NVIDIA RTX 4000 SFF Ada Generation": "8.9",
        "NVIDIA H100 80GB HBM3": "9.0",
        "NVIDIA B200": "10.0",
        "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition": "12.0",
        "NVIDIA Z9000": None,
    }
    text = report("</gpu><gpu>".join(nested("product_name", name) for name in cards), driver="590.44.01")
    finished = verify("--from", "-", input=text, status=1)
    assert {gpu["name"]: gpu["capability"] for gpu in finished.records("gpu")} == cards
    assert [f["devices"] for f in finished.records("finding") if f["status"] == "fail"] == [
        ["GPU 0"],
        ["GPU 1"],
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (b"", "it is empty"),
        (b"==NVSMI LOG==\nDriver Version : 535", "describes no GPU"),
        (b"<html/>", "no <nvidia_smi_log>"),
        (report("")[:-9], "input:2: it is not whole XML"),
        (report(nested("fb_memory_usage/total", "16,384 MiB")), 'input:2: <total> is "16,384 MiB"'),
        (report(nested("fb_memory_usage/total", "-5 MB")), 'input:2: <total> is "-5 MB"'),
        (b"<nvidia_smi_log/>", "describes no GPU"),
    ],
)
def test_a_file_that_is_no_report_is_refused(verify, text, complaint):
    assert complaint in verify("--from", "-", input=text, status=2).err


def test_a_file_with_the_fewest_fields_is_judged(verify):
    records = [
        {"kind": "environment", "schema": 1},
        {"kind": "gpu", "name": "Tesla V100-SXM2-16GB"},
        {"kind": "software", "name": "CUDA", "version": "13.0"},
        {"kind": "probe", "name": "peer-bandwidth", "devices": [0, 1], "value": 12, "peak": 150},
        {"kind": "probe", "name": "matrix-rate", "dtype": "fp16", "devices": [0], "value": 97.7},
        {"kind": "probe", "name": "matrix-rate", "dtype": "bf16", "devices": [0], "value": 10.2},
    ]
    text = "\n".join(map(json.dumps, records)).encode()
    finished = verify("--from", "-", "--playbook", "v100", input=text, status=1)
    assert statuses(finished, "fail", "warn") == {
        "cuda": "fail",
        "peer-bandwidth": "fail",
    }
    assert claims_of(finished)["fp16-not-bf16"]["result"] == "holds"


def test_a_stored_error_stays_an_error(verify):
    lost = {"kind": "finding", "id": "launch-latency", "status": "error", "message": "it hung"}
    finished = verify("--from", "-", input=TWO_V100.read_bytes() + json.dumps(lost).encode(), status=1)
    assert statuses(finished, "error", "fail") == {"launch-latency": "error"}


def test_with_no_gpu_it_says_why_and_checks_the_host(verify):
    finished = verify(env={"CUDA_VISIBLE_DEVICES": ""}, status=2)
    assert re.search("no GPU: (no NVIDIA driver|CUDA_VISIBLE_DEVICES)", finished.err)
    assert {"gpu", "glibc", "host-compiler", "trial-compile"} <= statuses(finished).keys()
    torch = pytest.importorskip("torch")
    (found,) = (s for s in finished.records("software") if s["name"] == "torch")
    assert found["version"] == torch.__version__
    assert found["architectures"] == (torch._C._cuda_getArchFlags() or "").split()


def test_a_pytorch_whose_library_does_not_tell_is_imported(verify, toolkit, tmp_path):
    package = tmp_path / "site/torch"
    package.mkdir(parents=True)
    (package / "version.py").write_text("__version__, cuda = '2.11.0+cu128', '12.8'")
    environment = toolkit("12.9") | {"FULLWARP_PYTHON": sys.executable, "PYTHONPATH": str(package.parent)}
    environment["CUDA_VISIBLE_DEVICES"] = ""
    (package / "__init__.py").write_text(
        "from .version import __version__\nclass _C:\n  _cuda_getArchFlags = lambda: 'sm_75'"
    )
    assert ["sm_75"] in [s["architectures"] for s in verify(env=environment, status=2).records("software")]
    (package / "__init__.py").write_text("raise ImportError('libcudnn.so.9 is missing')")
    (error,) = (f for f in verify(env=environment, status=2).records("finding") if f["status"] == "error")
    assert "libcudnn.so.9" in error["message"]


@without_a_driver
def test_the_libcuda_that_loads_tells_what_the_driver_supports(verify, fake_gpus, toolkit):
    environment = fake_gpus(0, {"Driver": "535.183.06"}) | toolkit("13.0")
    assert statuses(verify(env=environment, status=2))["cuda-driver"] == "fail"
    # As cuda-compat does, this puts a libcuda for CUDA 13.0 first.
    environment["LD_LIBRARY_PATH"] += f":{BUILD / 'tests/fake_cuda'}"
    finished = verify(env=environment, status=2)
    assert [s["version"] for s in finished.records("software") if s["name"] == "libcuda"] == ["13.0"]
    assert statuses(finished)["cuda-driver"] == "pass"


@without_a_driver
def test_a_card_that_cuda_cannot_use_is_still_judged(run, verify, fake_gpus, toolkit):
    spoilt = {"0.GetCurrPcieLinkWidth": 8, "0.GetTotalEccErrors.1.0": 2, "0.GetRemappedRows": "0 1 0 0"}
    broken = "echo 'crt/math.h(9): error: sinpi clashes' >&2; echo 1 error detected >&2; exit 1"
    finished = verify(env=fake_gpus(1, spoilt) | toolkit("13.0", broken), status=1)
    found = statuses(finished, "warn", "fail")
    assert found == {
        "cuda": "fail",
        "trial-compile": "fail",
        "pcie-width": "warn",
        "ecc-errors": "fail",
    }
    assert statuses(finished)["probes"] == ("skip" if "without CUDA" in run("--version").out else "error")
    assert "sinpi clashes" in finished.out


@without_a_driver
@pytest.mark.parametrize(
    ("visible", "widths"),
    [("2,0", [4, 16]), ("GPU-00000001", [8]), ("MIG-abc,GPU-00000000", [4, 16]), ("1,9,0", [8]), ("", [])],
)
def test_each_cuda_device_gets_its_own_card(run, verify, fake_gpus, toolkit, visible, widths):
    changes = {"1.GetCurrPcieLinkWidth": 8, "2.GetCurrPcieLinkWidth": 4, "2.GetMaxMigDeviceCount": 7}
    changes |= {"2.GetMigDeviceHandleByIndex.3": 10, "9.GetUUID": "MIG-abc"}
    environment = fake_gpus(3, changes) | toolkit("12.9") | {"CUDA_VISIBLE_DEVICES": visible}
    # A build with CUDA cannot start its probes on these cards, which is an error.
    with_cards = int("without CUDA" not in run("--version").out)
    finished = verify(env=environment, status=with_cards if widths else 2)
    assert [(g["device"], g["pcie_width"]) for g in finished.records("gpu")] == [
        (f"cuda:{i}", width) for i, width in enumerate(widths)
    ]


@without_a_driver
@pytest.mark.parametrize(
    ("changes", "status", "reason"),
    [({"Init": 18}, 2, "version mismatch"), ({"1.Open": 15}, 1, "GPU is lost")],
)
def test_a_sick_driver_is_named(verify, fake_gpus, toolkit, changes, status, reason):
    assert reason in verify(env=fake_gpus(2, changes) | toolkit("12.9"), status=status).out


def claims_of(finished):
    return {claim["id"]: claim for claim in finished.records("claim")}


@pytest.fixture
def play(verify, toolkit):
    """Tries a playbook here, as on a machine with no GPU."""
    environment = toolkit("12.9") | {"CUDA_VISIBLE_DEVICES": ""}
    return lambda *arguments: claims_of(verify("--playbook", *arguments, env=environment, status=2))


def test_version_1_of_the_playbook_format(play, tmp_path):
    awkward = tmp_path / "it's $(a) file"
    awkward.write_text("speed: 20")
    golden = ROOT / "tests/golden/playbook-version-1.toml"
    claims = play(golden, "--set", f"figures={awkward}")
    assert {id: claim["result"] for id, claim in claims.items()} == {
        "faster": "holds",
        "slower": "does_not_hold",
        "broken": "not_testable",
        "probes": "not_testable",
        "saved": "not_testable",
        "facts": "holds",
        "context": "not_testable",
    }
    assert (claims["faster"]["ratio"], claims["faster"]["recommendation"]) == (pytest.approx(2), "Do.")
    assert "no luck" in claims["broken"]["recommendation"]
    assert "--set figures=FILE" in play(golden)["faster"]["recommendation"]


def test_version_1_of_the_rules_format(verify):
    finished = verify("--from", TWO_V100, "--rules", ROOT / "tests/golden/rules-version-1.toml")
    assert statuses(finished, "warn").keys() == {"site-driver", "memory-bandwidth"}
    assert "It cannot run Site kernels" in finished.out


def test_a_playbook_leaves_the_exit_status_alone_and_exports_as_markdown(run):
    out = run("verify", "--from", TWO_V100, "--playbook", "v100", "--markdown", "-").out
    assert "| fp16-not-bf16 | holds |" in out
    assert "neto007/v100-stack" in out
    assert "It has: model" in run("verify", "--playbook", "v100", "--set", "modle=x", status=2).err


def test_ecc_is_judged_from_two_saved_runs(verify, tmp_path):
    off = TWO_V100.read_text().replace('"ecc":true', '"ecc":false').replace("823.2", "823.5")
    (tmp_path / "off.jsonl").write_text(off)

    def claim(on, off):
        arguments = ("--playbook", "v100", "--set", f"ecc_on={on}", "--set", f"ecc_off={off}")
        return claims_of(verify("--from", TWO_V100, *arguments))["ecc-off"]

    assert claim(TWO_V100, "off.jsonl")["result"] == "does_not_hold"
    assert "unknown" not in claim(TWO_V100, "off.jsonl")["measured"]
    assert "ecc: off wanted, on here" in claim(TWO_V100, TWO_V100)["recommendation"]
    (tmp_path / "silent.jsonl").write_text(off.replace('"ecc":false,', ""))
    assert claim(TWO_V100, "silent.jsonl")["measured"].endswith("; unknown in B: ecc")


@pytest.fixture
def context_claim(verify):
    def context_claim(model):
        finished = verify("--from", TWO_V100, "--playbook", "v100", "--set", f"model={model}")
        return claims_of(finished)["default-context"]

    return context_claim


def test_the_default_context_is_computed_from_a_real_gguf_header(context_claim, tmp_path):
    from gguf_model import write_model

    # 2 layers * 2 heads * (16 + 16) * 2 bytes a token, in 2 * 15 GiB.
    model = write_model(tmp_path / "long.gguf", context=1 << 30)
    claim = context_claim(model)
    assert claim["result"] == "holds"
    assert f"-c {((30 << 30) - model.stat().st_size) // 256} " in claim["recommendation"]
    assert context_claim(write_model(tmp_path / "short.gguf"))["result"] == "does_not_hold"


def test_a_damaged_gguf_header_does_not_end_the_run(context_claim, tmp_path):
    from gguf_model import write_model

    model = write_model(tmp_path / "long.gguf", context=1 << 30)
    whole, draw = model.read_bytes(), random.Random(1)
    model.write_bytes(whole[:100])
    assert "cut short" in context_claim(model)["recommendation"]
    for _ in range(30):
        damaged = bytearray(whole[: draw.choice([draw.randrange(500), len(whole)])] + b"\0")
        damaged[draw.randrange(min(500, len(damaged)))] = 255
        model.write_bytes(damaged)
        assert context_claim(model)["recommendation"]


def test_the_llama_claims_run_the_real_llama_bench(play, llama_bench, tiny_model, tmp_path):
    short = tool(tmp_path, "bench", f'exec {llama_bench} -p 8 -n 4 -t 1 "$@"')
    text = (
        (ROOT / "playbooks/v100.toml")
        .read_text()
        .replace("llama_bench = true", "llama_bench = true\nruns = 3\nwarmup = 0")
    )
    (tmp_path / "v100.toml").write_text(text)
    inputs = {"model": tiny_model, "llama_bench": short, "llama_bench_rebuilt": short, "llama_cli": "absent"}
    claims = play("v100.toml", *(f"--set={key}={value}" for key, value in inputs.items()))
    assert re.match(r"pp8 .* t/s.*; tg4 ", claims["llama-flash-attention"]["measured"])
    assert "same-settings" not in claims["llama-flash-attention"]["measured"]
    assert "same-settings" in claims["rebuild"]["measured"]


@pytest.mark.gpu
def test_a_real_gpu_gives_right_data_and_agrees_with_nvidia_smi(verify):
    finished = verify("--playbook", "general")
    probes = finished.records("probe")
    assert len(probes) >= 10
    assert all(probe["data_ok"] and 0 < probe["value"] < (probe["peak"] or 1e9) for probe in probes)
    assert claims_of(finished)["flash-attention"]["result"] == "holds"
    assert statuses(verify("--from", "-", input=finished.out.encode())) == statuses(finished)

    ours = finished.records("gpu")[0]
    xml = subprocess.check_output(["nvidia-smi", "-q", "-x", "-i", ours["pci_bus_id"]])
    (theirs,) = verify("--from", "-", input=xml).records("gpu")
    stable = "capability power_limit_W default_power_limit_W pcie_max_width pcie_max_generation ecc mig"
    stable += " compute_mode recovery_action fabric_state fabric_status fabric_faults sram_threshold_exceeded"
    stable += " unrepairable_memory channel_repair_pending tpc_repair_pending slowdown_margin_C licensed"
    for key in [
        *stable.split(),
        "remapped_rows",
        "ecc_uncorrected_lifetime",
        "repair_pending",
        "retired_pages",
    ]:
        assert ours[key] == theirs[key], key
    assert verify(env={"CUDA_VISIBLE_DEVICES": ours["uuid"]}).records("gpu")[0]["ecc"] == ours["ecc"]
