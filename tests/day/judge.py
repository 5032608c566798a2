"""Judges a day by what its programs have written. It asks gpulock nothing."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass

from work import RECORDS


@dataclass
class Run:
    name: str
    user: str
    board: int
    began: float
    ended: float
    finished: bool
    steps: int
    lost_files: bool


def read_runs() -> list[Run]:
    runs = []
    for path in RECORDS.iterdir():
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        first, whats = lines[0], [line["what"] for line in lines]
        runs.append(
            Run(
                first["name"],
                first["user"],
                first["board"],
                first["time"],
                lines[-1]["time"],
                "finished" in whats,
                whats.count("step"),
                "lost its files" in whats,
            )
        )
    return sorted(runs, key=lambda run: run.began)


class Judge:
    def __init__(self) -> None:
        self.runs = read_runs()
        self.failures = 0

    def check(self, claim: str, holds: bool, seen: object = "") -> None:
        self.failures += not holds
        print(f"ok    {claim}" if holds else f"FAIL  {claim}: {seen}", flush=True)

    def named(self, name: str) -> list[Run]:
        return [run for run in self.runs if run.name == name]

    def finished_once(self, claim: str, *names: str) -> None:
        ends = {name: [run.finished for run in self.named(name)] for name in names}
        others = {name: end for name, end in ends.items() if end != [True]}
        self.check(f"{claim} ran once, to the end", not others, others)

    def in_order(self, first: str, second: str) -> None:
        pairs = list(itertools.product(self.named(first), self.named(second)))
        holds = bool(pairs) and all(one.ended <= other.began for one, other in pairs)
        self.check(f"{second} began after {first} had ended", holds, pairs)

    def promises(self) -> None:
        clashes = [
            (one, other)
            for one, other in itertools.combinations(self.runs, 2)
            if one.board == other.board and other.began < one.ended
        ]
        self.check(f"no two of the {len(self.runs)} programs met on a board", not clashes, clashes)
        robbed = [run for run in self.runs if run.lost_files]
        self.check("none lost its shared memory or its runtime directory", not robbed, robbed)

    def hand_overs(self, prefix: str, outages: list[tuple[float, float]], most: float) -> None:
        """A board that a sweep's task leaves gets a program soon, while the sweep has tasks left."""
        tasks = [run for run in self.runs if run.name.startswith(prefix)]
        gaps = []
        for task in (task for task in tasks if task.ended < tasks[-1].began):
            later = (run.began for run in self.runs if run.board == task.board)
            until = min((began for began in later if began >= task.ended), default=tasks[-1].began)
            away = sum(max(0, min(until, end) - max(task.ended, start)) for start, end in outages)
            gaps.append(until - task.ended - away)
        longest = max(gaps, default=float("inf"))
        claim = f"in {len(gaps)} hand-overs a board stood idle for {longest:.1f} s at most"
        self.check(claim, longest <= most, f"over {most} s")
