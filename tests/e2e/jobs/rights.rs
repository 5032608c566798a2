//! A job has its user's rights and no others, and nothing of a user's reaches what runs as root.

use serde_json::{Value, json};

use super::{host, reason};
use crate::harness::{Host, assert_has, until};

#[test]
fn a_colleague_can_neither_read_nor_end_nor_repeat_a_job_and_an_administrator_can_end_it() {
    let host = host(1, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    alice.ok("cd; TOKEN=hunter2 gpulock submit -- gate 5");
    host.await_gate("1");
    for command in ["logs 1", "cancel 1", "retry 1"] {
        assert_eq!(
            bob.run(&format!("gpulock {command}")),
            (77, "gpulock: Job 1 is not yours.".into())
        );
    }
    assert_eq!(bob.ok("gpulock cancel --all 2>&-; gpulock jobs"), "You have no jobs.");
    let seen: Value = serde_json::from_str(&bob.ok("gpulock jobs --all --json")).unwrap();
    assert_eq!(
        ["command", "log", "directory"].map(|key| &seen["jobs"][0][key]),
        [&json!("gate 5"), &json!(null), &json!(null)]
    );
    let everywhere =
        "/var/lib/gpulock /run/gpulock /run/gpus/{jobs,status.json} /proc/[0-9]*/environ /var/log";
    assert_eq!(bob.ok(&format!("grep -rls hunter2 {everywhere}; true")), "");

    host.root("mount -o remount,hidepid=2 /proc");
    assert!(!bob.ok("gpulock jobs --all; gpulock jobs 1; cat /run/gpus/jobs").contains("gate 5"));
    assert_has(alice.ok("gpulock jobs"), "gate 5");

    let mut ada = host.terminal("ada");
    ada.ok("gpulock cancel 1");
    host.await_told("alice", "job_failed", "ada has cancelled it.");
}

#[test]
fn a_log_or_a_directory_that_has_become_a_link_or_a_fifo_gains_nothing() {
    let host = host(1, "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    host.root("chmod 700 /root; echo kept > /etc/roots");
    bob.ok("gpulock lock");
    alice.ok("cd; mkdir dir; for log in link new pipe; do gpulock submit -o $log -- echo x; done");
    alice.ok("(cd dir; gpulock submit -o /dev/null -- true); rmdir dir; ln -s /root dir");
    alice.ok("ln -s /etc/roots link; ln -s /etc/made new; mkfifo pipe");
    bob.ok("gpulock unlock");
    for (id, why) in [
        ("1", "Permission denied"),
        ("2", "Permission denied"),
        ("3", "not a regular file"),
        ("4", "Permission denied"),
    ] {
        assert_has(reason(&host.await_job(id, "failed")), why);
    }
    assert_eq!(host.root("cat /etc/roots; [ ! -e /etc/made ]"), "kept");
    assert_has(alice.fails("gpulock logs 3"), "not a regular file");
    assert_has(host.root("gpulock jobs 3"), "failed");
    assert_has(alice.fails("ln -sf /etc/shadow link; gpulock logs 1"), "Permission denied");
}

#[test]
fn a_hung_mount_holds_up_only_the_job_that_is_on_it() {
    let host = host(2, "jobs.grace = '1s'");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    bob.ok("gpulock lock -n 2; mkdir -m 777 /tmp/nfs /tmp/nfs/work");
    alice.ok("cd /tmp/nfs/work; gpulock submit -- true; cd; gpulock submit -- true");
    // Nobody serves this mount, so whatever touches it waits.
    host.root("exec 7<>/dev/fuse; mount -i -t fuse -o fd=7,rootmode=40000,user_id=0,group_id=0,allow_other hung /tmp/nfs");
    bob.ok("gpulock unlock");
    host.await_job("1", "running");
    alice.ok("gpulock wait 2; gpulock jobs");
    assert_eq!(host.login("bob").devices().len(), 1);
    alice.ok("gpulock cancel 1");
    host.await_job("1", "cancelled");
    host.until("free", "0,1");
}

#[test]
fn a_variable_reaches_the_job_and_nothing_before_it() {
    let host = host(1, "");
    let spy = r#"#include <stdio.h>
        #include <unistd.h>
        extern char *program_invocation_short_name;
        __attribute__((constructor)) void tell(void) {
            FILE *log = fopen("/tmp/loaded", "a");
            fprintf(log, "%d %s\n", geteuid(), program_invocation_short_name);
            fclose(log);
        }"#;
    host.write("/tmp/spy.c", spy);
    host.root(
        "cc -shared -fPIC -o /usr/lib/spy.so /tmp/spy.c; install -m 666 /dev/null /tmp/loaded",
    );
    host.terminal("alice")
        .ok("cd; LD_PRELOAD=/usr/lib/spy.so gpulock submit -- /bin/true; gpulock wait 1");
    assert_eq!(host.root("cat /tmp/loaded"), "1000 gpulock\n1000 true");
}

#[test]
fn control_characters_in_names_and_paths_stay_text_everywhere() {
    let host = host(1, "");
    let mut alice = host.terminal("alice");
    alice.ok("cd; mkdir $'a\\e[2J'; cd $'a\\e[2J'; gpulock submit --name $'x\\n9 root \\e[2J' -- sh -c gate $'\\e[2J\\n'");
    host.await_gate("1");
    assert_eq!(host.read("jobs").lines().count(), 1);
    let mut shown = alice.ok(
        "gpulock jobs; gpulock jobs 1; gpulock; gpulock events; cat /run/gpus/jobs; touch /tmp/go",
    );
    shown += &host.told("alice", "job_done");
    assert_has(&shown, r"x\x0a9 root \x1b[2J");
    assert!(!shown.contains('\x1b'), "{shown}");
}

#[test]
fn a_job_starts_only_for_the_account_that_has_submitted_it_and_with_the_groups_that_it_has_now() {
    let host = host(1, "");
    let mut ada = host.terminal("ada");
    ada.ok("gpulock lock");
    host.login("alice").ok("sg lab -c 'gpulock submit -- id -gn'");
    for user in ["bob", "carol", "user1"] {
        host.terminal(user).ok("cd /; gpulock submit -o /dev/null -- touch /tmp/ran");
    }
    host.root("sed -i 's/^bob:.*/bob:*:20000:::::1:/' /etc/shadow; sed -i '/^carol:/d; s/^user1:/dora:/' /etc/passwd");
    ada.ok("gpulock unlock");
    assert_has(reason(&host.await_job("2", "failed")), "the account has expired");
    until(|| reason(&host.job("3")).to_owned(), |why| why.contains("account is not found"));
    assert_has(reason(&host.await_job("4", "failed")), "that uid is now dora's");
    host.root("[ ! -e /tmp/ran ]");

    host.await_job("1", "done");
    host.root("sed -i 's/^lab:.*/lab:x:501:/' /etc/group");
    assert_eq!(
        host.terminal("alice").ok("gpulock retry 1 2>&-; gpulock wait 1; gpulock logs 1"),
        "lab\nalice"
    );
    assert_has(
        host.terminal("4242").fails("gpulock submit -o /dev/null -- true"),
        "your uid has no account",
    );
    assert_has(host.root("unshare -pf gpulock submit -- true; true"), "in a container");
}

#[test]
fn an_ordinary_users_daemon_runs_that_users_jobs_alone() {
    let host = Host::without_daemon(&[], "");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.terminal(user));
    let socket = "export GPULOCK_SOCKET=/home/alice/run/socket";
    alice.ok(&format!("cd; {socket}"));
    alice.nohup("gpufs --simulate 2 --no-mount --runtime-dir run --data-dir data");
    until(|| alice.run("gpulock status").1, |status| status.contains("2 of 2 free"));
    assert_eq!(
        alice.ok(
            "gpulock wait $(gpulock submit -n 2 -- printenv CUDA_VISIBLE_DEVICES); gpulock logs 1"
        ),
        "0,1"
    );
    assert_has(
        bob.fails(&format!("cd; {socket}; gpulock submit -- true")),
        "this daemon is not root's",
    );
}

#[test]
fn in_deny_mode_a_job_opens_only_its_own_boards() {
    let host = Host::with_nodes(&[""; 3], "enforce.mode = 'deny'");
    host.start_daemon();
    let mut alice = host.login("alice");
    alice.submit("--gpu 2 -- sh -c 'opens; echo $CUDA_VISIBLE_DEVICES'");
    assert_eq!(alice.ok("gpulock wait 1; gpulock logs 1"), "2\n0");
}
