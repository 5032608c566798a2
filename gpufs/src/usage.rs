//! Judging from a sample whether a board is in use, and by whom.

use common::status::Process;

use crate::driver::wire::Sample;
use crate::ledger::Usage;

/// By the names that the kernel gives them. They count only when the driver lists them as drawing.
const DISPLAY_SERVERS: &[&str] = &[
    "X",
    "Xorg",
    "Xwayland",
    "Hyprland",
    "cinnamon",
    "gnome-remote-de",
    "gnome-shell",
    "kwin_wayland",
    "kwin_x11",
    "mutter",
    "plasmashell",
    "sddm-greeter",
    "sway",
    "weston",
    "xfwm4",
];
/// The kernel keeps this much of a process's name.
const NAME_BYTES: usize = 15;

const MEMORY_USED_PERCENT: u64 = 5;
const CORE_LOAD_PERCENT: u32 = 3;
const MEMORY_LOAD_PERCENT: u32 = 5;

pub fn mark_ignored(sample: &mut Sample, also: &[String]) {
    for process in sample.processes.iter_mut().flatten() {
        process.ignored = process.name.as_deref().is_some_and(|name| {
            let cut = |wanted: &str| name.len() == NAME_BYTES && wanted.starts_with(name);
            (process.graphics && DISPLAY_SERVERS.contains(&name))
                || also.iter().any(|wanted| wanted == name || cut(wanted))
        });
    }
}

pub fn judge(sample: &Sample) -> Usage {
    let readings = &sample.readings;
    let listed = sample.processes.as_deref().unwrap_or_default();
    let (ignored, counted): (Vec<&Process>, Vec<&Process>) = listed.iter().partition(|p| p.ignored);

    let discount: u64 = ignored.iter().filter_map(|process| process.memory_used).sum();
    let full = readings.memory_used.zip(readings.memory_total).is_some_and(|(used, total)| {
        total > 0 && used.saturating_sub(discount) * 100 >= total * MEMORY_USED_PERCENT
    });
    // A display alone can show a third of the memory's bandwidth in use, so load counts only
    // where there is no process to explain it.
    let loaded = listed.is_empty()
        && (readings.utilization >= Some(CORE_LOAD_PERCENT)
            || readings.memory_utilization >= Some(MEMORY_LOAD_PERCENT));
    Usage {
        users: counted.iter().map(|process| process.uid).collect(),
        processes: counted.iter().filter_map(|process| Some((process.pid, process.uid?))).collect(),
        occupied: full || loaded || counted.iter().any(|process| process.compute),
        working: readings.utilization != Some(0) || counted.iter().any(|p| p.utilization > Some(0)),
        mig: readings.mig == Some(true),
        memory_used: readings.memory_used.unwrap_or(0),
    }
}

#[cfg(test)]
mod tests {
    use common::status::Readings;

    use super::*;

    fn process(name: &str, compute: bool, memory: u64) -> Process {
        let (name, memory_used) = (Some(name.into()), Some(memory));
        Process { name, compute, graphics: !compute, memory_used, ..Process::default() }
    }

    fn occupied(used: u64, load: (u32, u32), processes: Option<Vec<Process>>) -> bool {
        let readings = Readings {
            memory_used: Some(used),
            memory_total: Some(10_000),
            utilization: Some(load.0),
            memory_utilization: Some(load.1),
            ..Readings::default()
        };
        let mut sample = Sample { readings, processes, ..Sample::default() };
        mark_ignored(&mut sample, &["nvidia-cuda-mps-server".into()]);
        judge(&sample).occupied
    }

    #[test]
    fn the_thresholds_are_exact() {
        for listed in [None, Some(vec![])] {
            assert!(!occupied(499, (2, 4), listed.clone()));
            assert!(occupied(500, (0, 0), listed.clone()));
            assert!(occupied(0, (3, 0), listed.clone()));
            assert!(occupied(0, (0, 5), listed));
        }
    }

    #[test]
    fn displays_and_named_processes_are_discounted() {
        assert!(!occupied(1400, (9, 37), Some(vec![process("Xorg", false, 1000)])));
        assert!(occupied(1500, (0, 0), Some(vec![process("Xorg", false, 1000)])));
        assert!(!occupied(30, (0, 0), Some(vec![process("nvidia-cuda-mps", true, 30)])));
        assert!(occupied(30, (0, 0), Some(vec![process("nvidia-cuda", true, 30)])));
    }

    #[test]
    fn a_job_cannot_pass_for_a_display_by_its_name() {
        assert!(occupied(1, (0, 0), Some(vec![process("Xorg", true, 1)])));
    }
}
