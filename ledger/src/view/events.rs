//! Events as lines of JSON. `docs/files.md` lists their keys.

use common::Uid;
use common::jobs::TaskId;
use serde::Serializer;
use serde_json::{Value, json};

use super::View;
use crate::model::{Announcement, BookingStep, Event, Expiry, Hold, JobStep};

/// An event's keys with their values, in the order in which they are written.
type Fields = Vec<(&'static str, Value)>;

macro_rules! fields {
    ($($key:ident: $value:expr),*) => { vec![$((stringify!($key), json!($value))),*] };
}

impl View<'_> {
    /// Returns the line without its newline.
    pub fn event_line(self, announcement: &Announcement) -> String {
        let mut fields: Fields = fields![time: self.clock.show(self.clock.now)];
        fields.extend(self.event_fields(announcement));
        if let Some((index, uuid)) = &announcement.board {
            fields.extend(fields![board: index, uuid: uuid]);
        }
        if let Some(uid) = announcement.user {
            fields.extend(fields![user: self.names.user(uid), uid: uid]);
        }
        let mut line = Vec::new();
        serde_json::Serializer::new(&mut line).collect_map(fields).expect("all keys are strings");
        String::from_utf8(line).expect("JSON is UTF-8")
    }

    fn event_fields(self, Announcement { event, board, .. }: &Announcement) -> Fields {
        let View { ledger, names, clock, .. } = self;
        let job = |hold: &Hold| hold.label.as_ref().map(|label| label.id);
        match event {
            Event::Started { simulated } => fields![event: "started", simulated: simulated],
            Event::Reloaded => fields![event: "reloaded"],
            Event::Driver { state, error } => fields![event: "driver", state: state, error: error],
            Event::Enforcement { mode, error } => {
                fields![event: "enforcement", mode: mode, error: error]
            }
            Event::HoldBegan(hold) => {
                let (kind, until) =
                    (hold.kind(), ledger.known_end_of(hold).map(|end| clock.show(end)));
                let mut fields = fields![event: "hold_began", kind: kind, pid: hold.pid(), until: until, program: hold.program];
                fields.extend(hold.preemptible.then_some(("borrowed", json!(true))));
                fields.extend(hold.size.share().map(|size| ("share", json!(size))));
                fields.extend(hold.booking().map(|id| ("booking", json!(id))));
                with_job(fields, job(hold))
            }
            Event::HoldEnded(hold, why) => {
                let (kind, program) = (hold.kind(), &hold.program);
                let fields = fields![event: "hold_ended", kind: kind, pid: hold.pid(), why: why, program: program];
                with_job(fields, job(hold))
            }
            Event::HoldEnding(Expiry { kind, at, why }, job) => with_job(
                fields![event: "hold_ending", kind: kind, at: clock.show(*at), why: why],
                *job,
            ),
            Event::Forced { by } => self.done_by(fields![event: "forced"], *by),
            Event::StaleLock => fields![event: "stale_lock"],
            Event::Prefs { login, email, notify, by } => self
                .done_by(fields![event: "prefs", login: login, email: email, notify: notify], *by),
            Event::Job { job, step, by } => {
                let event = match step {
                    JobStep::Submitted => "job_submitted",
                    JobStep::Cancelled => "job_cancelled",
                    JobStep::Retried => "job_retried",
                    JobStep::Updated => "job_updated",
                };
                self.done_by(fields![event: event, job: job], *by)
            }
            Event::Lingering => fields![event: "lingering"],
            Event::Vacated => fields![event: "vacated"],
            Event::WaitBegan { pid, job, count } => {
                with_job(fields![event: "wait_began", pid: pid, count: count], *job)
            }
            Event::WaitEnded { pid, job, why } => {
                with_job(fields![event: "wait_ended", pid: pid, why: why], *job)
            }
            Event::JobEnded { job, state, exit_code } => {
                fields![event: "job_ended", job: job.to_string(), state: state, exit_code: exit_code]
            }
            Event::Reserved { pid, job, count } => {
                with_job(fields![event: "reserved", pid: pid, count: count], *job)
            }
            Event::Evicting { pid, job, boards } => {
                with_job(fields![event: "evicting", pid: pid, boards: boards], *job)
            }
            Event::ReservingPaused { until } => {
                fields![event: "reserving_paused", until: clock.show(*until)]
            }
            Event::ContainerStopped { name, why } => {
                fields![event: "container_stopped", container: name, why: why]
            }
            Event::Backfilled { pid, job } => {
                with_job(fields![event: "backfilled", pid: pid], *job)
            }
            Event::JobStopping { pid, job, why, program } => {
                with_job(fields![event: "job_stopping", pid: pid, why: why, program: program], *job)
            }
            Event::Steered { pid, program, job, named, boards } => with_job(
                fields![event: "steered", pid: pid, program: program, named: named, boards: boards],
                *job,
            ),
            Event::IdleWhileWanted => fields![event: "idle_while_wanted"],
            Event::Booking { id, step } => self.booking_fields(*id, step),
            Event::Intrusion { pid, intruder: uid } => {
                let name =
                    board.as_ref().and_then(|(index, _)| self.board(*index)?.process_name(*pid));
                let user = names.user(*uid);
                fields![event: "intrusion", pid: pid, name: name, intruder: user, intruder_uid: uid]
            }
            Event::OverShare { held, used } => fields![event: "over_share", held: held, used: used],
            Event::WithinShare => fields![event: "within_share"],
            Event::Recovery(action) => fields![event: "recovery", action: action],
            Event::Xid { code } => fields![event: "xid", code: code],
            Event::Lost => fields![event: "lost"],
            Event::Found => fields![event: "found"],
            Event::Set { file, value } => fields![event: "set", file: file, value: value],
        }
    }

    fn booking_fields(self, id: u64, step: &BookingStep) -> Fields {
        let show = |time: &jiff::Timestamp| format!("{time:.0}");
        match step {
            BookingStep::Booked { count, start, end } => {
                fields![event: "booked", id: id, count: count, start: show(start), end: show(end)]
            }
            BookingStep::Rebooked { start, end, by } => self.done_by(
                fields![event: "rebooked", id: id, start: show(start), end: show(end)],
                *by,
            ),
            BookingStep::Unbooked { by } => self.done_by(fields![event: "unbooked", id: id], *by),
            BookingStep::Began => fields![event: "booking_began", id: id],
            BookingStep::Late => fields![event: "booking_late", id: id],
            BookingStep::Drained { start, reason } => {
                fields![event: "drained", id: id, start: show(start), reason: reason]
            }
            BookingStep::Undrained => fields![event: "undrained", id: id],
        }
    }

    fn done_by(self, mut fields: Fields, by: Uid) -> Fields {
        fields.extend(fields![by: self.names.user(by), by_uid: by]);
        fields
    }
}

fn with_job(mut fields: Fields, job: Option<TaskId>) -> Fields {
    fields.extend(job.map(|id| ("job", json!(id))));
    fields
}
