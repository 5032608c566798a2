//! A daemon that is dead, stopped or without a driver, and one that comes back.

use std::time::{Duration, Instant};

use crate::harness::{Host, assert_has, until};

/// Logs in under each `on_error`, and expects `why` in the log.
fn logins_succeed(host: &Host, why: &str) {
    // No benchmark: this only tells the module's deadline from a wait without one.
    let far_past_the_timeout = Duration::from_secs(10);
    // Once a daemon has said whom it steers, a login has the value with which its programs ask for a board.
    let usual = if host.path("/run/gpulock/steering.json").exists() { "0" } else { "unset" };
    for (options, expected) in [("", usual), ("on_error=hide timeout=200ms", "")] {
        host.module_options(options);
        let start = Instant::now();
        let mut alice = host.login("alice");
        assert_eq!(alice.devices(), expected);
        alice.exit();
        assert!(start.elapsed() < far_past_the_timeout);
    }
    until(
        || host.log("syslog").matches(&format!("no board for alice: {why}")).count(),
        |n| *n == 2,
    );
}

#[test]
fn login_works_before_any_daemon_has_run() {
    logins_succeed(&Host::without_daemon(&[""], ""), "the daemon cannot be reached");
}

#[test]
fn login_works_with_the_daemon_killed() {
    let host = Host::with_boards(1);
    host.signal_daemon("KILL");
    logins_succeed(&host, "the daemon cannot be reached");
    assert_eq!(host.terminal("bob").run("gpulock").0, 69);
}

#[test]
fn login_works_with_the_daemon_stopped_and_leaves_no_hold_behind() {
    let host = Host::with_boards(2);
    host.signal_daemon("STOP");
    logins_succeed(&host, "the daemon did not answer in time");
    let mut still_in = host.login("bob");
    assert_eq!(still_in.devices(), "");
    host.signal_daemon("CONT");
    host.module_options("timeout=20s");
    assert_eq!(host.login("carol").devices(), "0");
    assert_eq!(host.events("hold_began").len(), 1);
}

#[test]
fn the_module_waits_for_no_longer_than_its_timeout() {
    let host = Host::with_boards(1);
    host.module_options("timeout=300ms");
    host.signal_daemon("STOP");
    // What the module asks the kernel to wait does not depend on how busy this machine is.
    let trace = host.root("strace -xx -e trace=setsockopt pamtester sshd alice open_session");
    assert_has(&trace, "successfully opened a session");
    for option in ["SO_SNDTIMEO", "SO_RCVTIMEO"] {
        let timevals = trace.lines().filter(|line| line.contains(option));
        let waits: Vec<Duration> = timevals.map(timeval).collect();
        assert!(!waits.is_empty(), "{trace}");
        assert!(waits.iter().all(|wait| !wait.is_zero() && wait.as_millis() <= 300), "{waits:?}");
    }
}

/// The `struct timeval` in a line of `strace -xx`.
fn timeval(line: &str) -> Duration {
    let hex = line.split('"').nth(1).unwrap().split("\\x").skip(1);
    let bytes: Vec<u8> = hex.map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
    let field = |at: usize| u64::from_ne_bytes(bytes[at..at + 8].try_into().unwrap());
    Duration::from_secs(field(0)) + Duration::from_micros(field(8))
}

#[test]
fn login_works_without_a_driver_and_the_daemon_finds_one_that_comes_later() {
    let host = Host::without_daemon(&[""], "");
    let library = "/usr/lib/gpulock/stand-in/libnvidia-ml.so.1";
    host.root(&format!("mv {library} /tmp/library"));
    host.start_daemon_with(&format!("--nvml-lib {library}"));
    assert_has(host.read("status"), "No driver: NVML cannot be loaded");
    logins_succeed(&host, "There is no driver to ask");
    assert_eq!(host.terminal("bob").put("1", "request"), "ENODEV");

    host.root(&format!("mv /tmp/library {library}"));
    host.until("free", "0");
    host.module_options("timeout=20s");
    assert_eq!(host.login("bob").devices(), "0");
}

#[test]
fn each_driver_error_is_explained_and_costs_no_hold() {
    let host = Host::with_boards(1);
    let _bob = host.login("bob");
    for (code, why) in [(9, "kernel driver is not loaded"), (18, "upgrade without a reboot")] {
        host.write_scenario(&format!("error = {code}"), &[""]);
        until(
            || host.json("status.json")["driver"]["error"].to_string(),
            |said| said.contains(why),
        );
        assert_eq!(
            [host.read("0/state"), host.read("0/owner"), host.read("0/power")],
            ["lost", "bob", "N/A"]
        );
        assert_eq!(host.login("alice").ok("echo ${GPULOCK_UUIDS-unset}"), "unset");
        host.write_scenario("", &[""]);
        host.until("0/state", "held");
    }
}

#[test]
fn after_sigkill_the_mount_is_back_and_no_hold_is_lost() {
    let host = Host::with_boards(8);
    let [alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.login(user));
    bob.ok(
        "cd /run/gpus; echo 1 > 3/lock; echo pid > 4/lock; echo for 1h > 5/lock; echo hog > 6/lock",
    );
    carol.nohup("sleep 600");
    carol.exit();
    until(|| host.events("lingering").len(), |count| *count == 1);
    host.root("echo 1 > /run/gpus/7/blocked");
    // Times are shown to the second, from a clock that may have been adjusted by a hair.
    let without_times = |host: &Host| {
        let holds = host.each("holds").join("\n");
        let words = holds.split([' ', '\n']).filter(|word| !word.ends_with('Z')).map(String::from);
        (words.collect::<Vec<_>>(), host.each("state"), host.each("owner"))
    };
    let before = without_times(&host);

    let driver = host.driver_processes();
    host.signal_daemon("KILL");
    host.await_exit(&driver);
    assert_has(bob.fails("cat /run/gpus/free"), "not connected");
    host.start_daemon();
    assert_eq!(without_times(&host), before);
    assert_eq!(host.root("grep -c /run/gpus /proc/mounts"), "1");

    // The new daemon watches the old one's holders.
    alice.exit();
    bob.exit();
    host.until("free", "0,1,3,4");
}

#[test]
fn holders_that_went_while_the_daemon_was_down_lose_their_holds() {
    let host = Host::with_boards(4);
    host.module_options("timeout=5s");
    let [alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    let job = bob.nohup("sleep 600");
    bob.ok(&format!("echo pid {job} > /run/gpus/2/lock"));
    let mut carol = host.terminal("carol");
    carol.ok("echo pid > /run/gpus/3/lock");
    host.signal_daemon("TERM");
    assert_eq!(host.root("ls /run/gpus; grep -c /run/gpus /proc/mounts || true"), "0");

    alice.exit();
    bob.exit();
    // As if carol's pid now belonged to a process that was started later.
    let pid = carol.ok("echo $$");
    host.install("fixtures/edit_state.py", "/tmp/edit");
    host.root(&format!(r#"/tmp/edit '"pid":{pid},"start":[0-9]+' '"pid":{pid},"start":1'"#));
    host.start_daemon();
    until(|| host.each("state"), |states| *states == ["free", "lingering", "held", "free"]);
}

#[test]
fn a_restart_keeps_when_a_board_fell_idle() {
    let host = Host::with_boards(1);
    host.terminal("alice").ok("echo hog > /run/gpus/0/lock");
    host.set_boards(&["utilization = 90"]);
    until(|| host.json("0/status.json"), |board| board["owned_seconds"].as_u64() >= Some(3));
    host.set_boards(&[""]);
    host.signal_daemon("KILL");
    host.start_daemon();
    let board = host.json("0/status.json");
    let seconds = |key: &str| board[key].as_u64().unwrap();
    assert!(seconds("idle_seconds") + 2 <= seconds("owned_seconds"), "{board}");
}

#[test]
fn a_login_during_a_restart_waits_for_the_new_daemon() {
    let host = Host::with_boards(1);
    host.signal_daemon("TERM");
    let mut alice = host.begin_login("alice");
    until(|| host.log("syslog"), |log| log.contains("session opened for user alice"));
    host.start_daemon();
    assert_eq!(alice.devices(), "0");
}

#[test]
fn a_reboot_clears_holds_and_settings_and_keeps_blocks() {
    let host = Host::with_boards(2);
    host.root("cd /run/gpus; echo hog > 0/lock; echo 200 > 0/power_limit; echo 1 > 1/blocked; cd");
    host.signal_daemon("KILL");
    host.install("fixtures/edit_state.py", "/tmp/edit");
    host.root(r#"/tmp/edit '"boot_id":"' '"boot_id":"earlier-'"#);
    host.start_daemon();
    assert_eq!(host.each("state"), ["free", "blocked"]);
    assert_eq!(host.read("0/power_limit"), "250");
}

/// Its state is on a file system that is small enough to fill.
fn small_host(boards: &[&str]) -> Host {
    let host = Host::without_daemon(boards, "");
    host.root("mkdir /run/gpulock && mount -t tmpfs -o size=96k,mode=755 small /run/gpulock");
    host.start_daemon();
    host
}

#[test]
fn a_hold_that_cannot_be_stored_is_not_confirmed() {
    let host = small_host(&["", ""]);
    let mut bob = host.terminal("bob");
    assert_eq!(bob.put("hog", "1/lock"), "ok");
    host.fill("/run/gpulock");
    // The file still has some room of its own.
    until(|| (bob.put("0", "0/lock"), bob.put("hog", "0/lock")), |outcomes| outcomes.1 != "ok");
    assert_eq!(bob.put("hog", "0/lock"), "EIO");
    assert_has(bob.last_error(), "No space left");
    assert_eq!(host.login("alice").ok("echo ${GPULOCK_UUIDS-unset}"), "unset");
    assert_eq!(host.each("owner"), ["", "bob"]);
    assert_has(host.read("status"), "holds cannot be stored");

    host.root("rm /run/gpulock/filler");
    until(|| host.read("status"), |status| !status.contains("cannot be stored"));
    assert_eq!(bob.put("hog", "0/lock"), "ok");
    host.signal_daemon("KILL");
    host.start_daemon();
    assert_eq!(host.each("owner"), ["bob", "bob"]);
}

#[test]
fn what_is_released_on_a_full_file_system_stays_released() {
    let host = small_host(&[""; 5]);
    let [mut alice, mut bob, mut root] = ["alice", "bob", "root"].map(|user| host.terminal(user));
    for (word, file) in
        [("hog", "1/lock"), ("for 1h", "2/lock"), ("1", "3/lock"), ("hog", "4/lock")]
    {
        assert_eq!(alice.put(word, file), "ok");
    }
    host.fill("/run/gpulock");
    until(|| (bob.put("0", "0/lock"), bob.put("hog", "0/lock")), |outcomes| outcomes.1 != "ok");

    // All but the first of these daemons have never had room.
    let mut owners = ["", "alice", "alice", "alice", "alice"];
    for board in 1..owners.len() {
        let releaser = if board == 4 { &mut root } else { &mut alice };
        assert_eq!(releaser.put("0", &format!("{board}/lock")), "ok");
        owners[board] = "";
        host.signal_daemon("KILL");
        host.fill("/run/gpulock");
        host.start_daemon();
        assert_eq!(host.each("owner"), owners);
        let status = host.read("status");
        assert!(status.contains("cannot be stored") && !status.contains("damaged"), "{status}");
    }
}

#[test]
fn a_damaged_state_is_set_aside_and_reported_and_no_board_in_use_is_given_away() {
    let host = Host::with_boards(3);
    let [_alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    host.set_boards(&["", &crate::harness::running(&bob.nohup("sleep 600")), ""]);
    let restart_after = |damage: &str| {
        host.signal_daemon("KILL");
        host.root(&format!("(cd /run/gpulock && {damage} && cp state.json /tmp/damaged)"));
        host.start_daemon();
        host.root("cmp /tmp/damaged /run/gpulock/state.damaged");
        host.json("status.json")["warnings"].to_string()
    };
    for damage in ["truncate -s -1 state.json", "sed -i s/1000/1002/ state.json", ": > state.json"]
    {
        assert_has(restart_after(damage), "the holds were read from its copy");
        assert_eq!(host.each("owner"), ["alice", "bob", ""]);
    }
    assert_has(
        restart_after("head -c 999 /dev/urandom | tee spare.json > state.json"),
        "the holds are lost",
    );
    assert_has(host.terminal("root").fails("gpulock doctor"), "state.json was damaged");
    assert_eq!(host.each("state"), ["free", "busy", "free"]);
    assert_eq!(host.terminal("carol").put("1", "1/lock"), "EBUSY");
    assert_eq!(host.terminal("bob").ok("gpulock lock 1"), "1");
}

#[test]
fn a_killed_driver_process_is_replaced() {
    let host = Host::with_boards(1);
    let first = host.driver_processes();
    host.kill(&first);
    until(|| host.driver_processes(), |pid| !pid.is_empty() && *pid != first);
    host.set_boards(&["temperature = 77"]);
    assert_eq!(host.read("0/temperature"), "77");
    assert_eq!(host.events("lost").len(), 0);
}

/// For the daemon alone: see the fixture.
fn start_with_a_bad_directory(host: &Host) {
    host.install("fixtures/bad_directory.c", "/tmp/directory.c");
    host.root("cc -Wall -Werror -shared -fPIC -o /usr/lib/directory.so /tmp/directory.c");
    host.root("export LD_PRELOAD=/usr/lib/directory.so");
    host.start_daemon();
    host.root("unset LD_PRELOAD");
}

#[test]
fn a_failed_group_lookup_is_not_taken_for_a_no() {
    let host = Host::without_daemon(&["", ""], "login.groups = ['lab']");
    start_with_a_bad_directory(&host);
    let mut first = host.login("alice");
    host.root("touch /tmp/directory-fails");
    // The last answer serves for her. There is none about bob.
    let mut later = ["alice", "bob"].map(|user| host.login(user));
    assert_eq!([first.devices(), later[0].devices(), later[1].devices()], ["0", "0", ""]);
    assert_eq!(host.terminal("ada").put("200", "0/power_limit"), "ETIMEDOUT");
}

#[test]
fn a_login_of_which_the_directory_has_never_told_sees_no_board_and_is_told_why() {
    // A directory that is down may fail, stall, or say that there is no such group.
    for outage in
        ["touch /tmp/directory-fails", "touch /tmp/directory-stalls", "sed -i /^lab:/d /etc/group"]
    {
        let host = Host::without_daemon(&[""], "login.groups = ['lab']");
        start_with_a_bad_directory(&host);
        host.root(outage);
        assert_eq!(host.login("alice").devices(), "", "{outage}");
        assert_has(
            host.root("pamtester sshd alice open_session"),
            "no GPU. The user database did not say",
        );
    }
}

#[test]
fn logins_locks_and_reads_go_on_while_the_daemons_lookups_never_return() {
    let host = Host::without_daemon(&["", ""], "");
    start_with_a_bad_directory(&host);
    host.root("touch /tmp/directory-stalls");
    let mut alice = host.login("alice");
    assert_eq!(alice.devices(), "0");
    let mut ada = host.terminal("ada");
    assert_eq!([ada.put("1", "1/lock"), ada.put("200", "0/power_limit")], ["ok", "ETIMEDOUT"]);
    assert_eq!(host.each("owner"), ["alice", "1003"]);
}
