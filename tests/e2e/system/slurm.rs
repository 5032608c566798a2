//! Debian's Slurm beside gpulock, set up as the manual says.

use crate::harness::{Host, assert_has, recipe, until, uuid};

/// Slurm has boards 2 and 3 of four.
fn host(config: &str) -> Host {
    let (host, blocks) = (Host::installed(4), recipe("slurm", "Move a board"));
    host.install_gate();
    host.reconfigure(&format!("{config}\n{}", blocks[0]));
    host.root(&format!("mkdir /etc/slurm; {}", blocks[2]));
    host.install_slurm("2-3", blocks[3]);
    host.write("/etc/slurm/gres.conf", blocks[1]);
    host
}

fn sbatch(host: &Host, user: &str, job: &str) -> String {
    host.terminal(user).ok(&format!("cd; sbatch --parsable -o log --open-mode=append {job}"))
}

fn await_no_jobs(host: &Host) {
    until(|| host.root("squeue -h"), String::is_empty);
}

#[test]
fn slurms_jobs_own_its_boards_logins_keep_the_others_and_preemptible_jobs_fill_the_gaps() {
    let host = host("enforce.mode = 'deny'");
    assert_eq!(host.read("free"), "0,1");
    let [mut alice, mut carol, mut ada] = ["alice", "carol", "ada"].map(|user| host.login(user));
    assert_eq!(
        [alice.devices(), carol.devices(), ada.devices()],
        [uuid(0), uuid(1), String::new()]
    );
    assert_has(ada.fails("gpulock lock 2"), "Only Slurm gives out GPU 2");
    ada.submit("--preemptible -n 2 -- gate");
    host.await_gate("1");

    let show = "echo $CUDA_VISIBLE_DEVICES $(opens /dev/nvidia[0-3])";
    sbatch(&host, "bob", &format!("--gpus 1 --wrap '{show}; gate'"));
    assert_eq!(host.await_lines("/home/bob/log").lines().next().unwrap(), format!("{} 2", uuid(2)));
    assert_eq!((host.read("2/owner").as_str(), host.holds(2)), ("bob", vec!["slurm".into()]));
    assert_eq!(host.await_job("1", "waiting")["preemptions"], 1);
    assert_has(host.terminal("bob").fails("gpulock unlock 2"), "Only Slurm");
    assert_eq!(alice.ok(&format!("srun -Q --gpus 1 sh -c '{show}'")), format!("{} 0,3", uuid(3)));
    assert_eq!(alice.ok("srun -Q echo no board"), "no board");

    host.root("systemctl restart gpufs");
    assert_eq!(host.read("2/owner"), "bob");
    host.root("touch /tmp/go");
    host.await_job("1", "done");
    until(|| host.each("state"), |states| states[2..] == ["free", "free"]);
    assert_has(alice.ok("gpulock report --json"), "\"bob\"");

    let doctor = || host.root("gpulock doctor | grep -A1 ' slurm: '");
    assert_has(doctor(), "ok    slurm: /etc/slurm/gres.conf and boards.slurm both have GPU 2,3");
    host.reconfigure("boards.slurm = [3]");
    assert_has(
        doctor(),
        "FAULT slurm: /etc/slurm/gres.conf gives Slurm GPU 2,3, and boards.slurm has 3",
    );
}

#[test]
fn no_fault_of_ours_drains_the_node_and_the_daemon_misses_no_job() {
    let host = host("");
    let runs = |fault: &str| {
        assert_eq!(host.terminal("bob").ok("cd; srun -Q --gpus 1 echo ran"), "ran", "{fault}");
        await_no_jobs(&host);
        assert_eq!(host.slurm_node(), "idle", "{fault}");
    };
    host.root("systemctl stop gpufs");
    runs("no daemon");
    sbatch(&host, "bob", "--gpus 2 --wrap gate");
    host.await_lines("/home/bob/log");
    host.root("systemctl start gpufs");
    host.until("3/owner", "bob");
    host.root("systemctl stop gpufs; touch /tmp/go");
    await_no_jobs(&host);
    host.root("systemctl start gpufs");
    until(|| host.each("state"), |states| *states == ["free"; 4]);

    host.signal_daemon("STOP");
    runs("a daemon that hangs");
    host.signal_daemon("CONT");
    host.root("rmdir /run/gpulock/slurm; touch /run/gpulock/slurm");
    runs("no room for the record");
    assert_has(host.root("journalctl -t gpulock"), "prolog of Slurm's job");
    host.root("apt-get -q -y purge gpulock");
    runs("no package");
}
