//! `gpulock jobs`.

use std::io::{self, IsTerminal};
use std::path::Path;

use common::client::Error;
use common::duration::brief;
use common::jobs::{FORMAT_VERSION, Job, JobState, PAGE, Selection, show_counts};
use common::protocol::Request;
use common::text::{escape, program_of};
use common::{Index, Uid, size};
use formats::moment::in_words;
use formats::table::Column::{Left, Right};
use formats::table::{self, width};
use serde_json::json;

use super::args::Jobs;
use super::summary;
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

pub fn all_tasks(
    socket: &Path,
    id: Selection,
    request: fn(Selection) -> Request,
) -> Result<Vec<Job>, Error> {
    let (first, end) = id.indexes().into_inner();
    pages(socket, |last| {
        let from = last.map_or(Some(first), |task| task.id.range?.1.checked_add(1))?;
        (from <= end).then_some(request(Selection { range: Some((from, end)), ..id }))
    })
}

pub fn run(socket: &Path, options: Jobs) -> Result<(), Failure> {
    let Jobs { id, failed, all_tasks: lists_all, all, user, format } = options;
    let Some(id) = id else {
        let uid = user.as_ref().map(|user| users::uid_of(socket, user)).transpose()?;
        let jobs = all_jobs(socket, all, uid)?;
        return match format.json {
            true => ask::print_json(&json!({ "version": FORMAT_VERSION, "jobs": jobs })),
            false => ask::print(&list(jobs, all || user.is_some())),
        };
    };
    let job: Job = super::ask(socket, &Request::Job(id))?;
    if job.tasks.is_some() && !(failed || lists_all || format.json) {
        let first: Vec<Job> = super::ask(socket, &Request::FailedTasks(id))?;
        return ask::print(&(details(&job, &[]) + &summary::failures(&job, &first)));
    }
    let request = if failed { Request::FailedTasks } else { Request::Tasks };
    let tasks = job.tasks.is_some().then(|| all_tasks(socket, id, request)).transpose()?;
    match (format.json, tasks) {
        (true, None) => ask::print_json(&json!({ "version": FORMAT_VERSION, "jobs": [job] })),
        (true, Some(tasks)) => {
            ask::print_json(&json!({ "version": FORMAT_VERSION, "jobs": tasks, "array": job }))
        }
        (false, None) => {
            let tail = super::logs::tail_of(&job);
            let end = format!("\nIts log ends with:\n  {}\n", tail.join("\n  "));
            ask::print(&(details(&job, &tail) + if tail.is_empty() { "" } else { &end }))
        }
        (false, Some(tasks)) => ask::print(&(details(&job, &[]) + "\n" + &task_table(&tasks))),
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
            job.ram.map_or("-".into(), size::at_least),
            job.cpu.map_or("-".into(), |percent| format!("{percent}%")),
            what(job),
        ]
    };
    let header = ["ID", "USER", "STATE", "FOR", "GPUS", "RAM", "CPU", "COMMAND"].map(String::from);
    let mut text = lay_out([header].into_iter().chain(jobs.iter().map(cells)).collect());
    if left_out > 0 {
        text +=
            &format!("{left_out} older jobs have ended. 'gpulock jobs | less' shows them too.\n");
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
        let reason = Vec::from_iter(task.reason.iter().chain(&task.notes).cloned()).join(" ");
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

/// The first three columns and the last are text, and the rest are numbers.
fn lay_out<const N: usize>(rows: Vec<[String; N]>) -> String {
    let columns = std::array::from_fn(|at| {
        let widest = rows.iter().map(|row| width(&row[at])).max().unwrap_or(0);
        match at {
            0 | 1 => Left(widest + 1),
            _ if at == 2 || at == N - 1 => Left(widest),
            _ => Right(widest + 1),
        }
    });
    rows.into_iter().map(|row| table::row(columns, row)).collect()
}

/// `tail` is the end of its log.
fn details(job: &Job, tail: &[String]) -> String {
    let state = job.tasks.as_ref().map_or(job.state.to_string(), show_counts);
    let used = [
        job.peak_memory.map(|peak| format!("peak memory {peak} MiB")),
        job.mean_load.map(|load| format!("mean load {load}%")),
    ];
    let host = [
        job.ram
            .zip(job.cpu)
            .map(|(ram, cpu)| format!("now {}", formats::host::ram_and_cpu(ram, cpu))),
        job.peak_ram.map(|peak| format!("peak RAM {}", size::at_least(peak))),
        job.cpu_seconds.map(|seconds| format!("CPU time {}", brief(seconds))),
    ];
    let limits = [
        job.mem.map(|size| format!("--mem {}", size::exact(size))),
        job.cpus.map(|count| format!("--cpus {count}")),
    ];
    let listed = |parts: &[Option<String>]| {
        parts.iter().flatten().cloned().reduce(|all, more| format!("{all}, {more}"))
    };
    let (is_array, has_failed) = (job.tasks.is_some(), job.state.is_failure());
    let why = [summary::lack_of_memory(tail).filter(|_| has_failed), job.reason.as_deref()];
    let why = Some(Vec::from_iter(why.into_iter().flatten()).join(" ")).filter(|it| !it.is_empty());
    let xids = job.xids.iter().map(|code| format!("Xid {code}")).collect::<Vec<_>>().join(", ");
    let tries = match job.preemptions {
        0 => (job.tries > 1 && job.tasks.is_none()).then(|| job.tries.to_string()),
        preempted => Some(format!("{}, with {preempted} preempted", job.tries)),
    };
    let fields = [
        ("Job", Some(format!("{} ({}) of {}", job.id, job.name, job.user))),
        ("State", Some(format!("{state}; {}", brief(job.seconds)))),
        ("Why", why.filter(|_| !(is_array && has_failed))),
        ("GPU fault", (!xids.is_empty()).then(|| format!("{xids} on its board, while it ran"))),
        ("Notes", Some(job.notes.join(" ")).filter(|notes| !notes.is_empty())),
        ("Exit code", job.exit_code.filter(|_| job.tasks.is_none()).map(|code| code.to_string())),
        ("Command", job.command.clone()),
        ("Directory", job.directory.as_ref().map(escape)),
        ("Log", job.log.as_ref().map(escape)),
        ("Error log", job.error_log.as_ref().map(escape)),
        ("GPUs", (!job.boards.is_empty()).then(|| boards(job))),
        ("GPU use", listed(&used[usize::from(is_array)..])),
        ("Host use", listed(&host)),
        ("Host limit", listed(&limits)),
        ("Time limit", job.time_seconds.map(brief)),
        ("Pid", job.pid.map(|pid| pid.to_string())),
        ("Tries", tries),
        (
            "Submitted",
            Some(in_words(&job.since))
                .filter(|_| job.submitted && !(is_array && job.started.is_some())),
        ),
        ("Started", job.started.as_deref().map(in_words)),
        ("Ended", job.ended.as_deref().map(in_words)),
    ];
    fields
        .into_iter()
        .chain(summary::ranges(job))
        .filter_map(|(name, value)| Some(format!("{:<12}{}\n", format!("{name}:"), value?)))
        .collect()
}
