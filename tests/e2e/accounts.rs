//! `gpulock report`, from a real daemon. The arithmetic of a whole day is tested in `gpufs/src/accounts`.

use std::time::Instant;

use serde_json::Value;

use crate::harness::{Host, assert_has, until};

fn report(host: &Host, options: &str) -> Value {
    serde_json::from_str(
        &host.terminal("carol").ok(&format!("gpulock report --json {options} 2>/dev/null")),
    )
    .unwrap()
}

fn seconds(report: &Value, name: &str, key: &str) -> f64 {
    let row = report["rows"].as_array().unwrap().iter().find(|row| row["name"] == name);
    row.map_or(0.0, |row| row[key].as_f64().unwrap() * 3600.0)
}

/// The moments just before and just after something was done.
fn around(work: impl FnOnce()) -> [Instant; 2] {
    let before = Instant::now();
    work();
    [before, Instant::now()]
}

#[track_caller]
fn assert_spans(seconds: f64, from: [Instant; 2], to: [Instant; 2]) {
    let (least, most) = ((to[0] - from[1]).as_secs_f64(), (to[1] - from[0]).as_secs_f64());
    assert!(
        (least - 0.01..most + 0.01).contains(&seconds),
        "{seconds} is not from {least} to {most}"
    );
}

#[test]
fn totals_match_the_tests_own_stopwatch_across_a_kill_and_midnight() {
    let host = Host::without_daemon(&["", ""], "");
    let set_clock = |time: &str| {
        host.root(&format!("ln -sfn -- $(($(date -d {time} +%s) - $(date +%s))) /run/sim/clock"))
    };
    host.root("export TZ=IST-5:30");
    set_clock("2026-03-01T23:00:00");
    host.start_daemon_with_faults();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let [hers, his] = [alice.nohup("sleep 600"), bob.nohup("sleep 600")];
    let work = |pid: &str| format!("process = [{{ pid = {pid}, utilization = 80 }}]");
    report(&host, "");
    set_clock("2026-03-01T23:59:57");

    let locked = around(|| drop(alice.ok("gpulock lock 0 --hog")));
    let began = around(|| host.set_boards(&[&work(&hers), &work(&his)]));
    let queued = around(|| drop(host.enqueue(&mut bob, "gpulock run --gpu 0 -- true")));
    until(|| seconds(&report(&host, ""), "alice", "used_hours"), |used| *used > 2.0);
    let ended = around(|| host.set_boards(&["", ""]));
    let before = report(&host, "");
    host.signal_daemon("KILL");
    host.start_daemon_with_faults();
    until(|| report(&host, "--by day")["rows"].as_array().unwrap().len(), |days| *days == 2);
    let freed = around(|| {
        alice.ok("gpulock unlock 0");
        until(|| host.queue(), Vec::is_empty);
    });

    let users = report(&host, "");
    assert_spans(seconds(&users, "alice", "held_hours"), locked, freed);
    assert_spans(seconds(&users, "alice", "used_hours"), began, ended);
    assert_spans(seconds(&users, "bob", "unheld_hours"), began, ended);
    assert_spans(seconds(&users, "bob", "waiting_hours"), queued, freed);
    // The simulated board draws 203.01 W at 80%.
    assert_spans(seconds(&users, "bob", "energy_kwh") * 1000.0 / 203.01, began, ended);
    let [held, used] = ["held_hours", "used_hours"].map(|key| seconds(&before, "alice", key));
    assert!(
        (seconds(&before, "alice", "mean_utilization") / 3600.0 - 80.0 * used / held).abs() < 0.01
    );

    let days = report(&host, "--by day --since 2026-03-01");
    let [first, second] = ["2026-03-01", "2026-03-02"].map(|day| seconds(&days, day, "held_hours"));
    assert!(first <= 3.0 && second > 0.0, "{days}");
    assert!(
        (first + second - users["total"]["held_hours"].as_f64().unwrap() * 3600.0).abs() < 0.5,
        "{days}"
    );
    assert_eq!(days["since"], "2026-03-01T00:00:00+05:30");
}

#[test]
fn it_prints_a_table_and_csv_whose_cells_stay_text() {
    let host = Host::with_boards(1);
    host.root("echo '=1+1,\"x\";@y:x:3000:3000::/:/bin/sh' >> /etc/passwd");
    host.terminal("3000").ok("gpulock lock --hog");
    let mut bob = host.terminal("bob");
    let table = bob.ok("gpulock report");
    assert!(table.lines().all(|line| line.len() <= 80) && table.contains("(total)"), "{table}");
    let cells = "import csv, subprocess\nrows = csv.reader(subprocess.getoutput('gpulock report --csv').splitlines())\nprint(*next(rows)[:3], next(rows)[0])";
    assert_eq!(bob.python(cells), r#"user held_hours used_hours '=1+1,"x"\x3b@y"#);
    assert_has(bob.ok("gpulock report --by board --csv"), "board,uuid,held_hours");
    for (options, why) in [
        ("--since 7", "lacks a unit"),
        ("--since 1/3/2026", "not a date"),
        ("--csv --json", "cannot be used with"),
    ] {
        let (status, message) = bob.run(&format!("gpulock report {options}"));
        assert_eq!((status, message.contains(why)), (2, true), "{message}");
    }
    bob.fails("cat /var/lib/gpulock/accounts.sqlite");
}

#[test]
fn a_full_disk_costs_no_hold_and_the_accounts_catch_up() {
    let host = Host::without_daemon(&[""], "");
    host.root(
        "mkdir /var/lib/gpulock && mount -t tmpfs -o size=256k,mode=755 small /var/lib/gpulock",
    );
    host.start_daemon();
    report(&host, "");
    host.fill("/var/lib/gpulock");
    let mut alice = host.terminal("alice");
    let locked = around(|| drop(alice.ok("gpulock lock")));
    until(
        || host.root("gpulock report 2>&1; true"),
        |said| said.contains("the accounts are not being written"),
    );
    assert_has(host.json("status.json")["warnings"].to_string(), "disk is full");
    assert_eq!(host.login("alice").devices(), "0");
    let freed = around(|| drop(host.root("gpulock unlock --force 0")));

    host.root("rm /var/lib/gpulock/filler");
    assert_spans(seconds(&report(&host, ""), "alice", "held_hours"), locked, freed);
    assert_eq!(host.json("status.json")["warnings"].to_string(), "[]");
}
