//! Whose a container's processes are: to the notices, the accounts and the device filter.

use serde_json::Value;

use super::*;
use crate::deny::DENY;

/// With this, a container has every board's node, whatever it has been given.
const ALL_NODES: &str = "--device-cgroup-rule 'c 195:* rw' -v /dev:/dev";

fn process(host: &Host, board: u32) -> Value {
    host.json(&format!("{board}/status.json"))["processes"][0].take()
}

fn hours(host: &Host, user: &str, column: &str) -> f64 {
    let report: Value =
        serde_json::from_str(&host.root("gpulock report --json 2>/dev/null")).unwrap();
    let row = report["rows"].as_array().unwrap().iter().find(|row| row["name"] == user);
    row.map_or(0.0, |row| row[column].as_f64().unwrap())
}

fn through_the_proxy(config: &str, opens: &str) {
    let host = Host::with_proxy(config);
    let [_alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    // Alice has uid 1000.
    for inside in ["0", "1000", "4242"] {
        assert_eq!(
            bob.ok(&format!("docker run --rm --user {inside} {ALL_NODES} box opens")),
            opens
        );
    }
    bob.ok(&format!("docker run -d --name own --gpus all --user 1000 cuda {SERVE}"));
    bob.ok(&format!("docker run -d --name stray {ALL_NODES} box {SERVE}"));
    assert_eq!(bob.ok("docker exec own cat /given"), uuid(1));
    let [own, stray] = ["own", "stray"].map(|name| host.inspect(name, "State.Pid"));

    host.set_boards(&["", &running(&own), "", ""]);
    let seen = process(&host, 1);
    assert_eq!(
        (&seen["user"], &seen["container"], &seen["intruder"]),
        (&"bob".into(), &"own".into(), &false.into())
    );
    host.set_boards(&[&running(&stray), &running(&own), "", ""]);
    host.await_told("alice", "intruded", "bob is on your GPU 0");
    host.await_told("bob", "intruding", "which belongs to alice");
    assert_eq!(host.notices("intruded").len(), 1);
    until(
        || ["used_hours", "unheld_hours"].map(|it| hours(&host, "bob", it)),
        |all| all.iter().all(|it| *it > 0.0),
    );
    assert_eq!(["used_hours", "unheld_hours"].map(|it| hours(&host, "alice", it)), [0.0, 0.0]);

    // The filter knows the containers while the daemon is down, and after its restart.
    for action in ["stop", "start"] {
        host.root(&format!("systemctl {action} gpufs"));
        assert_eq!(bob.ok("docker exec --user 1000 stray opens"), opens);
    }
}

#[test]
fn a_container_is_its_makers_whatever_uid_is_inside_in_warn_mode() {
    through_the_proxy("", "0,1,2,3");
}

#[test]
fn a_container_is_its_makers_whatever_uid_is_inside_in_deny_mode() {
    through_the_proxy(DENY, "1");
}

fn without_any_set_up(config: &str, opens: &str) {
    let host = Host::with_engines(&format!("limits.boards_per_user = 1\n{config}"));
    let [_alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    let run = "podman run -v /proc:/proc --user 1000 --device nvidia.com/gpu=all";
    bob.ok("podman import -q /tmp/box.tar box");
    assert_eq!(bob.ok(&format!("{run} --rm box opens")), opens);
    bob.ok(&format!("{run} -d --name rootless box {SERVE}"));
    bob.ok(&format!("docker run -d --name unknown --user 1000 box {SERVE}"));
    host.root(&format!("podman import -q /tmp/box.tar box && podman --runtime runc run -d --name rootful --user 1000 box {SERVE}"));
    let rootless = bob.ok("podman inspect -f '{{.State.Pid}}' rootless");
    let rootful = host.root("podman inspect -f '{{.State.Pid}}' rootful");
    assert_eq!(host.root(&format!("stat -c %u /proc/{rootless}")), "166535");

    host.set_boards(&[
        "",
        &running(&rootless),
        &running(&host.inspect("unknown", "State.Pid")),
        &running(&rootful),
    ]);
    assert_eq!(
        (&process(&host, 1)["user"], &process(&host, 1)["uid"]),
        (&"bob".into(), &1001.into())
    );
    for (board, name) in [(2, "container:unknown"), (3, "container:rootful")] {
        assert!(until(|| process(&host, board), |it| it["user"] == name)["uid"].is_null());
    }
    assert_has(bob.ok("gpulock status"), "container:unknown");
    until(|| hours(&host, "(container)", "unheld_hours"), |hours| *hours > 0.0);
    assert_eq!(hours(&host, "alice", "unheld_hours"), 0.0);
    host.set_boards(&["", &running(&host.inspect("unknown", "State.Pid")), "", ""]);
    assert_eq!(host.events("intrusion"), [0; 0].map(Value::from));

    let as_subordinate = "podman unshare setpriv --reuid 1000 --regid 1000 --clear-groups";
    assert_has(
        bob.fails(&format!("{as_subordinate} gpulock lock 2")),
        "your limit of boards, which is 1: you have GPU 1",
    );
}

#[test]
fn a_rootless_container_is_its_users_and_an_unknown_one_nobodys_in_warn_mode() {
    without_any_set_up("", "0,1,2,3");
}

#[test]
fn a_rootless_container_is_its_users_and_an_unknown_one_nobodys_in_deny_mode() {
    without_any_set_up(DENY, "1");
}
