//! What the files say, and that every kind of reader gets it.

use serde_json::json;

use crate::harness::{Host, assert_has, until, uuid};

fn working_host() -> (Host, String) {
    let host = Host::with_boards(2);
    let mut alice = host.terminal("alice");
    let pid = alice.nohup("sleep 600");
    alice.ok("echo hog > /run/gpus/0/lock");
    let process = format!("pid = {pid}, memory = 2048, utilization = 80, memory_utilization = 30");
    host.set_boards(&[
        &format!("temperature = 61\nprocess = [{{ {process}, kind = 'both' }}]"),
        "",
    ]);
    (host, pid)
}

#[test]
fn each_file_reads_what_the_driver_reports() {
    let (host, pid) = working_host();
    for (file, expected) in [
        ("owner", "alice"),
        ("lock", "1"),
        ("state", "held"),
        ("utilization", "80"),
        ("memory_utilization", "40"),
        ("fan", "62"),
        ("memory_used", "2048"),
        ("memory_total", "12207"),
        ("temperature", "61"),
        ("power", "203.01"),
        ("clocks", "3505,1000"),
        ("max_clocks", "3505,1392"),
        ("default_app_clocks", "3505,1000"),
        ("app_clocks", "3505,1000"),
        ("locked_clocks", "default"),
        ("power_limit", "250"),
        ("persistence_mode", "0"),
        ("autoboost", "1"),
        ("blocked", "0"),
        ("name", "GeForce GTX TITAN X"),
        ("uuid", &uuid(0)),
        ("pci_bus_id", "00000000:01:00.0"),
        ("minor", "0"),
        ("processes", &format!("{pid} alice 2048 80 30 sleep 600")),
    ] {
        assert_eq!(host.read(&format!("0/{file}")), expected, "{file}");
    }
    assert_eq!(host.root("od -An -c /run/gpus/1/owner"), "\\n");
    assert_eq!([host.read("free"), host.read("queue"), host.read("1/holds")], ["1", "", ""]);
    assert_eq!(host.read(&format!("by-uuid/{}/minor", uuid(1))), "1");
    assert_has(host.read("0/supported_clocks"), "\n3505,1002\n");

    let history = until(|| host.read("0/history"), |history| history.ends_with(",80"));
    assert!(
        history.starts_with("time,memory_clock,graphics_clock,temperature,power,utilization\n20")
    );
    assert!(history.ends_with("Z,3505,1000,61,203.01,80"), "{history}");
}

#[test]
fn the_json_has_every_file_but_the_two_long_tables() {
    let (host, _) = working_host();
    let board = host.json("0/status.json");
    for file in host.root("ls /run/gpus/0").lines() {
        let left_out = ["status.json", "history", "supported_clocks"].contains(&file);
        assert_eq!(board.get(file).is_none(), left_out, "{file}");
    }
    assert_eq!(board["app_clocks"], json!({"memory": 3505, "graphics": 1000}));
    assert_eq!((&board["clock_ratio"], &board["locked_clocks"]), (&json!(1.0), &json!(null)));
    assert_eq!(board["processes"][0]["user"], "alice");

    let status = host.json("status.json");
    assert_eq!((&status["version"], &status["host"]), (&json!(1), &json!("gpuhost")));
    assert_eq!(status["driver"], json!({"state": "ready", "version": "550.54.15", "error": null}));
    assert_eq!((&status["simulated"], &status["free"]), (&json!(false), &json!([1])));
    assert_eq!(status["boards"][0]["holds"][0]["kind"], "hog");
}

#[test]
fn every_reader_gets_the_same_bytes() {
    let (host, _) = working_host();
    let mut bob = host.terminal("bob");
    // One line, several pages, nothing at all, and two that are the reader's or that grow.
    for file in ["0/name", "0/supported_clocks", "1/holds", "last_error", "events"] {
        let path = format!("/run/gpus/{file}");
        bob.put("1", "0/lock");
        let expected = bob.ok(&format!("dd if={path} bs=7 status=none | cksum"));
        for reader in [
            "cat FILE",
            "busybox cat FILE",
            "cp -f FILE ~/copy && cat ~/copy",
            "busybox cp -f FILE ~/copy && cat ~/copy",
            "tail -c 100000 FILE",
            "head -c $(stat -c %s FILE) FILE",
            "python3 -c 'import sys; sys.stdout.write(open(\"FILE\").read())'",
            "rm -f ~/copy; python3 -c 'import shutil; shutil.copyfile(\"FILE\", \"/home/bob/copy\")' && cat ~/copy",
        ] {
            let command = reader.replace("FILE", &path);
            assert_eq!(bob.ok(&format!("({command}) | cksum")), expected, "{command}");
        }
    }
}

#[test]
fn reading_the_whole_tree_changes_nothing() {
    let (host, _) = working_host();
    let before = host.read("events");
    let mut bob = host.terminal("bob");
    assert_eq!(bob.ok("cd /run/gpus; grep -rlx alice ."), "./0/owner");
    assert_eq!(bob.ok("busybox grep -rlx alice ."), "./0/owner");
    assert_eq!(
        bob.ok("cp -r /run/gpus ~/snapshot && cat ~/snapshot/by-uuid/*/state"),
        "held\nfree"
    );
    assert_eq!(bob.ok("tar -cf ~/gpus.tar . && tar -xOf ~/gpus.tar ./0/owner"), "alice");
    assert_eq!(bob.ok("find . -type f | wc -l"), (2 * 29 + 9).to_string());
    assert_eq!(host.read("events"), before);
}

#[test]
fn one_open_sees_one_snapshot() {
    let host = Host::with_boards(1);
    let mut alice = host.terminal("alice");
    alice
        .ok("exec 3</run/gpus/0/state; dd bs=2 count=1 status=none <&3; echo 1 > /run/gpus/0/lock");
    assert_eq!(alice.ok("cat - /run/gpus/0/state <&3"), "ee\nheld");
}

#[test]
fn nobody_reads_anothers_last_error() {
    let host = Host::with_boards(1);
    let mut users = ["alice", "bob"].map(|user| host.terminal(user));
    for (user, value) in users.iter_mut().zip(["apple", "banana-split"]) {
        user.put(value, "0/lock");
        user.begin("for _ in {1..200}; do busybox cat /run/gpus/last_error; done | cut -d' ' -f1 | uniq -c");
    }
    assert_eq!(users.map(|mut user| user.finish().1), ["200 \"apple\"", "200 \"banana-split\""]);
}

#[test]
fn poll_on_events_wakes_on_a_new_one() {
    let host = Host::with_boards(1);
    let output = host.terminal("alice").python(
        r#"
import json, os, select
events = os.open("/run/gpus/events", os.O_RDONLY)
waiter = select.epoll()
waiter.register(events, select.EPOLLIN)
print(len(waiter.poll(0)), json.loads(os.read(events, 65536).splitlines()[0])["event"])
print(len(waiter.poll(0)), os.read(events, 65536))
for word in "hog", "0":
    with open("/run/gpus/0/lock", "w") as lock:
        lock.write(word)
    woken = len(waiter.poll(30))
    event = json.loads(os.read(events, 65536).splitlines()[0])
    print(woken, event["event"], event["user"], event["board"], len(waiter.poll(0)))
"#,
    );
    assert_eq!(output, "1 started\n0 b''\n1 hold_began alice 0 0\n1 hold_ended alice 0 0");
}

#[test]
fn tail_follows_events() {
    let host = Host::with_boards(1);
    host.root("tail -s 0.05 -f /run/gpus/events > /var/log/tail 2>&1 &");
    until(|| host.log("tail"), |tail| tail.contains("started"));
    host.terminal("alice").ok("echo hog > /run/gpus/0/lock");
    until(|| host.log("tail"), |tail| *tail == host.read("events") + "\n");
}

#[test]
fn gpulock_status_shows_the_same_as_the_files() {
    let (host, _) = working_host();
    let mut bob = host.terminal("bob");
    for command in ["gpulock", "gpulock status", "cat /run/gpus/status"] {
        let table = bob.ok(command);
        let rows: Vec<Vec<&str>> =
            table.lines().map(|row| row.split_whitespace().collect()).collect();
        assert_eq!(rows[0].join(" "), "gpuhost driver 550.54.15 1 of 2 free");
        assert_eq!(rows[2][..8].join(" "), "0 GTX TITAN X 80% 2.0/12 held alice");
        assert_eq!(rows[2][9..], ["-", "sleep"]);
        assert_eq!(rows[3].join(" "), "1 GTX TITAN X 0% 0.0/12 free - - -");
    }
    let status: serde_json::Value = serde_json::from_str(&bob.ok("gpulock status --json")).unwrap();
    let [printed, read] =
        [status["boards"][1].clone(), host.json("1/status.json")].map(|mut it| {
            assert!(it["sample_age"].take().is_number());
            it
        });
    assert_eq!(printed, read);

    assert_eq!(bob.run("gpulock --colour").0, 2);
    let (code, message) = bob.run("GPULOCK_SOCKET=/tmp/none gpulock");
    assert_eq!(code, 69);
    assert_has(message, "/tmp/none");
    assert_eq!(bob.python("import os, subprocess\nr, w = os.pipe()\nos.close(r)\nprint(subprocess.call('gpulock', stdout=w))"), "0");
}

#[test]
fn a_value_that_the_kernel_has_kept_is_never_out_of_date_or_of_the_wrong_size() {
    let host = Host::with_boards(1);
    let program = r#"
import os, threading
owner, done = "/run/gpus/0/owner", False
def others():
    while not done:
        assert open(owner).read() in ("\n", "alice\n")
threads = [threading.Thread(target=others, daemon=True) for _ in range(3)]
failures = []
threading.excepthook = failures.append
[thread.start() for thread in threads]
pinned = os.open(owner, os.O_PATH)
for word, expected in [("pid", b"alice\n"), ("0", b"\n")] * 200:
    os.stat(owner)
    with open("/run/gpus/0/lock", "w") as lock:
        lock.write(word)
    with open(owner, "rb") as file, open("/tmp/copy", "wb+") as copy:
        assert os.fstat(file.fileno()).st_size == len(expected)
        os.sendfile(copy.fileno(), file.fileno(), 0, 100)
        assert os.pread(copy.fileno(), 100, 0) == expected
    assert open(f"/proc/self/fd/{pinned}", "rb").read() == expected
done = True
print(failures)"#;
    assert_eq!(host.terminal("alice").python(program), "[]");
}

#[test]
fn status_gives_each_holds_kind_and_end_under_the_table() {
    let host = Host::start(&[""; 7], "limits.user.carol.max_hold = '3d30m'");
    let _login = host.login("alice");
    let [mut bob, mut carol] = ["bob", "carol"].map(|user| host.terminal(user));
    bob.ok("gpulock lock 1; gpulock lock 1 --hog; gpulock lock 2 --for 2d30m");
    carol.ok("gpulock lock 3 --hog");
    let job = bob.nohup("gpulock run --gpu 4,5 -- sleep 600");
    host.until("free", "6");
    for table in [bob.ok("gpulock status"), host.read("status")] {
        let lines: Vec<&str> = table.lines().collect();
        assert!(lines[1].ends_with("IDLE PROCESSES") && lines.iter().all(|it| it.len() <= 80));
        assert_eq!(
            lines[9..],
            [
                "GPU 0: login hold, until logout.",
                "GPU 1: terminal hold, until its terminal closes; hog hold, until it is unlocked.",
                "GPU 2: timed hold, ends in 2d00h.",
                "GPU 3: hog hold, until it is unlocked, 3d00h more at most.",
                &format!("GPU 4,5: process hold, until sleep (pid {job}) exits."),
            ]
        );
    }
}
