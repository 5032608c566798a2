#!/usr/bin/python3
"""train [MIB [LOAD]]: a CUDA program. It prints the boards that it sees, as in `on 2,3` or `on none`.

With MIB it takes that much of the first, and stays until it is killed. With LOAD it also computes.
"""

import ctypes
import signal
import sys


def start():
    """Starts CUDA, and returns the simulated boards' numbers."""
    count, uuid, boards = ctypes.c_int(), ctypes.create_string_buffer(16), []
    if CUDA.cuInit(0) == 0:
        CUDA.cuDeviceGetCount(ctypes.byref(count))
    for device in range(count.value):
        CUDA.cuDeviceGetUuid(uuid, device)
        boards.append(str(uuid.raw[-1]))
    return ",".join(boards) or "none"


CUDA = ctypes.CDLL("libcuda.so.1")

if __name__ == "__main__":
    seen, handle = start(), ctypes.c_uint64()
    if sys.argv[1:] and seen != "none":
        CUDA.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0)
        CUDA.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(int(sys.argv[1]) << 20))
        if sys.argv[2:]:
            CUDA.cuLaunchKernel()
    sys.stdout.write(f"on {seen}\n")
    sys.stdout.flush()
    if sys.argv[1:] and seen != "none":
        signal.pause()
