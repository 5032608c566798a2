"""What gpufs's files should say, going by `nvidia-smi -q -x`."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tally import Unavailable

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
# There is nothing in nvidia-smi to compare these with. They must only be readable.
OWN_FILES = [
    "owner",
    "lock",
    "state",
    "holds",
    "shares",
    "blocked",
    "locked_clocks",
    "history",
    "status.json",
]


def query(*options: str) -> list[Element]:
    try:
        run = subprocess.run(["nvidia-smi", "-q", "-x", *options], capture_output=True, check=False)
    except FileNotFoundError as error:
        raise Unavailable("there is no nvidia-smi") from error
    if run.returncode != 0:
        said = (run.stdout + run.stderr).decode(errors="replace").strip()
        raise Unavailable(f"nvidia-smi failed: {said}")
    return ElementTree.fromstring(run.stdout).findall("gpu")


def number(text: str | None) -> str:
    """`70.00 W` is `70`. Words, such as a notice of deprecation, are `N/A`."""
    match = re.match(r"-?\d+(\.\d+)?", text or "")
    return f"{float(match[0]):.10g}" if match else "N/A"


def expected(gpu: Element) -> dict[str, str]:
    """By file name. The two lists are sorted words: pairs of clocks, and pids."""
    files = {name: (gpu.findtext(path) or "N/A").strip() for name, path in TEXTS.items()}
    if files["pci_bus_id"] == "N/A":
        files["pci_bus_id"] = gpu.get("id", "N/A")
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
    files["processes"] = "N/A" if gpu.find("processes") is None else " ".join(sorted(pids))
    return files


def read_board(board: Path) -> dict[str, str]:
    """A board's files in the form that `expected` gives, less those that are gpulock's own."""
    files = {path.name: path.read_text().strip() for path in board.iterdir() if path.is_file()}
    files["supported_clocks"] = " ".join(sorted(files["supported_clocks"].split()))
    pids = (row.split()[0] for row in files["processes"].splitlines())
    files["processes"] = " ".join(sorted(pids))
    return {name: text for name, text in files.items() if name not in OWN_FILES}
