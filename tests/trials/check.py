#!/usr/bin/env python3
"""check.py RECORDS: judges a fault run by what its clients wrote down.

It shares no code with gpulock, and reads neither its log nor its state.
"""

from __future__ import annotations

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from signal import SIGKILL, SIGTERM
from typing import Any

Record = dict[str, Any]

# The module's timeout, and what a process may wait for a core on a machine as busy as this one.
TIMEOUT, SCHEDULING = 0.5, 1.0
# Over the second half of the last daemon's life. In the first its buffers and threads fill up.
MOST_GROWTH_KIB = 2048
# The MiB of a simulated board, and those that each share takes beyond its size.
MEMORY, CONTEXT = 12207, 640
# Each of these has a board, or a share, that no other of them has.
JOBS = ("job", "preemptible", "request", "pid")
LISTED_AS = dict.fromkeys((*JOBS, "container"), "process") | {"booking": "timed"}
# A time limit of one second is enforced by the next daemon, if the present one is stopped or killed.
TIME_LIMIT, LATEST_STOP = 1.0, 30.0


@dataclass
class Hold:
    """From after it was confirmed until the last moment at which its holder was known to have it."""

    held: Record
    until: float


def is_listed(held: Record, listed: list[list[str]]) -> bool:
    def shows(line: str) -> bool:
        kind, user, *facts = line.split()
        return (
            kind == LISTED_AS.get(held["kind"], held["kind"])
            and user in (held["user"], held["uid"])
            and (
                held["kind"] in ("hog", "timed", "booking", "container")
                or f"pid={held['pid']}" in facts
            )
        )

    return all(any(shows(line) for line in lines) for lines in listed)


def holds(records: list[Record]) -> tuple[list[Hold], list[tuple[Record, float]]]:
    """The holds, and those that their holders found missing, with when."""
    found: list[Hold] = []
    missing: list[tuple[Record, float]] = []
    latest: dict[int, Hold] = {}
    for record in (it for it in records if it["what"] in ("held", "leaving")):
        if record["what"] == "held":
            latest[record["pid"]] = Hold({**record, "time": record["sure"]}, record["sure"])
        hold = latest[record["pid"]]
        if not is_listed(hold.held, record["listed"] or []):
            missing.append((hold.held, record["time"]))
        elif record["what"] == "held":
            found.append(hold)
        else:
            hold.until = record["sure"]
    return found, missing


def programs(records: list[Record]) -> list[Hold]:
    """From their first word to their last, on the boards that they were steered to."""
    begun: dict[int, Record] = {}
    found: list[Hold] = []
    for record in records:
        if record["what"] == "working":
            begun[record["pid"]] = {**record, "kind": "program"}
        elif record["what"] == "worked":
            found.append(Hold(begun.pop(record["pid"]), record["time"]))
    return found


def lost(missing: list[tuple[Record, float]], records: list[Record]) -> Iterator[str]:
    """Only a login may lose its board, and only while a job of its user's may have been waiting."""
    last_word = {it["nonce"]: it["time"] for it in records if "nonce" in it}
    queued: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for it in records:
        if it["what"] == "operation" and it["kind"] in ("job", "submit"):
            queued[str(it["uid"])].append(
                (it["begun"], last_word[it["nonce"]] if "nonce" in it else it["time"])
            )
    for held, until in missing:
        waited = any(held["begun"] < end and start < until for start, end in queued[held["uid"]])
        if not (held["kind"] == "login" and waited):
            yield f"a confirmed hold was lost: {held}"


def bad_guesses(guesses: list[Hold], all_holds: list[Hold]) -> Iterator[str]:
    """Without the daemon a program holds nothing, but keeps off what was another's all along."""
    for guess in (it.held for it in guesses):
        for hold in all_holds:
            other = hold.held
            if (
                other["time"] < guess["begun"]
                and guess["time"] < hold.until
                and other["uid"] != guess["uid"]
                and not other["share"]
                and set(other["boards"]) & set(guess["boards"])
            ):
                yield f"a program without the daemon went to another's board: {guess} and {other}"


def company(all_holds: list[Hold]) -> Iterator[tuple[str, Record, list[Record]]]:
    """Each hold on each of its boards, with those that were there when it began."""
    running: dict[str, list[Hold]] = defaultdict(list)
    for hold in sorted(all_holds, key=lambda hold: float(hold.held["time"])):
        for board in hold.held["boards"]:
            running[board] = [old for old in running[board] if old.until > hold.held["time"]]
            yield board, hold.held, [old.held for old in running[board]]
            running[board].append(hold)


def least_taken(shares: list[Record]) -> int:
    """Each job has a share of its own. Any other hold may lie in one share with one of those."""
    taken = 0
    for uid in {it["uid"] for it in shares}:
        own = [(it["kind"], it["share"] + CONTEXT) for it in shares if it["uid"] == uid]
        taken += max(sum(size for kind, size in own if kind in JOBS), *(size for _, size in own))
    return taken


def may_overlap(one: Record, other: Record) -> bool:
    """Whoever cannot wait gets a preemptible job's board at once. Jobs and programs wait."""
    kinds = {one["kind"], other["kind"]}
    return "preemptible" in kinds and not kinds <= {"preemptible", "job", "program"}


def stops(by: dict[str, list[Record]]) -> Iterator[str]:
    """Only a preemptible job and one that overruns are stopped, and that one always, at its limit."""
    held_at = {it["pid"]: it for it in by["held"]}
    for it in by["operation"]:
        held = held_at.get(it["pid"])
        if it["signal"] == SIGTERM and it["kind"] != "preemptible" and not it.get("overruns"):
            yield f"a job was stopped without cause: {it}"
        elif (
            it["signal"] == SIGTERM and it.get("overruns") and it["time"] < it["begun"] + TIME_LIMIT
        ):
            yield f"a job was stopped before its limit: {it}"
        elif it.get("overruns") and held and it["begun"] < held["time"] < it["time"] - LATEST_STOP:
            yield f"a job outlasted its limit: {it}"


def two_owners(all_holds: list[Hold]) -> Iterator[str]:
    for board, new, everyone in company(all_holds):
        others = [old for old in everyone if not may_overlap(old, new)]
        for old in (old for old in others if not (old["share"] and new["share"])):
            if old["uid"] != new["uid"]:
                yield f"two users on board {board}: {old} and {new}"
            elif old["kind"] in JOBS and new["kind"] in JOBS:
                yield f"two jobs on board {board}: {old} and {new}"
        shares = [it for it in (*others, new) if it["share"]]
        if least_taken(shares) > MEMORY:
            yield f"the shares of board {board} were more than it has: {shares}"


def jobs(by: dict[str, list[Record]]) -> Iterator[str]:
    """No task has retries, so each runs once, or not at all if it was cancelled first."""
    runs = Counter((it["nonce"], it["id"]) for it in by["ran"])
    yield from (f"a task ran twice: {task}" for task, count in runs.items() if count > 1)
    made = Counter(nonce for nonce, _ in {(nonce, task.split(".")[0]) for nonce, task in runs})
    yield from (f"one submit made two jobs: {nonce}" for nonce, count in made.items() if count > 1)
    ids = Counter(job["id"] for job in by["submitted"])
    yield from (f"two jobs had one id: {job}" for job, count in ids.items() if count > 1)

    outcomes = {it["nonce"]: it["told"] for it in by["outcome"]}
    for job in by["submitted"]:
        told = outcomes.get(job["nonce"], [])
        if len(told) != job["tasks"]:
            yield f"a job was lost: {job}"
        for task in told:
            if job["cancelled"] and task["state"] == "cancelled":
                continue
            if runs[job["nonce"], task["id"]] == 0:
                yield f"a task never ran: {job}, {task}"
            state = "failed" if job["code"] else "done"
            if (task["state"], task["code"], task["tries"]) != (state, job["code"], 1):
                yield f"an exit status was lost: {job}, {task}"


def judge(records: list[Record]) -> tuple[list[str], list[str]]:
    """What was done, and what was wrong."""
    by: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        by[record["what"]].append(record)
    (all_holds, missing), sessions = holds(records), by["open"] + by["close"]
    (plan,), (after,) = by["plan"], by["after"]
    middle, last = by["memory"][4], by["memory"][-1]

    every_program = programs(records)
    guesses = [it for it in every_program if it.held["guessed"]]
    left = [it for it in every_program if it.held["boards"] and not it.held["guessed"]]
    judged = all_holds + left
    wrong = [*two_owners(judged), *lost(missing, records), *bad_guesses(guesses, judged), *jobs(by)]
    wrong += [f"a hold outlived its holder: {it}" for it in by["buried"] if it["still_listed"]]
    wrong += [f"a released hold came back: {it}" for it in by["released"] if it["back"]]
    wrong += stops(by)
    stopped = Counter(it["kind"] for it in by["operation"] if it["signal"] == SIGTERM)
    # Only a process that is killed can leave half a record, and even that is rare.
    if len(by["torn"]) > 1 + plan["operations"] / 10_000:
        wrong.append(f"too many records cannot be read: {len(by['torn'])}")
    if after["free"] != after["boards"] or after["waiting"]:
        wrong.append(f"something outlived the run: {after}")
    wrong += [f"a login was refused: {it}" for it in sessions if it["status"] != 0]
    slow = (it for it in sessions if it["seconds"] > TIMEOUT + SCHEDULING)
    wrong += [f"a login was held up: {it}" for it in slow]
    # gpulock exits with these when there is no daemon, no board, or no room to store a hold.
    exited = (it for it in by["operation"] if it["signal"] not in (SIGKILL, SIGTERM))
    odd = (it for it in exited if it["code"] not in (0, 1, 69, 75))
    wrong += [f"a client has failed: {it}" for it in odd]
    if last["kib"] - middle["kib"] > MOST_GROWTH_KIB:
        wrong.append(f"the daemon's memory has grown: from {middle} to {last}")

    # A run in which nothing was granted would keep every promise.
    kinds = Counter(hold.held["kind"] for hold in all_holds)
    if len(by["operation"]) < plan["operations"] or len(by["kill"]) < plan["kills"]:
        wrong.append(f"the run fell short of {plan}")
    if len(kinds) < 10 or len(all_holds) < plan["operations"] / 5:
        wrong.append(f"too few holds were granted to tell: {dict(kinds)}")
    beside = sum(
        any(old["uid"] != new["uid"] for old in others) for _, new, others in company(judged)
    )
    if beside < plan["operations"] / 500:
        wrong.append(f"too few shares lay beside another user's to tell: {beside}")
    if len(left) < plan["operations"] / 200:
        wrong.append(f"too few programs were steered to tell: {len(left)}")
    if min(stopped["preemptible"], stopped["job"]) < plan["operations"] // 2000:
        wrong.append(f"too few jobs were stopped to tell: {dict(stopped)}")
    if len(by["ran"]) < plan["operations"] / 50:
        wrong.append(f"too few submitted tasks ran to tell: {len(by['ran'])}")
    ends = Counter(task["state"] for it in by["outcome"] for task in it["told"])
    kills = [kill["time"] for kill in by["kill"]]
    through = sum(any(h.held["time"] < at < h.until for at in kills) for h in all_holds)
    seconds, longest = after["time"] - plan["time"], max(it["seconds"] for it in sessions)
    memory = [it["kib"] for it in by["memory"]]
    return [
        f"seed {plan['seed']}: {len(by['operation'])} operations, {len(kills)} kills, {seconds:.0f} s",
        f"faults: {dict(Counter(fault['kind'] for fault in by['fault']))}",
        f"{len(all_holds)} holds, of which {through} lived through a kill: {dict(kinds)}",
        f"{sum(bool(hold.held['share']) for hold in all_holds)} shares; {beside} began beside another user's",
        f"{len(every_program)} programs: {len(left)} got boards, {len(guesses)} went without the daemon",
        f"{len({(it['pid'], it['time']) for it, _ in missing})} logins yielded while their user waited",
        f"{len(by['submitted'])} submitted jobs, whose tasks ended as {dict(ends)}",
        f"{stopped['preemptible']} jobs were preempted, and {stopped['job']} stopped at their limits",
        f"{len(by['torn'])} records were cut short",
        f"{len(by['buried'])} looks for the holds of processes that had ended",
        f"{len(by['open'])} logins; the longest wait at an open or a close was {longest:.3f} s",
        f"the last daemon's KiB, over its {last['operations']} operations: {memory}",
    ], wrong


def read(path: str) -> Iterator[Record]:
    """A process that was killed in the middle of a record counts as killed just before it."""
    with open(path) as file:
        for line in filter(str.strip, file):
            try:
                yield json.loads(line)
            except json.JSONDecodeError:
                yield {"what": "torn"}


def main() -> int:
    done, wrong = judge(list(read(sys.argv[1])))
    print(*done, *wrong[:20], f"{len(wrong)} promises broken", sep="\n")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
