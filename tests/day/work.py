#!/usr/bin/python3
"""work NAME SECONDS: stands in for a training run, and keeps the record by which the day is judged.

It appears on its first visible board. Each second it prints a line without flushing, and checks that its
shared memory and its runtime directory are still there.
"""

import fcntl
import json
import os
import pwd
import sys
import time
from pathlib import Path

RECORDS = Path("/var/tmp/day")
SCENARIO = Path("/run/sim/boards.toml")


def appear_on(board: int) -> None:
    with SCENARIO.with_name("lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        boards = SCENARIO.read_text().split("[[board]]\n")
        process = f"pid = {os.getpid()}\nmemory = 2000\nutilization = 80\n"
        boards[board + 1] += f"[[board.process]]\n{process}"
        new = SCENARIO.with_name(f"new.{os.getpid()}")
        new.write_text("[[board]]\n".join(boards))
        new.replace(SCENARIO)


def work(name: str, seconds: float) -> None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    if not visible:
        sys.exit("work: no CUDA device")
    board = int(visible.split(",")[0])
    appear_on(board)
    places = ["/dev/shm", os.environ.get("XDG_RUNTIME_DIR")]
    files = [Path(place, f"work-{os.getpid()}") for place in places if place]
    for file in files:
        file.touch()

    with (RECORDS / f"{name}.{os.getpid()}").open("w", buffering=1) as record:

        def note(what: str) -> None:
            user = pwd.getpwuid(os.getuid()).pw_name
            line = {"what": what, "name": name, "user": user, "board": board, "time": time.time()}
            record.write(json.dumps(line) + "\n")

        note("began")
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            print("step")
            time.sleep(1)
            note("step" if all(file.exists() for file in files) else "lost its files")
        note("finished")
    for file in files:
        file.unlink(missing_ok=True)


if __name__ == "__main__":
    work(sys.argv[1], float(sys.argv[2]))
