//! The words of the notices.

use common::duration::{brief, in_sentence};
use common::jobs::{JobState, Mail};
use common::status::OnExcess;
use common::text::escape;
use common::{Index, Uid, size};

use super::{BoardView, View};
use crate::model::{Beginning, Board, EndReason, Expiry, News, Notice, StopReason};

const AFTER_LOSING_A_BOARD: &str = "A program that is already running, such as a REPL or a \
    notebook, still names it: restart that before it uses a GPU. A shell with the hook is corrected by \
    itself, and any other by 'eval \"$(gpulock env)\"'. 'gpulock run' waits for a board.";
const AFTER_LOSING_A_BOARD_STEERED: &str = "A program that starts CUDA from now on gets another \
    board if one is free. 'gpulock run' waits for one.";
const CHECK_YOUR_WORK: &str = "Check what was running there";

impl News {
    /// Returns the name by which `notify.command` knows this kind of notice.
    pub fn name(&self) -> &'static str {
        self.name_and_headline().0
    }

    /// Returns a few words for a mail's subject. They are plain ASCII, and none is a user's.
    pub fn headline(&self) -> &'static str {
        self.name_and_headline().1
    }

    /// Returns the id and the name of the job that it is about.
    pub fn job(&self) -> Option<(String, &str)> {
        match self {
            News::JobStarted(it) => Some((it.job.to_string(), &it.name)),
            News::JobEnded(it) => Some((it.job.to_string(), &it.name)),
            News::JobEnding { job, id, .. } | News::JobStopping { job, id, .. } => {
                Some(((*id)?.to_string(), &job.name))
            }
            News::JobCancelled { job, .. } => Some((job.to_string(), "")),
            _ => None,
        }
    }

    /// Returns where it is mailed to, for a user of this name who has that address in their preferences.
    pub fn address(&self, user: &str, preferred: Option<String>) -> Option<String> {
        let (mail, is_wanted): (_, &dyn Fn(&Mail) -> bool) = match self {
            News::JobStarted(it) => (&it.mail, &|mail| mail.begin),
            News::JobEnded(it) if it.state == JobState::Done => (&it.mail, &|mail| mail.end),
            News::JobEnded(it) => (&it.mail, &|mail| mail.end || mail.fail),
            _ => return preferred,
        };
        let Some(mail) = mail else { return preferred };
        is_wanted(mail).then(|| mail.address.clone().or(preferred).unwrap_or_else(|| user.into()))
    }

    fn name_and_headline(&self) -> (&'static str, &'static str) {
        match self {
            News::Turn { .. } => ("turn", "your turn has come"),
            News::Ending(_) => ("ending", "your hold is about to end"),
            News::ReachedLimit => ("ended", "your hold has reached its limit"),
            News::Reclaimed => ("reclaimed", "your idle board was reclaimed"),
            News::Yielded => ("yielded", "your idle board has gone to someone who waited"),
            News::JobEnding { .. } => ("job_ending", "your job's time is nearly up"),
            News::JobStopping { why: StopReason::TimeLimit, .. } => {
                ("timed_out", "your job's time is up")
            }
            News::JobStopping { why: StopReason::Preempted, .. } => {
                ("preempted", "your job was preempted")
            }
            News::JobStopping { why: StopReason::Cancelled, .. } | News::JobCancelled { .. } => {
                ("cancelled", "your job was cancelled")
            }
            News::JobStarted(_) => ("job_started", "your job has started"),
            News::JobStopping { why: StopReason::OverShare | StopReason::OverMemory, .. } => {
                ("stopped_for_excess", "your process was stopped for its memory")
            }
            News::JobStopping { why: StopReason::Idle, .. } => {
                ("stopped_idle", "your idle program was stopped")
            }
            News::IdleEnding { .. } => ("idle_ending", "your idle program is about to be stopped"),
            News::Lodged => ("share_in_use", "your job is using your share"),
            News::OverShare { .. } => ("over_share", "you are over your share"),
            News::NeighbourOverShare { .. } => {
                ("neighbour_over_share", "someone is over their share")
            }
            News::JobEnded(ending) if ending.state == JobState::Done => {
                ("job_done", "your job is done")
            }
            News::JobEnded(_) => ("job_failed", "your job has not succeeded"),
            News::IdleWhileWanted { .. } => ("idle", "others wait for your idle board"),
            News::BookingBegan { .. } => ("booking_began", "your booking has begun"),
            News::BookingLate { .. } => ("booking_late", "your booking lacks boards"),
            News::RunningOver { .. } => ("running_over", "your board is booked by someone else"),
            News::NoShow => ("no_show", "your unused booking has lost a board"),
            News::Unbooked { .. } => ("unbooked", "your booking was removed"),
            News::Drained { .. } => ("drained", "your board is being drained"),
            News::ContainerStopped { .. } => ("container_stopped", "your container cannot restart"),
            News::LoginServed => ("login_served", "your login now has a board"),
            News::Intruded { .. } => ("intruded", "someone is on your board"),
            News::Intruding { .. } => ("intruding", "you are on someone else's board"),
            News::Forced { .. } => ("forced", "an administrator took your board"),
            News::Blocked { .. } => ("blocked", "your board is out of service"),
            News::Recovery(_) => ("recovery", "your board has a fault"),
            News::Lost => ("lost", "your board is lost"),
            News::Xid { .. } => ("xid", "your board reported an error"),
        }
    }
}

impl View<'_> {
    /// Returns one line, with nothing in it that a terminal would act on.
    pub fn message(self, Notice { user, boards, news }: &Notice) -> String {
        let (gpu, board) = (Index::list(boards), boards.first().and_then(|it| self.board(*it)));
        let schedule = self.ledger.policy.schedule;
        let afterwards =
            if self.ledger.steers() { AFTER_LOSING_A_BOARD_STEERED } else { AFTER_LOSING_A_BOARD };
        let has_program =
            board.and_then(|it| it.board?.ownership(*user)).is_some_and(|it| it.has_program());
        let process = |pid: &u32| {
            let name = board.and_then(|board| board.process_name(*pid));
            format!("{} (pid {pid})", name.as_deref().unwrap_or("process"))
        };
        escape(match news {
            News::Turn { command, waited } => {
                format!(
                    "your turn has come after {}: {command} has GPU {gpu}.",
                    brief(waited.as_secs())
                )
            }
            News::Ending(expiry) => {
                self.warning_of(expiry, &gpu, self.ledger.limits.of(*user).max_hold.is_some())
            }
            News::ReachedLimit => format!(
                "a hold of yours on GPU {gpu} has reached your limit and ended. What runs there \
                 goes on. {afterwards}"
            ),
            News::Reclaimed => format!(
                "GPU {gpu} was reclaimed from you: it was idle for over {}, and someone needed it. \
                 A login gets a board back when one is free and nobody waits. {afterwards}",
                brief(self.ledger.policy.reclaim_after.as_secs())
            ),
            News::Yielded => format!(
                "GPU {gpu} has gone to someone who was ahead of you: you had nothing on it, and were \
                 waiting in the queue yourself. A login gets a board back \
                 when one is free and nobody waits. {afterwards}"
            ),
            News::JobEnding { job, id: Some(id), at } => format!(
                "your {job} on GPU {gpu} reaches its time limit in {}, and is stopped then. 'gpulock update {id} --time +1h' asks for more.",
                brief(at.since(self.clock.now).as_secs_f64().round() as u64)
            ),
            News::JobEnding { job, at, .. } => format!(
                "your {job} on GPU {gpu} reaches its time limit in {}, and is stopped then.",
                brief(at.since(self.clock.now).as_secs_f64().round() as u64)
            ),
            News::JobStopping { job, why, is_warned, .. } => format!(
                "your {job} on GPU {gpu} {}. {}, and SIGKILL in {}.",
                match why {
                    StopReason::TimeLimit => "has reached its time limit",
                    StopReason::Preempted => "is preempted, because its board is wanted",
                    StopReason::Cancelled => "is cancelled",
                    StopReason::OverShare => "is stopped, because it keeps you over your share",
                    StopReason::Idle => "is stopped, because it is idle and others wait",
                    StopReason::OverMemory => "is stopped, because it has passed its --mem",
                },
                match is_warned {
                    true => "It gets its --signal now, then SIGTERM",
                    false => "Its processes get SIGTERM now",
                },
                in_sentence(schedule.grace.as_secs())
            ),
            News::JobCancelled { job, by } => {
                format!("{} has cancelled your job {job}.", self.names.user(*by))
            }
            News::JobStarted(Beginning { job, name, waited, .. }) => format!(
                "your job {job} ({name}) has started on GPU {gpu}, after {}.",
                brief(waited.as_secs())
            ),
            News::JobEnded(ending) => ending.sentence(self.names),
            News::IdleEnding { at } => format!(
                "your program on GPU {gpu} is idle, and others wait. Unless you use it, it is stopped in {}.",
                brief(at.since(self.clock.now).as_secs_f64().round() as u64)
            ),
            News::IdleWhileWanted { idle } if has_program => format!(
                "your program on GPU {gpu} has been idle for {}, and others wait for that board. If you \
                 are done, please end it.",
                brief(idle.as_secs())
            ),
            News::IdleWhileWanted { idle } => format!(
                "your GPU {gpu} has stood idle for {}, and others wait for it. 'gpulock unlock {gpu}' \
                 gives it back.",
                brief(idle.as_secs())
            ),
            News::BookingBegan { id, end } => format!(
                "booking {id} has begun: GPU {gpu} is yours until {}. A new login gets it, and so \
                 does 'gpulock run'. If you leave it unused for {}, it yields to a waiter.",
                self.ledger.minute(*end),
                in_sentence(schedule.no_show.as_secs())
            ),
            News::BookingLate { id, users } => format!(
                "booking {id} is due, but lacks GPU {gpu}, {}. You get that or another as soon as you can have one.",
                match users.iter().map(|it| self.names.user(*it)).collect::<Vec<_>>().join(", ") {
                    names if names.is_empty() =>
                        "which is out of service or past your limit".into(),
                    names => format!("which is still in the hands of {names}"),
                }
            ),
            News::RunningOver { booker } => format!(
                "{} has booked your GPU {gpu} from now on. Nothing is stopped, but please give it \
                 back as soon as you can.",
                self.names.user(*booker)
            ),
            News::NoShow => format!(
                "your booking has lost GPU {gpu}: it was unused for {}, and someone needed it.",
                in_sentence(schedule.no_show.as_secs())
            ),
            News::Unbooked { id, by } => {
                format!("{} has removed your booking {id}.", self.names.user(*by))
            }
            News::Drained { id } => format!(
                "your GPU {gpu} is {}. Your holds on it run on, and nothing new starts there then.",
                self.booked_for(*id)
            ),
            News::ContainerStopped { name, why } => {
                format!("your container {name} is stopped until it can have its GPUs back. {why}")
            }
            News::LoginServed => format!(
                "a login of yours that had no GPU now has GPU {gpu}. Programs that are already \
                 running do not see it. A shell with the hook does, and any other after \
                 'eval \"$(gpulock env)\"'."
            ),
            News::Intruded { pid, intruder } => format!(
                "{} is on your GPU {gpu}, with {}. They have been told.",
                self.names.user(*intruder),
                process(pid)
            ),
            News::Intruding { pid, owners } => format!(
                "your {} is on GPU {gpu}, which belongs to {}. Please end it; 'gpulock run' gets \
                 you a board.",
                process(pid),
                owners.iter().map(|it| self.names.user(*it)).collect::<Vec<_>>().join(",")
            ),
            News::OverShare { held, used } => format!(
                "you are using {} of GPU {gpu}, and your share of it is {}. {}{} Next time, 'gpulock run \
                 --gpu-memory SIZE' gets you more.{}",
                size::at_least(*used),
                size::exact(*held),
                match self.ledger.policy.shares.on_excess {
                    OnExcess::Warn =>
                        "Others there may run out of memory, so please use less.".into(),
                    OnExcess::Protect =>
                        "Others there may run out of memory, so please use less. A job \
                        or a lock that takes what is promised to them is stopped."
                            .into(),
                    OnExcess::Stop => format!(
                        "Unless you use less within {}, the process that is most to blame is stopped.",
                        in_sentence(schedule.grace.as_secs())
                    ),
                },
                board
                    .and_then(|it| way_to_grow(it.board?, *user, used.saturating_sub(*held)))
                    .unwrap_or_default(),
                board.and_then(|it| advice_for_vllm(it, *user, *held)).unwrap_or_default()
            ),
            News::Lodged => format!(
                "there was no other room, so your job is using the share of GPU {gpu} that your login \
                 or lock has. Until it ends, anything else that you run there may take you over."
            ),
            News::NeighbourOverShare { user } => format!(
                "{} is using more than their share of GPU {gpu}, so your programs there may run \
                 out of memory. They have been told.",
                self.names.user(*user)
            ),
            News::Forced { by } => format!(
                "{} has taken GPU {gpu} from you. What runs there goes on. {afterwards}",
                self.names.user(*by)
            ),
            News::Blocked { by } => format!(
                "{} has taken your GPU {gpu} out of service. You keep your holds on it, and can \
                 take no new one there.",
                self.names.user(*by)
            ),
            News::Recovery(action) => format!(
                "your GPU {gpu} has a fault: {}. {CHECK_YOUR_WORK}, and give the board back so \
                 that it can be mended.",
                action.reason()
            ),
            News::Lost => format!(
                "your GPU {gpu} is lost: {}. {CHECK_YOUR_WORK}.",
                board.and_then(BoardView::reason).unwrap_or_default()
            ),
            News::Xid { code } => {
                format!("your GPU {gpu} has reported Xid error {code}. {CHECK_YOUR_WORK}.")
            }
        })
    }

    fn warning_of(self, Expiry { kind, at, why }: &Expiry, gpu: &str, is_limited: bool) -> String {
        let left = brief(at.since(self.clock.now).as_secs_f64().round() as u64);
        let what = kind.map_or("lingering".to_owned(), |kind| format!("{kind} hold"));
        let how_far = if is_limited { ", as far as your limit allows" } else { "" };
        let advice = match why {
            EndReason::Limit => "It has reached your limit on how long a hold may last".to_owned(),
            _ => format!("'gpulock lock {gpu} --for TIME' sets a new end{how_far}"),
        };
        format!("your {what} on GPU {gpu} ends in {left}. {advice}.")
    }
}

/// vLLM takes nine tenths of the whole board, and no variable tells it otherwise.
fn advice_for_vllm(board: BoardView<'_>, user: Uid, share: u64) -> Option<String> {
    let own = board.processes()?.into_iter().filter(|it| it.uid == Some(user));
    let mut words = own.flat_map(|it| [it.name, it.command]).flatten();
    words.find(|it| it.to_lowercase().contains("vllm"))?;
    let thousandths = share * 1000 / board.board?.memory?.total.max(1);
    Some(format!(" Give vLLM '--gpu-memory-utilization 0.{thousandths:03}'."))
}

/// Says which lock would cover what the user has beyond their shares, if one can be had.
fn way_to_grow(board: &Board, user: Uid, excess: u64) -> Option<String> {
    let (index, more) = (board.index, excess.next_multiple_of(1024));
    if board.owners().all(|owner| owner == user) {
        return Some(format!(" 'gpulock lock {index}' gives you the whole board."));
    }
    let is_covered = more <= board.room() && board.holds_of(user).iter().all(|hold| hold.is_job());
    is_covered
        .then(|| format!(" 'gpulock lock {index} --gpu-memory {}' covers it.", size::exact(more)))
}
