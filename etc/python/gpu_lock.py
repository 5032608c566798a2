"""Take NVIDIA boards from gpulock, in Python 2.7 or 3.

New code wants `boards`. The other functions are those of the old gpu_lock script, and mean what
they did there. All of them need the `gpulock` command on the PATH.
"""

import contextlib
import json
import os
import subprocess
import sys

MYPY = False
if MYPY:
    from typing import Any, Dict, Iterator, List, Optional, Sequence, Union  # noqa: F401

__all__ = [
    "NoBoard",
    "board_ids",
    "boards",
    "free_lock",
    "obtain_lock_id",
    "obtain_lock_id_to_hog",
    "owner_of_lock",
]

_DEVICES = "CUDA_VISIBLE_DEVICES"
_ORDER = "CUDA_DEVICE_ORDER"
_MARK = "GPULOCK_DEVICES"


class NoBoard(RuntimeError):
    """The boards were not to be had. The message says why."""


def _start(arguments, stderr=None):
    # type: (Sequence[str], Optional[int]) -> subprocess.Popen[str]
    """The first argument is the name that gpulock is to go by."""
    # It would warn of the variable that we are about to mend.
    env = {name: value for name, value in os.environ.items() if name != _DEVICES}
    return subprocess.Popen(
        arguments,
        executable="gpulock",
        env=env,
        stdout=subprocess.PIPE,
        stderr=stderr,
        universal_newlines=True,
    )


def _output(arguments, stderr=None):
    # type: (Sequence[str], Optional[int]) -> Optional[str]
    """None if it fails, in which case it has said why on standard error."""
    try:
        process = _start(arguments, stderr)
    except OSError as error:
        sys.stderr.write("gpu_lock: cannot run gpulock: %s\n" % error)
        return None
    output = process.communicate()[0]
    return output.strip() if process.returncode == 0 else None


def _status():
    # type: () -> Dict[str, Any]
    return dict(json.loads(_output(["gpulock", "status", "--json"]) or "{}"))


def _boards():
    # type: () -> List[Dict[str, Any]]
    return list(_status().get("boards", []))


def board_ids():
    # type: () -> List[int]
    """The index of every board. MIG instances have no number, and are left out."""
    return [board["index"] for board in _boards() if isinstance(board["index"], int)]


def owner_of_lock(id):
    # type: (int) -> str
    """The name of the user who has the board, or "" if nobody has."""
    holders = (b["owner"] or b["script_lock"] for b in _boards() if b["index"] == int(id))
    holder = next(holders, None) or ""
    return holder if isinstance(holder, str) else holder.encode("utf-8")


def _obtain(options, stderr=None):
    # type: (List[str], Optional[int]) -> int
    index = int(_output(["gpu_lock"] + options, stderr) or -1)
    if index >= 0:
        # The caller will pass the index to cudaSetDevice, so CUDA must count boards as we do.
        os.environ.pop(_DEVICES, None)
        os.environ[_ORDER] = "PCI_BUS_ID"
        status = _status()
        # Under the device filter it cannot. Better an error than the wrong one of the user's boards.
        if status.get("enforcement") == "deny":
            uuids = (board["uuid"] for board in status["boards"] if board["index"] == index)
            os.environ[_DEVICES] = str(next(uuids, ""))
    return index


def obtain_lock_id(pid=None, pref=None):
    # type: (Optional[int], Optional[int]) -> int
    """Locks a board until `pid`, by default this process, exits. Returns its index, or -1.

    Board `pref` is tried first.
    """
    process = str(os.getpid() if pid is None else pid)
    if pref is not None:
        # Another board will do, so the reason why this one is refused is not shown.
        index = _obtain(["--ids", str(int(pref)), process], stderr=subprocess.PIPE)
        if index >= 0:
            return index
    return _obtain(["--id", process])


def obtain_lock_id_to_hog(id=None):
    # type: (Optional[int]) -> int
    """Locks board `id`, or else any board, until it is freed. Returns its index, or -1."""
    return _obtain(["--id-to-hog"] + ([] if id is None else [str(int(id))]))


def free_lock(id):
    # type: (int) -> bool
    """Frees a board that one of the two functions above has locked. Says whether it did."""
    return _output(["gpu_lock", "--free", str(int(id))]) == "Lock freed"


def _release(granted):
    # type: (Dict[str, Any]) -> None
    indexes = ",".join(str(index) for index in granted["indexes"])
    _output(["gpulock", "unlock", "--pid", str(os.getpid()), indexes])


def _lock(options):
    # type: (List[str]) -> Dict[str, Any]
    command = ["gpulock", "lock", "--json", "--pid", str(os.getpid())]
    try:
        process = _start(command + options, stderr=subprocess.PIPE)
    except OSError as error:
        raise NoBoard("cannot run gpulock: %s" % error)  # noqa: B904
    assert process.stderr is not None
    complaints = []
    try:
        # A notebook shows what goes through sys.stderr.
        for line in iter(process.stderr.readline, ""):
            if line.startswith(("gpulock: waiting", "gpulock: now")):
                sys.stderr.write(line)
            else:
                complaints.append(line)
    except BaseException:
        # Interrupted. That ends the wait, unless the boards came at this very moment.
        process.terminate()
        output = process.communicate()[0]
        if output:
            _release(json.loads(output))
        raise
    output = process.communicate()[0]
    if process.returncode != 0:
        raise NoBoard("".join(complaints).strip())
    return dict(json.loads(output))


def _set_variables(variables):
    # type: (Dict[str, Optional[str]]) -> None
    for name, value in variables.items():
        if value is None:
            os.environ.pop(str(name), None)
        else:
            os.environ[str(name)] = str(value)


@contextlib.contextmanager
def boards(
    count=1,  # type: int
    model=None,  # type: Optional[str]
    min_memory=None,  # type: Optional[str]
    wait=True,  # type: bool
    timeout=None,  # type: Optional[float]
    time=None,  # type: Union[None, float, str]
    preemptible=False,  # type: bool
    gpu_memory=None,  # type: Optional[str]
):
    # type: (...) -> Iterator[List[Any]]
    """Takes `count` boards for a `with` block, and sets CUDA_VISIBLE_DEVICES to them.

    It gives their indexes, such as 1, or "0/mig/2" for a MIG instance; to CUDA they are devices 0
    to count - 1. It waits its turn, for at most `timeout` seconds, unless `wait` is false, and
    raises NoBoard if it gets none. `min_memory` is such as "20G". CUDA reads the variable once, so
    enter this before anything first uses a GPU.

    `time`, in seconds or such as "2h", and `preemptible` are as for `gpulock run`. Either lets
    gpulock stop this whole process and its children, with SIGTERM, while it is in the block.

    With `gpu_memory`, such as "8G", it takes only that much of each board, beside other users, and
    sets the variables that keep JAX, TensorFlow and CuPy from taking the rest.
    """
    options = ["--count=%d" % count]
    if model is not None:
        options.append("--model=%s" % model)
    if min_memory is not None:
        options.append("--min-memory=%s" % min_memory)
    if gpu_memory is not None:
        options.append("--gpu-memory=%s" % gpu_memory)
    if time is not None:
        options.append("--time=%s" % ("%.3fs" % time if isinstance(time, (int, float)) else time))
    if preemptible:
        options.append("--preemptible")
    if wait:
        options.append("--wait" if timeout is None else "--timeout=%.3fs" % timeout)
    granted = _lock(options)

    variables = dict(granted.get("variables", {}))
    variables.update({_DEVICES: granted["devices"], _ORDER: "PCI_BUS_ID", _MARK: None})
    before = {name: os.environ.get(name) for name in variables}
    try:
        _set_variables(variables)
        yield list(granted["indexes"])
    finally:
        _set_variables(before)
        _release(granted)


def _main():
    # type: () -> None
    """Becomes the gpu_lock command, so that the caller stays the parent that `--id` locks for."""
    # The copy that is installed as a command has gpulock beside it, which may not be on the PATH.
    beside = os.path.join(os.path.dirname(os.path.realpath(__file__)), "gpulock")
    try:
        os.execvp(beside if os.path.isfile(beside) else "gpulock", ["gpu_lock"] + sys.argv[1:])
    except OSError as error:
        sys.exit("gpu_lock: cannot run gpulock: %s" % error)


if __name__ == "__main__":
    _main()
