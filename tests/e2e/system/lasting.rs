//! What a real server does, over time, to work that nobody watches.

use crate::harness::{Host, PAST_TIMEOUTS, assert_has, until};

const OURS: &str = "systemctl list-units --all --no-legend 'gpulock-task-*' 'gpulock-session-*'; \
                    pgrep -a -x gpulock; true";

fn host(boards: usize) -> Host {
    let host = Host::installed(boards);
    host.shorten_timeouts();
    host.install_gate();
    host
}

/// Waits until logind has cleared up after alice, as it does when she has neither a session nor a job.
fn await_clean_up(host: &Host) {
    let left = "ls -d /dev/shm/x /run/user/1000 /var/lib/systemd/linger/* 2>&-; true";
    until(|| host.root(left) + &host.root(OURS), String::is_empty);
}

#[test]
fn a_job_outlives_every_timeout_and_a_logout_with_its_shared_memory_and_runtime_directory() {
    let host = host(1);
    let mut alice = host.login("alice");
    let files = "/dev/shm/x $XDG_RUNTIME_DIR/x";
    alice.submit(&format!("-- sh -c 'touch {files}; gate; sleep {PAST_TIMEOUTS}; ls {files}'"));
    host.await_gate("1");
    alice.exit();
    host.root("systemctl restart systemd-logind; systemctl kill -s KILL gpufs; touch /tmp/go");
    host.root("sleep 1; systemctl isolate multi-user.target");
    host.await_job("1", "done");
    assert_eq!(host.root("gpulock logs 1"), "started\n/dev/shm/x\n/run/user/1000/x");
    await_clean_up(&host);
}

#[test]
fn a_job_that_waits_and_one_of_cron_keep_their_users_shared_memory_too() {
    let host = host(1);
    let mut ada = host.terminal("ada");
    ada.ok("gpulock lock");
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    alice.ok("touch /dev/shm/x");
    alice.submit("-- ls /dev/shm/x");
    bob.ok("touch /dev/shm/y");
    let mut cron = host.terminal("bob");
    cron.begin("gpulock run -q -- ls /dev/shm/y");
    until(|| host.queue().len(), |waiters| *waiters == 2);
    [alice, bob].into_iter().for_each(|login| login.exit());
    ada.ok(&format!("sleep {PAST_TIMEOUTS}; gpulock unlock"));
    assert_eq!(cron.finish(), (0, "/dev/shm/y".into()));
    host.await_job("1", "done");
    await_clean_up(&host);
}

#[test]
fn a_purge_leaves_a_running_job_all_that_it_needs_and_nothing_behind() {
    let host = host(2);
    let mut alice = host.login("alice");
    alice.submit("-- sh -c 'touch /dev/shm/x; gate; ls /dev/shm/x'");
    alice.submit("-- gate");
    let [_, early] = ["1", "2"].map(|id| host.await_gate(id));
    alice.exit();
    host.root("systemctl stop gpufs");
    host.kill(&early);
    host.root(&format!("apt-get -q -y purge gpulock; sleep {PAST_TIMEOUTS}; touch /tmp/go"));
    await_clean_up(&host);
    assert_eq!(host.root("cat /home/alice/gpulock-1.out"), "started\n/dev/shm/x");
}

#[test]
fn needrestart_restarts_the_daemon_and_leaves_jobs_alone() {
    let host = Host::boot_variant(1, "-containers");
    host.install_driver();
    host.install_package();
    host.install_gate();
    host.terminal("alice").submit("-- gate");
    let (pid, daemon) = (host.await_gate("1"), host.daemon_pid());
    host.root("lib=$(realpath /lib/*/libc.so.6); cp -p $lib $lib.new; mv $lib.new $lib");
    // It dies if a notifier of its own exits before it has written to that.
    host.root("systemctl stop docker.socket docker containerd; trap '' PIPE; needrestart -r a");
    assert_ne!(host.daemon_pid(), daemon);
    assert_eq!(host.await_gate("1"), pid);
    host.root("touch /tmp/go");
    assert_eq!(host.await_job("1", "done")["tries"], 1);
}

#[test]
fn what_leaves_a_jobs_cgroup_keeps_the_job_running_and_is_stopped_with_it() {
    let host = Host::with_engines("jobs.grace = '1s'");
    let mut alice = host.login("alice");
    alice.ok("podman import -q /tmp/box.tar box; podman run -v /proc:/proc -d --name other box sleep 801");
    let leavers = [
        "podman run -v /proc:/proc -d --rm --name own box sleep 701",
        "podman run -v /proc:/proc --rm --name own box sleep 701",
        // From 3.4 on, tmux moves the pane to a scope as the next line does.
        "tmux -L job new -d \"trap '' HUP TERM; (setsid sleep 701 &); sleep 600\"",
        "sh -c \"systemd-run -q --user --scope sh -c '(setsid sleep 701 &); sleep 600' & wait\"",
    ];
    let mut cases = ["submit", "run"].map(|verb| leavers.map(|it| (verb, it))).concat();
    let script = "sh -c 'podman run -v /proc:/proc -d --rm --name own box sleep 701; true'";
    cases.push(("submit", script));
    cases.extend((!alice.ok("podman --version").contains(" 4.3.")).then_some(("run", script)));
    for (verb, leaver) in cases {
        alice.nohup(&format!("gpulock {verb} --gpu 1 -- {leaver}"));
        until(|| host.sleepers(), |all| all == "701 801");
        host.await_samples();
        let job = host.json("1/status.json")["holds"][0]["job"].take();
        let job = job.as_str().unwrap_or_else(|| panic!("{verb} {leaver} has ended"));
        assert_eq!(host.job(job)["state"], "running", "{verb} {leaver}");
        alice.ok(&format!("gpulock cancel {job}"));
        host.until("free", "1,2,3");
        assert_eq!(host.sleepers(), "801", "{verb} {leaver}");
        until(|| alice.ok("podman ps -a --format '{{.Names}}'"), |names| names == "other");
    }
    // A container that a job has only entered is not the job's.
    alice.submit("-- sh -c 'until podman exec later sleep 701; do sleep 0.2; done'");
    alice.ok("podman run -v /proc:/proc -d --name later box sleep 802");
    until(|| host.sleepers(), |all| all == "701 801 802");
    alice.ok("gpulock cancel --all");
    until(|| host.sleepers(), |all| all == "801 802");
    assert_eq!(alice.ok("gpulock run -q -- podman exec later echo entered"), "entered");
}

#[test]
fn a_job_that_pam_denies_waits_without_a_place_and_it_and_doctor_name_sssds_line() {
    let host = host(1);
    host.root(
        "mkdir /etc/sssd; printf '[domain/lab]\\naccess_provider = ad\\n' > /etc/sssd/sssd.conf",
    );
    // This is how pam_sss answers for a service that no policy is mapped to.
    host.write("/etc/pam.d/gpulock-job", "account required pam_debug.so acct=perm_denied\n");
    host.terminal("alice").submit("-- true");
    let line = "'ad_gpo_map_batch = +gpulock-job'";
    let job = until(|| host.job("1"), |job| job["reason"].to_string().contains(line));
    assert_eq!((&job["state"], host.queue().len()), (&"waiting".into(), 0));
    assert_has(host.terminal("root").fails("gpulock doctor"), line);
    host.root("rm /etc/pam.d/gpulock-job");
    host.await_job("1", "done");
}

#[test]
fn doctor_tries_a_job_on_a_full_server_and_finds_a_limit_on_its_unit() {
    let host = host(1);
    let mut alice = host.terminal("alice");
    alice.ok("gpulock lock");
    assert_has(host.root("gpulock doctor"), "ok    jobs: a trial job has started, and systemd");
    let dir = "/etc/systemd/system/gpulock-task-.service.d";
    host.root(&format!("mkdir {dir}; printf '[Service]\\nRuntimeMaxSec=1d\\n' > {dir}/day.conf"));
    host.root("systemctl daemon-reload");
    let said = host.terminal("root").fails("gpulock doctor");
    assert_has(&said, "FAULT jobs: a trial job's unit has RuntimeMaxUSec=1d");
    assert_has(&said, &format!("{dir}/day.conf"));
    assert_eq!(host.root("gpulock jobs --all"), "There are no jobs.");
}

#[test]
fn a_job_in_tmux_keeps_its_shared_memory_when_logind_forgets_its_login() {
    let host = Host::installed(1);
    let mut alice = host.login("alice");
    alice.ok("touch /dev/shm/x; tmux new -d 'gpulock run -- sleep 600'");
    alice.exit();
    until(|| host.root(OURS), |ours| ours.contains("keep-session"));
    host.root("systemctl restart systemd-logind; sleep 1; systemctl daemon-reexec");
    assert_eq!(host.root("sleep 13; ls /dev/shm"), "x");
}

#[test]
fn a_jobs_session_comes_back_before_logind_clears_up() {
    let host = Host::installed(1);
    host.install_gate();
    host.login("alice").submit("-- sh -c 'touch /dev/shm/x; gate; ls /dev/shm/x'");
    host.await_gate("1");
    host.root("sleep 3; loginctl terminate-user alice; sleep 13; touch /tmp/go");
    host.await_job("1", "done");
}
