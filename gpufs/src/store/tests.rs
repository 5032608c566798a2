use std::fs;
use std::path::PathBuf;

use common::status::HoldKind::*;
use ledger::{Change, Snapshot};
use serde_json::Value;
use tempfile::TempDir;

use super::load::Stored;
use super::*;

const STATE_1: &str = include_str!("../../tests/formats/state-1.json");
const STATE_2: &str = include_str!("../../tests/formats/state-2.json");
const STATE_3: &str = include_str!("../../tests/formats/state-3.json");
const STATE_4: &str = include_str!("../../tests/formats/state-4.json");
const BLOCKED_1: &str = include_str!("../../tests/formats/blocked-1.json");
const PREFS_1: &str = include_str!("../../tests/formats/prefs-1.json");

/// One directory that serves as both the runtime and the data directory.
struct Disk(TempDir);

impl Disk {
    fn with(state: impl AsRef<[u8]>) -> Disk {
        let disk = Disk(tempfile::tempdir().unwrap());
        disk.write("state.json", state);
        disk.write("blocked.json", BLOCKED_1);
        disk.write("prefs.json", PREFS_1);
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn load(&self) -> Stored {
        load(self.0.path(), self.0.path(), "this-boot").unwrap()
    }

    fn state_file(&self) -> StateFile {
        StateFile::new(self.0.path(), "this-boot")
    }
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Returns each number, string and flag in a document, whatever its key.
fn leaves(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values().flat_map(leaves).collect(),
        Value::Null => Vec::new(),
        leaf => vec![leaf.to_string()],
    }
}

#[test]
fn version_1_opens_whole_and_loses_nothing_when_it_is_written_back() {
    let disk = Disk::with(STATE_1);
    let Stored { snapshot, blocks, prefs, warnings, .. } = disk.load();
    assert_eq!(warnings, [""; 0]);
    let holds = Vec::from_iter(snapshot.holds.values().map(|it| (it.user, &*it.board, it.kind())));
    assert_eq!(holds, [Login, Terminal, Process, Timed, Hog].map(|kind| (1000, "GPU-a", kind)));
    assert_eq!(snapshot.boards["GPU-a"].ownerships[0].ended_sessions.len(), 2);

    disk.state_file().save(&[], &snapshot).unwrap();
    let mut written = leaves(&json(disk.read("state.json").lines().nth(2).unwrap()));
    for leaf in leaves(&json(STATE_1)["state"]) {
        written.remove(written.iter().position(|it| *it == leaf).expect(&leaf));
    }
    assert_eq!(disk.load().snapshot, snapshot);

    let files = DataFiles::new(disk.0.path());
    files.save_blocks(&blocks).unwrap();
    files.save_prefs(&prefs).unwrap();
    assert_eq!(json(&disk.read("blocked.json")), json(BLOCKED_1));
    assert_eq!(json(&disk.read("prefs.json")), json(PREFS_1));
}

#[test]
fn version_2_opens_whole_with_its_changes() {
    let Stored { snapshot, warnings, .. } = Disk::with(STATE_2).load();
    assert_eq!(warnings, [""; 0]);
    let owners =
        |uuid: &str| Vec::from_iter(snapshot.boards[uuid].ownerships.iter().map(|it| it.user));
    assert_eq!([owners("GPU-a"), owners("MIG-c")], [vec![], vec![1002]]);
    assert_eq!(snapshot.boards["MIG-c"].index.to_string(), "1/mig/0");
    assert_eq!(
        Vec::from_iter(snapshot.holds.values().map(|it| (it.user, it.kind()))),
        [(1002, Hog)]
    );
    let waiting = Vec::from_iter(snapshot.waiters.keys().map(|id| (id.user, id.token)));
    assert_eq!(waiting, [(1003, 9)]);
}

#[test]
fn nothing_in_version_2s_first_line_is_lost_but_the_rotation_of_users() {
    let first = STATE_2.lines().nth(1).unwrap();
    let (_, snapshot) = version2::parse(1, first.as_bytes()).unwrap();
    let mut written = leaves(&serde_json::to_value(snapshot.changes()).unwrap());
    let mut state = json(first)["state"].take();
    state["queue"]["rotation"].take();
    for leaf in leaves(&state) {
        written.remove(written.iter().position(|it| *it == leaf).expect(&leaf));
    }
}

#[test]
fn version_3_opens_whole_with_its_changes_and_an_ended_job_keeps_its_board() {
    let disk = Disk::with(STATE_3);
    let Stored { snapshot, warnings, .. } = disk.load();
    assert_eq!(warnings, [""; 0]);
    let holds =
        Vec::from_iter(snapshot.holds.values().map(|it| (it.user, it.kind(), it.preemptible)));
    assert_eq!(holds, [(1000, Timed, false), (1002, Process, true)]);
    assert_eq!(
        (snapshot.waiters.len(), snapshot.boards.len(), snapshot.boardless.len()),
        (0, 2, 1)
    );
    let process = ledger::ProcessId { pid: 62, start: 4200 };
    let ended = &snapshot.boards["GPU-a"].ownerships[0].ended_sessions;
    assert_eq!((ended.len(), ended[2]), (3, ledger::Session::Login { process, audit: None }));
}

#[test]
fn a_running_job_of_version_3_becomes_one_of_version_4() {
    let hold = r#"[{"hold":[4,{"id":4,"user":1000,"board":"GPU-a","since":7,"token":9,"mark":4611686018427387913,
        "term":{"process":{"pid":62,"start":4200}},"label":{"id":"12"}}]}]"#;
    let mut snapshot = Snapshot::default();
    version3::changes(hold.as_bytes()).unwrap().iter().for_each(|it| _ = snapshot.apply(it));
    version3::add_jobs(&mut snapshot);
    let job = &snapshot.jobs[&ledger::RequestId { user: 1000, token: 9 }];
    assert_eq!((job.process.pid, job.cgroup, job.task.unwrap().job), (62, true, 12));
    assert!(snapshot.holds.values().all(|hold| hold.is_for_cgroup()));
}

#[test]
fn version_4_opens_whole_and_is_written_the_same() {
    let disk = Disk::with(STATE_4);
    let Stored { snapshot, warnings, .. } = disk.load();
    let supervised =
        snapshot.jobs.values().filter(|job| job.supervisor.is_some() && job.has_exited());
    assert_eq!((warnings.len(), supervised.count()), (0, 1));

    let (mut file, mut replayed) = (disk.state_file(), Snapshot::default());
    for line in STATE_4.lines().skip(2) {
        let changes: Vec<Change> = serde_json::from_str(line).unwrap();
        changes.iter().for_each(|change| _ = replayed.apply(change));
        file.save(&changes, &replayed).unwrap();
    }
    assert_eq!(state::NAMES.map(|name| disk.read(name)), [STATE_4; 2]);
}

#[test]
fn version_3_with_shares_opens_whole() {
    let Stored { snapshot, warnings, .. } =
        Disk::with(include_str!("../../tests/formats/state-3-shares.json")).load();
    assert_eq!(warnings, [""; 0]);
    let sizes = Vec::from_iter(snapshot.holds.values().filter_map(|it| it.size.share()));
    assert_eq!(sizes, [8192, 8192, 8192, 20_480]);
    let board = snapshot.boards.values().next().unwrap();
    assert_eq!(board.ownerships[0].ended_parts[0].part.size.share(), Some(30_720));
    assert_eq!(snapshot.waiters.values().next().unwrap().boards.share, Some(30_720));
}

#[test]
fn version_1_of_the_bookings_and_of_the_recent_use_open_whole_after_a_reboot() {
    let samples = [
        ("bookings.json", include_str!("../../tests/formats/bookings-1.json")),
        ("recent-use.json", include_str!("../../tests/formats/recent-use-1.json")),
    ];
    let disk = Disk::with(STATE_3);
    samples.iter().for_each(|(name, text)| disk.write(name, text));
    let Stored { calendar, recent_use, warnings, .. } =
        load(disk.0.path(), disk.0.path(), "next-boot").unwrap();
    assert_eq!((calendar.bookings[&2].user, calendar.drains.len(), warnings.len()), (1000, 2, 0));
    let files = DataFiles::new(disk.0.path());
    files.save_calendar(&calendar).and(files.save_recent_use(&recent_use)).unwrap();
    samples.iter().for_each(|(name, text)| assert_eq!(json(&disk.read(name)), json(text)));
}

#[test]
fn overwriting_changes_both_copies_in_place_and_none_unless_the_other_is_whole() {
    let disk = Disk::with(STATE_3);
    let paths = state::NAMES.map(|name| disk.path(name));
    let overwrite = |lines: &str| journal::overwrite(&paths, 3, lines.as_bytes());
    assert!(overwrite("no spare\n").is_err());
    assert_eq!(disk.read("state.json"), STATE_3);

    disk.write("spare.json", "torn");
    for lines in ["shorter\n".into(), "longer\n".repeat(999)] {
        let opened_before = paths.each_ref().map(|path| File::open(path).unwrap());
        overwrite(&lines).unwrap();
        for copy in opened_before.map(|file| io::read_to_string(file).unwrap()) {
            assert_eq!(journal::verify(copy.as_bytes()).unwrap(), lines.as_bytes());
        }
    }

    let spare = disk.read("spare.json");
    disk.write("state.json", "torn");
    assert!(overwrite("the only whole copy\n").is_err());
    assert_eq!(disk.read("spare.json"), spare);
}

#[test]
fn a_reboot_clears_holds_and_settings_but_not_blocks_or_preferences() {
    let disk = Disk::with(STATE_3);
    let stored = load(disk.0.path(), disk.0.path(), "next-boot").unwrap();
    assert_eq!(stored.snapshot, Snapshot::default());
    assert_eq!(Vec::from_iter(stored.blocks), [("GPU-b".into(), None)]);
    assert!(!stored.prefs[&1000].login);
}

#[test]
fn every_cut_and_every_change_to_the_lines_is_noticed_and_half_a_line_at_the_end_is_no_damage() {
    let disk = Disk::with(format!("{STATE_3}[{{\"hold\":["));
    let whole = disk.load();
    assert_eq!((whole.warnings.len(), whole.snapshot.boards.len()), (0, 2));

    disk.write("spare.json", STATE_3);
    let header = STATE_3.find('\n').unwrap();
    let cuts = (0..STATE_3.len()).map(|length| STATE_3.as_bytes()[..length].to_vec());
    let flips = (header..STATE_3.len()).map(|at| {
        let mut bytes = STATE_3.as_bytes().to_vec();
        bytes[at] ^= 1;
        bytes
    });
    for damaged in cuts.chain(flips) {
        disk.write("state.json", &damaged);
        let Stored { snapshot, warnings, .. } = disk.load();
        assert!(
            warnings[0].ends_with("state.damaged; the holds were read from its copy"),
            "{warnings:?}"
        );
        assert_eq!(
            (&snapshot, disk.read("state.damaged").into_bytes()),
            (&whole.snapshot, damaged)
        );
    }
    let Stored { snapshot, warnings, .. } = disk.load();
    assert!(
        snapshot == whole.snapshot && warnings[0].contains("state.json was missing"),
        "{warnings:?}"
    );
}

#[test]
fn a_newer_format_is_refused_and_nothing_is_touched() {
    for (file, newer) in
        [("state.json", "{\"version\":5}\nanything"), ("prefs.json", "{\"version\":2}")]
    {
        let disk = Disk::with(STATE_3);
        disk.write(file, newer);
        disk.write("blocked.json", "damaged");
        let error = load(disk.0.path(), disk.0.path(), "this-boot").unwrap_err();
        assert!(error.to_string().contains("from a newer gpulock"));
        assert_eq!([disk.read(file), disk.read("blocked.json")], [newer, "damaged"]);
        assert_eq!(fs::read_dir(disk.0.path()).unwrap().count(), 3);
    }
}

#[test]
fn the_state_stays_short_however_its_changes_are_saved() {
    let disk = Disk::with(STATE_3);
    let snapshot = disk.load().snapshot;
    let changes = snapshot.changes();
    for save in [StateFile::save, StateFile::save_ahead] {
        let mut file = disk.state_file();
        (0..600).for_each(|_| save(&mut file, &changes, &snapshot).unwrap());
        assert!(disk.read("state.json").len() < 300 << 10);
        assert_eq!(disk.load().snapshot, snapshot);
    }
}
