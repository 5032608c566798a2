//! What becomes of a board after logout.

use crate::harness::{Host, assert_has, running, until};

/// Waits until the daemon has made up its mind that the board lingers.
fn await_lingering(host: &Host, times: usize) {
    until(|| host.events("lingering").len(), |count| *count == times);
    assert_eq!(host.read("0/state"), "lingering");
    assert_eq!(host.holds(0), [""; 0]);
}

#[test]
fn logout_frees_the_board() {
    let host = Host::with_boards(1);
    host.login("alice").exit();
    host.until("0/state", "free");
    assert_eq!((host.read("0/owner"), host.read("0/lock")), ("".into(), "0".into()));
    assert_eq!(host.events("hold_ended")[0]["why"], "logout");
}

#[test]
fn a_login_straight_after_anothers_logout_gets_the_only_board() {
    let host = Host::with_boards(1);
    for user in ["alice", "bob", "carol", "alice", "bob"] {
        assert_eq!(host.root(&format!("ssh {user}@gpuhost 'echo $CUDA_VISIBLE_DEVICES'")), "0");
    }
}

#[test]
fn sigkill_of_the_sessions_sshd_frees_the_board() {
    let host = Host::with_boards(1);
    let mut alice = host.login("alice");
    let monitor = host.json("0/status.json")["holds"][0]["pid"].to_string();
    assert_has(host.root(&format!("cat /proc/{monitor}/comm")), "sshd");
    // Its unprivileged half carries the connection, and would keep the login's shell alive.
    let carrier = alice.ok("echo $PPID");
    host.root(&format!("kill -KILL {monitor} {carrier}"));
    host.until("0/state", "free");
    assert_eq!(host.events("hold_ended")[0]["why"], "exited");
}

#[test]
fn a_shell_that_outlives_its_sshd_keeps_the_board_until_it_goes() {
    let host = Host::with_boards(1);
    let alice = host.login("alice");
    host.kill(&host.json("0/status.json")["holds"][0]["pid"].to_string());
    await_lingering(&host, 1);
    alice.exit();
    host.until("0/state", "free");
}

#[test]
fn a_nohup_job_lingers_and_its_owner_gets_the_board_back() {
    let host = Host::with_boards(3);
    let mut alice = host.login("alice");
    let job = alice.nohup("sleep 600");
    alice.exit();
    await_lingering(&host, 1);
    assert_eq!(host.read("0/owner"), "alice");

    let mut bob = host.login("bob");
    assert_eq!((bob.devices(), bob.put("1", "0/lock")), ("1".into(), "EBUSY".into()));
    let mut alice = host.login("alice");
    assert_eq!((alice.devices(), host.read("0/state")), ("0".into(), "held".into()));
    alice.exit();
    await_lingering(&host, 2);

    host.kill(&job);
    host.until("0/state", "free");
}

#[test]
fn without_audit_sessions_only_a_program_that_has_started_cuda_keeps_the_board() {
    let host = Host::with_boards(1);
    host.install_train();
    host.root("sed -i /pam_loginuid/d /etc/pam.d/sshd");
    let mut alice = host.login("alice");
    let job = alice.nohup("python3 -c 'import time, train; train.start(); time.sleep(600)'");
    until(|| host.holds(0).len(), |holds| *holds == 2);
    alice.exit();
    until(|| host.holds(0), |holds| *holds == ["process"]);
    host.kill(&job);
    host.until("0/state", "free");
}

#[test]
fn tmux_keeps_the_board_of_its_login_but_not_of_its_terminal_or_of_another_login() {
    let host = Host::with_boards(4);
    let [mut first, second] = ["alice", "alice"].map(|user| host.login(user));
    first.ok("echo 1 > /run/gpus/2/lock; tmux new-session -d 'sleep 600'");
    first.exit();
    second.exit();
    await_lingering(&host, 1);
    host.until("free", "1,2,3");

    let mut back = host.login("alice");
    assert_eq!(back.devices(), "0");
    back.ok("tmux kill-server");
    back.exit();
    host.until("free", "0,1,2,3");
}

#[test]
fn work_in_an_older_tmux_keeps_the_newest_logins_board_but_an_idle_pane_does_not() {
    let host = Host::with_boards(3);
    let mut first = host.login("alice");
    first.ok("tmux new-session -d 'sleep 600'; echo 0 > /run/gpus/0/lock");
    let _bob = host.login("bob");
    host.login("alice").exit();
    host.until("1/state", "free");
    let mut second = host.login("alice");
    assert_eq!(second.devices(), "1");
    second.ok("tmux new-session -d -s later \"nice python3 -c 'open(\\\"/tmp/on\\\", \\\"w\\\"); sum(iter(int, 1))'\"");
    until(|| host.path("/tmp/on").exists(), |is_on| *is_on);
    second.exit();
    until(|| host.events("lingering"), |events| events.iter().any(|event| event["board"] == 1));
    first.ok("tmux kill-session -t later");
    host.until("1/state", "free");
}

#[test]
fn a_pane_that_closes_frees_its_board_while_tmux_lives() {
    let host = Host::with_boards(2);
    let mut alice = host.login("alice");
    alice.ok(
        "tmux new-session -d 'sleep 600' \\; new-window 'echo 1 > /run/gpus/1/lock; sleep 600'",
    );
    host.until("1/owner", "alice");
    alice.ok("tmux kill-window -t :1");
    host.until("1/state", "free");
}

/// The kernel gives start times in hundredths of a second, so a tmux and its pane can have the same one.
#[test]
fn a_server_that_started_just_before_its_pane_is_no_leftover_of_the_pane() {
    let host = Host::with_boards(2);
    let mut alice = host.login("alice");
    alice.python(
        r#"
import os, time
def start(pid): return open(f"/proc/{pid}/stat").read().split()[21]
def serve(done):
    os.setsid()
    if os.fork(): os._exit(0)
    if os.fork() == 0:
        os.setsid()
        if start("self") == start(os.getppid()):
            with open("/run/gpus/1/lock", "w") as lock: lock.write("1")
            os.write(done, b"y")
        else:
            os.kill(os.getppid(), 9)
        os._exit(0)
    os.close(done)
    os.closerange(0, 3)
    time.sleep(600)
while True:
    answer, done = os.pipe()
    if os.fork() == 0: serve(done)
    os.close(done)
    if os.read(answer, 1): break
"#,
    );
    until(|| host.events("hold_ended").len(), |count| *count == 1);
    host.until("1/state", "free");
}

#[test]
fn idle_leftovers_give_the_board_up_and_working_ones_keep_it() {
    let host = Host::start(&["", "", ""], "login.linger = '3s'");
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.login(user));
    // Short-lived children do the work, as in a sweep.
    let on_cpu = alice.nohup("sh -c 'while :; do timeout 0.1 yes >/dev/null; sleep 0.2; done'");
    let on_gpu = bob.nohup("sleep 600");
    carol.nohup("sleep 600");
    host.set_boards(&["", &format!("process = [{{ pid = {on_gpu}, utilization = 80 }}]"), ""]);
    alice.exit();
    bob.exit();
    // The others have lingered for longer than carol by the time that hers ends.
    until(|| host.events("lingering").len(), |count| *count == 2);
    carol.exit();
    host.until("2/state", "free");
    assert_eq!(host.each("state"), ["lingering", "lingering", "free"]);

    host.root(&format!("kill -STOP {on_cpu}"));
    host.set_boards(&["", &running(&on_gpu), ""]);
    until(|| host.each("state"), |states| *states == ["free", "busy", "free"]);
}

#[test]
fn roots_process_on_an_owned_board_counts_as_the_owners_and_anothers_does_not() {
    let host = Host::with_boards(2);
    let [alice, bob] = ["alice", "bob"].map(|user| host.login(user));
    let [container, intruder] =
        ["root", "carol"].map(|user| host.terminal(user).nohup("sleep 600"));
    host.set_boards(&[&running(&container), &running(&intruder)]);
    alice.exit();
    bob.exit();
    await_lingering(&host, 1);
    host.until("1/state", "busy");
    host.kill(&container);
    host.until("0/state", "free");
}

#[test]
fn writing_0_ends_lingering_unless_it_only_undoes_a_lock() {
    let host = Host::with_boards(1);
    let mut alice = host.login("alice");
    alice.nohup("sleep 600");
    alice.exit();
    await_lingering(&host, 1);
    let mut script = host.terminal("alice");
    script.ok("echo 1 > /run/gpus/0/lock; echo 0 > /run/gpus/0/lock");
    await_lingering(&host, 2);
    assert_eq!(script.put("0", "0/lock"), "ok");
    assert_eq!(host.read("0/state"), "free");
}
