//! Limits on what a cgroup may have of a board's memory. They are kept and read back, and refuse nothing:
//! a scenario's processes have the memory that it says.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::call::{Call, Result, code};
use crate::device::{Device, MIB, bytes_of};
use crate::scenario::SimulatedBoard;
use crate::settings::Limits;

fn is_in(cgroup: &Path, pid: u32) -> bool {
    let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let mut children = fs::read_dir(cgroup).into_iter().flatten().flatten().map(|it| it.path());
    members.lines().any(|line| line.parse() == Ok(pid))
        || children.any(|it| it.is_dir() && is_in(&it, pid))
}

/// The driver goes by the `misc` controller, and so cannot tell a cgroup that lacks it from its parent. Where the
/// hierarchy has no such controller to give, every cgroup counts as having it.
fn is_known_to_driver(cgroup: &Path) -> bool {
    let has_misc = |path: &Path| {
        Some(fs::read_to_string(path.join("cgroup.controllers")).ok()?.contains("misc"))
    };
    has_misc(cgroup) == cgroup.ancestors().map_while(has_misc).last()
}

impl Device<'_> {
    /// A limit goes with its cgroup, so one that is made again under the same name has none.
    fn key(&self, board: &SimulatedBoard, cgroup: &Path) -> Result<String> {
        let inode =
            fs::metadata(cgroup.join("cgroup.procs")).map_err(|_| code::OPERATING_SYSTEM)?.ino();
        Ok(format!("{} {inode}", self.uuid_of(board)))
    }

    /// Returns the limits, and the bytes of the processes in the cgroup and beneath it. For one that was never set,
    /// a driver that goes by `misc` answers `NOT_SUPPORTED`.
    pub fn memory_limits(&self, cgroup: &Path) -> Result<(Limits, u64)> {
        self.get(Call::GetMemoryLimits, |board, model| {
            model.memory.filter(|_| !board.mig).ok_or(code::NOT_SUPPORTED)?;
            let limits = self.driver.store.lock().limits(&self.key(board, cgroup)?);
            let inside = board.running().filter(|process| is_in(cgroup, process.pid));
            Ok((limits.ok_or(code::NOT_SUPPORTED)?, bytes_of(inside)))
        })
    }

    pub fn set_memory_limits(
        &self,
        cgroup: &Path,
        limits @ Limits { soft, hard }: Limits,
    ) -> Result<()> {
        self.get(Call::SetMemoryLimits, |board, model| {
            let (total, _) = model.memory.filter(|_| !board.mig).ok_or(code::NOT_SUPPORTED)?;
            if soft > hard || [soft, hard].iter().any(|it| (total * MIB + 1..u64::MAX).contains(it))
            {
                return Err(code::INVALID_ARGUMENT);
            }
            if !is_known_to_driver(cgroup) {
                return Err(code::NOT_SUPPORTED);
            }
            let (key, mut store) = (self.key(board, cgroup)?, self.driver.store.lock());
            let line = format!("{} SetMemoryLimits {} {soft} {hard}", self.index, cgroup.display());
            store.record(&line).map_err(|_| code::UNKNOWN)?;
            match board.ignores.contains(&Call::SetMemoryLimits) {
                true => Ok(()),
                false => store.set_limits(key, limits).map_err(|_| code::UNKNOWN),
            }
        })
    }
}
