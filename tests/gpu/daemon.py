"""A gpufs of our own, on a temporary directory."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tally import Unavailable, seconds_until


class Daemon:
    def __init__(self, work: Path, mount: Path | None) -> None:
        self.work, self.mount = work, mount
        self.variables = {"GPULOCK_SOCKET": str(work / "socket")}

    def command(self, *arguments: str) -> list[str]:
        return [str(self.work / "gpulock"), *arguments]

    def gpulock(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        env = {**os.environ, **self.variables}
        command = self.command(*arguments)
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    def status(self) -> Any:
        return json.loads(self.gpulock("status", "--json").stdout or "null")

    def board(self, index: str) -> Any:
        return next(board for board in self.status()["boards"] if str(board["index"]) == index)

    def free(self) -> list[str]:
        free = [str(index) for index in self.status()["free"]]
        if not free:
            raise Unavailable("no board is free")
        return free

    def has_answered(self) -> bool:
        status = self.status()
        if status is None or (self.mount and not (self.mount / "free").exists()):
            return False
        if status["driver"]["state"] == "unavailable":
            raise Unavailable(f"gpufs has no driver: {status['driver']['error']}")
        reasons = [board["reason"] or "" for board in status["boards"]]
        return bool(reasons) and not any("yet to answer" in reason for reason in reasons)


def lacks_fuse() -> str | None:
    """Why nothing can be mounted here, if that is so."""
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        return f"/dev/fuse cannot be opened ({error.strerror})"
    return None if os.getuid() == 0 or shutil.which("fusermount3") else "there is no fusermount3"


@contextlib.contextmanager
def daemon(build: Path, settings: str = "", *, mounted: bool = False) -> Iterator[Daemon]:
    """Runs gpufs until each board has answered. Any user can run the programs in its directory."""
    with tempfile.TemporaryDirectory(prefix="gpulock-") as name:
        work = Path(name)
        work.chmod(0o755)
        built = [build / name for name in ("gpufs", "gpulock", "libgpulock_cuda.so")]
        for program in [*built, Path(__file__).with_name("cuda.py")]:
            Path(shutil.copy(program, work)).chmod(0o755)
        config, mount = work / "config.toml", work / "gpus" if mounted else None
        config.write_text(f"login.min_uid = 1\n{settings}\n")
        command = [str(work / "gpufs"), f"--mount={mount}" if mount else "--no-mount"]
        command += [f"--config={config}", f"--runtime-dir={work}", f"--data-dir={work}"]
        with open(work / "log", "w") as log:
            process = subprocess.Popen(command, stderr=log)
        try:
            ours = Daemon(work, mount)
            waited = seconds_until(lambda: process.poll() is not None or ours.has_answered(), 90)
            if waited is None or process.poll() is not None:
                raise RuntimeError(f"gpufs did not get ready:\n{(work / 'log').read_text()}")
            yield ours
        finally:
            process.terminate()
            process.wait()
