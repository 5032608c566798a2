//! The stand-in library, as an independent client sees it.

use crate::harness::{Host, STAND_IN, assert_has};

#[test]
fn nvidias_python_binding_reads_the_recorded_facts() {
    let host = Host::without_daemon(&[""], "");
    let pid = host.terminal("alice").nohup("sleep 600");
    let titan = format!(
        "switch = 1\nminor = 5\ntemperature = 61\nmemory_utilization = 11\nprocess = [
         {{ pid = {pid}, kind = 'both', memory = 2048, utilization = 80, memory_utilization = 30 }},
         {{ pid = 999999, stale = true }}, {{ pid = 999998 }}]"
    );
    let others = [
        "'p400'\nswitch = 1",
        "'t4'",
        "'a100'\nmig = true\ninstance = [{ profile = '3g.40gb', index = 1, gpu_instance = 5, process = [{ pid = 1, memory = 7 }] }]",
        "'rtx-3090'\nnvlink = 1",
        "'rtx-4000-ada'\nnvlink = 1\nrecovery = 2\nmemory_node = 3",
        "'gb10'\nnode = 1",
    ];
    let others = others.map(|model| format!("model = {model}"));
    let boards: Vec<&str> =
        [&titan].into_iter().chain(&others).map(String::as_str).chain(["lost = true"]).collect();
    host.write_scenario("", &boards);
    host.install_pynvml();
    host.install("fixtures/read_with_pynvml.py", "/tmp/read.py");
    assert_eq!(host.root(&format!("{STAND_IN} python3 /tmp/read.py {pid}")), "all as nvml.h says");
}

#[test]
fn what_gpufs_sets_another_client_sees_and_only_root_may_set() {
    let host = Host::with_boards(1);
    host.install_pynvml();
    host.root("echo 3505,1002 > /run/gpus/0/app_clocks");
    let output = host.terminal("bob").fails(&format!(
        "{STAND_IN} python3 -c 'from pynvml import *; nvmlInit(); board = nvmlDeviceGetHandleByIndex(0)
print([nvmlDeviceGetApplicationsClock(board, c) for c in (NVML_CLOCK_MEM, NVML_CLOCK_GRAPHICS)], flush=True)
nvmlDeviceResetApplicationsClocks(board)'"
    ));
    assert_has(&output, "[3505, 1002]");
    assert_has(&output, "NVMLError_NoPermission");
}
