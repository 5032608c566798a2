//! `gpulock doctor` finds each fault that the manual says it finds.

use crate::harness::{Host, assert_has, until};

const SAVE: &str = "tar -C / -cf /tmp/etc.tar etc/pam.d etc/ssh etc/security etc/environment \
    etc/profile.d etc/bash.bashrc etc/gpulock etc/group etc/systemd/logind.conf home/bob";
const RESTORE: &str = "rm -f /etc/profile.d/cuda.sh /etc/ssh/sshd_config.d/a.conf \
    /home/bob/.pam_environment /etc/pam.d/ssh-lab /usr/bin/tailscale; tar -C / -xf /tmp/etc.tar";

/// Waits until doctor, run by an ordinary user, has a finding that starts so and holds `part`.
#[track_caller]
fn finds(host: &Host, start: &str, part: &str) {
    let mut bob = host.terminal("bob");
    let place =
        |output: &str| output.lines().position(|l| l.starts_with(start) && l.contains(part));
    let (status, output) =
        until(|| bob.run("gpulock doctor"), |(_, output)| place(output).is_some());
    let next = output.lines().nth(place(&output).unwrap() + 1).unwrap();
    assert!(next.starts_with("      fix: ") && next.len() > 15, "{output}");
    assert_eq!(status, i32::from(output.contains("FAULT")), "{output}");
    assert!(start.starts_with("FAULT") || status == 0, "{output}");
}

#[track_caller]
fn is_content(host: &Host) {
    let mut bob = host.terminal("bob");
    let content = |(status, output): &(i32, String)| {
        *status == 0 && output.ends_with("Faults: 0. Warnings: 0.")
    };
    until(|| bob.run("gpulock doctor"), content);
}

#[test]
fn in_the_files_of_pam_sshd_and_the_shells() {
    let host = Host::installed(1);
    is_content(&host);
    host.root(SAVE);
    let session = "/etc/pam.d/common-session";
    let line = |edit: &str| format!("sed -i '/pam_gpulock/{edit}' {session}");
    let first = |rule: &str| format!("sed -i '1i session {rule}' /etc/pam.d/sshd");
    for (harm, start, part) in [
        (line("d"), "FAULT pam", "sshd does not run pam_gpulock.so"),
        ("sed -i /common-session/d /etc/pam.d/login".into(), "warn  pam", "login does not run"),
        (line("s|pam_gpulock|/opt/&|"), "FAULT pam", "/opt/pam_gpulock.so is missing"),
        (
            format!(
                "head -c 99999 /usr/lib/*/security/pam_gpulock.so > /tmp/pam_gpulock.so; {}",
                line("s|pam_gpulock|/tmp/&|")
            ),
            "FAULT pam",
            "is damaged",
        ),
        (line("i session [success=1 default=ignore] pam_permit.so"), "warn  pam", "can jump over"),
        ("chmod 600 /etc/gpulock/config.toml".into(), "warn  config", "Permission denied"),
        (
            "echo 'CUDA_VISIBLE_DEVICES=0' > /home/bob/.pam_environment".into(),
            "FAULT environment",
            ".pam_environment",
        ),
        (
            "echo 'gpu() { true; export CUDA_VISIBLE_DEVICES=$1; }' >> /home/bob/.bashrc".into(),
            "warn  environment",
            "if it runs",
        ),
        (line("s/optional/required/"), "FAULT pam", "it is 'required'"),
        (line("s/$/ timeout=5/"), "FAULT pam", "lacks a unit"),
        (line("s|$| socket=/tmp/s|"), "FAULT pam", "it asks /tmp/s"),
        (line("s/$/ services=login/"), "FAULT pam", "leaves out sshd"),
        (line("s/$/ services=sshd,login,runuser/"), "FAULT pam", "runuser does not run"),
        (
            "cp /etc/pam.d/{sshd,ssh-lab}; echo 'PAMServiceName ssh-lab' > /etc/ssh/sshd_config.d/a.conf".into(),
            "FAULT pam",
            "services= leaves out ssh-lab (PAMServiceName in /etc/ssh/sshd_config.d/a.conf:1)",
        ),
        (
            r"printf 'Match User bob\nPAMServiceName runuser\n' >> /etc/ssh/sshd_config".into(),
            "FAULT pam",
            "runuser (PAMServiceName in /etc/ssh/sshd_config:",
        ),
        ("echo KillUserProcesses=yes >> /etc/systemd/logind.conf".into(), "warn  logind", "ends nohup and tmux"),
        (
            // Tailscale needs its maker's servers, so this stands in for its command.
            r#"printf '#!/bin/sh\necho "{\\"RunSSH\\": true}"' > /usr/bin/tailscale; chmod 755 /usr/bin/tailscale"#.into(),
            "warn  tailscale",
            "Tailscale SSH is on",
        ),
        (line("p"), "warn  pam", "a second time"),
        (
            format!("echo 'session optional pam_systemd.so' >> {session}"),
            "FAULT pam",
            "before pam_systemd.so",
        ),
        (
            "echo 'session optional pam_loginuid.so' >> /etc/pam.d/sshd".into(),
            "FAULT pam",
            "before pam_loginuid.so",
        ),
        ("sed -i /pam_loginuid/d /etc/pam.d/sshd".into(), "warn  pam", "lacks pam_loginuid.so"),
        (first("sufficient pam_permit.so"), "FAULT pam", "sshd:1: this can end the stack"),
        (first("include nothing"), "FAULT pam", "cannot be read"),
        (
            "echo 'usepam=No' > /etc/ssh/sshd_config.d/a.conf".into(),
            "FAULT sshd",
            "a.conf:1: UsePAM is off",
        ),
        ("sed -i /^UsePAM/d /etc/ssh/sshd_config".into(), "FAULT sshd", "leaves UsePAM off"),
        ("chmod 600 /etc/ssh/sshd_config".into(), "warn  sshd", "cannot be read"),
        (
            "echo 'export CUDA_DEVICE_ORDER=FASTEST_FIRST' >> /etc/bash.bashrc".into(),
            "FAULT environment",
            "overrides CUDA_DEVICE_ORDER",
        ),
        (
            "echo 'unset CUDA_VISIBLE_DEVICES' >> /home/bob/.bashrc".into(),
            "FAULT environment",
            "/home/bob/.bashrc",
        ),
        (
            "echo 'boards.bogus = 1' > /etc/gpulock/config.toml".into(),
            "FAULT config",
            "boards.bogus: unknown field",
        ),
        ("sed -i /^gpuadmin/d /etc/group".into(), "FAULT config", "there is no group gpuadmin"),
        (
            "echo 'login.max_boards = 1' > /etc/gpulock/config.toml".into(),
            "warn  config",
            "has changed",
        ),
    ] {
        host.root(&harm);
        finds(&host, start, part);
        host.root(RESTORE);
    }
    is_content(&host);
}

#[test]
fn what_it_calls_an_override_does_override() {
    let host = Host::installed(1);
    host.root(SAVE);
    let exported = || {
        host.root(
            "systemctl restart ssh; ssh bob@gpuhost 'bash -lc \"printenv CUDA_VISIBLE_DEVICES\"'",
        )
    };
    for (line, file) in [
        ("CUDA_VISIBLE_DEVICES=7", "/etc/environment"),
        ("CUDA_VISIBLE_DEVICES DEFAULT=7", "/etc/security/pam_env.conf"),
        ("SetEnv A=1 CUDA_VISIBLE_DEVICES=7", "/etc/ssh/sshd_config.d/a.conf"),
        ("export CUDA_VISIBLE_DEVICES=7", "/etc/profile.d/cuda.sh"),
    ] {
        host.root(&format!("echo '{line}' >> {file}"));
        finds(&host, "FAULT environment", file);
        assert_eq!(exported(), "7");
        host.root(&format!("{RESTORE}; systemctl reset-failed"));
    }
    assert_eq!(exported(), "0");
}

#[test]
fn in_the_daemon_its_driver_and_its_mount() {
    let host = Host::installed(2);
    let with = |lines: &str| {
        host.write(
            "/etc/systemd/system/gpufs.service.d/fault.conf",
            &format!("[Service]\n{lines}\n"),
        );
        host.root("systemctl daemon-reload && systemctl restart gpufs");
    };
    host.write_scenario("", &["", "lost = true"]);
    finds(&host, "FAULT driver", "GPU 1 is lost");
    host.write_scenario("error = 18", &["", ""]);
    finds(&host, "FAULT driver", "NVML error 18");
    host.write_scenario("hang = true", &["", ""]);
    with("");
    finds(&host, "warn  driver", "starting");
    finds(&host, "FAULT driver", "has not answered");
    host.write_scenario("", &["", ""]);
    is_content(&host);

    host.root("gpulock pause");
    finds(&host, "FAULT driver", "paused");
    host.root(
        "gpulock resume; echo 'boards.exclude = [9]' > /etc/gpulock/config.toml; systemctl reload gpufs",
    );
    finds(&host, "FAULT daemon", "boards.exclude names 9");
    host.write("/etc/gpulock/config.toml", "");

    with("ExecStart=\nExecStart=/usr/bin/gpufs --simulate 2");
    finds(&host, "warn  driver", "simulated");
    with("PrivateTmp=yes");
    finds(&host, "FAULT mount", "cannot be seen from here");
    with("");
    is_content(&host);

    host.root("systemctl disable gpufs");
    finds(&host, "FAULT daemon", "is disabled");
    host.root("systemctl mask gpufs");
    finds(&host, "FAULT daemon", "is masked");
    host.root("systemctl unmask gpufs; systemctl enable gpufs; mount -t tmpfs -o mode=700 cover /run/gpus");
    finds(&host, "FAULT mount", "cannot be read");

    host.root("umount /run/gpus; systemctl stop gpufs");
    finds(&host, "FAULT daemon", "cannot be reached");
    host.write("/etc/gpulock/config.toml", "linger = 1");
    finds(&host, "FAULT config", "line 1: linger");
    assert_has(host.terminal("root").fails("gpulock doctor"), "Faults: 2.");
}
