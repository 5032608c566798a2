//! A shared board in `status`, `top`, the page, the metrics and the accounts.

use serde_json::{Value, json};

use super::*;
use crate::harness::{assert_has, until};

#[test]
fn each_view_shows_each_users_part_and_what_is_left() {
    let host = Host::in_lab(&[A100], "");
    host.start_daemon();
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.terminal(user));
    alice.ok("gpulock lock -q --hog --gpu-memory 40G");
    bob.ok("gpulock lock -q --hog --gpu-memory 10G");
    let [hers, his] = [&mut alice, &mut bob].map(|shell| shell.nohup("sleep 600"));
    host.set_boards(&[&computing(&[(&hers, 2048), (&his, 12_288)])]);
    host.enqueue(&mut carol, "gpulock run --gpu-memory 30G -- true");

    let status = host.read("status");
    assert_has(&status, "shared 2 users");
    assert_has(&status, "GPU 0 is shared, and has 25.9G left: alice 2G/40G, bob 12G/10G.");
    assert_has(carol.ok("gpulock queue"), "1x30G");
    let board = host.json("0/status.json");
    let share = json!({"user": "bob", "uid": 1001, "held": 10_240, "used": 12_288, "over": true, "limited": false});
    assert_eq!((&board["shares"][1], &board["room"]), (&share, &json!(26_522)));

    carol.ok("tmux -u new -d -x 80 -y 24 'gpulock top'");
    let has_rows = |screen: &String| {
        let rows = screen.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        rows.filter(|row| row.contains("!bob 10G 12G") || row.contains("alice 40G 2G")).count() == 2
    };
    until(|| carol.shows("Shares: 2, 25.9G left"), has_rows);

    crate::serve::serve(&host);
    let metrics = host.root("curl -s localhost:9566/metrics | tee /tmp/metrics");
    assert_eq!(host.root("promtool check metrics < /tmp/metrics"), "");
    for line in [
        r#"state{board="0",state="shared"} 1"#,
        r#"owner{board="0",user="bob"} 1"#,
        r#"share_bytes{board="0",user="alice"} 42949672960"#,
        r#"share_exceeded{board="0",user="bob"} 1"#,
        r#"room_bytes{board="0"} 27810332672"#,
    ] {
        assert_has(&metrics, &format!("\ngpulock_board_{line}\n"));
    }
    host.install("fixtures/browser.py", "/tmp/browser.py");
    let visit =
        "cd /tmp; python3 -c 'from browser import *; page = Browser(\"http://127.0.0.1:9566/\")
print(*until(lambda: page.texts(\".shares .small > span\"), bool), sep=\";\")'";
    assert_has(
        host.root(visit),
        "alice;2.0 of 40.0 GiB;over bob;12.0 of 10.0 GiB;Left to share;25.9 GiB",
    );
}

#[test]
fn a_share_is_charged_as_its_fraction_of_the_board() {
    let host = Host::start(&[A100, "model = 'gb10'"], "");
    // The second board goes whole.
    host.terminal("alice").ok("gpulock lock -q 0,1 --for 3s --gpu-memory 8G");
    host.until("free", "0,1");
    let report: Value =
        serde_json::from_str(&host.root("gpulock report --by board --json")).unwrap();
    let held = |board: &str| {
        let row = report["rows"].as_array().unwrap().iter().find(|row| row["name"] == board);
        row.unwrap()["held_hours"].as_f64().unwrap()
    };
    // Each board stays its owner's until its own next sample.
    assert!((0.02..0.5).contains(&(held("0") / held("1"))), "{report}");
}
