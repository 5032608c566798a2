//! `deny` mode, against the real kernel, in a cgroup that is made for each test.

use crate::harness::{Host, Screen, assert_has, until, uuid};
use crate::hook::{SHELLS, own_pid, with_hooks};

pub const DENY: &str = "enforce.mode = 'deny'";
/// Minors out of the order of the indexes.
const BOARDS: [&str; 4] = ["minor = 2", "minor = 3", "minor = 0", "minor = 1"];

fn denying() -> Host {
    let host = Host::with_nodes(&BOARDS, DENY);
    host.start_daemon();
    host
}

#[test]
fn only_the_owner_can_open_a_board_however_another_tries() {
    let host = denying();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    assert_eq!((alice.devices(), alice.opens()), (uuid(0), "2".into()));
    assert_eq!((bob.devices(), bob.opens()), (uuid(1), "3".into()));
    assert_has(bob.fails("cat /dev/nvidia2"), "Operation not permitted");
    assert_eq!(bob.ok("CUDA_VISIBLE_DEVICES=0,1,2,3 opens"), "3");
    assert_eq!(bob.ok("unshare --map-root-user sh -c 'id -u; opens'"), "0\n3");
    assert_eq!(bob.ok("unshare --map-user=1000 sh -c 'id -u; opens'"), "1000\n3");
    assert_eq!(bob.ok("opens /dev/nvidiactl /dev/nvidia-modeset /dev/null"), "255,254,3");

    // The filter goes by a node's numbers, and lets nvidia-modprobe make one under anyone's uid.
    let as_bob = "setpriv --ruid 1001 sh -pc";
    assert_eq!(
        host.root(&format!("{as_bob} 'mknod -m 666 /dev/other c 195 2 && opens /dev/other'")),
        "none"
    );
    assert_eq!(host.root("opens; setpriv --reuid backup opens"), "0,1,2,3\n0,1,2,3");
    assert_eq!(host.root("setpriv --reuid nobody opens"), "none");
    // The two in the middle are the first and the last uid of display managers' greeters.
    assert_eq!(
        host.root("for uid in 60577 60578 60705 60706; do setpriv --reuid $uid opens; done"),
        "none\n0,1,2,3\n0,1,2,3\nnone"
    );
    assert_has(host.read("status"), "deny mode");
    assert_has(host.root("gpulock doctor; true"), "ok    enforce: deny");
}

#[test]
fn access_follows_a_grant_at_once_and_ends_with_the_hold() {
    let host = denying();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    let round = "echo 1 > /run/gpus/2/lock && opens && echo 0 > /run/gpus/2/lock && opens";
    for _ in 0..3 {
        assert_eq!(alice.ok(round), "0,2\n2");
        assert_eq!(bob.ok(round), "0,3\n3");
    }
    assert_eq!(bob.ok("gpulock lock -q 3 --for 2s >/dev/null && opens"), "1,3");
    until(|| bob.opens(), |open| open == "3");

    // A board that lingers is still its owner's.
    let job = alice.nohup("sleep 600");
    alice.exit();
    host.until("0/state", "lingering");
    assert_eq!(host.root("setpriv --reuid alice opens"), "2");
    host.kill(&job);
    host.until("0/state", "free");
    assert_eq!(host.root("setpriv --reuid alice opens"), "none");
    assert_eq!(host.root("gpulock unlock --force 1"), "1");
    assert_eq!(bob.opens(), "none");
}

#[test]
fn it_stays_while_the_daemon_is_down_and_100_restarts_leave_one_program() {
    let host = denying();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    host.signal_daemon("KILL");
    assert_eq!((alice.opens(), bob.opens()), ("2".into(), "3".into()));

    // Throughout, she never loses her board, and he never has it.
    let tries = "until [ -e /tmp/stop ]; do : < /dev/nvidia2; read -t 0.001 <> <(:); done 2>&1 | sed 's/.*: //' | sort -u";
    alice.begin(tries);
    bob.begin(tries);
    for round in 0..100 {
        host.start_daemon();
        host.signal_daemon(if round % 2 == 0 { "KILL" } else { "TERM" });
    }
    host.root("touch /tmp/stop");
    assert!(!alice.finish().1.contains("not permitted"));
    assert_eq!(bob.finish().1, "Operation not permitted");
    assert_eq!(host.filters(), 1);

    // Without a driver to say which node is which, it goes by what was stored.
    host.write_scenario("error = 9", &BOARDS);
    host.start_daemon();
    assert_eq!((alice.opens(), bob.opens(), host.filters()), ("2".into(), "3".into(), 1));
}

#[test]
fn a_change_of_mode_or_of_cgroup_leaves_no_program_behind() {
    let host = denying();
    let mut alice = host.login("alice");
    host.reconfigure("");
    assert_eq!((host.filters(), alice.opens()), (0, "0,1,2,3".into()));
    assert_eq!(host.login("bob").devices(), "1");

    host.root("mkdir /sys/fs/cgroup/users");
    host.reconfigure(DENY);
    assert_eq!((host.filters(), alice.opens()), (1, "2".into()));
    host.reconfigure(&format!("{DENY}\nenforce.cgroup = '/sys/fs/cgroup/users'"));
    assert_eq!((host.filters(), host.root("programs /sys/fs/cgroup/users")), (0, "gpulock".into()));

    host.signal_daemon("KILL");
    host.write("/etc/gpulock/config.toml", "enforce.mode = 'off'");
    host.start_daemon();
    assert_eq!(host.root("programs /sys/fs/cgroup/users"), "");

    host.reconfigure(DENY);
    host.signal_daemon("TERM");
    host.root(
        "rm -r /run/gpulock; echo nonsense > /etc/gpulock/config.toml; gpufs --remove-filter",
    );
    assert_eq!(host.filters(), 0);
}

#[test]
fn a_filter_that_someone_takes_off_is_put_back() {
    let host = denying();
    let mut alice = host.login("alice");
    assert_eq!(host.root("programs /sys/fs/cgroup detach"), "gpulock");
    until(|| alice.opens(), |open| open == "2");
    assert_eq!(host.filters(), 1);
}

#[test]
fn it_follows_minors_that_change_with_the_driver() {
    let host = denying();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    host.root("gpulock pause");
    assert_eq!(alice.opens(), "2");
    // Her board does not come back, and his has its old node.
    host.write_scenario("", &["lost = true", "minor = 2", "minor = 0", "minor = 1"]);
    host.root("gpulock resume");
    assert_eq!((alice.opens(), bob.opens()), ("none".into(), "2".into()));
}

#[test]
fn where_it_cannot_attach_everything_says_so_and_it_keeps_trying() {
    let complaint = "enforce.mode is deny, but the device filter is not in force";
    let host = Host::without_daemon(&[""], DENY);
    host.root("umount /sys/fs/cgroup");
    host.start_daemon();
    assert_has(host.root("gpulock status | tr -s ' \\n' ' '"), complaint);
    assert!(!host.read("status").contains("deny mode"));
    assert_eq!(host.json("status.json")["enforcement"], "warn");
    assert_has(
        host.terminal("bob").fails("gpulock doctor"),
        &format!("FAULT enforce: {complaint}"),
    );
    until(|| host.log("gpufs.log"), |log| log.contains(&format!("warning: {complaint}")));
    assert_eq!(host.login("alice").ok("gpulock run -- printenv CUDA_VISIBLE_DEVICES"), uuid(0));

    let host = Host::with_nodes(&[""], &format!("{DENY}\nenforce.cgroup = '/sys/fs/cgroup/later'"));
    host.start_daemon();
    let error = || host.json("status.json")["enforcement_error"].take();
    assert_has(error().as_str().unwrap(), "/sys/fs/cgroup/later: No such file");
    host.root("mkdir /sys/fs/cgroup/later");
    until(error, |error| error.is_null());
    assert_eq!(host.json("status.json")["enforcement"], "deny");
    // A job outside that cgroup is neither filtered nor confined.
    assert_eq!(host.login("alice").ok("gpulock run -- printenv CUDA_VISIBLE_DEVICES"), uuid(0));
}

#[test]
fn a_job_is_confined_to_its_own_boards_and_counts_them_from_0() {
    let host = denying();
    let mut alice = host.login("alice");
    let show = "sh -c 'echo $CUDA_VISIBLE_DEVICES $(opens) $(opens /dev/nvidiactl)'";
    assert_eq!(alice.ok(&format!("gpulock run --gpu 2,3 -- {show}")), "0,1 0,1 255");
    assert_eq!(
        alice.ok("gpulock run --gpu 1 -- sh -c 'gpulock run --gpu 3 -- opens; opens'"),
        "1\n3"
    );
    assert_eq!(
        alice.ok(&format!("gpulock run --gpu 1 -- gpulock run --gpu 3 -- {show}")),
        "0 1 255"
    );
    assert_eq!(host.root(&format!("gpulock run --gpu 2 -- {show}")), "0 0 255");
    assert_eq!(
        alice.ok("gpulock run --gpu 2,3 -- printenv GPULOCK_UUIDS"),
        [uuid(2), uuid(3)].join(",")
    );
    assert_eq!(
        alice.ok("cuthon -- -c 'import os; print(os.environ[\"CUDA_VISIBLE_DEVICES\"])'"),
        "0"
    );

    // Its numbers stay true through a restart and a change of mode, and its cgroup goes when it does.
    alice.begin("gpulock run --gpu 3 -- sh -c 'touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.05; done; opens; gpulock run --gpu 2 -- opens; gpulock env 2>&1 | head -1'");
    until(|| host.path("/tmp/began").exists(), |began| *began);
    host.signal_daemon("KILL");
    host.start_daemon();
    host.reconfigure("");
    host.root("touch /tmp/go");
    assert!(alice.finish().1.starts_with("1\n0,1,2,3\ngpulock: this shell was started by a job"));
    until(|| host.root("find /sys/fs/cgroup /run/gpulock -name 'gpulock-job-*'"), String::is_empty);
}

/// From 3.4 on tmux moves each pane to a scope of its own. These tests do that themselves, because their
/// world has no systemd and may have an older tmux.
fn move_out_of_its_job(host: &Host, pid: &str) {
    host.root(&format!(
        "mkdir -p /sys/fs/cgroup/pane; echo {pid} > /sys/fs/cgroup/pane/cgroup.procs"
    ));
}

#[test]
fn a_pane_that_leaves_its_jobs_cgroup_gets_the_uuids() {
    let host = with_hooks(denying());
    for shell in SHELLS {
        let job = format!("gpulock run --gpu 2,3 -- tmux -L {shell} new-session {shell}");
        let mut screen = Screen::open(&host, "alice", &job);
        assert_eq!(screen.devices(), "0,1", "{shell}");
        let pid = own_pid(&mut screen, shell);
        screen.await_key(&pid);
        move_out_of_its_job(&host, &pid);
        screen.enter("true");
        let uuids = [uuid(2), uuid(3)].join(",");
        assert_eq!(screen.devices(), uuids, "{shell}");

        // It stays the job's shell, and can be overruled.
        host.root("gpulock unlock --force 0");
        assert_eq!(screen.devices(), uuids, "{shell}");
        screen.enter("export CUDA_VISIBLE_DEVICES=0,1");
        assert_eq!(screen.devices(), "0,1", "{shell}");
        screen.exit();
        host.until("free", "0,1,2,3");
    }
}

#[test]
fn a_shell_that_leaves_its_jobs_cgroup_keeps_a_value_that_was_set_by_hand() {
    let host = with_hooks(denying());
    for shell in SHELLS {
        let mut screen = Screen::open(&host, "alice", &format!("gpulock run --gpu 2,3 -- {shell}"));
        screen.enter("export CUDA_VISIBLE_DEVICES=0");
        move_out_of_its_job(&host, &own_pid(&mut screen, shell));
        screen.enter("true");
        assert_eq!(screen.devices(), "0", "{shell}");
        // A new shell that inherits the job's numbers is corrected from its start.
        screen.enter(&format!("exec env CUDA_VISIBLE_DEVICES=0,1 {shell}"));
        assert_eq!(screen.devices(), [uuid(2), uuid(3)].join(","), "{shell}");
        screen.exit();
        host.until("free", "0,1,2,3");
    }
}

#[test]
fn old_locks_count_for_nothing_and_old_calls_are_told_of_the_renumbering() {
    let host = denying();
    host.install_modules();
    host.terminal("bob").ok("ln -s /dev/null /dev/shm/gpu_lock_0");
    let mut alice = host.login("alice");
    assert_eq!(alice.devices(), uuid(0));
    let output = alice.ok("gpu_lock --id $$");
    assert_has(&output, "deny mode, where CUDA counts only your own boards");
    let program =
        "import gpu_lock, os\nprint(gpu_lock.obtain_lock_id(), os.environ['CUDA_VISIBLE_DEVICES'])";
    assert_has(alice.python(program), &format!("1 {}", uuid(1)));
}
