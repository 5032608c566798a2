//! Submitted jobs as they are shown, and why each is in its state.

use common::duration::in_sentence;
use common::jobs::{self, JobState, Selection, log_path, show_counts};
use common::text::escape;
use jiff::Timestamp;

use super::Directory;
use crate::batch::{Batch, Overview, Record};
use crate::model::{Ending, StopReason, Task};

impl Ending {
    pub(crate) fn sentence(&self, names: &dyn Directory) -> String {
        let Ending { job, name, state, .. } = self;
        let how = match (&self.counts, self.task.reason(names, None)) {
            (Some(counts), _) => format!("has ended: {}.", show_counts(counts)),
            (None, Some(reason)) => format!("has ended as {state}. {reason}"),
            (None, None) => format!("is {state}."),
        };
        format!("your job {job} ({name}) {how} 'gpulock jobs {job}' says more.")
    }
}

impl Batch {
    /// Says why its waiting tasks have no place in the queue, if that lies with the job itself.
    pub fn why_held_back(&self, local: impl Fn(Timestamp) -> String) -> Option<String> {
        let blockers: Vec<String> = self.blockers.iter().map(|it| it.on.to_string()).collect();
        let Record { id, begin, asked, .. } = &self.record;
        match blockers.as_slice() {
            _ if self.room() > 0 || self.waiting.is_empty() => None,
            _ if asked.held => Some(format!("It is held, until 'gpulock update {id} --release'.")),
            _ if self.is_early => {
                begin.map(|time| format!("It does not begin before {}.", local(time)))
            }
            [] => Some(format!("Only {} of its tasks may run at a time.", self.running.len())),
            [first @ .., _] if first.len() >= 5 => {
                Some(format!("It waits for {} jobs.", blockers.len()))
            }
            all => Some(format!("It waits for job {}.", all.join(", "))),
        }
    }
}

impl Task {
    /// Says why its last try has ended, or is being ended. `limit` is its `--time`, in seconds.
    fn reason(&self, names: &dyn Directory, limit: Option<u64>) -> Option<String> {
        let limit =
            limit.map(|seconds| format!(" of {}", in_sentence(seconds))).unwrap_or_default();
        Some(match (self.cancelled_by, self.stop, self.signal, self.exit_code) {
            (Some(by), ..) => format!("{} has cancelled it.", names.user(by)),
            (_, Some(StopReason::TimeLimit), ..) => {
                format!("It has reached its time limit{limit}.")
            }
            (_, Some(StopReason::Preempted), ..) => {
                "It was preempted, because its board was wanted.".into()
            }
            (_, Some(StopReason::OverShare), ..) => {
                "It was stopped, because it kept its user over their share of the board.".into()
            }
            (_, Some(StopReason::OverMemory), ..) => {
                "It has passed its --mem, and was killed for that.".into()
            }
            _ if self.fault.is_some() => return self.fault.clone(),
            _ if self.state == JobState::Interrupted => {
                "It was cut off, by a reboot or because its supervisor was ended.".into()
            }
            (.., Some(signal), _) => {
                format!("It was ended by signal {signal}{}.", signal_note(signal))
            }
            (.., Some(code @ 1..)) => format!("It exited with code {code}."),
            _ => return None,
        })
    }
}

/// These signals have the same numbers on every architecture that has a CUDA driver.
fn signal_note(signal: i32) -> &'static str {
    match signal {
        2 => " (SIGINT)",
        6 => " (SIGABRT)",
        7 => " (SIGBUS)",
        9 => " (SIGKILL), which the kernel also sends when the host's memory runs out",
        11 => " (SIGSEGV)",
        15 => " (SIGTERM)",
        _ => "",
    }
}

impl Record {
    /// Shows the selected tasks as their own user sees them.
    pub fn show(
        &self,
        id: Selection,
        Overview { counts, task, index, ranges, noted }: Overview,
        names: &dyn Directory,
        now: Timestamp,
    ) -> jobs::Job {
        let (asked, state) = (&self.asked, task.state);
        let is_many = asked.array.is_some() && id.range.is_none_or(|(first, last)| first != last);
        let own_time = task.time_ms.filter(|_| state != JobState::Waiting);
        let time_seconds = own_time.or(asked.wish.time_ms).map(|time| time / 1000);
        let reason = task.reason(names, time_seconds).map(|reason| match () {
            _ if is_many => format!("{}: {reason}", self.task_id(index)),
            _ => reason,
        });
        let ended = task.ended.filter(|_| state.is_finished());
        let from = if state == JobState::Waiting { Some(self.since) } else { task.started };
        let span = from.map(|from| ended.unwrap_or(now).duration_since(from));
        let seconds = span.map_or(0, |span| span.as_secs_f64().round() as i64);
        let mean_load = task.mean_load();
        let show = |time: Timestamp| format!("{time:.0}");
        jobs::Job {
            id,
            user: Some(escape(&self.by.name))
                .filter(|it| !it.is_empty())
                .unwrap_or_else(|| names.user(self.user())),
            uid: self.user(),
            name: asked.name.clone(),
            state,
            exit_code: task.exit_code.filter(|_| state.is_finished()),
            boards: if state == JobState::Waiting { Vec::new() } else { task.boards },
            log: Some(log_path(&asked.log, self.task_id(index))).filter(|it| !it.is_empty()),
            submitted: !self.is_run,
            command: Some(asked.command.clone()),
            directory: Some(asked.directory.clone()).filter(|it| !it.is_empty()),
            pid: task.run.filter(|_| !is_many).map(|run| run.process.pid),
            tasks: is_many.then_some(counts),
            since: show(self.since),
            started: task.started.map(show),
            ended: ended.map(show),
            seconds: seconds.try_into().unwrap_or(0),
            time_seconds,
            preemptible: asked.wish.preemptible,
            signal: task.signal.filter(|_| state.is_finished()),
            expected_start: None,
            reason,
            tries: task.tries,
            preemptions: task.preemptions,
            peak_memory: task.peak_memory,
            mean_load,
            xids: Vec::new(),
            notes: (noted.into_iter())
                .map(|(count, first)| {
                    format!("{count} of its tasks have notes, such as {}:", self.task_id(first))
                })
                .chain(task.notes)
                .collect(),
            error_log: asked.error_log.as_ref().map(|log| log_path(log, self.task_id(index))),
            mem: Some(asked.wish.terms.host.memory).filter(|it| *it > 0),
            cpus: Some(asked.wish.terms.host.cpus).filter(|it| *it > 0),
            ram: None,
            cpu: None,
            peak_ram: task.peak_ram,
            cpu_seconds: task.cpu_seconds,
            ranges,
        }
    }
}
