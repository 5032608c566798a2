//! Taking and releasing holds, for the files and the command line.

use std::time::Duration;

use common::protocol::{Lock, Unlock, Until, Which};
use common::{Index, Uid};
use ledger::{
    Admission, HAND_OVER_TIMEOUT, Refusal, Request, RequestId, Scope, Term, Tick, Uuid, Waiter,
    Want,
};

use super::pending::Client;
use super::transaction::{Core, Transaction};
use super::{Engine, NAME_TIMEOUT, admin, jobs, presence, remains};
use crate::host::caller::Caller;
use crate::host::clock;
use crate::host::watch::Pinned;

/// A board also comes free by time alone, which nobody announces, so a caller looks again this often.
pub(super) const RECHECK_PERIOD: Duration = Duration::from_millis(100);

/// Gets the boards, stored, or none. Waits until the deadline for any that are changing hands.
pub fn acquire(
    engine: &'static Engine,
    request: &Request,
    deadline: Tick,
) -> Result<Vec<Uuid>, Refusal> {
    let holder = request.hold.term.process().map(Pinned::open).transpose()?;
    learn_limits(engine, request.hold.user, deadline);
    acquire_pinned(engine, request, holder.as_slice(), deadline)
}

pub(super) fn acquire_pinned(
    engine: &'static Engine,
    request: &Request,
    holder: &[Pinned],
    deadline: Tick,
) -> Result<Vec<Uuid>, Refusal> {
    acquire_within(
        &mut Transaction::begin(engine, Some(request.hold.user)),
        request,
        holder,
        deadline,
    )
}

pub(super) fn acquire_within(
    transaction: &mut Transaction,
    request: &Request,
    holder: &[Pinned],
    deadline: Tick,
) -> Result<Vec<Uuid>, Refusal> {
    loop {
        prepare_to_decide(transaction);
        match transaction.ledger.request(request, deadline)? {
            Admission::AskAgain => transaction.wait(deadline.min(clock::now() + RECHECK_PERIOD)),
            Admission::Accepted(proposal) => match transaction.commit(proposal, holder)? {
                Some(boards) => {
                    transaction.serve_queue();
                    return Ok(boards);
                }
                None => transaction.catch_up(),
            },
        }
    }
}

/// Serves a command. Unless it is refused, the caller hears through `client`, now or when its turn comes.
pub fn lock(
    engine: &'static Engine,
    caller: &Caller,
    lock: &Lock,
    arrived: Tick,
    client: Client,
) -> Result<(), Refusal> {
    let hold = match lock.until {
        Until::Job => caller.hold_for_process(None, arrived)?,
        Until::Process(pid) => caller.hold_for_process(Some(pid), arrived)?,
        Until::Terminal => caller.hold(caller.terminal_term()?, arrived),
        Until::Milliseconds(span) => {
            caller.hold(Term::Timed { until: arrived + Duration::from_millis(span) }, arrived)
        }
        Until::Hog => caller.hold(Term::Hog, arrived),
        Until::Extension(span) => {
            let id = RequestId { user: caller.user, token: lock.token };
            return extend(
                engine,
                id,
                &lock.selectors.boards,
                Duration::from_millis(span),
                &client,
            );
        }
    };
    if let (Until::Job, Some(process)) = (lock.until, hold.term.process()) {
        let unit = jobs::unit_for_run(engine, hold.user, process, lock.terms.host)?;
        remains::enclose(engine, &Pinned::open(process)?, unit);
        jobs::sessions::open_for_run(engine, caller);
        presence::check_before_job(engine, caller);
    }
    let may_be_inside_job = lock.wait && engine.read(|view| view.ledger.has_jobs());
    let ancestors = if may_be_inside_job { caller.lineage() } else { Vec::new() };
    engine.names.prepare(hold.user, arrived + NAME_TIMEOUT);
    learn_limits(engine, hold.user, arrived + HAND_OVER_TIMEOUT);

    let id = RequestId { user: hold.user, token: lock.token };
    let mut transaction = Transaction::begin(engine, Some(hold.user));
    // After a restart a waiter has its place, even if the driver cannot yet say which boards there are.
    if transaction.ledger.rejoin(id) {
        park(transaction, id, client);
        return Ok(());
    }
    transaction.wait_while(arrived + HAND_OVER_TIMEOUT, |ledger| ledger.is_starting(clock::now()));
    let process = caller.process.ok_or(Refusal::OtherNamespace)?;
    let mut waiter = transaction.ledger.interpret(lock, hold, Some(process), &ancestors)?;
    waiter.hold.label = transaction.ledger.label(lock);
    let queued = transaction.ledger.to_queue(lock, &waiter);
    drop(transaction);

    if let Some(waiter) = queued {
        return wait_in_line(engine, &waiter, client);
    }
    let request = Request { want: Want::Any(waiter.boards.clone()), hold: waiter.hold.clone() };
    let holder = request.hold.term.process().map(Pinned::open).transpose()?;
    let boards = acquire_pinned(engine, &request, holder.as_slice(), arrived + HAND_OVER_TIMEOUT)
        .map_err(|refusal| engine.read(|view| view.advise(refusal, &waiter)))?;
    let mut transaction = Transaction::begin(engine, None);
    transaction.deliver(id, &boards, &client);
    transaction.finish();
    Ok(())
}

fn extend(
    engine: &'static Engine,
    id: RequestId,
    names: &[String],
    span: Duration,
    client: &Client,
) -> Result<(), Refusal> {
    let mut transaction = Transaction::begin(engine, None);
    transaction
        .wait_while(clock::now() + HAND_OVER_TIMEOUT, |ledger| ledger.is_starting(clock::now()));
    let proposal = transaction.ledger.propose_extension(id, names, span)?;
    let boards =
        transaction.commit(proposal, &[])?.expect("no old script can take a board that is owned");
    transaction.deliver(id, &boards, client);
    transaction.serve_queue();
    Ok(())
}

fn wait_in_line(engine: &'static Engine, waiter: &Waiter, client: Client) -> Result<(), Refusal> {
    let processes: Vec<Pinned> = waiter.processes().map(Pinned::open).collect::<Result<_, _>>()?;
    let mut transaction = Transaction::begin(engine, Some(waiter.id.user));
    loop {
        prepare_to_decide(&mut transaction);
        let proposal = transaction.ledger.enqueue(waiter)?;
        match transaction.commit(proposal, &processes)? {
            None => continue,
            Some(boards) if boards.is_empty() => park(transaction, waiter.id, client),
            Some(boards) => {
                transaction.deliver(waiter.id, &boards, &client);
                transaction.serve_queue();
            }
        }
        return Ok(());
    }
}

/// Tells a waiter its place, and keeps its connection for when its turn comes.
fn park(mut transaction: Transaction, id: RequestId, client: Client) {
    transaction.pending.clients.insert(id, client);
    transaction.finish();
    // It may be served at any moment. One that has gone is dropped when its exit is noticed.
    let (engine, waits) = (transaction.engine, transaction.pending.clients.contains_key(&id));
    drop(transaction);
    if let Some(turn) = waits.then(|| engine.read_ahead(|view| view.waiting(id))).flatten() {
        let _ = engine.core.lock().pending.clients.get(&id).map(|client| client(id, Ok(turn)));
    }
}

/// Waiters come first. And the old scripts' locks are looked at only now and then, so one that would
/// be in the way may have gone since.
pub(super) fn prepare_to_decide(transaction: &mut Transaction) {
    let Core { ledger, script_locks, .. } = &mut **transaction;
    if script_locks.any_theirs {
        script_locks.sync(ledger);
    }
    transaction.serve_queue();
}

/// Waits for the user database, if limits go by who is asking. Call this before taking the lock.
pub(super) fn learn_limits(engine: &Engine, user: Uid, deadline: Tick) {
    let groups = engine.read(|view| {
        let rules = &view.ledger.policy().limits;
        rules.are_personal().then(|| rules.groups.keys().cloned().collect())
    });
    if let Some(groups) = groups {
        engine.names.prepare_identity(user, groups, deadline);
    }
}

/// This is `gpulock unlock`. It returns the boards on which holds were ended.
pub fn unlock(
    engine: &'static Engine,
    caller: &Caller,
    unlock: &Unlock,
) -> Result<Vec<Index>, Refusal> {
    let scope = match unlock.which {
        Which::Mine => Scope::Usual,
        Which::Here => Scope::Terminal,
        Which::Process(pid) => Scope::Process(pid),
        Which::Scripts => Scope::Scripts,
        Which::Force => {
            let by = admin::check(engine, caller)?;
            return engine.update(|ledger| ledger.force_all(&unlock.boards, by.user()));
        }
        Which::Login => {
            let shell = caller.shell();
            return Ok(Vec::from_iter(engine.update(|ledger| ledger.give_up_login(&shell))));
        }
    };
    learn_root_name(engine, caller);
    engine.update(|ledger| ledger.unlock(caller.releaser(), &unlock.boards, scope))
}

/// This is a write of `0` to a board's `lock`.
pub fn release(engine: &'static Engine, caller: &Caller, uuid: &str) -> Result<(), Refusal> {
    learn_root_name(engine, caller);
    engine.update(|ledger| ledger.release(uuid, caller.releaser(), Scope::Usual)).map(drop)
}

/// Root's release can end someone else's holds, and they are then told who did it.
fn learn_root_name(engine: &Engine, caller: &Caller) {
    if caller.uid == 0 {
        engine.names.prepare(caller.user, clock::now() + NAME_TIMEOUT);
    }
}

/// Takes back what a caller was given, since it has gone without learning of it.
pub fn withdraw(engine: &'static Engine, id: RequestId) {
    engine.update(|ledger| ledger.withdraw(id));
}
