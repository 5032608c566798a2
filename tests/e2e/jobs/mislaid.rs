//! Jobs and bookings while the driver, their accounts, their records or the clock change under them.

use serde_json::json;

use super::{host, reason};
use crate::harness::{Host, assert_has, until};

fn seconds(host: &Host, time: &serde_json::Value) -> i64 {
    host.root(&format!("date -d {time} +%s")).parse().unwrap()
}

#[test]
fn a_job_that_is_submitted_while_the_driver_is_away_has_its_place_and_a_reason() {
    for is_pause in [true, false] {
        let host = host(2, "");
        let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
        host.root("install -m 666 /dev/null /tmp/order");
        if is_pause {
            host.root("gpulock pause");
        } else {
            // An upgrade replaces the library, and the new one does not go with the kernel's module.
            host.write_scenario("error = 18", &[""; 2]);
            host.root("cd /usr/lib/gpulock/stand-in; cp libnvidia-ml.so.1 new; mv new libnvidia-ml.so.1; cd");
            until(|| host.each("state"), |states| *states == ["lost"; 2]);
        }
        alice.submit("-n 2 -- sh -c 'echo alice >> /tmp/order'");
        bob.nohup("gpulock run -- sh -c 'echo bob >> /tmp/order'");
        until(|| host.queue().len(), |waiters| *waiters == 2);
        let cause = if is_pause { "paused" } else { "NVML error 18" };
        let job = host.job("1");
        for part in ["It is number 1 in the queue. No board can be given out just now", cause] {
            assert_has(reason(&job), part);
        }
        host.write_scenario("", &[""; 2]);
        host.signal_daemon("HUP");
        host.root("gpulock resume; true");
        until(|| host.root("cat /tmp/order"), |order| order.lines().count() == 2);
        assert_eq!(host.root("cat /tmp/order"), "alice\nbob");
    }
}

#[test]
fn a_removed_users_job_and_booking_keep_no_board_and_do_not_pass_to_the_uids_next_owner() {
    let host = host(2, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.nohup("gpulock run --gpu 0 -- gate");
    host.until("0/owner", "alice");
    bob.submit("-n 2 -- true");
    bob.ok("gpulock book -n 2 --at +10m --for 1h");
    alice.fails("gpulock run --no-wait -- true");
    assert_has(bob.ok("gpulock jobs 2"), "Directory");

    host.root("cp /etc/passwd /tmp; sed -i /^bob:/d /etc/passwd");
    let bookings = || host.root("gpulock bookings --json").matches("\"uid\"").count();
    until(|| (host.queue().len(), bookings()), |kept| *kept == (0, 0));
    assert_has(reason(&host.job("2")), "account is not found");
    alice.ok("gpulock run --no-wait -- true");
    assert_has(host.root("gpulock jobs --user bob"), "2   bob");

    host.root("sed -i s/^bob:/dora:/ /etc/shadow; sed s/^bob:/dora:/ /tmp/passwd > /etc/passwd");
    until(|| host.queue().len(), |waiters| *waiters == 1);
    assert_eq!(bookings(), 0);
    let shown = host.login("dora").ok("gpulock jobs 2");
    assert!(!shown.contains("Directory"), "{shown}");
    // The directory service was only down.
    host.root("cp /tmp/passwd /etc");
    until(bookings, |count| *count == 1);
}

#[test]
fn jobs_that_are_newer_than_a_restored_backup_are_listed_cancelled_and_recorded() {
    let host = host(4, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock -n 4");
    alice.submit("-- gate");
    host.root("gpufs --backup /tmp/backup");
    bob.ok("gpulock unlock");
    alice.submit("-- gate");
    alice.submit("--array 4,7 -- gate 3");
    let pids = ["1", "2", "3.4", "3.7"].map(|id| host.await_gate(id));
    host.signal_daemon("TERM");
    host.root("find /var/lib/gpulock -type f -delete; cp -a /tmp/backup/. /var/lib/gpulock");
    host.start_daemon();

    assert_eq!(alice.ok("gpulock jobs | grep -c running"), "3");
    alice.ok("gpulock cancel 2");
    host.await_exit(&pids[1]);
    assert_eq!(alice.run("touch /tmp/go; gpulock wait 1 3").0, 3);
    assert_eq!(alice.ok("gpulock logs 1"), "started", "it has not run twice");
    assert_has(alice.fails("gpulock retry 3"), "no longer kept");
    assert_eq!(alice.submit("-- true"), "4");
}

#[test]
fn a_job_that_ends_while_the_daemon_is_down_has_that_time_and_no_time_limit_after_it() {
    let host = host(2, "");
    let mut alice = host.terminal("alice");
    alice.submit("--time 4s -- gate");
    alice.submit("-- sh -c 'gate &'");
    ["1", "2"].into_iter().for_each(|id| drop(host.await_gate(id)));
    host.signal_daemon("KILL");
    let end: i64 = host.root("date +%s; touch /tmp/go; sleep 6").parse().unwrap();
    host.start_daemon();
    for id in ["1", "2"] {
        let ended = seconds(&host, &host.await_job(id, "done")["ended"]);
        assert!((end - 1..end + 4).contains(&ended), "{ended} is not {end}");
    }
}

#[test]
fn a_timeout_does_not_go_by_the_wall_clock_and_a_new_time_zone_counts_at_once() {
    let host = Host::without_daemon(&[""], "");
    host.start_daemon_with_faults();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock; gpulock book --at +20d --for 1h");
    alice.submit("--timeout 1h -- true");
    host.root("ln -s 86400 /run/sim/clock; sleep 2");
    host.signal_daemon("KILL");
    host.start_daemon_with_faults();
    host.await_samples();
    bob.ok("gpulock unlock");
    alice.ok("gpulock wait 1");

    host.root("ln -sf /usr/share/zoneinfo/Asia/Tokyo /etc/localtime");
    until(|| bob.ok("gpulock bookings"), |shown| shown.contains("JST"));
}

#[test]
fn an_environment_goes_when_no_retry_needs_it_and_its_room_with_it() {
    let host = host(1, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock");
    alice.ok("cd; (export TOKEN=$(printf 'hunter2%.0s' {1..10000}); for n in {1..100}; do gpulock submit -- true; done)");
    alice.ok("gpulock cancel --all; gpulock retry 1");
    let size = || host.root("du -sk /var/lib/gpulock | cut -f1").parse::<u32>().unwrap();
    assert!(size() > 7000);
    host.reconfigure("jobs.keep_environment = '1s'");
    until(size, |kibibytes| *kibibytes < 1000);
    assert_has(alice.fails("gpulock retry 2"), "Submit it anew");
    assert_eq!(host.job("2")["state"], json!("cancelled"));

    bob.ok("gpulock unlock");
    alice.ok("gpulock wait 1");
    until(|| host.root("grep -rl hunter2 /var/lib/gpulock; true"), String::is_empty);
}
