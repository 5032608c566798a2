"""A CUDA program: prints the UUID of each board that CUDA lets it see.

With the argument `stay`, it then takes some memory on the first, prints `working`, and waits until
its standard input ends. With `take MIB`, it takes that much, and prints `taken`.
"""

import ctypes
import sys
import uuid

CUDA_ERROR_NO_DEVICE = 100


def check(status: int) -> None:
    if status != 0:
        sys.exit(f"CUDA error {status}")


def main() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    status = cuda.cuInit(0)
    if status == CUDA_ERROR_NO_DEVICE:
        return
    check(status)
    count = ctypes.c_int()
    check(cuda.cuDeviceGetCount(ctypes.byref(count)))
    for ordinal in range(count.value):
        device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
        check(cuda.cuDeviceGet(ctypes.byref(device), ordinal))
        # The first version gives a MIG instance its board's UUID.
        check(getattr(cuda, "cuDeviceGetUuid_v2", cuda.cuDeviceGetUuid)(raw, device))
        print(f"GPU-{uuid.UUID(bytes=raw.raw)}")
    if sys.argv[1:]:
        stays = sys.argv[1] == "stay"
        context, memory = ctypes.c_void_p(), ctypes.c_uint64()
        check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
        check(cuda.cuCtxSetCurrent(context))
        size = (64 if stays else int(sys.argv[2])) << 20
        check(cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(size)))
        print("working" if stays else "taken", flush=True)
        if stays:
            sys.stdin.read()


if __name__ == "__main__":
    main()
