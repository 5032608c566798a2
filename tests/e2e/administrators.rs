//! What is recorded and told when an administrator steps in, and backing up.

use crate::harness::{Host, KEEP_NOTICES, assert_has, recipe, until};

#[test]
fn force_and_blocked_record_who_did_it_and_the_owner_is_told() {
    let host = Host::start(&["", "", ""], KEEP_NOTICES);
    let _logins = ["bob", "carol"].map(|user| host.login(user));
    host.terminal("ada").ok("echo 1 > /run/gpus/1/blocked; gpulock unlock --force 0");
    host.await_told("bob", "forced", "ada has taken GPU 0 from you");
    host.await_told("carol", "blocked", "ada has taken your GPU 1 out of service");
    // Root's `0` is a force too, and through sudo it is the invoking user's.
    host.terminal("alice").ok("echo 0 | sudo tee /run/gpus/1/lock");
    let events = host.root("gpulock events");
    assert_has(&events, "GPU 0: ada takes it from bob");
    assert_has(&events, "GPU 1: alice takes it from carol");

    host.signal_daemon("TERM");
    host.root("rm -r /run/gpulock");
    host.start_daemon();
    until(|| host.json("1/status.json")["blocked_by"].take(), |by| by == "ada");
    assert_has(host.read("status"), "an administrator took it out of service (ada,");
}

#[test]
fn hold_events_name_the_program_across_a_restart() {
    let host = Host::with_boards(3);
    let mut alice = host.login("alice");
    alice.ok("gpulock run -- /bin/true; echo 1 > /run/gpus/1/lock; gpulock lock 1 --hog");
    let job = alice.nohup("gpulock run --gpu 2 -- sleep 600");
    host.until("2/owner", "alice");
    let programs = |event| -> Vec<String> {
        host.events(event).iter().map(|it| it["program"].as_str().unwrap().into()).collect()
    };
    let began = programs("hold_began");
    assert!(began[0].starts_with("sshd"), "{began:?}");
    assert_eq!(began[1..], ["true", "bash", "gpulock", "sleep"]);
    host.signal_daemon("KILL");
    host.kill(&job);
    host.start_daemon();
    assert_eq!(programs("hold_ended"), ["true", "sleep"]);
}

fn held_hours(host: &Host) -> f64 {
    let report = host.root("gpulock report --json");
    serde_json::from_str::<serde_json::Value>(&report).unwrap()["total"]["held_hours"]
        .as_f64()
        .unwrap()
}

#[test]
fn a_plain_copy_of_the_database_has_the_accounts() {
    let host = Host::with_boards(1);
    host.terminal("bob").ok("gpulock run -- sleep 0.2");
    held_hours(&host);
    host.root("cp /var/lib/gpulock/accounts.sqlite /tmp/copy");
    let query =
        "import sqlite3; print(*sqlite3.connect('/tmp/copy').execute('SELECT name FROM users'))";
    assert_eq!(host.terminal("root").python(query), "('bob',)");
}

#[test]
fn the_manuals_backup_and_restore_bring_back_accounts_preferences_and_blocks() {
    let host = Host::with_boards(2);
    let [backup, restore] = recipe("administration", "Backing up")[..] else {
        panic!("two recipes")
    };
    let mut bob = host.terminal("bob");
    bob.ok("gpulock run -- sleep 0.5; gpulock prefs email=bob@example.org");
    host.root("echo 1 > /run/gpus/1/blocked");
    host.until("0/state", "free");
    let hours = held_hours(&host);
    assert!(hours > 0.0);
    // A second backup replaces the first.
    host.root(&format!("{backup}{backup}"));
    assert_has(bob.fails("gpufs --backup ~/backup"), "Permission denied");

    bob.ok("gpulock run -- sleep 0.5; gpulock prefs email=");
    host.root("echo 0 > /run/gpus/1/blocked");
    assert!(held_hours(&host) > hours);
    host.signal_daemon("KILL");
    host.root(&format!("(set -e; {})", restore.replace("sudo systemctl", "true")));
    host.start_daemon();
    assert_eq!((held_hours(&host), host.read("1/blocked")), (hours, "1".into()));
    assert_has(bob.ok("gpulock prefs"), "bob@example.org");
    assert_eq!(host.json("status.json")["warnings"], serde_json::json!([]));
}
