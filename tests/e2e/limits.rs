//! Limits on boards and on holds' length.

use crate::harness::{Host, KEEP_NOTICES, assert_has, running, until};

#[test]
fn no_path_gets_past_the_limit_on_boards() {
    let host = Host::start(&[""; 6], "limits.boards_per_user = 1");
    host.install_modules();
    let mut alice = host.login("alice");
    // With a job on her board, whatever she asks for would be a second.
    let job = alice.nohup("gpulock run -- sleep 600");
    until(|| host.holds(0), |holds| holds.len() == 2);

    assert_eq!(host.login("alice").devices(), "0");
    for value in ["1", "pid", "for 1h", "hog"] {
        assert_eq!(alice.put(value, "1/lock"), "EDQUOT");
    }
    assert_has(alice.last_error(), "limit of boards, which is 1: you have GPU 0");
    assert_eq!(alice.put("1", "request"), "EDQUOT");
    assert_has(alice.fails("echo 1 | sudo tee /run/gpus/1/lock"), "quota");
    assert_eq!(host.terminal("root").put(&format!("pid {job}"), "1/lock"), "EDQUOT");
    for command in [
        "gpulock lock 1",
        "gpulock lock --hog",
        "gpulock lock -n 2 --wait",
        "gpulock run --no-wait -- true",
        "gpulock run --no-wait --least-used -n 2 -- true",
        "cuthon -- -c pass",
    ] {
        let (status, message) = alice.run(command);
        assert_eq!(
            (status, message.contains("limit of boards")),
            (75, true),
            "{command}: {message}"
        );
    }
    let old_calls = "gpu_lock --id $$; gpu_lock --id-to-hog; lua5.4 -e 'print(require(\"obtain_gpu_lock_id\").get_id())'
        python3 -c 'import gpu_lock; print(gpu_lock.obtain_lock_id())'";
    assert_eq!(alice.ok(&format!("({old_calls}) 2>/dev/null")), ["-1"; 4].join("\n"));
    assert_eq!(alice.ok("gpulock run --least-used -- printenv CUDA_VISIBLE_DEVICES"), "0");

    // Nor does starting work first, and claiming the busy board after.
    let squatter = alice.nohup("sleep 600");
    host.set_boards(&["", &running(&squatter), "", "", "", ""]);
    assert_eq!(
        (host.login("alice").devices(), alice.put("1", "1/lock")),
        ("0".into(), "EDQUOT".into())
    );
    assert_eq!(host.each("owner"), ["alice", "", "", "", "", ""]);
}

#[test]
fn a_waiter_over_its_limit_keeps_waiting_and_keeps_nobody_else_waiting() {
    let host = Host::start(&[""; 4], "limits.boards_per_user = 2");
    let mut alice = host.terminal("alice");
    let first = alice.nohup("gpulock run -n 2 -- sleep 600");
    host.until("free", "2,3");
    alice.begin("gpulock run -- true");
    assert_has(alice.line_with("waiting"), "as many boards as your limit allows");
    assert_eq!(host.read("free"), "2,3");
    assert_has(host.root("gpulock queue"), "+ Held back by its user's limit");
    assert_eq!(host.terminal("bob").ok("gpulock lock -n 2"), "2,3");
    host.kill(&first);
    assert_eq!(alice.finish().0, 0);
}

#[test]
fn a_users_own_limit_beats_a_groups_and_a_change_of_group_counts_at_once() {
    let config = "[limits]\nboards_per_user = 1\nuser.ada.boards_per_user = 0
        group = { lab.boards_per_user = 3, gpuadmin.boards_per_user = 2 }";
    let host = Host::start(&[""; 4], config);
    let most = |user: &str| {
        let mut shell = host.terminal(user);
        (1..=4).take_while(|n| shell.run(&format!("gpulock run -n {n} -- true")).0 == 0).count()
    };
    assert_eq!(["alice", "bob", "ada"].map(most), [3, 1, 0]);
    host.root("sed -i '/^lab:/s/$/,bob/; /^gpuadmin:/s/$/,bob/' /etc/group");
    until(|| most("bob"), |most| *most == 3);
    assert_eq!(host.login("ada").devices(), "");
    assert_has(host.root("pamtester sshd ada open_session"), "limit of boards, which is 0");
}

#[test]
fn while_the_user_database_stalls_a_stranger_gets_the_strictest_limit() {
    let host = Host::without_daemon(
        &[""; 4],
        "[limits]\nboards_per_user = 3\ngroup.lab.boards_per_user = 1",
    );
    host.start_daemon_with_faults();
    host.root("touch /run/sim/stall");
    let mut bob = host.terminal("bob");
    assert_eq!([bob.put("1", "0/lock"), bob.put("1", "1/lock")], ["ok", "ETIMEDOUT"]);
    let mut alice = host.terminal("alice");
    alice.begin("gpulock run -q -n 2 -- sleep 600");
    until(|| host.queue().len(), |count| *count == 1);
    host.enqueue(&mut bob, "gpulock run --gpu 3 -- sleep 600");
    host.root("rm /run/sim/stall");
    host.until("3/owner", "bob");
    assert_has(alice.finish().1, "more than your limit of boards, which is 1");
}

#[test]
fn max_hold_ends_a_hold_after_a_warning_and_its_work_keeps_the_board_busy() {
    let host = Host::start(&[""; 4], &format!("limits.max_hold = '3s'\n{KEEP_NOTICES}"));
    let mut alice = host.login("alice");
    let job = alice.nohup("sleep 600");
    host.write_scenario("", &[&running(&job), "", "", ""]);
    assert_has(host.read("0/holds"), "until=");
    let mut bob = host.terminal("bob");
    assert_has(bob.ok("gpulock lock 1 --for 30d"), "this ends after 3s");
    // Neither logging out nor setting a new end wins any time.
    let mut carol = host.login("carol");
    carol.nohup("sleep 600");
    carol.exit();
    let renewals = "while echo for 1h > /run/gpus/3/lock && ! gpulock events | grep -q 'GPU 3.*hold ends (limit)'; do sleep 0.1; done";
    host.terminal("ada").ok(renewals);

    for (user, board) in [("alice", 0), ("bob", 1), ("carol", 2), ("ada", 3)] {
        host.await_told(user, "ending", "reached your limit");
        host.await_told(user, "ended", &format!("GPU {board}"));
    }
    until(|| host.each("state"), |states| states[..3] == ["busy", "free", "free"]);
    assert_eq!(bob.put("1", "0/lock"), "EBUSY");
    alice.ok(&format!("kill -0 {job}"));
}
