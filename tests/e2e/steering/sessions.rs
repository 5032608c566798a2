//! The ways in which a program comes by a colleague's number.

use serde_json::json;

use crate::harness::{Host, assert_has, until};

#[test]
fn a_fixed_number_leads_to_the_logins_board_with_a_line_and_an_event() {
    let (host, _alice) = Host::with_alice_training(4, "");
    let mut bob = host.login("bob");
    assert_eq!(
        bob.ok("CUDA_VISIBLE_DEVICES=0 train"),
        "gpulock: train has GPU 1 in place of GPU 0: 0 is alice's.\non 1"
    );
    assert_has(host.root("gpulock events"), "bob gets GPU 1 for train, pid ");
    assert_eq!(bob.ok("train; CUDA_VISIBLE_DEVICES=1 train"), "on 1\non 1");
    for none in ["", "-1", "none"] {
        assert_eq!(bob.ok(&format!("CUDA_VISIBLE_DEVICES={none} train")), "on none");
    }
    assert_has(bob.ok("CUDA_VISIBLE_DEVICES=9 train"), "this machine has no GPU 9.\non none");
    assert_eq!(bob.lands("env -u CUDA_VISIBLE_DEVICES train"), ["1"]);
    assert_eq!(bob.lands("CUDA_VISIBLE_DEVICES=$(cat /run/gpus/0/uuid) train"), ["1"]);
}

#[test]
fn a_free_board_that_is_named_is_held_while_the_program_runs() {
    let (host, _alice) = Host::with_alice_training(4, "");
    let mut bob = host.login("bob");
    let program = bob.nohup("env CUDA_VISIBLE_DEVICES=3 train 500");
    host.until("3/owner", "bob");
    assert_eq!(host.holds(3), ["process"]);
    host.kill(&program);
    host.until("free", "2,3");
}

#[test]
fn each_task_and_each_of_a_jobs_workers_gets_the_jobs_own_boards() {
    let (host, _alice) = Host::with_alice_training(4, "");
    let mut bob = host.terminal("bob");
    bob.submit("--array 1-3 -- sh -c 'export CUDA_VISIBLE_DEVICES=0; exec train 500'");
    let on = |board: u32| host.read(&format!("{board}/processes")).matches(" bob ").count();
    until(|| [0, 1, 2, 3].map(on), |counts| *counts == [0, 1, 1, 1]);
    let note = "train has GPU 1 in place of GPU 0: 0 is not its job's.";
    until(|| host.job("1.1")["notes"].take(), |notes| *notes == json!([note]));
    bob.ok("gpulock cancel 1");
    host.until("free", "1,2,3");

    let workers = "for n in 0 1; do CUDA_VISIBLE_DEVICES=$n train 500 & done; wait";
    bob.nohup(&format!("gpulock run -n 2 -- sh -c '{workers}'"));
    until(|| [0, 1, 2, 3].map(on), |counts| *counts == [0, 1, 1, 0]);
    let said = bob.ok("gpulock run -- env CUDA_VISIBLE_DEVICES=0,1 train");
    assert_has(said, "To have them all, give its job '-n 2'.\non 3");
}

#[test]
fn su_sudo_and_a_login_that_the_daemon_missed_get_a_free_board() {
    let (host, mut alice) = Host::with_alice_training(3, "");
    let said = alice.ok("sudo -u bob train");
    assert_has(&said, "train has GPU 1 while it runs. For two, set CUDA_VISIBLE_DEVICES=0,1");
    host.until("free", "1,2");
    assert_eq!(alice.lands("sudo -u bob CUDA_VISIBLE_DEVICES=0,1 train"), ["2,1"]);
    host.until("free", "1,2");
    assert_has(host.root("su - bob -c train"), "on 1");
    assert_eq!(alice.lands("sudo train"), ["0,1,2"], "root is left alone");

    host.until("free", "1,2");
    host.signal_daemon("TERM");
    let mut bob = host.login("bob");
    let without = bob.lands("train; CUDA_VISIBLE_DEVICES=0,1 train");
    assert!(without == ["1", "1"] || without == ["2", "2"], "{without:?}");
    assert_eq!(alice.lands("CUDA_VISIBLE_DEVICES=2 train"), ["0"]);
    host.start_daemon();
    assert_eq!(bob.lands("train"), ["1"]);
}

#[test]
fn a_value_from_yesterday_leads_to_todays_board() {
    let host = Host::start(&[""; 3], "login.linger = '1s'");
    host.install_train();
    let mut bob = host.login("bob");
    bob.ok("tmux new -d; nohup sh -c 'until [ -e /tmp/go ]; do sleep 0.5; done; train' >/tmp/late 2>&- &");
    bob.exit();
    host.until("0/state", "free");
    let _alice = host.login("alice");
    let mut bob = host.login("bob");
    assert_eq!(bob.devices(), "1");
    bob.ok("tmux new -d 'train >/tmp/pane'");
    assert_eq!(host.await_lines("/tmp/pane"), "on 1");
    bob.exit();
    host.until("free", "1,2");
    host.root("touch /tmp/go");
    assert_eq!(host.await_lines("/tmp/late"), "on 1");
}

#[test]
fn a_submitted_job_and_its_users_login_keep_out_of_each_others_way() {
    let (host, _alice) = Host::with_alice_training(4, "");
    let mut bob = host.login("bob");
    bob.submit("-- train 500");
    host.until("2/owner", "bob");
    assert_eq!(bob.lands("train"), ["1"]);
    host.await_samples();
    bob.nohup("gpulock run -- train 500");
    until(|| host.holds(1), |holds| holds.len() == 2);
    assert_eq!(bob.lands("train"), ["3"]);
}

#[test]
fn those_who_are_left_alone_see_what_they_name() {
    let (host, mut alice) = Host::with_alice_training(2, "");
    let mut bob = host.login("bob");
    assert_eq!(bob.lands("cp /usr/bin/train firefox; CUDA_VISIBLE_DEVICES=0 ./firefox"), ["0"]);
    assert_eq!(
        alice.ok("sudo -u backup sh -c 'echo ${CUDA_VISIBLE_DEVICES-unset}; train'"),
        "unset\non 0,1"
    );
    bob.ok("gpulock prefs login=cpu");
    assert_eq!(alice.ok("sudo -u bob train"), "on none");
    assert_eq!(alice.lands("sudo -u bob CUDA_VISIBLE_DEVICES=0 train"), ["1"]);
    bob.ok("gpulock prefs login=off");
    assert_eq!(
        [bob.lands("CUDA_VISIBLE_DEVICES=0 train"), alice.lands("sudo -u bob train")],
        [["0"], ["0,1"]]
    );
    host.reconfigure("login.groups = ['lab']");
    assert_eq!(alice.lands("sudo -u carol train"), ["0,1"]);
    host.reconfigure("enforce.mode = 'warn'");
    assert_eq!(alice.lands("CUDA_VISIBLE_DEVICES=1 train; sudo -u carol train"), ["1", "0,1"]);
}

#[test]
fn an_old_script_still_finds_its_board_by_its_number() {
    let (host, _alice) = Host::with_alice_training(3, "");
    host.install_modules();
    let old = "import gpu_lock, train; print(gpu_lock.obtain_lock_id(), train.start())";
    let mut bob = host.login("bob");
    assert_eq!(bob.python(old), "1 0,1,2");
    assert_eq!(
        bob.python("import gpu_lock, train\nwith gpu_lock.boards(2): print(train.start())"),
        "1,2"
    );
}

#[test]
fn under_the_filter_an_index_counts_the_users_own_boards() {
    let host = Host::with_nodes(&[""; 4], "enforce.mode = 'deny'");
    host.start_daemon();
    host.install_train();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    assert_eq!(bob.ok("train; CUDA_VISIBLE_DEVICES=0 train"), "on 1\non 1");
    assert_eq!(bob.lands("gpulock run --gpu 3 -- env CUDA_VISIBLE_DEVICES=0 train"), ["3"]);
    assert_eq!(alice.lands("sudo -u carol train"), ["2"]);
}
