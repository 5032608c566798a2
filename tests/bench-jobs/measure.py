#!/usr/bin/env python3
"""Measures submitted jobs beside Slurm and task-spooler. It runs as root on the booted test system."""

from __future__ import annotations

import ctypes
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

SILENT = 0x8000
GPULOCK, SBATCH = "gpulock submit -q -o /dev/null --", "sbatch -Q --gpus 1 -o /dev/null --wrap"
# Each submits 100 jobs from one shell, and returns when all have ended.
HUNDRED = {
    "gpulock": f"gpulock wait $(for _ in $(seq 100); do {GPULOCK} true; done)",
    "Slurm": f"for _ in $(seq 100); do {SBATCH} true; done;"
    ' while [ "$(squeue -h)" ]; do sleep 0.05; done',
    "task-spooler": "tsp -S 8; for _ in $(seq 100); do tsp -n true; done > /dev/null;"
    " while tsp | grep -q -e queued -e running; do sleep 0.01; done; tsp -C",
}


def run(words: list[str], user: str = "alice") -> float:
    print(flush=True)
    begun = time.perf_counter()
    environment = {"PATH": os.environ["PATH"], "HOME": f"/home/{user}"}
    subprocess.run(
        words,
        user=user,
        group=user,
        cwd="/",
        env=environment,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - begun


def shell(script: str, user: str = "alice") -> float:
    return run(["bash", "-ec", script], user)


def in_turn(rounds: int, *works: Callable[[], float]) -> list[float]:
    times = [[work() for work in works] for _ in range(rounds)]
    return [median(column) for column in zip(*times)]


def session(service: bytes) -> float:
    """Opens and closes a session through libpam."""
    handle, conversation = ctypes.c_void_p(), (ctypes.c_void_p * 2)()
    begun = time.perf_counter()
    codes = [
        PAM.pam_start(service, b"carol", conversation, ctypes.byref(handle)),
        PAM.pam_open_session(handle, SILENT),
        PAM.pam_close_session(handle, SILENT),
        PAM.pam_end(handle, 0),
    ]
    if any(codes):
        raise OSError(f"PAM has failed: {codes}")
    return time.perf_counter() - begun


def login() -> float:
    time.sleep(1)
    return in_turn(500, lambda: session(b"bench"))[0]


def resident() -> float:
    """The daemon's resident memory, in MiB."""
    pid = subprocess.check_output(["systemctl", "show", "-P", "MainPID", "gpufs"], text=True)
    pages = Path(f"/proc/{pid.strip()}/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGE_SIZE") / 2**20


def start_afresh() -> None:
    """Has bob hold seven boards. Jobs for those wait, and a login has the eighth."""
    shell("systemctl stop gpufs; rm -rf /var/lib/gpulock/jobs.* /run/gpulock/*.json", "root")
    shell("systemctl start gpufs", "root")
    shell("gpulock lock -q --hog 0,1,2,3,4,5,6", "bob")


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.2f} ms" if seconds < 0.1 else f"{seconds * 1000:.0f} ms"


def row(work: str, ours: str, beside: str, ratio: float, most: float | None) -> None:
    verdict = "" if most is None else "met" if ratio <= most else "MISSED"
    target = "none" if most is None else f"at most {most}"
    print(f"| {work} | {ours} | {beside} | {ratio:.2f} | {target} | {verdict} |", flush=True)


def throughput() -> None:
    ours, slurm, spooler = in_turn(
        3,
        lambda: shell(HUNDRED["gpulock"]),
        lambda: shell(HUNDRED["Slurm"]),
        lambda: shell(HUNDRED["task-spooler"]),
    )
    work = "Submit and finish 100 one-board jobs"
    row(work, ms(ours), f"Slurm: {ms(slurm)}", ours / slurm, 0.1)
    row("The same", ms(ours), f"task-spooler: {ms(spooler)}", ours / spooler, None)


def one_submit() -> None:
    start_afresh()
    shell("scontrol update PartitionName=all State=DOWN", "root")
    ours, slurm, spooler = in_turn(
        100,
        lambda: run(["gpulock", "submit", "-q", "--gpu", "0", "-o", "/dev/null", "--", "true"]),
        lambda: run([*SBATCH.split(), "true"]),
        lambda: run(["tsp", "-n", "true"]),
    )
    work = "One `submit`, until the id is printed"
    row(work, ms(ours), f"`sbatch`: {ms(slurm)}", ours / slurm, 1)
    row("The same", ms(ours), f"`tsp`: {ms(spooler)}", ours / spooler, None)
    shell("tsp -K")
    shell("systemctl stop slurmctld slurmd", "root")


def array() -> None:
    def measure() -> list[float]:
        start_afresh()
        idle, before = login(), resident()
        took = shell(
            "gpulock submit -q --array 1-100000 -n 1 --gpu 0,1,2,3,4,5,6 -o /dev/null -- true"
        )
        return [took, login(), idle, resident() - before]

    took, busy, idle, growth = (median(it) for it in zip(*(measure() for _ in range(5))))
    row("`submit --array 1-100000`", ms(took), "a second", took, 1)
    row("The daemon's growth by that", f"{growth:.1f} MiB", "20 MiB", growth / 20, 1)
    row("A login while they wait", ms(busy), f"before: {ms(idle)}", busy / idle, 1.2)


def summary() -> None:
    start_afresh()
    shell("gpulock submit -q --array 1-100000 -o /dev/null -- false; sleep 10")
    shell("gpulock update 1 --hold")
    waiting = in_turn(9, lambda: run(["gpulock", "jobs", "1"]))[0]
    shell("gpulock cancel 1.1-99999")
    cancelled = in_turn(9, lambda: run(["gpulock", "jobs", "1"]))[0]
    took = max(waiting, cancelled)
    row("`jobs ID` on an array of 100,000", ms(took), "100 ms", took / 0.1, 1)


def separate() -> None:
    def submit(count: int) -> tuple[float, float]:
        for _ in range(count // 500):
            one = "gpulock submit -q -n 1 --gpu 0,1,2,3,4,5,6 -o /dev/null -- true $n"
            shell(f"for n in $(seq 500); do {one}; done")
        return median(login() for _ in range(5)), resident()

    start_afresh()
    (few_login, few), (many_login, many) = submit(1000), submit(9000)
    work = "The daemon's memory with 10,000 separate waiting jobs"
    row(work, f"{many:.1f} MiB", f"with 1,000: {few:.1f} MiB", many / few, 10)
    row("A login then", ms(many_login), f"with 1,000: {ms(few_login)}", many_login / few_login, 1.1)


PAM = ctypes.CDLL("libpam.so.0")

if __name__ == "__main__":
    Path("/etc/pam.d/bench").write_text("session required pam_gpulock.so services=bench quiet\n")
    print("| Work | gpulock | Beside | Ratio | Target | |\n|---|---|---|---|---|---|")
    for part in (throughput, one_submit, array, summary, separate):
        part()
