//! Scripts that are copied, those that were written for Slurm, and files that are edited while a job waits.

use serde_json::json;

use super::host;
use crate::harness::{Host, Shell, assert_has};

fn alice_with(host: &Host, script: &str) -> Shell {
    host.write("/home/alice/job.sh", script);
    let mut alice = host.terminal("alice");
    alice.ok("cd");
    alice
}

#[test]
fn sbatch_lines_make_an_array_of_two_boards_and_the_command_line_overrides_them() {
    let host = host(4, "");
    let mut alice = alice_with(
        &host,
        "#!/bin/bash -l\n#SBATCH --gres=gpu:2 --array=1-3 -t 90\n#SBATCH -p gpu -A lab -p long\n\
         cd /; cd $SLURM_SUBMIT_DIR\nsrun sed -n ${SLURM_ARRAY_TASK_ID}p list\necho $SLURM_GPUS_ON_NODE $1\n",
    );
    alice.ok("printf '%s\\n' a b c > list");
    assert_eq!(
        alice.ok("gpulock submit job.sh given; gpulock wait 1"),
        "gpulock: on one server these mean nothing, and are ignored: --account, --partition.\n1"
    );
    assert_eq!(alice.ok("echo $(cat slurm-1_{1,2,3}.out)"), "a 2 given b 2 given c 2 given");
    assert_eq!(
        (&host.job("1")["time_seconds"], &host.job("1")["name"]),
        (&json!(5400), &json!("job.sh"))
    );

    alice.submit("-W -n 3 -a 2 --time 1-00:00:00 -o %x.log -J other -- bash job.sh");
    assert_eq!(
        (alice.ok("cat other.log").as_str(), &host.job("2")["time_seconds"]),
        ("b\n3", &json!(86_400))
    );
}

#[test]
fn only_such_a_script_gets_more_of_slurms_variables_than_an_arrays_index() {
    let host = host(1, "");
    let inner = "gpulock submit -q -o inner -- sh -c 'env | grep SLURM; command -v srun; echo end'";
    let mut alice = alice_with(&host, &format!("#!/bin/sh\n#SBATCH -a 5\n{inner}\n"));
    alice.submit("-W --array 7 -o plain -- sh -c 'env | grep SLURM'; gpulock submit -qW job.sh");
    assert_eq!(alice.ok("gpulock wait 3; cat plain inner"), "SLURM_ARRAY_TASK_ID=7\nend");
}

#[test]
fn srun_runs_each_task_and_gives_steps_that_ask_for_boards_different_ones() {
    let host = host(2, "");
    let mut alice = alice_with(
        &host,
        r#"#!/bin/bash
#SBATCH --ntasks 2 --gpus-per-task 1 -o out
show='echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES'
srun -l sh -c "$show" | sort
srun sh -c 'exit $((SLURM_PROCID + 3))'; echo $?
for step in 1 2; do
    srun -n1 --gres=gpu:1 sh -c "$show >> steps; until [ \$(wc -l < steps) = 2 ]; do sleep 0.02; done" &
done; wait; sort steps
srun -N 2 true; srun -G 3 true; scontrol show hostnames $SLURM_JOB_NODELIST
"#,
    );
    alice.submit("-W job.sh");
    assert_eq!(
        alice.ok("cat out"),
        "0: 0:0\n1: 1:1\n4\n0:0\n0:1\n\
         gpulock: srun: --nodes: a job runs on this one server, so write 1\n\
         gpulock: srun: this asks for 3 boards, and the job has 2\ngpuhost"
    );
}

#[test]
fn what_cannot_be_honoured_is_refused_with_its_line_and_nothing_is_queued() {
    let host = host(2, "");
    let mut alice = alice_with(&host, "");
    for (line, why) in [
        ("-N 2", "job.sh, line 2: --nodes: a job runs on this one server"),
        ("--gres=shard:2", "line 2: --gres: the only resource is gpu"),
        ("-t soon", "line 2: --time: \"soon\" is not a time"),
        ("--deadline=12:00", "line 2: --deadline: gpulock cannot do that"),
        ("-d aftercorr:1", "line 2: --dependency: the kinds are"),
        ("-c 100000", "The job asks for 100000 cores"),
        ("--mem=900T", "of the host's memory, and this server has"),
        ("-t 1 --signal=USR1@90", "must be shorter than the job's time limit"),
        ("--mail-type=END --mail-user=-oQ/tmp", "-oQ/tmp"),
        ("-o logs/%j", "/logs/%j cannot be written: its directory does not exist"),
    ] {
        host.write("/home/alice/job.sh", &format!("#!/bin/sh\n#SBATCH {line}\ntrue\n"));
        let (code, said) = alice.run("gpulock submit job.sh");
        assert!(code == 2 && said.contains(why), "{line}: {code}: {said}");
    }
    assert_eq!(alice.ok("gpulock jobs"), "You have no jobs.");
    host.write("/home/alice/job.sh", "#!/bin/sh\n#SBATCH -N 2\ntrue\n");
    alice.submit("-W -N 1 job.sh");
}

#[test]
fn a_script_on_standard_input_runs_as_it_was_submitted() {
    let host = host(1, "");
    let mut bob = host.terminal("bob");
    bob.ok("gpulock lock");
    let mut alice = alice_with(&host, "");
    alice.ok("for rate in 1 2 3; do echo \"echo rate $rate\" > gen.sh; gpulock submit -q -o all < gen.sh; done");
    alice.ok("echo 'echo $((2 ** 2))' | gpulock submit -q -o all -- bash -e");
    alice.ok("echo 'print(5)' | gpulock submit -q -o all -- python3");
    alice.ok("printf '#!/usr/bin/env python3\\nprint(6)' | gpulock submit -q -o all");
    alice.ok("echo 7 | while read n; do gpulock submit -q -o all --wrap \"echo $n\"; done");
    for nothing in ["< /dev/null", "-- bash < /dev/null"] {
        assert_has(alice.fails(&format!("gpulock submit {nothing}")), "there is nothing to run");
    }
    bob.ok("gpulock unlock");
    assert_eq!(alice.ok("gpulock wait {1..7}; echo $(cat all)"), "rate 1 rate 2 rate 3 4 5 6 7");
}

#[test]
fn a_script_from_windows_runs_if_it_is_copied_and_is_refused_by_name_otherwise() {
    let host = host(1, "");
    let mut alice = alice_with(&host, "\u{feff}#!/bin/sh\r\n#SBATCH -o out\r\necho one\r\n");
    alice.submit("-W job.sh");
    alice.ok("printf '#!/bin/sh\\r\\necho two\\r\\n' > plain; chmod +x plain");
    for command in ["./plain", "bash plain"] {
        assert_has(alice.fails(&format!("gpulock submit -- {command}")), "CRLF line ends");
    }
    alice.submit("-W -o out < plain");
    assert_eq!(alice.ok("cat out"), "one\ntwo");
    alice.ok("python3 -c 'open(\"wide\", \"w\", encoding=\"utf-16\").write(\"#SBATCH -N 1\")'");
    assert_has(alice.fails("gpulock submit wide"), "UTF-16");
}

#[test]
fn an_edit_is_told_to_the_next_submit_and_to_each_task_that_finds_it() {
    let host = host(1, "");
    let mut alice =
        alice_with(&host, "#!/bin/sh\n#SBATCH -a 1-3 -o %a.log\ngate; sh ./train.py >> results\n");
    alice.ok("echo 'echo old' > train.py; touch results");
    alice.submit("job.sh");
    host.await_gate("1.1");
    assert_eq!(alice.ok("touch train.py; gpulock submit -q --hold -- sh train.py"), "2");
    assert_has(
        alice.ok("echo 'echo new' > train.py; gpulock submit -q --hold -- sh train.py"),
        "job 2 still waits, and will use train.py as it is now",
    );
    alice.ok("touch /tmp/go; gpulock wait 1");
    let note = "train.py has changed since the submission (version ";
    assert_eq!(
        (alice.ok("cat 1.log").as_str(), &host.job("1.1")["notes"]),
        ("started", &json!([]))
    );
    assert_has(alice.ok("head -1 3.log"), note);
    assert_eq!(host.job("1.2")["notes"], host.job("1.3")["notes"]);
    assert_has(
        alice.ok("gpulock jobs 1"),
        &format!("2 of its tasks have notes, such as 1.2: {note}"),
    );
    assert!(!host.terminal("bob").ok("gpulock jobs 1").contains("train.py"));
}

#[test]
fn jobs_that_listen_where_torchrun_would_have_different_ports() {
    let host = host(3, "");
    let listen = "import os, socket\nport = int(os.environ.get('PET_MASTER_PORT', 29500))\n\
        server = socket.create_server(('', port))\nassert os.environ['MASTER_PORT'] == str(port)\n\
        os.system('gate')\n";
    let mut alice = alice_with(&host, listen);
    alice.submit("--array 1-2 -- python3 job.sh");
    ["1.1", "1.2"].iter().for_each(|task| drop(host.await_gate(task)));
    assert_eq!(
        alice.ok("touch /tmp/go; gpulock run -- python3 job.sh && gpulock wait 1"),
        "started"
    );
    assert_eq!(alice.ok("MASTER_PORT=123 gpulock run -- printenv MASTER_PORT"), "123");
}

#[test]
fn slurms_dependencies_and_its_mail_work() {
    let host = host(2, "");
    host.write(
        "/usr/sbin/sendmail",
        "#!/bin/sh\necho \"$3 $(grep -A1 ^Subject | grep -v ^Auto)\" >> /var/log/mail\n",
    );
    host.root("chmod 755 /usr/sbin/sendmail");
    let mut alice = alice_with(&host, "");
    alice.submit("-J chain --mail-type BEGIN,FAIL --mail-user a@example.org -- gate 3");
    for options in [
        "-J chain -d singleton",
        "-d afternotok:1 -J né --mail-type END",
        "-d afterok:1 --mail-type BEGIN",
    ] {
        alice.submit(&format!("{options} -- true"));
    }
    assert_eq!(super::reason(&host.job("2")), "It waits for job 1.");
    alice.ok("touch /tmp/go; gpulock wait 2 3");
    assert_eq!(host.job("4")["state"], "cancelled");
    assert_has(alice.ok("gpulock submit -d afternotok:2 -- true"), "only if job 2 failed");
    assert_eq!(
        crate::harness::until(|| host.log("mail"), |all| all.lines().count() == 3),
        "a@example.org Subject: [gpuhost] job 1 (chain): your job has started\n\
         a@example.org Subject: [gpuhost] job 1 (chain): your job has not succeeded\n\
         alice Subject: [gpuhost] job 3 =?utf-8?Q?=28=6E=C3=A9=29=3A?= your job is done\n"
    );
}

#[test]
fn a_script_that_is_named_as_for_sbatch_is_copied_without_any_line_of_slurms() {
    let host = super::host(1, "");
    let mut alice = host.terminal("alice");
    alice.ok("cd; printf '#!/bin/sh\\necho ran $1 $SLURM_JOB_ID\\n' > plain.sh");
    alice.submit("--hold plain.sh once");
    assert_eq!(
        alice.ok("rm plain.sh; gpulock update 1 --release 2>&-; gpulock wait 1; gpulock logs 1"),
        "ran once"
    );
}
