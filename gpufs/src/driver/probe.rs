//! `gpufs --probe`: makes each call that the daemon reads a board with, and prints its answer and time.
//!
//! A line's board and call are printed before the call is made, so one that hangs can be told.

use std::fmt::Debug;
use std::io::{self, Write};
use std::time::Instant;

use super::Backend;
use super::gpu::{ClockKind, Gpu, Library, ProcessList, Result};

/// Answers are cut to this length. A board can have hundreds of clocks, which the recording has too.
const MAX_ANSWER: usize = 160;

pub fn run(backend: &Backend) -> std::result::Result<(), ledger::DriverError> {
    println!("board\tcall\tmicroseconds\tanswer");
    let library = timed(
        "-",
        "Init",
        || backend.open(),
        |outcome| match outcome {
            Ok(_) => "ok".into(),
            Err(why) => why.to_string(),
        },
    )?;
    call("-", "SystemGetDriverVersion", || library.version());
    let count = call("-", "GetCount", || library.count()).unwrap_or(0);
    let xids = handle("-", "EventSetCreate", || library.xids());
    for index in 0..count {
        board(&*library, index);
        xids.as_ref().map(|xids| call(&index.to_string(), "RegisterEvents", || xids.watch(index)));
    }
    xids.map(|xids| call("-", "EventSetWait", || xids.next()));
    Ok(())
}

fn board(library: &dyn Library, index: u32) {
    let board = &index.to_string();
    let Some(gpu) = handle(board, "GetHandleByIndex", || library.gpu(index)) else { return };
    board_or_instance(board, &*gpu);
    call(board, "GetPciInfo", || gpu.pci_bus_id());
    call(board, "GetMinorNumber", || gpu.minor());
    call(board, "GetNumaNodeId", || gpu.memory_node());
    call(board, "GetFieldValues(recovery action)", || gpu.recovery_action());
    call(board, "GetUtilizationRates", || gpu.load());
    call(board, "GetProcessUtilization", || gpu.process_loads(0));
    call(board, "GetFanSpeed", || gpu.fan());
    call(board, "GetTemperature", || gpu.temperature());
    call(board, "GetPowerUsage", || gpu.power());
    call(board, "GetPowerManagementLimit", || gpu.power_limit());
    call(board, "GetPowerManagementDefaultLimit", || gpu.default_power_limit());
    call(board, "GetPowerManagementLimitConstraints", || gpu.power_range());
    call(board, "GetClockInfo", || gpu.clocks(ClockKind::Current));
    call(board, "GetMaxClockInfo", || gpu.clocks(ClockKind::Max));
    call(board, "GetApplicationsClock", || gpu.clocks(ClockKind::App));
    call(board, "GetDefaultApplicationsClock", || gpu.clocks(ClockKind::DefaultApp));
    for memory in
        call(board, "GetSupportedMemoryClocks", || gpu.memory_clocks()).unwrap_or_default()
    {
        call(board, &format!("GetSupportedGraphicsClocks({memory})"), || {
            gpu.graphics_clocks(memory)
        });
    }
    call(board, "GetPersistenceMode", || gpu.persistence());
    call(board, "GetAutoBoostedClocksEnabled", || gpu.autoboost());
    for other in 0..index {
        call(board, &format!("GetP2PStatus({other})"), || library.link(index, other));
    }
    if call(board, "GetMigMode", || gpu.mig()) == Some(true) {
        for number in 0..call(board, "GetMaxMigDeviceCount", || gpu.most_instances()).unwrap_or(0) {
            let name = &format!("{index}/mig/{number}");
            if let Some(it) = handle(name, "GetMigDeviceHandleByIndex", || gpu.instance(number)) {
                call(name, "GetGpuInstanceId", || it.instance_ids());
                board_or_instance(name, &*it);
            }
        }
    }
}

fn board_or_instance(board: &str, gpu: &dyn Gpu) {
    call(board, "GetName", || gpu.name());
    call(board, "GetUUID", || gpu.uuid());
    call(board, "GetMemoryInfo", || gpu.memory());
    call(board, "GetComputeRunningProcesses", || gpu.processes(ProcessList::Compute));
    call(board, "GetGraphicsRunningProcesses", || gpu.processes(ProcessList::Graphics));
    call(board, "GetMPSComputeRunningProcesses", || gpu.processes(ProcessList::Mps));
}

fn call<T: Debug>(board: &str, name: &str, make: impl FnOnce() -> Result<T>) -> Option<T> {
    timed(board, name, make, |it| describe(it, |value| format!("{value:?}"))).ok()
}

/// Makes and times a call whose answer is a handle, and so nothing to show.
fn handle<T>(board: &str, name: &str, make: impl FnOnce() -> Result<T>) -> Option<T> {
    timed(board, name, make, |it| describe(it, |_| "ok".into())).ok()
}

fn describe<T>(answer: &Result<T>, show: impl FnOnce(&T) -> String) -> String {
    let shown = answer.as_ref().map_or_else(ToString::to_string, show);
    common::text::shorten(&common::text::escape(shown), MAX_ANSWER)
}

fn timed<T>(
    board: &str,
    name: &str,
    make: impl FnOnce() -> T,
    show: impl FnOnce(&T) -> String,
) -> T {
    print!("{board}\t{name}\t");
    let _ = io::stdout().flush();
    let begun = Instant::now();
    let answer = make();
    println!("{}\t{}", begun.elapsed().as_micros(), show(&answer));
    answer
}
