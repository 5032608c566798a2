//! The ways to get a share, and the variables that come with it.

use super::*;
use crate::deny::DENY;
use crate::harness::{Screen, assert_has, recipe, until};
use crate::hook::{SHELLS, with_hooks};

const SHOW: &str =
    "env | grep -E '^(XLA|JAX|TF|CUPY|PYTORCH|GPULOCK_MEMORY)' | sort | paste -sd ' '";

fn variables(share: u64) -> String {
    let bytes = share << 20;
    format!(
        "CUPY_GPU_MEMORY_LIMIT={bytes} GPULOCK_MEMORY={share} TF_FORCE_GPU_ALLOW_GROWTH=true \
         XLA_PYTHON_CLIENT_PREALLOCATE=false"
    )
}

#[test]
fn thirty_logins_get_a_share_of_four_boards_and_a_group_without_shares_a_whole_one() {
    let config = format!("{LOGIN_SHARES}\nlogin.group.lab.share = 'none'");
    let host = Host::start(&[A100; 4], &config);
    host.root("for n in {26..30}; do echo user$n:x:$((2000 + n)):2001::/:/bin/bash >> /etc/passwd; echo \"user$n:*:20000::::::\" >> /etc/shadow; done");
    let login = |number| host.login(&format!("user{number}"));
    let mut students = Vec::from_iter((1..=27).map(login));
    let mut alice = host.login("alice");
    assert_eq!((alice.devices(), alice.ok(SHOW)), ("3".into(), "".into()));
    assert_eq!(host.each("state"), ["shared", "shared", "shared", "held"]);
    alice.exit();
    host.until("3/state", "free");

    students.extend((28..=30).map(login));
    for (at, student) in students.iter_mut().enumerate() {
        assert_eq!((student.devices(), student.ok(SHOW)), ((at / 9).to_string(), variables(8192)));
    }
    assert_eq!(host.read("3/shares"), "user28 8192 0\nuser29 8192 0\nuser30 8192 0");
    assert_eq!(
        (host.read("3/owner"), host.read("3/lock")),
        ("user28,user29,user30".into(), "1".into())
    );
    assert_eq!(host.login("alice").devices(), "");
}

#[test]
fn a_job_gets_the_variables_of_its_own_share_and_keeps_its_users() {
    let host = Host::start(&[A100; 2], LOGIN_SHARES);
    let mut alice = host.login("alice");
    let run = |flags| format!("gpulock run -q {flags} -- sh -c \"{SHOW}\"");
    assert_eq!(alice.ok(&run("--gpu-memory 1.5G")), variables(1536));
    assert_eq!(alice.ok(&run("")), "");

    alice.ok("export CUPY_GPU_MEMORY_LIMIT=5% TF_FORCE_GPU_ALLOW_GROWTH=false");
    let own = "CUPY_GPU_MEMORY_LIMIT=5% TF_FORCE_GPU_ALLOW_GROWTH=false";
    assert_eq!(alice.ok(&run("")), own);
    let job = alice.submit(&format!("--gpu-memory 2G -- sh -c \"{SHOW}\""));
    assert_eq!(
        alice.ok(&format!("gpulock wait {job} 2>&-; gpulock logs {job}")),
        own.replace(' ', " GPULOCK_MEMORY=2048 ") + " XLA_PYTHON_CLIENT_PREALLOCATE=false"
    );
}

#[test]
fn a_value_that_an_earlier_pam_module_has_set_is_kept() {
    let host = Host::start(&[A100], LOGIN_SHARES);
    host.write("/etc/environment", "XLA_PYTHON_CLIENT_PREALLOCATE=true\n");
    host.write("/etc/empty", "");
    host.root(
        "sed -i '1i session required pam_env.so conffile=/etc/empty' /etc/pam.d/common-session",
    );
    assert_eq!(host.login("alice").ok(SHOW), variables(8192).replace("false", "true"));
}

#[test]
fn the_hook_follows_a_share_that_is_locked_and_unlocked() {
    let host = with_hooks(Host::start(&[A100], LOGIN_SHARES));
    for shell in SHELLS {
        let mut screen = Screen::open(&host, "alice", shell);
        assert_eq!(screen.echo("$GPULOCK_MEMORY"), "8192");
        screen.enter("gpulock lock -q 0 --gpu-memory 2G");
        assert_eq!(screen.echo("$GPULOCK_MEMORY $CUPY_GPU_MEMORY_LIMIT"), "10240 10737418240");
        screen.enter("gpulock unlock 0");
        assert_eq!(screen.echo("$GPULOCK_MEMORY"), "8192");
        screen.exit();
        host.until("0/state", "free");
    }
}

#[test]
fn the_lock_file_takes_a_share_and_says_why_not() {
    let host = Host::start(&[A100], "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    assert_eq!(
        [alice.put("share 60G for 2h", "0/lock"), bob.put("Share 8 GiB", "0/lock")],
        ["ok"; 2]
    );
    assert_has(host.read("0/holds"), "Z share=61440\nterminal bob ");
    for (word, errno, why) in [
        ("share 20G", "EBUSY", "has no room for a share of 20G; the most is 17.9G"),
        ("1", "EBUSY", "cannot be had whole while others have shares of it: alice"),
        ("share 80G", "EINVAL", "The largest share is 78.5G"),
        ("share 8", "EINVAL", "lacks a unit"),
    ] {
        assert_eq!(bob.put(word, "0/lock"), errno);
        assert_has(bob.last_error(), why);
    }
    assert_eq!(host.terminal("carol").put("0", "0/lock"), "EPERM");
    assert_eq!(bob.put("0", "0/lock"), "ok");
    assert_eq!(host.read("0/shares"), "alice 61440 0");
}

#[test]
fn what_cannot_be_a_share_is_refused_at_once() {
    let host = Host::start(&[A100], "");
    let mut alice = host.terminal("alice");
    for (command, code, why) in [
        ("run --gpu-memory 80G -- true", 2, "The largest share is 78.5G"),
        ("submit --gpu-memory 1T -- true", 2, "The largest share is 78.5G"),
        ("run --gpu-memory 8 -- true", 2, "write 8G or 8M"),
        ("lock --gpu-memory 0G", 2, "no memory"),
        ("run --gpu-memory 8G --least-used -- true", 2, "--least-used"),
        ("book --gpu-memory 8G --at +1h --for 1h", 2, "whole boards"),
        ("fleet --hosts gpuhost run --gpu-memory 8G -- true", 2, "takes them whole"),
    ] {
        let (status, said) = alice.run(&format!("cd; gpulock {command}"));
        assert_eq!(status, code, "{command}: {said}");
        assert_has(said, why);
    }
    alice.ok("gpulock run -q --gpu-memory 78.5G -- true");
    let nested = "gpulock run --gpu-memory 8G -- gpulock run --gpu-memory 4G -- true";
    assert_has(alice.fails(nested), "that this command runs inside of");
}

#[test]
fn a_mig_instance_that_is_large_enough_and_a_board_without_a_memory_reading_go_whole() {
    let instances = "instance = [{ profile = '1g.10gb' }, { profile = '3g.40gb' }]";
    let host = Host::start(&[&format!("{A100}\nmig = true\n{instances}"), "model = 'gb10'"], "");
    let lock = |user| host.terminal(user).run("gpulock lock -q --hog --gpu-memory 20G");
    assert_eq!([lock("alice").1, lock("bob").1], ["0/mig/1", "1"]);
    assert_eq!((lock("carol").0, host.read("1/state")), (75, "held".into()));
}

#[test]
fn the_python_block_has_a_share_and_its_variables() {
    let host = Host::start(&[A100], "");
    host.install_modules();
    let program = r#"
import gpu_lock, os
with gpu_lock.boards(gpu_memory="4G") as boards:
    print(boards, os.environ["CUPY_GPU_MEMORY_LIMIT"], open("/run/gpus/0/shares").read().strip())
print([name for name in os.environ if name.startswith(("GPULOCK", "CUPY"))], open("/run/gpus/0/lock").read())"#;
    assert_eq!(host.terminal("alice").python(program), "[0] 4294967296 alice 4096 0\n[] 0");
}

#[test]
fn a_sweep_fills_a_board_and_a_run_inside_a_task_lies_in_its_share() {
    let host = Host::start(&[A100], "");
    host.install_gate();
    let job = host.terminal("alice").submit("--array 1-4 --gpu-memory 25G -- sh -c 'gpulock run -- gate; exec gpulock run -- printenv GPULOCK_MEMORY'");
    (1..=3).for_each(|index| _ = host.await_gate(&format!("{job}.{index}")));
    assert_eq!((host.holds(0).len(), host.read("0/shares")), (6, "alice 76800 0".into()));
    assert_eq!(host.job(&format!("{job}.4"))["state"], "waiting");
    host.root("touch /tmp/go");
    host.await_job(&job, "done");
    assert_eq!(host.root(&format!("cat /home/alice/gpulock-{job}.2.out")), "started\n25600");
    host.until("0/state", "free");
}

#[test]
fn shares_and_their_waiters_come_back_after_a_kill() {
    let host = Host::start(&[A100], LOGIN_SHARES);
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.login(user));
    bob.ok("gpulock lock -q --hog --gpu-memory 20G");
    let left = alice
        .ok("gpulock run -q --gpu-memory 30G -- sh -c 'nohup sleep 600 >/dev/null 2>&1 & echo $!'");
    host.enqueue(&mut carol, "gpulock run --gpu-memory 35G -- touch /tmp/ran");
    let shares = "alice 38912 0\nbob 28672 0\ncarol 8192 0";
    assert_eq!(host.read("0/shares"), shares);

    host.signal_daemon("KILL");
    host.start_daemon();
    host.until("0/state", "shared");
    assert_eq!((host.read("0/shares"), host.queue().len()), (shares.into(), 1));
    host.kill(&left);
    until(|| host.path("/tmp/ran").exists(), |ran| *ran);
}

#[test]
fn in_deny_mode_a_board_opens_for_each_user_who_has_a_share_of_it() {
    let host = Host::with_nodes(&[A100; 2], &format!("{DENY}\n{LOGIN_SHARES}"));
    host.start_daemon();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    assert_eq!(
        [alice.opens(), bob.opens(), host.login("ada").ok("gpulock unlock 0 >&- 2>&-; opens")],
        ["0", "0", "none"]
    );
    assert_eq!(
        alice.ok("gpulock run -q --gpu-memory 1G -- sh -c 'opens; echo $CUDA_VISIBLE_DEVICES'"),
        "0\n0"
    );
}

#[test]
fn the_configuration_for_a_course_gives_students_shares_and_staff_whole_boards() {
    let host = Host::without_daemon(&[A100; 2], recipe("administration", "A course")[0]);
    host.root("echo students:x:600:bob,carol >> /etc/group");
    host.start_daemon();
    let _logins = ["bob", "carol", "alice"].map(|user| host.login(user));
    assert_eq!(
        (host.each("owner"), host.json("status.json")["warnings"].to_string()),
        (vec!["bob,carol".into(), "alice".into()], "[]".into())
    );
    assert_has(host.terminal("bob").fails("gpulock run --no-wait -n 2 -- true"), "limit");
}
