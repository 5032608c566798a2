//! Bookings and drains. Each change is on disk before its caller hears of it, or else it is undone.

use std::time::Duration;

use common::Index;
use common::protocol::{Book, Booked, Drain, Rebook};
use jiff::Timestamp;
use ledger::{BookingId, HAND_OVER_TIMEOUT, Ledger, Refusal};
use nix::unistd::User;

use super::admin::{self, Admin};
use super::transaction::Transaction;
use super::{Engine, NAME_TIMEOUT, requests};
use crate::host::caller::Caller;
use crate::host::clock;

pub fn book(engine: &'static Engine, caller: &Caller, book: &Book) -> Result<Booked, Refusal> {
    let (user, start) = (caller.user, read_time(&book.at)?);
    requests::learn_limits(engine, user, clock::now() + HAND_OVER_TIMEOUT);
    engine.names.prepare(user, clock::now() + NAME_TIMEOUT);
    let span = (start, Duration::from_millis(book.length_ms));
    let account =
        User::from_uid(user.into()).map_err(|it| Refusal::trouble("look up your account", it))?;
    let name = account
        .ok_or_else(|| Refusal::bad_value("Your uid has no account, so it cannot book"))?
        .name;
    let id = change(engine, caller, |ledger| {
        ledger.set_account(user, Some(name));
        ledger.book(user, &book.selectors, span, book.note.as_deref())
    })?;
    answer(engine, id)
}

pub fn rebook(engine: &'static Engine, caller: &Caller, asked: &Rebook) -> Result<Booked, Refusal> {
    let (id, start) = (asked.id, asked.at.as_deref().map(read_time).transpose()?);
    requests::learn_limits(engine, caller.user, clock::now() + HAND_OVER_TIMEOUT);
    change_booking(engine, caller, |ledger, is_admin| {
        ledger.rebook(id, (caller.user, is_admin), start, asked.length)
    })?;
    answer(engine, id)
}

pub fn unbook(engine: &'static Engine, caller: &Caller, id: BookingId) -> Result<(), Refusal> {
    change_booking(engine, caller, |ledger, is_admin| ledger.unbook(id, caller.user, is_admin))
}

/// The user database is asked whether the caller is an administrator only if the booking is another's.
fn change_booking(
    engine: &'static Engine,
    caller: &Caller,
    command: impl Fn(&mut Ledger, bool) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let attempt = |is_admin| change(engine, caller, |ledger| command(ledger, is_admin));
    match attempt(false) {
        Err(Refusal::NotYourBooking { .. }) if admin::check(engine, caller).is_ok() => {
            attempt(true)
        }
        outcome => outcome,
    }
}

pub fn drain(engine: &'static Engine, caller: &Caller, drain: &Drain) -> Result<Booked, Refusal> {
    let (by, start) =
        (admin::check(engine, caller)?, drain.at.as_deref().map(read_time).transpose()?);
    let id = change(engine, caller, |ledger| {
        ledger.drain(by.user(), &drain.boards, start, drain.reason.as_deref())
    })?;
    answer(engine, id)
}

pub fn undrain(
    engine: &'static Engine,
    caller: &Caller,
    boards: &[String],
) -> Result<Vec<Index>, Refusal> {
    let by: Admin = admin::check(engine, caller)?;
    change(engine, caller, |ledger| ledger.undrain(by.user(), boards))
}

fn read_time(text: &str) -> Result<Timestamp, Refusal> {
    formats::moment::parse(text, Timestamp::now(), &formats::moment::zone())
        .map_err(Refusal::bad_value)
}

/// A booking of a second can be over by the time that it is stored.
fn answer(engine: &Engine, id: BookingId) -> Result<Booked, Refusal> {
    engine.read(|view| view.booked(id)).ok_or(Refusal::NoSuchBooking { id })
}

/// Gives the ledger a command that changes its calendar, and stores that.
fn change<T>(
    engine: &'static Engine,
    caller: &Caller,
    command: impl FnOnce(&mut Ledger) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let (zone, mut kept) = (formats::moment::zone(), engine.data_files.lock());
    let mut transaction = Transaction::begin(engine, Some(caller.user));
    transaction
        .wait_while(clock::now() + HAND_OVER_TIMEOUT, |ledger| ledger.is_starting(clock::now()));
    transaction.ledger.set_zone(zone);
    let before = transaction.ledger.calendar().clone();
    let outcome = command(&mut transaction.ledger)?;
    transaction.finish();
    drop(transaction);
    kept.save_calendar(engine).map(|()| outcome).map_err(|error| {
        engine.update(|ledger| ledger.set_calendar(before));
        Refusal::trouble("store the bookings", error)
    })
}
