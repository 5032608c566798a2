//! What programs read from a running daemon: its files, JSON keys, CSV columns and metrics.

use serde_json::Value;

use super::{Names, assert_kept, lines};
use crate::harness::{Host, KEEP_NOTICES, Shell, until};

/// Gives the daemon an eventful day, and leaves it in a state in which every optional part shows.
/// alice's shell has board 0, bob intrudes on it and waits for it, and `gpulock serve` is running.
fn make_busy(host: &Host) -> Shell {
    let happens =
        |event: &'static str| until(|| (event, host.events(event).len()), |(_, n)| *n > 0);
    let split = "model = 'a100'\nmig = true\ninstance = [{ profile = '1g.10gb' }]";
    let set_boards = |first: &str, second: &str| {
        let linked = |board| format!("nvlink = 0\n{board}");
        host.write_scenario("", &[&linked(first), &linked(second), "model = 't4'", split]);
    };
    set_boards("", "");
    host.write("/etc/gpulock/config.toml", KEEP_NOTICES);
    host.start_daemon();
    host.until("free", "0,1,2,3/mig/0");
    // A world has no cgroups, so `deny` fails, and that is an event and a warning.
    host.reconfigure(&format!("{KEEP_NOTICES}\nenforce.mode = 'deny'"));
    happens("enforcement");
    host.root("gpulock pause && gpulock resume");
    host.root("gpulock set 2 locked_clocks=585,1590 && gpulock set 0 app_clocks=3505,1002");

    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.ok("gpulock lock 0 --timeout 1m");
    bob.fails("gpulock lock 0");
    let mut carol = host.login("carol");
    carol.nohup("sleep 600");
    carol.exit();
    host.until("1/state", "lingering");
    set_boards("", "lost = true");
    host.until("1/state", "lost");
    set_boards("", "");
    host.until("1/state", "lingering");
    let intruder = bob.nohup("sleep 600");
    let process = format!("process = [{{ pid = {intruder}, memory = 100, utilization = 80 }}]");
    set_boards(&format!("{process}\nxids = [{{ code = 13 }}]"), "");
    happens("xid");
    happens("intrusion");
    host.told("alice", "xid");

    // A daemon that is held up can miss the short time in which it warns of a hold's end.
    let warnings = || {
        alice.ok("gpulock lock 2 --for 1s --timeout 1m");
        host.until("2/state", "free");
        host.events("hold_ending").len()
    };
    until(warnings, |count| *count > 0);
    let wait = "gpulock run --gpu 0 -- true";
    host.kill(&host.enqueue(&mut host.terminal("bob"), wait));
    happens("wait_ended");
    host.enqueue(&mut bob, wait);

    bob.nohup("gpulock serve");
    until(|| host.root("ss -Hltn 'sport = 9566'"), |listener| !listener.is_empty());
    alice
}

/// Adds the path of each key, as in `boards[].holds[].kind`.
fn add_keys(path: &str, value: &Value, names: &mut Names) {
    match value {
        Value::Object(object) => {
            for (key, value) in object {
                names.insert(format!("{path}.{key}"));
                add_keys(&format!("{path}.{key}"), value, names);
            }
        }
        Value::Array(all) => all.iter().for_each(|it| add_keys(&format!("{path}[]"), it, names)),
        _ => {}
    }
}

#[test]
fn every_file_under_run_gpus_is_kept() {
    let examples = ["request", "0/lock", "0/lock takes writes", "3/mig/0/owner", "by-uuid"];
    let find = "find /run/gpus -printf '%P\\n' -type f -perm /222 -printf '%P takes writes\\n'";
    assert_kept(&examples, |host| {
        make_busy(host);
        lines(&host.root(find))
    });
}

#[test]
fn every_json_key_and_csv_column_is_kept() {
    let documents = [
        "cat /run/gpus/status.json",
        "cat /run/gpus/[0-2]/status.json",
        "gpulock --json",
        "gpulock status --json",
        "gpulock queue --json",
        "gpulock report --json --by user",
        "gpulock report --json --by board",
        "gpulock report --json --by day",
        "gpulock fleet --json --hosts 127.0.0.1",
        "gpulock lock --json --gpu 2",
        "cat /run/gpus/events",
        "gpulock events --json",
        "grep xid /var/log/notices",
    ];
    let tables = ["cat /run/gpus/0/history", "gpulock report --csv"];
    let examples = [
        "cat /run/gpus/status.json: .boards[].holds[].until",
        "cat /run/gpus/status.json: .counters.refusals.busy",
        "cat /run/gpus/[0-2]/status.json: .locked_clocks.min",
        "gpulock status --json: .boards[].processes[].intruder",
        "gpulock queue --json: [].waited_seconds",
        "gpulock report --json --by board: .rows[].uuid",
        "gpulock fleet --json --hosts 127.0.0.1: .hosts[].boards[].owner",
        "gpulock lock --json --gpu 2: .devices",
        "cat /run/gpus/events: hold_ending.at",
        "gpulock events --json: intrusion.intruder_uid",
        "grep xid /var/log/notices: .email",
        "gpulock report --csv: held_hours",
    ];
    assert_kept(&examples, |host| {
        let mut alice = make_busy(host);
        let mut names = Names::new();
        for command in documents {
            // On a busy machine `gpulock fleet` can give up on its host, and then lists no board.
            let ask = || alice.ok(&format!("{command} 2>/dev/null"));
            let output = until(ask, |json| !json.replace(' ', "").contains("\"boards\":[]"));
            for document in serde_json::Deserializer::from_str(&output).into_iter::<Value>() {
                // Each kind of event has keys of its own.
                let document = document.expect(command);
                let kind = document["event"].as_str().unwrap_or_default();
                add_keys(&format!("{command}: {kind}"), &document, &mut names);
            }
        }
        for command in tables {
            let output = alice.ok(&format!("{command} 2>/dev/null"));
            let columns = output.lines().next().expect(command).split(',');
            names.extend(columns.map(|column| format!("{command}: {column}")));
        }
        names
    });
}

#[test]
fn every_metric_and_label_is_kept() {
    let examples = [
        "gpulock_up",
        "gpulock_wait_seconds histogram",
        "gpulock_wait_seconds_bucket{le}",
        "gpulock_board_user_memory_bytes{user}",
        "gpulock_user_waiters{user}",
    ];
    let program = r##"
import re, urllib.request
for line in urllib.request.urlopen("http://127.0.0.1:9566/metrics").read().decode().splitlines():
    if line.startswith("# TYPE "):
        print(line[len("# TYPE "):])
    elif not line.startswith("#"):
        metric = re.match(r"\w+", line)[0]
        print(metric)
        for label in re.findall(r'[{,](\w+)="', line):
            print(metric + "{" + label + "}")"##;
    assert_kept(&examples, |host| lines(&make_busy(host).python(program)));
}
