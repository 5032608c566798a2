use common::status::HoldKind::*;
use serde_json::Value;

use super::*;

const STATE_1: &str = include_str!("../../tests/formats/state-1.json");
const STATE_2: &str = include_str!("../../tests/formats/state-2.json");
const BLOCKED_1: &str = include_str!("../../tests/formats/blocked-1.json");
const PREFS_1: &str = include_str!("../../tests/formats/prefs-1.json");

fn store_with(state: impl AsRef<[u8]>, boot_id: &str) -> (tempfile::TempDir, Store) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("state.json"), state).unwrap();
    fs::write(dir.path().join("blocked.json"), BLOCKED_1).unwrap();
    fs::write(dir.path().join("prefs.json"), PREFS_1).unwrap();
    let store = Store::new(dir.path(), dir.path(), boot_id.into());
    (dir, store)
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn version_1_opens_whole_and_loses_nothing_when_it_is_written_back() {
    let (_dir, store) = store_with(STATE_1, "this-boot");
    let Stored { state, blocked, prefs, warnings } = store.load().unwrap();
    assert_eq!(warnings, [""; 0]);
    let tenure = state.boards[0].tenure.as_ref().unwrap();
    let kinds: Vec<_> = tenure.holds.iter().map(|hold| hold.term.kind()).collect();
    assert_eq!((tenure.uid, kinds), (1000, vec![Login, Terminal, Process, Timed, Hog]));

    store.save_state(&state).unwrap();
    store.save_blocked(&blocked).unwrap();
    store.save_prefs(&prefs).unwrap();
    let written = fs::read_to_string(&store.state[0]).unwrap();
    assert_eq!(json(written.lines().nth(1).unwrap())["state"], json(STATE_1)["state"]);
    assert_eq!(store.load().unwrap().state, state);
    assert_eq!(json(&fs::read_to_string(&store.blocked).unwrap()), json(BLOCKED_1));
    assert_eq!(json(&fs::read_to_string(&store.prefs).unwrap()), json(PREFS_1));
}

#[test]
fn version_2_opens_whole_with_its_changes_and_is_written_the_same() {
    let (_dir, store) = store_with(STATE_2, "this-boot");
    let Stored { state, warnings, .. } = store.load().unwrap();
    assert_eq!(warnings, [""; 0]);
    let owner =
        |board: &StoredBoard| (board.index.to_string(), board.tenure.as_ref().map(|it| it.uid));
    let owners: Vec<_> = state.boards.iter().map(owner).collect();
    assert_eq!(owners, [("0".into(), None), ("1/mig/0".into(), Some(1002))]);
    let holds = &state.boards[1].tenure.as_ref().unwrap().holds;
    assert_eq!(Vec::from_iter(holds.iter().map(|hold| hold.term.kind())), [Hog]);
    let waiting: Vec<_> = state.queue.waiters.iter().map(|waiter| waiter.uid).collect();
    assert_eq!((waiting, state.queue.rotation), (vec![1003], vec![1003]));

    let mut lines = STATE_2.lines().skip(1);
    let first: Snapshot<State> = serde_json::from_str(lines.next().unwrap()).unwrap();
    store.save_state(&first.state).unwrap();
    lines.for_each(|line| store.save_change(&serde_json::from_str(line).unwrap()).unwrap());
    assert_eq!(store.state.each_ref().map(|path| fs::read_to_string(path).unwrap()), [STATE_2; 2]);
}

#[test]
fn overwriting_changes_both_copies_in_place_and_none_unless_the_other_is_whole() {
    let (_dir, store) = store_with(STATE_2, "this-boot");
    let overwrite = |lines: &str| journal::overwrite(&store.state, 2, lines.as_bytes());
    let read = |path: &PathBuf| fs::read(path).unwrap();
    assert!(overwrite("no spare\n").is_err());
    assert_eq!(read(&store.state[0]), STATE_2.as_bytes());

    fs::write(&store.state[1], "torn").unwrap();
    for lines in ["shorter\n".into(), "longer\n".repeat(999)] {
        let opened_before = store.state.each_ref().map(|path| File::open(path).unwrap());
        overwrite(&lines).unwrap();
        for copy in opened_before.map(|file| io::read_to_string(file).unwrap()) {
            assert_eq!(journal::verify(copy.as_bytes()), Ok(lines.as_bytes()));
        }
    }

    let spare = read(&store.state[1]);
    fs::write(&store.state[0], "torn").unwrap();
    assert!(overwrite("the only whole copy\n").is_err());
    assert_eq!(read(&store.state[1]), spare);
}

#[test]
fn a_reboot_clears_holds_and_settings_but_not_blocks_or_preferences() {
    let stored = store_with(STATE_2, "next-boot").1.load().unwrap();
    assert_eq!(stored.state, State::default());
    assert_eq!(Vec::from_iter(stored.blocked), [("GPU-b".into(), None)]);
    assert!(!stored.prefs[&1000].login);
}

#[test]
fn every_cut_and_every_change_to_the_lines_is_noticed_and_half_a_line_at_the_end_is_no_damage() {
    let (dir, store) = store_with(format!("{STATE_2}{{\"tenures\":[["), "this-boot");
    let whole = store.load().unwrap();
    assert_eq!((whole.warnings.len(), whole.state.boards.len()), (0, 2));

    fs::write(&store.state[1], STATE_2).unwrap();
    let header = STATE_2.find('\n').unwrap();
    let cuts = (0..STATE_2.len()).map(|length| STATE_2.as_bytes()[..length].to_vec());
    let flips = (header..STATE_2.len()).map(|at| {
        let mut bytes = STATE_2.as_bytes().to_vec();
        bytes[at] ^= 1;
        bytes
    });
    for damaged in cuts.chain(flips) {
        fs::write(&store.state[0], &damaged).unwrap();
        let Stored { state, warnings, .. } = store.load().unwrap();
        assert!(
            warnings[0].ends_with("state.damaged; the holds were read from its copy"),
            "{warnings:?}"
        );
        assert_eq!(
            (&state, fs::read(dir.path().join("state.damaged")).unwrap()),
            (&whole.state, damaged)
        );
    }
    let Stored { state, warnings, .. } = store.load().unwrap();
    assert!(state == whole.state && warnings[0].contains("state.json was missing"), "{warnings:?}");
}

#[test]
fn a_newer_format_is_refused_and_nothing_is_touched() {
    for (file, newer) in
        [("state.json", "{\"version\":3}\nanything"), ("prefs.json", "{\"version\":2}")]
    {
        let (dir, store) = store_with(STATE_2, "this-boot");
        fs::write(dir.path().join(file), newer).unwrap();
        fs::write(&store.blocked, "damaged").unwrap();
        assert!(store.load().unwrap_err().contains("from a newer gpulock"));
        assert_eq!(fs::read_to_string(dir.path().join(file)).unwrap(), newer);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 3);
        assert!(store.blocked.exists());
    }
}
