//! `deny` mode and notices under systemd, with the unit's own confinement.

use crate::deny::DENY;
use crate::harness::{Host, Screen, assert_has, until};

fn denying() -> Host {
    let host = Host::installed(4);
    host.make_nodes();
    host.write("/etc/gpulock/config.toml", DENY);
    host.root("systemctl restart gpufs");
    host
}

#[test]
fn the_filter_holds_for_ssh_cron_and_user_services() {
    let host = denying();
    let [mut alice, mut bob] = ["alice", "bob"].map(|user| host.login(user));
    bob.ok("echo '* * * * * opens > /tmp/cron.new; mv /tmp/cron.new /tmp/cron' | crontab");
    assert_eq!((alice.opens(), bob.opens()), ("0".into(), "1".into()));
    bob.ok("service() { systemd-run --user -q -p Type=oneshot -p StandardOutput=truncate:/tmp/out \"$@\" && cat /tmp/out; }");
    assert_eq!(bob.ok("service opens"), "1");
    assert_eq!(alice.ok("sudo opens"), "0,1,2,3");

    // The second is beneath a cgroup that is the user's own.
    let job = "gpulock run --gpu 2,3 -- sh -c 'printenv CUDA_VISIBLE_DEVICES; opens; grep ^0: /proc/self/cgroup'";
    for (start, unit) in [("", ".scope"), ("service", ".service")] {
        let output = bob.ok(&format!("{start} {job}"));
        assert!(output.starts_with("0,1\n2,3\n0::/user.slice/user-1001.slice/"), "{output}");
        assert_has(&output, &format!("{unit}/gpulock-job-"));
    }
    host.until("free", "2,3");

    host.root("systemctl daemon-reload && systemctl daemon-reexec && systemctl stop gpufs");
    assert_eq!((alice.opens(), bob.opens(), host.filters()), ("0".into(), "1".into(), 1));
    // cron starts at the full minute, which may be further off than one wait allows.
    until(
        || host.root("date +%S"),
        |second| second.as_str() >= "30" || host.path("/tmp/cron").exists(),
    );
    assert_eq!(host.await_lines("/tmp/cron"), "1");
}

#[test]
fn a_purge_leaves_no_filter() {
    let host = denying();
    let mut alice = host.login("alice");
    assert_eq!((alice.opens(), host.filters()), ("0".into(), 1));
    host.root("apt-get -q -y purge gpulock");
    assert_eq!((alice.opens(), host.filters()), ("0,1,2,3".into(), 0));
}

#[test]
fn a_notice_reaches_a_terminal_and_goes_through_exim() {
    let host = Host::installed(1);
    let mut alice = Screen::open(&host, "alice", "bash");
    alice.enter("gpulock prefs email=alice@localhost");
    host.write_scenario("", &["lost = true"]);
    alice.shell.line_with("gpulock: your GPU 0 is lost");
    let mail = until(|| host.lines_so_far("/var/mail/alice"), |mail| mail.contains("stops these"));
    assert_has(mail, "Subject: [gpuhost] GPU 0: your board is lost");
}
