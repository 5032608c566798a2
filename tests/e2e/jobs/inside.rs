//! gpulock's own commands in a job's script.

use super::host;
use crate::harness::{assert_has, until};

#[test]
fn a_sweep_that_fills_the_server_runs_its_steps_on_its_own_boards() {
    for boards in [1, 3] {
        let host = host(boards, "");
        let mut alice = host.terminal("alice");
        let step =
            r#"[ "$(gpulock run -- printenv CUDA_VISIBLE_DEVICES)" = $CUDA_VISIBLE_DEVICES ]"#;
        alice.submit(&format!("--array 1-6 --time 1h -- sh -ec '{step}; {step}'"));
        let last = alice.submit("--array 1-6 --preemptible -- gpulock run -- true");
        assert_eq!(alice.ok(&format!("gpulock wait 1,{last} && cat gpulock-*.out")), "");
    }
}

#[test]
fn steps_at_once_have_a_board_each_and_end_with_their_job() {
    let host = host(3, "");
    let mut alice = host.terminal("alice");
    alice.submit("--gpu 1,2 -- sh -c 'for n in 1 2 3; do gpulock run -- gate & done; wait'");
    let expected = [vec!["process"], vec!["process"; 2], vec!["process"; 2]];
    until(|| [0, 1, 2].map(|board| host.holds(board)), |holds| *holds == expected);
    alice.ok("gpulock cancel 1");
    host.until("free", "0,1,2");
}

#[test]
fn env_keeps_the_jobs_board_and_wait_warns_that_the_job_keeps_it_too() {
    let host = host(3, "");
    let [mut alice, mut bob] = [host.login("alice"), host.terminal("bob")];
    bob.ok("gpulock lock 1");
    alice.submit("--gpu 1 -- true");
    alice.submit(
        r#"--gpu 2 -- sh -c 'eval "$(gpulock env)"; echo $CUDA_VISIBLE_DEVICES; gpulock wait 1'"#,
    );
    until(|| alice.ok("gpulock logs 2"), |log| log.contains("keeps its boards"));
    assert_has(alice.ok("gpulock logs 2"), "2\ngpulock: this job keeps");
}
