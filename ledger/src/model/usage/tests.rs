use std::time::Duration;

use common::status::{Process, Readings};

use super::*;
use crate::model::*;

const ALICE: u32 = 1000;

/// `kind` is as `nvidia-smi` shows it.
fn process(name: &str, kind: &str, memory: u64, load: u32) -> Process {
    Process {
        pid: name.bytes().map(u32::from).sum(),
        uid: Some(ALICE),
        name: Some(name.into()),
        compute: kind.contains('C'),
        graphics: kind.contains('G'),
        memory_used: Some(memory),
        utilization: Some(load),
        ..Process::default()
    }
}

/// A board of 10,000 MiB.
#[derive(Default)]
struct Probe {
    tracker: UsageTracker,
    rules: Policy,
    numa: bool,
    second: u64,
}

impl Probe {
    fn with(rules: Policy) -> Probe {
        Probe { rules, ..Probe::default() }
    }

    fn usage(&mut self, used: u64, load: (u32, u32), processes: Option<Vec<Process>>) -> Usage {
        let readings = Readings {
            memory_used: Some(used),
            memory_total: Some(10_000),
            utilization: Some(load.0),
            memory_utilization: Some(load.1),
            ..Readings::default()
        };
        let started = Tick::default() + Duration::from_secs(self.second);
        self.tracker.assess(&mut Sample { started, readings, processes }, &self.rules, self.numa)
    }

    fn cause(&mut self, used: u64, load: u32, processes: &[Process]) -> Option<Cause> {
        self.usage(used, (load, 0), Some(processes.to_vec()));
        self.tracker.cause
    }
}

fn cause(used: u64, load: u32, processes: &[Process]) -> Option<Cause> {
    Probe::default().cause(used, load, processes)
}

#[test]
fn the_thresholds_are_exact() {
    for listed in [None, Some(vec![])] {
        let occupied = |used, load| Probe::default().usage(used, load, listed.clone()).occupied;
        assert!(!occupied(499, (2, 4)));
        assert!(occupied(500, (0, 0)) && occupied(0, (3, 0)) && occupied(0, (0, 5)));
    }
}

#[test]
fn busy_memory_is_a_share_a_size_or_none() {
    use BusyMemory::{Mebibytes, Never, Percent};
    for (value, least) in [(Percent(2.5), Some(250)), (Mebibytes(1024), Some(1024)), (Never, None)]
    {
        let mut board = Probe::with(Policy { busy_memory: value, ..Policy::default() });
        assert_eq!((0..=10_000).find(|used| board.cause(*used, 0, &[]).is_some()), least);
    }
}

#[test]
fn displays_and_named_processes_are_discounted_and_a_job_cannot_pass_for_a_display() {
    let xorg = [process("Xorg", "G", 1000, 40)];
    assert_eq!([cause(1400, 40, &xorg), cause(1500, 0, &xorg)], [None, Some(Cause::Memory(500))]);
    assert_eq!(cause(1, 0, &[process("Xorg", "C", 1, 0)]), Some(Cause::Processes));
    let mut board = Probe::with(Policy {
        ignore_processes: vec!["telemetry-exporter".into()],
        ..Policy::default()
    });
    assert_eq!(board.cause(30, 0, &[process("telemetry-expor", "C", 30, 0)]), None);
    assert_eq!(board.cause(30, 0, &[process("telemetry", "C", 30, 0)]), Some(Cause::Processes));
}

#[test]
fn a_desktop_at_rest_is_not_in_use_even_while_its_display_server_works() {
    let windows = [process("viewer", "G", 600, 1), process("chromium", "C+G", 180, 0)];
    assert_eq!(cause(780, 1, &windows), None);
    let desktop = [&windows[..], &[process("gnome-remote-de", "C+G", 300, 30)]].concat();
    assert_eq!(cause(1080, 31, &desktop), None);
    assert_eq!(cause(180, 0, &[process("python", "C+G", 180, 0)]), Some(Cause::Processes));
}

#[test]
fn a_renderer_is_its_users_work_while_it_has_load_or_much_memory_and_for_a_minute_after() {
    for own_load in [90, 0] {
        let mut board = Probe::default();
        let usage = board.usage(200, (90, 0), Some(vec![process("mujoco", "G", 200, own_load)]));
        assert!(usage.occupied && usage.users.iter().eq([&Some(ALICE)]));
        for (second, expected) in [(59, Some(Cause::Processes)), (60, None)] {
            board.second = second;
            assert_eq!(board.cause(200, 0, &[process("mujoco", "G", 200, 0)]), expected);
        }
    }
    let swarm = ["a", "b", "c", "d"].map(|name| process(name, "G", 50, 3));
    assert_eq!(cause(200, 12, &swarm), Some(Cause::Processes));
    assert_eq!(cause(2048, 0, &[process("blender", "G", 2048, 0)]), Some(Cause::Processes));
}

#[test]
fn a_window_is_not_blamed_for_a_jobs_load() {
    for jobs_load in [99, 0] {
        let (job, window) = (process("python", "C", 900, jobs_load), process("code", "G", 90, 0));
        let usage = Probe::default().usage(990, (99, 0), Some(vec![job.clone(), window]));
        assert_eq!(usage.processes, [(job.pid, ALICE)]);
    }
}

#[test]
fn an_mps_server_counts_only_with_a_client() {
    let server = |memory| process("nvidia-cuda-mps", "C", memory, 0);
    assert_eq!(cause(30, 0, &[server(30)]), None);
    assert_eq!(
        cause(330, 0, &[server(30), process("python", "C", 300, 0)]),
        Some(Cause::Processes)
    );
    assert_eq!(cause(330, 0, &[server(330)]), Some(Cause::Processes));
}

#[test]
fn load_alone_is_believed_for_fifteen_seconds_unless_a_process_could_be_hidden() {
    let freed_at = |used, listed: Option<Vec<Process>>| {
        let mut board = Probe::default();
        (0..100).find(|second| {
            board.second = *second;
            !board.usage(used, (100, 0), listed.clone()).occupied
        })
    };
    assert_eq!(freed_at(4, Some(vec![])), Some(15));
    assert_eq!([freed_at(300, Some(vec![])), freed_at(0, None)], [None, None]);
}

#[test]
fn memory_that_is_a_numa_node_counts_only_where_processes_cannot_be_listed() {
    let mut board = Probe { numa: true, ..Probe::default() };
    assert_eq!(board.cause(9000, 0, &[]), None);
    assert!(board.usage(9000, (0, 0), None).occupied);
}

#[test]
fn a_waiver_lasts_until_the_use_changes_and_never_covers_a_process() {
    let job = [process("python", "C", 100, 0)];
    let changes: [(u64, u32, &[Process]); 4] =
        [(2064, 0, &[]), (1000, 0, &[]), (2000, 50, &[]), (2000, 0, &job)];
    for (used, load, processes) in changes {
        let mut board = Probe::default();
        board.cause(2000, 0, &[]);
        assert!(board.tracker.waive());
        assert_eq!(board.cause(2010, 0, &[]), None);
        assert!(board.cause(used, load, processes).is_some());
        assert_eq!(board.cause(2000, 0, &[]), Some(Cause::Memory(2000)));
    }
    let mut board = Probe::default();
    board.cause(2000, 0, &job);
    assert!(!board.tracker.waive());
}
