"""A session through the real libpam, on a PAM stack of our own."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
from collections.abc import Iterator
from pathlib import Path

from tally import Unavailable

SERVICE = "gpulock-check"


@contextlib.contextmanager
def pam_session(module: Path, work: Path, user: str) -> Iterator[dict[str, str]]:
    """Gives the variables that the module exports. The daemon's socket is in `work`."""
    # A copy, because a PAM file cannot name a path that has spaces.
    copy = work / "pam_gpulock.so"
    if not copy.exists():
        copy.write_bytes(module.read_bytes())
    options = f"services={SERVICE} socket={work / 'socket'} timeout=5s quiet"
    (work / SERVICE).write_text(f"session required {copy} {options}\n")

    pam = ctypes.CDLL("libpam.so.0")
    if not hasattr(pam, "pam_start_confdir"):
        raise Unavailable("Linux-PAM is older than 1.4")
    pam.pam_getenvlist.restype = ctypes.POINTER(ctypes.c_char_p)
    handle = ctypes.c_void_p()
    no_conversation = (ctypes.c_void_p * 2)()
    arguments = SERVICE.encode(), user.encode(), no_conversation, bytes(work)
    status = pam.pam_start_confdir(*arguments, ctypes.byref(handle))
    status = status or pam.pam_open_session(handle, 0)
    if status != 0:
        raise OSError(f"libpam failed with status {status}")
    try:
        entries = itertools.takewhile(bool, pam.pam_getenvlist(handle))
        yield dict(entry.decode().split("=", 1) for entry in entries)
    finally:
        pam.pam_close_session(handle, 0)
        pam.pam_end(handle, 0)
