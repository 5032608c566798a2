"""Counting checks, and going on past a part that cannot run."""

from __future__ import annotations

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator


class Unavailable(Exception):
    """Says what this machine lacks for a part of the check."""


class Tally:
    def __init__(self) -> None:
        self.passed = self.failed = self.skipped = 0

    def check(self, good: bool, line: str) -> None:
        print("ok  " if good else "FAIL", line, flush=True)
        self.passed += good
        self.failed += not good

    @contextlib.contextmanager
    def part(self, name: str) -> Iterator[None]:
        try:
            yield
        except Unavailable as why:
            print(f"Not checked: {name}: {why}.", flush=True)
            self.skipped += 1
        except Exception:  # noqa: BLE001
            self.check(False, f"{name}: {traceback.format_exc()}")

    def finish(self) -> int:
        """Prints the totals, and gives the exit status. Having checked nothing is a failure."""
        print(f"\n{self.passed} passed, {self.failed} failed, {self.skipped} skipped")
        return 1 if self.failed or not self.passed else 0


def seconds_until(condition: Callable[[], object], timeout: float = 30) -> float | None:
    begun = time.monotonic()
    while not condition():
        if time.monotonic() > begun + timeout:
            return None
        time.sleep(0.02)
    return time.monotonic() - begun
