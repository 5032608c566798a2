//! Shells that outlive the login, the job or the board that they began with.

use crate::harness::{Host, Screen, Shell, until};
use crate::hook::hooked;

const COMPUTE: &str = "nice python3 -c 'while 1: pass'";

/// Returns the `CUDA_VISIBLE_DEVICES` of alice's program of this name, once there is one.
fn devices_of(host: &Host, name: &str) -> String {
    let find = || host.root(&format!("pgrep -n -u alice -x {name} || true"));
    let pid = until(find, |pid| !pid.is_empty());
    host.root(&format!("sed -zn s/^CUDA_VISIBLE_DEVICES=//p /proc/{pid}/environ | tr -d '\\0'"))
}

/// Waits until alice's Python has computed with board 0 for long enough to show in `/proc`.
fn await_computing(host: &Host) {
    assert_eq!(devices_of(host, "python3"), "0");
    let ticks = || host.root("cut -d' ' -f14 /proc/$(pgrep -n -u alice -x python3)/stat");
    until(ticks, |ticks| ticks.parse::<u32>().unwrap() >= 10);
}

/// Returns a new login of alice's, who computes with board 0 in the tmux of an earlier one.
fn computing_in_an_old_pane(host: &Host) -> Shell {
    let mut yesterday = host.login("alice");
    yesterday.ok("tmux new -d bash");
    yesterday.exit();
    host.until("0/state", "free");
    let mut today = host.login("alice");
    today.ok(&format!("tmux send-keys \"{COMPUTE}\" Enter"));
    await_computing(host);
    today
}

fn bobs_job_times_out(host: &Host) {
    assert_eq!(host.terminal("bob").run("gpulock run -q --timeout 6s -- true").0, 75);
}

#[test]
fn work_in_an_old_pane_keeps_the_board_when_the_connection_drops() {
    let host = hooked(1, "login.linger = '3s'");
    computing_in_an_old_pane(&host).kill();
    bobs_job_times_out(&host);
    assert_eq!(host.read("0/state"), "lingering");
}

#[test]
fn work_in_an_old_pane_counts_for_the_newest_logins_board() {
    let host = hooked(3, "login.linger = '1s'\nidle.reclaim_after = '4s'");
    let _logins = [computing_in_an_old_pane(&host), host.login("alice")];
    let mut carol = host.terminal("carol");
    assert_eq!(carol.ok("gpulock lock 2 --hog; gpulock lock -q --hog --wait"), "2\n0");
    bobs_job_times_out(&host);
}

#[test]
fn a_board_that_a_reclaimed_login_was_shown_lingers_for_its_work() {
    let host = hooked(3, "");
    let first = host.login("alice");
    let mut second = Screen::open(&host, "alice", "bash");
    let mut carol = host.terminal("carol");
    carol.ok("gpulock lock 2 --hog");
    host.reconfigure("idle.reclaim_after = '1s'");
    carol.ok("gpulock lock -q 1 --hog --wait");
    host.reconfigure("");
    second.enter("true");
    second.press(&format!("{COMPUTE}\r"));
    await_computing(&host);
    first.exit();
    bobs_job_times_out(&host);
    assert_eq!(host.read("0/state"), "lingering");
    second.press("\x03");
    second.exit();
    host.until("0/state", "free");
}

#[test]
fn a_pane_of_a_jobs_tmux_gets_the_logins_board_once_the_jobs_has_gone_to_another() {
    for shell in ["bash", "zsh", "fish"] {
        let host = hooked(2, "login.linger = '1s'");
        let mut yesterday = host.login("alice");
        yesterday.ok(&format!("gpulock run -- tmux new -d {shell}"));
        yesterday.exit();
        host.until("0/state", "free");
        let [_bob, mut today] = ["bob", "alice"].map(|user| host.login(user));
        today.ok("tmux send-keys Enter 'sleep 600' Enter");
        assert_eq!(devices_of(&host, "sleep"), "1", "{shell}");
    }
}

#[test]
fn a_second_login_gets_its_board_back_although_it_is_the_last_free_one() {
    let host = Host::start(&[""; 3], "idle.reclaim_after = '1s'");
    let _logins = [host.login("alice"), host.login("alice")];
    host.terminal("carol").ok("gpulock lock 2 --hog");
    host.terminal("bob").ok("gpulock run -q --gpu 1 -- true");
    host.until("1/owner", "alice");
}

#[test]
fn a_login_that_has_just_got_its_board_back_keeps_it_if_it_is_computing() {
    // The daemon's own first look at the login would come a second after its return.
    let host = Host::start(&[""], "idle.reclaim_after = '12s'");
    let mut alice = host.login("alice");
    let worker = alice.nohup(COMPUTE);
    devices_of(&host, "python3");
    host.root(&format!("kill -STOP {worker}"));
    let mut bob = host.terminal("bob");
    bob.ok("gpulock run -q -- true");
    host.root(&format!("kill -CONT {worker}"));
    host.until("0/owner", "alice");
    assert_eq!(bob.run("gpulock run --no-wait -- true").0, 75);
}

#[test]
fn a_monitor_that_is_left_running_is_no_work() {
    let host = Host::start(&[""], "idle.reclaim_after = '2s'");
    let mut alice = host.login("alice");
    alice.ok("tmux new -d \"watch -n 0.1 'seq 3000000 | tail -n 1'\"");
    assert_eq!(devices_of(&host, "watch"), "0");
    host.terminal("bob").ok("gpulock run -q --timeout 20s -- true");
}

#[test]
fn an_unlock_in_the_background_asks_nothing() {
    let host = hooked(2, "");
    host.terminal("alice").ok("gpulock lock 1 --for 20h");
    Screen::open(&host, "alice", "bash").press("gpulock unlock &\r");
    until(|| host.holds(1), |holds| !holds.contains(&"timed".into()));
}
