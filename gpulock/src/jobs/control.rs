//! `gpulock cancel`, `update` and `retry`.

use std::path::Path;
use std::time::{Duration, Instant};

use common::duration::in_sentence;
use common::jobs::{self, Changed, Job, JobState, Selection, Selections};
use common::protocol::Request;
use common::text::escape;

use super::args::{Cancel, Update};
use crate::failure::{Failure, say};
use crate::{ask, users};

/// `cancel` waits this long for what runs to have gone, so that `jobs` shows that straight after.
const LINGER: Duration = Duration::from_secs(2);

/// Acts on every id, even after one is refused. The first refusal is the command's.
fn for_each(
    socket: &Path,
    ids: &[Selection],
    mut act: impl FnMut(Selection) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut first = None;
    for id in ids {
        match act(*id) {
            Err(failure @ Failure::Daemon(common::client::Error::Refused { .. })) => {
                first = first.or(Some(failure.report(socket)))
            }
            outcome => outcome?,
        }
    }
    first.map_or(Ok(()), |code| Err(Failure::ExitStatus(code)))
}

fn tasks(Changed { tasks, unsaved }: Changed) -> usize {
    unsaved.inspect(|why| {
        say(&format!(
            "this is not on the disk yet, and a restart of the daemon would undo it: {why}"
        ))
    });
    tasks
}

pub fn cancel(socket: &Path, Cancel { ids, user, .. }: Cancel) -> Result<(), Failure> {
    if ids.is_empty() {
        let uid = user.as_ref().map(|user| users::uid_of(socket, user)).transpose()?;
        let request = uid.map_or(Request::Cancel(None), |uid| Request::CancelOf { uid });
        let whose = user.map_or("you have".into(), |user| format!("{} has", escape(user.trim())));
        match tasks(super::ask(socket, &request)?) {
            0 => say(&format!("{whose} no job that waits or runs.")),
            _ => linger(|| Ok(super::list::all_jobs(socket, false, uid)?)),
        }
        return Ok(());
    }
    let mut ids = Selections::flatten(ids);
    // The latest go first, so that none starts in place of an earlier one, or ends for its sake.
    ids.sort_by_key(|id| std::cmp::Reverse((id.job, id.range)));
    let mut cancelled = Vec::new();
    let outcome = for_each(socket, &ids, |id| {
        match tasks(super::ask(socket, &Request::Cancel(Some(id)))?) {
            0 => say(&format!("job {id} has already ended.")),
            _ => cancelled.push(id),
        }
        Ok(())
    });
    // A job of `gpulock run` that never started is unknown once it has gone.
    linger(|| {
        Ok(cancelled.iter().filter_map(|id| super::ask(socket, &Request::Job(*id)).ok()).collect())
    });
    outcome
}

fn linger(look: impl Fn() -> Result<Vec<Job>, Failure>) {
    let begun = Instant::now();
    while let Some(job) =
        look().unwrap_or_default().into_iter().find(|job| !job.state.is_finished())
    {
        if begun.elapsed() > LINGER {
            return say(&format!(
                "job {} has had SIGTERM, and is killed unless it ends by itself soon.",
                job.id
            ));
        }
        super::pause(begun);
    }
}

fn split(options: Update) -> (Vec<Selection>, Box<jobs::Update>) {
    let either = |yes: bool, no: bool| (yes || no).then_some(yes);
    let changes = jobs::Update {
        time: options.time,
        first: options.first,
        hold: either(options.hold, options.release),
        begin: options.begin,
        parallel: options.parallel,
        selectors: options.choice.selectors(Vec::new()),
        memory: options.sizes.mem,
        cpus: options.sizes.cpus,
        preemptible: either(options.preemptible, options.no_preemptible),
        booking: options.booking,
    };
    (Selections::flatten(options.ids), changes.into())
}

pub fn update(socket: &Path, options: Update) -> Result<(), Failure> {
    let (mut ids, changes) = split(options);
    if *changes == jobs::Update::default() {
        return Err(Failure::usage(
            "say what to change, as in '--time +1h', '--first' or '--hold'.",
        ));
    }
    // Each goes before all the others, so the first that is named is the last to be changed.
    if changes.first {
        ids.reverse();
    }
    for_each(socket, &ids, |id| {
        tasks(ask::change(socket, &Request::Update(id, changes.clone()))?);
        let job: Job = super::ask(socket, &Request::Job(id))?;
        let limit = job.time_seconds.filter(|_| changes.time.is_some());
        let limit = limit.map(|it| format!("Its time limit is {}.", in_sentence(it)));
        let news = limit.into_iter().chain(job.reason.filter(|_| changes.needs_waiting()));
        say(&Vec::from_iter([format!("job {id} is changed.")].into_iter().chain(news)).join(" "));
        Ok(())
    })
}

pub fn retry(socket: &Path, options: Update) -> Result<(), Failure> {
    let (mut ids, changes) = split(options);
    // A job would be cancelled again at once if what it depends on had not been retried first.
    ids.sort_by_key(|id| id.job);
    for_each(socket, &ids, |id| {
        let count = tasks(ask::change(socket, &Request::Retry(id, changes.clone()))?);
        let job = super::submitted(socket, id)?;
        say(&match count {
            _ if job.state == JobState::Cancelled => {
                format!("job {id} is cancelled again. {}", job.reason.unwrap_or_default())
            }
            1 if job.tasks.is_none() => format!("job {id} is in the queue again."),
            _ => format!("job {id} has {count} of its tasks in the queue again."),
        });
        Ok(())
    })
}
