//! Letting go of the driver, and taking it up again.

use crate::harness::{Host, assert_has, until};

/// How many processes have the driver's library loaded.
fn clients(host: &Host) -> String {
    host.root("grep -ls libnvidia-ml /proc/[0-9]*/maps | wc -l")
}

#[test]
fn pause_lets_go_of_the_driver_and_resume_brings_back_boards_and_settings() {
    let host = Host::start(&["", "model = 'a100'"], "");
    let mut alice = host.login("alice");
    let mut ada = host.terminal("ada");
    ada.ok("echo 3505,1002 > /run/gpus/0/app_clocks");
    assert_eq!(clients(&host), "1");

    assert_has(ada.ok("gpulock pause && gpulock pause"), "Paused");
    assert_eq!(clients(&host), "0");
    assert_has(host.read("status"), "gpulock resume");
    assert_eq!(
        (host.each("owner"), host.read("free")),
        (vec!["alice".into(), String::new()], "".into())
    );
    assert_eq!([alice.put("1", "1/lock"), host.login("bob").devices()], ["ENODEV", "0"]);
    assert_has(alice.last_error(), "paused");
    assert_eq!(host.events("driver").last().unwrap()["user"], "ada");

    // What the pause was for. With no client left, the driver has also forgotten the clocks.
    host.write_scenario("version = '570.1'", &["", "model = 'a100'\nmig = true"]);
    host.take_calls();
    assert_eq!(ada.ok("gpulock resume && gpulock resume"), "Resumed.\nResumed.");
    assert_eq!(host.each("state"), ["held", "blocked"]);
    assert_eq!(host.take_calls(), ["0 SetApplicationsClocks 3505 1002"]);
    assert_has(host.read("status"), "driver 570.1");
}

#[test]
fn only_administrators_pause_and_resume() {
    let host = Host::with_boards(1);
    for command in ["gpulock pause", "gpulock resume"] {
        let (code, message) = host.terminal("bob").run(command);
        assert_has(message, "gpuadmin");
        assert_eq!(code, 77);
    }
    assert_eq!(clients(&host), "1");
}

#[test]
fn a_pause_outlasts_a_restart_and_holds_still_end() {
    let host = Host::with_boards(1);
    let alice = host.login("alice");
    host.root("gpulock pause");
    host.signal_daemon("KILL");
    host.start_daemon();
    assert_eq!(host.json("status.json")["driver"]["state"], "paused");
    assert_eq!((clients(&host), host.holds(0)), ("0".into(), vec!["login".into()]));
    alice.exit();
    until(|| host.holds(0), Vec::is_empty);
    host.root("gpulock resume");
    host.until("0/state", "free");
}

#[test]
fn pause_ends_a_hung_driver_process_and_resume_says_when_the_driver_is_not_back() {
    let host = Host::with_boards(1);
    host.root(&format!("kill -STOP {}; gpulock pause", host.driver_processes()));
    assert_eq!(clients(&host), "0");
    host.write_scenario("error = 18", &[""]);
    let (code, message) = host.terminal("root").run("gpulock resume");
    assert_has(message, "NVML error 18");
    assert_eq!(code, 75);
    host.write_scenario("", &[""]);
    host.until("0/state", "free");
}
