//! Setting a cgroup's limit on a board's memory, which drivers have from 615 on.

use super::gpu::{Code, Gpu, MemoryLimit, NO_LIMIT, Result};
use super::wire::{Limit, LimitOutcome};

/// The driver finds a process's cgroup by one of these controllers, of which systemd enables neither.
const CONTROLLERS: [&str; 2] = ["dmem", "misc"];

/// No error here loses the board. Error 17, which elsewhere would, only says that the cgroup cannot be opened.
pub fn apply(gpu: &dyn Gpu, Limit { cgroup, mebibytes, .. }: &Limit) -> LimitOutcome {
    let wanted = mebibytes.map_or(NO_LIMIT, |size| size << 20);
    let read = || match gpu.memory_limit(cgroup) {
        // The driver says either of a limit that was never set: the first under `dmem`, the second under `misc`.
        Err(Code::NOT_FOUND | Code::NOT_SUPPORTED) => Ok(MemoryLimit { hard: NO_LIMIT, used: 0 }),
        answer => answer,
    };
    let set_and_read = || -> Result<MemoryLimit> {
        match read()? {
            present if present.hard == wanted => Ok(present),
            _ => {
                CONTROLLERS.iter().for_each(|name| crate::host::cgroup::hand_down(name, cgroup));
                gpu.set_memory_limit(cgroup, wanted).and_then(|()| read())
            }
        }
    };
    match set_and_read() {
        Ok(MemoryLimit { hard, used }) if hard == wanted => LimitOutcome::InForce { used },
        Ok(_) => LimitOutcome::Failed("the driver took the limit, but reads back another".into()),
        Err(code) if code.is_unsupported() => LimitOutcome::Unsupported,
        Err(Code::OPERATING_SYSTEM) => {
            LimitOutcome::Failed("the driver cannot open the cgroup (NVML error 17)".into())
        }
        Err(code) => LimitOutcome::Failed(code.to_string()),
    }
}
