//! Showing jobs of both kinds, with no more of each than its reader may see.

use std::collections::BTreeMap;

use common::Uid;
use common::jobs::{Job, JobId, JobState, PAGE, Receipt, Selection};
use formats::moment;
use jiff::Timestamp;
use ledger::Refusal;
use ledger::batch::{Batch, Overview, Record};

use super::desk::Desk;
use super::readings;
use crate::engine::Engine;
use crate::host::caller::Caller;
use crate::host::procfs;

/// The page and `top` show an array for this long after its end.
const SHOWN_FOR_SECONDS: i64 = 3600;

fn show(engine: &Engine, record: &Record, id: Selection, overview: Overview) -> Job {
    record.show(id, overview, &engine.names, Timestamp::now())
}

fn show_tasks(engine: &Engine, batch: &Batch, id: Selection) -> Job {
    let job = show(engine, &batch.record, id, batch.overview(id.indexes()));
    let held_back = batch.why_held_back(moment::local).filter(|_| waits(&job));
    Job { reason: joined(job.reason.clone(), held_back), ..job }
}

fn waits(job: &Job) -> bool {
    job.state == JobState::Waiting
        || job.tasks.as_ref().is_some_and(|counts| counts.contains_key(&JobState::Waiting))
}

fn joined(first: Option<String>, second: Option<String>) -> Option<String> {
    first.into_iter().chain(second).reduce(|first, second| format!("{first} {second}"))
}

/// Gives each waiting job its expected start, or else says what keeps that from being known.
fn foretell(engine: &Engine, jobs: impl IntoIterator<Item = Job>) -> Vec<Job> {
    let mut jobs = Vec::from_iter(jobs);
    if jobs.iter().any(waits) {
        engine.read_ahead(|view| {
            let unknown = view.why_no_start_is_known();
            for job in jobs.iter_mut().filter(|job| waits(job)) {
                job.expected_start = view.expected_start(job.id);
                if job.expected_start.is_none() && (job.reason.is_none() || job.tries > 0) {
                    job.reason = joined(job.reason.take(), unknown.clone());
                }
            }
        });
    }
    jobs
}

/// Does that, and gives those that still have no reason the one that they have in the queue.
fn explain(engine: &Engine, jobs: impl IntoIterator<Item = Job>) -> Vec<Job> {
    let mut jobs = foretell(engine, jobs);
    let mut lacking = jobs.iter_mut().filter(|job| waits(job) && job.reason.is_none()).peekable();
    if lacking.peek().is_some() {
        engine.read_ahead(|view| view.explain_all(lacking));
    }
    jobs
}

/// Adds what the jobs use now, and leaves out of other users' jobs what `/proc` would not show of their processes.
fn censor(engine: &Engine, reader: &Caller, jobs: impl IntoIterator<Item = Job>) -> Vec<Job> {
    let is_hidden = procfs::hides_others();
    let censor = |job: Job| {
        // A deleted user's uid may be another's now.
        let name = engine.names.user(job.uid);
        let is_own = reader.uid == job.uid && (name == job.user || name == job.uid.to_string());
        if reader.uid == 0 || is_own {
            return job;
        }
        // Why a job could not be run names its paths.
        let reason = job.reason.filter(|_| job.tries == 0);
        Job {
            log: None,
            error_log: None,
            notes: Vec::new(),
            directory: None,
            command: job.command.filter(|_| !is_hidden),
            reason,
            ..job
        }
    };
    let mut jobs = Vec::from_iter(jobs);
    readings::add_use(engine, &mut jobs);
    jobs.into_iter().map(censor).collect()
}

/// Returns the first `most` of the wanted jobs that are in memory, from an id on. All unfinished ones are.
fn in_memory(
    engine: &Engine,
    from: JobId,
    most: usize,
    is_wanted: impl Fn(u32) -> bool,
) -> BTreeMap<JobId, Job> {
    let mut jobs = engine.read(|view| view.attached_jobs());
    jobs.retain(|id, job| *id >= from && is_wanted(job.uid));
    let backlog = engine.jobs.backlog.lock();
    for batch in backlog.jobs_from(from).filter(|batch| is_wanted(batch.record.user())).take(most) {
        jobs.insert(batch.record.id, show_tasks(engine, batch, Selection::whole(batch.record.id)));
    }
    jobs
}

/// This is the file `jobs`, which is the same for every reader. It never waits for the disk.
pub fn unfinished(engine: &Engine, most: usize) -> Vec<Job> {
    let is_hidden = procfs::hides_others();
    let jobs =
        in_memory(engine, 0, most, |_| true).into_values().filter(|job| !job.state.is_finished());
    jobs.take(most).map(|job| Job { command: job.command.filter(|_| !is_hidden), ..job }).collect()
}

pub fn first_unfinished(engine: &Engine, reader: &Caller) -> Vec<Job> {
    censor(engine, reader, explain(engine, unfinished(engine, PAGE)))
}

/// Returns the arrays that have ended lately, unless the records cannot be read.
pub fn ended_arrays(engine: &'static Engine, reader: &Caller) -> Vec<Job> {
    let since = Timestamp::now().as_second() - SHOWN_FOR_SECONDS;
    let ended =
        Desk::open(engine).and_then(|mut desk| desk.read(|it| it.arrays_ended_since(since)));
    let shown =
        |(record, all): (Record, _)| show(engine, &record, Selection::whole(record.id), all);
    censor(engine, reader, ended.into_iter().flatten().map(shown))
}

pub fn jobs(
    engine: &'static Engine,
    reader: &Caller,
    (all, user): (bool, Option<Uid>),
    from: JobId,
) -> Result<Vec<Job>, Refusal> {
    let users = user.map(|it| [it; 2]).or((!all).then_some([reader.uid, reader.user]));
    let mut desk = Desk::open(engine)?;
    let mut jobs = in_memory(engine, from, PAGE, |user| users.is_none_or(|it| it.contains(&user)));
    desk.save_runs();
    for (record, overview) in desk.read(|database| database.finished(from..=JobId::MAX, users))? {
        jobs.entry(record.id)
            .or_insert_with(|| show(engine, &record, Selection::whole(record.id), overview));
    }
    drop(desk);
    Ok(censor(engine, reader, explain(engine, jobs.into_values().take(PAGE))))
}

/// Returns the selected tasks as one.
pub fn job(engine: &'static Engine, reader: &Caller, id: Selection) -> Result<Job, Refusal> {
    let mut job = match attached(engine, id) {
        Some(job) => job,
        None => recorded(&mut Desk::open(engine)?, id)?,
    };
    if waits(&job) {
        let is_held_back = engine.jobs.with_backlog(|it| {
            it.get(id.job).and_then(|it| it.why_held_back(moment::local)).is_some()
        });
        engine.read_ahead(|view| {
            job.expected_start = view.expected_start(id);
            job.reason = joined(job.reason.take(), view.why_job_waits(id, is_held_back));
        });
    }
    job.reason = joined(job.reason, engine.read(|view| view.why_job_runs_on(id)));
    if let Some(pid) = job.pid.filter(|_| job.state == JobState::Running) {
        let first = |view: ledger::View<'_>| {
            view.ledger.jobs().map(|(_, it)| it.process).find(|process| process.pid == pid)
        };
        job.cpu_seconds = engine.read(first).and_then(|it| engine.job_cgroups.cpu_seconds(it));
    }
    Ok(censor(engine, reader, [job]).remove(0))
}

pub fn receipt(engine: &'static Engine, reader: &Caller, id: JobId) -> Result<Receipt, Refusal> {
    let job = job(engine, reader, Selection::whole(id))?;
    let is_waiting = job.state == JobState::Waiting && job.reason.is_some();
    let must_wait = is_waiting && !engine.read_ahead(|view| view.is_about_to_start(job.id));
    let edited = engine.jobs.with_backlog(|backlog| backlog.waits_with_older_file(id));
    Ok(Receipt { job, must_wait, edited })
}

fn attached(engine: &Engine, id: Selection) -> Option<Job> {
    let is_attached = id.range.is_none() && engine.jobs.backlog.lock().get(id.job).is_none();
    is_attached.then(|| engine.read(|view| view.attached_jobs()).remove(&id.job))?
}

fn recorded(desk: &mut Desk, id: Selection) -> Result<Job, Refusal> {
    let engine = desk.engine;
    desk.save_runs();
    let of_batch = |batch: &Batch| {
        let task =
            batch.indexes(batch.select(id)?, 1).first().and_then(|it| batch.task(*it)).cloned();
        Ok((show_tasks(engine, batch, id), task.unwrap_or_default()))
    };
    let (mut job, task) = match desk.finished(id.job)? {
        None => desk.backlog().get(id.job).ok_or(Refusal::UnknownJob(id)).and_then(of_batch)?,
        Some((record, overview)) if id.range.is_none() => {
            (show(engine, &record, id, overview.clone()), overview.task)
        }
        Some((record, _)) => {
            of_batch(&desk.write(|database| database.with_tasks(record, id.indexes()))?)?
        }
    };
    if waits(&job) {
        job.reason = joined(job.reason, desk.why_stalled(job.uid));
    }
    if job.tasks.is_none() {
        job.xids = desk.read(|database| database.xids(&task))?;
    }
    Ok(job)
}

/// Returns a page of the selected tasks, or of those that have failed, one by one.
pub fn tasks(
    engine: &'static Engine,
    reader: &Caller,
    id: Selection,
    only_failed: bool,
) -> Result<Vec<Job>, Refusal> {
    let mut desk = Desk::open(engine)?;
    let (record, tasks) = match desk.finished(id.job)? {
        Some((record, _)) if only_failed => {
            (record, desk.read(|database| database.failed(id.job, id.indexes(), PAGE))?)
        }
        Some((record, _)) => {
            (record, desk.read(|database| database.tasks(id.job, id.indexes(), PAGE))?)
        }
        None => {
            let backlog = desk.backlog();
            let batch = backlog.get(id.job).ok_or(Refusal::UnknownJob(id))?;
            let task = |index| (index, batch.task(index).cloned().unwrap_or_default());
            let tasks = match only_failed {
                true => batch.failed(id.indexes(), PAGE),
                false => batch.indexes(id.indexes(), PAGE).into_iter().map(task).collect(),
            };
            (batch.record.clone(), tasks)
        }
    };
    drop(desk);
    let each = |(index, task)| {
        show(engine, &record, record.task_id(index).into(), Overview::of_one(index, task))
    };
    Ok(censor(engine, reader, foretell(engine, tasks.into_iter().map(each))))
}
