"""A made-up healthy H100 and its faults, as nvidia-smi's report tells them and as NVML does."""

COUNTER = "clocks_event_reasons_counters/clocks_event_reasons_counters_"
REASON = "clocks_event_reasons/clocks_event_reason_"
LICENSE = "vgpu_software_licensed_product/license_status"

HEALTHY_REPORT = {
    "product_name": "NVIDIA H100 80GB HBM3",
    "pci/pci_bus_id": "00000000:01:00.0",
    "pci/replay_counter": "3",
    "pci/replay_rollover_counter": "0",
    "compute_mode": "Default",
    "gpu_recovery_action": "None",
    f"{REASON}hw_slowdown": "Not Active",
    f"{COUNTER}sw_therm_slowdown": "4000000 us",
    f"{COUNTER}hw_therm_slowdown": "0 us",
    f"{COUNTER}hw_power_brake": "0 us",
    "ecc_errors/volatile/dram_correctable": "0",
    "ecc_errors/volatile/dram_uncorrectable": "0",
    "ecc_errors/aggregate/dram_uncorrectable": "0",
    "ecc_errors/aggregate/sram_threshold_exceeded": "No",
    "ecc_errors/channel_repair_pending": "No",
    "ecc_errors/tpc_repair_pending": "No",
    "ecc_errors/unrepairable_memory": "No",
    "remapped_rows/remapped_row_corr": "0",
    "remapped_rows/remapped_row_pending": "No",
    "remapped_rows/remapped_row_failure": "No",
    "remapped_rows/row_remapper_histogram/row_remapper_histogram_none": "0 bank(s)",
    "temperature/gpu_temp": "40 C",
    "temperature/gpu_temp_tlimit": "47 C",
    "temperature/gpu_temp_slow_tlimit_threshold": "-2 C",
    "temperature/memory_temp": "45 C",
    "applications_clocks/graphics_clock": "1980 MHz",
    "default_applications_clocks/graphics_clock": "1980 MHz",
    "fabric/state": "Completed",
    "fabric/status": "Success",
}
HEALTHY_NVML = {
    "GetName": "NVIDIA H100 80GB HBM3",
    "GetCudaComputeCapability": "9 0",
    "GetPcieReplayCounter": 3,
    "Field.95": 0,
    "GetComputeMode": 0,
    "Field.230": 0,
    "Field.269": 4_000_000_000,
    "Field.270": 0,
    "Field.271": 0,
    "GetTotalEccErrors.0.0": 0,
    "GetTotalEccErrors.1.0": 0,
    "GetTotalEccErrors.1.1": 0,
    "GetSramEccErrorStatus": "0 0 0 0 0",
    "GetRepairStatus": "0 0",
    "GetUnrepairableMemoryFlag_v1": 0,
    "GetRemappedRows": "0 0 0 0",
    "GetRowRemapperHistogram": "2560 0 0 0 0",
    "GetTemperature.0": 40,
    "GetMarginTemperature": 47,
    "Field.194": -2,
    "Field.82": 45,
    "GetApplicationsClock.0": 1980,
    "GetDefaultApplicationsClock.0": 1980,
    "Fabric": "3 0",
}


def before_ada(die, memory):
    """A card whose limits are temperatures, and not margins."""
    report = {
        "gpu_temp": f"{die} C",
        "memory_temp": f"{memory} C",
        "gpu_temp_tlimit": "N/A",
        "gpu_temp_slow_tlimit_threshold": "N/A",
        "gpu_temp_max_threshold": "92 C",
        "gpu_temp_slow_threshold": "89 C",
        "gpu_temp_max_mem_threshold": "95 C",
        "gpu_temp_max_gpu_threshold": "85 C",
    }
    nvml = {"GetTemperature.0": die, "Field.82": memory, "GetMarginTemperature": "error 3"}
    nvml |= {f"GetTemperatureThreshold.{which}": limit for which, limit in enumerate([92, 89, 95, 85])}
    return {f"temperature/{tag}": value for tag, value in report.items()}, nvml


def fabric_health(tag, value, mask, summary=0):
    return {f"fabric/health/{tag}": value}, {"Fabric": f"3 0 {mask} {summary}"}


def old_reset_flags(reset, drain):
    report = {"reset_required": reset, "drain_and_reset_recommended": drain}
    return (
        {"gpu_recovery_action": "N/A"} | {f"gpu_reset_status/{tag}": value for tag, value in report.items()},
        {"Field.230": "error 2", "Field.226": int(reset == "Yes"), "Field.227": int(drain == "Yes")},
    )


def vgpu(status, state):
    return {LICENSE: status}, {"GetVirtualizationMode": 2, "GetGridLicensableFeatures": f"1 1 {state}"}


# The check, its status, words of its message, and the fault in the report and in NVML.
CASES = [
    ("fabric", "pass", "has joined", {}, {}),
    ("fabric", "pass", "has joined", {"fabric/status": "NVML_SUCCESS"}, {}),
    ("fabric", "pass", "has joined", *fabric_health("summary", "Healthy", 0x11AA, 1)),
    (
        "fabric",
        "skip",
        "no NVLink fabric",
        {"fabric/state": "Not Supported", "fabric/status": "N/A"},
        {"Fabric": "0 0"},
    ),
    (
        "fabric",
        "fail",
        "In Progress",
        {"fabric/state": "In Progress", "fabric/status": "N/A"},
        {"Fabric": "2 0"},
    ),
    (
        "fabric",
        "fail",
        "Not Started",
        {"fabric/state": "Not Started", "fabric/status": "N/A"},
        {"Fabric": "1 0"},
    ),
    ("fabric", "fail", "Unknown Error", {"fabric/status": "Unknown Error"}, {"Fabric": "3 999"}),
    ("fabric", "fail", "Not Supported", {"fabric/status": "Not Supported"}, {"Fabric": "3 3"}),
    (
        "fabric",
        "fail",
        "Insufficient Resources",
        {"fabric/status": "Insufficient Resources"},
        {"Fabric": "3 23"},
    ),
    ("fabric", "fail", ": unhealthy", *fabric_health("summary", "Unhealthy", 0, 2)),
    ("fabric", "warn", "limited-capacity", *fabric_health("summary", "Limited Capacity", 0, 3)),
    ("fabric", "warn", "degraded-bandwidth", *fabric_health("bandwidth", "Degraded", 1)),
    ("fabric", "warn", "route-recovery", *fabric_health("route_recovery_in_progress", "True", 1 << 2)),
    ("fabric", "fail", "route-unhealthy", *fabric_health("route_unhealthy", "True", 1 << 4)),
    ("fabric", "warn", "access-timeout", *fabric_health("access_timeout_recovery", "True", 1 << 6)),
    ("fabric", "fail", "incorrect-conf", *fabric_health("incorrect_configuration", "No Partition", 4 << 8)),
    ("fabric", "warn", "no-partition", *fabric_health("partition_assigned", "False", 2 << 12)),
    (
        "retired-memory",
        "fail",
        "SRAM",
        {"ecc_errors/aggregate/sram_threshold_exceeded": "Yes"},
        {"GetSramEccErrorStatus": "1"},
    ),
    (
        "retired-memory",
        "fail",
        "than it can repair",
        {"ecc_errors/unrepairable_memory": "Yes"},
        {"GetUnrepairableMemoryFlag_v1": 1},
    ),
    (
        "retired-memory",
        "fail",
        "channel",
        {"ecc_errors/channel_repair_pending": "Yes"},
        {"GetRepairStatus": "1 0"},
    ),
    ("retired-memory", "fail", "TPC", {"ecc_errors/tpc_repair_pending": "Yes"}, {"GetRepairStatus": "0 1"}),
    (
        "retired-memory",
        "fail",
        "waiting",
        {"remapped_rows/remapped_row_pending": "Yes"},
        {"GetRemappedRows": "0 0 1 0"},
    ),
    (
        "retired-memory",
        "warn",
        "no spare row left: 1",
        {"remapped_rows/row_remapper_histogram/row_remapper_histogram_none": "1 bank(s)"},
        {"GetRowRemapperHistogram": "2559 0 0 0 1"},
    ),
    *[
        ("retired-memory", "fail", f'"{action}"', {"gpu_recovery_action": action}, {"Field.230": number})
        for number, action in enumerate(["Reset", "Reboot", "Drain P2P", "Drain and Reset"], 1)
    ],
    ("retired-memory", "fail", '"Reset"', *old_reset_flags("Yes", "No")),
    ("retired-memory", "fail", '"Drain and Reset"', *old_reset_flags("No", "Yes")),
    ("retired-memory", "pass", "rows: 0", *old_reset_flags("No", "No")),
    (
        "retired-memory",
        "pass",
        "rows: 0",
        {"gpu_recovery_action": "Requested functionality has been deprecated"},
        {"Field.230": "error 26"},
    ),
    (
        "ecc-errors",
        "fail",
        ": 2",
        {"ecc_errors/volatile/sram_uncorrectable_secded": "2"},
        {"GetSramEccErrorStatus": "0 0 2"},
    ),
    (
        "ecc-errors",
        "warn",
        ": 3",
        {"ecc_errors/aggregate/sram_uncorrectable_parity": "3"},
        {"GetSramEccErrorStatus": "0 0 0 3"},
    ),
    (
        "ecc-errors",
        "fail",
        ": 1",
        {"mig_devices/mig_device/ecc_error_count/volatile_count/sram_uncorrectable": "1"},
        {"GetMaxMigDeviceCount": 1, "GetMigDeviceHandleByIndex.0": 1, "GetMemoryErrorCounter.1.0.7": 1},
    ),
    ("compute-mode", "fail", "Prohibited", {"compute_mode": "Prohibited"}, {"GetComputeMode": 2}),
    ("compute-mode", "pass", "Exclusive", {"compute_mode": "Exclusive_Process"}, {"GetComputeMode": 3}),
    ("vgpu-license", "fail", "no licence", *vgpu("Unlicensed (Restricted)", 0)),
    ("vgpu-license", "pass", "licensed", *vgpu("Licensed (Expiry: 2030-1-1 0:0:0 GMT)", 1)),
    (
        "temperature",
        "warn",
        "margin is -1",
        {"temperature/gpu_temp_tlimit": "-1 C"},
        {"GetMarginTemperature": -1},
    ),
    (
        "temperature",
        "fail",
        "margin is -3",
        {"temperature/gpu_temp_tlimit": "-3 C"},
        {"GetMarginTemperature": -3},
    ),
    ("temperature", "pass", "below", *before_ada(84, 94)),
    ("temperature", "warn", "GPU is at 86", *before_ada(86, 60)),
    ("temperature", "warn", "memory is at 96", *before_ada(60, 96)),
    ("temperature", "fail", "GPU is at 90", *before_ada(90, 60)),
    (
        "past-slowdowns",
        "warn",
        "power brake",
        {f"{COUNTER}hw_power_brake": "2000000 us"},
        {"Field.271": 2 * 10**9},
    ),
    (
        "past-slowdowns",
        "warn",
        "protection",
        {f"{COUNTER}hw_therm_slowdown": "5000000 us"},
        {"Field.270": 5 * 10**9},
    ),
    (
        "past-slowdowns",
        "warn",
        "Heat",
        {f"{COUNTER}sw_therm_slowdown": "600000000 us"},
        {"Field.269": 600 * 10**9},
    ),
    (
        "throttling",
        "fail",
        "power-brake",
        {f"{REASON}hw_power_brake_slowdown": "Active"},
        {"GetCurrentClocksEventReasons": 0x80},
    ),
    (
        "throttling",
        "warn",
        "900 MHz",
        {"applications_clocks/graphics_clock": "900 MHz"},
        {"GetApplicationsClock.0": 900},
    ),
    ("pcie-replays", "warn", ": 5000", {"pci/replay_counter": "5000"}, {"GetPcieReplayCounter": 5000}),
    ("pcie-replays", "warn", "retrained it: 2", {"pci/replay_rollover_counter": "2"}, {"Field.95": 2}),
    ("driver-queries", "fail", "GPU is lost", {"product_name": "GPU is lost"}, {"GetName": "error 15"}),
    (
        "driver-queries",
        "fail",
        "requires reset",
        {"performance_state": "[GPU requires reset]"},
        {"GetPerformanceState": "error 16"},
    ),
    (
        "driver-queries",
        "fail",
        "requires reset",
        {"gpu_recovery_action": "GPU requires reset"},
        {"Field.230": "error 16"},
    ),
    (
        "driver-queries",
        "fail",
        "temperature",
        {"temperature/gpu_temp": "Unknown Error"},
        {"GetTemperature.0": "error 999"},
    ),
    ("driver-queries", "warn", "fan", {"fan_speed": "Unknown Error"}, {"GetFanSpeed": "error 999"}),
    (
        "driver-queries",
        "warn",
        "pcie-replays",
        {"pci/replay_counter": "Unknown Error"},
        {"GetPcieReplayCounter": "error 999"},
    ),
    (
        "driver-queries",
        "warn",
        "memory-temperature",
        {"temperature/memory_temp": "Unknown Error"},
        {"Field.82": "error 999"},
    ),
    (
        "driver-queries",
        "fail",
        "infoROM",
        {"inforom_version/ecc_object": "Corrupted infoROM"},
        {"ValidateInforom": "error 14"},
    ),
    (
        "driver-queries",
        "pass",
        "no query",
        {"fan_speed": "Insufficient Permissions"},
        {"GetFanSpeed": "error 4"},
    ),
    (
        "driver-queries",
        "pass",
        "no query",
        {"processes/process_info/process_name": "timeout", "processes/process_info/type": "G"},
        {},
    ),
]
