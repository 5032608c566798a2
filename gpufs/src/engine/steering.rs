//! Answering a program that starts CUDA.

use common::steering::{MAX_NAMES, Steer, Steered, is_renumbered};
use ledger::{HAND_OVER_TIMEOUT, LoginRule, ProcessId, Refusal, Starter, Steering, Tick};

use super::requests::{self, RECHECK_PERIOD};
use super::transaction::Transaction;
use super::{Engine, NAME_TIMEOUT, logins};
use crate::host::caller::Caller;
use crate::host::watch::Pinned;
use crate::host::{clock, containers, job_cgroups, procfs};

pub fn steer(
    engine: &'static Engine,
    caller: &Caller,
    asked: Steer,
    arrived: Tick,
) -> Result<Steered, Refusal> {
    let deadline = arrived + HAND_OVER_TIMEOUT;
    let Some(starter) = starter(engine, caller, asked, deadline)? else {
        return Ok(Steered::Untouched);
    };
    let pinned = Pinned::open(starter.process)?;
    engine.names.prepare(caller.user, arrived + NAME_TIMEOUT);
    requests::learn_limits(engine, caller.user, deadline);

    let mut transaction = Transaction::begin(engine, Some(caller.user));
    transaction.wait_while(deadline, |ledger| ledger.is_starting(clock::now()));
    let outcome = take_steps(&mut transaction, &starter, &pinned, deadline);
    if !matches!(outcome, Ok(Steered::Boards(_))) {
        transaction.ledger.withdraw_program(starter.process);
    }
    transaction.finish();
    outcome
}

fn take_steps(
    transaction: &mut Transaction,
    starter: &Starter,
    pinned: &Pinned,
    deadline: Tick,
) -> Result<Steered, Refusal> {
    let engine = transaction.engine;
    loop {
        (transaction.watcher.add(pinned))
            .map_err(|error| Refusal::trouble("watch the process", error))?;
        requests::prepare_to_decide(transaction);
        match transaction.ledger.steer(starter, deadline)? {
            Steering::Untouched => return Ok(Steered::Untouched),
            Steering::AskAgain => transaction.wait(deadline.min(clock::now() + RECHECK_PERIOD)),
            Steering::Grant(proposal) => drop(transaction.commit(proposal, &[])?),
            Steering::Done(course) => {
                let boards = engine.view(&transaction.ledger).steered(starter, &course);
                let note =
                    course.job.zip(boards.message.as_ref().and_then(|it| it.split_once(": ")));
                note.inspect(|(job, (_, line))| engine.jobs.add_note(*job, line));
                return Ok(Steered::Boards(boards));
            }
        }
    }
}

/// Returns `None` for a program that is left alone.
fn starter(
    engine: &Engine,
    caller: &Caller,
    asked: Steer,
    deadline: Tick,
) -> Result<Option<Starter>, Refusal> {
    if asked.names.as_ref().is_some_and(|names| names.len() > MAX_NAMES) {
        return Err(Refusal::ListTooLong { most: MAX_NAMES });
    }
    let process @ ProcessId { pid, .. } = caller.process.ok_or(Refusal::OtherNamespace)?;
    let name = procfs::status(pid).map_err(|_| Refusal::NoSuchProcess { pid })?.name;
    let cgroups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    if caller.uid == 0
        || caller.user != caller.uid
        || ledger::is_desktop_program(&name)
        || is_renumbered(&cgroups)
        || containers::of_process(pid).is_some()
        || matches!(logins::rule_for(engine, caller.user, deadline)?, LoginRule::Untouched(_))
    {
        return Ok(None);
    }
    let shell = caller.shell();
    // A pane of tmux leaves its job's cgroup, where its server stays.
    let has_jobs = engine.read(|view| view.ledger.has_jobs_of(caller.user));
    let lineage = [pid].into_iter().chain(shell.ancestors.iter().copied()).filter(|_| has_jobs);
    let jobs = lineage.map(job_cgroups::jobs_around).find(|it| !it.is_empty()).unwrap_or_default();
    let size = logins::size_for(engine, caller.user, deadline);
    Ok(Some(Starter { process, name, shell, jobs, size, asked }))
}

/// Takes back what a program was given, since it has gone on without learning of it.
pub fn withdraw(engine: &'static Engine, caller: &Caller) {
    caller.process.inspect(|it| engine.update(|ledger| ledger.withdraw_program(*it)));
}
