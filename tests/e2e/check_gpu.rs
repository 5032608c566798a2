//! The script behind `make check-gpu`, against stand-ins for nvidia-smi and CUDA. That shows that
//! it runs and that it can fail; it says nothing about real boards.

use crate::harness::{Host, STAND_IN, assert_has, uuid};

const CHECK: &str = "python3 /tmp/check/check_gpu.py /tmp/build /tmp/report.xml";

fn gpu_machine() -> Host {
    let host = Host::with_nodes(&["minor = 1", "model = 'rtx-4000-ada'\nminor = 0"], "");
    host.install_pynvml();
    host.install("fixtures/nvidia_smi.py", "/usr/bin/nvidia-smi");
    host.root(
        "mkdir /tmp/build && ln -s /usr/bin/gpufs /usr/bin/gpulock /usr/lib/gpulock/libgpulock_cuda.so /tmp/build &&
         ln -s /usr/lib/gpulock/pam_gpulock.so /tmp/build/libpam_gpulock.so && chmod -R 777 /run/sim",
    );
    host.install_tree("../tests/gpu", "/tmp/check");
    host.root("chmod -R a+rX /tmp/check");
    host
}

#[test]
fn it_passes_for_an_ordinary_user_where_all_agrees_and_changes_no_setting() {
    let host = gpu_machine();
    let output = host.terminal("bob").ok(&format!("{STAND_IN} {CHECK}"));
    assert_has(&output, &format!("ok   with CUDA_VISIBLE_DEVICES='1' CUDA sees ['{}']", uuid(1)));
    assert_has(&output, "ok   with CUDA_VISIBLE_DEVICES='' CUDA sees []");
    assert_has(&output, "ok   a program that names another's board is steered to 1");
    assert_has(&output, "ok   it starts once the first is killed");
    assert_has(&output, "Not checked: the device filter: it needs root.\n\n57 passed, 0 failed");
    assert_has(host.root("cat /tmp/report.xml"), "<nvidia_smi_log>");
    assert_eq!(host.take_calls(), [""; 0]);
}

#[test]
fn it_fails_on_a_reading_that_differs_and_on_a_board_that_cuda_mistakes() {
    let host = gpu_machine();
    let faults = "SMI_RUNS_HOT=9 GPUSIM_CUDA_IGNORES=order,filter";
    let output = host.root(&format!("! {faults} {STAND_IN} {CHECK}"));
    assert_has(&output, "FAIL under the filter, with no board, CUDA sees ['GPU-");
    assert_has(&output, "FAIL 1/temperature: '34', nvidia-smi '43'");
    assert_has(&output, &format!("FAIL with CUDA_VISIBLE_DEVICES='0' CUDA sees ['{}']", uuid(1)));
    assert_has(&output, "53 passed, 10 failed");
    let output = host.root(&format!("! GPUSIM_CUDA_IGNORES=injection {STAND_IN} {CHECK}"));
    assert_has(&output, "FAIL a program that names another's board is steered to 1");
    assert_has(&output, "60 passed, 3 failed");
}

#[test]
fn as_root_it_tries_the_filter_on_a_cgroup_that_it_removes_again() {
    let host = gpu_machine();
    let output = host.root(&format!("{STAND_IN} {CHECK}"));
    assert_has(&output, &format!("ok   a job on 1 has ['0'], and CUDA sees ['{}']", uuid(1)));
    assert_has(&output, "63 passed, 0 failed");
    assert_eq!(
        (host.root("find /sys/fs/cgroup -mindepth 1 -type d"), host.filters()),
        (String::new(), 0)
    );
}

#[test]
fn it_sets_a_limit_on_memory_only_when_asked_and_fails_if_that_refuses_nothing() {
    let host = gpu_machine();
    host.root("sed -i \"/^.driver.$/a version = '615.10'\" /run/sim/boards.toml");
    let only_limits = "cd /tmp/check; python3 -c 'import check_gpu as it; tally = it.Tally()
it.check_memory_limits(tally, it.Path(\"/tmp/build\")); tally.finish()'";
    let output =
        host.root(&format!("(export GPUSIM_CUDA_IGNORES=limits {STAND_IN}; {only_limits})"));
    assert_has(&output, "FAIL beside a share of 1G, CUDA is refused 4G");
    assert_has(&output, "2 passed, 1 failed");

    host.take_calls();
    assert_has(host.root(&format!("{STAND_IN} {CHECK} --memory-limits")), "66 passed, 0 failed");
    assert_eq!(host.take_calls().len(), 2);
}

#[test]
fn each_part_runs_or_says_why_not() {
    let host = gpu_machine();
    host.root("rm /dev/fuse /usr/lib/gpulock/stand-in/libcuda.so.1");
    let output = host.root(&format!("{STAND_IN} {CHECK}"));
    assert_has(
        &output,
        "Not checked: the files, so the readings are taken from the socket: /dev/fuse",
    );
    assert_has(&output, "ok   1/temperature: '34'");
    assert_has(&output, "Not checked: the hand-over: there is no libcuda.so.1");

    let output = host.root(&format!("! {CHECK}"));
    assert_has(&output, "Not checked: the readings: gpufs has no driver");
    assert_has(host.root("cat /tmp/report.xml"), "NVML cannot be loaded");
}
