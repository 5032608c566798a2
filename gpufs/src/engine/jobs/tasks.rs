//! What a task's own processes say: that it is about to start, and that it has ended.
//!
//! A try is on the disk, with its one process, before that process learns what to run. So however
//! often a supervisor is launched for it, the command runs at most once.

use common::jobs::{Exit, Start, Submission, TaskId, log_path};
use common::protocol::Granted;
use common::text::{escape, shorten};
use jiff::Timestamp;
use ledger::batch::Run;
use ledger::{Ledger, Refusal, RequestId};

use super::desk::Desk;
use crate::engine::transaction::Transaction;
use crate::engine::{Engine, remains, requests};
use crate::host::caller::Caller;
use crate::host::procfs;
use crate::host::watch::Pinned;

const MAX_NOTE: usize = 300;

/// Makes the caller the task's first process, and returns what it is to run, with the payload.
pub fn start(
    engine: &'static Engine,
    caller: &Caller,
    token: u64,
) -> Result<(Start, Vec<u8>), Refusal> {
    let process = caller.process.ok_or(Refusal::OtherNamespace)?;
    let parent = procfs::stat(process.pid).and_then(|own| procfs::stat(own.parent));
    let supervisor = parent.map_err(|_| Refusal::NoSuchProcess { pid: process.pid })?.id;
    let run =
        Run { boot_id: engine.launch.boot_id.clone(), token, process, supervisor, seen: None };
    let (id, pinned) = (RequestId { user: caller.uid, token }, Pinned::open(process)?);
    if engine.read(|view| view.ledger.has_boards(id)) {
        remains::enclose(engine, &pinned, None);
    }

    let mut desk = Desk::open(engine)?;
    let (task, granted) = bind(engine, id, &run, &pinned)?;
    begin(&mut desk, id, task, &run, granted).inspect_err(|_| {
        let _ = desk.finish();
        requests::withdraw(engine, id);
    })
}

/// Has the task's holds end with the process.
fn bind(
    engine: &'static Engine,
    id: RequestId,
    run: &Run,
    pinned: &Pinned,
) -> Result<(TaskId, Granted), Refusal> {
    let mut transaction = Transaction::begin(engine, None);
    transaction
        .watcher
        .add(pinned)
        .map_err(|error| Refusal::trouble("watch the process", error))?;
    let (task, boards) = transaction.ledger.start_task(id, run.process, run.supervisor)?;
    let granted = engine.view(&transaction.ledger).granted(id, &boards);
    transaction.finish();
    // The next daemon would take boards that it finds unbound from under the job.
    match transaction.state_file.is_behind() {
        true => Err(Refusal::trouble("store the hold", "its file system fails")),
        false => Ok((task, granted)),
    }
}

fn begin(
    desk: &mut Desk,
    id: RequestId,
    task: TaskId,
    run: &Run,
    granted: Granted,
) -> Result<(Start, Vec<u8>), Refusal> {
    // The process asks again if the last daemon has died before answering.
    let is_repeat = desk.backlog().run_of(id).is_some_and(|known| known.process == run.process);
    if !is_repeat && !desk.backlog().may_start(id.user, task) {
        return Err(Refusal::NoSuchJob);
    }
    let index = task.index.unwrap_or(0);
    let payload = desk.write(|database| database.payload(task.job))?;
    let asked = desk.backlog().get(task.job).ok_or(Refusal::NoSuchJob)?.record.asked.clone();
    if !is_repeat {
        let before = desk.backlog().start(task, run, &granted.indexes, Timestamp::now());
        desk.save().inspect_err(|_| desk.backlog().undo_start(task, &before, Timestamp::now()))?;
        desk.records.setbacks.remove(&id.user);
        let _ = desk.finish();
        let begun = desk.backlog().get(task.job).and_then(|it| it.beginning(index));
        begun.into_iter().for_each(|it| desk.engine.update(|ledger| ledger.announce_beginning(it)));
    }
    let tries = desk.backlog().get(task.job).and_then(|it| Some(it.task(index)?.tries));
    let asked = Submission {
        log: log_path(&asked.log, task),
        error_log: asked.error_log.as_ref().map(|log| log_path(log, task)),
        bytes: payload.len(),
        ..asked
    };
    Ok((Start { id: task, granted, asked, restarts: tries.unwrap_or(1) - 1 }, payload))
}

/// Only a job's first process is believed, and only about that job.
pub fn note(engine: &Engine, caller: &Caller, text: &str) -> Result<(), Refusal> {
    let process = caller.process.ok_or(Refusal::OtherNamespace)?;
    engine.jobs.add_note(process, &shorten(&escape(text), MAX_NOTE));
    Ok(())
}

/// Returns `None` once the end is on the disk, and `Some` while what the command has left runs on. Only the
/// try's own supervisor is believed.
pub fn end(
    engine: &'static Engine,
    caller: &Caller,
    token: u64,
    exit: Exit,
) -> Result<Option<bool>, Refusal> {
    let id = RequestId { user: caller.uid, token };
    let running = |ledger: &Ledger| ledger.job(id).filter(|job| !job.has_ended()).cloned();
    if let Some(job) = engine.update(|ledger| running(ledger)) {
        remains::look(engine, id, &job);
    }
    if engine.read(|view| running(view.ledger)).is_some() {
        return Ok(Some(true));
    }
    let mut desk = Desk::open(engine)?;
    if desk.backlog().run_of(id).is_some_and(|run| Some(run.supervisor) == caller.process) {
        desk.backlog().end(id, Some(exit), Timestamp::now());
    }
    desk.finish()?;
    if desk.backlog().run_of(id).is_none() {
        engine.jobs.stops.forget(id);
    }
    Ok(None)
}
