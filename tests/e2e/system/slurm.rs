//! Debian's Slurm beside gpulock, set up as the manual says.

use crate::harness::{Host, assert_has, recipe, until, uuid};

/// Slurm has boards 2 and 3 of four.
fn host(config: &str) -> Host {
    let (host, blocks) = (Host::installed(4), recipe("tools", "Slurm"));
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

/// Each shows what a script can see, and is given to both `sbatch` and `gpulock submit`.
const SCRIPTS: [&str; 4] = [
    "#SBATCH --gres=gpu:2 --array=1-5:2   # a comment\n#SBATCH -J 'my name' -c 1 --mem 100 -t 5 -D sub\n\n #SBATCH -N 2",
    "#SBATCH -o o_%x_%j_%A_%a_%u_%N_%4j_%J_%n_%t_%s_%%_%q -e err#or\n#SBATCH\t--gpus-per-task=1 --ntasks-per-node 2 --job-na=abbr",
    "#SBATCH -a 7,9%1 -o %x_%3a -G1 -n 2 --mem-per-cpu=50 --export=ALL,SEED=4\n#SBATCH-J glued",
    "#SBATCH --gpus-per-node=2 --nodes=1-2 --time=1-2 --comment=none",
];
const BODY: &str = r#"
pwd; echo "$@" $SEED; echo to the errors >&2
for name in ARRAY_{JOB_ID,TASK_{ID,COUNT,MIN,MAX,STEP}} JOB_{NAME,USER,UID,GID,NODELIST,NUM_NODES,CPUS_PER_NODE} \
    CPUS_{ON_NODE,PER_TASK} GPUS_{ON_NODE,PER_TASK} MEM_PER_{NODE,CPU} N{NODES,ODELIST,ODEID,PROCS,TASKS,TASKS_PER_NODE} \
    SUBMIT_{DIR,HOST} TASKS_PER_NODE PROCID LOCALID GTIDS RESTART_COUNT; do
    echo $name=$(printenv SLURM_$name)
done
[ "$SLURM_ARRAY_TASK_ID" ] || echo $SLURM_JOB_ID
srun bash -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NTASKS $SLURM_STEP_NUM_TASKS ${#CUDA_VISIBLE_DEVICES}' | sort
#SBATCH -N 3
"#;

#[test]
fn the_same_scripts_give_the_same_tasks_variables_directories_and_logs_as_under_sbatch() {
    let host = Host::installed(4);
    host.install_slurm("0-3", "");
    let mut bob = host.terminal("bob");
    let mut play = |submit: &str, at: usize| {
        bob.ok("mkdir -p ~/work/sub; cd ~/work");
        let id = bob.ok(&format!("{submit} /tmp/job.sh one 'two words'"));
        until(|| host.root("squeue -h; cat /run/gpus/jobs"), String::is_empty);
        let files = bob.ok("find . -type f | sort | xargs -d '\\n' tail -v -n 99; cd; rm -r work");
        // Slurm uses up an id for each task, so the two series part.
        let same = |text: String, pattern: &str| text.replace(&pattern.replace('#', &id), pattern);
        let patterns = ["slurm-#", "JOB_ID=#\n", "_000#_#_", "_#_#_", "COUNT=\n#\n"];
        assert!(files.contains("SUBMIT_DIR=/home/bob/work"), "script {at}: {files}");
        patterns.into_iter().fold(files, same)
    };
    for (at, head) in SCRIPTS.into_iter().enumerate() {
        host.write("/tmp/job.sh", &format!("#!/bin/bash\n{head}{BODY}"));
        assert_eq!(play("gpulock submit -q", at), play("sbatch --parsable", at), "script {at}");
    }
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
    let shows = "cd; srun -Q --gpus 2 printenv {,APPTAINERENV_}CUDA_VISIBLE_DEVICES";
    assert_eq!(host.terminal("bob").ok(shows), "2,3\n2,3");
    await_no_jobs(&host);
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
