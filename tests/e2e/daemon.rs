//! Starting, configuring and stopping the daemon, and its limits.

use crate::harness::{Host, assert_has, until};

#[test]
fn an_ordinary_user_runs_it_on_simulated_boards_in_directories_of_their_own() {
    let host = Host::without_daemon(&[""], "");
    let mut bob = host.terminal("bob");
    let start = "gpufs --simulate 4 --mount ~/gpus --runtime-dir ~/state --data-dir ~/state";
    let first = bob.nohup(start);
    until(|| bob.run("cat ~/gpus/free").1, |free| free == "0,1,2,3");
    bob.ok("echo 1 > ~/gpus/2/lock && echo 3505,1002 > ~/gpus/0/app_clocks");
    assert_has(bob.ok("GPULOCK_SOCKET=~/state/socket gpulock"), "SIMULATED");

    host.kill(&first);
    let second = bob.nohup(start);
    until(|| bob.run("cat ~/gpus/2/owner ~/gpus/0/app_clocks").1, |text| text == "bob\n3505,1002");
    bob.ok(&format!("kill {second}; wait {second}"));
    assert_eq!(bob.ok("ls ~/gpus"), "");
}

#[test]
fn simulation_is_said_everywhere() {
    let host = Host::without_daemon(&["model = 't4'"], "");
    host.start_daemon_with("--simulate /run/sim/boards.toml");
    assert_eq!(host.read("0/name"), "Tesla T4 (simulated)");
    assert_has(host.read("status"), "SIMULATED BOARDS");
    assert_has(host.root("pamtester sshd alice open_session"), "gpulock (simulated boards): GPU 0");
    assert_has(host.log("gpufs.log"), "the boards are simulated");
    for json in
        [host.json("status.json"), host.json("0/status.json"), host.events("started").remove(0)]
    {
        assert_eq!(json["simulated"], true);
    }
    host.set_boards(&["model = 't4'\nutilization = 50"]);
    assert_eq!([host.read("0/utilization"), host.read("0/state")], ["50", "busy"]);
}

#[test]
fn a_bad_configuration_is_refused_with_its_line_and_key_and_the_old_one_stays() {
    let host = Host::start(&["", ""], "boards.exclude = [0]");
    host.write("/etc/gpulock/config.toml", "[boards]\nexclude = []\n[login]\nlinger = \"soon\"\n");
    host.signal_daemon("HUP");
    let complaint = "/etc/gpulock/config.toml: line 4: login.linger: \"soon\" is not a duration";
    until(|| host.log("gpufs.log"), |log| log.contains(complaint));
    assert_has(host.json("status.json")["warnings"][0].as_str().unwrap(), complaint);
    assert_eq!(host.read("free"), "1");
    assert_has(host.terminal("root").fails("gpufs"), complaint);

    host.reconfigure(&format!("boards.exclude = ['{}', 7]", host.read("1/uuid")));
    assert_eq!(host.read("free"), "0");
    assert_eq!(
        host.json("status.json")["warnings"],
        serde_json::json!(["boards.exclude names 7, which this machine does not have"])
    );
}

#[test]
fn anyone_can_check_a_configuration_before_it_is_installed() {
    let host = Host::without_daemon(&[""], "");
    let mut alice = host.terminal("alice");
    let mut check = |text: &str| {
        host.write("/tmp/draft.toml", text);
        alice.run("gpufs --check-config /tmp/draft.toml")
    };
    let (status, said) = check("admin_group = 'absent'");
    assert_eq!(status, 0);
    assert_has(&said, "admin_group = \"absent\"");
    assert_has(&said, "warning: admin_group: there is no group absent");
    let (status, said) = check("[login]\nlinger = 'soon'");
    assert_eq!(status, 78);
    assert_has(said, "/tmp/draft.toml: line 2: login.linger");
}

#[test]
fn it_refuses_to_start_where_it_would_do_harm_and_says_why() {
    let host = Host::with_boards(1);
    let mut root = host.terminal("root");
    root.ok("mkdir /tmp/newer; echo '{\"version\": 999}' > /tmp/newer/state.json");
    for (options, status, why) in [
        ("--mount /tmp/m", 1, "another gpufs is running"),
        ("--runtime-dir /tmp/r", 1, "another gpufs may be mounted there"),
        ("--runtime-dir /tmp/r --mount /etc", 1, "would hide its files"),
        ("--runtime-dir /tmp/newer --mount /tmp/m", 1, "from a newer gpulock"),
        ("--config /tmp/none.toml", 78, "/tmp/none.toml: No such file"),
        ("--simulate /tmp/none.toml", 1, "/tmp/none.toml: No such file"),
        ("--simulate 0", 2, "a count from 1"),
        ("--simulate 1 --nvml-lib x", 2, "cannot be used with"),
    ] {
        let (code, message) = root.run(&format!("gpufs {options}"));
        assert_has(&message, why);
        assert_eq!(code, status, "{message}");
    }
    assert_eq!(host.login("alice").devices(), "0");
}

#[test]
fn it_exits_if_someone_unmounts_it() {
    let host = Host::with_boards(1);
    let pid = host.daemon_pid();
    host.root("umount /run/gpus");
    host.await_exit(&pid);
    assert_has(host.log("gpufs.log"), "/run/gpus was unmounted");
}
