#!/usr/bin/env python3
"""Checks a build of gpulock against this machine's NVIDIA driver.

    check_gpu.py [--memory-limits] BUILD_DIR [REPORT]

It runs its own gpufs on temporary directories, and leaves the report of `gpulock doctor --report`
in REPORT. Each part runs, or says why it cannot. It changes none of the machine's PAM files, and no
setting unless --memory-limits asks for the part that sets a limit on a cgroup of its own. It needs only
Python's standard library. `docs/dev/testing.md` lists the parts.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import pwd
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import smi
from cgroup import as_user_in, own_cgroup, run_in
from daemon import Daemon, daemon, lacks_fuse
from session import pam_session
from tally import Tally, Unavailable, seconds_until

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


def agrees(name: str, ours: str, before: str, after: str) -> bool:
    if ours in (before, after):
        return True
    if name not in DRIFT or "N/A" in (ours, before, after):
        return False
    columns = zip(*([float(n) for n in text.split(",")] for text in (ours, before, after)))
    return all(min(a, b) - DRIFT[name] <= n <= max(a, b) + DRIFT[name] for n, a, b in columns)


def as_file(value: Any) -> str:
    """A value of the JSON, as `smi.expected` has it."""
    if isinstance(value, dict):
        return f"{value['memory']},{value['graphics']}"
    if isinstance(value, list):
        return " ".join(sorted(str(process["pid"]) for process in value))
    return "N/A" if value is None else value if isinstance(value, str) else f"{value:.10g}"


def compare_board(tally: Tally, ours: Daemon, index: str) -> None:
    """A reading passes if it agrees in any of a few attempts, since a busy board moves."""
    results: dict[str, tuple[bool, str]] = {}
    for _ in range(ATTEMPTS):
        before = smi.expected(*smi.query("-i", index))
        # Until a sample has been taken between the two runs of nvidia-smi.
        time.sleep(1.2)
        if ours.mount:
            files = smi.read_board(ours.mount / index)
        else:
            files = {key: as_file(it) for key, it in ours.board(index).items() if key in before}
        after = smi.expected(*smi.query("-i", index))
        for name in sorted(files):
            if name not in results or not results[name][0]:
                theirs = before.get(name, "nothing"), after.get(name, "nothing")
                shown = f"{files[name][:60]!r}, nvidia-smi {theirs[1][:60]!r}"
                results[name] = agrees(name, files[name], *theirs), shown
        if all(good for good, _ in results.values()):
            break
    for name, (good, shown) in results.items():
        tally.check(good, f"{index}/{name}: {shown}")


def check_readings(tally: Tally, build: Path) -> None:
    no_fuse = lacks_fuse()
    with tally.part("the files, so the readings are taken from the socket"):
        if no_fuse:
            raise Unavailable(no_fuse)
    with daemon(build, mounted=not no_fuse) as ours:
        print(ours.gpulock("status").stdout)
        count = len(smi.query())
        boards = sum(isinstance(board["index"], int) for board in ours.status()["boards"])
        tally.check(boards == count, f"{boards} boards, nvidia-smi {count}")
        for index in range(min(boards, count)):
            compare_board(tally, ours, str(index))


def check_report(tally: Tally, build: Path, report: Path) -> None:
    """Without a daemon the report still has the driver's answers."""
    report.unlink(missing_ok=True)
    with contextlib.ExitStack() as stack:
        variables = {"GPULOCK_SOCKET": os.devnull}
        with contextlib.suppress(Unavailable, RuntimeError):
            variables = stack.enter_context(daemon(build)).variables
        doctor = [str(build / "gpulock"), "doctor", "--report", str(report)]
        run = subprocess.run(
            doctor, env={**os.environ, **variables}, capture_output=True, text=True, check=False
        )
    if not report.exists():
        raise RuntimeError(run.stderr)
    written = ElementTree.parse(report)
    print(f"The report is in {report}.{written.findtext('versions')}")
    if why := written.findtext("no_recording"):
        raise Unavailable(why.strip())
    replay = [str(build / "gpufs"), "--probe", "--simulate", str(report)]
    replayed = subprocess.run(replay, capture_output=True, text=True, check=False)
    uuids = [gpu.findtext("uuid", "") for gpu in written.iter("gpu")]
    calls = written.findtext("calls", "")
    good = bool(uuids) and all(uuid in replayed.stdout and uuid in calls for uuid in uuids)
    tally.check(good, f"the report has the calls and a recording that replays {replayed.stderr}")


def need_cuda() -> None:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Unavailable("there is no libcuda.so.1") from error


def environment(variables: dict[str, str]) -> dict[str, str]:
    """A gpulock that is installed here has no say."""
    its = "CUDA_VISIBLE_DEVICES", "CUDA_INJECTION64_PATH"
    inherited = {key: value for key, value in os.environ.items() if key not in its}
    return {**inherited, **variables}


def cuda(ours: Daemon, *arguments: str) -> list[str]:
    return [sys.executable, str(ours.work / "cuda.py"), *arguments]


def bare(uuids: list[str]) -> list[str]:
    """CUDA does not say whether a UUID is a board's or a MIG instance's."""
    return [uuid.partition("-")[2] for uuid in uuids]


def check_logins(tally: Tally, build: Path, export: str) -> None:
    """Logs in once for each free board, and once more with none to be had."""
    need_cuda()
    # The module leaves root alone, so root logs in as another user.
    user = pwd.getpwuid(os.getuid()).pw_name if os.getuid() else "nobody"
    with daemon(build, f'boards.export = "{export}"\nenforce.mode = "warn"') as ours:
        # Blocking a board in MIG mode would block its instances too.
        indexes = [str(board["index"]) for board in ours.status()["boards"] if not board["mig"]]
        for wanted in [*ours.free(), None]:
            # These blocks are in this daemon's own books. They do not reach the driver.
            for index in indexes:
                ours.gpulock("set", index, f"blocked={index != wanted}").check_returncode()
            expected = [ours.board(wanted)["uuid"]] if wanted else []
            with pam_session(build / "libpam_gpulock.so", ours.work, user) as variables:
                env = environment(variables)
                run = subprocess.run(cuda(ours), env=env, capture_output=True, check=False)
                seen = (run.stdout + run.stderr).decode().split()
                value = variables.get("CUDA_VISIBLE_DEVICES")
                good = value is not None and bare(seen) == bare(expected)
                tally.check(good, f"with CUDA_VISIBLE_DEVICES={value!r} CUDA sees {seen}")


def check_steering(tally: Tally, build: Path) -> None:
    """Leaves each free board in turn as the only one to be had. No context is made."""
    need_cuda()
    with daemon(build) as ours:
        library = {"CUDA_INJECTION64_PATH": str(ours.work / "libgpulock_cuda.so")}
        indexes = [str(board["index"]) for board in ours.status()["boards"] if not board["mig"]]
        whole = [index for index in ours.free() if index.isdigit()]
        for wanted in [*whole, None]:
            for index in indexes:
                ours.gpulock("set", index, f"blocked={index != wanted}").check_returncode()
            # With one board there is no other to name, but a stale value may name none at all.
            other = next((index for index in indexes if index != wanted), None)
            named = {"CUDA_VISIBLE_DEVICES": other or "7", "GPULOCK_DEVICES": "7"}
            run = subprocess.run(
                cuda(ours),
                env=environment({**ours.variables, **library, **named}),
                # Root is not steered.
                preexec_fn=None if os.getuid() else become_nobody,
                capture_output=True,
                text=True,
                check=False,
            )
            seen, expected = run.stdout.split(), [ours.board(wanted)["uuid"]] if wanted else []
            line = f"a program that names another's board is steered to {wanted or 'none'}"
            tally.check(bare(seen) == bare(expected), f"{line}: CUDA sees {seen}. {run.stderr}")
            seconds_until(lambda: not any(board["lock"] for board in ours.status()["boards"]))


def become_nobody() -> None:
    os.setuid(pwd.getpwnam("nobody").pw_uid)


@contextlib.contextmanager
def running(
    command: list[str], variables: dict[str, str], enter: Callable[[], None] | None = None
) -> Iterator[subprocess.Popen[str]]:
    pipe, env = subprocess.PIPE, environment(variables)
    with subprocess.Popen(
        command,
        env=env,
        stdin=pipe,
        stdout=pipe,
        text=True,
        preexec_fn=enter,  # noqa: PLW1509
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def await_work(process: subprocess.Popen[str]) -> None:
    if "working\n" not in (process.stdout or []):
        raise RuntimeError("the CUDA process did not start")


def check_hand_over(tally: Tally, build: Path) -> None:
    need_cuda()

    def within(seconds: float | None, line: str, most: float = 30) -> None:
        time_taken = "never" if seconds is None else f"after {seconds:.2f} s"
        tally.check(seconds is not None and seconds < most, f"{line}: {time_taken}")

    with daemon(build) as ours:
        index = ours.free()[-1]

        def pids() -> list[int]:
            return [process["pid"] for process in ours.board(index)["processes"] or []]

        # By now the daemon spares the lists, so only the board's memory can show the process.
        time.sleep(3)
        only_there = {"CUDA_VISIBLE_DEVICES": ours.board(index)["uuid"]}
        with running(cuda(ours, "stay"), only_there) as stray:
            await_work(stray)
            busy = seconds_until(lambda: ours.board(index)["state"] == "busy")
            within(busy, f"a CUDA process without a hold makes {index} busy", most=4)
            tally.check(stray.pid in pids(), f"its pid {stray.pid} is among {pids()}")
        free = seconds_until(lambda: ours.board(index)["state"] == "free")
        within(free, f"once it is killed, {index} is free", most=20)

        job = ours.command("run", "-q", "--gpu", index, "--")
        with running([*job, *cuda(ours, "stay")], ours.variables) as first:
            await_work(first)
            listing = ["nvidia-smi", "-q", "-x", "-i", index.partition("/")[0]]
            with running([*job, *listing], ours.variables) as second:
                waits = seconds_until(lambda: ours.status()["queue"]) is not None
                tally.check(waits and second.poll() is None, f"a second job waits for {index}")
                first.kill()
                granted = seconds_until(lambda: not ours.status()["queue"])
                within(granted, "it starts once the first is killed", most=20)
                listed = ElementTree.fromstring(second.communicate(timeout=60)[0])
                left = [pid.text for pid in listed.iter("pid")]
                tally.check(str(first.pid) not in left, f"nvidia-smi then lists the pids {left}")


def check_filter(tally: Tally, build: Path) -> None:
    """Attaches the filter to a new cgroup, in which `nobody` holds each free board in turn."""
    if os.getuid() != 0:
        raise Unavailable("it needs root")
    need_cuda()
    with own_cgroup() as cgroup:
        settings = f'enforce = {{ mode = "deny", cgroup = "{cgroup}" }}'
        with daemon(build, settings) as ours:

            def nobody(*command: str) -> list[str]:
                return run_in(cgroup, "nobody", command, ours.variables)

            status, free = ours.status(), ours.free()
            if status["enforcement_error"]:
                raise Unavailable(status["enforcement_error"])
            good = status["enforcement"] == "deny" and not status["warnings"]
            tally.check(good, f"the filter is attached to {cgroup}; warnings {status['warnings']}")
            seen = nobody(*cuda(ours))
            tally.check(seen == [], f"under the filter, with no board, CUDA sees {seen}")
            for index in free:
                nobody(*ours.command("lock", "--hog", index))
                seen = nobody(*cuda(ours))
                good = bare(seen) == bare([ours.board(index)["uuid"]])
                tally.check(good, f"under the filter, owning {index}, CUDA sees {seen}")
                nobody(*ours.command("unlock", index))

            # With every board its user's, only confinement makes device 0 the job's own.
            for index in free:
                nobody(*ours.command("lock", "--hog", index))
            for index in free:
                uuid = ours.board(index)["uuid"]
                job = ours.command("run", "--timeout", "30s", "-q", "--gpu", index, "--")
                value = nobody(*job, "printenv", "CUDA_VISIBLE_DEVICES")
                seen = nobody(*job, *cuda(ours))
                good = value == ["0" if index.isdigit() else uuid] and bare(seen) == bare([uuid])
                tally.check(good, f"a job on {index} has {value}, and CUDA sees {seen}")


def check_memory_limits(tally: Tally, build: Path) -> None:
    """Gives `nobody` a share in a slice beneath a new cgroup, and has CUDA ask for less and for more."""
    if os.getuid() != 0:
        raise Unavailable("it needs root")
    need_cuda()
    with own_cgroup() as cgroup, daemon(build) as ours:
        version = ours.status()["driver"]["version"]
        if int(version.partition(".")[0]) < 615:
            raise Unavailable(f"driver {version} is older than 615")
        whole = [index for index in ours.free() if index.isdigit()]
        if not whole:
            raise Unavailable("only MIG instances are free")
        index = whole[-1]
        scope = cgroup / f"user-{pwd.getpwnam('nobody').pw_uid}.slice" / "session.scope"
        scope.mkdir(parents=True)
        only_there = {**ours.variables, "CUDA_VISIBLE_DEVICES": ours.board(index)["uuid"]}

        def gets(mebibytes: int) -> bool:
            return "taken" in run_in(
                scope, "nobody", cuda(ours, "take", str(mebibytes)), only_there
            )

        def share() -> Any:
            return next(iter(ours.board(index)["shares"]), {})

        job = ours.command("run", "-q", "--gpu", index, "--gpu-memory", "1G", "--")
        with running(
            [*job, *cuda(ours, "stay")], ours.variables, as_user_in(scope, "nobody")
        ) as held:
            await_work(held)
            # A share counts as limited only once the driver counts its processes against the slice.
            seconds_until(lambda: share().get("used"))
            time.sleep(3)
            good = bool(share().get("used") and share()["limited"])
            tally.check(good, f"the driver limits {share()}; warnings {ours.status()['warnings']}")
            tally.check(
                not gets(4096), "beside a share of 1G, CUDA is refused 4G in the same slice"
            )
        lifted = seconds_until(lambda: gets(4096), 15) is not None
        tally.check(lifted, "once the share has ended, CUDA gets 4G there")


def main() -> int:
    words = [word for word in sys.argv[1:] if word != "--memory-limits"]
    if len(words) not in (1, 2):
        sys.exit(__doc__)
    build = Path(words[0]).resolve()
    if not (build / "gpufs").exists():
        sys.exit(f"{build} has no gpufs. Run `make build` where there is Rust, and copy it here.")
    tally = Tally()
    with tally.part("the recording"):
        check_report(tally, build, Path(words[1] if words[1:] else "check-gpu.xml"))
    with tally.part("the readings"):
        check_readings(tally, build)
    for export in "auto", "uuid":
        with tally.part(f'logins with export = "{export}"'):
            check_logins(tally, build, export)
    with tally.part("steering"):
        check_steering(tally, build)
    with tally.part("the hand-over"):
        check_hand_over(tally, build)
    with tally.part("the device filter"):
        check_filter(tally, build)
    if "--memory-limits" in sys.argv:
        with tally.part("limits on memory"):
            check_memory_limits(tally, build)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
