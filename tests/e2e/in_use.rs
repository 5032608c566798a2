//! What makes a board busy, and what keeps it back. The thresholds are tested in `gpufs/src/usage`.

use crate::harness::{Host, KEEP_NOTICES, assert_has, running, until};

fn drawing(pid: &str, memory: u32, load: u32) -> String {
    format!(
        "process = [{{ pid = {pid}, kind = 'graphics', memory = {memory}, utilization = {load} }}]"
    )
}

fn reason(host: &Host, board: u32) -> String {
    host.json(&format!("{board}/status.json"))["reason"].as_str().unwrap_or_default().into()
}

#[test]
fn a_desktop_and_an_idle_mps_server_leave_a_board_free_and_a_renderer_has_its_own() {
    let host = Host::with_boards(3);
    host.root("cp /bin/sleep /usr/bin/nvidia-cuda-mps-server");
    let mut carol = host.terminal("carol");
    let [renderer, window, server] =
        ["sleep 600", "sleep 600", "nvidia-cuda-mps-server 600"].map(|it| carol.nohup(it));
    let mps = format!("process = [{{ pid = {server}, memory = 30 }}]");
    host.set_boards(&[&drawing(&renderer, 200, 90), &drawing(&window, 780, 0), &mps]);
    assert_eq!(host.each("state"), ["busy", "free", "free"]);
    assert_eq!(
        reason(&host, 0),
        format!("it is in use without a hold, by carol's sleep (pid {renderer})")
    );

    let mut logins = ["alice", "bob", "carol"].map(|user| host.login(user));
    assert_eq!(logins.each_mut().map(|login| login.devices()), ["1", "2", "0"]);
    host.await_samples();
    assert_eq!(host.events("intrusion").len(), 0);
}

#[test]
fn a_load_without_a_process_passes_and_memory_that_is_a_numa_node_does_not_count() {
    let host = Host::start(&["utilization = 100", "memory_node = 1\nmemory_used = 9000"], "");
    assert_eq!(host.each("state"), ["busy", "free"]);
    assert_has(reason(&host, 0), "a load that no process explains");
    host.until("free", "0,1");
    assert_eq!(host.read("0/utilization"), "100");
}

#[test]
fn force_frees_a_board_that_is_busy_with_no_process_until_its_use_changes() {
    let host = Host::with_boards(2);
    let job = running(&host.terminal("bob").nohup("sleep 600"));
    host.set_boards(&["memory_used = 2000", &job]);
    assert_has(host.read("status"), "GPU 0 is busy: 2000 MiB are in use that no process explains");
    assert_eq!(host.terminal("bob").put("force", "0/lock"), "EPERM");
    assert_eq!(host.terminal("ada").ok("gpulock unlock --force 0,1"), "0");
    assert_eq!(host.each("state"), ["free", "busy"]);
    assert_eq!(host.events("forced")[0]["by"], "ada");

    host.signal_daemon("KILL");
    host.start_daemon();
    assert_eq!(host.each("state"), ["free", "busy"]);
    host.set_boards(&["memory_used = 3000", &job]);
    assert_eq!(host.each("state"), ["busy", "busy"]);
    host.reconfigure("boards.busy_memory = '4G'");
    host.until("free", "0");
}

#[test]
fn a_board_whose_driver_asks_for_a_reset_is_kept_back_with_the_reason_and_the_cure() {
    let host = Host::start(&["", "", ""], KEEP_NOTICES);
    let mut alice = host.login("alice");
    let faulty = |action| format!("recovery = {action}\nxids = [{{ code = 154 }}]");
    host.write_scenario("", &[&faulty(1), &faulty(2), ""]);
    until(|| host.each("state"), |states| *states == ["blocked", "blocked", "free"]);
    assert_eq!([host.read("0/owner"), host.read("0/blocked")], ["alice", "0"]);
    host.await_told("alice", "recovery", "GPU 0 has a fault: the driver asks for a reset");
    assert_eq!([alice.put("1", "1/lock"), host.login("bob").devices()], ["EBUSY", "2"]);
    assert_has(alice.last_error(), "the driver asks for a reboot");

    let cure = "gpulock pause; sudo nvidia-smi --gpu-reset -i 0; gpulock resume";
    assert_has(host.read("status").replace("\n  ", " "), cure);
    let findings = alice.fails("gpulock doctor");
    assert_has(&findings, "FAULT driver: GPU 1 is kept back: the driver asks for a reboot");
    assert_has(&findings, cure);

    host.root("gpulock pause");
    host.write_scenario("", &["", "recovery = 2", ""]);
    host.root("gpulock resume");
    assert_eq!(host.each("state")[..2], ["held", "blocked"]);
}

#[test]
fn a_board_whose_call_times_out_is_not_given_out_and_is_lost_only_if_that_goes_on() {
    let host = Host::start(&["", "", ""], KEEP_NOTICES);
    let _alice = host.login("alice");
    let slow = "errors = { GetMemoryInfo = 10 }";
    host.write_scenario("", &[slow, slow, ""]);
    host.until("free", "2");
    assert_eq!(host.each("state"), ["held", "free", "free"]);
    assert_has(host.read("status"), "GPU 1 is not given out: the driver timed out");
    let mut bob = host.login("bob");
    assert_eq!(bob.devices(), "2");
    host.write_scenario("", &["", "", ""]);
    host.until("free", "1");
    assert_eq!((host.events("lost").len(), host.notices("lost").len()), (0, 0));

    host.write_scenario("", &[slow, "", ""]);
    host.await_told("alice", "lost", "the driver timed out");
}

#[test]
fn a_fact_whose_call_times_out_is_asked_for_again() {
    let host = Host::start(&["minor = 7\nerrors = { GetMinorNumber = 10 }"], "");
    host.write_scenario("", &["minor = 7"]);
    host.until("0/minor", "7");
}

#[test]
fn ownership_of_a_lost_or_removed_board_ends_with_the_last_hold_and_process() {
    let host = Host::start(&["", "", ""], "limits.boards_per_user = 1");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let jobs = [(&mut alice, 1), (&mut bob, 2)]
        .map(|(user, board)| user.nohup(&format!("gpulock run --gpu {board} -- sleep 600")));
    until(|| host.each("owner"), |owners| *owners == ["", "alice", "bob"]);
    let worker = alice.nohup("sleep 600");
    host.set_boards(&["", &running(&worker), ""]);
    host.write_scenario("error = 9", &[""]);
    host.until("0/state", "lost");
    host.write_scenario("", &["", "lost = true"]);
    host.until("0/state", "free");

    jobs.iter().for_each(|job| host.kill(job));
    until(|| host.json("status.json")["boards"].as_array().unwrap().len(), |count| *count == 2);
    assert_eq!(host.read("1/owner"), "alice");
    host.kill(&worker);
    host.until("1/owner", "");
    host.set_boards(&["", ""]);
    host.until("free", "0,1");
    assert_eq!([host.login("alice").devices(), bob.put("1", "1/lock")], ["0", "ok"]);
}
