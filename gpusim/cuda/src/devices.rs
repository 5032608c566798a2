//! Which devices a program sees, as CUDA documents that, and what it has on them.

use std::env;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use gpusim::{Context, Driver};

#[derive(Clone)]
pub struct Visible {
    pub uuid: String,
    pub context: Context,
}

fn scenario() -> String {
    env::var("GPUSIM_SCENARIO").unwrap_or("/run/sim/boards.toml".into())
}

fn driver(state: Option<&Path>) -> Option<Driver> {
    Driver::open(scenario().parse().ok()?, state).ok()
}

/// Returns whether the test has asked for a CUDA that disregards this.
pub fn ignores(what: &str) -> bool {
    env::var("GPUSIM_CUDA_IGNORES").is_ok_and(|list| list.split(',').any(|it| it == what))
}

/// `variable` is the value of `CUDA_VISIBLE_DEVICES`.
pub fn visible(variable: Option<&str>) -> Option<Vec<Visible>> {
    let (driver, pid) = (driver(None)?, std::process::id());
    let mut boards = Vec::from_iter((0..driver.count().ok()?).flat_map(|it| driver.device(it)));
    boards.retain(|board| {
        let node = File::open(format!("/dev/nvidia{}", board.minor().unwrap_or_default()));
        ignores("filter") || !node.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    });
    if ignores("order") || env::var("CUDA_DEVICE_ORDER").ok().as_deref() != Some("PCI_BUS_ID") {
        boards.sort_by_key(|board| std::cmp::Reverse(board.compute_capability().ok()));
    }
    let (mut whole, mut instances) = (Vec::new(), Vec::new());
    for board in boards {
        let context = Context { pid, board: board.index().ok()?, ..Context::default() };
        if board.mig() != Ok(true) {
            whole.push(Visible { uuid: board.uuid().ok()?, context });
        }
        for number in 0..board.most_instances().unwrap_or(0) {
            let context = Context { instance: Some(number), ..context };
            let uuid = board.instance(number).and_then(|it| it.uuid());
            instances.extend(uuid.map(|uuid| Visible { uuid, context }));
        }
    }
    let Some(variable) = variable else { return Some(whole) };
    // The list ends at the first entry that names no device.
    let find = |entry: &str| match entry.trim().parse::<usize>() {
        Ok(ordinal) => whole.get(ordinal).cloned(),
        Err(_) if entry.len() <= "GPU-".len() => None,
        Err(_) => whole.iter().chain(&instances).find(|it| it.uuid.starts_with(entry)).cloned(),
    };
    Some(variable.split(',').map_while(find).collect())
}

impl Visible {
    pub fn record(&self) -> bool {
        self.context.record(scenario().as_ref()).is_ok()
    }

    /// Returns whether no cgroup of the process has a limit below what it has.
    pub fn is_within_limits(&self) -> bool {
        let state = env::var_os("GPUSIM_STATE").filter(|_| !ignores("limits"));
        let Some(driver) = state.and_then(|dir| driver(Some(dir.as_ref()))) else { return true };
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
        let limit = |cgroup| driver.handle(self.context.board).memory_limits(cgroup).ok();
        let own = PathBuf::from_iter(["/sys/fs/cgroup", own]);
        own.ancestors().filter_map(limit).all(|(it, _)| self.context.memory << 20 <= it.hard)
    }
}
