//! A private world with a daemon in it.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;
use std::{env, fs, thread};

use serde_json::Value;

use super::cgroup::Cgroup;
use super::{Shell, until};

/// The environment in which a program finds the stand-in library as the driver.
pub const STAND_IN: &str = "LD_LIBRARY_PATH=/usr/lib/gpulock/stand-in \
    GPUSIM_SCENARIO=/run/sim/boards.toml GPUSIM_STATE=/run/sim";

pub struct Host {
    /// Root's shell. A world that is not booted lasts as long as this shell.
    pub(super) console: Mutex<Shell>,
    /// The world's pid 1, as we number it.
    pub(super) init: String,
    /// The script that keeps a booted system up.
    pub(super) booted: Option<Child>,
    pub(super) _cgroup: Option<Cgroup>,
}

/// Returns the full form of a path that is relative to the `tests` folder.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Returns a command that runs its arguments in the world, and in a cgroup there that is no login's.
pub(super) fn enter(init: &str) -> Command {
    let join = r#"cd /sys/fs/cgroup && mkdir -p terminals && echo $$ >terminals/cgroup.procs && cd / && exec "$@""#;
    let mut command = Command::new("nsenter");
    command.args(["--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--target", init]);
    command.args(["sh", "-c", join, "sh"]);
    // Only ssh's and bash's farewells would go to standard error.
    command.stderr(Stdio::null());
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("LANG", "C.UTF-8");
    command
}

impl Host {
    pub fn with_boards(count: usize) -> Host {
        Host::start(&vec![""; count], "")
    }

    /// Makes a world and starts its daemon. Each board is given as its part of a scenario.
    pub fn start(boards: &[&str], config: &str) -> Host {
        let host = Host::without_daemon(boards, config);
        host.start_daemon();
        host
    }

    pub fn without_daemon(boards: &[&str], config: &str) -> Host {
        Host::make(boards, config, false)
    }

    /// Makes a world with Prometheus, Chromium and curl, and no daemon yet.
    pub fn in_lab(boards: &[&str], config: &str) -> Host {
        Host::make(boards, config, true)
    }

    /// Makes a world with device nodes, and no daemon yet.
    pub fn with_nodes(boards: &[&str], config: &str) -> Host {
        let host = Host::without_daemon(boards, config);
        host.make_nodes();
        host
    }

    fn make(boards: &[&str], config: &str, lab: bool) -> Host {
        let cgroup = Cgroup::new();
        let test = env::current_exe().unwrap();
        let build = test.ancestors().nth(2).unwrap();
        let mut script = Command::new(source("world/enter.sh"));
        script.env("WORLD_CGROUP", &cgroup.0);
        script.env("WORLD_LAB", if lab { "yes" } else { "" });
        let mut console = Shell::spawn(script.arg(build).arg("bash"));
        // If the world cannot be made, its script has said why on standard error, and this fails.
        console.ok("mkdir /run/sim");
        let outer = console.id();
        let init = fs::read_to_string(format!("/proc/{outer}/task/{outer}/children")).unwrap();
        let host = Host {
            console: Mutex::new(console),
            init: init.trim().into(),
            booted: None,
            _cgroup: Some(cgroup),
        };
        host.install("fixtures/put.py", "/usr/bin/put");
        host.write_scenario("", boards);
        host.write("/etc/gpulock/config.toml", config);
        // A busy test machine is not the stopped daemon that the default timeout is for.
        host.module_options("timeout=20s");
        host
    }

    /// Returns the path by which a file in the world is seen from outside it.
    pub fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/{}/root{inside}", self.init).into()
    }

    pub fn write(&self, file: &str, text: &str) {
        let new = self.path(&format!("{file}.new"));
        fs::write(&new, text).unwrap();
        self.root(&format!("chmod 644 {file}.new && mv {file}.new {file}"));
    }

    /// Fills the small file system at `dir` with a file named `filler`.
    pub fn fill(&self, dir: &str) {
        self.root(&format!("cat /dev/zero >> {dir}/filler 2>&-; true"));
    }

    /// Copies in a file of the `tests` folder.
    pub fn install(&self, from: &str, to: &str) {
        let copied = fs::copy(source(from), self.path(to));
        copied.unwrap_or_else(|error| panic!("{from}: {error}; run the tests with `make test`"));
        self.root(&format!("chmod 755 {to}"));
    }

    /// Lays out a Debian package's files under `dir`, without running its scripts.
    pub fn unpack(&self, package: &Path, dir: &str) {
        self.install(package.to_str().unwrap(), "/tmp/unpacked.deb");
        self.root(&format!("dpkg-deb -x /tmp/unpacked.deb {dir} && rm /tmp/unpacked.deb"));
    }

    /// Lets the world's Python import `nvidia-ml-py`.
    pub fn install_pynvml(&self) {
        let mut pythons = fs::read_dir(source("../target/python/lib")).expect("run `make test`");
        let module = pythons.next().unwrap().unwrap().path().join("site-packages/pynvml.py");
        self.root("mkdir -p /usr/lib/python3/dist-packages");
        self.install(module.to_str().unwrap(), "/usr/lib/python3/dist-packages/pynvml.py");
    }

    pub fn module_options(&self, options: &str) {
        self.root(&format!(
            "sed -i 's|pam_gpulock.so.*|pam_gpulock.so {options}|' /etc/pam.d/common-session"
        ));
    }

    #[track_caller]
    pub fn root(&self, command: &str) -> String {
        self.console.lock().unwrap().ok(command)
    }

    /// Logs in through SSH, and waits until the login has been let in.
    pub fn login(&self, user: &str) -> Shell {
        let mut shell = self.begin_login(user);
        shell.ok("true");
        shell
    }

    pub fn begin_login(&self, user: &str) -> Shell {
        Shell::spawn(enter(&self.init).args(["ssh", &format!("{user}@gpuhost"), "bash"]))
    }

    /// Starts a user's shell that leads its own session and has not been through PAM.
    pub fn terminal(&self, user: &str) -> Shell {
        let id = self.root(&format!("id -u {user} 2>/dev/null || echo {user}"));
        let become_user = ["setpriv", "--reuid", &id, "--regid", &id, "--clear-groups"];
        let mut command = enter(&self.init);
        command.env("HOME", format!("/home/{user}")).args(["setsid", "--wait"]);
        Shell::spawn(command.args(become_user).arg("bash"))
    }

    pub fn start_daemon(&self) {
        self.start_daemon_with("");
    }

    pub fn start_daemon_with(&self, options: &str) {
        self.root(&format!(
            "{STAND_IN} setsid -f sh -c 'echo $$ >/run/gpufs.pid; exec gpufs {options}' >>/var/log/gpufs.log 2>&1"
        ));
        until(|| fs::read(self.path("/run/gpus/status")).is_ok(), |mounted| *mounted);
    }

    /// Starts a daemon that is open to the faults of `fixtures/faults.c`.
    pub fn start_daemon_with_faults(&self) {
        self.install("fixtures/faults.c", "/tmp/stall.c");
        self.root("cc -Wall -Werror -shared -fPIC -o /usr/lib/stall.so /tmp/stall.c && export LD_PRELOAD=/usr/lib/stall.so");
        self.start_daemon();
        self.root("unset LD_PRELOAD");
    }

    pub fn daemon_pid(&self) -> String {
        self.root(match self.booted {
            Some(_) => "systemctl show -P MainPID gpufs",
            None => "cat /run/gpufs.pid",
        })
    }

    pub fn signal_daemon(&self, signal: &str) {
        let pid = self.daemon_pid();
        self.root(&format!("kill -{signal} {pid}"));
        if matches!(signal, "KILL" | "TERM") {
            self.await_exit(&pid);
        }
    }

    /// Does to the daemon what a reboot does: the next one has only the data directory.
    pub fn reboot_daemon(&self) {
        self.signal_daemon("TERM");
        self.root("rm /run/gpulock/{state,spare}.json");
        self.start_daemon();
    }

    /// Returns the pids of the daemon's children.
    pub fn driver_processes(&self) -> String {
        self.root(&format!("pgrep -P {} -r R,S,D,T || true", self.daemon_pid()))
    }

    pub fn kill(&self, pid: &str) {
        self.root(&format!("kill -KILL {pid}"));
        self.await_exit(pid);
    }

    pub fn await_exit(&self, pid: &str) {
        until(|| self.path(&format!("/proc/{pid}/exe")).read_link().ok(), Option::is_none);
    }

    /// Returns the arguments of the living `sleep 7NN` and `sleep 8NN`, in order.
    pub fn sleepers(&self) -> String {
        self.root("echo $(pgrep -a -x -r R,S,D,T sleep | cut -d' ' -f3 | grep '^[78]..$' | sort)")
    }

    pub fn reconfigure(&self, config: &str) {
        let reloads = || self.events("reloaded").len();
        let before = reloads();
        self.write("/etc/gpulock/config.toml", config);
        self.signal_daemon("HUP");
        until(reloads, |count| *count > before);
    }

    pub fn write_scenario(&self, driver: &str, boards: &[&str]) {
        let boards: String = boards.iter().map(|board| format!("[[board]]\n{board}\n")).collect();
        self.write("/run/sim/boards.toml", &format!("[driver]\n{driver}\n{boards}"));
    }

    /// Changes the boards, and waits until the daemon has seen the change.
    pub fn set_boards(&self, boards: &[&str]) {
        self.write_scenario("", boards);
        self.await_samples();
    }

    /// Waits until each board that answers has been sampled since this call.
    pub fn await_samples(&self) {
        let called = Instant::now();
        let look =
            || (called.elapsed().as_secs_f64(), self.json("status.json")["sample_age"].as_f64());
        until(look, |(waited, age)| age.is_some_and(|age| age + 0.001 < *waited));
    }

    /// Reads a file under `/run/gpus`, less its last newline.
    #[track_caller]
    pub fn read(&self, file: &str) -> String {
        let text = fs::read_to_string(self.path(&format!("/run/gpus/{file}"))).expect(file);
        text.strip_suffix('\n').unwrap_or(&text).into()
    }

    pub fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.read(file)).unwrap()
    }

    /// Reads the file of this name for every board.
    pub fn each(&self, file: &str) -> Vec<String> {
        let count = self.json("status.json")["boards"].as_array().unwrap().len();
        (0..count).map(|index| self.read(&format!("{index}/{file}"))).collect()
    }

    /// Returns the kinds of a board's holds.
    pub fn holds(&self, board: u32) -> Vec<String> {
        let holds = self.read(&format!("{board}/holds"));
        holds.lines().map(|line| line.split(' ').next().unwrap().into()).collect()
    }

    pub fn events(&self, name: &str) -> Vec<Value> {
        let all = self.read("events");
        let events = all.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["event"] == name).collect()
    }

    #[track_caller]
    pub fn until(&self, file: &str, expected: &str) {
        until(|| self.read(file), |text| text == expected);
    }

    /// Returns the pids in the queue, in order.
    pub fn queue(&self) -> Vec<String> {
        let waiters = self.json("status.json")["queue"].take();
        waiters.as_array().unwrap().iter().map(|waiter| waiter["pid"].to_string()).collect()
    }

    /// Starts a command that will wait, and returns its pid once it does.
    pub fn enqueue(&self, shell: &mut Shell, command: &str) -> String {
        let pid = shell.nohup(command);
        until(|| self.queue(), |queue| queue.contains(&pid));
        pid
    }

    /// Lets the world's Python and Lua find our modules.
    pub fn install_modules(&self) {
        self.root("mkdir -p /usr/lib/python3/dist-packages /usr/share/lua/5.{1..4}");
        self.install("../etc/python/gpu_lock.py", "/usr/lib/python3/dist-packages/gpu_lock.py");
        for version in 1..=4 {
            let module = "obtain_gpu_lock_id.lua";
            self.install(
                &format!("../etc/lua/{module}"),
                &format!("/usr/share/lua/5.{version}/{module}"),
            );
        }
    }

    /// Copies in a directory of `target`.
    pub fn install_tree(&self, from: &str, to: &str) {
        let mut copy = Command::new("cp");
        copy.args(["-r", "--no-preserve=ownership"])
            .arg(source("../target").join(from))
            .arg(self.path(to));
        assert!(copy.status().unwrap().success(), "run the tests through make");
    }

    /// Returns the settings that have reached the driver since the last call.
    pub fn take_calls(&self) -> Vec<String> {
        self.root("touch /run/sim/calls; cat /run/sim/calls; rm /run/sim/calls")
            .lines()
            .map(String::from)
            .collect()
    }

    pub fn log(&self, name: &str) -> String {
        self.lines_so_far(&format!("/var/log/{name}"))
    }

    /// Returns the whole lines of a file that something in the background writes, and so may not
    /// exist yet, or end in mid-line.
    pub fn lines_so_far(&self, file: &str) -> String {
        let bytes = fs::read(self.path(file)).unwrap_or_default();
        let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        String::from_utf8_lossy(&bytes[..whole]).into()
    }

    /// Waits until a file that is written in the background has a line, and returns its text, trimmed.
    #[track_caller]
    pub fn await_lines(&self, file: &str) -> String {
        until(|| self.lines_so_far(file), |text| !text.is_empty()).trim().into()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- gpufs.log\n{}--- syslog\n{}", self.log("gpufs.log"), self.log("syslog"));
            if self.booted.is_some() {
                let journal = enter(&self.init).args(["journalctl", "-n", "60"]).output();
                eprintln!(
                    "{}",
                    String::from_utf8_lossy(&journal.map(|j| j.stdout).unwrap_or_default())
                );
            }
        }
        // The end of the script or of the console takes the world's pid 1 with it, and so every
        // process there, stopped or stuck. Waiting for the script closes its standard input first.
        let _ = self.booted.as_mut().map(Child::wait);
        self.console.get_mut().unwrap_or_else(PoisonError::into_inner).kill();
    }
}
