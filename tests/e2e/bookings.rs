//! Bookings and drains.

use crate::harness::{Host, KEEP_NOTICES, Screen, assert_has, until};

/// Sets the wall clock of a daemon that is open to faults.
fn set_clock(host: &Host, time: &str) {
    host.root(&format!("ln -sfn -- $(($(date -d {time} +%s) - $(date +%s))) /run/sim/clock"));
}

#[test]
fn a_booking_keeps_work_off_outlasts_a_reboot_and_becomes_a_timed_hold() {
    let host = Host::start(&["", ""], KEEP_NOTICES);
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    assert_eq!(
        alice.ok("gpulock book -n 2 --at +1h --for 2h --note $'a \\e[31m, b' 2>/dev/null"),
        "1"
    );
    assert_has(bob.fails("gpulock book --at +2h --for 2h"), "The next time that would is 20");
    assert_has(bob.fails("gpulock run --no-wait -- true"), "GPU 0,1 is booked by alice from");
    assert_has(bob.fails("gpulock run --no-wait -- true"), "With --time 59m or less");
    assert_eq!((bob.put("1", "0/lock"), host.read("free")), ("EBUSY".into(), String::new()));
    bob.ok("gpulock run --time 30m -- true");
    assert_eq!(bob.run("gpulock unbook 1").0, 77);

    host.signal_daemon("KILL");
    host.root("rm /run/gpulock/{state,spare}.json");
    host.start_daemon_with_faults();
    assert_has(host.read("bookings"), " count=2 boards=0,1 a \\x1b[31m, b");
    assert_eq!(
        bob.ok("gpulock bookings --json | grep -c alice; gpulock bookings | grep -c alice"),
        "1\n1"
    );
    assert_eq!(host.login("bob").devices(), "");
    set_clock(&host, "+61min");
    until(|| host.each("owner"), |owners| *owners == ["alice", "alice"]);
    assert_eq!(
        (host.holds(0), host.login("alice").devices()),
        (vec!["timed".into()], "0,1".into())
    );
    host.await_told("alice", "booking_began", "booking 1 has begun");
    alice.ok("gpulock unbook 1");
    until(
        || (host.holds(1), host.read("bookings")),
        |(holds, bookings)| holds.is_empty() && bookings.is_empty(),
    );
}

#[test]
fn times_are_the_servers_across_a_change_of_daylight_saving() {
    let host = Host::without_daemon(&[""], "");
    host.root("export TZ=CET-1CEST,M3.5.0,M10.5.0/3");
    host.start_daemon_with_faults();
    set_clock(&host, "2031-10-25T12:00:00Z");
    let mut alice = host.terminal("alice");
    for (time, why) in [
        ("13:59", "is in the past"),
        ("'tomorrow 2:30'", "is ambiguous"),
        ("'2032-03-28 02:30'", "the clocks go forward"),
        ("tomorrow 9:00", "Put both in quotes"),
    ] {
        let (code, message) = alice.run(&format!("gpulock book --at {time} --for 1h"));
        assert_has(message, why);
        assert_eq!(code, 2);
    }
    let booked = alice.ok("TZ=EST5 gpulock book --at 'tomorrow 1:00' --for 4h");
    assert_has(booked, "from 2031-10-26 01:00 CEST to 2031-10-26 04:00 CET");
    assert_has(host.read("bookings"), "start=2031-10-25T23:00:00Z end=2031-10-26T03:00:00Z");

    // A clock that is wrong for a while neither starts the booking nor loses it.
    set_clock(&host, "2060-01-01");
    host.until("free", "0");
    set_clock(&host, "2031-10-26T02:59:50Z");
    host.until("0/owner", "alice");
    host.until("0/state", "free");
}

#[test]
fn work_that_runs_over_is_not_stopped_and_an_unused_booking_yields() {
    let host = Host::start(&[""], &format!("{KEEP_NOTICES}\nbookings.no_show = '2s'"));
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let job = bob.nohup("gpulock run -- sleep 600");
    host.until("0/owner", "bob");
    assert_has(alice.ok("gpulock book --at now --for 1h"), "may not be free by then (GPU 0 bob)");
    host.await_told("bob", "running_over", "alice has booked your GPU 0");
    host.await_told("alice", "booking_late", "still in the hands of bob");
    assert_eq!(host.read("0/owner"), "bob");
    bob.begin("gpulock run -q -- true");
    host.kill(&job);
    assert_eq!(bob.finish().0, 0);
    host.await_told("alice", "no_show", "unused for 2s");
}

#[test]
fn a_drain_is_for_administrators_outlasts_a_reboot_and_gives_its_reason_to_all() {
    let host = Host::with_boards(2);
    let [mut alice, mut ada] = ["alice", "ada"].map(|user| host.terminal(user));
    assert_eq!([alice.run("gpulock drain").0, alice.run("gpulock undrain").0], [77, 77]);
    assert_eq!(ada.run("gpulock drain 7").0, 2);
    ada.ok("gpulock drain --reason 'new fans'");
    host.reboot_daemon();
    assert_has(host.read("status"), "GPU 0,1 is blocked: it is drained (new fans).");
    assert_has(alice.fails("gpulock run --timeout 1s -- true"), "GPU 0,1 is drained (new fans).");
    assert_has(alice.fails("gpulock book --at +1h --for 1h"), "no later time would");
    assert_eq!(Screen::open(&host, "bob", "bash --norc").devices(), "");
    host.install_train();
    assert_has(host.root("ssh bob@gpuhost train 2>&1"), "drained");

    host.enqueue(&mut alice, "gpulock run -- sleep 600");
    ada.ok("gpulock undrain 1");
    host.until("1/owner", "alice");
    assert_eq!(host.read("0/state"), "blocked");
}

#[test]
fn a_booking_that_cannot_be_stored_is_refused_and_leaves_nothing() {
    let host = Host::with_boards(1);
    host.root("mkdir /var/lib/gpulock/bookings.new");
    assert_has(
        host.terminal("alice").fails("gpulock book --at +1h --for 1h"),
        "cannot store the bookings",
    );
    assert_eq!([host.read("bookings"), host.read("free")], ["", "0"]);
}
