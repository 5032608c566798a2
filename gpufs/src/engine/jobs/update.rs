//! `gpulock update` and `retry`. Call these on the user's lane.

use common::Uid;
use common::jobs::{Changed, Selection, Update, Wish};
use jiff::Timestamp;
use ledger::batch::Record;
use ledger::{HAND_OVER_TIMEOUT, Invalid, JobStep, Refusal, RequestId};

use super::commands::{changed, check_rights, find_submitted, read_begin};
use super::desk::Desk;
use super::sessions;
use crate::engine::transaction::Transaction;
use crate::engine::{Engine, requests};
use crate::host::caller::Caller;
use crate::host::clock;

/// Opens the desk with the job in the backlog, if the caller may change it, and returns its record.
fn open(
    engine: &'static Engine,
    caller: &Caller,
    selection: Selection,
) -> Result<(Desk, Record), Refusal> {
    let user = find_submitted(&mut Desk::open(engine)?, selection)?.user();
    // A container speaks for its maker, but must not start what runs outside it.
    check_rights(engine, &Caller { user: caller.uid, ..*caller }, user, selection)?;
    requests::learn_limits(engine, user, clock::now() + HAND_OVER_TIMEOUT);
    let mut desk = Desk::open(engine)?;
    let record = find_submitted(&mut desk, selection)?;
    Ok((desk, record))
}

/// Returns the record as it is to be, unless no wait could meet that.
fn updated(engine: &'static Engine, old: &Record, update: &Update) -> Result<Record, Refusal> {
    let mut new = old.updated(update, read_begin(update.begin.as_deref())?, Timestamp::now())?;
    let (user, wish) = (old.user(), &mut new.asked.wish);
    let ledger = &Transaction::begin(engine, Some(user)).ledger;
    if update.applied_to(&old.asked.wish) != old.asked.wish {
        // A limit that was lowered since the submission leaves the job's own time alone.
        let asked =
            Wish { time_ms: wish.time_ms.filter(|_| update.time.is_some()), ..wish.clone() };
        ledger.check_wish(user, &asked)?;
    }
    update.booking.map_or(Ok(()), |_| ledger.check_booked(user, wish))?;
    Ok(new)
}

fn take_up(desk: &Desk, old: &Record, new: Record) {
    if new != *old {
        desk.engine.update(|ledger| ledger.withdraw_tasks(new.id));
        desk.backlog().update(new, Timestamp::now());
    }
}

pub fn update(
    engine: &'static Engine,
    caller: &Caller,
    selection: Selection,
    update: &Update,
) -> Result<Changed, Refusal> {
    let attached = engine.read(|view| view.ledger.attached_jobs()).remove(&selection.job);
    if let Some(id) = attached.filter(|_| selection.range.is_none()) {
        return update_attached(engine, caller, (id, selection), update);
    }
    let (desk, record) = open(engine, caller, selection)?;
    let (user, waiting) = (record.user(), desk.backlog().waiting_in(selection)?);
    let running = engine.read(|view| view.ledger.running_jobs(selection));
    let running = if update.time.is_some() { running } else { Vec::new() };
    if waiting == 0 && (running.is_empty() || update.needs_waiting()) {
        return Err(Refusal::NothingToUpdate(selection));
    } else if selection.range.is_some() && waiting > 0 {
        return Err(Refusal::Invalid(Invalid::PartOfArray(selection.job)));
    }
    let new = selection.range.is_none().then(|| updated(engine, &record, update)).transpose()?;
    if let Some(length) = update.time {
        let limits = change(engine, user, |ledger| ledger.set_time_limits(&running, length))?;
        for (id, time) in running.iter().zip(limits) {
            desk.edit_running(*id, |task| task.time_ms = Some(time.as_millis() as u64));
        }
        desk.backlog().touch_running(Timestamp::now());
    }
    new.into_iter().for_each(|new| take_up(&desk, &record, new));
    engine.update(|ledger| ledger.announce_job(user, selection, JobStep::Updated, caller.user));
    Ok(changed(desk, waiting + running.len()))
}

fn change<T>(
    engine: &'static Engine,
    user: Uid,
    command: impl FnOnce(&mut ledger::Ledger) -> T,
) -> T {
    let mut transaction = Transaction::begin(engine, Some(user));
    let outcome = command(&mut transaction.ledger);
    transaction.finish();
    outcome
}

fn update_attached(
    engine: &'static Engine,
    caller: &Caller,
    (id, selection): (RequestId, Selection),
    update: &Update,
) -> Result<Changed, Refusal> {
    check_rights(engine, caller, id.user, selection)?;
    if update.needs_record() {
        return Err(Refusal::NotSubmitted(selection.job));
    }
    requests::learn_limits(engine, id.user, clock::now() + HAND_OVER_TIMEOUT);
    change(engine, id.user, |ledger| {
        match update.time.filter(|_| !update.first) {
            _ if !ledger.has_boards(id) => ledger.update_waiter(id, update.time, update.first)?,
            Some(length) => drop(ledger.set_time_limits(&[id], length)?),
            None => return Err(Refusal::NothingToUpdate(selection)),
        }
        ledger.announce_job(id.user, selection, JobStep::Updated, caller.user);
        Ok(Changed { tasks: 1, unsaved: None })
    })
}

pub fn retry(
    engine: &'static Engine,
    caller: &Caller,
    selection: Selection,
    update: &Update,
) -> Result<Changed, Refusal> {
    let (mut desk, record) = open(engine, caller, selection)?;
    if desk.read(|database| database.payload(selection.job))?.is_empty() {
        return Err(Refusal::NoEnvironment(selection.job));
    }
    let (user, new) = (record.user(), updated(engine, &record, update)?);
    Transaction::begin(engine, Some(user)).ledger.check_retry(user, &new.asked.wish)?;
    for dependency in &record.asked.after {
        desk.bring_in(dependency.on.job)?;
    }
    let tasks = desk.backlog().retry(selection, Timestamp::now())?;
    take_up(&desk, &record, new);
    engine.update(|ledger| ledger.announce_job(user, selection, JobStep::Retried, caller.user));
    sessions::open_soon(engine, user);
    Ok(changed(desk, tasks))
}
