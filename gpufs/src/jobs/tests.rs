use std::collections::BTreeMap;

use common::jobs::{JobState, Selection, Submission};
use jiff::Timestamp;
use ledger::batch::{Backlog, Batch, MAX_STORED, Record, Submitter};

use ledger::batch::Retention;

use super::{Changes, Database};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn all_by(second: i64) -> Retention {
    Retention { record: at(second), payload: at(second), payload_if_done: at(second) }
}

fn ids(database: &Database) -> Vec<u64> {
    database.finished(0..=u64::MAX, None).unwrap().iter().map(|(record, _)| record.id).collect()
}

/// Stores a job that counts as so many bytes, and has it end at that second.
fn add_finished(database: &mut Database, id: u64, uid: u32, bytes: u64, ended: i64) {
    let asked = Submission { bytes: bytes as usize, ..Submission::default() };
    let by = Submitter { uid, ..Submitter::default() };
    let batch = Batch::new(
        Record { id, by, asked, since: at(ended), ..Record::default() },
        BTreeMap::new(),
    );
    database.add(&batch, b"x").unwrap();
    let mut backlog = Backlog::default();
    backlog.bring_in(batch, at(ended));
    backlog.cancel(Selection::whole(id), uid, at(ended)).unwrap();
    database.save(&Changes::of(&backlog), at(ended)).unwrap();
}

#[test]
fn pruning_drops_what_is_old_and_a_users_oldest_past_the_limit_and_keeps_the_last_id() {
    let dir = tempfile::tempdir().unwrap();
    let mut database = Database::open(&dir.path().join("jobs")).unwrap();
    let large = MAX_STORED * 2 / 5;
    for (id, uid, bytes, ended) in [
        (1, 7, large, 200),
        (2, 8, large, 200),
        (3, 7, large, 200),
        (4, 7, large, 200),
        (5, 8, 0, 100),
    ] {
        add_finished(&mut database, id, uid, bytes, ended);
    }
    database.prune(all_by(150)).unwrap();
    assert_eq!((ids(&database), database.last_id().unwrap()), (vec![2, 3, 4], 5));
    assert!(
        database.payload(1).unwrap().is_empty() && database.tasks(1, 0..=0, 1).unwrap().is_empty()
    );
}

#[test]
fn an_xid_is_a_tasks_only_on_its_boards_and_in_its_time() {
    let dir = tempfile::tempdir().unwrap();
    let mut database = Database::open(&dir.path().join("jobs")).unwrap();
    add_finished(&mut database, 1, 7, 0, 95);
    let xids = [(90, 1, 8), (99, 1, 13), (150, 1, 31), (150, 11, 43), (201, 1, 79), (202, 1, 94)];
    database
        .add_xids(&xids.map(|(second, board, code): (_, u32, _)| (at(second), board.into(), code)))
        .unwrap();
    let task = |from| ledger::batch::Task {
        boards: vec![1.into()],
        started: Some(at(from)),
        ended: Some(at(200)),
        ..Default::default()
    };
    assert_eq!(database.xids(&task(100)).unwrap(), [31, 79]);
    database.prune(all_by(0)).unwrap();
    assert_eq!(database.xids(&task(0)).unwrap(), [13, 31, 79]);
}

#[test]
fn format_1_opens_whole() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("jobs");
    std::fs::write(&path, include_bytes!("../../tests/formats/jobs-1.sqlite")).unwrap();
    let database = Database::open(&path).unwrap();
    let (record, overview) = database.finished(1..=1, None).unwrap().remove(0);
    assert_eq!(
        (record.by.name.as_str(), overview.task.state, overview.task.exit_code),
        ("alice", JobState::Failed, Some(3))
    );

    let [_, array] = &database.backlog().unwrap()[..] else { panic!("job 2 depends on job 1") };
    let asked = &array.record.asked;
    assert_eq!(
        (asked.retries, asked.wish.time_ms, asked.after[0].on.job, asked.umask),
        (2, Some(3_600_000), 1, 0o22)
    );
    assert_eq!(
        array.overview(0..=9).counts,
        [(JobState::Waiting, 1), (JobState::Running, 1), (JobState::Cancelled, 1)].into()
    );
    assert!(array.task(1).unwrap().run.as_ref().unwrap().supervisor.pid > 0);
    assert_eq!(database.payload(2).unwrap().len(), asked.bytes);

    let migrated = rusqlite::Connection::open(&path).unwrap();
    let version = migrated.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
    assert_eq!(version.unwrap(), 2);
}
