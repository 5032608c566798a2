#!/usr/bin/python3
"""play.py MINUTES: plays a lab's day as root on the booted system, and judges it.

The times below are thirtieths of MINUTES.
"""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from judge import Judge

UNIT = float(sys.argv[1]) * 2
TASKS = 60
INSTALL = "DEBIAN_FRONTEND=noninteractive apt-get -q -y install --reinstall"
SET_UP = """
for user in dave erin frank grace heidi ivan judy; do useradd -m -s /bin/bash $user; done
install -d -m 777 /run/sim /var/tmp/day; install -m 666 /dev/null /run/sim/boards.programs
ln -s /opt/day/work.py /usr/local/bin/work
"""
LEFT_BEHIND = """
systemctl list-units --all --no-legend --plain 'gpulock-task-*' 'gpulock-session-*'
loginctl list-sessions --no-legend; ls /var/lib/systemd/linger /run/gpulock/jobs 2>&- | sed '/:/d; /^$/d'
pgrep -a -x gpulock || test $? = 1; find /sys/fs/cgroup -name 'gpulock-job-*'
"""
outages: list[tuple[float, float]] = []


def root(command: str) -> str:
    done = subprocess.run(["bash", "-ec", command], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command}\nhas failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def ssh(user: str, command: str) -> str:
    """Logs in, runs the command, and logs out."""
    return root(f"ssh {user}@localhost {shlex.quote(command)} </dev/null")


def work(name: str, units: float) -> str:
    return f"work {name} {units * UNIT:.0f}"


def sleep_until(moment: float) -> None:
    while (left := moment - time.time()) > 0:
        # The empty line says that the day has not hung.
        print(flush=True)
        time.sleep(min(left, 20))


def outage(begin: str, end: str, units: float) -> None:
    began = time.time()
    root(begin)
    sleep_until(began + units * UNIT)
    root(end)
    outages.append((began, time.time()))


def under_the_last_release() -> None:
    root(f"{INSTALL} /tmp/released.deb")
    ssh("bob", f"tmux new -d 'gpulock run -- {work('tmux', 27)}'")
    ssh("carol", f"nohup {work('nohup', 9)} >/dev/null 2>&1 &")
    # Its first process exits after the upgrade, and its work comes later still.
    late = f"(sleep {3 * UNIT:.0f}; {work('detached', 4)}) & sleep {2 * UNIT:.0f}"
    ssh("dave", f"nohup gpulock run -- sh -c '{late}' >/dev/null 2>&1 &")
    ssh("dave", f"gpulock submit --gpu 1 -- {work('waited', 3)}")


def before_a_long_wait() -> None:
    """By the time that its program starts, the board of its login has long been another's."""
    late = f"sleep {20 * UNIT:.0f}; GPULOCK_WAIT=1h {work('stale', 1)}"
    ssh("judy", f"nohup sh -c '{late}' >stale.log 2>&1 &")


def evening() -> None:
    for script, name, units in [("train", "overnight", 24), ("evaluate", "evaluation", 1)]:
        program = f"import sys\nsys.path.append('/opt/day')\nimport work\nwork.work('{name}', {units * UNIT})\n"
        Path(f"/home/alice/{script}.py").write_text(program)
    ssh("alice", Path("/opt/day/overnight.sh").read_text())
    background = f"sh -c '(sleep {UNIT:.0f}; {work('background', 3)}) &'"
    ssh("erin", f"gpulock submit --after $(gpulock submit -- {background}) -- {work('next', 1)}")
    ssh("frank", f"gpulock submit --time {3 * UNIT:.0f}s -o slow.log -- {work('slow', 30)}")
    # It ends while the daemon is stopped.
    ssh("frank", f"gpulock submit --name unseen -- {work('unseen', 13.5)}")
    sweep = f"sh -c 'CUDA_VISIBLE_DEVICES=0 {work('task-$GPULOCK_ARRAY_INDEX', 1.2)}'"
    ssh("grace", f"gpulock submit --array 1-{TASKS} -- {sweep}")


def cron() -> None:
    # `crontab -r` would not do: cron misses a table's removal in the second in which it has read it.
    once = "* * * * * mkdir once 2>&- &&"
    line = f"{once} gpulock run -q -- /usr/local/bin/{work('cron', 6)} >cron.log"
    ssh("heidi", f"echo '{line}' | crontab")
    line = f"{once} GPULOCK_WAIT=1h /usr/local/bin/{work('unchanged', 2)} >cron.log"
    ssh("judy", f"echo '{line}' | crontab")


def upgrade_a_library() -> None:
    root("lib=$(realpath /lib/*/libc.so.6); cp -p $lib $lib.new; mv $lib.new $lib")
    # It dies if a notifier of its own exits before it has written to that.
    root("trap '' PIPE; needrestart -r a")


def stop_the_daemon() -> None:
    outage("systemctl stop gpufs", "systemctl start gpufs", 3)


def pause() -> None:
    submit = shlex.quote(f"gpulock submit -- {work('paused', 1)}")
    outage(f"gpulock pause; ssh ivan@localhost {submit}", "gpulock resume", 1)


DAY: list[tuple[float, str, Callable[[], object]]] = [
    (0, "work begins under the last release", under_the_last_release),
    (1, "the package is upgraded", lambda: root(f"{INSTALL} /tmp/gpulock.deb")),
    (1.3, "a script is left to start late", before_a_long_wait),
    (1.5, "jobs and a sweep are submitted, and everyone logs out", evening),
    (3, "a job is left to cron", cron),
    (7, "its user logs in and out", lambda: ssh("heidi", "true")),
    (8, "logind is restarted", lambda: root("systemctl restart systemd-logind")),
    (9, "alice logs in and out", lambda: ssh("alice", "gpulock jobs")),
    (10, "systemd is executed anew", lambda: root("systemctl daemon-reexec")),
    (11, "the C library is upgraded, and needrestart runs", upgrade_a_library),
    (13, "the daemon is killed", lambda: root("systemctl kill -s KILL --kill-who=main gpufs")),
    (14, "the daemon is stopped", stop_the_daemon),
    (18, "old files are cleaned up", lambda: root("systemctl start systemd-tmpfiles-clean")),
    (19, "a job is submitted during a pause", pause),
    (21, "sshd and cron are restarted", lambda: root("systemctl restart ssh cron")),
    (22, "the package is installed again", lambda: root(f"{INSTALL} /tmp/gpulock.deb")),
    (30, "it is morning", lambda: None),
]


def morning() -> int:
    judge = Judge()
    judge.promises()
    judge.finished_once("the guide's overnight recipe", "overnight", "evaluation")
    judge.in_order("overnight", "evaluation")
    judge.finished_once("the last release's work", "tmux", "nohup", "detached", "waited")
    judge.finished_once("what a job put in the background", "background", "next")
    judge.in_order("background", "next")
    judge.finished_once("each task of the sweep", *(f"task-{n + 1}" for n in range(TASKS)))
    judge.hand_overs("task-", outages, 10)
    judge.finished_once("cron's job, and those of the outages", "cron", "unseen", "paused")

    judge.finished_once("what had a stale number or none", "stale", "unchanged")

    slow = judge.named("slow")
    lengths = [(run.finished, round((run.ended - run.began) / UNIT)) for run in slow]
    judge.check("a job was stopped at its time limit", lengths == [(False, 3)], slow)
    logged = Path("/home/frank/slow.log").read_text().count("step")
    judge.check("its log has its lines", logged >= sum(run.steps for run in slow) > 0, logged)

    jobs = json.loads(root("gpulock jobs --all --json"))["jobs"]
    states = sorted(job["state"] for job in jobs)
    expected = ["done"] * 8 + ["ended"] * 3 + ["timed_out"]
    judge.check("gpulock's records agree", states == expected, jobs)
    [unseen] = (job for job in jobs if job["name"] == "unseen")
    ended = datetime.fromisoformat(unseen["ended"]).timestamp()
    offs = [abs(ended - run.ended) for run in judge.named("unseen")]
    judge.check("a job that ended unseen has its own end on record", max(offs, default=9) < 3, offs)
    left = root(LEFT_BEHIND)
    judge.check("no unit, session, process or cgroup is left", not left, left)
    free = root("cat /run/gpus/free")
    judge.check("every board is free", free == "0,1,2,3,4,5,6,7", root("gpulock status"))
    root("gpulock doctor")
    return judge.failures


def main() -> None:
    root(SET_UP)
    began = time.time()
    for units, what, act in DAY:
        sleep_until(began + units * UNIT)
        print(f"{(time.time() - began) / 60:5.1f} min  {what}", flush=True)
        act()
    sys.exit(1 if morning() else 0)


main()
