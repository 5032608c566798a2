"""What gpufs's files should say, going by `nvidia-smi -q -x`."""

from __future__ import annotations

import re
import subprocess
import sys
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

NUMBERS = {
    "utilization": ["utilization/gpu_util"],
    "memory_utilization": ["utilization/memory_util"],
    "fan": ["fan_speed"],
    "memory_used": ["fb_memory_usage/used"],
    "memory_total": ["fb_memory_usage/total"],
    "temperature": ["temperature/gpu_temp"],
    "minor": ["minor_number"],
    # The names of these have changed between drivers; the first that has a number counts.
    "power": [
        "gpu_power_readings/average_power_draw",
        "gpu_power_readings/instant_power_draw",
        "gpu_power_readings/power_draw",
        "power_readings/power_draw",
    ],
    "power_limit": [
        "gpu_power_readings/requested_power_limit",
        "gpu_power_readings/current_power_limit",
        "power_readings/power_limit",
    ],
}
PAIRS = {
    "clocks": "clocks",
    "max_clocks": "max_clocks",
    "app_clocks": "applications_clocks",
    "default_app_clocks": "default_applications_clocks",
}
TEXTS = {"name": "product_name", "uuid": "uuid", "pci_bus_id": "pci/pci_bus_id"}
SWITCHES = {"persistence_mode": "persistence_mode", "autoboost": "clock_policy/auto_boost_default"}


def query(*options: str) -> list[Element]:
    try:
        run = subprocess.run(["nvidia-smi", "-q", "-x", *options], capture_output=True, check=False)
    except FileNotFoundError:
        sys.exit("This check needs an NVIDIA driver, and there is no nvidia-smi.")
    if run.returncode != 0:
        sys.exit(f"nvidia-smi failed: {(run.stdout + run.stderr).decode(errors='replace')}")
    return ElementTree.fromstring(run.stdout).findall("gpu")


def count() -> int:
    return len(query())


def number(text: str | None) -> str:
    """`70.00 W` is `70`. Words, such as a notice of deprecation, are `N/A`."""
    match = re.match(r"-?\d+(\.\d+)?", text or "")
    return f"{float(match[0]):.10g}" if match else "N/A"


def expected(index: int) -> dict[str, str]:
    """By file name. The two lists are sorted words: pairs of clocks, and pids."""
    (gpu,) = query("-i", str(index))
    files = {name: (gpu.findtext(path) or "N/A").strip() for name, path in TEXTS.items()}
    for name, paths in NUMBERS.items():
        numbers = (number(gpu.findtext(path)) for path in paths)
        files[name] = next((found for found in numbers if found != "N/A"), "N/A")
    for name, path in PAIRS.items():
        pair = [number(gpu.findtext(f"{path}/{half}_clock")) for half in ("mem", "graphics")]
        files[name] = "N/A" if "N/A" in pair else ",".join(pair)
    for name, path in SWITCHES.items():
        words = {"Enabled": "1", "On": "1", "Disabled": "0", "Off": "0"}
        files[name] = words.get(gpu.findtext(path, ""), "N/A")
    pairs = [
        f"{number(memory.findtext('value'))},{number(graphics.text)}"
        for memory in gpu.findall("supported_clocks/supported_mem_clock")
        for graphics in memory.findall("supported_graphics_clock")
    ]
    files["supported_clocks"] = " ".join(sorted(p for p in pairs if "N/A" not in p)) or "N/A"
    pids = {number(pid.text) for pid in gpu.findall("processes/process_info/pid")}
    files["processes"] = " ".join(sorted(pids))
    return files
