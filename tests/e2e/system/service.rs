//! The service under systemd.

use crate::harness::{Host, INSTALL, Shell, assert_has, until};

/// Open logins with every kind of hold, a lingering board and a setting, to be kept by `upset`.
fn loses_nothing(upset: impl FnOnce(&Host)) {
    let host = Host::installed(8);
    let [mut alice, mut bob, mut carol] = ["alice", "bob", "carol"].map(|user| host.login(user));
    bob.ok("(cd /run/gpus; echo 1 > 3/lock; echo for 1h > 5/lock; echo hog > 6/lock); echo pid > /run/gpus/4/lock");
    carol.nohup("sleep 600");
    carol.exit();
    until(|| host.events("lingering").len(), |count| *count == 1);
    host.root("echo 3505,1002 > /run/gpus/0/app_clocks");
    let look =
        "cd /run/gpus; cat ?/state ?/owner 0/app_clocks; cat ?/holds | sed 's/ [a-z]*=20[^ ]*//g'";
    let seen_by = |login: &mut Shell| login.run(&format!("({look})"));
    let before = seen_by(&mut alice);
    let old = host.daemon_pid();

    upset(&host);
    until(|| host.daemon_pid(), |new| *new != old && new != "0");
    until(|| seen_by(&mut alice), |after| *after == before);
    assert_eq!(
        host.root("systemctl is-active gpufs; grep -c /run/gpus /proc/1/mounts"),
        "active\n1"
    );
    assert_eq!(host.login("ada").devices(), "7");

    // The sessions' own module, loaded before all this, still reports their logout.
    alice.exit();
    bob.exit();
    host.until("free", "0,1,3,4,7");
    let logouts = host.events("hold_ended").into_iter().filter(|event| event["why"] == "logout");
    assert_eq!(logouts.count(), 4);
}

#[test]
fn a_restart_loses_nothing() {
    loses_nothing(|host| {
        // Readiness means that the boards are there.
        assert_eq!(host.root("systemctl restart gpulock && cat /run/gpus/0/owner"), "alice");
    });
}

#[test]
fn sigkill_loses_nothing() {
    loses_nothing(|host| host.signal_daemon("KILL"));
}

#[test]
fn the_watchdog_replaces_a_stopped_daemon_and_spares_a_working_one() {
    loses_nothing(|host| {
        host.write("/etc/systemd/system/gpufs.service.d/fast.conf", "[Service]\nWatchdogSec=3\n");
        host.root("systemctl daemon-reload && systemctl restart gpufs");
        let pid = host.daemon_pid();
        until(|| host.read("0/history").lines().count(), |seconds| *seconds > 6);
        assert_eq!(host.daemon_pid(), pid);
        host.signal_daemon("STOP");
        host.await_exit(&pid);
        until(|| host.root("journalctl -u gpufs"), |log| log.contains("Watchdog timeout"));
    });
}

#[test]
fn an_upgrade_loses_nothing_and_leaves_the_configuration_and_the_modules_options() {
    loses_nothing(|host| {
        let ours = "cat /etc/gpulock/config.toml /etc/pam.d/common-session";
        host.root("sed -i 's/^#min_uid.*/min_uid = 999/' /etc/gpulock/config.toml");
        let before = host.root(ours);
        host.root(&format!(
            "dpkg-deb -R /tmp/gpulock.deb /tmp/next && cd /tmp/next &&
             sed -i 's/^Version: .*/Version: 99.0/' DEBIAN/control &&
             echo '# A new comment' >> etc/gpulock/config.toml && cd / &&
             dpkg-deb -Zgzip -b /tmp/next /tmp/next.deb && {INSTALL} /tmp/next.deb"
        ));
        assert_eq!(host.root("dpkg-query -W -f '${Version}' gpulock"), "99.0");
        assert_eq!(host.root(ours), before);
    });
}

#[test]
fn the_driver_can_come_after_the_daemon() {
    let host = Host::boot(2);
    host.install_package();
    assert_eq!(host.root("systemctl is-active gpufs"), "active");
    assert_has(host.read("status"), "No driver: NVML cannot be loaded");
    let mut early = host.login("alice");
    assert_eq!(early.devices(), "0");
    host.install_driver();
    host.until("free", "0,1");
    assert_eq!(host.login("bob").devices(), "0");
}

#[test]
fn reload_takes_a_good_file_and_a_bad_one_fails_without_a_restart_loop() {
    let host = Host::installed(2);
    let mut root = host.terminal("root");
    host.write("/etc/gpulock/config.toml", "boards.exclude = [0]");
    root.ok("systemctl reload gpufs");
    host.until("free", "1");

    host.write("/etc/gpulock/config.toml", "boards.exclude = 0");
    root.fails("systemctl reload gpufs");
    until(|| host.root("journalctl -u gpufs -p err"), |log| log.contains("line 1: boards.exclude"));
    assert_eq!(host.read("free"), "1");
    root.fails("systemctl restart gpufs");
    assert_eq!(root.ok("systemctl show -P SubState gpufs; ls /run | grep -x gpus; true"), "failed");
}

#[test]
fn the_unit_verifies_and_confines_the_daemon() {
    let host = Host::installed(1);
    assert_eq!(
        host.root("systemd-analyze verify --man=no /usr/lib/systemd/system/gpufs.service"),
        ""
    );
    let status = host.root(&format!("cat /proc/{}/status", host.daemon_pid()));
    // CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID, NET_ADMIN, SYS_PTRACE, SYS_ADMIN and MKNOD.
    for line in ["CapEff:\t00000000082810eb", "Seccomp:\t2"] {
        assert_has(&status, line);
    }
    assert_has(host.root("gpulock pause && gpulock resume"), "Resumed");
}

#[test]
fn the_web_service_is_off_until_it_is_enabled_runs_unprivileged_and_goes_with_the_package() {
    let host = Host::installed(1);
    assert_eq!(
        host.root("systemctl is-enabled gpulock-serve; systemctl is-active gpulock-serve; true"),
        "disabled\ninactive"
    );
    assert_eq!(
        host.root("systemd-analyze verify --man=no /usr/lib/systemd/system/gpulock-serve.service"),
        ""
    );
    host.write("/etc/gpulock/config.toml", "serve.listen = '127.0.0.1:8080'");
    host.root("systemctl -q enable --now gpulock-serve");
    let get = "python3 -c 'import urllib.request as r; print(r.urlopen(\"http://localhost:8080/page.json\").read())'; true";
    until(|| host.root(get), |page| page.contains("GTX TITAN X") && page.contains("held_hours"));
    let status = host.root("cat /proc/$(systemctl show -P MainPID gpulock-serve)/status");
    assert!(
        !status.contains("Uid:\t0") && status.contains("CapEff:\t0000000000000000"),
        "{status}"
    );

    host.root("apt-get -q -y purge gpulock");
    assert_eq!(host.root("pgrep gpulock; find /etc/systemd -name 'gpulock*'"), "");
}
