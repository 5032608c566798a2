//! The recipes of the user's guide, run as they stand there.

use crate::harness::{Host, recipe, until};

/// alice's `train.py` says which boards it has, and works for as long as `~/hold` exists.
fn lab(boards: usize) -> Host {
    let host = Host::with_boards(boards);
    let train = "import os, time\nprint('on', os.environ['CUDA_VISIBLE_DEVICES'], flush=True)\n\
                 while os.path.exists('hold'):\n    time.sleep(0.05)";
    host.write("/home/alice/train.py", train);
    host
}

#[test]
fn sweeps() {
    let host = lab(4);
    let mut alice = host.login("alice");
    alice.ok(recipe("guide", "Sweeps")[0]);
    assert_eq!(alice.ok("cat log.* | grep -c '^on [0-3]$'"), "200");
    host.until("free", "1,2,3");
}

#[test]
fn overnight_jobs() {
    let host = lab(1);
    host.write("/home/alice/evaluate.py", "print('evaluated')");
    let mut alice = host.login("alice");
    alice.ok(&format!("touch hold; {}", recipe("guide", "Overnight jobs")[0]));
    alice.exit();
    assert_eq!(host.await_lines("/home/alice/gpulock-1.out"), "on 0");
    host.root("rm /home/alice/hold");
    assert_eq!(host.await_lines("/home/alice/gpulock-2.out"), "evaluated");
}

#[test]
fn tmux() {
    let host = lab(2);
    host.reconfigure("login.linger = '0'");
    let mut alice = host.login("alice");
    alice.ok(&format!("touch hold; {}", recipe("guide", "tmux")[0]));
    until(|| host.holds(0), |holds| *holds == ["login", "process"]);
    alice.exit();
    until(|| host.holds(0), |holds| *holds == ["process"]);
    host.root("rm /home/alice/hold");
    host.until("free", "0,1");
}

#[test]
fn cron() {
    let host = lab(2);
    let _bob = host.login("bob");
    // The job is as in the guide; only its time is another.
    let job = recipe("guide", "cron")[0].splitn(6, ' ').nth(5).unwrap();
    host.write("/etc/crontab", &format!("@reboot alice {job}"));
    host.root("cp /etc/pam.d/sshd /etc/pam.d/cron; rm -rf /etc/cron.d; mkdir -p /var/spool/cron/crontabs; cron");
    assert_eq!(host.await_lines("/home/alice/train.log"), "on 1");
    host.until("free", "1");
}

#[test]
fn jupyter() {
    let host = lab(3);
    host.install_modules();
    host.install_tree("python/kernel", "/tmp/kernel");
    let [cell, spec] = recipe("guide", "Jupyter")[..] else { panic!("two recipes were expected") };
    let mut alice = host.login("alice");
    alice.ok("export PYTHONPATH=/tmp/kernel; mkdir -p .local/share/jupyter/kernels/gpu");
    host.write("/home/alice/.local/share/jupyter/kernels/gpu/kernel.json", spec);
    host.write("/tmp/cell.py", cell);
    let output = alice.python(
        r#"
from jupyter_client.manager import run_kernel
show = "import os; train = lambda: print('on', os.environ['CUDA_VISIBLE_DEVICES'], open('/run/gpus/free').read().strip())\n"
with run_kernel(kernel_name="python3") as plain:
    assert plain.execute_interactive(show + open("/tmp/cell.py").read() + "train()")["content"]["status"] == "ok"
with run_kernel(kernel_name="gpu") as first, run_kernel(kernel_name="gpu") as second:
    for kernel in first, second:
        kernel.execute_interactive(show + "train()")
"#,
    );
    let seen: Vec<&str> = output.lines().filter(|line| line.starts_with("on ")).collect();
    assert_eq!(seen, ["on 0,1 2", "on 0 1,2", "on 0 2", "on 1 2"], "{output}");
    host.until("free", "1,2");
}
