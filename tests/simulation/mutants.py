"""`make mutants`: breaks the ledger's rules one at a time, and shows that the simulation's judge notices.

It builds one copy of the tree with all the faults, each behind a switch.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

SEEDS = 300
COPY = Path("target/mutants/tree")
# Each is a fault, its file, the text that it replaces, and what takes its place. ON is its switch.
FAULTS = [
    (
        "Two users get a whole board",
        "schedule/fits.rs",
        "all(|tenant| tenant.user == user),",
        "all(|tenant| ON || tenant.user == user),",
    ),
    (
        "Shares take more room than there is",
        "model/room.rs",
        "stays) <= left)",
        "stays) <= left + u64::from(ON) * 3000)",
    ),
    (
        "Limits allow one board more",
        "schedule/limits.rs",
        "times(most as usize)",
        "times(most as usize + usize::from(ON))",
    ),
    (
        "A login is reclaimed in half the time",
        "schedule/yields.rs",
        "is_idle_for(policy.reclaim_after)",
        "is_idle_for(policy.reclaim_after / (1 + u32::from(ON)))",
    ),
    (
        "A login yields although its user does not wait",
        "schedule/yields.rs",
        "waiters.peek().is_none() ||",
        "(waiters.peek().is_none() && !ON) ||",
    ),
    (
        "Waiters' idle logins never yield",
        "schedule/yields.rs",
        "(self.rank == Rank::First &&",
        "(!ON && self.rank == Rank::First &&",
    ),
    (
        "A booking that is in use is a no-show",
        "calendar/start.rs",
        "&& own.has_been_idle_for(self.policy.schedule.no_show, self.now())",
        "&& (ON || own.has_been_idle_for(self.policy.schedule.no_show, self.now()))",
    ),
    (
        "A promise is forgotten",
        "schedule/promise.rs",
        "self.schedule.promises = kept;",
        "self.schedule.promises = if ON { Vec::new() } else { kept };",
    ),
    (
        "A job is stopped twice",
        "lifecycle/jobs.rs",
        "is_none_or(|job| job.stopping.is_some())",
        "is_none_or(|job| job.stopping.is_some() && !ON)",
    ),
    (
        "A lent board is not recalled",
        "lifecycle/lending.rs",
        "|user| borrowers.contains(&user)",
        "|user| !ON && borrowers.contains(&user)",
    ),
    (
        "Backfill ignores the head's start",
        "schedule/window.rs",
        "HoldKind::Process => head.backfill(",
        "HoldKind::Process if ON => Duration::MAX, HoldKind::Process => head.backfill(",
    ),
    (
        "Reserving never pauses",
        "schedule/reservation.rs",
        "let is_wasting = is_wasting &&",
        "let is_wasting = !ON && is_wasting &&",
    ),
    (
        "Nobody becomes overdue",
        "schedule/order.rs",
        "filter(|at| *at <= self.now())",
        "filter(|at| !ON && *at <= self.now())",
    ),
    (
        "Preemptible waiters are never served",
        "schedule/round.rs",
        ".or_else(|| round.try_all(true))",
        ".or_else(|| if ON { None } else { round.try_all(true) })",
    ),
    (
        "The end of a hold is not stored",
        "model/holds.rs",
        "log.outbox.changes.push(Change::Hold(hold.id, None));",
        "log.outbox.changes.extend((!ON).then_some(Change::Hold(hold.id, None)));",
    ),
    (
        "Advice counts on owners who only seem idle",
        "view/advice.rs",
        "|offer| offer.is_sure()",
        "|offer| ON || offer.is_sure()",
    ),
    (
        "The forecast leaves out the bookings",
        "forecast/rehearsal.rs",
        "calendar: self.calendar.clone(),",
        "calendar: if ON { Calendar::default() } else { self.calendar.clone() },",
    ),
]
SWITCH = """
fn is_mutant(number: &str) -> bool {
    static CHOSEN: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    CHOSEN.get_or_init(|| std::env::var("MUTANT").unwrap_or_default()) == number
}
"""


def build() -> Path:
    shutil.rmtree(COPY, ignore_errors=True)
    shutil.copytree(".", COPY, symlinks=True, ignore=shutil.ignore_patterns("target", ".git"))
    source = COPY / "ledger/src"
    for number, (name, file, old, new) in enumerate(FAULTS):
        text = (source / file).read_text()
        if text.count(old) != 1:
            sys.exit(f"{name}: {file} does not have `{old}` exactly once")
        switched = new.replace("ON", f'crate::is_mutant("{number}")')
        (source / file).write_text(text.replace(old, switched))
    with (source / "lib.rs").open("a") as lib:
        lib.write(SWITCH)
    built = COPY.parent.resolve()
    command = (
        "cargo build --quiet --locked --profile soak --package gpulock-simulation --target-dir"
    )
    subprocess.run([*command.split(), built], cwd=COPY, check=True)
    return built / "soak/gpulock-simulation"


def play(program: Path, seed: int, mutant: str) -> str | None:
    """Where the seed fails, if it does."""
    variables = {**os.environ, "MUTANT": mutant}
    command = [str(program), "--seed", str(seed)]
    run = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    found = re.search(r"panicked at \S*/(\S+/\w+)\.rs", run.stderr)
    return found[1] if found else None


def first_failure(program: Path, number: int) -> str | None:
    """A seed counts only if it passes with no rule broken."""
    for seed in range(1, SEEDS + 1):
        if (place := play(program, seed, str(number))) and not play(program, seed, "none"):
            return f"seed {seed}, in {place}"
    return None


def main() -> int:
    program, missed = build(), 0
    for number, (name, *_) in enumerate(FAULTS):
        failure = first_failure(program, number)
        missed += failure is None
        print(f"{name}: {failure or 'MISSED'}", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
