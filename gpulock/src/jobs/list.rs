//! `gpulock jobs`.

use std::io::{self, IsTerminal};
use std::path::Path;

use common::client::Error;
use common::duration::brief;
use common::jobs::{FORMAT_VERSION, Job, JobState, PAGE, Selection, show_counts};
use common::protocol::Request;
use common::text::{escape, program_of};
use common::{Index, Uid};
use formats::table::Column::{Left, Right};
use formats::table::{self, width};
use serde_json::json;

use super::args::Jobs;
use crate::failure::Failure;
use crate::{ask, users};

/// A terminal is shown only so many finished jobs.
const RECENT: usize = 20;

/// Asks for page after page. `request` is given the last job so far, and returns `None` if none can follow.
fn pages(
    socket: &Path,
    request: impl Fn(Option<&Job>) -> Option<Request>,
) -> Result<Vec<Job>, Error> {
    let mut all = Vec::new();
    while let Some(request) = request(all.last()) {
        let page: Vec<Job> = super::ask(socket, &request)?;
        let is_last = page.len() < PAGE;
        all.extend(page);
        if is_last {
            break;
        }
    }
    Ok(all)
}

pub fn all_jobs(socket: &Path, all: bool, user: Option<Uid>) -> Result<Vec<Job>, Error> {
    pages(socket, |last| {
        Some(Request::Jobs { all, from: last.map_or(0, |job| job.id.job + 1), user })
    })
}

pub fn all_tasks(socket: &Path, id: Selection) -> Result<Vec<Job>, Error> {
    let (first, end) = id.indexes().into_inner();
    pages(socket, |last| {
        let from = last.map_or(Some(first), |task| task.id.range?.1.checked_add(1))?;
        (from <= end).then_some(Request::Tasks(Selection { range: Some((from, end)), ..id }))
    })
}

pub fn run(socket: &Path, Jobs { id, all, user, format }: Jobs) -> Result<(), Failure> {
    let Some(id) = id else {
        let uid = user.as_ref().map(|user| users::uid_of(socket, user)).transpose()?;
        let jobs = all_jobs(socket, all, uid)?;
        return match format.json {
            true => ask::print_json(&json!({ "version": FORMAT_VERSION, "jobs": jobs })),
            false => ask::print(&list(jobs, all || user.is_some())),
        };
    };
    let job: Job = super::ask(socket, &Request::Job(id))?;
    let tasks = job.tasks.is_some().then(|| all_tasks(socket, id)).transpose()?;
    match (format.json, tasks) {
        (true, None) => ask::print_json(&json!({ "version": FORMAT_VERSION, "jobs": [job] })),
        (true, Some(tasks)) => {
            ask::print_json(&json!({ "version": FORMAT_VERSION, "jobs": tasks, "array": job }))
        }
        (false, None) => ask::print(&(details(&job) + &log_tail(&job))),
        (false, Some(tasks)) => ask::print(&(details(&job) + "\n" + &task_table(&tasks))),
    }
}

fn state(job: &Job) -> String {
    match job.exit_code.filter(|_| job.state == JobState::Failed) {
        Some(code) => format!("{} {code}", job.state),
        None => job.state.to_string(),
    }
}

fn boards(job: &Job) -> String {
    if job.boards.is_empty() { "-".into() } else { Index::list(&job.boards) }
}

fn list(mut jobs: Vec<Job>, has_users: bool) -> String {
    if jobs.is_empty() {
        return if has_users { "There are no jobs.\n" } else { "You have no jobs.\n" }.into();
    }
    let finished = jobs.iter().filter(|job| job.state.is_finished()).count();
    let left_out = if io::stdout().is_terminal() { finished.saturating_sub(RECENT) } else { 0 };
    jobs.extract_if(.., |job| job.state.is_finished()).take(left_out).for_each(drop);

    let what = |job: &Job| {
        let counts = job.tasks.as_ref().map(|counts| format!("[{}] ", show_counts(counts)));
        let what = match &job.command {
            Some(command) if program_of(command) == job.name => command.clone(),
            Some(command) => format!("{}: {command}", job.name),
            None => job.name.clone(),
        };
        counts.unwrap_or_default() + &what
    };
    let cells = |job: &Job| {
        [
            job.id.to_string(),
            job.user.clone(),
            state(job),
            brief(job.seconds),
            boards(job),
            what(job),
        ]
    };
    let header = ["ID", "USER", "STATE", "FOR", "GPUS", "COMMAND"].map(String::from);
    let mut text = lay_out([header].into_iter().chain(jobs.iter().map(cells)).collect());
    if left_out > 0 {
        text +=
            &format!("{left_out} older jobs have ended. `gpulock jobs | less` shows them too.\n");
    }
    text
}

/// Tasks in a row that have never started share a line.
fn task_table(tasks: &[Job]) -> String {
    let are_alike =
        |a: &Job, b: &Job| a.tries + b.tries == 0 && (a.state, &a.reason) == (b.state, &b.reason);
    let cells = |tasks: &[Job]| {
        let (task, last) = (&tasks[0], &tasks[tasks.len() - 1]);
        let id = Selection {
            range: task.id.range.zip(last.id.range).map(|(from, to)| (from.0, to.1)),
            ..task.id
        };
        let reason = task.reason.clone().unwrap_or_default();
        [
            id.to_string(),
            task.tries.to_string(),
            state(task),
            brief(task.seconds),
            boards(task),
            reason,
        ]
    };
    let header = ["ID", "TRIES", "STATE", "FOR", "GPUS", "WHY"].map(String::from);
    lay_out([header].into_iter().chain(tasks.chunk_by(are_alike).map(cells)).collect())
}

fn lay_out(rows: Vec<[String; 6]>) -> String {
    let [a, b, c, d, e, f] =
        std::array::from_fn(|at| rows.iter().map(|row| width(&row[at])).max().unwrap_or(0));
    let columns = [Left(a + 1), Left(b + 1), Left(c), Right(d + 1), Right(e + 1), Left(f)];
    rows.into_iter().map(|row| table::row(columns, row)).collect()
}

fn details(job: &Job) -> String {
    let state = job.tasks.as_ref().map_or(job.state.to_string(), show_counts);
    let used = [
        job.peak_memory.map(|peak| format!("peak memory {peak} MiB")),
        job.mean_load.map(|load| format!("mean load {load}%")),
    ];
    let xids = job.xids.iter().map(|code| format!("Xid {code}")).collect::<Vec<_>>().join(", ");
    let tries = match job.preemptions {
        0 => (job.tries > 1).then(|| job.tries.to_string()),
        preempted => Some(format!("{}, with {preempted} preempted", job.tries)),
    };
    let fields = [
        ("Job", Some(format!("{} ({}) of {}", job.id, job.name, job.user))),
        ("State", Some(format!("{state}; {}", brief(job.seconds)))),
        ("Why", job.reason.clone()),
        ("GPU fault", (!xids.is_empty()).then(|| format!("{xids} on its board, while it ran"))),
        ("Notes", Some(job.notes.join(" ")).filter(|notes| !notes.is_empty())),
        ("Exit code", job.exit_code.filter(|_| job.tasks.is_none()).map(|code| code.to_string())),
        ("Command", job.command.clone()),
        ("Directory", job.directory.as_ref().map(escape)),
        ("Log", job.log.as_ref().map(escape)),
        ("GPUs", (!job.boards.is_empty()).then(|| boards(job))),
        ("GPU use", used.into_iter().flatten().reduce(|memory, load| format!("{memory}, {load}"))),
        ("Time limit", job.time_seconds.map(brief)),
        ("Pid", job.pid.map(|pid| pid.to_string())),
        ("Tries", tries),
        ("Submitted", Some(job.since.clone()).filter(|_| job.submitted)),
        ("Started", job.started.clone()),
        ("Ended", job.ended.clone()),
    ];
    fields
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{:<12}{}\n", format!("{name}:"), value?)))
        .collect()
}

fn log_tail(job: &Job) -> String {
    let lines = job.log.as_deref().filter(|_| job.tries > 0).map(super::logs::tail);
    match lines.and_then(Result::ok).filter(|lines| !lines.is_empty()) {
        Some(lines) => format!("\nIts log ends with:\n  {}\n", lines.join("\n  ")),
        None => String::new(),
    }
}
