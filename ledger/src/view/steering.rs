//! What a steered program is told, and what is published for one that cannot ask.

use common::Index;
use common::duration::in_sentence;
use common::status::State;
use common::steering::{Boards, Published, PublishedBoard, WAIT};
use common::text::escape;

use super::Asker;
use super::{BoardView, View};
use crate::model::*;
use crate::schedule::{Course, Starter};

impl View<'_> {
    pub fn published(self) -> Published {
        let (ledger, free, by_uuid) = (self.ledger, self.free(), self.ledger.exports_uuids());
        let board = |board: &Board| PublishedBoard {
            index: board.index,
            uuid: board.uuid.clone(),
            device: match by_uuid || board.index.is_instance() {
                true => board.uuid.clone(),
                false => board.index.to_string(),
            },
            owners: board.owners().collect(),
            free: free.contains(&board.index),
        };
        let users = |cpu: bool| {
            let own = ledger.prefs.iter().filter(move |(_, it)| !it.login && it.cpu == cpu);
            own.map(|(user, _)| *user).collect()
        };
        Published {
            library: ledger.library.clone().filter(|_| ledger.steers()),
            min_uid: ledger.policy.min_login_uid,
            groups: ledger.policy.login_groups.clone(),
            off: users(false),
            cpu: users(true),
            boards: ledger.boards_by_index().into_iter().map(board).collect(),
        }
    }

    pub fn steered(self, starter: &Starter, course: &Course) -> Boards {
        let (ledger, user) = (self.ledger, starter.shell.user);
        let each = |uuid| ledger.devices(std::slice::from_ref(uuid));
        let has_instance = course.boards.iter().any(|it| ledger.boards[it].index.is_instance());
        // Their order is the program's, and CUDA takes no list of indexes and UUIDs together.
        let devices = if has_instance {
            course.boards.clone()
        } else {
            course.boards.iter().map(each).collect()
        };
        let holds = course.boards.iter().flat_map(|uuid| ledger.boards[uuid].holds_of(user));
        let own = holds.filter(|hold| hold.is_for_programs() && course.job.is_none());
        Boards {
            devices: devices.join(","),
            uuids: course.boards.clone(),
            share: own.map(|hold| hold.size).min().and_then(Size::share),
            message: self
                .say_course(starter, course)
                .map(|news| self.signed(&format!("{} {news}", starter.name))),
            waits: course.queued.is_some() || course.awaits_job,
        }
    }

    fn say_course(self, starter: &Starter, course: &Course) -> Option<String> {
        let (ledger, user) = (self.ledger, starter.shell.user);
        let got = Vec::from_iter(course.boards.iter().map(|uuid| ledger.boards[uuid].index));
        let (gpu, wanted) = (Index::list(&got), course.wanted);
        let has = if got.is_empty() { "no GPU".to_owned() } else { format!("GPU {gpu}") };
        let missed = course.named.iter().filter(|index| !got.contains(index));
        let whys =
            missed.filter_map(|index| Some(self.why_not(self.board(*index)?, starter, course)));
        let instead = match Vec::from_iter(whys).join(", ") {
            _ if course.is_boardless => String::new(),
            whys if whys.is_empty() => String::new(),
            whys if got.is_empty() => format!(": {whys}"),
            whys => format!(" in place of GPU {}: {whys}", Index::list(&course.named)),
        };
        let run = format!(
            "gpulock run {}-- COMMAND",
            if wanted > 1 { format!("-n {wanted} ") } else { String::new() }
        );
        let advice = || self.advice_for_job(user, wanted.max(1));
        Some(match () {
            _ if course.queued.is_some() => {
                format!("waits in the queue for a GPU ({}).", self.holders())
            }
            _ if course.awaits_job => format!(
                "waits for a preemptible job to leave GPU {gpu}, which takes {} at most.",
                in_sentence(ledger.policy.schedule.grace.as_secs())
            ),
            _ if wanted == 0 => return self.say_emptied(starter),
            _ if got.len() < wanted && course.job.is_some() => {
                format!("has {has}{instead}. To have them all, give its job '-n {wanted}'.")
            }
            _ if got.len() < wanted => {
                let limit = course.refusal.as_ref().filter(|it| it.is_about_user());
                let why = match limit {
                    Some(limit) => limit.sentence(&|uid| self.names.user(uid), Asker::Other),
                    None if course.refusal.is_none() && !starter.size.is_whole() => {
                        "Your logins get one share.".into()
                    }
                    None => format!(
                        "No {}GPU is free ({}).",
                        if got.is_empty() { "" } else { "other " },
                        self.holders()
                    ),
                };
                let or_wait =
                    course.refusal.iter().map(|_| format!(" So does a program with {WAIT}=1h."));
                format!(
                    "has {has}{instead}. {why} '{run}' waits.{}{}",
                    String::from_iter(or_wait),
                    advice()
                )
            }
            _ if course.is_boardless => format!(
                "has {has} while it runs. For two, set CUDA_VISIBLE_DEVICES=0,1 or use 'gpulock run -n 2 -- COMMAND'."
            ),
            _ if course.is_doubled && course.job.is_some() => format!(
                "has {has}{instead}. Another of its job's programs is there too; a larger '-n' keeps them apart."
            ),
            _ if course.is_doubled => format!(
                "has {has}{instead}. Another of your programs is there too; 'gpulock run -n COUNT -- COMMAND' \
                 waits for a board for each."
            ),
            _ if course.is_as_named || starter.asked.names.is_none() => return None,
            _ => format!("has {has}{instead}."),
        })
    }

    /// This is for a program whose variable names no board.
    fn say_emptied(self, Starter { shell, asked, .. }: &Starter) -> Option<String> {
        let (ledger, user) = (self.ledger, shell.user);
        let name = asked.names.iter().flatten().next();
        if let Some(name) = name.filter(|_| !asked.is_ours) {
            return Some(format!("has no GPU, since this machine has no GPU {}.", escape(name)));
        } else if !asked.is_ours || !ledger.prefs_of(user).login {
            return None;
        }
        Some(match ledger.shell_boards(shell).is_empty() && self.free().is_empty() {
            true => format!(
                "has no GPU, since its login has none ({}). 'gpulock run -- COMMAND' waits for one.{}",
                self.holders(),
                self.advice_for_job(user, 1)
            ),
            // A tmux or an editor's server passes its own value on, whatever a shell has by now.
            false => "has no GPU, since it comes from a login that had none. It gets one with \
                      CUDA_VISIBLE_DEVICES=0 right before its name, or set in the program."
                .into(),
        })
    }

    fn why_not(self, board: BoardView<'_>, starter: &Starter, course: &Course) -> String {
        let is_own = board.board.is_some_and(|it| it.is_owned_by(starter.shell.user));
        let why = match board.state() {
            _ if course.job.is_some() => "not its job's".into(),
            _ if is_own && board.state() != State::Lost => "for other work of yours".into(),
            State::Free if starter.asked.is_ours || !starter.size.is_whole() => {
                "not its login's".into()
            }
            State::Held | State::Shared | State::Lingering | State::Busy => {
                match board.owner_names() {
                    Some(owners) => format!("{owners}'s"),
                    None => "busy".into(),
                }
            }
            State::Free if self.free().contains(&board.index) => "past your limit".into(),
            _ => board.holder(),
        };
        format!("{} is {why}", board.index)
    }
}
