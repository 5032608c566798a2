//! What users do to jobs: submit, cancel and retry. Call these on the user's lane.

use std::collections::BTreeMap;

use common::Uid;
use common::jobs::{Changed, JobId, Selection, Submission};
use jiff::Timestamp;
use ledger::batch::{Backlog, Batch, Record, Submitter};
use ledger::{HAND_OVER_TIMEOUT, Refusal, Tick};
use nix::unistd::{User, geteuid};

use super::desk::{self, Desk};
use crate::engine::transaction::Transaction;
use crate::engine::{Engine, NAME_TIMEOUT, admin, presence, requests};
use crate::host::caller::Caller;
use crate::host::clock;

/// Returns the record of a job that the daemon could run, as yet without an id.
pub fn check(
    engine: &'static Engine,
    (caller, gid): (&Caller, u32),
    asked: Submission,
    arrived: Tick,
) -> Result<Record, Refusal> {
    let (asked, by) = (Backlog::tidy(asked)?, submitter(caller, gid)?);
    engine.names.prepare(by.uid, arrived + NAME_TIMEOUT);
    requests::learn_limits(engine, by.uid, arrived + HAND_OVER_TIMEOUT);
    let mut transaction = Transaction::begin(engine, Some(by.uid));
    transaction.wait_while(arrived + HAND_OVER_TIMEOUT, |ledger| ledger.is_starting(clock::now()));
    let asked = Submission { wish: transaction.ledger.check_wish(by.uid, &asked.wish)?, ..asked };
    drop(transaction);
    presence::check_before_job(engine, caller);
    Ok(Record { by, asked, ..Record::default() })
}

/// A job has its caller's rights, so under sudo it is root's.
fn submitter(caller: &Caller, gid: u32) -> Result<Submitter, Refusal> {
    let (uid, own) = (caller.uid, geteuid());
    if !own.is_root() && own.as_raw() != uid {
        return Err(Refusal::CannotSubmit(
            "this daemon is not root's, and can run only its own user's",
        ));
    }
    // The job would run outside the container, where its paths mean something else.
    if caller.process.is_none() || caller.inner_pid.is_some() {
        return Err(Refusal::CannotSubmit("you are in a container or another pid namespace"));
    }
    match User::from_uid(uid.into())
        .map_err(|error| Refusal::trouble("look up your account", error))?
    {
        None if own.is_root() => Err(Refusal::CannotSubmit("your uid has no account")),
        user => Ok(Submitter { uid, gid, name: user.map(|user| user.name).unwrap_or_default() }),
    }
}

/// Returns the job's id once it is on the disk.
pub fn submit(engine: &'static Engine, record: Record, payload: &[u8]) -> Result<JobId, Refusal> {
    let mut desk = Desk::open(engine)?;
    if let Some(id) = desk.read(|database| database.submitted(record.user(), record.asked.token))? {
        return Ok(id);
    }
    for dependency in &record.asked.after {
        find(&mut desk, dependency.on)?;
    }
    let mut batch = Batch::new(record, BTreeMap::new());
    desk.backlog().admit(&batch)?;
    let id = engine.core.lock().ledger.new_job_id();
    (batch.record.id, batch.record.since) = (id, Timestamp::now());
    desk.write(|database| database.add(&batch, payload))?;
    desk.backlog().bring_in(batch, Timestamp::now());
    // What is left to store is only what follows from the record, as a failed dependency does.
    let _ = desk.finish();
    Ok(id)
}

/// Puts a submitted job in the backlog, and returns its user.
fn find(desk: &mut Desk, selection: Selection) -> Result<Uid, Refusal> {
    desk.bring_in(selection.job)?;
    let user = desk.backlog().get(selection.job).map(|batch| batch.record.user());
    user.ok_or_else(|| {
        match desk.engine.read(|view| view.ledger.attached_jobs()).contains_key(&selection.job) {
            true => Refusal::NotSubmitted(selection.job),
            false => Refusal::UnknownJob(selection),
        }
    })
}

fn changed(mut desk: Desk, tasks: usize) -> Changed {
    Changed { tasks, unsaved: desk.finish().err().map(|refusal| desk::why(&refusal).into()) }
}

pub fn cancel(
    engine: &'static Engine,
    caller: &Caller,
    selection: Selection,
) -> Result<Changed, Refusal> {
    let mut attached = engine.read(|view| view.ledger.attached_jobs());
    attached.retain(|job, _| selection == Selection::whole(*job));
    let user = match attached.values().next() {
        Some(id) => id.user,
        None => find(&mut Desk::open(engine)?, selection)?,
    };
    // The user database can stall, so it is not asked at the desk.
    if !caller.speaks_for(user) {
        admin::check(engine, caller).map_err(|refusal| match refusal {
            Refusal::NotAdmin { .. } => Refusal::NotYourJob(selection.job),
            other => other,
        })?;
    }
    if !attached.is_empty() {
        engine.update(|ledger| ledger.cancel_attached(&attached, caller.user));
        return Ok(Changed { tasks: 1, unsaved: None });
    }
    let mut desk = Desk::open(engine)?;
    find(&mut desk, selection)?;
    let tasks = desk.backlog().cancel(selection, caller.user, Timestamp::now())?;
    Ok(changed(desk, tasks))
}

pub fn cancel_all(engine: &'static Engine, caller: &Caller) -> Result<Changed, Refusal> {
    let desk = Desk::open(engine)?;
    let mut backlog = desk.backlog();
    let own = backlog.jobs_from(0).filter(|batch| caller.speaks_for(batch.record.user()));
    // The latest go first, so that none ends for its dependency's sake instead.
    let own = Vec::from_iter(own.map(|batch| Selection::whole(batch.record.id))).into_iter().rev();
    let tasks: usize =
        own.filter_map(|it| backlog.cancel(it, caller.user, Timestamp::now()).ok()).sum();
    drop(backlog);
    let changed = changed(desk, tasks);
    engine.update(|ledger| {
        let mut attached = ledger.attached_jobs();
        attached.retain(|_, id| caller.speaks_for(id.user));
        ledger.cancel_attached(&attached, caller.user);
        Ok(Changed { tasks: tasks + attached.len(), ..changed })
    })
}

/// Only a job's own user, or root, can have it run again.
pub fn retry(
    engine: &'static Engine,
    caller: &Caller,
    selection: Selection,
) -> Result<Changed, Refusal> {
    requests::learn_limits(engine, caller.uid, clock::now() + HAND_OVER_TIMEOUT);
    let mut desk = Desk::open(engine)?;
    let user = find(&mut desk, selection)?;
    if ![0, user].contains(&caller.uid) {
        return Err(Refusal::NotYourJob(selection.job));
    }
    let asked = desk.backlog().get(selection.job).map(|batch| batch.record.asked.clone());
    let Submission { wish, after, .. } = asked.unwrap_or_default();
    Transaction::begin(engine, Some(user)).ledger.check_retry(user, &wish)?;
    for dependency in after {
        desk.bring_in(dependency.on.job)?;
    }
    let tasks = desk.backlog().retry(selection, Timestamp::now())?;
    Ok(changed(desk, tasks))
}
