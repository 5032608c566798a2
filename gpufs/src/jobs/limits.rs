//! `--mem` and `--cpus` as systemd enforces them. It alone may give a cgroup a controller on a machine that it runs.

use std::fs;

use common::jobs::HostSize;

use super::launcher::has_systemd;
use crate::host::cgroup;

/// A unit's own processes need this many MiB to start.
const LEAST_MEMORY: u64 = 32;

/// Returns whether memory, and cores, can be limited on this machine.
fn controllers() -> [bool; 2] {
    let all = cgroup::root().and_then(|root| fs::read_to_string(root.join("cgroup.controllers")));
    let all = all.ok().filter(|_| has_systemd()).unwrap_or_default();
    ["memory", "cpu"].map(|name| all.split_whitespace().any(|it| it == name))
}

/// Returns the options that are counted and not enforced.
pub fn unenforced() -> Vec<String> {
    let options = ["--mem", "--cpus"].into_iter().zip(controllers());
    options.filter(|(_, is_there)| !is_there).map(|(option, _)| option.into()).collect()
}

/// Returns the properties of a unit that has this size. Past its memory it is killed, and does not fill the swap.
pub(super) fn properties(size @ HostSize { memory, cpus }: HostSize) -> Vec<String> {
    let [has_memory, has_cpu] = if size.is_none() { [false; 2] } else { controllers() };
    let mut all = Vec::new();
    if has_memory && memory > 0 {
        all.extend([format!("MemoryMax={}M", memory.max(LEAST_MEMORY)), "MemorySwapMax=0".into()]);
    }
    all.extend((has_cpu && cpus > 0).then(|| format!("CPUQuota={}%", u64::from(cpus) * 100)));
    all
}
