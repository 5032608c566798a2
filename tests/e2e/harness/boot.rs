//! A booted system, with systemd, logind and the distribution's own sshd and PAM files.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs};

use super::Shell;
use super::host::{Host, enter, source};

/// The command with which `make install` installs, less the package's name.
pub const INSTALL: &str = "DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -q -y install \
    --reinstall --no-install-recommends -o Dpkg::Options::=--force-confold";

/// A job that lasts this many seconds outlives the [shortened](Host::shorten_timeouts) timeouts.
pub const PAST_TIMEOUTS: u32 = 8;

const SET_UP: &str = r#"
for user in alice bob carol ada; do useradd -m -s /bin/bash $user || exit; done
echo 'alice ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/alice
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/user_key
echo 'AuthorizedKeysFile /etc/ssh/user_key.pub' > /etc/ssh/sshd_config.d/test.conf
printf '%s\n' 'IdentityFile /etc/ssh/user_key' 'StrictHostKeyChecking no' 'BatchMode yes' \
    'KexAlgorithms curve25519-sha256' 'LogLevel ERROR' > /etc/ssh/ssh_config.d/test.conf
mkdir /run/sim /etc/systemd/system/gpufs.service.d
printf '%s\n' '[Service]' 'Environment=GPUSIM_SCENARIO=/run/sim/boards.toml GPUSIM_STATE=/run/sim' \
    > /etc/systemd/system/gpufs.service.d/stand-in.conf
systemctl restart ssh"#;

/// Returns the built package with this extension.
pub fn package(extension: &str) -> PathBuf {
    let all = fs::read_dir(source("../target/packages")).expect("run `make test-system`");
    let mut paths = all.map(|entry| entry.unwrap().path());
    paths.find(|path| path.extension().is_some_and(|e| e == extension)).expect(extension)
}

/// Returns the Debian package of the commit that `tests/released-commit` names.
pub fn released_package() -> PathBuf {
    let commit = include_str!("../../released-commit").trim();
    let package = source(&format!("../target/released/{commit}.deb"));
    assert!(package.exists(), "the released commit is not built: run `make test-released`");
    package
}

/// Returns the directory of the release build.
pub fn release() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(3).unwrap().join("release")
}

impl Host {
    /// Boots a server with neither a driver nor gpulock. The package lies at `/tmp/gpulock.deb`.
    pub fn boot(boards: usize) -> Host {
        Host::boot_variant(boards, "")
    }

    pub fn boot_variant(boards: usize, variant: &str) -> Host {
        let mut script = Command::new(source("system/boot.sh"));
        let suite = env::var("SUITE").ok().filter(|suite| !suite.is_empty());
        let suite = suite.map(|suite| format!("-{suite}")).unwrap_or_default();
        script
            .arg(source(&format!("../target/system/root{suite}{variant}.tar")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut booted = script.spawn().unwrap();
        let init = BufReader::new(booted.stdout.take().unwrap()).lines().next();
        let init = init.expect("the system did not boot: see the error above").unwrap();
        let console = Mutex::new(Shell::spawn(enter(&init).arg("bash")));
        let host = Host { console, init, booted: Some(booted), _cgroup: None };
        host.root("systemctl is-system-running --wait; systemctl is-active ssh systemd-logind");
        host.root(SET_UP);
        host.install("fixtures/put.py", "/usr/bin/put");
        host.install(package("deb").to_str().unwrap(), "/tmp/gpulock.deb");
        host.write_scenario("", &vec![""; boards]);
        host
    }

    /// Boots a server with the stand-in library as its driver, and the package installed.
    pub fn installed(boards: usize) -> Host {
        let host = Host::boot(boards);
        host.install_driver();
        host.install_package();
        host
    }

    /// Makes each of systemd's and logind's timeouts shorter than [`PAST_TIMEOUTS`], and has logind end all
    /// that it can at a logout.
    pub fn shorten_timeouts(&self) {
        self.root(
            "printf '%s\\n' DefaultTimeout{Start,Stop,Abort}Sec=5s >> /etc/systemd/system.conf &&
             printf '%s\\n' UserStopDelaySec=1s KillUserProcesses=yes >> /etc/systemd/logind.conf &&
             systemctl daemon-reexec && systemctl restart systemd-logind",
        );
        assert_eq!(self.root("systemctl show -P DefaultTimeoutStartUSec"), "5s");
    }

    pub fn install_driver(&self) {
        self.install(release().join("libgpusim_nvml.so").to_str().unwrap(), "/tmp/driver");
        self.root("mv /tmp/driver /usr/lib/libnvidia-ml.so.1");
        self.install(
            release().join("libgpusim_cuda.so").to_str().unwrap(),
            "/usr/lib/libcuda.so.1",
        );
    }

    pub fn install_package(&self) {
        self.install_deb("/tmp/gpulock.deb");
    }

    pub fn install_released_package(&self) {
        self.install(released_package().to_str().unwrap(), "/tmp/released.deb");
        self.install_deb("/tmp/released.deb");
    }

    fn install_deb(&self, file: &str) {
        self.root(&format!("{INSTALL} {file} && adduser -q ada gpuadmin"));
        self.module_options("timeout=20s");
    }
}
