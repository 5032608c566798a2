//! What users do to jobs: submit and cancel. Call these on the user's lane.

use std::collections::{BTreeMap, BTreeSet};

use common::Uid;
use common::jobs::{Changed, JobId, Selection, Submission, Trial};
use jiff::Timestamp;
use ledger::batch::{Backlog, Batch, Record, Submitter};
use ledger::{HAND_OVER_TIMEOUT, JobStep, Refusal, Tick};
use nix::unistd::{User, geteuid};

use super::desk::{self, Desk};
use super::sessions;
use crate::engine::transaction::Transaction;
use crate::engine::{Engine, NAME_TIMEOUT, admin, presence, requests};
use crate::host::caller::Caller;
use crate::host::{clock, job_cgroups};

/// Returns the record of a job that the daemon could run, as yet without an id.
pub fn check(
    engine: &'static Engine,
    (caller, gid): (&Caller, u32),
    asked: Submission,
    arrived: Tick,
) -> Result<Record, Refusal> {
    let (mut asked, by) = (Backlog::tidy(asked)?, submitter(caller, gid)?);
    let begin = read_begin(asked.begin.take().as_deref())?;
    engine.names.prepare(by.uid, arrived + NAME_TIMEOUT);
    requests::learn_limits(engine, by.uid, arrived + HAND_OVER_TIMEOUT);
    let mut transaction = Transaction::begin(engine, Some(by.uid));
    transaction.wait_while(arrived + HAND_OVER_TIMEOUT, |ledger| ledger.is_starting(clock::now()));
    let asked = Submission { wish: transaction.ledger.check_wish(by.uid, &asked.wish)?, ..asked };
    transaction.ledger.check_booked(by.uid, &asked.wish)?;
    drop(transaction);
    presence::check_before_job(engine, caller);
    Ok(Record { by, asked, begin, ..Record::default() })
}

pub(super) fn read_begin(text: Option<&str>) -> Result<Option<Timestamp>, Refusal> {
    let read =
        |text| formats::moment::parse_begin(text, Timestamp::now(), &formats::moment::zone());
    text.map(read).transpose().map_err(Refusal::bad_value)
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
        find_submitted(&mut desk, dependency.on)?;
    }
    let mut batch = Batch::new(record, BTreeMap::new());
    desk.backlog().admit(&batch)?;
    let id = engine.core.lock().ledger.new_job_id();
    (batch.record.id, batch.record.since) = (id, Timestamp::now());
    let uptime = (engine.launch.boot_id.clone(), clock::now());
    batch.record.uptime = batch.record.asked.timeout_ms.map(|_| uptime);
    desk.write(|database| database.add(&batch, payload))?;
    let user = batch.record.user();
    desk.take_up(batch);
    engine.update(|it| it.announce_job(user, Selection::whole(id), JobStep::Submitted, user));
    sessions::open_soon(engine, user);
    // What is left to store is only what follows from the record, as a failed dependency does.
    let _ = desk.finish();
    Ok(id)
}

pub(super) fn find_submitted(desk: &mut Desk, selection: Selection) -> Result<Record, Refusal> {
    Some(find(desk, selection)?).filter(|it| !it.is_run).ok_or(Refusal::NotSubmitted(selection.job))
}

/// Puts a job in the backlog, and returns its record.
fn find(desk: &mut Desk, selection: Selection) -> Result<Record, Refusal> {
    if desk.backlog().get(selection.job).is_none() {
        desk.save_runs();
        desk.bring_in(selection.job)?;
    }
    let record = desk.backlog().get(selection.job).map(|batch| batch.record.clone());
    record.ok_or_else(|| {
        match desk.engine.read(|view| view.ledger.attached_jobs()).contains_key(&selection.job) {
            true => Refusal::NotSubmitted(selection.job),
            false => Refusal::UnknownJob(selection),
        }
    })
}

pub(super) fn changed(mut desk: Desk, tasks: usize) -> Changed {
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
        None => find(&mut Desk::open(engine)?, selection)?.user(),
    };
    check_rights(engine, caller, user, selection)?;
    if !attached.is_empty() {
        engine.update(|ledger| ledger.cancel_attached(&attached, caller.user));
        return Ok(Changed { tasks: 1, unsaved: None });
    }
    let mut desk = Desk::open(engine)?;
    find(&mut desk, selection)?;
    let tasks = cancel_submitted(&desk, user, selection, caller.user)?;
    Ok(changed(desk, tasks))
}

/// The user database can stall, so do not call this at the desk.
pub(super) fn check_rights(
    engine: &Engine,
    caller: &Caller,
    user: Uid,
    job: Selection,
) -> Result<(), Refusal> {
    match caller.speaks_for(user) {
        true => Ok(()),
        false => admin::check(engine, caller).map(drop).map_err(|refusal| match refusal {
            Refusal::NotAdmin { .. } => Refusal::NotYourJob(job.job),
            other => other,
        }),
    }
}

fn cancel_submitted(
    desk: &Desk,
    user: Uid,
    selection: Selection,
    by: Uid,
) -> Result<usize, Refusal> {
    let unfinished = desk.backlog().cancel(selection, by, Timestamp::now())?;
    Ok(desk.engine.update(|ledger| {
        let tasks = unfinished + ledger.cancel_remains(selection);
        if tasks > 0 {
            ledger.announce_job(user, selection, JobStep::Cancelled, by);
        }
        tasks
    }))
}

/// Cancels all of one user's jobs, or else of the caller's own.
pub fn cancel_all(
    engine: &'static Engine,
    caller: &Caller,
    user: Option<Uid>,
) -> Result<Changed, Refusal> {
    if user.is_some_and(|user| !caller.speaks_for(user)) {
        admin::check(engine, caller)?;
    }
    let users = user.map_or(BTreeSet::from([caller.uid, caller.user]), |user| [user].into());
    let (desk, mut tasks) = (Desk::open(engine)?, 0);
    for user in &users {
        let ids = desk.backlog().ids_of(*user);
        // The latest go first, so that none ends for its dependency's sake instead.
        for job in ids.into_iter().rev().map(Selection::whole) {
            tasks += cancel_submitted(&desk, *user, job, caller.user).unwrap_or(0);
        }
    }
    let changed = changed(desk, tasks);
    engine.update(|ledger| {
        let mut attached = ledger.attached_jobs();
        attached.retain(|_, id| users.contains(&id.user));
        ledger.cancel_attached(&attached, caller.user);
        Ok(Changed { tasks: tasks + attached.len(), ..changed })
    })
}

/// Starts a unit as a task's would be, with no board and no record.
pub fn try_out(engine: &'static Engine, caller: &Caller, uid: Uid) -> Result<Trial, Refusal> {
    if caller.uid != 0 {
        return Err(Refusal::SpeaksForAnother);
    }
    let failed = |why| Refusal::trouble("start a job", why);
    let User { name, gid, .. } = crate::jobs::look_up(uid).map_err(failed)?;
    let unit = engine.jobs.launcher.try_out(&Submitter { uid, gid: gid.as_raw(), name });
    let no_cgroup = job_cgroups::check().err().map(|error| error.to_string());
    Ok(Trial { unit: unit.map_err(failed)?, no_cgroup, unenforced: crate::jobs::unenforced() })
}
