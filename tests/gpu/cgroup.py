"""A cgroup of our own, and commands in it."""

from __future__ import annotations

import contextlib
import os
import pwd
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tally import Unavailable


@contextlib.contextmanager
def own_cgroup() -> Iterator[Path]:
    """It is beneath ours. Removing it removes whatever is attached to it."""
    roots = Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified")
    root = next((path for path in roots if (path / "cgroup.controllers").exists()), None)
    if root is None:
        raise Unavailable("cgroup v2 is not mounted")
    ours = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    cgroup = root / ours / f"gpulock-check-{os.getpid()}"
    try:
        cgroup.mkdir()
    except OSError as error:
        raise Unavailable(f"no cgroup can be made ({error.strerror})") from error
    try:
        yield cgroup
    finally:
        for directory, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(directory)


def as_user_in(cgroup: Path, user: str) -> Callable[[], None]:
    """What a child must do to be that user's, in that cgroup."""
    account = pwd.getpwnam(user)

    def enter() -> None:
        (cgroup / "cgroup.procs").write_text("0")
        os.setgroups([])
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)

    return enter


def run_in(cgroup: Path, user: str, command: Sequence[str], variables: dict[str, str]) -> list[str]:
    """The words that the command prints, or its complaint."""
    enter = as_user_in(cgroup, user)
    env = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    env.update(variables)
    run = subprocess.run(
        command, env=env, cwd="/", preexec_fn=enter, capture_output=True, text=True, check=False
    )
    return run.stdout.split() if run.returncode == 0 else [run.stderr.strip()]
