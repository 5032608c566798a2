#!/usr/bin/python3
"""work NAME SECONDS: stands in for a training run, and keeps the record by which the day is judged.

It appears on its first visible board. Each second it prints a line without flushing, and checks that its
shared memory and its runtime directory are still there.
"""

import ctypes
import json
import os
import pwd
import sys
import time
from pathlib import Path

RECORDS = Path("/var/tmp/day")


def start_cuda() -> int:
    """Takes memory on the first board that CUDA shows, computes there, and returns its number."""
    cuda = ctypes.CDLL("libcuda.so.1")
    if cuda.cuInit(0):
        sys.exit("work: no CUDA device")
    uuid, handle = ctypes.create_string_buffer(16), ctypes.c_uint64()
    cuda.cuDeviceGetUuid(uuid, 0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0)
    cuda.cuLaunchKernel()
    return uuid.raw[-1]


def work(name: str, seconds: float) -> None:
    board = start_cuda()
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
