//! The packages' contents, and their removal.

use std::process::Command;

use crate::harness::{Host, INSTALL, assert_has, package, release, source};

const PAM_FILES: &str = "md5sum /etc/pam.d/* /var/lib/pam/*";

/// Runs a command on this machine, from the checkout. None of those below installs anything.
#[track_caller]
fn here(command: &str) -> String {
    let mut shell = Command::new("bash");
    shell
        .args(["-ec", &format!("exec 2>&1; {command}")])
        .current_dir(source(".."))
        .env("BUILD", release());
    let output = shell.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    assert!(output.status.success(), "{command} failed:\n{text}");
    text
}

#[test]
fn lintian_finds_no_error_and_no_warning() {
    let report = here(&format!(
        "lintian --allow-root --fail-on error,warning '{}'",
        package("deb").display()
    ));
    assert_eq!(report, "");
}

#[test]
fn the_rpm_lists_the_programs_and_marks_its_configuration_to_be_kept() {
    let query = |options: &str| {
        here(&format!(
            "db=$(mktemp -d); rpm --dbpath $db -qp {options} '{}'; rm -r $db",
            package("rpm").display()
        ))
    };
    let files = query("--list");
    for file in [
        "/usr/bin/gpufs",
        "/usr/bin/gpulock",
        "/usr/lib64/security/pam_gpulock.so",
        "/gpufs.service",
        "/pam_gpulock.8.gz",
    ] {
        assert_has(&files, file);
    }
    assert_has(
        query("--qf '[%{FILEFLAGS:fflags} %{FILENAMES}\\n]'"),
        "cn /etc/gpulock/config.toml",
    );
}

#[test]
fn files_can_be_laid_out_under_another_prefix() {
    let output = here(
        "tree=$(mktemp -d); trap 'rm -r $tree' EXIT
         mkdir -p $tree/etc/gpulock; echo '# ours' > $tree/etc/gpulock/config.toml
         PATH=/usr/bin:/bin make -s install DESTDIR=$tree PREFIX=/opt/lab BUILD=$BUILD >/dev/null
         cd $tree; find . -type f ! -path './opt/lab/*' | sort; cat etc/gpulock/config.toml; cd opt/lab
         grep -h -e ExecStart= -e optional lib/systemd/system/gpufs.service share/pam-configs/gpulock
         ls lib/security
         for page in $(grep -L '^.so' share/man/*/* | LC_ALL=C sort); do
             MANWIDTH=80 man --warnings -l $page | sed -n '/^NAME/{n;p}'
         done
         . share/bash-completion/completions/gpulock
         COMP_WORDS=(gpulock doc) COMP_CWORD=1; _gpulock gpulock doc gpulock; echo ${COMPREPLY[*]}",
    );
    let lines: Vec<&str> =
        output.lines().map(|line| line.split(" - ").next().unwrap().trim()).collect();
    let expected = [
        "./etc/gpulock/config.toml",
        "./etc/needrestart/conf.d/gpulock.conf",
        "./etc/profile.d/gpulock.sh",
        "# ours",
        "ExecStart=/opt/lab/bin/gpufs",
        "optional\t/opt/lab/lib/security/pam_gpulock.so",
        "pam_gpulock.so",
        "gpu_lock",
        "gpulock-fleet",
        "gpulock-report",
        "gpulock",
        "gpulock-config",
        "gpulock-files",
        "gpulock-administration",
        "gpulock-bookings",
        "gpulock-containers",
        "gpulock-guide",
        "gpulock-holds",
        "gpulock-jobs",
        "gpulock-monitoring",
        "gpulock-scheduling",
        "gpulock-security",
        "gpulock-shares",
        "gpulock-sharing",
        "gpulock-slurm",
        "gpulock-steering",
        "gpufs",
        "pam_gpulock",
        "doctor",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn after_a_purge_the_pam_files_are_as_before_and_logins_work() {
    let host = Host::boot(2);
    let before = host.root(PAM_FILES);
    host.install_driver();
    host.install_package();
    let session = host.root("grep -o 'pam_systemd\\|pam_gpulock' /etc/pam.d/common-session*");
    assert_eq!(
        session,
        "/etc/pam.d/common-session:pam_systemd\n/etc/pam.d/common-session:pam_gpulock\n\
         /etc/pam.d/common-session-noninteractive:pam_gpulock"
    );
    let mut alice = host.login("alice");
    alice.ok("cd /run/gpus/0; exec 3< owner");
    host.root("python3 -c 'import gpu_lock'");
    host.root("echo 1 > /run/gpus/1/blocked; rm -r /etc/systemd/system/gpufs.service.d");

    host.root("apt-get -q -y purge gpulock");
    assert_eq!(host.root(PAM_FILES), before);
    assert_eq!(host.root("grep gpufs /proc/1/mounts; pgrep gpufs; true"), "");
    let traces = "find /etc /run /usr /var/lib -name '*gpulock*' -o -name '*gpufs*' -o -name '*gpu_lock*' -o -name gpus";
    assert_eq!(host.root(traces), "/run/gpulock", "only the record of alice's hold");
    assert_eq!(host.login("bob").devices(), "unset");

    // She still uses board 0, and a new installation knows it.
    host.install_package();
    assert_eq!(alice.ok("cat /run/gpus/0/owner"), "alice");
    alice.exit();
    host.root("echo 0 > /run/gpus/0/lock; apt-get -q -y purge gpulock");
    assert_eq!((host.root(traces), host.root(PAM_FILES)), (String::new(), before));
}

#[test]
fn removal_disarms_a_line_added_by_hand_and_a_new_installation_has_the_holds() {
    let host = Host::installed(2);
    let mut alice = host.login("alice");
    host.root(r"printf '%s\n' 'session required pam_gpulock.so quiet' 'session optional pam_gpulock.so \' \
        'on_error=hide' 'session required \' '  pam_gpulock.so' >> /etc/pam.d/sshd");
    assert_has(host.root("apt-get -q -y remove gpulock"), "left the module in /etc/pam.d/sshd");
    assert_eq!(host.root("grep -r 'pam_gpulock\\|on_error' /etc/pam.d; true"), "");
    assert_eq!(host.root("tail -3 /etc/pam.d/sshd | grep -c '^session .* pam_permit.so #'"), "3");
    assert_eq!(host.login("bob").devices(), "unset");

    host.root(&format!("{INSTALL} /tmp/gpulock.deb"));
    host.module_options("timeout=20s");
    assert_eq!(alice.ok("cat /run/gpus/0/owner"), "alice");
    assert_eq!(host.login("bob").devices(), "1");
}

#[test]
fn the_manuals_recovery_lets_people_in_again_and_can_be_undone() {
    let host = Host::installed(1);
    host.root("sed -i '/pam_gpulock/s/optional/required/' /etc/pam.d/common-session");
    host.root("module=$(echo /usr/lib/*/security/pam_gpulock.so); mv $module /tmp/module");
    host.terminal("root").fails("ssh alice@gpuhost true");
    // As when an apt that is stuck has debconf locked.
    host.root("flock /var/cache/debconf/config.dat /usr/share/gpulock/remove-from-pam");
    assert_eq!(host.login("alice").devices(), "unset");

    host.root("mv /tmp/module $module; DEBIAN_FRONTEND=noninteractive pam-auth-update --force --enable gpulock");
    host.module_options("timeout=20s");
    assert_eq!(host.login("alice").devices(), "0");
}

#[test]
fn a_module_that_was_taken_out_stays_out_through_upgrades_of_other_packages() {
    let host = Host::installed(1);
    host.root("/usr/share/gpulock/remove-from-pam; DEBIAN_FRONTEND=noninteractive dpkg-reconfigure libpam-systemd");
    assert_eq!(host.login("alice").devices(), "unset");
}

#[test]
fn removal_is_refused_while_a_line_that_it_cannot_disarm_names_the_module() {
    let host = Host::installed(1);
    host.root("echo 'account required pam_gpulock.so' >> /etc/pam.d/sshd");
    assert_has(
        host.terminal("root").fails("apt-get -q -y remove gpulock"),
        "take the lines above out",
    );
    assert_eq!(host.login("alice").ok("echo in"), "in");
}

#[test]
fn an_upgrade_over_a_bad_configuration_leaves_the_daemon_running() {
    let host = Host::installed(1);
    let pid = host.daemon_pid();
    host.write("/etc/gpulock/config.toml", "bogus = 1");
    assert_has(host.root(&format!("{INSTALL} /tmp/gpulock.deb")), "line 1: bogus");
    assert_eq!((host.daemon_pid(), host.login("alice").devices()), (pid, "0".into()));
}

#[test]
fn the_module_is_out_of_the_stack_before_the_daemon_stops() {
    let host = Host::installed(1);
    let hook = "[Service]\nExecStop=/bin/sh -c 'grep -c pam_gpulock /etc/pam.d/common-session > /tmp/at-stop; true'\n";
    host.write("/etc/systemd/system/gpufs.service.d/hook.conf", hook);
    host.root("systemctl daemon-reload && apt-get -q -y remove gpulock");
    assert_eq!(host.root("cat /tmp/at-stop"), "0");
}
