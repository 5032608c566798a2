//! Submitted jobs as systemd's units.

use crate::harness::{Host, assert_has, until};

fn host(boards: usize) -> Host {
    let host = Host::installed(boards);
    host.shorten_timeouts();
    host.install_gate();
    host
}

fn unit_of(host: &Host, pid: &str) -> String {
    host.root(&format!("ps -ww -o unit= {pid}"))
}

#[test]
fn a_job_is_a_unit_with_a_logins_limits_and_outlives_logout_an_upgrade_and_a_stopped_daemon() {
    let host = host(1);
    host.root("echo 'alice - nofile 777' >> /etc/security/limits.conf; adduser -q alice users");
    let mut alice = host.login("alice");
    let show = "id; ulimit -n; cat /proc/self/{loginuid,oom_score_adj}; grep -e Seccomp: -e CapBnd /proc/self/status";
    let of_login = alice.ok(show);
    assert_has(&of_login, "\n777\n");
    alice.submit(&format!("-- bash -c '{show}; gate 7'"));
    alice.submit("-- true");
    let pid = host.await_gate("1");
    assert_has(host.root(&format!("cat /proc/{pid}/cgroup")), "/user-1000.slice/gpulock-task-1-");
    let left = alice.nohup("sleep 600");
    alice.exit();
    host.await_exit(&left);
    host.root("loginctl terminate-user alice; true");

    host.install_package();
    assert_eq!(
        (host.read("0/owner").as_str(), host.job("1")["pid"].to_string()),
        ("alice", pid.clone())
    );
    host.root("systemctl stop gpufs; touch /tmp/go");
    host.await_exit(&pid);
    host.root("systemctl start gpufs");
    let mut alice = host.terminal("alice");
    assert_eq!(alice.run("gpulock wait 2 1").0, 7);
    assert_eq!(alice.ok("gpulock logs 1"), of_login + "\nstarted");
    until(
        || host.root("systemctl list-units --all --no-legend 'gpulock-task-*'"),
        String::is_empty,
    );
}

#[test]
fn a_users_notify_program_runs_outside_the_daemons_unit_and_doctor_names_what_is_not_enforced() {
    let host = host(1);
    let mut alice = host.login("alice");
    alice.ok("printf '#!/bin/sh\\necho $(id -un; ps -ww -o unit= $$; cat) > told\\n' > '$tell %u'; chmod +x *tell*");
    alice.ok("gpulock prefs notify='./$tell %u'");
    alice.submit("--mem 100M -c 1 -- true");
    let told = host.await_lines("/home/alice/told");
    assert!(
        told.starts_with("alice gpulock-notify-") && told.contains(r#""job":"1","name":"true""#),
        "{told}"
    );
    let has_controller = host.root("cat /sys/fs/cgroup/cgroup.controllers").contains("memory");
    assert_eq!(host.root("gpulock doctor; true").contains("--mem"), !has_controller);
}

#[test]
fn an_expired_or_removed_accounts_jobs_do_not_start() {
    let host = host(1);
    let mut ada = host.terminal("ada");
    ada.ok("gpulock lock");
    for user in ["bob", "carol", "alice"] {
        host.terminal(user)
            .ok(&format!("cd /; gpulock submit -o /dev/null -- touch /tmp/ran-{user}"));
    }
    host.root("chage -E 1 bob; userdel -f carol");
    ada.ok("gpulock unlock");
    assert_has(host.await_job("1", "failed")["reason"].to_string(), "the account has expired");
    until(|| host.job("2")["reason"].to_string(), |why| why.contains("account is not found"));
    host.await_job("3", "done");
    assert_eq!(host.root("echo /tmp/ran-*"), "/tmp/ran-alice");
}

#[test]
fn stopping_the_unit_interrupts_the_job_and_removing_the_package_does_not() {
    let host = host(3);
    let mut alice = host.terminal("alice");
    for job in [
        "sh -c 'trap \"exit 0\" TERM; gate'",
        "sh -c 'gate; echo finished'",
        "sh -c '(gate; echo finished) &'",
    ] {
        alice.submit(&format!("-- {job}"));
    }
    let [stopped, _] = ["1", "2"].map(|id| host.await_gate(id));
    host.root(&format!("systemctl stop {}", unit_of(&host, &stopped)));
    host.await_job("1", "interrupted");
    host.await_gate("3");

    host.root("apt-get -q -y remove gpulock; touch /tmp/go");
    until(
        || host.root("tail -qn1 /home/alice/gpulock-[23].out"),
        |ends| ends == "finished\nfinished",
    );
    host.install_package();
    ["2", "3"].into_iter().for_each(|id| drop(host.await_job(id, "done")));
}

#[test]
fn in_deny_mode_a_units_job_opens_only_its_own_board() {
    let host = host(3);
    host.make_nodes();
    host.reconfigure("enforce.mode = 'deny'");
    let mut alice = host.login("alice");
    alice.submit("--gpu 2 -- opens");
    assert_eq!(alice.ok("gpulock wait 1; gpulock logs 1"), "2");
}
