#!/usr/bin/env python3
"""Plays recordings of real boards. It runs inside the private world, by `make replay`.

    replay.py DIR

DIR has outputs of `nvidia-smi -q -x` as *.xml. It may also have symbols-*.txt, each listing what a
real library exports, and a README.md with a table of files and the state of each one's board 0.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import smi
from tally import Tally, Unavailable, seconds_until

STAND_IN = "/usr/lib/gpulock/stand-in/libnvidia-ml.so.1"
# Drivers before 615 lack these, and the daemon does without them.
MEMORY_LIMITS = {"nvmlDeviceGetMemoryLimits_v1", "nvmlDeviceSetMemoryLimits_v1"}
GPUS = Path("/run/gpus")
# The simulator adds this to a recorded pid that a process of this machine has.
MOVED_PID = 10_000_000
COUNTS = ["no", "one", "two", "three", "four", "five", "six", "seven"]


@contextlib.contextmanager
def daemon(options: list[str], recording: Path) -> Iterator[None]:
    own = ["--runtime-dir=/run/gpulock", "--data-dir=/run/gpulock"]
    env = {**os.environ, "GPUSIM_SCENARIO": str(recording)}
    with open("/var/log/gpufs.log", "w") as log:
        process = subprocess.Popen(["gpufs", *options, *own], env=env, stderr=log)
    try:
        seconds_until(lambda: process.poll() is not None or (GPUS / "free").exists())
        if not (GPUS / "free").exists():
            raise RuntimeError(Path("/var/log/gpufs.log").read_text())
        yield
    finally:
        process.terminate()
        process.wait()
        subprocess.run(["rm", "-rf", "/run/gpulock"], check=True)


def read(file: str) -> str:
    return (GPUS / file).read_text().strip()


def differences(index: int, gpu: Element) -> list[str]:
    ours, theirs = smi.read_board(GPUS / str(index)), smi.expected(gpu)
    ours["name"] = ours["name"].replace(" (simulated)", "")
    listed = json.loads(read(f"{index}/status.json"))["processes"]
    if listed is not None:
        ours["processes"] = str(
            sorted((it["pid"] % MOVED_PID, it["name"], it["memory_used"]) for it in listed)
        )
        theirs["processes"] = str(sorted(map(recorded_process, gpu.iter("process_info"))))
    for device in gpu.iter("mig_device"):
        for file, tag in ("memory_total", "total"), ("memory_used", "used"):
            name = f"mig/{device.findtext('index')}/{file}"
            ours[name] = read(f"{index}/{name}")
            theirs[name] = smi.number(device.findtext(f"fb_memory_usage/{tag}"))
    names = sorted(ours.keys() | theirs.keys())
    differing = (name for name in names if ours.get(name) != theirs.get(name))
    return [f"{name} is {ours.get(name)!r}, not {theirs.get(name)!r}" for name in differing]


def recorded_process(info: Element) -> tuple[int, str | None, int | None]:
    words, memory = info.findtext("process_name", "").split(), info.findtext("used_memory")
    size = None if smi.number(memory) == "N/A" else int(smi.number(memory))
    return int(info.findtext("pid", "0")), words[0].rpartition("/")[2] if words else None, size


def ssh(user: str, script: str) -> list[str]:
    command = ["ssh", f"{user}@gpuhost", f"exec 2>&1; {script}"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()


def check_login(tally: Tally, title: str) -> None:
    """The README's first lines."""
    free = read("free")
    first = free.partition(",")[0]
    if not first:
        seen = ssh("alice", 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"')
        return tally.check(seen == ["[]"], f"{title}: with no board free, a login has {seen}")
    script = (
        f"echo $CUDA_VISIBLE_DEVICES; cd {GPUS}/{first}; cat owner; echo 1 > lock; wc -l < holds"
    )
    seen = ssh("alice", script)
    good = seen[1:] == ["alice", "2"] and seen[0] in (first, read(f"{first}/uuid"))
    tally.check(good, f"{title}: a login's variable, the owner and the holds after a lock: {seen}")
    freed = seconds_until(lambda: read("free") == free)
    tally.check(freed is not None, f"{title}: after the logout, {read('free')} is free")
    board = first.partition("/")[0]
    pair = read(f"{board}/supported_clocks").split()[0]
    if pair != "N/A":
        seen = ssh("ada", f"cd {GPUS}/{board}; echo {pair} > app_clocks; cat app_clocks")
        tally.check(seen == [pair], f"{title}: an administrator sets {pair} and reads {seen}")


def check_state(tally: Tally, title: str, recording: Path) -> None:
    readme = recording.with_name("README.md")
    pattern = rf"^\| `{re.escape(recording.name)}` \| `(\w+)`([^|]*)"
    row = re.search(pattern, readme.read_text(), re.MULTILINE) if readme.exists() else None
    if row is None:
        raise Unavailable(f"no README.md lists it; it is {read('0/state')}")
    tally.check(read("0/state") == row[1], f"{title}: it is {read('0/state')}, listed as {row[1]}")
    if instances := re.search(r"(\w+) free instance", row[2]):
        count = read("free").count("0/mig/")
        tally.check(COUNTS[count] == instances[1], f"{title}: {count} instances are free")


def check_symbols(tally: Tally, directory: Path, recordings: list[Path]) -> None:
    """gpufs needs no function that the stand-in lacks, so it is enough to check the stand-in's."""
    for recording in recordings:
        env = {**os.environ, "GPUSIM_SCENARIO": str(recording)}
        calls = subprocess.check_output(["gpufs", "--probe", f"--nvml-lib={STAND_IN}"], env=env)
        lacking = [line for line in calls.decode().splitlines() if "(NVML error 13)" in line]
        tally.check(not lacking, f"{recording.name}: the stand-in has every call but {lacking}")
    table = subprocess.check_output(["nm", "-D", "--defined-only", STAND_IN], text=True)
    called = set(re.findall(r"\bnvml\w+", table))
    lists = sorted(directory.glob("symbols-*.txt"))
    if not lists:
        raise Unavailable("there is no symbols-*.txt")
    for real in lists:
        version = re.search(r"\d+", real.name)
        needed = called - MEMORY_LIMITS if version and int(version[0]) < 615 else called
        absent = sorted(needed - set(real.read_text().split()))
        tally.check(bool(needed) and not absent, f"{real.name} has all {len(needed)} but {absent}")


def main() -> int:
    directory, tally = Path(sys.argv[1]), Tally()
    recordings = sorted(directory.glob("*.xml"))
    if not recordings:
        sys.exit("The directory has no recording: save `nvidia-smi -q -x` there as NAME.xml.")
    for recording in recordings:
        for way in "--simulate", "--nvml-lib":
            title = f"{recording.name} by {way}"
            options = [way, str(recording) if way == "--simulate" else STAND_IN]
            with tally.part(title), daemon(options, recording):
                for index, gpu in enumerate(ElementTree.parse(recording).iter("gpu")):
                    found = differences(index, gpu)
                    tally.check(
                        not found, f"{title}: board {index} reads as recorded {found or ''}"
                    )
                with tally.part(f"the state of {title}"):
                    check_state(tally, title, recording)
                check_login(tally, title)
    with tally.part("the symbols"):
        check_symbols(tally, directory, recordings)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
