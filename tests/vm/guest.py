"""Tests the package as root in the virtual machine of run.sh. It runs at each of two boots."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SET_UP = """
for user in alice bob; do useradd -m -s /bin/bash $user; done
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/user_key
echo 'AuthorizedKeysFile /etc/ssh/user_key.pub' > /etc/ssh/sshd_config.d/test.conf
printf '%s\\n' 'IdentityFile /etc/ssh/user_key' 'StrictHostKeyChecking no' 'LogLevel ERROR' > /etc/ssh/ssh_config.d/test.conf
systemctl restart ssh
mkdir /opt/sim /etc/systemd/system/gpufs.service.d
printf '%s\\n' '[driver]' 'version = "615.10"' '[[board]]'{,,,} > /opt/sim/boards.toml
printf '%s\\n' '[Service]' 'Environment=GPUSIM_SCENARIO=/opt/sim/boards.toml GPUSIM_STATE=/opt/sim' \
    > /etc/systemd/system/gpufs.service.d/stand-in.conf
DEBIAN_FRONTEND=noninteractive dpkg -i /opt/vm/*.deb
"""
EAT = "python3 -c 'import time; kept = b\"x\" * ({} << 20); time.sleep({})'"
# It prints how many cores four busy processes have had.
SPIN = (
    "TIMEFORMAT=%P; time (for _ in 1 2 3 4; do timeout 8 sh -c 'while :; do :; done' & done; wait)"
)
REBOOTED = Path("/opt/vm/rebooted")


def root(command: str) -> str:
    done = subprocess.run(["bash", "-ec", command], capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def ssh(user: str, command: str) -> str:
    return root(f"ssh {user}@localhost {shlex.quote(command)} </dev/null")


def jobs(which: str) -> Any:
    return json.loads(root(f"gpulock jobs {which} --json"))["jobs"]


def until(look: Callable[[], Any], is_there: Callable[[Any], bool]) -> Any:
    deadline = time.monotonic() + 120
    while not is_there(seen := look()):
        assert time.monotonic() < deadline, seen
        time.sleep(0.5)
    return seen


def reaches(job: str, state: str) -> Any:
    return until(lambda: jobs(job)[0], lambda it: it["state"] == state)


def doctor_finds_both_limits_enforced() -> None:
    said = root("gpulock doctor; true")
    assert "ok    jobs" in said and "--mem" not in said and "--cpus" not in said, said


def a_job_past_its_memory_is_all_that_is_killed() -> None:
    colleague = ssh("bob", f"gpulock submit -- {EAT.format(300, 600)}")
    own = ssh("alice", f"gpulock submit --mem 400M -- {EAT.format(300, 600)}")
    until(lambda: [jobs(it)[0]["ram"] or 0 for it in (colleague, own)], lambda it: min(it) >= 300)
    # The shell would go on, and exit with 0.
    script = shlex.quote(f"{EAT.format(300, 600)}; sleep 600; true")
    greedy = reaches(ssh("alice", f"gpulock submit --mem 100M -- sh -c {script}"), "failed")
    assert "--mem" in greedy["reason"], greedy
    for job in (colleague, own):
        assert jobs(job)[0]["state"] == "running"
    root(f"gpulock cancel {colleague} {own}")


def so_is_a_job_of_run_and_its_login_goes_on() -> None:
    assert ssh("alice", f"gpulock run --mem 100M -- {EAT.format(300, 600)}; echo $?") == "137"
    record = reaches(jobs("--user alice")[-1]["id"], "failed")
    assert not record["submitted"] and "--mem" in record["reason"], record
    ssh("alice", f"gpulock run --mem 400M -- {EAT.format(300, 0)}")
    until(lambda: root("systemctl list-units --no-legend 'gpulock-task-*'"), lambda it: not it)


def a_command_beside_a_job_is_within_its_memory() -> None:
    job = ssh("alice", "gpulock submit --mem 100M -- sleep 600")
    reaches(job, "running")
    assert ssh("alice", f"gpulock run --job {job} -- {EAT.format(300, 0)}; echo $?") == "137"
    root(f"gpulock cancel {job}; true")


def cpus_holds_a_job_to_its_cores() -> None:
    def cores(options: str) -> float:
        ssh(
            "alice",
            f"rm -f spin; gpulock submit -W -o spin {options} -- bash -c {shlex.quote(SPIN)}",
        )
        return float(Path("/home/alice/spin").read_text()) / 100

    free, held = cores(""), cores("--cpus 1")
    of_run = float(ssh("alice", f"gpulock run -c 1 -- bash -c {shlex.quote(SPIN)} 2>&1")) / 100
    assert max(held, of_run) < 1.1 < free, (held, of_run, free)


def the_driver_can_tell_a_sharers_slice() -> None:
    ssh("alice", "gpulock lock --hog 3 --gpu-memory 2G")
    until(
        lambda: root("cat /run/gpus/3/status.json"),
        lambda it: '"limited":true' in it.replace(" ", ""),
    )
    assert "misc" in root("cat /sys/fs/cgroup/user.slice/cgroup.subtree_control")
    ssh("alice", "gpulock unlock 3")


def the_filter_opens_a_board_to_its_owner_alone() -> None:
    root("for n in 0 1 2 3; do mknod -m 666 /dev/nvidia$n c 195 $n; done")
    root(
        "printf '[enforce]\\nmode = \"deny\"\\n' > /etc/gpulock/config.toml; systemctl reload gpufs"
    )
    until(lambda: json.loads(root("gpulock status --json")), lambda it: it["enforcement"] == "deny")
    assert json.loads(root("gpulock status --json"))["warnings"] == []
    ssh("alice", "gpulock lock --hog 2,3")
    # There is no driver, so an open that is allowed finds no device.
    allowed, denied = "No such device or address", "Operation not permitted"
    assert allowed in ssh("alice", "cat /dev/nvidia2 2>&1; true")
    assert denied in ssh("bob", "cat /dev/nvidia2 2>&1; true")
    confined = ssh("alice", "gpulock run --gpu 3 -- cat /dev/nvidia2 /dev/nvidia3 2>&1; true")
    assert f"nvidia2: {denied}" in confined and f"nvidia3: {allowed}" in confined, confined
    ssh("alice", "gpulock unlock 2,3")


def leave_work_for_the_reboot() -> None:
    long = shlex.quote(
        "echo start $GPULOCK_RESTART_COUNT; [ $GPULOCK_RESTART_COUNT = 1 ] || sleep 600"
    )
    ids = {
        "again": ssh("alice", f"gpulock submit -n 2 --retries 1 -o again -- sh -c {long}"),
        "once": ssh("bob", "gpulock submit -n 2 -- sleep 600"),
    }
    for job in ids.values():
        reaches(job, "running")
    script = "#SBATCH --array=1-3 -o task%a\necho $SLURM_ARRAY_TASK_ID"
    ids["waiting"] = ssh("bob", f"echo {shlex.quote(script)} | gpulock submit")
    ids["held"] = ssh("bob", "gpulock submit --hold -- true")
    ids["booking"] = ssh("alice", "gpulock book -n 4 --at +2d --for 1h")
    ids["booked"] = ssh("alice", f"gpulock submit --booking {ids['booking']} -n 4 -- true")
    assert jobs(ids["waiting"])[0]["state"] == "waiting"
    REBOOTED.write_text(json.dumps({**ids, "bookings": root("cat /run/gpus/bookings")}))


def jobs_and_bookings_come_through_a_reboot() -> None:
    ids = json.loads(REBOOTED.read_text())
    reaches(ids["once"], "interrupted")
    reaches(ids["again"], "done")
    assert Path("/home/alice/again").read_text() == "start 0\nstart 1\n"
    root(f"gpulock wait {ids['waiting']}")
    assert root("cat /home/bob/task?") == "1\n2\n3"
    assert root("cat /run/gpus/bookings") == ids["bookings"] != ""
    assert [jobs(ids[it])[0]["state"] for it in ("held", "booked")] == ["waiting"] * 2
    ssh("alice", f"gpulock rebook {ids['booking']} --at now")
    reaches(ids["booked"], "done")


def run(*tests: Callable[[], None]) -> None:
    for test in tests:
        test()
        print(f"{test.__name__}: ok")


if __name__ == "__main__":
    print(f"\nLinux {os.uname().release}")
    if REBOOTED.exists():
        run(jobs_and_bookings_come_through_a_reboot)
        print("All have passed.")
        root("systemctl poweroff")
    else:
        root(SET_UP)
        run(
            doctor_finds_both_limits_enforced,
            a_job_past_its_memory_is_all_that_is_killed,
            so_is_a_job_of_run_and_its_login_goes_on,
            a_command_beside_a_job_is_within_its_memory,
            cpus_holds_a_job_to_its_cores,
            the_driver_can_tell_a_sharers_slice,
            the_filter_opens_a_board_to_its_owner_alone,
            leave_work_for_the_reboot,
        )
        root("systemctl reboot")
