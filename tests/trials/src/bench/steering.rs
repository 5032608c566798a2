//! What steering adds to a program's start, and to a session that takes no board.

use std::fs;
use std::io::{Read, pipe};
use std::process::Command;
use std::time::{Duration, Instant};

use super::timing::{ALICE, Target, as_user, compare, medians, run_time};
use super::{daemon, login_time};
use crate::cuda::LIBRARY;

/// This loads the library as CUDA does. With a second argument it says when it is ready and when it is
/// done, starts when its input ends, and stays.
const PROGRAM: &str = r#"
#include <dlfcn.h>
#include <unistd.h>
int InitializeInjection(void) { return 1; }
int main(int count, char **words) {
    char byte;
    if (count > 2 && (write(1, "r", 1) != 1 || read(0, &byte, 1))) return 1;
    int (*initialize)(void) = dlsym(dlopen(words[1], RTLD_NOW), "InitializeInjection");
    return !initialize() || (count > 2 && write(1, "d", 1) && pause());
}"#;
const RANKS: usize = 64;

pub fn cost() {
    let daemon = daemon("steering");
    fs::write("/tmp/start.c", PROGRAM).unwrap();
    let build = "cd /tmp; cc -O -o start start.c && cc -O -shared -fPIC -o empty.so start.c";
    run_time(Command::new("sh").args(["-c", build]));
    run_time(daemon.gpulock("lock --hog 0").current_dir("/"));
    as_user(ALICE, || run_time(&mut daemon.gpulock("lock --hog -n 4")));
    let start = |library: &str, devices: &str| {
        let mut command = Command::new("/tmp/start");
        command.arg(library).env("GPULOCK_SOCKET", daemon.socket()).env(common::DEVICES, devices);
        command
    };

    let time = |library| run_time(&mut start(library, "0"));
    let [ours, empty] =
        as_user(ALICE, || medians(500, [&mut || time(LIBRARY), &mut || time("/tmp/empty.so")]));
    let log = fs::read_to_string(daemon.dir.join("log")).unwrap();
    assert!(log.matches(r#""event":"steered""#).count() >= 500, "nothing was steered");
    compare("A process that is steered", ours, "with an empty library", empty, Target::AtMost(1.5));
    let (more, most) = (ours.saturating_sub(empty), Duration::from_millis(1));
    compare("What that adds", more, "the target", most, Target::AtMost(1.0));

    let mut ranks = || {
        let ((gate, open), (mut heard, say)) = (pipe().unwrap(), pipe().unwrap());
        let spawn = |rank: usize| {
            let mut command = start(LIBRARY, &(rank % 4).to_string());
            command.arg("wait").stdin(gate.try_clone().unwrap()).stdout(say.try_clone().unwrap());
            command.stderr(std::process::Stdio::null()).spawn().unwrap()
        };
        let children = Vec::from_iter((0..RANKS).map(spawn));
        heard.read_exact(&mut [0; RANKS]).unwrap();
        let begun = Instant::now();
        drop(open);
        heard.read_exact(&mut [0; RANKS]).unwrap();
        let time = begun.elapsed();
        children.into_iter().for_each(|mut it| _ = it.kill().and_then(|()| it.wait()));
        std::thread::sleep(Duration::from_millis(200));
        time
    };
    let [all] = as_user(ALICE, || medians(20, [&mut ranks]));
    let most = Duration::from_millis(50);
    compare(
        "64 ranks that start at once, until all are answered",
        all,
        "the target",
        most,
        Target::AtMost(1.0),
    );

    let stack = "session required pam_unix.so\nsession required pam_limits.so\n";
    let module = format!(
        "session optional /usr/lib/gpulock/pam_gpulock.so socket={}\n",
        daemon.socket().display()
    );
    let sudo = |module: &str| {
        let checks = "auth sufficient pam_rootok.so\naccount required pam_unix.so\n";
        fs::write("/etc/pam.d/sudo", [checks, stack, module].concat()).unwrap();
        let check = format!(
            "[ {} \"$CUDA_INJECTION64_PATH\" ]",
            if module.is_empty() { "-z" } else { "-n" }
        );
        run_time(Command::new("sudo").args(["-u", "bob", "sh", "-c", &check]))
    };
    let [with, without] = medians(300, [&mut || sudo(&module), &mut || sudo("")]);
    compare("`sudo -u bob`", with, "without the module", without, Target::AtMost(1.1));
    fs::write("/etc/pam.d/cron", [stack, &module].concat()).unwrap();
    fs::write("/etc/pam.d/bare-cron", stack).unwrap();
    let [with, without] =
        medians(500, [&mut || login_time("cron"), &mut || login_time("bare-cron")]);
    compare("cron's PAM session alone", with, "without the module", without, Target::AtMost(1.1));
}
