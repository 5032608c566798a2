//! What has become of an array, on one screen.

use std::cmp::Reverse;

use common::duration::brief;
use common::jobs::{Job, JobState, Ranges};
use common::size;
use common::text::shorten;

use super::logs;

/// So many kinds of failure are shown, each with so many characters of indexes and of its cause.
const KINDS: usize = 4;
const WIDTH: usize = 150;

pub fn ranges(job: &Job) -> [(&'static str, Option<String>); 3] {
    let Ranges { seconds, peak_memory, peak_ram } = job.ranges.unwrap_or_default();
    let show = |range: Option<(u64, u64)>, each: fn(u64) -> String| {
        let (low, high) = range.map(|(low, high)| (each(low), each(high)))?;
        Some(if low == high { low } else { format!("{low} to {high}") })
    };
    [
        ("Each took", show(seconds, brief)),
        ("GPU peaks", show(peak_memory, size::at_least)),
        ("RAM peaks", show(peak_ram, size::at_least)),
    ]
}

/// Says so if a failed task's log ends with a framework's words for a board that is full.
pub fn lack_of_memory(tail: &[String]) -> Option<&'static str> {
    let says_so = |line: &String| {
        let line = line.to_lowercase();
        line.contains("resource_exhausted")
            || line.contains("resourceexhaustederror")
            || (line.contains("cuda")
                && (line.contains("out of memory") || line.contains("out_of_memory")))
    };
    tail.iter().any(says_so).then_some("It ran out of GPU memory.")
}

/// A task that gpulock has stopped, or that shares its log, is not explained by its log's last line.
fn cause(task: &Job, has_own_log: bool) -> String {
    let is_own_doing = task.state == JobState::Failed && task.signal.is_none() && task.tries > 0;
    let tail = if is_own_doing && has_own_log { logs::tail_of(task) } else { Vec::new() };
    let has_words =
        |line: &&String| line.contains(char::is_alphabetic) && !line.starts_with("gpulock: ");
    let reason = lack_of_memory(&tail).map(String::from).or(task.reason.clone());
    Vec::from_iter(reason.into_iter().chain(tail.iter().rfind(has_words).cloned())).join(" ")
}

/// Writes indexes as in `3,7-9`.
fn in_runs(tasks: &[&Job]) -> String {
    let indexes = Vec::from_iter(tasks.iter().filter_map(|task| Some(task.id.range?.0)));
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Vec::from_iter(indexes.chunk_by(|one, next| one + 1 == *next).map(run)).join(",")
}

/// `failed` are the first of the array's failed tasks. Lines that differ only in their numbers are of one kind.
pub fn failures(array: &Job, failed: &[Job]) -> String {
    let counts = array.tasks.iter().flatten().filter(|(state, _)| state.is_failure());
    let (all, id) = (counts.map(|(_, count)| *count as usize).sum::<usize>(), array.id);
    if all == 0 {
        return format!("\n'gpulock jobs {id} --all-tasks' lists its tasks.\n");
    }
    let log = |task: &Job| task.error_log.clone().or(task.log.clone());
    let has_own_logs = failed.iter().any(|task| log(task) != log(array)) || failed.len() == 1;
    let mut kinds: Vec<(_, String, Vec<&Job>)> = Vec::new();
    for task in failed {
        let cause = cause(task, has_own_logs);
        let kind = (task.exit_code, cause.replace(|c: char| c.is_ascii_digit() || c == '.', ""));
        match kinds.iter_mut().find(|(known, ..)| *known == kind) {
            Some((.., tasks)) => tasks.push(task),
            None => kinds.push((kind, cause, vec![task])),
        }
    }
    kinds.sort_by_key(|(.., tasks)| Reverse(tasks.len()));
    kinds.truncate(KINDS);
    let mut text = String::from("\n");
    for (_, cause, tasks) in &kinds {
        let (indexes, cause) = (shorten(&in_runs(tasks), 60), shorten(cause, WIDTH));
        text += &format!("{} failed: {indexes}\n  {cause}\n", tasks.len());
    }
    if let more @ 1.. = all.saturating_sub(kinds.iter().map(|(.., tasks)| tasks.len()).sum()) {
        text += &format!("{more} more have failed.\n");
    }
    text + &format!("'gpulock retry {id}' runs them again. --failed and --all-tasks list more.\n")
}
