//! Boards and drivers that are odd or broken.

use serde_json::json;

use crate::harness::{Host, assert_has, running, until, uuid};

#[test]
fn a_lost_board_keeps_its_holds_and_the_others_go_on() {
    let host = Host::with_boards(3);
    let mut alice = host.login("alice");
    host.set_boards(&["lost = true", "lost = true", "temperature = 70"]);
    until(|| host.each("state"), |states| *states == ["lost", "lost", "free"]);
    assert_eq!(host.each("temperature"), ["N/A", "N/A", "70"]);
    assert_eq!([host.read("0/owner"), host.read("0/uuid")], ["alice".into(), uuid(0)]);
    assert_has(host.read("status"), "GPU 1 is lost: the board has fallen off the bus");
    assert_eq!(alice.put("1", "1/lock"), "ENODEV");
    let mut bob = host.login("bob");
    assert_eq!(bob.devices(), uuid(2));

    // A daemon that cannot ask the board for its UUID still knows whose it is.
    host.signal_daemon("KILL");
    host.start_daemon();
    assert_eq!(host.each("owner"), ["alice", "", "bob"]);
    host.set_boards(&["", "", ""]);
    until(|| host.each("state"), |states| *states == ["held", "free", "held"]);
}

#[test]
fn a_board_that_is_lost_from_the_start_has_a_directory_of_unknowns() {
    let host = Host::start(&["lost = true", ""], "");
    assert_eq!(
        [host.read("0/state"), host.read("0/uuid"), host.read("0/supported_clocks")],
        ["lost", "N/A", "N/A"]
    );
    assert_eq!(host.root("grep -r . /run/gpus > /dev/null; ls /run/gpus/by-uuid"), uuid(1));
    let mut alice = host.login("alice");
    assert_eq!([alice.devices(), alice.put("1", "0/lock")], [uuid(1), "ENODEV".into()]);
}

#[test]
fn a_hung_board_is_lost_after_ten_seconds_and_the_others_go_on() {
    let host = Host::with_boards(3);
    let driver = host.driver_processes();
    host.write_scenario("", &["hang = true", "", "temperature = 70"]);
    host.until("2/temperature", "70");
    // A hand-over needs a sample of its own, which the hung board must not hold up.
    host.terminal("bob").ok("echo 1 > /run/gpus/2/lock; echo 0 > /run/gpus/2/lock");
    let mut carol = host.terminal("carol");
    assert_eq!(carol.put("1", "2/lock"), "ok");

    host.until("0/state", "lost");
    assert_has(host.read("status"), "GPU 0 is lost: the driver has not answered for 10 s");
    assert_eq!(host.login("alice").devices(), uuid(1));
    host.write_scenario("", &["", "", ""]);
    host.until("0/state", "free");
    assert_eq!(host.driver_processes(), driver);
}

#[test]
fn a_login_that_comes_before_the_boards_have_answered_is_told_so() {
    let host = Host::with_boards(2);
    let _alice = host.login("alice");
    host.signal_daemon("KILL");
    host.write_scenario("", &["", "hang = true"]);
    host.module_options("timeout=2s");
    host.start_daemon();
    assert_has(host.root("pamtester sshd bob open_session"), "the driver is still starting");
}

#[test]
fn a_board_that_hangs_the_whole_library_is_shunned_by_the_next_driver_process() {
    let host = Host::with_boards(3);
    let first = host.driver_processes();
    host.write_scenario("one_lock = true", &["", "hang = true", ""]);
    until(|| host.events("driver"), |events| events.iter().any(|event| event["state"] == "hung"));
    until(|| host.each("state"), |states| *states == ["free", "lost", "free"]);
    assert_ne!(host.driver_processes(), first);
    assert_eq!(host.login("alice").devices(), uuid(0));
}

#[test]
fn holds_follow_their_boards_when_the_driver_renumbers_them() {
    let [a, b, c] = ["uuid = 'GPU-a'", "uuid = 'GPU-b'", "uuid = 'GPU-c'"];
    let host = Host::start(&[a, b, c], "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.ok("echo hog > /run/gpus/0/lock");
    bob.ok("echo hog > /run/gpus/2/lock");
    host.write_scenario("error = 9", &[a, b, c]);
    host.until("0/state", "lost");
    host.write_scenario("", &[b, c]);
    host.until("1/uuid", "GPU-c");
    host.until("1/state", "held");
    assert_eq!([host.read("0/state"), host.read("1/owner")], ["free", "bob"]);
    assert_eq!(alice.ok("cd /run/gpus/by-uuid/GPU-a; cat owner state"), "alice\nlost");

    alice.ok("echo 0 > lock");
    assert_eq!(host.each("uuid"), ["GPU-b", "GPU-c"]);
}

#[test]
fn a_display_server_leaves_its_board_free_and_so_does_an_ignored_process() {
    let host = Host::with_boards(3);
    host.root("cp /bin/sleep /usr/bin/Xorg; cp /bin/sleep /usr/bin/telemetry-exporter");
    let mut root = host.terminal("root");
    let [xorg, exporter] =
        ["Xorg 600", "telemetry-exporter 600"].map(|command| root.nohup(command));
    let display = format!(
        "memory_utilization = 37\nprocess = [{{ pid = {xorg}, kind = 'graphics', memory = 900 }}]"
    );
    host.set_boards(&[&display, &format!("memory_used = 700\n{display}"), &running(&exporter)]);
    assert_eq!(host.each("state"), ["free", "busy", "busy"]);
    assert_eq!(host.read("0/processes"), format!("{xorg} root 900 0 0 Xorg 600"));
    host.reconfigure("boards.ignore_processes = ['telemetry-exporter']");
    host.until("2/state", "free");

    // Nor does root's display keep the board lingering.
    let mut alice = host.login("alice");
    assert_eq!(alice.devices(), "0");
    alice.exit();
    host.until("0/state", "free");
}

#[test]
fn a_uid_without_a_name_is_shown_as_its_number() {
    let host = Host::with_boards(1);
    let mut nameless = host.terminal("54321");
    let pid = nameless.nohup("sleep 600");
    nameless.ok("echo 1 > /run/gpus/0/lock");
    host.set_boards(&[&running(&pid)]);
    assert_eq!(
        [host.read("0/owner"), host.read("0/processes")],
        ["54321".into(), format!("{pid} 54321 100 0 0 sleep 600")]
    );
}

#[test]
fn names_that_are_not_utf8_or_have_control_characters_are_escaped() {
    let host = Host::with_boards(1);
    let mut alice = host.terminal("alice");
    alice.ok(r"odd=~/$'caf\xe9) \e[2J\nx'; cp /bin/sleep $'/home/alice/caf\xe9) \e[2J\nx'");
    let pid = alice.nohup("\"$odd\" 600");
    until(|| host.root(&format!("head -c3 /proc/{pid}/comm")), |name| name == "caf");
    assert_eq!(alice.put(&format!("pid {pid}"), "0/lock"), "ok");
    host.write_scenario("error = 9", &[""]);
    host.until("0/state", "lost");
    host.set_boards(&[&format!("name = \"Evil\\u001b[31m\"\n{}", running(&pid))]);
    assert_eq!(
        host.read("0/processes"),
        format!(r"{pid} alice 100 0 0 /home/alice/caf\xe9) \x1b[2J\x0ax 600")
    );
    assert_eq!(host.read("0/name"), r"Evil\x1b[31m");
    assert_eq!(alice.ok(r"(gpulock; grep -rh '' /run/gpus) | grep -c $'\e' || true"), "0");
}

#[test]
fn a_listed_pid_that_is_gone_keeps_the_board_from_everyone() {
    let host = Host::start(&["process = [{ pid = 999999, stale = true }]", ""], "");
    assert_eq!(
        [host.read("0/state"), host.read("0/processes")],
        ["busy", "999999 N/A N/A 0 0 N/A"]
    );
    let mut alice = host.login("alice");
    assert_eq!([alice.devices(), alice.put("1", "0/lock")], ["1", "EBUSY"]);
}

#[test]
fn a_board_that_reports_no_memory_is_judged_by_its_processes() {
    let host = Host::start(&["model = 'gb10'"], "");
    for file in [
        "memory_used",
        "memory_total",
        "fan",
        "power",
        "power_limit",
        "clocks",
        "app_clocks",
        "autoboost",
    ] {
        assert_eq!(host.read(&format!("0/{file}")), "N/A", "{file}");
        assert_eq!(host.json("0/status.json")[file], json!(null), "{file}");
    }
    assert_eq!(host.read("0/state"), "free");
    let pid = host.terminal("bob").nohup("sleep 600");
    host.set_boards(&[&format!("model = 'gb10'\nprocess = [{{ pid = {pid}, kind = 'mps' }}]")]);
    assert_eq!(
        [host.read("0/state"), host.read("0/processes")],
        ["busy".into(), format!("{pid} bob N/A 0 0 sleep 600")]
    );
}

#[test]
fn a_board_without_a_list_of_processes_goes_by_load_and_one_whose_reading_fails_is_lost() {
    let unlisted = "errors = { GetComputeRunningProcesses = 3 }";
    let boards = [
        unlisted,
        &format!("utilization = 3\n{unlisted}"),
        "errors = { GetComputeRunningProcesses = 999 }",
        "errors = { GetFanSpeed = 999 }",
        "errors = { GetComputeRunningProcesses = 4 }",
        "errors = { GetMemoryInfo = 4 }",
        "errors = { GetComputeRunningProcesses = 3, GetUtilizationRates = 999 }",
        "model = 'a100'\nmig = true\nerrors = { GetComputeRunningProcesses = 4, GetMemoryInfo = 4 }",
    ];
    let host = Host::start(&boards, "");
    assert_eq!(
        host.each("state"),
        ["free", "busy", "lost", "free", "lost", "lost", "lost", "blocked"]
    );
    assert_eq!([host.read("0/processes"), host.read("3/fan")], ["N/A", "N/A"]);
}

#[test]
fn a_board_in_mig_mode_is_never_assigned() {
    let host = Host::start(&["model = 'a100'\nmig = true"], "");
    let mut alice = host.login("alice");
    assert_eq!(
        [alice.devices(), alice.put("1", "request"), alice.put("1", "0/lock")],
        ["", "EBUSY", "EOPNOTSUPP"]
    );
    assert_eq!(
        [host.read("0/state"), host.read("0/utilization"), host.read("free")],
        ["blocked", "N/A", ""]
    );
}

#[test]
fn the_traps_of_nvml_are_avoided() {
    let crowd: Vec<String> =
        (0..200).map(|n| format!("{{ pid = {}, stale = true }}", 900_000 + n)).collect();
    let crowded = format!("minor = 0\nprocess = [{}]", crowd.join(","));
    let boards = ["model = 't4'\nminor = 2", "model = 'rtx-4000-ada'\nminor = 1", &crowded];
    let host = Host::start(&boards, "");
    // Reserved memory is over 5% of a T4's.
    assert_eq!([host.read("0/state"), host.read("0/memory_used")], ["free", "0"]);
    assert_eq!(host.each("minor"), ["2", "1", "0"]);
    let steps = host.read("1/supported_clocks");
    assert_eq!(steps.lines().filter(|pair| pair.starts_with("7001,")).count(), 194);
    assert_eq!((steps.lines().next(), steps.lines().last()), (Some("7001,3105"), Some("405,210")));
    assert_eq!(host.read("2/processes").lines().count(), 200);

    // An old library, then one from after the calls that are due for removal.
    let lists = ["Compute", "Graphics", "MPSCompute"];
    let lists = |version| {
        lists.map(|list| format!("'nvmlDeviceGet{list}RunningProcesses_{version}'")).join(",")
    };
    for (missing, used) in [
        (
            format!("{}, 'nvmlDeviceGetMemoryInfo_v2', 'nvmlDeviceGetTemperatureV'", lists("v3")),
            "870",
        ),
        (format!("{}, 'nvmlDeviceGetMemoryInfo', 'nvmlDeviceGetTemperature'", lists("v2")), "0"),
    ] {
        host.write_scenario(&format!("missing = [{missing}]"), &boards);
        host.await_samples();
        assert_eq!([host.read("0/memory_used"), host.read("0/temperature")], [used, "34"]);
        assert_eq!(host.read("2/processes").lines().count(), 200);
    }
}
