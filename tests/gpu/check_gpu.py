#!/usr/bin/env python3
"""Checks a build of gpulock against this machine's NVIDIA driver.

    check_gpu.py BUILD_DIR

It runs its own gpufs on temporary directories, compares each board's files with nvidia-smi, opens
a session through the PAM module, and asks CUDA what it sees under the exported variables. As
root it also tries the device filter, on a cgroup of its own. It changes no setting and none of the
machine's PAM files, and needs only Python's standard library.
"""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import smi
from cgroup import own_cgroup, run_in
from session import pam_session

# How far a reading that moves may lie outside what nvidia-smi showed just before and after it.
DRIFT = {
    "utilization": 10,
    "memory_utilization": 10,
    "fan": 3,
    "temperature": 3,
    "power": 15,
    "clocks": 30,
    "memory_used": 2,
    # nvidia-smi rounds where gpufs cuts.
    "memory_total": 1,
    "power_limit": 0.01,
}
ATTEMPTS = 3
# gpulock's own, with nothing in nvidia-smi to compare them with. They must be readable.
OWN_FILES = {
    "owner",
    "lock",
    "state",
    "holds",
    "blocked",
    "locked_clocks",
    "history",
    "status.json",
}


class Report:
    def __init__(self) -> None:
        self.passed = self.failed = 0

    def check(self, good: bool, line: str) -> None:
        print("ok  " if good else "FAIL", line, flush=True)
        self.passed += good
        self.failed += not good


@contextlib.contextmanager
def daemon(build: Path, work: Path, settings: str) -> Iterator[Path]:
    """Runs gpufs until each board has answered, and gives its mount."""
    mount, config = work / "gpus", work / "config.toml"
    config.write_text(f"login.min_uid = 1\n{settings}\n")
    options = {"config": config, "mount": mount, "runtime-dir": work, "data-dir": work}
    with open(work / "log", "w+") as log:
        command = [str(build / "gpufs"), *(f"--{key}={path}" for key, path in options.items())]
        process = subprocess.Popen(command, stderr=log)
        try:
            deadline = time.monotonic() + 90
            while not ready(mount):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"gpufs did not get ready:\n{(work / 'log').read_text()}")
                time.sleep(0.1)
            yield mount
        finally:
            process.terminate()
            process.wait()


def ready(mount: Path) -> bool:
    if not (mount / "status.json").exists():
        return False
    status = json.loads((mount / "status.json").read_text())
    if status["driver"]["state"] == "unavailable":
        sys.exit(f"gpufs has no driver: {status['driver']['error']}")
    reasons = [board["reason"] or "" for board in status["boards"]]
    return bool(reasons) and not any("yet to answer" in reason for reason in reasons)


def read_board(board: Path) -> dict[str, str]:
    """Each file, in the form that `smi.expected` gives."""
    files = {path.name: path.read_text().strip() for path in board.iterdir() if path.is_file()}
    files["supported_clocks"] = " ".join(sorted(files["supported_clocks"].split()))
    rows = files["processes"].splitlines()
    files["processes"] = " ".join(sorted(row.split()[0] for row in rows if row != "N/A"))
    return files


def agrees(name: str, ours: str, before: str, after: str) -> bool:
    if ours in (before, after):
        return True
    if name not in DRIFT or "N/A" in (ours, before, after):
        return False
    columns = zip(*([float(n) for n in text.split(",")] for text in (ours, before, after)))
    return all(min(a, b) - DRIFT[name] <= n <= max(a, b) + DRIFT[name] for n, a, b in columns)


def compare_board(report: Report, mount: Path, index: int) -> None:
    """A file passes if it agrees in any of a few attempts, since a busy board moves."""
    results: dict[str, tuple[bool, str]] = {}
    for _ in range(ATTEMPTS):
        before = smi.expected(index)
        # Until a sample has been taken between the two runs of nvidia-smi.
        time.sleep(1.2)
        files = read_board(mount / str(index))
        after = smi.expected(index)
        for name in sorted(files.keys() - OWN_FILES):
            if name not in results or not results[name][0]:
                theirs = before.get(name, "nothing"), after.get(name, "nothing")
                shown = f"{files[name][:60]!r}, nvidia-smi {theirs[1][:60]!r}"
                results[name] = agrees(name, files[name], *theirs), shown
        if all(good for good, _ in results.values()):
            break
    for name, (good, shown) in results.items():
        report.check(good, f"{index}/{name}: {shown}")


def cuda_sees(variables: dict[str, str]) -> list[str]:
    program = [sys.executable, str(Path(__file__).with_name("cuda_devices.py"))]
    env = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    run = subprocess.run(
        program, env={**env, **variables}, capture_output=True, text=True, check=False
    )
    return run.stdout.split() if run.returncode == 0 else [run.stderr.strip()]


def check_logins(report: Report, build: Path, work: Path, mount: Path) -> None:
    """Logs in once for each free board, and once more with none to be had."""
    # The module leaves root alone, so root logs in as another user.
    user = pwd.getpwuid(os.getuid()).pw_name if os.getuid() else "nobody"
    free = [index for index in (mount / "free").read_text().strip().split(",") if index]
    report.check(bool(free), f"free boards to log in to: {free}")
    boards = json.loads((mount / "status.json").read_text())["boards"]
    # Blocking a board in MIG mode would block its instances too.
    indexes = [str(board["index"]) for board in boards if not board["mig"]]
    for wanted in [*free, None]:
        # These blocks are in this daemon's own books. They do not reach the driver.
        for index in indexes:
            (mount / index / "blocked").write_text("0" if index == wanted else "1")
        expected = [(mount / wanted / "uuid").read_text().strip()] if wanted else []
        with pam_session(build / "libpam_gpulock.so", work, user) as variables:
            seen = cuda_sees(variables)
            value = variables.get("CUDA_VISIBLE_DEVICES")
            good = value is not None and list(map(bare, seen)) == list(map(bare, expected))
            report.check(good, f"with CUDA_VISIBLE_DEVICES={value!r} CUDA sees {seen}")


def check_filter(report: Report, build: Path) -> None:
    """Attaches the filter to a new cgroup, in which `nobody` holds each free board in turn."""
    with tempfile.TemporaryDirectory(prefix="gpulock-") as name, own_cgroup() as cgroup:
        work = Path(name)
        work.chmod(0o755)
        for program in build / "gpulock", Path(__file__).with_name("cuda_devices.py"):
            Path(shutil.copy(program, work)).chmod(0o755)
        gpulock, cuda = [str(work / "gpulock")], [sys.executable, str(work / "cuda_devices.py")]

        def nobody(*command: str) -> list[str]:
            return run_in(cgroup, "nobody", command, {"GPULOCK_SOCKET": str(work / "socket")})

        with daemon(build, work, f'enforce = {{ mode = "deny", cgroup = "{cgroup}" }}') as mount:
            status = json.loads((mount / "status.json").read_text())
            good = status["enforcement"] == "deny" and not status["warnings"]
            report.check(good, f"the filter is attached to {cgroup}; warnings {status['warnings']}")
            seen = nobody(*cuda)
            report.check(seen == [], f"under the filter, with no board, CUDA sees {seen}")
            for index in map(str, status["free"]):
                expected = [bare((mount / index / "uuid").read_text().strip())]
                nobody(*gpulock, "lock", "--hog", index)
                seen = nobody(*cuda)
                good = [bare(uuid) for uuid in seen] == expected
                report.check(good, f"under the filter, owning {index}, CUDA sees {seen}")
                nobody(*gpulock, "unlock", index)

            # With every board its user's, only confinement makes device 0 the job's own.
            for index in map(str, status["free"]):
                nobody(*gpulock, "lock", "--hog", index)
            for index in map(str, status["free"]):
                uuid = (mount / index / "uuid").read_text().strip()
                job = [*gpulock, "run", "--no-wait", "--gpu", index, "--"]
                value, seen = nobody(*job, "printenv", "CUDA_VISIBLE_DEVICES"), nobody(*job, *cuda)
                good = value == ["0" if index.isdigit() else uuid]
                good = good and [bare(each) for each in seen] == [bare(uuid)]
                report.check(good, f"a job on {index} has {value}, and CUDA sees {seen}")


def bare(uuid: str) -> str:
    """CUDA does not say whether a UUID is a board's or a MIG instance's."""
    return uuid.partition("-")[2]


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build = Path(sys.argv[1]).resolve()
    if not (build / "gpufs").exists():
        sys.exit(f"{build} has no gpufs. Run `make build` where there is Rust, and copy it here.")
    count = smi.count()
    report = Report()
    for export in "auto", "uuid":
        with tempfile.TemporaryDirectory(prefix="gpulock-") as name:
            work = Path(name)
            with daemon(build, work, f'boards.export = "{export}"') as mount:
                if export == "auto":
                    print((mount / "status").read_text())
                    boards = sum(path.name.isdigit() for path in mount.iterdir())
                    report.check(boards == count, f"{boards} boards, nvidia-smi {count}")
                    for index in range(min(boards, count)):
                        compare_board(report, mount, index)
                check_logins(report, build, work, mount)
    if os.getuid() == 0:
        check_filter(report, build)
    else:
        print("Not checked: the device filter, which needs root.")

    print(f"\n{report.passed} passed, {report.failed} failed")
    return 1 if report.failed else 0


if __name__ == "__main__":
    sys.exit(main())
